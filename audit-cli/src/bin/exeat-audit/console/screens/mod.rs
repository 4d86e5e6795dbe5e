//! The screens. Each asks the library, and puts the answer on a [`Page`].

mod access;
mod check;
mod data;
mod entry;
mod evidence;
mod listing;
mod overview;
mod people;
mod search;
mod subjects;

use std::{sync::Arc, thread, time::Duration};

use exeat_audit::{Failure, Filter, Result, Scope, questions::overview::Overview};

use super::{
    address::{Address, to},
    follow::Follower,
    page::{Link, Page},
    work::Progress,
};

type Screen = fn(&Visit<'_>, &mut Page) -> Result<()>;

const SCREENS: [(&str, Screen); 22] = [
    ("/", overview::overview),
    ("/unusual", overview::unusual),
    ("/refusals", overview::refusals),
    ("/gaps", overview::gaps),
    ("/search", search::search),
    ("/entry", entry::entry),
    ("/person", people::person),
    ("/person/page", evidence::statement),
    ("/breach", people::breach),
    ("/breach/people", people::exposed),
    ("/breach/list", evidence::list),
    ("/data", data::data),
    ("/field", data::field),
    ("/policy", data::policy),
    ("/access", access::access),
    ("/access/keys", evidence::keys),
    ("/evidence", evidence::evidence),
    ("/checked", check::checked),
    ("/report", evidence::report),
    ("/csv", evidence::csv),
    ("/pack", evidence::pack),
    ("/proof", evidence::proof),
];

/// How many short pauses a page waits for the figures, before it shows how far they have come.
const PAUSES: usize = 10;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Visit<'a> {
    pub address: &'a Address,
    pub follower: &'a Follower,
    pub progress: &'a Progress,
}

pub fn exists(path: &str) -> bool {
    SCREENS.iter().any(|(own, _)| *own == path)
}

pub fn make(visit: &Visit<'_>) -> Page {
    let Some((_, screen)) = SCREENS.iter().find(|(path, _)| *path == visit.address.path) else {
        let mut page = Page::notice(404, "There is no such page", "The address may be mistyped.");
        page.actions([Link::button("Go to the overview", &to("/"))]);
        return page;
    };
    let mut page = Page::new(visit.address);
    let made = subjects::apart(visit)
        .and_then(|address| screen(&Visit { address: &address, ..*visit }, &mut page));
    if let Err(failure) = made {
        page.status = if matches!(failure, Failure::Broken(_)) { 409 } else { 400 };
        // The follower may not have come upon the damage yet.
        if page.status == 409 && visit.follower.standing().is_some_and(|it| it.is_sound) {
            visit.follower.contest();
        }
        let tone = if page.status == 409 { "bad" } else { "unsure" };
        page.answer(tone, "This could not be answered");
        page.notes([("Why".into(), failure.to_string())]);
    }
    page.say(visit.progress.take_notices());
    page
}

/// Counts the erasures and prunings on record, if the ledgers can be read.
pub fn removals(follower: &Follower) -> Option<u64> {
    let scope = Scope::open(follower.inputs.clone(), Arc::new(Progress::default())).ok()?;
    let filter = Filter { kind: vec!["erasure".into(), "pruning".into()], ..Filter::default() };
    Some(search::find(&scope, &filter, 0).ok()?.all)
}

impl Visit<'_> {
    /// Opens the ledgers afresh, as a command does.
    fn scope(&self) -> Result<Scope> {
        Scope::open(self.follower.inputs.clone(), Arc::new(self.progress.clone()))
    }

    /// Narrows the scope to the ledger that the address names, since each numbers its own entries.
    fn own_scope(&self) -> Result<Scope> {
        let scope = self.scope()?;
        let Some(name) = self.address.get("source") else { return Ok(scope) };
        let is_named = |dir: &&_| scope.label(dir).first().is_some_and(|(_, own)| own == name);
        let dir = scope.ledgers.iter().find(is_named);
        let unknown =
            || Failure::Unanswerable(format!("this console reads no ledger named {name}"));
        dir.map(|dir| scope.only(dir)).ok_or_else(unknown)
    }

    /// Shows the figures of the whole ledger, or why there are none.
    fn with_overview(&self, page: &mut Page, show: impl FnOnce(&Overview, &mut Page)) {
        for _ in 0..PAUSES {
            if self.follower.standing().is_some_and(|it| !it.is_sound) {
                let why = "Figures from a record that does not verify could mislead you.";
                return page.empty("No figures are shown", why);
            } else if let Some(overview) = &*self.follower.overview.lock() {
                return show(overview, page);
            }
            thread::sleep(PAUSE);
        }
        page.wait(self.follower.progress.activity());
    }
}
