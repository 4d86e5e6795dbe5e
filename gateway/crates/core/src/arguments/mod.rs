//! Holds an agent's arguments to the policy and to the source's schema, and adds the bound ones.

mod bind;
mod check;
mod rounding;
mod subjects;

pub use self::check::{ArgumentCheck, ArgumentError, ArgumentErrorKind, Arguments};
pub(crate) use self::subjects::{Named, subjects_in, subjects_named};
