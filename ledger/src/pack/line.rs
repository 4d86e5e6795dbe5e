//! The lines of a pack.

use serde::{Deserialize, Serialize};

use super::{Flaw, Rejected, VERSION};
use crate::line::{DETAIL_MARK, DETAIL_START, ENTRY_START, Head};

pub const PACK_START: &str = r#"{"exeat_pack":"#;

/// The first line. Nobody signs it, so the lines after it must bear it out.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Header {
    pub exeat_pack: u64,
    pub tenant: String,
    pub details: bool,
}

/// The lines that are not the ledger's.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Own {
    Hidden { entries: u64, roots: Vec<String> },
    Checkpoint(String),
    End {},
}

impl Header {
    pub fn parse(line: &[u8]) -> Result<Self, Rejected> {
        #[derive(Deserialize)]
        struct Versioned {
            exeat_pack: u64,
        }
        if line.starts_with(&[0xff, 0xfe]) || line.iter().take(2).any(|&byte| byte == 0) {
            return Err(Rejected::OtherFile("it seems to be saved as UTF-16; a pack is UTF-8"));
        }
        match serde_json::from_slice(line) {
            Ok(Versioned { exeat_pack: VERSION }) => serde_json::from_slice(line)
                .map_err(|_| Rejected::Flawed { line: Some(1), flaw: Flaw::Unreadable }),
            Ok(Versioned { exeat_pack }) if exeat_pack > VERSION => {
                Err(Rejected::NewerFormat(exeat_pack))
            }
            _ => Err(Rejected::OtherFile("it is not a pack, as `exeat-audit export` writes them")),
        }
    }
}

/// E, and D if the line has one. Nothing for a line that is not an entry's.
pub(super) fn split_entry(line: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let rest = line.strip_prefix(ENTRY_START.as_bytes())?.strip_suffix(b"}")?;
    match DETAIL_MARK.find(rest) {
        Some(at) => Some((rest.get(..at)?, rest.get(at + DETAIL_START.len()..))),
        None => Some((rest, None)),
    }
}

pub(super) fn head_of(entry: &[u8]) -> Result<Head<'_>, Flaw> {
    serde_json::from_slice(entry).map_err(|_| Flaw::Unreadable)
}

pub(super) fn data_of<'a, T: Deserialize<'a>>(head: &Head<'a>) -> Result<T, Flaw> {
    let data = head.data.and_then(|data| serde_json::from_str(data.get()).ok());
    data.ok_or(Flaw::BadKind(head.seq))
}
