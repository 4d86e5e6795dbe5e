//! The loop: read, send, have it confirmed, and only then move the cursor.

use std::{
    collections::HashMap,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_audit::{Exit, Failure, Inputs, Result, Scope, words};
use exeat_ledger::{Error, Place, Successors, data::Succession};
use jiff::Timestamp;

use super::{
    cursor::Cursor,
    event::{Event, Shape},
    feed::Feed,
    lineage::{Lineage, Source, last_size, warn_of_lost},
    metrics::Metrics,
    pace::{Break, Pace},
    receiver::{Receiver, Refusal},
};
use crate::{
    output::{tell, tell_all},
    progress::Stderr,
};

/// This many requests may be sent before the first of them is confirmed.
const MAX_UNCONFIRMED: usize = 64;
/// A ledger that is being restored or succeeded is wrong for a moment, so a fault that appears while
/// it is followed must be met this many times.
const MAX_FAULTS: u32 = 3;
const AFTER_FAULT: Duration = Duration::from_millis(500);
const BEFORE_REWIND: Duration = Duration::from_millis(50);
const CONFIRM_EVERY: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

pub struct Forwarder {
    pub inputs: Inputs,
    pub shape: Shape,
    pub once: bool,
    pub receiver: Box<dyn Receiver>,
    pub cursor: Cursor,
    pub metrics: Arc<Metrics>,
    pub pace: Pace,
}

/// One reading from the cursor on, until something makes it start again.
struct Run<'a> {
    forwarder: &'a mut Forwarder,
    scope: &'a Scope,
    /// By origin, what has been sent since the cursor last moved.
    sent: HashMap<String, Sent>,
    reached: Reached,
}

/// How far every ledger has been read without a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reached {
    Nothing,
    Cursor,
    End,
}

#[derive(Default)]
struct Sent {
    entries: u64,
    place: Option<Place>,
    /// The time of the last entry, if more follow it.
    more_since: Option<Timestamp>,
}

impl Forwarder {
    pub fn run(mut self) -> Result<Exit> {
        let mut scope = self.open_scope()?;
        tell_all(scope.fleet.caveats());
        let (mut faults, mut has_worked) = (0, false);
        loop {
            let (sent, reached) = (HashMap::new(), Reached::Nothing);
            let mut run = Run { forwarder: &mut self, scope: &scope, sent, reached };
            let (ended, reached) = (run.all(), run.reached);
            has_worked |= reached != Reached::Nothing && !self.once;
            faults = if reached == Reached::End { 0 } else { faults };
            self.receiver.forget_unconfirmed();
            let waited = match ended {
                Ok(()) => break,
                Err(Break::Rewind) => self.pace.wait(BEFORE_REWIND),
                Err(Break::Failed(failure @ Failure::Ledger(Error::Io { .. }))) if has_worked => {
                    self.metrics.failures.inc();
                    self.metrics.wait_for_ledger(true);
                    self.pace.back_off(&failure.to_string(), None)
                }
                Err(Break::Failed(failure)) if has_worked && is_of_ledger(&failure) => {
                    faults += 1;
                    if faults < MAX_FAULTS {
                        self.pace.wait(AFTER_FAULT)
                    } else {
                        Err(failure.into())
                    }
                }
                Err(other) => Err(other),
            };
            match waited {
                Err(Break::Failed(failure)) => return Err(failure),
                Err(Break::Stopped) => return stopped(self.once),
                _ => {}
            }
            // A successor has a new key. Keys from a pipe cannot be read again, and stay as they are.
            let new = self.open_scope().ok().filter(|it| it.keys().is_ok());
            if let Some(new) = new {
                let told = scope.fleet.caveats();
                let is_new = |(_, text): &(_, String)| told.iter().all(|(_, it)| it != text);
                tell_all(new.fleet.caveats().into_iter().filter(is_new));
                scope = new;
            }
        }
        tell("forwarded", &words::entries(self.metrics.entries.get()));
        Ok(Exit::Success)
    }

    fn open_scope(&self) -> Result<Scope> {
        Scope::open(self.inputs.clone(), Arc::new(Stderr))
    }
}

/// A signal is the usual end, unless the run was to go to the ledger's.
pub fn stopped(once: bool) -> Result<Exit> {
    let early = || Failure::Unanswerable("stopped before the end of the ledger".into());
    if once { Err(early()) } else { Ok(Exit::Success) }
}

impl Run<'_> {
    /// Returns only with `--once`, or to break off.
    fn all(&mut self) -> Result<(), Break> {
        let Lineage { retired, live, beside } =
            Lineage::of(self.scope, &mut self.forwarder.cursor)?;
        for (source, succession) in retired {
            self.finish(source, &succession, &beside)?;
        }
        let feeds = live.into_iter().map(|source| self.open(source, &beside));
        let mut feeds = feeds.collect::<Result<Vec<_>>>()?;
        // What the opening has checked again need not be checked at the next start.
        self.forwarder.cursor.advance(feeds.iter().filter_map(Feed::place))?;
        self.forwarder.metrics.wait_for_ledger(false);
        self.reached = Reached::Cursor;
        loop {
            // The ledgers take turns, so that a long one does not hold up the others.
            for feed in &mut feeds {
                if !(self.forwarder.once && feed.at_end) {
                    self.step(feed)?;
                }
            }
            if feeds.iter().all(|feed| feed.at_end) {
                self.commit()?;
                if self.forwarder.once {
                    return Ok(());
                }
                self.reached = Reached::End;
                self.forwarder.pace.recover();
                if feeds.iter_mut().any(|it| it.saw_roster || it.follower.was_overwritten()) {
                    return Err(Break::Rewind);
                }
                self.forwarder.pace.wait(self.scope.follow_every())?;
            }
        }
    }

    fn open(&self, source: Source, beside: &Successors) -> Result<Feed> {
        let place = self.forwarder.cursor.place(&source.origin);
        Feed::open(source, beside.clone(), place)
    }

    /// Sends the rest of a ledger that has a successor.
    fn finish(
        &mut self,
        source: Source,
        succession: &Succession,
        beside: &Successors,
    ) -> Result<(), Break> {
        let (ledger, origin) = (source.dir.to_path_buf(), source.origin.clone());
        let (was_damaged, last_size) = (source.is_damaged, last_size(succession));
        let drain = || {
            let mut feed = self.open(source, beside)?;
            while !feed.at_end {
                self.step(&mut feed)?;
            }
            let (size, known) = (feed.follower.next_seq(), last_size);
            let cut = || Failure::Diverged { ledger, source: Error::Behind { size, known } };
            if size < known { Err(cut().into()) } else { Ok(()) }
        };
        match { drain }() {
            // A successor is the remedy for these, and its first entries tell the receiver of it.
            Err(Break::Failed(fault @ Failure::Diverged { source: Error::Forked { .. }, .. })) => {
                tell("warning", &format!("{fault}; going on with its successor"));
            }
            Err(Break::Failed(Failure::Diverged {
                source: Error::Behind { size, known }, ..
            })) if was_damaged && known > last_size => {
                warn_of_lost(&origin, size, known);
            }
            Err(Break::Failed(Failure::Broken(fault))) if was_damaged => {
                tell(
                    "warning",
                    &format!(
                        "the rest of {origin} cannot be sent: {fault}; going on with its successor"
                    ),
                );
            }
            drained => drained?,
        }
        self.commit()?;
        self.forwarder.metrics.set_waiting(&origin, None);
        Ok(self.forwarder.cursor.finish(&origin)?)
    }

    /// Sends one parcel, if the ledger has one.
    fn step(&mut self, feed: &mut Feed) -> Result<(), Break> {
        let parcel = self.forwarder.pace.wait(Duration::ZERO).and_then(|()| {
            let parcel = feed.parcel(self.forwarder.shape);
            if feed.follower.is_stale() { Err(Break::Rewind) } else { Ok(parcel?) }
        });
        // What was sent before a fault or a signal need not be sent again.
        let parcel = parcel.or_else(|interruption| self.commit().and(Err(interruption)))?;
        let origin = feed.source.origin.clone();
        let Some((first, last)) = parcel.first().zip(parcel.last()) else {
            self.note_next(&origin, None);
            return Ok(());
        };
        self.note_next(&origin, Some(first.time));
        self.deliver(feed, &parcel)?;

        let sent = self.sent.entry(origin).or_default();
        sent.entries += parcel.len() as u64;
        (sent.place, sent.more_since) = (feed.place(), (!feed.at_end).then_some(last.time));
        match self.forwarder.receiver.unconfirmed() {
            1..MAX_UNCONFIRMED => Ok(()),
            _ => self.commit(),
        }
    }

    /// Takes the time of a ledger's first unsent entry. The lag goes by any unconfirmed one before it.
    fn note_next(&mut self, origin: &str, time: Option<Timestamp>) {
        match self.sent.get_mut(origin) {
            Some(sent) => sent.more_since = time,
            None => self.forwarder.metrics.set_waiting(origin, time),
        }
    }

    /// A receiver does not say which event it rejects, so halves are sent until that one is alone.
    fn deliver(&mut self, feed: &Feed, events: &[Event]) -> Result<(), Break> {
        let Some(why) = self.offer(feed, events)? else { return Ok(()) };
        let [event] = events else {
            let (earlier, later) = events.split_at(events.len() / 2);
            return self.deliver(feed, earlier).and_then(|()| self.deliver(feed, later));
        };
        let rejected =
            format!("the receiver rejects entry {} of {}", event.seq, feed.source.origin);
        let short = self.forwarder.shape.shorten(event)?;
        if let Some(why) = self.offer(feed, slice::from_ref(&short))? {
            self.commit()?;
            return Err(
                Failure::Unanswerable(format!("{rejected}, even in short form: {why}")).into()
            );
        }
        self.forwarder.metrics.shortened.inc();
        tell("warning", &format!("{rejected}, so that was sent in short form: {why}"));
        Ok(())
    }

    /// Sends the events until the receiver takes them, or gives its reason for rejecting them.
    fn offer(&mut self, feed: &Feed, events: &[Event]) -> Result<Option<String>, Break> {
        loop {
            match self.forwarder.receiver.send(&feed.source, events) {
                Ok(()) => return Ok(None),
                Err(Refusal::Content(why)) => return Ok(Some(why)),
                Err(refusal) => self.bear(refusal)?,
            }
            // The receiver may be waiting for its acknowledgements to be fetched.
            self.commit()?;
            if feed.follower.is_stale() {
                return Err(Break::Rewind);
            }
        }
    }

    /// Waits until the receiver has confirmed all that was sent, and then moves the cursor.
    fn commit(&mut self) -> Result<(), Break> {
        let (since, [shortest, longest]) = (Instant::now(), CONFIRM_EVERY);
        while self.forwarder.receiver.unconfirmed() > 0 {
            self.forwarder.pace.wait((since.elapsed() / 2).clamp(shortest, longest))?;
            self.forwarder.receiver.confirm(since.elapsed()).or_else(|it| self.bear(it))?;
        }
        if self.sent.is_empty() {
            return Ok(());
        }
        let Forwarder { cursor, metrics, pace, .. } = self.forwarder;
        cursor.advance(self.sent.values_mut().filter_map(|sent| sent.place.take()))?;
        for (origin, sent) in self.sent.drain() {
            metrics.entries.inc_by(sent.entries);
            metrics.set_waiting(&origin, sent.more_since);
        }
        pace.recover();
        Ok(())
    }

    /// Waits out a refusal that may pass.
    fn bear(&mut self, refusal: Refusal) -> Result<(), Break> {
        let Forwarder { metrics, pace, .. } = self.forwarder;
        metrics.failures.inc();
        match refusal {
            Refusal::Busy(why, asked) => pace.back_off(&why, asked),
            Refusal::Lost(why) => pace.back_off(&why, None).and(Err(Break::Rewind)),
            Refusal::Content(why) | Refusal::Lasting(why) => Err(Failure::Unanswerable(why).into()),
        }
    }
}

fn is_of_ledger(failure: &Failure) -> bool {
    matches!(failure, Failure::Broken(_) | Failure::Diverged { .. } | Failure::NoLedger(_))
}
