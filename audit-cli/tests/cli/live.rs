//! A ledger that is being written, and runs that take a while.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::Path,
    process::{Child, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use exeat_ledger::Options;
use serde_json::Value;

use crate::{book::*, world::*};

/// The program, which is ended when the test is.
struct Running(Child);

impl Running {
    fn start(world: &World, line: &str) -> Self {
        Self(world.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Gives the pipe's next line, and fails where it would hang.
fn lines(pipe: Option<impl Read + Send + 'static>) -> impl Fn() -> String {
    let (send, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(pipe.unwrap()).lines().try_for_each(|line| send.send(line))
    });
    move || lines.recv_timeout(Duration::from_secs(60)).unwrap().unwrap()
}

#[test]
fn an_honest_live_ledger_never_raises_an_alarm() {
    let (world, book, _) = standard();
    let ledger = book.open(&Options { segment_bytes: 8 << 10, ..Options::default() });
    let audit = |auditor: usize| {
        let mut anchored = 0;
        for _ in 0..8 {
            let kept = format!("kept-{auditor}");
            world.keep_checkpoint(&kept);
            let ran = world.run(&format!("verify --checkpoint {kept} --format json"));
            assert_eq!(ran.code, 0, "{ran:?}");
            assert!(ran.json()[0]["anchored_entries"].as_u64().unwrap() >= anchored);
            anchored = ran.json()[0]["entries"].as_u64().unwrap();
            let seqs = world.run("tail -n 30 --format json").seqs();
            assert!(seqs.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{seqs:?}");
            assert!(*seqs.last().unwrap() + 1 >= anchored);
        }
    };
    thread::scope(|scope| {
        let auditors = [0, 1, 2].map(|auditor| scope.spawn(move || audit(auditor)));
        while !auditors.iter().all(|auditor| auditor.is_finished()) {
            runtime().block_on(ledger.append(call("busy", "{}"))).unwrap();
            thread::sleep(Duration::from_millis(10));
        }
    });
    world.run("verify").judges(0, "INTACT: ledger", &[]);
}

#[test]
fn follow_lists_new_matches_across_files_and_stops_at_a_fault() {
    let (world, book, _) = standard();
    let mut tail = Running::start(&world, "tail -n 1 --follow --user ada --format json");
    let (stdout, stderr) = (lines(tail.0.stdout.take()), lines(tail.0.stderr.take()));
    let next = || serde_json::from_str::<Value>(&stdout()).unwrap()["seq"].clone();
    assert_eq!(next(), 7);
    book.append(march::<2, 15>, [call("bob", "{}"), call("ada", "{}")]);
    assert_eq!(next(), 9);
    book.append(march::<3, 9>, [call("ada", "{}")]);
    assert_eq!(next(), 11);

    let file = "ledger/00000000000000000010.jsonl";
    let mut segment = File::options().append(true).open(world.path(file)).unwrap();
    segment.write_all(b"{}\n").unwrap();
    let error = format!(
        "error: the ledger is not intact, so do not rely on this answer: {file}, line 4, entry 12: \
         the line where this entry or a seal should be is damaged and cannot be read"
    );
    assert_eq!((stderr(), tail.0.wait().unwrap().code()), (error, Some(1)));
}

#[test]
fn a_verify_waits_its_turn_and_says_so() {
    let (world, ..) = standard();
    world.run("verify").succeeds();
    let lock = File::open(Path::new(&world.memory_file()).with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let mut verify = Running::start(&world, "verify");
    assert_eq!(lines(verify.0.stderr.take())(), "progress: waiting for another verify of ledger");
    lock.unlock().unwrap();
    assert_eq!(verify.0.wait().unwrap().code(), Some(0));
}

#[test]
fn a_query_streams_and_a_long_one_shows_progress() {
    let (world, book, _) = standard();
    (0..8).for_each(|_| drop(book.fill(500)));
    let mut query = Running::start(&world, "query --format json");
    // Its first lines come while the rest is unread, and it then waits on the full pipe.
    let mut stdout = query.0.stdout.take().unwrap();
    stdout.read_exact(&mut [0]).unwrap();
    thread::sleep(Duration::from_secs(5));
    assert_eq!(BufReader::new(stdout).lines().count(), 4008);

    let progress = lines(query.0.stderr.take())();
    let percent =
        progress.strip_prefix("progress: searching: ").unwrap().strip_suffix('%').unwrap();
    assert!(percent.parse::<u8>().unwrap() < 100, "{progress}");
}
