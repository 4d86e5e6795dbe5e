//! Ledgers whose bytes are in an archive. One is *mounted* on a path, as a file system is, and
//! all that reads by path then reads it without writing anything to disk.
//!
//! On an `s3://` path it stands for the whole folder. On a real folder it stands only for the
//! segments that were dropped from it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use crate::VerifierKey;

static MOUNTS: RwLock<BTreeMap<PathBuf, Arc<dyn Remote>>> = RwLock::new(BTreeMap::new());

/// Nothing that it gives is believed. Its calls block.
pub trait Remote: Send + Sync {
    /// Each segment's first entry.
    fn segments(&self) -> io::Result<Vec<u64>>;
    /// Whole batches only. Read again at its end, it gives what was added since.
    fn segment(&self, first: u64) -> io::Result<Box<dyn Source>>;
    /// The other files in `folder`, which is relative to the ledger's.
    fn names(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn file(&self, path: &Path) -> io::Result<Vec<u8>>;
    /// Without them, every detail reads as `null`.
    fn has_details(&self) -> bool;
}

pub trait Source: Read + Seek + Send {}

/// A segment that is open for reading.
pub(crate) enum Stream {
    File(File),
    Remote(Box<dyn Source>),
}

pub fn mount(dir: &Path, remote: Arc<dyn Remote>) {
    MOUNTS.write().unwrap_or_else(PoisonError::into_inner).insert(dir.into(), remote);
}

pub fn is_address(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"s3://")
}

/// Whether the ledger is read without its details, so that a `null` says nothing.
pub fn lacks_details(dir: &Path) -> bool {
    at_address(dir).is_some_and(|(remote, _)| !remote.has_details())
}

/// An archive keeps each ledger under its origin.
pub(crate) fn misnames(segment: &Path, key: &VerifierKey) -> bool {
    is_address(segment) && !segment.parent().is_some_and(|dir| dir.ends_with(key.origin()))
}

/// What is mounted on the path or above it, and the rest of the path.
pub(crate) fn mounted(path: &Path) -> Option<(Arc<dyn Remote>, &Path)> {
    let mounts = MOUNTS.read().unwrap_or_else(PoisonError::into_inner);
    path.ancestors().find_map(|dir| Some((mounts.get(dir)?.clone(), path.strip_prefix(dir).ok()?)))
}

/// The same, if the path is not on disk at all.
pub(crate) fn at_address(path: &Path) -> Option<(Arc<dyn Remote>, &Path)> {
    is_address(path).then(|| mounted(path)).flatten()
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Remote(source) => source.read(buffer),
        }
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self {
            Self::File(file) => file.seek(to),
            Self::Remote(source) => source.seek(to),
        }
    }
}
