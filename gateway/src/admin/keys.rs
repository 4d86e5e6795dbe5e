//! Minting and revoking, in the order that leaves no working key unrecorded.

use std::sync::Arc;

use exeat_ledger::{Entry, Kind, Ledger};
use jiff::Timestamp;
use serde_json::json;

use super::{Done, Order, record};
use crate::{
    deployment::Deployment,
    error::{Error, Result},
    gateway::Gateway,
    identity::{Grant, KeyFile, StoredKey},
};

pub(crate) struct Keys {
    file: KeyFile,
    ledger: Arc<Ledger>,
    /// If one is running.
    gateway: Option<Arc<Gateway>>,
}

impl Keys {
    /// Holding the ledger is what makes us the file's only writer.
    pub fn new(
        deployment: &Deployment,
        ledger: Arc<Ledger>,
        gateway: Option<Arc<Gateway>>,
    ) -> Result<Self> {
        let file = deployment.keys()?;
        for (key, gateway) in file.keys.iter().zip(gateway.iter().cycle()) {
            gateway.keyring.add(key, &gateway.policy);
        }
        Ok(Self { file, ledger, gateway })
    }

    pub fn file(&self) -> &KeyFile {
        &self.file
    }

    pub async fn carry_out(&mut self, order: &Order) -> Result<Done> {
        match order {
            Order::Mint(grant) => self.mint(grant).await,
            Order::Revoke(id) => self.revoke(id).await,
        }
    }

    /// The entry comes first: a crash after it leaves a key that nobody was given.
    async fn mint(&mut self, grant: &Grant) -> Result<Done> {
        if let Some(gateway) = &self.gateway {
            grant.fit(&gateway.policy).map_err(|error| {
                error.help("the running gateway has an older policy; restart it")
            })?;
        }
        if !self.ledger.is_available() {
            return Err(Error::new("no key can be minted while the ledger cannot be written"));
        }
        let (text, key) = StoredKey::mint(grant.clone());
        self.record(Kind::KeyMinted, &key).await?;
        self.file.keys.push(key.clone());
        self.file.save().inspect_err(|_| drop(self.file.keys.pop()))?;
        self.gateway.iter().for_each(|gateway| gateway.keyring.add(&key, &gateway.policy));
        Ok(Done { id: key.id, key: Some(text) })
    }

    /// The key stops first, whatever the disk does. Repeating the command finishes what a failure
    /// left undone.
    async fn revoke(&mut self, id: &str) -> Result<Done> {
        let key = self.file.keys.iter_mut().find(|key| key.id == id);
        let key = key.ok_or_else(|| {
            Error::new(format!("there is no key with the id {id:?}"))
                .help("`exeat key list` shows the ids")
        })?;
        key.revoked.get_or_insert_with(Timestamp::now);
        let key = key.clone();
        self.gateway.iter().for_each(|gateway| gateway.keyring.revoke(&key));
        let saved = self.file.save().map_err(|error| error.help("the key will work again after a restart; repeat this command once the file can be written"));
        let recorded = self
            .record(Kind::KeyRevoked, &key)
            .await
            .map_err(|error| error.help("the key has stopped all the same"));
        saved.and(recorded).map(|()| Done { id: key.id, key: None })
    }

    async fn record(&self, kind: Kind, key: &StoredKey) -> Result<()> {
        let (entry, detail) = key.grant.as_record(&key.id);
        let data = Some(json!({ "catalogue": key.grant.catalogue, "expires": key.grant.expires }));
        record(&self.ledger, kind, &Entry { data, ..entry }, &detail).await
    }
}
