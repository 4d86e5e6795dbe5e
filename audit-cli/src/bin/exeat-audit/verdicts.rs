//! Prints what `verify` found of ledgers, a pack or a proof.

use exeat_audit::{
    Exit, Result,
    packs::Findings,
    verify::{self, Explanation, FleetCheck, LedgerCheck, Problem, Verification, Vouch},
};
use serde_json::{Map, Value, json};

use crate::output::{self, Format, csv, escape, json_line};

pub fn of_ledgers(found: &Verification, format: Format) -> Result<Exit> {
    let ledgers = found.ledgers.iter().map(|it| (verify::explain(it), facts(it, format)));
    let fleet = found.fleet.iter().map(|it| (it.explain(), fleet_facts(it, format)));
    let mut verdicts = ledgers.chain(fleet).enumerate();
    let printed =
        verdicts.try_for_each(|(at, (words, facts))| print(format, words, facts, at == 0));
    exit_with(found.verdict().exit(), printed)
}

pub fn of_file(found: &Findings<'_>, format: Format) -> Result<Exit> {
    let mut printed = print(format, found.explain(), found.facts(), true);
    if let Some(row) = found.entry.as_ref().filter(|_| format == Format::Table) {
        printed =
            printed.and_then(|()| output::print(&format!("\n{}", output::sheet(row, found.file))));
    }
    exit_with(found.exit(), printed)
}

/// The exit status is the verdict even if whoever read the output has stopped reading.
pub fn exit_with(exit: Exit, printed: Result<()>) -> Result<Exit> {
    match printed {
        Err(failure) if !failure.is_closed_pipe() => Err(failure),
        _ => Ok(exit),
    }
}

fn print(
    format: Format,
    (headline, lines): Explanation,
    facts: Map<String, Value>,
    is_first: bool,
) -> Result<()> {
    let columns: Vec<_> = facts.keys().map(String::as_str).collect();
    output::print(&match format {
        Format::Table => {
            let lines = lines.iter().map(|(label, text)| format!("  {label:9} {}\n", escape(text)));
            let space = if is_first { "" } else { "\n" };
            format!("{space}{}\n{}", escape(&headline), lines.collect::<String>())
        }
        Format::Json => json_line(&facts),
        Format::Csv if is_first => csv::header(&columns) + &csv::line(&columns, &facts),
        Format::Csv => csv::line(&columns, &facts),
    })
}

fn facts(check: &LedgerCheck, format: Format) -> Map<String, Value> {
    let problem = |it: &Problem| if format == Format::Csv { json!(it.message) } else { json!(it) };
    let witness = |Vouch { witness, entries, time, file }: &Vouch| {
        let (name, key) = (witness.name(), witness.to_string());
        let all =
            json!({ "name": name, "key": key, "entries": entries, "time": time, "file": file });
        if format == Format::Csv { json!(name) } else { all }
    };
    let (chain, has_details) = (check.chain.as_ref(), !check.dir.lacks_details());
    let peer = |(name, entries, time): &(_, _, _)| json!({ "name": name, "entries": entries, "time": time });
    let facts = [
        ("verdict", json!(check.verdict())),
        ("ledger", json!(check.dir.to_string_lossy())),
        ("origin", json!(chain.map(|chain| chain.checkpoint.origin()))),
        ("entries", json!(chain.map(|chain| chain.checkpoint.size()))),
        ("first_time", json!(chain.and_then(|chain| chain.first_time))),
        ("last_time", json!(chain.and_then(|chain| chain.last_time))),
        ("anchored_entries", json!(check.anchoring.entries)),
        ("anchored_by", json!(check.anchoring.furthest)),
        ("checkpoints", json!(check.anchoring.checkpoints)),
        ("receipts", json!(check.anchoring.receipts)),
        ("erased", json!(chain.filter(|_| has_details).map(|chain| chain.erased))),
        ("pruned", json!(chain.map(|chain| chain.pruned))),
        ("unsealed_bytes", json!(chain.map(|chain| chain.tail.as_ref().map_or(0, |it| it.bytes)))),
        ("remembered", json!(check.saved)),
        ("problems", check.problems.iter().map(problem).collect()),
        ("witnessed_entries", json!(check.vouching.entries)),
        ("witnesses", check.vouching.vouches.iter().map(witness).collect()),
        ("unchecked_witnesses", json!(check.vouching.unchecked)),
        ("details_checked", json!(chain.map(|_| has_details))),
        ("gateway", json!(check.gateway)),
        ("missing_entries", json!(check.missing)),
        ("peers", check.vouching.peers.iter().map(peer).collect()),
    ];
    facts.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// In CSV, the fleet's row has only the columns that the ledgers' rows have.
fn fleet_facts(check: &FleetCheck, format: Format) -> Map<String, Value> {
    let (fleet, verdict) = (&check.fleet, json!(check.verdict()));
    if format == Format::Csv {
        let blank = LedgerCheck { problems: check.problems.clone(), ..LedgerCheck::default() };
        let mut facts = facts(&blank, format);
        facts.values_mut().filter(|it| !it.is_array()).for_each(|it| *it = Value::Null);
        facts.extend([("verdict".into(), verdict), ("ledger".into(), "(the fleet)".into())]);
        return facts;
    }
    let missing = fleet.missing().map(|it| fleet.name(it.origin()));
    let pending = check.erasures.iter().filter(|it| it.shortfall().is_some());
    let facts = [
        ("verdict", verdict),
        ("fleet", json!(fleet.roster.gateways)),
        ("missing_gateways", missing.collect()),
        ("pending_erasures", pending.map(|it| json!(it)).collect()),
        ("problems", json!(check.problems)),
    ];
    facts.into_iter().map(|(key, value)| (key.into(), value)).collect()
}
