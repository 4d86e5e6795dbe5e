//! The OAuth tokens with which callers reach sources, and the users whom the operator has stopped.
//!
//! `tokens` hands a call its token. For the flow `user`, `consent` is the way through the browser,
//! and `connections` keeps and renews what comes of it, in a `store` and sealed by the `vault`.
//! No error of this crate holds a token, a user's name or a provider's free text.

mod cache;
mod connections;
mod consent;
mod discovery;
mod provider;
mod sessions;
mod settings;
mod stops;
mod store;
mod tokens;
mod vault;

use std::{
    collections::HashSet,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use exeat_base::{Deployment, Error, Result};
use exeat_fleet::Fleet;
use exeat_ledger::{Detail, Draft, Entry, Hash, Kind, Ledger};
use exeat_policy::{Flow, Owner, Policy, Principal, Problem, PublicUrl};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use self::{
    cache::Cache,
    discovery::Provider,
    provider::Http,
    settings::Settings,
    store::Store,
    tokens::{Held, SignIns, Troubles},
    vault::Vault,
};
pub use self::{
    connections::{Cause, Listed},
    consent::{Departure, Setback, Visit},
    stops::Stop,
};

/// How long a program that ends waits for a renewal, whose new refresh token must not be lost.
/// With the time for calls to drain, it is less than the systemd unit allows for a stop.
const LAST_RENEWALS: Duration = Duration::from_secs(40);

pub struct Accounts {
    deployment: Deployment,
    /// The fleet's database, or else the same as `own_store`.
    store: Store,
    own_store: Store,
    fleet: Option<Arc<Fleet>>,
    /// A command that only reads has none, and so ends no connection.
    ledger: OnceLock<Arc<Ledger>>,
    listening: OnceLock<SocketAddr>,
    site: RwLock<Option<PublicUrl>>,
    http: Http,
    vault: Cache<(), Arc<Vault>>,
    providers: Cache<Hash, Result<Arc<Provider>, String>>,
    held: Cache<(String, Principal), Held>,
    troubles: Troubles,
    sign_ins: SignIns,
    stopped: RwLock<HashSet<Person>>,
    /// Copies of the stops, which a restore does not reach. Only the first is written.
    stop_copies: OnceLock<Vec<Store>>,
    /// What the fleet's news was when the stopped users were last read.
    stops_read: tokio::sync::Mutex<Option<(String, i64)>>,
    renewals: TaskTracker,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Person {
    pub tenant: Option<String>,
    pub user: String,
}

impl Accounts {
    /// This reads nothing yet.
    pub fn new(deployment: &Deployment, fleet: Option<Arc<Fleet>>) -> Arc<Self> {
        let own_store = Store::File(deployment.secrets().join("accounts.db"));
        Arc::new(Self {
            deployment: deployment.clone(),
            store: fleet.clone().map_or(own_store.clone(), Store::Fleet),
            own_store,
            fleet,
            ledger: OnceLock::new(),
            listening: OnceLock::new(),
            site: RwLock::default(),
            http: Http::default(),
            vault: Cache::default(),
            providers: Cache::default(),
            held: Cache::default(),
            troubles: Troubles::default(),
            sign_ins: SignIns::default(),
            stopped: RwLock::default(),
            stop_copies: OnceLock::new(),
            stops_read: Default::default(),
            renewals: TaskTracker::new(),
        })
    }

    pub fn recording_in(self: Arc<Self>, ledger: &Arc<Ledger>) -> Arc<Self> {
        let _ = self.ledger.set(ledger.clone());
        self
    }

    /// Keeps a copy of the stops in the first of these files, and takes in those of all.
    pub fn copy_stops_to(&self, files: Vec<PathBuf>) {
        let _ = self.stop_copies.set(files.into_iter().map(Store::File).collect());
    }

    /// Takes the address that links start with from the policy. `listening` is the gateway's own.
    pub fn follow(&self, policy: &Policy, listening: Option<SocketAddr>) {
        listening.into_iter().for_each(|it| _ = self.listening.set(it));
        *self.site.write() = self.site_under(policy);
    }

    /// Where a browser reaches the gateway under this policy, if that is known.
    pub fn site_under(&self, policy: &Policy) -> Option<PublicUrl> {
        policy.server.public_url(*self.listening.get()?)
    }

    pub fn site(&self) -> Result<PublicUrl> {
        self.site.read().clone().ok_or_else(|| Error::new("the policy has no `public_url`"))
    }

    /// Finds the `oauth` settings that cannot work for anyone. It asks no provider.
    pub fn check(policy: &Policy) -> Result<()> {
        let has_site = policy.server.public_url(policy.addresses()?.0).is_some();
        let problems = policy.sources.values().filter_map(|source| {
            let (flow, url) = (source.flow()?, &source.endpoint()?.url);
            match flow {
                Flow::User if !has_site => Some(url.problem(
                    "people connect their accounts in a browser, and the policy does not give the gateway's address",
                    "add public_url = \"https://gateway.example.com\" under [server]",
                )),
                Flow::TokenExchange if policy.oidc.is_none() => Some(url.problem(
                    "flow = \"token_exchange\" trades a caller's token, and nobody signs in",
                    "add [oidc], or use flow = \"user\"",
                )),
                _ => Settings::of_source(source, &Owner::example()).err(),
            }
        });
        let sign_in = policy.oidc.as_ref().and_then(|it| Settings::of_sign_in(policy, it).err());
        let problems: Vec<Problem> = problems.chain(sign_in).collect();
        if problems.is_empty() { Ok(()) } else { Err(policy.report(problems)) }
    }

    /// Fails if the policy has people sign in, and this gateway's key is not that of the stored ones.
    pub async fn check_key(&self, policy: &Policy) -> Result<()> {
        match (policy.uses_flow(Flow::User) || policy.approvals.is_some()) && !self.is_away() {
            true => self.vault().await.map(drop),
            false => Ok(()),
        }
    }

    pub async fn finish(&self) {
        self.renewals.close();
        let _ = tokio::time::timeout(LAST_RENEWALS, self.renewals.wait()).await;
    }

    fn is_away(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.contact.away().is_some())
    }

    /// This changes when any gateway of the fleet stops or resumes a user, or ends a connection.
    fn changes(&self) -> Option<(String, i64)> {
        let news = self.fleet.as_ref()?.contact.news();
        Some((news.life, news.stop_changes))
    }

    async fn record(&self, kind: Kind, entry: &Entry<'_>, user: Option<&str>) -> Result<()> {
        let action = format!("record the {kind} entry");
        let ledger =
            self.ledger.get().ok_or_else(|| Error::cannot(&action)("no ledger is open"))?;
        let detail = Detail { user, ..Detail::default() };
        let draft = Draft::new(kind, entry, &detail).map_err(Error::cannot(&action))?;
        ledger.append(draft).await.map(drop).map_err(Error::cannot(&action))
    }
}

impl Person {
    pub fn of(owner: &Owner) -> Self {
        Self { tenant: owner.tenant.clone(), user: owner.user.clone().unwrap_or_default() }
    }

    fn owner(&self) -> Owner {
        Owner::new(self.tenant.as_deref(), Some(&self.user))
    }
}
