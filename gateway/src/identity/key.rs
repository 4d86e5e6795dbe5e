//! The keys that the running gateway knows, as they stand under one policy.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use exeat_ledger::{Detail, Entry, Hash};
use jiff::Timestamp;
use parking_lot::RwLock;

use super::{ActsFor, Allowance, Allowances, Grant, StoredKey, is_user, oidc};
use crate::{
    fleet::Limited,
    policy::{Catalogue, Policy, is_name},
};

pub(crate) struct Key {
    pub id: String,
    /// Nothing for a token.
    pub minted: Option<Timestamp>,
    pub grant: Grant,
    /// Nothing if the grant does not fit the policy, and the key then opens nothing.
    pub catalogue: Option<Arc<Catalogue>>,
    pub allowance: Arc<Allowance>,
}

/// By the hash of the key's text. Keys are random, so a fast hash hides them, and the time that a
/// look-up takes tells nothing of them.
#[derive(Default)]
pub(crate) struct Keyring(RwLock<HashMap<Hash, Arc<Key>>>);

impl Key {
    pub fn is_live(&self) -> bool {
        !self.allowance.is_revoked() && !self.grant.has_expired()
    }

    pub fn as_record(&self) -> (Entry<'_>, Detail<'_>) {
        self.grant.as_record(&self.id)
    }

    /// Whose rate its requests count against.
    pub fn as_limited(&self) -> Limited<'_> {
        match self.id.as_str() {
            oidc::KEY_ID => {
                Limited::Person { tenant: self.grant.tenant.as_deref(), user: &self.grant.user }
            }
            id => Limited::Key { id },
        }
    }

    /// The key as it stands for those whom a request's headers name. The error is for the program
    /// that sent them.
    pub fn acting_for(
        self: &Arc<Self>,
        tenant: Option<&str>,
        user: Option<&str>,
    ) -> Result<Arc<Self>, &'static str> {
        let mut grant = match (self.grant.acts_for, tenant, user) {
            (None, None, None) => return Ok(self.clone()),
            (None, ..) => {
                return Err(
                    "This key acts for its own user and tenant, and cannot send Exeat-User or Exeat-Tenant.",
                );
            }
            (Some(ActsFor::Users), Some(_), _) => {
                return Err(
                    "This key acts for the users of its own tenant, and cannot send Exeat-Tenant.",
                );
            }
            (Some(ActsFor::Tenants), tenant, _) if !tenant.is_some_and(is_name) => {
                return Err(
                    "This key acts for tenants: name one in one Exeat-Tenant header, with 1 to 64 letters, digits, `_` and `-`.",
                );
            }
            (Some(_), ..) => self.grant.clone(),
        };
        grant.tenant = tenant.map(String::from).or(grant.tenant);
        grant.user = user.map_or(grant.user, String::from);
        if !is_user(&grant.user) {
            return Err(
                "This key acts for users: name one in one Exeat-User header, with 1 to 256 bytes of UTF-8.",
            );
        }
        Ok(Arc::new(Self {
            id: self.id.clone(),
            minted: self.minted,
            grant,
            catalogue: self.catalogue.clone(),
            allowance: self.allowance.clone(),
        }))
    }
}

impl Keyring {
    pub fn find(&self, key: &str) -> Option<Arc<Key>> {
        self.0.read().get(&Hash::of(key)).cloned()
    }

    /// For a key that another gateway has minted or revoked.
    pub fn learn(&self, stored: &StoredKey, policy: &Policy, allowances: &Allowances) {
        if !self.0.read().contains_key(&stored.hash) {
            self.add(stored, policy, allowances);
        }
        if stored.revoked.is_some() {
            allowances.revoke(stored);
        }
    }

    pub fn add(&self, stored: &StoredKey, policy: &Policy, allowances: &Allowances) {
        let catalogue = stored.grant.fit(policy);
        if let Some(error) = catalogue.as_ref().err().filter(|_| stored.is_live()) {
            tracing::warn!(
                key_id = stored.id,
                "this key opens nothing: {}",
                error.to_string().replace("\n ", ";")
            );
        }
        let key = Key {
            id: stored.id.clone(),
            minted: Some(stored.minted),
            grant: stored.grant.clone(),
            catalogue: catalogue.ok(),
            allowance: allowances.of_key(stored, &policy.server),
        };
        self.0.write().insert(stored.hash, Arc::new(key));
    }

    /// Those that can call now. Each has its `id`, and its tenant, agent and expiry in `grant`.
    pub fn live(&self) -> Vec<Arc<Key>> {
        let keys = self.0.read();
        keys.values().filter(|key| key.is_live() && key.catalogue.is_some()).cloned().collect()
    }

    /// By id, of the keys that were used since the start.
    pub fn last_uses(&self) -> BTreeMap<String, Timestamp> {
        self.0
            .read()
            .values()
            .filter_map(|key| Some((key.id.clone(), key.allowance.last_use()?)))
            .collect()
    }
}
