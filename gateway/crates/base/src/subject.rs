//! How the ledger names the person or thing that a call is about.

use std::borrow::Cow;

use exeat_ledger::subject::MAX_ID_BYTES;

use crate::{json::string, text::clip};

/// Returns `type:id`, or `None` if this JSON value cannot be an id.
pub fn subject(kind: &str, json: &str) -> Option<String> {
    let id: Cow<'_, str> = match json.as_bytes().first()? {
        b'"' => string(json)?,
        _ if json.bytes().all(|byte| byte.is_ascii_digit()) => json.into(),
        // To a source, 7.0 and 7e0 are the id 7, so a search for it has to find them.
        b'-' | b'0'..=b'9' => match json.parse::<f64>() {
            Ok(whole) if whole.fract() == 0.0 && whole.abs() < 9e15 => {
                (whole + 0.0).to_string().into()
            }
            _ => json.into(),
        },
        _ => return None,
    };
    Some([kind, ":", clip(&id, MAX_ID_BYTES)].concat())
}
