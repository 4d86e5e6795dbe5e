//! `unusual`: who read unusually many people, at unusual hours, or a field for the first time.
//!
//! Each reader is held against their own earlier days, so the whole ledger is read. A reader is one
//! user of one agent in one tenant. One who has too few days is held against the agent's other users.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
};

use jiff::civil::Date;
use serde::Serialize;

use super::{
    Answer, Call, Doubts, Groups, Scan,
    people::{self, Fingerprints, Headcount, fingerprint, unlisted_people},
};
use crate::{Result, Row, Scope, Selection, Sentence, Topic, words, zone};

/// How many of a reader's latest days with calls make a habit.
const DAYS_KEPT: usize = 30;
/// A day stands out with this many times the usual people, and no fewer than `FEW_PEOPLE`.
const TIMES_USUAL: u64 = 5;
const FEW_PEOPLE: u64 = 20;
/// With no earlier day to compare with, a day stands out from this many people.
const MANY_PEOPLE: u64 = 100;
/// Hours are judged only after this many days, and never from 07:00 to 20:00.
const DAYS_FOR_HOURS: usize = 7;
const DAYTIME: std::ops::Range<i8> = 7..20;
/// These two bound the memory. Further users of an agent count as one reader, or have no habits.
const MAX_READERS_A_DAY: usize = 50_000;
const MAX_HABITS: usize = 200_000;
/// The latest findings of each sort are kept.
const MAX_FINDINGS: usize = 5_000;
const KEYS_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Sort {
    ManyPeople,
    UnusualHour,
    NewField,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub finding: Sort,
    /// The first call that it is about, with the tool only where the finding is about one call.
    #[serde(flatten)]
    pub call: Call,
    pub key_ids: BTreeSet<String>,
    /// How many people the reader read that day, or that call was about.
    pub people: u64,
    pub reason: String,
}

#[derive(Clone, Default)]
pub struct Unusual {
    /// Mass reads come first, the largest at the top. The rest are in order of time.
    pub findings: Vec<Finding>,
    /// How many there are of each sort, with those that are not listed.
    pub counts: BTreeMap<Sort, u64>,
    /// How many calls were made at night by a reader too new to have usual hours.
    pub unjudged: u64,
}

/// Learns habits from all calls, and reports on the selected ones. It must be shown every row.
#[derive(Clone, Default)]
pub struct Watch {
    date: Option<Date>,
    /// The readers of `date`, by tenant and agent, and then by user.
    today: Groups<Groups<Day>>,
    readers_today: usize,
    of_readers: HashMap<u64, Habits>,
    of_agents: HashMap<u64, Habits>,
    fields: Fingerprints,
    findings: BTreeMap<Sort, VecDeque<Finding>>,
    found: Unusual,
}

#[derive(Clone, Default)]
struct Day {
    /// The first selected call, if there is one.
    first: Option<Call>,
    key_ids: BTreeSet<String>,
    people: Headcount,
    /// A bit for each hour of the day with a call.
    hours: u32,
    /// The first selected call of each hour of the night, and how many that hour had.
    nights: Vec<(i8, Call, u64)>,
}

/// The people and the hours of each of the latest days.
#[derive(Clone, Default)]
struct Habits(VecDeque<(u32, u32)>);

pub fn ask(scope: &Scope, selection: &Selection) -> Result<Answer<Unusual>> {
    let mut scan = Scan::of_all(scope, Some(&selection.period))?.expecting(selection);
    let (mut watch, mut doubts) = (Watch::default(), Doubts::default());
    scan.read(|row| {
        watch.offer(row, selection, &mut doubts);
        Ok(())
    })?;
    let earlier = people::unread_predecessors(scope, &selection.period)?;
    let Answer { found, sentences } = watch.answer(&doubts, earlier);
    Ok(scan.conclude(found, sentences))
}

impl Sort {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ManyPeople => "many people",
            Self::UnusualHour => "unusual hour",
            Self::NewField => "new field",
        }
    }
}

impl From<Sort> for &str {
    fn from(sort: Sort) -> Self {
        sort.as_str()
    }
}

impl Unusual {
    pub fn verdict(&self) -> String {
        let count =
            |sort, one, many| words::count(*self.counts.get(&sort).unwrap_or(&0), one, many);
        if self.counts.is_empty() {
            return "nothing that the ledger records stands out".into();
        }
        format!(
            "{} of unusually many people, {} at an unusual hour, {} of a field for the first time",
            count(Sort::ManyPeople, "read", "reads"),
            count(Sort::UnusualHour, "read", "reads"),
            count(Sort::NewField, "read", "reads"),
        )
    }

    pub fn caveats(&self) -> Vec<Sentence> {
        let mut caveats = Vec::new();
        if self.unjudged > 0 {
            let calls = words::calls(self.unjudged);
            let why = format!("the agent had under {DAYS_FOR_HOURS} earlier days to compare with");
            caveats.push((Topic::CannotSay, format!("whether {calls} at night stood out: {why}")));
        }
        if let more @ 1.. = self.counts.values().sum::<u64>() - self.findings.len() as u64 {
            let more = words::count(more, "earlier finding is", "earlier findings are");
            caveats
                .push((Topic::Warning, format!("{more} not listed; ask about a shorter period")));
        }
        caveats
    }
}

impl Watch {
    pub(super) fn offer(&mut self, row: &Row, selection: &Selection, doubts: &mut Doubts) {
        if !row.is("call") || row.released_data() {
            let is_selected = doubts.admits_call(row, selection.test(row));
            let was_given_data = is_selected && !row.is_acknowledged_only();
            unlisted_people(row)
                .filter(|_| was_given_data)
                .into_iter()
                .for_each(|it| doubts.add(it));
            self.see(row, is_selected);
        }
    }

    /// `earlier` names the earlier ledgers that were not read.
    pub(super) fn answer(self, doubts: &Doubts, earlier: Vec<Sentence>) -> Answer<Unusual> {
        let found = self.finish();
        let mut sentences = vec![(Topic::Answer, found.verdict())];
        sentences.extend(doubts.sentences().into_iter().chain(found.caveats()).chain(earlier));
        let note =
            "a finding is a reason to ask, not proof of misuse; `breach` lists whose data left";
        sentences.push((Topic::Note, note.into()));
        Answer { found, sentences }
    }

    pub fn see(&mut self, row: &Row, is_selected: bool) {
        let Some(time) = row.time.filter(|_| row.is("call") && row.released_data()) else { return };
        let local = zone::local(time);
        if self.date.replace(local.date()) != Some(local.date()) {
            self.end_day();
        }
        self.see_fields(row, is_selected);

        let users = self.today.of(&row.group(["tenant", "agent"]));
        let mut user = row.shown("user");
        if users.get_mut(&[user]).is_none() {
            self.readers_today += 1;
            if self.readers_today > MAX_READERS_A_DAY {
                user = Some("(others)");
            }
        }
        let day = users.of(&[user]);
        day.people.add(row);
        day.hours |= 1 << local.hour();
        if !is_selected {
            return;
        }
        let call = || Call { user: user.map(String::from), tool: None, ..row.into() };
        day.first.get_or_insert_with(call);
        let is_new = |id: &&str| day.key_ids.len() < KEYS_NAMED && !day.key_ids.contains(*id);
        day.key_ids.extend(row.text("key_id").filter(is_new).map(String::from));
        match day.nights.iter_mut().find(|(hour, ..)| *hour == local.hour()) {
            Some((.., calls)) => *calls += 1,
            None if DAYTIME.contains(&local.hour()) => {}
            None => day.nights.push((local.hour(), call(), 1)),
        }
    }

    pub fn finish(mut self) -> Unusual {
        self.end_day();
        let mut findings: Vec<_> = self.findings.into_values().flatten().collect();
        findings.sort_by_key(|it| {
            let size = if it.finding == Sort::ManyPeople { it.people } else { 0 };
            (Reverse(size), it.call.time)
        });
        Unusual { findings, ..self.found }
    }

    /// All that an agent reads on its first day is new, so that day only sets the habit.
    fn see_fields(&mut self, row: &Row, is_selected: bool) {
        let agent = fingerprint([row.text("tenant"), row.text("agent")]);
        let is_new = |path: &&str| self.fields.insert(fingerprint((agent, path)));
        let new: Vec<_> = row.named_fields().filter(is_new).map(words::field).collect();
        let Some(habits) = self.of_agents.get(&agent).filter(|_| is_selected && !new.is_empty())
        else {
            return;
        };
        let reason = format!(
            "this agent was given {} for the first time on record, after {}",
            new.join(", "),
            habits.length()
        );
        let (key_ids, people) =
            (row.name("key_id").into_iter().collect(), row.list("subjects").count() as u64);
        self.add(Finding { finding: Sort::NewField, call: row.into(), key_ids, people, reason });
    }

    fn end_day(&mut self) {
        self.readers_today = 0;
        for (names, users) in std::mem::take(&mut self.today).into_sorted() {
            let agent = fingerprint(names);
            let (mut counts, mut hours) = (Vec::new(), 0);
            for (user, day) in users.into_sorted() {
                let (reader, people) = (fingerprint((agent, user)), day.people.people() as u32);
                if self.of_readers.len() < MAX_HABITS {
                    self.of_readers.entry(reader).or_default();
                }
                let own_hours = day.hours;
                self.judge(day, reader, agent);
                self.of_readers.entry(reader).and_modify(|habits| habits.add(people, own_hours));
                counts.push(people);
                hours |= own_hours;
            }
            self.of_agents.entry(agent).or_default().add(median(counts).unwrap_or(0), hours);
        }
    }

    fn judge(&mut self, day: Day, reader: u64, agent: u64) {
        let Day { first: Some(first), key_ids, people, nights, .. } = day else { return };
        let people = people.people();
        let habits = [
            (self.of_readers.get(&reader), "this user of the agent"),
            (self.of_agents.get(&agent), "the agent's users"),
        ];
        let habits = || habits.iter().filter_map(|&(habits, whom)| Some((habits?, whom)));
        let read = format!("read the data of {} in one day", words::people(people));
        let many = match habits().find_map(|(it, whom)| Some((it.usual_people()?, it, whom))) {
            Some((usual, habits, whom)) => {
                (people >= FEW_PEOPLE.max(usual * TIMES_USUAL)).then(|| {
                    format!("{read}, where {usual} is usual for {whom} over {}", habits.length())
                })
            }
            None => {
                (people >= MANY_PEOPLE).then(|| format!("{read}, with no earlier day to compare"))
            }
        };

        let known = habits().find(|(habits, _)| habits.0.len() >= DAYS_FOR_HOURS);
        let unjudged: u64 = nights.iter().filter(|_| known.is_none()).map(|it| it.2).sum();
        let odd = known.and_then(|(habits, whom)| {
            let odd: Vec<_> = nights.into_iter().filter(|it| !habits.has_hour(it.0)).collect();
            let hours: Vec<_> = odd.iter().map(|(hour, ..)| format!("{hour:02}:00")).collect();
            let reason = format!(
                "{} in the {} from {} {}, which is not usual for {whom} over {}",
                words::calls(odd.iter().map(|(.., calls)| calls).sum()),
                if hours.len() == 1 { "hour" } else { "hours" },
                hours.join(", "),
                zone::name(),
                habits.length(),
            );
            Some((odd.into_iter().next()?.1, reason))
        });

        self.found.unjudged += unjudged;
        let many = many.map(|reason| (Sort::ManyPeople, (first, reason)));
        for (finding, (call, reason)) in
            many.into_iter().chain(odd.map(|it| (Sort::UnusualHour, it)))
        {
            self.add(Finding { finding, call, key_ids: key_ids.clone(), people, reason });
        }
    }

    fn add(&mut self, finding: Finding) {
        *self.found.counts.entry(finding.finding).or_default() += 1;
        let kept = self.findings.entry(finding.finding).or_default();
        kept.push_back(finding);
        kept.drain(..kept.len().saturating_sub(MAX_FINDINGS));
    }
}

impl Habits {
    fn add(&mut self, people: u32, hours: u32) {
        self.0.drain(..self.0.len().saturating_sub(DAYS_KEPT - 1));
        self.0.push_back((people, hours));
    }

    /// One large day among the earlier ones does not move a median, so the next is found too.
    fn usual_people(&self) -> Option<u64> {
        median(self.0.iter().map(|&(people, _)| people).collect()).map(u64::from)
    }

    /// An hour is usual if two earlier days had a call in it, or in an hour beside it.
    fn has_hour(&self, hour: i8) -> bool {
        let around = [23, 0, 1].iter().fold(0, |bits, step| bits | 1 << ((hour + step) % 24));
        self.0.iter().filter(|&&(_, hours)| hours & around != 0).count() >= 2
    }

    fn length(&self) -> String {
        let more = if self.0.len() == DAYS_KEPT { "at least " } else { "" };
        format!("{more}{}", words::count(self.0.len() as u64, "earlier day", "earlier days"))
    }
}

/// Leaves out the days on which nobody was read, and takes the lower of two middle values.
fn median(mut counts: Vec<u32>) -> Option<u32> {
    counts.retain(|&count| count > 0);
    counts.sort_unstable();
    counts.get(counts.len().saturating_sub(1) / 2).copied()
}
