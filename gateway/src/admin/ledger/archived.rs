//! The ledger admin's work on the archive: bringing removals there, and dropping what is safe there.

use std::{collections::BTreeSet, time::Duration};

use exeat_base::{Error, Result, text::list};
use exeat_ledger::{Excerpt, LedgerStore, Remote, dropped};
use jiff::Timestamp;

use super::{
    Answer, LedgerAdmin,
    orders::{counted, explain},
};
use crate::archive::{Archive, copies, not_configured};

/// How long a removal waits for an archive that answers, but has much to catch up on.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);

impl LedgerAdmin {
    pub(super) fn copy_to_archive(&self) -> Result<Answer> {
        let archive = self.archive.as_ref().ok_or_else(not_configured)?;
        archive.copier.lock().ask_again();
        self.flush(archive)?;
        let (entries, address) =
            (self.guarded.ledger.checkpoint().size(), archive.stored.address());
        let (behind, _) = archive.lag.behind(entries);
        let text = format!("{address} holds {}.", counted(entries - behind, "entry", "entries"));
        Ok(Answer { shortfall: amiss(archive), ..text.into() })
    }

    /// Sends a removal's order to the archive. Call it before the folder's details go, since the
    /// archive's copy verifies only if the order arrives before a `null` does.
    pub(super) fn send_order(&self) {
        if let Some(archive) = self.archive.as_ref().filter(|archive| !archive.lag.is_failing()) {
            let _ = archive.flush(&self.guarded.ledger, REMOVAL_PATIENCE);
        }
    }

    /// Adds to the answer of a removal whether the archive has followed.
    pub(super) fn with_archive(&self, mut answer: Answer) -> Answer {
        match self.follow_removals().transpose().filter(|_| !answer.asks) {
            Some(Ok(line)) => answer.text += &line,
            Some(Err(error)) => answer.fall_short(error),
            None => {}
        }
        answer
    }

    /// An earlier ledger that has no folder may still have its details in the archive.
    pub(super) fn warn_of_absent(&self, origins: &BTreeSet<String>, answer: &mut Answer) {
        let Some(archive) = &self.archive else { return };
        let then = if self.fleet.is_some() { "start it again" } else { "repeat this command" };
        for stored in origins.iter().map(|origin| archive.stored.sibling(origin)) {
            let unsearched = format!("{} was not searched", stored.address());
            match stored.segments() {
                Ok(segments) if segments.is_empty() => {}
                Ok(_) => answer.fall_short(Error::new(unsearched).help(format!(
                    "stop the gateway, fetch that ledger with `exeat archive restore`, and {then}"
                ))),
                Err(error) => answer.fall_short(Error::new(format!("{unsearched}: {error}"))),
            }
        }
    }

    pub(super) fn drop_now(&self, all: bool) -> Result<Answer> {
        let archive = self.archive.as_ref().ok_or_else(not_configured)?;
        let before =
            all.then_some(Timestamp::MAX).or(archive.settings.drop_before(Timestamp::now()));
        let before = before.ok_or_else(|| {
            Error::new("the policy keeps every segment in the ledger's folder")
                .help("set keep_local under [archive], or give --all")
        })?;
        self.drop_segments(archive, before)
    }

    pub(super) fn apply_keep_local(&self) -> Result<()> {
        let Some(archive) = &self.archive else { return Ok(()) };
        let Some(before) = archive.settings.drop_before(Timestamp::now()) else { return Ok(()) };
        self.drop_segments(archive, before)?.shortfall.map_or(Ok(()), Err)
    }

    fn follow_removals(&self) -> Result<Option<String>> {
        let Some(archive) = &self.archive else {
            let copies = copies(&self.deployment)?;
            if copies.is_empty() {
                return Ok(None);
            }
            let error = format!("nothing was removed from the copy in {}", list(copies));
            return Err(Error::new(error).help(
                "put [archive] back in the policy and run `exeat archive copy`. If that copy is deleted, delete archive.txt in the ledger's folder",
            ));
        };
        let cause = match archive.flush(&self.guarded.ledger, REMOVAL_PATIENCE) {
            Ok(true) => {
                let line = "\nThe archive has carried out every removal too.";
                return amiss(archive).map_or(Ok(Some(line.into())), Err);
            }
            Ok(false) => "it is still catching up".into(),
            Err(error) => error.to_string(),
        };
        Err(Error::new(format!("the removal is pending in the archive: {cause}")).help(
            "a running gateway finishes it when the store answers. So does `exeat archive copy`, which exits 0 once it is done",
        ))
    }

    /// Drops the segments that were finished before `before`, once each is read back from the archive.
    fn drop_segments(&self, archive: &Archive, before: Timestamp) -> Result<Answer> {
        let _removing = self.removing.lock();
        let dir = self.deployment.store();
        let firsts: Vec<_> = dir.segments()?.into_iter().map(|it| it.0).collect();
        let is_old = |(_, next): &(u64, u64)| opened(&dir, *next).is_some_and(|time| time < before);
        let spans = firsts.iter().copied().zip(firsts.iter().copied().skip(1));
        let mut old = spans.take_while(is_old).peekable();
        if old.peek().is_some() {
            self.settle()?;
            self.flush(archive)?;
        }
        let mut safe = Vec::new();
        let read_back = old.try_for_each(|(first, next)| {
            self.summary()?;
            archive.stored.read_back(&dir, first)?;
            safe.push((first, next));
            Ok(())
        });
        let Some(&(_, below)) = safe.last() else {
            return read_back.map(|()| "No segment is due, so none was dropped.".to_owned().into());
        };

        let _room = self.room();
        let address = archive.stored.address().to_string();
        // Budgets can then be rebuilt without the archive.
        let mut drafts =
            exeat_ledger::counts::state(&dir, below, Timestamp::now()).map_err(explain)?;
        drafts.push(dropped::order(below, &address));
        {
            let _signing = self.signing.lock();
            for batch in exeat_ledger::into_batches(drafts) {
                self.wait_for(self.guarded.ledger.open_segment(batch))?;
            }
        }
        // Start-up reads back as far as the guard.
        self.guarded.save()?;
        safe.iter()
            .try_for_each(|&(first, _)| dropped::drop_segment(&dir, first).map_err(explain))?;
        let segments = counted(safe.len() as u64, "segment", "segments");
        tracing::info!(below, "segments that the archive holds were dropped");
        let text =
            format!("Dropped {segments}. The entries before {below} are now only in {address}.");
        Ok(Answer { shortfall: read_back.err(), ..text.into() })
    }

    /// Brings the archive up to date, however long that takes, unless the gateway stops.
    fn flush(&self, archive: &Archive) -> Result<()> {
        while !archive.flush(&self.guarded.ledger, Duration::ZERO)? {
            self.summary()?;
        }
        Ok(())
    }
}

fn amiss(archive: &Archive) -> Option<Error> {
    let listed: String = archive.amiss().iter().map(|problem| format!("\n  {problem}")).collect();
    let message = "the archive's copies of earlier ledgers differ from their folders, so erasures may not reach all of them:";
    (!listed.is_empty()).then(|| Error::new(format!("{message}{listed}")))
}

fn opened(dir: &LedgerStore, segment: u64) -> Option<Timestamp> {
    let mut excerpt = Excerpt::open(dir, segment, false).ok()?;
    excerpt.advance().ok().filter(|found| *found)?;
    excerpt.batch().records().next()?.time()
}
