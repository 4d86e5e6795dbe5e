//! Small records that several processes share. A change names the bytes that it replaces, so of
//! two that race, one wins.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::PathBuf, sync::Arc};

use exeat_base::{Error, Result};
use exeat_fleet::Fleet;
use rusqlite::{Connection, ErrorCode, OptionalExtension};

const SETUP: &str = "
    PRAGMA busy_timeout = 5000;
    PRAGMA synchronous = EXTRA;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS accounts (kind TEXT, id TEXT, value BLOB NOT NULL, PRIMARY KEY (kind, id))";

#[derive(Clone)]
pub(crate) enum Store {
    /// An SQLite database, which is made by the first change.
    File(PathBuf),
    Fleet(Arc<Fleet>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shelf {
    Connections,
    Clients,
    /// One record, which shows whether a key is the one that sealed the others.
    KeyCheck,
    Stops,
    /// The states of visits that came back in the wrong browser, each with the time.
    Spent,
    /// The sessions that were signed out of, each with its expiry.
    EndedSessions,
}

impl Shelf {
    fn name(self) -> &'static str {
        match self {
            Self::Connections => "connection",
            Self::Clients => "client",
            Self::KeyCheck => "key_check",
            Self::Stops => "stop",
            Self::Spent => "spent",
            Self::EndedSessions => "ended_session",
        }
    }
}

impl Store {
    pub async fn get(&self, shelf: Shelf, id: &str) -> Result<Option<Vec<u8>>> {
        let key = (shelf.name(), id.to_owned());
        match self {
            Self::Fleet(fleet) => Ok(fleet.account_record(key.0, id).await?),
            Self::File(path) if !path.try_exists()? => Ok(None),
            Self::File(path) => {
                let read = "SELECT value FROM accounts WHERE kind = ?1 AND id = ?2";
                in_file(path.clone(), move |it| {
                    it.query_row(read, key, |row| row.get(0)).optional()
                })
                .await
            }
        }
    }

    pub async fn all(&self, shelf: Shelf) -> Result<Vec<(String, Vec<u8>)>> {
        match self {
            Self::Fleet(fleet) => Ok(fleet.account_records(shelf.name()).await?),
            Self::File(path) if !path.try_exists()? => Ok(Vec::new()),
            Self::File(path) => {
                in_file(path.clone(), move |database| {
                    let mut read =
                        database.prepare("SELECT id, value FROM accounts WHERE kind = ?1")?;
                    read.query_map([shelf.name()], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
                })
                .await
            }
        }
    }

    /// Adds, replaces or deletes a record if it is still `old`, and returns whether it was.
    pub async fn swap(
        &self,
        shelf: Shelf,
        id: &str,
        old: Option<&[u8]>,
        new: Option<&[u8]>,
    ) -> Result<bool> {
        let path = match self {
            Self::Fleet(fleet) => {
                let is_end = shelf == Shelf::Connections && new.is_none();
                let (key, announce) = ((shelf.name(), id), is_end || shelf == Shelf::Stops);
                return Ok(fleet.swap_account_record(key, old, new, announce).await?);
            }
            Self::File(path) => path.clone(),
        };
        let change = match (old, new) {
            (None, _) => "INSERT OR IGNORE INTO accounts VALUES (?1, ?2, ?4)",
            (_, Some(_)) => {
                "UPDATE accounts SET value = ?4 WHERE kind = ?1 AND id = ?2 AND value = ?3"
            }
            (_, None) => {
                "DELETE FROM accounts WHERE kind = ?1 AND id = ?2 AND value = ?3 AND ?4 IS NULL"
            }
        };
        let values = (shelf.name(), id.to_owned(), old.map(Vec::from), new.map(Vec::from));
        in_file(path, move |database| Ok(database.execute(change, values)? == 1)).await
    }

    /// Sets or deletes a record, whatever it is now. Returns what it was.
    pub async fn put(&self, shelf: Shelf, id: &str, new: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        for _ in 0..10 {
            let old = self.get(shelf, id).await?;
            if old.as_deref() == new || self.swap(shelf, id, old.as_deref(), new).await? {
                return Ok(old);
            }
        }
        Err(Error::new("the record keeps changing").help("try again"))
    }
}

async fn in_file<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> Result<T> {
    let work = move || {
        // Closing a file drops the process's locks on it, so one that exists is left to SQLite.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let opened = Connection::open(&path).and_then(|it| it.execute_batch(SETUP).map(|()| it));
        opened.and_then(|database| work(&database)).map_err(|cause| {
            let code = cause.sqlite_error_code();
            let error = Error::file("use", &path)(cause);
            match code {
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => error.help(
                    "put back a copy from another backup, or delete it. Without it, people connect their accounts again",
                ),
                _ => error,
            }
        })
    };
    tokio::task::spawn_blocking(work).await?
}
