//! An auditor's questions, each answered in plain words from one pass over a ledger.

pub mod field;
pub mod gaps;
pub mod policy;
pub mod refusals;
pub mod reply;
pub mod stats;
pub mod subject;
pub mod unfiltered;

mod door;
mod kept;
mod survey;
mod tally;
mod writes;
