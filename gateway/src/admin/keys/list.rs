//! The list of keys, and when each was last used.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use exeat_base::{Deployment, Error, Result};
use exeat_fleet::{Fleet, keys};
use exeat_ledger::files;
use exeat_policy::{ActsFor, Grant, StoredKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::block_in_place;

use super::sharing::offline_settings;
use crate::{
    archive::Archive,
    gateway::Gateway,
    guard::Revocations,
    identity::{KeyFile, KeyTable},
};

/// The time of each key's last use, by its id.
type Uses = HashMap<String, Timestamp>;

/// What `GET /v1/keys` answers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    pub keys: Vec<Listed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    pub id: String,
    pub status: String,
    pub tenant: Option<String>,
    pub agent: String,
    pub user: Option<String>,
    pub role: Option<String>,
    pub catalogue: String,
    pub acts_for: Option<ActsFor>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub approver: bool,
    pub minted: Timestamp,
    pub expires: Option<Timestamp>,
    pub last_use: Option<Timestamp>,
}

/// `secrets/last-use.json`: JSON objects, each with the uses since the one before. The ledger is
/// the record, so what is lost of this file is no error.
pub(crate) struct LastUses {
    path: PathBuf,
    /// The uses before this time are in the file.
    saved_until: Timestamp,
    /// How many more bytes may be appended before the objects are merged into one.
    room: usize,
}

pub(crate) async fn list_keys(deployment: &Deployment, gateway: &Gateway) -> Result<Listing> {
    let shared = gateway.shared.coordinator.last_uses_in_all().await;
    Ok(block_in_place(|| list(deployment, &gateway.shared.keys, shared)))
}

/// Lists the keys when no gateway runs.
pub(crate) async fn list_offline(deployment: &Deployment) -> Result<Listing> {
    let table = super::stored_keys(deployment)?;
    let revoked = block_in_place(|| {
        // Only dropped segments need it.
        let archive = Archive::of(deployment).unwrap_or_default();
        let deployment = &Archive::behind(deployment, archive.as_deref());
        let mut revocations = Revocations::load(deployment, &deployment.volume()?.key)?;
        let unread = revocations.catch_up(deployment)?;
        revocations.all().for_each(|(id, time)| table.revoke(id, time));
        unread.map_or(Ok(()), |unread| Err(Error::from(unread.error)))
    });
    let shared = async {
        let Some(settings) = offline_settings(deployment)? else { return Ok(Vec::new()) };
        let Some(database) = Fleet::visit(deployment, settings).await? else {
            return Ok(Vec::new());
        };
        keys::Cursor::default().advance(&database, "any", |key| table.learn(key)).await?;
        Ok(keys::last_uses(&database).await?)
    };
    let shared: Result<_> = shared.await;
    Ok(list(deployment, &table, shared.and_then(|uses| revoked.map(|()| uses))))
}

/// `shared` are the uses that a fleet knows of, or why the table may be out of date.
fn list(
    deployment: &Deployment,
    table: &KeyTable,
    shared: Result<Vec<(String, Timestamp)>>,
) -> Listing {
    let warning = shared.as_ref().err();
    let warning = warning
        .map(|error| format!("these are the keys as this gateway last knew them, since {error}"));
    let mut uses = saved_uses(&LastUses::of(deployment).path);
    for (id, used) in
        recent_uses(table, Timestamp::MIN).into_iter().chain(shared.unwrap_or_default())
    {
        let last = uses.entry(id).or_insert(used);
        *last = used.max(*last);
    }
    let listed = |key: Arc<StoredKey>| {
        let status = match (key.revoked, key.grant.has_expired()) {
            (Some(_), _) => "revoked",
            (None, true) => "expired",
            (None, false) => "active",
        };
        let StoredKey { id, minted, grant, .. } = Arc::unwrap_or_clone(key);
        let Grant { tenant, agent, user, role, catalogue, expires, acts_for, approver, .. } = grant;
        let (status, last_use) = (status.into(), uses.get(&id).copied());
        let user = Some(user).filter(|user| !user.is_empty());
        Listed {
            id,
            status,
            tenant,
            agent,
            user,
            role,
            catalogue,
            acts_for,
            approver,
            minted,
            expires,
            last_use,
        }
    };
    Listing { keys: table.all().into_iter().map(listed).collect(), warning }
}

impl LastUses {
    pub fn of(deployment: &Deployment) -> Self {
        let path = deployment.secrets().join("last-use.json");
        Self { path, saved_until: Timestamp::MIN, room: 0 }
    }

    /// Writes the uses since the last save to the file. It blocks.
    pub fn save(&mut self, table: &KeyTable) {
        let now = Timestamp::now();
        // The clock may have gone back.
        let recent = recent_uses(table, self.saved_until.min(now));
        match self.write(recent) {
            Ok(()) => self.saved_until = now,
            Err(error) => tracing::warn!(%error, "the keys' last uses cannot be saved"),
        }
    }

    /// The first write of a run, and one after a failure, merges too, which drops a torn end.
    fn write(&mut self, recent: Uses) -> Result<()> {
        if recent.is_empty() {
            return Ok(());
        }
        let line = format!("{}\n", json!(recent));
        if let Some(room) = std::mem::take(&mut self.room).checked_sub(line.len()) {
            let file = File::options().append(true).open(&self.path);
            let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
            written.map_err(Error::file("write", &self.path))?;
            self.room = room;
            return Ok(());
        }
        let mut all = saved_uses(&self.path);
        all.extend(recent);
        let all = serde_json::to_vec(&all).map_err(Error::cannot("write the last uses"))?;
        files::replace(&self.path, &all, 0o600)?;
        self.room = all.len();
        Ok(())
    }
}

fn recent_uses(table: &KeyTable, since: Timestamp) -> Uses {
    table.last_uses(since).into_iter().map(|(key, used)| (key.id.clone(), used)).collect()
}

fn saved_uses(path: &Path) -> Uses {
    let saved = std::fs::read(path).unwrap_or_default();
    let objects = serde_json::Deserializer::from_slice(&saved).into_iter::<Uses>();
    objects.map_while(Result::ok).flatten().collect()
}

/// Reads the keys of `keys.toml`, with the revocations that are noted beside the guard.
pub(crate) fn stored_keys(deployment: &Deployment) -> Result<KeyTable> {
    deployment.check_initialised()?;
    let table = KeyTable::default();
    KeyFile::load(&deployment.keys_path(), &table)?;
    // Whoever only checks a policy may have neither the ledger's key nor the state folder.
    if let Ok(noted) =
        deployment.volume().and_then(|volume| Revocations::load(deployment, &volume.key))
    {
        noted.all().for_each(|(id, time)| table.revoke(id, time));
    }
    Ok(table)
}
