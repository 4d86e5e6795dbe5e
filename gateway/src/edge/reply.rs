//! Replies on the wire.

use std::time::Duration;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use exeat_base::{json::push_string, rate::whole_seconds};
use exeat_core::{Block, Refusal, Reply, Ticket};
use exeat_ledger::{Reason, Receipt};
use rmcp::model::ErrorCode;
use serde::Serialize;
use serde_json::{Value, json};

use super::{rejection::RpcError, request::Request};

/// JSON-RPC leaves this code to servers.
const SERVER_ERROR: ErrorCode = ErrorCode(-32000);

/// The refusal of a request that has no entry. It is made from a reason alone.
pub(super) struct Unreceipted {
    reason: Reason,
    retry_after: Option<Duration>,
    challenge: Option<HeaderValue>,
    /// What the caller's token lacks, if it is sound otherwise.
    lack: Option<&'static str>,
}

#[derive(Default, Serialize)]
struct Meta<'a> {
    #[serde(rename = "exeat/receipt", skip_serializing_if = "Option::is_none")]
    receipt: Option<&'a Receipt>,
    #[serde(rename = "exeat/reason", skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(rename = "exeat/retry_after", skip_serializing_if = "Option::is_none")]
    retry_after_seconds: Option<u64>,
    #[serde(rename = "exeat/approval", skip_serializing_if = "Option::is_none")]
    approval: Option<&'a Ticket>,
}

/// A refusal is sent as `error` if there is one, and otherwise as a tool's result.
pub(super) fn respond(request: &Request, reply: &Reply, error: Option<RpcError>) -> Response {
    let (id, is_modern) = (request.id.as_deref(), request.is_modern);
    let released = match reply {
        Ok(released) => released,
        Err(reason) if id.is_some() && request.call.tool_name().is_some() => {
            return refused(id, is_modern, &Refusal::of(*reason), None, None);
        }
        Err(reason) => return Unreceipted::new(*reason).answer(id),
    };
    let receipt = Some(released.receipt());
    match released.ending() {
        Ok(content) => {
            let meta = Meta { receipt, ..Meta::default() };
            tool_result(id, is_modern, content.blocks, content.structured, &meta)
        }
        Err(refusal) => refused(id, is_modern, refusal, receipt, error),
    }
}

impl Unreceipted {
    pub fn new(reason: Reason) -> Self {
        Self { reason, retry_after: None, challenge: None, lack: None }
    }

    pub fn challenging(self, challenge: Option<HeaderValue>) -> Self {
        Self { challenge, ..self }
    }

    pub fn forbidding(self, lack: &'static str) -> Self {
        Self { lack: Some(lack), ..self }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub fn answer(self, id: Option<&str>) -> Response {
        let status = match self.reason {
            _ if self.lack.is_some() => StatusCode::FORBIDDEN,
            Reason::Unauthenticated => StatusCode::UNAUTHORIZED,
            Reason::BadOrigin => StatusCode::FORBIDDEN,
            Reason::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let meta = Meta {
            reason: Some(self.reason),
            retry_after_seconds: self.retry_after.map(whole_seconds),
            ..Meta::default()
        };
        let error = RpcError::new(status, SERVER_ERROR);
        let message = match self.lack {
            Some(lack) => format!("The token gives no access here: {lack}."),
            None => Refusal::of(self.reason).message().into(),
        };
        let mut response = rpc_error(id, &message, &meta, error);
        if let Some(challenge) = self.challenge {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl IntoResponse for Unreceipted {
    fn into_response(self) -> Response {
        self.answer(None)
    }
}

/// Answers with a `result` that is the same for every caller.
pub(super) fn fixed(id: Option<&str>, result: &'static str) -> Response {
    let id = id.unwrap_or("null");
    let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
    json_response(StatusCode::OK, body.into())
}

fn refused(
    id: Option<&str>,
    is_modern: bool,
    refusal: &Refusal,
    receipt: Option<&Receipt>,
    error: Option<RpcError>,
) -> Response {
    let retry_after_seconds = refusal.retry_after().map(whole_seconds);
    let (reason, approval) = (Some(refusal.reason()), refusal.ticket());
    let meta = Meta { receipt, reason, retry_after_seconds, approval };
    match error {
        Some(error) => rpc_error(id, refusal.message(), &meta, error),
        None => tool_result(id, is_modern, &[Block::Text(refusal.message().into())], None, &meta),
    }
}

fn rpc_error(id: Option<&str>, message: &str, meta: &Meta<'_>, error: RpcError) -> Response {
    let RpcError { status, code, mut data } = error;
    if let Value::Object(meta) = json!(meta) {
        data.extend(meta);
    }
    let error = json!({ "code": code, "message": message, "data": data });
    let body = format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.unwrap_or("null"));
    let mut response = json_response(status, body.into());
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
        .headers_mut()
        .extend(meta.retry_after_seconds.map(|seconds| (header::RETRY_AFTER, seconds.into())));
    response
}

/// Written out, not serialised from a value: `structured` is JSON already, and its numbers must
/// keep their digits.
fn tool_result(
    id: Option<&str>,
    modern: bool,
    blocks: &[Block],
    structured: Option<&str>,
    meta: &Meta<'_>,
) -> Response {
    let payload: usize = blocks.iter().map(|block| block.payload().len()).sum();
    let mut body = Vec::with_capacity(payload + payload / 4 + structured.map_or(0, str::len) + 640);
    let push = |body: &mut Vec<u8>, parts: &[&str]| {
        parts.iter().for_each(|part| body.extend_from_slice(part.as_bytes()))
    };
    push(
        &mut body,
        &[r#"{"jsonrpc":"2.0","id":"#, id.unwrap_or("null"), r#","result":{"content":["#],
    );
    for (n, block) in blocks.iter().enumerate() {
        push(&mut body, &[if n == 0 { "" } else { "," }]);
        match block {
            Block::Text(_) => push(&mut body, &[r#"{"type":"text","text":"#]),
            Block::Resource { mime_type, .. }
            | Block::Media { kind: "resource", mime_type, .. } => {
                let key = if matches!(block, Block::Media { .. }) {
                    r#","blob":"#
                } else {
                    r#","text":"#
                };
                let start = r#"{"type":"resource","resource":{"uri":"exeat:embedded","mimeType":"#;
                push(&mut body, &[start, &json!(mime_type).to_string(), key]);
            }
            Block::Media { kind, mime_type, .. } => {
                push(
                    &mut body,
                    &[
                        r#"{"type":""#,
                        kind,
                        r#"","mimeType":"#,
                        &json!(mime_type).to_string(),
                        r#","data":"#,
                    ],
                );
            }
        }
        push_string(&mut body, block.payload());
        push(
            &mut body,
            &[if matches!(block, Block::Resource { .. } | Block::Media { kind: "resource", .. }) {
                "}}"
            } else {
                "}"
            }],
        );
    }
    body.push(b']');
    if let Some(json) = structured {
        push(&mut body, &[r#","structuredContent":"#, json]);
    }
    let is_error = if meta.reason.is_some() { "true" } else { "false" };
    let result_type = if modern { r#","resultType":"complete""# } else { "" };
    push(&mut body, &[r#","isError":"#, is_error, result_type, r#","_meta":"#]);
    // Neither our own struct nor a Vec can fail.
    let _ = serde_json::to_writer(&mut body, meta);
    push(&mut body, &["}}"]);
    json_response(StatusCode::OK, body)
}

fn json_response(status: StatusCode, body: Vec<u8>) -> Response {
    (
        status,
        [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))],
        axum::body::Body::from(body),
    )
        .into_response()
}
