//! `unfiltered`: who used the tools that release raw records, and for what stated purpose.

use super::{Answer, Count, Doubts, Scan, Tally, tally::Group};
use crate::{Result, Row, Scope, Selection, State, Topic, words};

#[derive(Default)]
pub struct Unfiltered {
    /// The calls by tool and the policy's reason.
    pub tools: Tally,
    /// The calls by tenant, agent, user, tool and purpose.
    pub uses: Tally,
    pub total: Count,
    pub unstated: u64,
}

pub fn ask(scope: &Scope, selection: &Selection) -> Result<Answer<Unfiltered>> {
    let mut scan = Scan::of_calls(scope, selection)?;
    let (mut found, mut doubts) = (Unfiltered::default(), Doubts::default());
    scan.read(|row| {
        let filtered = row.is("call") && reason(row).is_none();
        if !filtered && doubts.admits_call(row, selection.test(row)) {
            found.add(row, true);
        }
        Ok(())
    })?;

    let mut sentences = [vec![(Topic::Answer, found.verdict())], doubts.sentences()].concat();
    let note = "a purpose is the client's own claim; calls that were refused before they ran, and \
                writes that never ended, are under `refusals`";
    sentences.push((Topic::Note, note.into()));
    Ok(scan.conclude(found, sentences))
}

impl Unfiltered {
    /// Without `details`, users and purposes are not told apart.
    pub fn add(&mut self, row: &Row, details: bool) {
        self.unstated += u64::from(purpose(row).is_none());
        self.uses.add(&usage(row, details), row, 1);
        self.tools.add(&tool(row), row, 1);
        self.total.add(row, 1);
    }

    pub fn verdict(&self) -> String {
        let (calls, released) = (words::calls(self.total.all), self.total.released);
        let unstated = self.unstated;
        format!("{calls} ran an unfiltered tool: {released} released, {unstated} stated no purpose")
    }
}

pub(super) fn tool(row: &Row) -> Group {
    vec![row.name("tool"), reason(row).map(String::from)]
}

pub(super) fn usage(row: &Row, details: bool) -> Group {
    let [tenant, agent, user, tool] = row.names(["tenant", "agent", "user", "tool"]);
    let [user, purpose] = [user, purpose(row)].map(|text| text.filter(|_| details));
    vec![tenant, agent, user, tool, purpose]
}

/// Gives the policy's reason, if the row is of an unfiltered tool.
pub fn reason(row: &Row) -> Option<&str> {
    row.text_in("data", "unfiltered")
}

pub fn purpose(row: &Row) -> Option<String> {
    let purpose = row.keys.get("context").and_then(|it| it.pointer("/claimed/purpose")?.as_str());
    let erased = (row.state == State::Erased).then_some("(erased)");
    purpose.or(erased).filter(|purpose| !purpose.trim().is_empty()).map(String::from)
}
