//! The files of one deployment, which lie beside its policy unless they are given a folder apart.

mod retired;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use exeat_ledger::{Hash, LedgerStore, SigningKey, VerifierKey, files};
use serde::{Serialize, de::DeserializeOwned};

pub use self::retired::retired_number;
use crate::error::{Error, Result};

pub const POLICY_FILE: &str = "exeat.toml";

#[derive(Clone)]
pub struct Deployment {
    /// The policy's path as the user gave it, for messages.
    pub policy: PathBuf,
    /// The data folder, which holds all that is written, and where the policy's relative paths
    /// start. It is absolute, since children start elsewhere.
    pub home: PathBuf,
    /// Where the guard is kept, if not in the user's state folder.
    pub state: Option<PathBuf>,
    /// The stores of those of its ledgers whose dropped segments can be read from an archive.
    pub archived: Vec<LedgerStore>,
}

impl Deployment {
    pub fn at(policy: &Path) -> Result<Self> {
        Self::find(Some(policy), None)
    }

    /// Whichever of the two is not given lies with the other, or else in the current folder.
    pub fn find(policy: Option<&Path>, data: Option<&Path>) -> Result<Self> {
        let policy = policy.map_or(data.unwrap_or("".as_ref()).join(POLICY_FILE), Into::into);
        let within = data.map_or(policy.clone(), |data| data.join(POLICY_FILE));
        let within = std::path::absolute(&within).map_err(Error::file("find", &within))?;
        let home = within.parent().unwrap_or(Path::new("/")).into();
        Ok(Self { policy, home, state: None, archived: Vec::new() })
    }

    pub fn ledger(&self) -> PathBuf {
        self.home.join("ledger")
    }

    /// Returns the store from which the present ledger is read.
    pub fn store(&self) -> LedgerStore {
        self.store_of(self.ledger())
    }

    fn store_of(&self, dir: PathBuf) -> LedgerStore {
        let archived = self.archived.iter().find(|store| ***store == dir);
        archived.cloned().unwrap_or_else(|| LedgerStore::local(dir))
    }

    pub fn public_key(&self) -> PathBuf {
        self.home.join("ledger.pub")
    }

    pub fn secrets(&self) -> PathBuf {
        self.home.join("secrets")
    }

    pub fn socket(&self) -> PathBuf {
        self.secrets().join("admin.sock")
    }

    pub fn signing_key(&self) -> Result<SigningKey> {
        self.check_initialised()?;
        read_key(&self.signing_key_path())
    }

    /// The new key of a rotation that has not ended.
    pub fn next_signing_key(&self) -> Result<Option<SigningKey>> {
        let path = self.next_signing_key_path();
        path.exists().then(|| read_key(&path)).transpose()
    }

    pub fn pseudonym_key(&self) -> Result<[u8; 32]> {
        let path = self.pseudonym_key_path();
        let key = Hash::from_hex(read_text(&path)?.trim()).map(|key| *key.as_bytes());
        key.ok_or_else(|| {
            Error::new(format!("{} does not hold 64 hex digits", path.display()))
                .help("restore it from a backup: a new one changes every pseudonym")
        })
    }

    pub fn is_initialised(&self) -> bool {
        [self.secrets(), self.ledger(), self.keys_path()].iter().any(|path| path.exists())
    }

    pub fn check_initialised(&self) -> Result<()> {
        if self.is_initialised() {
            return Ok(());
        }
        Err(Error::new(format!("there is no deployment in {}", self.home.display()))
            .help("run `exeat init DIR` and go there, or name its policy with --config, or its folder with --data"))
    }

    /// Fails if other users can read a key in `secrets/`.
    pub fn check_secrets(&self) -> Result<()> {
        let mut names = files::names(&self.secrets()).unwrap_or_default();
        names.retain(|name| name.contains(".key"));
        names.sort();
        let checked = names.iter().map(|name| files::check_private(&self.secrets().join(name)));
        let open: Vec<_> = checked.filter_map(Result::err).collect();
        if open.is_empty() {
            return Ok(());
        }
        Err(Error::new(open.join("\n")).help(
            "if someone may have read it, change it too: `exeat ledger rotate-key` changes the signing key",
        ))
    }

    pub fn keys_path(&self) -> PathBuf {
        self.home.join("keys.toml")
    }

    pub fn signing_key_path(&self) -> PathBuf {
        self.secrets().join("ledger.key")
    }

    pub fn next_signing_key_path(&self) -> PathBuf {
        self.secrets().join("ledger.key.next")
    }

    pub fn pseudonym_key_path(&self) -> PathBuf {
        self.secrets().join("pseudonym.key")
    }
}

pub fn read_key<K: FromStr<Err: fmt::Display>>(path: &Path) -> Result<K> {
    read_text(path)?.parse().map_err(Error::file("use", path))
}

pub fn save_signing_key(path: &Path, key: &SigningKey) -> Result<()> {
    Ok(files::replace(path, format!("{}\n", key.expose_secret()).as_bytes(), 0o600)?)
}

pub fn save_public_key(path: &Path, key: &VerifierKey) -> Result<()> {
    Ok(files::replace(path, format!("{key}\n").as_bytes(), 0o644)?)
}

/// Reads a file of JSON, or returns `None` if there is none. `help` says what to do if it is damaged.
pub fn read_json<T: DeserializeOwned>(path: &Path, help: &str) -> Result<Option<T>> {
    let damaged = |error| Error::file("use", path)(error).help(help);
    path.exists()
        .then(|| {
            serde_json::from_str(read_text(path)?.trim_start_matches('\u{feff}')).map_err(damaged)
        })
        .transpose()
}

/// Replaces a private file of JSON, durably and all at once.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    Ok(files::replace(path, (serde_json::to_string(value)? + "\n").as_bytes(), 0o600)?)
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            Error::new(format!("{} is not UTF-8 text", path.display()))
                .help("save it again as UTF-8")
        }
        _ => Error::file("read", path)(error),
    })
}

/// Returns `$XDG_STATE_HOME`, or its default.
pub fn user_state_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    chosen
        .filter(|path| path.is_absolute())
        .or(std::env::home_dir().map(|it| it.join(".local/state")))
}
