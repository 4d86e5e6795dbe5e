//! `stats`: how many calls there were, by group.

use clap::ValueEnum;

use super::{
    door::Door,
    survey::{Doubts, Survey},
    tally::{Count, Tally},
    writes::Writes,
};
use crate::{
    failure::Failure,
    input::Scope,
    output::Answer,
    row::Row,
    search::{Filter, Match},
    words,
};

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
}

pub fn run(scope: &Scope, filter: &Filter, asked: &[By]) -> Result<(), Failure> {
    let first_mention = |&(index, by): &(usize, &By)| !asked.iter().take(index).any(|it| it == by);
    let by: Vec<_> = asked.iter().enumerate().filter(first_mention).map(|(_, &by)| by).collect();
    let of_calls = !filter.names_kinds();
    let numbers: &[_] =
        if of_calls { &["calls", "released", "refused", "failed"] } else { &["entries"] };
    let names: Vec<_> = by.iter().map(|by| by.column()).collect();
    let columns = [&names, numbers, &["first", "last"]].concat();

    // Writes with no outcome, and requests that were turned away, go by the selection alone.
    let with_the_rest = of_calls && !filter.is_about_contents();
    let mut survey = match with_the_rest {
        true => Survey::of_calls(scope, &filter.selection)?,
        false => Survey::of_matches(scope, filter)?,
    };
    let (mut tally, mut total, mut doubts) =
        (Tally::default(), Count::default(), Doubts::default());
    let (mut door, mut writes, mut unknown) = (Door::default(), Writes::default(), 0);
    survey.read(|row| {
        let found = filter.test(row);
        if if of_calls { doubts.admits_call(row, found) } else { doubts.admits(row, found) } {
            tally.add(by.iter().map(|by| by.name(scope, row)).collect(), row, 1);
            total.add(row, 1);
        }
        if with_the_rest {
            door.see(row, &filter.selection);
            unknown += writes.see(row, filter.selection.test(row) == Match::Yes).len();
        }
        Ok(())
    })?;
    unknown += writes.finish().len();

    let mut answer = Answer::new(scope.format, &[&columns])?;
    answer.table(if of_calls { "Calls" } else { "Entries" }, &columns)?;
    tally.print_with(&mut answer, by.first() != Some(&By::Day), |count| {
        let all = [count.all, count.released, count.refused, count.failed];
        all.into_iter().take(numbers.len()).collect()
    })?;
    let calls = format!("{}: {}", words::calls(total.all), total.outcomes());
    answer.say("Answer", &if of_calls { calls } else { words::entries(total.all) })?;
    if unknown > 0 {
        let writes = words::count(unknown as u64, "write", "writes");
        answer.say(
            "Note",
            &format!("{writes} with no known outcome; `refusals` lists such writes"),
        )?;
    }
    if door.selected > 0 {
        let requests = words::count(door.selected, "more request", "more requests");
        answer.say("Note", &format!("{requests} turned away at the door; `refusals` says why"))?;
    }
    door.report(&mut answer)?;
    doubts.report(&mut answer)?;
    survey.conclude(&mut answer)
}

impl By {
    fn column(self) -> &'static str {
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
        }
    }

    fn name(self, scope: &Scope, row: &Row) -> Option<String> {
        match self {
            Self::Day => row.time.map(|time| time.strftime("%Y-%m-%d").to_string()),
            Self::Gateway => scope.ledgers.get(row.ledger).map(|dir| scope.fleet.label(dir)),
            _ => row.name(self.column()),
        }
    }
}
