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

use super::{OpenFile, Sqlite, locks, thread_panicked};
use crate::sql::request::{Fetched, Request, Result, Trouble};

const MAX_GROUP: usize = 256;
/// A group whose statements take longer is split up, so that a slow one fails alone.
const GROUP_TIME: Duration = Duration::from_millis(100);
/// For the last of its time, but at most half of it, an append goes before the reads under way.
const URGENT_TIME: Duration = Duration::from_secs(3);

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
    urgent_from: Instant,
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
                urgent_from: deadline - URGENT_TIME.min(time / 2),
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
                let mut file = match engine.file(&slot, true) {
                    Ok(file) => file,
                    Err(fault) => {
                        return group.into_iter().for_each(|it| it.end(Err(fault.clone().into())));
                    }
                };
                engine.write(&mut file, group);
                if file.connection.is_autocommit() {
                    engine.pool.give_back(file, slot);
                }
            });
            let _ = writing.await;
        }
    }

    /// If anything fails in the group's transaction, it is undone, and each has one of its own. The
    /// group is in the order of its deadlines.
    fn write(self: &Arc<Self>, file: &mut OpenFile, group: Vec<Append>) {
        let outcome = self.transaction(file, &group);
        if !file.connection.is_autocommit() {
            // If this fails, so do the next transactions, and the file is closed.
            let _ = file.stop_when(|| false).map(|()| file.connection.execute_batch("ROLLBACK"));
        }
        match outcome {
            Ok(added) => group.into_iter().zip(added).for_each(|(it, added)| it.end(Ok(added))),
            // The commit may have reached the disk, so nothing can be tried again.
            Err(Trouble::Connection(failure)) => group.into_iter().for_each(|it| {
                it.end(Err(Trouble::connection(FailureKind::Lost, failure.cause.clone())))
            }),
            Err(_) if group.len() > 1 => {
                group.into_iter().for_each(|it| self.write(file, vec![it]))
            }
            Err(trouble) => group.into_iter().zip([trouble]).for_each(|(it, why)| it.end(Err(why))),
        }
    }

    fn transaction(
        self: &Arc<Self>,
        file: &mut OpenFile,
        group: &[Append],
    ) -> Result<Vec<Fetched>> {
        let deadline = group.first().map(|it| it.deadline).filter(|it| Instant::now() < *it);
        let deadline = deadline.ok_or(Trouble::Timeout)?;
        let (engine, urgent_from) = (self.clone(), group.iter().map(|it| it.urgent_from).min());
        // Those that are still in the queue wait for this group.
        let is_urgent = move || {
            let waiting = engine.appends.0.lock();
            waiting
                .appends
                .iter()
                .map(|it| it.urgent_from)
                .chain(urgent_from)
                .any(|it| it <= Instant::now())
        };
        Ok(locks::transaction(file, &self.path, deadline, is_urgent, |file| {
            if group.len() > 1 {
                file.run_until(deadline.min(Instant::now() + GROUP_TIME))?;
            }
            group.iter().map(|append| file.run(&append.request)).collect()
        })?)
    }
}

impl Append {
    fn end(self, outcome: Result<Fetched>) {
        let _ = self.caller.send(outcome);
    }
}
