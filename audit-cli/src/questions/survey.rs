//! Reads a ledger for a question, and keeps account of what the answer rests on.

use std::collections::BTreeMap;

use exeat_ledger::Start;

use crate::{
    failure::Failure,
    index::Wanted,
    input::Scope,
    output::Answer,
    progress::Meter,
    row::{Row, State},
    search::{Doubt, Filter, Match, Pass, Period, Selection},
    words,
};

pub struct Survey<'a> {
    scope: &'a Scope,
    pass: Pass<'a>,
    period: Option<String>,
    /// Until an entry passes it. A misspelt name must not read as "nothing happened".
    unmet: Option<&'a Selection>,
    /// Whether the pass may leave out rows that pass the selection.
    narrowed: bool,
}

/// The entries that might belong in an answer, and those that are in it but reached nobody.
#[derive(Default)]
pub struct Doubts {
    counts: BTreeMap<Doubt, u64>,
    last_release: Option<u64>,
    undelivered: bool,
}

impl<'a> Survey<'a> {
    /// It reads every row.
    pub fn open(
        scope: &'a Scope,
        command: &'static str,
        period: Option<&Period>,
    ) -> Result<Self, Failure> {
        let dir = scope.only_ledger(command)?;
        let period = period.map(Period::describe).transpose()?.flatten();
        let pass = Pass::from(scope, dir, Start::First)?;
        Ok(Self { scope, pass, period, unmet: None, narrowed: false })
    }

    /// It may leave out rows that cannot pass the selection, as [`Wanted`] says, and give
    /// stand-ins for those that cannot say.
    pub fn of_calls(
        scope: &'a Scope,
        command: &'static str,
        selection: &'a Selection,
    ) -> Result<Self, Failure> {
        Self::of(scope, command, selection, selection.wanted())
    }

    /// The same, for those that cannot pass the whole filter.
    pub fn of_matches(
        scope: &'a Scope,
        command: &'static str,
        filter: &'a Filter,
    ) -> Result<Self, Failure> {
        let survey = Self::of(scope, command, &filter.selection, filter.wanted())?;
        Ok(Self { narrowed: true, ..survey })
    }

    fn of(
        scope: &'a Scope,
        command: &'static str,
        selection: &'a Selection,
        wanted: Wanted<'a>,
    ) -> Result<Self, Failure> {
        let (dir, period) = (scope.only_ledger(command)?, selection.period.describe()?);
        let pass = Pass::of(scope, dir, Wanted { with_context: true, ..wanted })?;
        Ok(Self { scope, pass, period, unmet: Some(selection), narrowed: false })
    }

    /// Always to the end, since only there is it known whether a removal was allowed.
    pub fn read(
        &mut self,
        mut visit: impl FnMut(&Row) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut meter = Meter::new("reading");
        while let Some(rows) = self.pass.next()? {
            self.meet(&rows);
            rows.iter().try_for_each(&mut visit)?;
            meter.show(self.pass.position.done_bytes, self.pass.position.total_bytes);
        }
        if let Some(selection) = self.unmet.filter(|_| self.narrowed) {
            let mut wider = Pass::of(self.scope, self.pass.dir, selection.wanted())?;
            while let Some(rows) = wider.next()?.filter(|_| self.unmet.is_some()) {
                self.meet(&rows);
            }
        }
        Ok(())
    }

    fn meet(&mut self, rows: &[Row]) {
        self.unmet.take_if(|selection| rows.iter().any(|row| selection.test(row) == Match::Yes));
    }

    pub fn no_such_entry(&self, seq: u64) -> Failure {
        let last = self.pass.position.next_seq.saturating_sub(1);
        Failure::NoSuchEntry { ledger: self.pass.dir.into(), seq, last }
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
        let (dir, size) = (self.pass.dir, self.pass.position.next_seq);
        let times = self.pass.times.map_or_else(String::new, |(first, last)| {
            format!(", written from {} to {}", words::utc(first), words::utc(last))
        });
        answer.say("Read", &format!("{} in {}{times}", words::entries(size), dir.display()))?;
        match self.pass.remembered_size.filter(|&known| known > size) {
            Some(known) => answer.say("Warning", &words::shorter(dir, size, known)),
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
            _ if row.state == State::Pruned => self.add_row(Doubt::Pruned, row),
            Match::CannotSay(doubt) => self.add_row(doubt, row),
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

    pub fn add_row(&mut self, doubt: Doubt, row: &Row) {
        *self.counts.entry(doubt).or_default() += row.stands_for;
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
            // A stub does not say whether it was a call or a write's intent.
            let number = if *doubt == Doubt::Pruned { words::entries } else { words::calls };
            answer.say("Cannot say", &format!("{}: {why}", number(calls)))?;
        }
        if self.undelivered {
            let note = "some replies that are counted as released may never have been delivered; \
                        `query --kind recovered` lists those";
            answer.say("Note", note)?;
        }
        Ok(())
    }
}
