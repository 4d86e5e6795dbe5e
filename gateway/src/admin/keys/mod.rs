//! Minting and revoking, in the order that leaves no working key unrecorded.

mod list;
mod sharing;

use std::{collections::HashSet, sync::Arc};

use exeat_ledger::{Entry, Kind, Ledger};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

pub(crate) use self::list::{list_keys, list_offline, save_last_uses};
use self::sharing::Sharing;
pub(super) use self::sharing::offline_settings;
use super::{Order, record};
use crate::{
    deployment::Deployment,
    error::{Error, Result},
    fleet::Fleet,
    gateway::{Gateway, Live},
    identity::{Grant, KeyFile, StoredKey},
};

/// Which keys to revoke: those that match all that is given.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Selector {
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "not_null")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "not_null")]
    pub tenant: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "not_null")]
    pub user: Option<String>,
}

pub(crate) struct Keys {
    file: KeyFile,
    is_saved: bool,
    sharing: Option<Sharing>,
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
        fleet: Option<Arc<Fleet>>,
    ) -> Result<Self> {
        let sharing = fleet.map(|fleet| Sharing::new(deployment, Ok(fleet))).transpose()?;
        let (file, recorded) = (deployment.keys()?, HashSet::new());
        let keys = Self { file, is_saved: true, sharing, ledger, live, recorded };
        keys.gateway().iter().for_each(|gateway| keys.hand_over(gateway));
        Ok(keys)
    }

    /// For a command, when no gateway runs.
    pub async fn offline(deployment: &Deployment, ledger: Arc<Ledger>) -> Result<Self> {
        let sharing = Sharing::offline(deployment).await?;
        Ok(Self { sharing, ..Self::new(deployment, ledger, None, None)? })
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
        self.sync().await?;
        let (text, key) = StoredKey::mint(grant.clone());
        self.record(Kind::KeyMinted, &key).await?;
        self.publish(std::slice::from_ref(&key)).await?;
        self.file.keys.push(key.clone());
        self.file.save().inspect_err(|_| drop(self.file.keys.pop()))?;
        self.gateway().iter().for_each(|gateway| add_to(gateway, &key));
        Ok(json!({ "id": key.id, "key": text }))
    }

    /// The key stops first, whatever the disk or a fleet's database does. Repeating the command
    /// finishes what a failure left undone.
    async fn revoke(&mut self, selector: &Selector) -> Result<Value> {
        if let Selector { id: None, tenant: None, user: None } = selector {
            return Err(Error::new("name the keys to revoke, by id, user or tenant"));
        }
        self.stop(|key| selector.matches(key));
        let learnt = self.learn().await;
        let keys = self.stop(|key| selector.matches(key));
        if let Some(id) = selector.id.as_ref().filter(|_| keys.is_empty() && learnt.is_ok()) {
            return Err(Error::new(format!("there is no key with the id {id:?}"))
                .help("`exeat key list` shows the ids"));
        }
        let shared = match learnt {
            Ok(()) => self.publish(&keys).await,
            unlearnt => unlearnt,
        };
        let shared = shared.map_err(|error| self.defer(selector, keys.len(), &error));
        let saved = self.save().map_err(|error| error.help("the key will work again after a restart; repeat this command once the file can be written"));
        let recorded = self.record_revocations(&keys).await;
        saved.and(recorded).and(shared)?;
        Ok(json!({ "revoked": keys.iter().map(|key| &key.id).collect::<Vec<_>>() }))
    }

    /// Gives all that match, those that were revoked before included.
    fn stop(&mut self, matches: impl Fn(&StoredKey) -> bool) -> Vec<StoredKey> {
        let mut keys = Vec::new();
        for key in self.file.keys.iter_mut().filter(|key| matches(key)) {
            key.revoked.get_or_insert_with(Timestamp::now);
            self.live.iter().for_each(|live| live.current().allowances.revoke(key));
            keys.push(key.clone());
        }
        keys
    }

    fn save(&mut self) -> Result<()> {
        let saved = tokio::task::block_in_place(|| self.file.save());
        self.is_saved = saved.is_ok();
        saved
    }

    async fn record_revocations(&mut self, keys: &[StoredKey]) -> Result<()> {
        let unrecorded = keys.iter().filter(|key| !self.recorded.contains(&key.id));
        let recorded = join_all(unrecorded.map(|key| self.record(Kind::KeyRevoked, key))).await;
        let recorded = recorded.into_iter().collect::<Result<()>>();
        recorded.map_err(|error| error.help("the key has stopped all the same"))?;
        self.recorded.extend(keys.iter().map(|key| key.id.clone()));
        Ok(())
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
