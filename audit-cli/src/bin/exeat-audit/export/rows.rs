//! Exports the entries that match as rows, from a ledger or from a pack.

use std::{
    fs::File,
    io::{self, Seek},
    mem,
    path::Path,
};

use exeat_audit::{
    Exit, Failure, Filter, Restated, Result, Row, Scope, Sentence, State, Topic,
    packs::{self, Findings},
    questions::{Doubts, Scan},
    words,
};
use exeat_ledger::{Restatements, pack::Rejected};

use super::{Layout, ocsf};
use crate::{
    output::{self, Format, OutFile, Printer, csv, json_line, tell, tell_all},
    show,
};

/// An export without details holds only these keys, so a key of a later release stays out.
#[rustfmt::skip]
const ENTRY_KEYS: &[&str] = &[
    "seq", "time", "kind", "tenant", "tenant_seq", "agent", "key_id", "role", "tool", "outcome",
    "reason", "fields", "items", "capped", "intent", "policy", "data", "erased", "hash",
];
const CHAIN_KEYS: &[&str] = &["prev", "admin_seq", "detail_hash", "pruned", "gateway", "ledger"];
#[rustfmt::skip]
const DETAIL_COLUMNS: &[&str] = &[
    "user", "unknown_tool", "arguments", "arguments_bytes", "sql", "subjects", "returned",
    "withheld", "error", "context", "approver", "digest", "policy_text", "listing", "by", "note",
];
/// Without the byte order mark, Excel does not take the file for UTF-8.
const CSV_START: &str = "\u{feff}seq,time,kind,";
const SHEET_ROWS: u64 = 1 << 20;
const HELD_BYTES: usize = 64 << 10;

pub struct RowsJob<'a> {
    pub layout: Layout,
    pub filter: &'a Filter,
    pub details: bool,
    pub out: Option<&'a Path>,
}

struct Sink<'a> {
    job: &'a RowsJob<'a>,
    columns: Vec<&'static str>,
    table: Printer,
    text: String,
    file: Option<OutFile>,
    rows: u64,
    doubts: Doubts,
    /// The rows are from a pack without details, so they look erased and are not.
    left_out: bool,
}

pub fn leave_out_details(row: &mut Row) {
    row.keys.retain(|key| ENTRY_KEYS.contains(&key) || CHAIN_KEYS.contains(&key));
}

impl RowsJob<'_> {
    pub fn of_ledger(&self, scope: &Scope) -> Result<()> {
        let mut scan = Scan::of_matches(scope, self.filter)?;
        let mut sink = Sink::new(self, scope, false)?;
        scan.read(|row| sink.offer(row))?;
        tell_all(scan.conclude((), sink.finish()?).sentences);
        Ok(())
    }

    pub fn of_pack(&self, scope: &Scope, path: &Path) -> Result<Exit> {
        packs::without_ledger(scope)?;
        scope.keys()?;
        show::announce(&self.filter.selection.period)?;
        let export = || {
            // The pack is read twice, since no row may be shown before its last line has passed.
            let mut file = File::open(path).map_err(Rejected::from)?;
            let mut restatements = Restatements::default();
            let checked = packs::read::<Rejected>(scope, &file, &[], |record| {
                restatements.note(record);
                Ok(())
            });
            let (details, restated) = (checked?.details, Restated::of_pack(restatements));
            let once = |_| io::Error::other("it is read twice, so it cannot be a pipe");
            file.rewind().map_err(once).map_err(Rejected::from)?;
            let mut sink = Sink::new(self, scope, !details)?;
            let contents = packs::read::<Failure>(scope, &file, &[], |record| {
                let mut row = Row::parse(record)?;
                restated.apply(&mut row)?;
                sink.offer(&row)
            })?;
            tell_all(sink.finish()?);
            Ok(contents)
        };
        let mut findings = Findings::new(path);
        match export() {
            Ok(contents) => findings.of_pack(&contents),
            Err(Failure::Pack(rejected)) => findings.reject(&rejected),
            Err(failure) => return Err(failure),
        }
        let (headline, lines) = findings.explain();
        tell("pack", &headline);
        lines.iter().for_each(|(label, text)| tell(label.trim_end_matches(':'), text));
        Ok(findings.exit())
    }
}

impl<'a> Sink<'a> {
    fn new(job: &'a RowsJob<'a>, scope: &Scope, left_out: bool) -> Result<Self> {
        let details = job.details && !left_out;
        let columns =
            [ENTRY_KEYS, if details { DETAIL_COLUMNS } else { &[] }, scope.label_keys()].concat();
        let (start, text) = match job.layout {
            Layout::Csv => (CSV_START, format!("\u{feff}{}", csv::header(&columns))),
            Layout::Ocsf => (ocsf::START, String::new()),
            _ => (r#"{"seq":0,"prev":"#, String::new()),
        };
        let file = job.out.map(|path| OutFile::create(path, start)).transpose()?;
        let (table, doubts) = (Printer::of_entries(scope, Format::Table, false), Doubts::default());
        Ok(Self { job, columns, table, text, file, rows: 0, doubts, left_out })
    }

    fn offer(&mut self, row: &Row) -> Result<()> {
        if !self.doubts.admits(row, self.job.filter.test(row)) {
            return Ok(());
        }
        let mut row = row.clone();
        row.keys.insert("hash", row.hash.to_string());
        // The labels go last, so that every export of a kind starts alike.
        for key in ["gateway", "ledger"] {
            row.keys.remove(key).into_iter().for_each(|label| row.keys.insert(key, label));
        }
        if !self.job.details {
            leave_out_details(&mut row);
        }
        if self.left_out {
            row.keys.remove("erased");
            row.state = State::Whole;
        }
        match self.job.layout {
            Layout::Table => self.table.entry(row),
            Layout::Csv => self.text += &csv::line_for_sheet(&self.columns, &row.keys),
            Layout::Ocsf => self.text += &json_line(&ocsf::event(row)?),
            _ => self.text += &json_line(&row.keys),
        }
        self.rows += 1;
        if self.table.is_full() || self.text.len() >= HELD_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        match &mut self.file {
            _ if self.job.layout == Layout::Table => self.table.flush(),
            Some(file) => file.write(&mem::take(&mut self.text)),
            None => output::print(&mem::take(&mut self.text)),
        }
    }

    /// Keeps the file, and says which entries might be missing from it.
    fn finish(mut self) -> Result<Vec<Sentence>> {
        self.flush()?;
        self.file.map(OutFile::keep).transpose()?;
        let place = self.job.out.map(|path| format!(" to {}", path.display())).unwrap_or_default();
        tell("exported", &format!("{}{place}", words::entries(self.rows)));
        if self.job.layout == Layout::Csv && self.rows >= SHEET_ROWS {
            tell("warning", &"a spreadsheet shows only 1,048,576 rows; split it with --on");
        }
        Ok(match self.doubts.total() {
            unsure @ 1.. if self.left_out => {
                let unsure = words::entries(unsure);
                vec![(Topic::CannotSay, format!("{unsure}: the pack has no details"))]
            }
            _ => self.doubts.sentences(),
        })
    }
}
