//! What an engine is asked, and what it answers.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use exeat_core::{Failure, FailureKind, Message, Row, message};
use exeat_ledger::Reason;
use exeat_policy::{Grant, Problem, Settings};
use exeat_sql_guard::Schema;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::binding::Binding;
use crate::link::unreachable;

/// This stands for the tenant and the user where there is no caller. It reads as text, as a number
/// and as a UUID.
const SAMPLE_CALLER: &str = "00000000000000000000000000000000";

#[derive(Clone, Default)]
pub(super) struct Request {
    pub sql: String,
    pub params: Vec<Param>,
    /// How each parameter of the operator's statement is bound.
    pub bindings: Vec<Binding>,
    pub access: Access,
    /// Reading stops after this many rows, or before this many bytes.
    pub max_rows: usize,
    pub max_bytes: usize,
    /// The request fails unless the row security of its tables still has these stamps.
    pub stamps: Stamps,
}

/// The source's `settings`, filled in, which a database is told with each statement.
pub(super) struct Setup {
    pub settings: Vec<(String, String)>,
}

/// For the oid of each of PostgreSQL's tables and views, a text that changes with its row security.
pub(super) type Stamps = BTreeMap<u32, String>;

#[derive(Clone, Default)]
pub(super) enum Access {
    /// Our own SQL, or the operator's.
    #[default]
    Read,
    /// The agent's SQL. An engine that can enforce what is allowed is told to do so.
    Guarded(Arc<Allowed>),
    Append,
}

pub(super) struct Allowed {
    pub schema: Schema,
    /// What the schema's own SQL was seen to use, and the functions that an agent may call.
    pub used: RwLock<Arc<Used>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Used {
    /// Tables and their columns.
    pub columns: HashSet<(String, String)>,
    pub functions: HashSet<String>,
}

/// `Debug` is for the driver, which logs parameters; no log of a library's is ever turned on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Param {
    Null,
    Bool(bool),
    /// A number's digits, as the agent wrote them.
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    /// One of ClickHouse's types, and a value as ClickHouse spells it.
    Typed(String, String),
}

#[derive(Default)]
pub(super) struct Fetched {
    pub rows: Vec<Row>,
    pub too_long: bool,
    pub added: Option<u64>,
    bytes: usize,
}

pub(super) type Result<T, E = Trouble> = std::result::Result<T, E>;

/// Why a statement gave no result. `said` is the engine's text, which may quote data and hidden
/// names, so only the ledger gets it.
pub(super) enum Trouble {
    Connection(Failure),
    Timeout,
    TooCostly,
    /// The database's own rules would hide rows, and are not the ones that were checked.
    RowSecurity {
        said: String,
    },
    /// It was refused before any row was read. `advice` is in our words.
    Invalid {
        advice: Message,
        said: String,
    },
    /// `advice` is in our words. Without it, the cause is none of the agent's doing.
    Failed {
        advice: Option<Message>,
        said: String,
    },
}

impl Request {
    /// One of the gateway's own queries.
    pub fn own(sql: String) -> Self {
        Self { sql, max_rows: u32::MAX as usize, max_bytes: 64 << 20, ..Self::default() }
    }
}

impl Allowed {
    pub fn new(schema: Schema, used: Used) -> Self {
        Self { used: RwLock::new(used.with_functions_of(&schema).into()), schema }
    }
}

impl Used {
    pub fn with_functions_of(mut self, schema: &Schema) -> Self {
        self.functions.extend(schema.function_names().map(String::from));
        self
    }
}

impl Setup {
    pub fn of_call(settings: &Settings, grant: &Grant) -> Result<Self, Failure> {
        let caller = grant.owner();
        let settings = settings.fill(|variable| caller.get(variable)).map_err(|problem| {
            let cause = format!("its `settings` cannot be filled in: {}", problem.message);
            Failure::new(FailureKind::Denied, cause)
        })?;
        Ok(Self { settings })
    }

    /// Fills in the settings for the gateway's own statements, which read no rows of the operator's
    /// tables.
    pub fn own(settings: &Settings) -> Result<Self, Problem> {
        Ok(Self { settings: settings.fill(|_| Some(SAMPLE_CALLER))? })
    }
}

impl Fetched {
    /// Adds a row if it fits, and returns whether to read on.
    pub fn push(&mut self, row: Row, request: &Request) -> bool {
        self.bytes += row.iter().map(|cell| cell.len() + 1).sum::<usize>();
        self.too_long = self.bytes > request.max_bytes;
        if !self.too_long {
            self.rows.push(row);
        }
        !self.too_long && self.rows.len() < request.max_rows
    }

    /// The rows of a query of our own, whose values are all text.
    pub fn texts(&self) -> impl Iterator<Item = Vec<String>> {
        self.rows.iter().map(|row| {
            row.iter().map(|cell| serde_json::from_str(cell).unwrap_or_default()).collect()
        })
    }

    pub fn added(rows: Option<u64>) -> Self {
        Self { added: rows, ..Self::default() }
    }
}

impl Trouble {
    pub fn connection(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self::Connection(Failure::new(kind, cause))
    }

    pub fn failed(said: impl ToString) -> Self {
        Self::Failed { advice: None, said: said.to_string() }
    }

    /// Reports the failure of one of the gateway's own queries, without which the source cannot be
    /// used.
    pub fn unreachable(self) -> Failure {
        match self {
            Self::Connection(failure) => failure,
            Self::Timeout => unreachable("it did not answer within start_timeout"),
            Self::TooCostly => unreachable("its catalog cannot be read within max_memory"),
            Self::Invalid { said, .. } | Self::Failed { said, .. } | Self::RowSecurity { said } => {
                unreachable("its catalog cannot be read").quoting(&said)
            }
        }
    }
}

impl From<Trouble> for Failure {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Connection(failure) => failure,
            Trouble::Timeout => Self::rejected(
                Reason::Timeout,
                message!("The statement was stopped, since it did not finish in time. Ask for less."),
            ),
            Trouble::TooCostly => Self::rejected(
                Reason::SqlTooCostly,
                message!("The statement needs more memory or work than it may have. Filter or aggregate earlier, and check the joins' conditions."),
            ),
            Trouble::RowSecurity { said } => Self::rejected(
                Reason::SourceError,
                message!("The database's row security has changed, or would hide rows here, so nothing was done. Try once more in a few seconds, and then tell the user."),
            )
            .quoting(&said),
            Trouble::Invalid { advice, said } => Self::rejected(
                Reason::SqlSyntax,
                message!("The database cannot run this query: {}.", advice),
            )
            .quoting(&said),
            Trouble::Failed { advice, said } => {
                let advice = advice
                    .unwrap_or(message!("the cause is not shown. If the query looks right, tell the user"));
                Self::rejected(Reason::SourceError, message!("The query failed as it ran: {}.", advice))
                    .quoting(&said)
            }
        }
    }
}
