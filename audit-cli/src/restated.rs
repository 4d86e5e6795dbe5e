//! Gives an erased row back what a `restatement` entry has kept of it.
//!
//! The row stays erased, since its arguments and at least one subject may be gone, and it is the
//! only row that counts. So no question needs to know of restatements.

use std::cell::OnceCell;

use exeat_ledger::{Error, LedgerStore, Restatements, Successors};
use serde_json::{Map, Value};

use crate::{Row, Scope, State};

const RESTATED_KEYS: [&str; 3] = ["user", "context", "subjects"];

/// One ledger's restatements. They are read when the first erased row is met.
pub struct Restated {
    dir: LedgerStore,
    successors: Successors,
    /// The origins of all the ledgers that are being read.
    origins: Vec<String>,
    loaded: OnceCell<Restatements>,
}

impl Restated {
    pub fn new(scope: &Scope, dir: &LedgerStore) -> Self {
        let origins = scope.ledgers.iter().filter_map(|dir| scope.fleet.origin(dir));
        let origins = origins.map(String::from).collect();
        Self {
            dir: dir.clone(),
            successors: scope.successors(dir),
            origins,
            loaded: OnceCell::new(),
        }
    }

    /// A pack holds its own restatements, so no ledger is read.
    pub fn of_pack(restatements: Restatements) -> Self {
        let (dir, successors, origins) = Default::default();
        Self { dir, successors, origins, loaded: restatements.into() }
    }

    pub fn all(&self) -> Result<&Restatements, Error> {
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        let loaded = Restatements::load(&self.dir, &self.successors)?;
        Ok(self.loaded.get_or_init(|| loaded))
    }

    pub fn apply(&self, row: &mut Row) -> Result<(), Error> {
        if row.is("restatement") {
            let is_read = |origin: &str| self.origins.iter().any(|read| read == origin);
            row.restates_unread = row.text_in("data", "origin").is_some_and(|it| !is_read(it));
            return Ok(());
        }
        // A stand-in has no number of its own.
        if row.state != State::Erased || !row.keys.contains_key("seq") {
            return Ok(());
        }
        let found = self.all()?.get(row.seq);
        let Some(found) = found.filter(|it| it.tenant.as_deref() == row.text("tenant")) else {
            return Ok(());
        };
        let mut detail: Map<_, _> = serde_json::from_slice(&found.detail).unwrap_or_default();
        let restated = RESTATED_KEYS.into_iter().filter_map(|key| Some((key, detail.remove(key)?)));
        let successor = found.successor.as_deref().map(|origin| ("restated_in", origin.into()));
        let added = restated.chain([("restated_by", Value::from(found.seq))]).chain(successor);
        added.for_each(|(key, value)| row.keys.insert(key, value));
        Ok(())
    }
}
