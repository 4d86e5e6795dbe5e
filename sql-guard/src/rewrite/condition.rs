//! WHERE, ON and HAVING: which of their parts can fail, and which can be copied inside a fence.

use sqlparser::ast::{BinaryOperator, Expr};

use super::{
    Rewriter,
    names::{Stored, Touch},
    order::bare,
};
use crate::{Dialect, refusal::Result};

/// What one SELECT's conditions say of its tables. None of it can fail.
#[derive(Default)]
pub(super) struct Facts {
    /// A condition that every row of a stand-in must meet to matter.
    conditions: Vec<(usize, String)>,
    /// A column, and the SQL of the one value that it can have.
    pinned: Vec<(Stored, String)>,
    /// The second column matters only where it equals the first.
    equal: Vec<(Stored, Stored)>,
}

impl Rewriter<'_> {
    /// `limited` is, for an ON, the stand-ins whose rows it limits.
    pub(super) fn condition(
        &mut self,
        condition: &Expr,
        facts: &mut Facts,
        limited: Option<&[usize]>,
    ) -> Result<String> {
        self.conjuncts(condition, &mut |this, conjunct| {
            let (risks, touched, subqueries) = (this.risks, this.touched.len(), this.subqueries);
            let sql = this.expression(conjunct)?;
            if this.risks > risks {
                this.risky_condition = true;
            } else if this.subqueries == subqueries {
                this.learn(conjunct, &sql, touched, facts, limited);
            }
            Ok(sql)
        })
    }

    /// The engine may move a part that has no aggregate down to the tables.
    pub(super) fn having(&mut self, condition: &Expr) -> Result<String> {
        self.conjuncts(condition, &mut |this, conjunct| {
            let risks = this.risks;
            let sql = this.expression(conjunct)?;
            this.risky_condition |= this.risks > risks && !this.compares_an_aggregate(conjunct);
            Ok(sql)
        })
    }

    pub(super) fn copy_inside(&mut self, mut facts: Facts) {
        // `b.id = 7 AND f.booking_id = b.id` pins `f.booking_id` too.
        let mut next = 0;
        while let Some((known, value)) = facts.pinned.get(next).cloned() {
            for &(_, other) in facts.equal.iter().filter(|(first, _)| *first == known) {
                let table = self.stand_ins.get(other.0);
                let column = table.and_then(|table| {
                    Some(format!("{}.{}", table.alias, table.table.columns.get(other.1)?.exposed))
                });
                if let Some(column) =
                    column.filter(|_| facts.pinned.iter().all(|(pinned, _)| *pinned != other))
                {
                    facts.conditions.push((other.0, format!("{column} = {value}")));
                    facts.pinned.push((other, value.clone()));
                }
            }
            next += 1;
        }
        for (place, condition) in facts.conditions {
            self.stand_ins
                .get_mut(place)
                .into_iter()
                .for_each(|stand_in| stand_in.copies.push(format!("({condition})")));
        }
    }

    fn conjuncts(
        &mut self,
        condition: &Expr,
        write: &mut impl FnMut(&mut Self, &Expr) -> Result<String>,
    ) -> Result<String> {
        self.nested(|this| match condition {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                Ok(this.conjuncts(left, write)? + " AND " + &this.conjuncts(right, write)?)
            }
            Expr::Nested(inner) => Ok(format!("({})", this.conjuncts(inner, write)?)),
            conjunct => write(this, conjunct),
        })
    }

    /// `touched` is where the conjunct's columns start in the list of all.
    fn learn(
        &mut self,
        conjunct: &Expr,
        sql: &str,
        touched: usize,
        facts: &mut Facts,
        limited: Option<&[usize]>,
    ) {
        let level = self.scopes.len() - 1;
        let (own, outer): (Vec<Touch>, Vec<Touch>) = self
            .touched
            .get(touched..)
            .unwrap_or_default()
            .iter()
            .partition(|touch| touch.scope == level);
        // An outer query's column is a constant here, but ClickHouse cannot take one inside a limit.
        let Some(own) = own.iter().map(|touch| touch.stored).collect::<Option<Vec<Stored>>>()
        else {
            return;
        };
        if !outer.is_empty() && self.dialect == Dialect::Clickhouse {
            return;
        }
        // Where an outer join makes up a row of NULLs, removing the real one would change the answer.
        let is_limited = |place: usize| {
            limited.map_or_else(
                || self.stand_ins.get(place).is_some_and(|table| !table.nullable),
                |limited| limited.contains(&place),
            )
        };
        let sides = match conjunct {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                Some([bare(left), bare(right)])
            }
            _ => None,
        };
        let is_column =
            |side: &&Expr| matches!(side, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        match *own.as_slice() {
            [(place, _), ..]
                if own.iter().all(|(other, _)| *other == place) && is_limited(place) =>
            {
                facts.conditions.push((place, sql.into()));
                let number = sides
                    .filter(|sides| sides.iter().any(is_column))
                    .into_iter()
                    .flatten()
                    .find_map(super::literal::whole_number);
                let text = sides
                    .filter(|sides| sides.iter().any(is_column))
                    .into_iter()
                    .flatten()
                    .find_map(super::literal::text);
                // A value that only an outer join's ON pins does not hold for the rows around it.
                let value = number
                    .map(|n| n.to_string())
                    .or(text.map(|text| self.dialect.string(text)))
                    .filter(|_| limited.is_none());
                facts.pinned.extend(own.first().copied().zip(value));
            }
            [a, b]
                if sides.is_some_and(|sides| sides.iter().all(is_column))
                    && self.compare_alike(a, b) =>
            {
                facts.equal.extend(
                    [(a, b), (b, a)].into_iter().filter(|(_, second)| is_limited(second.0)),
                );
            }
            _ => {}
        }
    }

    /// So that what equals one equals the other. SQLite's text columns may differ in collation.
    fn compare_alike(&self, a: Stored, b: Stored) -> bool {
        let type_name = |(place, column): Stored| {
            Some(&self.stand_ins.get(place)?.table.columns.get(column)?.type_name)
        };
        type_name(a) == type_name(b)
            && (self.dialect != Dialect::Sqlite
                || type_name(a).is_some_and(|name| name.to_ascii_uppercase().contains("INT")))
    }

    /// Such a comparison cannot be worked out before grouping, however the engine simplifies it.
    fn compares_an_aggregate(&self, conjunct: &Expr) -> bool {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } = conjunct
        else {
            return false;
        };
        [left, right].into_iter().any(
            |side| matches!(bare(side), Expr::Function(function) if self.is_aggregate(function)),
        )
    }
}
