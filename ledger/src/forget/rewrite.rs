//! Makes one finished segment match the orders, through a copy that takes its place at once.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use super::{order::Removal, volume::OpenVolume};
use crate::{
    Batch, Error, Result, files,
    line::{entry_line, stub},
};

/// Seals after stubs are dropped until their batch is this long, since readers hold a batch whole.
const MERGED_BYTES: usize = 256 << 10;

pub(super) fn rewrite(ledger: &OpenVolume<'_>, index: usize) -> Result<()> {
    let Some(part) = ledger.parts.get(index) else { return Ok(()) };
    // Replacing a link would leave the details where it points.
    let path = part.segment.path.canonicalize().map_err(Error::io("find", &part.segment.path))?;
    let copy = path.with_added_extension("new");
    let written = write_copy(ledger, index, &copy);
    if let Ok(true) = written {
        return files::rename(&copy, &path);
    }
    let _ = fs::remove_file(&copy);
    written.map(drop)
}

/// Writes the copy, and returns false if it is the same as the segment.
fn write_copy(ledger: &OpenVolume<'_>, index: usize, path: &Path) -> Result<bool> {
    let failed = Error::io("write", path);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let out = BufWriter::with_capacity(128 << 10, file.map_err(failed)?);
    let mut copy = Copy { out, changed: false, unsealed: 0, spare_seal: Vec::new() };
    ledger.read(index, |batch| copy.add(batch, &ledger.allowed).map_err(failed))?;
    copy.finish().map_err(failed)
}

struct Copy {
    out: BufWriter<File>,
    changed: bool,
    /// Bytes written since a seal was.
    unsealed: usize,
    /// The last seal, if it was left out.
    spare_seal: Vec<u8>,
}

impl Copy {
    fn add(&mut self, batch: &Batch, removal: &Removal) -> io::Result<()> {
        for (record, seal) in batch.records_and_seals() {
            let entry = record.entry.filter(|_| !removal.pruned.contains(record.seq));
            let detail = record.detail.filter(|_| !removal.erased.contains(record.seq));
            self.changed |= (entry.is_some(), detail.is_some())
                != (record.entry.is_some(), record.detail.is_some());
            match entry {
                Some(entry) => self.write(&entry_line(entry, detail))?,
                None => self.write(&[stub(record.hash).as_bytes(), b"\n"])?,
            }
            seal.map_or(Ok(()), |seal| self.add_seal(seal, entry.is_none()))?;
        }
        Ok(())
    }

    fn add_seal(&mut self, seal: &[u8], follows_stub: bool) -> io::Result<()> {
        self.spare_seal.clear();
        if follows_stub && self.unsealed < MERGED_BYTES {
            self.spare_seal.extend(seal);
            return Ok(());
        }
        self.unsealed = 0;
        self.out.write_all(seal)
    }

    fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.unsealed += parts.iter().map(|part| part.len()).sum::<usize>();
        parts.iter().try_for_each(|part| self.out.write_all(part))
    }

    fn finish(mut self) -> io::Result<bool> {
        if self.changed {
            self.out.write_all(&self.spare_seal)?;
            self.out.into_inner()?.sync_all()?;
        }
        Ok(self.changed)
    }
}
