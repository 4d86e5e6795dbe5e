//! `unfiltered`: who used the tools that release raw records, and for what stated purpose.

use super::{
    survey::{Doubts, Survey},
    tally::{Count, Tally},
};
use crate::{
    failure::Failure,
    input::Scope,
    output::Answer,
    row::{Row, State},
    search::Selection,
    words,
};

const TOOLS: &[&str] = &["tool", "policy_reason", "calls", "first", "last"];
const USES: &[&str] =
    &["tenant", "agent", "user", "tool", "purpose", "calls", "released", "first", "last"];

pub fn run(scope: &Scope, selection: &Selection) -> Result<(), Failure> {
    let mut survey = Survey::of_calls(scope, "unfiltered", selection)?;
    let (mut tools, mut uses) = (Tally::default(), Tally::default());
    let (mut total, mut doubts, mut unstated) = (Count::default(), Doubts::default(), 0);
    survey.read(|row| {
        let why = row.text_in("data", "unfiltered");
        if (row.is("call") && why.is_none()) || !doubts.admits_call(row, selection.test(row)) {
            return Ok(());
        }
        let purpose = purpose(row);
        unstated += u64::from(purpose.is_none());
        let names = ["tenant", "agent", "user", "tool"].map(|key| row.name(key));
        uses.add(names.into_iter().chain([purpose]).collect(), row, 1);
        tools.add(vec![row.name("tool"), why.map(String::from)], row, 1);
        total.add(row, 1);
        Ok(())
    })?;

    let mut answer = Answer::new(scope.format, &[USES, TOOLS])?;
    answer.table("Why the policy allows each tool", TOOLS)?;
    tools.print(&mut answer)?;
    answer.table("Who used them", USES)?;
    uses.print_with(&mut answer, true, |count| vec![count.all, count.released])?;
    let (calls, released) = (words::calls(total.all), total.released);
    let found = format!(
        "{calls} ran an unfiltered tool: {released} released, {unstated} stated no purpose"
    );
    answer.say("Answer", &found)?;
    doubts.report(&mut answer)?;
    let note = "a purpose is the client's own claim; calls that were refused before they ran, and \
                writes that never ended, are under `refusals`";
    answer.say("Note", note)?;
    survey.conclude(&mut answer)
}

fn purpose(row: &Row) -> Option<String> {
    if row.state == State::Erased {
        return Some("(erased)".into());
    }
    let purpose = row.keys.get("context")?.pointer("/claimed/purpose")?.as_str()?;
    (!purpose.trim().is_empty()).then(|| purpose.into())
}
