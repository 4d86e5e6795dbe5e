//! One source's peers: a single one, or one for each tenant up to `max_children`.

use std::{
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

use super::{
    Pins,
    link::{Dialer, Offer},
    peer::Peer,
};
use crate::policy::{Problem, Source, Tool};

/// How long `tools/list` waits for a source: at its first start, and once it is known to be down.
const FIRST_LISTING: Duration = Duration::from_secs(10);
const LATER_LISTING: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    dialer: Arc<Dialer>,
    tools: Arc<[Arc<Tool>]>,
    places: Arc<Semaphore>,
    /// By tenant, or under "" for all, each with its last use.
    peers: Mutex<HashMap<String, (Arc<Peer>, Instant)>>,
}

impl Pool {
    pub fn new(
        source: Arc<Source>,
        tools: Arc<[Arc<Tool>]>,
        home: &Path,
        pins: Arc<Pins>,
    ) -> Result<Self, Problem> {
        let places = Arc::new(Semaphore::new(source.max_concurrent));
        Ok(Self {
            dialer: Arc::new(Dialer::new(source, home, pins)?),
            tools,
            places,
            peers: Mutex::default(),
        })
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

    pub async fn place(&self) -> Option<OwnedSemaphorePermit> {
        self.places.clone().acquire_owned().await.ok()
    }

    pub async fn offer(&self, tenant: Option<&str>) -> Option<Arc<Offer>> {
        let peer = timeout(FIRST_LISTING, self.peer(tenant)).await.ok()?;
        if peer.offer().is_none() {
            let _ =
                timeout(FIRST_LISTING.saturating_sub(peer.age()).max(LATER_LISTING), peer.ready())
                    .await;
        }
        peer.offer()
    }

    pub fn tend(&self) {
        self.peers.lock().values().for_each(|(peer, _)| peer.tend());
    }

    pub fn is_up(&self) -> bool {
        self.peers.lock().values().all(|(peer, _)| !peer.is_down())
    }

    pub async fn close(&self) {
        self.places.close();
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
        let peer = Arc::new(Peer::new(self.dialer.clone(), self.tools.clone(), tenant));
        peers.insert(name.into(), (peer.clone(), now));
        Some(peer)
    }
}
