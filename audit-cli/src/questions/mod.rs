//! An auditor's questions, each answered in plain words from one pass over a ledger.

pub mod door;
pub mod field;
pub mod gaps;
mod kept;
pub mod outages;
pub mod policy;
pub mod refusals;
pub mod reply;
pub mod stats;
pub mod subject;
pub mod survey;
pub mod tally;
pub mod unfiltered;
pub mod writes;
