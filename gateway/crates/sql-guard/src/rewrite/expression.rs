//! Expressions. Whatever is not listed here is refused.

use sqlparser::ast::{
    AccessExpr, CaseWhen, CastKind, CeilFloorKind, DateTimeField, Expr, Ident, ObjectName, Query,
    Subscript, UnaryOperator,
};

use super::{
    Rewriter, clause,
    from::idents,
    literal::{time_field, whole_number},
    names::Traits,
    proof::address,
    subjects::Gives,
};
use crate::{
    parse::{Marked, marked_operator, name_parts},
    refusal::{Result, refuse, unsupported},
};

impl Rewriter<'_> {
    pub(super) fn expression(&mut self, expr: &Expr) -> Result<String> {
        let (before, refs) = (self.counts, self.refs.len());
        let (sql, is_column) = match self.json_key(expr)? {
            Some(sql) => (sql, true),
            None => (self.nested(|this| this.write(expr))?, name_parts(expr).is_some()),
        };
        let traits = match self.refs.get(refs..) {
            Some([only]) if is_column => only.traits,
            _ => {
                let proven = self.proven(expr);
                self.counts.risks += usize::from(proven.is_none());
                if self.counts.risks > before.risks && Self::is_safe_constant(expr) {
                    self.counts.risks = before.risks;
                }
                let traits = Traits { value_type: proven.unwrap_or_default(), ..Traits::default() };
                match expr {
                    Expr::Function(function) => {
                        self.after_call(function, &sql, traits, before, refs)?
                    }
                    // A figure that is the same for every row favours none.
                    Expr::Subquery(_)
                        if self.refs.iter().skip(refs).all(|it| it.scope >= self.scopes.len()) =>
                    {
                        let Traits { is_even, is_measure, .. } = self.subquery_traits;
                        Traits { is_even: is_even && is_measure, is_measure, ..traits }
                    }
                    _ => traits,
                }
            }
        };
        self.traits.insert(address(expr), traits);
        Ok(sql)
    }

    /// An expression where a value is expected. SQLite reads `"text"` as a string if no column has
    /// that name, and many honest queries rely on it. Elsewhere such a name is far more likely a
    /// column that is hidden or misspelt, and a silent string would be a wrong answer.
    pub(super) fn value(&mut self, expr: &Expr) -> Result<String> {
        match expr {
            Expr::Identifier(name) if self.may_be_text(name) => {
                match self.resolve(std::slice::from_ref(name))? {
                    Some(column) => Ok(column),
                    None => self.string(&name.value),
                }
            }
            Expr::Nested(inner) => Ok(format!("({})", self.nested(|this| this.value(inner))?)),
            _ => self.expression(expr),
        }
    }

    pub(super) fn collation(&self, name: &ObjectName) -> Result<String> {
        let dialect = self.dialect;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let name = match idents(name)?.as_slice() {
            [name] if !name.value.bytes().all(is_plain) => return unsupported("This collation"),
            [name] if dialect.collation_is_string() => dialect.string(&name.value),
            [name] => dialect.quote(&dialect.fold(name)),
            _ => return unsupported("This collation"),
        };
        Ok(format!(" COLLATE {name}"))
    }

    fn may_be_text(&self, name: &Ident) -> bool {
        self.dialect.double_quotes_may_be_text() && name.quote_style == Some('"')
    }

    fn write(&mut self, expr: &Expr) -> Result<String> {
        if let Some((left, words, right)) = marked_operator(expr) {
            self.counts.risks += 1;
            let left = left.map(|left| self.expression(left)).transpose()?.unwrap_or_default();
            return Ok(format!("{left} {words} {}", self.value(right)?));
        }
        if let Some(words) = expr.marker().filter(|_| self.dialect.glues_markers()) {
            return Ok(words.into());
        }
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        let mut after = |inner: &Expr, words: &str| Ok(self.expression(inner)? + words);
        Ok(match expr {
            Expr::IsNull(inner) => after(inner, " IS NULL")?,
            Expr::IsNotNull(inner) => after(inner, " IS NOT NULL")?,
            Expr::IsTrue(inner) => after(inner, " IS TRUE")?,
            Expr::IsNotTrue(inner) => after(inner, " IS NOT TRUE")?,
            Expr::IsFalse(inner) => after(inner, " IS FALSE")?,
            Expr::IsNotFalse(inner) => after(inner, " IS NOT FALSE")?,
            Expr::IsUnknown(inner) => after(inner, " IS UNKNOWN")?,
            Expr::IsNotUnknown(inner) => after(inner, " IS NOT UNKNOWN")?,
            // No column is likely to be called "%Y" or ", ".
            Expr::Identifier(name)
                if self.may_be_text(name)
                    && (name.value.contains('%') || !name.value.contains(char::is_alphabetic)) =>
            {
                self.value(expr)?
            }
            Expr::Identifier(name) => self.column(std::slice::from_ref(name))?,
            Expr::CompoundIdentifier(parts) => self.column(parts)?,
            Expr::Value(value) => self.literal(&value.value)?,
            Expr::TypedString(typed) => self.typed_literal(typed)?,
            Expr::Interval(interval) => self.interval(interval)?,
            Expr::Nested(inner) => format!("({})", self.expression(inner)?),
            Expr::Tuple(items) => {
                let comma = if items.len() == 1 { "," } else { "" };
                format!("({}{comma})", self.list(items, Self::expression)?)
            }
            Expr::Array(array) => {
                let word = if array.named { "ARRAY" } else { "" };
                format!("{word}[{}]", self.list(&array.elem, Self::expression)?)
            }
            Expr::UnaryOp {
                op:
                    op @ (UnaryOperator::Not
                    | UnaryOperator::Plus
                    | UnaryOperator::Minus
                    | UnaryOperator::BitwiseNot
                    | UnaryOperator::PGAbs
                    | UnaryOperator::PGSquareRoot
                    | UnaryOperator::PGCubeRoot),
                expr,
            } => {
                format!("{op} {}", self.expression(expr)?)
            }
            Expr::BinaryOp { left, op, right } => self.operation(left, op, right)?,
            Expr::IsDistinctFrom(left, right) => {
                self.binary(left, "IS DISTINCT FROM", right, true)?
            }
            Expr::IsNotDistinctFrom(left, right) => {
                self.binary(left, "IS NOT DISTINCT FROM", right, true)?
            }
            Expr::AnyOp { left, compare_op, right, .. } => {
                self.quantified(left, compare_op, "ANY", right)?
            }
            Expr::AllOp { left, compare_op, right } => {
                self.quantified(left, compare_op, "ALL", right)?
            }
            Expr::Between { expr, negated, low, high } => format!(
                "{} {}BETWEEN {} AND {}",
                self.expression(expr)?,
                not(negated),
                self.value(low)?,
                self.value(high)?
            ),
            Expr::In { expr, target, negated, .. } => {
                format!("{} {}IN {}", self.expression(expr)?, not(negated), self.members(target)?)
            }
            Expr::Like { negated, any, expr: left, pattern, escape_char }
            | Expr::ILike { negated, any, expr: left, pattern, escape_char } => {
                let word = if matches!(expr, Expr::Like { .. }) { "LIKE" } else { "ILIKE" };
                let words = format!("{}{word}", not(negated));
                self.like(left, &words, *any, pattern, escape_char.as_deref())?
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                self.binary(expr, &format!("{}SIMILAR TO", not(negated)), pattern, false)?
                    + &self.part(" ESCAPE ", escape_char.as_deref())?
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                self.binary(expr, &format!("{}REGEXP", not(negated)), pattern, true)?
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                self.binary(timestamp, "AT TIME ZONE", time_zone, false)?
            }
            Expr::Collate { expr, collation } => self.value(expr)? + &self.collation(collation)?,
            Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None } => {
                format!("CAST({} AS {})", self.expression(expr)?, self.type_name(data_type)?)
            }
            Expr::Cast { kind: CastKind::DoubleColon, expr, data_type, format: None } => {
                format!("{}::{}", self.expression(expr)?, self.type_name(data_type)?)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            Expr::Exists { subquery, negated } => {
                format!("{}EXISTS {}", not(negated), self.subquery(subquery, Gives::Answer)?.sql)
            }
            Expr::Subquery(query) => self.scalar_subquery(query)?,
            Expr::Function(function) => self.call(function)?,
            Expr::Lambda(lambda) if self.dialect.has_lambdas() => self.lambda(lambda)?,
            Expr::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            other => self.keyword_call(other)?,
        })
    }

    /// Writes the functions that have a syntax of their own.
    fn keyword_call(&mut self, expr: &Expr) -> Result<String> {
        Ok(match expr {
            Expr::Extract { field, expr, .. } => {
                format!("EXTRACT({} FROM {})", time_field(field)?, self.expression(expr)?)
            }
            Expr::Ceil { expr: inner, field } | Expr::Floor { expr: inner, field } => {
                let digits = match field {
                    CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => None,
                    CeilFloorKind::Scale(digits) => Some(self.literal(&digits.value)?),
                    CeilFloorKind::DateTimeField(_) => return unsupported("Rounding TO a unit"),
                };
                let name = if matches!(expr, Expr::Ceil { .. }) { "ceil" } else { "floor" };
                format!("{name}({}{})", self.expression(inner)?, clause(", ", digits))
            }
            Expr::Position { expr, r#in } => {
                format!("position({} IN {})", self.expression(expr)?, self.expression(r#in)?)
            }
            Expr::Substring { expr, substring_from, substring_for, special, shorthand } => {
                let name = if *shorthand { "substr" } else { "substring" };
                let (from, length) = if *special { (", ", ", ") } else { (" FROM ", " FOR ") };
                format!(
                    "{name}({}{}{})",
                    self.expression(expr)?,
                    self.part(from, substring_from.as_deref())?,
                    self.part(length, substring_for.as_deref())?
                )
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let side = trim_where.map(|side| format!("{side} ")).unwrap_or_default();
                let from = if trim_where.is_some() || trim_what.is_some() { " FROM " } else { "" };
                let (what, text) = (self.part("", trim_what.as_deref())?, self.expression(expr)?);
                let characters = self.list(trim_characters.iter().flatten(), Self::value)?;
                format!("trim({side}{what}{from}{text}{})", clause(", ", characters))
            }
            Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let (text, what) = (self.expression(expr)?, self.expression(overlay_what)?);
                format!(
                    "overlay({text} PLACING {what} FROM {}{})",
                    self.expression(overlay_from)?,
                    self.part(" FOR ", overlay_for.as_deref())?
                )
            }
            _ => return unsupported("This form of expression"),
        })
    }

    /// Does what [`Self::optional`] does, where a [`Self::value`] is expected.
    pub(super) fn part(&mut self, words: &str, expr: Option<&Expr>) -> Result<String> {
        Ok(clause(words, expr.map(|expr| self.value(expr)).transpose()?))
    }

    /// Writes `words` and the expression, or nothing if there is none.
    pub(super) fn optional(&mut self, words: &str, expr: Option<&Expr>) -> Result<String> {
        Ok(clause(words, expr.map(|expr| self.expression(expr)).transpose()?))
    }

    fn case(
        &mut self,
        operand: Option<&Expr>,
        conditions: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<String> {
        let mut sql = "CASE".to_owned() + &self.optional(" ", operand)?;
        for CaseWhen { condition, result } in conditions {
            let condition = if operand.is_some() {
                self.value(condition)?
            } else {
                self.expression(condition)?
            };
            sql += &format!(" WHEN {condition} THEN {}", self.value(result)?);
        }
        Ok(sql + &self.part(" ELSE ", otherwise)? + " END")
    }

    fn scalar_subquery(&mut self, query: &Query) -> Result<String> {
        let relation = self.subquery(query, Gives::Values)?;
        let is_proven = relation.has_one_row && !self.dialect.one_row_can_fail();
        self.counts.risks += usize::from(self.dialect.scalar_subquery_can_fail() && !is_proven);
        Ok(relation.sql)
    }

    /// Writes subscripts, and ClickHouse's `tuple.1`. In PostgreSQL, `.name` would call a function.
    fn access(&mut self, root: &Expr, chain: &[AccessExpr]) -> Result<String> {
        let name_parts = chain.iter().map_while(|access| match access {
            AccessExpr::Dot(Expr::Identifier(part)) => Some(part.clone()),
            _ => None,
        });
        let (mut sql, rest) = match root {
            Expr::Identifier(first) => {
                let parts: Vec<_> = [first.clone()].into_iter().chain(name_parts).collect();
                (self.column(&parts)?, chain.get(parts.len() - 1..).unwrap_or_default())
            }
            other => (self.expression(other)?, chain),
        };
        for access in rest {
            sql += &match access {
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    format!("[{}]", self.expression(index)?)
                }
                AccessExpr::Subscript(Subscript::Slice {
                    lower_bound,
                    upper_bound,
                    stride: None,
                }) => {
                    let lower = self.part("", lower_bound.as_ref())?;
                    format!("[{lower}:{}]", self.part("", upper_bound.as_ref())?)
                }
                AccessExpr::Dot(place)
                    if self.dialect.has_tuple_index() && whole_number(place).is_some() =>
                {
                    format!(".{place}")
                }
                _ => {
                    return refuse!(
                        Unsupported,
                        "A dot goes only between a table and its column. For JSON, use its operators or functions."
                    );
                }
            };
        }
        Ok(sql)
    }
}
