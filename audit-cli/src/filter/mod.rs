//! Which entries a search is for, and which of them cannot say.

mod field;
mod period;
mod selection;
mod when;

use clap::{Args, builder::PossibleValuesParser};
use exeat_ledger::{
    Kind, Outcome, Reason,
    subject::{Likeness, SubjectId},
};

pub use self::{
    field::{Among, Field, keys as path_keys},
    period::Period,
    selection::Selection,
    when::When,
};
use crate::{Row, State, words};

/// These stand in `fields` for released contents that have no names.
pub const UNNAMED: [&str; 3] = ["$all", "$text", "$error"];

pub const NEAR_MATCH: &str =
    "the id is spelled in another way, and may or may not be the same subject";

#[derive(Args, Default)]
pub struct Filter {
    #[command(flatten)]
    pub selection: Selection,
    /// Approvals and denials that this person gave
    #[arg(long, value_name = "NAME")]
    pub approver: Vec<String>,
    /// Calls that ended this way
    #[arg(long, value_delimiter = ',', value_parser = one_of(Outcome::ALL.iter().map(|it| it.as_str())))]
    pub outcome: Vec<String>,
    /// Calls that were not released for this reason
    #[arg(long, value_delimiter = ',', value_parser = one_of(Reason::ALL.iter().map(|it| it.as_str())))]
    pub reason: Vec<String>,
    /// Calls that released this field: a whole path, its start, or its last keys (passport)
    #[arg(long, value_name = "PATH")]
    pub field: Vec<Field>,
    /// Calls about this subject, such as customer:42
    #[arg(long, value_name = "TYPE:ID", value_parser = subject)]
    pub subject: Vec<SubjectId>,
    /// Entries of this kind
    #[arg(long, value_delimiter = ',', value_parser = one_of(Kind::ALL.iter().map(|it| it.as_str())))]
    pub kind: Vec<String>,
    /// Says whether the figure that the search is for counts an entry.
    #[arg(skip)]
    pub counted: Option<RowTest>,
}

type RowTest = Box<dyn Fn(&Row) -> bool + Send + Sync>;

/// The variants are ordered so that the least of several is their "and".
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
    UnknownOrigins,
    InsidePath,
    /// This is the last variant, so that a row has it only if it passes every other filter.
    NearMatch,
}

impl Filter {
    pub fn names_kinds(&self) -> bool {
        !self.kind.is_empty()
    }

    pub fn names_subjects(&self) -> bool {
        !self.subject.is_empty()
    }

    pub fn is_about_contents(&self) -> bool {
        !self.field.is_empty() || !self.subject.is_empty()
    }

    pub fn test(&self, row: &Row) -> Match {
        // The entry that it restates answers for it, or one call would be listed twice.
        let asks_for_people = self.names_subjects() || !self.selection.user.is_empty();
        if asks_for_people && !self.names_kinds() && row.is("restatement") && !row.restates_unread {
            return Match::No;
        }
        let text = |key| row.text(key).into_iter();
        let (pruned, removed) = removal(row);
        let prunable = self.kind.iter().any(|kind| kind == "call" || kind == "intent");
        let tests = [
            any_of(&self.kind, text("kind"), pruned.filter(|_| prunable)),
            self.selection.test(row),
            any_of(&self.outcome, text("outcome"), pruned),
            any_of(&self.reason, text("reason").chain(row.turned_away().map(|it| it.0)), pruned),
            any_of(
                &self.approver,
                row.text_in("approver", "name").into_iter(),
                removed.filter(|_| row.text("kind") == Some("approval")),
            ),
            self.test_subjects(row, removed),
            self.test_fields(row),
        ];
        let found = tests.into_iter().fold(Match::Yes, Match::min);
        match &self.counted {
            Some(counts) if found != Match::No && !counts(row) => {
                pruned.map_or(Match::No, Match::CannotSay)
            }
            _ => found,
        }
    }

    fn test_subjects(&self, row: &Row, removed: Option<Doubt>) -> Match {
        match self.subject.iter().map(|subject| row.likeness(subject)).max() {
            None | Some(Likeness::Same) => Match::Yes,
            Some(Likeness::Near) => Match::CannotSay(Doubt::NearMatch),
            Some(Likeness::Different) => removed
                .or((row.may_have_more_subjects() || row.is_raw()).then_some(Doubt::NoSubjects))
                .map_or(Match::No, Match::CannotSay),
        }
    }

    fn test_fields(&self, row: &Row) -> Match {
        let any_path = |test: fn(&Field, &str) -> bool| {
            self.field.iter().any(|field| row.paths_and_origins().any(|path| test(field, path)))
        };
        if self.field.is_empty() || self.field.iter().any(|field| field.is_in(row)) {
            Match::Yes
        } else if row.state == State::Pruned {
            Match::CannotSay(Doubt::Pruned)
        } else if self.field.iter().all(Field::is_exact) {
            Match::No
        } else if any_path(Field::is_anywhere_in) {
            Match::CannotSay(Doubt::InsidePath)
        } else if row.list("fields").any(|path| UNNAMED.contains(&path)) {
            Match::CannotSay(Doubt::UnnamedContents)
        } else if row.may_have_more_fields() {
            Match::CannotSay(Doubt::UnknownOrigins)
        } else if row.state == State::Erased && row.list("fields").any(|path| path.contains('*')) {
            Match::CannotSay(Doubt::Erased)
        } else {
            Match::No
        }
    }
}

impl Doubt {
    pub fn explain(self, entries: u64) -> String {
        let cause = match self {
            Self::NearMatch => {
                let entries = words::count(entries, "entry is", "entries are");
                return format!("{entries} marked as a near match: {NEAR_MATCH}");
            }
            Self::Pruned => "pruned",
            Self::Erased => "details erased",
            Self::NoSubjects => "released data without recording whose",
            Self::UnnamedContents => {
                "released prose, error text or unfiltered records, which name no fields; \
                 --field '$text' --field '$error' --field '$all' lists them"
            }
            Self::UnknownOrigins => "released values that may hold, or be made from, other fields",
            Self::InsidePath => {
                "released a path with that name in its middle; give the path from its start"
            }
        };
        format!("{} not listed might match: {cause}", words::entries(entries))
    }
}

/// Gives the doubt about what only pruning removes, and then about what erasure removes too.
fn removal(row: &Row) -> (Option<Doubt>, Option<Doubt>) {
    let pruned = (row.state == State::Pruned).then_some(Doubt::Pruned);
    (pruned, pruned.or((row.state == State::Erased).then_some(Doubt::Erased)))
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

fn one_of(words: impl Iterator<Item = &'static str>) -> PossibleValuesParser {
    words.into()
}

pub fn subject(text: &str) -> Result<SubjectId, &'static str> {
    Some(SubjectId::new(text))
        .filter(|subject| !subject.kind().is_empty() && !subject.id().is_empty())
        .ok_or("write the subject's type and id, as in customer:42")
}
