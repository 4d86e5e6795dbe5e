//! The protocol's rules for the version and headers of a `tools/call`. rmcp applies them to
//! every other method.

use axum::http::{HeaderMap, StatusCode};
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use super::door::only;
use crate::{
    release::Refusal,
    text::clip,
    wire::{
        CAPABILITIES_META, METHOD_HEADER, MODERN, NAME_HEADER, VERSION_HEADER, VERSION_META,
        VERSIONS, header_says,
    },
};

/// Says whether the call is of the modern era.
pub(super) fn check(headers: &HeaderMap, meta: &Value, tool: &str) -> Result<bool, Refusal> {
    let refuse = |code, message: &'static str| {
        Refusal::bad_request(message).protocol(StatusCode::BAD_REQUEST, code)
    };
    // 2025-03-26 had no such header.
    let in_header = headers
        .contains_key(VERSION_HEADER)
        .then(|| only(headers, VERSION_HEADER).unwrap_or_default());
    let in_meta = meta.get(VERSION_META).and_then(Value::as_str);
    if in_meta.is_some() && in_meta != in_header {
        return Err(refuse(
            ErrorCode::HEADER_MISMATCH,
            "MCP-Protocol-Version must repeat the version in _meta.",
        ));
    }
    if let Some(version) =
        in_header.filter(|version| VERSIONS.iter().all(|known| known.as_str() != *version))
    {
        let data = json!({ "supported": VERSIONS, "requested": clip(version, 64) });
        return Err(refuse(
            ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
            "Unsupported protocol version",
        )
        .with_data(Some(data)));
    }
    if in_header != Some(MODERN) {
        Ok(false)
    } else if in_meta.is_none() || !meta.get(CAPABILITIES_META).is_some_and(Value::is_object) {
        Err(refuse(
            ErrorCode::INVALID_PARAMS,
            "_meta must give the protocol version and the client's capabilities.",
        ))
    } else if only(headers, METHOD_HEADER) != Some("tools/call")
        || !only(headers, NAME_HEADER).is_some_and(|name| header_says(name, tool))
    {
        Err(refuse(
            ErrorCode::HEADER_MISMATCH,
            "Mcp-Method and Mcp-Name must repeat the request's method and tool.",
        ))
    } else {
        Ok(true)
    }
}
