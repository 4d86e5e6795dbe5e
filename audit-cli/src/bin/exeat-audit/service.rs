//! What the commands that run until they are stopped share: signals, listening, TLS, and the bounds
//! on how many connections there are and how long a slow one is kept.

use std::{convert::Infallible, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use axum::{Router, body::Body, extract::Request, response::Response, serve::Listener};
use exeat_audit::{Failure, Result};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    runtime::{self, Runtime},
    signal::unix::{Signal, SignalKind, signal},
    sync::{Notify, Semaphore},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 256;
const SILENCE: Duration = Duration::from_secs(10);

/// It catches signals from the moment it is made, and serves during [`Self::until_stopped`].
pub struct Service {
    terminate: Signal,
    interrupt: Signal,
    runtime: Runtime,
}

impl Service {
    pub fn new() -> Result<Self> {
        let start = || -> std::io::Result<Self> {
            let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
            let catch = |kind| runtime.block_on(async { signal(kind) });
            let (terminate, interrupt) =
                (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
            Ok(Self { terminate, interrupt, runtime })
        };
        start().map_err(|error| Failure::Unanswerable(format!("cannot start: {error}")))
    }

    /// Also gives the address that it got, which has the port if that was 0.
    pub fn listen(&self, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
        let cannot = |error| Failure::Unanswerable(format!("cannot listen on {address}: {error}"));
        let listener = self.runtime.block_on(TcpListener::bind(address)).map_err(cannot)?;
        let bound = listener.local_addr().map_err(cannot)?;
        Ok((listener, bound))
    }

    /// A connection is closed if `patience` passes after its start or last answer without another.
    pub fn serve<F: Future<Output = Response> + Send>(
        &self,
        mut listener: TcpListener,
        tls: Option<TlsAcceptor>,
        patience: Duration,
        answer: impl Fn(Request, SocketAddr) -> F + Clone + Send + Sync + 'static,
    ) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        self.runtime.spawn(async move {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let (stream, peer) = Listener::accept(&mut listener).await;
                let (tls, answer) = (tls.clone(), answer.clone());
                let _ = stream.set_nodelay(true);
                tokio::spawn(async move {
                    let answer = move |request| answer(request, peer);
                    if let Some(tls) = tls {
                        if let Ok(Ok(stream)) = timeout(SILENCE, tls.accept(stream)).await {
                            attend(stream, patience, answer).await;
                        }
                    } else {
                        attend(stream, patience, answer).await;
                    }
                    drop(permit);
                });
            }
        });
    }

    /// Serves short requests and answers, without TLS.
    pub fn route(&self, listener: TcpListener, router: Router) {
        let router = TowerToHyperService::new(router);
        self.serve(listener, None, SILENCE, move |request, _| {
            let answer = router.call(request);
            async { answer.await.unwrap_or_else(|never| match never {}) }
        });
    }

    /// Gives nothing if SIGTERM or SIGINT comes before `work` ends.
    pub fn until_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async {
            tokio::select! {
                done = work => Some(done),
                _ = self.terminate.recv() => None,
                _ = self.interrupt.recv() => None,
            }
        })
    }
}

pub fn tls(chain_file: &Path, key_file: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect);
    let chain: Vec<_> = chain.map_err(|cause| Failure::unusable(chain_file, cause))?;
    let key = PrivateKeyDer::from_pem_file(key_file);
    let key = key.map_err(|cause| Failure::unusable(key_file, cause))?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|cause| Failure::unusable(chain_file, cause))?).into())
}

async fn attend<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    patience: Duration,
    answer: impl Fn(Request) -> F,
) {
    let answered = &Notify::new();
    let answer = move |request: hyper::Request<Incoming>| {
        let response = answer(request.map(Body::new));
        async move {
            let response = response.await;
            answered.notify_one();
            Ok::<_, Infallible>(response)
        }
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE);
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), service_fn(answer)) => {}
        () = async { while timeout(patience, answered.notified()).await.is_ok() {} } => {}
    }
}
