//! Walks a document and a selection side by side. What the selection lacks is skipped unread.

use std::{borrow::Cow, collections::HashSet};

use exeat_base::{
    json::{Cursor, MAX_DEPTH, NotJson, has_other_keys, push_string, string},
    subject::subject,
    text::clip_chars,
};
use exeat_identifiers::{SCRUBBED_KEY, Scrubber};
use exeat_policy::{CAPPED_KEY, Caps, Node, Treatment};
use foldhash::fast::RandomState;

use super::{
    REDACTED,
    output::{Cap, Mark, Output},
};
use crate::filter::{Pseudonyms, result::is_document};

/// Every value's path is noted, so a long one would cost its length for each.
const MAX_PATH_BYTES: usize = 2048;

pub(super) struct Walk<'a> {
    pub out: Output,
    pub caps: Caps,
    pub scrubber: &'a Scrubber,
    pub pseudonyms: &'a Pseudonyms<'a>,
}

/// Why a document cannot be filtered. No message quotes it.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    NotJson(#[from] NotJson),
    #[error("it is nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("the path to a value is longer than {MAX_PATH_BYTES} bytes")]
    LongPath,
    #[error("an object has the same key twice")]
    RepeatedKey,
}

type Walked = Result<Wrote, Fault>;

/// What a value left in the output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wrote {
    /// Whatever it wrote is to be taken back, with its key.
    Nothing,
    /// It wrote only `null`, `{}` or `[]`, or containers of these. That lets no data key out.
    Shell,
    Data,
}

/// The walk at one value.
struct At<'w, 'a> {
    walk: &'w mut Walk<'a>,
    node: &'w Node,
    depth: usize,
    /// Whether the value is inside a list or a `*` map, since only the outermost items are counted.
    nested: bool,
}

/// The items of one list or `*` map so far.
#[derive(Default)]
struct Count {
    shown: usize,
    cut: Option<Cap>,
}

impl Walk<'_> {
    pub fn document(&mut self, json: &str, root: &Node) -> Result<(), Fault> {
        if json.trim_start().starts_with('{') {
            At { walk: self, node: root, depth: 0, nested: false }.inside(json)?;
            self.out.subjects_unknown |= root.finds_subjects && self.out.has_unowned_items;
            return Ok(());
        }
        self.out.path.push_str("items");
        self.out.json.extend_from_slice(br#"{"items":"#);
        let wrote = match root.key("items") {
            Some(node) => {
                At { walk: self, node, depth: 1, nested: false }.value(&mut Cursor::new(json))?
            }
            None => self.withhold(),
        };
        let is_unowned = self.out.subject_places == 0 || self.out.has_unowned_items;
        self.out.subjects_unknown |= root.finds_subjects && wrote == Wrote::Data && is_unowned;
        if wrote == Wrote::Nothing {
            self.out.json.truncate(1);
        }
        self.out.close(b'}');
        Ok(())
    }

    fn withhold(&mut self) -> Wrote {
        self.out.note_withheld();
        Wrote::Nothing
    }

    fn scalar(&mut self, node: &Node, json: &str) -> Wrote {
        self.out.subject_places +=
            usize::from(!node.subjects.is_empty() || (node.finds_subjects && json == "null"));
        node.subjects
            .iter()
            .filter_map(|kind| subject(kind, json))
            .for_each(|subject| self.out.note_subject(subject));
        match node.leaf.map(|leaf| leaf.treatment) {
            Some(Treatment::Redact) => return self.redact(),
            None if !node.open => return self.withhold(),
            Some(Treatment::Pseudonym) if json != "null" => {
                push_string(&mut self.out.json, &self.pseudonyms.of(json))
            }
            // A string has no more characters than its JSON has bytes.
            _ if json.starts_with('"') && json.len() > self.caps.chars => {
                let text = string(json).unwrap_or(json.into());
                let shown = self.scrubber.cut_cleanly(&text, clip_chars(&text, self.caps.chars));
                if shown.len() < text.len() && node.is_cursor {
                    // Part of a cursor leads nowhere.
                    self.out.note_cut(Cap::Chars, 0);
                    return self.withhold();
                } else if shown.len() < text.len() {
                    self.out.note_cut(Cap::Chars, self.caps.chars);
                }
                push_string(&mut self.out.json, shown);
            }
            _ => self.out.json.extend_from_slice(json.as_bytes()),
        }
        if !self.out.fields_unknown
            && node.leaf.is_some_and(|leaf| leaf.treatment == Treatment::Plain)
        {
            self.out.fields_unknown = has_other_keys(json, |_| false);
        }
        node.leaf.iter().for_each(|leaf| self.out.note_field(leaf.path));
        if node.leaf.is_none_or(|leaf| leaf.starred) {
            self.out.note_returned();
        }
        Wrote::Data
    }

    /// A string that leaves whole may hold JSON, whose fields then leave too.
    fn note_inner_fields(&mut self, json: &str, depth: usize) {
        let Some(bag) = string(json).filter(|text| is_document(text)) else { return };
        let caps = Caps { items: usize::MAX, chars: usize::MAX, bytes: usize::MAX };
        let mut walk = Walk { out: Output::new(usize::MAX, false), caps, ..*self };
        walk.out.path.clone_from(&self.out.path);
        let _ = At { walk: &mut walk, node: Node::open(), depth, nested: true }.inside(&bag);
        self.out.note_returned_of(walk.out);
    }

    fn redact(&mut self) -> Wrote {
        self.out.note_withheld();
        self.out.json.extend_from_slice(REDACTED.as_bytes());
        Wrote::Data
    }

    /// The cap that leaves no room for another item.
    fn reached(&self, count: &Count, most: usize) -> Option<Cap> {
        if count.shown == most { Some(Cap::Items) } else { self.out.full.then_some(Cap::Bytes) }
    }

    /// Keeps the item written since `mark`, if it fits. One that was cut inside was made to fit.
    fn keep(&mut self, count: &mut Count, mark: Mark) -> bool {
        if self.out.json.len() > self.out.room && !self.out.full {
            self.out.take_back(mark);
            (self.out.full, count.cut) = (true, Some(Cap::Bytes));
            return false;
        }
        self.out.json.push(b',');
        count.shown += 1;
        true
    }
}

impl<'a> At<'_, 'a> {
    /// Walks the object or list that is the whole of `json`.
    fn inside(self, json: &str) -> Walked {
        self.container(&mut Cursor::new(json))
    }

    fn container(self, json: &mut Cursor<'_>) -> Walked {
        match json.peek() {
            Some(b'{') => self.object(json),
            _ => self.list(json),
        }
    }

    fn value(self, json: &mut Cursor<'_>) -> Walked {
        let At { walk, node, depth, nested } = self;
        let (start, here) = (walk.out.json.len(), At { walk, node, depth, nested });
        let wrote = match json.peek() {
            Some(b'{' | b'[') if is_redacted(node) => {
                // It is walked only for the subjects in it.
                here.container(json)?;
                walk.out.json.truncate(start);
                walk.redact()
            }
            Some(b'{' | b'[') => here.container(json)?,
            _ if node.leaf.is_none() && node.subjects.is_empty() && !node.open => {
                here.unexpected_scalar(json.value()?)?
            }
            _ => here.expected_scalar(json.value()?)?,
        };
        Ok(if node.releases { wrote } else { Wrote::Nothing })
    }

    /// The policy names fields inside this value, and databases hand out JSON columns as text.
    fn unexpected_scalar(self, json: &str) -> Walked {
        if json == "null" {
            self.walk.out.subject_places += usize::from(self.node.finds_subjects);
            self.walk.out.json.extend_from_slice(b"null");
            return Ok(Wrote::Shell);
        }
        match string(json).filter(|text| is_document(text)) {
            Some(bag) => self.inside(&bag),
            None => Ok(self.walk.withhold()),
        }
    }

    /// The node takes a scalar, and may also have paths that go on.
    fn expected_scalar(self, json: &str) -> Walked {
        let At { walk, node, depth, nested } = self;
        let may_be_bag = json.starts_with('"')
            && (node.names_parts || (node.finds_subjects && node.subjects.is_empty()));
        match may_be_bag
            .then(|| string(json))
            .flatten()
            .filter(|text| text.trim_start().starts_with(['{', '[']))
        {
            // Whole, it would take with it the parts that the policy hides.
            Some(bag) if node.names_parts && is_document(&bag) => {
                At { walk, node, depth, nested }.inside(&bag)
            }
            Some(_) if node.names_parts => Ok(walk.withhold()),
            _ => {
                // A string leaves whole, with whatever subjects are in it.
                walk.out.subjects_unknown |=
                    may_be_bag && (node.open || node.leaf.is_some()) && !is_redacted(node);
                if node.open && json.starts_with('"') && json.contains(':') {
                    walk.note_inner_fields(json, depth);
                }
                Ok(walk.scalar(node, json))
            }
        }
    }

    fn child<'w>(&'w mut self, node: &'w Node, counted: bool) -> Result<At<'w, 'a>, Fault> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::Depth);
        } else if self.walk.out.path.len() > MAX_PATH_BYTES || self.walk.out.is_too_much_to_record()
        {
            return Err(Fault::LongPath);
        }
        Ok(At { walk: self.walk, node, depth: self.depth + 1, nested: self.nested || counted })
    }

    fn finish(self, count: &Count, counted: bool, bracket: u8) {
        let out = &mut self.walk.out;
        if let Some(cap) = count.cut {
            out.note_cut(cap, count.shown);
        }
        if self.node.open && self.depth > 0 && matches!(out.json.last(), Some(b'[' | b'{')) {
            out.note_returned();
        }
        if counted && !self.nested {
            *out.items.get_or_insert(0) += count.shown as u64;
        }
        out.close(bracket);
    }

    fn when_empty(&self) -> Wrote {
        if self.node.open { Wrote::Data } else { Wrote::Shell }
    }

    fn list(mut self, json: &mut Cursor<'_>) -> Walked {
        let Some(node) = self.node.item() else {
            json.value()?;
            return Ok(self.walk.withhold());
        };
        json.enter(b'[');
        let (mut count, mut wrote, mut dropped) = (Count::default(), self.when_empty(), false);
        let outer = self.walk.out.path.len();
        self.walk.out.path.push_str("[]");
        self.walk.out.json.push(b'[');
        loop {
            if let Some(cap) =
                self.walk.reached(&count, self.walk.caps.items).filter(|_| node.releases)
            {
                if json.skip_items()? {
                    count.cut = Some(cap);
                }
                break;
            } else if !json.has_item()? {
                break;
            }
            let mark = self.walk.out.mark();
            match self.child(node, true)?.value(json)? {
                Wrote::Nothing => {
                    self.walk.out.json.truncate(mark.json);
                    dropped = true;
                }
                item if self.walk.keep(&mut count, mark) => wrote = wrote.max(item),
                _ => {}
            }
        }
        self.walk.out.path.truncate(outer);
        self.walk.out.subject_places +=
            usize::from(node.finds_subjects && count.shown == 0 && !dropped);
        self.walk.out.has_unowned_items |=
            !node.finds_subjects && count.shown > 0 && wrote == Wrote::Data;
        // A shorter list would say that there are no other items, which is not so.
        if dropped && count.cut.is_none() {
            // Under a `*`, the note would show a key that is data.
            if count.shown == 0 && node.leaf.is_none_or(|leaf| leaf.starred) {
                return Ok(Wrote::Nothing);
            }
            count.cut = Some(Cap::Shape);
        }
        self.finish(&count, node.releases, b']');
        Ok(if count.cut.is_some() { Wrote::Data } else { wrote })
    }

    fn object(mut self, json: &mut Cursor<'_>) -> Walked {
        json.enter(b'{');
        let parent = self.node;
        let opens = parent.open
            || parent.keys.iter().any(|(_, node)| node.releases)
            || parent.any_key.as_ref().is_some_and(|node| node.releases);
        let (mut count, mut wrote, mut seen) =
            (Count::default(), self.when_empty(), Seen::default());
        let is_map = !parent.open && parent.any_key.as_ref().is_some_and(|node| node.releases);
        let most = if is_map { self.walk.caps.items } else { usize::MAX };
        let Output { subject_places, has_unowned_items, .. } = self.walk.out;
        let outer = self.walk.out.path.len();
        self.walk.out.json.push(b'{');
        while let Some(key) = json.next_key()? {
            self.walk.out.path.truncate(outer);
            if self.depth > 0 {
                self.walk.out.path.push('.');
            }
            self.walk.out.path.push_str(&key);
            let named = parent.keys.iter().enumerate().find(|(_, (name, _))| *name == key);
            let node = named.map(|(_, (_, node))| node).or(parent.other_key());
            let node = node.filter(|node| !(node.is_cursor && self.walk.out.hides_cursor()));
            let is_ours =
                key == CAPPED_KEY || (key == SCRUBBED_KEY && self.walk.scrubber.masks_any());
            let Some(node) = node.filter(|_| self.depth > 0 || !is_ours) else {
                self.walk.out.note_withheld();
                json.value()?;
                continue;
            };
            let is_item = named.is_none() && node.releases;
            if let Some(cap) = self.walk.reached(&count, most).filter(|_| is_item) {
                count.cut = Some(cap);
                json.value()?;
                continue;
            }
            if named.is_none() && self.walk.scrubber.masks_any() {
                self.walk.out.mask_last_key(&key, self.walk.scrubber);
            }
            let mark = self.walk.out.mark();
            self.walk.out.push_key(&key);
            if !seen.insert(named.map(|(place, _)| place), key) {
                return Err(Fault::RepeatedKey);
            }
            match self.child(node, is_item && is_map)?.value(json)? {
                Wrote::Nothing => self.walk.out.json.truncate(mark.json),
                // The key is data too, and leaves only with a value.
                Wrote::Shell if is_item => self.walk.out.json.truncate(mark.json),
                member if is_item => {
                    if self.walk.keep(&mut count, mark) {
                        wrote = wrote.max(member);
                        if is_map {
                            self.walk.out.note_key(mark);
                        }
                    }
                }
                member => {
                    self.walk.out.json.push(b',');
                    self.walk.out.cursor_shown |= node.is_cursor;
                    wrote = wrote.max(member);
                }
            }
        }
        self.walk.out.path.truncate(outer);
        self.walk.out.subjects_unknown |= parent.finds_subjects
            && wrote == Wrote::Data
            && self.walk.out.subject_places == subject_places;
        if parent.has_owner {
            self.walk.out.has_unowned_items = has_unowned_items;
        } else if is_map && parent.other_key().is_some_and(|node| !node.finds_subjects) {
            self.walk.out.has_unowned_items |= count.shown > 0;
        }
        self.finish(&count, is_map, b'}');
        Ok(match count.cut {
            Some(_) => Wrote::Data,
            None if opens => wrote,
            None => Wrote::Nothing,
        })
    }
}

fn is_redacted(node: &Node) -> bool {
    node.leaf.is_some_and(|leaf| leaf.treatment == Treatment::Redact)
}

/// The keys of one object that were walked. Most are among the first few that the policy names.
#[derive(Default)]
struct Seen<'a> {
    named: u128,
    others: HashSet<Cow<'a, str>, RandomState>,
}

impl<'a> Seen<'a> {
    fn insert(&mut self, place: Option<usize>, key: Cow<'a, str>) -> bool {
        match place.filter(|&place| place < 128) {
            Some(place) => {
                let before = self.named;
                self.named |= 1 << place;
                self.named != before
            }
            None => self.others.insert(key),
        }
    }
}
