//! The files around a policy that its text names.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

/// Where a policy's `${file:…}` lead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValueFiles {
    pub files: BTreeSet<PathBuf>,
    /// The folders that hold a file for each tenant or user.
    pub folders: BTreeSet<PathBuf>,
}

/// The data folder, and the files that have been named so far while the policy is read.
pub(crate) struct Surroundings {
    pub home: PathBuf,
    pub named: RefCell<ValueFiles>,
}

impl Surroundings {
    pub fn of(home: &Path) -> Self {
        Self { home: home.into(), named: RefCell::default() }
    }
}
