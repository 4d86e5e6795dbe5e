//! Copies the ledger to an object store, off the call path. `exeat_archive` does the copying.

mod archiving;
mod lag;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_archive::{Copier, Reach, Store, Stored};
use exeat_base::{Deployment, Error, Result};
use exeat_ledger::{Ledger, LedgerStore};
use exeat_policy::Policy;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub(crate) use self::{archiving::Archiving, lag::Lag};

/// How long one user of the copier keeps it from another, a step more or less.
const TURN: Duration = Duration::from_secs(2);

pub(crate) struct Archive {
    pub settings: Arc<exeat_policy::Archive>,
    /// The present ledger's copy.
    pub stored: Stored,
    pub lag: Arc<Lag>,
    store: Store,
    ledgers: Vec<LedgerStore>,
    pub copier: Mutex<Copier>,
    runtime: Handle,
}

impl Archive {
    /// Sets up the policy's archive, if it has one. It sends no request.
    pub fn open(deployment: &Deployment, policy: &Policy) -> Result<Option<Arc<Self>>> {
        let Some(settings) = policy.archive.clone() else { return Ok(None) };
        let store = Store::new(settings.access().map_err(|problem| policy.report(problem.into()))?);
        let present = deployment.volume()?;
        let stored = Stored::new(&store, &settings.url, &settings.details, present.key.origin());
        let retired = deployment.retired_ledgers()?;
        let ledgers = retired.iter().chain([&present]);
        let ledgers = ledgers
            .map(|it| LedgerStore::archived(&*it.dir, stored.sibling(it.key.origin())))
            .collect();
        let copier = Copier::new(present, retired, &stored);
        let (lag, runtime) = (Arc::new(Lag::new(copier.progress.clone())), Handle::current());
        let copier = copier.into();
        Ok(Some(Arc::new(Self { settings, stored, lag, store, ledgers, copier, runtime })))
    }

    /// Opens the archive for a command that needs no sound policy unless the ledger has a copy.
    pub fn of(deployment: &Deployment) -> Result<Option<Arc<Self>>> {
        match Policy::load(deployment) {
            Err(_) if copies(deployment)?.is_empty() => Ok(None),
            policy => Self::open(deployment, &policy?),
        }
    }

    /// Returns the same deployment, whose dropped segments are read from `archive` if there is one.
    pub fn behind(deployment: &Deployment, archive: Option<&Self>) -> Deployment {
        let archived = archive.map(|archive| archive.ledgers.clone()).unwrap_or_default();
        Deployment { archived, ..deployment.clone() }
    }

    /// Copies all that is sealed, and carries out the orders in it. Returns `false` if that takes longer
    /// than `patience`. It blocks.
    pub fn flush(&self, ledger: &Ledger, patience: Duration) -> Result<bool> {
        let started = Instant::now();
        while !self.take_turn(ledger)? {
            if started.elapsed() >= patience {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What is wrong with the copies of retired ledgers.
    pub fn amiss(&self) -> Vec<String> {
        self.copier.lock().amiss().map(ToString::to_string).collect()
    }

    fn take_turn(&self, ledger: &Ledger) -> Result<bool, exeat_archive::Error> {
        let mut copier = self.copier.lock();
        let reach = || {
            // A ledger that is closed or failing signs no more orders.
            let summary = self.runtime.block_on(ledger.summary()).ok();
            let last_removal = self.lag.note_removal(summary.and_then(|it| it.last_removal));
            let size = ledger.checkpoint().size();
            self.lag.note_size(size);
            Reach { size, last_removal }
        };
        let done = copier.catch_up(reach, Instant::now() + TURN);
        self.lag.note_outcome(done.is_ok());
        done
    }
}

/// Where the deployment's ledgers have been copied to, whatever the policy says now.
pub(crate) fn copies(deployment: &Deployment) -> Result<Vec<String>> {
    let retired = deployment.retired_ledgers()?.into_iter().map(|volume| volume.dir);
    Ok(retired.chain([deployment.store()]).filter_map(|dir| dir.archive_address()).collect())
}

pub(crate) fn not_configured() -> Error {
    Error::new("the policy has no [archive]")
        .help("add one, and restart the gateway if it is running")
}
