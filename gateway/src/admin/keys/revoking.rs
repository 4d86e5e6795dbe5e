//! A key that is revoked in the ledger, in `keys.toml` or beside the guard is revoked, and the
//! others are then brought into line.

use std::sync::Arc;

use exeat_base::{Deployment, Error, Result, text::count};
use exeat_ledger::{Attribution, Data, Detail, Draft, Entry, Kind, Unrecorded, data::AgentKey};
use exeat_policy::StoredKey;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use super::{Keys, as_record};
use crate::identity::Selector;

/// How many entries are given to the ledger's writer at once.
const ENTRIES_AT_ONCE: usize = 1_000;

impl Keys {
    /// Writes what a failure, a restore or the fleet left unwritten.
    pub async fn tend(&mut self) -> Result<()> {
        let saved = self.save();
        let can_record = self.guarded.ledger.is_available();
        let recorded = if can_record { self.record_revocations(true).await } else { Ok(()) };
        saved.and(recorded)
    }

    /// The key stops first, whatever the disk or a fleet's database does.
    pub(super) async fn revoke(&mut self, selector: &Selector, who: &Attribution) -> Result<Value> {
        if let Selector { id: None, tenant: None, user: None } = selector {
            return Err(Error::new("name the keys to revoke, by id, user or tenant"));
        }
        self.stop(selector, Timestamp::MAX);
        let _room = self.guarded.reserve.lend().await;
        let learnt = self.learn().await;
        let keys = self.stop(selector, Timestamp::MAX);
        if let Some(id) = selector.id.as_ref().filter(|_| keys.is_empty() && learnt.is_ok()) {
            return Err(Error::new(format!("there is no key with the id {id:?}"))
                .help("`exeat key list` shows the ids"));
        }
        let shared = match learnt {
            Ok(()) => self.publish(&keys).await,
            unlearnt => unlearnt,
        };
        let shared = shared.map_err(|error| self.defer(selector, who, keys.len(), &error));
        self.note_revoker(&keys, who);
        let (noted, saved) = (self.note_revocations(&keys), self.save());
        let recorded = self.record_revocations(false).await;
        let help = if noted.is_ok() || saved.is_ok() || recorded.is_ok() {
            "the key has stopped all the same, and the gateway writes the rest once it can"
        } else {
            "nothing could be written, so a restart would bring the key back; repeat this command once the disk has recovered"
        };
        saved.and(recorded).map_err(|error| error.help(help)).and(shared)?;
        Ok(json!({ "revoked": keys.iter().map(|key| &key.id).collect::<Vec<_>>() }))
    }

    /// Stops the matching keys that were minted by then, and returns them with those revoked before.
    pub(super) fn stop(&self, selector: &Selector, minted_by: Timestamp) -> Vec<Arc<StoredKey>> {
        let matching = || {
            let keys = self.table.matching(selector).into_iter();
            keys.filter(|key| key.minted <= minted_by)
        };
        let now = Timestamp::now();
        matching().for_each(|key| self.table.revoke(&key.id, now));
        // The fleet may have brought another key in between, which is not stopped.
        matching().filter(|key| key.revoked.is_some()).collect()
    }

    /// Keeps who revoked these keys until their entries are written. The first revocation counts.
    pub(super) fn note_revoker(&mut self, keys: &[Arc<StoredKey>], who: &Attribution) {
        let who = Arc::new(who.clone());
        for key in keys {
            self.revokers.entry(key.id.clone()).or_insert_with(|| who.clone());
        }
    }

    /// From here on, an entry is owed for each of these keys that has none.
    pub(super) fn note_revocations(&self, keys: &[Arc<StoredKey>]) -> Result<()> {
        block_in_place(|| {
            let mut revocations = self.guarded.revocations.lock();
            for key in keys {
                key.revoked.into_iter().for_each(|time| revocations.add(&key.id, time));
            }
            revocations.save()
        })
    }

    /// Writes the entries that are owed. One that `is_late` says when its key stopped.
    pub(super) async fn record_revocations(&mut self, is_late: bool) -> Result<()> {
        let guarded = self.guarded.clone();
        let mut owed = block_in_place(|| guarded.revocations.lock().unrecorded());
        owed.retain(|(id, _)| !self.held.contains(id));
        let (mut written, mut failure) = (Vec::new(), None);
        for owed in owed.chunks(ENTRIES_AT_ONCE) {
            let append = async |(id, time): &(String, Timestamp)| {
                let draft = self.draft(id, is_late.then_some(*time)).ok_or(Unrecorded::Dropped)?;
                guarded.ledger.append(draft).await
            };
            let outcomes = join_all(owed.iter().map(append)).await;
            for ((id, _), outcome) in owed.iter().zip(outcomes) {
                match outcome {
                    Ok(receipt) => written.push((id.clone(), receipt.seq())),
                    Err(Unrecorded::Held) => drop(self.held.insert(id.clone())),
                    Err(dropped) => failure = Some(dropped),
                }
            }
            if failure.is_some() || !self.held.is_empty() {
                break;
            }
        }
        if !self.held.is_empty() {
            // It answers only once the entries that it holds are on disk.
            match guarded.ledger.summary().await {
                Ok(summary) => written.extend(self.held.drain().map(|id| (id, summary.size - 1))),
                Err(_) => failure = Some(Unrecorded::Held),
            }
        }
        block_in_place(|| {
            let mut revocations = guarded.revocations.lock();
            written.iter().for_each(|(id, seq)| revocations.note_entry(id, *seq));
        });
        if failure.is_none() {
            self.revokers = Default::default();
        }
        failure.map_or(Ok(()), |error| Err(Error::cannot("record the key_revoked entry")(error)))
    }

    /// Applies the ledgers' revocations, and finds those of `keys.toml` that they lack.
    pub(super) fn reconcile(&self, deployment: &Deployment) -> Result<()> {
        let mut revocations = self.guarded.revocations.lock();
        let unread = revocations.catch_up(deployment)?;
        revocations.all().for_each(|(id, time)| self.table.revoke(id, time));
        let keys = self.table.all();
        match unread {
            Some(unread) => {
                let doubtful =
                    keys.iter().filter(|key| key.is_live() && key.minted <= unread.until);
                if let Some(newest) = doubtful.clone().map(|key| key.minted).max() {
                    let (keys, error) = (count(doubtful.count(), "key"), unread.error);
                    return Err(Error::new(format!(
                        "part of the ledger cannot be read, and may have revoked any of {keys}: {error}"
                    ))
                    .help(format!("it must be read once. If it is lost for good, revoke every key that was minted by {newest}")));
                }
            }
            // In a fleet, the entry may be in another gateway's ledger.
            None if self.sharing.is_some() => {}
            None => {
                let revoked = keys.iter().filter_map(|key| Some((&key.id, key.revoked?)));
                revoked.for_each(|(id, time)| revocations.add(id, time));
            }
        }
        // The guard's chore tries again, and reports a failure.
        let _ = revocations.save();
        Ok(())
    }

    /// A key that an older `keys.toml` lacks has only its id.
    fn draft(&self, id: &str, stopped: Option<Timestamp>) -> Option<Draft> {
        let key = self.table.matching(&Selector::of_id(id)).pop();
        let data = stopped.map(|_| Data::AgentKey(AgentKey { stopped, ..AgentKey::default() }));
        let bare = (Entry { key_id: Some(id), data, ..Entry::default() }, Detail::default());
        let (entry, detail) = key.as_deref().map_or(bare, |key| as_record(key, stopped));
        let detail = match self.revokers.get(id) {
            Some(who) => who.add_to(detail),
            None => detail,
        };
        Draft::new(Kind::KeyRevoked, &entry, &detail).ok()
    }
}
