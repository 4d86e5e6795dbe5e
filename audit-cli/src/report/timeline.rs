//! Calls over time, in steps that suit the length of the period.

use std::collections::BTreeMap;

use jiff::{
    Span, Timestamp, ToSpan,
    civil::{Date, DateTime},
    tz::Offset,
};

use crate::{questions::tally::Count, row::Row};

/// Grows with the ledger's hours, and not with its entries.
#[derive(Default)]
pub struct Timeline {
    hours: BTreeMap<DateTime, Count>,
}

#[derive(Clone, Copy)]
pub enum Step {
    Hour,
    Day,
    Week,
    Month,
    Year,
}

/// When it begins, and its released, refused and failed calls.
pub type Bucket = (DateTime, [u64; 3]);

impl Timeline {
    pub fn add(&mut self, row: &Row) {
        if let Some(time) = row.time {
            let hour = Step::Hour.floor(Offset::UTC.to_datetime(time));
            self.hours.entry(hour).or_default().add(row, 1);
        }
    }

    /// With the empty ones too. Every call must lie from `first` to `last`.
    pub fn buckets(&self, first: Timestamp, last: Timestamp) -> (Step, Vec<Bucket>) {
        let step = match last.duration_since(first).as_hours() / 24 {
            ..3 => Step::Hour,
            3..124 => Step::Day,
            124..732 => Step::Week,
            732..3660 => Step::Month,
            _ => Step::Year,
        };
        let [first, last] = [first, last].map(|time| Offset::UTC.to_datetime(time));
        let starts = step.floor(first).series(step.span()).take_while(|&start| start <= last);
        let mut buckets: BTreeMap<_, _> = starts.map(|start| (start, [0; 3])).collect();
        for (&hour, count) in &self.hours {
            let [released, refused, failed] = buckets.entry(step.floor(hour)).or_default();
            *released += count.released;
            *refused += count.refused;
            *failed += count.failed;
        }
        (step, buckets.into_iter().collect())
    }
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week from Monday",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    pub fn label(self, start: DateTime) -> String {
        let format = match self {
            Self::Hour => "%Y-%m-%d %H:00",
            Self::Day | Self::Week => "%Y-%m-%d",
            Self::Month => "%Y-%m",
            Self::Year => "%Y",
        };
        start.strftime(format).to_string()
    }

    fn span(self) -> Span {
        match self {
            Self::Hour => 1.hour(),
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
            Self::Year => 1.year(),
        }
    }

    fn floor(self, time: DateTime) -> DateTime {
        let date = time.date();
        let day: Date = match self {
            Self::Hour => return date.at(time.hour(), 0, 0, 0),
            Self::Day => date,
            Self::Week => date.saturating_sub(date.weekday().to_monday_zero_offset().days()),
            Self::Month => date.first_of_month(),
            Self::Year => date.first_of_year(),
        };
        day.into()
    }
}
