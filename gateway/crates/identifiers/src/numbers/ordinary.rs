//! Numbers that must be kept, and that a phone number could be mistaken for or run into: dates,
//! times, amounts and network addresses.

use crate::{after, before, byte_at, byte_before, run_end, words::Words};

const CURRENCY_SIGNS: [char; 9] = ['$', '€', '£', '¥', '￥', '₹', '₽', '₩', '₺'];
static CURRENCIES: Words = Words::new(
    "EUR USD GBP CHF JPY CNY RMB INR BRL PLN SEK NOK DKK CZK HUF RUB CAD AUD \
    MXN KRW ZAR TRY Rs kr zł Kč Ft руб euro euros Euro dollars pounds yen reais",
);
static UNITS: Words = Words::new("bytes B kB KB MB GB KiB MiB ms ns km kg rows items users views");

/// Returns the end of such a number, if one starts at `start`.
pub(super) fn end(text: &str, start: usize) -> Option<usize> {
    let last = byte_before(text, start, 1);
    if last.is_ascii_alphabetic() && last != b'T' {
        return None;
    }
    let is_international = last == b'+';
    let (end, sign, parts, count) = parts(text, start);
    let is_day = |day, month| (1..=31).contains(&day) && (1..=12).contains(&month);
    let is_year = |year| (1900..2100).contains(&year);
    let is_ordinary = match (sign, parts.get(..count)?) {
        (b':', [(1 | 2, ..24), (2, ..60), ..]) => true,
        (b'-' | b'.' | b'/', &[(4, year), (1 | 2, month), (1 | 2, day)]) => {
            is_year(year) && is_day(day, month)
        }
        (b'-' | b'.' | b'/', &[(1 | 2, first), (1 | 2, second), (digits @ (2 | 4), year)]) => {
            (digits == 2 || is_year(year)) && (is_day(first, second) || is_day(second, first))
        }
        (b'-' | b'/', &[(4, first), (4, second)]) => is_year(first) && is_year(second),
        (b'.', &[(1..=3, 1..256), (1..=3, ..256), (1..=3, ..256), (1..=3, ..256)]) => {
            !is_international && byte_at(text, start) != b'0'
        }
        _ => false,
    };
    if is_ordinary && !is_international { Some(end) } else { amount_end(text, start) }
}

/// Whether the three groups of digits at `start` are spaced as a card's are.
pub(super) fn starts_as_card(text: &str, start: usize) -> bool {
    let (_, sign, parts, _) = parts(text, start);
    sign == b' ' && matches!(parts, [(4, 1000..), (4 | 6, _), (4 | 5, _), ..])
}

/// Reads numbers that one sign joins. Returns their end, the sign, and each one's length and value.
fn parts(text: &str, start: usize) -> (usize, u8, [(usize, u32); 5], usize) {
    let digits_end = |at| run_end(text, at, |byte| byte.is_ascii_digit());
    let sign = byte_at(text, digits_end(start));
    let (mut parts, mut count, mut at, mut end) = ([(0, 0); 5], 0, start, start);
    for part in &mut parts {
        end = digits_end(at);
        *part = (end - at, text.get(at..end).and_then(|it| it.parse().ok()).unwrap_or(u32::MAX));
        (count, at) = (count + 1, end + 1);
        if byte_at(text, end) != sign || !byte_at(text, at).is_ascii_digit() {
            break;
        }
    }
    (end, sign, parts, count)
}

/// An amount has a currency or a unit, or else thousands and decimals.
fn amount_end(text: &str, start: usize) -> Option<usize> {
    let digits_end = |at| run_end(text, at, |byte| byte.is_ascii_digit());
    let mut end = digits_end(start);
    let (leading, sign, mut thousands) = (end - start, byte_at(text, end), 0);
    if leading > 12 || (leading > 1 && byte_at(text, start) == b'0') || starts_as_card(text, start)
    {
        return None;
    }
    while leading <= 3
        && thousands < 5
        && b" .,'".contains(&sign)
        && byte_at(text, end) == sign
        && digits_end(end + 1) == end + 4
    {
        (end, thousands) = (end + 4, thousands + 1);
    }
    let decimals = match byte_at(text, end) {
        b'.' | b',' => digits_end(end + 1) - end - 1,
        _ => 0,
    };
    let has_cents = (1..=2).contains(&decimals) && (thousands == 0 || byte_at(text, end) != sign);
    end += if has_cents { 1 + decimals } else { 0 };
    if matches!(byte_at(text, end), b'-' | b'.') && byte_at(text, end + 1).is_ascii_digit() {
        return None;
    }
    let is_signed_phone = byte_before(text, start, 1) == b'+' && thousands == 0 && leading > 9;
    let is_amount = (has_cents && thousands > 0)
        || has_currency_before(before(text, start))
        || (!is_signed_phone && has_unit_after(after(text, end)));
    is_amount.then_some(end)
}

fn has_currency_before(head: &str) -> bool {
    let head = head.strip_suffix([' ', '-']).unwrap_or(head);
    let letters = head.bytes().rev().take(4).take_while(u8::is_ascii_alphabetic).count();
    // In "12 € 0171…" the currency belongs to the number before it.
    let is_taken = |length: usize| byte_before(head, head.len(), length + 2).is_ascii_digit();
    match head.chars().next_back() {
        Some(sign) if CURRENCY_SIGNS.contains(&sign) => !is_taken(sign.len_utf8()),
        _ => {
            (2..=3).contains(&letters)
                && CURRENCIES.has(after(head, head.len() - letters))
                && !is_taken(letters)
        }
    }
}

fn has_unit_after(tail: &str) -> bool {
    let tail = tail.strip_prefix(' ').unwrap_or(tail);
    let length = tail.chars().take(8).take_while(|c| c.is_alphabetic()).map(char::len_utf8).sum();
    let word = before(tail, length);
    // In "… 2671 $12" the currency belongs to the number after it.
    let is_free = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_digit());
    tail.strip_prefix(CURRENCY_SIGNS).is_some_and(is_free)
        || tail.starts_with(['円', '元', '원'])
        || (length > 0 && (CURRENCIES.has(word) || UNITS.has(word)))
}
