//! Two copies of one ledger can each be an unbroken chain, and still be two histories.

use exeat_ledger::Prover;

use super::{problem::Problem, report::Report, weigh::forked};

/// Each must hold all of any other that is no longer.
pub fn compare(reports: &mut [Report]) {
    let copy = |it: &Report| Some((it.dir.clone(), it.chain.as_ref()?.checkpoint.clone()));
    let copies: Vec<_> = reports.iter().filter_map(copy).collect();
    for Report { dir, chain, problems, .. } in reports {
        let Some(chain) = chain else { continue };
        for (other, theirs) in copies.iter().filter(|(other, _)| other != dir) {
            let (ours, size) = (&chain.checkpoint, theirs.size());
            if theirs.origin() != ours.origin() || size > ours.size() {
                continue;
            }
            let name = format!("its copy in {}", other.display());
            match Prover::new(dir).consistency(size, theirs) {
                Ok(Some(_)) => {}
                Ok(None) => problems.insert(0, forked(chain, size, &name)),
                Err(error) => problems.push(Problem::unchecked(error)),
            }
        }
    }
}
