//! Reads several ledgers as one: by time, while each keeps its own order.

use std::collections::BTreeMap;

use exeat_ledger::LedgerStore;

use super::Pass;
use crate::{Doubt, Filter, Result, Row, Scope, Sentence, Topic, row::Label};

pub struct Merge<'a> {
    scope: &'a Scope,
    /// There is one for each of the scope's ledgers.
    pub(crate) passes: Vec<Pass<'a>>,
    labels: Vec<Label>,
    filter: Option<&'a Filter>,
    pub(super) limit: u64,
    listed: u64,
    near_matches: u64,
}

#[expect(clippy::large_enum_variant, reason = "nearly every step is a row")]
pub enum Step {
    Found(Row),
    /// A batch was read. The caller can now show progress, or what it has found so far.
    Reading,
    /// The limit or the end of what is sealed was reached, and every removal was allowed.
    End,
}

impl<'a> Merge<'a> {
    /// Without a filter, it gives every row of the passes that `open` starts.
    pub(crate) fn new(
        scope: &'a Scope,
        filter: Option<&'a Filter>,
        open: impl FnMut(&'a LedgerStore) -> Result<Pass<'a>>,
    ) -> Result<Self> {
        let passes = scope.ledgers.iter().map(open).collect::<Result<_, _>>()?;
        let labels = scope.ledgers.iter().map(|dir| scope.label(dir)).collect();
        Ok(Self { scope, passes, labels, filter, limit: u64::MAX, listed: 0, near_matches: 0 })
    }

    /// Does a bounded amount of work. Call it until [`Step::End`] before relying on the rows.
    pub fn step(&mut self) -> Result<Step> {
        if let Some(pass) = self.passes.iter_mut().find(|it| it.queue.is_empty() && !it.at_end) {
            pass.read_batch(self.filter)?;
        } else if self.listed < self.limit
            && let Some(row) = self.take_earliest()
        {
            self.near_matches += u64::from(row.keys.contains_key("near_match"));
            self.listed += 1;
            return Ok(Step::Found(row));
        } else if let Some(pass) = self.passes.iter_mut().find(|pass| pass.owes_check()) {
            // A detail that was erased without authority may be the one that would have matched.
            pass.next_rows()?;
        } else {
            return Ok(Step::End);
        }
        Ok(Step::Reading)
    }

    pub fn done_and_total(&self) -> (u64, u64) {
        let each = self.passes.iter().map(|pass| pass.position.done_and_total());
        each.fold((0, 0), |sum, (done, total)| (sum.0 + done, sum.1 + total))
    }

    /// Makes the next steps look for more at the ends of live ledgers.
    pub fn resume(&mut self) {
        self.passes.iter_mut().for_each(|pass| pass.at_end = false);
    }

    /// Says what the rows that were given leave out.
    pub fn notes(&self) -> Vec<Sentence> {
        let mut notes = Vec::new();
        if self.passes.iter().any(|pass| !pass.queue.is_empty()) {
            notes.push(format!("more entries match than the {} that --limit allows", self.listed));
        } else if self.listed == 0 {
            notes.push("no entry matches".into());
        }
        notes.into_iter().chain(self.doubts()).map(|note| (Topic::Note, note)).collect()
    }

    /// Says how many entries could not say whether they match, and why.
    pub fn doubts(&self) -> impl Iterator<Item = String> + use<> {
        let near = Some((Doubt::NearMatch, self.near_matches)).filter(|(_, rows)| *rows > 0);
        let mut doubts = BTreeMap::from_iter(near);
        for (&doubt, entries) in self.passes.iter().flat_map(|pass| &pass.doubts) {
            *doubts.entry(doubt).or_default() += entries;
        }
        doubts.into_iter().map(|(doubt, entries)| doubt.explain(entries))
    }

    /// Warns of entries and ledgers that are known to be missing.
    pub fn warnings(&self) -> Vec<Sentence> {
        self.passes.iter().flat_map(Pass::shortfalls).chain(self.scope.fleet.caveats()).collect()
    }

    pub(super) fn take_earliest(&mut self) -> Option<Row> {
        let passes = self.passes.iter().enumerate();
        let (_, ledger) = passes.filter_map(|(at, it)| Some((it.queue.front()?.time, at))).min()?;
        let mut row = self.passes.get_mut(ledger)?.queue.pop_front()?;
        row.ledger = ledger;
        row.label(self.labels.get(ledger)?);
        Some(row)
    }
}
