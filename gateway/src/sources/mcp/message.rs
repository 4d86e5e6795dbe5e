//! JSON-RPC messages from a source, and the few that we send besides requests.

use std::{
    fmt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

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
    /// The source asked us something, and this is what to send back.
    Reply(String),
    /// Progress, a log, or not a message at all. None of these is relayed.
    Other,
}

/// What a transport learns outside of any one request.
#[derive(Default)]
pub(super) struct Signals {
    pub closed: CancellationToken,
    pub tools_changed: AtomicBool,
}

impl Incoming {
    pub fn parse(json: &Bytes, signals: &Signals) -> Self {
        #[derive(Deserialize)]
        struct Wire<'a> {
            #[serde(borrow)]
            id: Option<&'a RawValue>,
            method: Option<String>,
            #[serde(borrow)]
            result: Option<&'a RawValue>,
            error: Option<RpcError>,
        }

        let Ok(Wire { id, method, result, error }) = serde_json::from_slice(json) else {
            return Self::Other;
        };
        let number = id.and_then(|id| id.get().trim_matches('"').parse().ok());
        match (method.as_deref(), id.filter(|id| !id.get().contains(['\n', '\r'])), result, error) {
            (Some("ping"), Some(id), ..) => {
                Self::Reply(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#))
            }
            (Some(_), Some(id), ..) => Self::Reply(format!(
                r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32601,"message":"Method not found"}}}}"#
            )),
            (Some(method), ..) => {
                signals
                    .tools_changed
                    .fetch_or(method == "notifications/tools/list_changed", Relaxed);
                Self::Other
            }
            (None, _, _, Some(error)) => Self::Answer { id: number, answer: Err(error) },
            (None, _, Some(result), _) => {
                Self::Answer { id: number, answer: Ok(json.slice_ref(result.get().as_bytes())) }
            }
            (None, ..) => Self::Other,
        }
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.message, self.code)
    }
}

pub(super) const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub(super) fn cancelled(id: u64) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{id}}}}}"#
    )
}
