//! Reads one segment batch by batch, and tells an unsealed tail from damage.
//!
//! A signature takes as long to check as twenty entries, so short batches are read as one *run*,
//! under its last seal. A run that fails for any reason is read again seal by seal. So what is good
//! is still handed out, and a fault is found where it lies.

use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};

use crate::{
    Batch, Bookmark, Checkpoint, Damage, Error, FORMAT, Hash, Kind, Result, Tail, VerifierKey,
    chain::Chain,
    data::Opener,
    line::{ENTRY_START, Line},
    store::{Segment, Stream},
    tail::crash_could_leave,
};

/// This limit does not count the opener in a segment's first batch.
pub const MAX_BATCH_BYTES: u64 = 64 << 20;
/// An opener lists every tenant. Earlier releases listed every budget too, without a limit.
pub const MAX_OPENER_BYTES: u64 = 256 << 20;
/// A run ends at the first seal past this, so that it stays in the processor's cache.
const RUN_BYTES: u64 = 384 << 10;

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
    /// A run failed before this offset, so each seal up to there is checked by itself.
    careful_until: u64,
    /// The offset and line at which reading began, if that was at a bookmark.
    jumped_to: Option<(u64, u64)>,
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

/// The last seal's checkpoint, and the format and state that the opener gives if there was one.
type Read = (Checkpoint, Option<(u64, Chain)>);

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
            careful_until: 0,
            jumped_to: None,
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
        self.start_at((bookmark.offset(), bookmark.lines), bookmark.into_chain(key))
    }

    fn start_at(&mut self, (end, lines): (u64, u64), chain: Chain) -> Result<()> {
        self.jumped_to = Some((end, lines));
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
        self.advance_to(u64::MAX, finished)
    }

    /// Does the same, but reads no further than the first seal of at least `size` entries.
    pub fn advance_to(&mut self, size: u64, finished: bool) -> Result<bool> {
        let finished = finished || self.file.get_ref().as_file().is_none();
        let mut outcome = self.read_batch(size, finished);
        if !finished && matches!(outcome, Err(Error::Broken(_))) {
            // A restarting writer may have replaced the tail between two of our reads.
            self.rewind()?;
            outcome = self.read_batch(size, finished);
        }
        let Some((checkpoint, opened)) = outcome? else {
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
        if let Err((entry, damage)) = self.batch.apply(&mut chain, self.segment.first) {
            if self.holds_run() {
                self.go_back(start, opening)?;
                return self.advance_to(size, finished);
            }
            let line = lines + self.batch.lines_before(entry) + 1;
            return Err(Error::broken(&self.segment.path, Some(line), entry, damage));
        }
        let (end, lines) =
            (start + self.batch.stored_bytes(), lines + self.batch.lines_before(u64::MAX));
        self.sealed = Some(Sealed { opening, chain, checkpoint, batch_start: start, end, lines });
        Ok(true)
    }

    /// If the last batch was a run, goes back to read it again seal by seal, and says so.
    pub fn split_run(&mut self) -> Result<bool> {
        let is_run = self.holds_run();
        let Some(sealed) = self.sealed.take_if(|_| is_run) else { return Ok(false) };
        self.go_back(sealed.batch_start, sealed.opening).map(|()| true)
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

    fn holds_run(&self) -> bool {
        self.batch.slots.iter().rev().skip(1).any(|slot| slot.seal.is_some())
    }

    /// Returns to the `start` of a run that has already changed the chain. To keep a copy of the chain
    /// would slow every good run, so all before it is read again. `self.sealed` must have been taken.
    fn go_back(&mut self, start: u64, opening: Chain) -> Result<()> {
        let (size, end) = (self.batch.tree_before.size(), start + self.batch.stored_bytes());
        match self.jumped_to {
            Some(position) => self.start_at(position, opening)?,
            None => self.rewind()?,
        }
        self.careful_until = 0;
        while self.position().0 < start && self.advance_to(size, true)? {}
        self.careful_until = end;
        let changed = || Error::broken(&self.segment.path, None, size, Damage::Unlinked);
        if self.position().0 == start { Ok(()) } else { Err(changed()) }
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
        let read = read_line(&mut self.file, room, &mut self.batch.bytes);
        let read = read.map_err(Error::io("read", &self.segment.path))?;
        Ok(read > 0 && self.batch.bytes.ends_with(b"\n"))
    }

    /// Reads a run that ends by the first seal of at least `size` entries, or else a single batch.
    fn read_batch(&mut self, size: u64, finished: bool) -> Result<Option<Read>> {
        // A segment's first batch is always by itself, since orders and rotations are looked for there.
        let start = self.position().0;
        let size = if self.sealed.is_some() && start >= self.careful_until { size } else { 0 };
        let outcome = self.read_run(size, finished);
        let is_run = || self.batch.slots.iter().any(|slot| slot.seal.is_some());
        if matches!(outcome, Ok(None) | Err(Error::Broken(_))) && is_run() {
            let seals = self.batch.slots.iter().rev().find_map(|slot| slot.seal.as_ref());
            self.careful_until = start + seals.map_or(0, |seal| seal.end as u64);
            self.rewind()?;
            return self.read_run(0, finished);
        }
        outcome
    }

    fn read_run(&mut self, size: u64, finished: bool) -> Result<Option<Read>> {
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
            let seal = match self.batch.check_line(line.clone()) {
                Ok(None) => continue,
                Ok(Some(seal)) => seal,
                Err((entry, damage)) => break Stop { at, entry, damage },
            };
            // Nothing covers a seal before a stub, which has no `prev`.
            if seal.size < size
                && self.batch.stored_bytes() < RUN_BYTES
                && self.batch.can_be_covered(&seal)
                && self.file.buffer().starts_with(ENTRY_START.as_bytes())
            {
                self.batch.add_seal(line);
                continue;
            }
            match self.batch.check_seal(seal, chain) {
                Ok(checkpoint) if !self.check_signatures || checkpoint.is_signed_by(&chain.key) => {
                    self.batch.add_seal(line);
                    return Ok(Some((checkpoint, opened)));
                }
                Ok(seal) => {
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

/// Does as [`BufRead::read_until`] for at most `most` bytes, with a search that is four times as fast.
fn read_line(file: &mut impl BufRead, most: u64, bytes: &mut Vec<u8>) -> io::Result<u64> {
    let mut read = 0;
    loop {
        let buffered = match file.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            buffered => buffered?,
        };
        let room = buffered.get(..(most - read) as usize).unwrap_or(buffered);
        let end = memchr::memchr(b'\n', room);
        let part = end.and_then(|end| room.get(..=end)).unwrap_or(room);
        let length = part.len();
        bytes.extend_from_slice(part);
        file.consume(length);
        read += length as u64;
        if end.is_some() || length == 0 {
            return Ok(read);
        }
    }
}
