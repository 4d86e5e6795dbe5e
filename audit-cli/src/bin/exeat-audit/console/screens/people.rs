//! Person and Breach: whose data left.

use clap::Args;
use exeat_audit::{
    Result, Selection, Sentence, Topic,
    filter::{self, Among},
    questions::{
        Answer, breach,
        exposed::Person,
        figure::Counted,
        overview::LATEST,
        subject::{self, Disclosure},
    },
};
use exeat_ledger::subject::{SubjectId, parts};

use super::{
    Visit,
    listing::{calls, fields, join, named, start},
    subjects::is_separator,
};
use crate::{
    console::{
        address::{Address, to},
        page::{Cell, Form, Link, Page, Part, Table},
    },
    report::text::{capital, count},
};

#[derive(Args)]
pub struct About {
    #[arg(long, value_parser = filter::subject, required = true)]
    pub subject: Vec<SubjectId>,
    #[arg(long)]
    pub staff: bool,
    #[command(flatten)]
    pub selection: Selection,
}

pub fn person(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Person", "Which agents were given one person's data, when, and what for.");
    let address = visit.address;
    let boxes: [&[_]; 2] = [
        &["subject", "tenant", "since", "until"],
        &["on", "agent", "user", "key-id", "tool", "conversation"],
    ];
    page.add(Part::Form(Form::new("/person", "Look up", address, boxes)));
    if address.get("subject").is_none() {
        let help = "Write their type and id as your application knows them, such as customer:42. \
                    If they have several, put commas between them. \
                    You then get a page to hand to them, which names nobody else.";
        page.empty("Who has asked about their data?", help);
        return Ok(());
    }
    let About { subject, selection, .. } = address.parse()?;
    let mut latest = std::collections::VecDeque::new();
    let Answer { found, sentences } = subject::ask(&visit.scope()?, &selection, &subject, |it| {
        latest.drain(..latest.len().saturating_sub(LATEST - 1));
        latest.push_back(it);
        Ok(())
    })?;
    let (first, rest) = split(sentences);
    page.say(first);
    if found.released == 0 && subject.iter().any(|it| it.id().contains(is_separator)) {
        let warning = "for several ids, write the type before each: customer:42, customer:43";
        page.say([(Topic::Warning, warning.into())]);
    }
    let document = address.at("/person/page");
    page.actions([
        Link::button("Make the page to hand over", &document),
        Link::new("Make it with the names of staff", &document.with("staff", "yes")),
        Link::new("All entries about them", &address.at("/search").without(&["staff"])),
    ]);
    let title = match found.released > LATEST as u64 {
        true => format!("The latest {LATEST} of {}", count(found.released, "call", "calls")),
        false => "Calls that released their data".into(),
    };
    page.section(&title, disclosures("Calls", latest.iter().rev()));
    page.section(
        "Near matches, which may be the same person",
        disclosures("Near matches", &found.near),
    );
    page.say(rest);
    Ok(())
}

fn disclosures<'a>(name: &'static str, all: impl IntoIterator<Item = &'a Disclosure>) -> Table {
    let headings = &["Entry", "Time", "Tenant", "Agent", "Tool", "Fields", "Spelled"];
    Table::of(name, headings, all, |it| {
        let cells = [
            Cell::prose(it.call.tool.as_ref()).over(it.purpose.as_ref()),
            Cell::code(Some(fields(it.fields.iter().map(String::as_str)))),
            Cell::name(Some(it.near_match.join(", "))),
        ];
        join(start(&it.call), cells)
    })
}

/// The answer and its doubts go above the tables, and what it rests on below them.
pub fn split(sentences: Vec<Sentence>) -> (Vec<Sentence>, Vec<Sentence>) {
    sentences.into_iter().partition(|it| !matches!(it.0, Topic::Note | Topic::Read))
}

pub fn breach(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Breach", "Whose data a key, a user or an agent was given, and the list to notify.");
    let address = &visit.address.without(&["everything"]);
    let boxes: [&[_]; 2] =
        [&["key-id", "user", "agent", "tenant", "since", "until"], &["on", "tool", "conversation"]];
    page.add(Part::Form(Form::new("/breach", "Look up", address, boxes)));
    if visit.address.is_bare() {
        let help = "Give the key that leaked, or the user or agent whose access was misused, and \
                    the dates if you know them.";
        page.empty("What may have been misused?", help);
        page.actions([Link::new("Everyone whose data left", &address.with("everything", "yes"))]);
        return Ok(());
    }
    let Answer { found, sentences } = breach::ask(&visit.scope()?, &address.parse()?)?;
    let (first, rest) = split(sentences);
    page.say(first.into_iter().chain(found.callers.warning()).chain(found.unknown.warning()));
    let all = calls(address);
    let list = Link::button("Make the list to notify", &address.at("/breach/list"));
    let list = (found.exposed.people() > 0).then_some(list);
    page.actions(list.into_iter().chain([Link::new("The calls behind this", &all)]));
    tables(&found, address, page);
    page.say(rest);
    Ok(())
}

/// Lists the people behind one of Breach's figures: those of a type, or whose reply had a field.
pub fn exposed(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Whose data left", "");
    let (kind, field) = (visit.address.get("type"), visit.address.get("field"));
    let address = &visit.address.without(&["type", "field"]);
    let Answer { found, sentences } = breach::ask(&visit.scope()?, &address.parse()?)?;
    let listed = || {
        found.exposed.list().filter(|it| {
            // A type is counted by tenant, and no filter can ask for the lack of one.
            kind.is_none_or(|kind| {
                parts(it.subject).0 == kind && it.tenant == address.get("tenant")
            }) && field.is_none_or(|field| it.fields.contains(&field))
        })
    };
    page.say(sentences.into_iter().filter(|it| matches!(it.0, Topic::CannotSay | Topic::Warning)));
    page.heading(&count(listed().count() as u64, "person", "people"));
    page.table_or(
        list("People", listed(), Counted::Exposed, &calls(address)),
        "No one is listed",
        "Check the filters.",
    );
    Ok(())
}

fn list<'a>(
    name: &'static str,
    listed: impl Iterator<Item = Person<'a>>,
    counted: Counted,
    all: &Address,
) -> Table {
    Table::of(name, &["Person", "Tenant", "Calls", "First", "Last"], listed, |it| {
        let person = to("/person").with("subject", it.subject).of("tenant", it.tenant);
        let figure = counted.of(&[it.tenant.map(String::from), Some(it.subject.into())]);
        // An id that is blank cannot be searched for.
        let subject = Some(it.subject).filter(|it| filter::subject(it).is_ok());
        let behind = all.of("subject", subject).of("tenant", it.tenant).behind(figure);
        [
            Cell::name(Some(it.subject)).to(&person),
            Cell::name(it.tenant),
            Cell::number(it.calls.into(), &behind),
            Cell::time(Some(it.first)),
            Cell::time(Some(it.last)),
        ]
    })
}

fn tables(found: &breach::Breach, address: &Address, page: &mut Page) {
    let (all, whose) = (&calls(address), address.at("/breach/people"));
    let groups =
        Table::of("People by tenant", &["Tenant", "Type", "People"], &found.groups, |it| {
            let behind = whose.of("tenant", it.tenant.as_deref()).with("type", &it.r#type);
            [
                Cell::name(it.tenant.as_ref()),
                Cell::name(Some(&it.r#type)),
                Cell::number(it.people, &behind),
            ]
        });
    page.section("Whose data left", groups);
    let people = list("People", found.exposed.list().take(LATEST), Counted::Exposed, all);
    if !people.is_empty() {
        page.add(Part::Folded("The start of the list", people));
    }
    let title = match found.writes.about.people() > LATEST as u64 {
        true => format!("Whose data was written: the first {LATEST}"),
        false => "Whose data was written".into(),
    };
    let written = found.writes.about.list().take(LATEST);
    page.section(&title, list("People written about", written, Counted::Written, all));

    let released = all.behind(Counted::Releases.of(&[]));
    let table =
        Table::of("Fields", &["Field", "People", "Calls", "First", "Last"], &found.fields, |it| {
            let behind = released.with("field", Among::Exposed.only(&it.field));
            [
                Cell::code(Some(fields([it.field.as_str()]))),
                Cell::number(it.people, &whose.with("field", &it.field)),
                Cell::number(it.calls, &behind),
                Cell::time(it.first),
                Cell::time(it.last),
            ]
        });
    page.section("Which fields", table);
    let headings = &["Kind", "Identifiers", "Calls"];
    let table = Table::of("Identifiers", headings, &found.identifiers, |(kind, it)| {
        let behind = released.with("field", Among::Recognised.only(kind));
        [Cell::name(Some(kind)), Cell::number(it.count, &behind), Cell::number(it.calls, &behind)]
    });
    page.section("Identifiers in the text that left", table);

    let headings = &["Key", "Agent", "User", "From address", "Calls", "First", "Last"];
    let table = Table::of("Callers", headings, found.callers.groups(), |(names, it)| {
        let [key, agent, user, from] = std::array::from_fn(|at| named(names, at));
        let behind = all.of("key-id", key).of("agent", agent).of("user", user);
        let behind = behind.behind(Counted::Callers.of(names));
        let more = [Cell::number(it.all, &behind), Cell::time(it.first), Cell::time(it.last)];
        join([key, agent, user, from].map(Cell::name), more)
    });
    page.section("Who was given it", table);
    let headings = &["Tenant", "Tool", "Why", "Calls"];
    let table = Table::of("Calls in doubt", headings, found.unknown.groups(), |(names, it)| {
        let [tenant, tool, why] = std::array::from_fn(|at| named(names, at));
        let behind = all.of("tenant", tenant).of("tool", tool).behind(Counted::InDoubt.of(names));
        let calls = Cell::number(it.all, &behind);
        [Cell::name(tenant), Cell::name(tool), Cell::prose(why.map(capital)), calls]
    });
    page.section("Calls that may have been about other people too", table);
}
