//! A ledger's folder, and writing small files so that a crash leaves the old or the new one.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub first: u64,
    pub path: PathBuf,
}

impl Segment {
    pub fn new(dir: &Path, first: u64) -> Self {
        Self { first, path: dir.join(format!("{first:020}.jsonl")) }
    }

    /// In order, and never empty.
    pub fn list(dir: &Path) -> Result<Vec<Self>, Error> {
        let mut segments = Vec::new();
        for name in names(dir)? {
            let digits = name.strip_suffix(".jsonl");
            let digits = digits.filter(|n| n.len() == 20 && n.bytes().all(|b| b.is_ascii_digit()));
            segments.extend(digits.and_then(|n| n.parse().ok()).map(|first| Self::new(dir, first)));
        }
        segments.sort_unstable();
        if segments.is_empty() { Err(Error::NoLedger(dir.into())) } else { Ok(segments) }
    }
}

pub fn names(dir: &Path) -> Result<Vec<String>, Error> {
    let listing = fs::read_dir(dir).and_then(|files| {
        files.map(|file| Ok(file?.file_name().to_string_lossy().into_owned())).collect()
    });
    listing.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NoLedger(dir.into()),
        _ => Error::io("list", dir)(error),
    })
}

/// Creates the folder and its parents, closed to other users.
pub fn create_private_dir(dir: &Path) -> Result<(), Error> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.and_then(|()| sync_parent(dir)).map_err(Error::io("create", dir))
}

/// Replaces the file, durably and all at once. The caller must be the file's only writer.
pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<(), Error> {
    let temporary = path.with_added_extension("new");
    let write = || {
        let mut options = File::options();
        let mut file =
            options.write(true).create(true).truncate(true).mode(mode).open(&temporary)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&temporary, path)?;
        sync_parent(path)
    };
    write().map_err(Error::io("write", path))
}

/// Renames a file or folder within its folder, durably.
pub fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).and_then(|()| sync_parent(to)).map_err(Error::io("rename", from))
}

/// Removes the file, durably, if it is there.
pub fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| sync_parent(path)).map_err(Error::io("remove", path)),
    }
}

/// Held until it is dropped.
pub struct Lock(File);

impl Drop for Lock {
    /// Closing alone would leave it with a child that has been forked and not yet started.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The folder itself is locked, since a lock file invites someone to delete it.
pub fn lock_dir(dir: &Path) -> Result<Lock, Error> {
    let folder = File::open(dir).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NoLedger(dir.into()),
        _ => Error::io("open", dir)(error),
    })?;
    match folder.try_lock() {
        Ok(()) => Ok(Lock(folder)),
        Err(TryLockError::WouldBlock) => Err(Error::Locked(dir.into())),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", dir)(error)),
    }
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}
