//! CSV whose cells a spreadsheet takes for text.

use std::borrow::Cow;

use exeat_audit::Members;
use serde_json::{Map, Value};

use super::{escaped, plain, plain_member};

/// Excel holds 32,767 UTF-16 units in a cell, and takes the rest for further cells.
const CELL_UNITS: usize = 32_000;
const CUT_MARK: &str = "… (cut here; JSON has all of it)";
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

pub fn header(columns: &[&str]) -> String {
    columns.join(",") + "\n"
}

pub fn line(columns: &[&str], object: &Map<String, Value>) -> String {
    line_of(columns, |column| object.get(column).map(plain).unwrap_or_default().into())
}

/// `text` gives the [`plain`] text of each column.
pub fn line_of<'a>(columns: &[&str], text: impl Fn(&str) -> Cow<'a, str>) -> String {
    let mut line = String::with_capacity(512);
    for (place, column) in columns.iter().enumerate() {
        line.extend((place > 0).then_some(','));
        add_cell(&mut line, text(column));
    }
    line + "\n"
}

/// Like [`line`], but also marks the texts that a spreadsheet would change on opening the file.
pub fn line_for_sheet(columns: &[&str], keys: &Members) -> String {
    line_of(columns, |column| match plain_member(keys, column) {
        text if keys.number(column).is_none() && is_misread(&text) => format!("'{text}").into(),
        text => text,
    })
}

fn add_cell(line: &mut String, text: Cow<'_, str>) {
    if text.is_empty() {
        return;
    }
    let mut text = escaped(text);
    // Where the comma is the decimal sign, spreadsheets start a new cell at each semicolon.
    if text.split(';').any(is_formula) {
        let defused = |part| format!("{}{part}", if is_formula(part) { "'" } else { "" });
        text = text.split(';').map(defused).collect::<Vec<_>>().join(";").into();
    }
    if text.len() > CELL_UNITS {
        cut(text.to_mut());
    }
    match memchr::memchr3(b',', b'"', b';', text.as_bytes()) {
        Some(_) => line.extend(["\"", &text.replace('"', "\"\""), "\""]),
        None => line.push_str(&text),
    }
}

fn cut(text: &mut String) {
    let mut units = 0;
    let past = text.char_indices().find(|(_, character)| {
        units += character.len_utf16();
        units > CELL_UNITS
    });
    if let Some((end, _)) = past {
        text.replace_range(end.., CUT_MARK);
    }
}

/// Says whether it would become a date, or a number with other digits: 007, 12e34567, 3-4, MAR1.
fn is_misread(text: &str) -> bool {
    let stays = text.len() <= 11 && text.parse::<u64>().is_ok_and(|it| it.to_string() == text);
    let in_number = |word: &str| {
        let start = word.get(..3).filter(|_| word.len() <= 9);
        ["", "e", "am", "pm"].iter().any(|name| word.eq_ignore_ascii_case(name))
            || start.is_some_and(|start| MONTHS.iter().any(|it| start.eq_ignore_ascii_case(it)))
    };
    !stays
        && text.contains(|c: char| c.is_ascii_digit())
        && text.split(|c: char| c.is_ascii_digit() || " .,/:+-%$€£()".contains(c)).all(in_number)
}

fn is_formula(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
    start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}
