//! `query`, `tail`, `show` and `checkpoint`, which print entries and seals as they are.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use exeat_audit::{
    Filter, Locator, Meter, Period, Result, Scope, Topic,
    search::{self, Merge, Step},
    verify::KnownAnchors,
};

use crate::{
    output::{self, Format, Printer, tell, tell_all},
    progress::StderrMeter,
};

/// How long a match waits for others to be printed with.
const HOLD: Duration = Duration::from_millis(250);

pub fn query(scope: &Scope, format: Format, filter: &Filter, limit: u64) -> Result<()> {
    announce(&filter.selection.period)?;
    let mut matches = search::query(scope, filter, limit)?;
    list(
        &mut matches,
        &mut Printer::of_entries(scope, format, filter.names_subjects()),
        "searching",
    )?;
    tell_all(matches.notes());
    tell_all(matches.warnings());
    Ok(())
}

pub fn tail(
    scope: &Scope,
    format: Format,
    filter: &Filter,
    lines: usize,
    follow: bool,
) -> Result<()> {
    announce(&filter.selection.period)?;
    let mut matches = search::tail(scope, filter, lines)?;
    let mut printer = Printer::of_entries(scope, format, filter.names_subjects());
    if !list(&mut matches, &mut printer, "searching")? && lines > 0 {
        tell("note", &if follow { "no entry matches yet" } else { "no entry matches" });
    }
    tell_all(matches.warnings());
    if !follow {
        return Ok(());
    }
    loop {
        thread::sleep(scope.follow_every());
        matches.resume();
        list(&mut matches, &mut printer, "catching up")?;
    }
}

pub fn entry(scope: &Scope, format: Format, seq: u64) -> Result<()> {
    let locator = Locator::new(scope, "show")?;
    KnownAnchors::warn(scope);
    let (row, file) = locator.row(seq)?;
    if format == Format::Table {
        return output::print(&output::sheet(&row, &file));
    }
    let mut printer = Printer::of_entries(scope, format, false);
    printer.entry(row);
    printer.flush()
}

pub fn checkpoint(scope: &Scope) -> Result<()> {
    for dir in &scope.ledgers {
        let known = KnownAnchors::of(scope, dir);
        let checkpoint = Locator::new(&scope.only(dir), "checkpoint")?.latest_checkpoint()?;
        output::print(&checkpoint.to_string())?;
        tell_all(known.warnings(Some(checkpoint.size())));
    }
    tell_all(scope.fleet.caveats());
    Ok(())
}

/// Says how `--since` and `--until` were understood.
pub fn announce(period: &Period) -> Result<()> {
    tell_all(period.describe()?.map(|period| (Topic::Note, format!("searching {period}"))));
    Ok(())
}

/// Prints the matches, and says whether there were any. Those before a fault are still printed.
fn list(matches: &mut Merge<'_>, printer: &mut Printer, activity: &str) -> Result<bool> {
    let (mut meter, mut printed_at, mut any) = (StderrMeter::new(activity), Instant::now(), false);
    // Unless stdout is a file, rows may reach the screen that the progress bar is on.
    let shares_screen = !fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file());
    let ended = loop {
        match matches.step() {
            Ok(Step::Found(row)) => {
                any = true;
                printer.entry(row);
            }
            Ok(Step::Reading) => meter.show(matches.done_and_total()),
            ended => break ended,
        }
        if printer.is_full() || (!printer.is_empty() && printed_at.elapsed() > HOLD) {
            shares_screen.then(|| meter.clear());
            printer.flush()?;
            // A pager holds up the write for as long as its user reads.
            shares_screen.then(|| meter.clear());
            printed_at = Instant::now();
        }
    };
    meter.clear();
    ended.and(printer.flush()).map(|()| any)
}
