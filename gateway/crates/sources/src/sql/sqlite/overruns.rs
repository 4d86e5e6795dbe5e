//! Stops a query whose call has ended, and keeps one that runs on from holding up other callers.
//!
//! SQLite can be interrupted between rows, and one row's expressions can take minutes. So such a
//! query gives its slot up at once, and its caller alone waits for it.

use std::{collections::BTreeSet, sync::Arc};

use exeat_policy::Owner;
use parking_lot::Mutex;
use rusqlite::InterruptHandle;
use tokio_util::sync::CancellationToken;

use crate::connection_pool::{ConnectionSlot, DatabasePool};

/// Once this many of a tenant's users have such a query, all its users wait.
const MAX_USERS: usize = 3;

/// The queries that may have outlived their calls.
#[derive(Default)]
pub(in crate::sql) struct Overruns(Mutex<Vec<(Owner, Arc<Query>)>>);

/// What a call shares with the thread that runs its query.
pub(super) struct Query {
    /// This is `None` once the call or the query has ended.
    pub held: Mutex<Option<Held>>,
    pub ended: CancellationToken,
}

pub(super) struct Held {
    pub slot: ConnectionSlot,
    pub interrupt: Option<InterruptHandle>,
}

/// Dropping it abandons the query, if that has not ended.
pub(super) struct Awaited<'a> {
    pub query: Arc<Query>,
    caller: &'a Owner,
    overruns: &'a Overruns,
}

impl Overruns {
    /// Waits for a slot, and for the caller's earlier queries.
    pub(super) async fn begin<'a, C: Send + 'static>(
        &'a self,
        caller: &'a Owner,
        pool: &DatabasePool<C>,
    ) -> Awaited<'a> {
        let slot = loop {
            let slot = pool.slot().await;
            let Some(earlier) = self.one_of(caller) else { break slot };
            drop(slot);
            earlier.ended.cancelled().await;
        };
        let held = Mutex::new(Some(Held { slot, interrupt: None }));
        let query = Arc::new(Query { held, ended: CancellationToken::new() });
        Awaited { query, caller, overruns: self }
    }

    fn one_of(&self, caller: &Owner) -> Option<Arc<Query>> {
        let mut all = self.0.lock();
        all.retain(|(_, query)| !query.ended.is_cancelled());
        let tenants = || all.iter().filter(|(whose, _)| whose.tenant == caller.tenant);
        let is_crowded =
            BTreeSet::from_iter(tenants().map(|(whose, _)| &whose.user)).len() >= MAX_USERS;
        tenants().find(|(whose, _)| is_crowded || whose == caller).map(|(_, query)| query.clone())
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        let Some(held) = self.query.held.lock().take() else { return };
        held.interrupt.iter().for_each(InterruptHandle::interrupt);
        self.overruns.0.lock().push((self.caller.clone(), self.query.clone()));
    }
}
