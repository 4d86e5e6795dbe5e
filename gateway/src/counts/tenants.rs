//! The limits on tenants: how many a ledger may have, and how many new ones a key may bring in a day.
//!
//! A tenant with an entry stays in the ledger for good, since every segment's first entry lists it.

use std::{collections::HashMap, sync::Arc};

use exeat_base::{
    Deployment, Error, Result,
    days::{day_of, until_midnight},
};
use exeat_core::{Refusal, message};
use exeat_ledger::{Ledger, Reason};
use exeat_policy::{Policy, Server};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::Counts;
use crate::guard::GuardedLedger;

/// A tenant, and the id of the key that brings it in. There is none if it comes by minting.
type Newcomer = (String, Option<String>);

pub(crate) struct Tenants {
    ledger: Arc<Ledger>,
    counts: Arc<Counts>,
    /// The tenants that have no entry yet, each with the number of its requests under way.
    arriving: Arc<Mutex<HashMap<Newcomer, usize>>>,
}

/// Room for a tenant that has no entry yet. It is free again if the request ends without one.
pub(crate) struct Arrival {
    arriving: Arc<Mutex<HashMap<Newcomer, usize>>>,
    newcomer: Newcomer,
}

#[derive(Clone)]
pub(crate) struct NoRoom {
    tenant: String,
    limit: Limit,
}

#[derive(Clone, Copy)]
enum Limit {
    InAll(usize),
    ADay(u64),
}

impl Tenants {
    pub fn new(ledger: Arc<Ledger>, counts: Arc<Counts>) -> Self {
        Self { ledger, counts, arriving: Arc::default() }
    }

    /// Checks the limits for a key that is minted while no gateway runs.
    pub fn check_offline(
        deployment: &Deployment,
        guarded: &GuardedLedger,
        tenant: &str,
    ) -> Result<()> {
        let limits = Policy::load(deployment)?.server;
        // The counts are not opened for a ledger with too few tenants to have reached either limit.
        let has_room = guarded.ledger.with_tenants(|known| {
            known.contains(tenant)
                || (known.len() as u64) < limits.new_tenants.min(limits.max_tenants as u64)
        });
        if !has_room {
            let tenants = Self::new(guarded.ledger.clone(), Counts::open(deployment, guarded)?);
            tenants.admit(Some(tenant), None, &limits)?;
        }
        Ok(())
    }

    /// Makes room for a tenant that is new. The caller must keep the arrival until the entry is
    /// written. `key_id` is `None` for minting.
    pub fn admit(
        &self,
        tenant: Option<&str>,
        key_id: Option<&str>,
        limits: &Server,
    ) -> Result<Option<Arrival>, NoRoom> {
        let Some(tenant) = tenant else { return Ok(None) };
        self.ledger.with_tenants(|known| {
            if known.contains(tenant) {
                return Ok(None);
            }
            let newcomer = (tenant.to_owned(), key_id.map(String::from));
            let brought = self.counts.new_tenants(day_of(Timestamp::now()), key_id);
            let reached = |in_all: usize, of_key: usize| {
                if known.len() + in_all >= limits.max_tenants {
                    return Some(Limit::InAll(limits.max_tenants));
                }
                (brought + of_key as u64 >= limits.new_tenants)
                    .then_some(Limit::ADay(limits.new_tenants))
            };
            let mut arriving = self.arriving.lock();
            // The arrivals are counted one by one only if it matters.
            let limit = reached(0, 0).or_else(|| {
                reached(arriving.len(), arriving.len())?;
                let others = arriving.keys().filter(|it| it.0 != tenant && !known.contains(&it.0));
                reached(others.clone().count(), others.filter(|it| it.1 == newcomer.1).count())
            });
            if let Some(limit) = limit {
                return Err(NoRoom { tenant: newcomer.0, limit });
            }
            *arriving.entry(newcomer.clone()).or_default() += 1;
            Ok(Some(Arrival { arriving: self.arriving.clone(), newcomer }))
        })
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let mut arriving = self.arriving.lock();
        match arriving.get_mut(&self.newcomer) {
            Some(requests @ 2..) => *requests -= 1,
            _ => drop(arriving.remove(&self.newcomer)),
        }
    }
}

impl From<NoRoom> for Refusal {
    /// The tenant's name is only in the entry's detail, and the model is not told it.
    fn from(NoRoom { tenant, limit }: NoRoom) -> Self {
        let refusal = match limit {
            Limit::InAll(most) => Self::saying(
                Reason::TenantLimit,
                message!(
                    "This tenant is new, and the gateway has reached its limit of {} tenants (max_tenants). Nothing was done. Tell the user that the operator must look at it.",
                    most
                ),
            ),
            Limit::ADay(most) => Self::limit(
                Reason::TenantLimit,
                message!(
                    "This tenant is new, and this key has reached its limit of {} new tenants a day (new_tenants), which renews at 00:00 UTC",
                    most
                ),
                until_midnight(Timestamp::now()),
            ),
        };
        let cause = format!("tenant {tenant}: {}", refusal.account());
        refusal.because(cause)
    }
}

impl From<NoRoom> for Error {
    fn from(NoRoom { tenant, limit }: NoRoom) -> Self {
        match limit {
            Limit::InAll(most) => Self::new(format!(
                "tenant {tenant} is new, and the ledger has reached its limit of {most} tenants"
            ))
            .help("raise max_tenants under [server], or start a ledger with no tenants: `exeat ledger succeed --force`"),
            Limit::ADay(most) => Self::new(format!(
                "tenant {tenant} is new, and minting has reached its limit of {most} new tenants a day"
            ))
            .help("raise new_tenants under [server], or wait until 00:00 UTC"),
        }
    }
}
