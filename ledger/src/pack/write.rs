//! Writes a tenant's pack in one pass over the ledger.

use std::{
    io::{self, Write},
    path::Path,
};

use serde::Serialize;

use super::{
    VERSION,
    gap::Gap,
    line::{Header, Own, head_of},
    numbering::erasable_by,
};
use crate::{
    Batch, Checkpoint, Error, Kind, Ranges, Reader, Record, Result,
    batch::Meaning,
    line::{DETAIL_START, ENTRY_START, Head},
    tenant::stored_name,
};

pub struct Request<'a> {
    pub tenant: &'a str,
    pub details: bool,
    /// Checkpoints of this ledger, which the pack will hold with their cosignatures.
    pub checkpoints: &'a [Checkpoint],
}

struct Writer<W> {
    out: W,
    gap: Gap,
}

/// `reader` must be at the first entry, and `path` names `out` in errors. `passed` sees each batch.
/// Says whether any entry has a tenant, be it another one.
pub fn write(
    reader: &mut Reader,
    request: &Request<'_>,
    (out, path): (impl Write, &Path),
    mut passed: impl FnMut(&Batch),
) -> Result<bool> {
    let cannot_write = Error::io("write", path);
    let Request { tenant, details, checkpoints } = *request;
    let tenant = &*stored_name(tenant);
    let mut checkpoints: Vec<_> = checkpoints.iter().collect();
    checkpoints.sort_by_key(|checkpoint| checkpoint.size());
    let mut checkpoints = checkpoints.into_iter().peekable();
    let mut writer = Writer { out, gap: Gap::default() };
    let header = Header { exeat_pack: VERSION, tenant: tenant.into(), details };
    writer.json(&header).map_err(cannot_write)?;

    let (mut has_tenants, mut erased) = (false, Ranges::default());
    while let Some(batch) = reader.next_batch()? {
        let (mut has_own, mut rotates) = (false, false);
        for (record, slot) in batch.records().zip(&batch.slots) {
            let owner = slot.tenant.0.as_deref();
            let head = || head_of(record.entry?).ok();
            has_tenants |= owner.is_some();
            rotates = matches!(slot.meaning, Meaning::Rotation(_));
            if owner == Some(tenant) {
                has_own = true;
                if details && record.detail.is_none() {
                    erased.push(record.seq);
                }
                writer.entry(record, details).map_err(cannot_write)?;
            } else if owner.is_none() && head().is_some_and(|head| concerns(&head, &erased)) {
                writer.entry(record, false).map_err(cannot_write)?;
            } else {
                writer.gap.push(record.seq, &record.hash);
            }
            while let Some(checkpoint) = checkpoints.next_if(|it| it.size() <= record.seq + 1) {
                if batch.root_at(checkpoint.size()) != Some(*checkpoint.root()) {
                    return Err(Error::Forked { known: checkpoint.size() });
                }
                writer.checkpoint(checkpoint).map_err(cannot_write)?;
            }
            // The root at this size then shows, so the tenant's receipts can be held against the pack.
            if slot.seal.is_some() && std::mem::take(&mut has_own) {
                writer.close_gap().map_err(cannot_write)?;
            }
        }
        passed(batch);
        if rotates {
            writer.checkpoint(&reader.checkpoint()?).map_err(cannot_write)?;
        }
    }

    let last = reader.checkpoint()?;
    if let Some(later) = checkpoints.last() {
        return Err(Error::Behind { size: last.size(), known: later.size() });
    }
    writer.checkpoint(&last).and_then(|()| writer.json(&Own::End {})).map_err(cannot_write)?;
    Ok(has_tenants)
}

/// Says whether a tenant with these erased details needs this entry of the gateway's own. An
/// erasure that allows none of them would only tell of other tenants.
fn concerns(head: &Head<'_>, erased: &Ranges) -> bool {
    match Kind::parse(&head.kind) {
        Some(Kind::KeyRotated | Kind::Succession) => true,
        Some(Kind::Erasure) => erasable_by(head).is_ok_and(|ranges| {
            ranges.0.iter().any(|&(first, last)| erased.overlaps(&(first..last + 1)))
        }),
        _ => false,
    }
}

impl<W: Write> Writer<W> {
    fn entry(&mut self, record: Record<'_>, with_detail: bool) -> io::Result<()> {
        self.close_gap()?;
        self.out.write_all(ENTRY_START.as_bytes())?;
        self.out.write_all(record.entry.unwrap_or_default())?;
        if with_detail {
            self.out.write_all(DETAIL_START.as_bytes())?;
            self.out.write_all(record.detail.unwrap_or(b"null"))?;
        }
        self.out.write_all(b"}\n")
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        self.close_gap()?;
        self.json(&Own::Checkpoint(checkpoint.to_string()))
    }

    fn close_gap(&mut self) -> io::Result<()> {
        self.gap.take().map_or(Ok(()), |line| self.json(&line))
    }

    fn json(&mut self, line: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, line)?;
        self.out.write_all(b"\n")
    }
}
