//! `verify`: each ledger's chain, then how it stands to what is known from outside it.

mod anchors;
mod demand;
mod judge;
mod moved;
mod problem;
mod receipts;
mod render;
mod report;
mod vouching;
mod weigh;

use std::{
    io,
    path::{Path, PathBuf},
};

use exeat_ledger::{Reader, Start, VerifierKey};

use self::{anchors::Evidence, judge::Case, problem::Problem};
pub use self::{
    anchors::{AnchorFiles, Given},
    render::sentences,
    report::{Report, Verdict},
};
use crate::{
    failure::{Exit, Failure},
    input::{Scope, read_key},
    memory::Memory,
    output::{self, tell},
    progress::watch,
};

pub fn run(scope: &Scope, files: &AnchorFiles) -> Result<Exit, Failure> {
    let reports = reports(scope, files);
    for (index, report) in reports.iter().enumerate() {
        match output::print(&render::report(report, scope.format, index == 0)) {
            // The exit status must still be the verdict.
            Err(failure) if !failure.is_closed_pipe() => return Err(failure),
            _ => {}
        }
    }
    Ok(reports.iter().map(Report::verdict).fold(Verdict::Intact, Verdict::max).exit())
}

/// One for each ledger.
pub fn reports(scope: &Scope, files: &AnchorFiles) -> Vec<Report> {
    // A file that cannot be read does not stop the check, since a broken ledger outranks it.
    let mut given = watch("reading checkpoints and receipts", |_| files.read());
    let mut keys = Vec::new();
    for path in &scope.key_files {
        match read_key(path) {
            Ok(key) => keys.push(key),
            Err(failure) => given.problems.push(Problem::unchecked(failure).in_file(path)),
        }
    }
    let all_keys_read = keys.len() == scope.key_files.len();
    let origins: Vec<_> = scope.ledgers.iter().map(|dir| origin(dir, &keys)).collect();
    moved::follow(&scope.ledgers, &origins);
    // A ledger that is gone can only be known by its key.
    let lost = keys.iter().map(VerifierKey::origin).filter(|_| origins.contains(&None));
    given.keep_to(&origins.iter().flatten().map(String::as_str).chain(lost).collect::<Vec<_>>());

    let Given { evidence, demand, problems } = &given;
    let check = |(dir, share): (&PathBuf, Vec<_>)| {
        let beside = Evidence::beside_ledger(dir);
        let evidence = share.into_iter().chain(&beside).collect();
        let case = Case {
            dir,
            successors: scope.successors_of(dir),
            keys: &keys,
            all_keys_read,
            evidence,
            demand,
        };
        check_and_remember(case, problems.clone())
    };
    scope.ledgers.iter().zip(Evidence::share_out(evidence, &origins)).map(check).collect()
}

/// Nothing if the ledger's start cannot be read; the full check then says why.
fn origin(dir: &Path, keys: &[VerifierKey]) -> Option<String> {
    let checkpoint = Reader::open(dir, keys, Start::First).and_then(|reader| reader.checkpoint());
    checkpoint.ok().map(|checkpoint| checkpoint.origin().into())
}

fn check_and_remember(case: Case<'_>, mut problems: Vec<Problem>) -> Report {
    let name = case.dir.display();
    let memory = Memory::of(case.dir);
    let waiting = format!("waiting for another verify of {name}");
    let turn = match &memory {
        Ok(memory) => watch(&waiting, |_| memory.take_turn()),
        Err(error) => Err(io::Error::other(error.to_string())),
    };
    let remembered = memory.as_ref().ok().and_then(|memory| {
        let recalled = memory.recall();
        recalled.map_err(|error| problems.push(Problem::bad_memory(&memory.file, &error))).ok()?
    });

    let mut report = watch(&format!("verifying {name}"), |progress| {
        case.judge(remembered.as_ref(), problems, progress)
    });
    if let Some(verified) = report.intact() {
        match turn.and_then(|turn| turn.save(verified)) {
            Ok(()) => report.saved = true,
            Err(error) => tell(
                "warning",
                &format!(
                    "{name} was not remembered, so the next verify cannot build on this one: \
                     {error}"
                ),
            ),
        }
    }
    report
}
