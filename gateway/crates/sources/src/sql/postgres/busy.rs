//! The operator's statements that one connection runs often, which are prepared, so that the server
//! need not parse and plan them each time.

use std::{
    collections::HashMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use regex::Regex;
use tokio_postgres::{Client, Row, Statement, types::Type};

use super::errors::trouble;
use crate::sql::request::{Result, Trouble};

/// After this long all are forgotten, which makes room for those that are busy by then.
const LIFETIME: Duration = Duration::from_secs(10);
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

/// When a table is altered the server reads a prepared statement again, but keeps its parameters'
/// old types, which can change the answer. So its first row says when it was last read.
pub(super) struct Prepared {
    pub statement: Statement,
    first_read: Option<String>,
}

pub(super) struct BusyStatements {
    since: Instant,
    uses: HashMap<StatementKey, (u32, Option<Prepared>)>,
}

impl Prepared {
    /// It must first run in this transaction, whose locks keep its tables as they are.
    pub async fn new(client: &Client, sql: &str, types: &[Type]) -> Result<Self> {
        let sql = format!("(SELECT 'now'::pg_catalog.timestamptz::text) UNION ALL ({sql})");
        let statement = client.prepare_typed(&sql, types).await.map_err(trouble)?;
        Ok(Self { statement, first_read: None })
    }

    pub fn check(&mut self, first_row: Option<&Row>) -> Result<()> {
        match first_row.and_then(|row| row.try_get::<_, &str>(0).ok()) {
            Some(read) if self.first_read.get_or_insert_with(|| read.into()) == read => Ok(()),
            _ => Err(Trouble::failed("a table has changed since the statement was prepared")),
        }
    }
}

impl Default for BusyStatements {
    fn default() -> Self {
        Self { since: Instant::now(), uses: HashMap::new() }
    }
}

impl BusyStatements {
    /// Counts a use. If the statement is worth preparing, returns the place where it is kept.
    pub fn count(&mut self, key: StatementKey) -> Option<&mut Option<Prepared>> {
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
