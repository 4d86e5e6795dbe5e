//! `params` and `bind`: the arguments that the agent sends, and those that the gateway sets.

use serde_json::{Map, Value};

use crate::policy::{
    Located, Problem, Template, Tenancy, Variable,
    reader::{Field, Read, Table},
    template::Scope,
};

/// Schemas ignore words that they do not know, so a misspelt limit would limit nothing.
const SCHEMA_KEYWORDS: [&str; 38] = [
    "type",
    "enum",
    "const",
    "description",
    "title",
    "default",
    "examples",
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "items",
    "prefixItems",
    "minItems",
    "maxItems",
    "uniqueItems",
    "contains",
    "minContains",
    "maxContains",
    "properties",
    "required",
    "additionalProperties",
    "patternProperties",
    "propertyNames",
    "minProperties",
    "maxProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];

pub(crate) struct Param {
    pub name: String,
    /// Holds beside the source's own schema.
    pub narrower: Map<String, Value>,
    pub required: bool,
}

pub(crate) enum Bound {
    Constant(Value),
    Text(Template),
    List(Vec<Bound>),
    Table(Vec<(String, Bound)>),
}

/// `required` is whether an argument is, unless it says otherwise or has a default.
pub(super) fn read_params(
    tool: &Table<'_>,
    bind: &[Located<(String, Bound)>],
    required: bool,
) -> Read<Vec<Located<Param>>> {
    let params = match tool.get("params").map(Field::table) {
        Some(Ok(table)) => table
            .fields
            .into_iter()
            .map(|field| narrowed(field, required))
            .collect::<Read<Vec<_>>>()?,
        _ => tool.list("params", |field| {
            Ok(field.located(Param { name: field.text()?.into(), narrower: Map::new(), required }))
        })?,
    };
    match params.iter().find(|param| bind.iter().any(|bound| bound.value.0 == param.value.name)) {
        Some(param) => Err(param.problem(
            format!("`{}` is bound, so the agent cannot send it", param.value.name),
            "remove it from `params` or from `bind`",
        )),
        None => Ok(params),
    }
}

pub(super) fn read_bind(bind: &Table<'_>, tenancy: Tenancy) -> Read<Vec<Located<(String, Bound)>>> {
    let read = |field: &Field<'_>| {
        Ok(Located { at: field.key_at, value: (field.key.into(), Bound::read(*field, tenancy)?) })
    };
    bind.fields.iter().map(read).collect()
}

impl Bound {
    fn read(field: Field<'_>, tenancy: Tenancy) -> Read<Self> {
        if field.text().is_ok() {
            Template::read(field, Scope::Bind(tenancy)).map(Self::Text)
        } else if let Ok(items) = field.items() {
            items
                .into_iter()
                .map(|item| Self::read(item, tenancy))
                .collect::<Read<_>>()
                .map(Self::List)
        } else if let Ok(table) = field.table() {
            Ok(Self::Table(
                read_bind(&table, tenancy)?.into_iter().map(|member| member.value).collect(),
            ))
        } else {
            field.json().map(Self::Constant)
        }
    }

    pub fn uses(&self, variable: Variable) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Text(template) => template.uses(variable),
            Self::List(items) => items.iter().any(|item| item.uses(variable)),
            Self::Table(members) => members.iter().any(|(_, member)| member.uses(variable)),
        }
    }
}

fn narrowed(field: Field<'_>, usually_required: bool) -> Read<Located<Param>> {
    let help = format!(
        "write {} = {{}} for any value, or a JSON Schema such as {{ type = \"integer\", maximum = 10 }}",
        field.key
    );
    let table = field.table().map_err(|problem| Problem { help: help.clone(), ..problem })?;
    check_keywords(&table)?;
    let mut narrower = field.json()?.as_object().cloned().unwrap_or_default();
    let required = narrower.get("required").and_then(Value::as_bool);
    if required.is_some() {
        narrower.shift_remove("required");
    }
    let required = required.unwrap_or(usually_required && !narrower.contains_key("default"));
    if let Err(error) = jsonschema::validator_for(&Value::Object(narrower.clone())) {
        return Err(
            field.problem(format!("the schema of `{}` is not valid: {error}", field.key), help)
        );
    }
    Ok(Located { at: field.key_at, value: Param { name: field.key.into(), narrower, required } })
}

fn check_keywords(schema: &Table<'_>) -> Read<()> {
    schema.only(&SCHEMA_KEYWORDS)?;
    for &field in &schema.fields {
        let inner = match field.key {
            "enum" | "const" | "default" | "examples" => Vec::new(),
            "properties" | "patternProperties" => field.table()?.fields,
            _ => field.items().unwrap_or_else(|_| vec![field]),
        };
        inner
            .into_iter()
            .filter_map(|field| field.table().ok())
            .try_for_each(|table| check_keywords(&table))?;
    }
    Ok(())
}
