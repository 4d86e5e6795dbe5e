//! Keeps secrets that were typed on the command line out of the draft: each becomes `${NAME}`.
//! A harmless value that is taken for one costs the operator a variable, so doubt counts against it.

use std::sync::LazyLock;

use exeat_policy::url_tokens::url_tokens;
use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::guess::{self, may_be_secret};

/// Options of one letter that are followed by a package, module or script, and by no secret.
const LAUNCHER_OPTIONS: [&str; 6] = ["-y", "-m", "-c", "-i", "-q", "-v"];

#[expect(clippy::expect_used, reason = "constants, which the tests compile")]
static PATTERNS: LazyLock<[Regex; 8]> = LazyLock::new(|| {
    const NAME: &str = r"\w[\w-]*";
    [
        // A URL's password, in which a database allows a slash; or a lone user, which may be a token.
        [
            r"^((?:\w+://)?[^/:@\s]*:)(.+)(@(?:tcp|unix)\()",
r"((?:postgres|mysql|mariadb)[\w+]*://[^/:@\s]*:)([^@\s]+(?:@[^@/?,\s]*)*)(@)",
            r"(://[^/:@\s]*:)([^/?\s]+)(@)",
            r"(https?://)([^/?:@\s]+)(@)",
        ]
        .join("|"),
        // After a name: in JSON, in a connection string, and in a query or other text.
        format!(r#""({NAME})"\s*:\s*"((?:[^"\\]|\\.)+)"#),
        format!(r";\s*({NAME})=([^;]+)"),
        format!(r"(?:^|[?&\s])-*({NAME})[=:] ?('[^']*'|(?:Bearer |Basic )?[^&\s]+)"),
        // After an option within a word, as in a shell's script.
        format!(r#"\s--?({NAME}) +('[^']*'|"[^"]*"|[^-\s]\S*)"#),
        // A command's word that is one option, variable or header, whose value may have spaces.
        format!(r"(?s)^(?:-[\w-]+=)?({NAME})[=:] ?(.+)$"),
        // Words, numbers, versions, paths and addresses, as people write them in settings.
        r"^(?:(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15})*|[A-Z]{1,15}|v?[0-9]{1,5}[a-z]{0,2}|[a-z]{1,3}[0-9])?(?:[-_.,:/@* ]|$))*$".into(),
        // A run that is too long for a word, or a UUID.
        r"[A-Za-z0-9+]{20,}|[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}".into(),
    ]
    .map(|pattern: String| Regex::new(&pattern).expect("a valid pattern"))
});

#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{|\{[{ ]*\w").expect("a valid pattern"));

pub(crate) struct Secrets<'a> {
    source: &'a str,
    /// The settings hold no placeholders of their own, and each secret goes to a file in `secrets/`.
    in_files: bool,
    /// Values that are said to be passwords, whatever they look like.
    passwords: &'a [String],
    /// The variables or files that stand for them, and the value of each.
    pub variables: Vec<String>,
    pub values: Vec<String>,
}

impl<'a> Secrets<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, in_files: false, passwords: &[], variables: Vec::new(), values: Vec::new() }
    }

    pub fn in_files(source: &'a str, passwords: &'a [String]) -> Self {
        Self { in_files: true, passwords, ..Self::new(source) }
    }

    /// Returns a new variable of the form `${SOURCE_WHAT}`.
    pub fn variable(&mut self, what: &str) -> String {
        self.stand_in(what, "")
    }

    fn stand_in(&mut self, what: &str, value: &str) -> String {
        let ascii = |text: &str| guess::words(text).join("_").replace(|c: char| !c.is_ascii(), "");
        let name = if self.in_files {
            ascii(what)
        } else {
            ascii(&format!("{} {what}", self.source)).to_uppercase()
        };
        let digit_guard = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        // No source's name has a dot, so no two sources share a file, and none takes the gateway's own.
        let whole = |name: &str| {
            if self.in_files { format!("source.{}.{name}", self.source) } else { name.into() }
        };
        let name = whole(&super::page::free_name(&format!("{digit_guard}{name}"), |name| {
            self.variables.contains(&whole(name))
        }));
        let placeholder =
            format!("${{{}{name}}}", if self.in_files { "file:secrets/" } else { "" });
        self.variables.push(name);
        self.values.push(value.into());
        placeholder
    }

    pub fn hide_in(&mut self, settings: &mut Map<String, Value>) {
        for (key, value) in settings {
            match value {
                Value::String(text) if self.needs_file(text) => *text = self.stand_in(key, text),
                Value::String(url) if key == "url" => *url = self.within(url),
                Value::Array(words) => {
                    let mut before = String::new();
                    for word in words {
                        let text = word.as_str().unwrap_or_default().to_owned();
                        *word = if self.needs_file(&text) {
                            self.stand_in(key, &text)
                        } else {
                            self.word(&before, &text)
                        }
                        .into();
                        before = text;
                    }
                }
                Value::Object(members) => {
                    for (name, member) in members {
                        let text = member.as_str().unwrap_or_default();
                        *member = if self.needs_file(text) {
                            self.stand_in(name, text)
                        } else {
                            self.value(name, text)
                        }
                        .into();
                    }
                }
                _ => {}
            }
        }
    }

    /// A policy would read a placeholder in the text, while a file's text stays as it is.
    fn needs_file(&self, text: &str) -> bool {
        (self.in_files && PLACEHOLDER.is_match(text))
            || self.passwords.iter().any(|it| text.contains(it))
    }

    /// One word of a command, which follows the word `before`.
    fn word(&mut self, before: &str, text: &str) -> String {
        let [.., assignment, _, random] = &*PATTERNS;
        let is_value = before.starts_with('-')
            && !before.contains('=')
            && !text.starts_with('-')
            && !LAUNCHER_OPTIONS.contains(&before);
        let option = before.trim_start_matches('-');
        if before == "-c" && text.contains(' ') {
            // A value in a shell's script ends at a space.
            return self.within(text);
        } else if is_value && takes_secret(option, text) {
            return self.whole(option, text);
        } else if let Some((option, value)) = text.split_once('=')
            && option.starts_with('-')
            && let name = option.trim_start_matches('-')
            && (takes_secret(name, value) || !assignment.is_match(value))
        {
            let is_secret = takes_secret(name, value);
            let value = if is_secret { self.whole(name, value) } else { self.value(name, value) };
            return format!("{option}={value}");
        } else if let Some((_, [name, value])) = assignment.captures(text).map(|it| it.extract())
            && (may_be_secret(name) || !(value.starts_with("//") || value.contains([';', '&'])))
        {
            let start = text.strip_suffix(value).unwrap_or_default();
            return format!("{start}{}", self.value(name, value));
        }
        match text.strip_prefix("-p").filter(|rest| !rest.is_empty()) {
            Some(password) => format!("-p{}", self.whole("p", password)),
            None if is_value => self.value(option, text),
            None if !before.is_empty() && !is_path_or_url(text) && !text.contains([' ', '{']) => {
                if random.is_match(text) && !is_package(text) {
                    self.whole("secret", text)
                } else {
                    self.within(text)
                }
            }
            None => self.within(text),
        }
    }

    /// Hides the value of an option, variable or header, whatever its name, unless it looks harmless.
    fn value(&mut self, name: &str, text: &str) -> String {
        let [.., plain, _] = &*PATTERNS;
        let has_parts = text.contains(['{', ';']) || is_path_or_url(text) || is_package(text);
        if may_be_secret(name) || !(has_parts || plain.is_match(text)) {
            self.whole(name, text)
        } else {
            self.within(text)
        }
    }

    fn within(&mut self, text: &str) -> String {
        let [in_url, named @ .., _, _, _] = &*PATTERNS;
        let text = in_url.replace_all(text, |found: &Captures<'_>| {
            let (_, [before, secret, after]) = found.extract();
            format!("{before}{}{after}", self.whole("password", secret))
        });
        let mut text: String =
            named.iter().fold(text.into(), |text, pattern| self.after_name(pattern, &text));
        let tokens: Vec<_> = url_tokens(&text).collect();
        for token in tokens.into_iter().rev() {
            let value = text.get(token.clone()).unwrap_or_default().to_owned();
            if !self.in_files || !text.get(..token.start).is_some_and(is_in_placeholder) {
                text.replace_range(token, &self.stand_in("token", &value));
            }
        }
        text
    }

    /// The pattern's groups are a name and its value, in which there may be further names.
    fn after_name(&mut self, pattern: &Regex, text: &str) -> String {
        let [.., random] = &*PATTERNS;
        let (mut out, mut done, mut from) = (String::new(), 0, 0);
        while let Some((name, value)) =
            pattern.captures_at(text, from).and_then(|found| found.get(1).zip(found.get(2)))
        {
            let is_name = is_path_or_url(value.as_str()) || is_package(value.as_str());
            let is_random = random.is_match(value.as_str()) && !is_name;
            from = name.end();
            if takes_secret(name.as_str(), value.as_str()) || is_random {
                out.extend(text.get(done..value.start()));
                out += &self.whole(name.as_str(), value.as_str());
                (done, from) = (value.end(), value.end());
            }
        }
        out + text.get(done..).unwrap_or_default()
    }

    fn whole(&mut self, name: &str, text: &str) -> String {
        // A variable cannot stand for each tenant's or user's own file.
        let placeholders = ["{tenant}", "{user}"];
        let is_own_file =
            text.starts_with(['/', '.']) && placeholders.iter().any(|it| text.contains(it));
        if text.is_empty() || text.contains("${") || placeholders.contains(&text) || is_own_file {
            return text.into();
        }
        match ["Bearer ", "Basic "].into_iter().find(|scheme| text.starts_with(scheme)) {
            Some(scheme) => format!(
                "{scheme}{}",
                self.stand_in("token", text.strip_prefix(scheme).unwrap_or(text))
            ),
            None => self.stand_in(name, text),
        }
    }
}

/// One letter says little, so these are the ones by which programs commonly take a credential.
fn takes_secret(option: &str, value: &str) -> bool {
    let is_harmless = is_path_or_url(value) || ["stdio", "http", "sse"].contains(&value);
    match option {
        "p" | "P" | "pw" | "k" | "K" | "t" | "T" | "a" | "s" | "w" | "W" => !is_harmless,
        "u" | "user" => !is_harmless && value.contains(':'),
        name => may_be_secret(name),
    }
}

fn is_in_placeholder(before: &str) -> bool {
    before.rfind("${") > before.rfind('}')
}

/// The name of a package with its scope, or of an image with its registry. Its words may be long.
fn is_package(text: &str) -> bool {
    #[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let word = "(?:[a-z]+[0-9]{0,2}|[0-9]{1,4}[a-z]{0,10})";
        let part = format!("{word}(?:[-_.]{word})*");
        Regex::new(&format!(r"^(?:@{part}|{word}(?:\.{word})+)(?:/{part})+(?:[@:][\^~]?{part})?$"))
            .expect("a valid pattern")
    });
    NAME.is_match(text)
}

/// A path or an address.
fn is_path_or_url(text: &str) -> bool {
    ["/", "./", "../", "~/"].iter().any(|start| text.starts_with(start)) || text.contains("://")
}
