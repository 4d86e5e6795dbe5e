//! Each tenant's rate and daily budget for a tool.

use std::{
    collections::{BTreeMap, HashMap},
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
    policy::{Policy, Tool},
    rate::{Bucket, Rate},
    release::Refusal,
    text,
};

type Spent = Arc<Mutex<BTreeMap<BudgetKey, u64>>>;
/// A tool, a tenant, and the rate, so that one that a reload changes starts afresh.
type RateKey = (String, Option<String>, Rate);

pub(crate) struct Limits {
    rates: Mutex<HashMap<RateKey, Bucket>>,
    spent: Spent,
}

/// One call of a budget, taken before the call runs so that a race cannot overspend it.
pub(super) struct Reservation {
    spent: Spent,
    key: BudgetKey,
    kept: AtomicBool,
}

impl Limits {
    /// `spent` is the ledger's count.
    pub fn new(spent: BTreeMap<BudgetKey, u64>) -> Self {
        Self { rates: Mutex::default(), spent: Arc::new(Mutex::new(spent)) }
    }

    /// Calls under way count as spent.
    pub fn spent_today(&self) -> Vec<(BudgetKey, u64)> {
        let (today, spent) = (Offset::UTC.to_datetime(Timestamp::now()).date(), self.spent.lock());
        spent.iter().filter(|(key, _)| key.day == today).map(|(key, n)| (key.clone(), *n)).collect()
    }

    /// Forgets the rates that a new policy does not have.
    pub fn follow(&self, policy: &Policy) {
        let rate_of = |tool: &str| policy.tools.get(tool).and_then(|tool| tool.rate);
        self.rates.lock().retain(|(tool, _, rate), _| rate_of(tool) == Some(*rate));
    }

    pub(super) fn budget(
        &self,
        tool: &Tool,
        tenant: Option<&str>,
    ) -> Result<Option<Reservation>, Refusal> {
        tool.budget.map(|budget| self.reserve(tool, tenant, budget, Timestamp::now())).transpose()
    }

    pub(super) fn take_turn(&self, tool: &Tool, tenant: Option<&str>) -> Result<(), Refusal> {
        if let Some(rate) = tool.rate {
            let mut rates = self.rates.lock();
            let bucket = rates
                .entry((tool.name.clone(), tenant.map(String::from), rate))
                .or_insert_with(|| rate.into());
            let limit = |wait| {
                Refusal::limit(
                    Reason::RateLimited,
                    &format!("This tool is limited to {rate}"),
                    wait,
                )
            };
            bucket.take().map_err(limit)?;
        }
        Ok(())
    }

    fn reserve(
        &self,
        tool: &Tool,
        tenant: Option<&str>,
        budget: u64,
        now: Timestamp,
    ) -> Result<Reservation, Refusal> {
        let day = Offset::UTC.to_datetime(now).date();
        let key = BudgetKey { day, tenant: tenant.map(String::from), tool: tool.name.clone() };
        let mut spent = self.spent.lock();
        // Yesterday stays, in case the clock steps back over midnight.
        while let Some(old) =
            spent.first_entry().filter(|old| old.key().day < day.yesterday().unwrap_or(day))
        {
            old.remove();
        }
        let count = spent.entry(key.clone()).or_default();
        if *count >= budget {
            let until_midnight =
                Duration::from_secs(86_399 - now.as_second().rem_euclid(86_400).unsigned_abs());
            let limit = format!(
                "This tool's budget of {} a day is spent, and renews at 00:00 UTC",
                text::count(budget as usize, "call")
            );
            return Err(Refusal::limit(Reason::BudgetSpent, &limit, until_midnight));
        }
        *count += 1;
        Ok(Reservation { spent: self.spent.clone(), key, kept: AtomicBool::new(false) })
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
        if !*self.kept.get_mut()
            && let Some(count) = self.spent.lock().get_mut(&self.key)
        {
            *count = count.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::tests::tool;

    #[test]
    fn a_budget_is_per_tenant_and_utc_day_and_unspent_shares_come_back() {
        let (tool, limits) = (tool("fields = []"), Limits::new(BTreeMap::new()));
        let reserve =
            |tenant, time: &str| limits.reserve(&tool, Some(tenant), 1, time.parse().unwrap());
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
