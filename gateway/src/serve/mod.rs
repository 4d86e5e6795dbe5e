//! Starts the gateway and stops it, with both on record.

mod chores;
mod health;

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::serve::ListenerExt;
use exeat_ledger::{Detail, Entry, Kind, Resumed};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::SetOnce,
    task::JoinHandle,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    admin::{Api, Keys, Socket, ledger::Steward, record, save_last_uses},
    admit::{Approvals, Limits},
    anchor::{Guarded, OpenError},
    deployment::Deployment,
    edge::{self, InFlight},
    error::{Error, Result},
    gateway::{Gateway, Live},
    identity::{Issuer, Keyring, Signer, StoredKey},
    metrics::Metrics,
    policy::{Policy, Tool},
    release::Recorder,
    sources::{Finding, Sources},
    witness::Witnesses,
};

/// How long start-up waits for a source before it serves without it.
const SOURCE_PATIENCE: Duration = Duration::from_secs(10);
/// How long calls under way get to finish at shutdown, before they are cancelled.
const DRAIN: Duration = Duration::from_secs(10);
/// A key command, or a gateway that was just killed, holds the ledger for less than this.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Running {
    pub address: SocketAddr,
    deployment: Deployment,
    gateway: Arc<Gateway>,
    guarded: Arc<Guarded>,
    steward: Arc<Steward>,
    /// Stops the listeners that take work, whose tasks these are.
    closing: (CancellationToken, TaskTracker),
    /// Stops the chores and the metrics, which go on while calls drain.
    closed: CancellationToken,
    chores: JoinHandle<()>,
    witnesses: Witnesses,
}

/// Nothing is served unless all of this succeeds.
pub(crate) async fn start(deployment: &Deployment) -> Result<Running> {
    let policy = Policy::load(&deployment.policy)?;
    let address = policy.server.listen().map_err(|problem| policy.report(problem.into()))?;
    let metrics_address =
        policy.server.metrics().map_err(|problem| policy.report(problem.into()))?;
    let has_keys = !deployment.keys()?.keys.is_empty();
    Signer::create(&deployment.home)?;
    let sources =
        Sources::new(&policy, &deployment.home).map_err(|problems| policy.report(problems))?;
    if !has_keys && policy.oidc.is_none() && policy.server.keys_socket.is_none() {
        return Err(Error::new("there is no key, so nobody could call").help(
            "mint one: exeat key mint --tenant T --agent A --user U --role R --catalogue C",
        ));
    }
    let (guarded, resumed) = open_ledger(deployment).await?;
    let (guarded, metrics) = (Arc::new(guarded), Arc::new(Metrics::new()?));
    let (listener, address) = listen(address, "listen")?;
    let (metrics_listener, metrics_address) = listen(metrics_address, "metrics")?;

    let gateway = Arc::new(Gateway {
        keyring: Keyring::default(),
        issuer: policy.oidc.as_ref().map(Issuer::new).transpose()?,
        key_set: Signer::load(&deployment.home)?.key_set(),
        approvals: Approvals::default(),
        limits: Limits::new(resumed.budgets),
        sources,
        recorder: Recorder::new(guarded.ledger.clone(), policy.hash, metrics.clone()),
        metrics: metrics.clone(),
        pseudonym_key: deployment.pseudonym_key()?,
        opened: SetOnce::new(),
        in_flight: InFlight::default(),
        tasks: TaskTracker::new(),
        policy,
    });
    let witnesses = Witnesses::start(deployment, &gateway.policy, &guarded.ledger, &metrics)?;
    let keys = Keys::new(deployment, guarded.ledger.clone(), Some(gateway.clone()))?;
    let ((closing, listeners), closed) =
        (<(CancellationToken, TaskTracker)>::default(), CancellationToken::new());
    let retention = gateway.policy.retention;
    let steward = Steward::new(deployment, guarded.clone(), retention, closing.clone());
    steward.catch_up().await;
    // Before the sources are tried, since one with `identity` may ask for the public key.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let mcp = axum::serve(
        listener,
        edge::router(gateway.clone()).into_make_service_with_connect_info::<SocketAddr>(),
    );
    listeners.spawn(mcp.with_graceful_shutdown(closing.clone().cancelled_owned()).into_future());
    let (socket, keys_socket) = match open_for_calls(deployment, &gateway, &guarded, &keys).await {
        Ok(sockets) => sockets,
        Err(error) => {
            gateway.sources.close().await;
            return Err(error);
        }
    };

    let _ = gateway.opened.set(());
    let api = Arc::new(Api {
        deployment: deployment.clone(),
        gateway: gateway.clone(),
        ledger: guarded.ledger.clone(),
        keys: keys.into(),
        steward: steward.clone(),
    });
    listeners.spawn(socket.serve(api.all_routes(), closing.clone()));
    if let Some(socket) = keys_socket {
        listeners.spawn(socket.serve(api.key_routes(), closing.clone()));
    }
    let live = Arc::new(Live::new(gateway.clone()));
    let health = health::router(deployment, live, guarded.ledger.clone(), closing.clone());
    tokio::spawn(
        closed
            .clone()
            .run_until_cancelled_owned(axum::serve(metrics_listener, health).into_future()),
    );
    let chores = tokio::spawn(chores::run(
        deployment.clone(),
        gateway.clone(),
        guarded.clone(),
        steward.clone(),
        metrics,
        closed.clone(),
    ));
    tracing::info!(mcp = %format_args!("http://{address}/mcp"), metrics = %format_args!("http://{metrics_address}/metrics"), "listening");
    Ok(Running {
        address,
        deployment: deployment.clone(),
        gateway,
        guarded,
        steward,
        closing: (closing, listeners),
        closed,
        chores,
        witnesses,
    })
}

impl Running {
    pub async fn stop(self) -> Result<()> {
        let Self {
            deployment,
            gateway,
            guarded,
            steward,
            closing: (closing, listeners),
            closed,
            chores,
            witnesses,
            ..
        } = self;
        tracing::info!("stopping");
        closing.cancel();
        listeners.close();
        gateway.tasks.close();
        let drained = || async { (listeners.wait().await, gateway.tasks.wait().await) };
        if timeout(DRAIN, drained()).await.is_err() {
            gateway.in_flight.shut_down();
            gateway.tasks.wait().await;
            // The last replies are on their way; a client that does not read them is not waited for.
            let _ = timeout(Duration::from_secs(1), drained()).await;
        }
        closed.cancel();
        let _ = chores.await;
        steward.finish().await;
        save_last_uses(&deployment, gateway.keyring.last_uses());
        gateway.recorder.summarise().await;
        let stopped =
            record(&guarded.ledger, Kind::Stop, &Entry::default(), &Detail::default()).await;
        let saved = guarded.close();
        tokio::join!(gateway.sources.close(), witnesses.finish());
        stopped.map(drop).and(saved)
    }
}

/// Tries the policy against its sources, each per-tenant one as a tenant who has a key to it.
pub(crate) async fn try_sources<'a>(
    policy: &Policy,
    sources: &'a Sources,
    keys: &[StoredKey],
    patience: Duration,
) -> Vec<(&'a str, Finding)> {
    let tenant = |source: &str| {
        let uses_source = |key: &&StoredKey| {
            key.is_live()
                && key.grant.fit(policy).is_ok_and(|catalogue| {
                    catalogue
                        .tools
                        .values()
                        .flat_map(Tool::with_lookup)
                        .any(|tool| tool.source.name == source)
                })
        };
        keys.iter().filter(uses_source).find_map(|key| key.grant.tenant.as_deref())
    };
    sources.try_all(patience, tenant).await
}

async fn open_for_calls(
    deployment: &Deployment,
    gateway: &Gateway,
    guarded: &Guarded,
    keys: &Keys,
) -> Result<(Socket, Option<Socket>)> {
    let policy = &gateway.policy;
    let findings = try_sources(policy, &gateway.sources, &keys.file().keys, SOURCE_PATIENCE).await;
    let problems: Vec<_> =
        findings.into_iter().flat_map(|(_, finding)| finding.problems()).collect();
    if !problems.is_empty() {
        return Err(policy.report(problems));
    }
    gateway.sources.pins().save_new()?;
    let for_keys = policy
        .server
        .keys_socket
        .as_ref()
        .map(|path| Socket::bind(deployment.home.join(path), 0o660));
    let sockets = (Socket::bind(deployment.socket(), 0o600)?, for_keys.transpose()?);
    let data = json!({ "version": env!("CARGO_PKG_VERSION"), "keys": keys.file().hash, "pins": gateway.sources.pins().hash(), "guard": guarded.checked });
    record(
        &guarded.ledger,
        Kind::Start,
        &Entry { data: Some(data), ..Entry::default() },
        &Detail::default(),
    )
    .await?;
    let entry = Entry { policy: Some(policy.hash), ..Entry::default() };
    let detail = Detail { policy_text: Some(&policy.masked_text), ..Detail::default() };
    record(&guarded.ledger, Kind::PolicyLoaded, &entry, &detail).await.map(|_| sockets)
}

async fn open_ledger(deployment: &Deployment) -> Result<(Guarded, Resumed)> {
    let started = Instant::now();
    loop {
        match Guarded::open(deployment) {
            Ok(opened) => return Ok(opened),
            Err(OpenError::Busy(_)) if started.elapsed() < LOCK_PATIENCE => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            Err(OpenError::Busy(error) | OpenError::Other(error)) => return Err(error),
        }
    }
}

fn listen(address: SocketAddr, setting: &str) -> Result<(TcpListener, SocketAddr)> {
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
