//! Reads on past damage, in a ledger that has a successor and so will never be mended.
//!
//! Each segment verifies by itself, so a fault costs at most the rest of its segment.

use super::{Reader, orders::Orders};
use crate::{
    Batch, Damage, Error, Fault, LedgerStore, Result, VerifierKey, handovers, scan::Scanner,
    store::Segment,
};

/// Entries that were passed over, because they do not verify.
pub struct Skipped {
    pub first: u64,
    pub last: u64,
    pub fault: Fault,
}

pub(super) struct Salvage {
    dir: LedgerStore,
    segments: Vec<Segment>,
    /// The ledger's own keys, each with the last segment that it may open.
    keys: Vec<(VerifierKey, u64)>,
    /// The segment of the last good batch.
    segment: u64,
    /// The segment whose removals have had all their orders looked for.
    searched: Option<u64>,
    /// The first fault since a batch was last handed out.
    fault: Option<Fault>,
    pub skipped: Vec<Skipped>,
}

impl Salvage {
    /// Learns the ledger's keys from first batches, where the writer puts a rotation.
    pub fn new(dir: &LedgerStore, origin: &str, trusted: &[VerifierKey]) -> Result<Self> {
        let later = handovers(dir, trusted).unwrap_or_default().into_iter().map(|it| it.key);
        let keys = trusted.iter().cloned().chain(later).filter(|key| key.origin() == origin);
        let mut salvage = Self {
            dir: dir.clone(),
            segments: Segment::list(dir)?,
            keys: keys.map(|key| (key, u64::MAX)).collect(),
            segment: 0,
            searched: None,
            fault: None,
            skipped: Vec::new(),
        };
        for segment in &salvage.segments {
            let sealed = match salvage.enter(Scanner::open_start(segment.clone())?) {
                Err(Error::Broken(_)) => None,
                scanner => scanner?.sealed,
            };
            if let Some(sealed) = sealed.filter(|it| it.chain.key != it.opening.key) {
                let replaced = salvage.keys.iter_mut().filter(|it| it.0 == sealed.opening.key);
                replaced.for_each(|(_, until)| *until = segment.first);
                salvage.keys.push((sealed.chain.key, u64::MAX));
            }
        }
        Ok(salvage)
    }

    pub fn keys(&self) -> impl Iterator<Item = VerifierKey> {
        self.keys.iter().map(|(key, _)| key.clone())
    }

    /// Starts in the segment that holds this entry, or else in the next that verifies.
    pub fn reader(&mut self, seq: u64) -> Result<Reader> {
        self.reader_from(self.segments.partition_point(|it| it.first <= seq).saturating_sub(1))
    }

    /// Reads the next good batch. A fault is an error only if nothing after it verifies.
    pub fn advance(&mut self, reader: &mut Reader) -> Result<bool> {
        let found = match reader.step() {
            Err(Error::Broken(fault)) => {
                self.fault.get_or_insert(fault);
                let next = self.segments.partition_point(|it| it.first <= self.segment);
                *reader = self.reader_from(next)?;
                reader.step()?
            }
            found => found?,
        };
        self.segment = reader.scanner.segment.first;
        Ok(found)
    }

    /// Notes what is lost from entry `from` to the end of the batch that was just read.
    pub fn note(&mut self, scanner: &Scanner, from: u64, orders: &mut Orders) -> Result<()> {
        let Scanner { batch, segment, .. } = scanner;
        let fault = |entry, damage| Fault { file: segment.path.clone(), line: None, entry, damage };
        let (met, first) = (self.fault.take(), batch.tree_before.size());
        if first > from {
            let last = first - 1;
            let fault = met.unwrap_or_else(|| fault(from, Damage::Missing { last }));
            self.skipped.push(Skipped { first: from, last, fault });
        }
        self.find_orders(batch, orders)?;
        for record in batch.records().filter(|it| it.seq >= from && !orders.allows(it)) {
            let (seq, damage) = match record.entry {
                Some(_) => (record.seq, Damage::UnauthorisedErasure),
                None => (record.seq, Damage::UnauthorisedPruning),
            };
            match self.skipped.last_mut() {
                Some(it) if it.last + 1 == seq && it.fault.damage == damage => it.last = seq,
                _ => {
                    self.skipped.push(Skipped { first: seq, last: seq, fault: fault(seq, damage) })
                }
            }
        }
        Ok(())
    }

    /// A search that fails has read all that there is, so it is not repeated for each batch.
    fn find_orders(&mut self, batch: &Batch, orders: &mut Orders) -> Result<()> {
        if self.searched != Some(self.segment) {
            match orders.check(batch, self.segment) {
                Err(Error::Broken(_)) => self.searched = Some(self.segment),
                checked => checked?,
            }
        }
        Ok(())
    }

    fn reader_from(&mut self, index: usize) -> Result<Reader> {
        for segment in self.segments.iter().skip(index) {
            match self.enter(Scanner::open(segment.clone(), true)?) {
                Err(Error::Broken(fault)) => self.fault = self.fault.take().or(Some(fault)),
                scanner => {
                    return Ok(Reader::with_batch(
                        &self.dir,
                        true,
                        self.segments.clone(),
                        scanner?,
                    ));
                }
            }
        }
        Err(self.fault.take().map_or(Error::NoLedger(self.dir.to_path_buf()), Error::Broken))
    }

    /// Reads a segment's first batch, which must be sealed by a key that had not been replaced.
    fn enter(&self, mut scanner: Scanner) -> Result<Scanner> {
        scanner.advance(Some(&scanner.segment) != self.segments.last())?;
        let first = scanner.segment.first;
        let may_open =
            |key: &VerifierKey| self.keys.iter().any(|(it, until)| it == key && first <= *until);
        let damage = match scanner.sealed.as_ref().map(|it| may_open(&it.opening.key)) {
            Some(true) => return Ok(scanner),
            Some(false) => Damage::KeyChanged,
            None => Damage::CutShort,
        };
        Err(Error::broken(&scanner.segment.path, None, first, damage))
    }
}
