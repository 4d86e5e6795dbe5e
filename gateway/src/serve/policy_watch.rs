//! `serve --watch`: reloads when the policy or the TLS files have changed.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use exeat_base::Deployment;
use exeat_policy::Policy;
use tokio::{task::block_in_place, time::sleep};

use crate::admin::Reloads;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A policy can be rejected for a passing reason, such as a secret that is mounted after it.
const RETRY_AFTER: Duration = Duration::from_mins(1);

pub(crate) struct PolicyWatch {
    deployment: Deployment,
    /// The files, as they were just before the last reload read them.
    seen: Vec<(PathBuf, Stamp)>,
}

/// The inode, length and time of the file that a path leads to, if it leads to any.
type Stamp = Option<(u64, u64, SystemTime)>;

impl PolicyWatch {
    pub fn new(deployment: &Deployment) -> Self {
        let mut seen = vec![(deployment.policy.clone(), stamp(&deployment.policy))];
        let tls = Policy::load(deployment).ok().and_then(|policy| policy.server.tls);
        for (chain, key) in tls.iter().filter_map(|tls| tls.paths(&deployment.home).ok()) {
            seen.extend([chain, key].map(|path| (path.clone(), stamp(&path))));
        }
        Self { deployment: deployment.clone(), seen }
    }

    pub async fn run(mut self, reloads: Reloads) {
        let (mut last_look, mut rejected_at) = (Vec::new(), None);
        loop {
            sleep(LOOK_EVERY).await;
            let now = Vec::from_iter(self.seen.iter().map(|(it, _)| (it.clone(), stamp(it))));
            let is_due = rejected_at.is_some_and(|time: Instant| time.elapsed() >= RETRY_AFTER);
            // A file that differs from the last look may be half written.
            if now == last_look && (now != self.seen || is_due) {
                self = block_in_place(|| Self::new(&self.deployment));
                rejected_at = reloads.ask().await.is_err().then(Instant::now);
            }
            last_look = now;
        }
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.len(), file.modified().ok()?))
}
