//! Where events go, and what `--to` says of that.

mod endpoint;
mod otlp;
mod splunk;
mod stdout;

use std::{path::Path, time::Duration};

use exeat_audit::{Failure, Result};
use url::Url;

use self::{endpoint::Endpoint, otlp::Otlp, splunk::Splunk, stdout::Stdout};
use super::{
    event::{Event, Shape},
    lineage::Source,
};

pub trait Receiver: Send {
    /// Sends the events in one request. They are delivered once nothing is [`Self::unconfirmed`].
    fn send(&mut self, from: &Source, events: &[Event]) -> Result<(), Refusal>;

    /// Says how many requests were taken, but are not yet known to be safe.
    fn unconfirmed(&self) -> usize {
        0
    }

    /// Asks once about those requests, for which the caller has `waited` so long.
    fn confirm(&mut self, _waited: Duration) -> Result<(), Refusal> {
        Ok(())
    }

    fn forget_unconfirmed(&mut self) {}
}

/// Each holds a sentence that says why.
pub enum Refusal {
    /// The same request may work later. The receiver may have said when.
    Busy(String, Option<Duration>),
    /// One of the events is not acceptable, or they are too many.
    Content(String),
    /// Requests that were taken earlier may not have been kept.
    Lost(String),
    /// Only a change of settings can help.
    Lasting(String),
}

#[derive(Clone, Copy)]
enum Protocol {
    Splunk,
    Otlp,
}

/// No message repeats `target`, which may hold a secret by mistake.
pub fn open(
    target: &str,
    shape: Shape,
    token_file: Option<&Path>,
    ca: Option<&Path>,
) -> Result<Box<dyn Receiver>> {
    if target == "-" {
        return Ok(Box::new(Stdout::new()));
    }
    let (protocol, url) =
        parse(target).map_err(|why| Failure::Unanswerable(format!("--to {why}")))?;
    let (endpoint, token) = (Endpoint::new(&url, ca)?, endpoint::token(token_file)?);
    Ok(match protocol {
        Protocol::Splunk => Box::new(Splunk::new(endpoint, url, token, shape)?),
        Protocol::Otlp => Box::new(Otlp::new(endpoint, url, token)?),
    })
}

/// An address that has a protocol's own path needs no prefix.
fn parse(target: &str) -> Result<(Protocol, Url), &'static str> {
    const FORM: &str = "takes splunk+https://HOST:8088, otlp+https://HOST:4318, or - for stdout";
    let (named, url) = match target.split_once(['+', ':']) {
        Some(("splunk" | "hec", url)) => (Some(Protocol::Splunk), url),
        Some(("otlp", url)) => (Some(Protocol::Otlp), url),
        _ => (None, target),
    };
    let url =
        Url::parse(url).ok().filter(|it| matches!(it.scheme(), "http" | "https")).ok_or(FORM)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must hold no secret, since other users can see it; set EXEAT_FORWARD_TOKEN");
    }
    let by_path = match url.path().trim_end_matches('/') {
        path if path.contains(splunk::COLLECTOR) => Some(Protocol::Splunk),
        path if path.ends_with(otlp::LOGS) => Some(Protocol::Otlp),
        _ => None,
    };
    Ok((named.or(by_path).ok_or(FORM)?, url))
}
