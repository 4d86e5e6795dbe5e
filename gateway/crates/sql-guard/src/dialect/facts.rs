//! The table of what each engine does. A new engine compiles only once every fact has its answer.

/// How a condition that can fail is kept from hidden rows. `rewrite/guard.rs` writes the guards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    /// CASE is evaluated in order, and the planner takes each expression as it is written.
    GuardOperands,
    /// CASE is evaluated in order, and a correlated subquery after all of a table's other conditions.
    GuardConditions,
    /// The planner would fold a guard away, so the tables around the condition are fenced.
    FenceRegion,
    /// The planner may work on any row before it has tested it, so every table is fenced.
    FenceAll,
}

/// Makes each row a method of [`super::Dialect`], whose body is an exhaustive `match`.
macro_rules! facts {
    ($($(#[$doc:meta])+ $name:ident: $type:ty { $($engine:ident: $answer:expr),+ })+) => {
        impl super::Dialect {
            $($(#[$doc])+ pub fn $name(self) -> $type {
                match self { $(Self::$engine => $answer),+ }
            })+
        }
    };
}

facts! {
    /// The engine's name, as people write it.
    name: &'static str { Sqlite: "SQLite", Postgres: "PostgreSQL", Clickhouse: "ClickHouse", Mysql: "MySQL" }

    // How text is read.
    /// Two names that differ only in case are the same name.
    ignores_case: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: true }
    /// A name without quotes stands for the same name in lowercase.
    folds_to_lowercase: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// A string or quoted name keeps the backslash of an escape that the engine does not know.
    keeps_unknown_escapes: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A name in double quotes is read as a string if no column has that name.
    double_quotes_may_be_text: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// A word that starts with `:`, `@`, `$` or `#` is a parameter.
    has_prefixed_parameters: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// `x -> value` is a lambda, so the arrow does not look up a JSON key.
    has_lambdas: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// FINAL, SAMPLE, FORMAT, SETTINGS and GLOBAL are keywords.
    has_query_modifiers: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// `||` is read as OR, so in a parsed query it only joins a marker to its operand.
    glues_markers: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// Double quotes hold a string, and never a name.
    double_quotes_are_text: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }

    // When a tenant's rows need a fence. A wrong answer here can leak another tenant's data.
    /// No condition is moved past this clause into the subquery that ends with it.
    fence: &'static str {
        Sqlite: " LIMIT -1 OFFSET 0",
        Postgres: " OFFSET 0",
        Clickhouse: " LIMIT 9223372036854775807",
        Mysql: " LIMIT 18446744073709551615"
    }
    /// Arithmetic, casts, collations, tuples, `substring` and `trim` can fail on some values.
    operators_can_fail: bool { Sqlite: false, Postgres: true, Clickhouse: true, Mysql: true }
    /// CASE can fail by itself, because its result's type may differ from row to row.
    case_can_fail: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A subquery that stands for one value fails if it gives more than one row.
    scalar_subquery_can_fail: bool { Sqlite: false, Postgres: true, Clickhouse: true, Mysql: true }
    /// It can fail even if it gives one row or none.
    one_row_can_fail: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// The alternatives of CASE, COALESCE or VALUES are converted to one type, which can fail.
    converts_alternatives: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// What keeps a condition that can fail from hidden rows.
    protection: Protection {
        Sqlite: Protection::GuardConditions,
        Postgres: Protection::GuardOperands,
        Clickhouse: Protection::FenceAll,
        Mysql: Protection::FenceRegion
    }
    /// The planner may move an aggregate below a join.
    aggregates_before_joins: bool { Sqlite: false, Postgres: true, Clickhouse: true, Mysql: false }
    /// The planner tries a constant pattern on a column's most common values, of every tenant.
    plans_with_patterns: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// `max(key)`, `any(key)` and their like become the key itself, and run before grouping.
    simplifies_aggregates_of_keys: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// An outer join fills the unmatched side with zeros, which match other rows, and not NULL.
    outer_joins_fill_zeros: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A subquery with a limit may use an outer query's column.
    limit_takes_outer_columns: bool { Sqlite: true, Postgres: true, Clickhouse: false, Mysql: false }
    /// Two columns of the same type may compare text by different collations.
    same_type_may_collate_apart: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: true }
    /// A policy in the database can keep a statement to one tenant's rows.
    has_row_security: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }

    // What a name means.
    /// A CTE sees itself and those after it, even without RECURSIVE.
    ctes_are_always_recursive: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// An output's alias may stand in an expression of a later clause.
    clauses_see_aliases: bool { Sqlite: true, Postgres: false, Clickhouse: true, Mysql: true }
    /// An output's alias may stand in another output.
    outputs_see_aliases: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A name that is both an output's alias and a column means the alias.
    aliases_hide_columns: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// In HAVING, an output's alias hides a column of its name that is no key of GROUP BY.
    having_prefers_aliases: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// A name that several columns have means the first of them, and is no error.
    takes_first_of_same_name: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A column whose name is not unique is called `table.column`.
    qualifies_repeated_names: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A subquery's repeated column names are told apart as `name:1`, `name:2` and so on.
    numbers_repeated_names: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// An output without an alias is named by its text, exactly as the query has it.
    names_outputs_by_text: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: true }
    /// `IN (name)` reads the CTE of that name.
    in_list_may_name_cte: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }

    // FROM and joins.
    /// JOIN binds more tightly than a comma, and an ON sees only the tables of its own join.
    joins_nest: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: true }
    /// An ON sees the columns that a later USING merges as one column.
    on_sees_later_merges: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// `*` gives the columns that USING merges before all others.
    merged_columns_come_first: bool { Sqlite: false, Postgres: true, Clickhouse: true, Mysql: true }
    /// `*` gives merged columns in the order of the side that is kept, whose other columns come next.
    kept_side_leads_merges: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// Left of a RIGHT or FULL JOIN, `table.*` gives the merged columns in place of its own.
    star_gives_merged_columns: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// Any function may stand in FROM, and gives one row.
    has_scalar_functions_in_from: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// A function in FROM takes a list of names for its columns, and its alias can be a value.
    renames_function_columns: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// JSON_TABLE in FROM makes rows of a JSON list.
    has_json_table: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// VALUES can stand for a query.
    has_values: bool { Sqlite: true, Postgres: true, Clickhouse: false, Mysql: false }
    /// This follows SELECT, or else a stand-in that holds a subquery would be read whole.
    merge_hint: &'static str { Sqlite: "", Postgres: "", Clickhouse: "", Mysql: "/*+ MERGE() */ " }
    /// The subquery of an IN can lose its WHERE if it reads only one subquery, as MySQL 8.4's does.
    loses_where_under_in: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// After grouping, a subquery may see another row of a flattened table, as MariaDB's does.
    misreads_grouped_outer_columns: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// Grouping by a sort looks only at the first 1,024 bytes of a text.
    sorts_by_prefix: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// An outer join with no key to look up reads the tenant's part of an index anew for each row.
    rescans_unkeyed_joins: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// DISTINCT with a limit stops reading once it has enough rows.
    streams_distinct: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: true }
    /// Our test of the tenant keeps `min` and `max` from going to the end of an index.
    scans_for_extremes: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }

    // Grouping, order and limits.
    /// `GROUP BY ALL` groups by every output that is no aggregate.
    has_group_by_all: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A column may stand beside aggregates without being a key, and then comes from one of the rows.
    has_bare_columns: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: true }
    /// `min` and `max` decide which row that is.
    extremes_pick_the_row: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// INTERSECT binds more tightly than UNION and EXCEPT.
    intersect_binds_first: bool { Sqlite: false, Postgres: true, Clickhouse: true, Mysql: true }
    /// A set operation keeps duplicates unless it says DISTINCT.
    keeps_duplicates: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// `GROUP BY (a, b)` groups by two keys, and not by one tuple.
    groups_by_lists: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// In GROUP BY and HAVING, a name that several columns have means the one that is selected.
    selection_settles_names: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// A table's other columns may stand beside its grouped primary key.
    groups_by_primary_key: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// A key with COLLATE is an expression, and no longer an output's name or number.
    collated_key_is_expression: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: true }
    /// A key may name an output that has no alias, and is an error if it could mean several.
    keys_see_all_outputs: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: true }
    /// The outputs that `*` gives count as if they had aliases.
    star_counts_as_alias: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// ORDER BY and LIMIT after a set operation belong to its last SELECT.
    limit_binds_to_last_select: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// The ORDER BY of a subquery without a limit is ignored.
    subqueries_lose_order: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// WITH TIES goes with FETCH FIRST, and not with LIMIT.
    ties_need_fetch: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: true }

    // Functions, types and literals.
    /// A built-in function's name may follow `pg_catalog.`.
    has_pg_catalog: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// The functions that give the namespace in which a table's bare name is looked up.
    namespace_functions: &'static str {
        Sqlite: "",
        Postgres: "current_schema",
        Clickhouse: "currentdatabase database",
        Mysql: "database schema"
    }
    /// A JSON key is named by a path, such as `'$.a.b'`.
    has_json_paths: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: true }
    /// Reading a text as JSON fails if it is none, and a test beforehand is slow.
    tests_json_slowly: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// An argument may be given as `name => value`.
    has_named_arguments: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// A table's name may stand for its whole row, as in `json_agg(t)`.
    has_row_values: bool { Sqlite: false, Postgres: true, Clickhouse: false, Mysql: false }
    /// A function of dates may take a unit without quotes, as in `dateDiff(day, a, b)`.
    has_unquoted_units: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// `tuple.1` is the tuple's first member.
    has_tuple_index: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// `inf` and `nan` are numbers.
    has_inf_and_nan: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// COLLATE takes a string, and not a name.
    collation_is_string: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// Any words can be a type, and none of them makes the engine look anything up.
    takes_any_type_name: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// A type may hold one string, which is a time zone.
    types_hold_time_zones: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// The names of types are case-sensitive.
    types_are_case_sensitive: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// This follows a string literal that must have the type of text.
    text_cast: &'static str { Sqlite: "", Postgres: "::text", Clickhouse: "", Mysql: "" }
    /// This follows a string literal that must have the type of JSON.
    json_cast: &'static str { Sqlite: "", Postgres: "::jsonb", Clickhouse: "", Mysql: "" }

    // The catalog, statements and connections.
    /// The catalog has the CREATE statement of a view or generated column, not its query alone.
    stores_create_statements: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// A view's columns take its query's outputs by name, and not by position.
    views_match_by_name: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// `*` leaves out a table's generated columns.
    star_omits_generated: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// A table can be declared to replace rows on a conflict, unless an INSERT says OR ABORT.
    insert_may_replace: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
    /// Beside a number, any text is read as one: `7x` as 7, and `x` as 0.
    reads_numbers_in_any_text: bool { Sqlite: false, Postgres: false, Clickhouse: false, Mysql: true }
    /// A list for `IN (…)` can be bound as one value.
    takes_lists_whole: bool { Sqlite: true, Postgres: true, Clickhouse: true, Mysql: false }
    /// Checking a statement evaluates its constants, so its parameters need plausible values.
    checks_need_values: bool { Sqlite: false, Postgres: false, Clickhouse: true, Mysql: false }
    /// The engine runs inside the gateway: it opens a file, and calls the gateway's functions.
    is_embedded: bool { Sqlite: true, Postgres: false, Clickhouse: false, Mysql: false }
}
