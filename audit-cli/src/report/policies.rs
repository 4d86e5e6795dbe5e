//! The policies that were in force, and how each differs from the one before.

use std::collections::{BTreeMap, HashMap};

use super::{
    cover::Cover,
    table::{Cell, Table},
    text::shown,
};
use crate::{
    questions::policy::{History, Loaded, differences, extent},
    row::Row,
    words::as_argument,
};

const HEADINGS: &[&str] = &["Change", "Line", "Section", "Text"];
const MAX_LISTED: usize = 30;

#[derive(Default)]
pub struct Policies {
    /// By ledger.
    histories: BTreeMap<usize, History>,
    /// The one that the period began with, by ledger.
    pub inherited: BTreeMap<usize, String>,
    /// The ledger that first made each change, from one hash to another.
    made: HashMap<(String, String), usize>,
    pub listed: Vec<Policy>,
    pub left_out: u64,
    /// A ledger's first policy is no change.
    pub changes: u64,
}

pub struct Policy {
    pub name: String,
    pub change: String,
    pub lines: Option<Table>,
}

impl Policies {
    pub fn see(&mut self, row: &Row, cover: &Cover) {
        let history = self.histories.entry(row.ledger).or_default();
        let is_new = history.see(row);
        let History { before, current } = history;
        let Some(current) = current.as_ref().filter(|_| is_new) else { return };
        if !cover.has_time(row) {
            if row.time < cover.period.first() && self.listed.is_empty() {
                self.inherited.insert(row.ledger, name(current, row));
            }
            return;
        }
        let change = before.as_ref().map(|before| (before.hash.clone(), current.hash.clone()));
        let is_repeat =
            change.is_some_and(|it| *self.made.entry(it).or_insert(row.ledger) != row.ledger);
        self.changes += u64::from(before.is_some() && !is_repeat);
        if self.listed.len() == MAX_LISTED {
            self.left_out += 1;
            return;
        }
        let (change, lines) = match before.as_ref().map(|before| (&before.text, &current.text)) {
            None => ("It is this ledger's first policy".into(), None),
            _ if is_repeat => ("It is the same change as on another gateway, above".into(), None),
            _ if !cover.is_whole() => {
                ("Its text is left out, since a policy can name other tenants".into(), None)
            }
            Some((Some((_, old)), Some((_, new)))) => compare(row, old, new),
            Some(_) => ("What changed cannot be said, since one of the texts is gone".into(), None),
        };
        self.listed.push(Policy { name: name(current, row), change, lines });
    }
}

fn name(policy: &Loaded, row: &Row) -> String {
    let place = row.source().map(|source| format!(" on {source}")).unwrap_or_default();
    shown(&format!("{:.12}, loaded{place} in {}", policy.hash, policy.since))
}

fn compare(row: &Row, old: &str, new: &str) -> (String, Option<Table>) {
    let (seq, gateway) =
        (row.seq, row.text("gateway").map(|it| format!(" --gateway {}", as_argument(it))));
    let id = if row.ledger == 0 {
        format!("policy-{seq}")
    } else {
        format!("policy-{seq}-{}", row.ledger)
    };
    let command = format!("exeat-audit policy {seq}{}", gateway.unwrap_or_default());
    let (changes, mut table) = (differences(old, new), Table::new(&id, HEADINGS));
    for change in &changes {
        table.add(command.clone(), || {
            [
                Cell::name(Some(change.word)),
                Cell::entry(change.line as u64),
                Cell::name(Some(change.section)),
                Cell::code(Some(change.text)),
            ]
        });
    }
    (extent(&changes), (!changes.is_empty()).then_some(table))
}
