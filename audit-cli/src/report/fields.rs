//! Which fields went to which agents.

use super::{
    cover::Cover,
    table::{Cell, Table},
};
use crate::{questions::tally::Tally, row::Row};

const HEADINGS: &[&str] =
    &["Tenant", "Agent", "Tool", "Field", "Calls", "First (UTC)", "Last (UTC)"];
const MAX_ROWS: u64 = 1000;

#[derive(Default)]
pub struct Fields(Tally);

impl Fields {
    /// Only the policy's paths: the keys that a `*` matched are the source's, and can be names.
    pub fn add_call(&mut self, row: &Row) {
        for field in row.list("fields") {
            let names = ["tenant", "agent", "tool"].map(|key| row.name(key));
            self.0.add(names.into_iter().chain([Some(field.into())]).collect(), row, 1);
        }
    }

    pub fn table(&self, cover: &Cover) -> Table {
        let mut table = Table::new("fields", HEADINGS).with_room(MAX_ROWS);
        let command = cover.command("query --kind call --format csv");
        for (names, count) in self.0.groups(false) {
            let Some((field, names)) = names.split_last() else { continue };
            let field = Cell::name(field.as_deref().map(in_words));
            let rest =
                [field, Cell::number(count.all), Cell::time(count.first), Cell::time(count.last)];
            let names = names.iter().map(|name| Cell::name(name.as_ref()));
            table.add(command.clone(), || names.chain(rest));
        }
        table.own_up_to(&self.0, command);
        table
    }
}

fn in_words(field: &str) -> &str {
    match field {
        "$all" => "(everything, unfiltered)",
        "$text" => "(free text)",
        "$error" => "(error text)",
        path => path,
    }
}
