//! Holds, which stop retention and erasure for one tenant or for all.

use exeat_ledger::{Draft, Holds, Reader, Start, TooLarge};

use super::{Answer, Steward};
use crate::{
    error::{Error, Result},
    text::spelled_out,
};

impl Steward {
    pub(super) fn hold(&self, tenant: Option<&str>, reason: Option<&str>) -> Result<Answer> {
        self.check_tenant(tenant, &self.summary()?.tenants)?;
        let _signing = self.signing.lock();
        let seq = self.record_hold(Draft::hold(tenant, reason))?;
        let hold = describe(seq, tenant);
        Ok(format!("Placed {hold}. Nothing under it is erased or pruned until `exeat ledger hold --release {seq}`.").into())
    }

    pub(super) fn release(&self, hold: u64, reason: Option<&str>) -> Result<Answer> {
        let _signing = self.signing.lock();
        let tenant = self.summary()?.holds.remove(&hold).ok_or_else(|| {
            Error::new(format!("there is no open hold {hold}"))
                .help("`exeat ledger hold --list` shows them")
        })?;
        let seq = self.record_hold(Draft::release(hold, tenant.as_deref(), reason))?;
        Ok(format!("Released {}, in entry {seq}.", describe(hold, tenant.as_deref())).into())
    }

    pub(super) fn list_holds(&self) -> Result<Answer> {
        let listed = |(seq, tenant): (u64, Option<String>)| {
            let about =
                self.time_and_reason(seq).unwrap_or_else(|| ", whose entry cannot be read".into());
            describe(seq, tenant.as_deref()) + &about
        };
        let lines: Vec<_> = self.summary()?.holds.into_iter().map(listed).collect();
        Ok(if lines.is_empty() { "There is no open hold.".into() } else { lines.join("\n") }.into())
    }

    fn record_hold(&self, draft: Result<Draft, TooLarge>) -> Result<u64> {
        let draft = draft.map_err(Error::cannot("record the hold"))?;
        let seq = self.wait_for(self.guarded.ledger.append(draft))?.seq();
        let holds = self.wait_for(self.guarded.ledger.summary())?.holds;
        self.guarded
            .save()
            .and_then(|()| self.guarded.state.save_holds(&holds))
            .map_err(|error| error.help(format!("entry {seq} is in force all the same")))?;
        Ok(seq)
    }

    fn time_and_reason(&self, hold: u64) -> Option<String> {
        let volume = self.deployment.volume().ok()?;
        let mut reader = Reader::open(&volume.dir, &[volume.key], Start::Entry(hold)).ok()?;
        loop {
            let batch = reader.next_batch().ok()??;
            let Some(record) = batch.records().find(|record| record.seq == hold) else { continue };
            let note = batch.hold_notes().find(|(seq, _)| *seq == hold);
            let reason = note.map(|(_, note)| format!(": {}", spelled_out(&note)));
            let since = record.time()?.strftime("%F %T UTC");
            return Some(format!(", since {since}{}", reason.unwrap_or_default()));
        }
    }
}

/// Without a tenant, only a hold on the whole ledger counts.
pub(super) fn refuse_under(holds: &Holds, tenant: Option<&str>) -> Result<()> {
    let Some((seq, own)) = holds.iter().find(|(_, own)| own.is_none() || own.as_deref() == tenant)
    else {
        return Ok(());
    };
    Err(Error::new(format!("nothing can be removed under {}", describe(*seq, own.as_deref())))
        .help(format!("`exeat ledger hold --list` says why it was placed, and `exeat ledger hold --release {seq}` ends it")))
}

pub(super) fn describe(seq: u64, tenant: Option<&str>) -> String {
    let what = tenant.map_or("the whole ledger".into(), |tenant| format!("tenant {tenant}"));
    format!("hold {seq} on {what}")
}
