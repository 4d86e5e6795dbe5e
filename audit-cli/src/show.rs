//! `show` and `checkpoint`: one entry in full, and the last seal as a signed note.

use crate::{
    failure::Failure,
    input::Scope,
    locate::Locator,
    output::{self, Format, Listing},
};

pub fn entry(scope: &Scope, seq: u64) -> Result<(), Failure> {
    let found = Locator::new(scope, "show")?.entry(seq)?;
    if scope.format == Format::Table {
        return output::print(&output::sheet(&found.row()?, &found.file));
    }
    let mut listing = Listing::new(scope);
    listing.push(found.row()?);
    listing.flush()
}

pub fn checkpoint(scope: &Scope) -> Result<(), Failure> {
    output::print(&Locator::new(scope, "checkpoint")?.latest_checkpoint()?.to_string())
}
