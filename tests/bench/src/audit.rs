//! `exeat-audit` beside `sha256sum` and `grep`, on the same files in the page cache.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    Result, history,
    programs::{command, peak_mib, scratch},
};

const MILLION: u64 = 1_000_000;
const CUSTOMER: u64 = 4242;
/// A command that takes this long is run only once.
const LONG: Duration = Duration::from_secs(1);

/// These run once the index is built, each beside `verify`.
const COMMANDS: &[&str] = &[
    "prove 3",
    "show 3",
    "checkpoint",
    "tail",
    "tail --subject SUBJECT",
    "subject SUBJECT",
    "stats",
    "stats --by user,day",
    "stats --tenant tenant-3",
    "field total",
    "unfiltered",
    "refusals",
    "erasures",
    "breach --tenant tenant-3",
    "breach",
    "unusual",
    "keys",
    "gaps",
    "query",
    "export --tenant tenant-3 --out pack.jsonl",
    "verify --pack pack.jsonl",
    "export --as json --out rows.jsonl",
    "export --as csv --out rows.csv",
    "export --as ocsf --out events.jsonl",
];

struct Run {
    time: Duration,
    peak_mib: f64,
    lines: usize,
}

struct Bench {
    folder: TempDir,
    segments: Vec<PathBuf>,
    rounds: usize,
    /// A short ledger has fewer customers.
    subject: String,
}

/// With no sizes, those that the manual gives.
pub fn measure(sizes: &[&str]) -> Result<()> {
    if let [entries, a_seal] = sizes {
        return Bench::new(entries.parse()?, a_seal.parse()?)?.compare();
    }
    let sizes = [(MILLION, 64), (10 * MILLION, 64), (MILLION, 1)];
    sizes.into_iter().try_for_each(|(entries, a_seal)| Bench::new(entries, a_seal)?.compare())
}

impl Bench {
    fn new(entries: u64, a_seal: u64) -> Result<Self> {
        let folder = scratch()?;
        history::write(folder.path(), entries, a_seal)?;
        let segments = exeat_ledger::LedgerStore::local(folder.path().join("ledger")).segments()?;
        let segments: Vec<_> = segments.into_iter().map(|(_, path)| path).collect();
        let rounds = if entries > MILLION { 1 } else { 3 };
        let customer = CUSTOMER % (entries / history::CALLS_A_CUSTOMER).max(1);
        let bench = Self { folder, segments, rounds, subject: format!("customer:{customer}") };
        let seals = run(bench.tool("grep", &["-hF", r#"{"seal":"#]))?.lines;
        let mib = bytes(&bench.folder.path().join("ledger"))? >> 20;
        println!("\n{entries} calls, {seals} seals, {} files, {mib} MiB\n", bench.segments.len());
        Ok(bench)
    }

    fn compare(&self) -> Result<()> {
        println!(
            "| command | time | memory | beside | its time | ratio |\n|---|---|---|---|---|---|"
        );
        let verify = self.row("verify", "sha256sum", || self.tool("sha256sum", &[]))?;
        let beside_verify = |name: &str, line: &str| -> Result<()> {
            let mut runs = vec![run(self.audit(line)?)?];
            while runs.len() < self.rounds && runs.iter().all(|run| run.time < LONG) {
                runs.push(run(self.audit(line)?)?);
            }
            print_row(name, &median(runs)?, "verify", &verify);
            Ok(())
        };
        beside_verify("prove 3, with no index", "prove 3")?;

        let subject = &self.subject;
        let query = format!("query --format json --subject {subject}");
        let first = run(self.audit(&query)?)?;
        print_row("the first query, which builds the index", &first, "verify", &verify);
        let grep = || self.tool("grep", &["-hF", &format!("\"{subject}\"")]);
        let (found, expected) = (self.row(&query, "grep", grep)?.lines, run(grep())?.lines);
        if (found, expected) != (history::CALLS_A_CUSTOMER as usize, found) {
            return Err(format!("the query found {found} entries, and grep {expected}").into());
        }
        let grep = || self.tool("grep", &["-hF", "\"u-42\""]);
        self.row("stats --user u-42 --on 2026-10-03", "grep", grep)?;
        for line in COMMANDS {
            let line = line.replace("SUBJECT", subject);
            beside_verify(&line, &line)?;
        }
        // A second run would find nothing left to send.
        let forwarded = run(self.audit("forward --to - --cursor cursor --once")?)?;
        print_row("forward --to -", &forwarded, "verify", &verify);
        self.row("report --out report.html", "sha256sum", || self.tool("sha256sum", &[]))?;
        println!("\nThe index takes {} MiB", bytes(&self.folder.path().join("cache"))? >> 20);
        Ok(())
    }

    /// The two take turns, and the median of each is shown.
    fn row(&self, line: &str, name: &str, other: impl Fn() -> Command) -> Result<Run> {
        let turn = |_| Ok((run(self.audit(line)?)?, run(other())?));
        let rounds = if name == "grep" { 11 } else { self.rounds };
        let (ours, theirs) = (0..rounds).map(turn).collect::<Result<(Vec<_>, Vec<_>)>>()?;
        let ours = median(ours)?;
        print_row(line, &ours, name, &median(theirs)?);
        Ok(ours)
    }

    fn audit(&self, line: &str) -> Result<Command> {
        command(&self.folder, "exeat-audit", line)
    }

    fn tool(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).args(&self.segments).env("LC_ALL", "C");
        command
    }
}

fn run(mut command: Command) -> Result<Run> {
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (id, mut output) = (child.id(), Vec::new());
    let watcher = thread::spawn(move || {
        let look = || peak_mib(id).ok().inspect(|_| thread::sleep(Duration::from_millis(2)));
        std::iter::from_fn(look).fold(0.0, f64::max)
    });
    child.stdout.take().ok_or("no stdout")?.read_to_end(&mut output)?;
    let (status, time) = (child.wait()?, started.elapsed());
    if !status.success() {
        return Err(format!("{command:?} failed").into());
    }
    let lines = memchr::memchr_iter(b'\n', &output).count();
    Ok(Run { time, peak_mib: watcher.join().map_err(|_| "the watcher panicked")?, lines })
}

fn median(mut runs: Vec<Run>) -> Result<Run> {
    runs.sort_by_key(|run| run.time);
    let middle = runs.len() / 2;
    runs.into_iter().nth(middle).ok_or("no runs".into())
}

fn print_row(name: &str, ours: &Run, other: &str, theirs: &Run) {
    let (time, mib, ratio) = (ours.time, ours.peak_mib, ours.time.div_duration_f64(theirs.time));
    println!("| {name} | {time:.2?} | {mib:.0} MiB | {other} | {:.2?} | {ratio:.4} |", theirs.time);
}

fn bytes(path: &Path) -> Result<u64> {
    if path.is_file() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|file| bytes(&file?.path())).sum()
}
