//! What each checkpoint and receipt says of an unbroken chain.

use std::{cmp::Reverse, path::Path};

use exeat_ledger::{Standing, Verified};

use super::{
    anchors::{Evidence, Source},
    judge::Case,
    problem::Problem,
    report::{Anchoring, Verdict},
    vouching::standing_by_witness,
};
use crate::words;

impl<'a> Case<'a> {
    pub fn standings(&self, chain: &Verified) -> Vec<(&Evidence, Standing)> {
        let judged = self.evidence.iter().copied().zip(chain.standings.iter().copied());
        let weigh = |(evidence, standing): (&'a Evidence, Standing)| match standing {
            // The part that is lost may have held a change of key, which the peer followed.
            Standing::BadSignature if evidence.is_cosigned_by_peer() => {
                let standing = standing_by_witness(self.dir, chain, evidence);
                Some((evidence, standing)).filter(|_| standing != Standing::BadSignature)
            }
            Standing::BadSignature | Standing::OtherOrigin if self.is_operators(evidence) => None,
            Standing::BadSignature if self.demand.is_cosigned(&evidence.anchor.checkpoint) => {
                Some((evidence, standing_by_witness(self.dir, chain, evidence)))
            }
            _ => Some((evidence, standing)),
        };
        judged.filter_map(weigh).collect()
    }

    /// Whether it is only the operator's word, which can accuse a ledger but not confirm it.
    fn is_operators(&self, evidence: &Evidence) -> bool {
        evidence.source == Source::Ledger && !self.demand.is_cosigned(&evidence.anchor.checkpoint)
    }

    /// At most one problem for each way of failing, however many anchors fail.
    pub fn against_evidence(
        &self,
        chain: &Verified,
        judged: &[(&Evidence, Standing)],
        anchoring: &mut Anchoring,
    ) -> Vec<Problem> {
        let with = |wanted: Standing| {
            judged.iter().filter(move |(_, standing)| *standing == wanted).map(|(it, _)| *it)
        };
        for evidence in with(Standing::Holds) {
            if evidence.can_confirm() && !self.is_operators(evidence) {
                anchoring.extend_to(evidence.size(), || evidence.describe());
            }
            match (evidence.source, evidence.anchor.entry) {
                (Source::Flag, Some(_)) => anchoring.receipts += 1,
                (Source::Flag, None) => anchoring.checkpoints += 1,
                _ => {}
            }
        }

        let mut problems = Vec::new();
        let mut report = |standing, explain: &dyn Fn(&Evidence, String) -> Problem| {
            // The longest shows best what is missing, and the shortest where a change begins.
            let given = || with(standing).filter(|evidence| evidence.source != Source::Ledger);
            let telling = match standing {
                Standing::LedgerBehind => given().max_by_key(|evidence| evidence.size()),
                _ => given().min_by_key(|evidence| evidence.size()),
            };
            let beside =
                || with(standing).min_by_key(|it| (self.is_operators(it), Reverse(it.size())));
            let Some(evidence) = telling.or_else(beside) else { return };
            let mut problem = explain(evidence, evidence.describe());
            if let others @ 1.. = given().count().saturating_sub(1) {
                problem.message += &format!(" (the same goes for {others} more that you gave)");
            }
            problems.push(problem);
        };
        report(Standing::OtherOrigin, &|evidence, name| {
            let (theirs, ours) = (evidence.anchor.checkpoint.origin(), chain.checkpoint.origin());
            Problem::not_intact(format!(
                "{name} is from the ledger {theirs}, but this one is {ours}: that ledger was \
                 replaced, or is not among those that you gave"
            ))
            .in_file(&evidence.file)
        });
        report(Standing::Forked, &|evidence, name| forked(chain, evidence.size(), &name));
        report(Standing::LedgerBehind, &|evidence, name| {
            let cause = "the ledger's end was cut off, or this is an older copy";
            // A copy of a live ledger can pick up a cosignature that is newer than its entries.
            let verdict =
                if self.is_operators(evidence) { Verdict::Behind } else { Verdict::NotIntact };
            let problem = short(verdict, chain, evidence.size(), &name, cause);
            if evidence.peer.is_some() && verdict == Verdict::Behind {
                return Problem { is_loss: true, ..problem }.advising(
                    "if its gateway is running, copy its ledger again; otherwise the entries are lost",
                );
            } else if evidence.source != Source::Witness {
                return problem;
            }
            problem.advising(
                "if the gateway is running, copy the witness's record first and the ledger after it",
            )
        });
        report(Standing::EntryDiffers, &|evidence, name| {
            let seq = evidence.anchor.entry.map_or(0, |(seq, _)| seq);
            let file = file_of(chain, seq);
            Problem::not_intact(format!(
                "{}, entry {seq}: this is not the entry that {name} describes, although the \
                 receipt's checkpoint fits the ledger: the receipt's number or hash may have been \
                 altered",
                file.display()
            ))
            .in_file(file)
            .at_entry(seq)
        });
        report(Standing::BadSignature, &|evidence, name| {
            let message =
                format!("{name} does not bear this ledger's signature, so it proves nothing");
            Problem::unchecked(message).in_file(&evidence.file)
        });
        problems
    }
}

pub fn short(verdict: Verdict, chain: &Verified, known: u64, anchor: &str, cause: &str) -> Problem {
    let size = chain.checkpoint.size();
    let file = file_of(chain, size.saturating_sub(1));
    let missing = words::entry_range(size, known - 1);
    let verb = if known - size == 1 { "is" } else { "are" };
    let message = format!(
        "{missing} {verb} missing after {}, since {anchor} shows that there were {known}: {cause}",
        file.display()
    );
    Problem::new(verdict, message).in_file(file).at_entry(size)
}

/// A checkpoint has one hash for all its entries, so it cannot say which of them differs.
pub fn forked(chain: &Verified, known: u64, anchor: &str) -> Problem {
    let last = known.saturating_sub(1);
    let file = file_of(chain, last);
    let message = format!(
        "{}, entry {last}: the ledger up to here is not what {anchor} shows that it was: someone \
         with the signing key wrote it anew, or went on from an older copy",
        file.display()
    );
    Problem::not_intact(message).in_file(file).at_entry(last)
}

fn file_of(chain: &Verified, seq: u64) -> &Path {
    let segment = chain.segments.iter().rfind(|&&(first, _)| first <= seq);
    segment.map_or(Path::new(""), |(_, file)| file)
}
