//! Connections: made as they are needed, over TLS unless they stay on this machine, and kept.

use std::{net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::CertificateDer};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;
use tokio_postgres::{
    Client, Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::sources::{Failure, failure::Kind, sql::request::Trouble};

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
        // Every certificate is verified in full, so these are what `require` means here.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(|_| {
            let help = "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded; for sslrootcert, use `ca_file`";
            ("`url` is not a PostgreSQL address that the gateway can read".into(), help)
        })?;
        if config.get_ssl_mode() == SslMode::Prefer {
            let is_local = |host: &Host| match host {
                Host::Tcp(name) => {
                    name == "localhost"
                        || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
                }
                Host::Unix(_) => true,
            };
            let stays_here = trusted.is_none()
                && config.get_hostaddrs().is_empty()
                && config.get_hosts().iter().all(is_local);
            config.ssl_mode(if stays_here { SslMode::Disable } else { SslMode::Require });
        }
        if config.get_application_name().is_none() {
            config.application_name("exeat");
        }
        let no_tls = |error| {
            (
                format!("cannot set up TLS: {error}"),
                "install the system's root certificates, or give `ca_file`",
            )
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(no_tls)?;
        let builder = if trusted.is_some() || config.get_ssl_mode() == SslMode::Disable {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.unwrap_or_default());
            builder.with_root_certificates(roots)
        } else {
            builder.with_platform_verifier().map_err(no_tls)?
        };
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(builder.with_no_client_auth()),
            idle: Mutex::default(),
            cancellations,
        })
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
