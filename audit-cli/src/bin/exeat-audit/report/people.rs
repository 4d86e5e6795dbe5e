//! What a report leads with: how many people's data left, what is unusual, and which keys work.

use std::{cmp::Reverse, mem};

use exeat_audit::{
    Row, State,
    questions::{
        Groups,
        keys::{Keys, Register, Review},
        people::{Headcount, unlisted_people},
        unusual::{Finding, Sort, Unusual, Watch},
    },
    words::shell_word,
    zone,
};

use super::{Cell, Coverage, Table, capital, shown};

const READERS: &[&str] = &["Tenant", "Agent", "People", "Calls", "Cannot say", "Totals"];
const FINDINGS: &[&str] =
    &["Gateway", "Entry", "Time", "Tenant", "Agent", "User", "Key", "Why it stands out"];
const KEYS: &[&str] = &["Key", "Tenant", "Agent", "User", "Catalogue", "Last use", "To review"];
const HEADLINES: usize = 3;
const FINDINGS_A_SORT: u64 = 25;

#[derive(Default)]
pub struct People {
    pub all: Headcount,
    /// How many calls may have been about people whom they do not list.
    pub unsure: u64,
    /// Whether a ledger that may have calls of the period was not read.
    pub lacks_a_ledger: bool,
    pub totals: u64,
    pub unusual: Unusual,
    pub keys_verdict: String,
    pub keys_command: String,
    readers: Groups<Reader>,
    watch: Watch,
    register: Register,
    keys: Keys,
}

#[derive(Default)]
struct Reader {
    people: Headcount,
    calls: u64,
    unsure: u64,
    totals: u64,
}

impl People {
    pub fn see(&mut self, row: &Row, covered: bool, cover: &Coverage) {
        self.watch.see(row, covered);
        // Keys are reviewed as they stood at the end of the period.
        if row.time.is_none_or(|time| cover.period.last().is_none_or(|last| time <= last)) {
            self.register.see(row);
        }
        if row.state == State::Pruned && row.times().is_none_or(|it| cover.period.overlaps(it)) {
            self.unsure += 1;
        }
        if !covered || !row.is("call") || !row.released_data() || row.is_acknowledged_only() {
            return;
        }
        let (unsure, total) =
            (u64::from(unlisted_people(row).is_some()), u64::from(row.is_total()));
        let reader = self.readers.of(&row.group(["tenant", "agent"]));
        reader.people.add(row);
        reader.calls += 1;
        reader.unsure += unsure;
        reader.totals += total;
        self.all.add(row);
        self.unsure += unsure;
        self.totals += total;
    }

    pub fn finish(&mut self, cover: &Coverage, is_partial: bool) {
        self.unusual = mem::take(&mut self.watch).finish();
        let review = Review { tenant: cover.tenant.iter().cloned().collect(), ..Review::default() };
        self.keys = mem::take(&mut self.register).finish(&review, cover.period.last(), is_partial);
        // A key for every tenant is the operator's, and may name another tenant as its own.
        self.keys.live.retain(|key| cover.is_whole() || key.tenant == cover.tenant);
        self.keys_verdict = format!("At the end of the period, {}", self.keys.verdict(&review));
        let tenant = cover.tenant.as_deref().map(|it| format!(" --tenant={}", shell_word(it)));
        self.keys_command = format!("exeat-audit keys{}", tenant.unwrap_or_default());
    }

    /// Gives the largest mass reads, each as who it was and what they did.
    pub fn headlines(&self, cover: &Coverage) -> Vec<(String, String)> {
        let mass_reads = self.unusual.findings.iter().filter(|it| it.finding == Sort::ManyPeople);
        let headline = |Finding { call, reason, .. }: &Finding| {
            let day = call.time.map(|time| zone::local(time).date().to_string());
            let user = cover.personal(call.user.as_ref()).map(|user| format!(" for {user}"));
            let tenant = call.tenant.as_ref().map(|tenant| format!(" of {tenant}"));
            let [day, agent, tenant, user] =
                [day, call.agent.clone(), tenant, user].map(Option::unwrap_or_default);
            (shown(&format!("On {day}, the agent {agent}{tenant}{user}")), shown(reason))
        };
        mass_reads.take(HEADLINES).map(headline).collect()
    }

    pub fn findings(&self, cover: &Coverage) -> Table {
        let mut table = Table::new("unusual", FINDINGS).with_room(FINDINGS_A_SORT);
        for Finding { finding, call, key_ids, reason, .. } in &self.unusual.findings {
            table.add_of_sort(finding.as_str(), cover.command("unusual"), || {
                [
                    Cell::name(call.source.as_ref()),
                    Cell::entry(call.seq),
                    Cell::time(call.time),
                    Cell::name(call.tenant.as_ref()),
                    Cell::name(call.agent.as_ref()),
                    Cell::name(cover.personal(call.user.as_ref())),
                    Cell::code(Some(Vec::from_iter(key_ids.clone()).join(", "))),
                    Cell::prose(Some(capital(reason))),
                ]
            });
        }
        table
    }

    /// Lists the agents by how many people they read, and not by how many calls that took.
    pub fn readers(&self, cover: &Coverage) -> Table {
        let mut readers = self.readers.sorted();
        readers.sort_by_key(|(_, it)| Reverse((it.people.people(), it.unsure)));
        let mut table = Table::new("readers", READERS);
        for (names, it) in readers {
            let numbers = [it.people.people(), it.calls, it.unsure, it.totals].map(Cell::number);
            table.add(cover.command("breach"), || Cell::names(names).chain(numbers));
        }
        table
    }

    pub fn keys(&self, cover: &Coverage) -> Table {
        let mut table = Table::new("keys", KEYS);
        for key in self.keys.live.iter().filter(|key| !key.concerns.is_empty()) {
            let concerns: Vec<_> = key.concerns.iter().map(|it| it.as_str()).collect();
            let user = cover.personal(key.user.as_ref());
            let names = [Some(&key.key_id), key.tenant.as_ref(), key.agent.as_ref(), user];
            let rest = [
                Cell::name(key.catalogue.as_ref()),
                Cell::time(key.last_use),
                Cell::prose(Some(capital(&concerns.join(", ")))),
            ];
            table.add(self.keys_command.clone(), || names.map(Cell::name).into_iter().chain(rest));
        }
        table
    }
}
