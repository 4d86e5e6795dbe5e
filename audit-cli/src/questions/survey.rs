//! Reads a whole ledger for a question, and keeps account of what the answer rests on.

use std::{collections::BTreeMap, path::Path};

use exeat_ledger::{Reader, Start};
use jiff::Timestamp;

use crate::{
    failure::Failure,
    input::Scope,
    memory::Memory,
    output::Answer,
    progress::Meter,
    row::{Row, State},
    search::{Doubt, Match, Period, Position, Selection},
    words,
};

pub struct Survey<'a> {
    dir: &'a Path,
    period: Option<String>,
    remembered_size: Option<u64>,
    reader: Reader,
    size: u64,
    /// Until an entry passes it. A misspelt name must not read as "nothing happened".
    unmet: Option<&'a Selection>,
    times: Option<(Timestamp, Timestamp)>,
}

/// The entries that might belong in an answer, and those that are in it but reached nobody.
#[derive(Default)]
pub struct Doubts {
    counts: BTreeMap<Doubt, u64>,
    last_release: Option<u64>,
    undelivered: bool,
}

impl<'a> Survey<'a> {
    pub fn open(
        scope: &'a Scope,
        command: &'static str,
        period: Option<&Period>,
    ) -> Result<Self, Failure> {
        let dir = scope.only_ledger(command)?;
        let period = period.map(Period::describe).transpose()?.flatten();
        // The memory is read first, or a live ledger could seem to be short of it.
        let remembered = Memory::of(dir).and_then(|memory| memory.recall()).ok().flatten();
        let remembered_size = remembered.map(|remembered| remembered.checkpoint.size());
        let reader = Reader::open(dir, &scope.keys()?, Start::First)?;
        Ok(Self { dir, period, remembered_size, reader, size: 0, unmet: None, times: None })
    }

    pub fn of_calls(
        scope: &'a Scope,
        command: &'static str,
        selection: &'a Selection,
    ) -> Result<Self, Failure> {
        let survey = Self::open(scope, command, Some(&selection.period))?;
        Ok(Self { unmet: Some(selection), ..survey })
    }

    /// Always to the end, since only there is it known whether a removal was allowed.
    pub fn read(
        &mut self,
        mut visit: impl FnMut(&Row) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut position = Position::new(&self.reader);
        let mut meter = Meter::new("reading");
        while let Some(batch) = self.reader.next_batch()? {
            position.pass(batch);
            for record in batch.records() {
                let row = Row::parse(record)?;
                if let Some(time) = row.time {
                    let (first, last) = self.times.unwrap_or((time, time));
                    self.times = Some((first.min(time), last.max(time)));
                }
                self.unmet.take_if(|selection| selection.test(&row) == Match::Yes);
                visit(&row)?;
            }
            meter.show(position.done_bytes, position.total_bytes);
        }
        self.size = position.next_seq;
        Ok(())
    }

    pub fn no_such_entry(&self, seq: u64) -> Failure {
        Failure::NoSuchEntry { ledger: self.dir.into(), seq, last: self.size.saturating_sub(1) }
    }

    /// The last lines of every answer.
    pub fn conclude(&self, answer: &mut Answer) -> Result<(), Failure> {
        if self.unmet.is_some() {
            let warning = "no entry at all passes your filters; check the dates, and each name's \
                           spelling and capitals";
            answer.say("Warning", warning)?;
        }
        if let Some(period) = &self.period {
            answer.say("Period", period)?;
        }
        let (dir, size) = (self.dir.display(), words::entries(self.size));
        let times = self.times.map_or_else(String::new, |(first, last)| {
            format!(", written from {} to {}", words::utc(first), words::utc(last))
        });
        answer.say("Read", &format!("{size} in {dir}{times}"))?;
        match self.remembered_size.filter(|&known| known > self.size) {
            Some(known) => answer.say("Warning", &words::shorter(self.dir, self.size, known)),
            None => Ok(()),
        }
    }
}

impl Doubts {
    /// Whether the row is a call that surely matches. It must be shown every row.
    pub fn admits_call(&mut self, row: &Row, found: Match) -> bool {
        self.admits(
            row,
            if row.is("call") || row.state == State::Pruned { found } else { Match::No },
        )
    }

    pub fn admits(&mut self, row: &Row, found: Match) -> bool {
        self.undelivered |= row.undelivered().any(|lost| self.last_release >= Some(*lost.start()));
        match found {
            Match::No => {}
            _ if row.state == State::Pruned => self.add(Doubt::Pruned),
            Match::CannotSay(doubt) => self.add(doubt),
            Match::Yes => {
                self.last_release = row.released_data().then_some(row.seq).or(self.last_release);
                return true;
            }
        }
        false
    }

    pub fn add(&mut self, doubt: Doubt) {
        *self.counts.entry(doubt).or_default() += 1;
    }

    pub fn total(&self) -> u64 {
        self.counts.values().sum()
    }

    pub fn report(&self, answer: &mut Answer) -> Result<(), Failure> {
        for (doubt, &calls) in &self.counts {
            let why = match doubt {
                Doubt::Pruned => "pruned from the ledger",
                Doubt::Erased => "details erased",
                Doubt::NoSubjects => "data left with no full record of whose, as in a total",
                Doubt::UnnamedContents => "prose, error text or unfiltered records left",
                Doubt::InsidePath => "the name is in the middle of a path that left",
            };
            answer.say("Cannot say", &format!("{}: {why}", words::calls(calls)))?;
        }
        if self.undelivered {
            let note = "some replies that are counted as released may never have been delivered; \
                        `query --kind recovered` lists those";
            answer.say("Note", note)?;
        }
        Ok(())
    }
}
