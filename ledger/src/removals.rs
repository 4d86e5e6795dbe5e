//! Matches erased details and pruned entries with the signed entries that allow them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Batch, Damage, Error, Kind, Reader, Start, VerifierKey, batch::Meaning, files::Segment,
    ranges::Ranges, remote,
};

/// What a stretch of a ledger lacks, and what it allows to be removed.
#[derive(Default, Serialize, Deserialize)]
pub struct Removals {
    pub(crate) erased: Ranges,
    pub(crate) pruned: Ranges,
    erasable: Ranges,
    prunable: Ranges,
}

/// Ledgers that may hold removals for one that can no longer be written.
#[derive(Clone, Default)]
pub struct Successors {
    pub dirs: Vec<PathBuf>,
    /// With each one's first key.
    pub keys: Vec<VerifierKey>,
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
    pub fn check(
        &mut self,
        dir: &Path,
        origin: &str,
        successors: &Successors,
    ) -> Result<(), Error> {
        if remote::lacks_details(dir) {
            self.erased = Ranges::default();
        }
        for successor in &successors.dirs {
            if self.is_allowed() {
                break;
            }
            // Its own faults are reported when it is checked itself. Here they allow nothing.
            let _ = self.take_orders(successor, &successors.keys, origin);
        }
        let Some((seq, damage)) = self.first_unallowed() else { return Ok(()) };
        let segment = Segment::list(dir)?.into_iter().rfind(|segment| segment.first <= seq);
        Err(Error::broken(&segment.map(|it| it.path).unwrap_or_default(), None, seq, damage))
    }

    /// Whether it needs no other ledger to be allowed.
    pub fn is_allowed(&self) -> bool {
        self.first_unallowed().is_none()
    }

    fn first_unallowed(&self) -> Option<(u64, Damage)> {
        let erased = self.erased.first_outside(&self.erasable);
        let pruned = || self.pruned.first_outside(&self.prunable);
        erased
            .map(|seq| (seq, Damage::UnauthorisedErasure))
            .or_else(|| pruned().map(|seq| (seq, Damage::UnauthorisedPruning)))
    }

    fn take_orders(&mut self, dir: &Path, keys: &[VerifierKey], of: &str) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Order {
            kind: String,
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            origin: String,
            ranges: Ranges,
        }
        let (mut reader, mut succeeds) = (Reader::open(dir, keys, Start::First)?, false);
        while let Some(batch) = reader.next_batch()? {
            // A successor says so in its first batch. A fleet's other gateways have no say.
            succeeds = succeeds || batch.records().any(|it| it.kind() == Some(Kind::Succession));
            if !succeeds {
                break;
            }
            let orders = batch.records().filter_map(|it| serde_json::from_slice(it.entry?).ok());
            for Order { kind, data } in orders.filter(|order: &Order| order.data.origin == of) {
                let ranges = data.ranges.below(i64::MAX as u64);
                match Kind::parse(&kind) {
                    Some(Kind::Erasure) => self.erasable.append(ranges),
                    Some(Kind::Pruning) => self.prunable.append(ranges),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
