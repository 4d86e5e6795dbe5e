//! Compares subjects, for erasure and for the auditor's questions alike.
//!
//! A source may take `042` for `42`, or ignore capitals, while the ledger lists an id as it was
//! written. Two ids can also differ in just this way, so such a pair is *near*, and never the same.

use std::{fmt, iter};

use icu_properties::{CodePointMapData, props::GeneralCategory};

use crate::folding::{fold, is_accent};

/// The ledger lists no more of an id than this.
pub const MAX_ID_BYTES: usize = 256;
/// A shorter number with separators in it is more likely two numbers than a telephone's.
const PHONE_DIGITS: usize = 7;
/// A number that ends in more zeros than these keeps its exponent.
const SPELLED_ZEROS: usize = 40;
pub(crate) const PHONE_SEPARATORS: [char; 7] = [' ', '-', '.', '/', '(', ')', '+'];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Different,
    Near,
    Same,
}

#[derive(Clone, Debug)]
pub struct SubjectId {
    kind: String,
    id: String,
    near_key: String,
}

impl SubjectId {
    /// `subject` is `type:id`.
    pub fn new(subject: &str) -> Self {
        let (kind, id) = parts(subject);
        Self { kind: kind.into(), id: id.into(), near_key: near_key(subject) }
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn near_key(&self) -> &str {
        &self.near_key
    }

    pub fn compare(&self, listed: &str) -> Likeness {
        let (kind, id) = parts(listed);
        if kind == self.kind && id == self.id {
            Likeness::Same
        } else if kind.eq_ignore_ascii_case(&self.kind)
            && near_keys(listed).any(|key| key == self.near_key)
        {
            Likeness::Near
        } else {
            Likeness::Different
        }
    }
}

impl fmt::Display for SubjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind, self.id)
    }
}

/// Gives a subject's type and id, without the spaces that people type and that `char(n)` columns
/// add.
pub fn parts(subject: &str) -> (&str, &str) {
    subject.split_once(':').map_or((subject, ""), |(kind, id)| (kind.trim(), id.trim()))
}

/// Whether several ids could be listed as this one: its end may have been cut off, or it has U+FFFD,
/// which stands for anything that is no character.
pub fn is_inexact(listed: &str) -> bool {
    listed.split_once(':').is_some_and(|(_, id)| {
        id.len() + char::MAX.len_utf8() > MAX_ID_BYTES || id.contains(char::REPLACEMENT_CHARACTER)
    })
}

/// The keys of all the ids that a source may have taken a listed one for. Many read `42-ann` and
/// `42.json` as 42, and `7,42` as two ids.
pub fn near_keys(listed: &str) -> impl Iterator<Item = String> {
    let key = near_key(listed);
    let id = parts(listed).1;
    let is_plain = is_digits(&key) || number(&key).is_some() || uuid(&key).is_some();
    let pieces = (!is_plain).then(|| id.split(',')).into_iter().flatten();
    let readings = pieces.flat_map(move |piece| {
        let digits = piece.trim().split(|c: char| !c.is_ascii_digit()).next().and_then(number);
        digits.into_iter().chain((piece != id).then(|| id_key(piece.trim())))
    });
    iter::once(key).chain(readings)
}

/// What a subject's id has in common with every other spelling of it.
fn near_key(subject: &str) -> String {
    let id = parts(subject).1;
    id_key(id.get(..id.floor_char_boundary(MAX_ID_BYTES)).unwrap_or(id))
}

fn id_key(id: &str) -> String {
    // Most ids are plain numbers, and a search compares every one.
    if is_digits(id) && !id.starts_with('0') && id.len() <= SPELLED_ZEROS {
        return id.into();
    }
    // MySQL's default collation ignores accents.
    let id = fold(id);
    let id: String = id.trim().chars().filter(|&c| !is_accent(c)).map(ascii_digit).collect();
    let id = uuid(&id).unwrap_or(id);
    number(&id).or_else(|| number(&phone_digits(&id)?)).unwrap_or(id)
}

/// Gives the digits of a text that has the form of a telephone number.
pub(crate) fn phone_digits(text: &str) -> Option<String> {
    let digits = text.replace(PHONE_SEPARATORS, "");
    (digits.len() >= PHONE_DIGITS && is_digits(&digits)).then_some(digits)
}

/// Its 32 hex digits.
fn uuid(id: &str) -> Option<String> {
    let bare = id.strip_prefix("URN:UUID:").unwrap_or(id).replace(['{', '}', '-'], "");
    (bare.len() == 32 && bare.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(bare)
}

/// Gives one spelling of what a programming language or a database reads as a number. It works on
/// the digits, since as floats two long ids can be equal.
fn number(id: &str) -> Option<String> {
    let sign = if id.starts_with('-') { "-" } else { "" };
    let unsigned = id.strip_prefix(['+', '-']).unwrap_or(id).replace('_', "");
    let in_radix =
        |(prefix, radix)| u128::from_str_radix(unsigned.strip_prefix(prefix)?, radix).ok();
    let decimal = [("0X", 16), ("0O", 8), ("0B", 2)].into_iter().find_map(in_radix);
    let decimal = decimal.map_or(unsigned, |value| value.to_string());

    let (mantissa, power) = decimal.split_once('E').unwrap_or((&decimal, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = Some([whole, fraction].concat()).filter(|all| is_digits(all))?;
    let digits = all.trim_end_matches('0');
    let shift = (all.len() - digits.len()) as i64 - fraction.len() as i64;
    let power = power.parse::<i64>().ok()?.checked_add(shift)?;
    Some(match (digits.trim_start_matches('0'), usize::try_from(power)) {
        ("", _) => "0".into(),
        (digits, Ok(zeros @ ..=SPELLED_ZEROS)) => [sign, digits, &"0".repeat(zeros)].concat(),
        (digits, _) => format!("{sign}{digits}E{power}"),
    })
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Unicode keeps each script's digits together and in order, from 0 to 9.
fn ascii_digit(c: char) -> char {
    let is_digit = |code: &u32| {
        CodePointMapData::<GeneralCategory>::new().get32(*code) == GeneralCategory::DecimalNumber
    };
    if c.is_ascii() || !is_digit(&c.into()) {
        return c;
    }
    let below = iter::successors(Some(u32::from(c) - 1), |code| code.checked_sub(1));
    char::from_digit(below.take_while(is_digit).count() as u32 % 10, 10).unwrap_or(c)
}
