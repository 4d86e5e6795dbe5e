//! `show`: one entry in full.

use exeat_ledger::{Reader, Start};

use crate::{
    failure::Failure,
    input::Scope,
    output::{self, Format, Listing},
    progress::Meter,
    row::{Row, State},
    search::Position,
};

pub fn run(scope: &Scope, seq: u64) -> Result<(), Failure> {
    let dir = scope.only_ledger("show")?;
    let mut reader = Reader::open(dir, &scope.keys()?, Start::Entry(seq))?;
    let mut position = Position::new(&reader);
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
    let (row, file) = found.ok_or(Failure::NoSuchEntry { ledger: dir.into(), seq, last })?;
    if scope.format == Format::Table {
        return output::print(&output::sheet(&row, &file));
    }
    let mut listing = Listing::new(scope);
    listing.push(row);
    listing.flush()
}
