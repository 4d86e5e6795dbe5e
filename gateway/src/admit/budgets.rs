//! Each tenant's daily budget for a tool: this gateway's own count, and in a fleet the shared one.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use exeat_ledger::{BudgetKey, Reason};
use jiff::{Timestamp, civil::Date, tz::Offset};
use parking_lot::Mutex;

use crate::{
    fleet::{Account, Away, Database, Fleet},
    policy::Tool,
    release::Refusal,
    text,
};

type Counts = BTreeMap<BudgetKey, u64>;

pub(crate) struct Budgets {
    own: Arc<Mutex<Own>>,
    fleet: Option<Arc<Fleet>>,
    /// Held from reading the counts until the database has them, so none arrives after a newer one.
    settling: tokio::sync::Mutex<()>,
    /// What the whole fleet had spent when it was last asked.
    fleet_spent: Mutex<Counts>,
}

struct Own {
    /// With the calls under way.
    spent: Counts,
    /// In a fleet, the shares that are still to be given back.
    unused: Option<Counts>,
}

/// One call of a budget, taken before the call runs so that a race cannot overspend it.
pub(super) struct Reservation {
    own: Arc<Mutex<Own>>,
    key: BudgetKey,
    kept: AtomicBool,
}

impl Budgets {
    pub(super) fn new(spent: Counts, fleet: Option<Arc<Fleet>>) -> Self {
        let own = Own { spent, unused: fleet.is_some().then(Counts::new) };
        let (settling, fleet_spent) = Default::default();
        Self { own: Arc::new(own.into()), fleet, settling, fleet_spent }
    }

    pub(super) fn spent_today(&self) -> Vec<(BudgetKey, u64)> {
        let (today, mut spent) = (day_of(Timestamp::now()), self.fleet_spent.lock().clone());
        for (key, own) in &self.own.lock().spent {
            let count = spent.entry(key.clone()).or_default();
            *count = u64::max(*count, *own);
        }
        spent.into_iter().filter(|(key, _)| key.day == today).collect()
    }

    pub(super) async fn take(
        &self,
        tool: &Tool,
        tenant: Option<&str>,
    ) -> Result<Option<Reservation>, Refusal> {
        let Some(budget) = tool.budget else { return Ok(None) };
        let Some(fleet) = &self.fleet else {
            return self.reserve(tool, tenant, budget, Timestamp::now()).map(Some);
        };
        // If the answer is lost, a share that the database took stays spent.
        match Box::pin(fleet.take_share(tenant, &tool.name, budget)).await? {
            (true, now) => self.reserve(tool, tenant, budget, now).map(Some),
            (false, now) => Err(spent(budget, now)),
        }
    }

    /// Returns to the fleet the shares that calls have not used. If that fails, they stay spent.
    pub async fn give_back(&self) {
        let Some(fleet) = self.fleet.as_ref().filter(|it| it.contact.away().is_none()) else {
            return;
        };
        let settled = fleet.contact.unless_away(self.settle(fleet, &fleet.database, false));
        if let Err(away) = Box::pin(settled).await {
            tracing::warn!(%away, "shares of a budget that were not used may stay spent");
        }
    }

    /// Tells the fleet all that this gateway has spent, which the database may not know.
    pub async fn report(&self, fleet: &Fleet, database: &Database) -> Result<(), Away> {
        self.settle(fleet, database, true).await
    }

    /// For the metrics.
    pub async fn look_at_fleet(&self, fleet: &Fleet) {
        if let Ok(spent) = fleet.spent_today().await {
            *self.fleet_spent.lock() = spent;
        }
    }

    async fn settle(&self, fleet: &Fleet, database: &Database, all: bool) -> Result<(), Away> {
        let _turn = self.settling.lock().await;
        let accounts: Vec<_> = {
            let Own { spent, unused } = &mut *self.own.lock();
            let unused = unused.as_mut().map(std::mem::take).unwrap_or_default();
            let count = |counts: &Counts, key| counts.get(key).copied().unwrap_or_default();
            let account = |key| Account {
                spent: count(spent, key),
                unused: count(&unused, key),
                budget: key.clone(),
            };
            if all { spent.keys() } else { unused.keys() }.map(account).collect()
        };
        fleet.settle(database, &accounts).await
    }

    fn reserve(
        &self,
        tool: &Tool,
        tenant: Option<&str>,
        budget: u64,
        now: Timestamp,
    ) -> Result<Reservation, Refusal> {
        let day = day_of(now);
        let key = BudgetKey { day, tenant: tenant.map(String::from), tool: tool.name.clone() };
        let mut own = self.own.lock();
        // Yesterday stays, in case the clock steps back over midnight.
        while let Some(old) =
            own.spent.first_entry().filter(|old| old.key().day < day.yesterday().unwrap_or(day))
        {
            old.remove();
        }
        let count = own.spent.entry(key.clone()).or_default();
        if *count >= budget {
            return Err(spent(budget, now));
        }
        *count += 1;
        Ok(Reservation { own: self.own.clone(), key, kept: AtomicBool::new(false) })
    }
}

impl Reservation {
    pub fn day(&self) -> Date {
        self.key.day
    }

    pub fn spend(&self) {
        self.kept.store(true, SeqCst);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if *self.kept.get_mut() {
            return;
        }
        let Own { spent, unused } = &mut *self.own.lock();
        if let Some(count) = spent.get_mut(&self.key) {
            *count = count.saturating_sub(1);
            unused.iter_mut().for_each(|unused| *unused.entry(self.key.clone()).or_default() += 1);
        }
    }
}

fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

fn spent(budget: u64, now: Timestamp) -> Refusal {
    let until_midnight =
        Duration::from_secs(86_399 - now.as_second().rem_euclid(86_400).unsigned_abs());
    let limit = format!(
        "This tool's budget of {} a day is spent, and renews at 00:00 UTC",
        text::count(budget as usize, "call")
    );
    Refusal::limit(Reason::BudgetSpent, &limit, until_midnight)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::tests::tool;

    #[test]
    fn a_budget_is_per_tenant_and_utc_day_and_unspent_shares_come_back() {
        let (tool, budgets) = (tool("fields = []"), Budgets::new(Counts::new(), None));
        let reserve =
            |tenant, time: &str| budgets.reserve(&tool, Some(tenant), 1, time.parse().unwrap());
        let held = reserve("north", "2026-03-01T10:00Z").unwrap();
        assert!(reserve("north", "2026-03-01T10:00Z").is_err());
        drop(held);
        reserve("north", "2026-03-01T10:00Z").unwrap().spend();
        let refusal = reserve("north", "2026-03-01T23:59Z").err().unwrap();
        assert_eq!(
            refusal.account(),
            "This tool's budget of 1 call a day is spent, and renews at 00:00 UTC. Retry in 60 s."
        );
        assert!(reserve("south", "2026-03-01T23:59Z").is_ok());
        assert!(reserve("north", "2026-03-02T00:00Z").is_ok());
        assert!(reserve("north", "2026-03-01T23:59Z").is_err());
    }
}
