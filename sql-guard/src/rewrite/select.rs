//! One SELECT.

use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, NamedWindowDefinition, NamedWindowExpr, Select, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::{
    Rewriter, clause,
    from::idents,
    names::{Column, Scope},
    order::{Keyed, Outputs, Tail, bare},
    query::{Output, Relation},
    stand_in::StandIn,
};
use crate::{
    Code, Dialect,
    refusal::{Result, not_read_only, refuse, unsupported},
};

impl Rewriter<'_> {
    pub(super) fn select(
        &mut self,
        select: &Select,
        carries: bool,
        tail: Tail<'_>,
    ) -> Result<Relation> {
        check_clauses(select)?;
        self.scopes.push(Scope::default());
        let (from, mut facts) = self.from(&select.from)?;
        let outputs = self.outputs(&select.projection)?;

        // PREWHERE is only an order of work, which a stand-in leaves to the engine.
        let mut conditions = Vec::new();
        for condition in select.prewhere.iter().chain(&select.selection) {
            conditions.push(self.condition(condition, &mut facts, None)?);
        }
        let conditions = if conditions.len() > 1 {
            format!("({})", conditions.join(") AND ("))
        } else {
            conditions.concat()
        };
        self.copy_inside(facts);
        let (mut keys, modifiers, grouped) = self.group_by(&select.group_by, &outputs)?;

        self.scope().after_grouping = true;
        let having = select.having.as_ref().map(|having| self.having(having)).transpose()?;
        let windows = self.list(
            &select.named_window,
            |this, NamedWindowDefinition(name, window)| match window {
                NamedWindowExpr::WindowSpec(spec) => {
                    Ok(format!("{} AS {}", this.window_name(name)?, this.window(spec)?))
                }
                NamedWindowExpr::NamedWindow(_) => {
                    unsupported("A window defined as another's name")
                }
            },
        )?;
        let qualify = select.qualify.as_ref().map(|qualify| self.having(qualify)).transpose()?;
        let distinct = match &select.distinct {
            None | Some(Distinct::All) => String::new(),
            Some(Distinct::Distinct) => "DISTINCT ".into(),
            Some(Distinct::On(keys)) => format!(
                "DISTINCT ON ({}) ",
                self.list(keys, |this, key| this.key(key, &outputs, Keyed::Order))?
            ),
        };
        let tail = self.select_tail(tail, &outputs)?;
        keys += &self.implied_keys(&grouped);

        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, modifiers) if keys.is_empty() && modifiers.is_empty());
        let scope = self.scopes.pop().unwrap_or_default();
        let carries =
            carries && !scope.mixes_rows && !is_grouped && distinct.is_empty() && having.is_none();
        let carried = self.subjects(scope, carries);
        let values = outputs
            .details
            .iter()
            .zip(&outputs.columns)
            .map(|((sql, ..), column)| (sql, &column.alias));
        let values: Vec<_> = values
            .chain(carried.iter().map(|(_, sql, alias)| (sql, alias)))
            .map(|(sql, alias)| format!("{sql} AS {alias}"))
            .collect();
        let sql = [
            format!("SELECT {distinct}{}", values.join(", ")),
            clause(" FROM ", Some(from)),
            clause(" WHERE ", Some(conditions)),
            clause(" GROUP BY ", Some(keys + &modifiers)),
            clause(" HAVING ", having),
            clause(" WINDOW ", Some(windows)),
            clause(" QUALIFY ", qualify),
            tail,
        ];
        Ok(Relation {
            sql: sql.concat(),
            columns: outputs.columns,
            carried: carried.into_iter().map(|(kind, _, alias)| (kind, alias)).collect(),
        })
    }

    /// Each type of subject in the scope's rows, with its id's SQL and our name for it.
    fn subjects(&mut self, scope: Scope<'_>, carries: bool) -> Vec<(String, String, String)> {
        let mut subjects = scope.carried;
        for place in scope.stand_ins {
            let Some(stand_in) = self.stand_ins.get_mut(place) else { continue };
            stand_in.carries_subjects = carries;
            let id = |place| {
                format!("{}.{}", stand_in.alias, StandIn::subject_name(self.dialect, place))
            };
            subjects.extend(
                stand_in
                    .table
                    .subjects
                    .iter()
                    .enumerate()
                    .map(|(place, (kind, _))| (kind.clone(), id(place))),
            );
        }
        // A CTE that is joined with itself doubles them.
        if !subjects.is_empty() && (!carries || subjects.len() > super::MAX_TABLES) {
            self.subjects_known = false;
            return Vec::new();
        }
        subjects.into_iter().map(|(kind, sql)| (kind, sql, self.fresh("subject"))).collect()
    }

    fn outputs(&mut self, items: &[SelectItem]) -> Result<Outputs> {
        let aliases: Vec<_> = items
            .iter()
            .map(|item| match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    Some((self.dialect.fold(alias).into_owned(), self.fresh(&alias.value)))
                }
                _ => None,
            })
            .collect();
        // Only in ClickHouse can one output use another.
        let declare =
            |this: &mut Self| this.scope().aliases = aliases.iter().flatten().cloned().collect();
        if self.dialect == Dialect::Clickhouse {
            declare(self);
        }
        self.scope().after_grouping = true;
        let mut outputs = Outputs::default();
        for (item, alias) in items.iter().zip(&aliases) {
            match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    self.output_expression(expr, alias.clone(), &mut outputs)?
                }
                SelectItem::Wildcard(options) => {
                    let columns = self.scope().columns.clone();
                    self.wildcard(columns, options, &mut outputs)?;
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let (dialect, qualifier) = (self.dialect, idents(name)?);
                    match self.scope().qualified(dialect, &qualifier).cloned().collect::<Vec<_>>() {
                        columns if columns.is_empty() => return self.no_source(&qualifier),
                        columns => self.wildcard(columns, options, &mut outputs)?,
                    }
                }
                _ => return unsupported("This form of select item"),
            }
        }
        if outputs.columns.is_empty() {
            return refuse(
                Code::Column,
                "The SELECT gives no column. Name some, from a table in FROM.",
            );
        }
        declare(self);
        (self.scope().after_grouping, self.scope().defining) = (false, None);
        Ok(outputs)
    }

    fn output_expression(
        &mut self,
        expr: &Expr,
        alias: Option<(String, String)>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        self.count_columns(1)?;
        self.scope().defining = alias.as_ref().map(|(_, ours)| ours.clone());
        let (risks, touched) = (self.risks, self.touched.len());
        let sql = self.expression(expr)?;
        let is_column = matches!(bare(expr), Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        let stored = self.touched.get(touched).filter(|_| is_column).and_then(|touch| touch.stored);
        let own_name = self.default_name(expr, stored);
        let given = alias.is_some();
        let (name, alias) = alias.unwrap_or_else(|| (own_name.clone(), self.fresh(&own_name)));
        outputs.columns.push(Output {
            name,
            alias,
            plain: self.risks == risks,
            also: vec![own_name],
        });
        outputs.details.push((sql, given, stored));
        Ok(())
    }

    fn wildcard(
        &mut self,
        mut columns: Vec<Column<'_>>,
        options: &WildcardAdditionalOptions,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let WildcardAdditionalOptions {
            opt_ilike: None,
            opt_exclude: None,
            opt_replace: None,
            opt_rename: None,
            opt_alias: None,
            opt_except,
            ..
        } = options
        else {
            return unsupported("Changing the columns of *");
        };
        for left_out in opt_except
            .iter()
            .flat_map(|except| except.additional_elements.iter().chain([&except.first_element]))
        {
            columns.retain(|column| *column.name != left_out.value);
        }
        self.count_columns(columns.len())?;
        for column in columns {
            let risks = self.risks;
            let sql = self.reference(self.scopes.len() - 1, &column.value);
            let (name, alias) = (column.name.to_string(), self.fresh(&column.name));
            outputs.columns.push(Output {
                name,
                alias,
                plain: self.risks == risks,
                also: Vec::new(),
            });
            // SQLite treats what `*` gives as if it were named with AS.
            outputs.details.push((
                sql,
                self.dialect == Dialect::Sqlite,
                self.touched.last().and_then(|touch| touch.stored),
            ));
        }
        Ok(())
    }

    /// What the engine would call a column that has no alias.
    fn default_name(&self, expr: &Expr, stored: Option<(usize, usize)>) -> String {
        let stored =
            stored.and_then(|(place, column)| self.stand_ins.get(place)?.table.columns.get(column));
        let last = |parts: &[sqlparser::ast::Ident]| {
            parts.last().map(|name| self.dialect.fold(name).into_owned()).unwrap_or_default()
        };
        let mut expr = bare(expr);
        loop {
            let name = match expr {
                Expr::Identifier(name) => {
                    return stored.map_or_else(
                        || self.dialect.fold(name).into(),
                        |column| column.name.clone(),
                    );
                }
                Expr::CompoundIdentifier(parts) => {
                    return stored.map_or_else(|| last(parts), |column| column.name.clone());
                }
                _ if self.dialect != Dialect::Postgres => return expr.to_string(),
                Expr::Function(function) => {
                    return last(&idents(&function.name).unwrap_or_default());
                }
                Expr::Cast { expr: inner, data_type, .. }
                    if matches!(bare(inner), Expr::Value(_) | Expr::BinaryOp { .. }) =>
                {
                    return data_type
                        .to_string()
                        .split(['(', ' ', '['])
                        .next()
                        .unwrap_or_default()
                        .to_ascii_lowercase();
                }
                Expr::Nested(inner)
                | Expr::Cast { expr: inner, .. }
                | Expr::Collate { expr: inner, .. }
                | Expr::CompoundFieldAccess { root: inner, .. } => {
                    expr = inner;
                    continue;
                }
                Expr::Subquery(query) => {
                    match query.body.as_select().and_then(|select| select.projection.first()) {
                        Some(SelectItem::ExprWithAlias { alias, .. }) => {
                            return self.dialect.fold(alias).into();
                        }
                        Some(SelectItem::UnnamedExpr(inner)) => {
                            expr = inner;
                            continue;
                        }
                        _ => "?column?",
                    }
                }
                Expr::Case { .. } => "case",
                Expr::Exists { negated: false, .. } => "exists",
                Expr::Array(_) => "array",
                Expr::Extract { .. } => "extract",
                Expr::Substring { shorthand, .. } => {
                    if *shorthand {
                        "substr"
                    } else {
                        "substring"
                    }
                }
                Expr::Trim { .. } => "btrim",
                Expr::Ceil { .. } => "ceil",
                Expr::Floor { .. } => "floor",
                Expr::Position { .. } => "position",
                Expr::AtTimeZone { .. } => "timezone",
                Expr::Interval(_) => "interval",
                _ => "?column?",
            };
            return name.into();
        }
    }
}

/// A clause that was left out would change the answer in silence, so every one is named here.
fn check_clauses(select: &Select) -> Result<()> {
    #[rustfmt::skip]
    let Select {
        select_token: _, optimizer_hints: _, top_before_distinct: _, window_before_qualify: _, flavor: _,
        distinct: _, projection: _, from: _, prewhere: _, selection: _, group_by: _, having: _, named_window: _, qualify: _,
        into, select_modifiers, top, exclude, value_table_mode, lateral_views, connect_by, cluster_by, distribute_by, sort_by,
    } = select;
    let lists = lateral_views.len()
        + connect_by.len()
        + cluster_by.len()
        + distribute_by.len()
        + sort_by.len();
    if into.is_some() {
        not_read_only()
    } else if top.is_some() {
        refuse(Code::Unsupported, "TOP is not supported here. Use LIMIT.")
    } else if select_modifiers.is_some()
        || exclude.is_some()
        || value_table_mode.is_some()
        || lists > 0
    {
        unsupported("A clause from another database's SQL")
    } else {
        Ok(())
    }
}
