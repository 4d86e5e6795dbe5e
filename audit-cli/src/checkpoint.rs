//! `checkpoint`: the last seal, as a signed note.

use std::path::Path;

use exeat_ledger::{Checkpoint, Reader, Start, VerifierKey};

use crate::{failure::Failure, input::Scope, output, progress::Meter, search::Position};

pub fn run(scope: &Scope) -> Result<(), Failure> {
    output::print(&latest(scope.only_ledger("checkpoint")?, &scope.keys()?)?.to_string())
}

pub fn latest(dir: &Path, keys: &[VerifierKey]) -> Result<Checkpoint, Failure> {
    let mut reader = Reader::open(dir, keys, Start::Last)?;
    let mut position = Position::new(dir);
    let mut meter = Meter::new("reading");
    while let Some(batch) = reader.next_batch()? {
        position.pass(batch);
        meter.show(position.done_bytes, position.total_bytes);
    }
    meter.clear();
    Ok(reader.checkpoint()?)
}
