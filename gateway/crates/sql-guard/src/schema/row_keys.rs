//! The key that every index of a table holds, and SQL that finds a group's subjects by such keys.
//!
//! A count that an index answers alone takes several times as long if it must also read each row's
//! subject. Its rows' keys cost nothing, and two of them are mostly enough to show a total.

use super::{Ids, Several};
use crate::{
    Dialect,
    catalog::{self, Class},
};

#[derive(Debug)]
pub(crate) struct RowKey {
    /// The table and its key, written as SQL.
    table: String,
    pub sql: String,
    /// The column that the key is. SQLite's may be none of them.
    pub(super) column: Option<String>,
    type_name: String,
}

/// SQL for what a group keeps of its rows' keys, or our names for that.
pub(crate) struct GroupKeys(pub [String; 4]);

impl RowKey {
    /// `sql` is the table's name in SQL.
    pub(super) fn of(dialect: Dialect, table: &catalog::Table, sql: String) -> Option<Self> {
        let mut keys = table.columns.iter().filter(|column| column.in_primary_key);
        let only = keys.next().filter(|it| it.unique && it.class == Class::Integer);
        let only = only.filter(|_| keys.next().is_none());
        let (name, column) = match dialect {
            // The catalog lists no index of a table without a rowid.
            Dialect::Sqlite => {
                let is_indexed = table.columns.iter().any(|it| !it.indexes.is_empty());
                let is_hidden = table.columns.iter().any(|it| dialect.same(&it.name, "_rowid_"));
                let column = only.filter(|it| dialect.same(&it.type_name, "integer"));
                (is_indexed && !is_hidden).then_some(("_rowid_", column))?
            }
            Dialect::Mysql => (only?.name.as_str(), only),
            Dialect::Postgres | Dialect::Clickhouse => return None,
        };
        Some(Self {
            table: sql,
            sql: [&table.name, name].map(|it| dialect.quote(it)).join("."),
            column: column.map(|it| it.name.clone()),
            type_name: column.map(|it| it.type_name.clone()).unwrap_or_default(),
        })
    }

    /// Gives the same as [`Ids::if_one`] of the group's rows. `ids` is written over the real table.
    /// The whole list is looked up only if the first and the last row do not settle it.
    pub fn if_one(&self, dialect: Dialect, ids: &Ids, group: &GroupKeys) -> Ids {
        let (Self { table, sql: key, type_name, .. }, [least, greatest, count, list]) =
            (self, &group.0);
        let [first, last] = [least, greatest]
            .map(|it| format!("(SELECT {} FROM {table} WHERE {key} = {it})", ids.sql));
        let keys = dialect.quote("#keys");
        let rows = match dialect {
            Dialect::Mysql => format!(
                "JSON_TABLE({list}, '$[*]' COLUMNS (value {type_name} PATH '$')) AS {keys} STRAIGHT_JOIN"
            ),
            Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => {
                format!("json_each({list}) AS {keys} CROSS JOIN")
            }
        };
        let (of_all, unknown) = (ids.if_one(dialect, "", Several::Total), Several::Unknown.sql());
        of_all.with(format!(
            "CASE WHEN {least} = {greatest} THEN {} WHEN {first} <> {last} THEN {} WHEN {count} > 0 THEN \
             (SELECT CASE WHEN count(*) = {count} THEN {} ELSE {unknown} END FROM {rows} {table} ON {key} = {keys}.value) END",
            ids.with(first.clone()).json(dialect).sql,
            Several::Total.sql(),
            of_all.sql
        ))
    }
}

impl GroupKeys {
    /// The least and the greatest key, their number, and all of them as JSON.
    pub fn of(dialect: Dialect, key: &str) -> Self {
        let list = match dialect {
            // With quotes, a list that is cut short cannot end in another row's key.
            Dialect::Mysql => format!(r#"CONCAT('[', GROUP_CONCAT('"', {key}, '"'), ']')"#),
            Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => {
                format!("json_group_array({key})")
            }
        };
        Self([format!("min({key})"), format!("max({key})"), format!("count({key})"), list])
    }
}
