//! Segments that were dropped from a ledger's folder, since an archive holds them.
//!
//! A signed `archived` entry comes first. Each then leaves its *head*: its first batch, without
//! calls or details. That is where openers, rotations and orders stand, so those need no archive.

use std::path::Path;

use crate::{
    Damage, Data, Draft, Error, Kind, LedgerStore, Reader, Result, Start, VerifierKey,
    data::Archived,
    files,
    line::{entry_line, stub},
    scan::Scanner,
    store::Segment,
};

/// Gives the entry that allows the segments before entry `below` to be dropped.
pub fn order(below: u64, url: &str) -> Draft {
    Draft::own(Kind::Archived, Data::Archived(Archived { below, url: url.into() }))
}

/// Drops a segment, once the order is signed. A crash leaves the segment, its head, or both.
pub fn drop_segment(dir: &LedgerStore, first: u64) -> Result<()> {
    let segment = Segment::new(dir, first);
    let mut scanner = Scanner::open(segment.clone(), true)?;
    scanner.advance(true)?;
    let mut head = Vec::new();
    for (record, seal) in scanner.batch.records_and_seals() {
        match record.entry.filter(|_| record.kind().is_none_or(Kind::is_administration)) {
            Some(entry) => head.extend(entry_line(entry, None).concat()),
            None => head.extend((stub(record.hash) + "\n").as_bytes()),
        }
        head.extend(seal.unwrap_or_default());
    }
    files::replace(&segment.head(), &head, 0o600)?;
    // Removing only a link would leave the details where it points.
    files::remove(&segment.path.canonicalize().map_err(Error::io("find", &segment.path))?)?;
    files::remove(&segment.path)
}

/// Puts `copy`, which is on the same disk and synced, in a segment's place.
pub fn put_back(dir: &LedgerStore, first: u64, copy: &Path) -> Result<()> {
    let segment = Segment::new(dir, first);
    files::rename(copy, &segment.path)?;
    files::remove(&segment.head())
}

/// Checks what is left from segment `kept` on, and says why that is not the whole ledger: since
/// the rest is in the archive, or else what is wrong.
pub(crate) fn check_rest(
    dir: &LedgerStore,
    kept: &Segment,
    successors: &[LedgerStore],
    trusted: &[VerifierKey],
) -> Error {
    let check = || {
        let reader = Reader::open(dir, trusted, Start::Entry(kept.first))?;
        let (mut reader, mut last) = (reader.beside(successors, trusted), None);
        while let Some(batch) = reader.next_batch()? {
            let mut orders = batch.records().filter_map(|it| it.parse()?.data_if(Kind::Archived));
            last = orders.next_back().or(last);
        }
        Ok(match last {
            Some(Archived { below, url }) if below >= kept.first => {
                Error::RestArchived { dir: dir.to_path_buf(), below: kept.first, url }
            }
            last => {
                let missing = Damage::Missing { last: kept.first - 1 };
                Error::broken(&kept.path, None, last.map_or(0, |it| it.below), missing)
            }
        })
    };
    check().unwrap_or_else(|error| error)
}
