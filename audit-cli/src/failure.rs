//! Why a command gave no answer, and the exit status that says so.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

use exeat_ledger::{Error, Fault, pack::Rejected};

#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    NotIntact = 1,
    CouldNotCheck = 2,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the ledger is not intact, so do not rely on this answer: {0}")]
    Broken(Fault),
    #[error("{} was cut or replaced: {source}", ledger.display())]
    Diverged { ledger: PathBuf, source: Error },
    #[error("there is no ledger in {}; name its folder with --ledger DIR", .0.display())]
    NoLedger(PathBuf),
    #[error(transparent)]
    Ledger(Error),
    #[error(
        "each gateway numbers its own entries, so `{command}` needs --gateway with one of: {names}"
    )]
    SeveralGateways { command: &'static str, names: String },
    #[error("`{command}` works on one ledger, but {given} were given; give --ledger once")]
    SeveralLedgers { command: &'static str, given: usize },
    #[error(
        "{} and {} are copies of one ledger, whose entries would count twice; give one of them", .0[0].display(), .0[1].display()
    )]
    GivenTwice([PathBuf; 2]),
    #[error("there is no entry {seq} in {}: its last sealed entry is {last}", ledger.display())]
    NoSuchEntry { ledger: PathBuf, seq: u64, last: u64 },
    #[error("entry {seq} is signed, but this release cannot read it: {source}")]
    UnreadableEntry { seq: u64, source: serde_json::Error },
    #[error("no time is in the period {0}: --since is later than --until")]
    EmptyPeriod(String),
    #[error(transparent)]
    Archive(#[from] exeat_archive::Error),
    #[error(
        "there are no credentials for the archive; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give --aws-role"
    )]
    NoCredentials,
    #[error(
        "these credentials may not read the details of {}; without them, only `verify`, `checkpoint` and `erasures` work", .0.display()
    )]
    DetailsDenied(PathBuf),
    #[error(transparent)]
    Pack(#[from] Rejected),
    #[error("{0}")]
    Unanswerable(String),
    #[error("cannot write the answer: {0}")]
    Output(io::Error),
}

impl Failure {
    pub fn unusable(file: &Path, cause: impl Display) -> Self {
        Self::Unanswerable(format!("cannot use {}: {cause}", file.display()))
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self::Broken(_) | Self::Diverged { .. } => Exit::NotIntact,
            _ => Exit::CouldNotCheck,
        }
    }

    /// Says whether the reader of the output, such as `head`, has stopped reading.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Broken(fault) => Self::Broken(fault),
            Error::NoLedger(dir) => Self::NoLedger(dir),
            other => Self::Ledger(other),
        }
    }
}
