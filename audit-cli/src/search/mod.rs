//! Finds the entries that match a filter, in one ledger or several.

mod merge;
mod pass;

use exeat_ledger::{LedgerStore, Start};

pub use self::merge::{Merge, Step};
pub(crate) use self::pass::Pass;
use crate::{Filter, Result, Scope, index::Wanted};

const RARE_ONE_IN: u64 = 10_000;

/// Finds the first `limit` matches, oldest first.
pub fn query<'a>(scope: &'a Scope, filter: &'a Filter, limit: u64) -> Result<Merge<'a>> {
    let open = |dir| Pass::of(scope, dir, Wanted::matching(filter));
    let mut merge = Merge::new(scope, Some(filter), open)?;
    merge.limit = limit;
    Ok(merge)
}

/// Finds the last `lines` matches, oldest first.
pub fn tail<'a>(scope: &'a Scope, filter: &'a Filter, lines: usize) -> Result<Merge<'a>> {
    let mut merge = Merge::new(scope, Some(filter), |dir| last_matches(scope, dir, filter, lines))?;
    let found: usize = merge.passes.iter().map(|pass| pass.queue.len()).sum();
    (lines..found).for_each(|_| drop(merge.take_earliest()));
    Ok(merge)
}

/// A ledger can only be read forwards, so this starts ever further back until it has enough, or
/// until the matches prove rare enough to look them up in the index.
fn last_matches<'a>(
    scope: &'a Scope,
    dir: &'a LedgerStore,
    filter: &'a Filter,
    lines: usize,
) -> Result<Pass<'a>> {
    let mut meter = scope.observer.meter("searching");
    let mut read = |mut pass: Pass<'a>| {
        while !pass.at_end {
            pass.read_batch(Some(filter))?;
            pass.queue.drain(..pass.queue.len().saturating_sub(lines));
            meter.show(pass.position.done_and_total());
        }
        Ok(pass)
    };
    let mut start = Start::Last;
    loop {
        let pass = read(Pass::from(scope, dir, start)?)?;
        let (first, next) = (pass.position.first_seq.unwrap_or(0), pass.position.next_seq);
        if pass.queue.len() == lines || first == 0 {
            return Ok(pass);
        }
        let is_rare = (pass.queue.len() as u64 + 1) * RARE_ONE_IN <= next - first;
        if is_rare && !scope.no_index && !Wanted::matching(filter).is_everything() {
            return read(Pass::of(scope, dir, Wanted::matching(filter))?);
        }
        start = Start::Entry(first.saturating_sub(3 * (next - first)));
    }
}
