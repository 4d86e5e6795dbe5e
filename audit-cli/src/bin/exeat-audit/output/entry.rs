//! Lays out an entry for people: as a row of a listing, or in full.

use std::path::Path;

use exeat_audit::{Row, State, words};
use serde_json::Value;

use super::{escape, plain};

pub const TABLE_COLUMNS: [&str; 8] =
    ["seq", "time", "kind", "tenant", "agent", "user", "tool", "result"];
#[rustfmt::skip]
pub const CSV_COLUMNS: &[&str] = &[
    "seq", "time", "kind", "tenant", "agent", "key_id", "role", "user", "tool", "unknown_tool",
    "outcome", "reason", "arguments", "fields", "returned", "withheld", "subjects", "items",
    "capped", "intent", "error", "context", "policy", "data", "erased", "pruned",
    "approver",
];
const CELL_CHARS: usize = 64;
const REMARK_CHARS: usize = 500;

/// Gives the row's source if it has one, and then a cell for each of [`TABLE_COLUMNS`].
pub fn cells(row: &Row) -> Vec<String> {
    let text = |key| row.text(key).map(String::from);
    let unknown_tool = || Some(format!("(unknown) {}", row.text("unknown_tool")?));
    let result = match (text("outcome"), text("reason")) {
        (Some(outcome), Some(reason)) => Some(format!("{outcome}: {reason}")),
        (outcome, reason) => outcome.or(reason).or_else(|| decision(row)),
    };
    let cells = [
        Some(row.seq.to_string()),
        row.time.map(words::without_zone),
        if row.state == State::Pruned { Some("(pruned)".into()) } else { text("kind") },
        text("tenant"),
        text("agent"),
        row.name("user"),
        text("tool").or_else(unknown_tool),
        result,
    ];
    let cells = row.source().map(|source| Some(source.into())).into_iter().chain(cells);
    cells.map(|cell| cell.map_or_else(|| "-".into(), |it| shorten(&it, CELL_CHARS, "…"))).collect()
}

/// Gives every key on a line of its own, with nothing shortened.
pub fn sheet(row: &Row, file: &Path) -> String {
    let mut lines = Vec::new();
    for (key, value) in row.keys.iter() {
        match (key, value, row.time) {
            ("time", _, Some(time)) => {
                lines.push((key.to_owned(), format!("{} ({})", words::time(time), plain(value))));
            }
            // The operator wrote this text. In an agent's text, a line break could forge a key.
            ("policy_text", ..) => {
                let labels = [key.to_owned()].into_iter().chain(std::iter::repeat(String::new()));
                lines.extend(labels.zip(plain(value).lines().map(|line| format!("| {line}"))));
            }
            (_, Value::Object(object), _) if !object.is_empty() => {
                lines.extend(
                    object.iter().map(|(part, value)| (format!("{key}.{part}"), plain(value))),
                );
            }
            (_, Value::Array(list), _) if list.is_empty() => {
                lines.push((key.to_owned(), "(none)".into()));
            }
            _ => lines.push((key.to_owned(), plain(value))),
        }
    }
    lines.push(("hash".into(), row.hash.to_string()));
    lines.push(("file".into(), file.display().to_string()));

    let width = lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    lines.iter().map(|(label, text)| escape(&format!("{label:width$}  {text}")) + "\n").collect()
}

fn decision(row: &Row) -> Option<String> {
    let decision = row.text_in("data", "decision")?;
    Some(match row.text_in("approver", "name") {
        Some(name) => format!("{decision} by {name}"),
        None => decision.into(),
    })
}

/// Gives whole lines, for what is too long for a column.
pub fn remarks(row: &Row) -> String {
    let value = |key| row.keys.get(key).map(plain).unwrap_or_default();
    // The data of a segment's first entry is only for verifiers.
    let data = if row.text("kind") == Some("segment") { String::new() } else { value("data") };
    let remarks = [
        ("near match:", value("near_match")),
        ("arguments:", value("arguments")),
        (
            "restated:",
            row.number("restated_by").map(|seq| format!("by entry {seq}")).unwrap_or_default(),
        ),
        ("returned:", row.released_paths().collect::<Vec<_>>().join(", ")),
        ("capped:", value("capped")),
        ("data:", data),
        ("by:", row.operator().unwrap_or_default()),
        ("because:", value("note")),
    ];
    let gateway =
        row.text("gateway").map(|it| format!(" --gateway {}", escape(it))).unwrap_or_default();
    let more = format!("… (`show {}{gateway}` has the rest)", row.seq);
    let remarks = remarks.iter().filter(|(_, text)| !text.is_empty());
    remarks
        .map(|(label, text)| format!("     {label:10} {}\n", shorten(text, REMARK_CHARS, &more)))
        .collect()
}

fn shorten(text: &str, chars: usize, mark: &str) -> String {
    match text.char_indices().nth(chars).and_then(|(end, _)| text.get(..end)) {
        Some(start) => escape(start) + mark,
        None => escape(text),
    }
}
