//! `keys.toml`: every key that was minted, as its hash.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use exeat_ledger::{Hash, files, random_hex};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Grant;
use crate::{
    deployment::read_text,
    error::{Error, Result},
};

const HEADING: &str = "# Hashes of agents' keys. Change this file only with `exeat key`, which records each change.\n";

pub(crate) struct KeyFile {
    path: PathBuf,
    pub keys: Vec<StoredKey>,
    /// Of the file as it was read, which the `start` entry records.
    pub hash: Hash,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoredKey {
    pub id: String,
    pub hash: Hash,
    pub minted: Timestamp,
    pub revoked: Option<Timestamp>,
    pub grant: Grant,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keys: Vec<StoredKey>,
}

impl KeyFile {
    pub fn create(path: &Path) -> Result<()> {
        Ok(files::replace(path, HEADING.as_bytes(), 0o600)?)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let Contents { keys } = toml::from_str(&text).map_err(|error| {
            let line = crate::text::clip(&text, error.span().unwrap_or_default().start)
                .matches('\n')
                .count()
                + 1;
            Error::new(format!("{}:{line}: {}", path.display(), error.message()))
                .help("undo the edit, or restore the file from a backup")
        })?;
        Ok(Self { path: path.into(), keys, hash: Hash::of(text) })
    }

    /// Takes in the keys and revocations that it lacks, and gives those keys as they are now.
    pub fn merge(&mut self, others: &[StoredKey]) -> Vec<StoredKey> {
        let mut news: HashMap<_, _> = others.iter().map(|key| (key.hash, key)).collect();
        let mut changed = Vec::new();
        for own in &mut self.keys {
            if let Some(revoked) = news.remove(&own.hash).and_then(|other| other.revoked)
                && own.revoked.is_none()
            {
                own.revoked = Some(revoked);
                changed.push(own.clone());
            }
        }
        // A key that changed while it was being read is there twice, and the later counts.
        let mut new: Vec<_> = news.into_values().cloned().collect();
        new.sort_by_key(|key| key.minted);
        self.keys.extend_from_slice(&new);
        changed.into_iter().chain(new).collect()
    }

    /// Only the holder of the ledger's lock calls this.
    pub fn save(&self) -> Result<()> {
        let text = toml::to_string(&Contents { keys: self.keys.clone() })
            .map_err(Error::cannot("write the keys"))?;
        Ok(files::replace(&self.path, format!("{HEADING}\n{text}").as_bytes(), 0o600)?)
    }
}

impl StoredKey {
    /// The key's text, which is shown once, and what is kept of it.
    pub fn mint(grant: Grant) -> (String, Self) {
        let id = random_hex::<6>();
        let text = format!("exeat_{id}_{}", random_hex::<32>());
        let stored =
            Self { id, hash: Hash::of(&text), minted: Timestamp::now(), revoked: None, grant };
        (text, stored)
    }

    /// Whether this has the form of a key's text.
    pub fn could_be(text: &str) -> bool {
        let parts = text.strip_prefix("exeat_").and_then(|rest| rest.split_once('_'));
        parts.is_some_and(|(id, secret)| (id.len(), secret.len()) == (12, 64))
    }

    pub fn is_live(&self) -> bool {
        self.revoked.is_none() && !self.grant.has_expired()
    }
}
