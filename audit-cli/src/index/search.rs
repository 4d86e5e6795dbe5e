//! Goes through the index part by part, and reads from the segments the rows that it points to.

use std::collections::BTreeSet;

use exeat_ledger::Excerpt;

use super::{Blocks, Counts, Index, Part, Plan, RowSet, Unusable, Wanted};
use crate::{Restated, Row};

/// Reading this many rows costs about as much as going elsewhere and checking a signature there.
const CLOSE_ROWS: u32 = 48;
const MOST_CLOSE_STEPS: usize = 8;

pub struct IndexSearch<'a> {
    pub index: Index,
    wanted: Wanted<'a>,
    finished_parts: usize,
    current: Option<Current>,
    /// Wanted writes whose ending has not come yet.
    open_writes: BTreeSet<u64>,
    counts: Counts,
    has_ended: bool,
}

/// What a search has given, for a reader to go on from.
#[derive(Default)]
pub struct HandedOut {
    /// Every entry before this one has been dealt with.
    pub before: u64,
    /// The rows from there on that were given too.
    also: Option<RowSet>,
}

struct Current {
    part: Part,
    plan: Plan,
    seen: RowSet,
    next_row: u32,
    /// The segment is opened when the first row is read.
    file: Option<(Excerpt, Blocks)>,
}

impl<'a> IndexSearch<'a> {
    pub fn new(index: Index, wanted: Wanted<'a>) -> Self {
        let (finished_parts, current, open_writes, counts, has_ended) = Default::default();
        Self { index, wanted, finished_parts, current, open_writes, counts, has_ended }
    }

    /// Gives a batch's wanted rows, and last the stand-ins. Gives `None` at the index's end, or if
    /// it turns out to be unusable: [`Self::handed_out`] then says what is left to do.
    pub fn next(&mut self, restated: &Restated) -> Option<Vec<Row>> {
        if self.has_ended {
            return None;
        }
        let rows = self.step(restated).inspect_err(|why| self.index.discard(why));
        rows.ok().flatten().or_else(|| {
            self.has_ended = true;
            Some(self.counts.take_stand_ins(self.handed_out().before.saturating_sub(1)))
        })
    }

    pub fn handed_out(&self) -> HandedOut {
        let next = self.index.catalogue.parts.get(self.finished_parts);
        HandedOut {
            before: next.map_or(self.index.size(), |part| part.first),
            also: self.current.as_ref().map(|current| current.seen.clone()),
        }
    }

    fn step(&mut self, restated: &Restated) -> Result<Option<Vec<Row>>, Unusable> {
        let Some(current) = &mut self.current else {
            let Some(part) = self.index.catalogue.parts.get(self.finished_parts).cloned() else {
                return Ok(None);
            };
            let (plan, seen) =
                (self.wanted.plan(&self.index.store, &part, restated)?, RowSet::none(part.rows));
            self.current = Some(Current { part, plan, seen, next_row: 0, file: None });
            return Ok(Some(Vec::new()));
        };
        let next = match self.open_writes.is_empty() {
            true => current.plan.read.first_from(current.next_row),
            false => Some(current.next_row),
        };
        let Some(next) = next.filter(|&row| row < current.part.rows) else {
            current.plan.count(&current.part, &current.seen, &mut self.counts)?;
            (self.current, self.finished_parts) = (None, self.finished_parts + 1);
            return Ok(Some(Vec::new()));
        };

        current.reach(next, &self.index)?;
        let Current { part, plan, seen, next_row, file } = current;
        let (mut rows, mut opened) = (Vec::new(), part.opened);
        for record in file.iter().flat_map(|(excerpt, _)| excerpt.batch().records()) {
            let wanted = plan.read.contains(part.row(record.seq));
            *next_row = part.row(record.seq + 1);
            if wanted || !self.open_writes.is_empty() {
                let mut row = Row::parse(record).map_err(|_| Unusable::Ledger)?;
                row.date(&mut opened);
                follow(&mut self.open_writes, &row, wanted && self.wanted.with_context);
                rows.push(row);
            }
        }
        rows.iter().for_each(|row| seen.insert(part.row(row.seq)));
        Ok(Some(rows))
    }
}

impl Current {
    /// Gives the last of the wanted rows that follow this one closely enough to share its seal.
    fn last_close_to(&self, row: u32) -> u32 {
        let next = |&row: &u32| {
            let near = row + 1..self.part.rows.min(row + CLOSE_ROWS);
            near.into_iter().rfind(|&row| self.plan.read.contains(row))
        };
        std::iter::successors(Some(row), next).take(MOST_CLOSE_STEPS).last().unwrap_or(row)
    }

    /// Reads on, or from the start of its block, to the batch that holds this row.
    fn reach(&mut self, row: u32, index: &Index) -> Result<(), Unusable> {
        let part = &self.part;
        let (mut excerpt, blocks, is_new) = match self.file.take() {
            Some((excerpt, blocks)) => (excerpt, blocks, false),
            None => {
                let excerpt = Excerpt::open(&index.dir, part.segment, false)?;
                (excerpt, Blocks::load(&index.store, part)?, true)
            }
        };
        let block = blocks.number_of(row);
        if is_new || blocks.first_row(block) > self.next_row {
            let (place, key) = blocks.place(&index.store, part, block)?;
            excerpt.jump(place, key)?;
        }
        let last = self.last_close_to(row);
        loop {
            if !excerpt.advance_to(part.first + u64::from(last) + 1)? {
                return Err(Unusable::Ledger);
            }
            if excerpt.batch().records().next_back().is_some_and(|last| part.row(last.seq) >= row) {
                self.file = Some((excerpt, blocks));
                return Ok(());
            }
        }
    }
}

impl HandedOut {
    pub fn contains(&self, seq: u64) -> bool {
        let Some(row) = seq.checked_sub(self.before) else { return true };
        self.also
            .as_ref()
            .zip(u32::try_from(row).ok())
            .is_some_and(|(rows, row)| rows.contains(row))
    }
}

fn follow(open_writes: &mut BTreeSet<u64>, row: &Row, wanted: bool) {
    match row.text("kind") {
        Some("intent") if wanted => _ = open_writes.insert(row.seq),
        Some("call") => _ = row.number("intent").map(|intent| open_writes.remove(&intent)),
        Some("start") => open_writes.clear(),
        _ => row.undelivered().for_each(|lost| open_writes.retain(|seq| !lost.contains(seq))),
    }
}
