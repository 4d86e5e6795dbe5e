//! One connection to a file, and how a statement runs on it, in the gateway or in a child.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use rusqlite::{
    Connection, OpenFlags, Statement,
    config::DbConfig,
    limits::Limit,
    types::{Value, ValueRef},
};
use serde_json::to_writer;

use super::{
    authorizer::{self, Rights},
    errors::Fault,
    functions,
};
use crate::sql::request::{Access, Fetched, Param, Request, Used};

/// The limit on one value that a query reads or builds.
const MAX_VALUE_BYTES: i32 = 16 << 20;
/// A match takes time in proportion to the pattern's length times the text's.
const MAX_PATTERN_BYTES: i32 = 1000;
const STEPS_BETWEEN_CHECKS: i32 = 1000;
/// The pauses between tries for a lock. SQLite's own grow to 100 ms, and miss the short gaps between
/// other connections' writes.
const LOCK_PAUSE: Duration = Duration::from_micros(100);
const MAX_LOCK_PAUSE: Duration = Duration::from_millis(5);

pub(in crate::sql) struct OpenFile {
    pub(super) connection: Connection,
    /// A file may be replaced by a newer one.
    pub(super) inode: u64,
    rights: Rights,
}

pub(super) fn inode(path: &Path) -> Result<u64, Fault> {
    path.metadata().map(|it| it.ino()).map_err(|error| Fault::other(error).opening(path))
}

impl OpenFile {
    pub(super) fn open(path: &Path, rights: Rights, max_memory: usize) -> Result<Self, Fault> {
        let inode = inode(path)?;
        let connection = connect(path, &rights, max_memory);
        let connection = connection.map_err(|error| Fault::from(error).opening(path))?;
        Ok(Self { connection, inode, rights })
    }

    pub(super) fn writes(&self) -> bool {
        matches!(self.rights, Rights::Append)
    }

    /// Ends a statement, or its wait for a lock, once `stop` says so.
    pub(super) fn stop_when(
        &mut self,
        stop: impl Fn() -> bool + Clone + Send + 'static,
    ) -> Result<(), Fault> {
        self.connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(stop.clone()))?;
        self.wait_for_locks(move || !stop())
    }

    /// Ends a statement at this time, and leaves the wait for locks as it is.
    pub(super) fn run_until(&mut self, end: Instant) -> Result<(), Fault> {
        let is_over = move || Instant::now() > end;
        Ok(self.connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(is_over))?)
    }

    /// Waits for a lock as long as `goes_on` says so.
    pub(super) fn wait_for_locks(
        &mut self,
        goes_on: impl Fn() -> bool + Send + 'static,
    ) -> Result<(), Fault> {
        let keeps_waiting = move |tries: i32| {
            let waits = goes_on();
            if waits {
                sleep((LOCK_PAUSE * (tries.unsigned_abs() + 1)).min(MAX_LOCK_PAUSE));
            }
            waits
        };
        Ok(self.connection.busy_handler(Some(keeps_waiting))?)
    }

    /// Runs a statement of ours or the operator's, and keeps it compiled.
    pub(super) fn run(&self, request: &Request) -> Result<Fetched, Fault> {
        let statement = self.connection.prepare_cached(&request.sql);
        execute(&self.connection, &mut *statement.map_err(Fault::compiling)?, request)
    }

    /// Says which columns and functions the statements use that `compile` compiles. It must run none.
    pub(super) fn observing<T>(
        &mut self,
        compile: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<(T, Used), Fault> {
        let used = Arc::default();
        authorizer::observe(&mut self.connection, Arc::clone(&used))?;
        let compiled = compile(&self.connection);
        authorizer::enforce(&mut self.connection, self.rights.clone())?;
        Ok((compiled?, std::mem::take(&mut *used.lock())))
    }
}

fn connect(path: &Path, rights: &Rights, max_memory: usize) -> rusqlite::Result<Connection> {
    let writes = matches!(rights, Rights::Append);
    let mode =
        if writes { OpenFlags::SQLITE_OPEN_READ_WRITE } else { OpenFlags::SQLITE_OPEN_READ_ONLY };
    let mut connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, MAX_PATTERN_BYTES)?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    // The limit is the whole process's. With temporary tables in memory it bounds them too.
    connection.execute_batch(&format!(
        "PRAGMA hard_heap_limit = {max_memory}; PRAGMA temp_store = MEMORY; PRAGMA query_only = {}",
        !writes
    ))?;
    functions::add_to(&mut connection)?;
    authorizer::enforce(&mut connection, rights.clone()).map(|()| connection)
}

pub(super) fn execute(
    connection: &Connection,
    statement: &mut Statement<'_>,
    request: &Request,
) -> Result<Fetched, Fault> {
    bind(statement, request)?;
    if matches!(request.access, Access::Append) {
        let before = connection.total_changes();
        let rows = statement.raw_execute()? as u64;
        // What a view's trigger adds is counted only in the total.
        let is_counted = rows > 0 || connection.total_changes() == before;
        return Ok(Fetched::added(is_counted.then_some(rows)));
    }
    let (mut fetched, mut rows) = (Fetched::default(), statement.raw_query());
    let mut scratch = Vec::new();
    while let Some(row) = rows.next()? {
        // The first step compiles a kept statement again if a table has changed.
        let width = row.as_ref().column_count();
        let (mut cells, mut bytes) = (Vec::with_capacity(width), 0);
        // A row can be far larger than any one value.
        while cells.len() < width && bytes <= request.max_bytes {
            let cell = json(row.get_ref(cells.len())?, &mut scratch)?;
            bytes += cell.len();
            cells.push(cell);
        }
        if !fetched.push(cells, request) {
            break;
        }
    }
    Ok(fetched)
}

pub(super) fn bind(statement: &mut Statement<'_>, request: &Request) -> Result<(), Fault> {
    for (place, param) in (1..=statement.parameter_count()).zip(&request.params) {
        let value = match param.clone() {
            Param::Null => Value::Null,
            Param::Bool(flag) => Value::Integer(flag.into()),
            // A whole number too long for SQLite keeps its digits as text.
            Param::Number(digits) if !digits.contains(['.', 'e', 'E']) => {
                digits.parse().map_or(Value::Text(digits), Value::Integer)
            }
            Param::Number(digits) => digits.parse().map_or(Value::Text(digits), Value::Real),
            Param::Text(text) | Param::Typed(_, text) => Value::Text(text),
            Param::Bytes(bytes) => Value::Blob(bytes),
        };
        statement.raw_bind_parameter(place, value)?;
    }
    Ok(())
}

/// Bytes, and what JSON has no number for, are written as PostgreSQL writes them.
fn json(value: ValueRef<'_>, scratch: &mut Vec<u8>) -> Result<Box<str>, Fault> {
    scratch.clear();
    let out = &mut *scratch;
    let written = match value {
        ValueRef::Null => to_writer(out, &()),
        ValueRef::Integer(number) => to_writer(out, &number),
        ValueRef::Real(number) if number.is_infinite() => {
            to_writer(out, if number > 0.0 { "Infinity" } else { "-Infinity" })
        }
        ValueRef::Real(number) => to_writer(out, &number),
        ValueRef::Text(text) => to_writer(out, &String::from_utf8_lossy(text)),
        ValueRef::Blob(bytes) => {
            to_writer(out, &format!("\\x{}", base16ct::lower::encode_string(bytes)))
        }
    };
    written.map_err(Fault::other)?;
    str::from_utf8(scratch).map(Box::from).map_err(Fault::other)
}
