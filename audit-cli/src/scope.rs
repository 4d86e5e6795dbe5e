//! Opens the ledgers and keys that a question is asked of.

use std::{collections::HashSet, path::PathBuf, sync::Arc, time::Duration};

use clap::Args;
use exeat_ledger::{
    Error, LedgerStore, Reader, Start, Successors, VerifierKey, address::is_address, handovers,
};

use crate::{Failure, Fleet, Observer, Result, archived, files::real_path, keys::Keys, row::Label};

// The comments on these fields are the help text of the command line.
#[derive(Args, Clone, Default)]
pub struct Inputs {
    /// The ledger's folder, or an archive as s3://BUCKET/PREFIX; repeat it for several [default: ledger]
    #[arg(long, value_name = "DIR")]
    pub ledger: Vec<PathBuf>,
    /// The ledger's first public key; for several, repeat it, or give a file with one a line, or a folder of *.pub [default: ledger.pub]
    #[arg(long, value_name = "FILE")]
    pub key: Vec<PathBuf>,
    /// Only this gateway of a fleet, by name or origin; repeat it for several
    #[arg(long, value_name = "NAME")]
    pub gateway: Vec<String>,
    /// Do without this gateway of a fleet, whose ledger may be lost; repeat it for several
    #[arg(long, value_name = "NAME")]
    pub without: Vec<String>,
    /// A ledger that succeeds this one, and may hold its erasures; give its --key too
    #[arg(long, value_name = "DIR")]
    pub successor: Vec<PathBuf>,
    /// Read and check the whole ledger, and leave the index alone
    #[arg(long)]
    pub no_index: bool,
    /// Read an archive with this machine's role, instead of the keys in AWS_ variables
    #[arg(long)]
    pub aws_role: bool,
}

/// The ledgers and keys that every question works on.
#[derive(Clone)]
pub struct Scope {
    /// There is at least one, and no folder is there twice.
    pub ledgers: Vec<LedgerStore>,
    pub successors: Vec<LedgerStore>,
    pub no_index: bool,
    pub keys: Keys,
    pub fleet: Fleet,
    pub observer: Arc<dyn Observer>,
}

impl Scope {
    /// Fails if the ledgers could not give a true count of calls.
    pub fn open(inputs: Inputs, observer: Arc<dyn Observer>) -> Result<Self> {
        let scope = Self::open_for_verifying(inputs, observer)?.without_absent();
        if let Some(copies) = scope.fleet.copies(&scope.ledgers) {
            return Err(Failure::GivenTwice(copies.map(|dir| dir.to_path_buf())));
        }
        // Every detail would seem to have been erased.
        match scope.ledgers.iter().find(|dir| dir.lacks_details()) {
            Some(dir) => Err(Failure::DetailsDenied(dir.to_path_buf())),
            None => Ok(scope),
        }
    }

    /// Also accepts copies of one ledger, and an archive whose details may not be read.
    pub fn open_for_verifying(inputs: Inputs, observer: Arc<dyn Observer>) -> Result<Self> {
        let Inputs { ledger, key, gateway: mut only, without, successor, no_index, aws_role } =
            inputs;
        let or_default = |paths: Vec<PathBuf>, default: &str| {
            if paths.is_empty() { vec![default.into()] } else { paths }
        };
        let keys = Keys::read(&or_default(key, "ledger.pub"));
        let mut ledgers = archived::stores(or_default(ledger, "ledger"), &keys.good, aws_role)?;
        let mut seen = HashSet::new();
        ledgers.retain(|dir| seen.insert(real_path(dir)));
        let mut successors = archived::stores(successor, &[], aws_role)?;

        let mut fleet = Fleet::of(ledgers.iter(), &keys.good);
        // A lone gateway can be named by its origin too, so that one script serves either kind.
        only.retain(|it| fleet.exists() || keys.good.iter().any(|key| key.origin() != it.trim()));
        fleet.choose(&only, &without)?;
        successors.extend(ledgers.extract_if(.., |dir| fleet.leaves_out(dir)));
        if ledgers.is_empty() {
            let why = "none of the ledgers that you gave is of a gateway that you chose";
            return Err(Failure::Unanswerable(why.into()));
        }
        Ok(Self { ledgers, successors, no_index, keys, fleet, observer })
    }

    /// Fails if any of the key files could not be used.
    pub fn keys(&self) -> Result<&[VerifierKey]> {
        match self.keys.bad.first() {
            Some((_, message)) => Err(Failure::Unanswerable(message.clone())),
            None => Ok(&self.keys.good),
        }
    }

    pub fn has_several(&self) -> bool {
        self.ledgers.len() > 1
    }

    /// Says how often to look for new entries. Each look at an archive is paid for.
    pub fn follow_every(&self) -> Duration {
        let archived = self.ledgers.iter().any(|dir| is_address(dir));
        Duration::from_millis(if archived { 2000 } else { 200 })
    }

    /// Drops a fleet's gateways of which an archive has nothing, so they are missing and no fault.
    pub fn without_absent(mut self) -> Self {
        let is_absent = |dir: &LedgerStore| {
            self.fleet.member(dir).is_some() && matches!(dir.segments(), Err(Error::NoLedger(_)))
        };
        let present: Vec<_> = self.ledgers.iter().filter(|dir| !is_absent(dir)).cloned().collect();
        self.ledgers = if present.is_empty() { self.ledgers } else { present };
        self
    }

    /// Narrows the scope to one of its ledgers.
    pub fn only(&self, dir: &LedgerStore) -> Self {
        Self { ledgers: vec![dir.clone()], successors: self.successors_of(dir), ..self.clone() }
    }

    /// Gives the keys that say where a row is from, if it could be from more than one place.
    pub fn label_keys(&self) -> &'static [&'static str] {
        match (self.has_several(), self.fleet.exists()) {
            (false, _) => &[],
            (true, false) => &["ledger"],
            (true, true) => &["gateway", "ledger"],
        }
    }

    pub fn label(&self, dir: &LedgerStore) -> Label {
        let name = |key| {
            if key == "ledger" { dir.to_string_lossy().into() } else { self.fleet.label(dir) }
        };
        self.label_keys().iter().map(|&key| (key, name(key))).collect()
    }

    /// Puts the column for [`Row::source`](crate::Row::source) first, if there are several ledgers.
    pub fn with_source(&self, columns: &[&'static str]) -> Vec<&'static str> {
        self.label_keys().iter().take(1).chain(columns).copied().collect()
    }

    /// Gives the other ledgers, any of which may hold this one's erasures.
    pub fn successors_of(&self, dir: &LedgerStore) -> Vec<LedgerStore> {
        self.ledgers.iter().chain(&self.successors).filter(|it| *it != dir).cloned().collect()
    }

    pub(crate) fn successors(&self, dir: &LedgerStore) -> Successors {
        Successors { dirs: self.successors_of(dir), keys: self.keys.good.clone() }
    }

    pub fn reader(&self, dir: &LedgerStore, start: Start) -> Result<Reader> {
        let keys = self.keys()?;
        Ok(Reader::open(dir, keys, start)?.beside(&self.successors_of(dir), keys))
    }

    /// Gives the trusted keys, and those to which the ledger's rotations have handed over.
    pub fn signers(&self, dir: &LedgerStore) -> Result<Vec<VerifierKey>, Error> {
        let later = handovers(dir, &self.keys.good)?.into_iter().map(|handover| handover.key);
        Ok(later.chain(self.keys.good.clone()).collect())
    }

    pub fn only_ledger(&self, command: &'static str) -> Result<&LedgerStore> {
        match self.ledgers.as_slice() {
            [dir] => Ok(dir),
            all if self.fleet.exists() => {
                let names: Vec<_> = all.iter().map(|dir| self.fleet.label(dir)).collect();
                Err(Failure::SeveralGateways { command, names: names.join(", ") })
            }
            all => Err(Failure::SeveralLedgers { command, given: all.len() }),
        }
    }
}
