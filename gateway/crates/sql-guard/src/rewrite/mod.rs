//! Writes the query that runs.
//!
//! Each table becomes a stand-in: a subquery of the tenant's rows and the allowed columns. Every
//! table, CTE and output column gets a name of ours with a serial number, and every column is
//! written with its table's, so nothing that the agent names can shadow anything.
//!
//! Operators are written in the agent's order with the agent's parentheses, so that the engine's
//! precedence decides, not the parser's.
//!
//! Engines flatten stand-ins, and may then try the agent's expressions on other tenants' rows. That
//! shows only if one fails. So the rewriter counts *risks*: operations that `proof.rs` cannot show
//! to be safe. Whether a risk fails must not depend on a hidden row, which takes two things:
//!
//! 1. It never runs on a hidden row, nor while a hidden row is being tested. `guard.rs` puts a
//!    condition that can fail behind a test of its rows. Where that cannot be done, the tables
//!    around it are *fenced*: the engine must finish with each before the query sees a row.
//! 2. No hidden row gets so far as to be joined, since that could lead the engine to one of the
//!    tenant's own rows that fails. A table whose owner is its parent's is therefore tested as it is
//!    scanned, if the agent can choose among its rows and anything can fail before the joins end.
//!    `stand_in.rs` decides that.
//!
//! `subjects.rs` adds columns that say whose each row of the result is.

mod by_keys;
mod call;
mod condition;
mod cte;
mod expression;
mod from;
mod guard;
mod json_key;
mod literal;
mod names;
mod naming;
mod operator;
mod order;
mod pieces;
mod proof;
mod query;
mod select;
mod set_operation;
mod shortcuts;
mod shorthand;
mod stand_in;
mod subjects;
mod totals;

use std::collections::HashMap;

use self::{
    by_keys::ByKeys,
    cte::Cte,
    names::{ColumnRef, Scope, Stored, Traits},
    pieces::{Derived, Piece},
    query::Context,
    shorthand::NamedValue,
    stand_in::StandIn,
    subjects::Carrying,
};
use crate::{
    Dialect, Origins, Schema,
    lineage::reads_unnamed_keys,
    parse::{self, ItemTexts, Parsed, too_deep},
    refusal::{Result, refuse},
};

/// SQLite's own limit on the depth of an expression.
const MAX_DEPTH: usize = 1000;
/// The most columns in all of a query's select lists together, once `*` is written out.
const MAX_COLUMNS: usize = 10_000;
const MAX_TABLES: usize = 200;

/// A query that is safe to run, and what the ledger should say of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guarded {
    pub sql: String,
    /// Slower SQL with the same result, to be run if `sql` fails. This is set where `sql` lists the
    /// keys of each group's rows, since an engine has a limit on the length of a list, and where it
    /// takes a text for JSON untested.
    pub fallback: Option<String>,
    /// The names of the result's first columns, which are the agent's. They may repeat.
    pub columns: Vec<String>,
    /// The type of subject whose ids are in each further column. These are for the ledger alone.
    /// Each value is NULL or JSON text, whose strings and numbers are the ids. An empty object or
    /// [`crate::WITHHELD`] in it stands for ids that could not be found, and `true` for the several
    /// people behind a total.
    pub subject_columns: Vec<String>,
    /// False if a table does not say whose its rows are, or if rows with subjects were read in a way
    /// that loses track of them, as by a recursive CTE.
    pub subjects_known: bool,
    /// The result also depends on several people whose own values are not in it.
    pub has_total: bool,
    pub tables: Vec<String>,
    /// The columns read, as `table.column`, whatever the query called them.
    pub fields: Vec<String>,
    /// The other columns that those are made from.
    pub origins: Origins,
    /// The JSON keys that the policy names in the columns read.
    pub keys: Vec<String>,
    /// A column that leaves whole may be text that holds JSON.
    pub reads_text: bool,
    /// The redacted columns that the query asked for.
    pub redacted: Vec<String>,
    /// Whether the caller must bind the tenant's pseudonym key to run the query.
    pub uses_pseudonym_key: bool,
}

struct Rewriter<'s> {
    schema: &'s Schema,
    dialect: Dialect,
    stand_ins: Vec<StandIn<'s>>,
    derived: Vec<Derived>,
    pieces: Vec<Piece>,
    /// For each region, whether it is fenced. A region is the outermost query, a CTE or a subquery in
    /// FROM or among the outputs, with the subqueries in its conditions.
    regions: Vec<bool>,
    region: usize,
    /// The innermost scope is the last.
    scopes: Vec<Scope<'s>>,
    ctes: Vec<Cte>,
    named_values: Vec<NamedValue>,
    item_texts: &'s ItemTexts,
    /// What is known of each expression that has been written, by its address.
    traits: HashMap<usize, Traits>,
    /// What is known of the first column of the subquery that was written last.
    subquery_traits: Traits,
    /// A child's column and its parent's, wherever the query says that they are equal.
    ties: Vec<(Stored, Stored)>,
    /// This list and the counts only grow as the query is written. What a part of the query holds is
    /// what writing it adds to them.
    refs: Vec<ColumnRef>,
    counts: Counts,
    /// Something can fail before all of the query's joins are done.
    fails_early: bool,
    /// An expression is being written a second time, for the columns of subjects.
    is_repeating: bool,
    by_keys: ByKeys,
    subjects_known: bool,
    has_total: bool,
    /// The query says WITH TOTALS.
    has_totals_row: bool,
    serial: usize,
    depth: usize,
    columns: usize,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    risks: usize,
    /// The risks inside aggregates and windows, which no use of their results can bring back.
    settled_risks: usize,
    aggregates: usize,
    windows: usize,
    subqueries: usize,
    /// Calls that may give another value each time, or several.
    volatile: usize,
    /// Expressions that were written twice. None is written twice again, which would double at each level.
    copies: usize,
    /// Subqueries that read people's rows only to decide something.
    lookups: usize,
    limits: usize,
    /// Uses of a recursive CTE within itself.
    recursions: usize,
}

impl Schema {
    /// Rewrites an agent's query so that it reads only this tenant's rows and the allowed columns,
    /// and gives at most `limit` rows. With no tenant, only shared tables can be read. The caller
    /// must run [`Guarded::sql`], never the agent's text.
    pub fn guard(&self, sql: &str, tenant: Option<&str>, limit: u64) -> Result<Guarded> {
        let sql = parse::without_markdown(sql);
        let mut guarded = parse::with_stack_for(sql, || {
            rewrite(self, &*parse::query(self.dialect, sql)?, tenant, limit, ByKeys::Allowed)
        })?;
        let has_named_keys = |name: &str| {
            let mut columns = self.tables.iter().flat_map(|table| &table.columns);
            columns.any(|column| !column.keys.is_empty() && column.name.eq_ignore_ascii_case(name))
        };
        guarded.origins.incomplete |=
            guarded.reads_text && reads_unnamed_keys(self.dialect, sql, has_named_keys);
        Ok(guarded)
    }
}

fn rewrite(
    schema: &Schema,
    parsed @ Parsed { query, item_texts }: &Parsed,
    tenant: Option<&str>,
    limit: u64,
    by_keys: ByKeys,
) -> Result<Guarded> {
    let mut rewriter = Rewriter {
        schema,
        dialect: schema.dialect,
        stand_ins: Vec::new(),
        derived: Vec::new(),
        pieces: Vec::new(),
        regions: vec![false],
        region: 0,
        scopes: Vec::new(),
        ctes: Vec::new(),
        named_values: Vec::new(),
        item_texts,
        traits: HashMap::new(),
        subquery_traits: Traits::default(),
        ties: Vec::new(),
        refs: Vec::new(),
        counts: Counts::default(),
        fails_early: false,
        is_repeating: false,
        by_keys,
        subjects_known: true,
        has_total: false,
        has_totals_row: false,
        serial: 0,
        depth: 0,
        columns: 0,
    };
    let place = Context { carrying: Carrying::Yes, cap: Some(limit), ..Context::default() };
    let mut result = rewriter.query(query, place)?;
    rewriter.line_up(&mut result);
    rewriter.spread_tests();
    // The usual format has no place for the row of totals.
    if rewriter.has_totals_row {
        result.sql += " FORMAT JSONCompactEachRowWithProgress";
    }
    let read = || rewriter.stand_ins.iter().flat_map(StandIn::read);
    let (fields, mut origins) = (distinct(read().flat_map(|it| &it.fields)), Origins::default());
    read().for_each(|column| origins.add(&column.origins));
    fields.iter().for_each(|field| _ = origins.columns.remove(field));
    let all_declared = rewriter.stand_ins.iter().all(|stand_in| stand_in.table.subjects.declared);
    let slower = schema.careful.as_deref().or((rewriter.by_keys == ByKeys::Used).then_some(schema));
    let fallback = slower.map(|schema| rewrite(schema, parsed, tenant, limit, ByKeys::Never));
    let sql = rewriter.fill_in(&result.sql, tenant)?;
    Ok(Guarded {
        fallback: fallback.transpose()?.map(|it| it.sql).filter(|it| *it != sql),
        sql,
        columns: result.columns.into_iter().map(|column| column.name).collect(),
        subject_columns: result.carried.into_iter().map(|ids| ids.kind).collect(),
        subjects_known: rewriter.subjects_known && all_declared,
        has_total: rewriter.has_total,
        tables: distinct(rewriter.stand_ins.iter().map(|stand_in| &stand_in.table.label)),
        fields,
        origins,
        keys: distinct(read().flat_map(|column| &column.keys)),
        reads_text: read().any(|column| column.may_hold_json),
        redacted: distinct(read().flat_map(|column| &column.redacted)),
        uses_pseudonym_key: read().any(|column| column.uses_pseudonym_key),
    })
}

impl Rewriter<'_> {
    /// Gives a quoted name that nothing else in the query has.
    fn new_name(&mut self, hint: &str) -> String {
        self.serial += 1;
        self.dialect.numbered(hint, self.serial)
    }

    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let done = stacker::maybe_grow(192 << 10, 2 << 20, || work(self));
        self.depth -= 1;
        done
    }

    fn count_columns(&mut self, more: usize) -> Result<()> {
        self.columns += more;
        if self.columns > MAX_COLUMNS || self.stand_ins.len() > MAX_TABLES {
            return refuse!(
                TooLarge,
                "The query has over {MAX_COLUMNS} columns or {MAX_TABLES} tables in all. Simplify it."
            );
        }
        Ok(())
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<String>,
    ) -> Result<String> {
        Ok(items.into_iter().map(|item| write(self, item)).collect::<Result<Vec<_>>>()?.join(", "))
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(*name)).cloned().collect()
}

/// Gives `prefix` and the text, or nothing if the text is missing or empty.
fn clause(prefix: &str, text: impl Into<Option<String>>) -> String {
    let text = text.into().filter(|text| !text.is_empty());
    text.map(|text| format!("{prefix}{text}")).unwrap_or_default()
}
