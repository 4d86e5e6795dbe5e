//! An entry as it is sent. Its `seq`, `hash` and `checkpoint` make each one a receipt.

use exeat_audit::{Failure, Result, Row};
use exeat_ledger::{Hash, Record};
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::{
    export::{leave_out_details, ocsf},
    output::json_line,
};

/// What is left of an event that the receiver would not take. None of these can be long.
#[rustfmt::skip]
const SHORT_KEYS: &[&str] = &[
    "seq", "time", "kind", "tenant", "agent", "key_id", "tool", "outcome", "reason", "pruned",
    "hash", "origin", "gateway", "checkpoint",
];

#[derive(Clone, Copy)]
pub struct Shape {
    pub ocsf: bool,
    pub details: bool,
}

pub struct Event {
    pub seq: u64,
    /// This is the same whenever the entry is sent, and no other entry has it.
    pub hash: Hash,
    /// A pruned entry has the time at which its segment was opened.
    pub time: Timestamp,
    pub is_failure: bool,
    pub is_roster: bool,
    /// One JSON object and a line break.
    pub line: String,
}

/// Says where a batch is from.
pub struct Provenance<'a> {
    pub origin: &'a str,
    pub gateway: Option<&'a str>,
    pub checkpoint: &'a str,
}

impl Shape {
    /// `opened` is when the segment was opened, which this keeps track of.
    pub fn event(
        self,
        record: Record<'_>,
        from: &Provenance<'_>,
        opened: &mut Option<Timestamp>,
    ) -> Result<Event> {
        let detail = record.detail.map(|detail| if self.details { detail } else { b"{}" });
        let mut row = Row::parse(Record { detail, ..record })?;
        row.date(opened);
        if !self.details {
            leave_out_details(&mut row);
        }
        let hash = row.hash.to_string();
        let added = [
            ("hash", Some(hash.as_str())),
            ("origin", Some(from.origin)),
            ("gateway", from.gateway),
            ("checkpoint", Some(from.checkpoint)),
        ];
        let added = added.into_iter().filter_map(|(key, text)| Some((key, text?)));
        added.for_each(|(key, text)| row.keys.insert(key, text));
        self.write(row)
    }

    /// Makes a small event, marked `shortened`, to stand for one that the receiver rejects.
    pub fn shorten(self, event: &Event) -> Result<Event> {
        let whole: Value = serde_json::from_str(&event.line).unwrap_or_default();
        let keys = if self.ocsf { whole.get("unmapped") } else { Some(&whole) };
        let kept = |&key: &&str| Some((key.into(), keys?.get(key)?.clone()));
        let mut keys: Map<_, _> = SHORT_KEYS.iter().filter_map(kept).collect();
        keys.insert("shortened".into(), true.into());
        let (&Event { seq, hash, time, .. }, entry) = (event, Value::from(keys).to_string());
        let row =
            Row::parse(Record { seq, hash, entry: Some(entry.as_bytes()), detail: Some(b"{}") });
        self.write(Row { time: Some(time), ..row? })
    }

    fn write(self, row: Row) -> Result<Event> {
        let Row { seq, hash, .. } = row;
        let untimed = || Failure::Unanswerable(format!("entry {seq} has no readable time"));
        let time = row.time.or(row.opened).ok_or_else(untimed)?;
        let (is_failure, is_roster) = (ocsf::is_failure(&row), row.is("roster"));
        let line = if self.ocsf { json_line(&ocsf::event(row)?) } else { json_line(&row.keys) };
        Ok(Event { seq, hash, time, is_failure, is_roster, line })
    }
}
