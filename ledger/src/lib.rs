//! Exeat's ledger: an append-only, hash-chained, signed record of calls.
//!
//! `docs/ledger-format.md` specifies the files. [`Ledger`] writes them, [`Reader`] yields only
//! what a good seal covers, and [`verify`] checks all of them against outside [`Anchor`]s.

pub mod address;
mod anchor;
mod batch;
mod bookmark;
mod chain;
mod checkpoint;
pub mod counts;
pub mod data;
pub mod dropped;
mod entry;
mod error;
mod excerpt;
pub mod files;
pub mod find;
pub mod fleet;
mod folding;
pub mod forget;
mod handover;
mod hash;
mod key;
pub mod line;
pub mod pack;
pub mod proof;
mod prover;
mod ranges;
mod reader;
mod removals;
mod restatement;
mod scan;
mod store;
pub mod subject;
mod tail;
pub mod tenant;
mod tree;
mod verify;
mod vocabulary;
pub mod witness;
mod writer;

pub use anchor::{Anchor, Standing};
pub use batch::{Batch, Record};
pub use bookmark::Bookmark;
pub use chain::Holds;
pub use checkpoint::Checkpoint;
pub use counts::BudgetKey;
pub use data::{Data, StoredEntry};
pub use entry::{
    Approver, Attribution, Claim, Claimed, Context, Detail, Draft, Entry, Operator, TooLarge,
    reply_digest,
};
pub use error::{AnchorError, Damage, Error, Fault, Result};
pub use excerpt::Excerpt;
pub use folding::read_alike;
pub use handover::{Handover, handovers};
pub use hash::{Hash, random_hex};
pub use key::{KeyError, SigningKey, VerifierKey};
pub use prover::Prover;
pub use ranges::Ranges;
pub use reader::{Follower, Place, ReadAhead, Reader, Skipped, Start, Successors};
pub use removals::Removals;
pub use restatement::{Restatement, Restatements};
pub use scan::{MAX_BATCH_BYTES, MAX_OPENER_BYTES};
pub use store::{LedgerStore, ReadSeek, Remote};
pub use tail::Tail;
pub use tree::{Node, decode_node, encode_node};
pub use verify::{Progress, Verified, verify, verify_beside};
pub use vocabulary::{ActsFor, Cause, Decision, Effect, Kind, Outcome, Reason};
pub use writer::{Commit, Ledger, Options, Receipt, Summary, Unrecorded, into_batches};

/// The format that this crate writes.
pub const FORMAT: u64 = 1;

#[cfg(test)]
mod tests;
