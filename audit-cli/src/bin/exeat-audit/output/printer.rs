//! The one table printer. It prints rows as a table, JSON or CSV, a bounded number at a time.
//!
//! Columns are as wide as the rows so far need, so a table can stream. When one has to grow, the
//! headings are printed again.

use std::{iter, mem};

use exeat_audit::{Result, Row, Scope, Sentence, questions::Tally, words, zone};
use serde::Serialize;
use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;

use super::{Format, csv, entry, escape, json_line, plain, plain_member, print, tell};

const HELD_ROWS: usize = 200;
const HELD_BYTES: usize = 256 << 10;
/// In an answer, a longer cell is printed whole but does not widen its column.
const COLUMN_WIDTH: usize = 60;
const TIMES: [&str; 8] = ["time", "first", "last", "from", "to", "minted", "expires", "last_use"];

#[derive(Default)]
pub struct Printer {
    format: Format,
    /// These are the columns of all its tables, since CSV has one header.
    csv_columns: Vec<&'static str>,
    columns: Vec<&'static str>,
    is_answer: bool,
    /// The title waits here for the first row, so a table without rows is never printed.
    title: String,
    widths: Vec<usize>,
    /// Each row that waits to be printed has its cells, and whole lines that follow them.
    held: Vec<(Vec<String>, String)>,
    held_bytes: usize,
    csv_header: String,
}

impl Printer {
    /// Starts an answer whose tables have these columns.
    pub fn new(format: Format, tables: &[&[&'static str]]) -> Self {
        let mut csv_columns = Vec::new();
        for column in tables.concat() {
            if !csv_columns.contains(&column) {
                csv_columns.push(column);
            }
        }
        let csv_header = if format == Format::Csv { csv::header(&csv_columns) } else { "".into() };
        Self { format, csv_columns, csv_header, is_answer: true, ..Self::default() }
    }

    /// Starts a listing of whole entries.
    pub fn of_entries(scope: &Scope, format: Format, with_near_matches: bool) -> Self {
        let more: &[_] = if with_near_matches { &["near_match"] } else { &[] };
        let printer = Self::new(format, &[scope.label_keys(), entry::CSV_COLUMNS, more]);
        Self { columns: scope.with_source(&entry::TABLE_COLUMNS), is_answer: false, ..printer }
    }

    /// Holds the entry until the caller flushes.
    pub fn entry(&mut self, row: Row) {
        match self.format {
            Format::Table => self.hold(entry::cells(&row), entry::remarks(&row)),
            Format::Json => self.hold(Vec::new(), json_line(&row.keys)),
            Format::Csv => {
                let line = csv::line_of(&self.csv_columns, |key| plain_member(&row.keys, key));
                self.hold(Vec::new(), line);
            }
        }
    }

    pub fn table(&mut self, title: &str, columns: &[&'static str]) -> Result<()> {
        self.end_table()?;
        (self.title, self.columns) = (escape(title) + "\n", columns.into());
        Ok(())
    }

    /// Prints the fields that the columns name. The column `gateway` or `ledger` shows `source`.
    pub fn row(&mut self, row: &impl Serialize) -> Result<()> {
        let row = json!(row);
        let field =
            |&column| if matches!(column, "gateway" | "ledger") { "source" } else { column };
        self.cells(self.columns.iter().map(|it| json!(row.get(field(it)))).collect())
    }

    /// Prints one value for each of the table's columns.
    pub fn cells(&mut self, values: Vec<Value>) -> Result<()> {
        let cells = self.columns.iter().zip(values);
        match self.format {
            Format::Table => self.hold(cells.map(|(key, it)| cell(key, &it)).collect(), "".into()),
            _ => self.hold_object(cells.map(|(&key, value)| (key.into(), value)).collect()),
        }
        if self.is_full() || self.format != Format::Table { self.flush() } else { Ok(()) }
    }

    /// Prints a whole table. Its first columns are a group's names, and the rest are its counts.
    pub fn tally(&mut self, title: &str, columns: &[&'static str], tally: &Tally) -> Result<()> {
        self.table(title, columns)?;
        for (names, count) in tally.groups() {
            let count = json!(count);
            let counts =
                columns.iter().skip(names.len()).map(|it| count.get(it).or(count.get("all")));
            self.cells(
                names.iter().map(|it| json!(it)).chain(counts.map(|it| json!(it))).collect(),
            )?;
        }
        self.say(tally.warning())
    }

    /// Ends the table and prints the sentences. Beside JSON and CSV they go to stderr.
    pub fn say(&mut self, sentences: impl IntoIterator<Item = Sentence>) -> Result<()> {
        self.end_table()?;
        for (topic, text) in sentences {
            match self.format {
                Format::Table => print(&format!("{:12}{}\n", format!("{topic}:"), escape(&text)))?,
                _ => tell(topic, &text),
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= HELD_ROWS || self.held_bytes >= HELD_BYTES
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut text = mem::take(&mut self.csv_header);
        if self.format == Format::Table && !self.is_empty() {
            text += &mem::take(&mut self.title);
            self.fit_columns();
        }
        for (cells, lines) in self.held.drain(..) {
            if !cells.is_empty() {
                // An answer's rows are indented, so that none can pass for one of its sentences.
                let mut line = String::from(if self.is_answer { "  " } else { "" });
                for (cell, width) in cells.iter().zip(&self.widths) {
                    line += cell;
                    line.extend(iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
                }
                text.extend([line.trim_end(), "\n"]);
            }
            text += &lines;
        }
        self.held_bytes = 0;
        print(&text)
    }

    /// Widens the columns for the held rows, and puts the headings first if any column moved.
    fn fit_columns(&mut self) {
        let headings: Vec<_> = self.columns.iter().map(|column| heading(column)).collect();
        let (before, most) =
            (self.widths.clone(), if self.is_answer { COLUMN_WIDTH } else { usize::MAX });
        self.widths.resize(headings.len(), 0);
        for cells in self.held.iter().map(|(cells, _)| cells).chain([&headings]) {
            for (width, cell) in self.widths.iter_mut().zip(cells) {
                *width = cell.width().min(most).max(*width);
            }
        }
        // The last column moves no other.
        if before.iter().rev().skip(1).ne(self.widths.iter().rev().skip(1)) {
            self.held.insert(0, (headings, String::new()));
        }
    }

    fn hold_object(&mut self, object: Map<String, Value>) {
        let line = match self.format {
            Format::Csv => csv::line(&self.csv_columns, &object),
            _ => json_line(&object),
        };
        self.hold(Vec::new(), line);
    }

    fn hold(&mut self, cells: Vec<String>, lines: String) {
        self.held_bytes += cells.iter().map(String::len).sum::<usize>() + lines.len();
        self.held.push((cells, lines));
    }

    fn end_table(&mut self) -> Result<()> {
        if !self.columns.is_empty() {
            self.flush()?;
        }
        if mem::take(&mut self.widths).is_empty() { Ok(()) } else { print("\n") }
    }
}

fn heading(column: &str) -> String {
    let heading = column.replace('_', " ").to_uppercase();
    let is_time = TIMES.contains(&column) || column == "day";
    if is_time { format!("{heading} ({})", zone::name()) } else { heading }
}

fn cell(column: &str, value: &Value) -> String {
    let time = value.as_str().filter(|_| TIMES.contains(&column)).and_then(|it| it.parse().ok());
    let text = time.map_or_else(|| escape(&plain(value)), words::without_zone);
    if text.is_empty() { "-".into() } else { text }
}
