//! Data: which fields went to which agents, the exceptions, and the policy's history.

use clap::Args;
use exeat_audit::{
    Field, Result, Selection, Topic,
    filter::Among,
    questions::{
        Answer, Tally, field,
        figure::Counted,
        overview::{LATEST, Overview, PolicyChange},
        policy,
    },
    words,
};

use super::{
    Visit,
    entry::{Place, policy_text},
    listing::{calls, named, of_entry},
    people::split,
};
use crate::{
    console::{
        address::{Address, to},
        page::{Cell, Form, Link, Page, Part, Table},
    },
    report::text::{capital, count, shown},
};

const BOXES: [&[&str]; 2] = [
    &["field", "tenant", "since", "until"],
    &["on", "agent", "user", "key-id", "tool", "conversation"],
];

#[derive(Args)]
struct Asked {
    #[arg(long)]
    field: Field,
    #[command(flatten)]
    selection: Selection,
}

pub fn data(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Data", "Which fields went to which agents, where the policy made exceptions, and how it has changed.");
    page.add(Part::Form(Form::new("/field", "Has it ever left?", &to(""), BOXES)));
    visit.with_overview(page, |found, page| {
        fields(found, page);
        exceptions(found, page);
        page.heading("The policy's history");
        if found.policies.is_empty() {
            page.empty("No policy is on record", "A gateway records its policy when it starts.");
        } else {
            page.add(Part::History(found.policies.iter().rev().map(change).collect()));
        }
        if found.policies.len() == LATEST {
            page.actions([Link::new(
                "Earlier policies",
                &to("/search").with("kind", "policy_loaded"),
            )]);
        }
    });
    Ok(())
}

fn fields(found: &Overview, page: &mut Page) {
    page.heading("Which fields went to which agents");
    let unnamed = (found.unnamed > 0).then(|| {
        let what = "released text, raw records or values that may hold more than these fields";
        format!("{} {what}", count(found.unnamed, "call", "calls"))
    });
    let pruned = (found.pruned > 0)
        .then(|| format!("{}: pruned from the ledger", count(found.pruned, "entry", "entries")));
    let doubts = unnamed.into_iter().chain(pruned).map(|text| (Topic::CannotSay, text));
    let doubts = doubts.chain(found.earlier.clone());
    page.say(doubts.chain(found.fields.warning()).chain(found.warnings.clone()));
    let headings = &["Agent", "Field", "Calls", "First", "Last"];
    let table = Table::of("Fields by agent", headings, found.fields.groups(), |(names, it)| {
        let [agent, field] = std::array::from_fn(|at| named(names, at));
        let exact = field.map(|it| Among::Named.only(it));
        [
            Cell::name(agent),
            Cell::code(field.map(words::field)),
            Cell::number(it.all, &calls(&to("")).of("agent", agent).of("field", exact.as_deref())),
            Cell::day(it.first),
            Cell::day(it.last),
        ]
    });
    page.table_or(
        table,
        "No call shows that a field left",
        "Each field that an agent is given will be listed here.",
    );
}

fn exceptions(found: &Overview, page: &mut Page) {
    let (unfiltered, all) = (&found.unfiltered, calls(&to("")));
    page.heading("Exceptions");
    if unfiltered.total.all == 0 {
        let help = "A tool that releases raw records, or a source under observation, would be listed here.";
        return page.empty("No unfiltered call is on record", help);
    }
    page.text(&format!("{}. A purpose is the client's own claim.", unfiltered.verdict()));
    let headings = &["Tool", "Why the policy allows it", "Calls"];
    page.add(Part::Table(Table::of(
        "Unfiltered tools",
        headings,
        unfiltered.tools.groups(),
        |(names, it)| {
            let behind = all.of("tool", named(names, 0)).behind(Counted::UnfilteredTools.of(names));
            let calls = Cell::number(it.all, &behind);
            [Cell::name(named(names, 0)), Cell::prose(named(names, 1)), calls]
        },
    )));
    let headings = &["Tenant", "Agent", "User", "Tool", "Stated purpose", "Calls"];
    page.add(Part::Table(Table::of(
        "Unfiltered uses",
        headings,
        unfiltered.uses.groups(),
        |(names, it)| {
            let [tenant, agent, user, tool, purpose] = std::array::from_fn(|at| named(names, at));
            let behind =
                all.of("tenant", tenant).of("agent", agent).of("user", user).of("tool", tool);
            let behind = behind.behind(Counted::UnfilteredUses.of(names));
            let more = [Cell::prose(purpose), Cell::number(it.all, &behind)];
            super::listing::join([tenant, agent, user, tool].map(Cell::name), more)
        },
    )));
    page.say(unfiltered.uses.warning());
}

fn change(PolicyChange { entry, policy, before }: &PolicyChange) -> (Link, Vec<String>) {
    let sentences = match before.as_ref().map(|before| policy.in_words(before)) {
        None => vec!["The first policy was loaded".into()],
        Some(None) => {
            vec!["The policy changed. How, cannot be said in words from the texts on record".into()]
        }
        Some(Some(all)) if all.is_empty() => vec!["Only comments or layout changed".into()],
        Some(Some(mut all)) => {
            let more = all.split_off(all.len().min(LATEST)).len();
            all.extend((more > 0).then(|| format!("There are {more} more changes")));
            all
        }
    };
    let (source, time) = (entry.source.as_deref(), entry.time.map(words::without_zone));
    let when = time.into_iter().chain(source.map(|it| format!("on {it}"))).collect::<Vec<_>>();
    let link = Link::new(&when.join(" "), &of_entry("/policy", source, entry.seq));
    (link, sentences.iter().map(|it| shown(it)).collect())
}

pub fn field(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin(
        "Has this field ever left?",
        "Give a field's or a column's name, or part of its path.",
    );
    page.add(Part::Form(Form::new("/field", "Has it ever left?", visit.address, BOXES)));
    if visit.address.get("field").is_none() {
        return Ok(());
    }
    let Asked { field, selection } = visit.address.parse()?;
    let Answer { found, sentences } = field::ask(&visit.scope()?, &selection, &field)?;
    let (first, rest) = split(sentences);
    page.say(first.into_iter().chain(found.sure.warning()).chain(found.unsure.warning()));
    let all = calls(&visit.address.without(&["field"]));
    page.section("Where it left", uses("Where it left", &found.sure, &field, &all));
    page.section(
        "Where it may have left",
        uses("Where it may have left", &found.unsure, &field, &all),
    );
    page.say(rest);
    Ok(())
}

fn uses(name: &'static str, tally: &Tally, field: &Field, all: &Address) -> Table {
    let headings = &["Finding", "Field", "Tenant", "Agent", "Tool", "Calls", "Last"];
    Table::of(name, headings, tally.groups(), |(names, it)| {
        let [finding, path, tenant, agent, tool] = std::array::from_fn(|at| named(names, at));
        let exact = path.map(|it| Among::All.only(it));
        let behind = all
            .of("field", exact.as_deref())
            .of("tenant", tenant)
            .of("agent", agent)
            .of("tool", tool)
            .behind(Counted::FieldUses.of(names).about(field));
        [
            Cell::prose(finding.map(capital)),
            Cell::code(path),
            Cell::name(tenant),
            Cell::name(agent),
            Cell::name(tool),
            Cell::number(it.all, &behind),
            Cell::day(it.last),
        ]
    })
}

pub fn policy(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Policy", "The policy that was in force, and how it differs from the one before.");
    let Place { seq, source } = visit.address.parse()?;
    let Answer { found, sentences } = policy::ask(&visit.own_scope()?, seq)?;
    let (first, rest) = split(sentences);
    // Each policy's description ends in the command that prints it, and this page has the text.
    let plain = |text: String| match text.split_once(" (`show ") {
        Some((start, rest)) => format!("{start}{}", rest.split_once(')').map_or("", |it| it.1)),
        None => text,
    };
    page.say(first.into_iter().map(|(topic, text)| (topic, plain(text))));
    let headings = &["Change", "Line", "Section", "Text"];
    let lines = Table::of("Changed lines", headings, found.changes.iter().flatten(), |it| {
        [
            Cell::tag(if it.change == "added" { "good" } else { "bad" }, Some(capital(it.change))),
            Cell::name(Some(it.line.to_string())),
            Cell::name(Some(&it.section)),
            Cell::code(Some(&it.text)),
        ]
    });
    page.section("The lines that changed", lines);
    page.parts.extend(found.current.text.map(|(_, text)| policy_text(&text)));
    page.actions([Link::new(&format!("Entry {seq}"), &of_entry("/entry", source.as_deref(), seq))]);
    page.say(rest);
    Ok(())
}
