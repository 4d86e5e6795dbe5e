//! SQL for what an agent sees in place of a stored value. It is applied inside the table's
//! stand-in, so that no condition of the agent's can probe what it hides.

use super::mysql;
use crate::{Dialect, REDACTED, SQLITE_PSEUDONYM_FUNCTION, catalog::Column};

/// The line feed ends a comment that the operator's SQL may end in.
pub(super) fn parenthesised(sql: &str) -> String {
    format!("({sql}{})", if sql.contains(['-', '#', '/']) { "\n" } else { "" })
}

pub(super) fn redacted(dialect: Dialect) -> String {
    dialect.string(REDACTED) + dialect.text_cast()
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
        // A place has no number here, so the two keys are bound anew for each pseudonym.
        Dialect::Mysql => format!(
            "CONCAT('psn_', LEFT(SHA2(CONCAT(UNHEX(?), UNHEX(SHA2(CONCAT(UNHEX(?), CAST({text} AS BINARY)), 256))), 256), 32))"
        ),
        Dialect::Clickhouse => format!(
            "concat('psn_', lower(hex(substring(SHA256(concat(unhex({{p2:String}}), SHA256(concat(unhex({{p1:String}}), {text})))), 1, 16))))"
        ),
    }
}

/// The text of a stored value, from which its pseudonym is made and by which it names a subject.
pub(super) fn column_text(dialect: Dialect, stored: &str, column: &Column) -> String {
    match dialect {
        Dialect::Mysql if column.is_bytes_in_mysql() => mysql::bytes_as_text(stored, column),
        Dialect::Mysql if column.type_name.contains("zerofill") => {
            as_text(dialect, &format!("{stored} + 0"))
        }
        // Any column may hold bytes, which are spelled as they are in a result.
        Dialect::Sqlite => format!(
            "CASE typeof({stored}) WHEN 'blob' THEN '\\x' || lower(hex({stored})) ELSE {} END",
            as_text(dialect, stored)
        ),
        Dialect::Postgres | Dialect::Clickhouse | Dialect::Mysql => as_text(dialect, stored),
    }
}

pub(super) fn as_text(dialect: Dialect, value: &str) -> String {
    match dialect {
        Dialect::Sqlite => format!("CAST({value} AS TEXT)"),
        Dialect::Postgres => format!("{value}::text"),
        Dialect::Clickhouse => format!("toString({value})"),
        Dialect::Mysql => format!("CONVERT({value} USING utf8mb4)"),
    }
}
