//! `exeat ledger`: the work, whether the running gateway does it or the command itself.

mod archived;
mod erase;
mod findings;
mod fleet_erasures;
mod fleet_holds;
mod holds;
mod orders;
mod prune;
mod restore;
mod signing;
mod succeed;

use std::sync::Arc;

use exeat_approvals::Requests;
use exeat_base::{Deployment, Error, Result};
use exeat_fleet::Fleet;
use exeat_ledger::{Attribution, Summary, Unrecorded};
use exeat_policy::{Policy, Retention};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub(crate) use self::{erase::Erasure, restore::restore, succeed::succeed};
use super::{Author, api::LEDGER_PATH, keys::offline_fleet, post_or};
use crate::{
    archive::Archive,
    counts::Counts,
    guard::{GuardedLedger, Loan},
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Task {
    RotateKey,
    Mark { tenant: Option<String> },
    Erase { erasure: Erasure, confirmed: bool },
    Prune { confirmed: bool },
    Hold { tenant: Option<String> },
    Release { hold: String },
    ListHolds,
    ListErasures,
    Copy,
    Drop { all: bool },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    pub task: Task,
    pub author: Author,
}

/// What to tell the person who asked.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub text: String,
    /// A note that goes to stderr, since a script wants `text` alone.
    pub aside: Option<String>,
    /// Whether `text` says only what would be done, once it is confirmed.
    pub asks: bool,
    /// What could not be done, beside what was.
    pub shortfall: Option<Error>,
}

/// Looks after an open ledger. Its work blocks, and takes as long as the ledger is large.
pub(crate) struct LedgerAdmin {
    deployment: Deployment,
    guarded: Arc<GuardedLedger>,
    retention: Mutex<Retention>,
    archive: Option<Arc<Archive>>,
    fleet: Option<Arc<Fleet>>,
    approvals: Arc<dyn Requests>,
    runtime: Handle,
    stopping: CancellationToken,
    /// Held while segments are searched or rewritten.
    removing: Mutex<()>,
    /// Held from looking at the ledger's state to signing what depends on it. It is brief, so a
    /// hold need not wait for a search, and stops what the search would have removed.
    signing: Mutex<()>,
}

pub(crate) async fn carry_out(
    deployment: &Deployment,
    task: Task,
    author: Author,
) -> Result<Answer> {
    let author = author.or_login();
    let who = author.clone().of_this_process()?;
    let body = json!(Request { task: task.clone(), author });
    let alone = async |guarded: Arc<GuardedLedger>| {
        let retention = match task {
            Task::Prune { .. } => Policy::load(deployment)?.retention,
            _ => Retention::default(),
        };
        let archive = match task {
            Task::Copy | Task::Drop { .. } => {
                Archive::open(deployment, &Policy::load(deployment)?)?
            }
            Task::Erase { .. } | Task::Prune { .. } => Archive::of(deployment)?,
            // A hold's reason may be in a segment that was dropped.
            Task::ListHolds => Archive::of(deployment).unwrap_or_default(),
            _ => None,
        };
        let fleet = match task {
            Task::RotateKey | Task::Mark { .. } | Task::Copy | Task::Drop { .. } => None,
            _ => offline_fleet(deployment).await?,
        };
        let admin = LedgerAdmin::offline(deployment, guarded.clone(), archive, fleet)?;
        admin.follow(retention);
        let answer = admin.carry_out(task, who).await;
        // This spares the next start from reading these entries. It catches up itself if need be.
        if guarded.state.counts_dir().exists() {
            let _ = Counts::open(deployment, &guarded);
        }
        answer
    };
    let answer = post_or(deployment, LEDGER_PATH, &body, alone).await?;
    serde_json::from_value(answer).map_err(Error::cannot("understand the running gateway"))
}

/// Passes on the holds of a gateway that leaves, and carries out the erasures that it owes.
pub(crate) async fn settle_orders(
    deployment: &Deployment,
    guarded: Arc<GuardedLedger>,
    fleet: Arc<Fleet>,
) -> Result<()> {
    let admin =
        LedgerAdmin::offline(deployment, guarded, Archive::of(deployment)?, Some(fleet.clone()))?;
    admin.work(move |admin| admin.obey_all(&fleet)).await
}

impl LedgerAdmin {
    pub fn new(
        deployment: &Deployment,
        guarded: Arc<GuardedLedger>,
        archive: Option<Arc<Archive>>,
        fleet: Option<Arc<Fleet>>,
        approvals: Arc<dyn Requests>,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            deployment: Archive::behind(deployment, archive.as_deref()),
            guarded,
            retention: Mutex::default(),
            archive,
            fleet,
            approvals,
            runtime: Handle::current(),
            stopping,
            removing: Mutex::default(),
            signing: Mutex::default(),
        })
    }

    /// Makes one for a command, when no gateway runs.
    fn offline(
        deployment: &Deployment,
        guarded: Arc<GuardedLedger>,
        archive: Option<Arc<Archive>>,
        fleet: Option<Arc<Fleet>>,
    ) -> Result<Arc<Self>> {
        let own: Arc<dyn Requests> = guarded.lone_requests(deployment, fleet.is_some())?;
        let (approvals, never) = (fleet.clone().map_or(own, |it| it), CancellationToken::new());
        Ok(Self::new(deployment, guarded, archive, fleet, approvals, never))
    }

    /// Takes a policy's retention. A search that is under way ends by the old one.
    pub fn follow(&self, retention: Retention) {
        *self.retention.lock() = retention;
    }

    /// Finishes removals that were interrupted, or undone by a restore.
    pub async fn catch_up(self: &Arc<Self>) {
        let done = self.work(|admin| {
            let _removing = admin.removing.lock();
            admin.settle().map(drop)
        });
        self.log_failure(done.await, "an erasure or pruning cannot be finished");
    }

    /// Finishes removals, applies retention and drops old segments. A running gateway calls it hourly.
    pub async fn tend(self: &Arc<Self>) {
        self.catch_up().await;
        self.log_failure(self.work(Self::apply_retention).await, "retention cannot be applied");
        self.log_failure(self.work(Self::apply_keep_local).await, "old segments cannot be dropped");
    }

    /// Waits until no file is being changed. Cancel `stopping` first, and give up the ledger
    /// afterwards.
    pub async fn finish(self: &Arc<Self>) {
        let idle = self.work(|admin| {
            let _both = (admin.removing.lock(), admin.signing.lock());
            Ok(())
        });
        let _ = idle.await;
    }

    pub(super) async fn carry_out(self: &Arc<Self>, task: Task, who: Attribution) -> Result<Value> {
        let _room = self.guarded.reserve.lend().await;
        let answer = self.work(move |admin| match task {
            Task::RotateKey => admin.rotate_key(),
            Task::Mark { tenant } => admin.mark(tenant.as_deref()),
            Task::Erase { erasure, confirmed } => {
                admin.erase(&Erasure { who, ..erasure }, confirmed)
            }
            Task::Prune { confirmed } => admin.prune(confirmed, &who),
            Task::Hold { tenant } => admin.hold(tenant.as_deref(), &who),
            Task::Release { hold } => admin.release(hold.trim(), &who),
            Task::ListHolds => admin.list_holds(),
            Task::ListErasures => admin.list_erasures(),
            Task::Copy => admin.copy_to_archive(),
            Task::Drop { all } => admin.drop_now(all),
        });
        answer.await.map(|answer| json!(answer))
    }

    async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let admin = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&admin)).await;
        done.map_err(Error::cannot("carry out the request")).flatten()
    }

    fn log_failure(&self, done: Result<()>, what: &str) {
        if let Some(error) = done.err().filter(|_| !self.stopping.is_cancelled()) {
            tracing::error!(%error, "{what}");
        }
    }

    /// Work by the clock asks only once it has something to remove, since whatever else is filling
    /// the disk can take the room while it is lent.
    fn room(&self) -> Loan {
        self.runtime.block_on(self.guarded.reserve.lend())
    }

    fn summary(&self) -> Result<Summary> {
        if self.stopping.is_cancelled() {
            return Err(orders::explain(exeat_ledger::Error::Stopped));
        }
        self.wait_for(self.guarded.ledger.summary())
    }

    fn wait_for<T>(&self, writer: impl Future<Output = Result<T, Unrecorded>>) -> Result<T> {
        Ok(self.runtime.block_on(writer)?)
    }
}

impl Answer {
    fn fall_short(&mut self, error: Error) {
        self.shortfall = Some(match self.shortfall.take() {
            Some(first) => Error::new(format!("{first}\nerror: {error}")),
            None => error,
        });
    }
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}
