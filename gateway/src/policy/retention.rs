//! `[ledger]`: how long details and entries are kept.

use super::reader::{Read, Table};

#[derive(Clone, Copy, Default)]
pub(crate) struct Retention {}

impl Retention {
    pub(super) fn read(table: &Table<'_>) -> Read<Self> {
        table.only(&["keep_details", "keep_entries"])?;
        Ok(Self {})
    }
}
