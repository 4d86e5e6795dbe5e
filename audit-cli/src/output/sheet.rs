//! One entry for people to read: every key on a line of its own, and nothing shortened.

use std::path::Path;

use serde_json::Value;

use super::{escape, plain};
use crate::{row::Row, words};

pub fn sheet(row: &Row, file: &Path) -> String {
    let mut lines = Vec::new();
    for (key, value) in &row.keys {
        match (key.as_str(), value, row.time) {
            ("time", _, Some(time)) => {
                lines.push((key.clone(), format!("{} ({})", words::utc(time), plain(value))));
            }
            // The operator wrote this one. In an agent's text a line break could forge a key.
            ("policy_text", ..) => {
                let labels = [key.clone()].into_iter().chain(std::iter::repeat(String::new()));
                lines.extend(labels.zip(plain(value).lines().map(|line| format!("| {line}"))));
            }
            (_, Value::Object(object), _) if !object.is_empty() => {
                lines.extend(
                    object.iter().map(|(part, value)| (format!("{key}.{part}"), plain(value))),
                );
            }
            (_, Value::Array(list), _) if list.is_empty() => {
                lines.push((key.clone(), "(none)".into()));
            }
            _ => lines.push((key.clone(), plain(value))),
        }
    }
    lines.push(("hash".into(), row.hash.to_string()));
    lines.push(("file".into(), file.display().to_string()));

    let width = lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    lines.iter().map(|(label, text)| escape(&format!("{label:width$}  {text}")) + "\n").collect()
}
