//! Whether the ledger can be written. The writer's thread cannot report a disk that hangs, since
//! it hangs too, so a second thread watches it.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    task::Poll,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::{Checkpoint, Commit, counts::Counter};

/// A disk that takes this long over one batch counts as failing.
const STALL: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(250);

type Counting = Box<dyn Fn(&[(Counter, u64)], &Checkpoint) + Send + Sync>;

pub(super) struct Health {
    pub failing: AtomicBool,
    pub short_of_room: AtomicBool,
    pub checkpoint: Mutex<Checkpoint>,
    pub observer: OnceLock<Box<dyn Fn(Commit) + Send + Sync>>,
    pub counting: OnceLock<Counting>,
    /// The tenants with an entry on disk. Summaries share the set, which is copied only if one is
    /// in use.
    pub tenants: RwLock<Arc<BTreeSet<String>>>,
    opened: Instant,
    /// Milliseconds after `opened` at which the write under way is stalled; `u64::MAX` if idle.
    stalled_at_ms: AtomicU64,
    /// It is notified over and over while the ledger is unavailable.
    alarm: Notify,
}

impl Health {
    /// The watching thread ends soon after the last copy is dropped.
    pub fn start(checkpoint: Checkpoint, tenants: BTreeSet<String>) -> io::Result<Arc<Self>> {
        let health = Arc::new(Self {
            failing: AtomicBool::new(false),
            short_of_room: AtomicBool::new(false),
            checkpoint: Mutex::new(checkpoint),
            observer: OnceLock::new(),
            counting: OnceLock::new(),
            tenants: RwLock::new(tenants.into()),
            opened: Instant::now(),
            stalled_at_ms: AtomicU64::new(u64::MAX),
            alarm: Notify::new(),
        });
        let watched = Arc::downgrade(&health);
        thread::Builder::new().name("ledger-watch".into()).spawn(move || keep_watch(&watched))?;
        Ok(health)
    }

    pub fn is_available(&self) -> bool {
        !self.failing.load(SeqCst) && !self.is_stalled()
    }

    pub fn watch<T>(&self, write: impl FnOnce() -> T) -> T {
        self.stalled_at_ms.store(self.now_ms() + STALL.as_secs() * 1000, SeqCst);
        let outcome = write();
        self.stalled_at_ms.store(u64::MAX, SeqCst);
        outcome
    }

    /// Gives nothing if the ledger is found to be unavailable before the wait is over.
    pub async fn while_available<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let (mut wait, mut alarm) = (pin!(wait), pin!(self.alarm.notified()));
        poll_fn(|context| match wait.as_mut().poll(context) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => alarm.as_mut().poll(context).map(|()| None),
        })
        .await
    }

    fn is_stalled(&self) -> bool {
        self.now_ms() >= self.stalled_at_ms.load(SeqCst)
    }

    fn now_ms(&self) -> u64 {
        u64::try_from(self.opened.elapsed().as_millis()).unwrap_or(u64::MAX)
    }
}

fn keep_watch(watched: &Weak<Health>) {
    let mut was_stalled = false;
    while let Some(health) = watched.upgrade() {
        if !health.is_available() {
            health.alarm.notify_waiters();
        }
        // After the alarm, since the log may be on the same disk.
        let stalled = health.is_stalled();
        if stalled && !was_stalled {
            tracing::error!("the ledger's disk does not answer; calls are refused until it does");
        }
        was_stalled = stalled;
        thread::sleep(LOOK_EVERY);
    }
}
