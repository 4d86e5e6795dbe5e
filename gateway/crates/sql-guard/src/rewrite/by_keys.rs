//! Finds out after grouping whether each group is one person's, so that an index which lacks the
//! subject's column still answers the query alone. `schema/row_keys.rs` has the SQL.

use super::{Rewriter, order::Grouped, query::Relation, stand_in::StandIn};
use crate::schema::{Form, GroupKeys, Ids, Part};

/// Whether a query may look subjects up by their rows' keys, and whether it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ByKeys {
    Never,
    Allowed,
    Used,
}

/// The ids of a SELECT's groups, in two steps.
pub(super) struct Deferred {
    /// The outputs that the grouping SELECT must add, each after a comma.
    pub outputs: String,
    /// Our name for that SELECT, and the ids over its outputs.
    alias: String,
    ids: Vec<Ids>,
}

impl Rewriter<'_> {
    /// Plans to look up those of a SELECT's `ids` that would cost a read of each row, if any would.
    pub(super) fn defer_subjects(&mut self, ids: &[Ids], grouped: &Grouped) -> Option<Deferred> {
        if self.by_keys == ByKeys::Never || self.groups_by_owner(grouped) {
            return None;
        }
        let mut places = self.scope().stand_ins.clone();
        places.retain(|&place| self.gains_by_keys(place, ids));
        if places.is_empty() {
            return None;
        }
        let (dialect, alias) = (self.dialect, self.new_name("groups"));
        let (mut outputs, mut outer) = (String::new(), Vec::new());
        let mut output = |this: &mut Self, sql: &str| {
            let name = this.new_name("subject");
            outputs += &format!(", {sql} AS {name}");
            format!("{alias}.{name}")
        };
        for ids in ids {
            let Some(row) = ids.row.as_ref().filter(|it| places.contains(&it.stand_in)) else {
                outer.push(ids.with(output(self, &ids.sql)));
                continue;
            };
            let subjects = &self.stand_ins.get(row.stand_in)?.table.subjects;
            let names = GroupKeys::of(dialect, &row.key).0.map(|sql| output(self, &sql));
            outer.push(subjects.if_one_by_keys(dialect, row.subject, &GroupKeys(names))?);
        }
        for place in places {
            let Some(stand_in) = self.stand_ins.get_mut(place) else { continue };
            (stand_in.carries_subjects, stand_in.carries_row_key) = (false, true);
        }
        self.by_keys = ByKeys::Used;
        Some(Deferred { outputs, alias, ids: outer })
    }

    /// Puts the SELECT that looks the ids up around the one that groups.
    pub(super) fn looked_up(&mut self, groups: Relation, deferred: Deferred) -> Relation {
        let (alias, (relation, ids)) = (deferred.alias, self.carrying(deferred.ids));
        let values = groups.columns.iter().map(|it| format!("{alias}.{0} AS {0}", it.alias));
        let values = Vec::from_iter(values).join(", ");
        let sql = format!("SELECT {values}{ids} FROM ({}) AS {alias}", groups.sql);
        Relation { sql, carried: relation.carried, branches: relation.branches, ..groups }
    }

    /// Whether a key makes each group one person's, so that all its rows would be looked up anyway.
    fn groups_by_owner(&self, grouped: &Grouped) -> bool {
        let mut keys = grouped.keys.iter().filter_map(|(_, column)| column.as_ref()?.stored);
        keys.any(|(place, column)| {
            self.stand_ins.get(place).is_some_and(|StandIn { table, .. }| {
                let is_tie = table.parent_key.as_ref().is_some_and(|it| it.column == column);
                let is_id = table.columns.get(column).is_some_and(|it| it.subject.is_some());
                !table.subjects.are_nobody() && (is_tie || is_id || table.key == [column])
            })
        })
    }

    /// Whether an index has all else that the query reads of a table, and all that `ids` ask of the
    /// table's subjects is whether a group is one person's.
    fn gains_by_keys(&self, place: usize, ids: &[Ids]) -> bool {
        let Some(stand_in) = self.stand_ins.get(place).filter(|it| it.carries_subjects) else {
            return false;
        };
        let (subjects, alias) = (&stand_in.table.subjects, &stand_in.alias);
        let read = stand_in.read().filter(|it| it.part != Some(Part::Presence));
        let read: Vec<_> = read.map(|column| column.name.as_str()).collect();
        if !subjects.cost_a_read(&read, !stand_in.meets_parent) {
            return false;
        }
        let names = (0..subjects.own.len() + subjects.inherited().len())
            .map(|nth| format!("{alias}.{}", StandIn::subject_name(self.dialect, nth)));
        let names: Vec<_> = names.collect();
        let mut own = ids.iter().filter(|ids| names.iter().any(|it| ids.sql.contains(it)));
        let can_wait = |ids: &Ids| {
            ids.form == Form::Json && ids.row.as_ref().is_some_and(|it| it.stand_in == place)
        };
        own.next().is_some_and(can_wait) && own.all(can_wait)
    }
}
