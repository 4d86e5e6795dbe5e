//! The [`Coordinator`] of a gateway in a fleet.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use exeat_base::{Result, rate::Rate};
use exeat_core::{BudgetCounts, Coordinator, Limited, Refusal, Reservation, approval::Approvals};
use exeat_ledger::BudgetKey;
use exeat_policy::Policy;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use crate::{
    Away, Database, Fleet, SeenSubjects,
    budgets::{Account, uncounted},
    keys::last_uses,
    queues::TenantQueues,
    report_subjects,
};

/// How many budgets one statement reports.
const PAGE: usize = 1_000;

pub struct FleetCoordinator {
    pub fleet: Arc<Fleet>,
    counts: Arc<FleetCounts>,
    seen: Arc<dyn SeenSubjects>,
    /// A count is read and sent to the database in its tenant's turn, so none arrives after a newer
    /// one. A report is of every tenant, and takes `reporting` for itself.
    turns: TenantQueues,
    reporting: RwLock<()>,
    /// The most that tenants had spent in the whole fleet when it was last asked.
    spent_in_all: Mutex<BTreeMap<BudgetKey, u64>>,
}

/// This gateway's own counts, and by tenant the shares that are still to be given back to the fleet.
struct FleetCounts {
    own: Arc<dyn BudgetCounts>,
    unused: Mutex<HashMap<Option<String>, BTreeMap<BudgetKey, u64>>>,
}

#[async_trait]
impl Coordinator for FleetCoordinator {
    async fn take_turn(&self, limited: Limited<'_>, rate: Rate) -> Result<(), Duration> {
        self.fleet.take_turn(limited, rate).await
    }

    /// If the database's answer is lost, a share that it took stays spent.
    async fn reserve(
        &self,
        tool: &str,
        tenant: Option<&str>,
        budget: u64,
    ) -> Result<Reservation, Refusal> {
        match self.fleet.take_share(tenant, tool, budget).await? {
            (true, now) => Reservation::take(self.counts.clone(), tool, tenant, budget, now),
            (false, now) => Err(Reservation::none_left(budget, now)),
        }
    }

    /// If this fails, the shares stay spent.
    async fn return_unspent(&self, tenant: Option<&str>) {
        let fleet = &self.fleet;
        if fleet.contact.away().is_some() {
            return;
        }
        let settled = fleet.contact.unless_away(async {
            let _turn = (self.turns.enter(tenant).await?, self.reporting.read().await);
            let unused = self.counts.unused.lock().remove(&tenant.map(String::from));
            let account = |(budget, unused)| {
                Ok(Account {
                    spent: self.counts.spent(&budget).map_err(uncounted)?,
                    unused,
                    budget,
                })
            };
            let accounts: Result<Vec<_>, Away> =
                unused.into_iter().flatten().map(account).collect();
            fleet.settle(&fleet.database, &accounts?).await
        });
        if let Err(away) = settled.await {
            tracing::warn!(%away, "shares of a budget that were not used may stay spent");
        }
    }

    fn spent_in_all(&self) -> Vec<(BudgetKey, u64)> {
        self.spent_in_all.lock().clone().into_iter().collect()
    }

    async fn last_uses_in_all(&self) -> Result<Vec<(String, Timestamp)>> {
        let Fleet { contact, database, .. } = &*self.fleet;
        contact.next_round().await?;
        Ok(contact.unless_away(last_uses(database)).await?)
    }

    fn approvals(&self) -> Arc<dyn Approvals> {
        self.fleet.clone()
    }

    async fn learn_new_keys(&self) -> Result<(), Refusal> {
        Ok(self.fleet.contact.next_round().await?)
    }

    fn check_keys_are_current(&self) -> Result<(), Refusal> {
        self.fleet.contact.cut_off().map_or(Ok(()), |away| Err(away.into()))
    }

    /// A rate's name holds its count, so an old one goes unused and is swept away.
    fn follow(&self, _: &Policy) {}
}

impl FleetCoordinator {
    pub fn new(fleet: Arc<Fleet>, own: Arc<impl BudgetCounts + SeenSubjects + 'static>) -> Self {
        let (unused, reporting, spent_in_all) = Default::default();
        let counts = Arc::new(FleetCounts { own: own.clone(), unused });
        Self { fleet, counts, seen: own, turns: TenantQueues::new(1, 1), reporting, spent_in_all }
    }

    /// Tells the fleet all that this gateway has spent, which the database may not know.
    pub async fn report(&self, database: &Database) -> Result<(), Away> {
        if self.fleet.is_in_new_life(database).await? {
            report_subjects(database, self.fleet.origin(), &*self.seen).await?;
        }
        let (_alone, mut last) = (self.reporting.write().await, None);
        loop {
            let page = self.counts.page(last.as_ref(), PAGE).map_err(uncounted)?;
            let account = |(budget, spent): (BudgetKey, _)| {
                let mut unused = self.counts.unused.lock();
                let unused = unused.get_mut(&budget.tenant).and_then(|it| it.remove(&budget));
                Account { budget, spent, unused: unused.unwrap_or_default() }
            };
            let mut accounts: Vec<_> = page.into_iter().map(account).collect();
            self.fleet.settle(database, &accounts).await?;
            let Some(account) = accounts.pop() else { return Ok(()) };
            last = Some(account.budget);
        }
    }

    /// Gives back what could not be given back at once, and reads the fleet's counts for the metrics.
    pub async fn catch_up(&self, tenants_a_tool: usize) {
        let tenants: Vec<_> = self.counts.unused.lock().keys().cloned().collect();
        for tenant in tenants {
            self.return_unspent(tenant.as_deref()).await;
        }
        if let Ok(spent) = self.fleet.spent_today(tenants_a_tool).await {
            *self.spent_in_all.lock() = spent;
        }
    }
}

impl BudgetCounts for FleetCounts {
    fn reserve(&self, key: &BudgetKey, budget: u64) -> Result<bool> {
        self.own.reserve(key, budget)
    }

    fn give_back(&self, key: &BudgetKey) {
        self.own.give_back(key);
        let mut unused = self.unused.lock();
        *unused.entry(key.tenant.clone()).or_default().entry(key.clone()).or_default() += 1;
    }

    fn spent(&self, key: &BudgetKey) -> Result<u64> {
        self.own.spent(key)
    }

    fn page(&self, last: Option<&BudgetKey>, most: usize) -> Result<Vec<(BudgetKey, u64)>> {
        self.own.page(last, most)
    }
}
