//! SQLite, in this process: read-only connections, an authorizer, and a handler that stops a query.

mod appends;
mod authorizer;
mod errors;
mod functions;
mod overruns;

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use exeat_core::FailureKind;
use exeat_policy::Owner;
use exeat_sql_guard::SQLITE_MAX_NEEDLE_BYTES;
use rusqlite::{
    Connection, OpenFlags, Statement,
    config::DbConfig,
    limits::Limit,
    types::{Value, ValueRef},
};
use serde_json::to_writer;

use self::appends::AppendQueue;
use self::errors::{text_of, while_compiling, while_running};
use self::overruns::Overruns;
use super::{
    probe::Probed,
    request::{Access, Fetched, Param, Request, Result, Trouble},
};
use crate::connection_pool::{ConnectionSlot, DatabasePool};

/// The limit on one value that a query reads or builds.
const MAX_VALUE_BYTES: i32 = 16 << 20;
const STEPS_BETWEEN_CHECKS: i32 = 1000;
/// The pauses between tries for a lock. SQLite's own grow to 100 ms, and miss the short gaps between
/// other connections' writes.
const LOCK_PAUSE: Duration = Duration::from_micros(100);
const MAX_LOCK_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct OpenFile {
    connection: Connection,
    /// A file may be replaced by a newer one.
    inode: u64,
    writes: bool,
    /// Whether its authorizer is the one for the operator's statements. Setting one makes SQLite
    /// compile every statement again.
    is_for_operator: bool,
}

pub(super) struct Sqlite {
    pub path: PathBuf,
    pub max_memory: usize,
    pub pool: DatabasePool<OpenFile>,
    pub overruns: Overruns,
    pub appends: AppendQueue,
}

impl Sqlite {
    pub async fn fetch(
        self: &Arc<Self>,
        request: &Request,
        caller: &Owner,
        time: Duration,
    ) -> Result<Fetched> {
        if matches!(request.access, Access::Append) {
            return self.append(request, time).await;
        }
        self.on_a_thread(request, caller, time, |file, request| {
            let fetched = run(file, request);
            match (&fetched, &request.access) {
                // A view may have been redefined, and read other columns than it did.
                (Err(Trouble::Failed { advice: None, .. }), Access::Guarded(allowed))
                    if authorizer::relearn(&mut file.connection, allowed) =>
                {
                    run(file, request)
                }
                _ => fetched,
            }
        })
        .await
    }

    pub async fn probe(self: &Arc<Self>, request: &Request) -> Result<Probed> {
        self.on_a_thread(request, &Owner::default(), Duration::from_secs(10), |file, request| {
            file.is_for_operator = false;
            let used = authorizer::observe(&mut file.connection).map_err(while_running)?;
            let mut statement = file.connection.prepare(&request.sql).map_err(while_compiling)?;
            bind(&mut statement, request)?;
            let is_json = |name: &str| name.to_ascii_uppercase().contains("JSON");
            let has_keys =
                statement.columns().map(|it| it.decl_type().is_some_and(is_json)).collect();
            Ok(Probed { has_keys, used: std::mem::take(&mut used.lock()), ..Probed::default() })
        })
        .await
    }

    /// Runs `work` on a thread that may block. Dropping the future stops it.
    async fn on_a_thread<T: Send + 'static>(
        self: &Arc<Self>,
        request: &Request,
        caller: &Owner,
        time: Duration,
        work: fn(&mut OpenFile, &Request) -> Result<T>,
    ) -> Result<T> {
        let (engine, request, deadline) = (self.clone(), request.clone(), Instant::now() + time);
        let writes = matches!(request.access, Access::Append);
        let awaited = self.overruns.begin(caller, &self.pool).await;
        let query = awaited.query.clone();
        let working = crate::blocking::run(move || {
            let _ends = query.ended.clone().drop_guard();
            let kept = query.held.lock().as_ref().map(|it| engine.idle_file(&it.slot, writes));
            let file = engine.file(kept.ok_or(Trouble::Timeout)?, writes);
            let mut file = file.map_err(|cause| unreachable(&cause))?;
            query.held.lock().as_mut().ok_or(Trouble::Timeout)?.interrupt =
                Some(file.connection.get_interrupt_handle());
            // An interruption is lost if it comes before the statement starts.
            let own = query.clone();
            file.stop_when(move || own.held.lock().is_none() || Instant::now() > deadline)?;
            let done = work(&mut file, &request);
            if let Some(held) = query.held.lock().take() {
                engine.pool.give_back(file, held.slot);
            }
            done
        });
        working.await.unwrap_or_else(|| Err(thread_panicked()))
    }

    fn idle_file(&self, slot: &ConnectionSlot, writes: bool) -> Option<OpenFile> {
        self.pool.take(slot, |file| file.writes == writes)
    }

    /// Returns the `idle` one, unless the file has been replaced since that was opened.
    fn file(&self, idle: Option<OpenFile>, writes: bool) -> Result<OpenFile, String> {
        let unopened = |why: String| format!("{} cannot be opened: {why}", self.path.display());
        let inode = self.path.metadata().map_err(|error| unopened(error.to_string()))?.ino();
        self.pool.close_idle(|file| file.inode != inode);
        if let Some(file) = idle.filter(|file| file.inode == inode) {
            return Ok(file);
        }
        self.open(writes)
            .map(|connection| OpenFile { connection, inode, writes, is_for_operator: false })
            .map_err(|error| unopened(text_of(&error)))
    }

    fn open(&self, writes: bool) -> rusqlite::Result<Connection> {
        let mode = if writes {
            OpenFlags::SQLITE_OPEN_READ_WRITE
        } else {
            OpenFlags::SQLITE_OPEN_READ_ONLY
        };
        let mut connection =
            Connection::open_with_flags(&self.path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        connection.set_limit(
            Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH,
            SQLITE_MAX_NEEDLE_BYTES.try_into().unwrap_or(i32::MAX),
        )?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        // The limit is the whole process's. With temporary tables in memory it bounds them too.
        connection.execute_batch(&format!(
            "PRAGMA hard_heap_limit = {}; PRAGMA temp_store = MEMORY; PRAGMA query_only = {}",
            self.max_memory, !writes
        ))?;
        functions::add_to(&mut connection).map(|()| connection)
    }
}

impl OpenFile {
    /// Ends a statement, or its wait for a lock, once `stop` says so.
    fn stop_when(&mut self, stop: impl Fn() -> bool + Clone + Send + 'static) -> Result<()> {
        let running = self.connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(stop.clone()));
        let keeps_waiting = move |tries: i32| {
            sleep((LOCK_PAUSE * (tries.unsigned_abs() + 1)).min(MAX_LOCK_PAUSE));
            !stop()
        };
        running.and(self.connection.busy_handler(Some(keeps_waiting))).map_err(while_running)
    }

    fn authorize(&mut self, access: &Access) -> Result<()> {
        let is_operators = !matches!(access, Access::Guarded(_));
        if !(std::mem::take(&mut self.is_for_operator) && is_operators) {
            authorizer::enforce(&mut self.connection, access.clone()).map_err(while_running)?;
        }
        self.is_for_operator = is_operators;
        Ok(())
    }
}

fn unreachable(cause: &str) -> Trouble {
    Trouble::connection(FailureKind::Unreachable, cause)
}

fn thread_panicked() -> Trouble {
    Trouble::connection(FailureKind::Lost, "its thread panicked")
}

fn run(file: &mut OpenFile, request: &Request) -> Result<Fetched> {
    file.authorize(&request.access)?;
    let connection = &file.connection;
    // An agent's queries seldom repeat, and may be large.
    if file.is_for_operator {
        let mut statement = connection.prepare_cached(&request.sql).map_err(while_compiling)?;
        execute(connection, &mut statement, request)
    } else {
        let mut statement = connection.prepare(&request.sql).map_err(while_compiling)?;
        execute(connection, &mut statement, request)
    }
}

fn execute(
    connection: &Connection,
    statement: &mut Statement<'_>,
    request: &Request,
) -> Result<Fetched> {
    bind(statement, request)?;
    if matches!(request.access, Access::Append) {
        let before = connection.total_changes();
        let rows = statement.raw_execute().map_err(while_running)? as u64;
        // What a view's trigger adds is counted only in the total.
        let is_counted = rows > 0 || connection.total_changes() == before;
        return Ok(Fetched::added(is_counted.then_some(rows)));
    }
    let (mut fetched, mut rows) = (Fetched::default(), statement.raw_query());
    let mut scratch = Vec::new();
    while let Some(row) = rows.next().map_err(while_running)? {
        // The first step compiles a kept statement again if a table has changed.
        let width = row.as_ref().column_count();
        let (mut cells, mut bytes) = (Vec::with_capacity(width), 0);
        // A row can be far larger than any one value.
        while cells.len() < width && bytes <= request.max_bytes {
            let cell = json(row.get_ref(cells.len()).map_err(while_running)?, &mut scratch)?;
            bytes += cell.len();
            cells.push(cell);
        }
        if !fetched.push(cells, request) {
            break;
        }
    }
    Ok(fetched)
}

fn bind(statement: &mut Statement<'_>, request: &Request) -> Result<()> {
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
        statement.raw_bind_parameter(place, value).map_err(while_running)?;
    }
    Ok(())
}

/// Bytes, and what JSON has no number for, are written as PostgreSQL writes them.
fn json(value: ValueRef<'_>, scratch: &mut Vec<u8>) -> Result<Box<str>> {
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
    written.map_err(Trouble::failed)?;
    str::from_utf8(scratch).map(Box::from).map_err(Trouble::failed)
}
