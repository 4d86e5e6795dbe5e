//! JSON-RPC messages from a source, and the few that we send besides requests.

use std::{
    borrow::Cow,
    fmt,
    sync::{LazyLock, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use exeat_base::json::{document, pick, string};
use exeat_core::{Failure, FailureKind};
use regex::bytes::Regex;
use serde::{Deserialize, de::IgnoredAny};

use crate::link::Signals;

/// How much of each end of a message that cannot be parsed is searched for its id.
pub(super) const END_BYTES: usize = 64;

#[expect(clippy::expect_used, reason = "a constant, which the test of oversized answers compiles")]
static ID_AT_AN_END: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d+),|"id":\s*(\d+)(?:,\s*"jsonrpc":\s*"2.0")?\s*\}\s*$"#).expect("a valid pattern")
});

/// A result's JSON, or the source's error.
pub(super) type Answer = Result<Bytes, RpcError>;

#[derive(Deserialize)]
pub(super) struct RpcError {
    #[serde(default)]
    pub code: i64,
    #[serde(default)]
    message: String,
}

pub(super) enum Incoming {
    Answer {
        id: Option<u64>,
        answer: Answer,
    },
    /// This was meant as the answer to the request with this id, but is not JSON-RPC.
    Malformed(u64),
    /// The source asked us something, and this is what to send back.
    Reply(String),
    /// Progress, a log, or not a message at all. None of these is relayed.
    Other,
}

/// How a message arrived, which decides what else may stand in its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// It is a line or event of a stream. Only `jsonrpc` tells a message from a log line with an `id`.
    Stream,
    /// It is the whole body of the response to our request.
    WholeBody,
}

/// A message's members. Those that are not read stay as their JSON.
struct Wire<'a> {
    jsonrpc: Option<&'a str>,
    id: Option<&'a str>,
    method: Option<Cow<'a, str>>,
    result: Option<&'a str>,
    error: Option<RpcError>,
}

impl<'a> Wire<'a> {
    fn read(json: &'a [u8]) -> Option<Self> {
        let names = ["jsonrpc", "id", "method", "result", "error"];
        let [jsonrpc, id, method, result, error] = pick(str::from_utf8(json).ok()?, names)?;
        let method = method.map_or(Some(None), |method| string(method).map(Some))?;
        let error = error.map(serde_json::from_str).transpose().ok()?;
        Some(Self { jsonrpc, id, method, result, error })
    }
}

impl Incoming {
    pub fn parse(json: &Bytes, framing: Framing, signals: &Signals) -> Self {
        #[derive(Deserialize)]
        struct Version {
            jsonrpc: Option<IgnoredAny>,
        }

        let Some(Wire { jsonrpc, id, method, result, error }) = Wire::read(json) else {
            // Other clients read past a stray byte, or Python's `NaN`.
            let text = String::from_utf8_lossy(json);
            if let Some(mended) =
                document(text.trim_start_matches('\u{feff}')).filter(|it| it.as_bytes() != json)
            {
                return Self::parse(&mended.into_owned().into(), framing, signals);
            }
            let is_log = matches!(serde_json::from_slice(json), Ok(Version { jsonrpc: None }));
            return if is_log { Self::Other } else { Self::unreadable(json) };
        };
        if jsonrpc.is_none() && framing == Framing::Stream {
            return Self::Other;
        }
        let number = id.and_then(|id| id.trim_matches('"').parse().ok());
        match (method.as_deref(), id.filter(|id| !id.contains(['\n', '\r'])), result, error) {
            (Some("ping"), Some(id), ..) => {
                Self::Reply(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#))
            }
            (Some(_), Some(id), ..) => Self::Reply(format!(
                r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32601,"message":"Method not found"}}}}"#
            )),
            (Some(method), ..) => {
                signals.relist.fetch_or(method == "notifications/tools/list_changed", Relaxed);
                Self::Other
            }
            (None, _, _, Some(error)) => Self::Answer { id: number, answer: Err(error) },
            (None, _, Some(result), _) => {
                Self::Answer { id: number, answer: Ok(json.slice_ref(result.as_bytes())) }
            }
            (None, ..) => Self::unreadable(json),
        }
    }

    /// Tells a broken answer from a log line with an `id`.
    fn unreadable(text: &[u8]) -> Self {
        let has_method = memchr::memmem::find(text, br#""method""#).is_some();
        id_at_an_end(text).filter(|_| !has_method).map_or(Self::Other, Self::Malformed)
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.message, self.code)
    }
}

/// Servers put the id and `jsonrpc` first or last. If they are at neither end, the call times out.
pub(super) fn id_at_an_end(text: &[u8]) -> Option<u64> {
    let ends = [text.get(..END_BYTES), text.get(text.len().saturating_sub(END_BYTES)..)];
    let ends = ends.map(|end| end.unwrap_or(text)).concat();
    if !text.starts_with(b"{") || memchr::memmem::find(&ends, br#""jsonrpc""#).is_none() {
        return None;
    }
    let found = ID_AT_AN_END.captures(&ends)?;
    str::from_utf8(found.get(1).or(found.get(2))?.as_bytes()).ok()?.parse().ok()
}

pub(super) fn malformed() -> Failure {
    Failure::new(FailureKind::Garbled, "its answer is not the JSON-RPC response to our request")
}

pub(super) const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub(super) fn cancelled(id: u64) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{id}}}}}"#
    )
}

/// The `requestState` of a result that asks for no input, but only to be called again with it.
pub(super) fn state_to_repeat(result: &[u8]) -> Option<serde_json::Value> {
    memchr::memmem::find(result, b"\"requestState\"")?;
    let result: serde_json::Value = serde_json::from_slice(result).ok()?;
    let asks_for_input = result.get("inputRequests").and_then(|it| it.as_object()?.keys().next());
    (result.get("resultType")? == "input_required" && asks_for_input.is_none())
        .then(|| result.get("requestState").cloned())?
}
