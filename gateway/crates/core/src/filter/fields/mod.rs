//! Copies what a [`Selection`] names out of a JSON document, in one pass and without building it.
//!
//! Scalars are copied as their bytes, so no number is rounded.

mod output;
mod walk;

use exeat_identifiers::Scrubber;
use exeat_ledger::Reason;
use exeat_policy::{Caps, Selection, Tool};

pub(super) use self::output::Names;
use self::{
    output::Output,
    walk::{Fault, Walk},
};
use super::{NextPage, Pseudonyms, Trace};
use crate::refusal::Refusal;

pub(super) const REDACTED: &str = r#""[redacted]""#;

pub(super) struct Filtered {
    /// The filtered JSON, which is always an object.
    pub json: String,
    pub trace: Trace,
}

/// What the source says is missing from its answer. The result says so too.
#[derive(Clone, Copy, Default)]
pub(super) struct Gaps<'a> {
    /// It reported errors beside its data.
    pub is_partial: bool,
    pub next: Option<&'a NextPage>,
}

/// Copies what `selection` names out of `document`, an object or a list, and stays within `caps`.
pub(super) fn filter(
    document: &str,
    selection: &Selection,
    caps: Caps,
    scrubber: &Scrubber,
    pseudonyms: &Pseudonyms<'_>,
    gaps: Gaps<'_>,
) -> Result<Filtered, Refusal> {
    let read = |walk: &mut Walk<'_>| walk.document(document, &selection.root);
    filter_with(read, selection, caps, scrubber, pseudonyms, gaps)
}

/// Filters each of a database's rows as an object, and gives `take` its index, its JSON and the paths
/// that stayed in, until that returns false. It may start again from the first row. The result has
/// the notes and the trace of them all.
pub(super) fn filter_rows(
    rows: impl Iterator<Item = String> + Clone,
    selection: &Selection,
    tool: &Tool,
    pseudonyms: &Pseudonyms<'_>,
    mut take: impl FnMut(usize, &str, &Names) -> bool,
) -> Result<Filtered, Refusal> {
    let read = |walk: &mut Walk<'_>| {
        for (index, row) in rows.clone().enumerate() {
            walk.out.json.clear();
            walk.document(&row, &selection.root)?;
            let passed = str::from_utf8(&walk.out.json).unwrap_or_default();
            if !take(index, passed, &walk.out.withheld) {
                break;
            }
            walk.out.withheld.clear();
        }
        walk.out.json = b"{}".into();
        Ok(())
    };
    let caps = Caps { bytes: usize::MAX, ..tool.caps };
    filter_with(read, selection, caps, &tool.scrubber, pseudonyms, Gaps::default())
}

fn filter_with(
    mut read: impl FnMut(&mut Walk<'_>) -> Result<(), Fault>,
    selection: &Selection,
    caps: Caps,
    scrubber: &Scrubber,
    pseudonyms: &Pseudonyms<'_>,
    gaps: Gaps<'_>,
) -> Result<Filtered, Refusal> {
    // What follows a cut list, and the note of the cut, need room too; how much shows only afterwards.
    let (mut room, mut margin, mut hide_cursor) = (caps.bytes, 0, false);
    loop {
        let mut walk = Walk { out: Output::new(room, hide_cursor), caps, scrubber, pseudonyms };
        read(&mut walk).map_err(|error| {
            if walk.out.is_too_much_to_record() {
                return Refusal::of(Reason::TooLarge)
                    .because("its fields' names and subjects would not fit a ledger entry");
            }
            Refusal::of(Reason::Unfilterable)
                .because(format!("the source's JSON cannot be filtered: {error}"))
        })?;
        if walk.out.cursor_would_skip() {
            hide_cursor = true;
            continue;
        }
        if gaps.is_partial {
            walk.out.note_source_errors();
        }
        let filtered = walk.out.finish(selection, gaps.next);
        let excess = filtered.json.len().saturating_sub(caps.bytes);
        if excess == 0 {
            return Ok(filtered);
        } else if room == 0 {
            let limit = caps.bytes;
            return Err(Refusal::new(
                Reason::TooLarge,
                format!(
                    "The result is over this tool's limit of {limit} bytes, even with its lists cut. Ask for less."
                ),
            ));
        }
        margin = excess.max(2 * margin);
        room = room.min(filtered.json.len()).saturating_sub(margin);
    }
}
