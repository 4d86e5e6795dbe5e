//! How many calls there were, whose they were, which fields left, and why some were not released.

use exeat_audit::{
    Row,
    questions::{Count, Tally, refusals::meaning},
    words,
};

use super::{Cell, Coverage, Table, Timeline, capital, figure, shown};

const AGENTS: &[&str] =
    &["Tenant", "Agent", "Calls", "Released", "Refused", "Failed", "First", "Last"];
const FIELDS: &[&str] = &["Tenant", "Agent", "Tool", "Field", "Calls", "First", "Last"];
const MAX_FIELD_ROWS: u64 = 1000;

#[derive(Default)]
pub struct Activity {
    pub calls: Count,
    pub turned_away: u64,
    pub timeline: Timeline,
    agents: Tally,
    fields: Tally,
    /// Reasons are a closed set, so none is left out.
    reasons: Tally,
}

pub struct Reason {
    pub outcome: String,
    pub code: String,
    pub meaning: String,
    pub requests: String,
    /// The length of its bar, as a percentage of the commonest reason's.
    pub percent: f64,
}

impl Activity {
    pub fn new() -> Self {
        Self { fields: Tally::by_name(), ..Self::default() }
    }

    pub fn add_call(&mut self, row: &Row) {
        self.calls.add(row, 1);
        self.timeline.add(row);
        let [tenant, agent, tool] = row.group(["tenant", "agent", "tool"]);
        self.agents.add(&[tenant, agent], row, 1);
        // Only the policy's paths are shown. The keys that a `*` matched can be people's names.
        for field in row.list("fields") {
            self.fields.add(&[tenant, agent, tool, Some(field)], row, 1);
        }
        if row.text("outcome") != Some("released") {
            self.reasons.add(&row.group(["outcome", "reason"]), row, 1);
        }
    }

    pub fn add_turned_away(&mut self, row: &Row) {
        for (reason, _, requests) in row.turned_away() {
            self.turned_away = self.turned_away.saturating_add(requests);
            self.reasons.add(&[Some("turned away"), Some(reason)], row, requests);
        }
    }

    pub fn agents(&self, cover: &Coverage) -> Table {
        let command = cover.command("stats --by tenant,agent");
        Table::new("agents", AGENTS).of_tally(&self.agents, command, |names, count| {
            let numbers = [count.all, count.released, count.refused, count.failed];
            let times = [count.first, count.last].map(Cell::time);
            Cell::names(names).chain(numbers.map(Cell::number)).chain(times).collect()
        })
    }

    pub fn fields(&self, cover: &Coverage) -> Table {
        let table = Table::new("fields", FIELDS).with_room(MAX_FIELD_ROWS);
        let command = cover.command("query --kind call --format csv");
        table.of_tally(&self.fields, command, |names, count| {
            let field = Cell::name(names.last().and_then(Option::as_deref).map(words::field));
            let times = [count.first, count.last].map(Cell::time);
            Cell::names(names)
                .take(3)
                .chain([field, Cell::number(count.all)])
                .chain(times)
                .collect()
        })
    }

    pub fn reasons(&self) -> Vec<Reason> {
        let groups = self.reasons.groups();
        let most = groups.first().map_or(1, |(_, count)| count.all.max(1));
        let reasons = groups.into_iter().map(|(names, count)| {
            let name = |index| names.get(index).and_then(Option::as_deref).unwrap_or_default();
            Reason {
                outcome: shown(name(0)),
                code: shown(name(1)),
                meaning: capital(meaning(name(1))),
                requests: figure(count.all),
                percent: (count.all as f64 * 100.0 / most as f64).max(0.5),
            }
        });
        reasons.collect()
    }
}
