//! Everything that is printed. Text from a ledger or a file is escaped here on its way out.

pub mod csv;
mod diversion;
mod entry;
mod escape;
mod out_file;
mod printer;

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, Write},
};

use exeat_audit::{Failure, Members, Result, Sentence};
use serde::Serialize;
use serde_json::Value;

use self::escape::escaped;
pub use self::{
    diversion::divert,
    entry::sheet,
    escape::escape,
    out_file::{OutFile, outside_ledgers},
    printer::Printer,
};

#[derive(Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

pub fn print(text: &str) -> Result<()> {
    if let Some(written) = diversion::print(text) {
        return written.map_err(Failure::Output);
    }
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(Failure::Output)
}

/// Writes one line on stderr, such as `note: …`.
pub fn tell(level: impl Display, message: &impl Display) {
    if diversion::tell(&level, message) {
        return;
    }
    let line = format!("{}: {}\n", level.to_string().to_lowercase(), escape(&message.to_string()));
    // If stderr is gone too, the exit status is all that is left to speak with.
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn tell_all(sentences: impl IntoIterator<Item = Sentence>) {
    sentences.into_iter().for_each(|(topic, text)| tell(topic, &text));
}

/// Compact JSON has nothing to escape outside its strings, and inside them our escapes are JSON's.
pub fn json_line(value: &impl Serialize) -> String {
    let mut json = Vec::with_capacity(1 << 10);
    // Our values have only texts for keys, so writing to memory cannot fail.
    let _ = serde_json::to_writer(&mut json, value);
    escaped(String::from_utf8(json).unwrap_or_default().into()).into_owned() + "\n"
}

/// Gives a value without JSON's punctuation where that is possible. The text is not escaped.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(list) if list.iter().all(Value::is_string) => {
            list.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

/// Gives a key's value as [`plain`] does, or nothing if there is none.
pub fn plain_member<'a>(keys: &'a Members, key: &str) -> Cow<'a, str> {
    let other = || keys.get(key).map(plain).unwrap_or_default().into();
    keys.text(key).map_or_else(other, Cow::from)
}
