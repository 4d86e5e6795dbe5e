//! Looks ahead for the signed entries that allow a batch's erased details and pruned entries.

use std::mem;

use super::{Reader, Start, Successors};
use crate::{
    Batch, Error, Kind, LedgerStore, Record, Removals, Result, VerifierKey, data::Succession,
    handovers, scan::Scanner, store::Segment,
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
        if self.allows_all(batch) {
            return Ok(());
        }
        let origin = Scanner::opening(&Segment::new(&self.dir, segment))?.key.origin().to_owned();
        self.learn(self.in_first_batches(segment, &origin)?);
        if self.allows_all(batch) {
            return Ok(());
        }
        // The order may be anywhere, or in a successor. A later fault matters only if it may hide it.
        let fault = match self.read_from(segment) {
            Err(fault @ Error::Broken(_)) => Some(fault),
            read => read.map(|()| None)?,
        };
        // The file may have been replaced since the batch was read.
        let (erasable, prunable) = (self.known.erasable.clone(), self.known.prunable.clone());
        let mut removals = Removals { erasable, prunable, ..Removals::default() };
        removals.note(batch);
        let checked = removals.check(&self.dir, &origin, &self.beside);
        self.learn(removals);
        checked.map_err(|unallowed| fault.unwrap_or(unallowed))
    }

    /// Says whether the entry is whole, or an order that was found allows what it lacks.
    pub fn allows(&self, record: &Record<'_>) -> bool {
        match (record.entry, record.detail) {
            (None, _) => self.known.prunable.contains(record.seq),
            (_, None) => self.known.erasable.contains(record.seq) || self.dir.lacks_details(),
            _ => true,
        }
    }

    fn allows_all(&self, batch: &Batch) -> bool {
        batch.records().all(|record| self.allows(&record))
    }

    /// Learns the orders from this segment on, as far as the ledger can be read.
    fn read_from(&mut self, segment: u64) -> Result<()> {
        let (mut reader, mut found) = (self.reader(Start::Entry(segment))?, Removals::default());
        let mut read = || -> Result<()> {
            while reader.step()? {
                found.note(&reader.scanner.batch);
            }
            Ok(())
        };
        let read = read();
        self.learn(found);
        read
    }

    /// The writer puts each order in a segment's first batch.
    fn in_first_batches(&self, after: u64, origin: &str) -> Result<Removals> {
        let later = match handovers(&self.dir, &self.beside.keys) {
            Err(Error::Broken(_)) => Vec::new(),
            later => later?,
        };
        let later = later.into_iter().map(|it| it.key);
        let keys: Vec<_> = later.chain(self.beside.keys.iter().cloned()).collect();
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
