//! What was found out about a pack or a proof, for people and for programs.

use std::path::Path;

use exeat_ledger::{
    data::Succession,
    pack::{Contents, Rejected},
};
use serde_json::{Map, Value, json};

use crate::{
    Exit, Failure, Row, State,
    verify::{Explanation, Verdict},
    words,
};

pub struct Findings<'a> {
    pub file: &'a Path,
    /// The verdict and its headline, if there is no problem.
    passed: (&'static str, String),
    problems: Vec<(Verdict, String)>,
    lines: Vec<(&'static str, String)>,
    facts: Map<String, Value>,
    /// The entry that a proof shows.
    pub entry: Option<Row>,
}

impl<'a> Findings<'a> {
    pub fn new(file: &'a Path) -> Self {
        let (passed, problems, lines, facts, entry) = Default::default();
        Self { file, passed, problems, lines, facts, entry }
    }

    pub fn problem(&mut self, verdict: Verdict, message: impl ToString) {
        self.problems.push((verdict, message.to_string()));
    }

    pub fn say(&mut self, label: &'static str, sentence: String) {
        self.lines.push((label, sentence));
    }

    pub fn fact(&mut self, key: &str, value: Value) {
        self.facts.insert(key.into(), value);
    }

    pub fn reject(&mut self, rejected: &Rejected) {
        match rejected {
            Rejected::Flawed { .. } => self.problem(Verdict::NotIntact, rejected),
            _ => self.problem(Verdict::CouldNotCheck, Failure::unusable(self.file, rejected)),
        }
    }

    pub fn of_pack(&mut self, pack: &Contents) {
        let Contents { tenant, details, entries, erased, pruned, times, mark, shown, .. } = pack;
        self.passed = match mark {
            Some(mark) => {
                ("complete", format!("COMPLETE up to the mark of {}", words::time(mark.time)))
            }
            None => ("open_ended", "INTACT, but open-ended".into()),
        };
        self.say("Name:", shown.origin().into());
        self.say("Tenant:", tenant.clone());
        let period = words::span(",", *times);
        self.say("Signed:", format!("{}, with no gap{period}", words::entries(*entries)));
        if let Some(Succession { origin, missing, .. }) = &pack.predecessor {
            let loss =
                if missing.is_empty() { "" } else { ", which is known to have lost entries" };
            let before = format!("this ledger took over from {origin}{loss}");
            self.say("Before:", before + "; the tenant's entries there are not in this pack");
        }
        if !pack.gateways.is_empty() {
            let lead = "this is one gateway's pack. The tenant may have entries on each of";
            self.say("Fleet:", format!("{lead}: {}", pack.gateways.join(", ")));
            self.fact("gateways", json!(pack.gateways));
        }
        let open = entries - mark.map_or(0, |mark| mark.entries);
        let end = match mark {
            Some(mark) if open == 0 => {
                format!("the mark, entry {}; the pack says nothing of what came later", mark.seq)
            }
            Some(_) => format!(
                "open-ended: the pack has {} after the mark, and more could be missing there",
                words::entries(open)
            ),
            None => format!(
                "open-ended: later entries could be missing; for a pack that is closed, the \
                 operator runs `exeat ledger mark --tenant {}` first",
                words::shell_word(tenant)
            ),
        };
        self.say("End:", end);
        self.say("Details:", details_held(*details, "the pack's maker left them out"));
        if *erased > 0 {
            let erased = words::entries(*erased);
            self.say("Erased:", format!("the details of {erased}, as a signed erasure allows"));
        }
        if *pruned > 0 {
            let pruned = words::entries(*pruned);
            self.say("Pruned:", format!("{pruned} besides, as a signed pruning allows"));
        }
        let facts = [
            ("origin", json!(shown.origin())),
            ("tenant", json!(tenant)),
            ("entries", json!(entries)),
            ("first_time", json!(times.map(|(first, _)| first))),
            ("last_time", json!(times.map(|(_, last)| last))),
            ("mark_time", json!(mark.map(|mark| mark.time))),
            ("open_ended_entries", json!(open)),
            ("details", json!(details)),
            ("erased", json!(details.then_some(erased))),
            ("pruned", json!(pruned)),
            ("predecessor", json!(pack.predecessor.as_ref().map(|it| &it.origin))),
        ];
        facts.into_iter().for_each(|(key, value)| self.fact(key, value));
    }

    pub fn of_proof(&mut self, mut row: Row, origin: &str, size: u64) {
        let details = row.state == State::Whole;
        row.keys.remove("erased");
        self.passed = ("proved", "PROVED".into());
        self.say("Name:", origin.into());
        let all = words::entries(size);
        self.say("Signed:", format!("entry {} is one of the ledger's first {all}", row.seq));
        self.say("Details:", details_held(details, "they were left out or erased"));
        self.fact("origin", origin.into());
        self.fact("details", details.into());
        self.fact("hash", json!(row.hash));
        self.fact("entry", row.keys.clone().into());
        self.entry = Some(row);
    }

    pub fn exit(&self) -> Exit {
        self.worst().map_or(Exit::Success, Verdict::exit)
    }

    pub fn explain(&self) -> Explanation {
        let problems = self.problems.iter().map(|(_, message)| ("Problem:", message.clone()));
        let headline = format!("{}: {}", self.verdict().1, self.file.display());
        (headline, problems.chain(self.lines.clone()).collect())
    }

    pub fn facts(&self) -> Map<String, Value> {
        let start = [("verdict", self.verdict().0), ("file", &self.file.to_string_lossy())];
        let mut facts = Map::from_iter(start.map(|(key, text)| (key.into(), text.into())));
        facts.extend(self.facts.clone());
        facts.insert("problems".into(), self.problems.iter().map(|it| it.1.as_str()).collect());
        facts
    }

    /// Gives the verdict as a word for programs, and as a headline.
    fn verdict(&self) -> (&str, &str) {
        match self.worst() {
            None => (self.passed.0, &self.passed.1),
            Some(Verdict::NotIntact) => ("not_intact", "NOT INTACT"),
            Some(_) => ("could_not_check", "COULD NOT CHECK"),
        }
    }

    fn worst(&self) -> Option<Verdict> {
        self.problems.iter().map(|(verdict, _)| *verdict).max()
    }
}

fn details_held(held: bool, cause: &str) -> String {
    if held { "included".into() } else { format!("none: {cause}") }
}
