//! What requests share: one policy's gateway, and what outlives a reload.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use exeat_accounts::Accounts;
use exeat_approvals::{Requests, Waiters};
use exeat_base::{Deployment, Error, Result};
use exeat_core::{Coordinator, Listings, Recorder};
use exeat_fleet::{Fleet, FleetCoordinator};
use exeat_ledger::{Entry, Ledger};
use exeat_policy::{Policy, PublicUrl};
use exeat_sources::{Signer, Sources};
use parking_lot::RwLock;
use tokio::sync::SetOnce;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    archive::Lag,
    counts::{Counts, Tenants},
    guard::{GuardedLedger, Reserve},
    identity::{Allowances, Issuer, KeyTable, Keyring},
    in_flight::InFlight,
    load::Load,
    lone::Lone,
    metrics::{Metrics, Reach},
    subject_limits::Limiter,
    tls::Certificate,
    turned_away::TurnedAway,
};

/// The gateway that new requests go to.
pub(crate) struct Live(RwLock<Arc<Gateway>>);

/// All that follows from one policy. A request takes one, and ends under it.
pub(crate) struct Gateway {
    pub policy: Policy,
    pub keyring: Keyring,
    pub issuer: Option<Arc<Issuer>>,
    pub sources: Arc<Sources>,
    pub recorder: Recorder,
    pub certificate: Option<Certificate>,
    /// Where a browser reaches the gateway, if that is known.
    pub site: Option<PublicUrl>,
    pub shared: Arc<Shared>,
    /// This is cancelled once new requests go to another gateway, or to none.
    pub superseded: CancellationToken,
    /// This is cancelled once nothing runs under the gateway, or ever will. Its sources then close.
    pub ended: CancellationToken,
}

/// What outlives a reload.
pub(crate) struct Shared {
    /// The table is empty until [`crate::admin::Keys`] has loaded it.
    pub keys: Arc<KeyTable>,
    pub allowances: Allowances,
    pub accounts: Arc<Accounts>,
    pub coordinator: Arc<dyn Coordinator>,
    /// The requests for approval, which the coordinator holds too.
    pub requests: Arc<dyn Requests>,
    pub waiters: Waiters,
    pub counts: Arc<Counts>,
    pub subject_limits: Limiter,
    pub reach: Arc<Reach>,
    /// The same coordinator, if it is a fleet's, for the work that only a fleet has.
    pub fleet: Option<Arc<FleetCoordinator>>,
    pub load: Arc<Load>,
    pub tenants: Tenants,
    pub turned_away: TurnedAway,
    pub listings: Arc<Listings>,
    pub ledger: Arc<Ledger>,
    pub reserve: Arc<Reserve>,
    /// The name under which the ledger signs its checkpoints.
    pub origin: String,
    pub metrics: Arc<Metrics>,
    /// How far the archive is behind, if the policy has one.
    pub archive_lag: OnceLock<Arc<Lag>>,
    /// The public keys with which sources check the tokens that the gateway signs.
    pub key_set: serde_json::Value,
    pub pseudonym_key: [u8; 32],
    /// How many connections the limit on open files has room for.
    pub connections_possible: usize,
    /// Set once the start is on record. Requests wait for it.
    pub opened: SetOnce<()>,
    pub in_flight: InFlight,
    /// Each request runs as one of these, so that it ends on record even if its client hangs up.
    pub tasks: TaskTracker,
}

impl Live {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self(RwLock::new(gateway))
    }

    pub fn current(&self) -> Arc<Gateway> {
        self.0.read().clone()
    }

    /// Returns the gateway that was replaced.
    pub fn replace(&self, gateway: Arc<Gateway>) -> Arc<Gateway> {
        let replaced = std::mem::replace(&mut *self.0.write(), gateway);
        replaced.superseded.cancel();
        replaced
    }
}

impl Gateway {
    pub fn new(
        policy: Policy,
        sources: Arc<Sources>,
        issuer: Option<Arc<Issuer>>,
        certificate: Option<Certificate>,
        shared: Arc<Shared>,
    ) -> Arc<Self> {
        let (ledger, metrics) = (shared.ledger.clone(), shared.metrics.clone());
        let reach = shared.reach.clone();
        let count = Box::new(move |entry: &Entry<'_>, outcome, subjects: &[String]| {
            metrics.calls.count(entry, outcome);
            reach.count(entry.tenant, entry.agent, subjects);
        });
        Arc::new(Self {
            keyring: Keyring::default(),
            recorder: Recorder::new(ledger, policy.hash, shared.listings.clone(), count),
            site: shared.accounts.site_under(&policy),
            superseded: CancellationToken::new(),
            ended: CancellationToken::new(),
            policy,
            issuer,
            sources,
            certificate,
            shared,
        })
    }

    pub fn max_connections(&self) -> usize {
        self.policy.server.max_connections.min(self.shared.connections_possible)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl Shared {
    pub fn new(
        deployment: &Deployment,
        guarded: &GuardedLedger,
        policy: &Policy,
        fleet: Option<Arc<Fleet>>,
        accounts: Arc<Accounts>,
        connections_possible: usize,
    ) -> Result<Arc<Self>> {
        let metrics = Arc::new(Metrics::new().map_err(Error::cannot("set up the metrics"))?);
        let (ledger, counts) = (guarded.ledger.clone(), Counts::open(deployment, guarded)?);
        let own = guarded.lone_requests(deployment, fleet.is_some())?;
        own.keep_only(&Vec::from_iter(policy.tools_with_approval().into_keys()));
        let lone: Arc<dyn Coordinator> = Arc::new(Lone::new(counts.clone(), own.clone()));
        let requests = fleet.clone().map_or(own as Arc<dyn Requests>, |it| it);
        let subject_limits =
            Limiter { counts: counts.clone(), fleet: fleet.clone(), ledger: ledger.clone() };
        let fleet = fleet.map(|fleet| Arc::new(FleetCoordinator::new(fleet, counts.clone())));
        Ok(Arc::new(Self {
            keys: Arc::default(),
            allowances: Allowances::default(),
            accounts: accounts.recording_in(&ledger),
            coordinator: fleet.clone().map_or(lone, |it| it),
            tenants: Tenants::new(ledger.clone(), counts.clone()),
            requests,
            waiters: Waiters::default(),
            counts,
            subject_limits,
            reach: Reach::load(guarded.state.reach_file()).into(),
            fleet,
            load: Load::new(metrics.serving.calls_in_flight.clone()),
            turned_away: TurnedAway::new(ledger.clone(), metrics.clone()),
            listings: Arc::default(),
            origin: ledger.checkpoint().origin().into(),
            ledger,
            reserve: guarded.reserve.clone(),
            metrics,
            archive_lag: OnceLock::new(),
            key_set: Signer::load(&deployment.home)?.key_set(),
            pseudonym_key: deployment.pseudonym_key()?,
            connections_possible,
            opened: SetOnce::new(),
            in_flight: InFlight::default(),
            tasks: TaskTracker::new(),
        }))
    }
}

/// Sleeps between the rounds of a loop. Returns `false`, at once, if `stop` is cancelled meanwhile.
pub(crate) async fn rest(pause: Duration, stop: &CancellationToken) -> bool {
    stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
}
