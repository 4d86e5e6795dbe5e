//! Search: the entries that pass every filter, newest first.

use clap::Args;
use exeat_audit::{
    Filter, Result, Scope, Sentence, Topic,
    questions::{
        figure::Figure,
        overview::{LATEST, Latest},
    },
    search::{self, Step},
};

use super::{Visit, listing};
use crate::{
    console::{
        address::Address,
        page::{Form, Link, Page, Part},
    },
    report::text::{count, figure},
};

const IN_VIEW: &[&str] = &["subject", "tenant", "agent", "user", "since", "until"];
const FOLDED: &[&str] =
    &["on", "tool", "key-id", "conversation", "field", "outcome", "reason", "kind", "approver"];

#[derive(Args)]
struct Search {
    /// The page ends with this match, counted from the oldest, so new entries do not shift it.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    upto: Option<u64>,
    #[arg(long)]
    figure: Option<Figure>,
    #[command(flatten)]
    filter: Filter,
}

pub struct Matches {
    /// Its count is of the matches up to the page's last.
    pub page: Latest,
    pub all: u64,
    pub sentences: Vec<Sentence>,
}

pub fn search(visit: &Visit<'_>, page: &mut Page) -> Result<()> {
    page.begin(
        "Search",
        "An entry must pass every filter. The address keeps them, so you can pass it on.",
    );
    page.add(Part::Form(Form::new("/search", "Search", visit.address, [IN_VIEW, FOLDED])));
    let Search { upto, figure, mut filter } = visit.address.parse()?;
    if visit.address.is_bare() {
        visit.with_overview(page, |found, page| {
            list(visit.address, &found.entries, found.entries.all, found.warnings.clone(), page);
        });
        return Ok(());
    }
    let scope = visit.scope()?;
    if let Some(figure) = figure {
        figure.narrow(&scope, &mut filter)?;
        page.text("These are only the entries that the figure counts. Press Search for all that pass the filters.");
    }
    let found = find(&scope, &filter, upto.unwrap_or(u64::MAX))?;
    list(&visit.address.without(&["upto"]), &found.page, found.all, found.sentences, page);
    Ok(())
}

/// Reads to the end, since only there is it known how many entries match, and how many cannot say.
pub fn find(scope: &Scope, filter: &Filter, upto: u64) -> Result<Matches> {
    let period = filter.selection.period.describe()?.map(|period| (Topic::Period, period));
    let mut matches = search::query(scope, filter, u64::MAX)?;
    let (mut page, mut all, mut meter) = (Latest::default(), 0, scope.observer.meter("searching"));
    loop {
        match matches.step()? {
            Step::Found(row) => {
                all += 1;
                if all <= upto {
                    page.add(row);
                }
            }
            Step::Reading => meter.show(matches.done_and_total()),
            Step::End => break,
        }
    }
    let doubts = matches.doubts().map(|text| (Topic::CannotSay, text));
    Ok(Matches { page, all, sentences: doubts.chain(matches.warnings()).chain(period).collect() })
}

fn list(address: &Address, found: &Latest, all: u64, sentences: Vec<Sentence>, page: &mut Page) {
    if all == 0 {
        page.empty("No entry matches", "Check the dates, and each name's spelling and capitals.");
        return page.say(sentences);
    }
    let (newer, older) = (all - found.all, found.all - found.rows.len() as u64);
    page.heading(&count(all, "entry", "entries"));
    page.say(sentences);
    page.add(Part::Table(listing::entries("Entries", found.rows.iter().rev())));
    page.text(&format!("Showing {} to {}, newest first.", figure(newer + 1), figure(all - older)));
    let step = |text, upto| Link::new(text, &address.with("upto", upto));
    let links = [
        (newer > 0).then(|| step("Newer", found.all + LATEST as u64)),
        (older > 0).then(|| step("Older", older)),
        (older > LATEST as u64).then(|| step("Oldest", LATEST as u64)),
        Some(Link::new("These entries as CSV", &address.at("/csv"))),
    ];
    page.actions(links.into_iter().flatten());
}
