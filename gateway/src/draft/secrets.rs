//! Keeps secrets that were typed on the command line out of the draft: each becomes `${NAME}`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

#[expect(clippy::expect_used, reason = "constants, which the tests compile")]
static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    const SECRET: &str = r"[\w-]*(?:key|token|secret|pass|pwd|auth|credential|cookie|sig|bearer|jwt|[_-]pat\b)[\w-]*";
    [
        // A URL's password, in which PostgreSQL allows a slash; or a lone user, which may be a token.
        [
            r"(postgres\w*://[^/:@\s]*:)([^@\s]+(?:@[^@/?,\s]*)*)(@)",
            r"(://[^/:@\s]*:)([^/?\s]+)(@)",
            r"(https?://)([^/?:@\s]+)(@)",
        ]
        .join("|"),
        // After a name: in JSON, in a connection string, and in a query or other text.
        format!(r#"(?i)("({SECRET})"\s*:\s*")((?:[^"\\]|\\.)+)"#),
        format!(r"(?i)(;\s*({SECRET})=)([^;]+)"),
        format!(r"(?i)((?:^|[?&\s])-*({SECRET})[=:] ?)('[^']*'|(?:Bearer |Basic )?[^&\s]+)"),
        // A command's word that is one option, variable or header, whose value may have spaces.
        format!(r"(?is)^((?:-[\w-]+=)??({SECRET})[=:] ?)(.+)$"),
        format!(r"(?i)^-{SECRET}$"),
        format!(r"(?i)^{SECRET}$"),
    ]
    .map(|pattern: String| Regex::new(&pattern).expect("a valid pattern"))
});

pub(super) struct Secrets<'a> {
    source: &'a str,
    /// The variables that stand for them.
    pub variables: Vec<String>,
}

impl<'a> Secrets<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, variables: Vec::new() }
    }

    /// `${SOURCE_WHAT}`.
    pub fn variable(&mut self, what: &str) -> String {
        let words = super::guess::words(&format!("{} {what}", self.source));
        let name = words.join("_").to_uppercase().replace(|c: char| !c.is_ascii(), "");
        let digit_guard = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        let name = super::page::free_name(&format!("{digit_guard}{name}"), |name| {
            self.variables.iter().any(|taken| taken == name)
        });
        self.variables.push(name.clone());
        format!("${{{name}}}")
    }

    pub fn hide_in(&mut self, settings: &mut Map<String, Value>) {
        let [.., secret_word, secret_option, secret_name] = &*PATTERNS;
        for (key, value) in settings {
            match value {
                Value::String(url) if key == "url" => *url = self.within(url),
                Value::Array(words) => {
                    let mut option: Option<String> = None;
                    for word in words {
                        let text = word.as_str().unwrap_or_default().to_owned();
                        *word = match option.take().filter(|_| !text.starts_with('-')) {
                            Some(option) => self.whole(&option, &text),
                            None if secret_word.is_match(&text) => {
                                self.after_name(secret_word, &text)
                            }
                            None => self.within(&text),
                        }
                        .into();
                        option = secret_option.is_match(&text).then_some(text);
                    }
                }
                Value::Object(members) => {
                    for (name, member) in members {
                        let text = member.as_str().unwrap_or_default();
                        let is_secret = secret_name.is_match(name);
                        *member =
                            if is_secret { self.whole(name, text) } else { self.within(text) }
                                .into();
                    }
                }
                _ => {}
            }
        }
    }

    fn within(&mut self, text: &str) -> String {
        let [in_url, named @ .., _, _, _] = &*PATTERNS;
        let text = in_url.replace_all(text, |found: &Captures<'_>| {
            let (_, [before, secret, after]) = found.extract();
            format!("{before}{}{after}", self.whole("password", secret))
        });
        named.iter().fold(text.into(), |text, pattern| self.after_name(pattern, &text))
    }

    fn after_name(&mut self, pattern: &Regex, text: &str) -> String {
        let text = pattern.replace_all(text, |found: &Captures<'_>| {
            let (_, [before, name, secret]) = found.extract();
            format!("{before}{}", self.whole(name, secret))
        });
        text.into()
    }

    fn whole(&mut self, name: &str, text: &str) -> String {
        // A variable cannot stand for each tenant's own file.
        let is_tenants_file = text.starts_with(['/', '.']) && text.contains("{tenant}");
        if text.contains("${") || text == "{tenant}" || is_tenants_file {
            return text.into();
        }
        match ["Bearer ", "Basic "].into_iter().find(|scheme| text.starts_with(scheme)) {
            Some(scheme) => format!("{scheme}{}", self.variable("token")),
            None => self.variable(name),
        }
    }
}
