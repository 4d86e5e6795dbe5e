//! CSV whose cells a spreadsheet takes for text.

use serde_json::{Map, Value};

use super::{escape, plain};

pub fn header(columns: &[&str]) -> String {
    columns.join(",") + "\n"
}

pub fn line(columns: &[&str], object: &Map<String, Value>) -> String {
    let cells = columns.iter().map(|&column| object.get(column).map(cell).unwrap_or_default());
    cells.collect::<Vec<_>>().join(",") + "\n"
}

fn cell(value: &Value) -> String {
    // Where the comma is the decimal sign, spreadsheets start a new cell at each semicolon.
    let parts: Vec<_> = escape(&plain(value)).split(';').map(defuse).collect();
    let text = parts.join(";");
    if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

fn defuse(text: &str) -> String {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
    let formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if formula { format!("'{text}") } else { text.into() }
}
