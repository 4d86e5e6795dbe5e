//! The list of keys, and when each was last used.

use std::{collections::BTreeMap, path::PathBuf};

use exeat_ledger::files;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::sharing::offline_settings;
use crate::{
    deployment::Deployment,
    error::{Error, Result},
    fleet::{Fleet, keys},
    gateway::Gateway,
    identity::{Grant, StoredKey},
};

type LastUses = BTreeMap<String, Timestamp>;
/// What a fleet knows.
type Shared = (Vec<StoredKey>, LastUses);

pub(crate) async fn list_keys(deployment: &Deployment, gateway: &Gateway) -> Result<Value> {
    let shared = match &gateway.fleet {
        Some(fleet) => fleet.contact.unless_away(keys::all(&fleet.database)).await,
        None => Ok(Shared::default()),
    };
    list(deployment, gateway.keyring.last_uses(), shared.map_err(Error::from))
}

/// When no gateway runs.
pub(crate) async fn list_offline(deployment: &Deployment) -> Result<Value> {
    let shared = async {
        let Some(settings) = offline_settings(deployment)? else { return Ok(Shared::default()) };
        match Fleet::visit(deployment, settings).await? {
            Some(database) => Ok(keys::all(&database).await?),
            None => Ok(Shared::default()),
        }
    };
    list(deployment, LastUses::new(), shared.await)
}

/// `recent` is what a running gateway knows.
fn list(deployment: &Deployment, recent: LastUses, shared: Result<Shared>) -> Result<Value> {
    let (mut file, mut uses) = (deployment.keys()?, saved_last_uses(deployment));
    uses.extend(recent);
    if let Ok((keys, shared_uses)) = &shared {
        file.merge(keys);
        for (id, used) in shared_uses {
            let last = uses.entry(id.clone()).or_insert(*used);
            *last = Timestamp::max(*last, *used);
        }
    }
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
    let keys: Vec<_> = file.keys.iter().map(listed).collect();
    Ok(match shared {
        Ok(_) => json!({ "keys": keys }),
        Err(error) => {
            json!({ "keys": keys, "warning": format!("these are the keys as this gateway last knew them, since {error}") })
        }
    })
}

pub(crate) fn save_last_uses(deployment: &Deployment, recent: LastUses) {
    let mut uses = saved_last_uses(deployment);
    if recent.iter().all(|(id, used)| uses.get(id) == Some(used)) {
        return;
    }
    uses.extend(recent);
    let uses = json!(uses).to_string();
    if let Err(error) = files::replace(&last_uses_path(deployment), uses.as_bytes(), 0o600) {
        tracing::warn!(%error, "the keys' last uses cannot be saved");
    }
}

/// They are a convenience, and the ledger is the record, so a lost file is no error.
fn saved_last_uses(deployment: &Deployment) -> LastUses {
    let saved = std::fs::read(last_uses_path(deployment)).unwrap_or_default();
    serde_json::from_slice(&saved).unwrap_or_default()
}

fn last_uses_path(deployment: &Deployment) -> PathBuf {
    deployment.secrets().join("last-use.json")
}
