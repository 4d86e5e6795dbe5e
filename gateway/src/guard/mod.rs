//! The guard: a recent checkpoint, kept where restoring the deployment does not reach. A ledger
//! that was cut at a seal is still a valid chain, so only such a copy can show the cut.

mod reserve;
mod revocations;
mod state;

use std::{
    ops::ControlFlow,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use exeat_approvals::LoneRequests;
use exeat_base::{Deployment, Error, Result};
use exeat_ledger::{Checkpoint, Kind, Ledger, Options, Summary, VerifierKey, files, find};
use parking_lot::Mutex;

pub(crate) use self::{
    reserve::{Loan, Reserve},
    revocations::Revocations,
    state::GuardFolder,
};

const START_ANEW: &str = "If that cannot be done, `exeat ledger succeed` keeps this ledger as evidence and starts a new one";

/// A ledger that was found to extend its guard, and keeps it up to date.
pub(crate) struct GuardedLedger {
    pub ledger: Arc<Ledger>,
    /// The size of the checkpoint that it was checked against.
    pub checked: Option<u64>,
    /// Whether its guard was gone, at some time after a gateway last started on it.
    pub lost_guard: bool,
    pub state: GuardFolder,
    /// It takes no room before [`Reserve::keep`], or the close.
    pub reserve: Arc<Reserve>,
    pub revocations: Mutex<Revocations>,
    saved: Mutex<Option<u64>>,
}

pub(crate) enum OpenError {
    /// Another program has the ledger, perhaps for a moment only.
    Busy(Error),
    Other(Error),
}

impl GuardedLedger {
    pub fn open(deployment: &Deployment) -> Result<(Self, Summary), OpenError> {
        if deployment.has_waiting_successor() {
            return Err(Error::new("the change to a new ledger was interrupted")
                .help("finish it with `exeat ledger succeed`")
                .into());
        }
        if deployment.restored_mark().exists() {
            return Err(Error::new(
                "this ledger was restored from the archive, and may once have had more entries",
            )
            .help("`exeat archive restore` finishes that, and starts its successor")
            .into());
        }
        deployment.check_initialised()?;
        deployment.check_secrets()?;
        let key = deployment
            .signing_key()
            .map_err(|error| error.help(format!("restore it from a backup. {START_ANEW}")))?;
        let state = GuardFolder::lock(deployment, key.verifier())?;
        if let Some(successor) = state.successor()? {
            let error = Error::new(format!(
                "this ledger was retired, and {} succeeds it, by {}",
                successor.origin(),
                state.successor_file().display()
            ));
            return Err(error.help(format!("the deployment was restored from an older copy. Put the newest files back. {START_ANEW}")).into());
        }
        // Read again, since a rotation may have ended before the lock was ours.
        let (key, next_key) = (deployment.signing_key()?, deployment.next_signing_key()?);
        let guard = state.guard()?;
        let (checked, verifier) = (guard.as_ref().map(Checkpoint::size), key.verifier().clone());
        // One that a retired key signed is as good as any, if the ledger extends it.
        let signed = guard.as_ref().is_some_and(|guard| guard.is_signed_by(key.verifier()));
        let reserve = Reserve::open(deployment, &state);
        let options = Options { guard, next_key, ..Options::default() };
        let (ledger, resumed) =
            Ledger::open(&deployment.ledger(), key, &options).map_err(|error| match error {
                exeat_ledger::Error::Forked { .. } if !signed => state.damaged().into(),
                error => explain(error, &state.guard_file()),
            })?;
        // Even without the guard, so that a restore cannot bring erased details back unnoticed.
        if let Some(order) =
            state.journal()?.last_order.filter(|&order| Some(order) > resumed.last_removal)
        {
            let error = Error::new(format!(
                "the ledger lacks entry {order}, an erasure or pruning that it is known to have had"
            ));
            return Err(error.help(format!("put the newest files back. {START_ANEW}")).into());
        }
        // Before a new guard is saved, or any command would hide the loss from the next start.
        if checked.is_none() && has_started(deployment)? {
            files::replace(&state.loss_file(), b"", 0o600).map_err(Error::from)?;
        }
        let lost_guard = state.loss_file().exists();
        let ledger = Arc::new(ledger);
        let guarded = Self {
            reserve: reserve.of(&ledger),
            ledger,
            checked: checked.filter(|_| !lost_guard),
            lost_guard,
            state,
            revocations: Revocations::load(deployment, &verifier)?.opened_at(resumed.size).into(),
            saved: Mutex::new(None),
        };
        guarded.end_rotation(deployment, &resumed.key)?;
        Ok((guarded, resumed))
    }

    /// Clears the note of a lost guard. Call it once the `start` entry, which tells of that, is on
    /// disk.
    pub fn note_start(&self) -> Result<()> {
        if self.lost_guard {
            tracing::warn!(
                guard = %self.state.guard_file().display(),
                "the guard was missing, so a cut or restored ledger would not have been noticed; \
                 check it with `exeat-audit verify` against a checkpoint kept elsewhere"
            );
        }
        Ok(files::remove(&self.state.loss_file())?)
    }

    /// The copy of the stopped users beside this ledger's guard, and then those of earlier ledgers.
    pub fn stop_files(&self, deployment: &Deployment) -> Result<Vec<PathBuf>> {
        const NAME: &str = "stopped-users.db";
        let mut files = vec![self.state.guard_file().with_file_name(NAME)];
        for volume in deployment.predecessors()? {
            files.push(GuardFolder::folder(deployment, &volume.key)?.join(NAME));
        }
        Ok(files)
    }

    /// Opens the requests for approval that are kept beside the guard, where no backup has them. A
    /// gateway of a fleet has none. No erasure would reach those that are not opened, so they go.
    pub fn lone_requests(
        &self,
        deployment: &Deployment,
        is_in_fleet: bool,
    ) -> Result<Arc<LoneRequests>> {
        const NAME: &str = "approvals.db";
        let own = self.state.guard_file().with_file_name(NAME);
        for volume in deployment.predecessors()? {
            LoneRequests::remove_file(&GuardFolder::folder(deployment, &volume.key)?.join(NAME))?;
        }
        if is_in_fleet {
            LoneRequests::remove_file(&own)?;
        }
        LoneRequests::open(own, self.ledger.clone(), &deployment.store())
    }

    /// Refuses to let root open another user's ledger. Under `sudo` a command would miss the
    /// gateway's guard, and leave files that the gateway cannot open.
    pub fn check_user(deployment: &Deployment) -> Result<()> {
        let owner = deployment.secrets().metadata().map_or(0, |folder| folder.uid());
        if owner == 0 || !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        Err(Error::new(format!(
            "{} belongs to user {owner}, who could not open the files that root would write",
            deployment.secrets().display()
        ))
        .help(format!("run the command as the gateway's user, as with `sudo -u '#{owner}'`")))
    }

    /// Leaves the key `in_force` as the only secret one, whether a rotation took place or not.
    pub fn end_rotation(&self, deployment: &Deployment, in_force: &VerifierKey) -> Result<()> {
        self.save()?;
        let path = deployment.next_signing_key_path();
        if deployment.next_signing_key()?.is_some_and(|next| next.verifier() == in_force) {
            files::rename(&path, &deployment.signing_key_path())?;
        }
        files::remove(&path.with_added_extension("new"))?;
        Ok(files::remove(&path)?)
    }

    /// Saves the latest checkpoint as the guard. It blocks on a sync, unless the ledger has not grown.
    pub fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock();
        let checkpoint = self.ledger.checkpoint();
        let (file, size) = (self.state.guard_file(), checkpoint.size());
        let has_vanished = saved.is_some() && !file.exists();
        if has_vanished || *saved != Some(size) {
            files::replace(&file, checkpoint.to_string().as_bytes(), 0o600)?;
            *saved = Some(size);
        }
        if has_vanished {
            tracing::warn!(guard = %file.display(), "the guard went missing, and is written again");
        }
        self.revocations.lock().advance(size)
    }

    pub fn close(&self) -> Result<()> {
        self.ledger.close();
        self.save().map(|()| self.reserve.keep())
    }
}

impl OpenError {
    /// Returns the error, with `help` if the trouble is that another program has the ledger.
    pub fn if_busy(self, help: &str) -> Error {
        match self {
            Self::Busy(error) => error.help(help),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Whether a gateway has ever started on the ledger. Until then it has no calls to lose.
fn has_started(deployment: &Deployment) -> Result<bool> {
    let mut found = false;
    let searched = find::entries(&deployment.store(), &[Kind::Start], 0, |_| {
        found = true;
        ControlFlow::Break(())
    })?;
    Ok(found || searched.unread.is_some())
}

fn explain(error: exeat_ledger::Error, guard: &Path) -> OpenError {
    use exeat_ledger::Error::{Behind, Broken, Forked, Locked, NoLedger, WrongSigningKey};
    match error {
        Locked(_) => {
            OpenError::Busy(Error::from(error).help(
                "wait for any `exeat ledger` command to end, or stop the other gateway first; it may be running on a copy of this deployment",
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
        WrongSigningKey(_) => Error::from(error).help(format!("put back the secrets/ledger.key that belongs with these files; each rotation changes it. {START_ANEW}")).into(),
        error => Error::from(error).into(),
    }
}
