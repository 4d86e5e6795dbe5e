//! The settings under which every statement runs. A session of our own is told them once. Behind a
//! pooler each transaction is, since nothing may outlast it.

use std::time::Duration;

use exeat_ledger::random_hex;
use exeat_policy::Database;
use tokio_postgres::{Client, Error, error::SqlState};

/// Whatever the database's defaults, floats keep their digits, bytes and intervals have one form,
/// and a literal ends where our parser saw it end. Compiling a query cannot be interrupted.
const FIXED: [&str; 5] = [
    "extra_float_digits = 1",
    "bytea_output = hex",
    "intervalstyle = postgres",
    "standard_conforming_strings = on",
    "jit = off",
];

pub(super) struct SessionSettings {
    /// The statements that set them.
    set: String,
    /// Those that every role may run.
    set_again: String,
    /// A statement that fails in every other session, if this one is our own.
    proof: Option<String>,
}

impl SessionSettings {
    pub async fn tell(
        client: &Client,
        database: &Database,
        is_pooled: bool,
    ) -> Result<Self, Error> {
        let kib = (database.max_memory >> 10).min(i32::MAX as usize);
        // Setting this takes a right that most users lack.
        let trial = "SELECT set_config('temp_file_limit', '0', true)";
        let spill = client.batch_execute(trial).await.map(|()| format!("temp_file_limit = {kib}"));
        // When it is off, a statement that row security would filter fails instead.
        let row_security = format!("row_security = {}", database.settings.accept_row_security);
        // A query has a work_mem for each sort and hash.
        let memory = format!("work_mem = {}", (kib / 32).max(64));
        let mark = (!is_pooled).then(|| format!("exeat.session_{}", random_hex::<8>()));
        let settings = FIXED.map(String::from).into_iter().chain([row_security, memory]);
        let scope = if is_pooled { "LOCAL" } else { "SESSION" };
        let statement = |setting: String| format!("SET {scope} {setting};");
        let settings = settings.chain(mark.iter().map(|it| format!("{it} = on")));
        let set_again: String = settings.map(statement).collect();
        let set = spill.map(statement).unwrap_or_default() + &set_again;
        if !is_pooled {
            client.batch_execute(&set).await?;
        }
        Ok(Self { set, set_again, proof: mark.map(|mark| format!("SHOW {mark}")) })
    }

    pub fn are_kept(&self) -> bool {
        self.proof.is_some()
    }

    pub fn begin(&self, mode: &str, time: Duration) -> String {
        let (milliseconds, rest) = (time.as_millis().max(1), self.proof.as_ref());
        let rest = rest.unwrap_or(&self.set);
        format!("BEGIN {mode}; SET LOCAL statement_timeout = {milliseconds}; {rest}")
    }

    /// Whether beginning failed because a pooler that was not recognised gave another session.
    pub fn were_lost(&self, error: &Error) -> bool {
        self.are_kept() && error.code() == Some(&SqlState::UNDEFINED_OBJECT)
    }

    /// A trigger may have changed the session's settings, which a commit would keep.
    pub fn commit(&self) -> String {
        if self.are_kept() { format!("{} COMMIT", self.set_again) } else { "COMMIT".into() }
    }
}
