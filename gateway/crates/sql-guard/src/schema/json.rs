//! SQL that rebuilds a JSON column from the keys that the policy names.
//!
//! The result keeps the stored value's form. A key that is absent stays absent, a null stays null,
//! and keys and items keep their order. A value of another form than the policy names, such as an
//! object where a scalar is expected, becomes [`WITHHELD`].

use super::{
    jsonb,
    values::{as_text, pseudonym},
};
use crate::{
    Dialect, REDACTED, Step, Treatment, WITHHELD,
    catalog::{Class, Column},
};

/// The named paths below one value.
#[derive(Default)]
pub(super) struct Node<'p> {
    /// What becomes of a scalar here.
    pub scalar: Option<Treatment>,
    pub keys: Vec<(&'p str, Node<'p>)>,
    item: Option<Box<Node<'p>>>,
}

/// Writes the column with only these paths in it, as `jsonb` in PostgreSQL, as JSON in MySQL, and
/// elsewhere as text.
pub(super) fn rebuilt(
    dialect: Dialect,
    stored: &str,
    column: &Column,
    paths: &[(&[Step], Treatment)],
) -> String {
    let value = value(dialect, &Node::of(paths), &document(dialect, stored, column));
    match dialect {
        Dialect::Sqlite => format!("CASE WHEN {stored} IS NOT NULL THEN json({value}) END"),
        Dialect::Mysql => format!("JSON_EXTRACT(IF({stored} IS NULL, NULL, {value}), '$')"),
        // ClickHouse's functions that give a list may not take a type that can be NULL.
        Dialect::Clickhouse if !column.is_nullable_in_clickhouse() => value,
        Dialect::Postgres | Dialect::Clickhouse => {
            format!("CASE WHEN {stored} IS NOT NULL THEN {value} END")
        }
    }
}

/// Writes the stored value as JSON.
pub(super) fn document(dialect: Dialect, stored: &str, column: &Column) -> String {
    Writer { dialect, depth: 0 }.document(stored, column)
}

/// Writes the JSON value with only the node's paths in it.
pub(super) fn value(dialect: Dialect, node: &Node<'_>, json: &str) -> String {
    Writer { dialect, depth: 0 }.value(node, json)
}

impl<'p> Node<'p> {
    pub fn of(paths: &[(&'p [Step], Treatment)]) -> Self {
        let mut root = Self::default();
        paths.iter().for_each(|(steps, treatment)| root.add(steps, *treatment));
        root
    }

    fn add(&mut self, steps: &'p [Step], treatment: Treatment) {
        let mut node = self;
        for step in steps {
            node = match step {
                Step::Each => node.item.get_or_insert_default(),
                Step::Key(key) => {
                    let place = node.keys.iter().position(|(known, _)| known == key);
                    let place = place.unwrap_or_else(|| {
                        node.keys.push((key, Node::default()));
                        node.keys.len() - 1
                    });
                    let Some((_, child)) = node.keys.get_mut(place) else { return };
                    child
                }
            };
        }
        node.scalar = Some(treatment);
        // A path names a scalar, or a list of scalars.
        if steps.last() != Some(&Step::Each) {
            node.item.get_or_insert_default().scalar = Some(treatment);
        }
    }
}

/// Each `json` here is SQL for one JSON value, and so is each result.
#[derive(Clone, Copy)]
struct Writer {
    dialect: Dialect,
    /// Gives each loop over members or items a name of its own.
    depth: usize,
}

impl Writer {
    /// Many tables use an empty text to say that there are no keys.
    fn document(self, stored: &str, column: &Column) -> String {
        let withheld = self.constant(WITHHELD);
        match (self.dialect, column.class == Class::Document || column.is_array(self.dialect)) {
            // The flag 5 accepts JSON both as text and as a JSONB blob.
            (Dialect::Sqlite, _) => format!(
                "CASE WHEN {} THEN {stored} WHEN {stored} = '' THEN '{{}}' ELSE {withheld} END",
                is_readable_in_sqlite(stored, 5)
            ),
            (Dialect::Mysql, true) => stored.into(),
            (Dialect::Mysql, false) => {
                let text = as_text(self.dialect, stored);
                format!(
                    "CASE WHEN JSON_VALID({text}) THEN {text} WHEN {text} = '' THEN '{{}}' ELSE {withheld} END"
                )
            }
            (Dialect::Postgres, _) if column.is_jsonb() => stored.into(),
            (Dialect::Postgres, true) => {
                jsonb::parsed(&format!("to_json({stored})::text"), column.json_test)
            }
            (Dialect::Postgres, false) => {
                let text = format!("coalesce(nullif({stored}::text, ''), '{{}}')");
                jsonb::parsed(&text, column.json_test)
            }
            (Dialect::Clickhouse, true) => format!("ifNull(toJSONString({stored}), 'null')"),
            (Dialect::Clickhouse, false) => {
                let text = format!("ifNull(toString({stored}), '')");
                format!("multiIf(isValidJSON({text}), {text}, {text} = '', '{{}}', {withheld})")
            }
        }
    }

    fn value(self, node: &Node<'_>, json: &str) -> String {
        let withheld = || self.constant(WITHHELD);
        let scalar = match node.scalar {
            Some(Treatment::Redact) => return self.constant(REDACTED),
            Some(Treatment::Pseudonym) => self.pseudonym(json),
            Some(Treatment::Plain) => match self.dialect {
                // The other alternatives are texts, so this must be one too.
                Dialect::Mysql => format!("CONCAT({json})"),
                Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => json.into(),
            },
            None => withheld(),
        };
        let inner = Self { depth: self.depth + 1, ..self };
        let object = if node.keys.is_empty() { withheld() } else { inner.object(node, json) };
        let list = node.item.as_ref().map_or_else(withheld, |item| inner.list(item, json));
        let type_of = match self.dialect {
            Dialect::Sqlite => "json_type",
            Dialect::Postgres => "jsonb_typeof",
            Dialect::Mysql => {
                return format!(
                    "CASE JSON_TYPE({json}) WHEN 'OBJECT' THEN {object} WHEN 'ARRAY' THEN {list} WHEN 'NULL' THEN 'null' ELSE {scalar} END"
                );
            }
            Dialect::Clickhouse => {
                let is = format!("JSONType({json}) =");
                return format!(
                    "multiIf({is} 'Object', {object}, {is} 'Array', {list}, {is} 'Null', 'null', {scalar})"
                );
            }
        };
        format!(
            "CASE {type_of}({json}) WHEN 'object' THEN {object} WHEN 'array' THEN {list} WHEN 'null' THEN 'null' ELSE {scalar} END"
        )
    }

    fn object(self, node: &Node<'_>, json: &str) -> String {
        let (dialect, member) = (self.dialect, self.loop_name());
        let keys: Vec<_> = node.keys.iter().map(|(key, _)| dialect.string(key)).collect();
        let cases = node.keys.iter().zip(&keys).map(|((key, child), literal)| {
            let value = match dialect {
                Dialect::Mysql => format!(
                    "JSON_EXTRACT({json}, {})",
                    dialect.string(&format!("$.{}", json_string(key)))
                ),
                // The value is read by its path, since `json_each` would lose a number's digits.
                Dialect::Sqlite => {
                    format!("({json} -> {})", dialect.string(&format!("$.\"{key}\"")))
                }
                Dialect::Postgres => format!("{member}.value"),
                Dialect::Clickhouse => format!("tupleElement({member}, 2)"),
            };
            let (stored, value) = (&value, self.value(child, &value));
            match dialect {
                Dialect::Mysql => {
                    let name = dialect.string(&format!("{}:", json_string(key)));
                    format!(", IF({stored} IS NULL, NULL, CONCAT({name}, {value}))")
                }
                Dialect::Sqlite | Dialect::Postgres => format!("WHEN {literal} THEN {value}"),
                Dialect::Clickhouse => format!("tupleElement({member}, 1) = {literal}, {value},"),
            }
        });
        let (cases, keys) = (cases.collect::<Vec<_>>().join(" "), keys.join(", "));
        match dialect {
            Dialect::Mysql => format!("CONCAT('{{', CONCAT_WS(','{cases}), '}}')"),
            // To SQLite, a key that is repeated has its first value.
            Dialect::Sqlite => format!(
                "(SELECT json_group_object({member}.key, json(CASE {member}.key {cases} END)) \
                 FROM (SELECT DISTINCT {member}.key FROM json_each({json}) AS {member} WHERE {member}.key IN ({keys})) AS {member})"
            ),
            Dialect::Postgres => format!(
                "(SELECT coalesce(jsonb_object_agg({member}.key, CASE {member}.key {cases} END), '{{}}') \
                 FROM jsonb_each({json}) AS {member} WHERE {member}.key IN ({keys}))"
            ),
            Dialect::Clickhouse => format!(
                "concat('{{', arrayStringConcat(arrayMap({member} -> \
                 concat(toJSONString(tupleElement({member}, 1)), ':', multiIf({cases} 'null')), \
                 arrayFilter({member} -> has([{keys}], tupleElement({member}, 1)), JSONExtractKeysAndValuesRaw({json}))), ','), '}}')"
            ),
        }
    }

    fn list(self, node: &Node<'_>, json: &str) -> String {
        let item = self.loop_name();
        match self.dialect {
            // Without its WHERE, some releases of MariaDB give the first row's list for every row.
            Dialect::Mysql => format!(
                "(SELECT CONCAT('[', COALESCE(GROUP_CONCAT({} ORDER BY {item}.place), ''), ']') \
                 FROM JSON_TABLE({json}, '$[*]' COLUMNS (place FOR ORDINALITY, value JSON PATH '$')) AS {item} WHERE {json} IS NOT NULL)",
                self.value(node, &format!("COALESCE({item}.value, JSON_EXTRACT('null', '$'))"))
            ),
            Dialect::Sqlite => {
                let value = format!(
                    "CASE WHEN {item}.type IN ('object', 'array') THEN {item}.value \
                     WHEN {item}.type IN ('true', 'false', 'null') THEN {item}.type \
                     WHEN typeof({item}.atom) = 'real' THEN {json} -> {item}.key ELSE json_quote({item}.atom) END"
                );
                let items = format!("FROM json_each({json}) AS {item}");
                let rebuilt = format!(
                    "(SELECT json_group_array(json({})) {items})",
                    self.value(node, &value)
                );
                if node.scalar != Some(Treatment::Plain) {
                    return rebuilt;
                }
                // Looking up each number by its place would be slow in a long list of them.
                format!(
                    "CASE WHEN EXISTS (SELECT 1 {items} WHERE {item}.type IN ('object', 'array')) THEN {rebuilt} ELSE {json} END"
                )
            }
            Dialect::Postgres => format!(
                "(SELECT coalesce(jsonb_agg({} ORDER BY {item}.ordinality), '[]') \
                 FROM jsonb_array_elements({json}) WITH ORDINALITY AS {item})",
                self.value(node, &format!("{item}.value"))
            ),
            Dialect::Clickhouse => format!(
                "concat('[', arrayStringConcat(arrayMap({item} -> {}, JSONExtractArrayRaw({json})), ','), ']')",
                self.value(node, &item)
            ),
        }
    }

    fn pseudonym(self, json: &str) -> String {
        let of = |text: String| pseudonym(self.dialect, &text);
        match self.dialect {
            Dialect::Sqlite => {
                format!("json_quote({})", of(format!("CAST({json} ->> '$' AS TEXT)")))
            }
            Dialect::Mysql => format!("JSON_QUOTE({})", of(format!("JSON_UNQUOTE({json})"))),
            Dialect::Postgres => format!("to_jsonb({})", of(format!("({json} #>> '{{}}')"))),
            Dialect::Clickhouse => format!(
                "toJSONString({})",
                of(format!("if(JSONType({json}) = 'String', JSONExtractString({json}), {json})"))
            ),
        }
    }

    /// Writes a JSON string of ours.
    fn constant(self, text: &str) -> String {
        self.dialect.string(&format!("\"{text}\"")) + self.dialect.json_cast()
    }

    fn loop_name(self) -> String {
        self.dialect.quote(&format!("item#{}", self.depth))
    }
}

/// A path in SQLite also finds a longer key that goes on after a NUL, which the policy does not name.
pub(super) fn is_readable_in_sqlite(stored: &str, flags: u8) -> String {
    format!(
        "CASE WHEN NOT json_valid({stored}, {flags}) THEN 0 \
         WHEN typeof({stored}) = 'blob' OR instr({stored}, '\\u0000') \
         THEN NOT EXISTS (SELECT 1 FROM json_tree({stored}) AS \"node#\" WHERE instr(\"node#\".key, char(0))) \
         ELSE {stored} IS NOT NULL END"
    )
}

pub(super) fn json_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
