//! The stretch of time that a search or a question is about.

use clap::Args;
use jiff::Timestamp;

use super::when::When;
use crate::{Failure, Result, words};

#[derive(Args, Clone, Default)]
pub struct Period {
    /// From this time: 2026-10-01, "2026-10-01 14:00", yesterday, "last tuesday", 7d, 90m.
    /// In the --time-zone, unless it ends with an offset, such as +02:00
    #[arg(long, value_name = "WHEN")]
    pub since: Option<When>,
    /// Up to and including this time; a date includes the whole day
    #[arg(long, value_name = "WHEN")]
    pub until: Option<When>,
    /// On this day, or in this month (2026-10) or quarter (2026-Q4)
    #[arg(long, visible_alias = "during", value_name = "WHEN", value_parser = When::whole_days)]
    #[arg(conflicts_with_all = ["since", "until"])]
    pub on: Option<When>,
}

impl Period {
    pub fn first(&self) -> Option<Timestamp> {
        self.since.or(self.on).map(|when| when.first)
    }

    pub fn last(&self) -> Option<Timestamp> {
        self.until.or(self.on).map(|when| when.last)
    }

    pub fn is_bounded(&self) -> bool {
        self.since.or(self.until).or(self.on).is_some()
    }

    pub fn overlaps(&self, (earliest, latest): (Timestamp, Timestamp)) -> bool {
        self.first().is_none_or(|it| it <= latest) && self.last().is_none_or(|it| earliest <= it)
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        self.overlaps((time, time))
    }

    /// Says how the period was understood, or gives `None` if it is all time.
    pub fn describe(&self) -> Result<Option<String>> {
        let since = self.first().map(|first| format!("from {}", words::time(first)));
        let until = self.last().map(|last| format!("up to {}", words::time(last)));
        let period = since.into_iter().chain(until).collect::<Vec<_>>().join(" ");
        if self.first().zip(self.last()).is_some_and(|(first, last)| first > last) {
            return Err(Failure::EmptyPeriod(period));
        }
        Ok((!period.is_empty()).then_some(period))
    }
}
