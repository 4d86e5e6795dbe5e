//! Notices when a ledger's files change in any way but by growing at their end.
//!
//! A finished segment's stamp shows every change. A growing one gets a new stamp with each entry,
//! so what has been read of it is hashed, and hashed again when its stamp is new.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Instant,
};

use exeat_audit::Scope;

/// Hashing again takes at most one part in this many of the time.
const SHARE_OF_TIME: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    None,
    Grown,
    /// The last segment was written to and is no longer, as when a gateway starts.
    Touched,
    Rewritten,
}

pub struct Changes {
    stamps: Stamps,
    /// What has been read of each segment that may still grow, or did since the last comparison.
    read: BTreeMap<PathBuf, blake3::Hasher>,
    /// Whether any stamp is newer than the last comparison.
    is_stale: bool,
    next_comparison: Instant,
}

/// The inode, size and time of change of each segment, and whether it is its ledger's last.
#[derive(PartialEq)]
struct Stamps(BTreeMap<PathBuf, (Option<Stamp>, bool)>);
type Stamp = (u64, u64, (i64, i64));

impl Changes {
    pub fn from_now(scope: &Scope) -> Self {
        let (stamps, read) = (Stamps::of(scope), BTreeMap::new());
        let mut changes = Self { stamps, read, is_stale: false, next_comparison: Instant::now() };
        changes.note_read();
        changes
    }

    /// Call this straight after each reading, so that what it hashes is what was checked.
    pub fn note_read(&mut self) {
        for (path, _) in
            self.stamps.0.iter().filter(|(_, (stamp, is_last))| *is_last && stamp.is_some())
        {
            // A file that cannot be read fails its comparison, or the reader.
            let _ = hash_on(path, self.read.entry(path.clone()).or_default(), u64::MAX);
        }
    }

    /// Says what has happened since the last look.
    pub fn look(&mut self, scope: &Scope) -> Change {
        let now = Stamps::of(scope);
        let change = now.since(&self.stamps);
        self.stamps = now;
        self.is_stale |= change != Change::None;
        let began = Instant::now();
        if !self.is_stale || began < self.next_comparison {
            return change;
        }
        let is_as_read = |(path, read): (&PathBuf, &blake3::Hasher)| {
            let mut again = blake3::Hasher::new();
            hash_on(path, &mut again, read.count()).is_ok() && again.finalize() == read.finalize()
        };
        if !self.read.iter().all(is_as_read) {
            return Change::Rewritten;
        }
        self.read.retain(|path, _| self.stamps.0.get(path).is_some_and(|(_, is_last)| *is_last));
        let rest = began.elapsed() * SHARE_OF_TIME;
        (self.is_stale, self.next_comparison) = (false, began + rest);
        change
    }
}

impl Stamps {
    fn of(scope: &Scope) -> Self {
        let mut all = BTreeMap::new();
        for dir in scope.ledgers.iter().chain(&scope.successors) {
            let segments = dir.segments().unwrap_or_default().into_iter();
            for (from_end, (_, path)) in segments.rev().enumerate() {
                let file = path.metadata().ok();
                let stamp = file.map(|it| (it.ino(), it.len(), (it.ctime(), it.ctime_nsec())));
                all.insert(path, (stamp, from_end == 0));
            }
        }
        Self(all)
    }

    fn since(&self, before: &Self) -> Change {
        let change = |(path, (old, was_last)): (_, &(Option<Stamp>, bool))| match (
            self.0.get::<PathBuf>(path).map(|it| it.0),
            *old,
        ) {
            (Some(new), old) if new == old => Change::None,
            (Some(Some(new)), Some(old)) if *was_last && new.0 == old.0 && new.1 >= old.1 => {
                if new.1 > old.1 { Change::Grown } else { Change::Touched }
            }
            _ => Change::Rewritten,
        };
        let least = if self == before { Change::None } else { Change::Grown };
        before.0.iter().map(change).fold(least, Change::max)
    }
}

/// Gives the hasher up to `most` more bytes of the file, from where it had stopped.
fn hash_on(path: &Path, hasher: &mut blake3::Hasher, most: u64) -> io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(hasher.count()))?;
    hasher.update_reader(file.take(most)).map(drop)
}
