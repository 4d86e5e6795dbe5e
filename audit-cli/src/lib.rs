//! Verifies Exeat ledgers and answers questions about them. It never writes to a ledger.
//!
//! Open a [`Scope`], and pass it to [`verify::ledgers`], [`packs::check`], [`search::query`] or the
//! `ask` of one of the [`questions`]. Each returns values and prints nothing. Their text may be an
//! agent's, so the caller must escape it for wherever it is shown.

mod archived;
mod failure;
pub mod files;
pub mod filter;
mod fleet;
mod index;
mod keys;
mod locate;
mod members;
mod memory;
mod observer;
pub mod packs;
mod position;
pub mod questions;
mod restated;
mod row;
mod scope;
pub mod search;
pub mod verify;
pub mod words;
pub mod zone;

pub use self::{
    failure::{Exit, Failure, Result},
    filter::{Doubt, Field, Filter, Match, Period, Selection},
    fleet::Fleet,
    locate::Locator,
    members::Members,
    observer::{Meter, Observer},
    position::Position,
    restated::Restated,
    row::{Row, State},
    scope::{Inputs, Scope},
    words::{Sentence, Topic},
};
