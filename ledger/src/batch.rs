//! One batch, checked line by line as it is read, and then as a whole against its seal.

use std::ops::Range;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    Checkpoint, Damage, Hash, Kind, StoredEntry, VerifierKey,
    chain::Chain,
    data::{ErasureOrder, Hold, Removal, Rotation},
    fleet::Roster,
    line::{DETAIL_START, ENTRY_START, Head, Line, Seal},
    ranges::Ranges,
    tree::Tree,
};

/// Entries under one good seal. They may be several of the writer's batches, whose own seals that
/// one covers.
#[derive(Debug, Default)]
pub struct Batch {
    pub(crate) bytes: Vec<u8>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) tree_before: Tree,
    tree: Tree,
    /// The hash of the last seal before the line that is being read.
    last_seal: Hash,
}

/// One entry, as stored.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub seq: u64,
    pub hash: Hash,
    /// The JSON of E, or nothing if the entry was pruned.
    pub entry: Option<&'a [u8]>,
    /// The JSON of D, or nothing if it was erased or pruned.
    pub detail: Option<&'a [u8]>,
}

#[derive(Debug, Default)]
pub(crate) struct Slot {
    pub seq: u64,
    pub hash: Hash,
    pub entry: Option<Range<usize>>,
    pub detail: Option<Range<usize>>,
    /// The line of the seal that directly follows it, with the LF.
    pub seal: Option<Range<usize>>,
    /// For an entry that must have an `admin_seq`, the one that it has.
    admin: Option<Option<u64>>,
    /// The tenant as it is stored, and its `tenant_seq`.
    pub tenant: (Option<String>, Option<u64>),
    /// The tenant's name, if `tenant` holds its alias.
    tenant_name: Option<String>,
    pub meaning: Meaning,
}

/// What an entry means for the ledger's own state, once it is sealed.
#[derive(Debug, Default)]
pub(crate) enum Meaning {
    #[default]
    Nothing,
    Opener,
    Rotation(Box<VerifierKey>),
    Erasure(Ranges),
    Pruning(Ranges),
    Hold(Hold),
    Roster(Box<Roster>),
    /// An `erasure_order` entry, with its tenant.
    Obeyed(Box<(Option<String>, ErasureOrder)>),
    Malformed,
}

/// Errors give the damage and the entry that it concerns.
pub(crate) type Checked<T> = Result<T, (u64, Damage)>;

impl Batch {
    pub fn records(&self) -> impl DoubleEndedIterator<Item = Record<'_>> {
        let bytes = |range: &Option<Range<usize>>| self.bytes.get(range.clone()?);
        self.slots.iter().map(move |slot| Record {
            seq: slot.seq,
            hash: slot.hash,
            entry: bytes(&slot.entry),
            detail: bytes(&slot.detail),
        })
    }

    /// Gives the reasons that its `hold` entries give, by `seq`.
    pub fn hold_notes(&self) -> impl Iterator<Item = (u64, String)> {
        #[derive(Deserialize)]
        struct Noted {
            note: String,
        }
        let records = self.slots.iter().zip(self.records());
        records.filter(|(slot, _)| matches!(slot.meaning, Meaning::Hold(_))).filter_map(
            |(_, record)| {
                serde_json::from_slice(record.detail?).ok().map(|Noted { note }| (record.seq, note))
            },
        )
    }

    /// Says how many bytes of its segment it takes, with its seal.
    pub fn stored_bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Gives the root of the tree of `size` entries, if this batch is the one that reaches that
    /// size.
    pub fn root_at(&self, size: u64) -> Option<[u8; 32]> {
        if size == self.tree.size() {
            return Some(self.tree.root());
        }
        let count = size.checked_sub(self.tree_before.size()).filter(|&count| count > 0)?;
        let mut tree = self.tree_before.clone();
        self.slots
            .get(..usize::try_from(count).ok()?)?
            .iter()
            .for_each(|slot| tree.push(&slot.hash));
        Some(tree.root())
    }

    /// Gives each entry with the line, and its LF, of the seal that directly follows it, if any.
    pub(crate) fn records_and_seals(&self) -> impl Iterator<Item = (Record<'_>, Option<&[u8]>)> {
        self.records().zip(self.slots.iter().map(|slot| self.bytes.get(slot.seal.clone()?)))
    }

    /// Counts its lines so far that come before this entry.
    pub(crate) fn lines_before(&self, seq: u64) -> u64 {
        let before = self.slots.iter().take_while(|slot| slot.seq < seq);
        before.map(|slot| 1 + u64::from(slot.seal.is_some())).sum()
    }

    /// Leaves an empty batch with room for as much.
    pub(crate) fn take(&mut self) -> Self {
        let bytes = Vec::with_capacity(self.bytes.len() + self.bytes.len() / 4);
        let slots = Vec::with_capacity(self.slots.len() + self.slots.len() / 4);
        std::mem::replace(self, Self { bytes, slots, ..Self::default() })
    }

    pub(crate) fn begin(&mut self, chain: &Chain) {
        self.slots.clear();
        self.tree.clone_from(&chain.tree);
        self.tree_before.clone_from(&chain.tree);
        self.last_seal = chain.prev;
    }

    pub(crate) fn next_seq(&self) -> u64 {
        self.tree.size()
    }

    /// Checks the line at `line` in `bytes`, which is without its LF. A seal is only parsed.
    pub(crate) fn check_line(&mut self, line: Range<usize>) -> Checked<Option<Seal>> {
        let seq = self.next_seq();
        let bytes = self.bytes.get(line.clone()).unwrap_or_default();
        let slot = match Line::parse(bytes) {
            None if bytes.ends_with(b"}\r") => return Err((seq, Damage::LineEndsConverted)),
            None => return Err((seq, Damage::Unreadable)),
            Some(Line::Seal(seal)) => return Ok(Some(seal)),
            Some(Line::Stub(hash)) => Slot { seq, hash, ..Slot::default() },
            Some(Line::Entry { head, entry, detail }) => {
                let erased = detail == "null";
                if head.seq != seq {
                    return Err((seq, Damage::OutOfPlace { found: head.seq }));
                }
                match self.slots.last().filter(|last| last.seal.is_none()) {
                    None if head.prev != self.last_seal => return Err((seq, Damage::Unlinked)),
                    Some(last) if last.entry.is_some() && head.prev != last.hash => {
                        return Err((last.seq, Damage::EntryChanged));
                    }
                    _ => {}
                }
                if !erased && Hash::of(detail) != head.detail_hash {
                    return Err((seq, Damage::DetailChanged));
                }
                let entry_at = line.start + ENTRY_START.len();
                let detail_at = entry_at + entry.len() + DETAIL_START.len();
                Slot {
                    seq,
                    hash: Hash::of(entry),
                    entry: Some(entry_at..entry_at + entry.len()),
                    detail: (!erased).then(|| detail_at..detail_at + detail.len()),
                    seal: None,
                    meaning: Meaning::of(&head).unwrap_or(Meaning::Malformed),
                    admin: Kind::parse(&head.kind)
                        .is_none_or(Kind::is_administration)
                        .then_some(head.admin_seq),
                    tenant_name: head
                        .tenant_name()
                        .filter(|name| head.tenant.as_deref() != Some(name))
                        .map(String::from),
                    tenant: (head.tenant, head.tenant_seq),
                }
            }
        };
        self.tree.push(&slot.hash);
        self.slots.push(slot);
        Ok(None)
    }

    /// Moves the chain past this batch. What fails here was signed, so no crash explains it.
    pub(crate) fn apply(&self, chain: &mut Chain, opener: u64) -> Checked<()> {
        for slot in &self.slots {
            chain.tenants_hidden |= slot.entry.is_none();
            match &slot.meaning {
                Meaning::Rotation(key)
                    if slot.seq + 1 == self.tree.size() && key.origin() == chain.key.origin() =>
                {
                    chain.key.clone_from(key);
                }
                Meaning::Opener if slot.seq == opener => {}
                Meaning::Hold(change) => {
                    let tenant = slot.tenant_name.as_deref().or(slot.tenant.0.as_deref());
                    chain.change_hold(slot.seq, tenant, change);
                }
                Meaning::Erasure(_) | Meaning::Pruning(_) => chain.last_removal = Some(slot.seq),
                Meaning::Roster(roster) => chain.roster = Some(roster.clone()),
                Meaning::Nothing | Meaning::Obeyed(_) => {}
                _ => return Err((slot.seq, Damage::BadKind)),
            }
            if let Some(number) = slot.admin {
                if number != Some(chain.admin) {
                    return Err((slot.seq, Damage::AdministrationMissing));
                }
                chain.admin = chain.admin.saturating_add(1);
            }
            if let (None, Some(_)) = slot.tenant {
                return Err((slot.seq, Damage::BadKind));
            } else if let (Some(tenant), number) = &slot.tenant {
                let may_skip = chain.tenants_hidden;
                let count = match (chain.tenants.get_mut(tenant.as_str()), &slot.tenant_name) {
                    (Some(count), None) => count,
                    (_, name) => chain.count_of(tenant, name.as_ref().unwrap_or(tenant)),
                };
                let number = number.filter(|&n| n == *count || (may_skip && n > *count));
                let number = number.ok_or((slot.seq, Damage::TenantNumber { expected: *count }))?;
                *count = number.saturating_add(1);
            }
        }
        chain.tree.clone_from(&self.tree);
        chain.prev = self.last_seal;
        Ok(())
    }

    /// Says whether this seal can do without a check of its root and signature, if an entry follows
    /// it. That entry's `prev` holds all of the seal's bytes, and the next good seal signs that entry.
    pub(crate) fn can_be_covered(&self, seal: &Seal) -> bool {
        self.unsealed_end().is_some_and(|last| {
            // The seals after a rotation are by another key, so they cannot vouch for it.
            (seal.prev, seal.size) == (last.hash, self.tree.size())
                && last.entry.is_some()
                && !matches!(last.meaning, Meaning::Rotation(_))
        })
    }

    /// Notes that the line at `line`, which is without its LF, is a seal.
    pub(crate) fn add_seal(&mut self, line: Range<usize>) {
        self.last_seal = Hash::of(self.bytes.get(line.clone()).unwrap_or_default());
        self.slots.last_mut().into_iter().for_each(|it| it.seal = Some(line.start..line.end + 1));
    }

    fn unsealed_end(&self) -> Option<&Slot> {
        self.slots.last().filter(|last| last.seal.is_none())
    }

    /// Gives the seal's checkpoint, whose signature is the caller's to check.
    pub(crate) fn check_seal(&self, seal: Seal, chain: &Chain) -> Checked<Checkpoint> {
        let size = self.tree.size();
        let mismatch = (size.saturating_sub(1), Damage::SealMismatch);
        let last = self.unsealed_end().filter(|_| seal.size == size).ok_or(mismatch.clone())?;
        match (seal.prev == last.hash, seal.root == self.tree.root()) {
            (true, true) => {
                Ok(Checkpoint::new(chain.key.origin(), size, seal.root, seal.signature))
            }
            (false, false) => Err((last.seq, Damage::EntryChanged)),
            _ => Err(mismatch),
        }
    }
}

impl<'a> Record<'a> {
    /// Parses the entry. A stub gives nothing.
    pub fn parse(&self) -> Option<StoredEntry<'a>> {
        StoredEntry::parse(self.entry?)
    }

    /// Parses the time alone.
    pub fn time(&self) -> Option<Timestamp> {
        #[derive(Deserialize)]
        struct Timed {
            time: Timestamp,
        }
        serde_json::from_slice(self.entry?).ok().map(|Timed { time }| time)
    }

    /// Gives nothing for a stub, or for a kind that this release does not know.
    pub fn kind(&self) -> Option<Kind> {
        self.parse()?.kind
    }
}

impl Meaning {
    fn of(head: &Head<'_>) -> Option<Self> {
        let ranges = || head.data().map(|removal: Removal| removal.own_ranges(head.seq));
        Some(match Kind::parse(&head.kind) {
            Some(Kind::Segment) => Self::Opener,
            Some(Kind::Erasure) => Self::Erasure(ranges()?),
            Some(Kind::Pruning) => Self::Pruning(ranges()?),
            Some(Kind::Hold) => head.data().map_or(Self::Nothing, Self::Hold),
            Some(Kind::Roster) => head.data().map_or(Self::Nothing, Self::Roster),
            Some(Kind::ErasureOrder) => head.data().map_or(Self::Nothing, |obeyed| {
                Self::Obeyed((head.tenant_name().map(String::from), obeyed).into())
            }),
            Some(Kind::KeyRotated) => Self::Rotation(head.data::<Rotation>()?.key.into()),
            _ => Self::Nothing,
        })
    }
}
