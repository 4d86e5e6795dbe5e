//! A number as it is written: groups of digits, and what joins them.

use super::ordinary;
use crate::{after, byte_at, byte_before, run_end, starts_label};

/// No identifier has more groups or digits than these.
const MAX_GROUPS: usize = 9;
const MAX_DIGITS: usize = 19;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Joint {
    #[default]
    Space,
    Line,
    Slash,
    Dash,
    Dot,
    /// Only a bracket stands between the groups.
    Bracket,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Group<'a> {
    pub digits: &'a str,
    pub end: usize,
    /// What joins it to the group before it.
    pub joint: Joint,
    pub is_bracketed: bool,
    /// A number can end here, since no word or decimal goes on.
    pub can_end: bool,
}

impl Group<'_> {
    pub fn is_year(&self) -> bool {
        matches!(self.digits.as_bytes(), [b'1', b'9', _, _] | [b'2', b'0', b'0'..=b'4', _])
    }
}

pub(super) struct Groups<'a> {
    pub text: &'a str,
    /// Where the number starts, with any `+` or bracket.
    pub start: usize,
    pub has_plus: bool,
    /// It is the rest of a word, as in `INV-2024-0042`.
    pub is_in_word: bool,
    /// The length of a group of digits that stands one space before it, and is of no known kind.
    pub follows: Option<usize>,
    all: [Group<'a>; MAX_GROUPS],
    count: usize,
}

impl<'a> Groups<'a> {
    /// Reads from the digit at `first`. What lies before `known` was recognised as something else.
    pub fn read(text: &'a str, first: usize, known: usize) -> Self {
        let is_before =
            |at: usize, back, sign| at >= known + back && byte_before(text, at, back) == sign;
        let is_spaced_plus = is_before(first, 1, b' ')
            && is_before(first, 2, b'+')
            && !byte_before(text, first, 4).is_ascii_digit();
        let mut start = first;
        let mut is_open = is_before(start, 1, b'(');
        start -= usize::from(is_open);
        let has_plus = is_spaced_plus
            || (is_before(start, 1, b'+') && !byte_before(text, start, 2).is_ascii_digit());
        start -= usize::from(has_plus) + usize::from(is_spaced_plus);
        if has_plus && is_before(start, 1, b'(') {
            (is_open, start) = (true, start - 1);
        }
        if is_open && !is_code_in_brackets(text, first) {
            // The bracket is around the whole number.
            (is_open, start) = (false, start + usize::from(byte_at(text, start) == b'('));
        }

        let (last, second_last) = (byte_before(text, start, 1), byte_before(text, start, 2));
        let is_in_word = start == first
            && (last.is_ascii_alphanumeric()
                || (matches!(last, b'-' | b'.' | b'_') && second_last.is_ascii_alphanumeric()));
        let earlier = (2..8).take_while(|&back| byte_before(text, start, back).is_ascii_digit());
        let follows =
            Some(earlier.count()).filter(|&it| it > 0 && last == b' ' && start > known + 1);
        let all = [Group::default(); MAX_GROUPS];
        let mut groups = Self { text, start, has_plus, is_in_word, follows, all, count: 0 };
        groups.fill(first, is_open);
        groups
    }

    fn fill(&mut self, mut at: usize, mut is_open: bool) {
        let (text, mut joint, mut total, mut has_wrapped) = (self.text, Joint::Space, 0, false);
        let starts_as_card = ordinary::starts_as_card(text, at);
        for slot in &mut self.all {
            let digits_end = run_end(text, at, |byte| byte.is_ascii_digit());
            let (is_bracketed, closes) = (is_open, is_open && byte_at(text, digits_end) == b')');
            total += digits_end - at;
            if total > MAX_DIGITS || (is_open && !is_code_in_brackets(text, at)) {
                return;
            }
            let end = digits_end + usize::from(closes);
            let digits = text.get(at..digits_end).unwrap_or_default();
            *slot = Group {
                digits,
                end,
                joint,
                is_bracketed,
                can_end: !is_bracketed && can_end(text, end),
            };
            self.count += 1;

            let Some((next_joint, next)) = joint_at(text, end) else { return };
            let opens = byte_at(text, next) == b'(';
            is_open = opens || (is_open && !closes);
            (joint, at) = (next_joint, next + usize::from(opens));
            let is_apart = matches!(joint, Joint::Space | Joint::Line);
            // In "… 1111 USD 49.90" the last group of a card is not an amount.
            let ends_card = |at| {
                let last = run_end(text, at, |byte| byte.is_ascii_digit()) - at;
                matches!((total, digits.len(), last), (12, 4, 4) | (10, 6, 4 | 5)) && starts_as_card
            };
            if !byte_at(text, at).is_ascii_digit()
                || (joint == Joint::Line && std::mem::replace(&mut has_wrapped, true))
                || (is_apart && total > 6 && !ends_card(at) && ordinary::end(text, at).is_some())
            {
                return;
            }
        }
    }

    pub fn all(&self) -> &[Group<'a>] {
        self.all.get(..self.count).unwrap_or_default()
    }

    /// Gives each way to end the number, the longest first. Those within a line come before the others.
    pub fn readings(&self) -> impl Iterator<Item = &[Group<'a>]> {
        let all = self.all();
        let in_line = all.iter().position(|it| it.joint == Joint::Line).unwrap_or(all.len());
        // Two groups on a line each are a column of numbers, unless they look like a code and the rest.
        let is_column = matches!(all, [a, b, ..] if a.digits.len() > 5 || b.digits.len() < 5);
        let wrapped = (in_line + 1..=all.len()).rev().filter(move |&count| count > 2 || !is_column);
        let readings = (1..=in_line).rev().chain(wrapped).filter_map(|count| all.get(..count));
        readings.filter(|groups| groups.last().is_some_and(|last| last.can_end))
    }

    /// Returns the end of a number such as `1 023 456 789`, in which no identifier starts.
    pub fn thousands_end(&self) -> Option<usize> {
        let (first, rest) = self.all().split_first().filter(|_| !self.is_in_word)?;
        let thousands =
            rest.iter().take_while(|it| it.digits.len() == 3 && it.joint == Joint::Space);
        let last = thousands.last().filter(|last| last.can_end)?;
        let is_followed = self.all().iter().any(|it| it.end > last.end && it.joint == Joint::Space);
        (first.digits.len() <= 3 && !is_followed).then_some(last.end)
    }
}

pub(super) fn digits<'a>(groups: &'a [Group<'_>]) -> impl DoubleEndedIterator<Item = u8> + 'a {
    groups.iter().flat_map(|group| group.digits.bytes()).map(|digit| digit - b'0')
}

pub(super) fn length(groups: &[Group<'_>]) -> usize {
    groups.iter().map(|group| group.digits.len()).sum()
}

/// Returns the groups' lengths as the digits of one number: 334 for `415 555 2671`.
pub(super) fn shape(groups: &[Group<'_>]) -> usize {
    groups.iter().fold(0, |shape, group| shape * 10 + group.digits.len().min(9))
}

/// Returns the value of the first `count` digits.
pub(super) fn prefix(groups: &[Group<'_>], count: usize) -> usize {
    digits(groups).take(count).fold(0, |value, digit| value * 10 + usize::from(digit))
}

/// As in `1 023 456` and `1.023.456`.
pub(super) fn is_thousands(groups: &[Group<'_>]) -> bool {
    let [first, second, ..] = groups else { return false };
    let goes_on = |it: &Group<'_>| it.digits.len() == 3 && it.joint == second.joint;
    first.digits.len() <= 3
        && !first.digits.starts_with('0')
        && !first.is_bracketed
        && matches!(second.joint, Joint::Space | Joint::Dot)
        && groups.iter().skip(1).all(goes_on)
}

/// Whether a bracket closes after the short code at `start`, as in `(030)` and `(06 1)`.
fn is_code_in_brackets(text: &str, start: usize) -> bool {
    let mut end = run_end(text, start, |byte| byte.is_ascii_digit());
    if matches!(byte_at(text, end), b' ' | b'-') && byte_at(text, end + 1).is_ascii_digit() {
        end = run_end(text, end + 1, |byte| byte.is_ascii_digit());
    }
    byte_at(text, end) == b')' && end - start <= 6
}

fn can_end(text: &str, end: usize) -> bool {
    let (next, second) = (byte_at(text, end), byte_at(text, end + 1));
    match next {
        _ if starts_label(text, end) => true,
        b'x' | b'X' => second.is_ascii_digit(),
        b'-' | b'_' => !second.is_ascii_alphanumeric(),
        b'.' => !second.is_ascii_digit(),
        _ => !next.is_ascii_alphanumeric(),
    }
}

/// Returns the joint that starts at `at`, and its end.
fn joint_at(text: &str, at: usize) -> Option<(Joint, usize)> {
    let (joint, length) = match after(text, at).as_bytes() {
        [b' ', b'-', b' ', ..] => (Joint::Space, 3),
        [b' ', b'/', b' ', ..] => (Joint::Slash, 3),
        [b'/' | b'-', b' ', ..] | [b' ', b' ', ..] => (Joint::Space, 2),
        [b'\r' | b' ' | b'-', b'\n', ..] => (Joint::Line, 2),
        [b'\n', ..] => (Joint::Line, 1),
        [b' ', ..] => (Joint::Space, 1),
        [b'/', ..] => (Joint::Slash, 1),
        [b'-', ..] => (Joint::Dash, 1),
        [b'.', ..] => (Joint::Dot, 1),
        [b'(' | b'0'..=b'9', ..] => (Joint::Bracket, 0),
        _ => return None,
    };
    Some((joint, at + length))
}
