//! Cosigned checkpoints as files, in a ledger's folder or a witness's own.

use std::{
    io,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::MAX_BODY_BYTES;
use crate::{Checkpoint, Error, files};

pub const COSIGNED: &str = "cosigned";

/// A file, and what it holds or why it cannot be read.
pub type Found = (PathBuf, Result<Checkpoint, Error>);

/// Each `*.cosigned` file of the folder, by name. Ask [`Checkpoint::cosigned_by`] before believing one.
pub fn cosigned(dir: &Path) -> Result<Vec<Found>, Error> {
    let paths = list(dir, COSIGNED)?.into_iter();
    Ok(paths.map(|path| (path.clone(), read(&path))).collect())
}

pub fn list(dir: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<_> = files::names(dir)?.iter().map(|name| dir.join(name)).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    paths.sort();
    Ok(paths)
}

pub fn read(path: &Path) -> Result<Checkpoint, Error> {
    let read = || {
        let note = io::read_to_string(files::read_small(path, 2 * MAX_BODY_BYTES)?.as_slice())?;
        Checkpoint::exact(&note).map_or_else(|| note.parse().map_err(io::Error::other), Ok)
    };
    read().map_err(Error::io("read", path))
}

pub fn write(path: &Path, checkpoint: &Checkpoint) -> Result<(), Error> {
    files::replace(path, checkpoint.to_string().as_bytes(), 0o600)
}

/// What a witness files a ledger under, on disk and in its addresses.
pub fn origin_hash(origin: &str) -> String {
    Sha256::digest(origin).iter().map(|byte| format!("{byte:02x}")).collect()
}
