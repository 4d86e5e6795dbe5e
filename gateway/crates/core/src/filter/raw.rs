//! An unfiltered tool's result. Its JSON is walked all the same: lists are capped, and the ledger
//! learns the fields and subjects.

use std::sync::LazyLock;

use exeat_base::{escapes::squeezed, json::document};
use exeat_policy::{Selection, Tool};
use indexmap::IndexSet;
use regex::Regex;

use super::{
    Block, NextPage, Presented, Pseudonyms, Trace, all_withheld,
    fields::{Filtered, Gaps, filter},
    prose,
    result::ToolResult,
};
use crate::refusal::Refusal;

pub(super) fn present(
    tool: &Tool,
    selection: &Selection,
    pseudonyms: &Pseudonyms<'_>,
    result: &ToolResult<'_>,
    mut next: Option<&NextPage>,
) -> Result<Presented, Refusal> {
    let (mut blocks, mut trace, mut structured, mut whole) =
        (Vec::new(), Trace::default(), false, String::new());
    let is_observed = tool.observation.is_some();
    let mut keeps_blocks = false;
    if let Some(document) =
        result.document(&selection.root).ok().filter(|_| !result.repeats_media())
    {
        let gaps = Gaps { is_partial: false, next: next.take() };
        let Filtered { json, trace: found } =
            filter(&document.json, selection, tool.caps, &tool.scrubber, pseudonyms, gaps)?;
        let is_unchanged = found.capped.is_empty()
            && gaps.next.is_none()
            && found.withheld.is_empty()
            && document.json.len() <= tool.caps.bytes;
        (trace, structured, whole) = (found, document.structured, squeezed(&document.json));
        keeps_blocks = is_observed && is_unchanged && !structured;
        blocks.extend(match is_unchanged && !structured {
            _ if keeps_blocks => None,
            true => Some(Block::Text(document.json.into_owned())),
            false => Some(Block::Text(json)),
        });
    }

    // A copy of the document, or of its items in order, would bring back what was cut from it.
    let mut rest = whole.as_str();
    let others = result.blocks(is_observed).filter(|block| match block {
        _ if keeps_blocks => true,
        Some(Block::Text(text) | Block::Resource { text, .. })
            if let Some(json) = document(text) =>
        {
            let copy = squeezed(&json);
            let after = rest.strip_prefix(&copy).or_else(|| Some(rest.split_once(&copy)?.1));
            after.map(|after| rest = after).is_none()
        }
        _ => true,
    });
    let used: usize = blocks.iter().map(|block| block.payload().len()).sum();
    let others = prose::present(others, tool, used, next);
    let prose_left = !others.trace.fields.is_empty();
    if blocks.is_empty() && !prose_left && others.trace.capped == ["shape"] {
        return Err(all_withheld().because("the source's answer has no JSON, text, image or sound"));
    }

    // Some clients show the model nothing but `structuredContent`, which would hide the notice.
    structured &= others.trace.capped.is_empty();
    trace.fields = vec!["$all".into()];
    if is_observed {
        note_kinds(&others.blocks, keeps_blocks, &mut trace);
    }
    trace.subjects_unknown |= prose_left && selection.root.finds_subjects;
    trace.capped.extend(others.trace.capped);
    trace.capped.sort_unstable();
    trace.capped.dedup();
    blocks.extend(others.blocks);
    Ok(Presented { blocks, structured, trace })
}

/// A draft from the ledger goes by the kinds of block that left, and by what looks like a key in
/// their prose, as in JSON Lines or a Python list.
fn note_kinds(blocks: &[Block], has_documents: bool, trace: &mut Trace) {
    const MAX_KEYS: usize = 200;
    #[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[{,]\s*["']([A-Za-z_][A-Za-z0-9_-]{0,63})["']\s*:"#).expect("a valid pattern")
    });
    let (media, texts): (Vec<_>, Vec<_>) =
        blocks.iter().partition(|it| matches!(it, Block::Media { .. }));
    let texts = texts.into_iter().map(Block::payload);
    let prose: Vec<_> = texts.filter(|text| !has_documents || document(text).is_none()).collect();
    if !media.is_empty() || !prose.is_empty() {
        trace.fields.push(if media.is_empty() { "$text" } else { "$media" }.into());
    }
    let found = prose.iter().flat_map(|text| KEY.captures_iter(text));
    let keys: IndexSet<_> = found.map(|found| found.extract::<1>().1[0]).collect();
    trace.returned.extend(keys.iter().take(MAX_KEYS).map(|key| format!("$text.{key}")));
}
