//! Tells an aggregate that gives a total from one that lets a person's own values through.
//!
//! A total treats its rows alike. FILTER and CASE split them, and then each part must be a total by
//! itself. Any other way to favour a row, and any aggregate not named here, counts as keeping values.

use sqlparser::ast::{
    BinaryOperator as Op, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    UnaryOperator, Value, WindowFrameBound, WindowSpec, WindowType,
};

use super::{
    Rewriter,
    call::{marked_filter, values},
    literal::whole_number,
    names::Traits,
    order::unnested,
    proof::address,
    subjects::Carrying,
};
use crate::{
    parse::{Marked, is_among, marked_operator, name_parts},
    refusal::Result,
    schema::Ids,
};

/// The starts of the names of aggregates in whose result no row's value survives.
const TOTALS: &str =
    "count sum total avg std var corr covar regr_ uniq skew kurt entropy bool_ every grouping";
/// The same for those that give one of their values, which is a statistic only if it is a measure.
const EXTREMES: &str = "min max percentile_ median quantile mode";
const RANKS: &str = "row_number rank dense_rank percent_rank cume_dist ntile";
const NEIGHBOURS: &str = "lag lead laginframe leadinframe first_value last_value nth_value";
/// Functions that make a measure, in the same way for any row.
const MEASURING: &str = "round ln log log10 sqrt jsonb_array_length json_length length quarter day to_days unix_timestamp char_length cardinality date year month julianday unixepoch \
    strftime date_part date_trunc age datediff date_diff timestampdiff todate tofloat64 toint64";
/// With more columns than this, a product can be zero for all rows but one.
const MAX_COLUMNS: usize = 6;

/// An aggregate or a window among a SELECT's outputs.
pub(super) enum Mixing {
    /// `over` is a window's clause, and whether its frame holds the current row.
    Aggregate { picks: Vec<Pick>, keeps: Keeps, over: Option<(String, bool)> },
    /// The branches of an output's CASE, which a query around this one may add up.
    Choice(Vec<Pick>),
    /// The SQL around a value that gives that value of another row, as `lag` does.
    Neighbour { before: String, after: String },
}

#[derive(PartialEq, Eq)]
pub(super) enum Keeps {
    Never,
    /// The aggregate gives one row's measure, which in a small group is as good as its person's.
    Extremes,
    /// The aggregate keeps a value in the groups for which this SQL holds.
    If(String),
    Always,
}

/// The SQL around a value that makes it NULL but in some of a group's rows. The default picks all.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Pick {
    before: String,
    after: String,
    pub has_subquery: bool,
    /// It compares an id.
    pub is_by_id: bool,
}

/// What an aggregate's arguments are made of.
#[derive(Default)]
struct Figure<'e> {
    columns: Vec<&'e Expr>,
    choices: Vec<Choice<'e>>,
    /// How many of the columns were made by a choice in a subquery.
    chosen: usize,
}

/// A CASE or its like. The flag of a branch says that it gives 0 or NULL.
struct Choice<'e> {
    whole: &'e Expr,
    operand: Option<&'e Expr>,
    arms: Vec<(&'e Expr, bool)>,
    otherwise: bool,
}

impl Pick {
    pub fn of(&self, ids: &Ids) -> Ids {
        ids.picked(&self.before, &self.after)
    }

    pub fn len(&self) -> usize {
        self.before.len() + self.after.len()
    }

    fn new(before: String) -> Self {
        Self {
            has_subquery: before.contains("SELECT"),
            before,
            after: " END".into(),
            is_by_id: false,
        }
    }

    fn within(&self, outer: &Self) -> Self {
        Self {
            before: outer.before.clone() + &self.before,
            after: self.after.clone() + &outer.after,
            has_subquery: self.has_subquery || outer.has_subquery,
            is_by_id: self.is_by_id || outer.is_by_id,
        }
    }
}

impl Rewriter<'_> {
    /// Notes whose values an aggregate or window lets through, and completes its `traits`. `sql` is
    /// the call as it was written, and its references start at `refs`.
    pub(super) fn note_mixing(
        &mut self,
        function: &Function,
        sql: &str,
        traits: Traits,
        refs: usize,
    ) -> Result<Traits> {
        let name = self.lowercase_name(function);
        let (arguments, filters) = arguments(function, &name);
        let mut figure = Figure::default();
        let is_measure = arguments.iter().try_fold(true, |all, argument| {
            // An id can single a row out only within arithmetic.
            let is_id = name_parts(unnested(argument)).is_some()
                && self.own_refs(refs).all(|it| it.stored.is_some());
            let own = is_id.then(|| self.traits_of(unnested(argument)).is_measure);
            Some(all & own.or_else(|| self.figure(argument, &mut figure))?)
        });
        let is_measure = is_measure.filter(|_| {
            figure.columns.len() <= MAX_COLUMNS && figure.choices.len() + figure.chosen <= 1
        });
        let is = |starts: &str| {
            starts.split_whitespace().any(|it| name.starts_with(it)) && !name.contains("map")
        };
        let counts = is("count uniq bool_ every") || is_among(&name, RANKS);
        let is_about_nobody = self.refs.iter().skip(refs).all(|it| self.is_about_nobody(it));
        let keeps = match is_measure {
            _ if counts => Keeps::Never,
            _ if is_about_nobody && !sql.contains("SELECT") => Keeps::Never,
            Some(_) if is(TOTALS) => Keeps::Never,
            Some(true) if is(EXTREMES) => Keeps::Extremes,
            _ if self.own_refs(refs).any(|it| !it.traits.is_even) => Keeps::Always,
            // Where a column has no fixed type, only the value can tell a date from a name.
            Some(false)
                if is(EXTREMES)
                    && self.dialect.takes_any_type_name()
                    && function.over.is_none() =>
            {
                Keeps::If(format!(
                    "typeof({sql}) IN ('text', 'blob') AND NOT {sql} GLOB '[12][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'"
                ))
            }
            _ => Keeps::Always,
        };
        let is_neighbour = function.over.is_some() && is_among(&name, NEIGHBOURS);
        let is_figure = counts
            || (is_measure.is_some() && is(TOTALS))
            || (is_measure == Some(true) && (is(EXTREMES) || is_neighbour));
        let traits = Traits {
            is_even: is_figure,
            is_measure: is_figure,
            is_impersonal: is_figure,
            ..traits
        };
        let scope = self.scope();
        if scope.carrying != Carrying::Yes
            || !scope.in_outputs
            || self.is_repeating
            || is_among(&name, RANKS)
        {
            return Ok(traits);
        }

        let after_grouping = self.scope().after_grouping;
        self.scope().after_grouping &= function.over.is_some();
        let mixing = self.again(|this| {
            let over = this.over(function.over.as_ref())?;
            if is_neighbour {
                if function.null_treatment.is_some() || has_clauses(function) {
                    this.lose_subjects();
                }
                let offset = this.part(", ", arguments.get(1).copied())?;
                let before = this.function_name(&function.name)? + "(";
                return Ok(Mixing::Neighbour { before, after: format!("{offset}){over}") });
            }
            let picks = this.picks(is_measure.map(|_| figure), &arguments, &filters, counts)?;
            let holds_own_row = match &function.over {
                Some(WindowType::WindowSpec(window)) => holds_own_row(window),
                _ => true,
            };
            let over = (over, holds_own_row && this.scope().windows_hold_own_row);
            Ok(Mixing::Aggregate { picks, keeps, over: function.over.as_ref().map(|_| over) })
        })?;
        self.scope().mixings.push(mixing);
        self.scope().after_grouping = after_grouping;
        Ok(traits)
    }

    /// Completes the traits of an output, by whether a sum of it would treat all rows alike.
    pub(super) fn note_evenness(&mut self, expr: &Expr, traits: Traits) -> Result<Traits> {
        let mut figure = Figure::default();
        let is_measure =
            self.figure(expr, &mut figure).filter(|_| figure.columns.len() <= MAX_COLUMNS);
        let scope = self.scope();
        let can_pick = scope.is_in_from && scope.carrying == Carrying::Yes && !self.is_repeating;
        let (is_even, chooses) = match (figure.choices.as_slice(), figure.chosen) {
            _ if is_measure.is_none() => (false, false),
            ([], chosen @ ..=1) => (!figure.columns.is_empty(), chosen == 1),
            ([choice], 0) if can_pick && choice.arms.len() <= 4 => {
                let picks = self.again(|this| this.branches(choice, false))?;
                let is_cheap = picks.iter().all(|pick| !pick.has_subquery && !pick.is_by_id);
                self.scope().mixings.extend(is_cheap.then_some(Mixing::Choice(picks)));
                (is_cheap, true)
            }
            _ => (false, false),
        };
        Ok(Traits {
            is_even,
            chooses,
            is_measure: is_measure.filter(|_| is_even).unwrap_or(traits.is_measure),
            ..traits
        })
    }

    /// Writes expressions a second time, without counting them.
    fn again<T>(&mut self, write: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (counts, refs) = (self.counts, self.refs.len());
        self.is_repeating = true;
        let written = write(self);
        self.refs.truncate(refs);
        (self.counts, self.is_repeating) = (counts, false);
        written
    }

    /// The parts of a group that the aggregate treats differently.
    fn picks(
        &mut self,
        figure: Option<Figure<'_>>,
        arguments: &[&Expr],
        filters: &[&Expr],
        counts: bool,
    ) -> Result<Vec<Pick>> {
        let if_given = |this: &mut Self, value: &Expr| {
            Ok(Pick::new(format!("CASE WHEN ({}) IS NOT NULL THEN ", this.value(value)?)))
        };
        let mut picks = Vec::new();
        match figure {
            Some(Figure { columns, choices, .. }) => {
                for choice in &choices {
                    let is_whole =
                        matches!(arguments, [only] if std::ptr::eq(uncast(only), choice.whole));
                    picks.extend(self.branches(choice, is_whole && !counts)?);
                }
                // An outer join's ON chooses rows too.
                if self.scope().has_outer_join && columns.len() > 1 {
                    for column in columns {
                        picks.push(if_given(self, column)?);
                    }
                }
            }
            None if counts => {
                for argument in arguments {
                    picks.push(if_given(self, argument)?);
                }
            }
            None => {}
        }
        if picks.is_empty() {
            picks.push(Pick::default());
        }
        for filter in filters {
            let refs = self.refs.len();
            let before = format!("CASE WHEN {} THEN ", self.expression(filter)?);
            let outer = self.pick(before, refs);
            picks = picks.iter().map(|pick| pick.within(&outer)).collect();
        }
        Ok(picks)
    }

    fn branches(&mut self, choice: &Choice<'_>, skips_nothings: bool) -> Result<Vec<Pick>> {
        let refs = self.refs.len();
        let (mut picks, mut before) =
            (Vec::new(), "CASE".to_owned() + &self.optional(" ", choice.operand)?);
        for (condition, is_nothing) in &choice.arms {
            before += &format!(" WHEN {} THEN ", self.value(condition)?);
            picks.extend(
                (!(*is_nothing && skips_nothings)).then(|| self.pick(before.clone(), refs)),
            );
            before += "NULL";
        }
        picks.extend(
            (!(choice.otherwise && skips_nothings)).then(|| self.pick(before + " ELSE ", refs)),
        );
        Ok(picks)
    }

    /// A pick by the conditions whose references start at `refs`. Asking whether a row is there at
    /// all compares no id.
    fn pick(&self, before: String, refs: usize) -> Pick {
        let (reads_id, pick) = (
            self.own_refs(refs).any(|it| it.stored.is_some() && !it.traits.is_even),
            Pick::new(before),
        );
        let compares = pick.before.contains(['<', '>', '='])
            || pick.before.contains(" IN (")
            || pick.before.contains(" BETWEEN ");
        Pick { is_by_id: reads_id && compares && !pick.has_subquery, ..pick }
    }

    /// Gives whether the expression is a measure, or `None` if it could favour a row unseen.
    fn figure<'e>(&self, expr: &'e Expr, found: &mut Figure<'e>) -> Option<bool> {
        let traits = self.traits_of(expr);
        let mut choose = |operand, arms: Vec<(&'e Expr, &'e Expr)>, otherwise: Option<&'e Expr>| {
            let results = arms.iter().map(|(_, result)| *result).chain(otherwise);
            let is_measure =
                results.clone().try_fold(true, |all, it| Some(all & self.figure(it, found)?));
            let arms =
                arms.iter().map(|(condition, result)| (*condition, is_nothing(result))).collect();
            found.choices.push(Choice {
                whole: expr,
                operand,
                arms,
                otherwise: otherwise.is_none_or(is_nothing),
            });
            is_measure.filter(|_| results.count() <= 32)
        };
        match expr {
            _ if traits.is_even => {
                found.columns.push(expr);
                found.chosen += usize::from(traits.chooses);
                Some(traits.is_measure)
            }
            _ if marked_operator(expr).is_some() => None,
            // A unit, such as `day`, was not written as an expression.
            Expr::Identifier(name) => (name.marker().is_some()
                || !self.traits.contains_key(&address(expr)))
            .then_some(true),
            Expr::Value(_) | Expr::TypedString(_) | Expr::Interval(_) => Some(true),
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
                self.figure(inner, found)
            }
            Expr::Cast { expr, data_type, .. } => {
                let name = data_type.to_string().to_ascii_lowercase();
                self.figure(expr, found)
                    .map(|_| !["text", "char", "string"].iter().any(|it| name.contains(it)))
            }
            Expr::Extract { expr, .. } | Expr::Floor { expr, .. } | Expr::Ceil { expr, .. } => {
                self.figure(expr, found).map(|_| true)
            }
            Expr::BinaryOp { left, op: Op::Plus | Op::Minus | Op::Multiply, right } => {
                self.figure(left, found).and(self.figure(right, found)).map(|_| true)
            }
            Expr::BinaryOp { left, op: Op::Divide, right } => {
                let divisor = match uncast(right) {
                    Expr::Function(it) if self.lowercase_name(it) == "nullif" => {
                        values(&it.args).next()?
                    }
                    other => other,
                };
                self.figure(left, found).and(self.simple(divisor, found)).map(|_| true)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let arms = conditions.iter().map(|arm| (&arm.condition, &arm.result)).collect();
                choose(operand.as_deref(), arms, else_result.as_deref())
            }
            Expr::Function(function) if function.over.is_none() => {
                let (name, arguments) =
                    (self.lowercase_name(function), Vec::from_iter(values(&function.args)));
                match (name.as_str(), arguments.as_slice()) {
                    ("if" | "iif", &[condition, then, otherwise]) => {
                        choose(None, vec![(condition, then)], Some(otherwise))
                    }
                    ("coalesce" | "ifnull" | "abs", _) => arguments
                        .iter()
                        .try_fold(true, |all, it| Some(all & self.simple(it, found)?)),
                    _ if arguments.is_empty() => {
                        is_among(&name, "now current_date current_timestamp today").then_some(true)
                    }
                    _ if is_among(&name, MEASURING) => arguments
                        .iter()
                        .try_for_each(|it| self.figure(it, found).map(drop))
                        .map(|()| true),
                    _ => None,
                }
            }
            _ if is_condition(expr) => {
                found.choices.push(Choice {
                    whole: expr,
                    operand: None,
                    arms: vec![(expr, false)],
                    otherwise: true,
                });
                Some(true)
            }
            _ => None,
        }
    }

    /// Does the same for a place where arithmetic could make one row stand out.
    fn simple<'e>(&self, expr: &'e Expr, found: &mut Figure<'e>) -> Option<bool> {
        let is_simple =
            self.traits_of(uncast(expr)).is_even || matches!(uncast(expr), Expr::Value(_));
        self.figure(expr, found).filter(|_| is_simple)
    }
}

/// Whether no frame of this window can leave the current row out.
pub(super) fn holds_own_row(window: &WindowSpec) -> bool {
    let excludes = window.window_name.as_ref().and_then(Marked::marker).is_some();
    !excludes
        && window.window_frame.as_ref().is_none_or(|frame| {
            !matches!(frame.start_bound, WindowFrameBound::Following(_))
                && !matches!(frame.end_bound, Some(WindowFrameBound::Preceding(_)))
        })
}

/// The values that a call takes from each row, and the conditions that its rows must meet.
fn arguments<'e>(function: &'e Function, name: &str) -> (Vec<&'e Expr>, Vec<&'e Expr>) {
    let (mut arguments, mut filters) =
        (Vec::from_iter(values(&function.args)), Vec::from_iter(function.filter.as_deref()));
    if let FunctionArguments::List(list) = &function.args
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(filter))) =
            list.args.last().and_then(marked_filter)
    {
        arguments.pop();
        filters.push(filter);
    }
    // ClickHouse's `sumIf` and its like take their condition last.
    if name.ends_with("if") {
        filters.extend(arguments.pop());
    }
    if !function.within_group.is_empty() {
        arguments = function.within_group.iter().map(|key| &key.expr).collect();
    }
    (arguments, filters)
}

fn has_clauses(function: &Function) -> bool {
    matches!(&function.args, FunctionArguments::List(list) if !list.clauses.is_empty())
}

fn uncast(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expr {
        expr = inner;
    }
    expr
}

fn is_nothing(result: &Expr) -> bool {
    whole_number(result) == Some(0) || matches!(result, Expr::Value(it) if it.value == Value::Null)
}

fn is_condition(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryOp { op, .. } => {
            matches!(
                op,
                Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq | Op::And | Op::Or
            )
        }
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::In { .. } | Expr::Between { .. } => true,
        Expr::Like { .. } | Expr::ILike { .. } | Expr::Exists { .. } => true,
        _ => false,
    }
}
