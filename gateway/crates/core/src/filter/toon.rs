//! TOON, which writes a list of like objects as a table, in fewer tokens than JSON.

use exeat_base::json::{numbers, parse_strictly};
use serde_json::Value;
use toon_format::EncodeOptions;

/// Returns `json` as TOON, or `None` if TOON would change a value or be no shorter.
pub(super) fn encode(json: &str, is_rows: bool) -> Option<String> {
    // A database's rows name each column once already, and take more tokens as TOON.
    if is_rows {
        return None;
    }
    // A lenient reading would drop a repeated key, and take serde_json's reserved one for an order.
    let is_exact = || numbers(json).all(|span| json.get(span).is_some_and(keeps_its_value));
    let value = parse_strictly(json).ok().filter(|_| is_exact())?;
    toon_format::encode_object(value, &EncodeOptions::default())
        .ok()
        .filter(|toon| !toon.is_empty() && toon.len() < json.len())
}

/// The encoder goes through a float. It must give the same digits back, but for trailing zeros.
fn keeps_its_value(number: &str) -> bool {
    let digits = match number.contains('.') {
        true => number.trim_end_matches('0').trim_end_matches('.'),
        false => number,
    };
    let encoded = || toon_format::encode_default(&number.parse::<Value>().ok()?).ok();
    // A float keeps 15 digits, and one that is at least 1 is written without an exponent.
    let is_plain = digits.len() <= 15
        && digits.trim_start_matches('-').starts_with(|first| first != '0')
        && !number.contains(['e', 'E']);
    is_plain || number.parse::<i64>().is_ok() || encoded().is_some_and(|encoded| encoded == digits)
}
