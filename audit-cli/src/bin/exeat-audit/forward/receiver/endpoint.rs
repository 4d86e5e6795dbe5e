//! HTTP to a receiver: its secrets, its certificate, and which failures may pass.

use std::{env, error::Error, fs, io, io::Read, iter, path::Path, time::Duration};

use exeat_audit::{Failure, Result, files::read_text};
use jiff::{Timestamp, fmt::rfc2822};
use reqwest::{
    Certificate, StatusCode,
    blocking::Client,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect, retry,
};
use url::{Host, Url};

use super::Refusal;
use crate::output::tell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const QUOTED_CHARS: usize = 300;

pub struct Endpoint {
    client: Client,
    /// The scheme, host and port.
    name: String,
    is_exposed: bool,
    secrets: HeaderMap,
}

pub struct Answer {
    pub status: StatusCode,
    pub content_type: String,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

impl Endpoint {
    pub fn new(url: &Url, ca: Option<&Path>) -> Result<Self> {
        let is_tls = url.scheme() == "https";
        let is_local = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            other => other == Some(Host::Domain("localhost")),
        };
        let builder = Client::builder()
            .user_agent(concat!("exeat-audit/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            .no_gzip()
            .no_deflate()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        // A proxy may carry only what it cannot read.
        let builder = if is_tls && !is_local { builder } else { builder.no_proxy() };
        let builder = match (is_tls, ca) {
            (true, Some(file)) => builder.tls_certs_only(authorities(file)?),
            (true, None) => builder,
            // Plain HTTP should not need the machine to have root certificates.
            (false, None) => builder.tls_certs_only([]),
            (false, Some(_)) => {
                return Err(Failure::Unanswerable("--ca needs https in --to".into()));
            }
        };
        let name = url.origin().ascii_serialization();
        let cannot =
            |error| Failure::Unanswerable(format!("cannot use {name}: {}", root_cause(&error)));
        let client = builder.build().map_err(cannot)?;
        Ok(Self { client, name, is_exposed: !is_tls && !is_local, secrets: HeaderMap::new() })
    }

    /// Adds a header to every request. No message shows its value.
    pub fn add_secret(&mut self, name: &str, value: &str) -> Result<()> {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let wrong = "the receiver's token or headers hold a character that HTTP cannot carry";
        let (name, mut value) = header.ok_or_else(|| Failure::Unanswerable(wrong.into()))?;
        if self.is_exposed && self.secrets.is_empty() {
            tell("warning", &format!("the token goes to {} unencrypted; use https", self.name));
        }
        value.set_sensitive(true);
        self.secrets.insert(name, value);
        Ok(())
    }

    pub fn post(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<Answer, Refusal> {
        let request = self.client.post(url.clone()).headers(self.secrets.clone()).body(body);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let response = request.send().map_err(|error| self.unreachable(&error.without_url()))?;
        let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
        let mut answer = Answer {
            status: response.status(),
            content_type: header(CONTENT_TYPE).unwrap_or_default().to_lowercase(),
            retry_after: header(RETRY_AFTER).and_then(delay),
            body: Vec::new(),
        };
        let read = response.take(MAX_ANSWER_BYTES).read_to_end(&mut answer.body);
        read.map(|_| answer).map_err(|error| self.unreachable(&error))
    }

    /// Judges by the status an answer that is no success. `said` is the receiver's own account.
    pub fn refusal(&self, answer: &Answer, said: &str) -> Refusal {
        let why = self.describe(answer, said);
        match answer.status.as_u16() {
            400 | 413 | 422 => Refusal::Content(why),
            // OTLP has a client drop its data after a 500, but no entry may be dropped.
            408 | 429 | 500.. => Refusal::Busy(why, answer.retry_after),
            401 | 403 => Refusal::Lasting(format!("{why}; check the token")),
            _ => Refusal::Lasting(format!("{why}; check the address in --to")),
        }
    }

    pub fn describe(&self, answer: &Answer, said: &str) -> String {
        // A receiver may quote the token that it does not know.
        let secrets = self.secrets.values().filter_map(|it| it.to_str().ok()?.rsplit(' ').next());
        let secrets = secrets.filter(|it| it.len() > 3);
        let said = secrets.fold(said.trim().to_owned(), |said, it| said.replace(it, "[secret]"));
        let said: String = said.chars().take(QUOTED_CHARS).collect();
        let said = if said.is_empty() { said } else { format!(" ({said})") };
        format!("{} answered {}{said}", self.name, answer.status)
    }

    fn unreachable(&self, error: &(dyn Error + 'static)) -> Refusal {
        let why = format!("cannot reach {}: {}", self.name, root_cause(error));
        match causes(error).find_map(|it| it.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                Refusal::Lasting(format!("{why}; for a private authority, give --ca FILE"))
            }
            _ => Refusal::Busy(why, None),
        }
    }
}

pub fn token(file: Option<&Path>) -> Result<Option<String>> {
    let Some(file) = file else { return Ok(variable("EXEAT_FORWARD_TOKEN")) };
    match read_text(file).map_err(|error| Failure::unusable(file, error))?.trim() {
        "" => Err(Failure::unusable(file, "it is empty")),
        token => Ok(Some(token.into())),
    }
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn authorities(file: &Path) -> Result<Vec<Certificate>> {
    let pem = fs::read(file).map_err(|error| Failure::unusable(file, error))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|it| !it.is_empty());
    found.ok_or_else(|| Failure::unusable(file, "it holds no certificate in PEM"))
}

/// `Retry-After` is a number of seconds, or a date.
fn delay(value: &str) -> Option<Duration> {
    value.trim().parse().ok().map(Duration::from_secs).or_else(|| {
        let time = rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        time.duration_since(Timestamp::now()).try_into().ok()
    })
}

/// An I/O error passes over the error that it wraps when it is asked for its source.
fn causes<'e>(error: &'e (dyn Error + 'static)) -> impl Iterator<Item = &'e (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| {
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|it| it as &(dyn Error + 'static)).or_else(|| error.source())
    })
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
