//! Counts by group, in bounded memory.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{failure::Failure, output::Answer, row::Row};

/// Agents choose some of the text that is grouped by, so there could be a group for every call.
const MAX_BYTES: usize = 16 << 20;
const BYTES_A_GROUP: usize = 256;

pub type Group = Vec<Option<String>>;

#[derive(Default)]
pub struct Tally {
    groups: BTreeMap<Group, Count>,
    bytes: usize,
    pub left_out: u64,
}

#[derive(Default)]
pub struct Count {
    pub all: u64,
    pub released: u64,
    pub refused: u64,
    pub failed: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
}

impl Tally {
    pub fn add(&mut self, group: Group, row: &Row, times: u64) {
        if !self.groups.contains_key(&group) {
            let bytes = BYTES_A_GROUP + group.iter().flatten().map(String::len).sum::<usize>();
            // Once one is left out all new ones are, so that every count that is shown is whole.
            if self.left_out > 0 || self.bytes + bytes > MAX_BYTES {
                self.left_out = self.left_out.saturating_add(times);
                return;
            }
            self.bytes += bytes;
        }
        self.groups.entry(group).or_default().add(row, times);
    }

    /// Otherwise in the order of their names.
    pub fn groups(&self, largest_first: bool) -> Vec<(&Group, &Count)> {
        let mut groups: Vec<_> = self.groups.iter().collect();
        if largest_first {
            groups.sort_by_key(|(_, count)| Reverse(count.all));
        }
        groups
    }

    /// Each group, then its number, first time and last time.
    pub fn print(&self, answer: &mut Answer) -> Result<(), Failure> {
        self.print_with(answer, true, |count| vec![count.all])
    }

    pub fn print_with(
        &self,
        answer: &mut Answer,
        largest_first: bool,
        numbers: impl Fn(&Count) -> Vec<u64>,
    ) -> Result<(), Failure> {
        for (group, count) in self.groups(largest_first) {
            let (names, numbers) = (group.iter().map(|name| json!(name)), numbers(count));
            let times = [json!(count.first), json!(count.last)];
            answer.row(names.chain(numbers.into_iter().map(Value::from)).chain(times))?;
        }
        if self.left_out > 0 {
            let warning = format!(
                "there are too many groups, so the table leaves out {} of what it counts; ask \
                 about a shorter period",
                self.left_out
            );
            answer.say("Warning", &warning)?;
        }
        Ok(())
    }
}

impl Count {
    pub fn add(&mut self, row: &Row, times: u64) {
        self.all = self.all.saturating_add(times);
        match row.text("outcome") {
            Some("released") => self.released += 1,
            Some("refused") => self.refused += 1,
            Some("failed") => self.failed += 1,
            _ => {}
        }
        self.first = self.first.into_iter().chain(row.time).min();
        self.last = self.last.max(row.time);
    }

    pub fn outcomes(&self) -> String {
        format!("{} released, {} refused, {} failed", self.released, self.refused, self.failed)
    }
}
