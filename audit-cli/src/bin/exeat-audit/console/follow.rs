//! Keeps the verdict and the overview's figures current, on a thread of its own.
//!
//! New entries are checked as they are read. If anything that was read changes, all is dropped and
//! begun again. A growing ledger is also verified in full, for at most a twentieth of the time, so
//! that its witnesses' word stays current.

use std::{
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use exeat_audit::{
    Failure, Filter, Inputs, Result, Scope,
    questions::overview::Overview,
    search::{self, Merge, Step},
    verify::{self, AnchorFiles},
};
use exeat_ledger::{LedgerStore, address::is_address};
use parking_lot::Mutex;

use super::{
    changes::{Change, Changes},
    standing::Standing,
    work::{Jobs, Progress},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Each look at an archive is a few requests, which are paid for.
const LOOK_AT_ARCHIVE_EVERY: Duration = Duration::from_secs(5);
const LEAST_REST: Duration = Duration::from_secs(5);
/// Even a ledger that lies still is verified this often, since its witnesses' word can go stale.
const VERIFY_EVERY: Duration = Duration::from_secs(600);
const VERIFY_ARCHIVE_EVERY: Duration = Duration::from_secs(3600);

pub struct Follower {
    pub inputs: Inputs,
    pub anchors: AnchorFiles,
    pub progress: Progress,
    /// The pages and files that wait to be fetched.
    pub jobs: Jobs,
    /// How many entries were erased or pruned at the last check of a sound ledger.
    removed: Mutex<Option<u64>>,
    /// This is set from [`Self::contest`] until a new check begins.
    is_contested: AtomicBool,
    /// When it last found that what was read before may no longer hold, as after an erasure.
    pub changed: Mutex<Option<Instant>>,
    standing: Mutex<Option<Standing>>,
    /// This is `None` until the whole ledger has been read, and while it is not sound.
    pub overview: Mutex<Option<Overview>>,
}

impl Follower {
    pub fn new(inputs: Inputs, anchors: AnchorFiles) -> Self {
        let (progress, jobs, removed, is_contested, changed, standing, overview) =
            Default::default();
        Self { inputs, anchors, progress, jobs, removed, is_contested, changed, standing, overview }
    }

    /// Gives `None` while the first check since a change is under way.
    pub fn standing(&self) -> Option<Standing> {
        let standing = self.standing.lock();
        standing.clone().filter(|it| it.tone == "bad" || !self.is_contested.load(Relaxed))
    }

    /// Withdraws a verdict that a reader has found cause to doubt, until the ledger is checked again.
    pub fn contest(&self) {
        self.is_contested.store(true, Relaxed);
    }

    pub fn run(self: &Arc<Self>) {
        let mut has_failed = false;
        loop {
            let (began, ended) = (Instant::now(), self.follow());
            // An erasure can move lines under the reader, so only a second failure counts.
            let is_second = std::mem::replace(&mut has_failed, ended.is_err());
            let mut standing = self.standing.lock();
            match ended {
                Err(failure) if is_second => *standing = Some(Standing::failed(&failure)),
                // A bad verdict stays until a check has overturned it.
                _ => drop(standing.take_if(|it| it.tone != "bad")),
            }
            self.is_contested.store(false, Relaxed);
            drop(standing);
            *self.changed.lock() = Some(Instant::now());
            *self.overview.lock() = None;
            if is_second && has_failed {
                thread::sleep(began.elapsed().clamp(LEAST_REST, VERIFY_EVERY));
            }
        }
    }

    /// Returns when the figures must be made anew.
    fn follow(self: &Arc<Self>) -> Result<()> {
        let scope = self.open()?;
        let (mut changes, began) = (Changes::from_now(&scope), Instant::now());
        let first = Standing::of(&verify::ledgers(&scope, &self.anchors));
        let (mut rest, mut verified) = (LEAST_REST.max(20 * began.elapsed()), Instant::now());
        let gist = |it: &Standing| (it.is_sound, it.tone == "bad", it.removed);
        let (is_sound, first_gist) = (first.is_sound, gist(&first));
        if is_sound
            && self.removed.lock().replace(first.removed).is_some_and(|it| it != first.removed)
        {
            self.jobs.forget_pages();
        }
        *self.standing.lock() = Some(first);

        let (readable, everything) = (scope.clone().without_absent(), Filter::default());
        let mut rows = None;
        if is_sound {
            let mut overview = Overview::new(&readable)?;
            let rows = rows.insert(search::query(&readable, &everything, u64::MAX)?);
            let mut meter = scope.observer.meter("reading the ledger");
            loop {
                match rows.step()? {
                    Step::Found(row) => overview.see(row),
                    Step::Reading => meter.show(rows.done_and_total()),
                    Step::End => break,
                }
            }
            changes.note_read();
            overview.warnings = rows.warnings();
            *self.overview.lock() = Some(overview);
        }

        let is_archive = scope.ledgers.iter().any(|dir| is_address(dir));
        let (mut change, mut check) = (Change::None, None::<JoinHandle<_>>);
        loop {
            thread::sleep(if is_archive { LOOK_AT_ARCHIVE_EVERY } else { LOOK_EVERY });
            change = change.max(changes.look(&scope));
            if change == Change::Rewritten
                || rows.as_mut().map_or(Ok(false), |it| self.read_on(it))?
            {
                self.jobs.forget_pages();
                return Ok(());
            } else if self.is_contested.load(Relaxed) {
                return Ok(());
            }
            changes.note_read();
            let wait = match change {
                Change::Touched => Duration::ZERO,
                _ if is_archive && is_sound => rest.max(VERIFY_ARCHIVE_EVERY),
                Change::None if is_sound => rest.max(VERIFY_EVERY),
                _ => rest,
            };
            if let Some(done) = check.take_if(|it| it.is_finished()) {
                let (next, ledgers, took) = done.join().unwrap_or_else(|it| resume_unwind(it))?;
                let is_alike = gist(&next) == first_gist;
                *self.standing.lock() = Some(next);
                if !is_alike || ledgers != scope.ledgers {
                    return Ok(());
                }
                (rest, verified) = (LEAST_REST.max(20 * took), Instant::now());
            } else if check.is_none() && verified.elapsed() >= wait {
                // This can take long, and a change must be noticed meanwhile.
                let this = self.clone();
                (check, change) = (Some(thread::spawn(move || this.check_again())), Change::None);
            }
        }
    }

    /// Gives the verdict, the ledgers that it is about, and how long it took.
    fn check_again(&self) -> Result<(Standing, Vec<LedgerStore>, Duration)> {
        let (scope, began) = (self.open()?, Instant::now());
        let standing = Standing::of(&verify::ledgers(&scope, &self.anchors));
        Ok((standing, scope.ledgers, began.elapsed()))
    }

    /// Adds the new entries, and says whether one of them changes what was read before.
    fn read_on(&self, rows: &mut Merge<'_>) -> Result<bool, Failure> {
        rows.resume();
        loop {
            match rows.step()? {
                Step::Found(row)
                    if ["erasure", "pruning", "roster"].iter().any(|it| row.is(it)) =>
                {
                    return Ok(true);
                }
                Step::Found(row) => {
                    if let Some(overview) = &mut *self.overview.lock() {
                        overview.see(row);
                    }
                }
                Step::Reading => {}
                Step::End => return Ok(false),
            }
        }
    }

    fn open(&self) -> Result<Scope> {
        Scope::open_for_verifying(self.inputs.clone(), Arc::new(self.progress.clone()))
    }
}
