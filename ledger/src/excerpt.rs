//! Reads within one segment, from any place. How the segment joins the others, and whether its
//! removals were allowed, is for the caller to check.

use crate::{Batch, Bookmark, LedgerStore, Result, VerifierKey, scan::Scanner, store::Segment};

pub struct Excerpt {
    scanner: Scanner,
    finished: bool,
}

impl Excerpt {
    /// Opens the segment that starts at `first`. It is `finished` if a later one exists.
    pub fn open(dir: &LedgerStore, first: u64, finished: bool) -> Result<Self> {
        Ok(Self { scanner: Scanner::open(Segment::new(dir, first), true)?, finished })
    }

    /// Says where the segment starts and the key in force there, by its opener's own account.
    pub fn opening(&self) -> Result<(Bookmark, VerifierKey)> {
        let chain = Scanner::opening(&self.scanner.segment)?;
        Ok((Bookmark::new(&chain, 0, 0), chain.key))
    }

    /// The next batch must then follow from `bookmark`, and be sealed by `key`.
    pub fn jump(&mut self, bookmark: Bookmark, key: VerifierKey) -> Result<()> {
        self.scanner.jump(bookmark, key)
    }

    /// Reads the writer's next batch, and returns false at the end of what is sealed.
    pub fn advance(&mut self) -> Result<bool> {
        self.advance_to(0)
    }

    /// Does the same, but may read on as far as the first seal of at least `size` entries.
    pub fn advance_to(&mut self, size: u64) -> Result<bool> {
        self.scanner.advance_to(size, self.finished)
    }

    pub fn batch(&self) -> &Batch {
        &self.scanner.batch
    }

    /// Gives the key that the segment's opener names, once a batch has been read.
    pub(crate) fn sealed_by(&self) -> Option<&VerifierKey> {
        self.scanner.sealed.as_ref().map(|sealed| &sealed.opening.key)
    }

    /// Gives the position after the last batch read, and the key in force there.
    pub fn bookmark(&self) -> Option<(Bookmark, &VerifierKey)> {
        self.scanner.sealed.as_ref().map(|sealed| (sealed.bookmark(), &sealed.chain.key))
    }
}
