//! The guard: a recent checkpoint, kept where restoring the deployment does not reach. A ledger
//! that was cut at a seal is still a valid chain, so only such a copy can show the cut.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use exeat_ledger::{Checkpoint, Ledger, Options, Resumed, SigningKey, files};
use parking_lot::Mutex;

use crate::{
    deployment::{Deployment, read_text},
    error::{Error, Result},
};

/// A ledger that was found to extend its guard, and keeps it up to date.
pub(crate) struct Guarded {
    pub ledger: Arc<Ledger>,
    /// The size of the checkpoint that it was checked against.
    pub checked: Option<u64>,
    file: PathBuf,
    saved: Mutex<Option<u64>>,
    /// Two copies of a deployment would otherwise both extend the same guard.
    _lock: files::Lock,
}

pub(crate) enum OpenError {
    /// Another program has the ledger, perhaps for a moment only.
    Busy(Error),
    Other(Error),
}

impl Guarded {
    pub fn open(deployment: &Deployment) -> Result<(Self, Resumed), OpenError> {
        let key = deployment.signing_key()?;
        let name: String = key
            .verifier()
            .origin()
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .collect();
        let folder =
            deployment.state.clone().map_or_else(state_folder, Ok)?.join("guard").join(name);
        let file = folder.join("checkpoint");
        let lock = files::create_private_dir(&folder).and_then(|()| files::lock_dir(&folder));
        let lock = lock.map_err(|error| match error {
            exeat_ledger::Error::Locked(_) => {
                explain(exeat_ledger::Error::Locked(deployment.ledger()), &file)
            }
            error => Error::from(error)
                .help("set XDG_STATE_HOME to a writable folder outside the deployment")
                .into(),
        })?;
        let guard = read_guard(&file, &key)?;
        let checked = guard.as_ref().map(Checkpoint::size);
        let opened =
            Ledger::open(&deployment.ledger(), key, &Options { guard, ..Options::default() });
        let (ledger, resumed) = opened.map_err(|error| explain(error, &file))?;
        let guarded =
            Self { ledger: Arc::new(ledger), checked, file, saved: Mutex::new(None), _lock: lock };
        guarded.save()?;
        Ok((guarded, resumed))
    }

    /// Blocks on a sync, unless the ledger has not grown.
    pub fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock();
        let checkpoint = self.ledger.checkpoint();
        if *saved != Some(checkpoint.size()) {
            files::replace(&self.file, checkpoint.to_string().as_bytes(), 0o600)?;
            *saved = Some(checkpoint.size());
        }
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        self.ledger.close();
        self.save()
    }
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

fn state_folder() -> Result<PathBuf> {
    let chosen =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let missing = || {
        Error::new("there is no folder to keep the ledger's guard in")
            .help("set XDG_STATE_HOME to a folder outside the deployment")
    };
    state.map(|state| state.join("exeat")).ok_or_else(missing)
}

fn read_guard(file: &Path, key: &SigningKey) -> Result<Option<Checkpoint>> {
    if !file.try_exists().map_err(Error::cannot(format_args!("read {}", file.display())))? {
        return Ok(None);
    }
    let guard = read_text(file)?
        .parse::<Checkpoint>()
        .ok()
        .filter(|guard| guard.is_signed_by(key.verifier()));
    guard.map(Some).ok_or_else(|| {
        Error::new(format!("the guard in {} is damaged", file.display()))
            .help("check the ledger with `exeat-audit verify` against a checkpoint or receipt that you kept, then delete that file")
    })
}

fn explain(error: exeat_ledger::Error, guard: &Path) -> OpenError {
    use exeat_ledger::Error::{Behind, Broken, Forked, Locked, NoLedger};
    const START_ANEW: &str = "If that cannot be done, keep ledger/, ledger.pub and secrets/ledger.key elsewhere as evidence, and start a new ledger with `exeat init`";
    match error {
        Locked(_) => {
            OpenError::Busy(Error::from(error).help(
                "stop the other gateway first; it may be running on a copy of this deployment",
            ))
        }
        Behind { .. } | Forked { .. } => {
            let error = Error::new(format!("{error}, by the guard in {}", guard.display()));
            error.help(format!("the ledger was cut, or restored from an older copy. Put the newest files back. {START_ANEW}")).into()
        }
        Broken(_) => Error::new(format!("the ledger is not intact: {error}"))
            .help(format!("restore the file from a good copy. {START_ANEW}"))
            .into(),
        NoLedger(_) => Error::from(error).help(format!("put it back. {START_ANEW}")).into(),
        error => Error::from(error).into(),
    }
}
