//! `stats`: how many calls there were, by group.

use std::borrow::Cow;

use clap::ValueEnum;

use super::{Answer, Count, Doubts, Scan, Tally, turned_away::TurnedAway, writes::Writes};
use crate::{Filter, Match, Result, Row, Scope, Topic, words, zone};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum By {
    Tenant,
    Agent,
    KeyId,
    User,
    Role,
    Tool,
    Outcome,
    Reason,
    Kind,
    Day,
    Gateway,
    Conversation,
}

pub struct Stats {
    /// What the names of each group stand for.
    pub by: Vec<By>,
    pub tally: Tally,
    pub total: Count,
    pub doubts: Doubts,
}

/// Counts calls, or entries if the filter names kinds.
pub fn ask(scope: &Scope, filter: &Filter, asked: &[By]) -> Result<Answer<Stats>> {
    let first_mention = |&(index, by): &(usize, &By)| !asked.iter().take(index).any(|it| it == by);
    let by: Vec<_> = asked.iter().enumerate().filter(first_mention).map(|(_, &by)| by).collect();
    let of_calls = !filter.names_kinds();

    // Writes with no outcome, and requests that were turned away, go by the selection alone.
    let with_the_rest = of_calls && !filter.is_about_contents();
    let mut scan = match with_the_rest {
        true => Scan::of_calls(scope, &filter.selection)?,
        false => Scan::of_matches(scope, filter)?,
    };
    let mut tally = match by.first() {
        Some(By::Day) => Tally::by_name(),
        Some(By::Conversation) => Tally::by_time(),
        _ => Tally::default(),
    };
    let (mut total, mut doubts) = (Count::default(), Doubts::default());
    let (mut turned_away, mut writes, mut unknown) = (TurnedAway::default(), Writes::default(), 0);
    scan.read(|row| {
        let found = filter.test(row);
        if if of_calls { doubts.admits_call(row, found) } else { doubts.admits(row, found) } {
            tally.add(&Vec::from_iter(by.iter().map(|by| by.name(scope, row))), row, 1);
            total.add(row, 1);
        }
        if with_the_rest {
            turned_away.see(row, &filter.selection);
            unknown += writes.see(row, filter.selection.test(row) == Match::Yes).len();
        }
        Ok(())
    })?;
    unknown += writes.finish().len();

    let Count { all, released, refused, failed, .. } = total;
    let calls =
        format!("{}: {released} released, {refused} refused, {failed} failed", words::calls(all));
    let mut sentences = vec![(Topic::Answer, if of_calls { calls } else { words::entries(all) })];
    if unknown > 0 {
        let writes = words::count(unknown as u64, "write", "writes");
        let note = format!("{writes} with no known outcome; `refusals` lists such writes");
        sentences.push((Topic::Note, note));
    }
    if turned_away.selected > 0 {
        let requests = words::count(turned_away.selected, "more request", "more requests");
        let note = format!("{requests} turned away at the door; `refusals` says why");
        sentences.push((Topic::Note, note));
    }
    sentences.extend(turned_away.doubt().into_iter().chain(doubts.sentences()));
    Ok(scan.conclude(Stats { by, tally, total, doubts }, sentences))
}

impl By {
    pub fn column(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::Agent => "agent",
            Self::KeyId => "key_id",
            Self::User => "user",
            Self::Role => "role",
            Self::Tool => "tool",
            Self::Outcome => "outcome",
            Self::Reason => "reason",
            Self::Kind => "kind",
            Self::Day => "day",
            Self::Gateway => "gateway",
            Self::Conversation => "conversation",
        }
    }

    fn name<'a>(self, scope: &Scope, row: &'a Row) -> Option<Cow<'a, str>> {
        match self {
            Self::Day => row.time.map(|time| zone::local(time).date().to_string().into()),
            Self::Gateway => scope.ledgers.get(row.ledger).map(|dir| scope.fleet.label(dir).into()),
            _ => row.shown(self.column()).map(Cow::from),
        }
    }
}
