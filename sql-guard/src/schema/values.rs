//! SQL for what an agent sees in place of a stored value. It is applied inside the table's
//! stand-in, so that no condition of the agent's can probe what it hides.

use crate::{
    Dialect, REDACTED, SQLITE_PSEUDONYM_FUNCTION, Treatment,
    catalog::{Class, Column},
};

/// The line feed ends a comment that the operator's SQL may end in.
pub(super) fn parenthesised(sql: &str) -> String {
    format!("({sql}{})", if sql.contains(['-', '#', '/']) { "\n" } else { "" })
}

pub(super) fn redacted(dialect: Dialect) -> String {
    dialect.string(REDACTED) + if dialect == Dialect::Postgres { "::text" } else { "" }
}

/// The first half of the HMAC-SHA256 of `text`. The key is bound: as the first parameter in
/// SQLite, and elsewhere as HMAC's inner and outer padded keys.
pub(super) fn pseudonym(dialect: Dialect, text: &str) -> String {
    match dialect {
        Dialect::Sqlite => format!("{SQLITE_PSEUDONYM_FUNCTION}(?1, {text})"),
        Dialect::Postgres => {
            format!(
                "('psn_' || left(encode(sha256($2::bytea || sha256($1::bytea || convert_to({text}, 'UTF8'))), 'hex'), 32))"
            )
        }
        Dialect::Clickhouse => format!(
            "concat('psn_', lower(hex(substring(SHA256(concat(unhex({{p2:String}}), SHA256(concat(unhex({{p1:String}}), {text})))), 1, 16))))"
        ),
    }
}

/// The column, or the scalar under `keys` in it, as text.
pub(super) fn as_text(dialect: Dialect, stored: &str, column: &Column, keys: &[String]) -> String {
    match (dialect, keys) {
        (Dialect::Sqlite, []) => format!("CAST({stored} AS TEXT)"),
        (Dialect::Postgres, []) => format!("{stored}::text"),
        (Dialect::Clickhouse, []) => format!("toString({stored})"),
        _ => Json::new(dialect, stored, column).text(keys),
    }
}

/// A JSON object of these keys alone. Each holds a scalar or a list of scalars, or else null.
pub(super) fn object(
    dialect: Dialect,
    stored: &str,
    column: &Column,
    keys: &[(&[String], Treatment)],
) -> String {
    let object = Json::new(dialect, stored, column).object(keys, 0);
    format!("CASE WHEN {stored} IS NOT NULL THEN {object} END")
}

/// A column, read as JSON.
struct Json {
    dialect: Dialect,
    sql: String,
}

impl Json {
    fn new(dialect: Dialect, stored: &str, column: &Column) -> Self {
        let sql = match (dialect, column.class) {
            // 5 takes JSON as text and as a JSONB blob.
            (Dialect::Sqlite, _) => format!("CASE WHEN json_valid({stored}, 5) THEN {stored} END"),
            (Dialect::Postgres, Class::Bag) => format!("to_jsonb({stored})"),
            (Dialect::Postgres, _) => format!("nullif({stored}::text, '')::jsonb"),
            (Dialect::Clickhouse, Class::Bag) => format!("ifNull(toJSONString({stored}), '')"),
            (Dialect::Clickhouse, _) => format!("ifNull(toString({stored}), '')"),
        };
        Self { dialect, sql }
    }

    /// `keys` all have the same first `depth` steps.
    fn object(&self, keys: &[(&[String], Treatment)], depth: usize) -> String {
        let (dialect, mut members) = (self.dialect, Vec::new());
        for (place, (path, treatment)) in keys.iter().enumerate() {
            let same = |other: &&(&[String], Treatment)| other.0.get(depth) == path.get(depth);
            let Some(key) =
                path.get(depth).filter(|_| !keys.iter().take(place).any(|other| same(&other)))
            else {
                continue;
            };
            let value = match treatment {
                _ if path.len() > depth + 1 => {
                    self.object(&keys.iter().filter(same).copied().collect::<Vec<_>>(), depth + 1)
                }
                Treatment::Plain => self.scalars(path),
                Treatment::Redact => self.quoted(&redacted(dialect)),
                Treatment::Pseudonym => self.quoted(&pseudonym(dialect, &self.text(path))),
            };
            let key = dialect.string(key);
            members.push(if dialect == Dialect::Clickhouse {
                format!("toJSONString({key}), ':', {value}")
            } else {
                format!("{key}, {value}")
            });
        }
        match dialect {
            Dialect::Sqlite => format!("json_object({})", members.join(", ")),
            Dialect::Postgres => format!("jsonb_build_object({})", members.join(", ")),
            Dialect::Clickhouse => format!("concat('{{', {}, '}}')", members.join(", ',', ")),
        }
    }

    /// ClickHouse's object is put together as text.
    fn quoted(&self, text: &str) -> String {
        if self.dialect == Dialect::Clickhouse {
            format!("ifNull(toJSONString({text}), 'null')")
        } else {
            text.into()
        }
    }

    fn scalars(&self, keys: &[String]) -> String {
        let (json, path) = (&self.sql, self.path(keys));
        match self.dialect {
            Dialect::Sqlite => format!(
                "json(CASE WHEN json_type({json}, {path}) <> 'object' AND NOT EXISTS \
                 (SELECT 1 FROM json_each({json} -> {path}) AS `item#` WHERE `item#`.type IN ('object', 'array')) \
                 THEN {json} -> {path} END)"
            ),
            Dialect::Postgres => format!(
                "CASE jsonb_typeof({json} #> {path}) WHEN 'object' THEN NULL WHEN 'array' THEN CASE WHEN NOT \
                 jsonb_path_exists({json} #> {path}, 'strict $[*] ? (@.type() == \"object\" || @.type() == \"array\")') \
                 THEN {json} #> {path} END ELSE {json} #> {path} END"
            ),
            Dialect::Clickhouse => format!(
                "if(NOT JSONHas({json}, {path}) OR JSONType({json}, {path}) = 'Object' OR hasAny(arrayMap(`item#` -> \
                 left(`item#`, 1), JSONExtractArrayRaw({json}, {path})), ['{{', '[']), 'null', JSONExtractRaw({json}, {path}))"
            ),
        }
    }

    fn text(&self, keys: &[String]) -> String {
        let (json, path) = (&self.sql, self.path(keys));
        match self.dialect {
            Dialect::Sqlite => format!("CAST({json} ->> {path} AS TEXT)"),
            Dialect::Postgres => format!("({json} #>> {path})"),
            Dialect::Clickhouse => format!(
                "multiIf(JSONType({json}, {path}) = 'String', JSONExtractString({json}, {path}), \
                 JSONType({json}, {path}) = 'Null', NULL, JSONExtractRaw({json}, {path}))"
            ),
        }
    }

    fn path(&self, keys: &[String]) -> String {
        let strings =
            || keys.iter().map(|key| self.dialect.string(key)).collect::<Vec<_>>().join(", ");
        match self.dialect {
            Dialect::Sqlite => self
                .dialect
                .string(&keys.iter().fold("$".to_owned(), |path, key| format!("{path}.\"{key}\""))),
            Dialect::Postgres => format!("ARRAY[{}]", strings()),
            Dialect::Clickhouse => strings(),
        }
    }
}
