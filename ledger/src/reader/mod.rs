//! Reads a ledger in order, live or not, and yields only what a good seal covers.

mod ahead;
mod follower;
mod orders;
mod salvage;
mod successors;

use std::{cell::LazyCell, path::Path};

pub use self::{
    ahead::ReadAhead,
    follower::{Follower, Place},
    salvage::Skipped,
    successors::Successors,
};
use crate::{
    Batch, Bookmark, Checkpoint, Damage, Error, LedgerStore, Removals, Result, Tail, VerifierKey,
    fleet::Roster,
    handovers,
    scan::{Scanner, Sealed},
    store::Segment,
};

/// Reading starts with a segment's first entry, so it may start before what is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    /// Reading starts at or before this entry.
    Entry(u64),
    /// Reading starts at or before the last sealed entry.
    Last,
}

pub struct Reader {
    dir: LedgerStore,
    check_signatures: bool,
    segments: Vec<Segment>,
    pub(crate) scanner: Scanner,
    /// The segment before the scanner's, once one has been read to its end.
    pub(crate) before: Option<(Segment, Sealed)>,
    /// The scanner holds a batch that has not been handed out.
    pending: bool,
    removals: Removals,
    successors: Successors,
}

impl Reader {
    /// Opens a ledger and reads its first batch. `trusted` must hold the ledger's first key.
    pub fn open(dir: &LedgerStore, trusted: &[VerifierKey], start: Start) -> Result<Self> {
        // If they cannot be followed, reading starts under the first key, and meets the fault.
        let handovers = LazyCell::new(|| handovers(dir, trusted).unwrap_or_default());
        let brought_in = |key: &VerifierKey| handovers.iter().any(|handover| handover.key == *key);
        Self::open_at(dir, start, true, |key| trusted.contains(key) || brought_in(key))
    }

    /// Starts with the batch at `bookmark`, which must be there, and sealed by `key`.
    pub fn resume(dir: &LedgerStore, bookmark: Bookmark, key: VerifierKey) -> Result<Self> {
        let (segments, seq) = (Segment::list(dir)?, bookmark.next_seq());
        let segment = segments.iter().rfind(|segment| segment.first <= seq);
        let segment = segment.ok_or_else(|| Error::NoLedger(dir.to_path_buf()))?;
        let mut scanner = Scanner::open(segment.clone(), true)?;
        scanner.jump(bookmark, key)?;
        if !scanner.advance(Some(segment) != segments.last())? {
            return Err(Error::broken(&segment.path, None, seq, Damage::CutShort));
        }
        Ok(Self::with_batch(dir, true, segments, scanner))
    }

    /// Accepts the removals that these ledgers order for this one.
    pub fn beside(self, successors: &[LedgerStore], keys: &[VerifierKey]) -> Self {
        Self { successors: Successors { dirs: successors.into(), keys: keys.into() }, ..self }
    }

    /// Starts in the latest segment, at or before `start`, whose key `believes` accepts.
    pub(crate) fn open_at(
        dir: &LedgerStore,
        start: Start,
        check_signatures: bool,
        believes: impl Fn(&VerifierKey) -> bool,
    ) -> Result<Self> {
        let segments = Segment::list(dir)?;
        let wanted = match start {
            Start::First => 0,
            Start::Entry(seq) => seq,
            Start::Last => u64::MAX,
        };
        let candidates = segments.partition_point(|segment| segment.first <= wanted).max(1);
        for (index, segment) in segments.iter().enumerate().take(candidates).rev() {
            let mut scanner = Scanner::open(segment.clone(), check_signatures)?;
            scanner.advance(index + 1 < segments.len())?;
            let opening = scanner.sealed.as_ref().map(|sealed| &sealed.opening);
            if segment.first == 0
                || segment.first > wanted
                || !opening.is_some_and(|chain| believes(&chain.key))
            {
                if index > 0 {
                    continue;
                }
                let own = opening.map(|chain| chain.key.clone()).filter(&believes);
                Scanner::link(segment, opening, None, own.as_slice())?;
            }
            return Ok(Self::with_batch(dir, check_signatures, segments, scanner));
        }
        Err(Error::NoLedger(dir.to_path_buf()))
    }

    /// Gives the next batch, or nothing at the end of what is sealed. It can be called again later
    /// to follow a live ledger. After an error the reader is of no more use. Short batches come
    /// several as one, but never a segment's first.
    ///
    /// Whether a missing detail or entry was lawfully removed is known only at the end, where
    /// one that was not is an error.
    pub fn next_batch(&mut self) -> Result<Option<&Batch>> {
        if self.step()? {
            self.removals.note(&self.scanner.batch);
            return Ok(Some(&self.scanner.batch));
        }
        let checkpoint = self.checkpoint_so_far()?;
        self.removals.check(&self.dir, checkpoint.origin(), &self.successors).map(|()| None)
    }

    /// Gives the checkpoint of the last batch read, once that batch is surely on disk.
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        self.scanner.sync()?;
        self.checkpoint_so_far()
    }

    /// Gives the same without syncing, so a power cut could still take the batch.
    pub fn checkpoint_so_far(&self) -> Result<Checkpoint> {
        let checkpoint = self.last_sealed().map(|sealed| sealed.checkpoint.clone());
        checkpoint.ok_or_else(|| Error::NoLedger(self.dir.to_path_buf()))
    }

    /// Gives the position after the last batch read.
    pub fn bookmark(&self) -> Option<Bookmark> {
        self.last_sealed().map(Sealed::bookmark)
    }

    /// Gives the file that the last batch came from.
    pub fn file(&self) -> &Path {
        &self.scanner.segment.path
    }

    /// Gives what followed the last seal, when the end was last reached.
    pub fn tail(&self) -> Option<Tail> {
        self.scanner.tail()
    }

    /// Gives the first entry of each segment, dropped or not.
    pub fn segment_starts(&self) -> Vec<u64> {
        self.segments.iter().map(|segment| segment.first).collect()
    }

    fn with_batch(
        dir: &LedgerStore,
        check_signatures: bool,
        segments: Vec<Segment>,
        scanner: Scanner,
    ) -> Self {
        let (dir, (before, removals, successors)) = (dir.clone(), Default::default());
        let pending = true;
        Self { dir, check_signatures, segments, scanner, before, pending, removals, successors }
    }

    fn last_sealed(&self) -> Option<&Sealed> {
        self.scanner.sealed.as_ref().or(self.before.as_ref().map(|(_, sealed)| sealed))
    }

    fn next_segment(&self) -> Option<Segment> {
        let after =
            self.segments.partition_point(|segment| segment.first <= self.scanner.segment.first);
        self.segments.get(after).cloned()
    }

    /// Moves to the next batch, and leaves its removals for the caller to check.
    fn step(&mut self) -> Result<bool> {
        Ok(std::mem::take(&mut self.pending) || self.advance()?)
    }

    fn advance(&mut self) -> Result<bool> {
        loop {
            let next = self.next_segment();
            let first_batch = self.scanner.sealed.is_none();
            let found = self.scanner.advance(next.is_some())?;
            if first_batch {
                let opening = self.scanner.sealed.as_ref().map(|sealed| &sealed.opening);
                let before = self.before.as_ref().map(|(_, sealed)| &sealed.chain);
                Scanner::link(&self.scanner.segment, opening, before, &[])?;
            }
            if found {
                return Ok(true);
            }
            if let Some(next) = next {
                let next = Scanner::open(next, self.check_signatures)?;
                let done = std::mem::replace(&mut self.scanner, next);
                self.before = done.sealed.map(|sealed| (done.segment, sealed));
                continue;
            }
            self.segments = Segment::list(&self.dir)?;
            if self.next_segment().is_none() {
                return Ok(false);
            }
        }
    }
}

impl Roster {
    /// Reads the ledger's origin and the roster in force at `start`. A roster starts a segment, and
    /// openers repeat it, so only one batch is read.
    pub fn at(
        dir: &LedgerStore,
        trusted: &[VerifierKey],
        start: Start,
    ) -> Result<(String, Option<Self>)> {
        let sealed =
            |it: Reader| it.scanner.sealed.ok_or_else(|| Error::NoLedger(dir.to_path_buf()));
        // Every command starts here, so changes of key are followed only for a roster's sake.
        let is_namesake = |key: &VerifierKey| trusted.iter().any(|it| it.origin() == key.origin());
        let Sealed { opening, mut chain, .. } =
            sealed(Reader::open_at(dir, start, true, is_namesake)?)?;
        if chain.roster.is_some() && !trusted.contains(&opening.key) {
            chain = sealed(Reader::open(dir, trusted, start)?)?.chain;
        }
        Ok((chain.key.origin().into(), chain.roster.map(|roster| *roster)))
    }
}
