//! `show`: one entry in full.

use std::path::{Path, PathBuf};

use exeat_ledger::{Reader, Start, VerifierKey};

use crate::{
    failure::Failure,
    input::Scope,
    output::{self, Format, Listing},
    progress::Meter,
    row::{Row, State},
    search::Position,
};

pub fn run(scope: &Scope, seq: u64) -> Result<(), Failure> {
    let (row, file) = find(scope.only_ledger("show")?, &scope.keys()?, seq)?;
    if scope.format == Format::Table {
        return output::print(&output::sheet(&row, &file));
    }
    let mut listing = Listing::new(scope);
    listing.push(row);
    listing.flush()
}

/// The entry, and the file that it is in.
pub fn find(dir: &Path, keys: &[VerifierKey], seq: u64) -> Result<(Row, PathBuf), Failure> {
    let mut reader = Reader::open(dir, keys, Start::Entry(seq))?;
    let mut position = Position::new(dir);
    let mut meter = Meter::new("reading");
    let mut found = None;
    while let Some(batch) = reader.next_batch()? {
        position.pass(batch);
        meter.show(position.done_bytes, position.total_bytes);
        let record = batch.records().find(|record| record.seq == seq);
        if let Some(record) = record {
            let row = Row::parse(record)?;
            // Only at the ledger's end is it known whether a removal was allowed.
            let whole = row.state == State::Whole;
            found = Some((row, reader.file().to_owned()));
            if whole {
                break;
            }
        }
    }
    meter.clear();

    let last = position.next_seq.saturating_sub(1);
    found.ok_or(Failure::NoSuchEntry { ledger: dir.into(), seq, last })
}
