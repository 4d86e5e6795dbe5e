//! Finds, counts and masks identifiers in text: e-mail addresses, phone numbers, payment cards,
//! IBANs, secrets, and an operator's own patterns. It goes by their form, so it finds no names.
//!
//! A text is first folded to one spelling (`folded`). Then `email`, `numbers`, `secret`, `command`
//! and `table` each pass over it once, and look only a bounded way around each place, so the time
//! is linear. There is no I/O.

mod command;
mod cue;
mod email;
mod finder;
mod folded;
mod json;
mod kind;
mod numbers;
mod phrase;
mod placeholder;
mod scrubber;
mod secret;
mod table;
#[cfg(test)]
mod tests;
mod url;
mod words;

pub use self::{
    finder::{Finder, Found, PatternError},
    kind::{BUILT_IN, Kind},
    scrubber::{Counts, LOOK_AHEAD_BYTES, SCRUBBED_KEY, Scrubber},
};

/// Returns the byte at `index`, or 0 outside the text. One before the start wraps to outside it.
fn byte_at(text: &str, index: usize) -> u8 {
    text.as_bytes().get(index).copied().unwrap_or(0)
}

/// Returns the byte that stands `back` places before `index`, or 0 before the text's start.
fn byte_before(text: &str, index: usize, back: usize) -> u8 {
    byte_at(text, index.wrapping_sub(back))
}

fn before(text: &str, index: usize) -> &str {
    text.get(..index).unwrap_or_default()
}

fn after(text: &str, index: usize) -> &str {
    text.get(index..).unwrap_or_default()
}

/// Says whether a label such as `BIC:` starts here. Text from a form often has no space before one.
fn starts_label(text: &str, start: usize) -> bool {
    let letters = (0..12).take_while(|n| byte_at(text, start + n).is_ascii_alphabetic()).count();
    letters >= 3
        && byte_at(text, start).is_ascii_uppercase()
        && byte_at(text, start + letters) == b':'
}

/// Returns where the run of bytes ends that starts at `start` and passes `test`.
fn run_end(text: &str, start: usize, test: impl Fn(u8) -> bool) -> usize {
    let rest = text.as_bytes().get(start..).unwrap_or_default();
    start + rest.iter().position(|&byte| !test(byte)).unwrap_or(rest.len())
}
