//! `gaps`: the times at which the ledger does not show the gateway running.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::survey::Survey;
use crate::{failure::Failure, input::Scope, output::Answer, search::Period, words};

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

#[derive(Clone, Copy)]
struct Sign {
    seq: u64,
    time: Timestamp,
    stop: bool,
}

struct Gaps<'a> {
    answer: Answer,
    period: &'a Period,
    count: u64,
    crashes: u64,
    length: SignedDuration,
}

pub fn run(scope: &Scope, period: &Period) -> Result<(), Failure> {
    let now = Timestamp::now();
    if let Some(first) = period.first().filter(|&first| first > now) {
        return Err(Failure::Unanswerable(format!("{} is in the future", words::utc(first))));
    }
    let mut survey = Survey::open(scope, "gaps", Some(period))?;
    let mut answer = Answer::new(scope.format, &[COLUMNS])?;
    answer.table("Gaps", COLUMNS)?;
    let mut gaps = Gaps { answer, period, count: 0, crashes: 0, length: SignedDuration::ZERO };
    let (mut latest, mut started, mut steps_back) = (None::<Sign>, None, 0);
    survey.read(|row| {
        let alive = SIGNS_OF_LIFE.iter().any(|kind| row.is(kind));
        let Some(time) = row.time.filter(|_| alive) else { return Ok(()) };
        let Some(last) = latest.replace(Sign { seq: row.seq, time, stop: row.is("stop") }) else {
            started = Some(time);
            let first = period.first().filter(|&first| first < time);
            return first.map_or(Ok(()), |first| gaps.add(first, time, None, UNBORN));
        };
        steps_back += u64::from(time < last.time);
        let cause = match (last.stop, row.is("start")) {
            (true, _) => STOPPED,
            (false, true) => CRASHED,
            _ if time.duration_since(last.time) > MAX_SILENCE => SILENT,
            _ => return Ok(()),
        };
        gaps.add(last.time, time, Some(last.seq), cause)
    })?;
    let Some(last) = latest else {
        return Err(Failure::Unanswerable("no gateway has ever run on this ledger".into()));
    };
    if let Some(start) = started.filter(|&start| period.last().is_some_and(|end| end < start))
        && gaps.count == 0
    {
        let why = format!("the gateway first ran at {}, after this period", words::utc(start));
        return Err(Failure::Unanswerable(why));
    }
    let overdue = now.duration_since(last.time) > MAX_SILENCE;
    if last.stop || overdue {
        let cause = if last.stop { LEFT_STOPPED } else { ENDED };
        gaps.add(last.time, now.max(last.time), Some(last.seq), cause)?;
    }

    let Gaps { mut answer, count, crashes, length, .. } = gaps;
    let verdict = match count {
        0 => "no gaps are recorded".into(),
        _ => format!(
            "{}, {} in all, {crashes} of them after a crash",
            words::count(count, "gap", "gaps"),
            words::length(length)
        ),
    };
    answer.say("Answer", &verdict)?;
    if !last.stop && !overdue && period.last().is_none_or(|end| end > last.time) {
        let since = words::utc(last.time);
        let note = format!("after {since}, its last sign of life: a crash would not show yet");
        answer.say("Cannot say", &note)?;
    }
    if steps_back > 0 {
        let times = words::count(steps_back, "time", "times");
        answer.say(
            "Warning",
            &format!("the gateway's clock went back {times}, so lengths may be wrong"),
        )?;
    }
    survey.conclude(&mut answer)
}

impl Gaps<'_> {
    /// Only the part that lies in the period counts.
    fn add(
        &mut self,
        one_end: Timestamp,
        other_end: Timestamp,
        after: Option<u64>,
        cause: Cause,
    ) -> Result<(), Failure> {
        // The clock may have gone back in between, which must not hide the gap.
        let from = one_end.min(other_end).max(self.period.first().unwrap_or(Timestamp::MIN));
        let to = one_end.max(other_end).min(self.period.last().unwrap_or(Timestamp::MAX));
        if from > to {
            return Ok(());
        }
        let length = to.duration_since(from);
        self.count += 1;
        self.crashes += u64::from(cause == CRASHED);
        self.length = self.length.saturating_add(length);
        let (length, (gap, meaning)) = (words::length(length), cause);
        self.answer.row([
            json!(from),
            json!(to),
            json!(length),
            json!(gap),
            json!(after),
            json!(meaning),
        ])
    }
}
