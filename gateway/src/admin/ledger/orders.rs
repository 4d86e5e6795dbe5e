//! Signing erasures and prunings, and carrying them out.

use std::collections::BTreeSet;

use exeat_base::{Error, Result};
use exeat_ledger::{
    Fault, Holds,
    forget::{Lineage, Plan},
};

use super::{LedgerAdmin, restore::discard_staged, signing::known_tenant};

impl LedgerAdmin {
    /// Carries out every removal that is ordered, and returns the faults of the retired files that
    /// it had to leave. The caller must hold `removing`.
    pub(super) fn settle(&self) -> Result<Vec<Fault>> {
        let (last, volumes) = (self.summary()?.last_removal, self.deployment.volumes()?);
        if last.is_none() && volumes.len() == 1 {
            return Ok(Vec::new());
        }
        volumes.iter().try_for_each(discard_staged)?;
        if self.guarded.state.journal()?.is_settled(&volumes, last) {
            return Ok(Vec::new());
        }
        let _room = self.room();
        // A ledger without the order then shows as cut, before it could show as tampered with.
        self.guarded.save()?;
        self.with_lineage(|lineage| lineage.settle(last).map_err(explain))
    }

    /// Runs `work` on the present ledger and those before it.
    pub(super) fn with_lineage<T>(
        &self,
        work: impl FnOnce(&mut Lineage<'_>) -> Result<T>,
    ) -> Result<T> {
        let (volumes, stop) = (self.deployment.volumes()?, || self.stopping.is_cancelled());
        work(&mut Lineage::open(&volumes, self.guarded.state.journal()?, &stop).map_err(explain)?)
    }

    /// Fails unless a ledger or the fleet knows the tenant. `present` are the open ledger's tenants.
    pub(super) fn check_tenant(
        &self,
        tenant: Option<&str>,
        present: &BTreeSet<String>,
    ) -> Result<()> {
        let Some(tenant) = tenant.filter(|tenant| !present.contains(*tenant)) else {
            return Ok(());
        };
        let earlier = self.with_lineage(|lineage| lineage.earlier_tenants().map_err(explain))?;
        known_tenant(tenant, present.iter().chain(&earlier).chain(&self.fleet_tenants()?))
    }

    pub(super) fn fleet_tenants(&self) -> Result<Vec<String>> {
        let tenants = self.fleet.as_ref().map(|fleet| self.runtime.block_on(fleet.tenants()));
        Ok(tenants.transpose()?.unwrap_or_default())
    }

    /// Signs a plan's orders and returns the last one's `seq`. It fails if a hold is not among `holds`.
    pub(super) fn sign(&self, plan: Plan, holds: &Holds) -> Result<Option<u64>> {
        let signing = self.signing.lock();
        if self.sync_holds(&signing)?.holds.keys().any(|hold| !holds.contains_key(hold)) {
            return Err(Error::new("a hold was placed meanwhile, so nothing was removed")
                .help("`exeat ledger hold --list` shows it"));
        }
        let mut last = None;
        for batch in plan.into_batches() {
            last = self.wait_for(self.guarded.ledger.open_segment(batch))?.last_removal;
        }
        Ok(last)
    }

    /// Carries out a removal as [`Self::settle`] does, right after entry `order` was signed.
    pub(super) fn obey(&self, order: u64) -> Result<Vec<Fault>> {
        self.send_order();
        self.settle().map_err(|error| {
            error.help(format!("entry {order} orders the removal, but it is not finished. The gateway goes on with it when it starts and each hour; so does repeating this command"))
        })
    }
}

pub(super) fn explain(error: exeat_ledger::Error) -> Error {
    match error {
        exeat_ledger::Error::Stopped => Error::new("the gateway is stopping").help("repeat the command"),
        exeat_ledger::Error::Broken(_) => Error::new(format!("the ledger is not intact: {error}")).help(
            "nothing is removed from a file that does not verify. Restore it from a good copy; if there is none, run `exeat ledger succeed`",
        ),
        error => error.into(),
    }
}

/// Returns the error that lists the damaged files of retired ledgers, if there are any.
pub(super) fn left_alone(mut faults: Vec<Fault>) -> Option<Error> {
    faults.sort_by(|a, b| a.file.cmp(&b.file));
    faults.dedup_by(|a, b| a.file == b.file);
    let listed: String = faults.iter().map(|fault| format!("\n  {fault}")).collect();
    (!faults.is_empty()).then(|| {
        Error::new(format!(
            "these files of an earlier ledger do not verify, so they were left as they are:{listed}"
        ))
        .help("restore them from a good copy and repeat this command, or delete them")
    })
}

pub(super) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
