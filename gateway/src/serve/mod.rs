//! Starts the gateway and stops it, with both on record.

mod approvals;
mod chores;
mod fleet;
mod health;
mod policy_watch;
mod port;
mod reload;
mod watch;

use std::{
    borrow::Borrow,
    collections::HashSet,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_accounts::Accounts;
use exeat_approvals::Webhook;
use exeat_base::{Deployment, Result};
use exeat_fleet::{Fleet, FleetSettings, Membership};
use exeat_ledger::{Data, Detail, Entry, Kind};
use exeat_policy::{Owner, Policy, StoredKey, Tool};
use exeat_sources::{Finding, Signer, Sources};
use futures_util::future::OptionFuture;
use tokio::{
    sync::Mutex,
    task::{JoinHandle, block_in_place},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use self::policy_watch::PolicyWatch;
use self::{
    port::{Port, Site},
    reload::Reloader,
};
use crate::{
    admin::{Admin, Keys, Reloads, Socket, ledger::LedgerAdmin, record},
    archive::{Archive, Archiving},
    gateway::{Gateway, Live, Shared},
    guard::{GuardedLedger, OpenError},
    identity::Issuer,
    tls::Certificate,
    witness::Witnesses,
};

/// How long start-up or a reload waits for a source before it serves without it.
const SOURCE_PATIENCE: Duration = Duration::from_secs(10);
/// How long calls under way get to finish at shutdown, before they are cancelled.
const DRAIN: Duration = Duration::from_secs(10);
/// A key command, or a gateway that was just killed, holds the ledger for less than this.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Running {
    pub address: SocketAddr,
    admin: Arc<Admin>,
    guarded: Arc<GuardedLedger>,
    reloader: JoinHandle<()>,
    /// A task for each policy, which ends when that policy's sources are closed.
    retiring: TaskTracker,
    /// Stops the listeners that take work, whose tasks these are.
    closing: (CancellationToken, TaskTracker),
    /// Stops the chores and the metrics, which go on while calls drain.
    closed: CancellationToken,
    chores: JoinHandle<()>,
    following: Option<JoinHandle<()>>,
    witnesses: Witnesses,
    archiving: Option<Archiving>,
}

/// Nothing is served unless all of this succeeds.
pub(crate) async fn start(deployment: &Deployment) -> Result<Running> {
    let policy = Policy::load(deployment)?;
    let (address, metrics_address) = policy.addresses()?;
    let certificate = Certificate::load(&policy, &deployment.home)?;
    deployment.check_initialised()?;
    deployment.check_secrets()?;
    Signer::create(&deployment.home)?;
    // Before anything reads the secrets, which joining may replace.
    let fleet = match FleetSettings::of(&policy, &deployment.home)? {
        Some(settings) => Some(Fleet::enter(deployment, settings).await?),
        None => Membership::refuse_alone(deployment).map(|()| None)?,
    };
    let accounts = Accounts::new(deployment, fleet.clone());
    let sources = Sources::with_tokens(&policy, &deployment.home, accounts.clone());
    let sources = sources.map_err(|problems| policy.report(problems))?;
    Accounts::check(&policy)?;
    Webhook::check(&policy)?;
    accounts.check_key(&policy).await?;
    let guarded = Arc::new(open_ledger(deployment).await?);
    exeat_sources::confine::note_serving();
    let (listener, address) = port::listen(address, "listen")?;
    let (metrics_listener, metrics_address) = port::listen(metrics_address, "metrics")?;

    let ledger = guarded.ledger.clone();
    accounts.follow(&policy, Some(address));
    accounts.copy_stops_to(guarded.stop_files(deployment)?);
    accounts.load_stops().await?;
    // A chore shares the stops again, and the next start the connections.
    let _ = (accounts.share_stops().await, accounts.share_connections().await);
    let connections = port::connections_possible();
    let shared = Shared::new(deployment, &guarded, &policy, fleet.clone(), accounts, connections)?;
    let issuer = policy.oidc.as_ref().map(Issuer::new).transpose()?.map(Arc::new);
    let gateway = Gateway::new(policy, sources.into(), issuer, certificate, shared);
    let live = Arc::new(Live::new(gateway.clone()));
    let archive = Archive::open(deployment, &gateway.policy)?;
    let deployment = &Archive::behind(deployment, archive.as_deref());
    if let Some(archive) = &archive {
        let _ = gateway.shared.archive_lag.set(archive.lag.clone());
    }
    let archiving = Archiving::start(archive.clone(), &ledger).await?;
    let witnesses = Witnesses::start(
        deployment,
        &gateway.policy,
        fleet.clone(),
        &ledger,
        &gateway.shared.metrics,
    )
    .await?;
    let load = || Keys::new(deployment, guarded.clone(), Some(live.clone()), fleet.clone());
    let mut keys = block_in_place(load)?;
    // If this fails it is tried again, and logged, once the gateway runs.
    let _ = keys.sync().await;
    let ((closing, listeners), closed) =
        (<(CancellationToken, TaskTracker)>::default(), CancellationToken::new());
    let (approvals, stopping) = (gateway.shared.requests.clone(), closing.clone());
    let ledger_admin =
        LedgerAdmin::new(deployment, guarded.clone(), archive, fleet, approvals, stopping);
    ledger_admin.follow(gateway.policy.retention);
    ledger_admin.catch_up().await;
    // Before the sources are tried, since one with `identity` may ask for the public key.
    Port::open(listener, Site::Mcp, &live, &closing, &listeners);
    let opened = open_for_calls(deployment, &live, &guarded, &keys).await;
    let gateway = live.current();
    let (socket, keys_socket) = match opened {
        Ok(sockets) => sockets,
        Err(error) => {
            gateway.sources.close().await;
            return Err(error);
        }
    };

    // A chore tries this again too.
    let _ = keys.tend().await;
    let (deployment, keys) = (deployment.clone(), Mutex::new(keys));
    let (reloads, reload_requests) = Reloads::new();
    let admin = Arc::new(Admin { deployment, live: live.clone(), keys, ledger_admin, reloads });
    let follow = |fleet| fleet::follow(fleet, &admin, &closed);
    let following = OptionFuture::from(gateway.shared.fleet.clone().map(follow)).await;
    block_in_place(|| guarded.reserve.keep());
    let _ = gateway.shared.opened.set(());
    reload::announce(&gateway);
    if gateway.shared.keys.is_empty() && gateway.policy.oidc.is_none() {
        tracing::warn!("there is no key yet, so nobody can call; `exeat key mint` makes one");
    }

    listeners.spawn(socket.serve(admin.all_routes(), closing.clone()));
    if let Some(socket) = keys_socket {
        listeners.spawn(socket.serve(admin.key_routes(), closing.clone()));
    }
    let health = health::router(admin.clone(), closing.clone());
    Port::open(metrics_listener, Site::Health(health), &live, &closed, &TaskTracker::new());
    let chores = tokio::spawn(chores::run(admin.clone(), guarded.clone(), closed.clone()));
    let retiring = TaskTracker::new();
    let reloader =
        Reloader { admin: admin.clone(), closing: closing.clone(), retiring: retiring.clone() };
    reloader.retire_after(&gateway);
    let reloader = tokio::spawn(reloader.run(reload_requests));
    let scheme = if gateway.certificate.is_some() { "https" } else { "http" };
    tracing::info!(mcp = %format_args!("{scheme}://{address}/mcp"), metrics = %format_args!("http://{metrics_address}/metrics"), "listening");
    Ok(Running {
        address,
        admin,
        guarded,
        reloader,
        retiring,
        closing: (closing, listeners),
        closed,
        chores,
        following,
        witnesses,
        archiving,
    })
}

impl Running {
    pub fn reloads(&self) -> Reloads {
        self.admin.reloads.clone()
    }

    pub async fn stop(self) -> Result<()> {
        let (closing, listeners) = self.closing;
        tracing::info!("stopping");
        closing.cancel();
        listeners.close();
        self.admin.live.current().superseded.cancel();
        let shared = self.admin.live.current().shared.clone();
        shared.tasks.close();
        let drained = || async { (listeners.wait().await, shared.tasks.wait().await) };
        if timeout(DRAIN, drained()).await.is_err() {
            shared.in_flight.shutdown.cancel();
            shared.tasks.wait().await;
            // The last replies are on their way; a client that does not read them is not waited for.
            let _ = timeout(Duration::from_secs(1), drained()).await;
        }
        self.closed.cancel();
        let _ = tokio::join!(self.reloader, self.chores, OptionFuture::from(self.following));
        // On a full disk, the entries that wait are then written too.
        let room = self.guarded.reserve.lend().await;
        self.admin.ledger_admin.finish().await;
        shared.accounts.finish().await;
        let gateway = self.admin.live.current();
        let mut keys = self.admin.keys.lock().await;
        keys.save_last_uses();
        // The next start finishes what this cannot.
        let _ = keys.tend().await;
        gateway.shared.turned_away.record().await;
        let stopped =
            record(&shared.ledger, Kind::Stop, &Entry::default(), &Detail::default()).await;
        let saved = self.guarded.close();
        drop(room);
        gateway.ended.cancel();
        self.retiring.close();
        tokio::join!(self.retiring.wait(), self.witnesses.finish());
        if let Some(archiving) = self.archiving {
            archiving.finish().await;
        }
        stopped.map(drop).and(saved)
    }
}

/// Tries the policy against its sources, each as a caller who has a key to it. What `chosen` says
/// of that caller comes first.
pub(crate) async fn try_sources<'a>(
    policy: &Policy,
    sources: &'a Sources,
    keys: &[impl Borrow<StoredKey>],
    chosen: &Owner,
    patience: Duration,
) -> Vec<(&'a str, Finding)> {
    let caller = |name: &str| {
        let seeing = policy.catalogues.iter().filter(|(_, catalogue)| {
            let mut tools = catalogue.tools.values().flat_map(Tool::with_lookup);
            tools.any(|tool| tool.source.name == name)
                || policy.sources.get(name).is_some_and(|it| it.is_observed())
        });
        let seeing: HashSet<_> = seeing.map(|(catalogue, _)| catalogue).collect();
        let uses_source = |key: &&StoredKey| {
            seeing.contains(&key.grant.catalogue) && key.is_live() && key.grant.fit(policy).is_ok()
        };
        let mut callers = keys.iter().map(Borrow::borrow).filter(uses_source).map(|key| Owner {
            tenant: chosen.tenant.clone().or(key.grant.tenant.clone()),
            user: chosen.user.clone().or(key.grant.owner().user),
        });
        let will_do = |it: &Owner| {
            !sources.is_stopped(it) && policy.sources.get(name).and_then(|s| s.lacks(it)).is_none()
        };
        callers.find(will_do).unwrap_or_else(|| chosen.clone())
    };
    sources.try_all(patience, caller).await
}

/// Fails as `exeat check` does, if the policy does not fit a source that answers.
async fn fit_to_sources(gateway: &Gateway) -> Result<()> {
    let (keys, anyone) = (&gateway.shared.keys.all(), Owner::default());
    let findings =
        try_sources(&gateway.policy, &gateway.sources, keys, &anyone, SOURCE_PATIENCE).await;
    let problems: Vec<_> =
        findings.into_iter().flat_map(|(_, finding)| finding.problems()).collect();
    if problems.is_empty() { Ok(()) } else { Err(gateway.policy.report(problems)) }
}

async fn open_for_calls(
    deployment: &Deployment,
    live: &Live,
    guarded: &GuardedLedger,
    keys: &Keys,
) -> Result<(Socket, Option<Socket>)> {
    if let Some(seen) = reload::with_first_sight(&live.current(), deployment).await? {
        live.replace(seen).sources.close().await;
    }
    let gateway = &live.current();
    let policy = &gateway.policy;
    fit_to_sources(gateway).await?;
    gateway.sources.pins().save_new()?;
    gateway.sources.pins().create_file()?;
    let for_keys = policy
        .server
        .keys_socket
        .as_ref()
        .map(|path| Socket::bind(deployment.home.join(path), 0o660));
    let sockets = (Socket::bind(deployment.socket(), 0o600)?, for_keys.transpose()?);
    let (keys, pins) = (keys.file.hash, gateway.sources.pins().hash());
    let data =
        Data::Start { version: env!("CARGO_PKG_VERSION"), keys, pins, guard: guarded.checked };
    let entry = Entry { data: Some(data), ..Entry::default() };
    record(&guarded.ledger, Kind::Start, &entry, &Detail::default()).await?;
    guarded.note_start()?;
    gateway.shared.metrics.serving.guard_missing.set(guarded.lost_guard.into());
    reload::record_policy(gateway, None).await.map(|_| sockets)
}

async fn open_ledger(deployment: &Deployment) -> Result<GuardedLedger> {
    let started = Instant::now();
    loop {
        match GuardedLedger::open(deployment) {
            Ok((guarded, _)) => return Ok(guarded),
            Err(OpenError::Busy(_)) if started.elapsed() < LOCK_PATIENCE => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            Err(OpenError::Busy(error) | OpenError::Other(error)) => return Err(error),
        }
    }
}
