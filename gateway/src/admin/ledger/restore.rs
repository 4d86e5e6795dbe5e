//! Fetching from the archive what a deployment's folders lack.
//!
//! A gateway signs entries before it copies them, so the archive never shows where a ledger really
//! ended. Only the guard can vouch for that. Without it the ledger is succeeded, never extended.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use exeat_archive::{Standing, Stored, sealed_size};
use exeat_base::{Deployment, Error, Result, deployment::save_public_key};
use exeat_ledger::{
    Kind, LedgerStore, Progress, Reader, Remote, Start, VerifierKey, data::Succession, dropped,
    files, forget::Volume, verify_beside,
};
use exeat_policy::Policy;

use super::{
    Answer,
    orders::counted,
    succeed::{DeploymentLock, succeed},
};
use crate::{
    archive::{Archive, not_configured},
    guard::GuardedLedger,
};

pub(crate) async fn restore(deployment: &Deployment, force: bool) -> Result<Answer> {
    GuardedLedger::check_user(deployment)?;
    let policy = Policy::load(deployment)?;
    let archive = Archive::open(deployment, &policy)?.ok_or_else(not_configured)?;
    let fetching = Archive::behind(deployment, Some(&archive));
    let fetched = tokio::task::spawn_blocking(move || fetch(&fetching, &archive.stored, force));
    let mut lines = fetched.await.map_err(Error::cannot("restore the ledger")).flatten()?;
    if !deployment.restored_mark().exists() {
        lines.push("The ledger's end was never lost, so it can go on.".into());
        return Ok(lines.join("\n").into());
    }
    let answer = succeed(deployment, false).await?;
    lines.push(answer.text);
    Ok(Answer { text: lines.join("\n"), ..answer })
}

fn fetch(deployment: &Deployment, stored: &Stored, force: bool) -> Result<Vec<String>> {
    let present = deployment.volume()?;
    let lock = DeploymentLock::take(deployment, &present)?;
    if deployment.has_waiting_successor() {
        return Err(Error::new("the change to a new ledger was interrupted")
            .help("finish it with `exeat ledger succeed`"));
    }
    if stored.segments()?.is_empty() {
        return Err(Error::new(format!("there is no ledger in {}", stored.address())).help(
            "ledger.pub says which ledger is restored, and `url` under [archive] from where",
        ));
    }
    // What that ledger holds and has ordered would be forgotten, and its details out of reach.
    if !force && let Some(later) = stored.last_successor()? {
        return Err(succeeded(&present, &later));
    }
    let size = sealed_size(&present.dir)?;
    let is_behind = match stored.standing(&present.dir, size)? {
        Standing::Forked => return Err(forked(&present, stored)),
        standing => matches!(standing, Standing::Behind { .. }),
    };
    make_room_for_predecessors(deployment, stored, &present.key)?;
    let has_end = !is_behind && lock.state.guard()?.is_some_and(|guard| guard.size() <= size);

    let volumes = deployment.volumes()?;
    let keys: Vec<_> = volumes.iter().map(|volume| volume.key.clone()).collect();
    let (mut lines, mut later) = (Vec::new(), Vec::new());
    // The newest comes first, since it may order what an older one lacks.
    for volume in volumes.iter().rev() {
        let stored = stored.sibling(volume.key.origin());
        let staged = Staged::fetch(volume, &stored)?;
        if let Err(error) = staged.verify(&later, &keys) {
            let error =
                format!("the archive's copy of {} does not verify: {error}", stored.origin());
            if !force {
                return Err(Error::new(error).help("add --force to take it as it is"));
            }
            lines.push(format!("Warning: {error}"));
        }
        if !volume.retired && !has_end {
            files::create_private_dir(&volume.dir)?;
            files::replace(&deployment.restored_mark(), b"", 0o600)?;
        }
        let segments = counted(staged.files.len() as u64, "segment", "segments");
        staged.move_to(&volume.dir, &stored)?;
        lines.push(format!("Fetched {segments} from {}.", stored.address()));
        later.push(volume.dir.clone());
    }
    Ok(lines)
}

/// A restore that was killed leaves details where no erasure would find them.
pub(super) fn discard_staged(volume: &Volume) -> Result<()> {
    let dir = staging(volume);
    let removed = dir.exists().then(|| fs::remove_dir_all(&dir)).transpose();
    removed.map(drop).map_err(Error::file("remove", &dir))
}

fn staging(volume: &Volume) -> PathBuf {
    volume.dir.with_added_extension("restoring")
}

/// Segments from the archive, among links to those that stay, in a folder beside the ledger's.
struct Staged {
    dir: PathBuf,
    files: Vec<(u64, PathBuf)>,
    /// Whether the archive has more than the folder had.
    is_newer: bool,
}

impl Staged {
    fn fetch(volume: &Volume, stored: &Stored) -> Result<Self> {
        let standing = stored.standing(&volume.dir, sealed_size(&volume.dir)?)?;
        let (dir, is_newer) = (staging(volume), matches!(standing, Standing::Behind { .. }));
        discard_staged(volume)?;
        files::create_private_dir(&dir)?;
        let mut staged = Self { dir, files: Vec::new(), is_newer };
        let kept = if is_newer { Vec::new() } else { volume.dir.segments().unwrap_or_default() };
        for (_, path) in &kept {
            symlink(path, staged.dir.join(path.file_name().unwrap_or_default()))
                .map_err(Error::file("link", path))?;
        }
        if standing != Standing::Forked {
            for first in stored.segments()? {
                if kept.binary_search_by_key(&first, |(first, _)| *first).is_err() {
                    staged.files.push((first, stored.fetch_segment(first, &staged.dir)?));
                }
            }
        }
        Ok(staged)
    }

    fn verify(
        &self,
        later: &[LedgerStore],
        keys: &[VerifierKey],
    ) -> Result<(), exeat_ledger::Error> {
        if self.files.is_empty() {
            return Ok(());
        }
        verify_beside(&LedgerStore::local(&self.dir), later, keys, &[], &Progress::default())
            .map(drop)
    }

    /// If this is interrupted, a folder that was behind still is, and in any other the segments
    /// that are still dropped come before the rest.
    fn move_to(mut self, dir: &LedgerStore, stored: &Stored) -> Result<()> {
        if self.is_newer {
            stored.fetch_extras(dir)?;
        } else {
            self.files.reverse();
        }
        Ok(self.files.iter().try_for_each(|(first, file)| dropped::put_back(dir, *first, file))?)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// Gives a folder to each earlier ledger that the archive has, so that erasures reach it.
fn make_room_for_predecessors(
    deployment: &Deployment,
    stored: &Stored,
    key: &VerifierKey,
) -> Result<()> {
    let mut keys = vec![key.clone()];
    while let Some(earlier) = keys.last().and_then(|key| predecessor(stored, key)) {
        if keys.contains(&earlier) || stored.sibling(earlier.origin()).segments()?.is_empty() {
            break;
        }
        keys.push(earlier);
    }
    let retired = deployment.retired_ledgers()?;
    for key in keys.iter().skip(1).rev().filter(|&key| retired.iter().all(|it| it.key != *key)) {
        let (dir, key_file) = deployment.place_to_retire(key)?;
        save_public_key(&key_file, key)?;
        files::create_private_dir(&dir)?;
    }
    Ok(())
}

/// The first key of the ledger that this one succeeds, which its own key has signed.
fn predecessor(stored: &Stored, key: &VerifierKey) -> Option<VerifierKey> {
    let store = stored.sibling(key.origin()).into_store();
    let mut reader = Reader::open(&store, std::slice::from_ref(key), Start::First).ok()?;
    let mut records = reader.next_batch().ok()??.records();
    records.find_map(|it| it.parse()?.data_if::<Succession>(Kind::Succession)?.key)
}

fn succeeded(volume: &Volume, later: &Stored) -> Error {
    let (address, dir) = (later.address(), volume.dir.display());
    Error::new(format!("the ledger in ledger.pub was retired, and {address} took over from it")).help(format!(
        "move {dir} away, put that ledger's public key in ledger.pub, and repeat this command: it fetches both. With --force, the later ledger is left out"
    ))
}

fn forked(volume: &Volume, stored: &Stored) -> Error {
    let (dir, address) = (volume.dir.display(), stored.address());
    Error::new(format!("{dir} holds other entries than {address} does"))
        .help("to restore the archive's, move that folder away first, and keep it as evidence")
}
