//! What every request shares.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::SetOnce;
use tokio_util::task::TaskTracker;

use crate::{
    admit::{Approvals, Limits},
    edge::InFlight,
    identity::{Issuer, Keyring},
    metrics::Metrics,
    policy::Policy,
    release::Recorder,
    sources::Sources,
};

/// The gateway that new requests go to.
pub(crate) struct Live(RwLock<Arc<Gateway>>);

pub(crate) struct Gateway {
    pub policy: Policy,
    pub keyring: Keyring,
    pub issuer: Option<Issuer>,
    /// What checks the tokens that the gateway signs.
    pub key_set: serde_json::Value,
    pub approvals: Approvals,
    pub limits: Limits,
    pub sources: Sources,
    pub recorder: Recorder,
    pub metrics: Arc<Metrics>,
    pub pseudonym_key: [u8; 32],
    /// Set once the start is on record. Requests wait for it.
    pub opened: SetOnce<()>,
    pub in_flight: InFlight,
    /// Each request runs as one of these, so that it ends on record even if its client hangs up.
    pub tasks: TaskTracker,
}

impl Live {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self(RwLock::new(gateway))
    }

    pub fn current(&self) -> Arc<Gateway> {
        self.0.read().clone()
    }
}
