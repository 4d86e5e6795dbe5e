//! Everything that is printed. Text from a ledger or a file is escaped here on its way out.

mod answer;
pub mod csv;
mod escape;
mod listing;
mod out_file;
mod sheet;
mod table;

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde_json::Value;

pub use self::{answer::Answer, escape::escape, listing::Listing, out_file::OutFile, sheet::sheet};
use crate::failure::Failure;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(Failure::Output)
}

/// One line on stderr, such as `note: …`.
pub fn tell(level: &str, message: &impl Display) {
    let line = format!("{level}: {}\n", escape(&message.to_string()));
    // If stderr is gone too, the exit status is all that is left to speak with.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Sentences of an [`Answer`], for a command that has none.
pub fn tell_all(sentences: &[(&str, String)]) {
    sentences.iter().for_each(|(label, sentence)| tell(&label.to_lowercase(), sentence));
}

/// Compact JSON has nothing to escape outside its strings, and inside them our escapes are JSON's.
pub fn json_line(value: &Value) -> String {
    escape(&value.to_string()) + "\n"
}

/// A value without JSON's punctuation, as far as it can do without. Not yet escaped.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(list) if list.iter().all(Value::is_string) => {
            list.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}
