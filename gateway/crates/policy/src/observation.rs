//! `observe_until`: for a limited time, a source's tools pass unfiltered without being named.
//!
//! Which tools those are is kept with their pins, so that one which appears later has to be accepted.

use std::{collections::BTreeMap, fmt, path::Path};

use exeat_base::{Result, deployment::read_json};
use exeat_ledger::Effect;
use jiff::{Span, Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::reader::{Field, Read};

pub const PINS_FILE: &str = "pins.json";
const USUAL_DAYS: i64 = 30;
const MAX_DAYS: i64 = 90;

/// It lasts to the end of its last day, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Observation {
    pub last_day: Date,
    pub end: Timestamp,
}

/// A tool that was accepted for observation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Accepted {
    /// The name that agents call it by.
    pub name: String,
    pub effect: Effect,
    pub arguments: Vec<String>,
}

/// The accepted tools by source, and then by their names at that source.
pub type AcceptedTools = BTreeMap<String, BTreeMap<String, Accepted>>;

impl Observation {
    /// The last day of one that starts now, and lasts the usual time.
    pub fn usual_last_day() -> Date {
        in_days(USUAL_DAYS)
    }

    pub(super) fn read(field: Field<'_>) -> Read<Self> {
        let help = || format!("for example, observe_until = {}", Self::usual_last_day());
        let written = field.json()?;
        // A date's parser would also take a time, and drop it.
        let last_day = written
            .as_str()
            .and_then(|text| text.parse::<Date>().ok().filter(|day| day.to_string() == text));
        let last_day =
            last_day.ok_or_else(|| field.problem("`observe_until` is a date", help()))?;
        let end = last_day.tomorrow().and_then(|day| day.to_zoned_datetime(TimeZone::UTC)).ok();
        let end = end.filter(|_| last_day <= in_days(MAX_DAYS)).ok_or_else(|| {
            field.problem(format!("an observation can last {MAX_DAYS} days at most"), help())
        })?;
        Ok(Self { last_day, end: end.timestamp() })
    }

    pub fn is_on(self) -> bool {
        Timestamp::now() < self.end
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "under observation until {}", self.last_day)
    }
}

/// Reads them from the pins in `home`, the data folder.
pub fn accepted_tools(home: &Path) -> Result<AcceptedTools> {
    #[derive(Deserialize)]
    struct Pin {
        observed: Option<Accepted>,
    }

    let help = "restore it, or delete it to accept the tools as they are now";
    let pins: Option<BTreeMap<String, BTreeMap<String, Pin>>> =
        read_json(&home.join(PINS_FILE), help)?;
    let accepted = |(source, pins): (_, BTreeMap<_, Pin>)| {
        (source, pins.into_iter().filter_map(|(name, pin)| Some((name, pin.observed?))).collect())
    };
    Ok(pins.into_iter().flatten().map(accepted).collect())
}

fn in_days(days: i64) -> Date {
    let today = exeat_base::days::day_of(Timestamp::now());
    today.checked_add(Span::new().days(days)).unwrap_or(today)
}

/// The nearest name that the ledger and model providers take.
pub fn as_name(remote: &str) -> String {
    let name: String = remote
        .chars()
        .take(64)
        .map(|c| if crate::is_name(&c.to_string()) { c } else { '_' })
        .collect();
    if name.is_empty() { "_".into() } else { name }
}
