//! Connections to PostgreSQL are made as they are needed, and kept for a while.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use exeat_core::{Failure, FailureKind};
use tokio::time::timeout;
use tokio_postgres::Client;

use super::{Postgres, busy::BusyStatements, errors::trouble, session::SessionSettings};
use crate::{
    connection_pool::ConnectionSlot,
    postgres::{self, HostRole, NotConnected},
    sql::request::{Result, Trouble},
};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long all of an address's hosts have together, to answer a message that takes no work.
const PATIENCE: Duration = Duration::from_secs(8);
/// An attempt that takes longer gives up its slot until it succeeds, so that one tenant's hung
/// database cannot hold the slots of all.
const QUICK_CONNECTION: Duration = Duration::from_secs(1);

pub(in crate::sql) struct Connection {
    session: Arc<postgres::Connection>,
    settings: SessionSettings,
    busy: BusyStatements,
}

/// A connection in use. Unless it is given back, what runs on it is cancelled and it is closed.
pub(super) struct Borrowed<'a> {
    from: &'a Postgres,
    connection: Connection,
    slot: ConnectionSlot,
    pub was_idle: bool,
    cancel: CancelOnDrop<'a>,
}

struct CancelOnDrop<'a>(&'a Postgres, Option<Arc<postgres::Connection>>);

impl Postgres {
    pub(super) async fn borrow(&self, wanted: HostRole) -> Result<Borrowed<'_>> {
        let slot = self.pool.slot().await;
        self.pool.close_idle(|connection| !connection.session.is_usable());
        let suits = |it: &Connection| wanted == HostRole::Any || !it.session.is_standby;
        let idle = self.pool.take(&slot, suits);
        let was_idle = idle.is_some();
        let (connection, slot) = match idle {
            Some(connection) => (connection, slot),
            None => self.connect_in(slot, wanted).await?,
        };
        let cancel = CancelOnDrop(self, Some(connection.session.clone()));
        Ok(Borrowed { from: self, connection, slot, was_idle, cancel })
    }

    async fn connect_in(
        &self,
        slot: ConnectionSlot,
        wanted: HostRole,
    ) -> Result<(Connection, ConnectionSlot)> {
        let mut connecting = pin!(self.connect(wanted));
        if let Ok(connected) = timeout(QUICK_CONNECTION, &mut connecting).await {
            return Ok((connected?, slot));
        }
        drop(slot);
        let connection = connecting.await?;
        let slot = self.pool.slot().await;
        // Nothing is taken, but room is made.
        self.pool.take(&slot, |_| false);
        Ok((connection, slot))
    }

    async fn connect(&self, wanted: HostRole) -> Result<Connection> {
        let session = self.server.connect(wanted, PATIENCE).await.map_err(|why| {
            let NotConnected::Failed(error) = &why else {
                // Reads may still work, so the link stays open.
                return Trouble::connection(FailureKind::Closed, why.to_string());
            };
            let unreachable = |cause| Failure::new(FailureKind::Unreachable, cause);
            Trouble::Connection(match error.as_db_error() {
                Some(refusal) => {
                    unreachable("it refused the connection".into()).quoting(refusal.message())
                }
                None => unreachable(postgres::describe(error)),
            })
        })?;
        let is_pooled = self.is_pooled.load(Relaxed)
            || self.server.is_pooled(&session).await.map_err(trouble)?;
        let settings = SessionSettings::tell(&session.client, &self.database, is_pooled).await;
        let (settings, busy) = (settings.map_err(trouble)?, BusyStatements::default());
        Ok(Connection { session: session.into(), settings, busy })
    }
}

impl Borrowed<'_> {
    pub fn client(&self) -> &Client {
        &self.connection.session.client
    }

    pub fn settings(&self) -> &SessionSettings {
        &self.connection.settings
    }

    /// Only a session of our own can keep statements.
    pub fn busy(&mut self) -> Option<&mut BusyStatements> {
        self.settings().are_kept().then_some(&mut self.connection.busy)
    }

    /// Waits for the answer to a message that takes no work. A connection that was idle may lead
    /// to a host that has hung since, and then the others to that database are given up too.
    pub async fn promptly<T>(&self, answer: impl Future<Output = T>) -> Result<T> {
        if !self.was_idle {
            return Ok(answer.await);
        }
        let Postgres { server, pool, .. } = self.from;
        timeout(server.head_start(PATIENCE).unwrap_or(PATIENCE), answer).await.map_err(|_| {
            server.pass_over(&self.connection.session);
            pool.close_idle(|_| true);
            Trouble::connection(FailureKind::Closed, "it has stopped answering")
        })
    }

    pub async fn roll_back(self) {
        if self.client().batch_execute("ROLLBACK").await.is_ok() {
            self.give_back();
        }
    }

    /// Returns the connection to the pool. It must not be in a transaction.
    pub fn give_back(mut self) {
        self.cancel.1 = None;
        self.from.pool.give_back(self.connection, self.slot);
    }
}

impl Drop for CancelOnDrop<'_> {
    /// The server does not notice a closed connection until it has something to send, and a
    /// pooler passes a cancel request on only while the connection that it is for stays open.
    fn drop(&mut self) {
        if let Some(session) = self.1.take()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let server = self.0.server.clone();
            let cancelling = async move { server.cancel(&session).await };
            self.0.cancellations.spawn(timeout(CANCEL_TIMEOUT, cancelling));
        }
    }
}
