//! TOON, which writes a list of like objects as a table, in fewer tokens than JSON.

use serde_json::{Map, Value};

/// A float holds this many digits exactly.
const EXACT_DIGITS: usize = 15;

/// Nothing if TOON would round a number, or be no shorter.
pub(super) fn encode(json: &str, is_rows: bool) -> Option<String> {
    let mut value: Value = serde_json::from_str(json).ok().filter(|_| numbers_are_exact(json))?;
    if is_rows {
        name_cells(value.as_object_mut()?)?;
    }
    toon_format::encode_default(&value)
        .ok()
        .filter(|toon| !toon.is_empty() && toon.len() < json.len())
}

/// Rows become objects, which TOON writes under one line of names. Those must differ, and a
/// result without rows would lose them.
fn name_cells(result: &mut Map<String, Value>) -> Option<()> {
    let names: Vec<String> = serde_json::from_value(result.shift_remove("columns")?).ok()?;
    let rows = result.get_mut("rows")?.as_array_mut().filter(|rows| !rows.is_empty())?;
    for row in rows {
        let named: Map<_, _> =
            names.iter().cloned().zip(std::mem::take(row.as_array_mut()?)).collect();
        *row = Some(named).filter(|named| named.len() == names.len())?.into();
    }
    Some(())
}

fn numbers_are_exact(json: &str) -> bool {
    let (mut in_string, mut escaped) = (false, false);
    let outside_strings = json.split(|c: char| {
        let was_in_string = in_string;
        in_string ^= c == '"' && !escaped;
        escaped = was_in_string && c == '\\' && !escaped;
        was_in_string || !(c.is_ascii_alphanumeric() || "+-.".contains(c))
    });
    let mut numbers =
        outside_strings.filter(|word| word.starts_with(|c: char| c.is_ascii_digit() || c == '-'));
    numbers.all(|number| {
        number.parse::<i64>().is_ok()
            || (number.len() <= EXACT_DIGITS && !number.contains(['e', 'E']))
    })
}
