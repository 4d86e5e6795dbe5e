//! `exeat ledger`: the work, whether the running gateway does it or the command itself.

mod signing;

use std::{sync::Arc, time::Duration};

use exeat_ledger::{Summary, Unrecorded};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::post_or;
use crate::{
    anchor::Guarded,
    deployment::Deployment,
    error::{Error, Result},
    policy::Retention,
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Task {
    RotateKey,
    Mark { tenant: Option<String> },
}

/// What to tell the person who asked.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub text: String,
    /// For stderr, where a script wants `text` alone.
    pub aside: Option<String>,
}

/// Looks after an open ledger. Its work blocks, and takes as long as the ledger is large.
pub(crate) struct Steward {
    deployment: Deployment,
    guarded: Arc<Guarded>,
    retention: Retention,
    runtime: Handle,
    stopping: CancellationToken,
    /// Held from looking at the ledger's state to signing what depends on it.
    signing: Mutex<()>,
}

pub(crate) async fn carry_out(deployment: &Deployment, task: Task) -> Result<Answer> {
    let body = json!(task);
    let alone = async |guarded| {
        let retention = Retention::default();
        Steward::new(deployment, guarded, retention, CancellationToken::new()).carry_out(task).await
    };
    let answer = post_or(deployment, ("/v1/ledger", &body), Duration::MAX, alone).await?;
    serde_json::from_value(answer).map_err(Error::cannot("understand the running gateway"))
}

impl Steward {
    pub fn new(
        deployment: &Deployment,
        guarded: Arc<Guarded>,
        retention: Retention,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        let (deployment, runtime, signing) =
            (deployment.clone(), Handle::current(), Mutex::new(()));
        Arc::new(Self { deployment, guarded, retention, runtime, stopping, signing })
    }

    pub(super) async fn carry_out(self: &Arc<Self>, task: Task) -> Result<Value> {
        let answer = self.work(|steward| match task {
            Task::RotateKey => steward.rotate_key(),
            Task::Mark { tenant } => steward.mark(tenant.as_deref()),
        });
        answer.await.map(|answer| json!(answer))
    }

    async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let steward = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&steward)).await;
        done.map_err(Error::cannot("carry out the request")).flatten()
    }

    fn summary(&self) -> Result<Summary> {
        self.wait_for(self.guarded.ledger.summary())
    }

    fn wait_for<T>(&self, writer: impl Future<Output = Result<T, Unrecorded>>) -> Result<T> {
        self.runtime.block_on(writer).map_err(|error| Error::new(error.to_string()))
    }
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}
