//! Fits one rule to its table.

use super::{Column, Rows, Table, rows::Owner, values};
use crate::{
    Catalog, ColumnRule, Dialect, TableRule, Tie, Treatment,
    catalog::{self, Class},
    refusal::listed,
    rewrite::serial_name,
};

/// A message, and what to write.
type Fit<T> = Result<T, (String, String)>;

pub(super) fn table(
    dialect: Dialect,
    rule: &TableRule,
    rules: &[TableRule],
    catalog: &Catalog,
) -> Fit<Table> {
    let stored = Stored::new(dialect, rule, catalog)?;
    for name in rule.columns.iter().filter_map(|column| column.path.first()) {
        stored.column(name)?;
    }

    let (mut columns, mut key) = (Vec::new(), Some(Vec::new()));
    for column in &stored.table.columns {
        let named = rule.columns.iter().filter(|named| {
            named.path.first().is_some_and(|name| dialect.same(name, &column.name))
        });
        let named: Vec<_> = named.collect();
        let is_tenant =
            matches!(&rule.tie, Tie::Tenant(tenant) if dialect.same(tenant, &column.name));
        if column.in_primary_key && !is_tenant {
            // A pseudonym tells rows apart as well as its value does.
            key = key.filter(|_| {
                named
                    .iter()
                    .map(|named| named.treatment)
                    .max()
                    .is_some_and(|treatment| treatment != Treatment::Redact)
            });
            key.iter_mut().for_each(|key| key.push(columns.len()));
        }
        if !named.is_empty() {
            columns.push(stored.allowed(column, &named)?);
        }
    }
    for (name, sql) in &rule.computed {
        if columns.iter().any(|column| dialect.same(&column.name, name)) {
            return Err((
                format!("`{name}` is both a column and computed"),
                "give the computed one another name".into(),
            ));
        }
        let (sql, fields) = (values::parenthesised(sql), vec![format!("{}.{name}", rule.name)]);
        let exposed = dialect.quote(&serial_name(name, stored.table.columns.len() + columns.len()));
        let (type_name, comment, redacted) = Default::default();
        columns.push(Column {
            name: name.clone(),
            sql,
            exposed,
            plain: false,
            has_dictionary: stored.table.columns.iter().any(catalog::Column::has_dictionary),
            type_name,
            comment,
            fields,
            redacted,
            uses_pseudonym_key: false,
        });
    }
    for (name, comment) in &rule.comments {
        let help = format!(
            "the allowed columns are: {}",
            listed(columns.iter().map(|column| column.name.as_str()))
        );
        let column = columns.iter_mut().find(|column| dialect.same(&column.name, name));
        column
            .ok_or((
                format!("there is a comment on `{name}`, which is not an allowed column"),
                help,
            ))?
            .comment
            .clone_from(comment);
    }

    let subject = |(kind, path): &(String, Vec<String>)| {
        let (name, keys) =
            path.split_first().map_or(("", &[][..]), |(name, keys)| (name.as_str(), keys));
        let id = values::as_text(dialect, &stored.sql(name)?, stored.column(name)?, keys);
        // A row that ClickHouse makes up, as in an outer join, would otherwise have the id ''.
        Ok((
            kind.clone(),
            if dialect == Dialect::Clickhouse { format!("toNullable({id})") } else { id },
        ))
    };
    let rows = rows(&stored, rules, catalog, 0)?;
    Ok(Table {
        label: rule.name.clone(),
        namespace: stored.table.namespace.clone(),
        name: stored.table.name.clone(),
        sql: stored.table_sql(),
        comment: rule.description.clone().unwrap_or_else(|| stored.table.comment.clone()),
        columns,
        subjects: rule.subjects.iter().map(subject).collect::<Fit<_>>()?,
        subjects_can_fail: rule.subjects.iter().any(|(_, path)| path.len() > 1),
        key: key.unwrap_or_default(),
        owned_by_join: stored.table.is_view || rows.may_join(),
        rows,
    })
}

fn rows(stored: &Stored<'_>, rules: &[TableRule], catalog: &Catalog, depth: usize) -> Fit<Rows> {
    let owner = match &stored.rule.tie {
        Tie::Shared => Owner::Everyone,
        Tie::Tenant(name) => {
            Owner::Tenant { column: stored.sql(name)?, class: stored.column(name)?.class }
        }
        Tie::Parent { table, column, references } => {
            let parent =
                rules.iter().find(|rule| rule.name == *table && !matches!(rule.tie, Tie::Shared));
            let parent = parent.filter(|_| depth < rules.len()).ok_or_else(|| {
                let help = "a parent is another of this tool's tables, and the parents end at one with `tenant`";
                (format!("the parent `{table}` does not lead to a tenant"), help.into())
            })?;
            let parent = Stored::new(stored.dialect, parent, catalog)?;
            Owner::Parent {
                column: stored.sql(column)?,
                table: parent.table_sql(),
                references: parent.sql(references)?,
                // In a correlated subquery, a parent of the same name would be taken for its child.
                unique: parent.column(references)?.unique
                    && !stored.dialect.same(&parent.table.name, &stored.table.name),
                rows: Box::new(rows(&parent, rules, catalog, depth + 1)?),
            }
        }
    };
    Ok(Rows::new(stored.dialect, owner, stored.rule.filter.as_deref()))
}

/// A rule, and its table as the database has it.
struct Stored<'a> {
    dialect: Dialect,
    rule: &'a TableRule,
    table: &'a catalog::Table,
}

impl<'a> Stored<'a> {
    fn new(dialect: Dialect, rule: &'a TableRule, catalog: &'a Catalog) -> Fit<Self> {
        let help = "write its name as the database spells it, with its schema if it needs one: tables.\"sales.bookings\"";
        let table = catalog
            .table(rule)
            .ok_or((format!("the database has no table `{}`", rule.name), help.into()))?;
        Ok(Self { dialect, rule, table })
    }

    fn table_sql(&self) -> String {
        format!(
            "{}.{}",
            self.dialect.quote(&self.table.namespace),
            self.dialect.quote(&self.table.name)
        )
    }

    fn column(&self, name: &str) -> Fit<&'a catalog::Column> {
        self.table.columns.iter().find(|column| self.dialect.same(&column.name, name)).ok_or_else(
            || {
                let names = listed(self.table.columns.iter().map(|column| column.name.as_str()));
                (
                    format!("table `{}` has no column `{name}`", self.rule.name),
                    format!("its columns are: {names}"),
                )
            },
        )
    }

    /// With the table's name, so that nothing around the table can stand in for it.
    fn sql(&self, name: &str) -> Fit<String> {
        Ok(format!(
            "{}.{}",
            self.dialect.quote(&self.table.name),
            self.dialect.quote(&self.column(name)?.name)
        ))
    }

    fn allowed(&self, column: &catalog::Column, named: &[&ColumnRule]) -> Fit<Column> {
        let (dialect, name, stored) = (self.dialect, &column.name, self.sql(&column.name)?);
        let whole =
            named.iter().filter(|named| named.path.len() == 1).map(|named| named.treatment).max();
        let mut keys: Vec<(&[String], Treatment)> = Vec::new();
        for named in
            named.iter().filter(|named| named.path.len() > 1 && whole != Some(Treatment::Redact))
        {
            let path = named.path.get(1..).unwrap_or_default();
            match keys.iter_mut().find(|(known, _)| *known == path) {
                Some((_, treatment)) => *treatment = named.treatment.max(*treatment),
                None => keys.push((path, named.treatment)),
            }
        }
        let overlap = keys
            .iter()
            .any(|(a, _)| keys.iter().any(|(b, _)| b.len() > a.len() && b.starts_with(a)));
        if overlap
            || (whole == Some(Treatment::Plain) && column.class == Class::Bag)
            || (whole.is_some() && !keys.is_empty())
        {
            let help = format!(
                "name only the keys that may leave, such as \"{name}.branch\", so that a key added later stays in"
            );
            return Err((
                format!(
                    "`{name}` in table `{}` has keys of its own, and is named whole",
                    self.rule.name
                ),
                help,
            ));
        }

        let (sql, type_name) = match whole {
            Some(Treatment::Plain) => (stored, column.type_name.clone()),
            Some(Treatment::Redact) => (values::redacted(dialect), "always '[redacted]'".into()),
            Some(Treatment::Pseudonym) => (
                values::pseudonym(dialect, &values::as_text(dialect, &stored, column, &[])),
                "pseudonym".into(),
            ),
            None => (values::object(dialect, &stored, column, &keys), super::describe::keys(&keys)),
        };
        keys.extend(whole.map(|treatment| (&[][..], treatment)));
        let labels = |redacted: bool| {
            let keys =
                keys.iter().filter(|(_, treatment)| redacted == (*treatment == Treatment::Redact));
            keys.map(|(path, _)| {
                path.iter()
                    .fold(format!("{}.{name}", self.rule.name), |label, key| label + "." + key)
            })
            .collect()
        };
        let is_stored = whole == Some(Treatment::Plain);
        // In ClickHouse an alias hides the column of its name, also from the operator's SQL.
        let place =
            self.table.columns.iter().position(|other| other.name == *name).unwrap_or_default();
        Ok(Column {
            name: name.clone(),
            sql,
            exposed: dialect.quote(&if is_stored {
                name.clone()
            } else {
                serial_name(name, place)
            }),
            plain: is_stored && column.class.compares_safely(),
            has_dictionary: column.has_dictionary(),
            type_name,
            comment: column.comment.clone(),
            fields: labels(false),
            redacted: labels(true),
            uses_pseudonym_key: keys
                .iter()
                .any(|(_, treatment)| *treatment == Treatment::Pseudonym),
        })
    }
}
