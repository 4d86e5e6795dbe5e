//! Holds the index against the ledger's files: drops what was rewritten, and adds what is new.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    num::NonZero,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    thread,
};

use exeat_ledger::{Error, Excerpt, LedgerStore, Progress, Removals, Successors};

use super::{Blocks, BuildJob, Catalogue, Effort, Ends, Index, Part, Stamp, Store, Unusable};
use crate::{Observer, Scope};

/// Fewer bytes than this are quicker to read than to index.
const LEAST_NEW_BYTES: u64 = 256 << 10;
/// A growing segment that has this many parts is indexed again as one.
const MOST_PARTS: usize = 16;

pub fn run(
    scope: &Scope,
    dir: &LedgerStore,
    mut catalogue: Catalogue,
    effort: Effort,
) -> Result<Index, Unusable> {
    let (successors, observer) = (scope.successors(dir), scope.observer.clone());
    let stamp = |(first, path): (u64, std::path::PathBuf)| Ok((first, Stamp::of(&path)?));
    let segments = match dir.segments() {
        // The parts of a ledger that is gone must be dropped too.
        Err(Error::NoLedger(_)) => Vec::new(),
        listed => listed?,
    };
    let files: BTreeMap<_, _> = segments.into_iter().map(stamp).collect::<Result<_, Unusable>>()?;
    let is_small = files.values().map(|file| file.bytes).sum::<u64>() < LEAST_NEW_BYTES;
    if catalogue.parts.is_empty() && (is_small || effort == Effort::AsItIs) {
        return Err(Unusable::Absent);
    }
    let shared = Store::open(&catalogue.folder).inspect_err(|_| {
        // Forgetting cannot wait for a command that holds the lock, perhaps under a pager.
        let is_there =
            |part: &Part| files.get(&part.segment).is_some_and(|now| now.may_extend(&part.stamp));
        if !catalogue.parts.iter().all(is_there) {
            let _ = fs::remove_file(&catalogue.file);
        }
    })?;
    let store = &*shared;
    if !catalogue.parts.is_empty() {
        // Another command may have changed it before we had the lock.
        catalogue = Catalogue::load(dir)?;
    }

    let grown = grown_segment(dir, store, &catalogue, &files)?;
    let is_current =
        |part: &Part| files.get(&part.segment) == Some(&part.stamp) || Some(part.segment) == grown;
    drop_parts(store, &mut catalogue, |part| !is_current(part))?;

    let indexed: BTreeMap<_, _> = catalogue.parts.iter().map(|it| (it.segment, it)).collect();
    let new_bytes = |(first, file): (&u64, &Stamp)| {
        file.bytes.saturating_sub(indexed.get(first).map_or(0, |part| part.end_offset))
    };
    let new_bytes: u64 = files.iter().map(new_bytes).sum();
    if effort == Effort::CatchUp
        && (catalogue.chained_from.is_none() || new_bytes >= LEAST_NEW_BYTES)
    {
        let extended = extend(dir, store, &mut catalogue, &files, grown, &observer)
            .and_then(|()| check_chain(dir, store, &mut catalogue, &successors));
        // What was built is kept even if the ledger is broken, so that it is not built each time.
        catalogue.save().and_then(|()| store.keep_only(&catalogue.parts)).and(extended)?;
    } else if catalogue.needs_successor {
        check_chain(dir, store, &mut catalogue, &successors)?;
    }
    let mut trusted = successors.keys.iter().map(ToString::to_string);
    if !trusted.any(|key| Some(key) == catalogue.chained_from) {
        return Err(Unusable::Ledger);
    }
    let indexed_end = catalogue.parts.last().map(|part| (part.segment, part.end_offset));
    let reaches_end = indexed_end == files.last_key_value().map(|(first, it)| (*first, it.bytes));
    Ok(Index { dir: dir.clone(), catalogue, store: shared, successors, observer, reaches_end })
}

/// Finds the last indexed segment, if it has changed and its indexed entries still end as they did.
fn grown_segment(
    dir: &LedgerStore,
    store: &Store,
    catalogue: &Catalogue,
    files: &BTreeMap<u64, Stamp>,
) -> Result<Option<u64>, Unusable> {
    let appended = |part: &&Part| {
        let now = files.get(&part.segment);
        now.is_some_and(|now| now.may_extend(&part.stamp) && now.bytes > part.stamp.bytes)
    };
    let Some(part) = catalogue.parts.last().filter(appended) else { return Ok(None) };
    let blocks = Blocks::load(store, part)?;
    let (place, key) = blocks.place(store, part, blocks.number_of(part.rows))?;
    let (end, _) = Ends::load(store, part)?.end;
    let mut excerpt = Excerpt::open(dir, part.segment, false)?;
    excerpt.jump(place, key)?;
    while excerpt.advance_to(end.next_seq()).unwrap_or(false) {
        if let Some((place, _)) = excerpt.bookmark().filter(|(at, _)| at.offset() >= end.offset()) {
            return Ok((place == end).then_some(part.segment));
        }
    }
    Ok(None)
}

/// The keys go first, since that is what makes the index forget.
fn drop_parts(
    store: &Store,
    catalogue: &mut Catalogue,
    goes: impl Fn(&Part) -> bool,
) -> Result<(), Unusable> {
    if catalogue.parts.extract_if(.., |part| goes(part)).count() == 0 {
        return Ok(());
    }
    catalogue.chained_from = None;
    catalogue.save()?;
    store.keep_only(&catalogue.parts)
}

fn extend(
    dir: &LedgerStore,
    store: &Store,
    catalogue: &mut Catalogue,
    files: &BTreeMap<u64, Stamp>,
    grown: Option<u64>,
    observer: &Arc<dyn Observer>,
) -> Result<(), Unusable> {
    let last = files.keys().next_back().copied();
    let of_grown = catalogue.parts.iter().filter(|part| Some(part.segment) == grown).count();
    if grown != last || of_grown >= MOST_PARTS {
        drop_parts(store, catalogue, |part| Some(part.segment) == grown)?;
    }
    let indexed: BTreeSet<_> = catalogue.parts.iter().map(|part| part.segment).collect();
    let job = |(&segment, &stamp): (&u64, &Stamp)| {
        let after = catalogue.parts.last().filter(|part| part.segment == segment).cloned();
        (!indexed.contains(&segment) || Some(segment) == grown).then_some(BuildJob {
            dir,
            segment,
            stamp,
            finished: Some(segment) != last,
            after,
        })
    };
    let jobs: Vec<_> = files.iter().filter_map(job).collect();
    let built = observer.watch("indexing", |progress| run_together(&jobs, store, progress));

    catalogue.chained_from = None;
    for part in catalogue.parts.iter_mut().filter(|part| Some(part.segment) == grown) {
        part.stamp = files.get(&part.segment).copied().unwrap_or(part.stamp);
    }
    let mut outcome = Ok(());
    for part in built {
        outcome = outcome.and(part.map(|part| catalogue.parts.extend(part)));
    }
    catalogue.parts.sort_by_key(|part| part.first);
    outcome
}

fn run_together(
    jobs: &[BuildJob<'_>],
    store: &Store,
    progress: &Progress,
) -> Vec<Result<Option<Part>, Unusable>> {
    let bytes = |job: &BuildJob<'_>| {
        job.stamp.bytes.saturating_sub(job.after.as_ref().map_or(0, |it| it.end_offset))
    };
    progress.total.store(jobs.iter().map(bytes).sum(), Relaxed);
    let waiting = Mutex::new(jobs.iter());
    let work = || {
        let next = || waiting.lock().ok()?.next();
        std::iter::from_fn(next).map(|job| job.run(store, progress)).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads.min(jobs.len())).map(|_| scope.spawn(work)).collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.flat_map(|done| done.unwrap_or_else(|_| vec![Err(Unusable::Damaged)])).collect()
    })
}

/// Each part's seals were checked as it was read. This checks what lies between parts.
fn check_chain(
    dir: &LedgerStore,
    store: &Store,
    catalogue: &mut Catalogue,
    successors: &Successors,
) -> Result<(), Unusable> {
    let mut all = catalogue.parts.iter().map(|part| Ends::load(store, part));
    let first = all.next().ok_or(Unusable::Ledger)??;
    let ((start, key), mut end) = (first.start, first.end);
    let mut removals: Removals = first.removals;
    for next in all {
        let next = next?;
        if !end.0.meets(&next.start.0) || end.1 != next.start.1 {
            return Err(Unusable::Ledger);
        }
        removals.append(next.removals);
        end = next.end;
    }
    if start.next_seq() != 0 {
        return Err(Unusable::Ledger);
    }
    catalogue.needs_successor = !removals.is_allowed();
    removals.check(dir, key.origin(), successors)?;
    catalogue.chained_from = Some(key.to_string());
    Ok(())
}
