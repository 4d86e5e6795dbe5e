//! Phone numbers, in international and national forms. The less a form says, the more the words
//! before it must.

use std::ops::RangeInclusive;

use super::{
    groups::{Group, Groups, Joint, is_thousands, length, prefix, shape},
    unmarked,
};
use crate::{after, byte_at, byte_before, cue::Cue, run_end};

/// How much a number's form says that it is a phone's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Certain,
    /// It is one unless the words say otherwise.
    Likely,
    /// It is one if the words say so.
    Possible,
}

pub(super) fn end(groups: &Groups<'_>, cue: &dyn Fn() -> Cue) -> Option<usize> {
    if length(groups.all()) < 6 {
        return None;
    }
    let readings = groups.readings().filter(|it| (6..=17).contains(&length(it)));
    let judged = readings.filter_map(|reading| Some((form(groups, reading)?, reading)));
    let is_phone = |form| match form {
        Form::Certain => true,
        Form::Likely => !matches!(cue(), Cue::Other | Cue::Account),
        Form::Possible => cue() == Cue::Phone,
    };
    let best = judged.min_by_key(|(form, _)| *form).filter(|(form, _)| is_phone(*form));
    let marked = best.and_then(|(_, reading)| Some(reading.last()?.end));
    // The longer one wins, so that no digits are left.
    let end = marked.max(unmarked::end(groups).filter(|_| is_phone(Form::Likely)))?;
    Some(with_extension(groups.text, end))
}

fn form(groups: &Groups<'_>, reading: &[Group<'_>]) -> Option<Form> {
    let (first, digits) = (reading.first()?, length(reading));
    let is_decimal = matches!(reading, [_, Group { joint: Joint::Dot, .. }]);
    if groups.has_plus {
        let is_known = fits_country(reading, 0) && !(is_decimal && digits < 11);
        // A signed amount of ten digits is rarer than a phone number with a slip in it.
        let is_amount = is_decimal || (is_thousands(reading) && digits < 10);
        // As in `U+2250-2255`.
        let is_in_word = byte_before(groups.text, groups.start, 1).is_ascii_alphabetic();
        let is_written_so = reading.len() > 1 && !is_amount && !is_in_word;
        return match digits {
            // This is a time zone, as in +0100.
            _ if first.digits.starts_with('0') && first.digits.len() == 4 => {
                (9..=15).contains(&digits).then_some(Form::Possible)
            }
            _ if is_known && is_decimal => {
                Some(if first.digits.len() > 3 { Form::Possible } else { Form::Likely })
            }
            _ if is_known => Some(Form::Certain),
            8..=15 if is_written_so || (reading.len() == 1 && digits > 10) => Some(Form::Likely),
            7..=15 => Some(Form::Possible),
            _ => None,
        };
    }
    let possible = (if first.digits.starts_with('0') { 6 } else { 7 }..=15).contains(&digits);
    // Seconds and milliseconds since 1970 stand after words such as `called_at`.
    let is_time = reading.len() == 1 && first.digits.starts_with('1') && matches!(digits, 10 | 13);
    let possible = (possible && !is_time).then_some(Form::Possible);
    let is_spaced = reading.iter().skip(1).any(|it| it.joint == Joint::Space);
    let is_within_run = groups.follows.is_some_and(|it| is_spaced && it == first.digits.len());
    if groups.is_in_word || is_within_run || (is_decimal && !first.digits.starts_with('0')) {
        return possible;
    }
    let dialled_out = [(2, 0), (3, 11)].into_iter().any(|(count, code)| {
        first.digits.starts_with('0')
            && prefix(reading, count) == code
            && fits_country(reading, count)
    });
    let is_likely = match first.digits.as_bytes() {
        _ if reading.iter().take(2).any(|it| it.is_bracketed) && has_area_code(reading) => true,
        // Ids are padded with zeros too, but are not written in groups.
        [b'0', b'0', ..] => {
            dialled_out && (reading.len() > 1 || (digits >= 13 && !unmarked::is_barcode(reading)))
        }
        _ if dialled_out && reading.len() > 2 => true,
        [b'0', _, ..] if !first.is_bracketed => has_trunk_prefix(reading),
        _ if reading.iter().take(2).any(|it| it.is_bracketed) => false,
        [b'0', ..] => has_trunk_prefix(reading),
        // Denmark and Norway write four pairs. More of them are a list of numbers.
        [b'2'..=b'9', _] if shape(reading) == 2222 => {
            groups.follows.is_none()
                && groups.all().iter().take_while(|it| it.joint == Joint::Space).count() == 4
        }
        _ => {
            groups.follows.is_none_or(|_| !is_spaced || shape(reading) == 334)
                && (is_spaced || !is_thousands(reading))
                && has_national_shape(reading)
        }
    };
    if is_likely { Some(Form::Likely) } else { possible }
}

/// Whether the digits after the first `skipped` are a country's code and a number of its length.
fn fits_country(reading: &[Group<'_>], skipped: usize) -> bool {
    let code = prefix(reading, skipped + 3) % 1000;
    let (code_length, lengths): (usize, RangeInclusive<usize>) = match (code / 100, code / 10) {
        (0, _) => return false,
        (1 | 7, _) => (1, 10..=10),
        (_, 45 | 47 | 65) => (2, 8..=8),
        (_, 27 | 31 | 33 | 34 | 40 | 41 | 48 | 56 | 61) => (2, 9..=9),
        (_, 30 | 57 | 90 | 91) => (2, 10..=10),
        (_, 32 | 36 | 51 | 66) => (2, 8..=9),
        (_, 20 | 44 | 81 | 84) => (2, 9..=10),
        (_, 52 | 54 | 55 | 86) => (2, 10..=11),
        (_, 39 | 43 | 49 | 62) => (2, 7..=12),
        (_, 46 | 53 | 58 | 60 | 63 | 64 | 82 | 92..=95 | 98) => (2, 7..=10),
        // Some islands and small states have numbers of six digits.
        _ if matches!(code, 298 | 299 | 376 | 508 | 597 | 672 | 681 | 687 | 688) => (3, 6..=9),
        _ => (3, 7..=10),
    };
    // People often write the national 0 as well, as in +44 (0)20.
    let has_zero = prefix(reading, skipped + code_length + 1).is_multiple_of(10);
    let national = length(reading).saturating_sub(skipped + code_length);
    lengths.contains(&national.saturating_sub(usize::from(has_zero)))
}

/// As in `(415) 555-2671`, `(11) 91234-5678` and `8 (495) 123-45-67`, but not `(2019) 123-1456`.
fn has_area_code(reading: &[Group<'_>]) -> bool {
    let is_code = |it: &Group<'_>| {
        // A lone digit in brackets is more often a footnote's.
        let is_in_parts = reading.len() > 2 && reading.iter().all(|it| it.joint != Joint::Dot);
        !it.is_year() && (it.digits.len() > 1 || it.digits == "0" || is_in_parts)
    };
    let lead = reading.iter().take_while(|it| !it.is_bracketed).map(|it| it.digits.len());
    // More digits before the bracket are a country's code in a long number, or else a journal's volume.
    lead.sum::<usize>() <= if length(reading) > 10 { 3 } else { 1 }
        && (8..=14).contains(&length(reading))
        && reading.iter().filter(|it| it.is_bracketed).all(is_code)
}

/// Most countries dial a 0 before the area's code.
fn has_trunk_prefix(reading: &[Group<'_>]) -> bool {
    let is_dashed = reading.iter().skip(1).all(|it| it.joint == Joint::Dash);
    match (reading, shape(reading)) {
        ([_], _) => {
            (10..=12).contains(&length(reading))
                && (length(reading) < 12 || prefix(reading, 2) == 1)
        }
        // These are a social security number and a ZIP code, a date with its hour, and a dump of bytes.
        (_, 324 | 54) if is_dashed => false,
        (_, 2242 | 222222) => false,
        // Sweden's shortest numbers have a dash after the area's code, and then spaces.
        ([_, second, .., last], 2222 | 332) if second.joint == Joint::Dash => {
            last.joint == Joint::Space
        }
        // A lone 0 starts a decimal or an ISBN, except in 0 30 and the like.
        ([first, second, ..], _) if first.digits.len() == 1 => {
            second.joint == Joint::Space
                && second.digits.len() > 1
                && (10..=12).contains(&length(reading))
        }
        _ => {
            (9..=12).contains(&length(reading))
                && reading.first().is_some_and(|it| it.digits.len() <= 6)
        }
    }
}

/// The usual groups in countries that dial no 0.
fn has_national_shape(reading: &[Group<'_>]) -> bool {
    let is_slashed = reading.iter().any(|it| it.joint == Joint::Slash);
    match (shape(reading), prefix(reading, 1)) {
        (334, 2..) | (1334, 1) => true, // North America, Italy, Mexico
        (37 | 343 | 3322, 3) => true,   // Italy
        _ if is_slashed => false,
        (3222, 6..) | (2322, _) | (333, 5..) => true, // Spain, Poland, Portugal
        (323, 4 | 9) => reading.iter().all(|it| it.joint == Joint::Space), // Norway
        (55, 6..) => true,                            // India
        (344, 1) => true,                             // China
        (244 | 254, _) => true,                       // Brazil, Mexico
        (13322, 7 | 8) | (3322, _) => true,           // Russia, Turkey
        _ => false,
    }
}

fn with_extension(text: &str, end: usize) -> usize {
    let rest = after(text, end);
    let marks = ["x", " x", "X", " ext. ", " ext.", " ext "].into_iter();
    let mark =
        marks.filter(|it| rest.starts_with(it)).find(|it| byte_at(rest, it.len()).is_ascii_digit());
    mark.map_or(end, |mark| run_end(text, end + mark.len(), |byte| byte.is_ascii_digit()))
}
