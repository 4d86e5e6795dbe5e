//! Which entries a search is for, and which of them cannot say.

use clap::{Args, builder::PossibleValuesParser};
use exeat_ledger::{Kind, Outcome, Reason};
use serde_json::Value;

use super::{field::Field, when::When};
use crate::{
    failure::Failure,
    output::tell,
    row::{Row, State},
    words,
};

/// The format sets these aside, so a ledger from a later release may hold them.
const RESERVED_KINDS: [&str; 4] = ["archived", "hold", "mark", "succession"];
/// What `fields` holds for a release whose contents have no names.
const UNNAMED: [&str; 3] = ["$all", "$text", "$error"];

#[derive(Args)]
#[command(next_help_heading = "Filters (an entry must pass all; repeat one to mean \"or\")")]
pub struct Filter {
    /// Of this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Vec<String>,
    /// By this agent
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// With this agent key
    #[arg(long, value_name = "ID")]
    key_id: Vec<String>,
    /// On behalf of this person
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Approvals and denials that this person gave
    #[arg(long, value_name = "NAME")]
    approver: Vec<String>,
    /// Calls of this tool, even if there is no such tool
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// Calls that ended this way
    #[arg(long, value_delimiter = ',', value_parser = outcomes())]
    outcome: Vec<String>,
    /// Calls that were not released for this reason
    #[arg(long, value_delimiter = ',', value_parser = reasons())]
    reason: Vec<String>,
    /// Calls that released this field: a whole path, its start, or its last keys (passport)
    #[arg(long, value_name = "PATH")]
    field: Vec<Field>,
    /// Calls about this subject, such as customer:42
    #[arg(long, value_name = "TYPE:ID", value_parser = subject)]
    subject: Vec<String>,
    /// From this time: 2026-10-01, "2026-10-01 14:00", yesterday, 7d, 90m.
    /// UTC unless it has an offset
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// Up to and including this time; a date includes the whole day
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Entries of this kind
    #[arg(long, value_delimiter = ',', value_parser = kinds())]
    kind: Vec<String>,
}

/// Ordered so that the least of several is their "and".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    CannotSay(Doubt),
    Yes,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    Pruned,
    Erased,
    NoSubjects,
    UnnamedContents,
    InsidePath,
}

impl Filter {
    /// Says how `--since` and `--until` were understood.
    pub fn announce_period(&self) -> Result<(), Failure> {
        let since = self.since.map(|since| format!("from {}", words::utc(since.first)));
        let until = self.until.map(|until| format!("up to {}", words::utc(until.last)));
        let period = since.into_iter().chain(until).collect::<Vec<_>>().join(" ");
        if self.since.zip(self.until).is_some_and(|(since, until)| since.first > until.last) {
            return Err(Failure::EmptyPeriod(period));
        }
        if !period.is_empty() {
            tell("note", &format!("searching {period}"));
        }
        Ok(())
    }

    pub fn test(&self, row: &Row) -> Match {
        let text = |key| row.text(key).into_iter();
        let pruned = (row.state == State::Pruned).then_some(Doubt::Pruned);
        let removed = pruned.or((row.state == State::Erased).then_some(Doubt::Erased));
        let prunable = self.kind.iter().any(|kind| kind == "call" || kind == "intent");
        let may_have_more =
            row.keys.get("data").is_some_and(|data| data.get("subjects_unknown").is_some());
        let silent = may_have_more
            || (row.text("outcome") == Some("released") && !row.keys.contains_key("subjects"));
        let tests = [
            any_of(&self.kind, text("kind"), pruned.filter(|_| prunable)),
            any_of(&self.tenant, text("tenant"), pruned),
            any_of(&self.agent, text("agent"), pruned),
            any_of(&self.key_id, text("key_id").chain(turned_away(row, "key_id")), pruned),
            any_of(&self.outcome, text("outcome"), pruned),
            any_of(&self.reason, text("reason").chain(turned_away(row, "reason")), pruned),
            any_of(&self.user, text("user"), removed),
            any_of(
                &self.approver,
                row.text_in("approver", "name").into_iter(),
                removed.filter(|_| row.text("kind") == Some("approval")),
            ),
            any_of(
                &self.tool,
                text("tool").chain(text("unknown_tool")),
                removed.filter(|_| row.text("tool").is_none()),
            ),
            any_of(
                &self.subject,
                row.list("subjects"),
                removed.or(silent.then_some(Doubt::NoSubjects)),
            ),
            self.test_fields(row),
            self.test_time(row),
        ];
        tests.into_iter().fold(Match::Yes, Match::min)
    }

    fn test_fields(&self, row: &Row) -> Match {
        let any_path = |test: fn(&Field, &str) -> bool| {
            self.field.iter().any(|field| row.released_paths().any(|path| test(field, path)))
        };
        if self.field.is_empty() || any_path(Field::is_at_end_of) {
            Match::Yes
        } else if row.state == State::Pruned {
            Match::CannotSay(Doubt::Pruned)
        } else if any_path(Field::is_anywhere_in) {
            Match::CannotSay(Doubt::InsidePath)
        } else if row.list("fields").any(|path| UNNAMED.contains(&path)) {
            Match::CannotSay(Doubt::UnnamedContents)
        } else if row.state == State::Erased && row.list("fields").any(|path| path.contains('*')) {
            Match::CannotSay(Doubt::Erased)
        } else {
            Match::No
        }
    }

    fn test_time(&self, row: &Row) -> Match {
        let early = |time| self.since.is_some_and(|since| time < since.first);
        let late = |time| self.until.is_some_and(|until| time > until.last);
        match row.time {
            Some(time) if early(time) || late(time) => Match::No,
            None if row.state == State::Pruned && self.since.or(self.until).is_some() => {
                Match::CannotSay(Doubt::Pruned)
            }
            _ => Match::Yes,
        }
    }
}

impl Doubt {
    pub fn explain(self, entries: u64) -> String {
        let cause = match self {
            Self::Pruned => "pruned",
            Self::Erased => "details erased",
            Self::NoSubjects => "released data without recording whose",
            Self::UnnamedContents => {
                "released prose, error text or unfiltered records, which name no fields; \
                 --field '$text' --field '$error' --field '$all' lists them"
            }
            Self::InsidePath => {
                "released a path with that name in its middle; give the path from its start"
            }
        };
        format!("{} not listed might match: {cause}", words::entries(entries))
    }
}

/// `doubt` is why `found` may be incomplete.
fn any_of<'a>(
    wanted: &[String],
    mut found: impl Iterator<Item = &'a str>,
    doubt: Option<Doubt>,
) -> Match {
    if wanted.is_empty() || found.any(|found| wanted.iter().any(|wanted| wanted == found)) {
        Match::Yes
    } else {
        doubt.map_or(Match::No, Match::CannotSay)
    }
}

/// Requests that were turned away at the door share one entry, which counts them by reason and key.
fn turned_away<'a>(row: &'a Row, key: &'a str) -> impl Iterator<Item = &'a str> {
    let data = row.keys.get("data").filter(|_| row.text("kind") == Some("turned_away"));
    let counts = data.and_then(|data| data.get("counts")).and_then(Value::as_array);
    counts.into_iter().flatten().filter_map(move |count| count.get(key)?.as_str())
}

fn outcomes() -> PossibleValuesParser {
    Outcome::ALL.iter().map(|outcome| outcome.as_str()).into()
}

fn reasons() -> PossibleValuesParser {
    Reason::ALL.iter().map(|reason| reason.as_str()).into()
}

fn kinds() -> PossibleValuesParser {
    Kind::ALL.iter().map(|kind| kind.as_str()).chain(RESERVED_KINDS).into()
}

fn subject(text: &str) -> Result<String, &'static str> {
    let whole = text.split_once(':').is_some_and(|(kind, id)| !kind.is_empty() && !id.is_empty());
    whole.then(|| text.into()).ok_or("write the subject's type and id, as in customer:42")
}
