//! Times as people type them.

use std::str::FromStr;

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, Time},
    fmt::temporal::Pieces,
    tz::Offset,
};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const INSTANT: SignedDuration = SignedDuration::from_nanos(1);

/// The stretch of time that a word names: a day, a second or an instant. Both ends are included.
#[derive(Clone, Copy)]
pub struct When {
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum WhenError {
    #[error(
        "{0} is ambiguous, since some put the day first and some the month; write the year first, \
         as in 2026-10-01"
    )]
    Ambiguous(String),
    #[error(
        "write a date that exists (2026-10-01), a time (\"2026-10-01 14:00\", \
         2026-10-01T14:00:00+02:00), today, yesterday, or how long ago (30s, 90m, 12h, 7d, 2w)"
    )]
    Unknown,
}

impl FromStr for When {
    type Err = WhenError;

    fn from_str(text: &str) -> Result<Self, WhenError> {
        if let Some(date) = text.split_whitespace().next().filter(|date| is_ambiguous(date)) {
            return Err(WhenError::Ambiguous(date.into()));
        }
        let now = Timestamp::now();
        let today = Offset::UTC.to_datetime(now).date();
        let when = match text.trim().to_ascii_lowercase().as_str() {
            "now" => Self::lasting(now, INSTANT),
            "today" => Self::day(today),
            "yesterday" => today.yesterday().ok().and_then(Self::day),
            text => Self::ago(text, now).or_else(|| Self::written_out(text)),
        };
        when.ok_or(WhenError::Unknown)
    }
}

impl When {
    fn lasting(first: Timestamp, length: SignedDuration) -> Option<Self> {
        Some(Self { first, last: first.checked_add(length - INSTANT).ok()? })
    }

    fn day(date: Date) -> Option<Self> {
        Self::lasting(Offset::UTC.to_timestamp(date.to_datetime(Time::midnight())).ok()?, DAY)
    }

    fn ago(text: &str, now: Timestamp) -> Option<Self> {
        let (number, unit) = text.split_at_checked(text.find(|c: char| !c.is_ascii_digit())?)?;
        let unit = match unit.trim_end_matches("ago").trim() {
            "s" | "second" | "seconds" => SignedDuration::from_secs(1),
            "m" | "min" | "minute" | "minutes" => SignedDuration::from_mins(1),
            "h" | "hour" | "hours" => SignedDuration::from_hours(1),
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => DAY * 7,
            _ => return None,
        };
        Self::lasting(now.checked_sub(unit.checked_mul(number.parse().ok()?)?).ok()?, INSTANT)
    }

    fn written_out(text: &str) -> Option<Self> {
        let text = text.trim_end_matches("utc").trim_end().replace(" +", "+").replace(" -", "-");
        let pieces = Pieces::parse(&text).ok()?;
        // A zone's name must not pass for UTC.
        if pieces.time_zone_annotation().is_some() && pieces.offset().is_none() {
            return None;
        }
        let Some(time) = pieces.time() else { return Self::day(pieces.date()) };
        let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
        // Tables show whole seconds, and a time copied from one must find its entry.
        let length = if text.contains('.') { INSTANT } else { SignedDuration::from_secs(1) };
        Self::lasting(offset.to_timestamp(pieces.date().to_datetime(time)).ok()?, length)
    }
}

/// Such as 01/02/2026, 1.2.26 or 01-02.
fn is_ambiguous(date: &str) -> bool {
    let short = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok();
    date.split(['/', '.', '-']).take(2).filter(|part| short(part)).count() == 2
}
