//! Gathers all that a report says, in one pass over the entries that were verified.

use std::path::Path;

use exeat_ledger::{Start, Verified};
use jiff::Timestamp;

use super::{
    activity::Activity,
    administration,
    chart::{Chart, OUTCOMES},
    cover::Cover,
    exceptions::Exceptions,
    fields::Fields,
    limits::Limits,
    notable,
    policies::Policies,
    running::Running,
    table::Table,
};
use crate::{failure::Failure, input::Scope, progress::Meter, row::Row, search::Position};

pub struct Findings<'a> {
    cover: &'a Cover,
    pub activity: Activity,
    pub fields: Fields,
    pub exceptions: Exceptions<'a>,
    pub policies: Policies,
    pub running: Running<'a>,
    pub administration: Table,
    pub notable: Table,
    pub limits: Limits,
}

impl<'a> Findings<'a> {
    pub fn new(cover: &'a Cover) -> Result<Self, Failure> {
        Ok(Self {
            cover,
            activity: Activity::default(),
            fields: Fields::default(),
            exceptions: Exceptions::new(cover),
            policies: Policies::default(),
            running: Running::new(cover)?,
            administration: administration::table(),
            notable: notable::table(),
            limits: Limits::default(),
        })
    }

    /// The ledger may have grown since it was verified, or have been swapped for another.
    pub fn read(mut self, scope: &Scope, dir: &Path, verified: &Verified) -> Result<Self, Failure> {
        let mut reader = scope.reader(dir, &scope.keys()?, Start::First)?;
        let (mut position, mut meter) = (Position::new(dir), Meter::new("reading"));
        let (size, mut same, mut opened) = (verified.checkpoint.size(), false, None);
        // To the end, since only there is it known whether a removal was allowed.
        while let Some(batch) = reader.next_batch()? {
            position.pass(batch);
            for record in batch.records().filter(|record| record.seq < size) {
                let mut row = Row::parse(record)?;
                row.date(&mut opened);
                self.see(&row);
            }
            if position.next_seq == size {
                same = reader.checkpoint()?.root() == verified.checkpoint.root();
            }
            meter.show(position.done_bytes, position.total_bytes);
        }
        if !same {
            let why = "the ledger was changed while the report was made, so none was written";
            return Err(Failure::Unanswerable(why.into()));
        }
        self.exceptions.finish();
        self.running.finish();
        Ok(self)
    }

    /// Over the period as far as it has passed. An open end is where the calls end.
    pub fn charts(&self, now: Timestamp) -> Vec<Chart> {
        let (calls, period) = (&self.activity.calls, &self.cover.period);
        let Some((first, last)) = calls.first.zip(calls.last) else { return Vec::new() };
        let last = period.last().map_or(last, |end| end.min(now).max(last));
        let buckets = self.activity.timeline.buckets(period.first().unwrap_or(first), last);
        let mut charts = vec![Chart::new("calls", "All calls", &OUTCOMES, &buckets)];
        if calls.released < calls.all {
            let title = "Calls that were not released";
            charts.push(Chart::new("refusals", title, &["refused", "failed"], &buckets));
        }
        charts
    }

    fn see(&mut self, row: &Row) {
        let (cover, covered) = (self.cover, self.cover.has(row));
        if covered && row.is("call") {
            self.activity.add_call(row);
            self.fields.add_call(row);
            notable::add_call(&mut self.notable, row, cover);
        } else if covered {
            self.activity.add_turned_away(row);
        }
        self.exceptions.see(row, covered);
        self.policies.see(row, cover);
        self.running.see(row);
        administration::see(&mut self.administration, row, cover);
        self.limits.see(row, cover);
    }
}
