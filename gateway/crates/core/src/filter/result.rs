//! The parts of an MCP tool result that can ever leave. All else in it is never read.

use std::borrow::Cow;

use base64::prelude::*;
use exeat_base::{
    escapes::squeezed,
    json::{Cursor, NotJson, document, has_key, string},
};
use exeat_policy::Node;
use serde::de::IgnoredAny;

use super::Block;

pub(super) struct ToolResult<'a> {
    pub is_error: bool,
    structured: Option<&'a str>,
    content: Vec<Content<'a>>,
}

/// The JSON object or list that a result holds.
pub(super) struct Document<'a> {
    pub json: Cow<'a, str>,
    /// It came as `structuredContent`, not as text.
    pub structured: bool,
}

/// Values stay as their JSON until they are needed: most texts are unused copies.
#[derive(Default)]
struct Content<'a> {
    kind: Option<Cow<'a, str>>,
    text: Option<&'a str>,
    data: Option<&'a str>,
    mime_type: Option<&'a str>,
    uri: Option<&'a str>,
    resource: Option<&'a str>,
}

impl<'a> Content<'a> {
    /// A malformed block is of no kind, and so stays in without taking the others along.
    fn read(json: &mut Cursor<'a>) -> Result<Self, NotJson> {
        let names = ["type", "text", "data", "blob", "mimeType", "uri", "resource"];
        let [kind, text, data, blob, mime_type, uri, resource] =
            json.pick(names)?.unwrap_or_default();
        let (kind, data) = (kind.and_then(string), data.xor(blob));
        Ok(Self { kind, text, data, mime_type, uri, resource })
    }

    fn resource(&self) -> Option<Self> {
        let json = self.resource.filter(|_| self.kind.as_deref() == Some("resource"))?;
        Self::read(&mut Cursor::new(json)).ok()
    }

    fn mime_type(&self) -> Option<String> {
        owned(self.mime_type?).filter(|mime_type| mime_type.len() <= 128)
    }

    fn plain_text(&self) -> Option<String> {
        owned(self.text.filter(|_| self.kind.as_deref() == Some("text"))?)
    }

    /// The text of an embedded resource, which a server may send in Base64.
    fn embedded_text(&self) -> Option<String> {
        let resource = self.resource()?;
        let decoded = || {
            resource.mime_type().filter(|it| it.starts_with("text/") || it.contains("json"))?;
            String::from_utf8(BASE64_STANDARD.decode(&*string(resource.data?)?).ok()?).ok()
        };
        resource.text.and_then(owned).or_else(decoded)
    }
}

impl<'a> ToolResult<'a> {
    pub fn parse(json: &'a [u8]) -> Result<Self, &'static str> {
        let read = str::from_utf8(json).map_err(|_| NotJson).and_then(Self::read);
        match read.map_err(|_| "the source's answer is not an MCP tool result")? {
            (_, Some(kind)) if string(kind).is_none_or(|kind| kind != "complete") => {
                Err("the source asked for input or started a task, and the gateway relays neither")
            }
            (result, _) => Ok(result),
        }
    }

    /// Gives the result's type too. No part may come twice.
    fn read(json: &'a str) -> Result<(Self, Option<&'a str>), NotJson> {
        let (mut json, mut content, mut has_no_block) = (Cursor::new(json), None, false);
        let [mut structured, mut flag, mut kind] = [None; 3];
        json.enter(b'{').then_some(()).ok_or(NotJson)?;
        while let Some(key) = json.next_key()? {
            let is_repeated = match &*key {
                "content" => {
                    has_no_block = !matches!(json.peek(), Some(b'[' | b'{' | b'n'));
                    content.replace(blocks_at(&mut json)?).is_some()
                }
                "structuredContent" => structured.replace(json.value()?).is_some(),
                "isError" => flag.replace(json.value()?).is_some(),
                "resultType" => kind.replace(json.value()?).is_some(),
                _ => json.value().map(|_| false)?,
            };
            if is_repeated {
                return Err(NotJson);
            }
        }
        let [structured, kind] = [structured, kind].map(|part| part.filter(|it| *it != "null"));
        if !json.is_at_end() || (has_no_block && structured.is_none()) {
            return Err(NotJson);
        }
        let is_error = flag.is_some_and(|it| !["null", "false", r#""false""#, "0"].contains(&it));
        Ok((Self { is_error, structured, content: content.unwrap_or_default() }, kind))
    }

    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.text_blocks().flatten()
    }

    /// The texts that could each be the whole answer: `structuredContent`, and a lone text block.
    pub fn wholes(&self) -> impl Iterator<Item = Cow<'a, str>> {
        let lone = self.texts().take(usize::from(self.content.len() == 1)).map(Cow::Owned);
        self.structured.map(Cow::Borrowed).into_iter().chain(lone)
    }

    /// Returns the text of each block, or `None` in the place of one that has none.
    pub fn text_blocks(&self) -> impl Iterator<Item = Option<String>> {
        self.content.iter().map(|block| block.plain_text().or_else(|| block.embedded_text()))
    }

    pub fn error_text(&self) -> String {
        let texts: Vec<_> = self.texts().collect();
        if texts.is_empty() { self.structured.unwrap_or_default().into() } else { texts.join("\n") }
    }

    pub fn is_empty(&self) -> bool {
        self.content.is_empty() && self.structured.is_none()
    }

    /// Whether `structuredContent` is only a second copy of blocks that are not text.
    pub fn repeats_media(&self) -> bool {
        let has = |is_content| has_key(self.structured?, |key| (key == "content") == is_content);
        self.content.iter().any(|block| block.data.is_some() || block.resource.is_some())
            && (has(true), has(false)) == (Some(true), Some(false))
    }

    /// Returns each block in order, and `None` in the place of one that cannot leave. A binary file, and a
    /// link, which names a place inside the source, leave only `with_files`.
    pub fn blocks(&self, with_files: bool) -> impl Iterator<Item = Option<Block>> {
        self.content.iter().map(move |block| {
            let kind = match block.kind.as_deref()? {
                "text" => return owned(block.text?).map(Block::Text),
                "resource" => {
                    let file = block.resource()?;
                    let typed = |usual: &str| file.mime_type().unwrap_or(usual.into());
                    return Some(match block.embedded_text() {
                        Some(text) => Block::Resource { mime_type: typed("text/plain"), text },
                        None => Block::Media {
                            kind: "resource",
                            mime_type: typed("application/octet-stream"),
                            base64: owned(file.data.filter(|_| with_files)?)?,
                        },
                    });
                }
                "resource_link" if with_files => return owned(block.uri?).map(Block::Text),
                "image" => "image",
                "audio" => "audio",
                _ => return None,
            };
            Some(Block::Media { kind, mime_type: block.mime_type()?, base64: owned(block.data?)? })
        })
    }

    /// Finds the result's JSON. `root` says what the policy expects, where servers leave that open.
    pub fn document(&self, root: &Node) -> Result<Document<'a>, &'static str> {
        let structured = self.structured.and_then(|json| self.unwrapped(json, root));
        if let Some(json) = structured.filter(|json| json.starts_with(['{', '['])) {
            return Ok(Document { json: json.into(), structured: true });
        }
        let (mut documents, mut others) = (Vec::new(), Vec::new());
        // A resource is read only if the text blocks hold nothing that the policy names.
        for read in [Content::plain_text, Content::embedded_text] {
            if !documents.iter().any(|json: &String| has_named_part(json, root)) {
                let unnamed = std::mem::take(&mut documents);
                for text in self.content.iter().filter_map(read) {
                    match document(&text) {
                        Some(json) => documents.push(json.into_owned()),
                        None => others.push(text),
                    }
                }
                if documents.is_empty() {
                    documents = unnamed;
                }
            }
        }
        // Python servers send an untyped list as one text block an item.
        let item = match root.keys.as_slice() {
            [(key, list)] if key == "items" && !root.open => list.each.as_deref(),
            _ => None,
        };
        let json = match (documents.as_mut_slice(), item) {
            ([], Some(_)) if self.content.is_empty() => "[]".into(),
            ([], None) if self.is_empty() && !root.open => "{}".into(),
            ([], _) => return Err("the source answered in prose, not in JSON"),
            (_, Some(_)) if others.iter().any(|text| text.trim_start().starts_with('{')) => {
                return Err("one of the items is not valid JSON");
            }
            ([only], Some(item)) if is_lone_item(only, item)? => format!("[{only}]"),
            ([only], _) => std::mem::take(only),
            (items, _) if item.is_some() || root.open => format!("[{}]", items.join(",")),
            _ => {
                documents.retain(|json| has_named_part(json, root));
                documents.dedup();
                let only = documents.pop().filter(|_| documents.is_empty());
                only.ok_or("the source answered with several JSON texts")?
            }
        };
        Ok(Document { json: json.into(), structured: false })
    }

    /// Servers wrap a value as `{"result": VALUE}`, and send it bare as their content. Unless the
    /// policy names that key, the value is meant. A text is left to be read from the content.
    fn unwrapped(&self, json: &'a str, root: &Node) -> Option<&'a str> {
        let may_wrap = |key: &str, first| match first {
            b'"' => root.open || root.key(key).is_none(),
            b'{' | b'[' => key == "result" && root.key(key).is_none(),
            _ => false,
        };
        let Some(value) = only_value(json, may_wrap) else { return Some(json) };
        if let Some(value) = string(value) {
            return self.texts().all(|text| text != value).then_some(json);
        }
        // The first block is the whole value, or its first item.
        let bare = |text: &str| String::from(squeezed(text).trim_start_matches(['[', '"']));
        let is_start = |first: String| !first.is_empty() && bare(value).starts_with(&first);
        let first = self.texts().next().map(|text| bare(&text));
        Some(if first.map_or(value == "[]", is_start) { value } else { json })
    }
}

pub(super) fn is_document(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Whether anything in this object or list could leave.
fn has_named_part(json: &str, root: &Node) -> bool {
    let item = root.key("items").and_then(|list| list.each.as_deref());
    let nodes = || [Some(root), item].into_iter().flatten();
    match has_key(json, |key| nodes().any(|node| node.key(key).is_some())) {
        Some(has_one) => has_one || nodes().any(|node| node.other_key().is_some()),
        None => root.key("items").is_some(),
    }
}

/// Whether `json` is a list's one item, rather than the list or an object around it.
fn is_lone_item(json: &str, item: &Node) -> Result<bool, &'static str> {
    let Some(has_items) = has_key(json, |key| key == "items") else { return Ok(false) };
    let is_field = |key: &str| item.keys.iter().any(|(name, _)| name == key);
    match (has_items, has_key(json, is_field) == Some(true)) {
        (true, true) => Err(
            "the answer could be one item with `items` of its own, or the list; have the source send structuredContent",
        ),
        (has_items, _) => Ok(!has_items),
    }
}

/// The value of an object's one member, if that is `wanted` by its key and its first byte.
fn only_value(json: &str, wanted: impl Fn(&str, u8) -> bool) -> Option<&str> {
    let mut json = Cursor::new(json);
    json.enter(b'{').then_some(())?;
    json.next_key().ok()?.filter(|key| json.peek().is_some_and(|first| wanted(key, first)))?;
    json.value().ok().filter(|_| json.next_key() == Ok(None))
}

/// Some servers send their one block with no list around it.
fn blocks_at<'a>(json: &mut Cursor<'a>) -> Result<Vec<Content<'a>>, NotJson> {
    let mut blocks = Vec::new();
    if json.peek() == Some(b'n') {
        json.value()?;
    } else if json.enter(b'[') {
        while json.has_item()? {
            blocks.push(Content::read(json)?);
        }
    } else {
        blocks.push(Content::read(json)?);
    }
    Ok(blocks)
}

fn owned(json: &str) -> Option<String> {
    string(json).map(String::from)
}
