//! Commands that write entries. They go through the running gateway's Unix socket, or open the
//! ledger themselves when no gateway runs.

pub(crate) mod accounts;
mod api;
pub(crate) mod approvals;
mod attribution;
mod keys;
pub(crate) mod ledger;
mod reloads;
mod socket;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_base::{Deployment, Error, Result};
use exeat_ledger::{Detail, Draft, Entry, Kind, Ledger};
use exeat_policy::Grant;
use serde_json::{Value, json};

use self::attribution::Authored;
pub(crate) use self::{
    api::{Admin, RELOAD_PATH, Reload},
    attribution::Author,
    keys::{Keys, Listed, Listing, list_keys, list_offline, stored_keys},
    reloads::{Loaded, ReloadRequests, Reloads},
    socket::{Socket, send},
};
use crate::{
    counts::Tenants,
    guard::{GuardedLedger, OpenError},
    identity::Selector,
};

/// Long enough for a gateway that is starting or stopping, or for other commands, to finish.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) enum Order {
    Mint(Grant),
    Revoke(Selector),
}

/// Mints or revokes, through the running gateway if there is one, and returns the API's answer.
pub(crate) async fn carry_out(
    deployment: &Deployment,
    order: &Order,
    author: Author,
) -> Result<Value> {
    let author = author.or_login();
    let who = author.clone().of_this_process()?;
    let (path, body) = match order {
        Order::Mint(grant) => ("/v1/keys", json!(Authored { request: grant, author })),
        Order::Revoke(selector) => {
            ("/v1/keys/revoke", json!(Authored { request: selector, author }))
        }
    };
    let alone = async |guarded: Arc<GuardedLedger>| {
        if let Order::Mint(Grant { tenant: Some(tenant), .. }) = order {
            Tenants::check_offline(deployment, &guarded, tenant)?;
        }
        Keys::offline(deployment, guarded, order).await?.carry_out(order, &who).await
    };
    post_or(deployment, path, &body, alone).await
}

/// Posts to the running gateway, or else works `alone`.
async fn post_or(
    deployment: &Deployment,
    path: &str,
    body: &Value,
    alone: impl AsyncFnOnce(Arc<GuardedLedger>) -> Result<Value>,
) -> Result<Value> {
    let started = Instant::now();
    loop {
        if let Some(done) = send(deployment, path, Some(body)).await? {
            return Ok(done);
        }
        GuardedLedger::check_user(deployment)?;
        match GuardedLedger::open(deployment) {
            Ok((guarded, _)) => {
                let guarded = Arc::new(guarded);
                let done = alone(guarded.clone()).await;
                return guarded.close().and(done);
            }
            Err(OpenError::Busy(_)) if started.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            Err(OpenError::Busy(error) | OpenError::Other(error)) => return Err(error),
        }
    }
}

/// Writes an administration entry, waits until it is on disk, and returns its `seq`.
pub(crate) async fn record(
    ledger: &Ledger,
    kind: Kind,
    entry: &Entry<'_>,
    detail: &Detail<'_>,
) -> Result<u64> {
    let action = format!("record the {kind} entry");
    let draft = Draft::new(kind, entry, detail).map_err(Error::cannot(&action))?;
    ledger.append(draft).await.map(|receipt| receipt.seq()).map_err(Error::cannot(&action))
}
