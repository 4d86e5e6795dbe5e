//! Counts by group, in bounded memory.

use std::{borrow::Borrow, cmp::Reverse, hash::Hash};

use jiff::Timestamp;
use serde::Serialize;

pub use super::groups::Group;
use super::groups::Groups;
use crate::{Row, Sentence, Topic};

/// Agents choose some of the text that is grouped by, so there could be a group for every call.
const MAX_BYTES: usize = 16 << 20;
const BYTES_A_GROUP: usize = 256;

#[derive(Default)]
pub struct Tally {
    groups: Groups<Count>,
    bytes: usize,
    pub left_out: u64,
    order: Order,
}

#[derive(Default)]
enum Order {
    #[default]
    LargestFirst,
    Name,
    Time,
}

#[derive(Default, Serialize)]
pub struct Count {
    pub all: u64,
    pub released: u64,
    pub refused: u64,
    pub failed: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
}

impl Tally {
    /// Lists its groups in the order of their names, and not the largest first.
    pub fn by_name() -> Self {
        Self { order: Order::Name, ..Self::default() }
    }

    /// Lists its groups in the order in which they began.
    pub fn by_time() -> Self {
        Self { order: Order::Time, ..Self::default() }
    }

    pub fn add<S: Borrow<str> + Hash>(&mut self, names: &[Option<S>], row: &Row, times: u64) {
        if let Some(count) = self.groups.get_mut(names) {
            return count.add(row, times);
        }
        let lengths = names.iter().flatten().map(|name| name.borrow().len());
        let bytes = BYTES_A_GROUP + lengths.sum::<usize>();
        // Once one is left out all new ones are, so that every count that is shown is whole.
        if self.left_out > 0 || self.bytes + bytes > MAX_BYTES {
            self.left_out = self.left_out.saturating_add(times);
            return;
        }
        self.bytes += bytes;
        self.groups.of(names).add(row, times);
    }

    pub fn groups(&self) -> Vec<(&Group, &Count)> {
        let mut groups = self.groups.sorted();
        match self.order {
            Order::LargestFirst => groups.sort_by_key(|(_, count)| Reverse(count.all)),
            Order::Name => {}
            Order::Time => groups.sort_by_key(|(_, count)| count.first),
        }
        groups
    }

    pub fn warning(&self) -> Option<Sentence> {
        let left_out = Some(self.left_out).filter(|&left_out| left_out > 0)?;
        let warning = format!(
            "there are too many groups, so the table leaves out {left_out} of what it counts; ask \
             about a shorter period"
        );
        Some((Topic::Warning, warning))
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
}
