//! Daily budgets. Each share is taken in the database before its call runs.

use std::collections::{BTreeMap, HashMap, VecDeque};

use exeat_base::Error;
use exeat_ledger::BudgetKey;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_postgres::Row;

use super::{Away, Database, Fleet, Params, only_row};

/// What this gateway has spent of one budget.
pub(crate) struct Account {
    pub budget: BudgetKey,
    /// The calls spent by this gateway's own count, which the database's must never be below.
    pub spent: u64,
    /// Shares that it took and has not used, which the database still counts.
    pub unused: u64,
}

/// Whether a share was left, and the time by the database's clock, which says of which day.
type Share = (bool, Timestamp);
/// A tenant, a tool and its budget.
type Wanted = (Option<String>, String, u64);
type Waiter = oneshot::Sender<Result<Share, Away>>;

/// The calls that wait for a share of each budget. The first takes the shares of all.
#[derive(Default)]
pub(crate) struct ShareQueues(Mutex<HashMap<Wanted, Vec<Waiter>>>);

/// The duty of a queue's first call. If it is dropped undone, the others are told.
struct Leader<'a>(&'a ShareQueues, Option<Wanted>);

impl Leader<'_> {
    /// Closes the queue, so that later calls start another.
    fn waiters(&mut self) -> Vec<Waiter> {
        self.1.take().and_then(|wanted| self.0.0.lock().remove(&wanted)).unwrap_or_default()
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        self.waiters();
    }
}

impl Fleet {
    /// Calls that wait together share one statement, since each would wait for the row's lock and
    /// for a commit of its own.
    pub(crate) async fn take_share(
        &self,
        tenant: Option<&str>,
        tool: &str,
        budget: u64,
    ) -> Result<Share, Away> {
        let (wanted, (waiter, share)) =
            ((tenant.map(String::from), tool.to_owned(), budget), oneshot::channel());
        let leader = {
            let mut queues = self.share_queues.0.lock();
            let queue = queues.entry(wanted.clone()).or_default();
            queue.push(waiter);
            (queue.len() == 1).then(|| Leader(&self.share_queues, Some(wanted)))
        };
        if let Some(mut leader) = leader {
            let mut waiters = VecDeque::new();
            let serving = async {
                waiters = leader.waiters().into();
                let mut count = waiters.len();
                while !waiters.is_empty() {
                    let (is_left, now) = self.take_shares(tenant, tool, budget, count).await?;
                    // The budget's last shares go one at a time, and then the rest are refused.
                    let served = match (is_left, count) {
                        (true, _) => count,
                        (false, 1) => waiters.len(),
                        (false, _) => 0,
                    };
                    waiters.drain(..served).for_each(|it| drop(it.send(Ok((is_left, now)))));
                    count = 1;
                }
                Ok(())
            };
            if let Err(away) = self.in_turn(tenant, serving).await {
                let unserved = waiters.into_iter().chain(leader.waiters());
                unserved.for_each(|waiter| drop(waiter.send(Err(away.clone()))));
            }
        }
        share.await.unwrap_or_else(|_| Err(Away("the request for a share was given up".into())))
    }

    /// Takes all of `count` shares, or none.
    ///
    /// In a new life of the database, none is taken until the gateways of the last have reported
    /// what they spent, or have had 5 s for it. A budget that is spent is only read, so refusals
    /// do not queue for its row's lock.
    async fn take_shares(
        &self,
        tenant: Option<&str>,
        tool: &str,
        budget: u64,
        count: usize,
    ) -> Result<Share, Away> {
        let take = "
            WITH fleet AS (
                SELECT coalesce(bool_or(origin = $1 AND life = current) AND (
                    bool_and(life = current)
                    OR min(reported) FILTER (WHERE life = current) < now() - interval '5 seconds'
                ), false) AS has_reported
                FROM exeat.gateways, exeat.life() AS current WHERE departed IS NULL
            ), taken AS (
                INSERT INTO exeat.budgets AS kept
                SELECT (now() AT TIME ZONE 'UTC')::date, $3, $4, jsonb_build_object($2::text, $6::bigint)
                FROM fleet WHERE has_reported AND $6::bigint <= $5::bigint AND NOT EXISTS (
                    SELECT FROM exeat.budgets
                    WHERE (day, tenant, tool) = ((now() AT TIME ZONE 'UTC')::date, $3::text, $4::text)
                      AND (SELECT sum(value::bigint) FROM jsonb_each_text(spent)) > $5::bigint - $6::bigint
                )
                ON CONFLICT (day, tenant, tool) DO UPDATE
                SET spent = kept.spent || jsonb_build_object($2, coalesce((kept.spent ->> $2)::bigint, 0) + $6::bigint)
                WHERE (SELECT sum(value::bigint) FROM jsonb_each_text(kept.spent)) <= $5::bigint - $6::bigint
                RETURNING 1
            )
            SELECT has_reported, EXISTS (SELECT FROM taken), now() FROM fleet";
        let (spender, name) = (&self.membership.spender, tenant.unwrap_or_default());
        let params: Params<'_> =
            &[&self.origin(), spender, &name, &tool, &whole(budget), &whole(count as u64)];
        let row = only_row(self.database.query(take, params).await?)?;
        if !row.try_get::<_, bool>(0)? {
            return Err(Away(
                "it has restarted, and waits for what the gateways have spent".into(),
            ));
        }
        Ok((row.try_get(1)?, row.try_get(2)?))
    }

    /// Returns what all gateways have spent today, for each tool's tenants that have spent most.
    pub(crate) async fn spent_today(
        &self,
        tenants_a_tool: usize,
    ) -> Result<BTreeMap<BudgetKey, u64>, Away> {
        let read = "
            SELECT day, nullif(tenant, ''), tool, calls FROM (
                SELECT day, tenant, tool, calls, row_number() OVER (PARTITION BY tool ORDER BY calls DESC) AS rank
                FROM exeat.budgets, LATERAL (SELECT sum(value::bigint)::bigint AS calls FROM jsonb_each_text(spent)) AS total
                WHERE day = (now() AT TIME ZONE 'UTC')::date
            ) AS ranked WHERE rank <= $1";
        let count = |row: &Row| {
            let budget =
                BudgetKey { day: row.try_get(0)?, tenant: row.try_get(1)?, tool: row.try_get(2)? };
            Ok((budget, row.try_get::<_, i64>(3)?.unsigned_abs()))
        };
        self.query(read, &[&whole(tenants_a_tool as u64)]).await?.iter().map(count).collect()
    }

    /// Never repeat it after a failure: it may have given the unused shares back. `accounts` are in
    /// the order of their budgets, so that two gateways do not wait for each other's rows.
    pub(crate) async fn settle(
        &self,
        database: &Database,
        accounts: &[Account],
    ) -> Result<(), Away> {
        let settle = "
            WITH own AS (
                SELECT day::date, tenant, tool, count, unused, place
                FROM unnest($3::text[], $4::text[], $5::text[], $6::bigint[], $7::bigint[])
                     WITH ORDINALITY AS given (day, tenant, tool, count, unused, place)
                WHERE $1 = (SELECT id FROM exeat.fleet)
            )
            INSERT INTO exeat.budgets AS kept
            SELECT day, tenant, tool, jsonb_build_object($2::text, count) FROM own ORDER BY place
            ON CONFLICT (day, tenant, tool) DO UPDATE SET spent = kept.spent || (
                SELECT jsonb_build_object($2, greatest((kept.spent ->> $2)::bigint - unused, count))
                FROM own WHERE (day, tenant, tool) = (kept.day, kept.tenant, kept.tool)
            )";
        if accounts.is_empty() {
            return Ok(());
        }
        let budgets = accounts.iter().map(|account| &account.budget);
        let days: Vec<_> = budgets.clone().map(|it| it.day.to_string()).collect();
        let tenants: Vec<_> =
            budgets.clone().map(|it| it.tenant.as_deref().unwrap_or_default()).collect();
        let tools: Vec<_> = budgets.map(|it| &it.tool).collect();
        let (spent, unused): (Vec<_>, Vec<_>) =
            accounts.iter().map(|it| (whole(it.spent), whole(it.unused))).unzip();
        let (fleet, spender) = (&self.membership.fleet, &self.membership.spender);
        let params: Params<'_> = &[fleet, spender, &days, &tenants, &tools, &spent, &unused];
        database.query(settle, params).await.map(drop)
    }
}

pub(crate) fn uncounted(error: Error) -> Away {
    Away(format!("this gateway cannot tell it what was spent, since {error}"))
}

fn whole(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
