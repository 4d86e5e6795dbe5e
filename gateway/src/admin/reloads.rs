//! Asking the running gateway to load its policy again, and learning what came of it.

use exeat_base::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

/// A policy that has come into force.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Loaded {
    /// The entry that records it.
    pub seq: u64,
    /// Its hash.
    pub policy: String,
}

#[derive(Clone)]
pub(crate) struct Reloads(mpsc::UnboundedSender<oneshot::Sender<Result<Loaded>>>);

/// Each request is where to send the outcome of a reload that began after it was made.
pub(crate) type ReloadRequests = mpsc::UnboundedReceiver<oneshot::Sender<Result<Loaded>>>;

impl Reloads {
    pub fn new() -> (Self, ReloadRequests) {
        let (sender, requests) = mpsc::unbounded_channel();
        (Self(sender), requests)
    }

    /// The reload takes place whether or not its outcome is waited for.
    pub fn ask(&self) -> impl Future<Output = Result<Loaded>> + use<> {
        let (asker, outcome) = oneshot::channel();
        let _ = self.0.send(asker);
        async { outcome.await.unwrap_or_else(|_| Err(Error::new("the gateway is stopping"))) }
    }
}
