//! Agents' keys: whom each one stands for, and whether it still works.

mod file;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use exeat_ledger::{Detail, Entry, Hash};
use jiff::Timestamp;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub(crate) use self::file::{KeyFile, StoredKey};
use crate::{
    error::{Error, Result},
    policy::{Catalogue, NAME_RULE, Policy, Server, Tenancy, Variable, is_name},
    rate::Bucket,
    text::suggest,
};

const MAX_USER_BYTES: usize = 256;

/// What a key stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Grant {
    pub tenant: Option<String>,
    pub agent: String,
    pub user: String,
    pub role: Option<String>,
    pub catalogue: String,
    pub expires: Option<Timestamp>,
}

/// A key that the running gateway knows, with its limits.
pub(crate) struct Key {
    pub id: String,
    pub grant: Grant,
    /// Nothing if the grant does not fit the policy, and the key then opens nothing.
    pub catalogue: Option<Arc<Catalogue>>,
    pub requests: Bucket,
    /// Requests over the rate that still get a refusal and an entry of their own.
    pub excess_requests: Bucket,
    pub ledger_bytes: Bucket,
    revoked: AtomicBool,
}

/// By the hash of the key's text. Keys are random, so a fast hash hides them, and the time that a
/// look-up takes tells nothing of them.
#[derive(Default)]
pub(crate) struct Keyring(RwLock<HashMap<Hash, Arc<Key>>>);

impl Grant {
    pub fn get(&self, variable: Variable) -> Option<&str> {
        match variable {
            Variable::Tenant => self.tenant.as_deref(),
            Variable::User => Some(&self.user),
            Variable::Role => self.role.as_deref(),
            Variable::Agent => Some(&self.agent),
        }
    }

    /// Its catalogue, if it is a grant that this policy can honour.
    pub fn fit(&self, policy: &Policy) -> Result<Arc<Catalogue>> {
        for variable in [Variable::Tenant, Variable::Agent, Variable::Role] {
            if let Some(name) = self.get(variable).filter(|name| !is_name(name)) {
                return Err(Error::new(format!("{name:?} cannot be a {}'s name", variable.name()))
                    .help(NAME_RULE));
            }
        }
        if !(1..=MAX_USER_BYTES).contains(&self.user.len()) || self.user.contains(char::is_control)
        {
            return Err(Error::new(format!(
                "a user is 1 to {MAX_USER_BYTES} bytes of text, on one line"
            )));
        }
        let catalogue = policy.catalogues.get(&self.catalogue).ok_or_else(|| {
            let help = suggest(&self.catalogue, policy.catalogues.keys().map(String::as_str));
            Error::new(format!("the policy has no catalogue {:?}", self.catalogue)).help(help)
        })?;
        let needs_role =
            catalogue.tools.values().find(|tool| self.role.is_none() && tool.binds(Variable::Role));
        match (policy.tenancy, &self.tenant, needs_role) {
            (Tenancy::Multi, None, _) => Err(Error::new("the key has no tenant")
                .help("mint it with --tenant, or put tenancy = \"single\" in the policy")),
            // It would look confined to its tenant, and see everything.
            (Tenancy::Single, Some(_), _) => {
                Err(Error::new("the key has a tenant, but the policy says tenancy = \"single\"")
                    .help("mint it without --tenant"))
            }
            (.., Some(tool)) => {
                Err(Error::new(format!("the key has no role, and tool `{}` binds one", tool.name))
                    .help("mint it with --role"))
            }
            _ => Ok(catalogue.clone()),
        }
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// The user can be erased. The rest are the operator's names.
    pub fn as_record<'a>(&'a self, key_id: &'a str) -> (Entry<'a>, Detail<'a>) {
        let (tenant, role) = (self.tenant.as_deref(), self.role.as_deref());
        let entry = Entry {
            tenant,
            agent: Some(&self.agent),
            key_id: Some(key_id),
            role,
            ..Entry::default()
        };
        (entry, Detail { user: Some(&self.user), ..Detail::default() })
    }
}

impl Key {
    pub fn is_live(&self) -> bool {
        !self.revoked.load(SeqCst) && !self.grant.has_expired()
    }

    pub fn as_record(&self) -> (Entry<'_>, Detail<'_>) {
        self.grant.as_record(&self.id)
    }
}

impl Keyring {
    pub fn find(&self, key: &str) -> Option<Arc<Key>> {
        self.0.read().get(&Hash::of(key)).cloned()
    }

    pub fn add(&self, stored: &StoredKey, policy: &Policy) {
        let catalogue = stored.grant.fit(policy);
        if let Some(error) = catalogue.as_ref().err().filter(|_| stored.is_live()) {
            tracing::warn!(
                key_id = stored.id,
                "this key opens nothing: {}",
                error.to_string().replace("\n ", ";")
            );
        }
        let Server { rate, ledger_rate, .. } = policy.server;
        let key = Key {
            id: stored.id.clone(),
            grant: stored.grant.clone(),
            catalogue: catalogue.ok(),
            requests: rate.into(),
            excess_requests: rate.into(),
            ledger_bytes: ledger_rate.into(),
            revoked: AtomicBool::new(stored.revoked.is_some()),
        };
        self.0.write().insert(stored.hash, Arc::new(key));
    }

    pub fn revoke(&self, stored: &StoredKey) {
        self.0.read().get(&stored.hash).iter().for_each(|key| key.revoked.store(true, SeqCst));
    }
}
