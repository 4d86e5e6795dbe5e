//! Commands that write entries. They go through the running gateway's Unix socket, or open the
//! ledger themselves when no gateway runs.

mod keys;
mod socket;

use std::time::{Duration, Instant};

use exeat_ledger::{Detail, Draft, Entry, Kind, Ledger};
use serde::{Deserialize, Serialize};

pub(crate) use self::{keys::Keys, socket::Socket};
use crate::{
    anchor::{Guarded, OpenError},
    deployment::Deployment,
    error::{Error, Result},
    identity::Grant,
};

/// Long enough for a gateway that is starting or stopping, or for other commands, to finish.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    Mint(Grant),
    Revoke(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Done {
    pub id: String,
    /// A new key's text.
    pub key: Option<String>,
}

pub(crate) async fn carry_out(deployment: &Deployment, order: &Order) -> Result<Done> {
    let started = Instant::now();
    loop {
        if let Some(done) = socket::send(deployment, order).await? {
            return Ok(done);
        }
        match Guarded::open(deployment) {
            Ok((guarded, _)) => {
                let done =
                    Keys::new(deployment, guarded.ledger.clone(), None)?.carry_out(order).await;
                return guarded.close().and(done);
            }
            Err(OpenError::Busy(_)) if started.elapsed() < PATIENCE => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            Err(OpenError::Busy(error) | OpenError::Other(error)) => return Err(error),
        }
    }
}

/// Writes an administration entry, and waits until it is on disk.
pub(crate) async fn record(
    ledger: &Ledger,
    kind: Kind,
    entry: &Entry<'_>,
    detail: &Detail<'_>,
) -> Result<()> {
    let action = format!("record the {kind} entry");
    let draft = Draft::new(kind, entry, detail).map_err(Error::cannot(&action))?;
    ledger.append(draft).await.map(drop).map_err(Error::cannot(&action))
}
