//! SQL and table rules in; safe SQL, or a refusal, out. No I/O.
//!
//! A [`Schema`] is the operator's [`TableRule`]s fitted to a database's [`Catalog`].
//! [`Schema::guard`] parses an agent's query, resolves every name in it, and writes a new query in
//! which each table is one tenant's rows and the allowed columns. No text of the agent's is
//! copied: what the rewriter does not know, it cannot write.
//!
//! A [`Statement`] is SQL that the operator wrote, with parameters to bind.

mod catalog;
mod dialect;
mod functions;
mod lineage;
mod parse;
mod refusal;
mod rewrite;
mod rules;
mod schema;
mod statement;
pub mod survey;
mod types;

pub use catalog::{Catalog, Definitions};
pub use dialect::Dialect;
pub use lineage::{Converted, Lineage, Origins};
pub use parse::{MAX_NESTING, MAX_SQL_BYTES, check_expression};
pub use refusal::{Code, Refusal};
pub use rewrite::Guarded;
pub use rules::{ColumnPath, ColumnRule, Step, TableRule, Tie, Treatment};
pub use schema::{RuleError, Schema};
pub use statement::{Purpose, Statement};

/// What a redacted value reads as.
pub const REDACTED: &str = "[redacted]";
/// What stands for a JSON value that is not of the form that the policy names, such as an object.
pub const WITHHELD: &str = "[withheld]";
/// The function that a SQLite connection must have: a key and a value give the value's pseudonym.
pub const SQLITE_PSEUDONYM_FUNCTION: &str = "exeat_pseudonym";

#[cfg(test)]
mod tests;
