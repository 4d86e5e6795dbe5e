//! Outside WAL mode a commit waits for every read of the file, and new reads wait for the commit. So
//! that one slow read of ours does not hold up all others, a commit that meets one is undone, and
//! waits with no lock. When its time is nearly up, the reads under way give way, and start again.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{errors::Fault, file::OpenFile};

/// A commit keeps new reads waiting for those of ours that have run no longer than this.
const SLOW: Duration = Duration::from_secs(1);
/// It waits longer for other programs' reads, which cannot give way, and may leave no other gap.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// This is long enough for every read that waits to try for its lock.
const PAUSE: Duration = Duration::from_millis(25);

/// The reads under way, over all sources, since several may name one file.
static READS: Mutex<BTreeMap<u64, Read>> = Mutex::new(BTreeMap::new());
static COUNT: AtomicU64 = AtomicU64::new(0);

/// Taking it from the list makes it give way.
struct Read {
    path: Arc<Path>,
    began: Instant,
    _listed: oneshot::Sender<()>,
}

/// A read's number in the list.
struct Listed(u64);

/// Starts the read again whenever a commit cannot wait for it any longer.
pub(super) async fn giving_way<F: Future>(path: &Arc<Path>, read: impl Fn() -> F) -> F::Output {
    loop {
        let ((sender, is_in_the_way), listed) =
            (oneshot::channel(), Listed(COUNT.fetch_add(1, Relaxed)));
        READS
            .lock()
            .insert(listed.0, Read { path: path.clone(), began: Instant::now(), _listed: sender });
        tokio::select! {
            biased;
            done = read() => return done,
            _ = is_in_the_way => {}
        }
    }
}

/// Commits what `write` does, which may be undone and done again. After a failure, the caller must
/// roll back.
pub(super) fn transaction<T>(
    file: &mut OpenFile,
    path: &Arc<Path>,
    deadline: Instant,
    is_urgent: impl Fn() -> bool + Clone + Send + 'static,
    write: impl Fn(&mut OpenFile) -> Result<T, Fault>,
) -> Result<T, Fault> {
    loop {
        file.stop_when(move || Instant::now() > deadline)?;
        file.connection.execute_batch("BEGIN IMMEDIATE")?;
        // Only the spilling of a full cache could wait now, and that can be left out.
        file.wait_for_locks(|| false)?;
        let written = write(file)?;
        // A commit that is interrupted could have happened all the same.
        file.connection.progress_handler(0, None::<fn() -> bool>)?;
        let (own_path, cannot_wait, locked) = (path.clone(), is_urgent.clone(), OnceLock::new());
        file.wait_for_locks(move || {
            // The commit keeps new reads out by now, so only earlier ones can be in its way.
            let locked = *locked.get_or_init(Instant::now);
            if cannot_wait() {
                READS.lock().retain(|_, read| read.began > locked || !read.is_of(&own_path));
            }
            Instant::now() < deadline.min(locked + LONGEST_WAIT)
                && !has_slow_read(&own_path, locked)
        })?;
        match file.connection.execute_batch("COMMIT").map_err(Fault::from) {
            Err(fault) if fault.is_busy() && Instant::now() < deadline => {
                file.connection.execute_batch("ROLLBACK")?
            }
            committed => return committed.map(|()| written),
        }
        sleep(PAUSE);
        while has_slow_read(path, Instant::now()) && !is_urgent() {
            sleep(PAUSE);
        }
    }
}

fn has_slow_read(path: &Path, before: Instant) -> bool {
    READS
        .lock()
        .values()
        .any(|it| it.began <= before && it.began.elapsed() > SLOW && it.is_of(path))
}

impl Read {
    fn is_of(&self, path: &Path) -> bool {
        *self.path == *path || self.path.canonicalize().ok() == path.canonicalize().ok()
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        READS.lock().remove(&self.0);
    }
}
