//! Minting and revoking, in the order that leaves no working key unrecorded.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use exeat_ledger::{Entry, Kind, Ledger, files};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{Order, record};
use crate::{
    deployment::Deployment,
    error::{Error, Result},
    gateway::{Gateway, Live},
    identity::{Grant, KeyFile, StoredKey},
};

/// Which keys to revoke: those that match all that is given.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Selector {
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "not_null")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "not_null")]
    pub tenant: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "not_null")]
    pub user: Option<String>,
}

type LastUses = BTreeMap<String, Timestamp>;

pub(crate) struct Keys {
    file: KeyFile,
    ledger: Arc<Ledger>,
    /// If one is running.
    live: Option<Arc<Live>>,
    /// The keys whose revocation is known to be in the ledger. An application that revokes by user
    /// at each sign-out would otherwise record all of that user's old keys each time.
    recorded: HashSet<String>,
}

impl Keys {
    /// Holding the ledger is what makes us the file's only writer.
    pub fn new(
        deployment: &Deployment,
        ledger: Arc<Ledger>,
        live: Option<Arc<Live>>,
    ) -> Result<Self> {
        let keys = Self { file: deployment.keys()?, ledger, live, recorded: HashSet::new() };
        keys.gateway().iter().for_each(|gateway| keys.hand_over(gateway));
        Ok(keys)
    }

    /// Gives a gateway every key, and makes it the live one. Since that is done here, no key can be
    /// minted in between.
    pub fn hand_over(&self, gateway: &Arc<Gateway>) {
        self.file.keys.iter().for_each(|key| add_to(gateway, key));
        self.live.iter().for_each(|live| drop(live.replace(gateway.clone())));
    }

    pub fn file(&self) -> &KeyFile {
        &self.file
    }

    pub async fn carry_out(&mut self, order: &Order) -> Result<Value> {
        match order {
            Order::Mint(grant) => self.mint(grant).await,
            Order::Revoke(selector) => self.revoke(selector).await,
        }
    }

    /// The entry comes first: a crash after it leaves a key that nobody was given.
    async fn mint(&mut self, grant: &Grant) -> Result<Value> {
        if grant.has_expired() {
            return Err(Error::new("the key would have expired already"));
        }
        if let Some(gateway) = self.gateway() {
            grant.fit(&gateway.policy).map_err(|error| error.help("the running gateway goes by the policy that it last loaded; send it SIGHUP to load another"))?;
        }
        if !self.ledger.is_available() {
            return Err(Error::new("no key can be minted while the ledger cannot be written"));
        }
        let (text, key) = StoredKey::mint(grant.clone());
        self.record(Kind::KeyMinted, &key).await?;
        self.file.keys.push(key.clone());
        self.file.save().inspect_err(|_| drop(self.file.keys.pop()))?;
        self.gateway().iter().for_each(|gateway| add_to(gateway, &key));
        Ok(json!({ "id": key.id, "key": text }))
    }

    /// The key stops first, whatever the disk does. Repeating the command finishes what a failure
    /// left undone.
    async fn revoke(&mut self, selector: &Selector) -> Result<Value> {
        let mut keys = Vec::new();
        for key in self.file.keys.iter_mut().filter(|key| selector.matches(key)) {
            key.revoked.get_or_insert_with(Timestamp::now);
            self.live.iter().for_each(|live| live.current().allowances.revoke(key));
            keys.push(key.clone());
        }
        match (selector, keys.is_empty()) {
            (Selector { id: None, tenant: None, user: None }, _) => {
                return Err(Error::new("name the keys to revoke, by id, user or tenant"));
            }
            (Selector { id: Some(id), .. }, true) => {
                return Err(Error::new(format!("there is no key with the id {id:?}"))
                    .help("`exeat key list` shows the ids"));
            }
            _ => {}
        }
        let saved = self.file.save().map_err(|error| error.help("the key will work again after a restart; repeat this command once the file can be written"));
        let unrecorded = keys.iter().filter(|key| !self.recorded.contains(&key.id));
        let recorded = join_all(unrecorded.map(|key| self.record(Kind::KeyRevoked, key))).await;
        let recorded = recorded
            .into_iter()
            .collect::<Result<()>>()
            .map_err(|error| error.help("the key has stopped all the same"));
        if recorded.is_ok() {
            self.recorded.extend(keys.iter().map(|key| key.id.clone()));
        }
        saved
            .and(recorded)
            .map(|()| json!({ "revoked": keys.iter().map(|key| &key.id).collect::<Vec<_>>() }))
    }

    fn gateway(&self) -> Option<Arc<Gateway>> {
        self.live.as_deref().map(Live::current)
    }

    async fn record(&self, kind: Kind, key: &StoredKey) -> Result<()> {
        let (entry, detail) = key.grant.as_record(&key.id);
        let Grant { catalogue, expires, acts_for, .. } = &key.grant;
        let data = Some(match acts_for {
            None => json!({ "catalogue": catalogue, "expires": expires }),
            Some(whom) => json!({ "catalogue": catalogue, "expires": expires, "acts_for": whom }),
        });
        record(&self.ledger, kind, &Entry { data, ..entry }, &detail).await.map(drop)
    }
}

impl Selector {
    fn matches(&self, key: &StoredKey) -> bool {
        let pairs = [
            (&self.id, Some(&key.id)),
            (&self.tenant, key.grant.tenant.as_ref()),
            // An empty name must not match the keys that have no user of their own.
            (&self.user, Some(&key.grant.user).filter(|user| !user.is_empty())),
        ];
        let mut given = pairs.into_iter().filter(|(wanted, _)| wanted.is_some()).peekable();
        given.peek().is_some() && given.all(|(wanted, own)| wanted.as_ref() == own)
    }
}

fn add_to(gateway: &Gateway, key: &StoredKey) {
    gateway.keyring.add(key, &gateway.policy, &gateway.allowances);
}

/// An application's `"user": null` must not widen a revocation to the whole tenant.
fn not_null<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<String>, D::Error> {
    String::deserialize(reader).map(Some)
}

/// `recent` is what a running gateway knows.
pub(crate) fn list_keys(deployment: &Deployment, recent: LastUses) -> Result<Value> {
    let uses = last_uses(deployment, recent);
    let listed = |key: &StoredKey| {
        let Grant { tenant, agent, user, role, catalogue, expires, acts_for } = &key.grant;
        let status = match (key.revoked, key.grant.has_expired()) {
            (Some(_), _) => "revoked",
            (None, true) => "expired",
            (None, false) => "active",
        };
        json!({
            "id": key.id, "status": status, "tenant": tenant, "agent": agent, "user": Some(user).filter(|user| !user.is_empty()), "role": role,
            "catalogue": catalogue, "acts_for": acts_for, "minted": key.minted, "expires": expires, "last_use": uses.get(&key.id),
        })
    };
    Ok(json!({ "keys": deployment.keys()?.keys.iter().map(listed).collect::<Vec<_>>() }))
}

pub(crate) fn save_last_uses(deployment: &Deployment, recent: LastUses) {
    let uses = json!(last_uses(deployment, recent)).to_string();
    if let Err(error) = files::replace(&last_uses_path(deployment), uses.as_bytes(), 0o600) {
        tracing::warn!(%error, "the keys' last uses cannot be saved");
    }
}

/// They are a convenience, and the ledger is the record, so a lost file is no error.
fn last_uses(deployment: &Deployment, recent: LastUses) -> LastUses {
    let saved = std::fs::read(last_uses_path(deployment)).unwrap_or_default();
    serde_json::from_slice::<LastUses>(&saved)
        .unwrap_or_default()
        .into_iter()
        .chain(recent)
        .collect()
}

fn last_uses_path(deployment: &Deployment) -> PathBuf {
    deployment.secrets().join("last-use.json")
}
