//! One SELECT.

use sqlparser::ast::{
    Distinct, Expr, NamedWindowDefinition, NamedWindowExpr, Select, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::{
    Counts, Rewriter, clause,
    condition::Clause,
    from::idents,
    names::{Column, Scope, Traits, dotted},
    order::{Detail, KeyOf, Outputs, Tail, unnested},
    query::{Context, Output, Relation},
    subjects::Gives,
    totals::holds_own_row,
};
use crate::{
    parse::name_parts,
    refusal::{Result, not_read_only, refuse, unsupported},
    schema::Ids,
};

impl Rewriter<'_> {
    pub(super) fn select(
        &mut self,
        select: &Select,
        place: Context,
        tail: Tail<'_>,
    ) -> Result<Relation> {
        check_clauses(select)?;
        let (before, refs) = (self.counts, self.refs.len());
        self.scopes.push(Scope {
            carrying: place.carrying,
            is_in_from: place.is_in_from,
            has_made_up_rows: select.from.is_empty(),
            windows_hold_own_row: select.named_window.iter().all(|NamedWindowDefinition(_, window)| {
                matches!(window, NamedWindowExpr::WindowSpec(window) if holds_own_row(window))
            }),
            ..Scope::default()
        });
        let aliases: Vec<_> = select
            .projection
            .iter()
            .map(|item| match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    Some((self.dialect.fold(alias).into_owned(), self.new_name(&alias.value)))
                }
                _ => None,
            })
            .collect();
        self.scope().aliases = aliases.iter().flatten().cloned().collect();
        let (mut from, mut pushdown) = self.from(&select.from)?;
        // Any table may turn out to be fenced, and so be such a subquery.
        if place.gives == Some(Gives::Answer)
            && self.dialect.loses_where_under_in()
            && self.scope().sources.len() == 1
        {
            from += &format!(", (SELECT 1) AS {}", self.new_name("one"));
        }
        let outputs = self.outputs(select, &aliases)?;

        // PREWHERE is only an order of work, which a stand-in leaves to the engine, unless a join
        // makes up or picks rows by what it left.
        if select.prewhere.is_some() && self.scope().before_right_join > 0 {
            return unsupported("PREWHERE with a RIGHT, FULL, ANY or ASOF JOIN");
        }
        let mut conditions = Vec::new();
        for condition in select.prewhere.iter().chain(&select.selection) {
            conditions.push(self.condition(condition, &mut pushdown, Clause::default())?);
        }
        let conditions = if conditions.len() > 1 {
            format!("({})", conditions.join(") AND ("))
        } else {
            conditions.concat()
        };
        self.copy_inside(pushdown);
        let (mut keys, modifiers, grouped) = self.group_by(&select.group_by, &outputs)?;

        self.scope().after_grouping = true;
        let has_keys = !keys.is_empty() || !modifiers.is_empty();
        let is_grouped = has_keys || self.scope().has_aggregate;
        let having = select.having.as_ref().map(|it| self.having(it, is_grouped)).transpose()?;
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
        let qualify = select.qualify.as_ref().map(|it| self.having(it, false)).transpose()?;
        let mut distinct = match &select.distinct {
            None | Some(Distinct::All) => String::new(),
            Some(Distinct::Distinct) => "DISTINCT ".into(),
            Some(Distinct::On(keys)) => format!(
                "DISTINCT ON ({}) ",
                self.list(keys, |this, key| this.key(key, &outputs, KeyOf::Order))?
            ),
        };
        let tail = self.select_tail(tail, &outputs)?;
        keys += &self.implied_keys(&grouped);
        let merges = matches!(select.distinct, Some(Distinct::Distinct));
        for output in outputs.details.iter().filter(|_| merges || place.is_in_from) {
            self.sort_by(output);
            if place.is_in_from {
                self.note_tested(output.refs.clone());
            }
        }

        let can_wrap = self.can_wrap(before, refs, self.scopes.len() - 1) && !grouped.has_totals;
        if merges && (self.scope().sorts_by_others || !can_wrap) {
            self.lose_subjects();
        }
        let is_grouped = has_keys
            || self.scope().has_aggregate
            || having.is_some() && !self.dialect.clauses_see_aliases();
        let mixes = is_grouped || merges || self.counts.windows > before.windows;
        if mixes
            && self.scope().has_late_correlation
            && self.dialect.misreads_grouped_outer_columns()
        {
            self.fence_region();
        }
        let mut ids = self.subjects(&outputs, Some(&grouped).filter(|_| is_grouped), before, refs);
        let is_one_total = is_grouped && !has_keys && having.is_none() && distinct.is_empty();
        if is_one_total && conditions.is_empty() && can_wrap {
            self.sample_subjects(&mut ids, &from, before);
        }
        if is_one_total
            && tail.is_empty()
            && ids.is_empty()
            && place.gives == Some(Gives::Values)
            && let Some(relation) = self.extreme(select, &outputs, &from, &conditions)?
        {
            self.scopes.pop();
            return Ok(relation);
        }
        // No engine groups within a recursion, so any recursive CTE here is complete.
        let can_defer = is_grouped
            && self.keeps_its_columns(refs, self.scopes.len() - 1)
            && place.gives.is_none()
            && (distinct.is_empty() && modifiers.is_empty() && !self.scope().sorts_by_others)
            && (self.counts.windows, self.counts.volatile) == (before.windows, before.volatile);
        let deferred = can_defer.then(|| self.defer_subjects(&ids, &grouped)).flatten();
        if modifiers.is_empty() && (deferred.is_some() || ids.iter().any(Ids::needs_sort)) {
            let texts = grouped
                .keys
                .iter()
                .filter(|(_, column)| column.is_none_or(|it| it.traits.may_be_text()));
            keys.extend(texts.map(|(key, _)| self.rest_of_key(key)));
        }
        let scope = self.scopes.pop().unwrap_or_default();
        let hint = if scope.has_json_table { "" } else { self.dialect.merge_hint() };
        self.has_totals_row |= grouped.has_totals;
        let merges = merges && !ids.is_empty();
        if merges {
            distinct.clear();
        }
        let (relation, ids) = match &deferred {
            Some(deferred) => (Relation::default(), deferred.outputs.clone()),
            None => self.carrying(ids),
        };
        let values = outputs.details.iter().zip(&outputs.columns);
        let values = values.map(|(output, column)| format!("{} AS {}", output.sql, column.alias));
        let sql = [
            format!("SELECT {hint}{distinct}{}{ids}", Vec::from_iter(values).join(", ")),
            clause(" FROM ", from),
            clause(" WHERE ", conditions),
            clause(" GROUP BY ", keys + &modifiers),
            clause(" HAVING ", having),
            clause(" WINDOW ", windows),
            clause(" QUALIFY ", qualify),
        ];
        let relation = Relation {
            sql: sql.concat(),
            columns: outputs.columns,
            has_one_row: is_grouped && !has_keys && self.counts.volatile == before.volatile,
            has_made_up_rows: scope.has_made_up_rows,
            ..relation
        };
        let mut relation = match deferred {
            Some(deferred) => self.looked_up(relation, deferred),
            None if merges => self.merged(relation, ""),
            None => relation,
        };
        relation.sql += &tail;
        Ok(relation)
    }

    fn outputs(
        &mut self,
        select: &Select,
        aliases: &[Option<(String, String)>],
    ) -> Result<Outputs> {
        let hidden = if self.dialect.outputs_see_aliases() {
            Vec::new()
        } else {
            std::mem::take(&mut self.scope().aliases)
        };
        (self.scope().after_grouping, self.scope().in_outputs) = (true, true);
        let mut outputs = Outputs::default();
        for (place, (item, alias)) in select.projection.iter().zip(aliases).enumerate() {
            match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    let written = self.item_texts.get(select.select_token.0.span.start, place);
                    let written = written.filter(|_| alias.is_none());
                    self.output_expression(expr, alias.clone(), written, &mut outputs)?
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
                    match self.scope().starred(dialect, &qualifier) {
                        columns if columns.is_empty() => return self.no_source(&qualifier),
                        columns => self.wildcard(columns, options, &mut outputs)?,
                    }
                }
                _ => return unsupported("This form of select item"),
            }
        }
        if outputs.columns.is_empty() {
            return refuse!(Column, "The SELECT gives no column. Name some, from a table in FROM.");
        }
        self.scope().aliases.extend(hidden);
        let scope = self.scope();
        (scope.after_grouping, scope.in_outputs, scope.defining) = (false, false, None);
        Ok(outputs)
    }

    fn output_expression(
        &mut self,
        expr: &Expr,
        alias: Option<(String, String)>,
        written: Option<&str>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        self.count_columns(1)?;
        self.scope().defining = alias.as_ref().map(|(_, ours)| ours.clone());
        let (before, refs) = (self.counts, self.refs.len());
        let sql = self.expression(expr)?;
        let is_column = name_parts(unnested(expr)).is_some();
        let stored = self.refs.get(refs).filter(|_| is_column).and_then(|it| it.stored);
        let own_name = self.default_name(expr, stored, written);
        let spelling = match unnested(expr) {
            Expr::CompoundIdentifier(parts) => Some(dotted(parts)),
            other => written.filter(|_| !is_column).map(|_| other.to_string()),
        };
        let is_named = alias.is_some();
        let (name, alias) = alias.unwrap_or_else(|| (own_name.clone(), self.new_name(&own_name)));
        let other_names = [own_name].into_iter().chain(spelling).collect();
        let (fails_by_row, now) = (self.fails_by_row(before), self.counts);
        let own = self.note_evenness(expr, self.traits_of(unnested(expr)))?;
        let mixes = |it: Counts| it.aggregates + it.windows + it.subqueries;
        let is_impersonal = match mixes(now) > mixes(before) {
            true => own.is_even && own.is_measure,
            false => self.refs.iter().skip(refs).all(|it| it.traits.is_impersonal),
        };
        let traits = Traits {
            plain: !fails_by_row,
            is_impersonal: own.is_impersonal || is_impersonal,
            ..own
        };
        self.scope()
            .settled_aliases
            .extend((traits.settled && !is_column).then(|| (alias.clone(), traits)));
        outputs.columns.push(Output { name, alias, traits, is_column, other_names });
        let (column, refs) = (self.only_column(expr, &sql, refs), refs..self.refs.len());
        outputs.details.push(Detail { sql, is_named, column, refs, fails_by_row });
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
            let refs = self.refs.len();
            let sql = self.reference(self.scopes.len() - 1, &column.value);
            let (name, alias) = (self.starred_name(&column), self.new_name(&column.name));
            let column = self.refs.get(refs).copied();
            let traits = column.map(|it| it.traits).unwrap_or_default();
            outputs.columns.push(Output::new(name, alias, traits));
            let (is_named, refs) = (self.dialect.star_counts_as_alias(), refs..self.refs.len());
            outputs.details.push(Detail {
                sql,
                is_named,
                column,
                refs,
                fails_by_row: !traits.plain,
            });
        }
        Ok(())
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
        refuse!(Unsupported, "TOP is not supported here. Use LIMIT.")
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
