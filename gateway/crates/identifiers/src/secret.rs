//! Tokens, private keys and passwords. A random text alone is not one, since hashes and ids look
//! the same: it needs its issuer's prefix, or a name before it.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;

use crate::{
    after, before, byte_at, byte_before, phrase, placeholder::is_placeholder, run_end, url,
};

/// Tokens by their issuers' prefixes, and the hooks whose address is the secret.
const TOKENS: &str = r"(?x-u)
    (?:gh[pousr]_|github_pat_|gl(?:pat|ptt|rt|dt|sa)[-_]|npm_|pypi-AgE|hf_|do[opr]_v1_|dckr_pat_
      |shp(?:at|ss|ca|pa)_|lin_api_|ntn_|gsk_|xai-|whsec_|sq0(?:atp|csp)-|GOCSPX-|ATATT|sbp_|PMAK-
      |[sr]k_(?:live|test)_|sk-|AIza|AGE-SECRET-KEY-1|hv[sb]\.|ya29\.|exeat_)[\w-]{16,}(?:\.[\w-]{16,})*=*
  | (?:xox[abeprs]|xapp)-[\w-]{10,}
  | (?:AKIA|ASIA)[A-Z0-9]{16}\b
  | SG\.[\w-]{16,}\.[\w-]{16,}
  | hooks\.slack\.com/services/[\w/]{20,} | discord\.com/api/webhooks/[\w/-]{20,}";
/// This is apart from the others, or each of them would have its failed start read again.
const JWT: &str = r"(?-u)eyJ[\w-]{8,}\.(?:[\w-]*\.[\w-]{8,}(?:\.[\w-]{8,})*|eyJ[\w-]*\.?)";
/// A key's first line, and the lines of Base64 after it. A header is one such as `Proc-Type: 4,ENCRYPTED`.
const PRIVATE_KEY: &str = r#"(?x-u)
    -{4,5}\x20?BEGIN\x20[A-Z0-9\x20]*PRIVATE\x20KEY(?:\x20BLOCK)?\x20?-{4,5}
    (?:\s*[A-Z][A-Za-z-]+:\x20(?:-?[\w,./:()\x20])*\r?\n | [\s>"',\#+]*[A-Za-z0-9+/=]{16,})*"#;
/// A last line that is further away than this is not that of the same key.
const MAX_KEY_BYTES: usize = 32 << 10;
/// What stands before a secret that has no form of its own. The match ends where the secret starts.
const NAMES: &str = r#"(?xi-u)
    (?:pass(?:word|wd|phrase|wort|code)?|pwd?|kennwort|wachtwoord|mot\x20de\x20passe|senha
      |contrase(?:n|\xc3\xb1)a|has(?:l|\xc5\x82)o|secret|token
      |(?:api|access|secret|private|account|auth|signing|encryption|master)[\x20_-]?key)
    (?:["'*]{0,2}\x20{0,2}(?:=>|:=|[:=]|>)\*{0,2}|\x20(?:is|ist|est|es|lautet):?\x20)[\x20\t]{0,8}
  | bearer\x20 | authorization["']?:\x20?["']?(?:basic|token)\x20
  | ://[\w.%+@-]{0,64}:"#;
/// A token that is named after one of these only says where a list goes on.
const POSITIONS: [&str; 10] = [
    "page",
    "next",
    "continuation",
    "sync",
    "cursor",
    "pagination",
    "delta",
    "paging",
    "resume",
    "skip",
];
/// After one of these, `pass` is short for a password even with nothing between, as in `PGPASS`.
const LOGINS: &str = "db pg sql smtp mail ftp ssh admin root user";
/// After one of these it is not.
const OTHER_PASSES: &str = "boarding season day first second render";

#[expect(clippy::expect_used, reason = "constants, which the tests compile")]
static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [TOKENS, JWT, PRIVATE_KEY, NAMES].map(|pattern| Regex::new(pattern).expect("a valid pattern"))
});

/// What lies before `from` is the text's label.
pub(crate) fn find(text: &str, from: usize, found: &mut dyn FnMut(Range<usize>)) {
    let [tokens, jwt, private_key, names] = &*PATTERNS;
    let own = after(text, from).as_bytes();
    if own.len() >= 16 {
        let spans = |pattern: &'static Regex| {
            pattern.find_iter(own).map(|it| from + it.start()..from + it.end())
        };
        let keys = spans(private_key).map(|key| key.start..key_end(text, key.end));
        let is_token = |span: &Range<usize>| {
            !byte_before(text, span.start, 1).is_ascii_alphanumeric()
                && is_random(text.get(span.clone()).unwrap_or_default())
        };
        spans(tokens).chain(spans(jwt)).filter(is_token).chain(keys).for_each(&mut *found);
    }
    let mut next = 0;
    while let Some(name) = names.find_at(text.as_bytes(), next) {
        let (span, is_secret) = value(text, from, name.range());
        // A value is read once, whatever names are in it, unless it is a quoted sentence.
        let is_read = is_secret || span.len() > 256 && !is_quoted(text, span.start);
        next = if is_read { span.end.max(name.end()) } else { name.end() };
        if is_secret && span.start >= from {
            found(span);
        }
    }
}

/// Says whether a value under this label could be a secret.
pub(crate) fn is_named_by(label: &str) -> bool {
    let [.., names] = &*PATTERNS;
    names.is_match(format!("{label}:").as_bytes())
}

/// Returns the end of a key's last line if it has one, whatever stands between, such as line numbers.
fn key_end(text: &str, known_end: usize) -> usize {
    const WORDS: &str = "PRIVATE KEY";
    let Some(distance) = after(text, known_end).find(WORDS) else { return known_end };
    let head = before(text, known_end + distance);
    let line =
        head.trim_end_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == ' ');
    if distance > MAX_KEY_BYTES || !after(head, line.len()).trim_start().starts_with("END ") {
        return known_end;
    }
    let words_end = run_end(text, head.len(), |byte| byte.is_ascii_uppercase() || byte == b' ');
    run_end(text, words_end, |byte| byte == b'-')
}

fn is_quoted(text: &str, start: usize) -> bool {
    matches!(byte_before(text, start, 1), b'"' | b'\'' | b'`')
}

/// Returns the value that follows a name, and whether it is a secret.
fn value(text: &str, from: usize, name: Range<usize>) -> (Range<usize>, bool) {
    let word = text.get(name.clone()).unwrap_or_default().to_ascii_lowercase();
    if word.starts_with("://") {
        let password = url::password(text, name);
        return (password.clone(), !text.get(password).is_none_or(is_placeholder));
    }
    let start = name.end + usize::from(is_quoted(text, name.end + 1));
    let is_quoted = start > name.end;
    let end = if start == from {
        text.len()
    } else if is_quoted {
        let quote = byte_at(text, name.end);
        run_end(text, start, |byte| byte != quote && byte != b'\n')
    } else {
        // In a URL or a list of settings, `&` and `;` start the next one.
        let stops: &[u8] = if word.ends_with('=') { b"\"'`<&;" } else { b"\"'`<" };
        // A link's end stops the search too, or each name in a long line would read all the rest.
        let is_end = |&at: &usize| match byte_at(text, at) {
            b')' => byte_at(text, at + 1) == b']',
            byte => byte <= b' ' || stops.contains(&byte),
        };
        let end = (start..text.len()).find(is_end).unwrap_or(text.len());
        let value = text.get(start..end).unwrap_or_default();
        start + value.trim_end_matches(['.', ',', ';', ':', ')', '}', ']', '。']).len()
    };
    let value = text.get(start..end).unwrap_or_default();

    let is_password = ["pass", "pw", "kennwort", "wacht", "mot", "senha", "contrase", "has"]
        .iter()
        .any(|it| word.starts_with(it));
    // The quote may have ended a text, as in `print("Password: ", name)`.
    let is_outside =
        is_quoted && start != from && (value.starts_with(", ") || value.starts_with([')', ' ']));
    let is_path = word.ends_with(':') && byte_at(text, start) == b':';
    let is_secret =
        if is_placeholder(value) || is_outside || is_path || (!is_quoted && is_code(value)) {
            false
        } else if matches!(word.split(|c: char| !c.is_alphabetic()).next(), Some("pass" | "pw")) {
            is_short_for_password(text, name, value, is_quoted)
        } else if is_password {
            // A plain word is taken for one unless a sentence goes on after it.
            let goes_on =
                byte_at(text, end) == b' ' && byte_at(text, end + 1).is_ascii_alphabetic();
            let is_set = word.ends_with('=') || (word.contains([':', '=', '>']) && !goes_on);
            let is_folder = word.starts_with("pwd") && value.starts_with('/');
            // After a bare `=`, a space starts the next setting or a command.
            let takes_words = word.contains([':', '=', '>']) && !word.ends_with('=') && !is_quoted;
            if takes_words
                && byte_at(text, end) == b' '
                && let Some(last) = phrase::end(text, start).filter(|&it| it >= end.max(start + 4))
            {
                return (start..last, true);
            }
            value.len() >= 4
                && !is_folder
                && (is_quoted || is_set || !value.chars().all(char::is_alphabetic))
        } else {
            let head = before(text, name.start).trim_end_matches(['_', '-', ' ']).as_bytes();
            let ends_with = |it: &&str| {
                head.get(head.len().wrapping_sub(it.len())..)
                    .is_some_and(|end| end.eq_ignore_ascii_case(it.as_bytes()))
            };
            let is_position = word.starts_with("token") && POSITIONS.iter().any(ends_with);
            value.len() >= 8 && !is_position && !value.contains(' ') && is_random(value)
        };
    (start..end, is_secret)
}

/// `pass` has other meanings, as in "PASS: test_1" and `tests_pass=1200`, so it must name a setting.
fn is_short_for_password(text: &str, name: Range<usize>, value: &str, is_quoted: bool) -> bool {
    let (word, last) =
        (text.get(name.clone()).unwrap_or_default(), byte_before(text, name.start, 1));
    let head = before(text, name.start - usize::from(b"_-. ".contains(&last))).as_bytes();
    let follows = |list: &str| {
        list.split(' ').any(|it| {
            head.get(head.len().wrapping_sub(it.len())..)
                .is_some_and(|end| end.eq_ignore_ascii_case(it.as_bytes()))
        })
    };
    let is_joined = b"_-.".contains(&last) || (last.is_ascii_lowercase() && word.starts_with('P'));
    let is_set = !last.is_ascii_alphabetic() && (is_quoted || word.contains('='));
    let is_variable = last == b'_' && ["PASS=", "PW="].contains(&word);
    let is_mixed = value.contains(char::is_alphabetic)
        && value.contains(|c: char| !c.is_alphabetic() && !"_- ".contains(c));
    let is_login = follows(LOGINS) && last != b' ' && word.contains([':', '=']);
    value.len() >= 4
        && !follows(OTHER_PASSES)
        && (is_login
            || (is_mixed && (is_joined || is_set))
            || (is_variable && value.contains(char::is_alphabetic)))
}

/// Words have neither digits nor many capitals among their small letters.
fn is_random(text: &str) -> bool {
    let count = |test: fn(&u8) -> bool| text.bytes().filter(test).count();
    let (capitals, small) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    count(u8::is_ascii_digit) > 0
        || (capitals * 5 > text.len() && capitals > 2 && small > 0)
        || (capitals == text.len() && capitals >= 16)
}

/// Whether it reads like `os.environ[` or `request.password`, as in a program's text.
fn is_code(value: &str) -> bool {
    let is_name = value.bytes().all(|it| it.is_ascii_lowercase() || b"._([".contains(&it));
    let is_path =
        value.contains("::") && value.bytes().all(|it| it.is_ascii_alphabetic() || it == b':');
    is_path || (is_name && value.contains(['.', '(', '[']))
}
