//! One source's peers: a single one, or one for each tenant up to `max_children`.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    link::Dialer,
    offers::{Menu, Shown},
    peer::{FIRST_LISTING, Peer},
    places::Places,
};
use crate::policy::Source;

/// For how long after its last use a tenant's peer that is down is tried again, and reported.
/// The tenant may have left, or been mistyped.
const STILL_WANTED: Duration = Duration::from_hours(1);

/// It lasts through the reloads that leave its source's settings as they are.
pub(super) struct Pool {
    dialer: Arc<Dialer>,
    pub places: Arc<Places>,
    /// By tenant, or under "" for all, each with its last use.
    peers: Mutex<HashMap<String, (Arc<Peer>, Instant)>>,
    /// Those that have joined it, and not left.
    policies: AtomicUsize,
}

impl Pool {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        let places = Places::new(dialer.source.max_concurrent);
        Self { dialer, places, peers: Mutex::default(), policies: AtomicUsize::default() }
    }

    pub fn source(&self) -> &Source {
        &self.dialer.source
    }

    /// Waits while there are `max_children` peers and all of them are in use.
    pub async fn peer(&self, tenant: Option<&str>) -> Arc<Peer> {
        let tenant = tenant.filter(|_| self.source().per_tenant);
        loop {
            if let Some(peer) = self.try_peer(tenant) {
                return peer;
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn offer(&self, menu: &Arc<Menu>, tenant: Option<&str>) -> Option<Arc<Shown>> {
        timeout(FIRST_LISTING, self.peer(tenant)).await.ok()?.offer(menu).await
    }

    pub fn tend(&self, menu: &Arc<Menu>, now: Instant) {
        self.places.tend(now);
        self.peers.lock().retain(|_, (peer, used)| {
            let is_unwanted = *used + STILL_WANTED < now && Arc::strong_count(peer) == 1;
            let is_gone = self.source().per_tenant && is_unwanted && peer.is_down();
            if is_gone {
                peer.retire()
            } else {
                peer.tend(menu)
            }
            !is_gone
        });
    }

    pub fn is_up(&self) -> bool {
        self.peers.lock().values().all(|(peer, _)| !peer.is_down())
    }

    pub fn join(&self) {
        self.policies.fetch_add(1, SeqCst);
    }

    /// The last to leave ends every session and child.
    pub async fn leave(&self) {
        if self.policies.fetch_sub(1, SeqCst) > 1 {
            return;
        }
        let peers = std::mem::take(&mut *self.peers.lock());
        peers.values().for_each(|(peer, _)| peer.retire());
        self.dialer.close().await;
    }

    fn try_peer(&self, tenant: Option<&str>) -> Option<Arc<Peer>> {
        let (mut peers, now) = (self.peers.lock(), Instant::now());
        let name = tenant.unwrap_or_default();
        if let Some((peer, used)) = peers.get_mut(name) {
            *used = now;
            return Some(peer.clone());
        }
        if peers.len() >= self.source().max_children {
            // Whoever uses a peer holds it, and gets it only under this lock.
            let idle = peers.iter().filter(|(_, (peer, _))| Arc::strong_count(peer) == 1);
            let oldest = idle.min_by_key(|(_, (_, used))| *used)?.0.clone();
            peers.remove(&oldest)?.0.retire();
        }
        let peer = Arc::new(Peer::new(self.dialer.clone(), tenant));
        peers.insert(name.into(), (peer.clone(), now));
        Some(peer)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{policy::Policy, sources::Sources};

    #[tokio::test]
    async fn only_a_tenant_that_stays_away_stops_counting_as_an_outage() {
        for (path, is_up_later) in [("{tenant}.db", true), ("all.db", false)] {
            let text = format!("[sources.db]\nkind = 'sqlite'\npath = '{path}'");
            let policy = Policy::parse(&text, Path::new("exeat.toml")).unwrap();
            let sources = Sources::new(&policy, Path::new("/nonexistent")).ok().unwrap();
            let (pool, menu) = &sources.pools["db"];
            assert!(pool.peer(Some("north")).await.ready(menu).await.is_err());
            pool.tend(menu, Instant::now() + STILL_WANTED / 2);
            assert!(!pool.is_up());
            pool.tend(menu, Instant::now() + STILL_WANTED * 2);
            assert_eq!(pool.is_up(), is_up_later);
        }
    }
}
