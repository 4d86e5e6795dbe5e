//! One pass over a ledger's rows: through the index as far as that helps, and then line by line.

use std::collections::{BTreeMap, VecDeque};

use exeat_ledger::{Checkpoint, LedgerStore, ReadAhead, Reader, Start};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Doubt, Filter, Match, Position, Restated, Result, Row, Scope, Sentence,
    index::{Effort, HandedOut, Index, IndexSearch, Wanted},
    row::widen,
    verify::KnownAnchors,
};

pub struct Pass<'a> {
    pub dir: &'a LedgerStore,
    pub position: Position,
    known: KnownAnchors<'a>,
    /// The earliest and latest time of the entries so far, read or not.
    pub times: Option<(Timestamp, Timestamp)>,
    /// The rows that were read and kept, and not yet taken.
    pub queue: VecDeque<Row>,
    /// How many entries could not say whether they match, by cause.
    pub doubts: BTreeMap<Doubt, u64>,
    pub at_end: bool,
    /// If this is set, only the entries under it are given, and they must still have its root.
    pub verified: Option<&'a Checkpoint>,
    pub has_verified_root: bool,
    scope: &'a Scope,
    source: RowSource<'a>,
    handed_out: HandedOut,
    restated: Restated,
    /// When the current segment was opened.
    opened: Option<Timestamp>,
    saw_removal: bool,
}

enum RowSource<'a> {
    Index(Box<IndexSearch<'a>>),
    Files(ReadAhead<Vec<Result<Row>>>),
}

impl RowSource<'_> {
    fn files(reader: Reader) -> Self {
        Self::Files(ReadAhead::new(reader, |batch| batch.records().map(Row::parse).collect()))
    }
}

impl<'a> Pass<'a> {
    /// Reads every row from `start`, or a little before it.
    pub fn from(scope: &'a Scope, dir: &'a LedgerStore, start: Start) -> Result<Self> {
        Self::open(scope, dir, || Ok(RowSource::files(scope.reader(dir, start)?)))
    }

    /// Reads at least the wanted rows, and those that cannot say whether they are. The latter may
    /// come as stand-ins.
    pub fn of(scope: &'a Scope, dir: &'a LedgerStore, wanted: Wanted<'a>) -> Result<Self> {
        Self::open(scope, dir, || {
            let helps = !wanted.is_everything();
            Ok(match helps.then(|| Index::open(scope, dir, Effort::CatchUp)).flatten() {
                Some(index) => RowSource::Index(IndexSearch::new(index, wanted).into()),
                None => RowSource::files(scope.reader(dir, Start::First)?),
            })
        })
    }

    /// Reads one more batch, and queues its rows that pass the filter, or all if there is none.
    pub fn read_batch(&mut self, filter: Option<&Filter>) -> Result<()> {
        for mut row in self.next_rows()? {
            match filter.map(|filter| (filter.test(&row), filter)) {
                None | Some((Match::Yes, _)) => self.queue.push_back(row),
                Some((Match::CannotSay(Doubt::NearMatch), filter)) => {
                    let near = Value::from(row.near_matches(&filter.subject));
                    row.keys.insert("near_match", near);
                    self.queue.push_back(row);
                }
                Some((Match::CannotSay(doubt), _)) => {
                    *self.doubts.entry(doubt).or_default() += row.stands_for;
                }
                Some((Match::No, _)) => {}
            }
        }
        Ok(())
    }

    /// Gives some more rows, perhaps none. It can be called after the end, to follow a live ledger.
    pub fn next_rows(&mut self) -> Result<Vec<Row>> {
        let mut rows = self.next_as_stored()?;
        self.at_end = rows.is_none();
        rows.iter_mut().flatten().try_for_each(|row| self.restated.apply(row))?;
        Ok(rows.unwrap_or_default())
    }

    fn next_as_stored(&mut self) -> Result<Option<Vec<Row>>> {
        let reader = match &mut self.source {
            RowSource::Files(reader) => reader,
            RowSource::Index(search) => {
                if let Some(rows) = search.next(&self.restated) {
                    rows.last().into_iter().for_each(|row| self.position.reach(row.seq + 1));
                    return Ok(Some(rows));
                }
                self.handed_out = search.handed_out();
                let (index, from) = (&mut search.index, self.handed_out.before);
                index.times().for_each(|time| widen(&mut self.times, time));
                // This is true only once, since whoever follows the ledger comes back and reads on.
                if std::mem::take(&mut index.reaches_end) && from == index.size() {
                    self.position.reach(from);
                    return Ok(None);
                }
                let by_segment = || self.scope.reader(self.dir, Start::Entry(from));
                let reader = index.reader(from).map_or_else(by_segment, Ok)?;
                self.source = RowSource::files(reader);
                return Ok(Some(Vec::new()));
            }
        };
        let Some((batch, parsed)) = reader.next_batch()? else { return Ok(None) };
        self.position.pass(&batch);
        let mut rows = Vec::with_capacity(parsed.len());
        let end = self.verified.map_or(u64::MAX, Checkpoint::size);
        let is_wanted = |seq| seq < end && !self.handed_out.contains(seq);
        for (record, row) in batch.records().zip(parsed).filter(|(it, _)| is_wanted(it.seq)) {
            self.saw_removal |= record.detail.is_none();
            let mut row = row?;
            row.date(&mut self.opened);
            row.time.into_iter().for_each(|time| widen(&mut self.times, time));
            rows.push(row);
        }
        if let Some((verified, root)) = self.verified.zip(batch.root_at(end)) {
            self.has_verified_root = root == *verified.root();
        }
        Ok(Some(rows))
    }

    /// Says whether something that was read is missing a part, and only the ledger's end can show
    /// that it was allowed to go.
    pub fn owes_check(&self) -> bool {
        self.saw_removal && !self.at_end
    }

    /// Warns of each way in which the ledger falls short of what is known of it.
    pub fn shortfalls(&self) -> Vec<Sentence> {
        self.known.warnings(self.at_end.then_some(self.position.next_seq))
    }

    fn open(
        scope: &'a Scope,
        dir: &'a LedgerStore,
        source: impl FnOnce() -> Result<RowSource<'a>>,
    ) -> Result<Self> {
        scope.keys()?;
        Ok(Self {
            known: KnownAnchors::of(scope, dir),
            source: source()?,
            position: Position::new(dir),
            times: None,
            queue: VecDeque::new(),
            doubts: BTreeMap::new(),
            at_end: false,
            verified: None,
            has_verified_root: false,
            handed_out: HandedOut::default(),
            restated: Restated::new(scope, dir),
            opened: None,
            saw_removal: false,
            dir,
            scope,
        })
    }
}
