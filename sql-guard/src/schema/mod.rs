//! The operator's rules, fitted to the database: all that an agent's query can name.

mod describe;
mod fit;
mod rows;
mod values;

use std::collections::HashSet;

pub(crate) use self::{describe::as_typed, rows::Rows};
use crate::{Catalog, Dialect, Guarded, Refusal, TableRule, parse, rewrite};

#[derive(Debug)]
pub struct Schema {
    pub(crate) dialect: Dialect,
    pub(crate) tables: Vec<Table>,
    /// What the operator allows besides the built-in list, in lowercase.
    pub(crate) functions: HashSet<String>,
}

/// A rule that does not fit the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// Its place among the rules.
    pub rule: usize,
    pub message: String,
    pub help: String,
}

#[derive(Debug)]
pub(crate) struct Table {
    /// As the policy, and so the ledger, names it.
    pub label: String,
    pub namespace: String,
    pub name: String,
    /// Quoted, with its namespace.
    pub sql: String,
    pub comment: String,
    /// In the database's order, and then the computed ones.
    pub columns: Vec<Column>,
    /// A type of subject, and SQL for its id.
    pub subjects: Vec<(String, String)>,
    pub subjects_can_fail: bool,
    /// Places in `columns` that tell one tenant's rows apart, if it has such.
    pub key: Vec<usize>,
    pub rows: Rows,
    /// A join decides if a row is the tenant's to see, so the engine may work on a row before that is known.
    pub owned_by_join: bool,
}

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    /// Its value, over the real table.
    pub sql: String,
    /// Quoted: what the table's stand-in calls it.
    pub exposed: String,
    /// It is the stored value, and comparing it cannot fail.
    pub plain: bool,
    /// It may be one of ClickHouse's `LowCardinality` columns.
    pub has_dictionary: bool,
    pub type_name: String,
    pub comment: String,
    /// What reading it lets out, and what it hides, as the ledger names them.
    pub fields: Vec<String>,
    pub redacted: Vec<String>,
    pub uses_pseudonym_key: bool,
}

impl Schema {
    pub fn new(
        dialect: Dialect,
        rules: &[TableRule],
        functions: &[String],
        catalog: &Catalog,
    ) -> Result<Self, Vec<Misfit>> {
        let (mut tables, mut misfits) = (Vec::new(), Vec::new());
        for (place, rule) in rules.iter().enumerate() {
            match fit::table(dialect, rule, rules, catalog) {
                Ok(table) => tables.push(table),
                Err((message, help)) => misfits.push(Misfit { rule: place, message, help }),
            }
        }
        let functions = functions.iter().map(|name| name.to_ascii_lowercase()).collect();
        if misfits.is_empty() { Ok(Self { dialect, tables, functions }) } else { Err(misfits) }
    }

    /// The query for this tenant, which gives at most `limit` rows. With no tenant, only shared
    /// tables can be read.
    pub fn guard(&self, sql: &str, tenant: Option<&str>, limit: u64) -> Result<Guarded, Refusal> {
        parse::with_stack_for(sql, || {
            rewrite::rewrite(self, &*parse::query(self.dialect, sql)?, tenant, limit)
        })
    }

    /// For each rule in order, a query that reads all that its stand-in can, and gives no rows.
    /// The database accepts it only if that SQL is sound.
    pub fn probes(&self) -> impl Iterator<Item = String> {
        self.tables.iter().map(|table| {
            let values = table.columns.iter().map(|column| column.sql.as_str());
            let values: Vec<_> = ["1"]
                .into_iter()
                .chain(values)
                .chain(table.subjects.iter().map(|(_, sql)| sql.as_str()))
                .collect();
            // Some tenant that its column can hold.
            let tenants = ["0", "00000000-0000-0000-0000-000000000000"].into_iter();
            let rows = tenants
                .filter_map(|tenant| table.rows.condition(Some(tenant)).ok())
                .flatten()
                .next();
            format!(
                "SELECT {} FROM {} WHERE {} LIMIT 0",
                values.join(", "),
                table.sql,
                rows.as_deref().unwrap_or("1 = 1")
            )
        })
    }

    /// Whether an agent may call it, in an expression or in FROM.
    pub fn allows_function(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        self.function(&name).is_some()
            || crate::functions::table_function(self.dialect, &name).is_some()
    }

    /// A table with no allowed column is there only to be a parent.
    pub(crate) fn visible(&self) -> impl Iterator<Item = &Table> + Clone {
        self.tables.iter().filter(|table| !table.columns.is_empty())
    }
}
