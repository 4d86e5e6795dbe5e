//! Two common queries that an index answers by itself, unless what the guard adds is in the way.

use sqlparser::ast::{Expr, Select, SelectItem};

use super::{Counts, Rewriter, call::values, clause, order::Outputs, query::Relation};
use crate::{
    parse::name_parts,
    refusal::Result,
    schema::{FEW, Ids, Several},
    types::Type,
};

impl Rewriter<'_> {
    /// A total of all rows, such as `count(*)`, need not read each row's subject: a few people are enough
    /// to tell that it is nobody's. `before` is from the SELECT's start.
    pub(super) fn sample_subjects(&mut self, ids: &mut [Ids], from: &str, before: Counts) {
        let (dialect, now, scope) = (self.dialect, self.counts, self.scope());
        let is_simple = scope.sources.len() == scope.stand_ins.len()
            && (now.subqueries, now.volatile) == (before.subqueries, before.volatile);
        if !is_simple || !dialect.streams_distinct() {
            return;
        }
        for row in std::mem::take(&mut self.scope().of_rows) {
            let (id, alias, hint) =
                (self.new_name("id"), self.new_name("rows"), dialect.merge_hint());
            let forms = |it: &Ids| {
                [
                    (it.if_one(dialect, "", Several::Total), 2),
                    (it.if_at_most(dialect, FEW), FEW + 1),
                ]
            };
            for ((of_all, enough), (of_some, _)) in
                forms(&row).into_iter().zip(forms(&row.with(id.clone())))
            {
                let some = format!(
                    "SELECT {hint}DISTINCT {0} AS {id} FROM {from} WHERE {0} IS NOT NULL LIMIT {enough}",
                    row.sql
                );
                if let Some(ids) =
                    ids.iter_mut().find(|it| it.sql == of_all.sql && it.kind == row.kind)
                {
                    *ids = ids.with(format!("(SELECT {} FROM ({some}) AS {alias})", of_some.sql));
                }
            }
        }
    }

    /// Writes a subquery for the least or greatest of one table's column as its first row in that order.
    pub(super) fn extreme(
        &mut self,
        select: &Select,
        outputs: &Outputs,
        from: &str,
        conditions: &str,
    ) -> Result<Option<Relation>> {
        let (
            [
                SelectItem::UnnamedExpr(Expr::Function(call))
                | SelectItem::ExprWithAlias { expr: Expr::Function(call), .. },
            ],
            [output],
        ) = (select.projection.as_slice(), outputs.columns.as_slice())
        else {
            return Ok(None);
        };
        let direction = match self.lowercase_name(call).as_str() {
            "min" => "",
            "max" => " DESC",
            _ => return Ok(None),
        };
        // An enum is sorted by its place, and its `max` is by its text.
        let is_sorted = matches!(output.traits.value_type, Type::Time { .. } | Type::Number { .. });
        let is_alone = self.scope().sources.len() == 1
            && self.scope().stand_ins.len() == 1
            && call.filter.is_none();
        let column = values(&call.args).next().filter(|it| name_parts(it).is_some());
        let Some(column) =
            column.filter(|_| is_sorted && is_alone && self.dialect.scans_for_extremes())
        else {
            return Ok(None);
        };
        let (column, hint) = (self.expression(column)?, self.dialect.merge_hint());
        let conditions =
            clause(" AND ", (!conditions.is_empty()).then(|| format!("({conditions})")));
        let sql = format!(
            "SELECT {hint}{column} AS {} FROM {from} WHERE {column} IS NOT NULL{conditions} ORDER BY 1{direction} LIMIT 1",
            output.alias
        );
        Ok(Some(Relation {
            sql,
            columns: vec![output.clone()],
            has_one_row: true,
            ..Relation::default()
        }))
    }
}
