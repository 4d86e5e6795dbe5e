//! A text in one spelling: with escapes undone, and with plain spaces, dashes and digits.

use std::{borrow::Cow, ops::Range};

use crate::{after, byte_at, byte_before, run_end, url};

/// The zero of each script's digits: Arabic, Persian, the nine scripts of India, Thai and Lao.
const ZEROS: [u32; 13] =
    [0x660, 0x6f0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xe50, 0xed0];
const ENTITIES: [(&str, char); 10] = [
    ("&nbsp;", ' '),
    ("&thinsp;", ' '),
    ("&ndash;", '-'),
    ("&commat;", '@'),
    ("&period;", '.'),
    ("&plus;", '+'),
    ("&quot;", '"'),
    ("&amp;", '&'),
    ("&lt;", '<'),
    ("&gt;", '>'),
];
/// How people spell an address that robots should not read.
const DISGUISES: [(&str, char); 4] = [("[at]", '@'), ("(at)", '@'), ("[dot]", '.'), ("(dot)", '.')];

pub(crate) struct Folded<'a> {
    /// The label, if there is one, and then the text.
    pub text: Cow<'a, str>,
    /// Where the text starts, after its label.
    pub start: usize,
    /// For the end of each piece that was replaced, its offset here and in the original.
    shifts: Vec<(usize, usize)>,
}

impl<'a> Folded<'a> {
    pub fn new(label: &str, original: &'a str) -> Self {
        let mut text = String::new();
        if !label.is_empty() {
            text.reserve(label.len() + original.len() + 3);
            text.extend([label, ": \""]);
        }
        let (start, mut shifts, mut copied, mut at) = (text.len(), Vec::new(), 0, 0);
        loop {
            at = run_end(original, at, |byte| {
                !matches!(
                    byte,
                    b'\\'
                        | b'%'
                        | b'&'
                        | b'['
                        | b'('
                        | 0xc2
                        | 0xd9
                        | 0xdb
                        | 0xe0
                        | 0xe2
                        | 0xe3
                        | 0xef
                )
            });
            if at >= original.len() {
                break;
            }
            let Some((span, replacement)) = piece(original, at) else {
                at += 1;
                continue;
            };
            text.push_str(original.get(copied..span.start).unwrap_or_default());
            text.extend(replacement);
            shifts.push((text.len(), span.end));
            (copied, at) = (span.end, span.end);
        }
        if copied == 0 && start == 0 {
            return Self { text: original.into(), start, shifts };
        }
        text.push_str(after(original, copied));
        Self { text: text.into(), start, shifts }
    }

    /// Returns the part of the original that a part of the folded text stands for.
    pub fn original(&self, span: Range<usize>) -> Range<usize> {
        let place = |offset: usize| {
            let passed = self.shifts.partition_point(|&(here, _)| here <= offset);
            let last = self.shifts.get(passed.wrapping_sub(1));
            let (here, there) = last.copied().unwrap_or((self.start, 0));
            there + offset.saturating_sub(here)
        };
        place(span.start)..place(span.end)
    }
}

/// Returns the plain form of a character, or `None` for one that leaves no mark.
pub(crate) fn plain(c: char) -> Option<char> {
    match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => None,
        '\u{2060}' | '\u{2066}'..='\u{2069}' | '\u{feff}' => None,
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => Some(' '),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(c) - 0xfee0),
        _ => {
            let digit = |zero: &u32| char::from_digit(u32::from(c).checked_sub(*zero)?, 10);
            Some(ZEROS.iter().find_map(digit).unwrap_or(c))
        }
    }
}

/// Returns the piece at `at` that has another spelling, and what stands for it.
fn piece(text: &str, at: usize) -> Option<(Range<usize>, Option<char>)> {
    let rest = text.get(at..)?;
    let (length, meant) = match rest.chars().next()? {
        '\\' => escape(rest),
        '%' if matches!(rest.get(1..3), Some("20" | "22")) && url::is_in_login(text, at) => {
            return None;
        }
        // Other signs stay as they are, since they would end a password in a URL early.
        '%' => (3, code(rest.get(1..3)?, 16).filter(|c| "@+ :=,()\"".contains(*c))?),
        '&' => entity(rest)?,
        '[' | '(' => {
            let is_here = |(word, _): &&(&str, char)| {
                rest.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word))
            };
            let (word, meant) = DISGUISES.iter().find(is_here)?;
            let start = at - usize::from(byte_before(text, at, 1) == b' ');
            let end = at + word.len() + usize::from(byte_at(rest, word.len()) == b' ');
            return Some((start..end, Some(*meant)));
        }
        c if plain(c) == Some(c) => return None,
        c => (c.len_utf8(), c),
    };
    Some((at..at + length, plain(meant)))
}

/// Each layer of JSON inside a string doubles the backslashes, so any number of them counts as one.
fn escape(text: &str) -> (usize, char) {
    let slashes = run_end(text, 0, |byte| byte == b'\\');
    let hex = |digits: usize| {
        let digits = text.get(slashes + 1..slashes + 1 + digits)?;
        let is_hex = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hex.then(|| (1 + digits.len(), code(digits, 16).unwrap_or(char::REPLACEMENT_CHARACTER)))
    };
    let (length, meant) = match byte_at(text, slashes) {
        b'n' => (1, '\n'),
        b'r' => (1, '\r'),
        b't' | b'b' | b'f' => (1, '\t'),
        b'u' => hex(4).unwrap_or((0, '\\')),
        b'x' => hex(2).unwrap_or((0, '\\')),
        // Markdown escapes more signs than JSON does.
        sign if sign.is_ascii_punctuation() => (1, sign.into()),
        _ => (0, '\\'),
    };
    (slashes + length, meant)
}

fn entity(text: &str) -> Option<(usize, char)> {
    if let Some((name, meant)) = ENTITIES.iter().find(|(name, _)| text.starts_with(name)) {
        return Some((name.len(), *meant));
    }
    let end = text.strip_prefix("&#")?.bytes().take(8).position(|byte| byte == b';')? + 2;
    let number = text.get(2..end)?;
    let meant = number.strip_prefix(['x', 'X']).map_or(code(number, 10), |hex| code(hex, 16))?;
    Some((end + 1, meant))
}

fn code(digits: &str, radix: u32) -> Option<char> {
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}
