//! The ledger's writer alone, beside a loop that only writes and syncs as many bytes.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_ledger::{Detail, Draft, Entry, Kind, Ledger, Options, Outcome, SigningKey};
use tokio::task::JoinSet;

use crate::{Result, programs::scratch, turns::in_turns};

const APPENDERS: usize = 1024;
const LINE_BYTES: usize = 600;
const ROUND: Duration = Duration::from_secs(2);

pub fn measure() -> Result<()> {
    let turns = in_turns(
        || write_and_sync(scratch()?.path()),
        || append(&scratch()?.path().join("ledger")),
        |&(per_second, _)| per_second,
    )?;
    let ((theirs, _), (ours, bytes)) = (turns.theirs, turns.ours);
    println!("\nThe ledger alone: {ours:.0} entries/s of {bytes} bytes, from {APPENDERS} tasks");
    println!("Only writing and syncing: {theirs:.0} lines/s. Ratio {}", turns.ratio);
    Ok(())
}

/// Lines a second, and the bytes of each.
fn write_and_sync(folder: &Path) -> Result<(f64, usize)> {
    let (mut file, batch) = (File::create(folder.join("lines"))?, [b'x'; LINE_BYTES].repeat(1024));
    let (started, mut lines) = (Instant::now(), 0);
    while started.elapsed() < ROUND {
        file.write_all(&batch).and_then(|()| file.sync_data())?;
        lines += 1024;
    }
    Ok((f64::from(lines) / started.elapsed().as_secs_f64(), LINE_BYTES))
}

/// Each task builds its entry anew, and waits for its receipt.
#[tokio::main]
async fn append(dir: &Path) -> Result<(f64, usize)> {
    let key = SigningKey::generate();
    Ledger::create(dir, &key)?;
    let (ledger, started) =
        (Arc::new(Ledger::open(dir, key, &Options::default())?.0), Instant::now());
    let appender = |ledger: Arc<Ledger>| async move {
        let (arguments, mut appended) = ("x".repeat(166), 0);
        while started.elapsed() < ROUND {
            let entry = Entry {
                tenant: Some("north"),
                agent: Some("helper"),
                key_id: Some("0123456789ab"),
                tool: Some("list_bookings"),
                outcome: Some(Outcome::Released),
                ..Entry::default()
            };
            let detail =
                Detail { user: Some("u-17"), arguments: Some(&arguments), ..Detail::default() };
            ledger.append(Draft::new(Kind::Call, &entry, &detail)?).await?;
            appended += 1;
        }
        Result::Ok(appended)
    };
    let tasks: JoinSet<_> = (0..APPENDERS).map(|_| appender(ledger.clone())).collect();
    let entries = tasks.join_all().await.into_iter().sum::<Result<usize>>()?;
    let per_second = entries as f64 / started.elapsed().as_secs_f64();
    let bytes = fs::read_dir(dir)?.map(|file| Ok(file?.metadata()?.len())).sum::<Result<u64>>()?;
    Ok((per_second, bytes as usize / entries))
}
