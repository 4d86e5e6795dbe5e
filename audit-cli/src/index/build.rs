//! Reads and checks a segment, or what it has gained, and stores a part for it.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use exeat_ledger::{
    Bookmark, Excerpt, Hash, LedgerStore, Progress, Removals, VerifierKey, random_hex,
};
use jiff::Timestamp;

use super::{
    Block, Blocks, Part, Postings, Slot, Stamp, Store, StoredSet, Unusable, Values, put_bytes,
    start_from_bytes, start_to_bytes, take_bytes, terms,
};
use crate::{Row, row::widen};

/// A block is read under one seal: the first past this many entries, unless they are long.
const BLOCK_ENTRIES: u64 = 64;
/// Shorter batches, as beside stubs, share a block, up to this many.
const BLOCK_SEALS: u32 = 16;
const BLOCK_BYTES: u64 = 32 << 10;

pub struct BuildJob<'a> {
    pub dir: &'a LedgerStore,
    pub segment: u64,
    /// It is taken before the file is read, so that a change meanwhile shows next time.
    pub stamp: Stamp,
    pub finished: bool,
    /// The part that covers the segment so far.
    pub after: Option<Part>,
}

/// Where a part starts and ends, and what was removed in it. These join it to the other parts.
pub struct Ends {
    pub start: (Bookmark, VerifierKey),
    pub end: (Bookmark, VerifierKey),
    pub removals: Removals,
}

#[derive(Default)]
struct Contents {
    postings: Postings,
    shapes: BTreeMap<String, Vec<u32>>,
    blocks: Vec<(Block, Vec<u8>)>,
}

impl BuildJob<'_> {
    /// Gives `None` if the segment has no new seal.
    pub fn run(&self, store: &Store, progress: &Progress) -> Result<Option<Part>, Unusable> {
        let mut excerpt = Excerpt::open(self.dir, self.segment, self.finished)?;
        let resumed = self.after.as_ref().map(|part| Ends::load(store, part)).transpose()?;
        if let Some(Ends { end: (place, key), .. }) = &resumed {
            excerpt.jump(place.clone(), key.clone())?;
        }
        if !excerpt.advance()? {
            return Ok(None);
        }
        let start = resumed.map_or_else(|| excerpt.opening(), |before| Ok(before.end))?;
        let mut ends = Ends { end: start.clone(), start, removals: Removals::default() };
        let mut part = Part {
            segment: self.segment,
            stamp: self.stamp,
            first: ends.start.0.next_seq(),
            rows: 0,
            end_offset: 0,
            secret: Hash::from_hex(random_hex::<32>()).ok_or(Unusable::Absent)?,
            buckets: 0,
            has_shapeless: false,
            opened: self.after.as_ref().and_then(|part| part.opened),
            times: None,
        };
        let (mut contents, mut block_start, mut seals) = (Contents::default(), 0, BLOCK_SEALS);
        loop {
            let (place, key) = &ends.end;
            if seals >= BLOCK_SEALS || place.offset() - block_start >= BLOCK_BYTES {
                let block = Block { first_row: part.rows, earliest: i64::MAX, latest: i64::MIN };
                contents.blocks.push((block, start_to_bytes(place, key)));
                (block_start, seals) = (place.offset(), 0);
            }
            seals += 1;
            for record in excerpt.batch().records() {
                contents.add(Row::parse(record).map_err(|_| Unusable::Ledger)?, &mut part)?;
            }
            ends.removals.note(excerpt.batch());
            ends.end =
                excerpt.bookmark().map(|(at, key)| (at, key.clone())).ok_or(Unusable::Ledger)?;
            progress.done.fetch_add(excerpt.batch().stored_bytes(), Relaxed);
            if !excerpt.advance_to(ends.end.0.next_seq() + BLOCK_ENTRIES)? {
                part.end_offset = ends.end.0.offset();
                let mut values = contents.into_values(&mut part);
                values.push((Slot::Ends, ends.to_bytes()?));
                return store.save(&part, &values).map(|()| Some(part));
            }
        }
    }
}

impl Contents {
    fn add(&mut self, mut row: Row, part: &mut Part) -> Result<(), Unusable> {
        row.date(&mut part.opened);
        terms::each(&row, |term| self.postings.add(part, term));
        part.has_shapeless |= terms::is_shapeless(&row);
        if let Some(shape) = terms::shape(&row) {
            self.shapes.entry(shape).or_default().push(part.rows);
        }
        if let Some((block, _)) = self.blocks.last_mut() {
            let (earliest, latest) = row.times().unwrap_or((Timestamp::MIN, Timestamp::MAX));
            block.earliest = block.earliest.min(earliest.as_second());
            block.latest = block.latest.max(latest.as_second());
        }
        row.time.into_iter().for_each(|time| widen(&mut part.times, time));
        part.rows = part.rows.checked_add(1).ok_or(Unusable::Absent)?;
        Ok(())
    }

    fn into_values(self, part: &mut Part) -> Values {
        let (mut values, mut doubtful) = (Values::default(), Vec::new());
        for (shape, rows) in &self.shapes {
            put_bytes(shape.as_bytes(), &mut doubtful);
            StoredSet::write(rows, part.rows, &mut doubtful);
        }
        Blocks::save(&mut values, &self.blocks);
        values.push((Slot::Doubtful, doubtful));
        self.postings.save(&mut values, part);
        values
    }
}

impl Ends {
    pub fn load(store: &Store, part: &Part) -> Result<Self, Unusable> {
        let bytes = store.get(part, Slot::Ends)?;
        let mut rest = bytes.as_slice();
        let start = start_from_bytes(take_bytes(&mut rest)?)?;
        let end = start_from_bytes(take_bytes(&mut rest)?)?;
        let removals = serde_json::from_slice(rest).map_err(|_| Unusable::Damaged)?;
        Ok(Self { start, end, removals })
    }

    fn to_bytes(&self) -> Result<Vec<u8>, Unusable> {
        let mut bytes = Vec::new();
        for (place, key) in [&self.start, &self.end] {
            put_bytes(&start_to_bytes(place, key), &mut bytes);
        }
        serde_json::to_writer(&mut bytes, &self.removals).map_err(|_| Unusable::Absent)?;
        Ok(bytes)
    }
}
