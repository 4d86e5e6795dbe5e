//! Follows a ledger from a checkpoint on, for a reader that cannot take back what it has passed on.

use std::{
    collections::BTreeSet,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use jiff::Timestamp;

use super::{Reader, Skipped, Start, Successors, orders::Orders, salvage::Salvage};
use crate::{Checkpoint, Error, LedgerStore, Record, Result, store::Segment};

const LOOK_BACK_EVERY: Duration = Duration::from_secs(5);
/// Some file systems keep times in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// How far a [`Follower`] has come. It names no byte of any file, so it outlasts their rewriting.
#[derive(Clone)]
pub struct Place {
    pub checkpoint: Checkpoint,
    /// How many segments hold the entries under the checkpoint.
    pub segments: usize,
    /// Each of those segments that has not changed since this time was found intact.
    pub checked: Timestamp,
}

/// Unlike a [`Reader`], it finds the order for a removal before it yields the entry, and it checks
/// again the segments behind it whose files have changed.
pub struct Follower {
    reader: Reader,
    orders: Orders,
    salvage: Option<Salvage>,
    /// The first entry that has not been yielded.
    next_seq: u64,
    segments: usize,
    opened: Option<Timestamp>,
    checked: Timestamp,
    looked_back: Instant,
    /// The segments that were changing while they were read, to be checked once they are finished.
    unsettled: BTreeSet<u64>,
    /// The files that were read since [`Self::passed_on`].
    files: Vec<(PathBuf, FileId)>,
    /// The last file's length and time of change, when nothing new was last found in it.
    at_rest: Option<(u64, Option<Timestamp>)>,
}

/// A file system may give a deleted file's number to a new one, so its time of birth counts too.
type FileId = (u64, u64, Option<SystemTime>);

impl Follower {
    /// Starts after `place`, and fails unless the ledger still holds all that led there. Of that,
    /// it reads the last segment and those that have changed.
    pub fn open(dir: &LedgerStore, beside: Successors, place: Option<&Place>) -> Result<Self> {
        let orders = Orders::new(dir, beside);
        let start = place.map_or(Start::First, |it| Start::Entry(it.checkpoint.size()));
        let mut follower = Self::new(orders.reader(start)?, orders, None, place);
        if let Some(place) = place {
            follower.reach(&place.checkpoint)?;
            follower.look_back()?;
        }
        Ok(follower)
    }

    /// Starts after `place` in a damaged ledger that has a successor. It checks nothing behind it,
    /// and passes over what does not verify. A fault is an error only if nothing after it does.
    pub fn salvage(
        dir: &LedgerStore,
        origin: &str,
        mut beside: Successors,
        place: Option<&Place>,
    ) -> Result<Self> {
        let mut salvage = Salvage::new(dir, origin, &beside.keys)?;
        beside.keys.extend(salvage.keys());
        let reader = salvage.reader(place.map_or(0, |it| it.checkpoint.size()))?;
        let mut follower = Self::new(reader, Orders::new(dir, beside), Some(salvage), place);
        match place {
            Some(place) => follower.reach(&place.checkpoint)?,
            // This reads when the segment was opened, in case its opener is passed over.
            None => follower.reader.pending = follower.advance()?,
        }
        Ok(follower)
    }

    fn new(
        reader: Reader,
        orders: Orders,
        salvage: Option<Salvage>,
        place: Option<&Place>,
    ) -> Self {
        Self {
            reader,
            orders,
            salvage,
            next_seq: place.map_or(0, |it| it.checkpoint.size()),
            segments: place.map_or(0, |it| it.segments),
            opened: None,
            checked: place.map_or(Timestamp::now() - CLOCK_SLACK, |it| it.checked),
            looked_back: Instant::now(),
            unsettled: BTreeSet::new(),
            files: Vec::new(),
            at_rest: None,
        }
    }

    /// Gives the next entries and the checkpoint that seals them, or nothing at the end of what is
    /// sealed. Call [`Self::sync`] before passing them on. After an error it reads no more.
    pub fn next_batch(&mut self) -> Result<Option<(impl Iterator<Item = Record<'_>>, Checkpoint)>> {
        if self.salvage.is_none() && self.looked_back.elapsed() > LOOK_BACK_EVERY {
            self.look_back()?;
        }
        let from = self.next_seq;
        // The batch that reached the starting place may hold nothing after it.
        let checkpoint = loop {
            if !self.advance()? {
                return Ok(None);
            }
            let checkpoint = self.reader.checkpoint_so_far()?;
            if checkpoint.size() > from {
                break checkpoint;
            }
        };
        if let Some(salvage) = &mut self.salvage {
            salvage.note(&self.reader.scanner, from, &mut self.orders)?;
        }
        self.segments += usize::from(self.reader.scanner.segment.first >= from);
        self.next_seq = checkpoint.size();
        let (records, orders) = (self.reader.scanner.batch.records(), &self.orders);
        Ok(Some((records.filter(move |it| it.seq >= from && orders.allows(it)), checkpoint)))
    }

    /// Gives the first entry that has been neither yielded nor passed over.
    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    /// Gives what [`Self::salvage`] has passed over since this was last asked.
    pub fn take_skipped(&mut self) -> Vec<Skipped> {
        self.salvage.as_mut().map(|it| std::mem::take(&mut it.skipped)).unwrap_or_default()
    }

    /// Gives the place after a checkpoint that was yielded, or that it started from.
    pub fn place(&self, checkpoint: Checkpoint) -> Place {
        let later = checkpoint.size()..self.next_seq;
        let later = self.reader.segments.iter().filter(|it| later.contains(&it.first)).count();
        Place { checkpoint, segments: self.segments.saturating_sub(later), checked: self.checked }
    }

    /// Says when the segment that it is in was opened, which is all that dates a pruned entry.
    pub fn segment_opened(&self) -> Option<Timestamp> {
        self.opened
    }

    /// Makes sure that a power cut cannot take what was yielded.
    pub fn sync(&self) -> Result<()> {
        self.reader.scanner.sync()
    }

    /// Notes that nothing which was yielded so far is still held.
    pub fn passed_on(&mut self) {
        self.files.drain(..self.files.len().saturating_sub(1));
    }

    /// Says whether a file that it read has been replaced or cut, as by an erasure or a restore.
    /// What it yielded may then hold erased details, and it must be opened again.
    pub fn is_stale(&self) -> bool {
        let is_same =
            |(path, id): &(PathBuf, FileId)| path.metadata().is_ok_and(|it| id_of(&it) == *id);
        let read = self.reader.scanner.sealed.as_ref().map_or(0, |sealed| sealed.end);
        !self.files.iter().all(is_same)
            || self.reader.file().metadata().is_ok_and(|it| it.len() < read)
    }

    /// Says whether the last file was written to without growing, since this was last asked.
    pub fn was_overwritten(&mut self) -> bool {
        let now = self.reader.file().metadata().ok().map(|it| (it.len(), changed_at(&it)));
        let before = std::mem::replace(&mut self.at_rest, now);
        before.zip(now).is_some_and(|(before, now)| before.0 == now.0 && before.1 != now.1)
    }

    fn advance(&mut self) -> Result<bool> {
        let found = match &mut self.salvage {
            Some(salvage) => salvage.advance(&mut self.reader)?,
            None => self.reader.step()?,
        };
        let scanner = &self.reader.scanner;
        if self.files.last().is_none_or(|(path, _)| *path != scanner.segment.path) {
            self.files
                .extend(scanner.metadata().map(|it| (scanner.segment.path.clone(), id_of(&it))));
        }
        if found {
            let opener =
                scanner.batch.records().next().filter(|it| it.seq == scanner.segment.first);
            self.opened = opener.and_then(|it| it.time()).or(self.opened);
        }
        if found && self.salvage.is_none() {
            let checked = self.orders.check(&scanner.batch, scanner.segment.first);
            // The seals of a run that come before the fault are good.
            if matches!(checked, Err(Error::Broken(_))) && self.reader.scanner.split_run()? {
                return self.advance();
            }
            checked?;
        }
        Ok(found)
    }

    /// Pruning joins batches, so the checkpoint may lie within one. That batch is left to be read.
    fn reach(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let known = checkpoint.size();
        while self.advance()? {
            let batch = &self.reader.scanner.batch;
            if batch.next_seq() >= known {
                let before = Some(&batch.tree_before).filter(|tree| tree.size() == known);
                let root = before.map(|tree| tree.root()).or_else(|| batch.root_at(known));
                let was_skipped = self.salvage.is_some() && batch.tree_before.size() > known;
                self.reader.pending = true;
                let holds = was_skipped || root.as_ref() == Some(checkpoint.root());
                return if holds { Ok(()) } else { Err(Error::Forked { known }) };
            }
        }
        Err(Error::Behind { size: self.reader.checkpoint_so_far()?.size(), known })
    }

    /// Checks the finished segments behind it that have changed, or all if one is gone or new.
    fn look_back(&mut self) -> Result<()> {
        let (now, current) = (Timestamp::now() - CLOCK_SLACK, self.reader.scanner.segment.first);
        let mut segments = Segment::list(&self.reader.dir)?;
        let count = segments.partition_point(|it| it.first < self.next_seq);
        segments.retain(|it| it.first <= current);
        for (index, segment) in segments.iter().enumerate() {
            if count != self.segments || self.has_changed(&segment.path) {
                self.unsettled.insert(segment.first);
            }
            if segment.first < current && self.unsettled.remove(&segment.first) {
                let start = if index == 0 { Start::First } else { Start::Entry(segment.first) };
                match self.check_segment(start, segment.first) {
                    Err(Error::Archived { .. }) => {}
                    checked => checked?,
                }
            }
        }
        if count != self.segments && segments.first().is_some_and(|it| it.first == current) {
            // No segment is left before the current one, which must then be the ledger's first.
            self.orders.reader(Start::First)?;
        }
        (self.segments, self.checked, self.looked_back) = (count, now, Instant::now());
        Ok(())
    }

    /// Reads on into the next segment, whose opener vouches for how this one ends.
    fn check_segment(&mut self, start: Start, first: u64) -> Result<()> {
        let mut reader = self.orders.reader(start)?;
        while reader.next_batch()?.is_some() && reader.scanner.segment.first <= first {
            self.orders.check(&reader.scanner.batch, reader.scanner.segment.first)?;
        }
        Ok(())
    }

    fn has_changed(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|it| changed_at(&it).is_none_or(|time| time >= self.checked))
    }
}

/// Unlike the time of modification, this one cannot be set by whoever changes the file.
fn changed_at(file: &Metadata) -> Option<Timestamp> {
    Timestamp::new(file.ctime(), file.ctime_nsec().try_into().ok()?).ok()
}

fn id_of(file: &Metadata) -> FileId {
    (file.dev(), file.ino(), file.created().ok())
}
