//! Work that may block and is mostly short, such as a query to SQLite or the reading of a file.
//!
//! Waking a thread for each job would cost as much as the job, and each thread keeps memory of its
//! own. So a few threads take the jobs in turn, and more join them only while jobs are held up.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
    thread::available_parallelism,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, task::spawn_blocking, time::timeout};

/// While a job has waited this long, one thread is added this often.
const PATIENCE: Duration = Duration::from_millis(1);

static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, usize::from));
static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { jobs: VecDeque::new(), taken: 0, threads: 0, last_added: None });

struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// How many jobs have ever left the queue.
    taken: u64,
    threads: usize,
    last_added: Option<Instant>,
}

/// Returns `None` if the work panicked. It runs even if this future is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (caller, mut done) = oneshot::channel();
    let waiting = {
        let mut queue = QUEUE.lock();
        queue.jobs.push_back(Box::new(move || drop(caller.send(work()))));
        if queue.threads < *CORES {
            queue.add_thread();
        }
        Waiting(queue.taken + queue.jobs.len() as u64)
    };
    loop {
        if let Ok(done) = timeout(PATIENCE, &mut done).await {
            return done.ok();
        }
        let mut queue = QUEUE.lock();
        if queue.taken >= waiting.0 {
            break;
        } else if queue.last_added.is_none_or(|it| it.elapsed() >= PATIENCE) {
            queue.add_thread();
        }
    }
    done.await.ok()
}

/// A caller, by the number of its job.
struct Waiting(u64);

impl Drop for Waiting {
    /// The job may hold a connection, and nobody else would add a thread for it.
    fn drop(&mut self) {
        let mut queue = QUEUE.lock();
        if queue.taken < self.0 {
            queue.add_thread();
        }
    }
}

impl Queue {
    fn add_thread(&mut self) {
        (self.threads, self.last_added) = (self.threads + 1, Some(Instant::now()));
        spawn_blocking(|| {
            while let Some(job) = { QUEUE.lock().next_job() } {
                // Its caller learns of a panic from the answer that does not come.
                let _ = catch_unwind(AssertUnwindSafe(job));
            }
        });
    }

    /// The thread must end when it gets none.
    fn next_job(&mut self) -> Option<Box<dyn FnOnce() + Send>> {
        let job = self.jobs.pop_front();
        match job {
            Some(_) => self.taken += 1,
            None => self.threads -= 1,
        }
        job
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn no_job_waits_for_good_behind_those_that_block_or_panic() {
        assert_eq!(run(|| -> u8 { panic!("on purpose") }).await, None);
        let count = *CORES + 20;
        let all_started = Arc::new(Barrier::new(count));
        let job = |number| {
            let all_started = all_started.clone();
            run(move || (all_started.wait(), number).1)
        };
        assert_eq!(join_all((0..count).map(job)).await, Vec::from_iter((0..count).map(Some)));
    }

    #[tokio::test]
    async fn a_job_runs_though_its_caller_left_while_it_waited() {
        let all_started = Arc::new(Barrier::new(*CORES + 2));
        for _ in 0..=*CORES {
            let all_started = all_started.clone();
            run(move || all_started.wait()).now_or_never();
        }
        all_started.wait();
    }
}
