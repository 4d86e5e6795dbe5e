//! Outside WAL mode a commit waits for every read of the file, and new reads wait for the commit. So
//! that one slow read holds up neither for long, a commit waits in short turns, with pauses in which
//! reads go on. Only when its time is nearly up do the reads under way give way, and start again.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::sync::broadcast;

use super::{errors::Fault, file::OpenFile};

/// The turns grow, since reads that overlap leave a commit no gap in a shorter one.
const FIRST_TURN: Duration = Duration::from_millis(25);
const LONGEST_TURN: Duration = Duration::from_millis(400);
/// The time that a commit keeps for its last turn, or else half of all that it has.
const LAST_TURN: Duration = Duration::from_secs(1);

/// The files whose reads must give way. Several sources may name one file.
static URGENT: LazyLock<broadcast::Sender<PathBuf>> = LazyLock::new(|| broadcast::Sender::new(64));

/// Starts the read again whenever a commit cannot wait for it any longer.
pub(super) async fn giving_way<F: Future>(path: &Path, read: impl Fn() -> F) -> F::Output {
    let mut urgent = URGENT.subscribe();
    loop {
        let is_in_the_way = async {
            while !urgent
                .recv()
                .await
                .is_ok_and(|it| path.canonicalize().is_ok_and(|own| own == it))
            {}
        };
        tokio::select! {
            biased;
            done = read() => return done,
            () = is_in_the_way => {}
        }
    }
}

/// Commits what `write` does, which may be undone and done again. After a failure, the caller must
/// roll back.
pub(super) fn transaction<T>(
    file: &mut OpenFile,
    deadline: Instant,
    write: impl Fn(&mut OpenFile) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let last_turn =
        deadline - LAST_TURN.min(deadline.saturating_duration_since(Instant::now()) / 2);
    let mut turn = FIRST_TURN;
    loop {
        file.stop_when(move || Instant::now() > deadline)?;
        file.connection.execute_batch("BEGIN IMMEDIATE")?;
        // Only the spilling of a full cache could wait now, and that can be left out.
        file.wait_for_locks(|_| false)?;
        let written = write(file)?;
        // A commit that is interrupted could have happened all the same.
        file.connection.progress_handler(0, None::<fn() -> bool>)?;
        let is_last = Instant::now() >= last_turn;
        let end = if is_last { deadline } else { last_turn.min(Instant::now() + turn) };
        let path = file.connection.path().filter(|_| is_last).map(PathBuf::from);
        file.wait_for_locks(move |tries| {
            // The commit keeps new reads out by now, so those that start again come after it.
            if let (0, Some(path)) = (tries, &path) {
                let _ = URGENT.send(path.clone());
            }
            Instant::now() < end
        })?;
        match file.connection.execute_batch("COMMIT").map_err(Fault::from) {
            Err(fault) if fault.is_busy() && !is_last => {
                file.connection.execute_batch("ROLLBACK")?
            }
            committed => return committed.map(|()| written),
        }
        sleep(turn.min(last_turn.saturating_duration_since(Instant::now())));
        turn = LONGEST_TURN.min(turn * 2);
    }
}
