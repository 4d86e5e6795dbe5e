//! What a tool lets out, and whose data that is.

use exeat_base::text::suggest;

use super::arguments::{Bind, Params, names};
use crate::{
    FieldPath, Problem, Selection, Step, Treatment,
    reader::{Field, Read, Table},
    selection::Purpose,
};

pub(super) const RELEASE_KEYS: [&str; 3] = ["fields", "text", "unfiltered"];

pub enum Release {
    /// `fields = []`: the reply is `{"ok": true}`.
    Nothing,
    Fields(Selection),
    /// The result of an agent's SQL, which the guard has confined to what may leave.
    Rows,
    Text,
    Unfiltered {
        why: String,
        selection: Selection,
    },
}

#[derive(Default)]
pub struct Subjects {
    /// This is false if the policy does not say whose data the tool returns.
    pub declared: bool,
    /// This is false for `subjects = {}`, and where the types are its tables'.
    pub has_types: bool,
    /// A type of subject, and the argument that holds its id.
    pub arguments: Vec<(String, FieldPath)>,
    /// The types of subject that are looked for in the result.
    pub in_result: Vec<String>,
    /// A type of subject, and the place of the column of `path_from` that holds its id.
    pub owners: Vec<(String, usize)>,
}

impl Subjects {
    /// Whether the arguments named nobody of a type that only they could name. A search that is
    /// given no id returns anyone's data.
    pub fn lacks_a_type(&self, named: &[String]) -> bool {
        // Many sources take a blank id for no filter at all.
        let ids = named.iter().map(|it| exeat_ledger::subject::parts(it));
        let is_named = |kind: &str| ids.clone().any(|(its, id)| its == kind && !id.is_empty());
        self.arguments.iter().any(|(kind, _)| !self.in_result.contains(kind) && !is_named(kind))
    }

    /// Whether a source may take this argument for a list, a pattern or a query, with nothing in
    /// its result to say whom it found. It may also be one id, such as `Lee, Ann`, so it is not split.
    pub fn may_hide_people(&self, kind: &str, id: &str) -> bool {
        let has_signs = |text: &str| {
            let text = text.trim();
            let is_like = text.starts_with('%') || text.ends_with('%');
            // Some issuers write one id as `auth0|42`.
            let is_piped = text.contains('|') && !text.contains(char::is_alphabetic);
            text.contains([',', ';', '*', '\n', '\t']) || is_like || is_piped
        };
        !self.in_result.iter().any(|it| it == kind)
            && (id.starts_with(['[', '{'])
                || exeat_base::json::string(id).is_some_and(|text| has_signs(&text)))
    }
}

/// The columns of the operator's statement, if the tool has one.
#[derive(Clone, Copy)]
pub(super) enum Columns<'a> {
    None,
    /// The statement names them, so they leave unless `fields` says otherwise.
    Result(&'a [String]),
    /// They are those of `path_from`, which never leave.
    Lookup(&'a [String]),
}

pub(super) fn read(
    tool: &Table<'_>,
    defaults: &Table<'_>,
    params: &Params,
    bind: &Bind,
    columns: Columns<'_>,
) -> Read<(Release, Subjects)> {
    let (columns, looked_up) = match columns {
        Columns::None => (None, None),
        Columns::Result(columns) => (Some(columns), None),
        Columns::Lookup(columns) => (None, Some(columns)),
    };
    let implied = columns.filter(|_| RELEASE_KEYS.iter().all(|way| tool.get(way).is_none()));
    let way = if implied.is_some() { None } else { Some(way(tool)?) };
    let way_key = way.map_or("fields", |way| way.key);
    let column = |name: &String| {
        let path = FieldPath { text: name.clone(), steps: vec![Step::Key(name.clone())] };
        (path, Purpose::Release(Treatment::Plain))
    };
    let mut named: Vec<_> = implied.into_iter().flatten().map(column).collect();
    let path = |field: Field<'_>| {
        let path = FieldPath::read(field)?;
        match (columns, path.steps.first()) {
            (Some(columns), first) if !matches!(first, Some(Step::Key(name)) if columns.contains(name)) =>
            {
                let help = suggest(&path.text, columns.iter().map(String::as_str));
                Err(field.problem(
                    format!("`{}` is not a column of the statement's result", path.text),
                    help,
                ))
            }
            _ => Ok(path),
        }
    };
    for (key, treatment) in [
        ("fields", Treatment::Plain),
        ("pseudonym", Treatment::Pseudonym),
        ("redact", Treatment::Redact),
    ] {
        named.extend(
            tool.list(key, path)?.into_iter().map(|path| (path, Purpose::Release(treatment))),
        );
    }
    let releases_nothing = named.is_empty();
    let has_paths = way_key == "unfiltered" || (way_key == "fields" && !releases_nothing);
    let no_paths = |field: Field<'_>, help| {
        field.problem(
            format!("`{}` names a field, but this tool's result has no fields", field.key),
            help,
        )
    };
    if way_key != "fields"
        && let Some(field) = tool.get("redact").or(tool.get("pseudonym"))
    {
        let inherited =
            defaults.get(field.key).is_some_and(|default| default.key_at == field.key_at);
        let help = if inherited {
            "move it from `defaults` to the tools that have `fields`"
        } else {
            "remove it, or name what may leave in `fields`"
        };
        return Err(field.key_problem(
            format!("`{}` cannot hide anything in a tool with `{}`", field.key, way_key),
            help,
        ));
    }

    if let Some(field) = tool.get("cursor") {
        let path = FieldPath::read(field)?;
        if !has_paths {
            return Err(no_paths(field, "remove it"));
        } else if !path.steps.iter().all(|step| matches!(step, Step::Key(_))) {
            return Err(
                field.problem("a cursor is one value", "write its path without `[]` or `*`")
            );
        }
        if way_key == "fields" && named.iter().all(|(named, _)| named.steps != path.steps) {
            named.push((path.clone(), Purpose::Release(Treatment::Plain)));
        }
        named.push((path, Purpose::Cursor));
    }

    let mut subjects = Subjects { declared: tool.get("subjects").is_some(), ..Subjects::default() };
    for field in tool.table("subjects")?.fields {
        subjects.has_types = true;
        for item in field.one_or_more() {
            if let Some(name) = item.text()?.strip_prefix("$path_from.") {
                subjects.in_result.push(field.name()?);
                subjects.owners.push((field.name()?, owner_column(item, name, looked_up)?));
                continue;
            }
            match item.text()?.strip_prefix("$args.") {
                Some(text) => {
                    subjects.arguments.push((field.name()?, argument(item, text, params, bind)?))
                }
                None if has_paths => {
                    subjects.in_result.push(field.name()?);
                    named.push((path(item)?, Purpose::Subject(field.name()?)));
                }
                None => return Err(no_paths(item, "name an argument instead: \"$args.id\"")),
            }
        }
    }

    let release = match way_key {
        "text" => Release::Text,
        "unfiltered" => Release::Unfiltered {
            why: way.map(Field::prose).transpose()?.unwrap_or_default(),
            selection: Selection::new(named, true),
        },
        _ if releases_nothing => Release::Nothing,
        _ => Release::Fields(Selection::new(named, false)),
    };
    Ok((release, subjects))
}

/// The one key that says how the tool releases.
fn way<'a>(tool: &Table<'a>) -> Read<Field<'a>> {
    let help = "add fields = [\"path\", …], fields = [] for nothing, or text = true for prose about no one";
    let missing = || Problem::new(tool.at, "this tool does not say what may leave", help);
    tool.at_most_one(RELEASE_KEYS, "text")?.ok_or_else(missing)
}

fn owner_column(field: Field<'_>, name: &str, columns: Option<&[String]>) -> Read<usize> {
    let help = "add one to a file's tool, or name an argument: \"$args.id\"";
    let columns = columns.ok_or_else(|| field.problem("this tool has no `path_from`", help))?;
    columns.iter().position(|column| column == name).ok_or_else(|| {
        let help = suggest(name, columns.iter().map(String::as_str));
        field.problem(format!("`{name}` is not a column that `path_from` selects"), help)
    })
}

fn argument(field: Field<'_>, text: &str, params: &Params, bind: &Bind) -> Read<FieldPath> {
    let path = FieldPath::read_from(field, text)?;

    match path.steps.first() {
        Some(Step::Key(name)) if names(params, bind).any(|known| known == name) => Ok(path),
        _ => Err(field.problem(
            format!("`{text}` is not in this tool's `params` or `bind`"),
            suggest(text, names(params, bind)),
        )),
    }
}
