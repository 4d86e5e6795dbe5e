//! Finds a subject, or a text, in a detail.

use std::{borrow::Cow, collections::HashSet, iter};

use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::Hash;

/// JSON in a string in JSON doubles its backslashes, so real nesting is far less deep.
const MAX_ESCAPE_DEPTH: usize = 8;
/// Hex that holds a short text only by chance.
const HASHES: [&str; 3] = ["salt", "digest", "arguments_hash"];
/// What a word processor or a phone makes of `'`.
const APOSTROPHES: [char; 3] = ['‘', '’', 'ʼ'];

pub struct Needle {
    subject: String,
    /// As [`folded`] gives them.
    texts: Vec<String>,
    /// The [`requests`] of approved calls that go. What asked for or gave their approval goes too.
    pub granted: HashSet<Hash>,
}

impl Needle {
    /// `subject` is `type:id`. The `texts` are found in any case.
    pub fn new(subject: &str, texts: &[String]) -> Self {
        let with_sql_quotes = |text: String| [text.replace('\'', "''"), text];
        let mut texts: Vec<_> =
            texts.iter().map(|it| folded(it)).flat_map(with_sql_quotes).collect();
        texts.dedup();
        Self { subject: subject.trim_end().into(), texts, granted: HashSet::new() }
    }

    pub fn is_granted(&self, tool: &str, detail: &Value) -> bool {
        requests(Some(tool), detail).any(|request| self.granted.contains(&request))
    }

    pub(super) fn is_subject(&self, listed: &str) -> bool {
        parts(listed) == parts(&self.subject)
    }

    pub fn subject_type(&self) -> &str {
        parts(&self.subject).0
    }

    pub fn is_in_detail(&self, detail: &Value) -> bool {
        let listed = |subject: &str| self.is_subject(subject) || self.holds_text(subject);
        detail.as_object().into_iter().flatten().any(|(key, value)| match key.as_str() {
            "subjects" => any_string(value, &listed),
            key => !HASHES.contains(&key) && any_string(value, &|text| self.is_in(text)),
        })
    }

    /// Through any layers of JSON's escapes, whether or not `text` is whole JSON.
    pub fn is_in(&self, text: &str) -> bool {
        let layers = iter::successors(Some(Cow::from(text)), |text| unescape(text).map(Cow::from));
        layers
            .take(MAX_ESCAPE_DEPTH)
            .any(|text| self.names_subject(&text) || self.holds_text(&text))
    }

    /// `customer:42` is not in `customer:421`.
    fn names_subject(&self, text: &str) -> bool {
        let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
        text.match_indices(&self.subject).any(|(at, found)| {
            let before = text.get(..at).is_some_and(|before| before.ends_with(in_name));
            !before && !text.get(at + found.len()..).is_some_and(|after| after.starts_with(in_name))
        })
    }

    fn holds_text(&self, text: &str) -> bool {
        let text = if self.texts.is_empty() { String::new() } else { folded(text) };
        self.texts.iter().any(|wanted| text.contains(wanted))
    }
}

/// A subject's type and id, as the auditor's questions compare them: a source may pad its ids.
pub(super) fn parts(subject: &str) -> (&str, &str) {
    subject.split_once(':').map_or((subject, ""), |(kind, id)| (kind.trim(), id.trim()))
}

/// What a user asked of a tool: by its bytes, since a refusal keeps only their start and their hash,
/// and by its meaning, since an agent need not repeat its spaces or the order of its keys.
pub(super) fn requests(tool: Option<&str>, detail: &Value) -> impl Iterator<Item = Hash> {
    let text = detail.get("arguments").and_then(Value::as_str).unwrap_or_default();
    let bytes = detail.get("arguments_hash").cloned().unwrap_or_else(|| json!(Hash::of(text)));
    let mut meaning = serde_json::from_str::<Value>(text).ok();
    meaning.iter_mut().for_each(Value::sort_all_objects);
    let request =
        move |arguments: Value| Hash::of(json!([tool, detail.get("user"), arguments]).to_string());
    [bytes].into_iter().chain(meaning).map(request)
}

/// One form for the texts that a person reads as the same.
fn folded(text: &str) -> String {
    let upper = match text.is_ascii() {
        true => text.to_ascii_uppercase(),
        false => text.nfkc().collect::<String>().to_uppercase().nfc().collect(),
    };
    upper.replace(APOSTROPHES, "'").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn any_string(value: &Value, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, test)),
        Value::Object(members) => members.values().any(|member| any_string(member, test)),
        _ => false,
    }
}

/// Takes one layer of escapes off, if there is one. What is no escape stays.
fn unescape(mut rest: &str) -> Option<String> {
    let (mut plain, mut any) = (String::new(), false);
    while let Some((before, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        // `\n`, `\u00e9`, or two of those for one character.
        let decoded = [2, 6, 12].into_iter().find_map(|length| {
            let (escape, after) = escape.split_at_checked(length)?;
            Some((serde_json::from_str::<char>(&format!("\"{escape}\"")).ok()?, after))
        });
        any |= decoded.is_some();
        let (character, after) = decoded.unwrap_or(('\\', escape.get(1..)?));
        plain.push_str(before);
        plain.push(character);
        rest = after;
    }
    any.then(|| plain + rest)
}
