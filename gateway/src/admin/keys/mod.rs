//! Minting and revoking, in the order that leaves no working key unrecorded.

mod list;
mod revoking;
mod sharing;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use exeat_base::{Deployment, Error, Result};
use exeat_fleet::Fleet;
use exeat_ledger::{Attribution, Data, Detail, Entry, Kind, data::AgentKey};
use exeat_policy::{Grant, StoredKey};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::block_in_place;

pub(crate) use self::list::{LastUses, Listed, Listing, list_keys, list_offline, stored_keys};
use self::sharing::Sharing;
pub(super) use self::sharing::offline_fleet;
use super::{Order, record};
use crate::{
    gateway::Live,
    guard::GuardedLedger,
    identity::{KeyFile, KeyTable},
};

pub(crate) struct Keys {
    table: Arc<KeyTable>,
    pub file: KeyFile,
    sharing: Option<Sharing>,
    /// Holding the ledger is what makes us the file's only writer.
    guarded: Arc<GuardedLedger>,
    /// The running gateway, if there is one.
    live: Option<Arc<Live>>,
    /// The revoked keys whose entries the ledger's writer holds until its disk recovers.
    held: HashSet<String>,
    /// Who revoked each key whose entry is still owed.
    revokers: HashMap<String, Arc<Attribution>>,
    last_uses: LastUses,
}

impl Keys {
    /// Loads every key, and every revocation of `keys.toml` and of the ledgers. It blocks.
    pub fn new(
        deployment: &Deployment,
        guarded: Arc<GuardedLedger>,
        live: Option<Arc<Live>>,
        fleet: Option<Arc<Fleet>>,
    ) -> Result<Self> {
        let sharing = fleet.map(|fleet| Sharing::new(deployment, Ok(fleet))).transpose()?;
        let table =
            live.as_ref().map(|live| live.current().shared.keys.clone()).unwrap_or_default();
        let file = KeyFile::load(&deployment.keys_path(), &table)?;
        if file.is_torn() {
            tracing::warn!("keys.toml ends in a write that a crash cut short, which is dropped");
        }
        let (held, last_uses) = (HashSet::new(), LastUses::of(deployment));
        let keys =
            Self { table, file, sharing, guarded, live, held, revokers: HashMap::new(), last_uses };
        keys.reconcile(deployment).map(|()| keys)
    }

    /// Opens the keys for a command when no gateway runs. It reads no more than the order needs.
    pub async fn offline(
        deployment: &Deployment,
        guarded: Arc<GuardedLedger>,
        order: &Order,
    ) -> Result<Self> {
        let (sharing, table) = (Sharing::offline(deployment).await?, Arc::<KeyTable>::default());
        let file = match (order, &sharing) {
            (Order::Mint(_), None) => KeyFile::load_end(&deployment.keys_path(), &table)?,
            _ => KeyFile::load(&deployment.keys_path(), &table)?,
        };
        guarded.revocations.lock().all().for_each(|(id, time)| table.revoke(id, time));
        let (held, last_uses) = (HashSet::new(), LastUses::of(deployment));
        Ok(Self {
            table,
            file,
            sharing,
            guarded,
            live: None,
            held,
            revokers: HashMap::new(),
            last_uses,
        })
    }

    pub async fn carry_out(&mut self, order: &Order, who: &Attribution) -> Result<Value> {
        match order {
            Order::Mint(grant) => self.mint(grant, who).await,
            Order::Revoke(selector) => self.revoke(selector, who).await,
        }
    }

    pub fn save_last_uses(&mut self) {
        block_in_place(|| self.last_uses.save(&self.table));
    }

    /// The entry comes first: a crash after it leaves a key that nobody was given.
    async fn mint(&mut self, grant: &Grant, who: &Attribution) -> Result<Value> {
        if grant.has_expired() {
            return Err(Error::new("the key would have expired already"));
        }
        if let Some(live) = &self.live {
            grant.check(&live.current().policy).map_err(|error| error.help("the running gateway goes by the policy that it last loaded; `exeat reload` loads another"))?;
        }
        let ledger = self.guarded.ledger.clone();
        if !ledger.is_available() {
            return Err(Error::new("no key can be minted while the ledger cannot be written"));
        }
        self.sync().await?;
        let (text, key) = StoredKey::mint(grant.clone());
        let (entry, detail) = as_record(&key, None);
        record(&ledger, Kind::KeyMinted, &entry, &who.add_to(detail)).await?;
        self.publish(&[Arc::new(key.clone())]).await?;
        let minted = json!({ "id": key.id, "key": text });
        block_in_place(|| self.file.add(&self.table, key)).map(|()| minted)
    }

    fn save(&mut self) -> Result<()> {
        block_in_place(|| self.file.save(&self.table))
    }
}

/// `stopped` is for a revocation that is recorded late.
fn as_record(key: &StoredKey, stopped: Option<Timestamp>) -> (Entry<'_>, Detail<'_>) {
    let (entry, detail) = key.grant.as_record(&key.id);
    let Grant { ref catalogue, expires, acts_for, approver, .. } = key.grant;
    let (catalogue, expires) = ((!approver).then(|| catalogue.clone()), Some(expires));
    let data = Some(Data::AgentKey(AgentKey { catalogue, expires, acts_for, approver, stopped }));
    (Entry { data, ..entry }, detail)
}
