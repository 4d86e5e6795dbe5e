//! How many calls there were, whose they were, and why some were not released.

use super::{
    cover::Cover,
    table::{Cell, Table},
    text::{capital, figure, shown},
    timeline::Timeline,
};
use crate::{
    questions::{
        door,
        refusals::meaning,
        tally::{Count, Tally},
    },
    row::Row,
};

const AGENTS: &[&str] =
    &["Tenant", "Agent", "Calls", "Released", "Refused", "Failed", "First (UTC)", "Last (UTC)"];

#[derive(Default)]
pub struct Activity {
    pub calls: Count,
    pub turned_away: u64,
    pub timeline: Timeline,
    agents: Tally,
    /// Reasons are a closed set, so none is left out.
    reasons: Tally,
}

pub struct Reason {
    pub outcome: String,
    pub code: String,
    pub meaning: String,
    pub requests: String,
    /// Of the commonest reason's.
    pub percent: f64,
}

impl Activity {
    pub fn add_call(&mut self, row: &Row) {
        self.calls.add(row, 1);
        self.timeline.add(row);
        self.agents.add(vec![row.name("tenant"), row.name("agent")], row, 1);
        if row.text("outcome") != Some("released") {
            self.reasons.add(vec![row.name("outcome"), row.name("reason")], row, 1);
        }
    }

    pub fn add_turned_away(&mut self, row: &Row) {
        for (reason, _, requests) in door::counts(row) {
            self.turned_away = self.turned_away.saturating_add(requests);
            self.reasons.add(vec![Some("turned away".into()), Some(reason.into())], row, requests);
        }
    }

    pub fn agents(&self, cover: &Cover) -> Table {
        let (mut table, command) =
            (Table::new("agents", AGENTS), cover.command("stats --by tenant,agent"));
        for (names, count) in self.agents.groups(true) {
            let numbers = [count.all, count.released, count.refused, count.failed];
            let names = names.iter().map(|name| Cell::name(name.as_ref()));
            let times = [count.first, count.last].map(Cell::time);
            table.add(command.clone(), || names.chain(numbers.map(Cell::number)).chain(times));
        }
        table.own_up_to(&self.agents, command);
        table
    }

    pub fn reasons(&self) -> Vec<Reason> {
        let groups = self.reasons.groups(true);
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
