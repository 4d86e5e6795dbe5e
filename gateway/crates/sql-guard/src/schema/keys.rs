//! SQL that reads one named key of a JSON column, and gives what the same key of the rebuilt column
//! would. That saves rebuilding the whole value for each row.

use super::json::{self, Node};
use crate::{
    Dialect, Treatment,
    catalog::{Class, Column},
};

/// The value under a key, as JSON and as text.
pub(super) struct Key {
    pub json: String,
    pub text: String,
    /// Reading it cannot fail.
    pub plain: bool,
}

/// `node` is what the policy names under `path`.
pub(super) fn read(
    dialect: Dialect,
    stored: &str,
    column: &Column,
    path: &[String],
    node: &Node<'_>,
) -> Option<Key> {
    let is_itself = node.scalar == Some(Treatment::Plain);
    let rebuilt = |value: &str| {
        format!("CASE WHEN {value} IS NOT NULL THEN {} END", json::value(dialect, node, value))
    };
    match dialect {
        Dialect::Postgres => {
            let (last, before) = path.split_last()?;
            let document = json::document(dialect, stored, column);
            let step = |value, key: &String| format!("({value} -> {})", dialect.string(key));
            let object = before.iter().fold(document, step);
            let value = step(object.clone(), last);
            let json = rebuilt(&value);
            let mut text = format!("({json} #>> '{{}}')");
            if is_itself {
                text = format!(
                    "CASE WHEN jsonb_typeof({value}) IN ('object', 'array') THEN {text} ELSE {object} ->> {} END",
                    dialect.string(last)
                );
            }
            Some(Key { json, text, plain: column.is_jsonb() })
        }
        Dialect::Sqlite => {
            let path: String = path.iter().map(|key| format!(".\"{key}\"")).collect();
            let path = dialect.string(&format!("${path}"));
            let value = format!("({stored} -> {path})");
            let mut json = format!("json({})", rebuilt(&value));
            let mut text = format!("{json} ->> '$'");
            if is_itself {
                let has_members = format!("json_type({stored}, {path}) IN ('object', 'array')");
                text = format!("CASE WHEN {has_members} THEN {text} ELSE {stored} ->> {path} END");
                json = format!("CASE WHEN {has_members} THEN {json} ELSE {value} END");
            }
            // The flag 9 accepts JSON as text, and as a JSONB blob that is sound throughout.
            let is_readable = json::is_readable_in_sqlite(stored, 9);
            let if_valid = |sql| format!("CASE WHEN {is_readable} THEN {sql} END");
            Some(Key { json: if_valid(json), text: if_valid(text), plain: true })
        }
        Dialect::Mysql => {
            let path: String =
                path.iter().map(|key| format!(".{}", json::json_string(key))).collect();
            let (document, path) =
                (json::document(dialect, stored, column), dialect.string(&format!("${path}")));
            let value = format!("JSON_EXTRACT({document}, {path})");
            let mut json = format!("JSON_EXTRACT({}, '$')", rebuilt(&value));
            let mut text = format!("JSON_UNQUOTE({json})");
            if is_itself {
                let has_members = format!("JSON_TYPE({value}) IN ('OBJECT', 'ARRAY')");
                text = format!("IF({has_members}, {text}, JSON_UNQUOTE({value}))");
                json = format!("IF({has_members}, {json}, {value})");
            }
            // Even asking whether a text is JSON fails if it is nested too deeply.
            Some(Key { json, text, plain: column.class == Class::Document })
        }
        // It works on whole columns, and a key's own column would save nothing.
        Dialect::Clickhouse => None,
    }
}
