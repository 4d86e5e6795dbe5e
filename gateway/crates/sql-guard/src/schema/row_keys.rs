//! The key that every index of a table holds, and SQL that finds a group's subjects by such keys.
//!
//! A count that an index answers alone takes several times as long if it must also read each row's
//! subject. Its rows' keys cost nothing, and two of them are mostly enough to show a total.

use super::{Ids, Several, Subjects};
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
}

impl Subjects {
    /// Gives the same as [`Ids::if_one`] of the nth subject of a group's rows. The whole list is
    /// looked up only if the first and the last row do not settle it.
    pub fn if_one_by_keys(&self, dialect: Dialect, nth: usize, group: &GroupKeys) -> Option<Ids> {
        let RowKey { table, sql: key, type_name, .. } = self.row_key.as_ref()?;
        let ([least, greatest, count, list], keys) = (&group.0, dialect.quote("#keys"));
        // These joins keep their order, so that no table is scanned for each group.
        let (listed, join) = match dialect {
            Dialect::Sqlite => (format!("json_each({list})"), "CROSS JOIN"),
            Dialect::Mysql => (
                format!("JSON_TABLE({list}, '$[*]' COLUMNS (value {type_name} PATH '$'))"),
                "STRAIGHT_JOIN",
            ),
            Dialect::Postgres | Dialect::Clickhouse => return None,
        };
        let (ids, parents) = self.of_row(nth, join)?;
        let [first, last] = [least, greatest]
            .map(|it| format!("(SELECT {} FROM {table}{parents} WHERE {key} = {it})", ids.sql));
        let (one, of_all) =
            (ids.with(first.clone()).json(dialect).sql, ids.if_one(dialect, "", Several::Total));
        let [total, unknown] = [Several::Total, Several::Unknown].map(Several::sql);
        let all = format!(
            "SELECT CASE WHEN count(*) = {count} THEN {} ELSE {unknown} END \
             FROM {listed} AS {keys} {join} {table} ON {key} = {keys}.value{parents}",
            of_all.sql
        );
        Some(of_all.with(format!(
            "CASE WHEN {least} = {greatest} THEN {one} WHEN {first} <> {last} THEN {total} \
             WHEN {count} > 0 THEN ({all}) END"
        )))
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
