//! `refusals`: what was not released and why, and the writes with no known outcome.

use exeat_ledger::Reason;

use super::{
    Answer, Count, Doubts, Scan, Tally,
    tally::Group,
    turned_away::TurnedAway,
    writes::{UnknownOutcome, Writes},
};
use crate::{Doubt, Match, Result, Row, Scope, Selection, Topic, words};

#[derive(Default)]
pub struct Refusals {
    /// The requests by outcome, reason, the reason's meaning, tenant, agent and tool.
    pub tally: Tally,
    pub total: Count,
    pub turned_away: TurnedAway,
    pub doubts: Doubts,
}

/// The writes with no known outcome go to `visit` as they are found, since there can be any number.
pub fn ask(
    scope: &Scope,
    selection: &Selection,
    mut visit: impl FnMut(UnknownOutcome) -> Result<()>,
) -> Result<Answer<Refusals>> {
    let mut scan = Scan::of_calls(scope, selection)?;
    let Refusals { mut tally, mut total, mut turned_away, mut doubts } = Refusals::default();
    let (mut writes, mut unknown) = (Writes::default(), 0);
    let mut list = |writes: Vec<_>| {
        unknown += writes.len() as u64;
        writes.into_iter().try_for_each(&mut visit)
    };
    scan.read(|row| {
        let found = selection.test(row);
        if row.text("outcome") != Some("released") && doubts.admits_call(row, found) {
            tally.add(&of_call(row), row, 1);
            total.add(row, 1);
        } else if row.is("intent") && found == Match::CannotSay(Doubt::Erased) {
            doubts.add_row(Doubt::Erased, row);
        }
        for (reason, requests) in turned_away.see(row, selection) {
            tally.add(&of_turned_away(row, reason), row, requests);
        }
        list(writes.see(row, found == Match::Yes))
    })?;
    list(writes.finish())?;

    let found = format!(
        "{} refused, {} failed, {} turned away at the door; {} with no known outcome",
        words::calls(total.refused),
        total.failed,
        turned_away.selected,
        words::count(unknown, "write", "writes")
    );
    let mut sentences = vec![(Topic::Answer, found)];
    sentences.extend(turned_away.doubt().into_iter().chain(doubts.sentences()));
    if unknown > 0 {
        let note = "only the application can say whether such a write took effect";
        sentences.push((Topic::Note, note.into()));
    }
    Ok(scan.conclude(Refusals { tally, total, turned_away, doubts }, sentences))
}

pub(super) fn of_call(row: &Row) -> Group {
    let [outcome, reason] = ["outcome", "reason"].map(|key| row.text(key).unwrap_or_default());
    group(row, outcome, reason)
}

pub(super) fn of_turned_away(row: &Row, reason: &str) -> Group {
    group(row, "turned away", reason)
}

fn group(row: &Row, outcome: &str, reason: &str) -> Group {
    let why = [outcome, reason, meaning(reason)].map(|text| Some(text.into()));
    why.into_iter().chain(row.names(["tenant", "agent", "tool"])).collect()
}

pub fn meaning(reason: &str) -> &'static str {
    let Some(reason) = Reason::parse(reason) else { return "not known to this release" };
    match reason {
        Reason::Unauthenticated => "no valid key or token",
        Reason::BadOrigin => "from a site or host that is not allowed",
        Reason::BadRequest => "not a well-formed request",
        Reason::TooLarge => "over a limit of size",
        Reason::UnknownTool => "not a tool that this agent has",
        Reason::BadArguments => "arguments that are not allowed",
        Reason::RateLimited => "too many requests",
        Reason::BudgetSpent => "the day's budget was used up",
        Reason::SubjectLimit => {
            "past the day's limit on people, or could not say whose data it held"
        }
        Reason::TenantLimit => "a new tenant, past a limit on tenants",
        Reason::ApprovalRequired => "no person had approved it",
        Reason::NoCredential => "the caller had no credential for the source",
        Reason::ToolChanged => "the tool changed since it was accepted",
        Reason::ApplicationDenied => "the application said no",
        Reason::Unfilterable => "the answer could not be filtered",
        Reason::SourceError => "the source reported an error",
        Reason::SourceUnavailable => "the source could not be reached",
        Reason::Timeout => "the source took too long",
        Reason::Cancelled => "broken off before it ended",
        Reason::OutcomeUnknown => "a write's answer was lost",
        Reason::LedgerUnavailable => "the ledger could not be written",
        Reason::Internal => "a fault in the gateway",
        Reason::SqlSyntax => "SQL that could not be read",
        Reason::SqlNotReadOnly => "SQL that does more than read",
        Reason::SqlTable => "a table that is not allowed",
        Reason::SqlColumn => "a column that is not allowed",
        Reason::SqlFunction => "a function that is not allowed",
        Reason::SqlUnsupported => "SQL of a form that is not allowed",
        Reason::SqlTooCostly => "SQL that would cost too much",
    }
}
