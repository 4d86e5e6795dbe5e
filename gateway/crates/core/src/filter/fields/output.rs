//! The result being written, with the record of what is in it. Both can be taken back to a mark.

use std::borrow::Cow;

use exeat_base::{json::push_string, text::clip};
use exeat_identifiers::{Counts, Scrubber};
use exeat_policy::{CAPPED_KEY, Selection};
use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, json};

use super::Filtered;
use crate::filter::{NextPage, Trace};

/// Names in `withheld` are a hint for the operator, so a source cannot make many or long ones.
const MAX_WITHHELD: usize = 256;
const MAX_NAME_BYTES: usize = 256;
/// The most bytes of paths and subjects that are noted, since they must fit the ledger's entry.
const MAX_NOTED_BYTES: usize = 6 << 20;

/// Paths or subjects, in the order in which they were met. One is looked up for most values.
pub(in crate::filter) type Names = IndexSet<String, foldhash::fast::RandomState>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cap {
    Items,
    Chars,
    Bytes,
    /// Items of a list were not of the form that the policy names.
    Shape,
    /// The source reported errors beside its data.
    SourceErrors,
}

pub(super) struct Output {
    pub json: Vec<u8>,
    /// Where the walk is, as in `bookings[].extra`.
    pub path: String,
    /// The fields that left, as indexes into the selection's paths.
    fields: Vec<usize>,
    subjects: Names,
    pub items: Option<u64>,
    /// How often the walk came to where a subject's id would be, even if there was none.
    pub subject_places: usize,
    /// Whether data left from an object that has no place for its subject's id.
    pub subjects_unknown: bool,
    /// Whether items left that have no subject, and no object around them has had one so far.
    pub has_unowned_items: bool,
    /// Whether a string left whole that is JSON with keys of its own.
    pub fields_unknown: bool,
    noted_bytes: usize,
    /// The length past which lists are cut.
    pub room: usize,
    /// A list was cut for lack of room, so later ones get none.
    pub full: bool,
    pub cursor_shown: bool,
    rows_were_cut: bool,
    returned: Names,
    pub withheld: Names,
    cuts: IndexMap<String, (Cap, usize)>,
}

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub json: usize,
    fields: usize,
    subjects: usize,
    returned: usize,
    cuts: usize,
}

impl Output {
    pub fn new(room: usize, hide_cursor: bool) -> Self {
        Self {
            json: Vec::with_capacity(room.min(2048)),
            path: String::with_capacity(64),
            fields: Vec::with_capacity(16),
            subjects: Names::default(),
            items: None,
            subject_places: 0,
            subjects_unknown: false,
            has_unowned_items: false,
            fields_unknown: false,
            noted_bytes: 0,
            room,
            full: false,
            cursor_shown: false,
            rows_were_cut: hide_cursor,
            returned: Names::default(),
            withheld: Names::default(),
            cuts: IndexMap::new(),
        }
    }

    pub fn mark(&self) -> Mark {
        let (json, fields, subjects) = (self.json.len(), self.fields.len(), self.subjects.len());
        Mark { json, fields, subjects, returned: self.returned.len(), cuts: self.cuts.len() }
    }

    pub fn take_back(&mut self, mark: Mark) {
        self.json.truncate(mark.json);
        self.fields.truncate(mark.fields);
        self.subjects.truncate(mark.subjects);
        self.returned.truncate(mark.returned);
        self.cuts.truncate(mark.cuts);
    }

    /// Each member and item is written with a comma after it, which this takes off the last.
    pub fn close(&mut self, bracket: u8) {
        self.json.pop_if(|byte| *byte == b',');
        self.json.push(bracket);
    }

    /// A key that the source wrote with no escape is borrowed, and needs none here.
    #[expect(clippy::ptr_arg, reason = "whether it is borrowed is the point")]
    pub fn push_key(&mut self, key: &Cow<'_, str>) {
        match key {
            Cow::Borrowed(plain) => {
                ["\"", plain, "\""].iter().for_each(|it| self.json.extend_from_slice(it.as_bytes()))
            }
            Cow::Owned(key) => push_string(&mut self.json, key),
        }
        self.json.push(b':');
    }

    /// A key that is data goes on record as it will leave.
    pub fn mask_last_key(&mut self, key: &str, scrubber: &Scrubber) {
        if !self.returned.contains(&self.path)
            && let Some(masked) = scrubber.prose(key, &mut Counts::default())
        {
            self.path.replace_range(self.path.len() - key.len().., &masked);
        }
    }

    pub fn note_field(&mut self, place: usize) {
        if !self.fields.contains(&place) {
            self.fields.push(place);
        }
    }

    pub fn note_returned(&mut self) {
        if !self.returned.contains(&self.path) {
            self.noted_bytes += self.path.len();
            self.returned.insert(self.path.clone());
        }
    }

    pub fn note_returned_of(&mut self, inner: Self) {
        for path in inner.returned {
            let bytes = path.len();
            self.noted_bytes += if self.returned.insert(path) { bytes } else { 0 };
        }
    }

    /// A key that is data has left, so it is on record even if no value under it is.
    pub fn note_key(&mut self, since: Mark) {
        if self.returned.len() == since.returned {
            self.note_returned();
        }
    }

    pub fn note_subject(&mut self, subject: String) {
        let bytes = subject.len();
        if self.subjects.is_empty() {
            self.subjects.reserve(14);
        }
        self.noted_bytes += if self.subjects.insert(subject) { bytes } else { 0 };
    }

    pub fn is_too_much_to_record(&self) -> bool {
        self.noted_bytes > MAX_NOTED_BYTES
    }

    pub fn note_withheld(&mut self) {
        let name = clip(&self.path, MAX_NAME_BYTES);
        if self.withheld.len() < MAX_WITHHELD && !self.withheld.contains(name) {
            self.withheld.insert(name.into());
        }
    }

    pub fn note_cut(&mut self, cap: Cap, shown: usize) {
        let path = if self.path.is_empty() { "*" } else { &self.path };
        if !self.cuts.contains_key(path) {
            self.noted_bytes += path.len();
            self.cuts.insert(path.into(), (cap, shown));
        }
        self.rows_were_cut |= matches!(cap, Cap::Items | Cap::Bytes);
    }

    pub fn note_source_errors(&mut self) {
        self.cuts.insert("errors".into(), (Cap::SourceErrors, 0));
    }

    /// The next page starts after the rows that were cut, so following the cursor would skip them.
    pub fn hides_cursor(&self) -> bool {
        self.rows_were_cut
    }

    pub fn cursor_would_skip(&self) -> bool {
        self.cursor_shown && self.hides_cursor()
    }

    pub fn finish(mut self, selection: &Selection, next: Option<&NextPage>) -> Filtered {
        let names = [
            (Cap::Items, "max_items"),
            (Cap::Chars, "max_chars"),
            (Cap::Bytes, "max_bytes"),
            (Cap::Shape, "shape"),
        ];
        let used =
            names.into_iter().filter(|(cap, _)| self.cuts.values().any(|(cut, _)| cut == cap));
        let capped: Vec<_> = used.map(|(_, name)| name).collect();
        self.fields.sort_unstable();
        let mut trace = Trace {
            fields: self
                .fields
                .iter()
                .filter_map(|&path| selection.path(path).map(String::from))
                .collect(),
            items: self.items,
            capped,
            subjects: self.subjects.into_iter().collect(),
            subjects_unknown: self.subjects_unknown,
            fields_unknown: self.fields_unknown,
            returned: self.returned.into_iter().collect(),
            withheld: self.withheld.into_iter().collect(),
            ..Trace::default()
        };
        if !self.cuts.is_empty() || next.is_some() {
            let note = |(path, (cap, shown))| match cap {
                Cap::Chars => (path, json!({ "shown": shown, "unit": "chars" })),
                Cap::Items | Cap::Bytes => (path, json!({ "shown": shown })),
                Cap::SourceErrors => (
                    path,
                    json!({ "shown": shown, "why": "the source reported errors too, so parts of this result may be missing" }),
                ),
                Cap::Shape => (
                    path,
                    json!({ "shown": shown, "why": "other items were not of the allowed form" }),
                ),
            };
            let next = next.map(|next| next.note(self.rows_were_cut, &mut trace));
            let notes: Map<_, _> = self.cuts.into_iter().map(note).chain(next).collect();
            self.json.pop();
            let comma = if self.json.len() > 1 { "," } else { "" };
            self.json.extend(format!(r#"{comma}"{CAPPED_KEY}":{}}}"#, json!(notes)).bytes());
        }
        // Only whole strings and ASCII were written.
        Filtered { json: String::from_utf8(self.json).unwrap_or_default(), trace }
    }
}
