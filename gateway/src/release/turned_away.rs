//! Counts requests that get no entry of their own, so that a flood costs one entry an interval.

use std::collections::BTreeMap;

use exeat_ledger::{Detail, Draft, Entry, Kind, Reason};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use crate::identity::Key;

/// Keeps an entry far below the ledger's limit, however many keys there are.
const COUNTS_AN_ENTRY: usize = 10_000;

#[derive(Default)]
pub(crate) struct Tally(Mutex<Option<Interval>>);

struct Interval {
    since: Timestamp,
    /// By reason and key id. Both come from closed sets.
    counts: BTreeMap<(Reason, Option<String>), u64>,
}

#[derive(Serialize)]
struct Count {
    reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<String>,
    count: u64,
}

impl Tally {
    pub fn add(&self, reason: Reason, key: Option<&Key>) {
        let mut interval = self.0.lock();
        let interval = interval
            .get_or_insert_with(|| Interval { since: Timestamp::now(), counts: BTreeMap::new() });
        *interval.counts.entry((reason, key.map(|key| key.id.clone()))).or_default() += 1;
    }

    pub fn take(&self) -> Vec<Draft> {
        let Some(Interval { since, counts }) = self.0.lock().take() else { return Vec::new() };
        let counts: Vec<_> = counts
            .into_iter()
            .map(|((reason, key_id), count)| Count { reason, key_id, count })
            .collect();
        let draft = |counts| {
            let entry = Entry {
                data: Some(json!({ "since": since, "counts": counts })),
                ..Entry::default()
            };
            Draft::new(Kind::TurnedAway, &entry, &Detail::default()).ok()
        };
        counts.chunks(COUNTS_AN_ENTRY).filter_map(draft).collect()
    }
}
