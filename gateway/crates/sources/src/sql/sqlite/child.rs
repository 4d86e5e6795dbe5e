//! The child that runs agents' SQL, one query at a time. It reads a [`Query`] as a line of stdin, and
//! writes an [`Answer`] as a line of stdout, and then a line for each row.

use std::{
    borrow::Cow,
    ffi::OsString,
    io::{self, BufRead, BufWriter, Write},
    path::Path,
    process::{ExitCode, exit},
    sync::Arc,
};

use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::{
    authorizer::Rights,
    errors::Fault,
    file::{OpenFile, execute, inode},
};
use crate::sql::request::{Fetched, Param, Request, Used};

/// The hidden command that the child runs.
pub const COMMAND: &str = "sqlite-queries";
/// This parts a row's cells. They are JSON with no spacing, so none holds it, or a line's end.
pub(super) const BETWEEN_CELLS: &str = "\t";

#[derive(Serialize, Deserialize)]
pub(super) struct Query<'a> {
    /// This is left out if it is the same as for the last query.
    pub target: Option<Target<'a>>,
    pub sql: Cow<'a, str>,
    pub params: Cow<'a, [Param]>,
    pub max_rows: usize,
    pub max_bytes: usize,
}

/// A file, and what may be read of it.
#[derive(Serialize, Deserialize)]
pub(super) struct Target<'a> {
    pub path: OsString,
    pub used: Cow<'a, Used>,
    pub max_memory: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Rows { count: usize, too_long: bool },
    Failed(Fault),
}

/// The last target, and the connection to it.
#[derive(Default)]
struct Database {
    path: OsString,
    used: Arc<Used>,
    max_memory: usize,
    file: Option<OpenFile>,
}

pub fn main() -> ExitCode {
    // A gateway that is killed cannot end a query, but its end of the pipe closes.
    std::thread::spawn(|| {
        let stdin = io::stdin();
        while poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None).is_err() {}
        exit(0)
    });
    answer_all().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn answer_all() -> io::Result<()> {
    let (mut database, mut out) = (Database::default(), BufWriter::new(io::stdout().lock()));
    for line in io::stdin().lock().lines() {
        let (answer, rows) = match database.run(serde_json::from_str(&line?)?) {
            Ok(Fetched { rows, too_long, .. }) => {
                (Answer::Rows { count: rows.len(), too_long }, rows)
            }
            Err(fault) => (Answer::Failed(fault), Vec::new()),
        };
        writeln!(out, "{}", serde_json::to_string(&answer)?)?;
        for row in rows {
            writeln!(out, "{}", row.join(BETWEEN_CELLS))?;
        }
        out.flush()?;
    }
    Ok(())
}

impl Database {
    fn run(&mut self, query: Query<'_>) -> Result<Fetched, Fault> {
        let Query { target, sql, params, max_rows, max_bytes } = query;
        if let Some(Target { path, used, max_memory }) = target {
            *self = Self { path, used: used.into_owned().into(), max_memory, file: None };
        }
        let (sql, params) = (sql.into_owned(), params.into_owned());
        let request = Request { sql, params, max_rows, max_bytes, ..Request::default() };
        let connection = &self.file()?.connection;
        // An agent's queries seldom repeat, and may be large, so none is kept compiled.
        let mut statement = connection.prepare(&request.sql).map_err(Fault::compiling)?;
        execute(connection, &mut statement, &request)
    }

    fn file(&mut self) -> Result<&OpenFile, Fault> {
        let path = Path::new(&self.path);
        let inode = inode(path)?;
        let file = match self.file.take().filter(|file| file.inode == inode) {
            Some(file) => file,
            None => {
                let rights = Rights::Agent(self.used.clone());
                let mut file = OpenFile::open(path, rights, self.max_memory)?;
                // The gateway ends a wait that is too long.
                file.wait_for_locks(|| true).map(|()| file)?
            }
        };
        Ok(self.file.insert(file))
    }
}
