//! Identifiers that are written in digits: IBANs, cards and phone numbers.

mod card;
mod groups;
mod iban;
mod ordinary;
mod phone;
#[cfg(test)]
mod tests;
mod unmarked;

use std::{cell::LazyCell, ops::Range};

use self::groups::{Group, Groups, Joint, length};
use crate::{
    byte_at, byte_before,
    cue::{self, Cue},
    kind::Kind,
    run_end,
};

/// The most bytes between two phone numbers of one list, as in "… or …".
const LIST_GAP_BYTES: usize = 8;

/// Phone numbers that follow each other.
struct List {
    start: usize,
    last: Range<usize>,
}

/// What lies before `from` is the text's label.
pub(crate) fn find(text: &str, from: usize, found: &mut dyn FnMut(Kind, Range<usize>)) {
    let (mut at, mut list, mut last_known) = (from, None::<List>, from);
    loop {
        let digit = run_end(text, at, |byte| !byte.is_ascii_digit());
        if digit >= text.len() {
            return;
        }
        if let Some(span) = iban::around(text, digit).filter(|span| span.start >= from) {
            (at, last_known) = (span.end, span.end);
            found(Kind::IBAN, span);
            continue;
        } else if let Some(end) = ordinary::end(text, digit) {
            (at, last_known) = (end, end);
            continue;
        }
        let groups = Groups::read(text, digit, last_known);
        let list_start = list.as_ref().filter(|it| it.goes_on_with(&groups)).map(|it| it.start);
        let cue = LazyCell::new(|| match list_start {
            Some(_) => Cue::Phone,
            None => cue::before_number(text, groups.start),
        });
        let cue = || *cue;
        let card = || card::end(&groups, &cue).map(|end| (Kind::CARD, digit..end));
        let phone = || {
            let end = before_card(&groups, phone::end(&groups, &cue)?)?;
            Some((Kind::PHONE, groups.start..end))
        };
        match card().or_else(phone) {
            Some((kind, span)) => {
                (at, last_known) = (span.end, span.end);
                let start = list_start.unwrap_or(span.start);
                list = (kind == Kind::PHONE).then(|| List { start, last: span.clone() });
                found(kind, span);
            }
            None => at = groups.thousands_end().unwrap_or_else(|| word_end(text, digit)),
        }
    }
}

/// Ends a phone number before a card's that it has run into, since the rest of that would not be found.
fn before_card(groups: &Groups<'_>, end: usize) -> Option<usize> {
    let all = groups.all();
    let starts_card = |group: &Group<'_>| {
        let start = group.end - group.digits.len();
        matches!(group.joint, Joint::Space | Joint::Line)
            && group.end <= end
            && group.digits.len() >= 4
            && card::end(&Groups::read(groups.text, start, start), &|| Cue::None).is_some()
    };
    let Some(last) = all.iter().skip(1).position(starts_card) else { return Some(end) };
    Some(all.get(last)?.end).filter(|_| all.get(..=last).is_some_and(|it| length(it) >= 6))
}

impl List {
    fn goes_on_with(&self, next: &Groups<'_>) -> bool {
        let text = next.text;
        let gap = text.get(self.last.end..next.start).filter(|it| it.len() <= LIST_GAP_BYTES);
        match gap.map(|it| it.trim_matches(|c: char| c.is_whitespace() || "\"',;".contains(c))) {
            Some("/" | "or" | "oder" | "ou" | "o" | "of" | "lub") => true,
            // These also stand between a phone number and an id, so more must agree.
            Some("" | "-" | "*" | "&" | "and" | "und" | "et" | "y" | "e" | "en") => {
                let last = text.get(self.last.clone()).unwrap_or_default();
                let digits = last.bytes().filter(u8::is_ascii_digit).count();
                length(next.all()) + 1 >= digits.min(10)
                    && cue::before_number(text, self.start) == Cue::Phone
            }
            _ => false,
        }
    }
}

/// Returns the end of a word such as `550e8400-e29b`, in which no identifier starts.
fn word_end(text: &str, mut at: usize) -> usize {
    loop {
        at = run_end(text, at, |byte| byte.is_ascii_alphanumeric());
        let goes_on = byte_at(text, at + 1).is_ascii_alphanumeric();
        let is_sentence_end = byte_at(text, at) == b'.'
            && byte_before(text, at, 1).is_ascii_digit()
            && byte_at(text, at + 1).is_ascii_uppercase();
        if !matches!(byte_at(text, at), b'-' | b'.' | b'_') || !goes_on || is_sentence_end {
            return at;
        }
        at += 1;
    }
}
