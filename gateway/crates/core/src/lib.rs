//! All that decides what an Exeat gateway sends to a source, what leaves, and what is recorded.
//!
//! [`Gate::call`] takes one [`Call`] through every step. Read it first, and then the steps:
//!
//! | module | takes | yields |
//! |---|---|---|
//! | `arguments` | the agent's JSON | [`Arguments`]: only what the policy names, and the bound values |
//! | `source` | a [`Permit`] | an [`Unfiltered`] answer, which no other crate can read |
//! | `filter` | that answer | only the fields that the policy names |
//! | `record` | those fields, or a [`Refusal`] | a [`Released`] reply, once its entry is on disk |
//!
//! The crates around it cannot skip a step. Only `filter` can look inside an [`Unfiltered`], a
//! [`Refusal`] made elsewhere holds only a fixed [`Message`], and a [`Released`] reply is made only
//! from the ledger's receipt.

pub mod approval;
mod arguments;
mod call;
mod caller;
mod cancellation;
mod coordinator;
mod filter;
mod gate;
mod record;
mod refusal;
mod secrets;
mod source;
mod subject_limits;
#[cfg(test)]
mod tests;
mod wording;

pub use self::{
    arguments::{ArgumentCheck, ArgumentError, ArgumentErrorKind, Arguments},
    call::Call,
    caller::{Allowance, Caller, Key, TOKEN_KEY_ID},
    cancellation::Cancellation,
    coordinator::{BudgetCounts, Coordinator, Limited, Reservation},
    filter::{Block, NextPage, Pseudonyms, Row, Rows, Unfiltered, output_schema, pseudonym},
    gate::{Gate, Host, Step},
    record::{Content, Grounds, ListedTool, Listings, RecordedListing, Recorder, Released, Reply},
    refusal::{Refusal, Shed, Ticket},
    secrets::SECRET,
    source::{Failure, FailureKind, Job, Permit, Session, Source, Statement},
    subject_limits::{Counted, SubjectLimits},
    wording::{ConnectLink, Fact, Literal, Message},
};
