//! The operator's rules, fitted to the database: all that an agent's query can name.

mod columns;
mod describe;
mod fit;
mod ids;
mod json;
mod jsonb;
mod keys;
mod mysql;
mod row_keys;
mod rows;
mod subjects;
mod values;

use std::collections::{BTreeSet, HashSet};

pub(crate) use self::{
    describe::as_typed,
    ids::{FEW, Form, Ids, Row, Several},
    row_keys::{GroupKeys, RowKey},
    rows::Rows,
    subjects::{Reading, Subjects},
};
use crate::{Catalog, Dialect, Origins, TableRule, functions, lineage::Tracer, types::Type};

#[derive(Debug)]
pub struct Schema {
    pub(crate) dialect: Dialect,
    pub(crate) tables: Vec<Table>,
    /// What the operator allows besides the built-in list, in lowercase.
    pub(crate) functions: HashSet<String>,
    /// The names on the built-in list that could mean a stored function, in lowercase.
    pub(crate) shadowed: BTreeSet<String>,
    /// The names of the rules that do not fit, whose tables no query can read.
    pub(crate) left_out: Vec<String>,
    /// The same, in slower SQL that tests each text before it reads it as JSON. This is set only if
    /// some text is read untested.
    pub(crate) careful: Option<Box<Self>>,
}

/// A rule that does not fit the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleError {
    /// The index of the rule.
    pub rule: usize,
    pub message: String,
    pub help: String,
}

#[derive(Debug)]
pub(crate) struct Table {
    /// The table's name in the policy, and so in the ledger.
    pub label: String,
    pub namespace: String,
    pub name: String,
    /// The table's name in SQL, quoted and with its namespace.
    pub sql: String,
    pub comment: String,
    /// The allowed columns in the database's order, then the computed ones, then the [`Part`]s.
    pub columns: Vec<Column>,
    pub subjects: Subjects,
    /// The indexes of the columns that tell one tenant's rows apart, if there are such.
    pub key: Vec<usize>,
    pub rows: Rows,
    /// A view may join its tables before it knows whose their rows are.
    pub is_view: bool,
    /// This is set if an agent's own join can show that a row's parent is the tenant's.
    pub parent_key: Option<ParentKey>,
}

/// An allowed column that equals a unique column of the parent.
#[derive(Debug)]
pub(crate) struct ParentKey {
    pub column: usize,
    /// The parent's name in the policy, and its column's name.
    pub table: String,
    pub references: String,
}

/// A column that no query can name, and that the guard reads in place of some expressions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// The value under these keys of the JSON column with this index, as JSON or as text.
    Key { of: usize, path: Vec<String>, as_text: bool },
    /// A constant, which is NULL only in a row that an outer join made up.
    Presence,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Column {
    pub name: String,
    /// The SQL for the column's value, over the real table.
    pub sql: String,
    /// The quoted name that the table's stand-in gives the column.
    pub exposed: String,
    pub part: Option<Part>,
    /// The column is the stored value.
    pub is_stored: bool,
    /// Reading and comparing the column cannot fail.
    pub plain: bool,
    pub value_type: Type,
    pub is_integer: bool,
    /// This is empty where the catalog does not give it.
    pub collation: String,
    /// The column holds numbers, times or flags, and no names or ids of subjects.
    pub is_measure: bool,
    /// The index of the table's own subject whose id the column is.
    pub subject: Option<usize>,
    /// The values of an enum.
    pub labels: Vec<String>,
    /// The column may be one of ClickHouse's `LowCardinality` columns.
    pub has_dictionary: bool,
    pub type_name: String,
    pub comment: String,
    /// What reading it lets out, and what it hides, as the ledger names them.
    pub fields: Vec<String>,
    pub redacted: Vec<String>,
    /// The columns that it is made from, if it is computed, generated or a view's.
    pub origins: Origins,
    /// The keys that are named in it, at any depth.
    pub keys: Vec<String>,
    /// The column leaves whole, and its type does not rule out text that holds JSON.
    pub may_hold_json: bool,
    pub uses_pseudonym_key: bool,
}

impl Table {
    /// The columns that a query can name.
    pub fn named(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().take_while(|column| column.part.is_none())
    }

    pub fn part(&self, part: &Part) -> Option<usize> {
        self.columns.iter().position(|column| column.part.as_ref() == Some(part))
    }
}

impl Schema {
    pub fn new(
        dialect: Dialect,
        rules: &[TableRule],
        functions: &[String],
        catalog: &Catalog,
    ) -> Result<Self, Vec<RuleError>> {
        let (schema, errors) = Self::fitting(dialect, rules, functions, catalog);
        if errors.is_empty() { Ok(schema) } else { Err(errors) }
    }

    /// Leaves out the tables whose rules do not fit, and says why they do not.
    pub fn fitting(
        dialect: Dialect,
        rules: &[TableRule],
        functions: &[String],
        catalog: &Catalog,
    ) -> (Self, Vec<RuleError>) {
        let (mut schema, errors) = Self::fit(dialect, rules, functions, catalog);
        if dialect.tests_json_slowly() {
            let (careful, _) = Self::fit(dialect, rules, functions, &catalog.testing_json());
            schema.careful = schema.probes().ne(careful.probes()).then(|| careful.into());
        }
        (schema, errors)
    }

    fn fit(
        dialect: Dialect,
        rules: &[TableRule],
        functions: &[String],
        catalog: &Catalog,
    ) -> (Self, Vec<RuleError>) {
        let (mut tables, mut errors) = (Vec::new(), Vec::new());
        let mut tracer = Tracer::new(dialect, &catalog.definitions);
        for (place, rule) in rules.iter().enumerate() {
            match fit::table(dialect, rule, rules, catalog, &mut tracer) {
                Ok(table) => tables.push(table),
                Err((message, help)) => errors.push(RuleError { rule: place, message, help }),
            }
        }
        let functions = functions.iter().map(|name| name.to_ascii_lowercase()).collect();
        let left_out =
            errors.iter().filter_map(|it| Some(rules.get(it.rule)?.name.clone())).collect();
        let shadowed = catalog.stored_functions.clone();
        (Self { dialect, tables, functions, shadowed, left_out, careful: None }, errors)
    }

    pub fn leave_out(&mut self, rule: &str) {
        self.tables.retain(|table| table.label != rule);
        self.left_out.push(rule.into());
        self.careful.iter_mut().for_each(|careful| careful.leave_out(rule));
    }

    pub fn has_left_out(&self, rule: &str) -> bool {
        self.left_out.iter().any(|name| name == rule)
    }

    /// Whether it has no table that a query could read.
    pub fn is_empty(&self) -> bool {
        self.visible().next().is_none()
    }

    /// For each table in order, a query that reads all that its stand-in can, and gives no rows.
    /// The database accepts it only if that SQL is sound.
    pub fn probes(&self) -> impl Iterator<Item = String> {
        self.tables.iter().map(|table| {
            // The probe uses any tenant that the table's column can hold.
            let for_tenant = |tenant| table.rows.looked_up(Some(&table.subjects), tenant, 0).ok();
            let Reading { join, condition: rows, ids } = for_tenant(Some("0"))
                .or_else(|| for_tenant(Some("00000000-0000-0000-0000-000000000000")))
                .unwrap_or_default();
            // SQLite lets a query read only what the probes do.
            let key = table.subjects.row_key.as_ref().filter(|_| self.dialect.is_embedded());
            let values = table.columns.iter().map(|column| &column.sql).chain(&ids);
            let values = values.chain(key.map(|key| &key.sql));
            let values: Vec<_> = ["1"].into_iter().chain(values.map(String::as_str)).collect();
            let rows = rows.as_deref().unwrap_or("1 = 1");
            format!("SELECT {} FROM {}{join} WHERE {rows} LIMIT 0", values.join(", "), table.sql)
        })
    }

    /// Whether a column has named JSON keys, in which a value may be withheld.
    pub fn has_json(&self) -> bool {
        self.tables.iter().flat_map(|table| &table.columns).any(|column| !column.keys.is_empty())
    }

    /// Whether a column or key is redacted or reads as a pseudonym.
    pub fn has_hidden_values(&self) -> bool {
        let mut columns = self.tables.iter().flat_map(|table| &table.columns);
        columns.any(|column| column.uses_pseudonym_key || !column.redacted.is_empty())
    }

    /// The names of the functions that an agent may call, in lowercase. In ClickHouse they may
    /// take suffixes too.
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        let built_in = functions::list(self.dialect).keys().copied();
        built_in
            .chain(self.functions.iter().map(String::as_str))
            .filter(|it| self.function(it).is_some())
    }

    /// The kind of the function, if an agent may call it. `name` must be in lowercase.
    pub(crate) fn function(&self, name: &str) -> Option<functions::Kind> {
        let extra = self.functions.contains(name).then_some(functions::Kind::Extra);
        functions::built_in(self.dialect, name).filter(|_| !self.shadowed.contains(name)).or(extra)
    }

    /// A table with no allowed column is there only to be a parent.
    pub(crate) fn visible(&self) -> impl Iterator<Item = &Table> + Clone {
        self.tables.iter().filter(|table| table.named().next().is_some())
    }
}
