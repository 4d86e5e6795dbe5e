//! Replies on the wire.

use std::time::Duration;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use exeat_ledger::{Reason, Receipt};
use rmcp::model::ErrorCode;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{Refusal, refusal::ProtocolError};
use crate::{
    edge::Call,
    json::push_string,
    present::{Block, Presented},
    rate::whole_seconds,
};

/// JSON-RPC leaves this code to servers.
const SERVER_ERROR: ErrorCode = ErrorCode(-32000);

/// A refusal without a receipt. It is made from a reason alone, so it holds no source's data.
pub struct Unreceipted {
    reason: Reason,
    retry_after: Option<Duration>,
    challenge: Option<HeaderValue>,
    /// The id and era of a `tools/call`, which is answered with a tool's result.
    call: Option<(Box<RawValue>, bool)>,
}

#[derive(Serialize)]
struct Meta<'a> {
    #[serde(rename = "exeat/receipt", skip_serializing_if = "Option::is_none")]
    receipt: Option<&'a Receipt>,
    #[serde(rename = "exeat/reason", skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
    #[serde(rename = "exeat/retry_after", skip_serializing_if = "Option::is_none")]
    retry_after_seconds: Option<u64>,
}

impl Unreceipted {
    pub(super) fn at_door(reason: Reason) -> Self {
        Self { reason, retry_after: None, challenge: None, call: None }
    }

    pub(super) fn answering(self, call: &Call) -> Self {
        let id = call.id().filter(|_| call.tool_name().is_some());
        Self { call: id.map(|id| (id.to_owned(), call.is_modern())), ..self }
    }

    /// A write that was sent is never reported as refused, nor counted as turned away.
    pub(super) fn after_write(call: &Call) -> Self {
        Self::at_door(Reason::OutcomeUnknown).answering(call)
    }

    pub(crate) fn challenging(self, challenge: Option<HeaderValue>) -> Self {
        Self { challenge, ..self }
    }

    pub(crate) fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}

impl IntoResponse for Unreceipted {
    fn into_response(self) -> Response {
        let mut refusal = Refusal::of(self.reason);
        refusal.0.retry_after = self.retry_after;
        if let Some((id, modern)) = &self.call {
            return refused(Some(id), *modern, &refusal, None);
        }
        let status = match self.reason {
            Reason::Unauthenticated => StatusCode::UNAUTHORIZED,
            Reason::BadOrigin => StatusCode::FORBIDDEN,
            Reason::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = refused(None, false, &refusal.protocol(status, SERVER_ERROR), None);
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                self.challenge.unwrap_or(HeaderValue::from_static("Bearer")),
            );
        }
        response
    }
}

pub(super) fn receipted(
    call: &Call,
    ending: Result<&Presented, &Refusal>,
    receipt: &Receipt,
) -> Response {
    match ending {
        Ok(presented) => {
            let meta = Meta { receipt: Some(receipt), reason: None, retry_after_seconds: None };
            tool_result(
                call.id(),
                call.is_modern(),
                presented.blocks(),
                presented.structured(),
                &meta,
            )
        }
        Err(refusal) => refused(call.id(), call.is_modern(), refusal, Some(receipt)),
    }
}

fn refused(
    id: Option<&RawValue>,
    modern: bool,
    refusal: &Refusal,
    receipt: Option<&Receipt>,
) -> Response {
    let refusal = &refusal.0;
    let meta = Meta {
        receipt,
        reason: Some(refusal.reason),
        retry_after_seconds: refusal.retry_after.map(whole_seconds),
    };
    let Some(ProtocolError { status, code, data }) = &refusal.protocol else {
        return tool_result(id, modern, &[Block::Text(refusal.message.to_string())], None, &meta);
    };
    let mut data = data.clone();
    if let Value::Object(meta) = json!(meta) {
        data.extend(meta);
    }
    let error = json!({ "code": code, "message": refusal.message, "data": data });
    let body =
        format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, id.map_or("null", RawValue::get));
    let mut response = json_response(*status, body.into());
    response
        .headers_mut()
        .extend(meta.retry_after_seconds.map(|seconds| (header::RETRY_AFTER, seconds.into())));
    response
}

/// Written out, not serialised from a value: `structured` is JSON already, and its numbers must
/// keep their digits.
fn tool_result(
    id: Option<&RawValue>,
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
        &[
            r#"{"jsonrpc":"2.0","id":"#,
            id.map_or("null", RawValue::get),
            r#","result":{"content":["#,
        ],
    );
    for (n, block) in blocks.iter().enumerate() {
        push(&mut body, &[if n == 0 { "" } else { "," }]);
        match block {
            Block::Text(_) => push(&mut body, &[r#"{"type":"text","text":"#]),
            Block::Resource { mime_type, .. } => {
                let start = r#"{"type":"resource","resource":{"uri":"exeat:embedded","mimeType":"#;
                push(&mut body, &[start, &json!(mime_type).to_string(), r#","text":"#]);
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
        push(&mut body, &[if matches!(block, Block::Resource { .. }) { "}}" } else { "}" }]);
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
