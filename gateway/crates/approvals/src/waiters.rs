//! The calls that are held until a person decides. One look at the store serves them all.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use exeat_base::Result;
use exeat_core::{Ticket, approval::State};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::requests::Requests;

/// A request's id, and which of the calls for it this one is.
type Turn = (String, u64);

/// For each held call, whether it may go on, once its wait has ended.
#[derive(Default)]
pub struct Waiters(Mutex<HashMap<Turn, Weak<SetOnce<bool>>>>);

impl Waiters {
    /// Returns `true` once the request is decided, or `false` once it has gone in another way.
    ///
    /// A call that repeats a held one takes its place, at any gateway, and the earlier one gets
    /// `false`. Its client may have given up on it, and would never see the answer.
    pub async fn is_decided(&self, ticket: &Ticket) -> bool {
        let outcome = Arc::new(SetOnce::new());
        self.0.lock().insert((ticket.id.clone(), ticket.turn), Arc::downgrade(&outcome));
        *outcome.wait().await
    }

    /// Wakes the calls whose requests no longer wait, or no longer for them.
    pub async fn look(&self, requests: &dyn Requests) -> Result<()> {
        let held = {
            let mut all = self.0.lock();
            all.retain(|_, outcome| outcome.strong_count() > 0);
            Vec::from_iter(all.keys().cloned())
        };
        if held.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(BTreeSet::from_iter(held.iter().map(|(id, _)| id.clone())));
        let standings = requests.standings(&ids).await?.into_iter();
        let states: HashMap<_, _> = standings.map(|it| ((it.id, it.turn), it.state)).collect();
        for turn in held.iter().filter(|turn| states.get(*turn) != Some(&State::Pending)) {
            if let Some(outcome) = self.0.lock().remove(turn).as_ref().and_then(Weak::upgrade) {
                let _ = outcome.set(states.contains_key(turn));
            }
        }
        Ok(())
    }
}
