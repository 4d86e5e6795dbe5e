//! How old segments are, by clocks that may have been wrong. Each doubt makes a segment younger.

use jiff::Timestamp;

/// A running gateway opens a segment each day, so a longer step is a long stop, or a wrong clock.
pub const LEAP_DAYS: i64 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// A person has seen the date.
    Trusted,
    /// The days of a leap do not count, unless a person has seen the date since.
    Doubted,
}

/// When a segment was written, in days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Written {
    pub day: i64,
    /// The days since then that passed in leaps.
    pub leapt: i64,
}

pub(super) fn day(time: Timestamp) -> i64 {
    time.as_second().div_euclid(86_400)
}

/// `opened` is what each segment says of itself, in order.
pub(super) fn written(opened: &[Option<i64>], today: i64, trusted: Option<i64>) -> Vec<Written> {
    // One from the future is no newer than the next, and one from the past no older than the last.
    let mut next = today;
    let days = opened.iter().rev().map(|day| {
        next = day.filter(|&day| day <= today).unwrap_or(next);
        next
    });
    let mut last = i64::MIN;
    let days = days.collect::<Vec<_>>().into_iter().rev().map(|day| {
        last = last.max(day);
        Written { day: last, leapt: 0 }
    });
    let mut all: Vec<_> = days.collect();

    let trusted = trusted.filter(|&day| day <= today).unwrap_or(i64::MIN);
    let mut after = Written { day: today, leapt: 0 };
    for written in all.iter_mut().rev() {
        let step = after.day - written.day.max(trusted);
        written.leapt = after.leapt + if step > LEAP_DAYS { step } else { 0 };
        after = *written;
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ages(opened: &[i64], today: i64, trusted: Option<i64>) -> Vec<i64> {
        let opened: Vec<_> = opened.iter().copied().map(Some).collect();
        written(&opened, today, trusted).iter().map(|it| today - it.day - it.leapt).collect()
    }

    #[test]
    fn a_wrong_clock_never_makes_a_segment_older() {
        assert_eq!(ages(&[100, 101, 104], 105, None), [5, 4, 1]);
        assert_eq!(ages(&[100, 0, 104], 105, None), [5, 5, 1]);
        assert_eq!(ages(&[100, 9000, 104], 105, None), [5, 1, 1]);
        assert_eq!(ages(&[100, 101], 9000, None), [1, 0]);
        assert_eq!(ages(&[100, 101, 9000], 9002, None), [3, 2, 2]);
    }

    #[test]
    fn a_leap_counts_once_a_person_has_seen_the_date() {
        assert_eq!(ages(&[100, 200, 201], 202, Some(200)), [102, 2, 1]);
        assert_eq!(ages(&[100, 200], 300, Some(200)), [100, 0]);
        assert_eq!(ages(&[100, 200], 201, Some(9000)), [1, 1]);
    }
}
