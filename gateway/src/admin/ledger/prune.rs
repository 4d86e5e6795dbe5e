//! Applying the policy's retention, when a person asks and by the clock.

use exeat_base::{Error, Result};
use exeat_ledger::{
    Attribution, Fault, Holds,
    forget::{Clock, Due, LEAP_DAYS, Limits},
};
use exeat_policy::Retention;
use jiff::Timestamp;

use super::{
    Answer, LedgerAdmin,
    holds::{describe, refuse_under},
    orders::{counted, explain, left_alone},
};

impl LedgerAdmin {
    pub(super) fn prune(&self, confirmed: bool, who: &Attribution) -> Result<Answer> {
        if !self.retention().is_set() {
            return Err(Error::new("the policy keeps everything for ever, so there is nothing to prune").help(
                "set keep_details or keep_entries under [ledger]. A running gateway goes by the policy that it last loaded; run `exeat reload`",
            ));
        }
        let _removing = self.removing.lock();
        let summary = self.sync_holds(&self.signing.lock())?;
        refuse_under(&summary, None)?;
        let holds = &summary.holds;
        let retention = self.retention();
        let limits = limits(retention, Clock::Trusted, holds);
        let (due, order, left) = self.sweep(&limits, holds, confirmed, who)?;

        let Due { details, entries, torn_lines, .. } = due;
        let any = details + entries + torn_lines > 0;
        let today = limits.now.strftime("%F");
        let mut lines = vec![format!("{retention} Today is {today} in UTC.")];
        let (erase, prune) =
            if confirmed { ("Erased", "pruned") } else { ("This would erase", "prune") };
        let details = counted(details + torn_lines, "detail", "details");
        lines.push(match any {
            true => {
                format!("{erase} {details}, and {prune} {}.", counted(entries, "entry", "entries"))
            }
            false => "Nothing is due, so nothing was removed.".into(),
        });
        if let Some(days) = due.leapt.filter(|_| any) {
            lines.push(format!(
                "Check today's date: this counts {days} days in which the ledger recorded nothing. Either the gateway was stopped, or the clock is wrong."
            ));
        }
        lines.extend(
            holds.keys().map(|&seq| format!("Nothing goes under {}.", describe(&summary, seq))),
        );
        lines.extend(order.map(|order| format!("Entry {order} records it.")));
        let (asks, shortfall) = (any && !confirmed, left_alone(left));
        Ok(self.with_archive(Answer { asks, shortfall, ..lines.join("\n").into() }))
    }

    pub(super) fn apply_retention(&self) -> Result<()> {
        if !self.retention().is_set() {
            return Ok(());
        }
        let _removing = self.removing.lock();
        let holds = &self.sync_holds(&self.signing.lock())?.holds;
        if holds.values().any(Option::is_none) {
            return Ok(());
        }
        let limits = limits(self.retention(), Clock::Doubted, holds);
        let (due, order, left) = self.sweep(&limits, holds, true, &Attribution::default())?;
        if let Some(seq) = order {
            tracing::info!(
                seq,
                details = due.details,
                entries = due.entries,
                "retention was applied"
            );
        }
        if let Some(days) = due.leapt {
            tracing::warn!(
                days,
                "retention does not count steps of over {LEAP_DAYS} days in the ledger's dates. If the clock is right, run `exeat ledger prune`"
            );
        }
        left_alone(left).map_or(Ok(()), Err)
    }

    fn retention(&self) -> Retention {
        *self.retention.lock()
    }

    /// What was due, the last order for it, and what is wrong with the files that were left.
    fn sweep(
        &self,
        limits: &Limits,
        holds: &Holds,
        confirmed: bool,
        who: &Attribution,
    ) -> Result<(Due, Option<u64>, Vec<Fault>)> {
        self.settle()?;
        let mut _room = None;
        let (mut due, order) = self.with_lineage(|lineage| {
            let mut due = lineage.due(limits).map_err(explain)?;
            if !confirmed {
                return Ok((due, None));
            }
            _room = (due.details + due.entries + due.torn_lines > 0).then(|| self.room());
            let order = self.sign(std::mem::take(&mut due.plan).given_by(who), holds)?;
            lineage.note_swept(&due, limits)?;
            Ok((due, order))
        })?;
        let mut left = std::mem::take(&mut due.unread);
        left.extend(order.map(|order| self.obey(order)).transpose()?.unwrap_or_default());
        Ok((due, order, left))
    }
}

fn limits(retention: Retention, clock: Clock, holds: &Holds) -> Limits {
    let now = Timestamp::now();
    let details = retention.details.and_then(|period| period.before(now));
    let entries = retention.entries.and_then(|period| period.before(now));
    Limits { now, details, entries, clock, held: holds.values().flatten().cloned().collect() }
}
