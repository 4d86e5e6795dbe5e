//! Counts the identifiers in what leaves, and masks those of the chosen kinds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    after, before,
    finder::{Finder, Found},
    json::{Role, each_scalar},
    kind::Kind,
};

/// How far past a cut a text is read, to see whether the cut falls inside an identifier.
pub const LOOK_AHEAD_BYTES: usize = 1024;

/// So many keys of one JSON text are remembered as holding no identifier.
const MAX_PLAIN_KEYS: usize = 256;

/// The key under which a reply says what was masked in it.
pub const SCRUBBED_KEY: &str = "_scrubbed";

/// The default one masks nothing, and counts the built-in kinds.
#[derive(Clone, Debug, Default)]
pub struct Scrubber {
    finder: Arc<Finder>,
    masked: Vec<Kind>,
}

/// How often each kind of identifier was met, by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Those that are still in the text.
    pub left: BTreeMap<String, u64>,
    pub masked: BTreeMap<String, u64>,
}

impl Counts {
    /// Says what was masked, if anything was, as a JSON object.
    pub fn note(&self) -> Option<String> {
        (!self.masked.is_empty())
            .then(|| serde_json::json!({ SCRUBBED_KEY: self.masked }).to_string())
    }
}

impl Scrubber {
    pub fn new(finder: Arc<Finder>, mut masked: Vec<Kind>) -> Self {
        masked.sort_unstable();
        masked.dedup();
        Self { finder, masked }
    }

    pub fn masks_any(&self) -> bool {
        !self.masked.is_empty()
    }

    /// The names of the kinds that it masks.
    pub fn kinds(&self) -> Vec<&str> {
        self.masked.iter().map(|&kind| self.finder.name(kind)).collect()
    }

    /// Adds the identifiers in `text` to `counts`, and returns the text with its masks if it has any.
    /// That is never longer than `text`.
    pub fn prose(&self, text: &str, counts: &mut Counts) -> Option<String> {
        self.value("", text, counts)
    }

    /// Masks a text that stands alone, such as an error's, and says so at its end.
    pub fn with_note(&self, text: &str) -> String {
        let mut counts = Counts::default();
        let masked = self.prose(text, &mut counts).zip(counts.note());
        masked.map_or_else(|| text.into(), |(masked, note)| format!("{masked} {note}"))
    }

    /// The same as [`Self::prose`] for a valid JSON text, which stays valid. A number that is masked becomes a string.
    pub fn json(&self, json: &str, counts: &mut Counts) -> Option<String> {
        let (mut out, mut copied, mut masked_keys) = (String::new(), 0, 0);
        let mut plain_keys = BTreeSet::new();
        each_scalar(json, |role, label, span| {
            let text = json.get(span.clone()).unwrap_or_default();
            // Each row of a list repeats its keys.
            if role == Role::Key && plain_keys.contains(text) {
                return;
            } else if role == Role::Key
                && plain_keys.len() < MAX_PLAIN_KEYS
                && self.finder.find(text).is_empty()
            {
                plain_keys.insert(text);
                return;
            }
            let Some(masked) = self.value(label, text, counts) else { return };
            out.push_str(json.get(copied..span.start).unwrap_or_default());
            masked_keys += usize::from(role == Role::Key);
            match role {
                Role::Number => out.extend(["\"", &masked, "\""]),
                // An object cannot have the same key twice.
                Role::Key if masked_keys > 1 => out.push_str(&format!("{masked} {masked_keys}")),
                Role::Key | Role::Text => out.push_str(&masked),
            }
            copied = span.end;
        });
        (copied > 0).then(|| out + after(json, copied))
    }

    /// Shortens `shown`, the start of `text` that a cap lets through, if it ends inside an identifier
    /// that is to be masked. Such a part would no longer be recognised.
    pub fn cut_cleanly<'t>(&self, text: &'t str, shown: &'t str) -> &'t str {
        if !self.masks_any() || shown.len() == text.len() {
            return shown;
        }
        let seen = before(text, text.floor_char_boundary(shown.len() + LOOK_AHEAD_BYTES));
        let is_cut = |it: &Found| it.span.contains(&shown.len()) && self.masked.contains(&it.kind);
        self.finder
            .find(seen)
            .into_iter()
            .find(is_cut)
            .map_or(shown, |it| before(text, it.span.start))
    }

    fn value(&self, label: &str, text: &str, counts: &mut Counts) -> Option<String> {
        let (mut out, mut copied) = (String::new(), 0);
        for Found { kind, span } in self.finder.find_under(label, text) {
            let (name, is_masked) = (self.finder.name(kind), self.masked.contains(&kind));
            if span.end <= copied {
                continue;
            }
            let counts = if is_masked { &mut counts.masked } else { &mut counts.left };
            *counts.entry(name.into()).or_default() += 1;
            if is_masked {
                out.push_str(text.get(copied..span.start).unwrap_or_default());
                let hidden = text.get(span.start.max(copied)..span.end).unwrap_or_default();
                // A mask that is no longer than what it hides keeps the text within its caps.
                match hidden.chars().take(name.len() + 2).count() {
                    room if room < name.len() + 2 => out.push_str(&"*".repeat(room)),
                    _ => out.extend(["[", name, "]"]),
                }
                copied = span.end;
            }
        }
        (copied > 0).then(|| out + after(text, copied))
    }
}
