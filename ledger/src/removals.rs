//! Matches erased details and pruned entries with the signed entries that allow them.

use crate::{Batch, Damage, Error, batch::Meaning, files::Segment, ranges::Ranges};

#[derive(Default)]
pub(crate) struct Removals {
    pub erased: Ranges,
    pub pruned: Ranges,
    erasable: Ranges,
    prunable: Ranges,
}

impl Removals {
    pub fn note(&mut self, batch: &Batch) {
        for slot in &batch.slots {
            match (&slot.entry, &slot.detail) {
                (None, _) => self.pruned.push(slot.seq),
                (Some(_), None) => self.erased.push(slot.seq),
                _ => {}
            }
            match &slot.meaning {
                Meaning::Erasure(ranges) => self.erasable.append(ranges.clone()),
                Meaning::Pruning(ranges) => self.prunable.append(ranges.clone()),
                _ => {}
            }
        }
    }

    pub fn append(&mut self, later: Self) {
        self.erased.append(later.erased);
        self.pruned.append(later.pruned);
        self.erasable.append(later.erasable);
        self.prunable.append(later.prunable);
    }

    /// Meaningful only at the ledger's end, since what allows a removal comes after it.
    pub fn check(&self, segments: &[Segment]) -> Result<(), Error> {
        let erased =
            self.erased.first_outside(&self.erasable).map(|seq| (seq, Damage::UnauthorisedErasure));
        let pruned =
            self.pruned.first_outside(&self.prunable).map(|seq| (seq, Damage::UnauthorisedPruning));
        let Some((seq, damage)) = erased.or(pruned) else { return Ok(()) };
        let segment = segments.iter().rfind(|segment| segment.first <= seq);
        Err(Error::broken(&segment.map(|s| s.path.clone()).unwrap_or_default(), None, seq, damage))
    }
}
