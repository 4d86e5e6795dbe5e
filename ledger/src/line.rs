//! The three forms of a line, told apart by their bytes.

use std::{borrow::Cow, sync::LazyLock};

use base64::prelude::*;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    Hash,
    tree::{Node, decode_node},
};

pub const ENTRY_START: &str = r#"{"entry":"#;
pub const DETAIL_START: &str = r#","detail":"#;
pub(crate) const SEAL_START: &str = r#"{"seal":"#;
const STUB_START: &str = r#"{"pruned":"#;
pub(crate) static DETAIL_MARK: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(DETAIL_START));

pub(crate) enum Line<'a> {
    Entry { head: Head<'a>, entry: &'a str, detail: &'a str },
    Seal(Seal),
    Stub(Hash),
}

/// The keys of E that verification needs.
#[derive(Deserialize)]
pub(crate) struct Head<'a> {
    pub seq: u64,
    pub prev: Hash,
    pub detail_hash: Hash,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    pub admin_seq: Option<u64>,
    /// The tenant as it is stored, which may be an alias.
    pub tenant: Option<String>,
    tenant_name: Option<String>,
    pub tenant_seq: Option<u64>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

pub(crate) struct Seal {
    pub prev: Hash,
    pub size: u64,
    pub root: Node,
    pub signature: Vec<u8>,
}

impl<'a> Head<'a> {
    pub fn tenant_name(&self) -> Option<&str> {
        Some(crate::tenant::name(self.tenant.as_deref()?, self.tenant_name.as_deref()))
    }

    /// Parses its data. The caller chooses `T` by the entry's kind.
    pub fn data<T: Deserialize<'a>>(&self) -> Option<T> {
        serde_json::from_str(self.data?.get()).ok()
    }
}

impl<'a> Line<'a> {
    /// `line` is without its LF.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        if let Some(rest) = line.strip_prefix(ENTRY_START) {
            let (entry, rest) = rest.split_at_checked(DETAIL_MARK.find(rest.as_bytes())?)?;
            let detail = rest.strip_prefix(DETAIL_START)?.strip_suffix('}')?;
            let head = serde_json::from_str(entry).ok().filter(|_| entry.starts_with('{'))?;
            Some(Self::Entry { head, entry, detail })
        } else if let Some(rest) = line.strip_prefix(STUB_START) {
            Hash::from_hex(rest.strip_prefix('"')?.strip_suffix("\"}")?).map(Self::Stub)
        } else {
            Seal::parse(line).map(Self::Seal)
        }
    }

    /// Gives the hash that this line gives for the one before it.
    pub fn prev(&self) -> Option<Hash> {
        match self {
            Self::Entry { head, .. } => Some(head.prev),
            Self::Seal(seal) => Some(seal.prev),
            Self::Stub(_) => None,
        }
    }
}

/// Gives the hash of an entry's or stub's line, found without reading its JSON.
pub fn leaf_of(line: &[u8]) -> Option<Hash> {
    match line.strip_prefix(ENTRY_START.as_bytes()) {
        Some(rest) => rest.get(..DETAIL_MARK.find(rest)?).map(Hash::of),
        None => Hash::from_hex(line.strip_prefix(STUB_START.as_bytes())?.get(1..65)?),
    }
}

/// Splits an entry's line, which is without its LF, just before D, without reading its JSON.
pub fn split_at_detail(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let line = line.strip_suffix(b"}").filter(|line| line.starts_with(ENTRY_START.as_bytes()))?;
    line.split_at_checked(DETAIL_MARK.find(line)? + DETAIL_START.len())
}

/// Splits an entry's line, which is without its LF, into E and D. In a pack it may have no D.
pub fn split_entry(line: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let rest = line.strip_prefix(ENTRY_START.as_bytes())?.strip_suffix(b"}")?;
    match DETAIL_MARK.find(rest) {
        Some(at) => Some((rest.get(..at)?, rest.get(at + DETAIL_START.len()..))),
        None => Some((rest, None)),
    }
}

/// Gives the size in a line, which is without its LF, if it has a seal's form.
pub fn seal_size(line: &[u8]) -> Option<u64> {
    is_seal(line).then(|| Seal::parse(str::from_utf8(line).ok()?))?.map(|seal| seal.size)
}

pub fn is_seal(line: &[u8]) -> bool {
    line.starts_with(SEAL_START.as_bytes())
}

pub fn is_stub(line: &[u8]) -> bool {
    line.starts_with(STUB_START.as_bytes())
}

/// Gives the parts of an entry's line, with its LF. An erased detail is `None`.
pub(crate) fn entry_line<'a>(entry: &'a [u8], detail: Option<&'a [u8]>) -> [&'a [u8]; 5] {
    [ENTRY_START.as_bytes(), entry, DETAIL_START.as_bytes(), detail.unwrap_or(b"null"), b"}\n"]
}

/// Gives the line, without its LF, that stands for a pruned entry.
pub fn stub(leaf: Hash) -> String {
    format!("{STUB_START}\"{leaf}\"}}")
}

impl Seal {
    pub fn to_line(&self) -> String {
        let (prev, size) = (self.prev, self.size);
        let (root, sig) =
            (BASE64_STANDARD.encode(self.root), BASE64_STANDARD.encode(&self.signature));
        format!(r#"{SEAL_START}{{"prev":"{prev}","size":{size},"root":"{root}","sig":"{sig}"}}}}"#)
    }

    /// No later line covers the last seal, so it has exactly one spelling.
    fn parse(line: &str) -> Option<Self> {
        let rest = line.strip_prefix(SEAL_START)?.strip_prefix(r#"{"prev":""#)?;
        let (prev, rest) = rest.split_at_checked(64)?;
        let (size, rest) = rest.strip_prefix(r#"","size":"#)?.split_once(',')?;
        let (root, rest) = rest.strip_prefix(r#""root":""#)?.split_at_checked(44)?;
        let rest = rest.strip_prefix(r#"","sig":""#)?;
        Some(Self {
            prev: Hash::from_hex(prev)?,
            size: size.parse().ok().filter(|_| !size.starts_with(['0', '+']))?,
            root: decode_node(root)?,
            signature: BASE64_STANDARD.decode(rest.strip_suffix(r#""}}"#)?).ok()?,
        })
    }
}
