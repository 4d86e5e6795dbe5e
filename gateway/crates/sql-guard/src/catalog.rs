//! What a database says of its tables. The caller runs [`Catalog::query`] and hands back the rows.

mod definitions;
pub(crate) mod mysql;

use std::collections::BTreeSet;

pub use self::definitions::Definitions;
pub(crate) use self::definitions::{Definition, TableName};
use crate::{Dialect, TableRule};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// The tables are sorted by `asked_as`.
    tables: Vec<Table>,
    /// Without definitions, the origins of every column count as unknown.
    pub definitions: Definitions,
    /// The names of MySQL's stored functions, in lowercase. Which functions are built in differs from
    /// server to server, so a name on the guard's list could mean one of these.
    pub stored_functions: BTreeSet<String>,
    /// The database can say whether a text is JSON, as PostgreSQL can from version 16.
    pub tests_json: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Table {
    /// The name that the rule gives the table.
    asked_as: String,
    pub namespace: String,
    pub name: String,
    pub is_view: bool,
    pub comment: String,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    pub type_name: String,
    /// The name of the built-in type beneath a domain, where the engine has such.
    pub base_type: String,
    /// The values of an enum, where the type's name does not list them.
    pub labels: Vec<String>,
    pub class: Class,
    /// The collation of a column of text in MySQL. Elsewhere it is empty.
    pub collation: String,
    pub in_primary_key: bool,
    /// A unique index covers this column alone, in the whole table.
    pub unique: bool,
    /// The names of the indexes that hold it beside a row's key, in the engines that have such keys.
    pub indexes: Vec<String>,
    pub comment: String,
    /// In PostgreSQL, what a value must pass before it is read as JSON.
    pub json_test: Option<JsonTest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JsonTest {
    BuiltIn,
    Patterns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Integer,
    Text,
    Uuid,
    /// Any other type whose comparisons cannot fail.
    Scalar,
    /// The value has keys of its own, as JSON, a map or a record has.
    Document,
    Other,
}

/// What sort of data a column holds, as far as its type tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// A number, time, flag, UUID or one of a fixed set of words.
    Measure,
    Bytes,
    /// JSON, a map or a record.
    Keys,
    /// A search index or an embedding, which tells of the text that it was made from.
    Digest,
    /// Text, or a type that is none of the others.
    Text,
}

impl Catalog {
    /// A query with a row for each column of these tables. Its columns are all text: the rule's
    /// name, namespace, table, whether a view, the table's comment, column, type, a hint at the
    /// type's class, whether in the primary key, whether unique, and the column's comment. An enum's
    /// values follow the hint, and the column's indexes whether it is unique, each after a unit separator.
    pub fn query<'a>(dialect: Dialect, rules: impl IntoIterator<Item = &'a TableRule>) -> String {
        let tables = rules.into_iter().map(|rule| {
            let (namespace, table) = rule.name.split_once('.').unwrap_or(("", &rule.name));
            [&rule.name, namespace, table]
        });
        let query = match dialect {
            Dialect::Sqlite => include_str!("catalog/columns.sqlite.sql"),
            Dialect::Postgres => include_str!("catalog/columns.postgres.sql"),
            Dialect::Clickhouse => include_str!("catalog/columns.clickhouse.sql"),
            Dialect::Mysql => {
                return mysql::about(include_str!("catalog/columns.mysql.sql"), tables);
            }
        };
        let row = |table: [&str; 3]| format!("({})", table.map(|it| dialect.string(it)).join(", "));
        let wanted = Vec::from_iter(tables.chain([[""; 3]]).map(row).collect::<BTreeSet<_>>());
        query.replace("WANTED", &wanted.join(", "))
    }

    /// The places of namespace, table, column and type in a row of [`Self::query`].
    pub const COLUMN_PLACES: [usize; 4] = [1, 2, 5, 6];

    /// A query with a row for each of [`Self::stored_functions`], where those matter.
    pub fn stored_functions_query(dialect: Dialect) -> Option<&'static str> {
        match dialect {
            Dialect::Mysql => Some(
                "SELECT LOWER(ROUTINE_NAME) FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE = 'FUNCTION'",
            ),
            Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => None,
        }
    }

    /// A query that gives a row if [`Self::tests_json`] holds, where that matters.
    pub fn json_test_query(dialect: Dialect) -> Option<&'static str> {
        match dialect {
            Dialect::Postgres => {
                Some("SELECT '' WHERE to_regproc('pg_catalog.pg_input_is_valid') IS NOT NULL")
            }
            Dialect::Sqlite | Dialect::Mysql | Dialect::Clickhouse => None,
        }
    }

    /// The same tables, with no value taken for JSON untested.
    pub(crate) fn testing_json(&self) -> Self {
        let test = if self.tests_json { JsonTest::BuiltIn } else { JsonTest::Patterns };
        let mut catalog = self.clone();
        let columns = catalog.tables.iter_mut().flat_map(|table| &mut table.columns);
        columns.for_each(|column| column.json_test = Some(test));
        catalog
    }

    pub fn from_rows(dialect: Dialect, rows: impl IntoIterator<Item = Vec<String>>) -> Self {
        let mut tables: Vec<Table> = Vec::new();
        for row in rows.into_iter().filter_map(|row| <[String; 11]>::try_from(row).ok()) {
            let [asked_as, namespace, name, is_view, comment, column @ ..] = row;
            if tables.last().is_none_or(|table| table.asked_as != asked_as) {
                let (is_view, columns) = (is_view == "1", Vec::new());
                tables.push(Table { asked_as, namespace, name, is_view, comment, columns });
            }
            let [name, type_name, hint, in_key, unique, comment] = column;
            let mut hints = hint.split('\x1f').map(String::from);
            let base_type = hints.next().unwrap_or_default();
            let mut indexes = unique.split('\x1f').map(String::from);
            let column = Column {
                name,
                class: Class::of(dialect, &type_name, &base_type),
                type_name,
                collation: match dialect {
                    Dialect::Mysql => hint.clone(),
                    Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => String::new(),
                },
                base_type,
                labels: hints.collect(),
                in_primary_key: in_key == "1",
                unique: indexes.next().is_some_and(|it| it == "1"),
                indexes: indexes.collect(),
                comment,
                json_test: None,
            };
            if let Some(table) = tables.last_mut() {
                table.columns.push(column);
            }
        }
        tables.sort_by(|a, b| a.asked_as.cmp(&b.asked_as));
        Self { tables, ..Self::default() }
    }

    /// How many of the tables that were asked for exist.
    pub fn tables(&self) -> usize {
        self.tables.len()
    }

    pub fn has(&self, rule: &TableRule) -> bool {
        self.table(rule).is_some()
    }

    pub(crate) fn table(&self, rule: &TableRule) -> Option<&Table> {
        self.tables.get(self.tables.binary_search_by(|it| it.asked_as.cmp(&rule.name)).ok()?)
    }
}

impl Column {
    pub fn holds(&self) -> Holds {
        let type_name = self.type_name.to_ascii_lowercase();
        let has = |parts: &str| parts.split(' ').any(|part| type_name.contains(part));
        match self.class {
            Class::Document => Holds::Keys,
            Class::Integer | Class::Uuid => Holds::Measure,
            Class::Text => Holds::Text,
            _ if has("vector halfvec sparsevec aggregatefunction") => Holds::Digest,
            _ if has("blob bytea binary") => Holds::Bytes,
            _ if has("bool num dec real float double money date time enum") => Holds::Measure,
            _ => Holds::Text,
        }
    }

    pub fn is_jsonb(&self) -> bool {
        self.type_name == "jsonb"
    }

    pub fn has_dictionary(&self) -> bool {
        self.type_name.contains("LowCardinality(")
    }

    pub fn is_array(&self, dialect: Dialect) -> bool {
        match dialect {
            Dialect::Sqlite | Dialect::Mysql => false,
            Dialect::Postgres => self.type_name.ends_with("[]"),
            Dialect::Clickhouse => self.type_name.starts_with("Array("),
        }
    }

    pub fn is_nullable_in_clickhouse(&self) -> bool {
        let inner = self.type_name.trim_start_matches("LowCardinality(");
        ["Nullable(", "Dynamic", "Variant("].iter().any(|start| inner.starts_with(start))
    }
}

impl Class {
    pub fn of(dialect: Dialect, type_name: &str, hint: &str) -> Self {
        match dialect {
            // These are SQLite's own rules for a column's affinity.
            Dialect::Sqlite => {
                let type_name = type_name.to_ascii_uppercase();
                let has = |parts: &[&str]| parts.iter().any(|part| type_name.contains(part));
                match () {
                    () if has(&["JSON"]) => Self::Document,
                    () if has(&["INT"]) => Self::Integer,
                    () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
                    () => Self::Scalar,
                }
            }
            Dialect::Postgres => match hint {
                "int2" | "int4" | "int8" => Self::Integer,
                "text" | "varchar" | "bpchar" => Self::Text,
                "uuid" => Self::Uuid,
                "bool" | "numeric" | "date" | "time" | "timestamp" | "timestamptz" | "enum" => {
                    Self::Scalar
                }
                "bag" => Self::Document,
                _ => Self::Other,
            },
            Dialect::Clickhouse => Self::in_clickhouse(type_name),
            Dialect::Mysql => Self::in_mysql(type_name),
        }
    }

    fn in_clickhouse(type_name: &str) -> Self {
        const WITH_KEYS: [&str; 6] = ["JSON", "Object", "Map", "Tuple", "Nested", "Dynamic"];
        let words = || type_name.split(|c: char| !c.is_ascii_alphanumeric());
        let name = words().find(|word| !["Nullable", "LowCardinality"].contains(word));
        let bits = name.and_then(|name| name.trim_start_matches('U').strip_prefix("Int"));
        match name.unwrap_or_default() {
            _ if words().any(|word| WITH_KEYS.contains(&word)) => Self::Document,
            _ if bits.is_some_and(|bits| bits.parse::<u16>().is_ok()) => Self::Integer,
            "String" => Self::Text,
            "UUID" => Self::Uuid,
            "Bool" | "Date" | "Date32" | "DateTime" | "Float32" | "Float64" => Self::Scalar,
            // Comparing decimals, and DateTime64, can overflow.
            _ => Self::Other,
        }
    }

    /// Whether `text` is a value of this class, as the database writes it.
    pub fn is_own_spelling(self, text: &str) -> bool {
        match self {
            Self::Integer => text.parse::<i128>().is_ok_and(|number| number.to_string() == text),
            Self::Uuid => {
                text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                    && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
            }
            _ => true,
        }
    }
}
