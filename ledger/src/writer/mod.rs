//! The one writer of a ledger: a queue bounded in bytes, and a thread that commits it in groups.

mod commit;
mod disk;
mod health;
mod recover;
pub(crate) mod sealer;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
};

use jiff::Timestamp;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use self::health::Health;
use crate::{BudgetKey, Checkpoint, Draft, Error, Hash, SigningKey, entry::MAX_DRAFT_BYTES, files};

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
    pub segment_bytes: u64,
    pub clock: fn() -> Timestamp,
}

/// What the ledger held when it was opened.
#[derive(Debug)]
pub struct Resumed {
    pub budgets: BTreeMap<BudgetKey, u64>,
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
    Close,
}

struct Waiting {
    draft: Draft,
    /// Gone once the caller has been told that there will be no receipt.
    caller: Option<oneshot::Sender<Result<Receipt, Unrecorded>>>,
    _room: OwnedSemaphorePermit,
}

impl Ledger {
    /// Starts a ledger in `dir`, which must not hold one.
    pub fn create(dir: &Path, key: &SigningKey) -> Result<(), Error> {
        files::create_private_dir(dir)?;
        let _lock = files::lock_dir(dir)?;
        recover::create(dir, key, &Options::default())
    }

    /// Takes the lock, repairs what a crash left, and starts the writer's thread.
    pub fn open(dir: &Path, key: SigningKey, options: &Options) -> Result<(Self, Resumed), Error> {
        let lock = files::lock_dir(dir)?;
        let (sealer, disk, checkpoint) = recover::resume(dir, key, options)?;
        let resumed = Resumed { budgets: sealer.chain.budgets.clone() };
        let cannot_start = Error::io("start the writer of", dir);
        let health = Health::start(checkpoint).map_err(cannot_start)?;
        let (queue, inbox) = mpsc::channel();
        let committer = commit::Committer::new(sealer, disk, inbox, health.clone(), lock);
        let thread = thread::Builder::new().name("ledger".into()).spawn(|| committer.run());
        let thread = Mutex::new(Some(thread.map_err(cannot_start)?));
        Ok((Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), health, thread }, resumed))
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

    /// False while writes fail or hang, and after closing: start nothing that needs an entry.
    pub fn is_available(&self) -> bool {
        self.health.is_available()
    }

    /// Of the last batch that is on disk.
    pub fn checkpoint(&self) -> Checkpoint {
        self.health.checkpoint.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Writes what is queued, and gives up the lock. Blocks until both are done.
    pub fn close(&self) {
        let _ = self.queue.send(Message::Close);
        if let Some(thread) = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take() {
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
        Self { guard: None, segment_bytes: 64 << 20, clock: Timestamp::now }
    }
}

impl Receipt {
    pub fn seq(&self) -> u64 {
        self.seq
    }
}

fn as_str<S: serde::Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}
