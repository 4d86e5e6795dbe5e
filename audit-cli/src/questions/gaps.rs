//! `gaps`: the times at which the ledger does not show the gateway running.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    outages::{Outage, Outages},
    survey::Survey,
};
use crate::{failure::Failure, input::Scope, output::Answer, row::Row, search::Period, words};

const COLUMNS: &[&str] = &["from", "to", "length", "gap", "after_entry", "meaning"];
/// The hour between heartbeats, and some grace.
const MAX_SILENCE: SignedDuration = SignedDuration::from_mins(65);
/// The other kinds can be written while no gateway runs.
const SIGNS_OF_LIFE: [&str; 7] =
    ["start", "policy_loaded", "heartbeat", "call", "intent", "turned_away", "stop"];

/// A word for programs, and its meaning.
pub type Cause = (&'static str, &'static str);
const UNBORN: Cause = ("not_started", "this ledger's gateway had not yet started");
const STOPPED: Cause = ("stopped", "it was stopped in good order");
const CRASHED: Cause = ("crashed", "it crashed or was killed at some time in this gap");
const SILENT: Cause = ("silent", "no heartbeat: suspended, unable to write, or its clock jumped");
const LEFT_STOPPED: Cause = ("stopped", "it was stopped, and this ledger shows no start since");
const ENDED: Cause =
    ("no_record", "the ledger ends: the gateway is down, or this is an older copy");
const DEPARTED: Cause = ("left", "it had stopped or died, and then left the fleet");
pub const WHOLE_FLEET: Cause = ("whole_fleet", "none of the ledgers shows its gateway running");

#[derive(Clone, Copy)]
pub struct Gap {
    pub from: Timestamp,
    pub to: Timestamp,
    pub after: Option<u64>,
    pub cause: Cause,
}

/// Finds the gaps in a period. It must be shown every row.
pub struct Gaps<'a> {
    period: &'a Period,
    now: Timestamp,
    /// When its gateway left the fleet.
    left: Option<Timestamp>,
    pub started: Option<Timestamp>,
    latest: Option<Sign>,
    steps_back: u64,
    count: u64,
    crashes: u64,
    length: SignedDuration,
}

#[derive(Clone, Copy)]
struct Sign {
    seq: u64,
    time: Timestamp,
    stop: bool,
}

pub fn run(scope: &Scope, period: &Period) -> Result<(), Failure> {
    let mut outages = Outages::new(scope, period)?;
    let mut survey = Survey::of_all(scope, Some(period))?;
    let mut columns = scope.with_source(COLUMNS);
    columns.extend(scope.has_several().then_some("others"));
    survey.read(|row| {
        outages.see(row);
        Ok(())
    })?;
    let mut answer = Answer::new(scope.format, &[&columns])?;
    answer.table("Gaps", &columns)?;
    for Outage { gap, gateway, others } in outages.finish().map_err(Failure::Unanswerable)? {
        let (length, (word, meaning)) = (words::length(gap.length()), gap.cause);
        let (from, to) = (json!(gap.from), json!(gap.to));
        let cells =
            [from, to, json!(length), json!(word), json!(gap.after), json!(meaning), json!(others)];
        answer.row(gateway.map(|name| json!(name)).into_iter().chain(cells))?;
    }
    answer.say("Answer", &outages.verdict())?;
    for (label, caveat) in outages.caveats() {
        answer.say(label, &caveat)?;
    }
    survey.conclude(&mut answer)
}

impl Gap {
    pub fn length(&self) -> SignedDuration {
        self.to.duration_since(self.from)
    }
}

impl<'a> Gaps<'a> {
    pub fn new(
        period: &'a Period,
        now: Timestamp,
        left: Option<Timestamp>,
    ) -> Result<Self, Failure> {
        if let Some(first) = period.first().filter(|&first| first > now) {
            return Err(Failure::Unanswerable(format!("{} is in the future", words::utc(first))));
        }
        let (started, latest, steps_back, count, crashes, length) = Default::default();
        Ok(Self { period, now, left, started, latest, steps_back, count, crashes, length })
    }

    /// The gap that this row ends.
    pub fn see(&mut self, row: &Row) -> Option<Gap> {
        let time = row.time.filter(|_| SIGNS_OF_LIFE.iter().any(|kind| row.is(kind)))?;
        let sign = Sign { seq: row.seq, time, stop: row.is("stop") };
        let Some(last) = self.latest.replace(sign) else {
            self.started = Some(time);
            let first = self.period.first().filter(|&first| first < time)?;
            return self.add(first, time, None, UNBORN);
        };
        self.steps_back += u64::from(time < last.time);
        let cause = match (last.stop, row.is("start")) {
            (true, _) => STOPPED,
            (false, true) => CRASHED,
            _ if time.duration_since(last.time) > MAX_SILENCE => SILENT,
            _ => return None,
        };
        self.add(last.time, time, Some(last.seq), cause)
    }

    /// The gap that lasts until now, or why the question has no answer.
    pub fn finish(&mut self) -> Result<Option<Gap>, String> {
        let (start, last) =
            self.started.zip(self.latest).ok_or("no gateway has ever run on this ledger")?;
        if self.count == 0 && self.period.last().is_some_and(|end| end < start) {
            let start = words::utc(start);
            return Err(format!("the gateway first ran at {start}, after this period"));
        }
        if self.may_be_running(last) {
            return Ok(None);
        }
        if let Some(left) = self.ended() {
            return Ok(self.add(last.time, left, Some(last.seq), DEPARTED));
        }
        let cause = if last.stop { LEFT_STOPPED } else { ENDED };
        Ok(self.add(last.time, self.now.max(last.time), Some(last.seq), cause))
    }

    /// When it left the fleet, unless it has run since.
    pub fn ended(&self) -> Option<Timestamp> {
        self.left.filter(|&left| self.latest.is_some_and(|last| last.time <= left))
    }

    pub fn verdict(&self) -> String {
        if self.count == 0 {
            return "no gaps are recorded".into();
        }
        let (gaps, length) = (words::count(self.count, "gap", "gaps"), words::length(self.length));
        format!("{gaps}, {length} in all, {} of them after a crash", self.crashes)
    }

    /// Each with its label.
    pub fn caveats(&self) -> Vec<(&'static str, String)> {
        let mut caveats = Vec::new();
        if let Some(last) = self.latest.filter(|&last| self.may_be_running(last))
            && self.period.last().is_none_or(|end| end > last.time)
        {
            let since = words::utc(last.time);
            let note = format!("after {since}, its last sign of life: a crash would not show yet");
            caveats.push(("Cannot say", note));
        }
        if self.steps_back > 0 {
            let times = words::count(self.steps_back, "time", "times");
            let warning = format!("the gateway's clock went back {times}, so lengths may be wrong");
            caveats.push(("Warning", warning));
        }
        caveats
    }

    fn may_be_running(&self, last: Sign) -> bool {
        !last.stop && self.ended().is_none() && self.now.duration_since(last.time) <= MAX_SILENCE
    }

    /// Only the part that lies in the period counts.
    fn add(
        &mut self,
        one_end: Timestamp,
        other_end: Timestamp,
        after: Option<u64>,
        cause: Cause,
    ) -> Option<Gap> {
        // The clock may have gone back in between, which must not hide the gap.
        let from = one_end.min(other_end).max(self.period.first().unwrap_or(Timestamp::MIN));
        let to = one_end.max(other_end).min(self.period.last().unwrap_or(Timestamp::MAX));
        let gap = (from <= to).then_some(Gap { from, to, after, cause })?;
        self.count += 1;
        self.crashes += u64::from(cause == CRASHED);
        self.length = self.length.saturating_add(gap.length());
        Some(gap)
    }
}
