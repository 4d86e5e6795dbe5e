//! Fits a policy's tools to their database, which checks their SQL without running it.

use std::{collections::HashMap, ops::Range, sync::Arc};

use exeat_base::text::count;
use exeat_core::Failure;
use exeat_policy::{Action, Effect, Located, Problem, Release, Tables, Tool, Treatment};
use exeat_sql_guard::{Catalog, Converted, Dialect, Schema, Statement, WITHHELD};

use super::{
    DatabaseLink, Listing, Plan, mysql,
    params::{Form, key_params},
    probe::{Probe, Probed, Unfit, Verdict},
    request::{Allowed, Stamps, Trouble, Used},
};
use crate::{
    contract::{Contract, RemoteTool},
    link::{FittedTool, Offer, WantedTools},
};

/// A query and the tool that describes its tables share one of these.
type FittedTables = (Arc<Allowed>, HashMap<String, Stamps>);

impl DatabaseLink {
    /// Fits every tool to the listing. The database is asked about all of them together.
    pub(super) async fn fit(
        &self,
        wanted: &WantedTools,
        listing: Listing,
    ) -> Result<Offer, Failure> {
        let (tools, catalog) = (&wanted.tools, &listing.catalog);
        let (mut probes, mut schemas, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for tool in tools {
            let first = probes.len();
            match &tool.action {
                Action::Query(tables) => {
                    let (schema, problems) = self.schema(tables, catalog);
                    probes.extend(self.table_probes(tables, &schema));
                    schemas.push((tool, tables, schema, problems, first..probes.len()));
                }
                Action::Statement(statement) => {
                    probes.extend(self.statement_probe(tool, &statement.value, catalog));
                }
                _ => {}
            }
            places.push(first..probes.len());
        }
        let verdicts = self.probe(&probes).await.map_err(Trouble::unreachable)?;
        let verdicts = |place: Range<usize>| verdicts.get(place).unwrap_or_default();

        // One table that does not fit is left out, and the tool's others still work.
        let (mut fitted, mut flaws) = (HashMap::new(), Vec::new());
        for (tool, tables, schema, mut problems, place) in schemas {
            let fit = match fit_tables(tables, schema, verdicts(place), &mut problems) {
                Some(fit) => {
                    flaws.extend(problems.into_iter().map(|problem| (tool.name.clone(), problem)));
                    Ok(fit)
                }
                None => Err(problems),
            };
            fitted.insert(Arc::as_ptr(tables), fit);
        }
        let fits = tools.iter().zip(places).map(|(tool, place)| {
            let dialect = self.dialect();
            let (allowed, form, lineage, converted, stamps) = Default::default();
            let mut plan = Plan { dialect, allowed, form, lineage, converted, stamps };
            let mut description = None;
            match (&tool.action, verdicts(place)) {
                (Action::Query(tables) | Action::Describe(tables), _) => {
                    let fit = fitted.get(&Arc::as_ptr(tables)).cloned();
                    let (allowed, stamps) = fit.unwrap_or(Err(Vec::new()))?;
                    description = matches!(tool.action, Action::Query(_))
                        .then(|| self::description(tool, tables, &allowed.schema, dialect));
                    (plan.allowed, plan.stamps) = (Some(allowed), stamps);
                }
                (Action::Statement(statement), [verdict]) => {
                    let probed = fit_statement(tool, statement, verdict)?;
                    plan.stamps.insert(String::new(), probed.stamps.clone());
                    plan.form = Form::new(tool, dialect, &statement.value, catalog);
                    plan.form.bindings.clone_from(&probed.bindings);
                    plan.lineage = statement.value.lineage(dialect, catalog).into();
                    plan.converted = statement.value.converted(dialect, catalog);
                    let places = statement.value.parameters.iter().zip(&probed.bindings);
                    plan.converted.extend(places.filter_map(|(name, it)| match dialect {
                        Dialect::Mysql => {
                            (it.taken == mysql::NUMBER).then(|| Converted::to_mysql_number(name))
                        }
                        Dialect::Sqlite | Dialect::Postgres | Dialect::Clickhouse => {
                            Converted::to_postgres_type(name, &it.taken)
                        }
                    }));
                }
                _ => return Err(Vec::new()),
            }
            let mut contract = Contract::new(tool, &RemoteTool::declared(tool))?;
            contract.description = description.or(contract.description);
            Ok(FittedTool {
                contract: contract.into(),
                prepare: Arc::new(move |tool, arguments, pseudonyms| {
                    Ok(Box::new(plan.prepare(tool, &arguments, pseudonyms)?))
                }),
            })
        });
        let fits = tools.iter().map(|tool| tool.name.clone()).zip(fits).collect();
        let summary = count(catalog.tables(), "table") + " that the policy names";
        let mut offer = Offer::new(wanted, listing, summary, fits);
        offer.flaws = flaws;
        Ok(offer)
    }

    fn schema(&self, tables: &Tables, catalog: &Catalog) -> (Schema, Vec<Problem>) {
        let (schema, misfits) =
            Schema::fitting(self.dialect(), &tables.rules, &tables.functions, catalog);
        let place = |rule: usize| tables.places.get(rule).copied().unwrap_or_default();
        (
            schema,
            misfits
                .into_iter()
                .map(|it| Problem::new(place(it.rule), it.message, it.help))
                .collect(),
        )
    }

    fn table_probes(&self, tables: &Tables, schema: &Schema) -> Vec<Probe> {
        let probes = schema.probes().zip(fitted_rules(tables, schema)).map(|(sql, rule)| {
            let is_tie = tables.tied_by_database.get(rule).is_none_or(|is_tie| *is_tie);
            Probe::of_table(sql, key_params(self.dialect(), &[0; 32]), is_tie)
        });
        probes.collect()
    }

    fn statement_probe(
        &self,
        tool: &Tool,
        statement: &Statement,
        catalog: &Catalog,
    ) -> Option<Probe> {
        let form = Form::new(tool, self.dialect(), statement, catalog);
        let mut requests = form.samples(tool, self.dialect()).into_iter();
        let (request, others, columns) =
            (requests.next()?, requests.collect(), statement.columns.len());
        Some(Probe { request, others, is_table: false, columns, is_tie: tool.tied_by_database })
    }
}

/// The index of the rule of each of the schema's tables.
fn fitted_rules(tables: &Tables, schema: &Schema) -> Vec<usize> {
    let rules = tables.rules.iter().enumerate();
    rules.filter(|(_, rule)| !schema.has_left_out(&rule.name)).map(|(at, _)| at).collect()
}

/// Leaves out the tables that the database does not accept. It gives `None` if that leaves none.
fn fit_tables(
    tables: &Tables,
    mut schema: Schema,
    verdicts: &[Verdict],
    problems: &mut Vec<Problem>,
) -> Option<FittedTables> {
    let help = "check its `where`, `computed` and `parent`, and what the database's user may read";
    let (mut used, mut stamps) = (Used::default(), HashMap::new());
    for (at, verdict) in fitted_rules(tables, &schema).into_iter().zip(verdicts) {
        let (rule, place) = tables.rules.get(at).zip(tables.places.get(at))?;
        match verdict {
            Ok(probed) => {
                used.columns.extend(probed.used.columns.iter().cloned());
                used.functions.extend(probed.used.functions.iter().cloned());
                stamps.insert(rule.name.clone(), probed.stamps.clone());
            }
            Err(unfit) => {
                problems.push(problem(unfit, *place, help));
                schema.leave_out(&rule.name);
            }
        }
    }
    let is_of_use = problems.is_empty() || !schema.is_empty();
    is_of_use.then(|| (Arc::new(Allowed::new(schema, used)), stamps))
}

fn fit_statement<'v>(
    tool: &Tool,
    statement: &Located<Statement>,
    verdict: &'v Verdict,
) -> Result<&'v Probed, Problem> {
    let help = "correct the statement, or what the database's user may do";
    let probed = verdict.as_ref().map_err(|unfit| problem(unfit, statement.at, help))?;
    // A value must never leave under another column's name.
    if tool.effect == Effect::Read && probed.has_keys.len() != statement.value.columns.len() {
        let message = "the statement gives more columns than it names";
        return Err(statement.problem(message, "name each column by itself"));
    }
    let Release::Fields(selection) = &tool.release else { return Ok(probed) };
    let is_whole = |name: &str| {
        let leaf = selection.root.key(name).and_then(|node| node.leaf);
        leaf.is_some_and(|leaf| leaf.treatment != Treatment::Redact)
    };
    let mut columns = statement.value.columns.iter().zip(&probed.has_keys);
    match columns.find(|(name, has_keys)| **has_keys && is_whole(name)) {
        Some((name, _)) => Err(statement.problem(
            format!("`{name}` has keys of its own, and is named whole"),
            format!("list the columns in `fields`, this one by its keys: \"{name}.branch\""),
        )),
        None => Ok(probed),
    }
}

fn problem(unfit: &Unfit, at: usize, help: &str) -> Problem {
    Problem::new(at, unfit.message.clone(), unfit.help.as_deref().unwrap_or(help))
}

fn description(tool: &Tool, tables: &Tables, schema: &Schema, dialect: Dialect) -> String {
    let (engine, most) = (dialect.name(), tool.caps.items);
    let own = format!(
        "Runs one read-only {engine} SELECT, and returns its columns and at most {most} rows. Joins, subqueries, CTEs, \
         aggregates and windows work. The tables already hold only the rows that you may see."
    );
    let functions = (!tables.functions.is_empty()).then(|| {
        format!("Besides the usual functions there are: {}.", tables.functions.join(", "))
    });
    let json = schema.has_json().then(|| {
        format!(
            "A JSON column holds only the keys that are listed; any other reads as absent. A value of another form \
             than is listed, such as an object under a key with no keys listed in it, reads as \"{WITHHELD}\"."
        )
    });
    let hidden = schema.has_hidden_values().then(|| {
        "Conditions see a pseudonym or '[redacted]' too, and never the real value, so they cannot find it.".into()
    });
    let schema = match &tables.companion {
        Some(companion) => {
            format!("Call `{companion}` for a table's columns. The tables:\n{}", schema.outline())
        }
        None => format!("The tables:\n{}", schema.describe()),
    };
    let parts = [tool.description.clone(), Some(own), functions, json, hidden, Some(schema)];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}
