//! Fits one rule to its table.

use std::collections::BTreeMap;

use super::{
    Column, Form, ParentKey, Part, RowKey, Rows, Subjects, Table, columns, mysql,
    rows::{ParentRows, RowOwner},
    subjects, values,
};
use crate::{
    Catalog, Dialect, TableRule, Tie, Treatment,
    catalog::{self, Class},
    lineage::Tracer,
    refusal::listed,
    types::Type,
};

/// An error is a message, and help that says what to write.
pub(super) type Fit<T> = Result<T, (String, String)>;

pub(super) fn table(
    dialect: Dialect,
    rule: &TableRule,
    rules: &[TableRule],
    catalog: &Catalog,
    tracer: &mut Tracer<'_>,
) -> Fit<Table> {
    let stored = StoredTable::new(dialect, rule, catalog)?;
    for named in &rule.columns {
        stored.column(&named.path.column)?;
    }

    let (mut columns, mut parts, mut key) = (Vec::new(), Vec::new(), Some(Vec::new()));
    for column in &stored.table.columns {
        let named =
            rule.columns.iter().filter(|named| dialect.same(&named.path.column, &column.name));
        let named: Vec<_> = named.collect();
        let is_tenant =
            matches!(&rule.tie, Tie::Tenant(tenant) if dialect.same(tenant, &column.name));
        if column.in_primary_key && !is_tenant {
            // A pseudonym tells rows apart as well as its value does.
            let treatment = named.iter().map(|named| named.treatment).max();
            key = key.filter(|_| treatment.is_some_and(|it| it != Treatment::Redact));
            key.iter_mut().for_each(|key| key.push(columns.len()));
        }
        if !named.is_empty() {
            let lineage = tracer.stored(&rule.name, &column.name);
            let allowed = columns::Allowed::new(&stored, column, &named, &lineage)?;
            parts.extend(allowed.parts(columns.len()));
            columns.push(allowed.whole());
        }
    }
    for (name, sql) in &rule.computed {
        if columns.iter().any(|column| dialect.same(&column.name, name)) {
            let help = "give the computed one another name";
            return Err((format!("`{name}` is both a column and computed"), help.into()));
        }
        let origins = tracer.computed(&rule.name, sql).origins(&[]);
        let (sql, fields) = (values::parenthesised(sql), vec![format!("{}.{name}", rule.name)]);
        let exposed = dialect.numbered(name, stored.table.columns.len() + columns.len());
        columns.push(Column {
            name: name.clone(),
            sql,
            exposed,
            has_dictionary: stored.table.columns.iter().any(catalog::Column::has_dictionary),
            fields,
            origins,
            may_hold_json: true,
            ..Column::default()
        });
    }
    for (name, comment) in &rule.comments {
        let allowed = listed(columns.iter().map(|column| column.name.as_str()));
        let Some(column) = columns.iter_mut().find(|it| dialect.same(&it.name, name)) else {
            let message = format!("there is a comment on `{name}`, which is not an allowed column");
            return Err((message, format!("the allowed columns are: {allowed}")));
        };
        column.comment.clone_from(comment);
    }

    let rows = rows(&stored, rules, catalog, 0)?;
    let parent_key = match &rule.tie {
        Tie::Parent { table, column, references } if rows.single_parent().is_some() => {
            let is_it = |it: &Column| it.is_stored && dialect.same(&it.name, column);
            let (table, references) = (table.clone(), references.clone());
            columns.iter().position(is_it).map(|column| ParentKey { column, table, references })
        }
        _ => None,
    };
    columns.extend(parts);
    columns.push(Column {
        sql: "1".into(),
        exposed: dialect.quote("#"),
        part: Some(Part::Presence),
        plain: true,
        value_type: Type::Plain,
        ..Column::default()
    });
    Ok(Table {
        label: rule.name.clone(),
        namespace: stored.table.namespace.clone(),
        name: stored.table.name.clone(),
        sql: stored.table_sql(),
        comment: rule.description.clone().unwrap_or_else(|| stored.table.comment.clone()),
        columns,
        subjects: subjects(&stored, rules, catalog)?,
        key: key.unwrap_or_default(),
        is_view: stored.table.is_view,
        parent_key,
        rows,
    })
}

fn rows(
    stored: &StoredTable<'_>,
    rules: &[TableRule],
    catalog: &Catalog,
    depth: usize,
) -> Fit<Rows> {
    let owner = match &stored.rule.tie {
        Tie::Shared => RowOwner::Everyone,
        Tie::Tenant(name) => {
            RowOwner::Tenant { column: stored.sql(name)?, class: stored.column(name)?.class }
        }
        Tie::Parent { table, column, references } => {
            let parent =
                rules.iter().find(|rule| rule.name == *table && !matches!(rule.tie, Tie::Shared));
            let parent = parent.filter(|_| depth < rules.len()).ok_or_else(|| {
                let help = "a parent is another of this tool's tables, and the parents end at one with `tenant`";
                (format!("the parent `{table}` does not lead to a tenant"), help.into())
            })?;
            let parent = StoredTable::new(stored.dialect, parent, catalog)?;
            let is_unique = stored.can_look_up(&parent, references)?;
            RowOwner::Parent(Box::new(ParentRows {
                column: stored.child_key(column, &parent, references)?,
                table: parent.table_sql(),
                references: parent.sql(references)?,
                is_unique,
                is_single: is_unique
                    && are_alike(stored.column(column)?, parent.column(references)?),
                rows: rows(&parent, rules, catalog, depth + 1)?,
            }))
        }
    };
    Ok(Rows::new(stored.dialect, owner, stored.rule.filter.as_deref()))
}

/// The caller must run [`rows`] first, which checks that the chain of parents ends.
fn subjects(stored: &StoredTable<'_>, rules: &[TableRule], catalog: &Catalog) -> Fit<Subjects> {
    let (dialect, declared) = (stored.dialect, stored.rule.subjects.is_some());
    let row_key = RowKey::of(dialect, stored.table, stored.table_sql());
    let mut own = Subjects {
        own: Vec::new(),
        parent: None,
        declared,
        can_fail: false,
        are_the_rows: false,
        bare_indexes: stored.bare_indexes(row_key.as_ref()),
        row_key,
    };
    for (kind, path) in stored.rule.subjects.iter().flatten() {
        let (sql, column) = (stored.sql(&path.column)?, stored.column(&path.column)?);
        let ids = subjects::ids(dialect, kind, &sql, column, &path.steps);
        own.can_fail |= ids.form == Form::Json;
        own.are_the_rows |= column.unique || column.in_primary_key || !stored.has_key();
        own.own.push(ids);
    }
    let Tie::Parent { table, column, references } = &stored.rule.tie else { return Ok(own) };
    let Some(parent) = rules.iter().find(|rule| rule.name == *table) else { return Ok(own) };
    let parent = StoredTable::new(dialect, parent, catalog)?;
    let inherited = subjects(&parent, rules, catalog)?;
    own.declared |= inherited.declared;
    own.can_fail |= inherited.can_fail;
    if inherited.are_nobody() {
        return Ok(own);
    }
    let is_alike = are_alike(stored.column(column)?, parent.column(references)?);
    let is_single = is_alike && stored.can_look_up(&parent, references)?;
    let mut keys = [stored.child_key(column, &parent, references)?, parent.sql(references)?];
    let is_converted = match dialect {
        Dialect::Mysql => true,
        Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => false,
    };
    // Two parents' keys could equal one child's after conversion, and the join would repeat it.
    if !is_single
        && !is_converted
        && stored.column(column)?.type_name != parent.column(references)?.type_name
    {
        keys = keys.map(|key| values::as_text(dialect, &key));
    }
    let (table, rows) = (parent.table_sql(), rows(&parent, rules, catalog, 0)?);
    let costs_a_read = inherited.cost_a_read(&[&parent.column(references)?.name], true);
    let parent =
        subjects::Parent { table, keys, is_single, costs_a_read, rows, subjects: inherited };
    own.parent = Some(Box::new(parent));
    Ok(own)
}

/// Whether comparing the two converts neither in a way that could make different values equal.
fn are_alike(a: &catalog::Column, b: &catalog::Column) -> bool {
    let is_exact = |it: &catalog::Column| {
        matches!(it.class, Class::Integer | Class::Text) && it.base_type != "bpchar"
    };
    a.type_name == b.type_name || (a.class == b.class && is_exact(a) && is_exact(b))
}

/// A rule, and its table as the database has it.
pub(super) struct StoredTable<'a> {
    pub dialect: Dialect,
    pub rule: &'a TableRule,
    pub table: &'a catalog::Table,
}

impl<'a> StoredTable<'a> {
    fn new(dialect: Dialect, rule: &'a TableRule, catalog: &'a Catalog) -> Fit<Self> {
        let help = "write its name as the database spells it, with its schema if it needs one: tables.\"sales.bookings\"";
        let table = catalog
            .table(rule)
            .ok_or((format!("the database has no table `{}`", rule.name), help.into()))?;
        Ok(Self { dialect, rule, table })
    }

    fn has_key(&self) -> bool {
        self.table.columns.iter().any(|column| column.in_primary_key)
    }

    /// The columns of each index that has those of the rule's tie and filter, and lacks a subject's.
    /// A mistake here costs only time.
    fn bare_indexes(&self, row_key: Option<&RowKey>) -> Vec<Vec<String>> {
        let (mut indexes, columns) = (BTreeMap::<_, Vec<_>>::new(), &self.table.columns);
        for column in columns {
            for index in &column.indexes {
                indexes.entry(index).or_default().push(column.name.clone());
            }
        }
        let tie = match &self.rule.tie {
            Tie::Tenant(column) | Tie::Parent { column, .. } => Some(column.as_str()),
            Tie::Shared => None,
        };
        let filter = self.rule.filter.as_deref().unwrap_or_default();
        let words = filter.split(|c: char| !c.is_alphanumeric() && c != '_');
        let needed: Vec<_> = words.filter(|it| self.column(it).is_ok()).chain(tie).collect();
        let mut indexes: Vec<_> = indexes.into_values().collect();
        indexes.retain_mut(|index| {
            index.extend(row_key.and_then(|key| key.column.clone()));
            let has = |name: &str| index.iter().any(|it| self.dialect.same(it, name));
            let mut subjects = self.rule.subjects.iter().flatten();
            needed.iter().all(|it| has(it)) && subjects.any(|(_, path)| !has(&path.column))
        });
        indexes
    }

    fn table_sql(&self) -> String {
        [&self.table.namespace, &self.table.name].map(|name| self.dialect.quote(name)).join(".")
    }

    fn column(&self, name: &str) -> Fit<&'a catalog::Column> {
        let columns = || self.table.columns.iter();
        columns().find(|column| self.dialect.same(&column.name, name)).ok_or_else(|| {
            let help = format!("its columns are: {}", listed(columns().map(|it| it.name.as_str())));
            (format!("table `{}` has no column `{name}`", self.rule.name), help)
        })
    }

    /// Whether a correlated subquery can find a row's one parent. There, a parent of the same name
    /// would be taken for its child.
    fn can_look_up(&self, parent: &Self, references: &str) -> Fit<bool> {
        Ok(parent.column(references)?.unique
            && !self.dialect.same(&parent.table.name, &self.table.name))
    }

    /// Writes the column that is compared with the parent's `references`.
    fn child_key(&self, column: &str, parent: &Self, references: &str) -> Fit<String> {
        let sql = self.sql(column)?;
        Ok(match self.dialect {
            Dialect::Mysql => {
                mysql::child_key(sql, self.column(column)?, parent.column(references)?)
            }
            Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => sql,
        })
    }

    /// Writes a column with its table's name, so that no name outside the table can replace it.
    pub fn sql(&self, name: &str) -> Fit<String> {
        Ok([&self.table.name, &self.column(name)?.name].map(|it| self.dialect.quote(it)).join("."))
    }
}
