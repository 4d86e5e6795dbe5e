//! The operator's statements that one connection runs often, which are prepared, so that the server
//! need not parse and plan them each time.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use regex::Regex;
use tokio_postgres::{Statement, types::Type};

/// A prepared statement keeps its parameters' types when a table is altered, so none is kept long.
const LIFETIME: Duration = Duration::from_secs(2);
/// Preparing takes a round trip, which only this many uses within the lifetime are worth.
const USES_UNPREPARED: u32 = 4;
const MAX_STATEMENTS: usize = 64;

/// The server reads a literal such as 'now' as the moment of preparing.
#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u:\b(?:now|today|tomorrow|yesterday)\b)[^(]").expect("a valid pattern")
});

/// All that a plan may depend on. A function that is declared immutable and reads a setting is
/// called only once, so one caller's plan must not serve another's settings.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct StatementKey {
    pub sql: String,
    pub types: Vec<Type>,
    pub settings: Vec<(String, String)>,
}

pub(super) struct BusyStatements {
    since: Instant,
    uses: HashMap<StatementKey, (u32, Option<Statement>)>,
}

impl Default for BusyStatements {
    fn default() -> Self {
        Self { since: Instant::now(), uses: HashMap::new() }
    }
}

impl BusyStatements {
    /// Counts a use. If the statement is worth preparing, returns the place where it is kept.
    pub fn count(&mut self, key: StatementKey) -> Option<&mut Option<Statement>> {
        if self.since.elapsed() > LIFETIME {
            *self = Self::default();
        }
        let has_room = self.uses.len() < MAX_STATEMENTS || self.uses.contains_key(&key);
        if !has_room || MOMENT.is_match(&key.sql) {
            return None;
        }
        let (uses, statement) = self.uses.entry(key).or_default();
        *uses += 1;
        (*uses > USES_UNPREPARED).then_some(statement)
    }
}
