//! Requests that were turned away before they became calls. One entry counts many of them.

use serde_json::Value;

use crate::{failure::Failure, output::Answer, row::Row, search::Selection, words};

#[derive(Default)]
pub struct Door {
    pub selected: u64,
    /// They have no tenant, agent, user or tool to be selected by.
    unattributed: u64,
}

/// The reason, key and number of each of the row's counts.
pub fn counts(row: &Row) -> impl Iterator<Item = (&str, Option<&str>, u64)> {
    row.turned_away().map(|count| {
        let text = |key| count.get(key).and_then(Value::as_str);
        let number = count.get("count").and_then(Value::as_u64).unwrap_or(0);
        (text("reason").unwrap_or_default(), text("key_id"), number)
    })
}

impl Door {
    /// The reason and number of each of the row's counts that is surely selected.
    pub fn see<'r>(&mut self, row: &'r Row, selection: &Selection) -> Vec<(&'r str, u64)> {
        let mut found = Vec::new();
        if row.time.is_some_and(|time| !selection.period.contains(time)) {
            return found;
        }
        for (reason, key_id, number) in counts(row) {
            if !selection.allows_key(key_id) {
                continue;
            }
            if selection.needs_a_call() {
                self.unattributed = self.unattributed.saturating_add(number);
            } else {
                self.selected = self.selected.saturating_add(number);
                found.push((reason, number));
            }
        }
        found
    }

    pub fn report(&self, answer: &mut Answer) -> Result<(), Failure> {
        if self.unattributed == 0 {
            return Ok(());
        }
        let requests = words::count(self.unattributed, "request", "requests");
        let why = "turned away at the door, where no tenant, agent, user or tool is recorded";
        answer.say("Cannot say", &format!("{requests}: {why}"))
    }
}
