//! Finds one ledger's matches, a sealed batch at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    path::Path,
};

use exeat_ledger::{Reader, Start, VerifierKey};

use super::{
    Filter, Position,
    filter::{Doubt, Match},
};
use crate::{failure::Failure, memory::Memory, row::Row};

pub struct Cursor<'a> {
    pub dir: &'a Path,
    /// Found, and not yet taken.
    pub matches: VecDeque<Row>,
    /// How many entries could not say whether they match, and why.
    pub doubts: BTreeMap<Doubt, u64>,
    pub position: Position,
    pub at_end: bool,
    /// How many entries `verify` last saw here.
    pub remembered_size: Option<u64>,
    saw_removal: bool,
    reader: Reader,
    filter: &'a Filter,
}

impl<'a> Cursor<'a> {
    pub fn open(
        dir: &'a Path,
        keys: &[VerifierKey],
        start: Start,
        filter: &'a Filter,
    ) -> Result<Self, Failure> {
        // The memory is read first, or a live ledger could seem to be short of it. Reporting a
        // damaged memory is left to `verify`.
        let remembered = Memory::of(dir).and_then(|memory| memory.recall()).ok().flatten();
        let reader = Reader::open(dir, keys, start)?;
        Ok(Self {
            dir,
            matches: VecDeque::new(),
            doubts: BTreeMap::new(),
            position: Position::new(&reader),
            at_end: false,
            remembered_size: remembered.map(|remembered| remembered.checkpoint.size()),
            saw_removal: false,
            reader,
            filter,
        })
    }

    pub fn read_batch(&mut self) -> Result<(), Failure> {
        let Some(batch) = self.reader.next_batch()? else {
            self.at_end = true;
            return Ok(());
        };
        self.position.pass(batch);
        for record in batch.records() {
            self.saw_removal |= record.detail.is_none();
            let row = Row::parse(record)?;
            match self.filter.test(&row) {
                Match::Yes => self.matches.push_back(row),
                Match::CannotSay(doubt) => *self.doubts.entry(doubt).or_default() += 1,
                Match::No => {}
            }
        }
        Ok(())
    }

    /// Whether something that was read is missing a part, and only the ledger's end can show that
    /// it was allowed to go.
    pub fn owes_check(&self) -> bool {
        self.saw_removal && !self.at_end
    }

    /// Checks the next batch without searching it.
    pub fn skip_batch(&mut self) -> Result<(), Failure> {
        match self.reader.next_batch()? {
            Some(batch) => self.position.pass(batch),
            None => self.at_end = true,
        }
        Ok(())
    }
}
