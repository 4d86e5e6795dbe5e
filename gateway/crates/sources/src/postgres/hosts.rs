//! An address with several hosts, such as a primary and its standby.
//!
//! The driver tries hosts in turn, and waits without end for one that accepts a connection and
//! then says nothing. So each host is asked apart here, and a silent one holds up no other.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_postgres::{Client, Config, SimpleQueryMessage, types::Type};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

/// For how long a standby is used before the first host is asked again.
const STANDBY_TERM: Duration = Duration::from_secs(30);

/// The hosts of one address. Clones share what they learn of the hosts.
#[derive(Clone)]
pub struct Server {
    hosts: Arc<[Config]>,
    is_balanced: bool,
    standbys: Standbys,
    tls: MakeRustlsConnect,
    /// What the address wants each transaction to be told.
    pub(crate) settings: Arc<[(String, String)]>,
    /// The host to ask first, and when that ends if it is only for a while.
    favourite: Arc<Mutex<(usize, Option<Instant>)>>,
}

/// A connection to one host, which is closed when this is dropped.
pub struct Connection {
    pub client: Client,
    /// The server is asked this only where there is a choice of hosts, or the address asks for a role.
    pub(crate) is_standby: bool,
    host: usize,
    /// When it should make way for a connection to a host that is more wanted.
    ends: Option<Instant>,
    _socket: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostRole {
    Any,
    Primary,
}

/// What the address says of standbys, in `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standbys {
    Allowed,
    Never,
    Preferred,
    Only,
}

#[derive(Debug, thiserror::Error)]
pub enum NotConnected {
    #[error(transparent)]
    Failed(#[from] tokio_postgres::Error),
    #[error("only a standby answers, which takes no writes")]
    OnlyStandbys,
    #[error("no standby answers, and the address asks for one")]
    NoStandby,
}

impl Server {
    pub(super) fn new(
        hosts: Arc<[Config]>,
        is_balanced: bool,
        standbys: Standbys,
        tls: MakeRustlsConnect,
        settings: Vec<(String, String)>,
    ) -> Self {
        Self {
            hosts,
            is_balanced,
            standbys,
            tls,
            settings: settings.into(),
            favourite: Arc::default(),
        }
    }

    /// Whether a pooler may give each of the connection's transactions another session. A pooler
    /// opens its sessions under its own name or none, and sets a client's name later.
    pub async fn is_pooled(&self, connection: &Connection) -> Result<bool, tokio_postgres::Error> {
        let began_with_our_name = "SELECT FROM pg_catalog.pg_settings \
            WHERE name = 'application_name' AND source = 'client' AND setting = $1";
        let name = self.hosts.first().and_then(Config::get_application_name).unwrap_or_default();
        let rows = connection.client.query_typed(began_with_our_name, &[(&name, Type::TEXT)]).await;
        Ok(rows?.is_empty())
    }

    /// How long one host may be silent before the next is asked too, if there is another.
    /// `patience` is for all of them together.
    pub(crate) fn head_start(&self, patience: Duration) -> Option<Duration> {
        let count = u32::try_from(self.hosts.len()).ok().filter(|count| *count > 1)?;
        let own = self.hosts.first()?.get_connect_timeout().copied().unwrap_or(patience);
        Some(own.min(patience / (2 * count)))
    }

    /// Connects to the first suitable host that answers. The caller must bound the whole wait.
    pub async fn connect(
        &self,
        wanted: HostRole,
        patience: Duration,
    ) -> Result<Connection, NotConnected> {
        let head_start = self.head_start(patience).unwrap_or(patience);
        let hosts = self.hosts.iter().enumerate().cycle().skip(self.first_to_ask());
        let mut untried = Vec::from_iter(hosts.take(self.hosts.len())).into_iter();
        let (mut attempts, mut failure) = (FuturesUnordered::new(), NotConnected::OnlyStandbys);
        let needs_primary = wanted == HostRole::Primary || self.standbys == Standbys::Never;
        let mut second_best = None;
        loop {
            attempts.extend(untried.next().map(|(host, config)| self.attempt(host, config)));
            let Ok(ended) = timeout(head_start, attempts.next()).await else {
                match second_best.take_if(|_| untried.as_slice().is_empty()) {
                    Some(connection) => return Ok(connection),
                    None => continue,
                }
            };
            match ended {
                Some(Ok(it)) if it.is_standby && needs_primary => {}
                Some(Ok(it)) if !it.is_standby && self.standbys == Standbys::Only => {
                    failure = NotConnected::NoStandby
                }
                Some(Ok(it))
                    if !it.is_standby && !needs_primary && self.standbys == Standbys::Preferred =>
                {
                    second_best =
                        Some(Connection { ends: Some(Instant::now() + STANDBY_TERM), ..it });
                }
                Some(Ok(connection)) => {
                    self.favour(&connection);
                    return Ok(connection);
                }
                Some(Err(error)) => failure = error.into(),
                None => return second_best.ok_or(failure),
            }
        }
    }

    /// Stops what runs on a connection. The caller must bound the wait.
    pub(crate) async fn cancel(&self, connection: &Connection) {
        let token = connection.client.cancel_token();
        let Some(config) = self.hosts.get(connection.host) else { return };
        super::cancel::send(token, config, self.tls.clone()).await;
    }

    /// This connection has gone silent, so the next host is asked first.
    pub(crate) fn pass_over(&self, silent: &Connection) {
        let mut favourite = self.favourite.lock();
        if favourite.0 == silent.host {
            *favourite =
                ((silent.host + 1) % self.hosts.len(), Some(Instant::now() + STANDBY_TERM));
        }
    }

    /// A standby's term is not renewed while it runs, or a busy gateway would never leave it.
    fn favour(&self, connection: &Connection) {
        let mut favourite = self.favourite.lock();
        let (host, until) = *favourite;
        let is_in_term = host == connection.host && until.is_some_and(|end| Instant::now() < end);
        if !(is_in_term && connection.is_standby) {
            *favourite = (connection.host, connection.ends);
        }
    }

    fn first_to_ask(&self) -> usize {
        let (host, until) = *self.favourite.lock();
        let first = match until {
            _ if self.is_balanced => getrandom::u32().unwrap_or_default() as usize,
            Some(until) if until < Instant::now() => 0,
            _ => host,
        };
        first % self.hosts.len()
    }

    async fn attempt(
        &self,
        host: usize,
        config: &Config,
    ) -> Result<Connection, tokio_postgres::Error> {
        let (client, socket) = config.connect(self.tls.clone()).await?;
        let socket = AbortOnDropHandle::new(tokio::spawn(socket));
        let says_yes = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("t"));
        let takes_any = self.standbys == Standbys::Allowed;
        let is_standby = (self.hosts.len() > 1 || !takes_any)
            && client.simple_query("SELECT pg_is_in_recovery()").await?.iter().any(says_yes);
        let ends = (is_standby && host > 0 && takes_any).then(|| Instant::now() + STANDBY_TERM);
        Ok(Connection { client, is_standby, host, ends, _socket: socket })
    }
}

impl Connection {
    pub(crate) fn is_usable(&self) -> bool {
        !self.client.is_closed() && self.ends.is_none_or(|ends| Instant::now() < ends)
    }
}

/// Says what went wrong, and what to do if that is known. The server's detail is left out, since it
/// can quote a row.
pub fn describe(error: &tokio_postgres::Error) -> String {
    let said = match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => return refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    };
    if said.contains("UnknownIssuer") || said.contains("CaUsedAsEndEntity") {
        said + "; give its authority's certificate, or its own if that is self-signed, as `ca_file`"
    } else if said.contains("NotValidForName") || said.contains("not valid for name") {
        said + "; with `ca_file`, sslmode=verify-ca checks the authority alone"
    } else {
        said
    }
}
