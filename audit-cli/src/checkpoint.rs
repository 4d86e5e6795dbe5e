//! `checkpoint`: the last seal, as a signed note.

use exeat_ledger::{Reader, Start};

use crate::{failure::Failure, input::Scope, output, progress::Meter, search::Position};

pub fn run(scope: &Scope) -> Result<(), Failure> {
    let dir = scope.only_ledger("checkpoint")?;
    let mut reader = Reader::open(dir, &scope.keys()?, Start::Last)?;
    let mut position = Position::new(&reader);
    let mut meter = Meter::new("reading");
    while let Some(batch) = reader.next_batch()? {
        position.pass(batch);
        meter.show(position.done_bytes, position.total_bytes);
    }
    meter.clear();
    output::print(&reader.checkpoint()?.to_string())
}
