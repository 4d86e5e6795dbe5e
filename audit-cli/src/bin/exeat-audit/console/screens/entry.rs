//! One entry in full, with its policy, its conversation and its proof.

use exeat_audit::{Filter, Locator, Result, Row, Scope, State, verify::KnownAnchors, words};
use serde_json::Value;

use super::{
    Visit,
    listing::{self, entry_cell, of_entry},
    search,
};
use crate::{
    console::{
        address::to,
        page::{Cell, Link, Page, Part, Table},
    },
    output::{escape, plain},
    report::text::{capital, count},
};

#[derive(clap::Args)]
pub struct Place {
    #[arg(long)]
    pub seq: u64,
    #[arg(long)]
    pub source: Option<String>,
}

pub fn entry(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Entry", "");
    let Place { seq, source } = visit.address.parse()?;
    let (scope, source) = (visit.own_scope()?, source.as_deref());
    let locator = Locator::new(&scope, "an entry")?;
    KnownAnchors::warn(&scope);
    let (row, file) = locator.row(seq)?;
    let (what, more) = listing::what(&row);
    let what = if row.is("call") { format!("A call of {what}") } else { what };
    let place = source.map(|source| format!(" of {source}")).unwrap_or_default();
    let more = more.map(|more| format!(" {more}.")).unwrap_or_default();
    page.begin(&format!("Entry {seq}{place}"), &format!("{what}.{more}"));
    page.add(Part::Facts(facts(&row, source)));
    if row.state == State::Erased {
        let text = "Its details were erased, so its user, its arguments and whom it was about may be missing.";
        page.notes([("Cannot say".into(), text.into())]);
    }
    let tenant = row.text("tenant");
    let people = Table::of("People", &["Person"], row.list("subjects"), |subject| {
        [Cell::name(Some(subject)).to(&to("/person").with("subject", subject).of("tenant", tenant))]
    });
    if row.list("subjects").count() > 1 {
        page.add(Part::Folded("The people whom it was about", people));
    }
    let all = Table::of("Every key", &["Key", "Value"], keys(&row), |(key, value)| {
        [Cell::name(Some(key)), Cell::whole(&value, true)]
    });
    page.add(Part::Folded("Everything that the entry holds", all));

    policy(visit, &row, source, page);

    page.heading("Proof");
    page.add(Part::Facts(vec![
        ("Hash".into(), Cell::code(Some(row.hash.to_string()))),
        ("File".into(), Cell::code(Some(file.to_string_lossy()))),
    ]));
    if row.state != State::Pruned {
        page.text(
            "Its signature was checked as it was read. With a proof and the ledger's public key, \
             anyone can check this entry, and sees no other.",
        );
        let proof = of_entry("/proof", source, seq);
        page.actions([
            Link::button("Make a proof", &proof),
            Link::new("Make one without personal details", &proof.with("no-details", "yes")),
        ]);
    }
    conversation(&visit.scope()?, &row, page)
}

/// Gives what most readers want of an entry, with each name leading to its other entries.
pub fn facts(row: &Row, source: Option<&str>) -> Vec<(String, Cell)> {
    let name = |key, filter| {
        let name = row.name(key)?;
        let cell = Cell::prose(Some(&name));
        Some(if row.text(key).is_some() {
            cell.to(&to("/search").with(filter, name))
        } else {
            cell
        })
    };
    let text = |text: Option<&str>| Some(Cell::whole(text.filter(|it| !it.is_empty())?, false));
    let code = |key| row.text(key).map(|text| Cell::whole(text, true));
    let paths = |paths: String| (!paths.is_empty()).then(|| Cell::whole(&paths, true));
    let entry = |seq: Option<u64>| seq.map(|seq| entry_cell(source, seq));
    let subjects: Vec<_> = row.list("subjects").collect();
    let about = match subjects.as_slice() {
        [] => None,
        [one] => {
            let person = to("/person").with("subject", one).of("tenant", row.text("tenant"));
            Some(Cell::prose(Some(one)).to(&person))
        }
        many => text(Some(&words::people(many.len() as u64))),
    };
    let approval = row.data("approval").filter(|_| row.data("approval_ledger").is_none());
    let has_outcome = row.text("outcome").is_some() || row.is("approval");
    let facts = [
        ("Time", text(row.time.map(words::time).as_deref())),
        ("Outcome", has_outcome.then(|| listing::outcome(row))),
        ("Tenant", name("tenant", "tenant")),
        ("Agent", name("agent", "agent")),
        ("Acting for", name("user", "user")),
        ("Key", name("key_id", "key-id")),
        ("Tool", name("tool", "tool")),
        ("Stated purpose", text(exeat_audit::questions::unfiltered::purpose(row).as_deref())),
        ("Arguments", code("arguments")),
        ("About", about),
        ("Fields that left", paths(listing::fields(row.released_paths()))),
        ("Fields kept in", paths(listing::fields(row.list("withheld")))),
        ("Unfiltered, because", text(row.text_in("data", "unfiltered"))),
        ("Error", code("error")),
        ("Approved in entry", entry(approval.and_then(Value::as_u64))),
        ("Begun in entry", entry(row.number("intent"))),
        ("Decided by", row.is("approval").then(|| super::access::approver(row))),
        ("Done by", text(row.operator().as_deref())),
        ("Their reason", text(row.text("note"))),
    ];
    facts.into_iter().filter_map(|(label, cell)| Some((label.into(), cell?))).collect()
}

fn keys(row: &Row) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for (key, value) in row.keys.iter().filter(|(key, _)| *key != "policy_text") {
        match value {
            Value::Object(parts) => {
                all.extend(parts.iter().map(|(part, it)| (format!("{key}.{part}"), plain(it))));
            }
            _ => all.push((key.into(), plain(value))),
        }
    }
    all
}

/// The operator wrote this text, so its line breaks stay.
pub fn policy_text(text: &str) -> Part {
    Part::Code("The policy's text", text.lines().map(escape).collect::<Vec<_>>().join("\n"))
}

fn policy(visit: &Visit<'_>, row: &Row, source: Option<&str>, page: &mut Page) {
    let Some(hash) = row.text("policy") else { return };
    let known = visit.follower.overview.lock().as_ref().and_then(|found| {
        let mut loaded = found.policies.iter().map(|it| &it.policy);
        loaded.find(|it| it.hash == hash)?.text.clone().map(|(_, text)| text)
    });
    page.heading("Policy");
    page.text(&format!("It was under the policy {hash:.12}."));
    page.parts.extend(row.text("policy_text").or(known.as_deref()).map(policy_text));
    page.actions([Link::new("What that policy changed", &of_entry("/policy", source, row.seq))]);
}

fn conversation(scope: &Scope, row: &Row, page: &mut Page) -> Result<()> {
    let Some(id) = row.conversation() else { return Ok(()) };
    let address = to("/search").with("conversation", id).of("tenant", row.text("tenant"));
    let found = search::find(scope, &address.parse::<Filter>()?, u64::MAX)?;
    page.heading("Conversation");
    let entries = count(found.all, "entry has", "entries have");
    page.text(&capital(&format!(
        "{entries} the conversation id that the agent's client gave this one."
    )));
    page.add(Part::Table(listing::entries("Conversation", &found.page.rows)));
    if found.all > found.page.rows.len() as u64 {
        page.text(&format!("These are the latest {}.", found.page.rows.len()));
    }
    page.say(found.sentences);
    page.actions([Link::new("Open it in Search", &address)]);
    Ok(())
}
