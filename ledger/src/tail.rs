//! What follows a ledger's last seal, and whether a crash explains it.

use std::path::PathBuf;

use crate::line::SEAL_START;

/// Bytes after the last seal: a write under way, or what a crash left of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tail {
    pub file: PathBuf,
    pub bytes: u64,
}

/// Says whether `rest`, which starts with a line that failed, can be part of one unsynced write.
pub(crate) fn crash_could_leave(rest: &[u8]) -> bool {
    let has_holes = rest.contains(&0);
    let mut lines = rest.split_inclusive(|&byte| byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        let seal = line.starts_with(SEAL_START.as_bytes());
        let whole_line =
            line.ends_with(b"}\n") || (line.starts_with(b"{") && line.ends_with(b"\n"));
        let whole_seal = seal && line.windows(3).any(|bytes| bytes.starts_with(b"}}"));
        if (seal && lines.peek().is_some()) || (!has_holes && (whole_line || whole_seal)) {
            return false;
        }
    }
    true
}
