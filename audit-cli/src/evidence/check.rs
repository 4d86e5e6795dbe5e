//! `verify --pack` and `verify --proof`, which need no ledger.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use clap::Args;
use exeat_ledger::{
    Anchor, VerifierKey,
    pack::{EntryProof, Rejected, Shown},
};

use super::{
    findings::Findings,
    outside::{self, Reach},
    pack, without_ledger,
};
use crate::{
    failure::{Exit, Failure},
    input::{Scope, read_text},
    row::Row,
    verify::{AnchorFiles, Verdict},
};

#[derive(Args)]
pub struct Files {
    /// Check this pack from `export`, and no ledger
    #[arg(long, value_name = "FILE")]
    pack: Option<PathBuf>,
    /// Check this proof from `prove`, and no ledger
    #[arg(long, value_name = "FILE", conflicts_with = "pack")]
    proof: Option<PathBuf>,
}

impl Files {
    pub fn are_given(&self) -> bool {
        self.pack.is_some() || self.proof.is_some()
    }
}

pub fn run(scope: &Scope, files: &Files, anchor_files: &AnchorFiles) -> Result<Exit, Failure> {
    without_ledger(scope)?;
    let keys = scope.keys()?;
    let mut given = anchor_files.read();
    let anchors: Vec<_> = given.evidence.iter().map(|evidence| evidence.anchor.clone()).collect();
    let file = files.pack.as_deref().or(files.proof.as_deref()).unwrap_or(Path::new(""));
    let mut findings = Findings::new(file);
    let checked = match files.pack {
        Some(_) => check_pack(file, &keys, &anchors, &mut findings),
        None => check_proof(file, &keys, &mut findings),
    };
    match checked {
        Ok((shown, claimed)) => {
            given.keep_to(&[shown.origin()]);
            // A pack says how far its witnesses reach, but one that is up to date reaches its end.
            let whole = files.proof.is_some() || given.demand.within.is_some();
            let needed = if whole { shown.last_entry + 1 } else { 1 };
            outside::weigh(&shown, &given, &keys, Reach { needed, claimed }, &mut findings);
        }
        Err(rejected) => findings.reject(&rejected),
    }
    given.problems.into_iter().for_each(|it| findings.problem(it.verdict, it.message));
    findings.print(scope.format)
}

/// Also how many of the ledger's entries its verdict speaks of.
fn check_pack(
    file: &Path,
    keys: &[VerifierKey],
    anchors: &[Anchor],
    findings: &mut Findings<'_>,
) -> Result<(Shown, u64), Rejected> {
    let contents = pack::check(&File::open(file)?, keys, anchors)?;
    findings.of_pack(&contents);
    let last = contents.mark.map_or(contents.shown.last_entry, |mark| mark.seq);
    Ok((contents.shown, last + 1))
}

fn check_proof(
    file: &Path,
    keys: &[VerifierKey],
    findings: &mut Findings<'_>,
) -> Result<(Shown, u64), Rejected> {
    let proof: EntryProof = read_text(file)?.parse()?;
    let (record, shown) = proof.check(keys)?;
    match Row::parse(record) {
        Ok(row) => findings.of_proof(row, shown.origin(), shown.size()),
        Err(failure) => findings.problem(Verdict::CouldNotCheck, failure.to_string()),
    }
    Ok((shown, record.seq + 1))
}
