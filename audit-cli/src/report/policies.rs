//! The policies that were in force, and how each differs from the one before.

use super::{
    cover::Cover,
    table::{Cell, Table},
    text::shown,
};
use crate::{
    questions::policy::{History, Loaded, differences, extent},
    row::Row,
};

const HEADINGS: &[&str] = &["Change", "Line", "Section", "Text"];
const MAX_LISTED: usize = 30;

#[derive(Default)]
pub struct Policies {
    history: History,
    /// The one that the period began with.
    pub inherited: Option<String>,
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
        let is_new = self.history.see(row);
        let History { before, current } = &self.history;
        let Some(current) = current.as_ref().filter(|_| is_new) else { return };
        if !cover.has_time(row) {
            if row.time < cover.period.first() && self.listed.is_empty() {
                self.inherited = Some(name(current));
            }
            return;
        }
        self.changes += u64::from(before.is_some());
        if self.listed.len() == MAX_LISTED {
            self.left_out += 1;
            return;
        }
        let (change, lines) = match before.as_ref().map(|before| (&before.text, &current.text)) {
            None => ("It is this ledger's first policy".into(), None),
            _ if !cover.is_whole() => {
                ("Its text is left out, since a policy can name other tenants".into(), None)
            }
            Some((Some((_, old)), Some((_, new)))) => compare(row.seq, old, new),
            Some(_) => ("What changed cannot be said, since one of the texts is gone".into(), None),
        };
        self.listed.push(Policy { name: name(current), change, lines });
    }
}

fn name(policy: &Loaded) -> String {
    shown(&format!("{:.12}, loaded in {}", policy.hash, policy.since))
}

fn compare(seq: u64, old: &str, new: &str) -> (String, Option<Table>) {
    let (changes, mut table) =
        (differences(old, new), Table::new(&format!("policy-{seq}"), HEADINGS));
    for change in &changes {
        table.add(format!("exeat-audit policy {seq}"), || {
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
