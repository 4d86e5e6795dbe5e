//! A call's arguments as they are recorded: the bytes that were sent, with `"[secret]"` in place
//! of each credential.

use std::{borrow::Cow, collections::BTreeSet, ops::Range, sync::LazyLock};

use exeat_base::{
    escapes::{DECODERS, without_backslashes},
    json::{MAX_DEPTH, items, members},
};
use exeat_policy::{
    Catalogue, Tool,
    secret_names::{is_secret_name, may_hold_secret_name},
};
use regex::bytes::Regex;
use serde_json::value::RawValue;

pub const SECRET: &str = r#""[secret]""#;
/// A shorter value would turn up in an error's text by chance.
const SHORTEST_QUOTED: usize = 3;
/// An error's JSON may quote a request's JSON, which holds more JSON in a string.
const ESCAPE_LAYERS: usize = 3;

#[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
static URL_PASSWORD: LazyLock<regex::Regex> = LazyLock::new(|| {
    regex::Regex::new(r#"(://[^/:@?#\s"']*:)([^/?#\s"']+)@"#).expect("a valid pattern")
});

pub(crate) struct RecordedArguments<'a> {
    pub bytes: Cow<'a, [u8]>,
    /// The values that were taken out.
    secrets: Vec<String>,
}

struct Finder<'a> {
    marked: BTreeSet<String>,
    plain: Option<&'a BTreeSet<String>>,
    found: Vec<String>,
}

impl<'a> RecordedArguments<'a> {
    /// `sent` need not be sound JSON. Without a `tool`, as when its name was misspelt, whatever is
    /// secret in any tool of the `catalogue` is taken out.
    pub fn new(sent: &'a [u8], tool: Option<&Tool>, catalogue: &Catalogue) -> Self {
        let marked = match tool {
            Some(tool) => tool.secret_params.marked(),
            None => catalogue.tools.values().flat_map(|tool| tool.secret_params.marked()).collect(),
        };
        let plain = tool.map(|tool| &tool.secret_params.plain);
        let mut finder = Finder { marked, plain, found: Vec::new() };
        let bytes = finder.without_secrets(sent, 0).map_or(sent.into(), Cow::from);
        Self { bytes, secrets: finder.found }
    }

    /// Takes the secrets out of a text that may quote them, as a source's error does. If it quotes
    /// one with escapes, as in a URL, a page or JSON, the text is kept in its decoded form.
    pub fn hide_in(&self, text: &mut String) {
        if self.secrets.is_empty() {
            return;
        }
        let mut layer = text.clone();
        for _ in 0..=ESCAPE_LAYERS {
            for decode in DECODERS {
                if let Some(hidden) = self.hidden_in(&decode(&layer)) {
                    text.clone_from(&hidden);
                    layer = hidden;
                }
            }
            layer = without_backslashes(&layer);
        }
    }

    /// Returns the text with its secrets masked, or `None` if it holds none.
    fn hidden_in(&self, text: &str) -> Option<String> {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= SHORTEST_QUOTED);
        let mask = SECRET.trim_matches('"');
        // A secret such as `secret` is in its own mask.
        let is_quoted = |secret: &&String| match mask.contains(secret.as_str()) {
            true => text.split(mask).any(|part| part.contains(secret.as_str())),
            false => text.contains(secret.as_str()),
        };
        let mut quoted: Vec<_> = secrets.filter(is_quoted).map(String::as_str).collect();
        quoted.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        (!quoted.is_empty()).then(|| {
            let pattern: Vec<_> = quoted.into_iter().chain([mask]).map(regex::escape).collect();
            regex::Regex::new(&pattern.join("|"))
                .map_or(mask.into(), |pattern| pattern.replace_all(text, mask).into())
        })
    }
}

impl Finder<'_> {
    /// Returns the JSON with its secrets replaced, or `None` if it holds none.
    fn without_secrets(&mut self, text: &[u8], depth: usize) -> Option<Vec<u8>> {
        if str::from_utf8(text).is_ok_and(|text| !self.may_hold_secret(text)) {
            return None;
        }
        let mut edits = Vec::new();
        let value = serde_json::from_slice::<&RawValue>(text).ok();
        if value.and_then(|value| self.walk(value.get(), depth, text, &mut edits)).is_none() {
            return self.cut_at_first_secret(text);
        }
        let (mut out, mut done) = (Vec::new(), 0);
        for (span, replacement) in &edits {
            out.extend_from_slice(text.get(done..span.start)?);
            out.extend_from_slice(replacement.as_bytes());
            done = span.end;
        }
        out.extend_from_slice(text.get(done..)?);
        (!edits.is_empty()).then_some(out)
    }

    /// Adds the edits for a value within `whole`, in order. Returns nothing if it cannot be read.
    fn walk(
        &mut self,
        json: &str,
        depth: usize,
        whole: &[u8],
        edits: &mut Vec<(Range<usize>, String)>,
    ) -> Option<()> {
        let span = |value: &str| {
            let start = value.as_ptr().addr() - whole.as_ptr().addr();
            start..start + value.len()
        };
        if !self.may_hold_secret(json) {
            return Some(());
        } else if depth > MAX_DEPTH {
            return None;
        }
        if json.starts_with('{') {
            let members = members(json)?;
            // Forms and lists of headers are written as {"name": "Password", "value": …}.
            let is_secret_pair = members.iter().any(|(key, name)| {
                ["name", "key", "label"].contains(&&**key)
                    && serde_json::from_str(name).is_ok_and(|it: String| self.is_secret(&it))
            });
            for (key, member) in members {
                let is_secret = self.is_secret(&key) || (is_secret_pair && key == "value");
                if is_secret && !["true", "false", "null"].contains(&member) {
                    self.note(&serde_json::from_str(member).unwrap_or_default());
                    edits.push((span(member), SECRET.into()));
                } else {
                    self.walk(member, depth + 1, whole, edits)?;
                }
            }
        } else if json.starts_with('[') {
            for item in items(json)? {
                self.walk(item, depth + 1, whole, edits)?;
            }
        } else if json.starts_with('"') {
            // Models and clients often send an object as a string.
            let text: String = serde_json::from_str(json).ok()?;
            let is_json = text.trim_start().starts_with(['{', '['])
                && serde_json::from_str::<&RawValue>(&text).is_ok();
            if (is_json || depth == 0)
                && let Some(inner) = self.without_secrets(text.as_bytes(), depth + 1)
            {
                let inner = serde_json::Value::from(String::from_utf8_lossy(&inner));
                edits.push((span(json), inner.to_string()));
            } else if URL_PASSWORD.is_match(&text) {
                let passwords = URL_PASSWORD.captures_iter(&text).filter_map(|found| found.get(2));
                self.found.extend(passwords.map(|password| password.as_str().into()));
                let hidden = URL_PASSWORD.replace_all(&text, "${1}[secret]@");
                edits.push((span(json), serde_json::Value::from(hidden).to_string()));
            }
        }
        Some(())
    }

    /// Where a value ends in broken JSON cannot be known, so all that follows its name goes.
    fn cut_at_first_secret(&self, text: &[u8]) -> Option<Vec<u8>> {
        #[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([^\s"'\\{},:=&]+)\\*(?:["']|\s*[:=])\s*:?"#).expect("a valid pattern")
        });
        let secret = NAME.captures_iter(text).find(|found| {
            let (_, [name]) = found.extract();
            self.is_secret(&String::from_utf8_lossy(name))
        })?;
        Some([text.get(..secret.get_match().end())?, SECRET.as_bytes()].concat())
    }

    fn is_secret(&self, name: &str) -> bool {
        self.marked.contains(name)
            || (is_secret_name(name) && self.plain.is_none_or(|plain| !plain.contains(name)))
    }

    /// Rules out most texts cheaply. One with an escape is never ruled out: that can spell any name.
    fn may_hold_secret(&self, text: &str) -> bool {
        may_hold_secret_name(text)
            || text.contains('\\')
            || URL_PASSWORD.is_match(text)
            || self.marked.iter().any(|name| text.contains(name.as_str()))
    }

    fn note(&mut self, secret: &serde_json::Value) {
        use serde_json::Value;
        match secret {
            Value::String(text) => self.found.push(text.clone()),
            Value::Number(number) => self.found.push(number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.note(item)),
            Value::Object(members) => members.values().for_each(|member| self.note(member)),
            Value::Null | Value::Bool(_) => {}
        }
    }
}
