//! A database's rows, as `{"columns": […], "rows": [[…]]}`.

use std::{collections::HashMap, sync::Arc};

use exeat_ledger::Reason;
use exeat_sql_guard::Guarded;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Map, json, value::RawValue};

use super::{Block, Presented, Pseudonyms, Trace, filter, result::string, subject};
use crate::{
    policy::{CAPPED_KEY, Caps, Release, Selection, Tool},
    release::Refusal,
    text::clip_chars,
};

pub(crate) struct Rows {
    pub columns: Vec<String>,
    /// One more than `max_items`, if there are more. The subjects' ids follow the columns.
    pub rows: Vec<Vec<Box<RawValue>>>,
    /// The source stopped reading for their size, and there are more.
    pub too_long: bool,
    /// What the guard knows, if the agent wrote the query.
    pub guarded: Option<Arc<Guarded>>,
}

/// One row, as it would leave.
#[derive(Default)]
struct Row {
    json: String,
    trace: Trace,
    /// What was cut inside it.
    cuts: Map<String, serde_json::Value>,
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

    let (mut shown, mut bytes, mut cut) = (Vec::new(), 0, rows.too_long.then_some("max_bytes"));
    for cells in &rows.rows {
        if shown.len() == caps.items {
            cut = Some("max_items");
            break;
        }
        let row = match selection {
            Some(selection) => named(selection, caps, pseudonyms, rows, cells, &columns)?,
            None => guarded(caps, rows, cells),
        };
        bytes += row.json.len() + 1;
        if bytes > caps.bytes {
            cut = Some("max_bytes");
            break;
        }
        shown.push(row);
    }

    // The names and the note of the cut need room too.
    let mut json = render(&columns, &shown, cut.is_some());
    while json.len() > caps.bytes {
        let mut excess = json.len() - caps.bytes;
        while excess > 0 {
            let too_wide = || {
                Refusal::new(
                    Reason::TooLarge,
                    "The result's column names alone are over this tool's limit of bytes. Ask for fewer.",
                )
            };
            excess = excess.saturating_sub(shown.pop().ok_or_else(too_wide)?.json.len() + 1);
        }
        cut = Some("max_bytes");
        json = render(&columns, &shown, true);
    }
    let mut trace = merged(&shown, cut);
    if let Some(guarded) = &rows.guarded {
        (trace.fields, trace.withheld) = (guarded.fields.clone(), guarded.redacted.clone());
    } else if tool.unfiltered().is_some() {
        trace.fields = vec!["$all".into()];
    }
    Ok(Presented { blocks: vec![Block::Text(json)], structured: true, trace })
}

/// A row of the agent's query: every value in it may leave.
fn guarded(caps: Caps, rows: &Rows, cells: &[Box<RawValue>]) -> Row {
    let (mut row, mut values) = (Row::default(), Vec::new());
    for (name, cell) in rows.columns.iter().zip(cells) {
        match clipped(cell.get(), caps.chars) {
            Some(json) => {
                values.push(json);
                row.cuts.insert(name.clone(), json!({ "shown": caps.chars, "unit": "chars" }));
                row.trace.capped = vec!["max_chars"];
            }
            None => values.push(cell.get().into()),
        }
    }
    let kinds = rows.guarded.iter().flat_map(|guarded| &guarded.subject_columns);
    row.trace.subjects = kinds
        .zip(cells.iter().skip(rows.columns.len()))
        .filter_map(|(kind, id)| subject(kind, id))
        .collect();
    Row { json: format!("[{}]", values.join(",")), ..row }
}

/// The JSON with each string in it cut to `chars`, at any depth. Nothing if none is longer.
fn clipped(json: &str, chars: usize) -> Option<String> {
    if json.len() <= chars {
        return None;
    }
    let (mut shown, mut rest, mut was_cut) = (String::new(), json, false);
    while let Some((before, from)) = rest.find('"').and_then(|at| rest.split_at_checked(at)) {
        let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(from)).ok()?;
        shown.push_str(before);
        match string(raw).filter(|text| text.chars().nth(chars).is_some()) {
            Some(text) => {
                shown.push_str(&json!(clip_chars(&text, chars)).to_string());
                was_cut = true;
            }
            None => shown.push_str(raw.get()),
        }
        rest = from.get(raw.get().len()..)?;
    }
    was_cut.then(|| shown + rest)
}

/// A row of the operator's statement, filtered as an object of its columns.
fn named(
    selection: &Selection,
    caps: Caps,
    pseudonyms: &Pseudonyms<'_>,
    rows: &Rows,
    cells: &[Box<RawValue>],
    leaving: &[&String],
) -> Result<Row, Refusal> {
    let object: IndexMap<_, _> = rows.columns.iter().zip(cells).collect();
    let object = serde_json::to_string(&object).unwrap_or_default();
    let filtered =
        filter::filter(&object, selection, Caps { bytes: usize::MAX, ..caps }, pseudonyms)?;
    let passed: HashMap<String, &RawValue> =
        serde_json::from_str(&filtered.json).unwrap_or_default();
    let values: Vec<_> =
        leaving.iter().map(|name| passed.get(*name).map_or("null", |value| value.get())).collect();
    let cuts = passed
        .get(CAPPED_KEY)
        .and_then(|cuts| serde_json::from_str(cuts.get()).ok())
        .unwrap_or_default();
    Ok(Row { json: format!("[{}]", values.join(",")), trace: filtered.trace, cuts })
}

fn render(columns: &[&String], rows: &[Row], cut: bool) -> String {
    let inside = rows
        .iter()
        .flat_map(|row| &row.cuts)
        .map(|(path, note)| (format!("rows[].{path}"), note.clone()));
    let cuts: Map<_, _> = cut
        .then(|| ("rows".into(), json!({ "shown": rows.len() })))
        .into_iter()
        .chain(inside)
        .collect();
    let note =
        if cuts.is_empty() { String::new() } else { format!(r#","{CAPPED_KEY}":{}"#, json!(cuts)) };
    let rows: Vec<_> = rows.iter().map(|row| row.json.as_str()).collect();
    format!(r#"{{"columns":{},"rows":[{}]{note}}}"#, json!(columns), rows.join(","))
}

fn merged(rows: &[Row], cut: Option<&'static str>) -> Trace {
    let all = |part: fn(&Trace) -> &Vec<String>| {
        rows.iter()
            .flat_map(|row| part(&row.trace))
            .collect::<IndexSet<_>>()
            .into_iter()
            .cloned()
            .collect()
    };
    let capped: IndexSet<_> = cut
        .into_iter()
        .chain(rows.iter().flat_map(|row| row.trace.capped.iter().copied()))
        .collect();
    Trace {
        fields: all(|trace| &trace.fields),
        items: Some(rows.len() as u64),
        capped: capped.into_iter().collect(),
        subjects: all(|trace| &trace.subjects),
        returned: all(|trace| &trace.returned),
        withheld: all(|trace| &trace.withheld),
        subjects_unknown: rows.iter().any(|row| row.trace.subjects_unknown),
        discarded: None,
    }
}
