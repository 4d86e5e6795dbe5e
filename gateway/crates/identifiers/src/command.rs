//! Passwords on command lines, where only the program's name says what an option means.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use crate::{after, before, byte_at, byte_before, placeholder::is_placeholder, run_end};

const PROGRAMS: &str = r"(?x-u)
    (?:mysql(?:dump|admin|import|check|sh)?|mariadb(?:-dump|-admin)?|mongo(?:sh|dump|restore)?
      |sshpass|docker\x20login|redis-cli|curl|--password)\x20";
/// An option that is further from its program's name than this is not looked for.
const MAX_LINE_BYTES: usize = 400;

#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(PROGRAMS).expect("a valid pattern"));

/// What lies before `from` is the text's label.
pub(crate) fn find(text: &str, from: usize, found: &mut dyn FnMut(Range<usize>)) {
    for name in PATTERN.find_iter(after(text, from).as_bytes()) {
        let (start, end) = (from + name.start(), from + name.end());
        let last = byte_before(text, start, 1);
        if last.is_ascii_alphanumeric() || (last == b'/' && !before(text, start).ends_with("bin/"))
        {
            continue;
        }
        let Some(span) = password(text, start..end) else { continue };
        let value = text.get(span.clone()).unwrap_or_default();
        if !is_placeholder(value) && !value.starts_with('-') {
            found(span);
        }
    }
}

fn password(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let program = text.get(name.clone())?.trim_end();
    if program == "--password" {
        // A manual goes on with a plain word, as in "the --password option".
        let is_word = |it: &str| it.trim_end_matches(['.', ',']).chars().all(char::is_alphabetic);
        return Some(word(text, name.end)).filter(|it| !text.get(it.clone()).is_none_or(is_word));
    }
    let line = text.get(name.end - 1..text.floor_char_boundary(name.end + MAX_LINE_BYTES))?;
    let line = line.split(['\n', '|', '`']).next()?.split(" && ").next()?;
    let after_option = |option: &str| line.find(option).map(|at| name.end - 1 + at + option.len());
    let spaced = |at: usize| word(text, at + usize::from(byte_at(text, at) == b' '));
    match program {
        "curl" => {
            let login = spaced(after_option(" -u").or_else(|| after_option(" --user "))?);
            Some(login.start + text.get(login.clone())?.find(':')? + 1..login.end)
        }
        "redis-cli" => after_option(" -a ").map(spaced),
        // With a space, MySQL asks for the password, and the next word is the database.
        _ if program.starts_with("mysql") || program.starts_with("mariadb") => {
            after_option(" -p").map(|at| word(text, at))
        }
        _ => after_option(" -p").map(spaced),
    }
    .filter(|it| !text.get(it.clone()).is_none_or(is_ports))
}

/// As in `docker run --name mongo -p 27017:27017`.
fn is_ports(value: &str) -> bool {
    value.contains(':') && value.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte))
}

/// Returns the shell's word that starts here, without its quotes.
fn word(text: &str, start: usize) -> Range<usize> {
    match byte_at(text, start) {
        quote @ (b'"' | b'\'') => {
            start + 1..run_end(text, start + 1, |it| it != quote && it != b'\n')
        }
        _ => start..run_end(text, start, |it| it > b' ' && !b"\"'`".contains(&it)),
    }
}
