//! Reads one segment batch by batch, and tells an unsealed tail from damage.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    path::PathBuf,
};

use crate::{
    Batch, Bookmark, Checkpoint, Damage, Error, FORMAT, Hash, Kind, Result, VerifierKey,
    chain::Chain,
    data::Opener,
    line::{Line, SEAL_START},
    store::{Segment, Stream},
};

/// This limit does not count the opener in a segment's first batch.
pub const MAX_BATCH_BYTES: u64 = 64 << 20;
/// An opener lists every tenant. Earlier releases listed every budget too, without a limit.
pub const MAX_OPENER_BYTES: u64 = 256 << 20;

/// Bytes after the last seal: a write under way, or what a crash left of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tail {
    pub file: PathBuf,
    pub bytes: u64,
}

pub(crate) struct Scanner {
    pub segment: Segment,
    file: BufReader<Stream>,
    /// Each seal covers all before it, so a writer that resumes checks only the last one.
    check_signatures: bool,
    pub batch: Batch,
    /// This is `None` until the first batch has been read.
    pub sealed: Option<Sealed>,
    /// The length of the segment's first line, once that has been read.
    pub opener_bytes: u64,
    tail_bytes: u64,
}

/// What is known after a good seal.
pub(crate) struct Sealed {
    /// The state before the segment, by its opener's own account.
    pub opening: Chain,
    pub chain: Chain,
    pub checkpoint: Checkpoint,
    /// Where the last batch lies in the file.
    pub batch_start: u64,
    pub end: u64,
    lines: u64,
}

impl Sealed {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark::new(&self.chain, self.end, self.lines)
    }
}

/// The line at `at` in the batch's bytes failed a check.
struct Stop {
    at: usize,
    entry: u64,
    damage: Damage,
}

impl Scanner {
    pub fn open(segment: Segment, check_signatures: bool) -> Result<Self> {
        Ok(Self::of(segment.open()?, segment, check_signatures))
    }

    /// Opens a segment for its first batch. Of a dropped one, it reads only the head.
    pub fn open_start(segment: Segment) -> Result<Self> {
        Ok(Self::of(segment.open_start()?, segment, true))
    }

    fn of(file: Stream, segment: Segment, check_signatures: bool) -> Self {
        let file = BufReader::with_capacity(64 << 10, file);
        Self {
            segment,
            file,
            check_signatures,
            batch: Batch::default(),
            sealed: None,
            opener_bytes: 0,
            tail_bytes: 0,
        }
    }

    /// Gives the state before a segment, by its opener's own account.
    pub fn opening(segment: &Segment) -> Result<Chain> {
        let mut scanner = Self::open_start(segment.clone())?;
        scanner.read_line()?;
        let opened = scanner.opener(scanner.batch.bytes.trim_ascii_end());
        let bad = || Error::broken(&segment.path, Some(1), segment.first, Damage::BadOpener);
        opened.map(|(_, chain)| chain).ok_or_else(bad)
    }

    /// Goes on from `bookmark`. Until a batch has been read, the checkpoint has no signature.
    pub fn jump(&mut self, bookmark: Bookmark, key: VerifierKey) -> Result<()> {
        let (end, lines, chain) = (bookmark.offset(), bookmark.lines, bookmark.into_chain(key));
        let (size, root) = (chain.tree.size(), chain.tree.root());
        let checkpoint = Checkpoint::new(chain.key.origin(), size, root, Vec::new());
        let opening = chain.clone();
        self.sealed = Some(Sealed { opening, chain, checkpoint, batch_start: end, end, lines });
        self.rewind()
    }

    /// Reads the next batch into `self.batch`, or finds the end of what is sealed. After the
    /// end, it can be called again to see what has been written since.
    ///
    /// A `finished` segment has a later one after it, so it can have no tail. Nor can an archive.
    pub fn advance(&mut self, finished: bool) -> Result<bool> {
        let finished = finished || self.file.get_ref().as_file().is_none();
        let mut outcome = self.read_batch(finished);
        if !finished && matches!(outcome, Err(Error::Broken(_))) {
            // A restarting writer may have replaced the tail between two of our reads.
            self.rewind()?;
            outcome = self.read_batch(finished);
        }
        let Some((checkpoint, seal_at, opened)) = outcome? else {
            self.rewind()?;
            return Ok(false);
        };

        let (start, lines) = self.position();
        let (opening, mut chain) = match (self.sealed.take(), opened) {
            (Some(sealed), _) => (sealed.opening, sealed.chain),
            (None, Some((_, chain))) if self.segment.is_misfiled(&chain.key) => {
                let Segment { first, path, .. } = &self.segment;
                return Err(Error::broken(path, None, *first, Damage::OtherLedger));
            }
            (None, Some((FORMAT, chain))) => (chain.clone(), chain),
            (None, opened) => {
                let format = opened.map_or(0, |(format, _)| format);
                return Err(Error::NewerFormat { file: self.segment.path.clone(), format });
            }
        };
        let seal =
            Hash::of(self.batch.bytes.get(seal_at..self.batch.bytes.len() - 1).unwrap_or_default());
        let first = chain.tree.size();
        self.batch.apply(&mut chain, self.segment.first, seal).map_err(|(entry, damage)| {
            Error::broken(&self.segment.path, Some(lines + entry - first + 1), entry, damage)
        })?;
        let (end, lines) =
            (start + self.batch.stored_bytes(), lines + self.batch.slots.len() as u64 + 1);
        self.sealed = Some(Sealed { opening, chain, checkpoint, batch_start: start, end, lines });
        Ok(true)
    }

    /// Gives what followed the last seal when [`Self::advance`] last found the end.
    pub fn tail(&self) -> Option<Tail> {
        (self.tail_bytes > 0)
            .then(|| Tail { file: self.segment.path.clone(), bytes: self.tail_bytes })
    }

    /// Describes the open file, which may no longer be the one at the segment's path.
    pub fn metadata(&self) -> Option<std::fs::Metadata> {
        self.file.get_ref().as_file()?.metadata().ok()
    }

    /// Makes what was read durable, so that a checkpoint from it cannot outlive it.
    pub fn sync(&self) -> Result<()> {
        let Some(file) = self.file.get_ref().as_file() else { return Ok(()) };
        match file.sync_data() {
            // Read-only media have nothing to sync, and say so in these ways.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput
                ) =>
            {
                Ok(())
            }
            synced => synced
                .and_then(|()| self.sync_name())
                .map_err(Error::io("sync", &self.segment.path)),
        }
    }

    /// Checks that this segment starts where `before` ends, or else at a key in `trusted`.
    /// Call it after the first [`Self::advance`].
    pub fn link(
        segment: &Segment,
        opening: Option<&Chain>,
        before: Option<&Chain>,
        trusted: &[VerifierKey],
    ) -> Result<()> {
        let size = before.map_or(0, |before| before.tree.size());
        let linked = match (before, opening) {
            _ if segment.first != size => Err(Damage::between_segments(size, segment.first)),
            (None, None) => Err(Damage::NothingSealed),
            (Some(_), None) => Ok(()),
            (Some(before), Some(opening)) => before.leads_to(opening),
            (None, Some(opening)) if !trusted.contains(&opening.key) => Err(Damage::UntrustedKey),
            (None, Some(opening)) => Chain::empty(opening.key.clone()).leads_to(opening),
        };
        linked.map_err(|damage| Error::broken(&segment.path, None, size, damage))
    }

    /// A new segment's name is durable only once its folder is synced.
    fn sync_name(&self) -> io::Result<()> {
        let only_batch = self.sealed.as_ref().is_some_and(|sealed| sealed.batch_start == 0);
        if only_batch { crate::files::sync_parent(&self.segment.path) } else { Ok(()) }
    }

    /// Gives the sealed bytes and lines so far.
    fn position(&self) -> (u64, u64) {
        self.sealed.as_ref().map_or((0, 0), |sealed| (sealed.end, sealed.lines))
    }

    fn rewind(&mut self) -> Result<()> {
        let sought = self.file.seek(SeekFrom::Start(self.position().0));
        sought.map(drop).map_err(Error::io("read", &self.segment.path))
    }

    /// Says how long the batch that is being read may be.
    fn limit(&self) -> u64 {
        match (&self.sealed, self.opener_bytes) {
            (Some(_), _) => MAX_BATCH_BYTES,
            (None, 0) => MAX_OPENER_BYTES,
            (None, opener_bytes) => opener_bytes + MAX_BATCH_BYTES,
        }
    }

    /// Appends a line to the batch's bytes, and says whether it is complete.
    fn read_line(&mut self) -> Result<bool> {
        let room = (self.limit() + 1).saturating_sub(self.batch.stored_bytes());
        let read = self.file.by_ref().take(room).read_until(b'\n', &mut self.batch.bytes);
        let read = read.map_err(Error::io("read", &self.segment.path))?;
        Ok(read > 0 && self.batch.bytes.ends_with(b"\n"))
    }

    /// Gives the seal's checkpoint, where the seal starts, and what the opener says if there is
    /// one.
    #[expect(clippy::type_complexity, reason = "private, and taken apart by its one caller")]
    fn read_batch(
        &mut self,
        finished: bool,
    ) -> Result<Option<(Checkpoint, usize, Option<(u64, Chain)>)>> {
        self.batch.bytes.clear();
        self.batch.slots.clear();
        let mut entry = self.segment.first;
        if let Some(sealed) = &self.sealed {
            self.batch.begin(&sealed.chain);
            entry = self.batch.next_seq();
        } else {
            self.opener_bytes = 0;
        }
        let mut opened = None;
        let stop = loop {
            let at = self.batch.bytes.len();
            if !self.read_line()? {
                let whole = self.batch.bytes.is_empty() && self.sealed.is_some();
                if self.batch.stored_bytes() > self.limit() {
                    return Err(self.fault(Stop { at, entry, damage: Damage::BatchTooLong }));
                } else if finished && !whole {
                    return Err(self.fault(Stop { at, entry, damage: Damage::CutShort }));
                } else if !crash_could_leave(self.batch.bytes.get(at..).unwrap_or_default()) {
                    return Err(self.fault(Stop { at, entry, damage: Damage::Unreadable }));
                }
                // Reading on could take the rest of a line under way for a line of its own.
                self.tail_bytes = self.batch.stored_bytes();
                return Ok(None);
            }
            let line = at..self.batch.bytes.len() - 1;
            if self.sealed.is_none() && at == 0 {
                self.opener_bytes = self.batch.stored_bytes();
                opened = self.opener(self.batch.bytes.get(line.clone()).unwrap_or_default());
                opened.iter().for_each(|(_, chain)| self.batch.begin(chain));
            }
            let sealed = self.sealed.as_ref().map(|sealed| &sealed.chain);
            let Some(chain) = sealed.or(opened.as_ref().map(|(_, chain)| chain)) else {
                let converted = self.batch.bytes.ends_with(b"}\r\n");
                let damage = if converted { Damage::LineEndsConverted } else { Damage::BadOpener };
                break Stop { at, entry, damage };
            };
            match self.batch.check_line(line, chain) {
                Ok(None) => {}
                Ok(Some(checkpoint))
                    if !self.check_signatures || checkpoint.is_signed_by(&chain.key) =>
                {
                    return Ok(Some((checkpoint, at, opened)));
                }
                Ok(Some(seal)) => {
                    break Stop { at, entry: seal.size() - 1, damage: Damage::BadSignature };
                }
                Err((entry, damage)) => break Stop { at, entry, damage },
            }
        };

        while self.read_line()? {}
        let rest = self.batch.bytes.get(stop.at..).unwrap_or_default();
        if finished || self.batch.stored_bytes() > self.limit() || !crash_could_leave(rest) {
            return Err(self.fault(stop));
        }
        self.tail_bytes = self.batch.stored_bytes();
        Ok(None)
    }

    fn opener(&self, line: &[u8]) -> Option<(u64, Chain)> {
        let Line::Entry { head, .. } = Line::parse(line)? else { return None };
        if head.kind != Kind::Segment.as_str() || head.seq != self.segment.first {
            return None;
        }
        let opener: Opener = head.data()?;
        Some((opener.format, Chain::claimed_by(opener, &head)?))
    }

    fn fault(&self, Stop { at, mut entry, damage }: Stop) -> Error {
        let mut line = self.position().1 + self.batch.slots.len() as u64 + 1;
        if damage == Damage::EntryChanged {
            // Two lines disagree. If the line after them disowns the second, that one was changed.
            let rest = self.batch.bytes.get(at..).unwrap_or_default();
            let mut lines = rest.split(|&byte| byte == b'\n').map(Line::parse);
            match (lines.next().flatten(), lines.next().flatten().and_then(|next| next.prev())) {
                (Some(Line::Entry { entry: second, .. }), Some(prev))
                    if Hash::of(second) != prev =>
                {
                    entry += 1
                }
                _ => line -= 1,
            }
        }
        Error::broken(&self.segment.path, Some(line), entry, damage)
    }
}

/// Says whether `rest`, which starts with a line that failed, can be part of one unsynced write.
fn crash_could_leave(rest: &[u8]) -> bool {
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
