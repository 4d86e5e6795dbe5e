//! The figures of a whole ledger, kept up row by row so that a console need not read it again.

use std::collections::{BTreeMap, VecDeque};

use exeat_ledger::data::Hold;
use jiff::civil::Date;

use super::{
    Answer, Call, Count, Doubts, Tally,
    keys::{self, Keys, Register, Review},
    people::{self, Headcount},
    policy::{History, Loaded},
    unfiltered::{self, Unfiltered},
    unusual::{Unusual, Watch},
};
use crate::{Period, Result, Row, Scope, Selection, Sentence, State, filter::UNNAMED, zone};

/// How many entries each list of the latest ones holds.
pub const LATEST: usize = 50;
/// The people of this many days are told apart at once, since clocks can differ around midnight.
const OPEN_DAYS: usize = 3;

#[derive(Default)]
pub struct Overview {
    pub entries: Latest,
    pub calls: Count,
    pub pruned: u64,
    pub people: Headcount,
    /// The entries that may have been about people who are not counted.
    pub doubts: Doubts,
    pub days: BTreeMap<Date, Day>,
    /// The calls by tenant.
    pub tenants: Tally,
    /// The calls that released data, by agent and field.
    pub fields: Tally,
    /// How many calls released something whose fields are not all named.
    pub unnamed: u64,
    pub unfiltered: Unfiltered,
    /// The latest changes of policy, oldest first.
    pub policies: VecDeque<PolicyChange>,
    pub approvals: Latest,
    /// How many calls were refused for lack of an approval.
    pub asked_approval: u64,
    pub removals: Latest,
    /// How many entries place or end a hold.
    pub holds: u64,
    /// The holds that are in force, by ledger and entry.
    pub held: BTreeMap<(usize, u64), Row>,
    /// Says which entries and ledgers are known to be missing.
    pub warnings: Vec<Sentence>,
    /// Names the earlier ledgers that were not given.
    pub earlier: Vec<Sentence>,
    open_days: BTreeMap<Date, Headcount>,
    histories: BTreeMap<usize, History>,
    everything: Selection,
    watch: Watch,
    register: Register,
}

#[derive(Default)]
pub struct Day {
    pub calls: Count,
    pub people: u64,
}

/// The last entries of some sort, oldest first, and how many there are in all.
#[derive(Default)]
pub struct Latest {
    pub rows: VecDeque<Row>,
    pub all: u64,
}

pub struct PolicyChange {
    pub entry: Call,
    pub policy: Loaded,
    pub before: Option<Loaded>,
}

impl Overview {
    pub fn new(scope: &Scope) -> Result<Self> {
        let earlier = people::unread_predecessors(scope, &Period::default())?;
        Ok(Self { earlier, fields: Tally::by_name(), ..Self::default() })
    }

    /// It must be shown every row.
    pub fn see(&mut self, row: Row) {
        self.watch.offer(&row, &self.everything, &mut self.doubts);
        self.register.see(&row);
        self.pruned += u64::from(row.state == State::Pruned);
        match row.text("kind") {
            Some("call") => self.see_call(&row),
            Some("policy_loaded") => self.see_policy(&row),
            Some("approval") => self.approvals.add(row.clone()),
            Some("erasure" | "pruning") => self.removals.add(row.clone()),
            Some("hold") => {
                match row.typed() {
                    Some(Hold::Released { hold }) => self.held.remove(&(row.ledger, hold)),
                    _ => self.held.insert((row.ledger, row.seq), row.clone()),
                };
                self.holds += 1;
            }
            _ => {}
        }
        self.entries.add(row);
    }

    /// Gives what `unusual` answers when it has no filter.
    pub fn unusual(&self) -> Answer<Unusual> {
        self.watch.clone().answer(&self.doubts, self.earlier.clone())
    }

    /// Gives what `keys` answers.
    pub fn keys(&self, review: &Review) -> Answer<Keys> {
        keys::answer(self.register.clone(), review, !self.warnings.is_empty(), self.earlier.clone())
    }

    /// Says whether more people's data may have left than are counted.
    pub fn may_lack_people(&self) -> bool {
        self.doubts.total() > 0 || !self.warnings.is_empty() || !self.earlier.is_empty()
    }

    fn see_call(&mut self, row: &Row) {
        self.calls.add(row, 1);
        self.tenants.add(&row.group(["tenant"]), row, 1);
        self.asked_approval += u64::from(row.text("reason") == Some("approval_required"));
        if unfiltered::reason(row).is_some() {
            self.unfiltered.add(row, true);
        }
        let Some(date) = row.time.map(|time| zone::local(time).date()) else { return };
        let day = self.days.entry(date).or_default();
        day.calls.add(row, 1);
        if !row.released_data() {
            return;
        }
        if !self.open_days.contains_key(&date) && self.open_days.len() == OPEN_DAYS {
            self.open_days.pop_first();
        }
        let people = self.open_days.entry(date).or_default();
        people.add(row);
        day.people = day.people.max(people.people());
        self.people.add(row);

        let is_unnamed = row.list("fields").any(|path| UNNAMED.contains(&path));
        self.unnamed += u64::from(is_unnamed || row.may_have_more_fields());
        let mut fields: Vec<_> = row.named_fields().collect();
        fields.sort_unstable();
        fields.dedup();
        for field in fields {
            self.fields.add(&[row.shown("agent"), Some(field)], row, 1);
        }
    }

    fn see_policy(&mut self, row: &Row) {
        let history = self.histories.entry(row.ledger).or_default();
        if history.see(row)
            && let Some(policy) = history.current.clone()
        {
            let before = history.before.clone();
            self.policies.drain(..self.policies.len().saturating_sub(LATEST - 1));
            self.policies.push_back(PolicyChange { entry: row.into(), policy, before });
        }
    }
}

impl Latest {
    pub fn add(&mut self, row: Row) {
        self.rows.drain(..self.rows.len().saturating_sub(LATEST - 1));
        self.rows.push_back(row);
        self.all += 1;
    }
}
