//! Connections: made as they are needed, and kept.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{
    postgres,
    sources::{Failure, failure::Kind, sql::request::Trouble},
};

const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Connections {
    config: Config,
    tls: MakeRustlsConnect,
    idle: Mutex<Vec<Arc<Connection>>>,
    cancellations: TaskTracker,
}

struct Connection {
    client: Client,
    /// Setting `temp_file_limit` takes a right that most users lack.
    may_limit_files: bool,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

/// Unless it is given back, what runs on it is cancelled and it is closed.
pub(super) struct Borrowed<'a> {
    pool: &'a Connections,
    connection: Arc<Connection>,
    pub was_idle: bool,
    given_back: bool,
}

impl Connections {
    pub fn new(
        url: &str,
        trusted: Option<Vec<CertificateDer<'static>>>,
        cancellations: TaskTracker,
    ) -> Result<Self, (String, &'static str)> {
        let (config, tls) = postgres::configure("url", url, trusted)?;
        Ok(Self { config, tls, idle: Mutex::default(), cancellations })
    }

    pub async fn borrow(&self) -> Result<Borrowed<'_>, Trouble> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop())
            .find(|connection| !connection.client.is_closed());
        let (was_idle, connection) = match idle {
            Some(connection) => (true, connection),
            None => (false, Arc::new(self.connect().await?)),
        };
        Ok(Borrowed { pool: self, connection, was_idle, given_back: false })
    }

    async fn connect(&self) -> Result<Connection, Trouble> {
        let (client, socket) = self.config.connect(self.tls.clone()).await.map_err(|error| {
            let cause =
                std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
            Trouble::Connection(match error.as_db_error() {
                Some(refusal) => Failure::new(Kind::Unreachable, "it refused the connection")
                    .quoting(refusal.message()),
                None => Failure::new(Kind::Unreachable, format!("{error}: {cause}")),
            })
        })?;
        let socket = AbortOnDropHandle::new(tokio::spawn(socket));
        let may_limit_files =
            client.batch_execute("SELECT set_config('temp_file_limit', '0', true)").await.is_ok();
        Ok(Connection { client, may_limit_files, _socket: socket })
    }
}

impl Borrowed<'_> {
    pub fn client(&self) -> &Client {
        &self.connection.client
    }

    pub fn may_limit_files(&self) -> bool {
        self.connection.may_limit_files
    }

    pub async fn roll_back(self) {
        if self.client().batch_execute("ROLLBACK").await.is_ok() {
            self.give_back();
        }
    }

    /// Only outside a transaction.
    pub fn give_back(mut self) {
        self.pool.idle.lock().push(self.connection.clone());
        self.given_back = true;
    }
}

impl Drop for Borrowed<'_> {
    /// The server does not notice a closed connection until it has something to send.
    fn drop(&mut self) {
        if !self.given_back && tokio::runtime::Handle::try_current().is_ok() {
            let (token, tls) = (self.client().cancel_token(), self.pool.tls.clone());
            self.pool
                .cancellations
                .spawn(async move { timeout(CANCEL_PATIENCE, token.cancel_query(tls)).await });
        }
    }
}
