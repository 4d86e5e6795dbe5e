//! The children that run a source's agents' SQL. SQLite cannot be interrupted inside one row's
//! expressions, which can take hours, so a query is stopped by ending its process.

use std::{
    borrow::Cow, collections::HashMap, io, path::Path, process::Stdio, sync::Arc, time::Duration,
};

use exeat_core::FailureKind;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::sleep,
};

use super::child::{Answer, BETWEEN_CELLS, COMMAND, Query, Target};
use crate::{
    connection_pool::{ConnectionPool, DatabasePool},
    sql::request::{Fetched, Request, Result, Trouble, Used},
};

/// How often the memory of a query that goes on is looked at.
const WEIGH_EVERY: Duration = Duration::from_millis(10);
/// What a child takes before its query takes any.
const OWN_BYTES: usize = 8 << 20;

/// They serve all of a source's files, since opening one costs far less than starting a child.
pub(in crate::sql) struct Readers {
    pool: DatabasePool<Reader>,
    max_memory: usize,
    /// The memory of each query that goes on, by its process.
    weights: Mutex<HashMap<u32, usize>>,
}

/// Dropping it ends the child.
struct Reader {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    /// The file that it was last told to read, and what of it.
    target: Option<(Arc<Path>, Arc<Used>)>,
}

/// A query's place among the weights.
struct Scale<'a> {
    readers: &'a Readers,
    process: u32,
    most: usize,
}

impl Readers {
    pub fn new(size: usize, max_memory: usize) -> Arc<Self> {
        let pool = ConnectionPool::new(size).part();
        Arc::new(Self { pool, max_memory, weights: Mutex::default() })
    }

    pub(super) async fn fetch(
        &self,
        path: &Arc<Path>,
        used: &Arc<Used>,
        request: &Request,
    ) -> Result<Fetched> {
        let slot = self.pool.slot().await;
        let mut idle = std::iter::from_fn(|| self.pool.take(&slot, |_| true));
        let idle = idle.find_map(|mut it| matches!(it.child.try_wait(), Ok(None)).then_some(it));
        let lost = |error: io::Error| {
            Trouble::connection(FailureKind::Closed, format!("its query's process failed: {error}"))
        };
        let mut reader = idle.map_or_else(Reader::start, Ok).map_err(lost)?;
        let last = reader.target.replace((path.clone(), used.clone()));
        let is_told = last.is_some_and(|last| last.0 == *path && Arc::ptr_eq(&last.1, used));
        let max_memory = self.max_memory;
        let query = Query {
            target: (!is_told).then(|| Target {
                path: path.as_os_str().into(),
                used: Cow::Borrowed(used),
                max_memory,
            }),
            sql: request.sql.as_str().into(),
            params: request.params.as_slice().into(),
            max_rows: request.max_rows,
            max_bytes: request.max_bytes,
        };
        let process = reader.child.id().unwrap_or_default();
        let mut scale = Scale { readers: self, process, most: 0 };
        let fetched = tokio::select! {
            biased;
            fetched = reader.ask(&query) => fetched.map_err(lost)?,
            () = scale.until_too_heavy() => return Err(Trouble::TooCostly),
        };
        // A child that has grown might keep its memory.
        if scale.most == 0 {
            self.pool.give_back(reader, slot);
        }
        fetched
    }
}

impl Reader {
    fn start() -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        // In a group of its own, it outlasts the Ctrl-C that lets the gateway finish its calls.
        command.arg0("exeat").arg(COMMAND).process_group(0).kill_on_drop(true);
        // It needs none of the gateway's secrets, only the zone of SQLite's `localtime`.
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "TZ" || name == "TZDIR"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { child, input, output: BufReader::new(output).lines(), target: None })
    }

    async fn ask(&mut self, query: &Query<'_>) -> io::Result<Result<Fetched>> {
        self.input.write_all((serde_json::to_string(query)? + "\n").as_bytes()).await?;
        let (count, too_long) = match serde_json::from_str(&self.line().await?)? {
            Answer::Rows { count, too_long } => (count, too_long),
            Answer::Failed(fault) => return Ok(Err(fault.into())),
        };
        let mut fetched = Fetched::default();
        fetched.too_long = too_long;
        for _ in 0..count {
            fetched.rows.push(self.line().await?.split(BETWEEN_CELLS).map(Box::from).collect());
        }
        Ok(Ok(fetched))
    }

    async fn line(&mut self) -> io::Result<String> {
        self.output.next_line().await?.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

impl Scale<'_> {
    /// Returns once the queries together take more than `max_memory`, and this one the most.
    async fn until_too_heavy(&mut self) {
        loop {
            sleep(WEIGH_EVERY).await;
            let own = resident_bytes(self.process).unwrap_or(0).saturating_sub(OWN_BYTES);
            self.most = self.most.max(own);
            let mut weights = self.readers.weights.lock();
            weights.insert(self.process, own);
            if weights.values().sum::<usize>() > self.readers.max_memory
                && weights.values().all(|other| *other <= own)
            {
                return;
            }
        }
    }
}

impl Drop for Scale<'_> {
    fn drop(&mut self) {
        self.readers.weights.lock().remove(&self.process);
    }
}

fn resident_bytes(process: u32) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? << 10)
}
