//! Matches a pack's missing entries and details with the signed entries that allow them.

use serde::{Deserialize, de::IgnoredAny};

use super::{Flaw, line::data_of};
use crate::{Kind, Ranges, line::Head};

#[derive(Default)]
pub(super) struct Numbering {
    /// The `tenant_seq` that is due.
    next: u64,
    /// By `tenant_seq`.
    pub missing: Ranges,
    prunable: Ranges,
    /// By `seq`.
    pub erased: Ranges,
    erasable: Ranges,
}

/// The entries of this ledger whose details an `erasure` entry lets go.
pub(super) fn erasable_by(erasure: &Head<'_>) -> Result<Ranges, Flaw> {
    let Removal { ranges, origin, .. } = data_of(erasure)?;
    Ok(if origin.is_none() { ranges.below(erasure.seq) } else { Ranges::default() })
}

#[derive(Deserialize)]
struct Removal {
    ranges: Ranges,
    #[serde(default)]
    tenant_ranges: Ranges,
    /// Names another ledger, which the ranges are then about.
    origin: Option<IgnoredAny>,
}

impl Numbering {
    /// For each of the tenant's entries, in order.
    pub fn count(&mut self, head: &Head<'_>) -> Result<(), Flaw> {
        let number = head.tenant_seq.filter(|number| (self.next..=head.seq).contains(number));
        let number = number.ok_or(Flaw::BadKind(head.seq))?;
        if number > self.next {
            let skipped = Ranges::deserialize(serde_json::json!([[self.next, number - 1]]));
            self.missing.append(skipped.map_err(|_| Flaw::BadKind(head.seq))?);
        }
        self.next = number + 1;
        if head.kind == Kind::Pruning.as_str()
            && let Removal { tenant_ranges, origin: None, .. } = data_of(head)?
        {
            self.prunable.append(tenant_ranges.below(number));
        }
        Ok(())
    }

    pub fn allow_erasure(&mut self, head: &Head<'_>) -> Result<(), Flaw> {
        erasable_by(head).map(|ranges| self.erasable.append(ranges))
    }

    /// Meaningful only at the end, since what allows a removal comes after it.
    pub fn check(&self) -> Result<(), Flaw> {
        let missing = self.missing.first_outside(&self.prunable).map(Flaw::LeftOut);
        let erased = self.erased.first_outside(&self.erasable).map(Flaw::UnauthorisedErasure);
        missing.or(erased).map_or(Ok(()), Err)
    }
}
