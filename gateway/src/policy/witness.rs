//! `[witnesses.NAME]`: who is asked to cosign the ledger's checkpoints.

use super::reader::{Field, Read};

pub(crate) struct Witness {}

impl Witness {
    pub(super) fn read(field: Field<'_>) -> Read<Self> {
        field.table()?.only(&["url", "key", "every"])?;
        Ok(Self {})
    }
}
