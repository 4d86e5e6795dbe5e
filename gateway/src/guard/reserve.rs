//! Room on the disk that is set aside, so that a full disk still lets the operator revoke and prune.
//!
//! The room is allocated past the end of an empty file, so no backup copies it. It is lent to the
//! operator's work, and calls are refused for as long as they could use it up.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use exeat_base::Deployment;
use exeat_ledger::Ledger;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate, open, statvfs};
use tokio::{
    task::{block_in_place, spawn_blocking},
    time::sleep,
};

use super::GuardFolder;

const FILE: &str = ".reserve";
/// Pruning copies one segment at a time, and the entries that wait are written first.
const MOST_BYTES: u64 = 96 << 20;
/// This is for the entries of revocations and removals, and for `keys.toml`.
const ENTRY_BYTES: u64 = 1 << 20;
/// The guard, revocations and the journal of removals are small.
const GUARD_BYTES: u64 = 256 << 10;
/// How long a writer that was stuck gets to find that there is room.
const RECOVERY: Duration = Duration::from_secs(2);

pub(crate) struct Reserve {
    deployment: Deployment,
    ledger: Weak<Ledger>,
    for_ledger: Room,
    /// The guard may be on another disk. No call is refused for the sake of that one.
    for_guard: Room,
    loans: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until this is set, whoever opened the ledger is sure of room for a few entries.
    is_kept: bool,
    is_short: bool,
    /// How much room the ledger's copies need, and how many entries it had when that was measured.
    needed: Option<(u64, u64)>,
}

/// The reserve is lent until this is dropped.
pub(crate) struct Loan(Arc<Reserve>);

/// The file that holds room on one disk.
struct Room {
    path: PathBuf,
    /// What it holds for small writes, besides the room for copies.
    slack_bytes: u64,
}

impl Reserve {
    /// Frees the room if the disk is nearly full, since opening a ledger may write to it.
    pub(super) fn open(deployment: &Deployment, guard: &GuardFolder) -> Self {
        let device = |path: &Path| path.metadata().map(|it| it.dev()).ok();
        let (home, ledger) = (&deployment.home, &deployment.ledger());
        let folder = if device(home) == device(ledger) { home } else { ledger };
        let reserve = Self {
            deployment: deployment.clone(),
            ledger: Weak::new(),
            for_ledger: Room { path: folder.join(FILE), slack_bytes: ENTRY_BYTES },
            for_guard: Room {
                path: guard.guard_file().with_file_name(FILE),
                slack_bytes: GUARD_BYTES,
            },
            loans: AtomicUsize::new(0),
            state: Mutex::default(),
        };
        reserve.tend();
        reserve
    }

    pub(super) fn of(self, ledger: &Arc<Ledger>) -> Arc<Self> {
        Arc::new(Self { ledger: Arc::downgrade(ledger), ..self })
    }

    /// Sets the room aside, from now on. It blocks.
    pub fn keep(&self) {
        self.state.lock().is_kept = true;
        self.tend();
    }

    /// Makes sure of room for a piece of work. On a disk with plenty, nothing changes.
    pub async fn lend(self: &Arc<Self>) -> Loan {
        self.loans.fetch_add(1, SeqCst);
        let (loan, reserve, started) = (Loan(self.clone()), self.clone(), Instant::now());
        let is_short = spawn_blocking(move || reserve.tend()).await.unwrap_or_default();
        let is_stuck = || self.ledger.upgrade().is_some_and(|ledger| !ledger.is_available());
        while is_short && is_stuck() && started.elapsed() < RECOVERY {
            sleep(Duration::from_millis(10)).await;
        }
        loan
    }

    /// Takes or frees room as the disk and the loans demand, and returns whether calls are refused
    /// for lack of it. It blocks.
    pub fn tend(&self) -> bool {
        let (mut state, ledger) = (self.state.lock(), self.ledger.upgrade());
        let entries = ledger.as_ref().map_or(0, |ledger| ledger.checkpoint().size());
        let known = state.needed.filter(|&(bytes, at)| bytes == MOST_BYTES || at == entries);
        let needed = known.map_or_else(|| self.measure(), |(bytes, _)| bytes);
        state.needed = Some((needed, entries));
        let is_lent = self.loans.load(SeqCst) > 0;
        let is_short = if state.is_kept && !is_lent {
            self.for_guard.take(0);
            self.for_ledger.take(needed)
        } else {
            self.for_guard.give(0);
            // The work's own copies come and go, and calls must not slip in between two.
            self.for_ledger.give(if is_lent { needed } else { 0 }) || state.is_short
        };
        if let Some(ledger) = ledger.filter(|_| is_short != state.is_short) {
            ledger.set_short_of_room(is_short);
            state.is_short = is_short;
            if is_short {
                tracing::error!(
                    "the ledger's disk is full; calls are refused, and the last room is kept for revoking and pruning"
                );
            } else {
                tracing::info!("the ledger's disk has room for calls again");
            }
        }
        is_short
    }

    /// No segment is longer than all of them. Twice that allows for growth until the next look.
    fn measure(&self) -> u64 {
        let retired = self.deployment.retired_ledgers().unwrap_or_default();
        let folders =
            retired.iter().map(|it| it.dir.to_path_buf()).chain([self.deployment.ledger()]);
        let files = folders.flat_map(fs::read_dir).flatten().flatten();
        let mut lengths = files.flat_map(|file| file.metadata()).map(|file| file.len());
        let add = |sum: u64, length: u64| Some(sum + 2 * length).filter(|sum| *sum < MOST_BYTES);
        lengths.try_fold(0, add).unwrap_or(MOST_BYTES)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.loans.fetch_sub(1, SeqCst);
        block_in_place(|| self.0.tend());
    }
}

impl Room {
    /// Holds the room, or as much as it can. Returns whether the disk lacks it.
    fn take(&self, copy_bytes: u64) -> bool {
        let Some((bytes, free)) = self.look(copy_bytes) else { return false };
        // A little stays free for the gateway's own entries and small files.
        let (held, spare) = (self.held(), free.saturating_sub(bytes / 32));
        if held > 2 * bytes && spare < bytes {
            self.free();
            return self.allocate(bytes).is_err();
        }
        // Whole steps spare the disk a call for each entry.
        let wanted = bytes.next_multiple_of(bytes.next_power_of_two() / 8).min(held + spare);
        let allocated = if held < bytes && held < wanted { self.allocate(wanted) } else { Ok(()) };
        // Where a file system cannot allocate ahead, the room is only kept from calls.
        held + spare < bytes || allocated.is_err_and(|it| it.kind() == io::ErrorKind::QuotaExceeded)
    }

    /// Frees what it holds unless the disk has as much besides. Returns whether there is then too
    /// little to share with calls.
    fn give(&self, copy_bytes: u64) -> bool {
        let Some((bytes, free)) = self.look(copy_bytes) else { return false };
        let held = self.held();
        if free < bytes && held > 0 {
            self.free();
        }
        held + free < bytes + bytes / 4
    }

    /// Returns the bytes to hold, which are fewer on a small disk, and the bytes that are free.
    fn look(&self, copy_bytes: u64) -> Option<(u64, u64)> {
        let disk = statvfs(self.path.parent()?).ok().filter(|disk| disk.f_blocks > 0)?;
        let [free, size] =
            [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        Some(((copy_bytes + self.slack_bytes.min(size / 16)).min(size / 2), free))
    }

    fn held(&self) -> u64 {
        let file = self.path.symlink_metadata().ok().filter(|file| file.len() == 0);
        file.map_or(0, |file| file.blocks() * 512)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        Ok(fallocate(self.file()?, FallocateFlags::KEEP_SIZE, 0, bytes)?)
    }

    fn free(&self) {
        let _ = self.file().and_then(|file| file.set_len(0));
    }

    /// A child may have put a link or a pipe in the file's place.
    fn file(&self) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(open(&self.path, OFlags::WRONLY | flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}
