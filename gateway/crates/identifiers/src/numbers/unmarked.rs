//! Phone numbers that have no `+`, no area code in brackets and none of the best-known forms.
//!
//! Between them, the world's numbering plans allow nearly any 7 to 12 digits in nearly any groups,
//! so a table of plans would tell little. These rules ask instead what else a number could be.

use super::{
    groups::{Group, Groups, Joint, digits, is_thousands, length, prefix, shape},
    ordinary,
};
use crate::{before, byte_at, byte_before};

/// Returns the end of the number, if it stands alone and can be little else than a phone's.
pub(super) fn end(groups: &Groups<'_>) -> Option<usize> {
    let in_line = groups.all().iter().take_while(|it| it.joint != Joint::Line).count();
    let reading = groups.all().get(..in_line)?;
    let end = reading.last().filter(|it| it.can_end)?.end;
    let is_phone = match reading {
        [only] => follows_word(groups) && is_ungrouped_phone(only),
        _ => has_phone_groups(reading) && has_phone_joints(groups, reading) && !is_other(reading),
    };
    (is_phone && stands_alone(groups, end)).then_some(end)
}

/// Whether the digits end in the check digit of a UPC, an EAN or an ISBN.
pub(super) fn is_barcode(reading: &[Group<'_>]) -> bool {
    let weighted = digits(reading).rev().zip([1, 3].into_iter().cycle());
    weighted.map(|(digit, weight)| u32::from(digit) * weight).sum::<u32>().is_multiple_of(10)
}

/// After a label, in a list or in a column, a run of digits is more often an id.
fn follows_word(groups: &Groups<'_>) -> bool {
    let head = before(groups.text, groups.start);
    let head = [" (", ", ", " "].iter().find_map(|it| head.strip_suffix(it)).unwrap_or(head);
    head.ends_with(|c: char| c.is_ascii_alphabetic() || !c.is_ascii())
}

/// Runs of under 9 or over 12 digits are mostly ids, dates and barcodes.
fn is_ungrouped_phone(run: &Group<'_>) -> bool {
    let value: u64 = run.digits.parse().unwrap_or_default();
    let has_phone_length = match (run.digits.as_bytes(), run.digits.len()) {
        ([b'0', b'0', ..], _) => false,
        // Seconds since 1970 start with a 1, as national numbers of that length seldom do.
        ([b'0' | b'2'..=b'9', ..], 9 | 10) | (_, 11) => true,
        ([b'0' | b'2'..=b'9', ..], 12) => !is_barcode(&[*run]),
        _ => false,
    };
    // Sizes and limits are round in tens or in twos, or are one less.
    let is_round = value.is_multiple_of(10_000) || value.wrapping_add(1) % 4096 <= 1;
    let day = prefix(&[*run], 8);
    // As in `2024030514`, which is a day and an hour or a counter.
    let starts_with_date = (1970..2050).contains(&(day / 10_000)) && is_month_and_day(day);
    has_phone_length && !is_round && !starts_with_date
}

/// A code comes first, and then groups of at least two digits. A lone digit further on is a check
/// digit, or a part of a version.
fn has_phone_groups(reading: &[Group<'_>]) -> bool {
    let [first, second, rest @ ..] = reading else { return false };
    let has_length = match (first.digits.as_bytes(), length(reading)) {
        ([_], digits) => digits >= 9 && second.digits.len() > 1,
        // Only services have short numbers that start with 1.
        ([b'1', ..] | [b'0', b'0', ..], digits) => digits >= 9,
        // Other groups of seven digits are mostly two figures that stand together.
        ([b'2'..=b'9', ..], 7) => matches!(shape(reading), 34 | 322 | 313),
        (_, digits) => digits >= 7,
    };
    has_length
        && length(reading) <= 14
        && first.digits.len() <= 5
        && (second.digits.len() > 1 || !rest.is_empty())
        && rest.len() <= 3
        && rest.iter().all(|it| it.digits.len() > 1)
}

/// One sign joins each two groups. A slash only follows the area's code, and dots are a version's.
fn has_phone_joints(groups: &Groups<'_>, reading: &[Group<'_>]) -> bool {
    let mut has_dash = false;
    reading.iter().zip(reading.iter().skip(1)).enumerate().all(|(place, (last, next))| {
        let is_usual = match next.joint {
            // After `217-555-0123` a space starts another number, as it does before a date.
            Joint::Space => !has_dash && ordinary::end(groups.text, last.end + 1).is_none(),
            Joint::Dash => true,
            Joint::Slash => place < 2 && (place + 2 < reading.len() || prefix(reading, 1) == 0),
            Joint::Line | Joint::Dot | Joint::Bracket => false,
        };
        has_dash |= place > 0 && next.joint == Joint::Dash;
        is_usual && next.end == last.end + 1 + next.digits.len()
    })
}

/// Whether the groups are those of an amount, a date, a range, a postcode or another known number.
fn is_other(reading: &[Group<'_>]) -> bool {
    let is_dashed = reading.iter().skip(1).all(|it| it.joint == Joint::Dash);
    let is_known = match (reading, shape(reading)) {
        // These are postcodes, and the US numbers for social security and for employers.
        (_, 34 | 43 | 53 | 54 | 55 | 324 | 27) if is_dashed => true,
        (_, 422) => is_month_and_day(prefix(reading, 8)),
        ([_, _, year, ..], 224 | 2242 | 2244) => year.is_year(),
        ([from, to], _) => (is_dashed && is_range(from, to)) || to.is_year(),
        _ => false,
    };
    // Ids and dumps of bytes are padded with zeros.
    let is_padded = prefix(reading, 3) == 0
        || reading.iter().filter(|it| it.digits.starts_with("00")).count() > 1;
    // Several countries write three threes, and few amounts are that large and have no unit.
    let is_amount = is_thousands(reading)
        && (shape(reading) != 333
            || prefix(reading, 1) == 1
            || prefix(reading, 9).is_multiple_of(1000));
    is_known || is_padded || is_amount || reading.first().is_some_and(Group::is_year)
}

/// As in `8000-8080`, `2500-5000` and `1024-65535`.
fn is_range(from: &Group<'_>, to: &Group<'_>) -> bool {
    let [low, high] = [from, to].map(|it| it.digits.parse::<u64>().unwrap_or_default());
    let is_round = |n: u64| n.is_multiple_of(100) || n.wrapping_add(1) % 256 <= 1;
    !from.digits.starts_with('0')
        && low <= high
        && (high - low <= low / 8 || (is_round(low) && is_round(high)))
}

/// Whether the last four digits are a month and a day.
fn is_month_and_day(digits: usize) -> bool {
    (1..=12).contains(&(digits / 100 % 100)) && (1..=31).contains(&(digits % 100))
}

/// Whether the number is no part of a word, a row of figures, a decimal, a time or a path.
fn stands_alone(groups: &Groups<'_>, end: usize) -> bool {
    let (text, start) = (groups.text, groups.start);
    let joins = |sign, far: u8| sign == b'/' || (b",:".contains(&sign) && far.is_ascii_digit());
    !groups.has_plus
        && !groups.is_in_word
        && groups.follows.is_none()
        && !joins(byte_before(text, start, 1), byte_before(text, start, 2))
        && !joins(byte_at(text, end), byte_at(text, end + 1))
}
