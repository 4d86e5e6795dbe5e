//! The one writer of a ledger: a queue bounded in bytes, and a thread that commits it in groups.

mod commit;
mod disk;
mod health;
pub(crate) mod recover;
pub(crate) mod sealer;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use self::health::Health;
use crate::{
    Checkpoint, Draft, Error, Hash, Holds, MAX_OPENER_BYTES, Result, SigningKey, VerifierKey,
    chain::Chain, counts::Counter, entry::MAX_DRAFT_BYTES, files, fleet::Roster,
};

const QUEUE_BYTES: usize = 2 * MAX_DRAFT_BYTES;

pub struct Ledger {
    queue: mpsc::Sender<Message>,
    room: Arc<Semaphore>,
    health: Arc<Health>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

pub struct Options {
    /// A checkpoint kept elsewhere, which the ledger must extend.
    pub guard: Option<Checkpoint>,
    /// The new key of a rotation that was interrupted, to use if the ledger has handed over to it.
    pub next_key: Option<SigningKey>,
    pub segment_bytes: u64,
    /// An entry that could make an opener longer than this is not written.
    pub opener_bytes: u64,
    pub clock: fn() -> Timestamp,
}

/// How the ledger stands after its last batch.
#[derive(Debug)]
pub struct Summary {
    pub size: u64,
    /// The key in force.
    pub key: VerifierKey,
    pub tenants: Arc<BTreeSet<String>>,
    pub holds: Holds,
    /// The fleet's orders that placed some of them.
    pub hold_orders: BTreeMap<u64, String>,
    pub roster: Option<Roster>,
    /// The `seq` of the last `erasure` or `pruning` entry.
    pub last_removal: Option<u64>,
}

/// One batch that has reached the disk.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub entries: usize,
    pub bytes: usize,
    /// How long its write and sync took, with any retries.
    pub time: Duration,
}

/// Proof that an entry is sealed and on disk. Only the writer makes one.
#[derive(Debug, Serialize)]
pub struct Receipt {
    seq: u64,
    hash: Hash,
    #[serde(serialize_with = "as_str")]
    checkpoint: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unrecorded {
    #[error("the ledger cannot be written now; the entry waits for the disk to recover")]
    Held,
    #[error("the ledger cannot be written")]
    Dropped,
}

enum Message {
    Append(Waiting),
    Step(Step, oneshot::Sender<Summary>),
    Close,
}

/// What the writer does by itself, between two groups of entries.
enum Step {
    Look,
    Open(Vec<Draft>),
    Rotate(Box<SigningKey>),
}

struct Waiting {
    draft: Draft,
    /// This is `None` once the caller has been told that there will be no receipt.
    caller: Option<oneshot::Sender<Result<Receipt, Unrecorded>>>,
    _room: OwnedSemaphorePermit,
}

impl Ledger {
    /// Starts a ledger in `dir`, which must not hold one.
    pub fn create(dir: &Path, key: &SigningKey) -> Result<()> {
        Self::create_with(dir, key, &Options::default())
    }

    /// Does as [`Self::create`], by the clock of `options`.
    pub fn create_with(dir: &Path, key: &SigningKey, options: &Options) -> Result<()> {
        recover::create(dir, key, &[Vec::new()], options)
    }

    /// Takes the lock, repairs what a crash left, and starts the writer's thread.
    pub fn open(dir: &Path, key: SigningKey, options: &Options) -> Result<(Self, Summary)> {
        let lock = files::lock_dir(dir)?;
        let (sealer, disk, checkpoint) = recover::resume(dir, key, options)?;
        let cannot_start = Error::io("start the writer of", dir);
        let tenants = sealer.chain.tenant_names().collect();
        let health = Health::start(checkpoint, tenants).map_err(cannot_start)?;
        let summary = Summary::of(&sealer.chain, &health);
        let (queue, inbox) = mpsc::channel();
        let committer = commit::Committer {
            sealer,
            disk,
            inbox,
            health: health.clone(),
            waiting: Vec::new(),
            steps: Default::default(),
            undelivered: Default::default(),
            closing: false,
            _lock: lock,
        };
        let thread = thread::Builder::new().name("ledger".into()).spawn(|| committer.run());
        let thread = Mutex::new(Some(thread.map_err(cannot_start)?));
        Ok((Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), health, thread }, summary))
    }

    /// Resolves once the entry is on disk, or is known not to get there soon. If the future is
    /// dropped while the entry is queued, a `recovered` entry lists it as undelivered.
    pub async fn append(&self, draft: Draft) -> Result<Receipt, Unrecorded> {
        let bytes = u32::try_from(draft.bytes()).map_err(|_| Unrecorded::Dropped)?;
        let room = self.health.while_available(self.room.clone().acquire_many_owned(bytes)).await;
        let room = room.and_then(Result::ok).ok_or(Unrecorded::Dropped)?;
        let (caller, mut receipt) = oneshot::channel();
        let waiting = Waiting { draft, caller: Some(caller), _room: room };
        self.queue.send(Message::Append(waiting)).map_err(|_| Unrecorded::Dropped)?;
        if let Some(answer) = self.health.while_available(&mut receipt).await {
            return answer.unwrap_or(Err(Unrecorded::Dropped));
        }
        // Either the receipt has come after all, or the writer will find that nobody takes it.
        receipt.close();
        receipt.try_recv().unwrap_or(Err(Unrecorded::Held))
    }

    /// Answers once all that was asked of the writer before is on disk.
    pub async fn summary(&self) -> Result<Summary, Unrecorded> {
        self.take(Step::Look).await
    }

    /// Writes the drafts, all or none, as the first batch of a new segment. Every entry before
    /// them is then in a finished one.
    pub async fn open_segment(&self, drafts: Vec<Draft>) -> Result<Summary, Unrecorded> {
        self.take(Step::Open(drafts)).await
    }

    /// Signs over to `next`, which must be stored already: even after an error, this may happen.
    pub async fn rotate(&self, next: SigningKey) -> Result<Summary, Unrecorded> {
        self.take(Step::Rotate(Box::new(next))).await
    }

    async fn take(&self, step: Step) -> Result<Summary, Unrecorded> {
        let (caller, done) = oneshot::channel();
        if !self.is_available() || self.queue.send(Message::Step(step, caller)).is_err() {
            return Err(Unrecorded::Dropped);
        }
        let done = self.health.while_available(done).await.ok_or(Unrecorded::Held)?;
        done.map_err(|_| Unrecorded::Dropped)
    }

    /// Returns false while writes fail or hang, and after closing.
    pub fn is_available(&self) -> bool {
        self.health.is_available()
    }

    /// Returns false while it is unavailable or short of room. Start no call while it does.
    pub fn takes_calls(&self) -> bool {
        self.is_available() && !self.health.short_of_room.load(Relaxed)
    }

    /// Says whether the room that is left on the disk must be kept from calls.
    pub fn set_short_of_room(&self, is_short: bool) {
        self.health.short_of_room.store(is_short, Relaxed);
    }

    /// Sets what the writer's thread calls after each batch, once only. It must be quick.
    pub fn observe(&self, observer: impl Fn(Commit) + Send + Sync + 'static) {
        let _ = self.health.observer.set(Box::new(observer));
    }

    /// Does as [`Self::observe`] with what each batch counts, before any of its receipts is given.
    pub fn count(&self, counting: impl Fn(&[(Counter, u64)], &Checkpoint) + Send + Sync + 'static) {
        let _ = self.health.counting.set(Box::new(counting));
    }

    /// Shows the tenants that have an entry on disk. Until `look` returns, none is added or counted.
    pub fn with_tenants<T>(&self, look: impl FnOnce(&BTreeSet<String>) -> T) -> T {
        look(&self.health.tenants.read())
    }

    /// Says how many bytes of entries wait for the disk, and how many may.
    pub fn queue_bytes(&self) -> (usize, usize) {
        (QUEUE_BYTES - self.room.available_permits(), QUEUE_BYTES)
    }

    /// Gives the checkpoint of the last batch that is on disk.
    pub fn checkpoint(&self) -> Checkpoint {
        self.health.checkpoint.lock().clone()
    }

    /// Writes what is queued, and gives up the lock. Blocks until both are done.
    pub fn close(&self) {
        let _ = self.queue.send(Message::Close);
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
        self.room.close();
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.close();
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            guard: None,
            next_key: None,
            segment_bytes: 64 << 20,
            opener_bytes: MAX_OPENER_BYTES,
            clock: Timestamp::now,
        }
    }
}

impl Summary {
    fn of(chain: &Chain, health: &Health) -> Self {
        Self {
            size: chain.tree.size(),
            key: chain.key.clone(),
            tenants: health.tenants.read().clone(),
            holds: chain.holds.clone(),
            hold_orders: chain.hold_orders.clone(),
            roster: chain.roster.as_deref().cloned(),
            last_removal: chain.last_removal,
        }
    }
}

impl Receipt {
    pub fn seq(&self) -> u64 {
        self.seq
    }
}

/// Splits drafts, in order, into batches that [`Ledger::open_segment`] takes.
pub fn into_batches(drafts: impl IntoIterator<Item = Draft>) -> Vec<Vec<Draft>> {
    let (mut batches, mut bytes) = (Vec::<Vec<Draft>>::new(), 0);
    for draft in drafts {
        bytes += draft.bytes();
        match batches.last_mut() {
            Some(batch) if bytes <= QUEUE_BYTES => batch.push(draft),
            _ => {
                bytes = draft.bytes();
                batches.push(vec![draft]);
            }
        }
    }
    batches
}

fn as_str<S: serde::Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}
