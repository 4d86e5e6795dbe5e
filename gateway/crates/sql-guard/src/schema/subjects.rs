//! SQL for whose data a row is: the ids in its own columns, and those of its parents.

use super::{
    Form, Ids, RowKey, Rows, json,
    values::{as_text, column_text},
};
use crate::{
    Dialect, Step, Treatment,
    catalog::{Class, Column},
    refusal::Result,
};

/// This bounds the ids of all the parents that share one key, since each child carries them.
const MAX_INHERITED_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub(crate) struct Subjects {
    pub own: Vec<Ids>,
    /// This is `None` if no parent has subjects.
    pub(super) parent: Option<Box<Parent>>,
    /// The policy says of this table or of a parent whose its rows are, if only nobody's.
    pub declared: bool,
    /// An id is read from JSON, which can fail.
    pub can_fail: bool,
    /// The table's key is a subject's id, so each row describes a person.
    pub are_the_rows: bool,
    pub row_key: Option<RowKey>,
    /// The columns of each index that tells which rows a tenant may see, but not whose they are.
    pub(super) bare_indexes: Vec<Vec<String>>,
}

/// The table whose subjects a row inherits. The names in it are already written as SQL.
#[derive(Debug)]
pub(super) struct Parent {
    pub table: String,
    /// The child's column, and the parent's.
    pub keys: [String; 2],
    /// A child has at most one parent, which an index finds.
    pub is_single: bool,
    /// An index of the parent serves the join, unless the parent's subjects are read.
    pub costs_a_read: bool,
    pub rows: Rows,
    pub subjects: Subjects,
}

/// How to read one tenant's rows of a table, and whose they are.
#[derive(Default)]
pub(crate) struct Reading {
    /// What follows the table's name in FROM.
    pub join: String,
    pub condition: Option<String>,
    /// The SQL for the table's own subjects, and then for the inherited ones.
    pub ids: Vec<String>,
}

impl Subjects {
    /// The types and forms of the parents' subjects. Their SQL is in a [`Reading`].
    pub fn inherited(&self) -> Vec<Ids> {
        let Some(parent) = &self.parent else { return Vec::new() };
        let all = parent.subjects.own.iter().cloned().chain(parent.subjects.inherited());
        all.map(|ids| if parent.is_single { ids } else { Ids { form: Form::Json, ..ids } })
            .collect()
    }

    /// The nth of the table's own and inherited ids, over the real tables, and the joins that lead
    /// from a row to it. `join` is the engine's words for one.
    pub(super) fn of_row(&self, nth: usize, join: &str) -> Option<(&Ids, String)> {
        if let Some(ids) = self.own.get(nth) {
            return Some((ids, String::new()));
        }
        let Parent { table, keys: [column, references], subjects, .. } =
            self.parent.as_deref().filter(|it| it.is_single)?;
        let (ids, rest) = subjects.of_row(nth - self.own.len(), join)?;
        Some((ids, format!(" {join} {table} ON {references} = {column}{rest}")))
    }

    /// Whether the ids keep an index from serving alone a query that reads these columns.
    pub fn cost_a_read(&self, columns: &[&str], with_inherited: bool) -> bool {
        let has_all = |index: &Vec<String>| columns.iter().all(|it| index.iter().any(|c| c == it));
        self.bare_indexes.iter().any(has_all)
            || self.parent.as_ref().is_some_and(|parent| with_inherited && parent.costs_a_read)
    }

    pub fn are_nobody(&self) -> bool {
        self.own.is_empty() && self.parent.is_none()
    }

    fn own_sql(subjects: Option<&Self>) -> Vec<String> {
        subjects.iter().flat_map(|it| &it.own).map(|ids| ids.sql.clone()).collect()
    }
}

impl Rows {
    /// Reads the rows of a table whose parent the query itself has joined.
    pub fn beside_parent(&self, subjects: Option<&Subjects>) -> Reading {
        Reading { join: String::new(), condition: self.filter(), ids: Subjects::own_sql(subjects) }
    }

    /// Joins each row to its parent, so that the engine can start from either.
    pub fn joined(
        &self,
        subjects: Option<&Subjects>,
        tenant: Option<&str>,
        depth: usize,
    ) -> Result<Reading> {
        let Some(parent) = self.single_parent() else {
            return self.looked_up(subjects, tenant, depth);
        };
        let inherited = subjects.and_then(|it| it.parent.as_ref()).map(|it| &it.subjects);
        let above = parent.rows.joined(inherited, tenant, depth + 1)?;
        let mut reading = self.beside_parent(subjects);
        let (join, ids) =
            self.join(&parent.table, [&parent.column, &parent.references], above, depth, false);
        reading.ids.extend(ids);
        Ok(Reading { join, ..reading })
    }

    /// Looks each row's parent up, which also works where no join can be flattened.
    pub fn looked_up(
        &self,
        subjects: Option<&Subjects>,
        tenant: Option<&str>,
        depth: usize,
    ) -> Result<Reading> {
        let mut reading =
            Reading { condition: self.condition(tenant)?, ..self.beside_parent(subjects) };
        let Some(parent) = subjects.and_then(|it| it.parent.as_ref()) else { return Ok(reading) };
        let Parent { table, keys: [column, references], is_single, rows, subjects, .. } = &**parent;
        let mut above = rows.looked_up(Some(subjects), tenant, depth + 1)?;
        if *is_single {
            let from = format!("FROM {table}{} WHERE {references} = {column}", above.join);
            reading.ids.extend(above.ids.iter().map(|ids| format!("(SELECT {ids} {from})")));
            return Ok(reading);
        }

        // The parents are read once, and grouped so that the join repeats no child.
        let forms = subjects.own.iter().cloned().chain(subjects.inherited());
        above.ids =
            forms.zip(above.ids).map(|(it, sql)| it.with(sql).all(self.dialect).sql).collect();
        let (join, ids) = self.join(table, [column, references], above, depth, true);
        let key = ["parent", "key"].map(|what| self.name(what, depth)).join(".");
        reading.ids.extend(ids.iter().map(|ids| {
            format!(
                "CASE WHEN {key} IS NULL OR length({ids}) > {MAX_INHERITED_BYTES} THEN '{{}}' ELSE {ids} END"
            )
        }));
        Ok(Reading { join, ..reading })
    }

    fn name(&self, what: &str, depth: usize) -> String {
        self.dialect.quote(&format!("#{what}#{depth}"))
    }

    /// Writes a join to the parents, and the SQL for their ids. They stand in a subquery, so that
    /// none of their columns can be taken for one that the operator's SQL names.
    fn join(
        &self,
        table: &str,
        [column, references]: [&String; 2],
        Reading { join, condition, ids }: Reading,
        depth: usize,
        is_grouped: bool,
    ) -> (String, Vec<String>) {
        let name = |what: &str| self.name(what, depth);
        let (alias, key) = (name("parent"), name("key"));
        let names: Vec<_> = (0..ids.len()).map(|place| name(&format!("ids{place}"))).collect();
        let values: String =
            ids.iter().zip(&names).map(|(sql, name)| format!(", {sql} AS {name}")).collect();
        let hint = if join.is_empty() { "" } else { self.dialect.merge_hint() };
        let rows = condition.unwrap_or_else(|| "1 = 1".into());
        let (side, group) = if is_grouped {
            (" LEFT", format!(" GROUP BY {references}"))
        } else {
            Default::default()
        };
        let join = format!(
            "{side} JOIN (SELECT {hint}{references} AS {key}{values} FROM {table}{join} WHERE {rows}{group}) AS {alias} ON {alias}.{key} = {column}"
        );
        (join, names.iter().map(|name| format!("{alias}.{name}")).collect())
    }
}

/// Writes the ids in one column, or at a place in it.
pub(super) fn ids(
    dialect: Dialect,
    kind: &str,
    stored: &str,
    column: &Column,
    steps: &[Step],
) -> Ids {
    let is_json = !steps.is_empty() || column.class == Class::Document || column.is_array(dialect);
    let (form, value) = match is_json {
        true => {
            let json = json::rebuilt(dialect, stored, column, &[(steps, Treatment::Plain)]);
            (Form::Json, format!("({json})"))
        }
        false => (Form::Scalar, stored.into()),
    };
    let text =
        if is_json { as_text(dialect, &value) } else { column_text(dialect, stored, column) };
    let is_integer =
        !is_json && column.class == Class::Integer && !column.type_name.contains("zerofill");
    // Two ids are the same only if their bytes are.
    let sql = match dialect {
        Dialect::Postgres | Dialect::Mysql if is_integer => value,
        Dialect::Mysql => format!("({text} COLLATE utf8mb4_bin)"),
        Dialect::Postgres => format!("({text} COLLATE \"C\")"),
        Dialect::Sqlite => format!("({text} COLLATE BINARY)"),
        // An outer join fills only a type that can be NULL with NULL.
        Dialect::Clickhouse => format!("toNullable({text})"),
    };
    Ids { kind: kind.into(), sql, form, row: None }
}
