//! Passwords in URLs. People leave `/`, `?`, `#` and `@` in them unescaped, so the first `/` need
//! not end the login.

use std::ops::Range;

use crate::{after, before, byte_at, placeholder::is_placeholder};

/// The path after a scheme with one of these in it is a database's name, which has no `@`.
const DATABASES: [&str; 9] =
    ["postgres", "pgsql", "mysql", "maria", "mssql", "redis", "mongo", "amqp", "clickhouse"];
/// A password's end is not looked for further than this from its URL's start.
const MAX_LOGIN_BYTES: usize = 256;

/// Returns the password that follows `login`, which is such as `://user:`. It is empty if a port does.
pub(crate) fn password(text: &str, login: Range<usize>) -> Range<usize> {
    // The next URL ends the search too, so that no text is read twice.
    let is_end = |&at: &usize| match byte_at(text, at) {
        b':' => after(text, at).starts_with("://"),
        byte => byte <= b' ' || b"\"'".contains(&byte),
    };
    let end = (login.end..text.len()).find(is_end).unwrap_or(text.len());
    let Some((parts, _)) = text.get(login.end..end).and_then(|it| it.rsplit_once('@')) else {
        return login.end..login.end;
    };
    let is_database = is_database(before(text, login.start));
    let parts = parts.split('@').enumerate();
    let parts = parts.take_while(|&(n, part)| !reaches_path(part, n == 0, is_database));
    let length: usize = parts.map(|(_, part)| part.len() + 1).sum();
    login.end..login.end + length.saturating_sub(1)
}

/// Says whether the `@` at `at` stands between a database's password and its host.
pub(crate) fn ends_database_login(text: &str, at: usize) -> bool {
    let near = text.ceil_char_boundary(at.saturating_sub(MAX_LOGIN_BYTES));
    let head = text.get(near..at).unwrap_or_default();
    head.rsplit_once("://").is_some_and(|(scheme, login)| {
        let (start, colon) = (near + scheme.len(), login.find(':'));
        is_database(scheme)
            && colon.is_some_and(|colon| password(text, start..start + colon + 4).end == at)
    })
}

/// Says whether `at` stands between a URL's `://` and its `@`, where an escaped space or quote is
/// part of the login and does not end it.
pub(crate) fn is_in_login(text: &str, at: usize) -> bool {
    let is_end = |byte: &u8| *byte <= b' ' || b"/?#\"'".contains(byte);
    let (head, tail) = text.as_bytes().split_at_checked(at).unwrap_or_default();
    let start = head.iter().rev().take(MAX_LOGIN_BYTES).position(is_end);
    let start = start.and_then(|length| head.get(..at - length));
    start.is_some_and(|it| it.ends_with(b"://"))
        && tail.iter().take(MAX_LOGIN_BYTES).take_while(|it| !is_end(it)).any(|it| *it == b'@')
}

fn is_database(head: &str) -> bool {
    let scheme = head.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next();
    let scheme = scheme.unwrap_or_default().to_ascii_lowercase();
    DATABASES.iter().any(|it| scheme.contains(it))
}

/// Says whether the text before an `@` reads as a port or a host and then a path, as in
/// `8080/@name`. The first part follows the colon, and the others follow an `@`.
fn reaches_path(part: &str, is_first: bool, is_database: bool) -> bool {
    let Some(cut) = part.find(['/', '?', '#']) else { return false };
    let (place, path) = (before(part, cut), after(part, cut));
    let is_query = path.split_once('?').is_some_and(|(_, query)| query.contains('='));
    let is_address = match is_first {
        true => is_port(place.rsplit(':').next().unwrap_or_default()),
        false => place.contains(['.', ':']) || place == "localhost",
    };
    if is_address {
        !is_database || is_query || part.contains([',', ';', '|', '<'])
    } else {
        !is_first && (is_query || (!is_database && path.ends_with('/')))
    }
}

fn is_port(text: &str) -> bool {
    text.parse::<u16>().is_ok()
        || is_placeholder(text)
        || (text.starts_with('{') && text.ends_with('}'))
        || ["port", "%d", "%s"].iter().any(|it| it.eq_ignore_ascii_case(text))
}
