//! Rebuilds a source's result from what the policy names, within its caps.

mod body;
mod failure;
mod fields;
mod next_page;
mod origins;
mod prose;
mod pseudonym;
mod raw;
mod result;
mod rows;
mod schema;
mod scrub;
#[cfg(test)]
mod tests;
mod toon;

use bytes::Bytes;
use exeat_base::text::{clip, clip_chars};
use exeat_identifiers::Counts;
use exeat_ledger::Reason;
use exeat_policy::{Action, Effect, Release, Selection, Tool};
use indexmap::IndexSet;

use self::{
    failure::Failure,
    fields::{Filtered, Gaps},
    result::ToolResult,
};
pub use self::{
    next_page::NextPage,
    pseudonym::{Pseudonyms, pseudonym},
    rows::{Row, Rows},
    schema::output_schema,
};
use crate::refusal::Refusal;

/// The most of a source's error text that is recorded.
const MAX_ERROR_BYTES: usize = 4096;

/// What a source answered. Sources can make one, and only this module can look inside.
pub struct Unfiltered(Answer);

enum Answer {
    /// The JSON of an MCP `CallToolResult`.
    Result(Bytes),
    /// A web service's answer, or a file, with its media type and the page that follows it.
    Body(String, Bytes, Option<NextPage>),
    /// The text of a source's error, with its HTTP status if it is a web service's.
    Error(String, Option<u16>),
    /// A database's rows, with the memory that they hold, which is free again once they are filtered.
    Rows(Rows, Box<dyn Send + Sync>),
    /// The gateway's own description of what the policy allows.
    Text(String),
    /// An INSERT added this many rows, if the database says.
    Added(Option<u64>),
    /// A file, with the subjects whose it is. `None` stands for one who is not known.
    Owned(Box<Unfiltered>, Vec<Option<String>>),
}

/// A result that holds only what the policy lets out.
pub(crate) struct Presented {
    blocks: Vec<Block>,
    /// The first block is a JSON object, which is also sent as `structuredContent`.
    structured: bool,
    trace: Trace,
}

pub enum Block {
    Text(String),
    /// An embedded resource, without its URI, which names a place inside the source.
    Resource {
        mime_type: String,
        text: String,
    },
    Media {
        kind: &'static str,
        mime_type: String,
        base64: String,
    },
}

/// What the ledger says of a result.
#[derive(Debug, Default)]
pub(crate) struct Trace {
    pub fields: Vec<String>,
    pub items: Option<u64>,
    pub capped: Vec<&'static str>,
    pub subjects: Vec<String>,
    /// Whether data left whose subjects the policy's paths did not find.
    pub subjects_unknown: bool,
    /// Whether a figure over several people left, which is nobody's own value.
    pub total: bool,
    /// Whether data left that may hold, or be made from, fields that are not listed.
    pub fields_unknown: bool,
    /// For a database's rows, the stored columns behind `fields`.
    pub columns: Option<Vec<String>>,
    pub returned: Vec<String>,
    pub withheld: Vec<String>,
    pub identifiers: Counts,
    /// Why a write's answer was replaced by `{"ok": true}`.
    pub discarded: Option<String>,
}

impl Unfiltered {
    pub fn tool_result(json: Bytes) -> Self {
        Self(Answer::Result(json))
    }

    pub fn rows(rows: Rows, room: impl Send + Sync + 'static) -> Self {
        Self(Answer::Rows(rows, Box::new(room)))
    }

    pub fn text(text: String) -> Self {
        Self(Answer::Text(text))
    }

    pub fn added(rows: Option<u64>) -> Self {
        Self(Answer::Added(rows))
    }

    pub fn error(text: String) -> Self {
        Self(Answer::Error(text, None))
    }

    pub fn status(status: u16, text: String) -> Self {
        Self(Answer::Error(text, Some(status)))
    }

    pub fn body(media_type: String, bytes: Bytes, next: Option<NextPage>) -> Self {
        Self(Answer::Body(media_type, bytes, next))
    }

    pub fn owned_by(self, owners: Vec<Option<String>>) -> Self {
        Self(Answer::Owned(Box::new(self), owners))
    }

    /// Returns the answer's approximate length.
    pub(crate) fn bytes(&self) -> usize {
        match &self.0 {
            Answer::Result(bytes) | Answer::Body(_, bytes, _) => bytes.len(),
            Answer::Rows(rows, _) => rows.rows.iter().flatten().map(|cell| cell.len()).sum(),
            Answer::Owned(file, _) => file.bytes(),
            Answer::Error(..) | Answer::Text(_) | Answer::Added(_) => 0,
        }
    }
}

impl Presented {
    /// The answer of a write that is done, but whose result cannot leave.
    pub(crate) fn done(why: &Refusal) -> Self {
        Self::ok(Some(why.account().into()))
    }

    /// Rewrites the result in TOON where that is shorter. It then has no `structuredContent`, since
    /// a client that got both would show the model the JSON.
    pub(crate) fn in_toon(mut self, tool: &Tool) -> Self {
        let is_rows = matches!(tool.action, Action::Query(_) | Action::Statement(_));
        if let Some((toon, block)) = self
            .structured()
            .and_then(|json| toon::encode(json, is_rows))
            .zip(self.blocks.first_mut())
        {
            *block = Block::Text(toon);
        }
        Self { structured: false, ..self }
    }

    /// Returns the approximate length of the reply that will carry this result.
    pub(crate) fn reply_bytes(&self) -> usize {
        self.blocks.iter().map(Block::payload).chain(self.structured()).map(str::len).sum()
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub(crate) fn structured(&self) -> Option<&str> {
        self.blocks.first().filter(|_| self.structured).map(Block::payload)
    }

    pub(crate) fn trace(&self) -> &Trace {
        &self.trace
    }

    fn ok(discarded: Option<String>) -> Self {
        let trace = Trace { discarded, ..Trace::default() };
        Self { blocks: vec![Block::Text(r#"{"ok":true}"#.into())], structured: true, trace }
    }
}

impl Block {
    fn text_mut(&mut self) -> Option<&mut String> {
        if let Self::Text(text) | Self::Resource { text, .. } = self { Some(text) } else { None }
    }

    /// Returns the block's text or Base64 data, which is what the reply's digest covers.
    pub fn payload(&self) -> &str {
        match self {
            Self::Text(payload)
            | Self::Resource { text: payload, .. }
            | Self::Media { base64: payload, .. } => payload,
        }
    }
}

pub(crate) fn present(
    tool: &Tool,
    pseudonyms: &Pseudonyms<'_>,
    answer: Unfiltered,
) -> Result<Presented, Refusal> {
    Ok(scrub::apply(tool, select(tool, pseudonyms, answer)?))
}

fn select(
    tool: &Tool,
    pseudonyms: &Pseudonyms<'_>,
    answer: Unfiltered,
) -> Result<Presented, Refusal> {
    let (json, next) = match answer.0 {
        Answer::Owned(file, owners) => {
            let mut presented = select(tool, pseudonyms, *file)?;
            let trace = &mut presented.trace;
            trace.subjects_unknown |= owners.contains(&None);
            let all = owners.into_iter().flatten().chain(trace.subjects.drain(..));
            trace.subjects = IndexSet::<_>::from_iter(all).into_iter().collect();
            return Ok(presented);
        }
        Answer::Result(json) => (json, None),
        Answer::Rows(rows, _room) => return rows::present(tool, pseudonyms, &rows),
        Answer::Text(text) => {
            return Ok(prose::present([Some(Block::Text(text))].into_iter(), tool, 0, None));
        }
        Answer::Added(items) => {
            return Ok(Presented {
                trace: Trace { items, ..Trace::default() },
                ..Presented::ok(None)
            });
        }
        Answer::Body(media_type, bytes, next) => {
            (body::as_tool_result(tool, &media_type, &bytes).into(), next)
        }
        Answer::Error(text, status) => return Err(source_error(tool, &text, status)),
    };
    let result = ToolResult::parse(&json).map_err(|why| match tool.effect {
        Effect::Read => Refusal::of(Reason::SourceError).because(why),
        _ => Refusal::of(Reason::OutcomeUnknown).because(why),
    })?;
    if result.is_error {
        return Err(source_error(tool, &result.error_text(), None));
    }
    let is_partial = match failure::find(tool, &result, &json) {
        Some(Failure::Apparent(text)) if tool.effect != Effect::Read => {
            return Err(quoting_after(tool, Refusal::of(Reason::OutcomeUnknown), "", &text));
        }
        Some(Failure::Apparent(text) | Failure::Declared(text)) => {
            return Err(source_error(tool, &text, None));
        }
        Some(Failure::Partial) => true,
        None => false,
    };
    let next = next.as_ref();
    let presented = match &tool.release {
        Release::Nothing => Ok(Presented::ok(None)),
        Release::Fields(_) if tool.effect != Effect::Read && result.is_empty() => {
            Ok(Presented::ok(None))
        }
        Release::Rows => Err(Refusal::of(Reason::Internal)),
        Release::Fields(selection) => {
            named_fields(tool, selection, pseudonyms, &result, Gaps { is_partial, next })
        }
        Release::Text => text_alone(tool, &result, next),
        Release::Unfiltered { selection, .. } => {
            raw::present(tool, selection, pseudonyms, &result, next)
        }
    };
    match presented {
        Err(refusal) if tool.effect != Effect::Read => Ok(Presented::done(&refusal)),
        presented => presented,
    }
}

fn named_fields(
    tool: &Tool,
    selection: &Selection,
    pseudonyms: &Pseudonyms<'_>,
    result: &ToolResult<'_>,
    gaps: Gaps<'_>,
) -> Result<Presented, Refusal> {
    let document = result
        .document(&selection.root)
        .map_err(|why| Refusal::of(Reason::Unfilterable).because(why))?;
    let Filtered { json, trace } =
        fields::filter(&document.json, selection, tool.caps, &tool.scrubber, pseudonyms, gaps)?;
    Ok(Presented { blocks: vec![Block::Text(json)], structured: true, trace })
}

fn text_alone(
    tool: &Tool,
    result: &ToolResult<'_>,
    next: Option<&NextPage>,
) -> Result<Presented, Refusal> {
    let presented =
        prose::present(result.text_blocks().map(|it| it.map(Block::Text)), tool, 0, next);
    if presented.trace.fields.is_empty() && !result.is_empty() {
        return Err(all_withheld().because("the source's answer has no text block"));
    }
    Ok(presented)
}

/// The refusal of an answer of which no block can leave.
fn all_withheld() -> Refusal {
    Refusal::new(
        Reason::Unfilterable,
        "The tool answered, but all of its answer was withheld: it is of a kind, such as an image or a file, that this tool may not show. Tell the user.",
    )
}

fn source_error(tool: &Tool, text: &str, status: Option<u16>) -> Refusal {
    let refusal = match status {
        Some(401 | 403) => Refusal::of(Reason::ApplicationDenied),
        Some(status) => Refusal::new(
            Reason::SourceError,
            format!(
                "The service answered with HTTP status {status}. Check the arguments; if they are right, tell the user."
            ),
        ),
        None => Refusal::of(Reason::SourceError),
    };
    let lead = status.map(|status| format!("HTTP status {status}: ")).unwrap_or_default();
    quoting_after(tool, refusal, &lead, text)
}

/// Records the source's error `text`, and shows it if the policy says so. If `denied` matches the
/// text, the application has refused.
fn quoting_after(tool: &Tool, refusal: Refusal, lead: &str, text: &str) -> Refusal {
    let is_denied = tool.source.denied.as_ref().is_some_and(|pattern| pattern.is_match(text));
    let refusal = if is_denied { Refusal::of(Reason::ApplicationDenied) } else { refusal };
    let text = &tool.source.masked(&[lead, text].concat());
    let refusal = refusal.because(clip(text, MAX_ERROR_BYTES));
    if !tool.passes_errors {
        return refusal;
    }
    let shown = clip(clip_chars(text, tool.caps.chars), tool.caps.bytes);
    let shown = tool.scrubber.cut_cleanly(text, shown);
    refusal.quoting_source(&tool.scrubber.with_note(shown), shown.len() < text.len())
}
