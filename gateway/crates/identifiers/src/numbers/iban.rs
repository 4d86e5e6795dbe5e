//! International bank account numbers.

use std::ops::{Range, RangeInclusive};

use crate::{before, byte_at, byte_before, run_end, starts_label};

/// Each country's code, and the length of its IBANs.
const LENGTHS: &str = "AD24AE23AL28AT20AZ28BA20BE16BG22BH22BI27BR29BY28CH21CR22CY28CZ24DE22DJ27\
    DK18DO28EE20EG29ES24FI18FK18FO18FR27GB22GE22GI23GL18GR27GT28HN28HR21HU28IE22IL23IQ23IS26IT27\
    JO30KW30KZ20LB28LC32LI21LT20LU20LV21LY25MC27MD24ME22MK19MN20MR27MT31MU30NI28NL18NO15OM23PK24\
    PL28PS29PT25QA29RO24RS22RU33SA24SC31SD18SE24SI19SK24SM27SO23ST25SV28TL23TN24TR26UA29VA22VG24\
    XK20YE30";

/// Shorter codes of the same form are VAT, parcel and securities numbers. The standard allows 34.
const ANY_LENGTH: RangeInclusive<usize> = 14..=34;

/// Returns the IBAN whose first check digit is at `digit`, if there is one.
pub(super) fn around(text: &str, digit: usize) -> Option<Range<usize>> {
    of_listed_country(text, digit).or_else(|| of_any_country(text, digit))
}

/// Countries join the register, and others use the form without joining. With no length to go by,
/// the number must be in capitals, unbroken or in fours, and pass its check.
fn of_any_country(text: &str, digit: usize) -> Option<Range<usize>> {
    let start = digit.checked_sub(2)?;
    let head @ [a, b, _, check] = *text.as_bytes().get(start..)?.first_chunk::<4>()?;
    // A creditor's reference, which starts with RF, has the same check.
    let is_code = a.is_ascii_uppercase() && b.is_ascii_uppercase() && [a, b] != *b"RF";
    if !is_code || !check.is_ascii_digit() || byte_before(text, start, 1).is_ascii_alphanumeric() {
        return None;
    }
    let (mut at, mut length, mut remainder, mut digits, mut found) = (digit + 2, 4, 0, 0, None);
    let is_in_fours = b" -".contains(&byte_at(text, at));
    loop {
        at += usize::from(is_in_fours);
        let end = run_end(text, at, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
        let group = text.as_bytes().get(at..end).unwrap_or_default();
        length += group.len();
        let is_group = !group.is_empty() && (!is_in_fours || group.len() <= 4);
        if !is_group || length > *ANY_LENGTH.end() || byte_at(text, end).is_ascii_lowercase() {
            return found;
        }
        remainder = group.iter().copied().try_fold(remainder, shifted)?;
        digits += group.iter().filter(|it| it.is_ascii_digit()).count();
        let passes = head.into_iter().try_fold(remainder, shifted)? == 1;
        let goes_on = byte_at(text, end) == b'-' && byte_at(text, end + 1).is_ascii_alphanumeric();
        if passes && !goes_on && digits >= 4 && ANY_LENGTH.contains(&length) {
            found = Some(start..end);
        }
        if !is_in_fours || group.len() < 4 || !b" -\n".contains(&byte_at(text, end)) {
            return found;
        }
        at = end;
    }
}

fn of_listed_country(text: &str, digit: usize) -> Option<Range<usize>> {
    let start = digit.checked_sub(if byte_before(text, digit, 1) == b' ' { 3 } else { 2 })?;
    let country = [byte_at(text, start), byte_at(text, start + 1)];
    let is_named = || {
        let head = before(text, start).trim_end_matches([' ', ':', '"', '=']).as_bytes();
        head.last_chunk::<4>().is_some_and(|word| word.eq_ignore_ascii_case(b"iban"))
    };
    // Small letters before a space are a word, such as "es" or "at".
    let is_code = if start + 2 == digit { u8::is_ascii_alphabetic } else { u8::is_ascii_uppercase };
    if !country.iter().all(is_code)
        || !byte_at(text, digit + 1).is_ascii_digit()
        || (byte_before(text, start, 1).is_ascii_alphanumeric() && !is_named())
    {
        return None;
    }
    let (rows, _) = LENGTHS.as_bytes().as_chunks::<4>();
    let [.., tens, ones] =
        rows.iter().find(|[a, b, ..]| country.eq_ignore_ascii_case(&[*a, *b]))?;
    let length = usize::from((tens - b'0') * 10 + (ones - b'0'));

    let (mut end, mut remainder, mut digits, mut is_in_fours) = (digit + 2, 0, 0, true);
    for place in 4..length {
        let gap = (0..2).take_while(|n| b" -.\r\n".contains(&byte_at(text, end + n))).count();
        let sign = byte_at(text, end + gap);
        remainder = shifted(remainder, sign)?;
        digits += usize::from(sign.is_ascii_digit());
        is_in_fours &= (gap > 0) == (place % 4 == 0) && !sign.is_ascii_lowercase();
        end += gap + 1;
    }
    let head = [byte_at(text, digit), byte_at(text, digit + 1)];
    let passes = country.into_iter().chain(head).try_fold(remainder, shifted)? == 1;
    let goes_on = byte_at(text, end).is_ascii_alphanumeric()
        || (byte_at(text, end) == b'-' && byte_at(text, end + 1).is_ascii_alphanumeric());
    let goes_on = goes_on && !starts_label(text, end) && !(passes && is_named());
    // Words after "AT 10" pass the check one time in 97. A number with a slip in it still counts.
    let is_number = digits * 3 >= length || (passes && (is_in_fours || end - start == length));
    (!goes_on && is_number && (passes || is_in_fours || is_named())).then_some(start..end)
}

/// Appends a sign's value to a number, modulo 97.
fn shifted(remainder: u32, sign: u8) -> Option<u32> {
    let value = char::from(sign).to_digit(36)?;
    Some((remainder * if value < 10 { 10 } else { 100 } + value) % 97)
}
