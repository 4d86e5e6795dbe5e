//! Appends to one file, which SQLite takes one at a time. Those that wait together share a
//! transaction, and so its syncs.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_core::FailureKind;
use parking_lot::Mutex;
use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};

use super::{OpenFile, Sqlite, errors::while_running, run, thread_panicked, unreachable};
use crate::sql::request::{Access, Fetched, Request, Result, Trouble};

const MAX_GROUP: usize = 256;
/// A group whose statements take longer is split up, so that a slow one fails alone.
const GROUP_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(in crate::sql) struct AppendQueue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    appends: VecDeque<Append>,
    has_writer: bool,
    count: u64,
}

struct Append {
    number: u64,
    request: Request,
    deadline: Instant,
    caller: oneshot::Sender<Result<Fetched>>,
}

impl AppendQueue {
    /// Returns false if the writer has taken it already.
    fn withdraw(&self, number: u64) -> bool {
        let appends = &mut self.0.lock().appends;
        appends
            .iter()
            .position(|it| it.number == number)
            .and_then(|at| appends.remove(at))
            .is_some()
    }

    /// The writer must end when it gets none.
    fn next_group(&self) -> Option<Vec<Append>> {
        let mut waiting = self.0.lock();
        waiting.appends.retain(|it| !it.caller.is_closed());
        let count = waiting.appends.len().min(MAX_GROUP);
        waiting.has_writer = count > 0;
        waiting.has_writer.then(|| waiting.appends.drain(..count).collect())
    }
}

impl Sqlite {
    pub(super) async fn append(
        self: &Arc<Self>,
        request: &Request,
        time: Duration,
    ) -> Result<Fetched> {
        let (caller, mut done) = oneshot::channel();
        let number = {
            let mut waiting = self.appends.0.lock();
            waiting.count += 1;
            let (number, deadline) = (waiting.count, Instant::now() + time);
            waiting.appends.push_back(Append {
                number,
                request: request.clone(),
                deadline,
                caller,
            });
            if !std::mem::replace(&mut waiting.has_writer, true) {
                tokio::spawn(self.clone().write_groups());
            }
            number
        };
        let done = match timeout(time, &mut done).await {
            Ok(done) => done,
            Err(_) if self.appends.withdraw(number) => return Err(Trouble::Timeout),
            Err(_) => done.await,
        };
        done.unwrap_or_else(|_| Err(thread_panicked()))
    }

    async fn write_groups(self: Arc<Self>) {
        loop {
            let (engine, slot) = (self.clone(), self.pool.slot().await);
            let Some(mut group) = self.appends.next_group() else { return };
            group.sort_by_key(|append| append.deadline);
            let writing = spawn_blocking(move || {
                let mut outcomes = Vec::new();
                match engine.file(&slot, true) {
                    Ok(mut file) => {
                        outcomes = write(&mut file, &group);
                        // A write that failed must not leave a lock behind.
                        if outcomes.iter().all(Result::is_ok) {
                            engine.pool.give_back(file, slot);
                        }
                    }
                    Err(cause) => outcomes.resize_with(group.len(), || Err(unreachable(&cause))),
                }
                group.into_iter().zip(outcomes).for_each(|(it, done)| drop(it.caller.send(done)));
            });
            let _ = writing.await;
        }
    }
}

/// If anything fails in the group's transaction, it is undone, and each has one of its own.
fn write(file: &mut OpenFile, group: &[Append]) -> Vec<Result<Fetched>> {
    let lost = || Trouble::connection(FailureKind::Lost, "its file cannot be read or written");
    if let [first, _, ..] = group {
        match together(file, group, first.deadline) {
            Ok(added) => return added.into_iter().map(Ok).collect(),
            // The commit may have reached the disk, so nothing can be tried again.
            Err(Trouble::Connection(_)) => return group.iter().map(|_| Err(lost())).collect(),
            Err(_) => {}
        }
    }
    let alone = |&Append { ref request, deadline, .. }| {
        if !file.connection.is_autocommit() {
            file.stop_when(|| false)?;
            file.connection.execute_batch("ROLLBACK").map_err(while_running)?;
        }
        if Instant::now() > deadline {
            return Err(Trouble::Timeout);
        }
        file.stop_when(move || Instant::now() > deadline)?;
        run(file, request)
    };
    group.iter().map(alone).collect()
}

fn together(file: &mut OpenFile, group: &[Append], deadline: Instant) -> Result<Vec<Fetched>> {
    let until = |end: Instant| move || Instant::now() > end;
    file.authorize(&Access::Append)?;
    file.stop_when(until(deadline))?;
    file.connection.execute_batch("BEGIN IMMEDIATE").map_err(while_running)?;
    file.stop_when(until(deadline.min(Instant::now() + GROUP_TIME)))?;
    let added = group.iter().map(|append| run(file, &append.request)).collect::<Result<_>>()?;
    // A commit that is interrupted could have happened all the same.
    file.stop_when(until(deadline))?;
    file.connection.progress_handler(0, None::<fn() -> bool>).map_err(while_running)?;
    file.connection.execute_batch("COMMIT").map_err(while_running)?;
    Ok(added)
}
