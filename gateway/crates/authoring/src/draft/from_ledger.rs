//! `exeat draft --from-ledger`: the narrow policy for observed tools, from the use that they have had.

use std::collections::BTreeMap;

use exeat_base::{
    Deployment, Error, Result,
    text::{count, suggest},
};
use exeat_identifiers::BUILT_IN;
use exeat_policy::{
    Accepted, Effect, Policy, Step, accepted_tools, aliases_of, guessing::effect_of_name,
};
use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{
    Draft, Existing,
    fields::Fields,
    guess::{Concern, TenantWord},
    page::{Page, inline, string},
    schema::Schema,
    tools::{Answers, write_prose, write_release, write_scrub},
};
use crate::history::{Event, History, IN_PROSE, Past, Window, returned_path};

/// The most paths that are kept for one tool, since a source chooses them.
const MAX_PATHS: usize = 2000;
const USUAL_MAX_ITEMS: u64 = 100;

/// What the ledger shows of one tool's calls under observation.
#[derive(Default)]
struct Use {
    calls: usize,
    erased: usize,
    arguments: IndexSet<String>,
    paths: IndexSet<Vec<Step>>,
    /// How many answers were prose alone, and how many held an image or a sound.
    prose: usize,
    media: usize,
    /// How many identifiers of each kind its answers have held.
    identifiers: BTreeMap<String, u64>,
    /// What looks like a key in that prose, and like a private one.
    private_in_prose: IndexSet<String>,
    most_items: u64,
}

/// Drafts `source`, or without one every source that has been observed.
pub(super) fn draft(
    deployment: &Deployment,
    source: Option<&str>,
    existing: &Existing,
) -> Result<Draft> {
    let policy = Policy::load(deployment)?;
    let mut accepted = accepted_tools(&deployment.home)?;
    accepted.retain(|name, tools| policy.sources.contains_key(name) && !tools.is_empty());
    if source.is_some_and(|source| !accepted.contains_key(source)) || accepted.is_empty() {
        let help = match source.filter(|source| !policy.sources.contains_key(*source)) {
            Some(wrong) => suggest(wrong, policy.sources.keys().map(String::as_str)),
            None => "give it `observe_until`, and let agents use it first".into(),
        };
        return Err(Error::new(format!(
            "{} has been observed",
            source.map_or("no source".into(), |it| format!("no source `{it}`"))
        ))
        .help(help));
    }
    accepted.retain(|name, _| source.is_none_or(|source| source == name));
    let uses = uses(deployment)?;

    let sources: Vec<_> = accepted.keys().map(String::as_str).collect();
    let (mut page, mut drafted, mut unused) = (Page::ending_observation(&sources), 0, Vec::new());
    let mut held = Vec::new();
    for (source, remote, tool) in accepted
        .iter()
        .flat_map(|(it, all)| all.iter().map(move |(remote, tool)| (it, remote, tool)))
    {
        let now = policy
            .tools
            .values()
            .find(|it| it.source.name == *source && it.remote.value == *remote);
        let name = now.map_or(&tool.name, |now| &now.name);
        match uses.get(name) {
            _ if now.is_some_and(|it| it.observation.is_none())
                || existing.has("tools", name)
                || existing.has("withheld", name) => {}
            None => unused.push(name.as_str()),
            Some(used) => {
                let schema = used.schema();
                let fields =
                    Fields::of_result(Schema::new(&schema, &schema), remote, TenantWord::default());
                let doubt = used.doubt(&fields, tool.effect);
                page.hold(doubt.is_some());
                page.table(&["tools", name]);
                doubt.iter().for_each(|doubt| page.remark(doubt));
                held.extend(doubt.map(|_| name.as_str()));
                page.set("source", &string(source));
                if name != remote {
                    page.set("remote", &string(remote));
                }
                used.write(&mut page, remote, tool, &fields, &existing.bound_for_observed(source));
                page.hold(false);
                drafted += 1;
            }
        }
    }
    if drafted == 0 {
        return Err(Error::new(
            "the ledger has no observed call of a tool that the policy does not name yet",
        )
        .help("let agents use the source first"));
    } else if !unused.is_empty() {
        page.gap();
        page.remark(&format!(
            "Never used with success, so not offered any more: {}",
            unused.join(", ")
        ));
    }
    let mut summary = format!(
        "Drafted {} from the ledger, and left out {} that had no use. All of it is commented out.\n\
         Its first lines have the command that uncomments it and ends the observation. Then \
         `exeat check --against-ledger 30d` shows what that changes.",
        count(drafted, "tool"),
        unused.len()
    );
    if !held.is_empty() {
        summary += &format!(
            "\nThese are marked CHOOSE, and are not offered until you decide: {}.",
            held.join(", ")
        );
    }
    Ok(Draft { text: page.finish(), summary })
}

fn uses(deployment: &Deployment) -> Result<BTreeMap<String, Use>> {
    let (mut history, mut uses) =
        (History::open(deployment, Window::ALL)?, BTreeMap::<_, Use>::new());
    while let Some(event) = history.next_event()? {
        if let Event::Call(call) = event
            && call.data.unfiltered.is_some()
            && call.is_released()
        {
            uses.entry(call.tool.clone()).or_default().add(&call);
        }
    }
    Ok(uses)
}

impl Use {
    fn add(&mut self, call: &Past) {
        self.calls += 1;
        self.most_items = self.most_items.max(call.items.unwrap_or_default());
        self.media += usize::from(call.fields.iter().any(|field| field == "$media"));
        for (kind, count) in call.data.identifiers.iter().chain(&call.data.scrubbed) {
            *self.identifiers.entry(kind.clone()).or_default() += count;
        }
        let Some(detail) = &call.detail else { return self.erased += 1 };
        self.prose += usize::from(call.is_only_prose());
        let text = detail.arguments.as_deref().unwrap_or_default();
        let text = serde_json::from_str(text).unwrap_or_else(|_| text.to_owned());
        let arguments: BTreeMap<String, serde::de::IgnoredAny> =
            serde_json::from_str(&text).unwrap_or_default();
        self.arguments
            .extend(arguments.into_keys().take(MAX_PATHS.saturating_sub(self.arguments.len())));
        for path in &detail.returned {
            if let Some(key) = path.strip_prefix(IN_PROSE) {
                let is_private =
                    Concern::of_whole(key).is_some() && self.private_in_prose.len() < MAX_PATHS;
                self.private_in_prose.extend(is_private.then(|| key.into()));
            } else if self.paths.len() < MAX_PATHS {
                self.paths.insert(returned_path(path));
            }
        }
    }

    /// Says why no release would both answer its calls and keep what looks private in.
    fn doubt(&self, fields: &Fields, effect: Effect) -> Option<String> {
        let passes_whole = self.media > 0 || self.is_prose(fields);
        let private = fields.private().chain(self.private_in_prose.iter().map(String::as_str));
        let private: Vec<_> = private.filter(|_| passes_whole).map(string).collect();
        if !private.is_empty() {
            Some(format!(
                "CHOOSE whether to offer it. Its answers cannot be filtered, and have held {}.",
                private.join(", ")
            ))
        } else {
            (effect == Effect::Read && !passes_whole && fields.is_empty())
                .then(|| "CHOOSE what it lets out. Its answers have all been empty.".into())
        }
    }

    fn is_prose(&self, fields: &Fields) -> bool {
        self.prose > 0 && fields.private().next().is_none()
    }

    fn write(
        &self,
        page: &mut Page,
        remote: &str,
        tool: &Accepted,
        fields: &Fields,
        bound: &Map<String, Value>,
    ) {
        let is_guessed =
            tool.effect == Effect::Write && effect_of_name(remote) == Some(Effect::Read);
        let note = if is_guessed {
            "    ## by its name it only reads, but its server does not say so"
        } else {
            ""
        };
        page.set("effect", &format!("{}{note}", string(tool.effect.as_str())));
        if tool.effect == Effect::Irreversible {
            page.set("approval", "true");
        }
        let (bound, free): (Vec<_>, Vec<_>) = tool
            .arguments
            .iter()
            .map(|name| (name, bound.get(name)))
            .partition(|it| it.1.is_some());
        bound.iter().for_each(|(name, value)| {
            value.iter().for_each(|it| page.set_within("bind", name, &inline(it)))
        });
        let aliases = aliases_of(&tool.arguments);
        let is_used = |name: &String| {
            self.arguments.contains(name)
                || aliases.get(name).is_some_and(|it| self.arguments.contains(it))
        };
        let is_declared =
            |name: &String| tool.arguments.contains(name) || aliases.values().any(|it| it == name);
        // A policy can name other arguments only for a tool that lists none.
        let (others, unlisted): (Vec<_>, Vec<_>) = (self.arguments.iter())
            .filter(|name| !is_declared(name))
            .partition(|_| tool.arguments.is_empty());
        if !unlisted.is_empty() {
            let names = Vec::from_iter(unlisted.into_iter().map(|name| string(name))).join(", ");
            page.remark(&format!("It was also sent {names}, which its server does not list."));
        }
        let params: Vec<_> = free
            .iter()
            .map(|it| it.0)
            .filter(|name| is_used(name) || self.erased == self.calls)
            .chain(others)
            .collect();
        if !params.is_empty() {
            page.list("params", params.iter().map(|name| (name.as_str(), false)));
        }

        if self.media > 0 {
            page.set("unfiltered", &string("It answers with images, sound or files."));
            page.set("budget", &string("100/day"));
            page.set("max_bytes", &string("4MiB"));
        } else if self.is_prose(fields) {
            write_prose(page);
        } else if fields.is_empty() {
            write_release(page, fields, Answers::Nothing);
        } else if fields.is_one_text() {
            page.list("fields", fields.paths().map(|path| (path, false)));
            page.remark(
                "That is its whole answer. It leaves with whatever personal data is in it.",
            );
        } else {
            fields.write_for_read(page);
            if self.prose > 0 {
                page.remark(&format!(
                    "{} in prose, which `fields` refuses.",
                    count(self.prose, "answer")
                ));
            }
        }
        self.write_scrub(page, self.media > 0 || self.is_prose(fields) || fields.is_one_text());
        if self.most_items > USUAL_MAX_ITEMS {
            page.set("max_items", &(self.most_items * 2).min(1_000_000).to_string());
        }
        let erased = if self.erased > 0 {
            format!(", of which {} erased", self.erased)
        } else {
            String::new()
        };
        page.remark(&format!("From {}{erased}.", count(self.calls, "call")));
    }

    /// What `passes_whole` may hold any kind tomorrow. Named fields get only the kinds that were seen.
    fn write_scrub(&self, page: &mut Page, passes_whole: bool) {
        let seen = || self.identifiers.iter().map(|(kind, count)| (kind.as_str(), count));
        let usual = BUILT_IN.into_iter().filter(|_| passes_whole);
        let others = seen().map(|it| it.0).filter(|kind| !passes_whole || !BUILT_IN.contains(kind));
        let kinds: Vec<_> = usual.chain(others).collect();
        if !kinds.is_empty() {
            write_scrub(page, kinds);
        }
        let seen: Vec<_> = seen().map(|(kind, count)| format!("{kind} ({count})")).collect();
        if !seen.is_empty() {
            page.remark(&format!("Its answers have held: {}.", seen.join(", ")));
        }
    }

    /// A schema of all that was seen. The ledger has no values, so any of them may be a text.
    fn schema(&self) -> Value {
        let mut root = json!({});
        for path in &self.paths {
            let leaf = path.iter().try_fold(&mut root, |node, step| {
                let node = node.as_object_mut()?;
                match step {
                    Step::Each => Some(node.entry("items").or_insert(json!({}))),
                    Step::Key(key) => Some(
                        node.entry("properties")
                            .or_insert(json!({}))
                            .as_object_mut()?
                            .entry(key)
                            .or_insert(json!({})),
                    ),
                    // The keys below here are data, which a policy must not repeat.
                    Step::AnyKey => {
                        node.insert("type".into(), json!("object"));
                        None
                    }
                }
            });
            if let Some(leaf) = leaf.and_then(Value::as_object_mut) {
                leaf.entry("type").or_insert(json!("string"));
            }
        }
        root
    }
}
