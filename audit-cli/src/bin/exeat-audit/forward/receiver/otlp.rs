//! OTLP logs over HTTP, in binary Protobuf. A record's body is the event's JSON text.

use exeat_audit::{Failure, Result};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use prost::Message;
use serde_json::{Map, Value};
use url::Url;

use super::{
    Endpoint, Event, Receiver, Refusal, Source,
    endpoint::{Answer, variable},
};

pub const LOGS: &str = "/v1/logs";
const INFO: (i32, &str) = (9, "INFO");
const WARN: (i32, &str) = (13, "WARN");

pub struct Otlp {
    endpoint: Endpoint,
    url: Url,
}

impl Otlp {
    pub fn new(mut endpoint: Endpoint, mut url: Url, token: Option<String>) -> Result<Self> {
        let wrong = |why: &str| Failure::Unanswerable(why.into());
        if url.query().is_some() {
            return Err(wrong("--to takes no `?` for OTLP; set OTEL_EXPORTER_OTLP_HEADERS"));
        }
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&if path.ends_with("/logs") { path } else { path + LOGS });

        let headers = variable("OTEL_EXPORTER_OTLP_LOGS_HEADERS");
        let headers =
            headers.or_else(|| variable("OTEL_EXPORTER_OTLP_HEADERS")).unwrap_or_default();
        for header in headers.split(',').filter(|it| !it.trim().is_empty()) {
            let form = || wrong("OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE,NAME=VALUE");
            let (name, value) = header.split_once('=').ok_or_else(form)?;
            endpoint
                .add_secret(name.trim(), &percent_decode_str(value.trim()).decode_utf8_lossy())?;
        }
        if let Some(token) = token {
            let token = token.trim_start_matches("Bearer ");
            endpoint.add_secret("authorization", &format!("Bearer {token}"))?;
        }
        Ok(Self { endpoint, url })
    }
}

impl Receiver for Otlp {
    fn send(&mut self, from: &Source, events: &[Event]) -> Result<(), Refusal> {
        let headers = [("content-type", "application/x-protobuf")];
        let answer =
            self.endpoint.post(&self.url, &headers, request(from, events).encode_to_vec())?;
        if !answer.status.is_success() {
            let said = match Status::decode(&*answer.body) {
                Ok(status) if answer.content_type.contains("protobuf") => status.message,
                _ => String::from_utf8_lossy(&answer.body).into(),
            };
            return Err(self.endpoint.refusal(&answer, &said));
        }
        match partial_success(&answer) {
            Some(PartialSuccess { rejected_log_records: ..=0, .. }) => Ok(()),
            Some(partial) => {
                Err(Refusal::Content(self.endpoint.describe(&answer, &partial.error_message)))
            }
            None => Err(Refusal::Lasting(format!(
                "{}, but not as an OTLP receiver does; check the address in --to",
                self.endpoint.describe(&answer, "")
            ))),
        }
    }
}

/// Gives nothing for an answer of another protocol, such as a page to sign in. Some receivers
/// answer in JSON whatever they were sent.
fn partial_success(answer: &Answer) -> Option<PartialSuccess> {
    if !answer.content_type.contains("json") || answer.body.is_empty() {
        let response = Response::decode(&*answer.body).ok();
        let is_page = answer.content_type.contains("html") && !answer.body.is_empty();
        return response.filter(|_| !is_page).map(|it| it.partial_success.unwrap_or_default());
    }
    // Many services answer any request with 200 and some JSON of their own.
    let mut response: Map<_, _> = serde_json::from_slice(&answer.body).ok()?;
    let partial = response.remove("partialSuccess").or_else(|| response.remove("partial_success"));
    let part = |names: [&str; 2]| names.into_iter().find_map(|it| partial.as_ref()?.get(it));
    let number = |it: &Value| it.as_i64().or_else(|| it.as_str()?.parse().ok());
    let rejected = part(["rejectedLogRecords", "rejected_log_records"]).map_or(Some(0), number)?;
    let said = part(["errorMessage", "error_message"]).and_then(Value::as_str).unwrap_or_default();
    let partial = PartialSuccess { rejected_log_records: rejected, error_message: said.into() };
    response.is_empty().then_some(partial)
}

fn request(from: &Source, events: &[Event]) -> Request {
    let text = |text: &str| Some(AnyValue { string_value: Some(text.into()), int_value: None });
    let pair = |key: &str, value| KeyValue { key: key.into(), value };
    let nanoseconds = |time: Timestamp| time.as_nanosecond().try_into().unwrap_or(0);
    let now = nanoseconds(Timestamp::now());
    let record = |event: &Event| {
        let (severity_number, severity) = if event.is_failure { WARN } else { INFO };
        let seq = AnyValue { string_value: None, int_value: event.seq.try_into().ok() };
        LogRecord {
            time_unix_nano: nanoseconds(event.time),
            observed_time_unix_nano: now,
            severity_number,
            severity_text: severity.into(),
            body: text(event.line.trim_end()),
            attributes: vec![
                pair("log.record.uid", text(&event.hash.to_string())),
                pair("exeat.seq", Some(seq)),
            ],
        }
    };
    let names = [("service.name", "exeat"), ("exeat.origin", &from.origin)].into_iter();
    let names = names.chain(from.gateway.as_deref().map(|name| ("exeat.gateway", name)));
    let resource = Resource { attributes: names.map(|(key, it)| pair(key, text(it))).collect() };
    let scope = Scope { name: "exeat-audit".into(), version: env!("CARGO_PKG_VERSION").into() };
    let logs = ScopeLogs { scope: Some(scope), log_records: events.iter().map(record).collect() };
    Request {
        resource_logs: vec![ResourceLogs { resource: Some(resource), scope_logs: vec![logs] }],
    }
}

// These are the fields that we use of OTLP's messages. The crate that has them all needs the whole
// SDK, whose exporter drops what it cannot send.

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = 1)]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = 1)]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = 2)]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 1)]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, optional, tag = 1)]
    scope: Option<Scope>,
    #[prost(message, repeated, tag = 2)]
    log_records: Vec<LogRecord>,
}

#[derive(Message)]
struct Scope {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 2)]
    version: String,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = 1)]
    time_unix_nano: u64,
    #[prost(int32, tag = 2)]
    severity_number: i32,
    #[prost(string, tag = 3)]
    severity_text: String,
    #[prost(message, optional, tag = 5)]
    body: Option<AnyValue>,
    #[prost(message, repeated, tag = 6)]
    attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = 11)]
    observed_time_unix_nano: u64,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(message, optional, tag = 2)]
    value: Option<AnyValue>,
}

/// Only one of these is set.
#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = 1)]
    string_value: Option<String>,
    #[prost(int64, optional, tag = 3)]
    int_value: Option<i64>,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = 1)]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = 1)]
    rejected_log_records: i64,
    #[prost(string, tag = 2)]
    error_message: String,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = 2)]
    message: String,
}
