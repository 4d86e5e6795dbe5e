//! What stands in for a table. It is written last, when its columns and its fence are known.

use std::ops::Range;

use super::{Rewriter, clause, names::Stored};
use crate::{
    Dialect,
    dialect::Protection,
    refusal::Result,
    schema::{Column, Reading, Table},
};

/// The column that is 0 in a row that the tenant may not see.
pub(super) const CHECK: &str = "#ours";
/// The column by which a row's subjects can be looked up later.
pub(super) const ROW_KEY: &str = "#row";

pub(super) struct StandIn<'s> {
    pub table: &'s Table,
    pub alias: String,
    pub region: usize,
    /// How the query uses each of the table's columns.
    pub uses: Vec<Use>,
    /// The columns by which the agent can choose among its rows before their owner is known.
    pub tested: Vec<usize>,
    pub carries_subjects: bool,
    pub carries_row_key: bool,
    /// The indexes of its own subjects that the query has made equal to another table's.
    pub repeated_subjects: Vec<usize>,
    /// An outer join may give rows where all its columns are NULL.
    pub nullable: bool,
    /// The query keeps only the rows that it joins to their parents, so those are the tenant's.
    pub meets_parent: bool,
    /// A condition makes one of its columns equal to another table's value.
    pub is_looked_up: bool,
    /// A guard reads its [`CHECK`].
    pub is_checked: bool,
    /// Working out its own columns can fail before the joins are done.
    pub fails_early: bool,
    /// The table is read with ClickHouse's FINAL.
    pub is_final: bool,
    /// The agent's conditions on it that cannot fail.
    pub copies: Vec<String>,
}

/// How a stand-in keeps hidden rows from the rest of the query.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wall {
    /// The engine may drop them whenever it likes.
    None,
    /// They are dropped as the table is scanned.
    Scan,
    Fence,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    None,
    Read,
    /// The column is read after grouping, and outside any aggregate.
    Ungrouped,
}

impl<'s> StandIn<'s> {
    pub fn new(table: &'s Table, alias: String, region: usize) -> Self {
        Self {
            table,
            alias,
            region,
            uses: vec![Use::None; table.columns.len()],
            tested: Vec::new(),
            carries_subjects: false,
            carries_row_key: false,
            repeated_subjects: Vec::new(),
            nullable: false,
            meets_parent: false,
            is_looked_up: false,
            is_checked: false,
            fails_early: false,
            is_final: false,
            copies: Vec::new(),
        }
    }

    pub fn read(&self) -> impl Iterator<Item = &'s Column> {
        self.used(Use::Read)
    }

    pub fn used(&self, least: Use) -> impl Iterator<Item = &'s Column> {
        let columns = self.table.columns.iter().zip(&self.uses);
        columns.filter(move |(_, used)| **used >= least).map(|(column, _)| column)
    }

    /// What the stand-in calls the id of its nth type of subject.
    pub fn subject_name(dialect: Dialect, place: usize) -> String {
        dialect.quote(&format!("#{place}#"))
    }

    /// `risky` is whether anything in the query can fail.
    fn sql(
        &self,
        dialect: Dialect,
        tenant: Option<&str>,
        risky: bool,
        wall: Wall,
    ) -> Result<String> {
        let (table, fenced) = (self.table, wall == Wall::Fence);
        let subjects = Some(&table.subjects).filter(|_| self.carries_subjects);
        let Reading { join, condition, ids } = match () {
            () if self.meets_parent && !fenced => table.rows.beside_parent(subjects),
            () if self.nullable && !fenced => table.rows.looked_up(subjects, tenant, 0)?,
            () => table.rows.joined(subjects, tenant, 0)?,
        };
        let mut values: Vec<_> =
            self.read().map(|column| format!("{} AS {}", column.sql, column.exposed)).collect();
        for (place, sql) in ids.iter().enumerate() {
            values.push(format!("{sql} AS {}", Self::subject_name(dialect, place)));
        }
        let key = table.subjects.row_key.as_ref().filter(|_| self.carries_row_key);
        values.extend(key.map(|key| format!("{} AS {}", key.sql, dialect.quote(ROW_KEY))));
        if self.is_checked || values.is_empty() {
            let is_open = self.is_checked && !fenced;
            let check = if is_open { table.rows.check(tenant)? } else { "1".into() };
            values.push(format!("{check} AS {}", dialect.quote(CHECK)));
        }
        let scan = (wall == Wall::Scan).then(|| table.rows.check(tenant)).transpose()?;
        // The planner would expect `= 1` to hold for few rows.
        let conditions = condition.into_iter().chain(scan.map(|check| check + " <> 0"));
        let rows = clause(" WHERE ", conditions.collect::<Vec<_>>().join(" AND "));
        let (alias, values) = (&self.alias, values.join(", "));
        let hint = if join.is_empty() { "" } else { dialect.merge_hint() };
        let merged = if self.is_final { " FINAL" } else { "" };
        let plain =
            format!("(SELECT {hint}{values} FROM {}{merged}{join}{rows}) AS {alias}", table.sql);
        // ClickHouse runs a function on a column's whole dictionary, which keeps the values of the
        // rows that were filtered out. An array's element has no dictionary.
        let unpacked: Vec<_> = self
            .read()
            .filter(|column| risky && column.has_dictionary)
            .map(|column| format!("[{0}][1] AS {0}", column.exposed))
            .collect();
        if !self.table.rows.hides_any() || (!fenced && unpacked.is_empty()) {
            return Ok(plain);
        }
        let fence = if fenced { dialect.fence() } else { "" };
        let copies = clause(" WHERE ", self.copies.join(" AND "));
        let rows =
            format!("(SELECT {}* FROM {plain}{copies}{fence}) AS {alias}", dialect.merge_hint());
        Ok(if unpacked.is_empty() {
            rows
        } else {
            format!("(SELECT * REPLACE ({}) FROM {rows}) AS {alias}", unpacked.join(", "))
        })
    }
}

impl Rewriter<'_> {
    pub(super) fn stand_in(&self, place: usize, tenant: Option<&str>) -> Result<String> {
        let Some(stand_in) = self.stand_ins.get(place) else { return Ok(String::new()) };
        let own_failure = self.stand_ins.iter().any(|other| other.fails_early);
        let risky = self.counts.risks > 0 || own_failure;
        let fences_all = self.dialect.protection() == Protection::FenceAll;
        let fails_early = self.fails_early || own_failure || (fences_all && risky);
        let Table { is_view, rows, .. } = stand_in.table;
        // Hidden rows that meet only their own parents, and that the agent cannot choose among, lead
        // nowhere and tell nothing.
        let is_harmless = stand_in.tested.is_empty() && !stand_in.fails_early && rows.has_parent();
        let is_rescanned = stand_in.nullable && !stand_in.is_looked_up;
        let wall = match () {
            () if self.is_fenced(stand_in.region) => Wall::Fence,
            // Here a fence is faster, since the rows are then read only once.
            () if is_rescanned && self.dialect.rescans_unkeyed_joins() => Wall::Fence,
            () if !fails_early => Wall::None,
            () if *is_view || rows.needs_all_parents() => Wall::Fence,
            () if fences_all && rows.has_complex_filter() => Wall::Fence,
            () if !rows.may_join() || is_harmless => Wall::None,
            () => Wall::Scan,
        };
        stand_in.sql(self.dialect, tenant, risky, wall)
    }

    /// Notes that the agent can choose rows by the columns in these references.
    pub(super) fn note_tested(&mut self, refs: Range<usize>) {
        let tested = self.refs.get_mut(refs).into_iter().flatten().filter(|it| !it.is_noted);
        let tested: Vec<_> = tested.filter_map(|it| it.note()).collect();
        tested.into_iter().for_each(|column| _ = self.test(column));
    }

    /// Planners carry a test of a key over to the keys that it equals.
    pub(super) fn spread_tests(&mut self) {
        let ties = std::mem::take(&mut self.ties);
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for &(child, parent) in &ties {
                if self.is_tested(child) || self.is_tested(parent) {
                    has_grown |= self.test(child) | self.test(parent);
                }
            }
        }
    }

    fn is_tested(&self, (place, column): Stored) -> bool {
        self.stand_ins.get(place).is_some_and(|table| table.tested.contains(&column))
    }

    /// Gives whether that is news.
    pub(super) fn test(&mut self, stored: Stored) -> bool {
        let is_news = !self.is_tested(stored);
        let table = self.stand_ins.get_mut(stored.0).filter(|_| is_news);
        table.map(|table| table.tested.push(stored.1)).is_some()
    }
}
