//! A request's body, read once and strictly, with its arguments kept as they were sent.

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode, header},
};
use exeat_base::json::{parse_strictly, pick, string};
use exeat_core::{Call, Caller, Refusal};
use exeat_sources::wire::MODERN;
use rmcp::model::ErrorCode;
use serde_json::Value;

use super::{
    batch::MAX_MESSAGES,
    door::{note_claims, only},
    protocol,
    rejection::Rejection,
};

/// A call, and what the protocol needs in order to answer it.
pub(super) struct Request {
    pub call: Call,
    /// The id's JSON, as it was written.
    pub id: Option<String>,
    /// Whether it is of the revision that has no handshake.
    pub is_modern: bool,
}

pub(super) enum Message {
    ToolCall,
    /// The client cancels its request with this id.
    Cancel(String),
    /// A question about something that the gateway has none of, and its result.
    Probe(&'static str),
    /// A message for rmcp to answer.
    Other(Box<Value>),
}

/// An id is echoed, and kept while its call runs.
const MAX_ID_BYTES: usize = 1024;

impl Message {
    /// A call is refused in a result, which the model reads, and any other request with a status.
    pub(super) fn refused(&self, refusal: Refusal, status: StatusCode) -> Rejection {
        match self {
            Self::ToolCall => refusal.into(),
            _ => Rejection::with_status(refusal, status),
        }
    }
}

impl Request {
    pub fn new(caller: Caller, body: Bytes) -> Self {
        Self { call: Call::new(caller, body), id: None, is_modern: false }
    }

    /// Takes down as much as it can before it fails, so that even a bad request can be recorded.
    pub fn understand(&mut self, headers: &HeaderMap) -> Result<Message, Rejection> {
        let unparsed = |why: &dyn std::fmt::Display| {
            Rejection::bad_request(format!("The request is not usable JSON: {why}."))
                .protocol(StatusCode::BAD_REQUEST, ErrorCode::PARSE_ERROR)
        };
        let body = self.call.body();
        let text = str::from_utf8(&body).map_err(|_| unparsed(&"it is not UTF-8"))?;
        // These read what they can, and do not fail on a value's own faults.
        let [id, method, params] = pick(text, ["id", "method", "params"]).unwrap_or_default();
        let params = params.and_then(|params| pick(params, ["name", "arguments", "requestId"]));
        let [name, arguments, request_id] = params.unwrap_or_default();
        self.id = id.filter(|id| is_id(id)).map(String::from);
        let method = method.and_then(string);
        let method = method.as_deref();
        if let Some(name) = name.and_then(string).filter(|_| method == Some("tools/call")) {
            let sent = arguments.map(|json| body.slice_ref(json.as_bytes()));
            self.call.set_tool(name.into(), sent.unwrap_or(Bytes::from_static(b"{}")));
        }

        let media_type =
            only(headers, header::CONTENT_TYPE).and_then(|value| value.split(';').next());
        if !media_type
            .is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
        {
            let refusal = Rejection::bad_request("Content-Type must be application/json.");
            return Err(
                refusal.protocol(StatusCode::UNSUPPORTED_MEDIA_TYPE, ErrorCode::INVALID_REQUEST)
            );
        }
        let request = parse_strictly(text).map_err(|error| unparsed(&error))?;
        if request.is_array() {
            return Err(Rejection::bad_request(format!(
                "A batch holds 1 to {MAX_MESSAGES} messages, and revision {MODERN} has no batches."
            )));
        } else if request.get("jsonrpc").is_none_or(|version| version != "2.0") || method.is_none()
        {
            return Err(Rejection::bad_request(
                "The request is not a JSON-RPC 2.0 request with a method.",
            ));
        }
        let meta = request.get("params").and_then(|it| it.get("_meta")).unwrap_or(&Value::Null);
        note_claims(&mut self.call.caller.context, meta);
        // Some libraries write a notification's missing id as null.
        let is_notification = method.is_some_and(|method| method.starts_with("notifications/"));
        let has_id = request.get("id").is_some_and(|id| !(id.is_null() && is_notification));
        if self.id.is_none() && (has_id || method == Some("tools/call")) {
            return Err(Rejection::bad_request(
                "A request needs an id: a whole number, or a string of at most 1 KiB.",
            ));
        }
        match (method, request_id) {
            (Some("tools/call"), _) => {}
            (Some("notifications/cancelled"), Some(id)) => {
                return Ok(Message::Cancel(id.into()));
            }
            // The handshake is where a version is agreed on.
            (Some("initialize"), _) => return Ok(Message::Other(request.into())),
            _ if self.id.is_none() => return Ok(Message::Other(request.into())),
            _ => {
                let has_handshake = protocol::version(headers, meta)? != Some(MODERN);
                let result = method.filter(|_| has_handshake).and_then(protocol::result_of_probe);
                return Ok(result.map_or_else(|| Message::Other(request.into()), Message::Probe));
            }
        }

        let name = self.call.tool_name().ok_or_else(|| {
            Rejection::bad_request("tools/call needs params with a tool's name.")
                .protocol(StatusCode::OK, ErrorCode::INVALID_PARAMS)
        })?;
        self.is_modern = protocol::check_call(headers, meta, name)?;

        Ok(Message::ToolCall)
    }
}

fn is_id(json: &str) -> bool {
    // A language whose numbers are all floats may write 1 as 1.0.
    let is_whole = || json.parse::<f64>().is_ok_and(|number| number.fract() == 0.0);
    json.len() <= MAX_ID_BYTES && (json.starts_with('"') || is_whole())
}
