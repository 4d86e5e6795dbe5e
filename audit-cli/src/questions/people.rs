//! What the questions about people have in common: who was in a reply, and when that is not known.

use std::{
    collections::HashSet,
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use exeat_ledger::{Start, subject::parts};

use crate::{Doubt, Period, Result, Row, Scope, Sentence, State, Topic, words};

pub(super) type Fingerprints = HashSet<u64, foldhash::fast::RandomState>;

/// Counts distinct people, in 8 bytes each. Two tenants can each have a customer 42.
#[derive(Clone, Default)]
pub struct Headcount(Fingerprints);

impl Headcount {
    pub fn add(&mut self, row: &Row) {
        if row.is_acknowledged_only() {
            return;
        }
        let tenant = row.text("tenant");
        self.0.extend(row.list("subjects").map(|subject| fingerprint((tenant, parts(subject)))));
    }

    pub fn people(&self) -> u64 {
        self.0.len() as u64
    }
}

/// Tells the writes among calls. A read that was approved has an intent too, which says so.
#[derive(Default)]
pub(super) struct WriteSpotter {
    open_reads: HashSet<(usize, u64)>,
}

impl WriteSpotter {
    /// Says whether the row ends a write that ran, or may have. It must be shown every row.
    pub fn see(&mut self, row: &Row) -> bool {
        if row.is("intent") && row.text_in("data", "effect") == Some("read") {
            self.open_reads.insert((row.ledger, row.seq));
        }
        let intent = row.number("intent").filter(|_| row.is("call"));
        intent.is_some_and(|seq| !self.open_reads.remove(&(row.ledger, seq))) && row.may_have_run()
    }
}

/// Says why a call that released data may have concerned more people than it lists.
pub fn unlisted_people(row: &Row) -> Option<Doubt> {
    if row.state == State::Erased {
        Some(Doubt::Erased)
    } else if row.may_have_more_subjects() {
        Some(Doubt::NoSubjects)
    } else {
        row.is_raw().then_some(Doubt::UnnamedContents)
    }
}

/// Notes the true totals, which are no one's own data and so are not among the doubts.
pub fn totals(calls: u64) -> Option<Sentence> {
    let what = "released a total over several people, which is about no one in particular";
    (calls > 0).then(|| (Topic::Totals, format!("{} {what}", words::calls(calls))))
}

/// Names the earlier ledgers that may have entries of the period, and that were not given.
pub fn unread_predecessors(scope: &Scope, period: &Period) -> Result<Vec<Sentence>> {
    let mut sentences = Vec::new();
    for dir in &scope.ledgers {
        let mut reader = scope.reader(dir, Start::First)?;
        let Some(batch) = reader.next_batch()? else { continue };
        for record in batch.records() {
            let row = Row::parse(record)?;
            let is_relevant = row.is("succession") && row.time > period.first();
            let Some(time) = row.time.filter(|_| is_relevant) else { continue };
            let origin = row.text_in("data", "origin");
            let lost =
                row.typed().map_or(0, |it: exeat_ledger::data::Succession| it.missing.count());
            let time = words::time(time);
            if !scope.ledgers.iter().any(|dir| scope.fleet.origin(dir) == origin) {
                sentences.push(format!(
                    "what happened before {time}, when this ledger took over from another; give \
                     that one too, with --ledger and --key"
                ));
            }
            if lost > 0 {
                sentences.push(format!("{}: lost before {time}", words::entries(lost)));
            }
        }
    }
    Ok(sentences.into_iter().map(|text| (Topic::CannotSay, text)).collect())
}

/// The hash is keyed anew in each run, so nobody can choose ids that count as one.
pub(super) fn fingerprint(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}
