//! SQLite. Our statements and the operator's run on threads of this process, and an agent's SQL in a
//! child. Reads have read-only connections, and every connection has an authorizer.

mod appends;
mod authorizer;
pub mod child;
mod errors;
mod file;
mod functions;
mod locks;
mod readers;

use std::{path::Path, sync::Arc, time::Duration};

use exeat_core::FailureKind;
use parking_lot::Mutex;
use rusqlite::{Connection, InterruptHandle};
use tokio::time::timeout;

use self::{appends::AppendQueue, authorizer::Rights, errors::Fault};
pub(super) use self::{file::OpenFile, readers::Readers};
use super::{
    probe::Probed,
    request::{Access, Allowed, Fetched, Request, Result, Trouble, Used},
};
use crate::connection_pool::{ConnectionSlot, DatabasePool};

/// The time for compiling statements that are not run.
const PROBE_TIME: Duration = Duration::from_secs(10);

pub(super) struct Sqlite {
    pub path: Arc<Path>,
    pub max_memory: usize,
    pub pool: DatabasePool<OpenFile>,
    pub readers: Arc<Readers>,
    pub appends: AppendQueue,
}

/// What a call shares with the thread that runs its statement. Dropping it stops the statement.
#[derive(Default)]
struct Awaited(Arc<Mutex<Running>>);

#[derive(Default)]
struct Running {
    is_abandoned: bool,
    interrupt: Option<InterruptHandle>,
}

impl Sqlite {
    pub async fn fetch(self: &Arc<Self>, request: &Request, time: Duration) -> Result<Fetched> {
        if matches!(request.access, Access::Append) {
            return self.append(request, time).await;
        }
        let reading = locks::giving_way(&self.path, || self.read(request));
        timeout(time, reading).await.unwrap_or(Err(Trouble::Timeout))
    }

    pub async fn probe(self: &Arc<Self>, request: &Request) -> Result<Probed> {
        let (writes, request) = (matches!(request.access, Access::Append), request.clone());
        let compile = move |connection: &Connection| {
            let mut statement = connection.prepare(&request.sql).map_err(Fault::compiling)?;
            file::bind(&mut statement, &request)?;
            let is_json = |name: &str| name.to_ascii_uppercase().contains("JSON");
            Ok(statement.columns().map(|it| it.decl_type().is_some_and(is_json)).collect())
        };
        let probing = self.on_a_thread(writes, |file| file.observing(compile));
        let (has_keys, used) =
            timeout(PROBE_TIME, probing).await.map_err(|_| Trouble::Timeout)??;
        Ok(Probed { has_keys, used, ..Probed::default() })
    }

    async fn read(self: &Arc<Self>, request: &Request) -> Result<Fetched> {
        let Access::Guarded(allowed) = &request.access else {
            let request = request.clone();
            return self.on_a_thread(false, move |file| file.run(&request)).await;
        };
        let used = allowed.used.read().clone();
        let fetched = self.readers.fetch(&self.path, &used, request).await;
        // A view may have been redefined, and read other columns than it did.
        if let Err(Trouble::Failed { advice: None, .. }) = fetched
            && let Ok(now) = self.relearn(allowed.clone()).await
            && now != used
        {
            return self.readers.fetch(&self.path, &now, request).await;
        }
        fetched
    }

    /// Looks again at what the schema's own SQL uses.
    async fn relearn(self: &Arc<Self>, allowed: Arc<Allowed>) -> Result<Arc<Used>> {
        self.on_a_thread(false, move |file| {
            // Only a statement that runs makes SQLite notice that the schema has changed.
            file.run(&Request::own("SELECT 1 FROM sqlite_schema LIMIT 1".into()))?;
            let ((), mut seen) = file.observing(|connection| {
                Ok(allowed
                    .schema
                    .probes()
                    .try_for_each(|sql| connection.prepare(&sql).map(drop))?)
            })?;
            let mut used = allowed.used.write();
            // The guard takes this name for a row's key until it has seen a column that hides the key.
            seen.columns
                .retain(|it| !it.1.eq_ignore_ascii_case("_rowid_") || used.columns.contains(it));
            let seen = seen.with_functions_of(&allowed.schema);
            if **used != seen {
                *used = seen.into();
            }
            Ok(used.clone())
        })
        .await
    }

    /// Runs `work` on a thread that may block. Dropping the future stops it at its next row.
    async fn on_a_thread<T: Send + 'static>(
        self: &Arc<Self>,
        writes: bool,
        work: impl FnOnce(&mut OpenFile) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T> {
        let (engine, slot, awaited) = (self.clone(), self.pool.slot().await, Awaited::default());
        let running = awaited.0.clone();
        let working = crate::blocking::run(move || {
            let mut file = engine.file(&slot, writes)?;
            running.lock().interrupt = Some(file.connection.get_interrupt_handle());
            // An interruption is lost if it comes before the statement starts.
            let own = running.clone();
            file.stop_when(move || own.lock().is_abandoned)?;
            let done = work(&mut file);
            running.lock().interrupt = None;
            engine.pool.give_back(file, slot);
            Ok(done?)
        });
        working.await.unwrap_or_else(|| Err(thread_panicked()))
    }

    /// Returns an idle connection, unless the file has been replaced since that was opened.
    fn file(&self, slot: &ConnectionSlot, writes: bool) -> Result<OpenFile, Fault> {
        let inode = file::inode(&self.path)?;
        self.pool.close_idle(|file| file.inode != inode);
        let rights = if writes { Rights::Append } else { Rights::Read };
        let idle = self.pool.take(slot, |file| file.writes() == writes && file.inode == inode);
        idle.map_or_else(|| OpenFile::open(&self.path, rights, self.max_memory), Ok)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut running = self.0.lock();
        running.is_abandoned = true;
        running.interrupt.iter().for_each(InterruptHandle::interrupt);
    }
}

fn thread_panicked() -> Trouble {
    Trouble::connection(FailureKind::Lost, "its thread panicked")
}
