//! The overview, and the answers that it leads to: what is unusual, refusals and gaps.

use clap::Args;
use exeat_audit::{
    Period, Result, Selection, Topic,
    questions::{
        Answer,
        figure::Counted,
        gaps,
        overview::{Day, Overview},
        refusals,
        unusual::{self, Finding, Sort},
    },
    words, zone,
};
use jiff::{ToSpan, civil::Date};

use super::{
    Visit,
    listing::{WHOSE, calls, entry_cell, join, named, of_entry, start},
};
use crate::{
    console::{
        address::to,
        page::{Cell, Chart, Form, Link, Page, Part, Table, Tile},
    },
    report::text::{capital, count},
};

const CHARTED_DAYS: std::ops::RangeInclusive<i32> = 14..=60;
const FINDINGS_SHOWN: usize = 6;
const WHEN: &[&str] = &["since", "until", "on"];

#[derive(Args)]
struct Window {
    /// The last day of the charts.
    #[arg(long)]
    to: Option<Date>,
}

pub fn overview(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Overview", "");
    page.has_verdict = true;
    let Window { to: last } = visit.address.parse()?;
    visit.with_overview(page, |found, page| {
        page.say(found.warnings.clone());
        if found.calls.all + found.pruned == 0 {
            let help = "Once an agent calls a tool through the gateway, you will see here what it \
                        was given, and whose data that was.";
            page.say(found.earlier.clone());
            return page.empty("No call is on record", help);
        }
        let Answer { found: unusual, mut sentences } = found.unusual();
        tiles(found, unusual.counts.values().sum(), page);
        charts(found, last, page);

        page.heading("What is unusual");
        if unusual.findings.is_empty() {
            let help = "This looks for mass reads, reads at odd hours, and fields that are new to an agent.";
            page.empty(&capital(&unusual.verdict()), help);
        } else {
            page.add(Part::Table(findings(&unusual.findings, FINDINGS_SHOWN)));
        }
        // The doubts about people stand beside the figures already.
        let told = found.doubts.sentences();
        sentences.retain(|it| it.0 != Topic::Answer && !told.contains(it));
        page.say(sentences);
        page.actions([
            Link::new("All that is unusual", &to("/unusual")),
            Link::new("Refusals", &to("/refusals")),
            Link::new("Gaps in the record", &to("/gaps")),
        ]);

        let headings = &["Tenant", "Calls", "Released", "Refused", "Failed", "Last call"];
        let tenants = Table::of("Tenants", headings, found.tenants.groups(), |(names, it)| {
            let all = calls(&to("")).of("tenant", named(names, 0)).behind(Counted::Tenants.of(names));
            [
                Cell::name(named(names, 0)),
                Cell::number(it.all, &all),
                Cell::number(it.released, &all.with("outcome", "released")),
                Cell::number(it.refused, &all.with("outcome", "refused")),
                Cell::number(it.failed, &all.with("outcome", "failed")),
                Cell::time(it.last),
            ]
        });
        page.section("Calls by tenant", tenants);
        page.say(found.tenants.warning());
    });
    Ok(())
}

fn tiles(found: &Overview, findings: u64, page: &mut Page) {
    let (all, counted) = (calls(&to("")), &found.calls);
    let first = counted.first.map(|it| zone::local(it).strftime("since %-d %b %Y").to_string());
    let tile =
        |label, number, note: &str, address| Tile { label, number, note: note.into(), address };
    let people =
        if found.may_lack_people() { "at least, whose data left" } else { "whose data left" };
    page.add(Part::Tiles(vec![
        tile("Calls", counted.all, &first.unwrap_or_default(), all.clone()),
        tile("People", found.people.people(), people, to("/breach").with("everything", "yes")),
        tile("Refused", counted.refused, "someone said no", all.with("outcome", "refused")),
        tile("Failed", counted.failed, "something went wrong", all.with("outcome", "failed")),
        tile("Unusual", findings, "reasons to ask", to("/unusual")),
    ]));
    let about_people = |(topic, text)| match topic {
        Topic::CannotSay => (topic, format!("whose data left in {text}")),
        _ => (topic, text),
    };
    page.say(found.doubts.sentences().into_iter().map(about_people));
}

fn charts(found: &Overview, last: Option<Date>, page: &mut Page) {
    let ends = found.days.keys().next().zip(found.days.keys().next_back());
    let Some((&earliest, &latest)) = ends else { return };
    let last = last.unwrap_or(latest).clamp(earliest, latest);
    let length =
        ((last - earliest).get_days() + 1).clamp(*CHARTED_DAYS.start(), *CHARTED_DAYS.end());
    let first = last.saturating_sub((length - 1).days());
    let dates = || first.series(1.day()).take_while(|&date| date <= last);
    let series = |number: fn(&Day) -> u64| {
        dates().map(|date| (date, found.days.get(&date).map_or(0, number))).collect()
    };
    let (all, people) = (calls(&to("")), to("/breach"));
    let refused = all.with("outcome", "refused");
    page.heading("Day by day");
    page.add(Part::Charts(vec![
        Chart::new("Calls", "calls", &all, series(|day| day.calls.all)),
        Chart::new("People whose data left", "people", &people, series(|day| day.people)),
        Chart::new("Refusals", "refusals", &refused, series(|day| day.calls.refused)),
    ]));
    let days = found.days.range(first..=last).rev();
    let table = Table::of("Days", &["Day", "Calls", "People", "Refused"], days, |(date, day)| {
        [
            Cell::name(Some(date.to_string())),
            Cell::number(day.calls.all, &all.with("on", date)),
            Cell::number(day.people, &people.with("on", date)),
            Cell::number(day.calls.refused, &refused.with("on", date)),
        ]
    });
    page.add(Part::Folded("The same figures as a table", table));
    let step = |text, date: Date| Link::new(text, &to("/").with("to", date));
    let earlier = (first > earliest).then(|| step("Earlier", first.saturating_sub(1.day())));
    let later =
        (last < latest).then(|| step("Later", last.saturating_add(CHARTED_DAYS.end().days())));
    page.actions(earlier.into_iter().chain(later));
}

/// Lists the largest mass reads, and then the latest of the rest.
fn findings(all: &[Finding], most: usize) -> Table {
    let (mass, rest) = all.split_at(all.partition_point(|it| it.finding == Sort::ManyPeople));
    let all = mass.iter().chain(rest.iter().rev()).take(most);
    let headings = &["Entry", "Time", "Tenant", "Agent", "Finding", "Why", "People"];
    Table::of(
        "Unusual reads",
        headings,
        all,
        |Finding { finding, call, people, reason, .. }| {
            let day = call.time.map(|time| zone::local(time).date().to_string());
            let reader = to("/breach")
                .of("tenant", call.tenant.as_deref())
                .of("agent", call.agent.as_deref())
                .of("user", call.user.as_deref())
                .of("on", day.as_deref());
            let names = [&call.tenant, &call.agent, &call.user].map(Clone::clone);
            let people = match (finding, call.user.as_deref()) {
                (Sort::NewField, _) => {
                    Cell::number(*people, &of_entry("/entry", call.source.as_deref(), call.seq))
                }
                // It stands for the users that there was no room to tell apart.
                (_, Some("(others)")) => Cell::bare_number(*people),
                _ if reader.get("user").is_some() => Cell::number(*people, &reader),
                _ => Cell::number(*people, &calls(&reader).behind(Counted::Readers.of(&names))),
            };
            let tone = if *finding == Sort::ManyPeople { "bad" } else { "unsure" };
            let sort = Cell::tag(tone, Some(capital(finding.as_str())));
            join(start(call), [sort, Cell::prose(Some(capital(reason))), people])
        },
    )
}

pub fn unusual(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin(
        "What is unusual",
        "Each user of each agent is held against their own earlier days.",
    );
    page.add(Part::Form(Form::new("/unusual", "Show", visit.address, [WHEN, WHOSE])));
    let show = |Answer { found, sentences }: Answer<unusual::Unusual>, page: &mut Page| {
        page.say(sentences);
        page.section("Findings", findings(&found.findings, usize::MAX));
    };
    if visit.address.is_bare() {
        visit.with_overview(page, |found, page| {
            show(found.unusual(), page);
            page.say(found.warnings.clone());
        });
    } else {
        show(unusual::ask(&visit.scope()?, &visit.address.parse()?)?, page);
    }
    Ok(())
}

pub fn refusals(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Refusals", "What was not released and why, and the writes with no known outcome.");
    page.add(Part::Form(Form::new("/refusals", "Show", visit.address, [WHEN, WHOSE])));
    let selection: Selection = visit.address.parse()?;
    let headings = &["Entry", "Time", "Tenant", "Agent", "Tool", "What is known"];
    let mut writes = Table::new("Writes with no known outcome", headings);
    let Answer { found, sentences } = refusals::ask(&visit.scope()?, &selection, |it| {
        let known = Cell::prose(Some(capital(&it.what_is_known)));
        writes.add(|| join(start(&it.call), [Cell::name(it.call.tool.as_ref()), known]));
        Ok(())
    })?;
    page.say(sentences.into_iter().chain(found.tally.warning()));
    page.section("Writes with no known outcome", writes);
    let headings = &["Outcome", "Why", "Tenant", "Agent", "Tool", "Requests", "Last"];
    let table = Table::of("Refusals", headings, found.tally.groups(), |(names, it)| {
        let [outcome, reason, meaning, tenant, agent, tool] =
            std::array::from_fn(|at| named(names, at));
        let kind = if outcome == Some("turned away") { "turned_away" } else { "call" };
        let behind = visit.address.at("/search").with("kind", kind).of("reason", reason);
        let behind = behind.behind(Counted::Refusals.of(names));
        [
            Cell::tag(
                if outcome == Some("failed") { "unsure" } else { "bad" },
                outcome.map(capital),
            ),
            Cell::prose(meaning.map(capital)).over(reason),
            Cell::name(tenant),
            Cell::name(agent),
            Cell::name(tool),
            Cell::number(it.all, &behind.of("tenant", tenant).of("agent", agent).of("tool", tool)),
            Cell::time(it.last),
        ]
    });
    page.section("Requests that were not released", table);
    Ok(())
}

pub fn gaps(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin("Gaps in the record", "When a gateway was not running, or could not record.");
    page.add(Part::Form(Form::new("/gaps", "Show", visit.address, [WHEN, &[]])));
    let period: Period = visit.address.parse()?;
    let Answer { found, sentences } = gaps::ask(&visit.scope()?, &period)?;
    page.say(sentences);
    let headings = &["Gateway", "From", "To", "Length", "Why", "After entry"];
    let table = Table::of("Gaps", headings, found.iter().rev(), |it| {
        [
            Cell::name(it.gateway.as_ref()),
            Cell::time(Some(it.gap.from)),
            Cell::time(Some(it.gap.to)),
            Cell::name(Some(words::length(it.gap.length()))),
            Cell::prose(Some(capital(it.gap.cause.1))).over(it.others),
            it.gap.after.map(|seq| entry_cell(it.gateway.as_deref(), seq)).unwrap_or_default(),
        ]
    });
    page.section(&count(found.len() as u64, "gap", "gaps"), table);
    Ok(())
}
