//! `erasures`: which gateways have recorded each of the fleet's erasures.

use std::collections::{BTreeMap, BTreeSet};

use exeat_ledger::Verified;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::Fleet;
use crate::{failure::Failure, input::Scope, output::Answer, progress::watch, words};

const COLUMNS: &[&str] = &[
    "order",
    "time",
    "tenant",
    "state",
    "recorded_by",
    "pending_on",
    "not_reached",
    "not_checked",
];

/// The gateways are given by name.
#[derive(Default, Serialize)]
pub struct Erasure {
    pub order: String,
    pub time: Timestamp,
    pub tenant: Option<String>,
    pub recorded_by: Vec<String>,
    pub pending_on: Vec<String>,
    /// They left the fleet without recording it.
    pub not_reached: Vec<String>,
    /// Their ledgers were not read.
    pub not_checked: Vec<String>,
}

pub fn run(scope: &Scope) -> Result<(), Failure> {
    let keys = scope.keys()?;
    let verify = |dir: &std::path::PathBuf| {
        watch(&format!("verifying {}", dir.display()), |progress| {
            exeat_ledger::verify_beside(dir, &scope.successors_of(dir), &keys, &[], progress)
        })
    };
    let chains: Vec<_> = scope.ledgers.iter().map(verify).collect::<Result<_, _>>()?;
    let erasures = Erasure::all(&scope.fleet, &chains.iter().collect::<Vec<_>>());

    let mut answer = Answer::new(scope.format, &[COLUMNS])?;
    answer.table("Erasures that were ordered for the whole fleet", COLUMNS)?;
    for it in &erasures {
        let gateways = [&it.recorded_by, &it.pending_on, &it.not_reached, &it.not_checked];
        let start = [json!(it.order), json!(it.time), json!(it.tenant), json!(it.state())];
        answer.row(start.into_iter().chain(gateways.map(|names| json!(names))))?;
    }
    let done = erasures.iter().filter(|it| it.shortfall().is_none()).count();
    let all = words::count(erasures.len() as u64, "erasure", "erasures");
    answer.say("Answer", &format!("{all}, of which every gateway has recorded {done}"))?;
    for shortfall in erasures.iter().filter_map(Erasure::shortfall) {
        answer.say("Warning", &shortfall)?;
    }
    if !scope.fleet.exists() {
        answer
            .say("Note", "this is no fleet; `query --kind erasure` lists one gateway's erasures")?;
    }
    for (dir, chain) in scope.ledgers.iter().zip(&chains) {
        let short = scope.fleet.beyond(dir, chain.checkpoint.size(), &keys);
        short.iter().try_for_each(|warning| answer.say("Warning", warning))?;
    }
    scope.fleet.caveats().iter().try_for_each(|(label, caveat)| answer.say(label, caveat))
}

impl Erasure {
    /// Oldest first.
    pub fn all(fleet: &Fleet, chains: &[&Verified]) -> Vec<Self> {
        let mut orders: BTreeMap<_, (Self, BTreeSet<_>, BTreeSet<_>)> = BTreeMap::new();
        for (tenant, obeyed) in chains.iter().flat_map(|chain| &chain.obeyed) {
            let (erasure, due, searched) = orders.entry(&obeyed.order).or_default();
            (erasure.order, erasure.time) = (obeyed.order.clone(), obeyed.given);
            erasure.tenant.clone_from(tenant);
            due.extend(obeyed.gateways.iter().chain(&obeyed.searched));
            searched.extend(obeyed.searched.iter().map(|origin| (obeyed.granted, origin)));
        }
        let mut all = Vec::new();
        for (mut erasure, due, searched) in orders.into_values() {
            let mut due: Vec<_> = due.into_iter().map(|it| (fleet.name(it), it)).collect();
            due.sort();
            let granted = searched.last().map_or(0, |(granted, _)| *granted);
            for (name, origin) in due {
                let has_left = fleet.roster.member(origin).is_some_and(|it| it.left.is_some());
                match chains.iter().any(|chain| chain.checkpoint.origin() == origin) {
                    _ if searched.contains(&(granted, origin)) => erasure.recorded_by.push(name),
                    false => erasure.not_checked.push(name),
                    true if has_left => erasure.not_reached.push(name),
                    true => erasure.pending_on.push(name),
                }
            }
            all.push(erasure);
        }
        all.sort_by_key(|erasure| erasure.time);
        all
    }

    /// Nothing once every gateway has recorded it.
    pub fn shortfall(&self) -> Option<String> {
        let parts = [
            (&self.pending_on, "is pending on", ""),
            (&self.not_reached, "never reached", ", which left the fleet"),
            (&self.not_checked, "may be pending on", ", whose ledger was not read"),
        ];
        let parts = parts.iter().filter(|(names, ..)| !names.is_empty());
        let parts: Vec<_> =
            parts.map(|(names, verb, why)| format!("{verb} {}{why}", names.join(", "))).collect();
        let (order, time) = (&self.order, words::utc(self.time));
        (!parts.is_empty()).then(|| format!("erasure {order} of {time} {}", parts.join("; it ")))
    }

    fn state(&self) -> &'static str {
        match [&self.pending_on, &self.not_checked, &self.not_reached].map(Vec::is_empty) {
            [false, ..] => "pending",
            [_, false, _] => "not_known",
            [.., false] => "incomplete",
            _ => "done",
        }
    }
}
