//! `gaps`: the times at which the ledger does not show the gateway running.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::survey::Survey;
use crate::{failure::Failure, input::Scope, output::Answer, row::Row, search::Period, words};

const COLUMNS: &[&str] = &["from", "to", "length", "gap", "after_entry", "meaning"];
/// The hour between heartbeats, and some grace.
const MAX_SILENCE: SignedDuration = SignedDuration::from_mins(65);
/// The other kinds can be written while no gateway runs.
const SIGNS_OF_LIFE: [&str; 7] =
    ["start", "policy_loaded", "heartbeat", "call", "intent", "turned_away", "stop"];

/// A word for programs, and its meaning.
type Cause = (&'static str, &'static str);
const UNBORN: Cause = ("not_started", "this ledger's gateway had not yet started");
const STOPPED: Cause = ("stopped", "it was stopped in good order");
const CRASHED: Cause = ("crashed", "it crashed or was killed at some time in this gap");
const SILENT: Cause = ("silent", "no heartbeat: suspended, unable to write, or its clock jumped");
const LEFT_STOPPED: Cause = ("stopped", "it was stopped, and this ledger shows no start since");
const ENDED: Cause =
    ("no_record", "the ledger ends: the gateway is down, or this is an older copy");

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
    started: Option<Timestamp>,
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
    let mut gaps = Gaps::new(period)?;
    let mut survey = Survey::open(scope, "gaps", Some(period))?;
    let mut answer = Answer::new(scope.format, &[COLUMNS])?;
    answer.table("Gaps", COLUMNS)?;
    let mut list = |gap: Option<Gap>| {
        let Some(gap) = gap else { return Ok(()) };
        let (length, (word, meaning)) = (words::length(gap.length()), gap.cause);
        let (from, to) = (json!(gap.from), json!(gap.to));
        answer.row([from, to, json!(length), json!(word), json!(gap.after), json!(meaning)])
    };
    survey.read(|row| list(gaps.see(row)))?;
    list(gaps.finish().map_err(Failure::Unanswerable)?)?;
    answer.say("Answer", &gaps.verdict())?;
    for (label, caveat) in gaps.caveats() {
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
    pub fn new(period: &'a Period) -> Result<Self, Failure> {
        let now = Timestamp::now();
        if let Some(first) = period.first().filter(|&first| first > now) {
            return Err(Failure::Unanswerable(format!("{} is in the future", words::utc(first))));
        }
        let (started, latest, steps_back, count, crashes, length) = Default::default();
        Ok(Self { period, now, started, latest, steps_back, count, crashes, length })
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
        let cause = if last.stop { LEFT_STOPPED } else { ENDED };
        Ok(self.add(last.time, self.now.max(last.time), Some(last.seq), cause))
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
        !last.stop && self.now.duration_since(last.time) <= MAX_SILENCE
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
