//! An auditor's questions. Each module's `ask` reads the ledgers once, and returns an [`Answer`].

pub mod breach;
pub mod erasures;
pub mod exposed;
pub mod field;
pub mod figure;
pub mod gaps;
mod groups;
mod kept;
pub mod keys;
pub mod outages;
pub mod overview;
pub mod people;
pub mod policy;
pub mod refusals;
pub mod reply;
pub mod rules;
mod scan;
pub mod statement;
pub mod stats;
pub mod subject;
mod tally;
pub mod turned_away;
pub mod unfiltered;
pub mod unusual;
pub mod writes;

use jiff::Timestamp;
use serde::Serialize;

pub use self::{
    groups::Groups,
    scan::{Doubts, Scan},
    tally::{Count, Tally},
};
use crate::{Row, Sentence};

pub struct Answer<T> {
    pub found: T,
    /// What the findings come to, and what they rest on. Always show these with the findings,
    /// since they say where the ledger cannot know.
    pub sentences: Vec<Sentence>,
}

/// Names one call in a list of calls.
#[derive(Clone, Serialize)]
pub struct Call {
    /// Its gateway or ledger, if several were read.
    pub source: Option<String>,
    pub seq: u64,
    pub time: Option<Timestamp>,
    pub tenant: Option<String>,
    pub agent: Option<String>,
    pub user: Option<String>,
    pub tool: Option<String>,
}

impl From<&Row> for Call {
    fn from(row: &Row) -> Self {
        let [tenant, agent, user, tool] = row.names(["tenant", "agent", "user", "tool"]);
        let source = row.source().map(String::from);
        Self { source, seq: row.seq, time: row.time, tenant, agent, user, tool }
    }
}
