//! Turns drafts into the bytes of a sealed batch. No I/O.

use std::io::Write;

use jiff::{Timestamp, civil::Date, tz::Offset};
use serde_json::json;

use crate::{
    Checkpoint, Draft, Hash, Kind, Options, SigningKey,
    chain::Chain,
    line::{DETAIL_START, ENTRY_START, Seal},
};

pub(crate) struct Sealer {
    pub key: SigningKey,
    pub chain: Chain,
    /// The current segment's UTC day and size, or nothing if the next batch must open a segment.
    pub segment: Option<(Date, u64)>,
    segment_bytes: u64,
    clock: fn() -> Timestamp,
}

pub(crate) struct SealedBatch {
    pub bytes: Vec<u8>,
    /// The `seq` that names a new segment, if this batch opens one.
    pub opens: Option<u64>,
    /// Each draft's `seq` and hash.
    pub entries: Vec<(u64, Hash)>,
    pub checkpoint: Checkpoint,
}

impl Sealer {
    pub fn new(key: SigningKey, chain: Chain, options: &Options) -> Self {
        Self {
            key,
            chain,
            segment: None,
            segment_bytes: options.segment_bytes,
            clock: options.clock,
        }
    }

    /// The chain moves on at once, so the batch must be written before another is sealed.
    pub fn seal<'a>(&mut self, drafts: impl Iterator<Item = &'a Draft> + Clone) -> SealedBatch {
        let now = (self.clock)();
        let (time, today) = (format!("{now:.6}"), utc_day(now));
        let room = drafts.clone().map(|draft| draft.bytes() + 32).sum::<usize>();
        let mut bytes = Vec::with_capacity(room + 512);

        let current = self.segment.filter(|&(day, size)| day == today && size < self.segment_bytes);
        let opens = current.is_none().then(|| {
            // Yesterday stays, in case the clock steps back over midnight.
            self.chain.budgets.retain(|budget, _| budget.day >= today.yesterday().unwrap_or(today));
            let opener = Draft::own(Kind::Segment, json!(self.chain.opener()));
            self.push(&opener, &time, &mut bytes).0
        });
        let entries = drafts.map(|draft| self.push(draft, &time, &mut bytes)).collect();

        let (checkpoint, signature) = Checkpoint::sign(&self.chain.tree, &self.key);
        let (size, root) = (checkpoint.size(), *checkpoint.root());
        let seal = Seal { prev: self.chain.prev, size, root, signature }.to_line();
        self.chain.prev = Hash::of(&seal);
        bytes.extend(seal.bytes().chain([b'\n']));
        self.segment = Some((today, current.map_or(0, |(_, size)| size) + bytes.len() as u64));
        SealedBatch { bytes, opens, entries, checkpoint }
    }

    /// Seals the drafts into the first batch of a new segment.
    pub fn open_with(&mut self, drafts: &[Draft]) -> SealedBatch {
        self.segment = None;
        self.seal(drafts.iter())
    }

    /// The last batch under the present key. It has a segment to itself, so that readers find
    /// every key among the segments' first batches.
    pub fn hand_over(&mut self, next: SigningKey) -> SealedBatch {
        let rotation = Draft::own(Kind::KeyRotated, json!({ "key": next.verifier() }));
        let batch = self.open_with(&[rotation]);
        (self.chain.key, self.segment) = (next.verifier().clone(), None);
        self.key = next;
        batch
    }

    fn push(&mut self, draft: &Draft, time: &str, out: &mut Vec<u8>) -> (u64, Hash) {
        let (seq, prev) = (self.chain.tree.size(), self.chain.prev);
        out.extend_from_slice(ENTRY_START.as_bytes());
        let entry_at = out.len();
        let _ = write!(out, r#"{{"seq":{seq},"prev":"{prev}","time":"{time}","#);
        if draft.kind.is_administration() {
            let _ = write!(out, r#""admin_seq":{},"#, self.chain.admin);
            self.chain.admin += 1;
        }
        if let Some(tenant) = &draft.tenant {
            let count = match self.chain.tenants.get_mut(tenant) {
                Some(count) => count,
                None => self.chain.tenants.entry(tenant.clone()).or_default(),
            };
            let _ = write!(out, r#""tenant_seq":{count},"#);
            *count += 1;
        }
        out.extend_from_slice(&draft.entry_rest);
        let hash = Hash::of(out.get(entry_at..).unwrap_or_default());
        for part in [DETAIL_START.as_bytes(), &draft.detail, b"}\n"] {
            out.extend_from_slice(part);
        }
        if let Some(budget) = &draft.spends {
            *self.chain.budgets.entry(budget.clone()).or_default() += 1;
        }
        if let Some(change) = &draft.hold {
            self.chain.change_hold(seq, draft.tenant.as_deref(), change);
        } else if draft.roster.is_some() {
            self.chain.roster.clone_from(&draft.roster);
        } else if matches!(draft.kind, Kind::Erasure | Kind::Pruning) {
            self.chain.last_removal = Some(seq);
        }
        self.chain.tree.push(&hash);
        self.chain.prev = hash;
        (seq, hash)
    }
}

pub(crate) fn utc_day(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}
