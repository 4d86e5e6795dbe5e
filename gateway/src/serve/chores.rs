//! What a running gateway does by the clock. Each chore has its own loop, so none holds up another.

use std::{sync::Arc, time::Duration};

use exeat_ledger::{Detail, Entry, Kind};
use tokio::{sync::Mutex, task::spawn_blocking};
use tokio_util::sync::CancellationToken;

use crate::{
    admin::{Admin, Keys, record},
    gateway::rest,
    guard::GuardedLedger,
    metrics::{Metrics, REMEMBER_EVERY},
};

/// With the time that a save takes, the guard is then at most a second old.
const GUARD_EVERY: Duration = Duration::from_millis(500);
const HEARTBEAT_EVERY: Duration = Duration::from_hours(1);
/// At most one `turned_away` entry is written in this time.
const SUMMARY_EVERY: Duration = Duration::from_secs(5);
const LAST_USES_EVERY: Duration = Duration::from_mins(1);
const RETENTION_EVERY: Duration = Duration::from_hours(1);
const COUNTS_EVERY: Duration = Duration::from_secs(1);
const REACH_EVERY: Duration = Duration::from_mins(1);
/// Calls at full speed write less in this time than a full reserve has to spare.
const RESERVE_EVERY: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(500);

/// Ends once `closed`, but never in the middle of a chore: an entry that nobody waits for any
/// more would be listed as undelivered.
pub(super) async fn run(admin: Arc<Admin>, guarded: Arc<GuardedLedger>, closed: CancellationToken) {
    let Admin { keys, live, ledger_admin, .. } = &*admin;
    let heartbeat = async {
        while rest(HEARTBEAT_EVERY, &closed).await {
            // The writer logs a failure, and holds the entry until the disk recovers.
            let _ = record(&guarded.ledger, Kind::Heartbeat, &Entry::default(), &Detail::default())
                .await;
        }
    };
    let summaries = async {
        let mut pause = TICK;
        while rest(pause, &closed).await {
            pause =
                if live.current().shared.turned_away.record().await { SUMMARY_EVERY } else { TICK };
        }
    };
    let sources = async {
        while rest(TICK, &closed).await {
            let gateway = live.current();
            gateway.shared.load.tend();
            gateway.sources.tend();
            if let Err(error) = gateway.sources.pins().save_new() {
                tracing::error!(%error, "a new tool's pin cannot be saved, and holds only until a reload");
            }
        }
    };
    let last_uses = async {
        while rest(LAST_USES_EVERY, &closed).await {
            keys.lock().await.save_last_uses();
        }
    };
    let counts = async {
        let mut is_last = false;
        while !is_last {
            is_last = !rest(COUNTS_EVERY, &closed).await;
            let counts = live.current().shared.counts.clone();
            let _ = spawn_blocking(move || counts.save()).await;
        }
    };
    let reach = async {
        let mut is_last = false;
        while !is_last {
            is_last = !rest(REACH_EVERY, &closed).await;
            let reach = live.current().shared.reach.clone();
            let _ = spawn_blocking(move || reach.save()).await;
        }
    };
    let retention = async {
        let mut pause = Duration::ZERO;
        while rest(pause, &closed).await {
            ledger_admin.tend().await;
            pause = RETENTION_EVERY;
        }
    };
    let metrics = live.current().shared.metrics.clone();
    let recent = async {
        while rest(REMEMBER_EVERY, &closed).await {
            let metrics = metrics.clone();
            let _ = spawn_blocking(move || metrics.remember()).await;
        }
    };
    let reserve = async {
        while rest(RESERVE_EVERY, &closed).await {
            let reserve = guarded.reserve.clone();
            let _ = spawn_blocking(move || reserve.tend()).await;
        }
    };
    let guard = keep_guard(&guarded, &metrics, &closed);
    let (keys, fleet) = (tend_keys(keys, &closed), ledger_admin.clone().follow_fleet());
    let approvals = super::approvals::tend(live, &closed);
    tokio::join!(
        approvals, guard, keys, heartbeat, summaries, sources, last_uses, counts, fleet, retention,
        recent, reach, reserve
    );
}

async fn tend_keys(keys: &Mutex<Keys>, closed: &CancellationToken) {
    let mut failing = false;
    while rest(TICK, closed).await {
        let error = keys.lock().await.tend().await.err();
        if let Some(error) = error.as_ref().filter(|_| !failing) {
            tracing::error!(%error, "a change of keys cannot be written yet");
        }
        failing = error.is_some();
    }
}

async fn keep_guard(guarded: &Arc<GuardedLedger>, metrics: &Metrics, closed: &CancellationToken) {
    let mut failing = false;
    while rest(GUARD_EVERY, closed).await {
        let guarded = guarded.clone();
        let error = spawn_blocking(move || guarded.save()).await.ok().and_then(Result::err);
        if let Some(error) = &error {
            metrics.serving.guard_failures.inc();
            if !failing {
                tracing::error!(%error, "the guard is falling behind the ledger, so a cut tail could go unnoticed");
            }
        }
        failing = error.is_some();
    }
}
