//! Collects witnesses' cosignatures, off the call path.

use std::sync::Arc;

use exeat_ledger::Ledger;

use crate::{deployment::Deployment, error::Result, metrics::Metrics, policy::Policy};

pub(crate) struct Witnesses {}

impl Witnesses {
    pub fn start(
        _deployment: &Deployment,
        _policy: &Policy,
        _ledger: &Arc<Ledger>,
        _metrics: &Arc<Metrics>,
    ) -> Result<Self> {
        Ok(Self {})
    }

    /// Once the ledger is closed: one last, brief try for its final checkpoint.
    pub async fn finish(self) {}
}
