//! A database's rows, as `{"columns": […], "rows": [[…]]}`.

use std::{borrow::Cow, collections::HashMap, hash::Hash, sync::Arc};

use exeat_base::{
    json::{Cursor, has_other_keys, items, members, string},
    subject::subject,
    text::clip_chars,
};
use exeat_ledger::Reason;
use exeat_policy::{CAPPED_KEY, Caps, Release, Selection, Tool, Treatment};
use exeat_sql_guard::{Guarded, Lineage, WITHHELD};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{
    Block, Presented, Pseudonyms, Trace,
    fields::{self, Names},
    origins,
    result::is_document,
};
use crate::refusal::Refusal;

/// What the model is told where a value stayed in for its form.
const WHY_WITHHELD: &str =
    "a value here is an object, or of another form than is allowed, and was withheld";

/// A row's values, each as JSON.
pub type Row = Vec<Box<str>>;

pub struct Rows {
    pub columns: Vec<String>,
    /// The rows, with one more than `max_items` if there are more. Subjects' ids follow the columns.
    pub rows: Vec<Row>,
    /// The source stopped reading for their size, and there are more.
    pub too_long: bool,
    /// What the SQL guard knows of the query, if the agent wrote it.
    pub guarded: Option<Arc<Guarded>>,
    /// Where each column of the operator's statement comes from.
    pub lineage: Arc<[Lineage]>,
}

/// Rows as they would leave.
#[derive(Default)]
struct Shown {
    /// The rows' lists, with commas between them.
    json: String,
    /// Where each ends in `json`.
    ends: Vec<usize>,
    trace: Trace,
    /// What was cut inside them.
    cuts: Map<String, Value>,
}

impl Shown {
    /// Adds a row, and returns whether there is room for more.
    fn push(&mut self, values: &[impl AsRef<str>], caps: Caps) -> bool {
        self.json.push_str(if self.ends.is_empty() { "[" } else { ",[" });
        for (place, value) in values.iter().enumerate() {
            self.json.extend([if place == 0 { "" } else { "," }, value.as_ref()]);
        }
        self.json.push(']');
        self.ends.push(self.json.len());
        self.json.len() <= caps.bytes
    }

    fn note_withheld(&mut self, path: &str) {
        if let Some(note) = self.cuts.entry(path).or_insert(json!({})).as_object_mut() {
            note.insert("why".into(), WHY_WITHHELD.into());
        }
        self.trace.capped.push("shape");
    }

    fn render(&self, columns: &[&String], is_cut: bool) -> String {
        let inside = self.cuts.iter().map(|(path, note)| (format!("rows[].{path}"), note.clone()));
        let cut = is_cut.then(|| ("rows".into(), json!({ "shown": self.ends.len() })));
        let cuts: Map<_, _> = cut.into_iter().chain(inside).collect();
        let note = match cuts.is_empty() {
            true => String::new(),
            false => format!(r#","{CAPPED_KEY}":{}"#, json!(cuts)),
        };
        let columns = serde_json::to_string(columns).unwrap_or_default();
        [r#"{"columns":"#, &columns, r#","rows":["#, &self.json, "]", &note, "}"].concat()
    }
}

pub(super) fn present(
    tool: &Tool,
    pseudonyms: &Pseudonyms<'_>,
    rows: &Rows,
) -> Result<Presented, Refusal> {
    let caps = tool.caps;
    let selection = match &tool.release {
        Release::Fields(selection) | Release::Unfiltered { selection, .. } => Some(selection),
        Release::Rows => None,
        Release::Nothing | Release::Text => return Ok(Presented::ok(None)),
    };
    let leaves = |name: &&String| {
        selection.is_none_or(|selection| selection.root.key(name).is_some_and(|node| node.releases))
    };
    let columns: Vec<_> = rows.columns.iter().filter(leaves).collect();

    let mut most = caps.items;
    let mut cut = rows.too_long.then_some("max_bytes");
    cut = (rows.rows.len() > most).then_some("max_items").or(cut);
    // The trace must be of just the rows that leave, so those that fit are read again by themselves.
    let (json, shown) = loop {
        let first = rows.rows.get(..most).unwrap_or(&rows.rows);
        let shown = match selection {
            Some(selection) => named(selection, tool, pseudonyms, &rows.columns, first, &columns)?,
            None => rows.guarded.as_ref().map(|it| guarded(tool, it, first)).unwrap_or_default(),
        };
        let json = shown.render(&columns, cut.is_some());
        if json.len() <= caps.bytes {
            break (json, shown);
        } else if shown.ends.is_empty() {
            return Err(Refusal::new(
                Reason::TooLarge,
                "The result's column names alone are over this tool's limit of bytes. Ask for fewer.",
            ));
        }
        // The names and the notes need room too.
        cut = Some("max_bytes");
        let room = caps.bytes.saturating_sub(shown.render(&columns, true).len() - shown.json.len());
        most = shown.ends.partition_point(|end| *end <= room);
    };
    let Shown { ends, mut trace, .. } = shown;
    trace.items = Some(ends.len() as u64);
    trace.capped = distinct(cut.into_iter().chain(trace.capped));
    if let Some(guarded) = &rows.guarded {
        (trace.fields, trace.withheld) = (guarded.fields.clone(), guarded.redacted.clone());
        trace.total |= guarded.has_total;
    } else if tool.unfiltered().is_some() {
        trace.fields = vec!["$all".into()];
    }
    let origins = origins::of(rows, &trace.fields);
    trace.fields_unknown |= origins.incomplete && !ends.is_empty();
    trace.columns = Some(origins.columns.into_iter().collect());
    Ok(Presented { blocks: vec![Block::Text(json)], structured: true, trace })
}

/// Rows of the agent's query: every value in them may leave.
fn guarded(tool: &Tool, guarded: &Guarded, rows: &[Row]) -> Shown {
    let (mut shown, mut values) = (Shown::default(), Vec::new());
    let is_named = |key: &str| guarded.keys.iter().chain(&guarded.columns).any(|it| it == key);
    for cells in rows {
        values.clear();
        for (name, cell) in guarded.columns.iter().zip(cells) {
            let clipped = clipped(cell, tool);
            if clipped.is_some() {
                let note = json!({ "shown": tool.caps.chars, "unit": "chars" });
                shown.cuts.insert(name.clone(), note);
                shown.trace.capped.push("max_chars");
            }
            if !guarded.keys.is_empty() && cell.contains(WITHHELD) {
                shown.note_withheld(name);
            }
            shown.trace.fields_unknown |= guarded.reads_text && has_other_keys(cell, is_named);
            values.push(clipped.map_or(Cow::Borrowed(&**cell), Cow::Owned));
        }
        let ids = cells.iter().skip(guarded.columns.len());
        for (kind, cell) in guarded.subject_columns.iter().zip(ids) {
            // A row that an outer join made up has NULL here, or in ClickHouse an empty text.
            if let Some(ids) = string(cell).filter(|ids| !ids.is_empty()) {
                note_subjects(kind, &ids, &mut shown.trace);
            }
        }
        if !shown.push(&values, tool.caps) {
            break;
        }
    }
    shown.trace.subjects = distinct(std::mem::take(&mut shown.trace.subjects));
    shown
}

/// Adds the subjects in `ids`, which is JSON as [`Guarded::subject_columns`] describes it.
fn note_subjects(kind: &str, ids: &str, trace: &mut Trace) {
    let mut cursor = Cursor::new(ids);
    let inside = match cursor.value().ok().filter(|_| cursor.is_at_end()) {
        Some("true") => {
            trace.total = true;
            return;
        }
        Some(id) if !id.starts_with(['[', '{']) => {
            match string(id).is_some_and(|text| text == WITHHELD || is_document(&text)) {
                true => trace.subjects_unknown = true,
                false => trace.subjects.extend(subject(kind, id)),
            }
            return;
        }
        _ => items(ids).or_else(|| {
            let members = members(ids).filter(|members| !members.is_empty())?;
            Some(members.into_iter().map(|(_, ids)| ids).collect())
        }),
    };
    trace.subjects_unknown |= inside.is_none();
    inside.into_iter().flatten().for_each(|ids| note_subjects(kind, ids, trace));
}

/// Cuts each string in the JSON to `max_chars`, at any depth. Returns `None` if none is longer.
fn clipped(json: &str, tool: &Tool) -> Option<String> {
    let chars = tool.caps.chars;
    if json.len() <= chars {
        return None;
    }
    let (mut shown, mut rest, mut was_cut) = (String::new(), json, false);
    while let Some((before, from)) = rest.find('"').and_then(|at| rest.split_at_checked(at)) {
        let raw = Cursor::new(from).value().ok()?;
        shown.push_str(before);
        match string(raw).filter(|text| text.chars().nth(chars).is_some()) {
            Some(text) => {
                let kept = tool.scrubber.cut_cleanly(&text, clip_chars(&text, chars));
                shown.push_str(&json!(kept).to_string());
                was_cut = true;
            }
            None => shown.push_str(raw),
        }
        rest = from.get(raw.len()..)?;
    }
    was_cut.then(|| shown + rest)
}

/// Rows of the operator's statement, each filtered as an object of its columns.
fn named(
    selection: &Selection,
    tool: &Tool,
    pseudonyms: &Pseudonyms<'_>,
    columns: &[String],
    rows: &[Row],
    leaving: &[&String],
) -> Result<Shown, Refusal> {
    let keys = Vec::from_iter(columns.iter().map(|name| format!("{}:", json!(name))));
    let object = |cells: &Row| {
        let mut object = String::with_capacity(256);
        for (key, cell) in keys.iter().zip(cells) {
            object.extend([if object.is_empty() { "{" } else { "," }, key, cell]);
        }
        object + "}"
    };
    let (mut shown, mut missing, mut stayed_in) =
        (Shown::default(), IndexSet::new(), Names::default());
    let withheld = json!(WITHHELD).to_string();
    let take = |index, filtered: &str, left_out: &Names| {
        if index == 0 {
            (shown, missing, stayed_in) = Default::default();
        }
        stayed_in.extend(left_out.iter().cloned());
        // What passed is in the columns' order.
        let mut passed = members(filtered).unwrap_or_default().into_iter().peekable();
        let value = |name: &&String| match passed.next_if(|(key, _)| key == *name) {
            Some((_, value)) => value,
            None => {
                missing.insert((*name).clone());
                &withheld
            }
        };
        shown.push(&Vec::from_iter(leaving.iter().map(value)), tool.caps)
    };
    let all = fields::filter_rows(rows.iter().map(object), selection, tool, pseudonyms, take)?;
    let notes: HashMap<String, _> = serde_json::from_str(&all.json).unwrap_or_default();
    (shown.cuts, shown.trace) = (notes.into_values().next().unwrap_or_default(), all.trace);
    missing.iter().for_each(|name| shown.note_withheld(name));
    // The filter leaves out a named key that holds objects, which would read as an absent key.
    for named in
        [Treatment::Plain, Treatment::Pseudonym].into_iter().flat_map(|it| selection.paths_with(it))
    {
        let is_within = |path: &String| {
            path.strip_prefix(named)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
                && selection.paths_with(Treatment::Redact).all(|redacted| redacted != path)
        };
        if stayed_in.iter().any(is_within) {
            shown.note_withheld(named);
        }
    }
    shown.trace.withheld = stayed_in.into_iter().collect();
    Ok(shown)
}

fn distinct<T: Hash + Eq>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    IndexSet::<_>::from_iter(all).into_iter().collect()
}
