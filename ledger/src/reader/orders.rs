//! Looks ahead for the signed entries that allow a batch's erased details and pruned entries.

use std::mem;

use super::{Reader, Start, Successors};
use crate::{
    Batch, Kind, LedgerStore, Removals, Result, VerifierKey, data::Succession, handovers,
    scan::Scanner, store::Segment,
};

pub(super) struct Orders {
    dir: LedgerStore,
    /// Its keys include the ledger's own first key.
    beside: Successors,
    /// Only what may be removed is kept here, and that is sorted.
    known: Removals,
}

impl Orders {
    pub fn new(dir: &LedgerStore, beside: Successors) -> Self {
        Self { dir: dir.clone(), beside, known: Removals::default() }
    }

    pub fn reader(&self, start: Start) -> Result<Reader> {
        let Successors { dirs, keys } = &self.beside;
        Ok(Reader::open(&self.dir, keys, start)?.beside(dirs, keys))
    }

    /// Fails if anything is missing from the batch without an order. `segment` is where it lies.
    pub fn check(&mut self, batch: &Batch, segment: u64) -> Result<()> {
        if !self.allows(batch) {
            self.learn(self.in_first_batches(segment)?);
        }
        if !self.allows(batch) {
            // The order may be anywhere, or in a successor. If there is none, the reader fails.
            let mut reader = self.reader(Start::Entry(segment))?;
            while reader.next_batch()?.is_some() {}
            let origin = reader.checkpoint_so_far()?.origin().to_owned();
            // The file may have been replaced since the batch was read.
            let Removals { erasable, prunable, .. } = reader.removals;
            let mut removals = Removals { erasable, prunable, ..Removals::default() };
            removals.note(batch);
            removals.check(&self.dir, &origin, &self.beside)?;
            self.learn(removals);
        }
        Ok(())
    }

    fn allows(&self, batch: &Batch) -> bool {
        batch.records().all(|record| match (record.entry, record.detail) {
            (None, _) => self.known.prunable.contains(record.seq),
            (_, None) => self.known.erasable.contains(record.seq) || self.dir.lacks_details(),
            _ => true,
        })
    }

    /// The writer puts each order in a segment's first batch.
    fn in_first_batches(&self, after: u64) -> Result<Removals> {
        let later = handovers(&self.dir, &self.beside.keys)?.into_iter().map(|it| it.key);
        let keys: Vec<_> = later.chain(self.beside.keys.iter().cloned()).collect();
        let origin = Scanner::opening(&Segment::new(&self.dir, after))?.key.origin().to_owned();
        let mut found = Removals::default();
        for segment in Segment::list(&self.dir)?.into_iter().filter(|it| it.first > after) {
            let scanner = first_batch(segment, |key| key.origin() == origin && keys.contains(key));
            scanner.iter().for_each(|scanner| found.note(&scanner.batch));
        }
        Ok(found)
    }

    fn learn(&mut self, more: Removals) {
        let Removals { erasable, prunable, .. } = &mut self.known;
        for (known, mut more) in [(erasable, more.erasable), (prunable, more.prunable)] {
            more.append(mem::take(known));
            *known = more.sorted();
        }
    }
}

impl Succession {
    /// Reads which ledger this one succeeds, if a trusted key says so.
    pub fn of(dir: &LedgerStore, trusted: &[VerifierKey]) -> Option<Self> {
        let scanner = first_batch(Segment::new(dir, 0), |key| trusted.contains(key))?;
        scanner.batch.records().find_map(|record| record.parse()?.data_if(Kind::Succession))
    }
}

/// Gives nothing for a segment that cannot be read. Whoever reads on meets that fault.
fn first_batch(segment: Segment, believes: impl Fn(&VerifierKey) -> bool) -> Option<Scanner> {
    let mut scanner = Scanner::open_start(segment).ok()?;
    scanner.advance(false).ok()?;
    believes(&scanner.sealed.as_ref()?.opening.key).then_some(scanner)
}
