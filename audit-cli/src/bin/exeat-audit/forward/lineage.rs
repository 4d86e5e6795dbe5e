//! Matches the ledgers that were given with those that the cursor knows, across successions.

use std::fs;

use exeat_audit::{Failure, Result, Scope};
use exeat_ledger::{
    Cause, Checkpoint, LedgerStore, Reader, Start, Successors, VerifierKey, data::Succession,
    fleet::Roster,
};

use super::cursor::Cursor;
use crate::output::tell;

/// `exeat ledger succeed` moves a ledger to a folder of this name and a number, beside the new one.
const RETIRED: &str = "ledger-retired-";

/// A ledger to forward.
#[derive(Clone)]
pub struct Source {
    pub dir: LedgerStore,
    pub origin: String,
    /// Its name in a fleet.
    pub gateway: Option<String>,
    /// Whether it was succeeded because of damage, so that only what still verifies can be sent.
    pub is_damaged: bool,
}

pub struct Lineage {
    /// The ledgers that have been succeeded and may hold more to send, oldest first.
    pub retired: Vec<(Source, Succession)>,
    pub live: Vec<Source>,
    /// All the ledgers and keys, since any may hold another's erasures.
    pub beside: Successors,
}

impl Lineage {
    /// Fails if the cursor is of another ledger, or if entries that it has not passed are missing.
    pub fn of(scope: &Scope, cursor: &mut Cursor) -> Result<Self> {
        let dirs = scope.ledgers.iter().chain(&scope.successors).cloned().collect();
        let beside = Successors { dirs, keys: scope.keys()?.into() };
        let mut lineage = Self { retired: Vec::new(), live: Vec::new(), beside };
        for dir in &scope.ledgers {
            let origin = match scope.fleet.origin(dir) {
                Some(origin) => origin.into(),
                None => {
                    let reader = Reader::open(dir, &lineage.beside.keys, Start::First)?;
                    reader.checkpoint_so_far()?.origin().into()
                }
            };
            lineage.live.push(source(scope, dir, origin));
        }
        for source in lineage.live.clone() {
            lineage.add_predecessors(scope, &source, cursor)?;
        }

        let Self { retired, live, .. } = &mut lineage;
        let is_retired = |origin: &str| retired.iter().any(|(it, _)| it.origin == origin);
        live.retain(|it| !is_retired(&it.origin));
        if let Some(finished) = live.iter().find(|it| cursor.is_finished(&it.origin))
            && live.iter().all(|it| cursor.is_finished(&it.origin))
        {
            let ledger = finished.dir.display();
            let why = format!("it has gone on to the successor of the ledger in {ledger}");
            return Err(Failure::unusable(&cursor.path, why));
        }
        live.retain(|it| !cursor.is_finished(&it.origin));
        let is_here = |origin| is_retired(origin) || live.iter().any(|it| it.origin == origin);
        match cursor.unfinished().find(|it| !is_here(it) && !scope.fleet.is_left_out(it)) {
            None => Ok(lineage),
            Some(origin) => {
                let advice = match scope.fleet.roster.member(origin) {
                    Some(_) => format!("or do without it: --without {}", scope.fleet.name(origin)),
                    None => "or use another cursor for another ledger".into(),
                };
                let why =
                    format!("it follows the ledger {origin}; give that with --ledger, {advice}");
                Err(Failure::unusable(&cursor.path, why))
            }
        }
    }

    /// Goes back as far as the oldest predecessor that the cursor follows or that was given. One
    /// that is only found counts too, unless the cursor began after it.
    fn add_predecessors(
        &mut self,
        scope: &Scope,
        Source { dir, origin, .. }: &Source,
        cursor: &mut Cursor,
    ) -> Result<()> {
        let (mut chain, mut wanted) = (Vec::<(Succession, Option<LedgerStore>)>::new(), 0);
        let (mut later, mut has_begun) = (Some(dir.clone()), cursor.place(origin).is_some());
        while let Some(succession) = later.and_then(|it| Succession::of(&it, &self.beside.keys)) {
            let origin = succession.origin.as_str();
            if cursor.is_finished(origin) || chain.iter().any(|(it, _)| it.origin == origin) {
                break;
            }
            // The successor's own key has signed this one.
            self.beside.keys.extend(succession.key.clone());
            let given = self.live.iter().find(|it| it.origin == origin).map(|it| it.dir.clone());
            let (is_given, is_followed) = (given.is_some(), cursor.place(origin).is_some());
            later = given.or_else(|| find_retired(dir, &succession, &self.beside.keys));
            has_begun |= is_followed;
            if is_given || is_followed || (later.is_some() && !has_begun) {
                wanted = chain.len() + 1;
            } else if cursor.is_new() {
                let advice = "to send them too, give that ledger with --ledger and --key";
                tell(
                    "warning",
                    &format!("the entries of the earlier ledger {origin} are not here; {advice}"),
                );
            }
            chain.push((succession, later.clone()));
        }

        for (succession, found) in chain.into_iter().take(wanted).rev() {
            let origin = succession.origin.clone();
            let sent = cursor.place(&origin).map_or(0, |it| it.checkpoint.size());
            let (mut size, is_damaged) = (last_size(&succession), was_damaged(&succession));
            if is_damaged {
                // Its last size leaves out all of a damaged segment, whose start may still verify.
                size = size.max(size_in(succession.known.as_deref()));
            }
            match found {
                _ if self.retired.iter().any(|(it, _)| it.origin == origin) => {}
                Some(dir) if is_damaged || sent <= size => {
                    self.beside.dirs.push(dir.clone());
                    let source = Source { is_damaged, ..source(scope, &dir, origin) };
                    self.retired.push((source, succession));
                }
                _ if sent >= size => {
                    if is_damaged {
                        let unsent = format!("any entries from {sent} on were not sent");
                        tell("warning", &format!("{origin} was damaged and is gone, so {unsent}"));
                    } else if sent > size {
                        warn_of_lost(&origin, size, sent);
                    }
                    cursor.finish(&origin)?;
                }
                _ => {
                    return Err(Failure::Unanswerable(format!(
                        "entries {sent} to {} of {origin}, which {} succeeds, have not been sent; \
                         give that ledger too, with --ledger and --key. If it is gone, use a new cursor",
                        size - 1,
                        dir.display(),
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Says how many entries the earlier ledger had when it was succeeded.
pub fn last_size(succession: &Succession) -> u64 {
    size_in(succession.checkpoint.as_deref())
}

pub fn warn_of_lost(origin: &str, size: u64, sent: u64) {
    let lost = format!("{origin} was succeeded with {size} entries, but {sent} were forwarded");
    tell("warning", &format!("{lost}; the receiver holds those that it lost"));
}

fn size_in(checkpoint: Option<&str>) -> u64 {
    checkpoint.and_then(|it| it.parse::<Checkpoint>().ok()).map_or(0, |it| it.size())
}

fn was_damaged(succession: &Succession) -> bool {
    matches!(succession.cause, Some(Cause::Broken | Cause::Forked))
}

fn source(scope: &Scope, dir: &LedgerStore, origin: String) -> Source {
    let gateway = scope.fleet.roster.member(&origin).map(|member| member.name.clone());
    Source { dir: dir.clone(), origin, gateway, is_damaged: false }
}

/// Finds the folder in which any segment verifies as the succeeded ledger's. If none was whole at the
/// succession, it may be one in which nothing verifies, and reading that will name the damage.
fn find_retired(
    beside: &LedgerStore,
    of: &Succession,
    keys: &[VerifierKey],
) -> Option<LedgerStore> {
    let parent = std::path::absolute(beside).ok()?.parent()?.to_owned();
    let folders = fs::read_dir(parent).ok()?.flatten();
    let folders = folders.filter(|it| it.file_name().to_string_lossy().starts_with(RETIRED));
    let mut unreadable = None;
    for dir in folders.map(|it| LedgerStore::local(it.path())) {
        let segments = dir.segments().unwrap_or_default();
        let starts = segments.iter().rev().map(|(first, _)| Start::Entry(*first));
        match starts.chain([Start::First]).find_map(|start| Roster::at(&dir, keys, start).ok()) {
            Some((origin, _)) if origin == of.origin => return Some(dir),
            None if !segments.is_empty() => unreadable = Some(dir),
            _ => {}
        }
    }
    unreadable.filter(|_| was_damaged(of) && last_size(of) == 0)
}
