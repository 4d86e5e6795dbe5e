//! Weighs one ledger against the given keys, the given anchors and the memory.

use std::{cmp::Reverse, path::Path};

use exeat_ledger::{Anchor, Damage, Error, Fault, Progress, Standing, Verified, VerifierKey};

use super::{
    anchors::{Evidence, Source},
    demand::Demand,
    problem::Problem,
    report::{Anchoring, Report, Verdict},
    vouching::{Vouching, standing_by_witness},
};
use crate::{failure::Failure, memory::Remembered, words};

const MEMORY: &str = "this computer's memory of the last verify";

pub struct Case<'a> {
    pub dir: &'a Path,
    pub keys: &'a [VerifierKey],
    pub all_keys_read: bool,
    pub evidence: Vec<&'a Evidence>,
    pub demand: &'a Demand,
}

impl Case<'_> {
    /// `problems` are those that were met before the ledger was read.
    pub fn judge(
        &self,
        remembered: Option<&Remembered>,
        mut problems: Vec<Problem>,
        progress: &Progress,
    ) -> Report {
        // A cut can take a rotation with it, and later anchors then need the remembered keys.
        let trusted = [self.keys, remembered.map_or(&[], |memory| &memory.keys)].concat();
        let given = self.evidence.iter().map(|evidence| evidence.anchor.clone());
        let recalled = remembered.map(|memory| Anchor::from(memory.checkpoint.clone()));
        let anchors: Vec<_> = given.chain(recalled).collect();

        let (mut anchoring, mut vouching) = <(Anchoring, Vouching)>::default();
        let chain = match exeat_ledger::verify(self.dir, &trusted, &anchors, progress) {
            Ok(chain) => {
                problems.extend(self.swapped_key(&chain));
                let judged = self.standings(&chain);
                problems.extend(self.against_evidence(&chain, &judged, &mut anchoring));
                vouching = Vouching::of(&judged, self.demand);
                problems.extend(vouching.shortfall(self.dir, &chain, &judged, self.demand));
                problems
                    .extend(remembered.and_then(|it| against_memory(&chain, it, &mut anchoring)));
                Some(chain)
            }
            // The file that could not be read may hold its key, and is a problem already.
            Err(Error::Broken(Fault { damage: Damage::UntrustedKey, .. }))
                if !self.all_keys_read =>
            {
                None
            }
            Err(Error::Broken(fault)) => {
                problems.push(fault.into());
                None
            }
            Err(Error::NoLedger(_)) => {
                problems.insert(0, self.absent(remembered, &trusted));
                None
            }
            Err(error) => {
                problems.push(Problem::unchecked(error));
                None
            }
        };
        problems.sort_by_key(|problem| Reverse(problem.verdict));
        Report { dir: self.dir.into(), chain, problems, anchoring, vouching, saved: false }
    }

    /// The chain may have passed on a remembered key alone.
    fn swapped_key(&self, chain: &Verified) -> Option<Problem> {
        let given = chain.keys.first().is_some_and(|first| self.keys.contains(first));
        (self.all_keys_read && !given).then(|| {
            Problem::not_intact(
                "the public key that you gave is not this ledger's, although the key remembered \
                 from the last verify is: the key file was replaced, or is the wrong one",
            )
        })
    }

    fn standings(&self, chain: &Verified) -> Vec<(&Evidence, Standing)> {
        let judged = self.evidence.iter().copied().zip(chain.standings.iter().copied());
        let weigh = |(evidence, standing)| match standing {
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
    fn against_evidence(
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
            let beside = || with(standing).min_by_key(|evidence| self.is_operators(evidence));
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
            if evidence.source != Source::Witness {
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

    fn absent(&self, remembered: Option<&Remembered>, trusted: &[VerifierKey]) -> Problem {
        let vanished = |name: &str, size| {
            let (dir, size) = (self.dir.display(), words::entries(size));
            Problem::not_intact(format!(
                "there is no ledger in {dir}, but {name} shows that there was one with {size}: it \
                 was removed or moved"
            ))
        };
        let credible = |evidence: &&&Evidence| {
            let checkpoint = &evidence.anchor.checkpoint;
            let mut keys = trusted.iter().filter(|key| key.origin() == checkpoint.origin());
            keys.clone().next().is_none() || keys.any(|key| checkpoint.is_signed_by(key))
        };
        match (self.evidence.iter().rev().find(credible), remembered) {
            (Some(evidence), _) => vanished(&evidence.describe(), evidence.size()),
            (None, Some(memory)) => {
                vanished(MEMORY, memory.checkpoint.size()).unless_deliberate(&memory.file)
            }
            (None, None) => Problem::unchecked(Failure::NoLedger(self.dir.into())),
        }
    }
}

fn against_memory(
    chain: &Verified,
    remembered: &Remembered,
    anchoring: &mut Anchoring,
) -> Option<Problem> {
    let size = remembered.checkpoint.size();
    // The memory is the last anchor.
    let problem = match chain.standings.last()? {
        Standing::OtherOrigin => Problem::not_intact(format!(
            "this is the ledger {}, but at the last verify this folder held {}: it was replaced",
            chain.checkpoint.origin(),
            remembered.checkpoint.origin()
        )),
        // A shorter forgery under the old name would otherwise pass for an older copy.
        _ if chain.keys.iter().zip(&remembered.keys).any(|(now, then)| now != then) => {
            Problem::not_intact(
                "this ledger has the name that it had at the last verify, but is signed with \
                 another key: it was replaced",
            )
        }
        Standing::Holds => {
            anchoring.extend_to(size, || MEMORY.into());
            return None;
        }
        Standing::LedgerBehind => {
            let cause = "this is an older copy, or the ledger's end was cut off";
            short(Verdict::Behind, chain, size, MEMORY, cause)
        }
        Standing::Forked | Standing::EntryDiffers | Standing::BadSignature => {
            forked(chain, size, MEMORY)
        }
    };
    Some(problem.unless_deliberate(&remembered.file))
}

fn short(verdict: Verdict, chain: &Verified, known: u64, anchor: &str, cause: &str) -> Problem {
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
fn forked(chain: &Verified, known: u64, anchor: &str) -> Problem {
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
