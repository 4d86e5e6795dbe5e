//! The functions that an agent may call. None reads a table, file, setting or other connection,
//! takes SQL as text, or waits.

use std::{collections::HashMap, sync::LazyLock};

use crate::{Dialect, parse::is_among};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The function cannot fail, and gives the same result for the same arguments.
    Infallible,
    /// The function may fail on some values.
    Scalar,
    Aggregate,
    /// The operator allowed the function, and nothing is known of it.
    Extra,
}

type List = HashMap<&'static str, Kind>;

static SQLITE: LazyLock<List> = LazyLock::new(|| read(include_str!("sqlite.txt")));
static POSTGRES: LazyLock<List> = LazyLock::new(|| read(include_str!("postgres.txt")));
static MYSQL: LazyLock<List> = LazyLock::new(|| read(include_str!("mysql.txt")));
static CLICKHOUSE: LazyLock<List> = LazyLock::new(|| read(include_str!("clickhouse.txt")));

/// The suffixes that ClickHouse allows after the name of an aggregate or a conversion.
const COMBINATORS: [&str; 9] =
    ["if", "distinct", "ornull", "ordefault", "orzero", "array", "merge", "foreach", "map"];

pub(crate) fn list(dialect: Dialect) -> &'static List {
    match dialect {
        Dialect::Sqlite => &SQLITE,
        Dialect::Postgres => &POSTGRES,
        Dialect::Clickhouse => &CLICKHOUSE,
        Dialect::Mysql => &MYSQL,
    }
}

/// The kind of the function, if it is on the engine's list. `name` must be in lowercase.
pub(crate) fn built_in(dialect: Dialect, name: &str) -> Option<Kind> {
    match dialect {
        Dialect::Clickhouse => clickhouse(name),
        Dialect::Sqlite | Dialect::Postgres | Dialect::Mysql => list(dialect).get(name).copied(),
    }
}

/// The columns of a function that may stand in FROM. A single column with an empty name takes its
/// table's name, and an empty list means that the query must declare the columns.
pub(crate) fn table_function(dialect: Dialect, name: &str) -> Option<&'static [&'static str]> {
    const ONE_COLUMN: &str = "generate_series generate_subscripts unnest string_to_table \
        regexp_split_to_table regexp_matches";
    match dialect {
        Dialect::Sqlite => ["json_each", "json_tree"]
            .contains(&name)
            .then_some(&["key", "value", "type", "atom", "id", "parent", "fullkey", "path"]),
        Dialect::Clickhouse => (name == "numbers").then_some(&["number"]),
        Dialect::Mysql => None,
        Dialect::Postgres if is_among(name, ONE_COLUMN) => Some(&[""]),
        Dialect::Postgres => match name.strip_prefix("jsonb_").or(name.strip_prefix("json_"))? {
            "array_elements" | "array_elements_text" => Some(&["value"]),
            "each" | "each_text" => Some(&["key", "value"]),
            "to_record" | "to_recordset" => Some(&[]),
            "object_keys" | "path_query" => Some(&[""]),
            _ => None,
        },
    }
}

fn clickhouse(name: &str) -> Option<Kind> {
    let mut stem = name;
    for _ in 0..4 {
        match CLICKHOUSE.get(stem) {
            Some(&kind) if stem == name || kind == Kind::Aggregate => return Some(kind),
            Some(_)
                if matches!(name.strip_prefix(stem), Some("ornull" | "orzero" | "ordefault")) =>
            {
                return Some(Kind::Scalar);
            }
            _ => stem = COMBINATORS.iter().find_map(|suffix| stem.strip_suffix(suffix))?,
        }
    }
    None
}

/// Reads a list of names under the headings `[total]`, `[scalar]` and `[aggregate]`.
fn read(text: &'static str) -> List {
    let mut kind = Kind::Scalar;
    let name = |word| {
        match word {
            "[total]" => kind = Kind::Infallible,
            "[scalar]" => kind = Kind::Scalar,
            "[aggregate]" => kind = Kind::Aggregate,
            name => return Some((name, kind)),
        }
        None
    };
    text.split_whitespace().filter_map(name).collect()
}
