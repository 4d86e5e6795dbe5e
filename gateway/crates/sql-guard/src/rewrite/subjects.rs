//! Carries the ids of subjects up through the query, in columns that the agent cannot name.
//!
//! A row keeps the ids of each table that it was joined from apart. A group is one person's if all
//! its rows are, in any one of those tables. Otherwise it is a total, unless it keeps values, and then
//! it is everyone's in it. `totals.rs` tells which aggregates do.

use sqlparser::ast::Query;

use super::{
    Counts, Rewriter,
    names::ColumnRef,
    order::{Grouped, Outputs},
    pieces::{Piece, mark},
    query::{Context, Relation},
    stand_in::{ROW_KEY, StandIn},
    totals::{Keeps, Mixing, Pick},
};
use crate::{
    dialect::Protection,
    refusal::Result,
    schema::{Form, Ids, Row, Several},
};

/// Beyond this much SQL for the rows that aggregates pick, a group counts as everyone's in it.
const MAX_PICKING_BYTES: usize = 16 << 10;

/// What becomes of the subjects of a query's rows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Carrying {
    Yes,
    /// The rows' values may leave, but their subjects cannot go with them.
    Lost,
    /// The rows only decide something, so their values do not leave.
    #[default]
    No,
}

/// What a subquery in an expression gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gives {
    Values,
    /// Yes or no.
    Answer,
}

/// One SELECT of a query, with the piece that ends its list of outputs.
#[derive(Clone)]
pub(super) struct Branch {
    pub piece: usize,
    pub ids: Vec<Ids>,
    /// More outputs, after those of the ids.
    pub more: String,
}

impl Carrying {
    pub fn lost(self) -> Self {
        if self == Self::Yes { Self::Lost } else { self }
    }
}

impl Rewriter<'_> {
    pub(super) fn lose_subjects(&mut self) {
        self.scope().carrying = self.scope().carrying.lost();
    }

    /// The subjects of each row of the present SELECT. `grouped` is set if those rows are groups,
    /// and `before` and `refs` are from the SELECT's start.
    pub(super) fn subjects(
        &mut self,
        outputs: &Outputs,
        grouped: Option<&Grouped>,
        before: Counts,
        refs: usize,
    ) -> Vec<Ids> {
        let mut ids = self.row_subjects();
        self.scope().of_rows.clone_from(&ids);
        let of_outputs = std::mem::take(&mut self.scope().carried_outputs);
        let mixings = std::mem::take(&mut self.scope().mixings);
        let (carrying, has_people) = (self.scope().carrying, ids.len() + of_outputs.len() > 0);
        if carrying == Carrying::No {
            self.counts.lookups += usize::from(has_people);
            return Vec::new();
        }
        let has_made_up_rows = self.scope().has_made_up_rows;
        self.end_lookups(before, has_people, has_made_up_rows);
        // A subquery that is a key cannot be written a second time after the grouping.
        let is_in_key =
            grouped.is_some_and(|it| it.keys.iter().any(|(sql, _)| sql.contains("SELECT")));
        if carrying == Carrying::Lost || (is_in_key && !of_outputs.is_empty()) {
            self.subjects_known &= !has_people;
            return Vec::new();
        }
        if let Some(grouped) = grouped {
            ids = self.group_subjects(&ids, &mixings, outputs, grouped, refs);
        }
        ids.extend(of_outputs);
        let mut all = ids.clone();
        for mixing in &mixings {
            for more in
                ids.iter().flat_map(|ids| self.window_subjects(ids, mixing)).collect::<Vec<_>>()
            {
                all.extend(Some(more).filter(|it| !all.contains(it)));
            }
        }
        // A CTE that is joined with itself doubles them.
        let bytes: usize = all.iter().map(|ids| ids.sql.len()).sum();
        if all.len() > super::MAX_TABLES || bytes > 16 * MAX_PICKING_BYTES {
            self.subjects_known = false;
            all.clear();
        }
        all
    }

    /// Takes note of the people whom conditions have read since `before`.
    pub(super) fn end_lookups(&mut self, before: Counts, has_people: bool, has_made_up_rows: bool) {
        if std::mem::replace(&mut self.counts.lookups, before.lookups) > before.lookups {
            // A condition can pick, from made-up rows, those that equal people's values.
            self.subjects_known &= !has_made_up_rows;
            self.has_total |= !has_people;
        }
    }

    /// Gives a relation whose one SELECT ends its outputs with these ids, and no SQL yet.
    pub(super) fn carrying(&mut self, ids: Vec<Ids>) -> (Relation, String) {
        let carried: Vec<_> = ids.iter().map(|it| it.with(self.new_name("subject"))).collect();
        let values =
            ids.iter().zip(&carried).map(|(it, name)| format!(", {} AS {}", it.sql, name.sql));
        let piece = self.new_piece(Piece::Text(values.collect()));
        let branches = vec![Branch { piece, ids, more: String::new() }];
        (Relation { carried, branches, ..Relation::default() }, mark(piece))
    }

    /// Gives each of the relation's SELECTs the same columns of ids, all as JSON.
    pub(super) fn line_up(&mut self, relation: &mut Relation) {
        let mut columns: Vec<(Ids, usize)> = Vec::new();
        for branch in &relation.branches {
            for (ids, nth) in numbered(&branch.ids) {
                match columns.iter_mut().find(|(it, place)| it.kind == ids.kind && *place == nth) {
                    Some((column, _)) if ids.form == Form::Group => column.form = ids.form,
                    Some(_) => {}
                    None => {
                        columns.push((ids.json(self.dialect).with(self.new_name("subject")), nth))
                    }
                }
            }
        }
        for Branch { piece, ids, more } in &relation.branches {
            let value = |(column, nth): &(Ids, usize)| {
                let own = ids.iter().filter(|it| it.kind == column.kind).nth(*nth);
                let nobody = || format!("NULL{}", self.dialect.text_cast());
                format!(
                    ", {} AS {}",
                    own.map_or_else(nobody, |it| it.json(self.dialect).sql),
                    column.sql
                )
            };
            self.set_piece(*piece, columns.iter().map(value).collect::<String>() + more);
        }
        relation.carried = columns.into_iter().map(|(ids, _)| ids).collect();
    }

    /// Takes the ids out of a relation that cannot have more columns.
    pub(super) fn drop_subjects(&mut self, relation: &mut Relation) {
        for branch in &mut relation.branches {
            self.subjects_known &= std::mem::take(&mut branch.ids).is_empty();
        }
        self.line_up(relation);
    }

    /// Merges equal rows by grouping them, since their ids would keep them apart under DISTINCT.
    pub(super) fn merged(&mut self, rows: Relation, having: &str) -> Relation {
        let (dialect, alias) = (self.dialect, self.new_name("rows"));
        let is_personal = rows.columns.iter().any(|column| !column.traits.is_impersonal);
        let ids = rows.carried.iter().map(|ids| ids.with(format!("{alias}.{}", ids.sql)));
        let ids = Vec::from_iter(ids.map(|ids| match () {
            () if is_personal => ids.of_key(dialect),
            // Only the caller's HAVING may decide which row the values come from.
            () if !having.is_empty() && dialect.extremes_pick_the_row() => {
                ids.if_at_most(dialect, 1)
            }
            () => ids.if_one(dialect, "", Several::Total),
        }));
        let texts = rows
            .columns
            .iter()
            .filter(|it| it.traits.may_be_text() && ids.iter().any(Ids::needs_sort));
        let rest: String =
            texts.map(|column| self.rest_of_key(&format!("{alias}.{}", column.alias))).collect();
        let (relation, ids) = self.carrying(ids);
        let values = rows.columns.iter().map(|column| format!("{alias}.{0} AS {0}", column.alias));
        let keys = (1..=rows.columns.len()).map(|place| place.to_string());
        let (values, keys) = (Vec::from_iter(values).join(", "), Vec::from_iter(keys).join(", "));
        let sql = format!(
            "SELECT {values}{ids} FROM ({}) AS {alias} GROUP BY {keys}{rest}{having}",
            rows.sql
        );
        Relation { sql, carried: relation.carried, branches: relation.branches, ..rows }
    }

    /// A further key that keeps long texts apart, where sorting for our ids would merge them.
    pub(super) fn rest_of_key(&self, key: &str) -> String {
        match self.dialect.sorts_by_prefix() {
            true => {
                format!(", IF(LENGTH({key}) > 255, SHA2(WEIGHT_STRING(RTRIM({key})), 256), NULL)")
            }
            false => String::new(),
        }
    }

    /// Whether what was written since `before` and `refs` may stand in FROM. `scopes` is how many
    /// there are around it.
    pub(super) fn can_wrap(&self, before: Counts, refs: usize, scopes: usize) -> bool {
        self.counts.recursions == before.recursions && self.keeps_its_columns(refs, scopes)
    }

    /// Whether it would still see the outer queries' columns there, if it reads any.
    pub(super) fn keeps_its_columns(&self, refs: usize, scopes: usize) -> bool {
        let is_correlated = self.refs.iter().skip(refs).any(|it| it.scope < scopes);
        !is_correlated || self.dialect.limit_takes_outer_columns()
    }

    /// Writes a subquery within an expression, in parentheses.
    pub(super) fn subquery(&mut self, query: &Query, gives: Gives) -> Result<Relation> {
        self.counts.subqueries += 1;
        let (before, refs) = (self.counts, self.refs.len());
        let leaves = self.scope().in_outputs && !self.is_repeating;
        let carrying = if leaves { self.scope().carrying } else { Carrying::No };
        let place = Context { carrying, gives: Some(gives), ..Context::default() };
        // No planner joins an output's subquery to the tables around it.
        let outer = self.region;
        if self.scope().in_outputs {
            self.region = self.regions.len();
            self.regions.push(false);
        }
        let relation = self.nested(|this| this.query(query, place))?;
        // MySQL makes the output of an IN's subquery into one of its conditions.
        let is_moved =
            gives == Gives::Answer && self.dialect.protection() == Protection::FenceRegion;
        if is_moved && self.counts.risks > before.risks {
            self.fence_region();
        }
        self.region = outer;
        (self.counts.aggregates, self.counts.windows) = (before.aggregates, before.windows);
        // Its own aggregates' risks are taken each time that it runs.
        self.counts.settled_risks = before.settled_risks;
        self.subquery_traits = relation.columns.first().map(|it| it.traits).unwrap_or_default();
        if !relation.carried.is_empty() {
            self.repeat_for_subjects(&relation, gives, before, refs);
        }
        let pieces = relation.branches.iter().map(|branch| mark(branch.piece));
        let sql = match relation.carried.is_empty() {
            true => relation.sql.clone(),
            false => pieces.fold(relation.sql.clone(), |sql, piece| sql.replace(&piece, "")),
        };
        Ok(Relation { sql: format!("({sql})"), ..relation })
    }

    /// A subquery that stands for a value has no room for more columns, so a copy of it gives its ids.
    fn repeat_for_subjects(
        &mut self,
        relation: &Relation,
        gives: Gives,
        before: Counts,
        refs: usize,
    ) {
        let (now, dialect) = (self.counts, self.dialect);
        // A copy with a limit might break a tie another way.
        let repeats = (now.limits, now.volatile, now.copies)
            == (before.limits, before.volatile, before.copies);
        if !repeats || !self.can_wrap(before, refs, self.scopes.len()) {
            self.subjects_known = false;
            return;
        }
        self.counts.copies += 1;
        let alias = self.new_name("rows");
        let ids = relation.carried.iter().map(|ids| {
            let ids = ids.with(format!("{alias}.{}", ids.sql));
            let ids = match gives {
                Gives::Values => ids.all(dialect),
                Gives::Answer => ids.if_one(dialect, "", Several::Total),
            };
            ids.with(format!("(SELECT {} FROM ({}) AS {alias})", ids.sql, relation.sql))
        });
        let scope = self.scope();
        if scope.after_grouping { &mut scope.carried_outputs } else { &mut scope.carried }
            .extend(ids);
    }

    pub(super) fn is_about_nobody(&self, column: &ColumnRef) -> bool {
        let table = column.stored.and_then(|(place, _)| self.stand_ins.get(place));
        table.is_some_and(|it| it.table.subjects.are_nobody())
    }

    fn row_subjects(&mut self) -> Vec<Ids> {
        let (mut all, mut optional) = (std::mem::take(&mut self.scope().carried), Vec::new());
        let carries = self.scope().carrying == Carrying::Yes;
        for place in self.scope().stand_ins.clone() {
            let Some(stand_in) = self.stand_ins.get_mut(place) else { continue };
            let (subjects, known) = (&stand_in.table.subjects, all.len());
            let inherited = if stand_in.meets_parent { Vec::new() } else { subjects.inherited() };
            for (subject, ids) in subjects.own.iter().chain(&inherited).enumerate() {
                let (alias, name) = (&stand_in.alias, StandIn::subject_name(self.dialect, subject));
                let row = (ids.form == Form::Scalar && subjects.row_key.is_some()).then(|| {
                    let key = format!("{alias}.{}", self.dialect.quote(ROW_KEY));
                    Row { stand_in: place, subject, key }
                });
                // An outer join may keep the rows of only one of the other table's people.
                let is_new = stand_in.nullable || !stand_in.repeated_subjects.contains(&subject);
                all.extend(is_new.then(|| Ids { row, ..ids.with(format!("{alias}.{name}")) }));
            }
            let key = stand_in
                .table
                .parent_key
                .as_ref()
                .and_then(|it| stand_in.table.columns.get(it.column));
            let is_optional =
                stand_in.meets_parent && stand_in.nullable && !subjects.inherited().is_empty();
            optional.extend(
                key.filter(|_| is_optional)
                    .map(|key| format!("{}.{}", stand_in.alias, key.exposed)),
            );
            stand_in.carries_subjects = carries && all.len() > known;
            // Below an outer join, the engine works a column out as soon as it can.
            stand_in.fails_early = (stand_in.carries_subjects && subjects.can_fail)
                || (stand_in.nullable && stand_in.read().any(|column| !column.plain));
        }
        let if_there = |key| {
            let before = format!("CASE WHEN {key} IS NOT NULL THEN ");
            all.iter().map(move |ids| ids.picked(&before, " END"))
        };
        let more: Vec<_> = optional.iter().flat_map(if_there).collect();
        [all, more].concat()
    }

    fn group_subjects(
        &self,
        rows: &[Ids],
        mixings: &[Mixing],
        outputs: &Outputs,
        grouped: &Grouped,
        refs: usize,
    ) -> Vec<Ids> {
        let (dialect, level) = (self.dialect, self.scopes.len() - 1);
        let is_open = |it: &&ColumnRef| {
            it.scope == level
                && it.is_ungrouped
                && !it.stored.is_some_and(|it| self.follows_from_keys(it, grouped))
        };
        let is_bare = |it: &ColumnRef| {
            let mut keys = grouped.keys.iter().filter_map(|(_, column)| column.as_ref());
            dialect.has_bare_columns() && !keys.any(|key| key.is_same_column(it))
        };
        let (mut is_personal, mut has_bare, mut shows_bare, mut end) = (false, false, false, refs);
        for output in &outputs.details {
            let read = self.refs.get(output.refs.clone()).into_iter().flatten().filter(is_open);
            // A group by a subject's own id is one person's anyway.
            let is_id =
                output.column.and_then(|it| self.stored_column(it.stored?)?.subject).is_some();
            is_personal |= !is_id && read.clone().any(|it| !it.traits.is_impersonal);
            let is_key = grouped.keys.iter().any(|(key, _)| *key == output.sql);
            for bare in read.filter(|it| !is_key && is_bare(it)) {
                (has_bare, shows_bare) = (true, shows_bare || !self.is_about_nobody(bare));
            }
            end = output.refs.end;
        }
        has_bare |= self.refs.iter().skip(end).filter(is_open).any(is_bare);
        let if_one = |ids: &Ids| match has_bare && dialect.extremes_pick_the_row() {
            true => ids.if_at_most(dialect, 1),
            false => Ids { row: ids.row.clone(), ..ids.if_one(dialect, "", Several::Total) },
        };

        let aggregates = mixings.iter().filter_map(|mixing| match mixing {
            Mixing::Aggregate { picks, keeps, over: None } => Some((picks, keeps)),
            _ => None,
        });
        let picks: Vec<_> =
            aggregates.flat_map(|(picks, keeps)| picks.iter().map(move |it| (it, keeps))).collect();
        let bytes: usize = picks.iter().map(|(pick, _)| pick.len()).sum();
        // The difference of two totals that part their rows by id can be one row's value.
        let subtracts = picks.iter().any(|(pick, _)| pick.is_by_id)
            && mixings.iter().filter(|it| matches!(it, Mixing::Aggregate { .. })).count() > 1;
        if bytes * rows.len() > MAX_PICKING_BYTES
            || subtracts
            || (shows_bare && !dialect.extremes_pick_the_row())
        {
            return rows.iter().map(|ids| ids.all(dialect)).collect();
        }
        let mut all = Vec::new();
        for ids in rows {
            // A bare column comes from one row, and so does a bare id.
            all.extend(shows_bare.then(|| ids.clone()));
            let keeps_all = picks.contains(&(&Pick::default(), &Keeps::Always));
            let may_keep_all = picks
                .iter()
                .any(|(pick, keeps)| **pick == Pick::default() && **keeps != Keeps::Never);
            all.extend(match () {
                () if keeps_all => Some(ids.all(dialect)),
                () if is_personal => Some(ids.of_key(dialect)),
                () => (!may_keep_all).then(|| if_one(ids)),
            });
            for (pick, keeps) in picks.iter().filter(|_| !keeps_all) {
                let picked = pick.of(ids);
                let more = match keeps {
                    Keeps::Never if picked == *ids => continue,
                    // Each mention of a subquery is run.
                    Keeps::Never if pick.has_subquery => picked.if_at_most(dialect, 1),
                    Keeps::Never => if_one(&picked),
                    Keeps::Extremes => picked.of_key(dialect),
                    Keeps::Always => picked.all(dialect),
                    Keeps::If(it) => {
                        let (all, one) = (picked.all(dialect), picked.of_key(dialect));
                        all.with(format!("CASE WHEN {it} THEN {} ELSE {} END", all.sql, one.sql))
                    }
                };
                all.extend(Some(more).filter(|it| !all.contains(it)));
            }
        }
        all
    }

    /// The further subjects that a window brings into a row, or that a CASE picks from it.
    fn window_subjects(&mut self, ids: &Ids, mixing: &Mixing) -> Vec<Ids> {
        let (picks, keeps, (over, holds_own_row)) = match mixing {
            Mixing::Neighbour { before, after } => {
                return vec![ids.with(format!("{before}{}{after}", ids.sql))];
            }
            Mixing::Choice(picks) => return picks.iter().map(|pick| pick.of(ids)).collect(),
            Mixing::Aggregate { over: None, .. } => return Vec::new(),
            Mixing::Aggregate { picks, keeps, over: Some(over) } => (picks, keeps, over),
        };
        let is_total = matches!(keeps, Keeps::Never | Keeps::Extremes);
        if is_total && *holds_own_row && *picks == [Pick::default()] {
            // If the window is one person's, then so is this row.
            self.has_total = true;
            return Vec::new();
        }
        // A list for each row would take time in the square of their number.
        let several = if is_total { Several::Total } else { Several::Unknown };
        picks.iter().map(|pick| pick.of(ids).if_one(self.dialect, over, several)).collect()
    }
}

/// Each with how many of the same type come before it.
fn numbered(all: &[Ids]) -> impl Iterator<Item = (&Ids, usize)> {
    let same = |at: usize, ids: &Ids| all.iter().take(at).filter(|it| it.kind == ids.kind).count();
    all.iter().enumerate().map(move |(at, ids)| (ids, same(at, ids)))
}
