//! E-mail addresses.

use std::ops::Range;

use crate::{after, before, byte_at, byte_before, url};

/// What follows the `@` of a file's or a service's name, as in `logo@2x.png`.
const NOT_DOMAINS: [&str; 12] =
    ["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "tgz", "service", "socket"];
/// With a space beside the `@`, an address must end in one of these, or in a country's code.
const USUAL_ENDS: [&str; 8] = ["com", "org", "net", "edu", "gov", "info", "biz", "example"];

pub(crate) fn find(text: &str, from: usize, found: &mut dyn FnMut(Range<usize>)) {
    for at in memchr::memchr_iter(b'@', after(text, from).as_bytes()).map(|at| from + at) {
        let gap_before = usize::from(at > from && byte_before(text, at, 1) == b' ');
        let gap_after = usize::from(byte_at(text, at + 1) == b' ');
        let (head, tail) = (before(text, at - gap_before), after(text, at + 1 + gap_after));
        let (local, Some(domain)) = (local_part(after(head, from)), domain(tail)) else { continue };
        let (start, end) = (head.len() - local.len(), at + 1 + gap_after + domain.len());
        if gap_before + gap_after > 0 {
            let top = domain.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
            // In "ask @ana.li" the sign starts a handle, and in "a @ np.eye(3)" it multiplies.
            let is_usual = USUAL_ENDS.contains(&&*top) || (top.len() == 2 && gap_after > 0);
            if !is_usual || !local.contains(char::is_alphabetic) || byte_at(text, end) == b'(' {
                continue;
            }
        }
        let is_repository = local == "git" && after(tail, domain.len()).starts_with([':', '/']);
        let is_login = || is_password(before(text, start)) || url::ends_database_login(text, at);
        if !local.is_empty() && !is_repository && !is_login() {
            found(start..end);
        }
    }
}

/// Scripts from Thai on are mostly written without spaces, so their letters end an address.
/// Accents, and the signs that join India's letters, belong to a word.
fn is_letter(c: char) -> bool {
    c.is_ascii_alphanumeric()
        || matches!(c, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{963}' | '\u{980}'..='\u{dff}')
        // Georgian and Ethiopic have spaces.
        || matches!(c, '\u{10a0}'..='\u{10fa}' | '\u{1200}'..='\u{135a}')
        || (c.is_alphabetic() && matches!(c, '\u{c0}'..='\u{dff}' | '\u{1e00}'..='\u{1fff}'))
}

fn local_part(head: &str) -> &str {
    let rest = match head.strip_suffix('"').and_then(|quoted| quoted.rsplit_once(['"', '@', '\n']))
    {
        Some((rest, name)) if name.len() <= 64 && name.starts_with(is_letter) => rest,
        _ if head.ends_with(|c: char| c.is_alphabetic() && !is_letter(c)) => {
            head.trim_end_matches(char::is_alphanumeric)
        }
        _ => head.trim_end_matches(|c| is_letter(c) || "._%+-'’".contains(c)),
    };
    let local = after(head, rest.len());
    let local = local.rsplit_once("...").map_or(local, |(_, after_ellipsis)| after_ellipsis);
    local.trim_start_matches(['.', '\'', '’', '-'])
}

fn domain(tail: &str) -> Option<&str> {
    let length = tail.find(|c| !is_letter(c) && c != '.' && c != '-').unwrap_or(tail.len());
    let mut name = before(tail, length).split("..").next()?;
    // The address ends with the last label that can be a top-level domain.
    loop {
        let (host, last) = name.rsplit_once('.')?;
        let letters = last.find(|c: char| !c.is_alphabetic()).unwrap_or(last.len());
        let top = if last.starts_with("xn--") { last } else { before(last, letters) };
        let is_number = |label: &str| label.starts_with(|c: char| c.is_ascii_digit());
        // A file may be named after an address, as `ana@example.com.json` is.
        let is_extension = NOT_DOMAINS.contains(&top) && !is_number(host);
        if top.chars().nth(1).is_some() && !is_extension {
            let is_version = host.split('.').take(2).filter(|it| is_number(it)).count() == 2;
            let is_domain = !host.is_empty() && !is_version && !NOT_DOMAINS.contains(&top);
            return is_domain.then(|| before(tail, host.len() + 1 + top.len()));
        }
        name = host;
    }
}

/// Whether `head` ends like `postgres://user:`, so that a password and a host follow.
fn is_password(head: &str) -> bool {
    let near = after(head, head.ceil_char_boundary(head.len().saturating_sub(128)));
    let (rest, login) = near.rsplit_once('/').unwrap_or_default();
    rest.ends_with(":/")
        && login.contains(':')
        && !login.contains(|c: char| c.is_whitespace() || "?#,;|\"'<>()".contains(c))
}
