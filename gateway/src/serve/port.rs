//! A listening address: takes connections up to a limit, and speaks HTTP on each.

use std::{
    collections::HashMap,
    convert::Infallible,
    io::ErrorKind,
    net::SocketAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::ConnectInfo,
    http::{HeaderValue, Request, header},
    response::Response,
};
use exeat_base::{Error, Result};
use exeat_core::Shed;
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use prometheus::IntGauge;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::watch::{ConnectionWatch, WatchedSocket};
use crate::{
    edge::{self, RemoteClient},
    gateway::Live,
};

const MAX_HEADER_BYTES: usize = 64 << 10;
const MAX_HEALTH_CONNECTIONS: usize = 32;
/// These are kept for the health connections, the ledger, the sockets and the runtime.
const OTHER_DESCRIPTORS: u64 = 96;
/// Children inherit the limit, and some close every descriptor up to it.
const MOST_DESCRIPTORS: u64 = 1 << 16;
/// The pause between tries, when there is no room or accepting fails.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) enum Site {
    Mcp,
    Health(Router),
}

pub(super) struct Port {
    site: Site,
    live: Arc<Live>,
    closing: CancellationToken,
    open: Mutex<HashMap<u64, Arc<ConnectionWatch>>>,
    /// The gauge `exeat_connections`, if this port's connections count there.
    gauge: Option<IntGauge>,
    one_left: Notify,
    /// Someone waits for room, so no connection is kept alive.
    is_crowded: AtomicBool,
}

/// An open connection's entry in its port's list.
struct OpenConnection {
    port: Arc<Port>,
    number: u64,
    watch: Arc<ConnectionWatch>,
}

/// Raises the limit on open files as far as is allowed. Half is left for the calls' sources.
pub(super) fn connections_possible() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MOST_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    usize::try_from(limit.saturating_sub(OTHER_DESCRIPTORS) / 2).unwrap_or(usize::MAX).max(1)
}

pub(super) fn listen(address: SocketAddr, setting: &str) -> Result<(TcpListener, SocketAddr)> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // The usual 128 drops connections when a fleet of agents reconnects at once.
        let listener = socket.listen(4096)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|error| {
        Error::cannot(format_args!("listen on {address}"))(error)
            .help(format!("choose another address with `{setting}` under [server]"))
    })
}

impl Port {
    /// It runs as `tasks`, which end once it is `closing` and the replies under way are sent.
    pub fn open(
        listener: TcpListener,
        site: Site,
        live: &Arc<Live>,
        closing: &CancellationToken,
        tasks: &TaskTracker,
    ) {
        let gauge = matches!(site, Site::Mcp)
            .then(|| live.current().shared.metrics.serving.connections.clone());
        let (live, closing) = (live.clone(), closing.clone());
        let (open, one_left, is_crowded) = Default::default();
        let port = Arc::new(Self { site, live, closing, open, gauge, one_left, is_crowded });
        let closing = port.closing.clone();
        tasks.spawn(closing.run_until_cancelled_owned(port.accept(listener, tasks.clone())));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, tasks: TaskTracker) {
        for number in 0.. {
            let (stream, remote) = self.next(&listener).await;
            self.wait_for_room().await;
            let watch = Arc::new(ConnectionWatch::new(
                RemoteClient::new(remote),
                self.closing.child_token(),
            ));
            self.open.lock().insert(number, watch.clone());
            self.gauge.iter().for_each(IntGauge::inc);
            tasks.spawn(OpenConnection { port: self.clone(), number, watch }.attend(stream));
        }
    }

    async fn next(&self, listener: &TcpListener) -> (TcpStream, SocketAddr) {
        let mut is_reported = false;
        loop {
            match listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // Most likely the sources have taken more than their half of the descriptors.
                Err(error) => {
                    if !std::mem::replace(&mut is_reported, true) {
                        tracing::error!(%error, "connections cannot be accepted");
                    }
                    self.close_spare();
                    sleep(PAUSE).await;
                }
            }
        }
    }

    async fn wait_for_room(&self) {
        let limit = || match self.site {
            Site::Mcp => self.live.current().max_connections(),
            Site::Health(_) => MAX_HEALTH_CONNECTIONS,
        };
        while limit() <= self.open.lock().len() {
            self.is_crowded.store(!self.close_spare(), Relaxed);
            let _ = timeout(PAUSE, self.one_left.notified()).await;
        }
        self.is_crowded.store(false, Relaxed);
    }

    /// Closes several, so that a crowd does not cost a search each. Returns `false` if none can be spared.
    fn close_spare(&self) -> bool {
        let (open, now) = (self.open.lock(), Instant::now());
        let mut spare: Vec<_> =
            open.values().filter_map(|watch| Some((watch.worth(now)?, watch))).collect();
        spare.sort_unstable_by_key(|(worth, _)| *worth);
        for (_, watch) in spare.iter().take(open.len().div_ceil(32)) {
            if !watch.leave.is_cancelled() {
                watch.leave.cancel();
                self.count_shed();
            }
        }
        !spare.is_empty()
    }

    fn count_shed(&self) {
        if matches!(self.site, Site::Mcp) {
            self.live.current().shared.metrics.count_shed(None, Shed::Connections);
        }
    }

    async fn respond(&self, watch: &ConnectionWatch, mut request: Request<Incoming>) -> Response {
        watch.begin_request();
        let mut response = match &self.site {
            Site::Mcp => {
                edge::respond(self.live.current(), &watch.client, request.map(Body::new)).await
            }
            Site::Health(router) => {
                let (client, gateway) = (&watch.client, self.live.current());
                let forwarded = client.forwarded(&gateway.policy.server, request.headers());
                drop(gateway);
                let address = forwarded.unwrap_or(client.address.ip());
                request.extensions_mut().insert(ConnectInfo(address));
                let Ok(response) = TowerToHyperService::new(router.clone()).call(request).await;
                response
            }
        };
        watch.end_request();
        if self.is_crowded.load(Relaxed) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            self.count_shed();
        }
        response
    }
}

impl OpenConnection {
    /// A connection keeps the certificate and the timeouts that were in force when it was made.
    async fn attend(self, stream: TcpStream) {
        let (tls, overdue) = {
            let gateway = self.port.live.current();
            let (server, certificate) = (&gateway.policy.server, gateway.certificate.as_ref());
            let certificate = certificate.filter(|_| matches!(self.port.site, Site::Mcp));
            (
                certificate.map(|certificate| certificate.acceptor.clone()),
                self.watch.overdue(server.client_timeout, server.idle_timeout),
            )
        };
        let _ = stream.set_nodelay(true);
        let stream = WatchedSocket(stream, &self.watch);
        let talk = async {
            match tls {
                // Boxed, so that a plain connection does not hold room for it.
                Some(tls) => Box::pin(self.speak_tls(tls, stream)).await,
                None => self.speak(stream).await,
            }
        };
        tokio::select! {
            biased;
            () = talk => {}
            () = overdue => {}
        }
    }

    async fn speak_tls(&self, tls: TlsAcceptor, stream: WatchedSocket<'_>) {
        match self.watch.leave.run_until_cancelled(tls.accept(stream)).await {
            Some(Ok(stream)) => self.speak(stream).await,
            Some(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            None => {}
        }
    }

    async fn speak(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let Self { port, watch, .. } = self;
        let service =
            service_fn(
                |request| async move { Ok::<_, Infallible>(port.respond(watch, request).await) },
            );
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        let is_over = watch.leave.run_until_cancelled(connection.as_mut()).await.is_some();
        if !is_over && watch.is_at_work() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.port.open.lock().remove(&self.number);
        self.port.gauge.iter().for_each(IntGauge::dec);
        self.port.one_left.notify_one();
    }
}
