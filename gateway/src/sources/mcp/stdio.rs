//! A child process that speaks one JSON-RPC message a line.

use std::{
    collections::HashMap,
    io,
    process::Stdio,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use regex::bytes::Regex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{self, ChildStderr, ChildStdin, ChildStdout, Command},
    sync::{OwnedSemaphorePermit, mpsc, oneshot, watch},
    time::timeout,
};

use super::message::{Answer, Incoming, Signals, cancelled};
use crate::sources::{Failure, failure::Kind};

/// How long a child has to exit once its input is closed, and again once it is told to.
const GRACE: Duration = Duration::from_secs(1);
const QUEUED_LINES: usize = 64;
const FIRST_WORDS_BYTES: u64 = 2048;
/// How much of each end of an oversized line is searched for its id.
const END_BYTES: usize = 64;

#[expect(clippy::expect_used, reason = "a constant, which the test of oversized answers compiles")]
static ID_AT_AN_END: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d+),|"id":\s*(\d+)(?:,\s*"jsonrpc":\s*"2.0")?\s*\}\s*$"#).expect("a valid pattern")
});

/// Who waits for which id. Nothing, once the child's output has ended.
type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Result<Answer, Failure>>>>>>;

pub(super) struct Child {
    lines: mpsc::Sender<String>,
    waiting: Waiting,
    first_words: watch::Receiver<String>,
    pub signals: Arc<Signals>,
}

/// Cancels a request that was given up.
struct Unanswered<'a>(&'a Child, u64);

impl Child {
    /// `place` is held until the child has been reaped.
    pub fn spawn(
        mut command: Command,
        place: OwnedSemaphorePermit,
        max_bytes: usize,
    ) -> io::Result<Self> {
        // In a group of its own, so that what a launcher starts can be ended with it.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let mut process = command.spawn()?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let ((lines, queued), (words, first_words)) =
            (mpsc::channel(QUEUED_LINES), watch::channel(String::new()));
        let child = Self {
            lines,
            waiting: Arc::new(Mutex::new(Some(HashMap::new()))),
            first_words,
            signals: Arc::default(),
        };

        let (waiting, signals, replies) =
            (child.waiting.clone(), child.signals.clone(), child.lines.clone());
        tokio::spawn(async move {
            let listening = tokio::spawn(keep_first_words(stderr, words));
            let exited = async {
                let _ = process.wait().await;
                // Its last answers may still be in the pipe, which something it started may hold open.
                tokio::time::sleep(GRACE).await;
            };
            tokio::select! {
                _ = read_lines(stdout, &waiting, &signals, &replies, max_bytes) => {}
                () = write_lines(stdin, queued) => {}
                () = signals.closed.cancelled() => {}
                () = exited => {}
            }
            signals.closed.cancel();
            waiting.lock().take();
            end(process, group).await;
            listening.abort();
            drop(place);
        });
        Ok(child)
    }

    pub async fn request(&self, id: u64, line: String) -> Result<Answer, Failure> {
        let closed = || Failure::new(Kind::Closed, "it has exited");
        let place = self.lines.reserve().await.map_err(|_| closed())?;
        let (waiter, answer) = oneshot::channel();
        self.waiting.lock().as_mut().ok_or_else(closed)?.insert(id, waiter);
        let _unanswered = Unanswered(self, id);
        place.send(line);
        answer
            .await
            .unwrap_or_else(|_| Err(Failure::new(Kind::Lost, "it exited before it answered")))
    }

    /// Lost if the child is not reading, in which case it would not have acted on it.
    pub fn notify(&self, line: String) {
        let _ = self.lines.try_send(line);
    }

    /// The start of its error output, which says why a child did not start. The rest is never kept.
    pub async fn first_words(&self) -> String {
        let mut words = self.first_words.clone();
        let _ = timeout(GRACE, words.changed()).await;
        words.borrow().clone()
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Self(child, id) = *self;
        if child.waiting.lock().as_mut().is_some_and(|waiting| waiting.remove(&id).is_some()) {
            child.notify(cancelled(id));
        }
    }
}

/// A child that has closed its input gets a moment to answer what it has read.
async fn write_lines(mut stdin: ChildStdin, mut lines: mpsc::Receiver<String>) {
    while let Some(line) = lines.recv().await {
        if stdin.write_all((line + "\n").as_bytes()).await.is_err() {
            lines.close();
            return tokio::time::sleep(GRACE).await;
        }
    }
}

async fn read_lines(
    stdout: ChildStdout,
    waiting: &Waiting,
    signals: &Signals,
    replies: &mpsc::Sender<String>,
    max_bytes: usize,
) -> io::Result<()> {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let mut line = Vec::new();
        if (&mut stdout).take(max_bytes as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let (id, answer) = if line.len() > max_bytes {
            (skip_line(&mut stdout, line).await?, Err(Failure::too_large(max_bytes)))
        } else {
            match Incoming::parse(&line.into(), signals) {
                Incoming::Answer { id, answer } => (id, Ok(answer)),
                Incoming::Reply(reply) => {
                    let _ = replies.try_send(reply);
                    continue;
                }
                Incoming::Other => continue,
            }
        };
        if let Some(waiter) = id.and_then(|id| waiting.lock().as_mut()?.remove(&id)) {
            let _ = waiter.send(answer);
        }
    }
}

/// Reads past an oversized line, keeping only its two ends: servers put the id first or last.
/// If it is at neither, the call times out.
async fn skip_line(
    stdout: &mut BufReader<ChildStdout>,
    mut line: Vec<u8>,
) -> io::Result<Option<u64>> {
    loop {
        if line.len() > 2 * END_BYTES {
            line.drain(END_BYTES..line.len() - END_BYTES);
        }
        if line.ends_with(b"\n")
            || (&mut *stdout).take(64 << 10).read_until(b'\n', &mut line).await? == 0
        {
            let id = ID_AT_AN_END.captures(&line).and_then(|found| found.get(1).or(found.get(2)));
            return Ok(id.and_then(|id| str::from_utf8(id.as_bytes()).ok()?.parse().ok()));
        }
    }
}

/// Its input is closed by now, which is how the protocol asks a server to exit.
async fn end(mut process: process::Child, group: Option<Pid>) {
    for signal in [Signal::TERM, Signal::KILL] {
        let _ = timeout(GRACE, process.wait()).await;
        if group.is_none_or(|group| kill_process_group(group, signal).is_err()) {
            break;
        }
    }
    let _ = process.wait().await;
}

async fn keep_first_words(mut stderr: ChildStderr, words: watch::Sender<String>) {
    let mut start = Vec::new();
    let _ = (&mut stderr).take(FIRST_WORDS_BYTES).read_to_end(&mut start).await;
    let _ = words.send(String::from_utf8_lossy(&start).into_owned());
    let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
}
