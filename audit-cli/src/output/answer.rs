//! The answer to a question: tables that stream, then what they come to, in sentences.

use std::mem;

use serde_json::{Map, Value};
use unicode_width::UnicodeWidthStr;

use super::{Format, csv, escape, json_line, plain, print, tell};
use crate::{failure::Failure, words};

const HELD_ROWS: usize = 200;
const HELD_BYTES: usize = 256 << 10;
/// A longer cell is printed whole, but does not widen its column.
const COLUMN_WIDTH: usize = 60;
const TIMES: [&str; 5] = ["time", "first", "last", "from", "to"];

pub struct Answer {
    format: Format,
    /// Those of all its tables, since CSV has one header.
    csv_columns: Vec<&'static str>,
    columns: Vec<&'static str>,
    /// Until it is printed. A table without rows never is.
    title: Option<String>,
    widths: Vec<usize>,
    held: Vec<Vec<String>>,
    held_bytes: usize,
}

impl Answer {
    pub fn new(format: Format, tables: &[&[&'static str]]) -> Result<Self, Failure> {
        let mut csv_columns = Vec::new();
        for column in tables.concat() {
            if !csv_columns.contains(&column) {
                csv_columns.push(column);
            }
        }
        if format == Format::Csv {
            print(&csv::header(&csv_columns))?;
        }
        let (columns, widths, held) = Default::default();
        Ok(Self { format, csv_columns, columns, title: None, widths, held, held_bytes: 0 })
    }

    pub fn table(&mut self, title: &str, columns: &[&'static str]) -> Result<(), Failure> {
        self.end_table()?;
        (self.title, self.columns) = (Some(escape(title)), columns.into());
        Ok(())
    }

    /// One value for each of the table's columns.
    pub fn row(&mut self, values: impl IntoIterator<Item = Value>) -> Result<(), Failure> {
        let cells = self.columns.iter().zip(values);
        if self.format != Format::Table {
            let object: Map<_, _> = cells.map(|(&key, value)| (key.into(), value)).collect();
            return print(&match self.format {
                Format::Csv => csv::line(&self.csv_columns, &object),
                _ => json_line(&object.into()),
            });
        }
        let cells: Vec<_> = cells.map(|(column, value)| cell(column, &value)).collect();
        self.held_bytes += cells.iter().map(String::len).sum::<usize>();
        self.held.push(cells);
        if self.held.len() >= HELD_ROWS || self.held_bytes >= HELD_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// A sentence. Beside JSON and CSV it goes to stderr.
    pub fn say(&mut self, label: &str, sentence: &str) -> Result<(), Failure> {
        self.end_table()?;
        if self.format == Format::Table {
            return print(&format!("{:12}{}\n", format!("{label}:"), escape(sentence)));
        }
        tell(&label.to_lowercase(), &sentence);
        Ok(())
    }

    fn end_table(&mut self) -> Result<(), Failure> {
        self.flush()?;
        if mem::take(&mut self.widths).is_empty() { Ok(()) } else { print("\n") }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        if self.held.is_empty() {
            return Ok(());
        }
        let headings: Vec<_> = self.columns.iter().map(|column| heading(column)).collect();
        let before = self.widths.clone();
        self.widths.resize(headings.len(), 0);
        for cells in self.held.iter().chain([&headings]) {
            for (width, cell) in self.widths.iter_mut().zip(cells) {
                *width = cell.width().min(COLUMN_WIDTH).max(*width);
            }
        }
        let mut text = self.title.take().map(|title| title + "\n").unwrap_or_default();
        let headings = (before != self.widths).then_some(headings);
        for cells in headings.into_iter().chain(self.held.drain(..)) {
            // Indented, so that no text from the ledger can pass for a sentence of the answer.
            let mut line = String::from("  ");
            for (cell, width) in cells.iter().zip(&self.widths) {
                line += cell;
                line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
            }
            text += line.trim_end();
            text += "\n";
        }
        self.held_bytes = 0;
        print(&text)
    }
}

fn heading(column: &str) -> String {
    let zone = if TIMES.contains(&column) || column == "day" { " (UTC)" } else { "" };
    column.replace('_', " ").to_uppercase() + zone
}

fn cell(column: &str, value: &Value) -> String {
    let time = value.as_str().filter(|_| TIMES.contains(&column)).and_then(|it| it.parse().ok());
    let text = time.map_or_else(|| escape(&plain(value)), words::without_zone);
    if text.is_empty() { "-".into() } else { text }
}
