//! Checks a whole ledger, its segments in parallel, and how it stands to anchors.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    num::NonZero,
    panic::resume_unwind,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use jiff::Timestamp;

use crate::{
    Anchor, Checkpoint, Error, Hash, LedgerStore, Removals, Result, Standing, Successors, Tail,
    VerifierKey,
    batch::Meaning,
    data::ErasureOrder,
    dropped,
    fleet::Roster,
    scan::{Scanner, Sealed},
    store::Segment,
    tree::Node,
};

/// Bytes checked so far and in all, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    pub done: AtomicU64,
    pub total: AtomicU64,
}

/// An unbroken chain. Whether it is the whole ledger is for `standings` to say.
#[derive(Debug)]
pub struct Verified {
    /// The checkpoint of the last seal, which is on disk.
    pub checkpoint: Checkpoint,
    /// The given key, then those that rotations brought in.
    pub keys: Vec<VerifierKey>,
    /// Each segment's first entry and file.
    pub segments: Vec<(u64, PathBuf)>,
    pub first_time: Option<Timestamp>,
    pub last_time: Option<Timestamp>,
    pub erased: u64,
    pub pruned: u64,
    pub tail: Option<Tail>,
    /// How the ledger stands to each anchor, in their order.
    pub standings: Vec<Standing>,
    /// All its rosters, merged. It is empty for a gateway that was never in a fleet.
    pub roster: Roster,
    /// Its `erasure_order` entries, each with its tenant.
    pub obeyed: Vec<(Option<String>, ErasureOrder)>,
}

/// Checks every entry, seal and removal. `trusted` must hold the ledger's first key, and its other
/// keys count for anchors. Read the anchors first, or a live ledger may seem to be behind them.
pub fn verify(
    dir: &LedgerStore,
    trusted: &[VerifierKey],
    anchors: &[Anchor],
    progress: &Progress,
) -> Result<Verified> {
    verify_beside(dir, &[], trusted, anchors, progress)
}

/// Does as [`verify`], and accepts the removals that `successors` with trusted keys order.
pub fn verify_beside(
    dir: &LedgerStore,
    successors: &[LedgerStore],
    trusted: &[VerifierKey],
    anchors: &[Anchor],
    progress: &Progress,
) -> Result<Verified> {
    let job = Job {
        sizes: anchors.iter().map(|anchor| anchor.checkpoint.size()).collect(),
        seqs: anchors.iter().filter_map(|anchor| Some(anchor.entry?.0)).collect(),
        progress,
    };
    let mut all = Findings::default();
    let mut done = 0;
    loop {
        let segments = Segment::list(dir)?;
        let kept =
            segments.iter().rposition(Segment::is_dropped).and_then(|at| segments.get(at + 1));
        if let Some(kept) = kept.filter(|_| !dir.has_archive()) {
            return Err(dropped::check_rest(dir, kept, successors, trusted));
        }
        let sizes = segments.iter().filter_map(|segment| segment.path.metadata().ok());
        progress.total.store(sizes.map(|file| file.len()).sum(), Relaxed);
        let Some((last, finished)) = segments.get(done..).and_then(<[_]>::split_last) else {
            return Err(Error::NoLedger(dir.to_path_buf()));
        };
        // The last segment is read beside the others, as far as it goes by then.
        let (others, so_far) = thread::scope(|scope| {
            let so_far = scope.spawn(|| {
                let mut scanner = Scanner::open(last.clone(), true)?;
                job.scan(&mut scanner, false, Findings::default()).map(|found| (scanner, found))
            });
            let others = job.scan_together(finished, |it, found| all.append(it, found, trusted));
            (others, joined(so_far))
        });
        others?;
        done += finished.len();

        // An erasure's entry is written before the details go, so the ledger's end is read last,
        // and only if this segment still is the last.
        if Segment::list(dir)?.last() != Some(last) {
            continue;
        }
        let (mut scanner, so_far) = so_far?;
        let found = job.scan(&mut scanner, false, so_far)?.ending(scanner);
        // An archive's segment cannot be held open.
        if !found.removals.is_allowed() && Segment::list(dir)?.last() != Some(last) {
            continue;
        }
        all.append(last, found, trusted)?;
        let checkpoint =
            all.sealed.take().ok_or_else(|| Error::NoLedger(dir.to_path_buf()))?.checkpoint;
        let successors = Successors { dirs: successors.into(), keys: trusted.into() };
        all.removals.check(dir, checkpoint.origin(), &successors)?;
        return Ok(Verified {
            standings: all.standings(anchors, trusted, &checkpoint),
            checkpoint,
            keys: all.keys,
            segments: segments.into_iter().map(|segment| (segment.first, segment.path)).collect(),
            first_time: all.first_time,
            last_time: all.last_time,
            erased: all.removals.erased.count(),
            pruned: all.removals.pruned.count(),
            tail: all.tail,
            roster: all.roster,
            obeyed: all.obeyed,
        });
    }
}

struct Job<'a> {
    /// The tree sizes and entries that anchors speak of.
    sizes: BTreeSet<u64>,
    seqs: BTreeSet<u64>,
    progress: &'a Progress,
}

/// What one segment holds, or several in a row.
#[derive(Default)]
struct Findings {
    sealed: Option<Sealed>,
    tail: Option<Tail>,
    keys: Vec<VerifierKey>,
    removals: Removals,
    roots: HashMap<u64, Node>,
    hashes: HashMap<u64, Hash>,
    /// The notes of the good seals at anchors' sizes, whose signatures need no second check.
    notes: HashSet<Hash>,
    roster: Roster,
    obeyed: Vec<(Option<String>, ErasureOrder)>,
    first_time: Option<Timestamp>,
    last_time: Option<Timestamp>,
}

impl Job<'_> {
    /// Scans segments on more threads than there are cores. `take` gets the findings in order.
    fn scan_together(
        &self,
        segments: &[Segment],
        mut take: impl FnMut(&Segment, Findings) -> Result<()>,
    ) -> Result<()> {
        let scan = |segment: &Segment| {
            let mut scanner = Scanner::open(segment.clone(), true)?;
            Ok(self.scan(&mut scanner, true, Findings::default())?.ending(scanner))
        };
        let at_once = 2 * thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let mut waiting = segments.iter().map(|it| (it, scope.spawn(|| scan(it))));
            let mut running: VecDeque<_> = waiting.by_ref().take(at_once).collect();
            while let Some((segment, thread)) = running.pop_front() {
                take(segment, joined::<Result<_>>(thread)?)?;
                running.extend(waiting.next());
            }
            Ok(())
        })
    }

    /// Adds what the scanner has yet to read.
    fn scan(&self, scanner: &mut Scanner, finished: bool, mut found: Findings) -> Result<Findings> {
        while scanner.advance(finished)? {
            let batch = &scanner.batch;
            let (start, end) = (batch.tree_before.size(), batch.next_seq());
            for &size in self.sizes.range(start + 1..=end) {
                found.roots.extend(batch.root_at(size).map(|root| (size, root)));
            }
            let anchored = scanner.sealed.as_ref().filter(|_| self.sizes.contains(&end));
            found.notes.extend(anchored.map(|sealed| Hash::of(sealed.checkpoint.to_string())));
            for slot in &batch.slots {
                if self.seqs.contains(&slot.seq) {
                    found.hashes.insert(slot.seq, slot.hash);
                }
                match &slot.meaning {
                    Meaning::Rotation(key) => found.keys.push(VerifierKey::clone(key)),
                    Meaning::Roster(roster) => found.roster.absorb(roster),
                    Meaning::Obeyed(obeyed) => found.obeyed.push(*obeyed.clone()),
                    _ => {}
                }
            }
            found.removals.note(batch);
            found.first_time =
                found.first_time.or_else(|| batch.records().find_map(|record| record.time()));
            found.last_time =
                batch.records().rev().find_map(|record| record.time()).or(found.last_time);
            self.progress.done.fetch_add(batch.stored_bytes(), Relaxed);
        }
        if !finished {
            scanner.sync()?;
        }
        Ok(found)
    }
}

fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

impl Findings {
    fn ending(self, scanner: Scanner) -> Self {
        Self { tail: scanner.tail(), sealed: scanner.sealed, ..self }
    }

    fn append(&mut self, segment: &Segment, next: Self, trusted: &[VerifierKey]) -> Result<()> {
        let opening = next.sealed.as_ref().map(|sealed| &sealed.opening);
        Scanner::link(segment, opening, self.sealed.as_ref().map(|sealed| &sealed.chain), trusted)?;
        if self.keys.is_empty() {
            self.keys.extend(opening.map(|chain| chain.key.clone()));
        }
        self.keys.extend(next.keys);
        self.sealed = next.sealed.or(self.sealed.take());
        self.tail = next.tail;
        self.removals.append(next.removals);
        self.roots.extend(next.roots);
        self.hashes.extend(next.hashes);
        self.notes.extend(next.notes);
        self.roster.absorb(&next.roster);
        self.obeyed.extend(next.obeyed);
        self.first_time = self.first_time.or(next.first_time);
        self.last_time = next.last_time.or(self.last_time);
        Ok(())
    }

    fn standings(
        &self,
        anchors: &[Anchor],
        trusted: &[VerifierKey],
        last: &Checkpoint,
    ) -> Vec<Standing> {
        // The receipts of one batch share a checkpoint, and a signature is slow to check.
        let mut signed: HashMap<_, _> = self.notes.iter().map(|&note| (note, true)).collect();
        let standing = |Anchor { checkpoint, entry }: &Anchor| {
            let by_ledger =
                || self.keys.iter().chain(trusted).any(|key| checkpoint.is_signed_by(key));
            let size = checkpoint.size();
            if checkpoint.origin() != last.origin() {
                Standing::OtherOrigin
            } else if !*signed.entry(Hash::of(checkpoint.to_string())).or_insert_with(by_ledger) {
                Standing::BadSignature
            } else if size > last.size() {
                Standing::LedgerBehind
            } else if self.roots.get(&size) != Some(checkpoint.root()) {
                Standing::Forked
            } else if entry
                .is_some_and(|(seq, hash)| seq >= size || self.hashes.get(&seq) != Some(&hash))
            {
                Standing::EntryDiffers
            } else {
                Standing::Holds
            }
        };
        anchors.iter().map(standing).collect()
    }
}
