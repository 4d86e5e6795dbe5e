//! Unfiltered use, writes with no known outcome, and approvals.

use std::mem;

use serde_json::Value;

use super::{
    cover::Cover,
    table::{Cell, Table},
    text::capital,
};
use crate::{
    questions::{
        tally::Tally,
        unfiltered::{self, Unfiltered},
        writes::Writes,
    },
    row::{Row, State},
};

const TOOLS: &[&str] = &["Tool", "Why the policy allows it", "Calls", "Released"];
const USES: &[&str] = &["Tenant", "Agent", "User", "Tool", "Claimed purpose", "Calls", "Released"];
const WRITES: &[&str] =
    &["Gateway", "Entry", "Time (UTC)", "Tenant", "Agent", "User", "Tool", "What is known"];
const APPROVALS: &[&str] =
    &["Gateway", "Entry", "Time (UTC)", "Tenant", "Agent", "Tool", "Decision", "By", "Arguments"];

pub struct Exceptions<'a> {
    cover: &'a Cover,
    under_way: Writes,
    pub unfiltered: Unfiltered,
    pub writes: Table,
    pub approvals: Table,
    pub denials: u64,
}

impl<'a> Exceptions<'a> {
    pub fn new(cover: &'a Cover) -> Self {
        Self {
            cover,
            under_way: Writes::default(),
            unfiltered: Unfiltered::default(),
            writes: Table::new("writes", WRITES),
            approvals: Table::new("approvals", APPROVALS),
            denials: 0,
        }
    }

    pub fn see(&mut self, row: &Row, covered: bool) {
        let unknown = self.under_way.see(row, covered);
        self.add_writes(unknown);
        if covered && row.is("call") && unfiltered::reason(row).is_some() {
            self.unfiltered.add(row, self.cover.details);
        }
        if covered && row.is("approval") {
            self.add_approval(row);
        }
    }

    pub fn finish(&mut self) {
        let unknown = mem::take(&mut self.under_way).finish();
        self.add_writes(unknown);
    }

    pub fn unfiltered_tools(&self) -> Table {
        self.counted(Table::new("unfiltered-tools", TOOLS), &self.unfiltered.tools)
    }

    pub fn unfiltered_uses(&self) -> Table {
        self.counted(Table::new("unfiltered-uses", USES), &self.unfiltered.uses)
    }

    /// The last name of each group is free text.
    fn counted(&self, mut table: Table, tally: &Tally) -> Table {
        let command = self.cover.command("unfiltered");
        for (names, count) in tally.groups(true) {
            let Some((text, names)) = names.split_last() else { continue };
            let rest =
                [Cell::prose(text.as_ref()), Cell::number(count.all), Cell::number(count.released)];
            let names = names.iter().map(|name| Cell::name(name.as_ref()));
            table.add(command.clone(), || names.chain(rest));
        }
        table.own_up_to(tally, command);
        table
    }

    fn add_writes(&mut self, writes: Vec<Vec<Value>>) {
        for write in writes {
            let [source @ .., seq, time, tenant, agent, user, tool, known] = write.as_slice()
            else {
                continue;
            };
            self.writes.add(self.cover.command("refusals"), || {
                [
                    Cell::name(source.first().and_then(Value::as_str)),
                    Cell::entry(seq.as_u64().unwrap_or_default()),
                    Cell::time(time.as_str().and_then(|time| time.parse().ok())),
                    Cell::name(tenant.as_str()),
                    Cell::name(agent.as_str()),
                    Cell::name(self.cover.personal(user.as_str())),
                    Cell::name(tool.as_str()),
                    Cell::prose(known.as_str().map(capital)),
                ]
            });
        }
    }

    fn add_approval(&mut self, row: &Row) {
        let decision = row.text_in("data", "decision");
        self.denials += u64::from(decision == Some("denied"));
        let erased = (row.state == State::Erased).then_some("(erased)");
        self.approvals.add(self.cover.command("query --kind approval"), || {
            Cell::start(row).chain([
                Cell::name(row.text("tool")),
                Cell::name(decision),
                Cell::name(self.cover.personal(row.text_in("approver", "name").or(erased))),
                Cell::code(self.cover.personal(row.text("arguments").or(erased))),
            ])
        });
    }
}
