//! Function calls, aggregates, windows and lambdas.

use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    LambdaFunction, ObjectName, WindowFrameBound, WindowSpec, WindowType,
};

use super::{
    Counts, Rewriter, clause,
    from::idents,
    names::{Traits, dotted},
    subjects::Gives,
};
use crate::{
    functions::Kind,
    parse::{Marked, TIME_UNITS, is_among},
    refusal::{Result, refuse, shown, unsupported},
};

/// ClickHouse's functions whose first argument may be a unit without quotes.
const TAKE_A_UNIT: &str = "dateadd date_add datesub date_sub datediff date_diff timestampadd \
    timestampsub timestampdiff";
/// ClickHouse's functions whose second argument names a type.
const TAKE_A_TYPE: [&str; 3] = ["cast", "accuratecast", "accuratecastornull"];
/// Functions that may give another value each time, or several.
const VOLATILE: &str =
    "random rand randcanonical clock_timestamp gen_random_uuid generate_series unnest";

impl Rewriter<'_> {
    pub(super) fn call(&mut self, function: &Function) -> Result<String> {
        let Function {
            name,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over,
            uses_odbc_syntax: _,
        } = function;
        let name = self.function_name(name)?;
        let lowercase = name.to_ascii_lowercase();
        if let Some(namespace) = self.current_namespace(function, &lowercase) {
            return Ok(namespace);
        }
        let Some(kind) = self.schema.function(&lowercase) else {
            let name = shown(&name);
            return refuse!(
                Function,
                "The function {name} is not available here. Write the query without it."
            );
        };
        let aggregates = self.is_aggregate(function);
        self.counts.aggregates += usize::from(aggregates);
        self.counts.windows += usize::from(over.is_some());
        self.counts.volatile += usize::from(kind == Kind::Extra || is_among(&lowercase, VOLATILE));
        // Nothing says whether the operator's function is an aggregate.
        if kind == Kind::Extra && self.scope().in_outputs && self.scope().after_grouping {
            self.lose_subjects();
        }

        let (after_grouping, refs) = (self.scope().after_grouping, self.refs.len());
        self.scope().after_grouping &= !aggregates;
        let mut sql =
            name + &self.arguments(parameters, &lowercase)? + &self.arguments(args, &lowercase)?;
        if !within_group.is_empty() {
            let keys = self.sort_keys(within_group, Self::expression)?;
            sql += &format!(" WITHIN GROUP (ORDER BY {keys})");
        }
        if let Some(filter) = filter {
            sql += &format!(" FILTER (WHERE {})", self.expression(filter)?);
        }
        self.scope().after_grouping = after_grouping;
        if aggregates {
            // An aggregate of nothing but an outer query's columns belongs to that query.
            let level = self.scopes.len() - 1;
            let read = self.refs.iter().skip(refs).map(|it| it.scope).filter(|it| *it <= level);
            let owner = read.max().unwrap_or(level);
            if let Some(scope) = self.scopes.get_mut(owner) {
                scope.has_aggregate = true;
                scope.carrying = if owner < level { scope.carrying.lost() } else { scope.carrying };
            }
        }

        sql += &clause(" ", null_treatment.map(|nulls| nulls.to_string()));
        // The type would be given as its number.
        let as_text = if lowercase == "pg_typeof" { self.dialect.text_cast() } else { "" };
        Ok(sql + as_text + &self.over(over.as_ref())?)
    }

    /// Completes what is known of a call. `before` and `refs` are from before it was written.
    pub(super) fn after_call(
        &mut self,
        function: &Function,
        sql: &str,
        traits: Traits,
        before: Counts,
        refs: usize,
    ) -> Result<Traits> {
        let is_aggregate = self.is_aggregate(function);
        if !is_aggregate && function.over.is_none() {
            return Ok(traits);
        }
        let risks = self.counts.risks - before.risks;
        if is_aggregate && risks > 0 && self.dialect.aggregates_before_joins() {
            self.fails_early = true;
            self.note_tested(refs..self.refs.len());
        } else if is_aggregate {
            // No condition around it can choose rows by its arguments.
            let level = self.scopes.len() - 1;
            let own = self.refs.iter_mut().skip(refs).filter(|it| it.scope == level);
            own.for_each(|it| it.is_noted = true);
        }
        let settled = !self.dialect.simplifies_aggregates_of_keys();
        if settled {
            self.counts.settled_risks = before.settled_risks + risks;
        }
        self.note_mixing(function, sql, Traits { settled, ..traits }, refs)
    }

    pub(super) fn over(&mut self, over: Option<&WindowType>) -> Result<String> {
        Ok(match over {
            Some(WindowType::WindowSpec(spec)) => format!(" OVER {}", self.window(spec)?),
            Some(WindowType::NamedWindow(name)) => format!(" OVER {}", self.window_name(name)?),
            None => String::new(),
        })
    }

    pub(super) fn lowercase_name(&self, function: &Function) -> String {
        self.function_name(&function.name).unwrap_or_default().to_ascii_lowercase()
    }

    /// SQLite's `min` and `max` of several values are no aggregates.
    pub(super) fn is_aggregate(&self, function: &Function) -> bool {
        let name = self.lowercase_name(function);
        let of_several = matches!(&function.args, FunctionArguments::List(list) if list.args.len() > 1)
            && ["min", "max"].contains(&name.as_str());
        function.over.is_none()
            && !of_several
            && (self.schema.function(&name) == Some(Kind::Aggregate)
                || !function.within_group.is_empty())
    }

    /// Checks a function's name. The agent's spelling stays, since ClickHouse's is case-sensitive.
    pub(super) fn function_name(&self, name: &ObjectName) -> Result<String> {
        let parts = idents(name)?;
        let own = match parts.as_slice() {
            [catalog, _]
                if self.dialect.has_pg_catalog() && self.dialect.fold(catalog) == "pg_catalog" =>
            {
                parts.get(1..).unwrap_or_default()
            }
            all => all,
        };
        let name = dotted(own);
        if own.iter().all(is_plain) {
            Ok(name)
        } else {
            refuse!(Function, "The function {} is not available here.", shown(&name))
        }
    }

    /// Writes one argument. `first` says that the function works on it, so it is seldom a constant.
    pub(super) fn argument(&mut self, argument: &FunctionArg, first: bool) -> Result<String> {
        let (name, value) = match argument {
            FunctionArg::Unnamed(value) => (String::new(), value),
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. }
                if self.dialect.has_named_arguments() && is_plain(name) =>
            {
                (format!("{} => ", self.dialect.quote(&self.dialect.fold(name))), arg)
            }
            _ => return unsupported("This form of argument"),
        };
        match value {
            FunctionArgExpr::Expr(expr) if first => Ok(name + &self.expression(expr)?),
            FunctionArgExpr::Expr(expr) => Ok(name + &self.value(expr)?),
            _ => refuse!(Column, "Only count(*) takes a *. Name the columns."),
        }
    }

    pub(super) fn window(&mut self, spec: &WindowSpec) -> Result<String> {
        self.scope().group_keys = None;
        let WindowSpec { window_name, partition_by, order_by, window_frame } = spec;
        let excluded = window_name.as_ref().and_then(Marked::marker);
        let base = window_name.as_ref().filter(|_| excluded.is_none());
        let mut sql = base.map(|name| self.window_name(name)).transpose()?.unwrap_or_default();
        sql += &clause(" PARTITION BY ", self.list(partition_by, Self::sort_value)?);
        sql += &clause(" ORDER BY ", self.sort_keys(order_by, Self::sort_value)?);
        if let Some(frame) = window_frame {
            let start = self.bound(&frame.start_bound)?;
            sql += &match &frame.end_bound {
                Some(end) => format!(" {} BETWEEN {start} AND {}", frame.units, self.bound(end)?),
                None => format!(" {} {start}", frame.units),
            };
        }
        Ok(format!("({}{})", sql.trim_start(), clause(" ", excluded.map(String::from))))
    }

    /// Windows have names of their own, which nothing else can be taken for.
    pub(super) fn window_name(&self, name: &Ident) -> Result<String> {
        if is_plain(name) {
            Ok(self.dialect.quote(&self.dialect.fold(name)))
        } else {
            unsupported("This name for a window")
        }
    }

    pub(super) fn lambda(&mut self, lambda: &LambdaFunction) -> Result<String> {
        let outer = self.scope().parameters.clone();
        let parameters = self.list(lambda.params.iter(), |this, parameter| {
            let ours = this.new_name(&parameter.name.value);
            this.scope().parameters.insert(0, (parameter.name.value.clone(), ours.clone()));
            this.count_columns(outer.len() + 1).map(|()| ours)
        })?;
        let body = self.expression(&lambda.body)?;
        self.scope().parameters = outer;
        Ok(format!("({parameters}) -> {body}"))
    }

    fn arguments(&mut self, arguments: &FunctionArguments, function: &str) -> Result<String> {
        let list = match arguments {
            FunctionArguments::None => return Ok(String::new()),
            FunctionArguments::Subquery(query) => {
                return Ok(self.subquery(query, Gives::Values)?.sql);
            }
            FunctionArguments::List(list) => list,
        };
        let takes_text_first = is_among(function, "date time datetime julianday unixepoch");
        let mut sql =
            list.duplicate_treatment.map(|distinct| format!("{distinct} ")).unwrap_or_default();
        let filter = list.args.last().and_then(marked_filter);
        let args =
            list.args.get(..list.args.len() - usize::from(filter.is_some())).unwrap_or_default();
        sql += &self.list(args.iter().enumerate(), |this, (place, argument)| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name))
                if this.dialect.has_row_values() =>
            {
                let (name, counts) =
                    (idents(name)?, function == "count" && list.duplicate_treatment.is_none());
                this.whole_row(&name, counts)?.map_or_else(|| this.no_source(&name), Ok)
            }
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                if function == "count" && args.len() == 1 =>
            {
                Ok("*".into())
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(word))) if place == 0 => {
                let takes_unit =
                    this.dialect.has_unquoted_units() && is_among(function, TAKE_A_UNIT);
                if takes_unit && list.args.len() > 2 && is_among(&word.value, TIME_UNITS) {
                    Ok(word.value.clone())
                } else {
                    this.argument(argument, !(takes_text_first && is_among(&word.value, "now")))
                }
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(name))
                if place == 1 && TAKE_A_TYPE.contains(&function) =>
            {
                let Some(name) = super::literal::text(name) else {
                    return unsupported("A computed type");
                };
                this.string(&this.known_type(name.into())?)
            }
            _ => this.argument(argument, place == 0),
        })?;
        for clause in &list.clauses {
            sql += &match clause {
                FunctionArgumentClause::OrderBy(keys) => {
                    format!(" ORDER BY {}", self.sort_keys(keys, Self::expression)?)
                }
                FunctionArgumentClause::Separator(text) => {
                    format!(" SEPARATOR {}", self.literal(&text.value)?)
                }
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => format!(" {nulls}"),
                _ => return unsupported("This clause among a function's arguments"),
            };
        }
        Ok(match filter {
            Some(filter) => format!("({sql}) FILTER (WHERE {})", self.argument(filter, true)?),
            None => format!("({sql})"),
        })
    }

    fn bound(&mut self, bound: &WindowFrameBound) -> Result<String> {
        match bound {
            WindowFrameBound::Preceding(Some(distance)) => {
                Ok(self.expression(distance)? + " PRECEDING")
            }
            WindowFrameBound::Following(Some(distance)) => {
                Ok(self.expression(distance)? + " FOLLOWING")
            }
            fixed => Ok(fixed.to_string()),
        }
    }
}

pub(super) fn values(arguments: &FunctionArguments) -> impl Iterator<Item = &Expr> {
    let list = match arguments {
        FunctionArguments::List(list) => list.args.as_slice(),
        _ => &[],
    };
    list.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    })
}

/// The parser was given ClickHouse's FILTER as a last argument.
pub(super) fn marked_filter(argument: &FunctionArg) -> Option<&FunctionArg> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Function(Function {
            name,
            args: FunctionArguments::List(list),
            ..
        }))) if name.marker() == Some("FILTER") && list.args.len() == 1 => list.args.first(),
        _ => None,
    }
}

fn is_plain(name: &Ident) -> bool {
    !name.value.is_empty()
        && name.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
