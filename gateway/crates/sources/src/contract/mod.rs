//! A policy's tool, fitted to what its source offers: the schema that agents see and are held to.

mod dialect;
mod narrow;
mod offered;
mod passwords;
mod strict;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use exeat_base::{json::string, schema::pointer, text::suggest};
use exeat_core::{ArgumentCheck, ListedTool};
use exeat_ledger::Hash;
use exeat_policy::{Param, Problem, Tool, guessing::Hints};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

pub(crate) use self::passwords::declared_password_names;
use self::{
    dialect::modernized, narrow::narrowed, offered::Offered, passwords::password_names,
    strict::spell_out,
};

/// Asks a client to repeat an argument in a header. The gateway does that for its source.
const HEADER_KEYWORD: &str = "x-mcp-header";

const CONDITIONS: [&str; 8] =
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentRequired"];

/// A tool as its source lists it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemoteTool {
    pub name: String,
    pub description: Option<String>,
    input_schema: Value,
    /// These are not pinned. They count only when a tool is drafted, or accepted for observation.
    #[serde(skip)]
    pub hints: Hints,
}

pub struct Contract {
    pub description: Option<String>,
    pub schema: Arc<ArgumentSchema>,
    /// The tool as it is listed, without TOON and with it. Each is written when it is first needed.
    pub listed: [OnceLock<ListedTool>; 2],
}

/// What a tool takes. Tools that differ only in their descriptions share one.
pub struct ArgumentSchema {
    /// A path of keys into the arguments, and the header that repeats the value there.
    pub headers: Vec<(Vec<String>, String)>,
    pub check: ArgumentCheck,
}

impl RemoteTool {
    /// Reads one item of a tool list. A part that cannot be read is left out, and the tool is kept.
    pub(crate) fn read(listed: &RawValue) -> Option<Self> {
        let parts: BTreeMap<String, &RawValue> = serde_json::from_str(listed.get()).ok()?;
        let text = |key| parts.get(key).and_then(|it| string(it.get())).map(String::from);
        let schema = parts.get("inputSchema").and_then(|it| serde_json::from_str(it.get()).ok());
        let annotations =
            parts.get("annotations").and_then(|it| serde_json::from_str(it.get()).ok());
        let hint = |key| annotations.as_ref().and_then(|all: &Value| all.get(key)?.as_bool());
        Some(Self {
            hints: Hints { read_only: hint("readOnlyHint"), destructive: hint("destructiveHint") },
            name: text("name")?,
            description: text("description"),
            input_schema: schema.unwrap_or_default(),
        })
    }

    /// The names of the arguments that its schema declares.
    pub fn argument_names(&self) -> Vec<String> {
        Offered::of(&modernized(&self.input_schema)).properties.into_iter().map(|it| it.0).collect()
    }

    /// The hash of all of it, and that of its schema alone.
    pub fn hashes(&self) -> (Hash, Hash) {
        let schema = Hash::of(self.input_schema.to_string());
        (
            Hash::of(
                json!([self.name, self.description, schema, self.hints.read_only]).to_string(),
            ),
            schema,
        )
    }

    /// The names, at any depth, that its schema marks as passwords.
    pub fn password_names(&self) -> Vec<String> {
        password_names(&self.input_schema)
    }

    /// For a source that has no tools of its own: it takes what the policy says that it does.
    pub fn declared(tool: &Tool) -> BTreeMap<String, Self> {
        let names = tool
            .params
            .iter()
            .map(|param| &param.value.name)
            .chain(tool.bind.iter().map(|bound| &bound.value.0));
        let properties: Map<_, _> = names.map(|name| (name.clone(), json!({}))).collect();
        let name = tool.remote.value.clone();
        [(
            name.clone(),
            Self {
                name,
                description: None,
                hints: Hints::default(),
                input_schema: json!({ "properties": properties }),
            },
        )]
        .into()
    }
}

impl Contract {
    pub fn new(tool: &Tool, offered: &BTreeMap<String, RemoteTool>) -> Result<Self, Problem> {
        let schema = ArgumentSchema::new(tool, offered)?;
        Ok(Self::with_schema(tool, offered.get(&tool.remote.value), schema.into()))
    }

    pub fn with_schema(
        tool: &Tool,
        remote: Option<&RemoteTool>,
        schema: Arc<ArgumentSchema>,
    ) -> Self {
        Self {
            description: tool.description.clone().or_else(|| remote?.description.clone()),
            schema,
            listed: Default::default(),
        }
    }
}

impl ArgumentSchema {
    pub fn new(tool: &Tool, offered: &BTreeMap<String, RemoteTool>) -> Result<Self, Problem> {
        let (source, name) = (&tool.source.name, &tool.remote.value);
        let remote = offered.get(name).ok_or_else(|| {
            tool.remote.problem(
                format!("source `{source}` has no tool `{name}`"),
                suggest(name, offered.keys().map(String::as_str)),
            )
        })?;
        tool.secret_params.mark(remote.password_names());
        let root = &modernized(&remote.input_schema);
        let Offered { mut properties, required, others } = Offered::of(root);
        let is_plain = root.get("properties").and_then(Value::as_object).map(Map::len)
            == Some(properties.len());

        let params = tool.params.iter().map(|param| (param.at, &param.value.name));
        let named: Vec<_> =
            params.chain(tool.bind.iter().map(|bound| (bound.at, &bound.value.0))).collect();
        for ((_, name), schema) in named.iter().zip(others.iter().cycle()) {
            properties.entry(*name).or_insert_with(|| schema.clone());
        }
        if let Some((at, argument)) =
            named.iter().find(|(_, argument)| !properties.contains_key(*argument))
        {
            let help = suggest(argument, properties.keys().map(String::as_str));
            return Err(Problem::new(
                *at,
                format!("`{name}` at source `{source}` has no argument `{argument}`"),
                help,
            ));
        } else if let Some(argument) =
            required.iter().find(|required| named.iter().all(|(_, name)| name != required))
        {
            return Err(tool.remote.problem(
                format!("`{name}` at source `{source}` requires the argument `{argument}`"),
                "add it to `params` or to `bind`",
            ));
        }
        let (mut shown, mut enforced, mut needed) = (Map::new(), Map::new(), Vec::new());
        for param in tool.params.iter().map(|param| &param.value) {
            let theirs = properties.get(&param.name).cloned().unwrap_or_default();
            let ours = Value::Object(param.narrower.clone());
            let mut both = narrowed(&theirs, &ours, root);
            if let Some(both) = both.as_object_mut().filter(|_| param.listed != param.name) {
                both.entry("description").or_insert(json!(param.name));
            }
            shown.insert(param.listed.clone(), both);
            enforced.insert(param.listed.clone(), json!({ "allOf": [theirs, ours] }));
            needed.extend(
                (param.required || required.contains(&param.name)).then_some(&param.listed),
            );
        }
        // Conditions across arguments could name those that the agent is not shown.
        let shows_all = is_plain && properties.keys().all(|name| shown.contains_key(name));
        let kept = CONDITIONS.into_iter().filter(|_| shows_all).chain(["$schema"]);
        let kept: Map<_, _> =
            kept.filter_map(|key| Some((key.into(), root.get(key)?.clone()))).collect();
        let others = others.filter(|_| tool.takes_unlisted);
        let others = others.unwrap_or(false.into());
        let schema = |properties| {
            let mut schema = json!({ "type": "object", "properties": properties, "required": needed, "additionalProperties": others });
            schema.as_object_mut().into_iter().for_each(|schema| schema.extend(kept.clone()));
            add_definitions(&mut schema, root);
            keep_inner_names(&mut schema, tool);
            schema
        };
        let mut shown = schema(shown);
        visit_objects(&mut shown, &mut |schema| drop(schema.shift_remove(HEADER_KEYWORD)));
        spell_out(&mut shown);
        let check = ArgumentCheck::new(tool, &schema(enforced), shown, root, &properties)?;
        Ok(Self { headers: headers(&json!({ "properties": properties }), &[]), check })
    }
}

/// Copies into `$defs` the definitions in `root` that `schema` refers to, and no others: the rest
/// describe arguments that the agent is not shown.
fn add_definitions(schema: &mut Value, root: &Value) {
    // The whole of the source's schema has the bound arguments too, and ours does not.
    let is_whole = |target: &Value| {
        let whole = root.get("$ref").or(root.pointer("/allOf/0/$ref"));
        whole == Some(target) && root.get("properties").is_none()
    };
    let collect = |schema: &mut Value, names: &mut indexmap::IndexSet<String>| {
        visit_objects(schema, &mut |object| match object.get_mut("$ref") {
            Some(target) if is_whole(target) => *target = "#".into(),
            Some(target) => names
                .extend(pointer(target).and_then(|at| Some(at.strip_prefix("/$defs/")?.into()))),
            None => {}
        });
    };
    let (mut names, mut definitions) = (indexmap::IndexSet::new(), Map::new());
    collect(schema, &mut names);
    while let Some(name) = names.get_index(definitions.len()).cloned() {
        let mut definition = root.pointer(&format!("/$defs/{name}")).cloned().unwrap_or(json!({}));
        collect(&mut definition, &mut names);
        definitions.insert(name, definition);
    }
    if let Some(schema) = schema.as_object_mut().filter(|_| !definitions.is_empty()) {
        schema.insert("$defs".into(), definitions.into());
    }
}

/// Only the outermost arguments have aliases, so a schema that holds itself needs a second copy.
fn keep_inner_names(schema: &mut Value, tool: &Tool) {
    let params = || tool.params.iter().map(|param| &param.value);
    let (has_aliases, mut holds_itself) = (params().any(|it| it.listed != it.name), false);
    visit_objects(schema, &mut |object| {
        if let Some(target) = object.get_mut("$ref").filter(|it| has_aliases && *it == "#") {
            (*target, holds_itself) = ("#/$defs/d.inner".into(), true);
        }
    });
    let Some(schema) = schema.as_object_mut().filter(|_| holds_itself) else { return };
    let required = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    let required = params().filter(|it| required.contains(&json!(it.listed))).map(|it| &it.name);
    let own =
        |it: &Param| Some((it.name.clone(), schema.get("properties")?.get(&it.listed)?.clone()));
    let inner = json!({
        "type": "object",
        "properties": Map::from_iter(params().filter_map(own)),
        "required": Vec::from_iter(required),
        "additionalProperties": schema.get("additionalProperties"),
    });
    if let Value::Object(definitions) = schema.entry("$defs").or_insert(json!({})) {
        definitions.insert("d.inner".into(), inner);
    }
}

fn visit_objects(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit_objects(item, visit)),
        Value::Object(object) => {
            visit(object);
            object.values_mut().for_each(|member| visit_objects(member, visit));
        }
        _ => {}
    }
}

fn headers(schema: &Value, path: &[String]) -> Vec<(Vec<String>, String)> {
    let own = schema
        .get(HEADER_KEYWORD)
        .and_then(Value::as_str)
        .map(|name| (path.to_vec(), format!("mcp-param-{name}")));
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    properties
        .flat_map(|(key, property)| headers(property, &[path, std::slice::from_ref(key)].concat()))
        .chain(own)
        .collect()
}
