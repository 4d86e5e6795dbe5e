//! Pairs each write's `intent` with its `call`, to find those with no known outcome.

use std::{collections::BTreeMap, mem};

use serde_json::{Value, json};

use crate::row::{Row, State};

pub const COLUMNS: &[&str] = &["seq", "time", "tenant", "agent", "user", "tool", "what_is_known"];
/// Far more than a gateway has under way at once.
const MAX_OPEN: usize = 20_000;

/// By ledger.
#[derive(Default)]
pub struct Writes(BTreeMap<usize, UnderWay>);

#[derive(Default)]
struct UnderWay {
    open: BTreeMap<u64, Vec<Value>>,
    last_pruned: Option<u64>,
}

impl Writes {
    /// The writes that this row shows to have no known outcome: its source if it has one, and `COLUMNS`.
    pub fn see(&mut self, row: &Row, selected: bool) -> Vec<Vec<Value>> {
        self.0.entry(row.ledger).or_default().see(row, selected)
    }

    pub fn finish(self) -> Vec<Vec<Value>> {
        self.0.into_values().flat_map(UnderWay::finish).collect()
    }
}

impl UnderWay {
    fn see(&mut self, row: &Row, selected: bool) -> Vec<Vec<Value>> {
        if row.state == State::Pruned {
            self.last_pruned = Some(row.seq);
        }
        // Such a write never started.
        row.undelivered().for_each(|lost| self.open.retain(|seq, _| !lost.contains(seq)));
        match row.text("kind") {
            Some("intent") if selected && row.text_in("data", "effect") != Some("read") => {
                self.open.insert(row.seq, cells(row, row.seq));
                let oldest = (self.open.len() > MAX_OPEN).then(|| self.open.pop_first());
                self.explain(oldest.flatten(), "too many others began before it ended to follow it")
            }
            Some("call") => {
                let Some(intent) = row.number("intent") else { return Vec::new() };
                let begun = self.open.remove(&intent);
                let known = match row.text("reason") {
                    Some("outcome_unknown") => "it was sent, but no usable answer came",
                    Some("internal") if begun.is_some() => "the gateway failed while it ran",
                    _ => return Vec::new(),
                };
                let write = begun.or_else(|| selected.then(|| cells(row, intent)));
                let known = json!(format!("{known} (entry {})", row.seq));
                write.map(|cells| [cells, vec![known]].concat()).into_iter().collect()
            }
            Some("start") => {
                let open = mem::take(&mut self.open);
                self.explain(open, "the gateway went down before it recorded an ending")
            }
            _ => Vec::new(),
        }
    }

    fn finish(mut self) -> Vec<Vec<Value>> {
        let open = mem::take(&mut self.open);
        self.explain(open, "no ending is recorded yet; it may still be running")
    }

    fn explain(
        &self,
        writes: impl IntoIterator<Item = (u64, Vec<Value>)>,
        known: &str,
    ) -> Vec<Vec<Value>> {
        let explain = |(seq, mut cells): (u64, Vec<Value>)| {
            let pruned = self.last_pruned > Some(seq);
            cells.push(json!(if pruned { "its ending may have been pruned" } else { known }));
            cells
        };
        writes.into_iter().map(explain).collect()
    }
}

fn cells(row: &Row, seq: u64) -> Vec<Value> {
    let names = ["tenant", "agent", "user", "tool"].map(|key| json!(row.name(key)));
    let source = row.source().map(Value::from);
    source.into_iter().chain([json!(seq), json!(row.time)]).chain(names).collect()
}
