//! Waiting: between looks at the ledger, between tries, and for the signal to stop.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use exeat_audit::Failure;

use crate::output::tell;

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A receiver may ask for a longer wait than our own, up to this.
const LONGEST_ASKED: Duration = Duration::from_secs(3600);
/// With `--once`, an outage that lasts this long ends the run.
const PATIENCE: Duration = Duration::from_secs(60);

/// Why forwarding does not simply go on.
pub enum Break {
    /// A signal came.
    Stopped,
    /// All that is held is dropped, and reading starts again at the cursor.
    Rewind,
    Failed(Failure),
}

pub struct Pace {
    stop: Receiver<()>,
    gives_up: bool,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    wait: Duration,
    /// The last cause that was told, which is not told again.
    cause: String,
}

impl Pace {
    /// Dropping the sender ends every wait.
    pub fn new(gives_up: bool) -> (Self, Sender<()>) {
        let (sender, stop) = mpsc::channel();
        (Self { stop, gives_up, outage: None }, sender)
    }

    pub fn wait(&self, time: Duration) -> Result<(), Break> {
        match self.stop.recv_timeout(time) {
            Err(RecvTimeoutError::Timeout) => Ok(()),
            _ => Err(Break::Stopped),
        }
    }

    /// Waits longer after each failure in a row, and at least as long as the receiver has `asked`.
    pub fn back_off(&mut self, cause: &str, asked: Option<Duration>) -> Result<(), Break> {
        let new = || Outage { since: Instant::now(), wait: FIRST_WAIT, cause: String::new() };
        let outage = self.outage.get_or_insert_with(new);
        // The jitter keeps many forwarders from coming back at once.
        let wait = outage.wait.mul_f64(0.5 + fastrand::f64() / 2.0);
        let wait = wait.max(asked.unwrap_or_default().min(LONGEST_ASKED));
        outage.wait = LONGEST_WAIT.min(outage.wait * 2);
        if self.gives_up && outage.since.elapsed() + wait > PATIENCE {
            return Err(
                Failure::Unanswerable(format!("{cause}; the next run goes on from here")).into()
            );
        }
        if outage.cause != cause {
            tell("warning", &format!("{cause}; trying again until it works"));
            outage.cause = cause.into();
        }
        self.wait(wait)
    }

    pub fn recover(&mut self) {
        if let Some(outage) = self.outage.take() {
            let seconds = outage.since.elapsed().as_secs();
            tell("note", &format!("forwarding works again, after {seconds} s"));
        }
    }
}

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
