//! `policy`: the policy in force for an entry, and how it differs from the one before.

use std::{collections::VecDeque, time::Duration};

use exeat_ledger::Hash;
use serde_json::json;
use similar::{ChangeTag, TextDiff};

use super::survey::Survey;
use crate::{
    failure::Failure,
    input::Scope,
    output::Answer,
    row::{Row, State},
    words,
};

const COLUMNS: &[&str] = &["change", "line", "section", "text"];
/// After this the difference is still right, but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_secs(5);
/// How many times the policy may have changed while one call ran.
const REPLACED_KEPT: usize = 256;

/// The last two policies that differ.
#[derive(Default)]
pub struct History {
    pub before: Option<Loaded>,
    pub current: Option<Loaded>,
}

#[derive(Clone)]
pub struct Loaded {
    pub hash: String,
    /// Where it came into force. A restart or reload with the same policy is no change.
    pub since: String,
    seq: u64,
    /// With the first entry that still holds it.
    pub text: Option<(u64, String)>,
}

/// A line that was `added` or `removed`.
pub struct Change<'a> {
    pub word: &'static str,
    pub line: usize,
    pub section: &'a str,
    pub text: &'a str,
}

pub fn run(scope: &Scope, seq: u64) -> Result<(), Failure> {
    let mut survey = Survey::open(scope, "policy", None)?;
    let (mut history, mut replaced, mut entry) = (History::default(), VecDeque::new(), None);
    survey.read(|row| {
        if row.seq <= seq && row.is("policy_loaded") {
            let oldest = history.before.clone();
            if history.see(row) {
                replaced.extend(oldest);
                replaced.drain(..replaced.len().saturating_sub(REPLACED_KEPT));
            }
        }
        if row.seq == seq {
            entry = Some((row.name("policy"), row.state));
        }
        Ok(())
    })?;
    let (named, state) = entry.ok_or_else(|| survey.no_such_entry(seq))?;
    let unanswerable = |why: &str| Failure::Unanswerable(format!("entry {seq} {why}"));
    let latest =
        history.current.ok_or_else(|| unanswerable("is from before any policy was loaded"))?;
    // A call ends under the policy that it began under, whatever was loaded meanwhile.
    let named = named.unwrap_or_else(|| latest.hash.clone());
    let overtaken = (latest.hash != named).then(|| latest.describe());
    let loaded = replaced.into_iter().chain(history.before).chain([latest]);
    let mut its_own_and_earlier = loaded.rev().skip_while(|loaded| loaded.hash != named);
    let current = its_own_and_earlier.next().ok_or_else(|| {
        unanswerable(&format!(
            "names the policy {named}, which is not among those last loaded before it"
        ))
    })?;
    let before = its_own_and_earlier.next();

    let mut answer = Answer::new(scope.format, &[COLUMNS])?;
    let change = match before.as_ref().map(|before| (before, &before.text, &current.text)) {
        None => "none: it is this ledger's first policy".into(),
        Some((before, Some((_, old)), Some((_, new)))) => {
            format!("{}; {} since", before.describe(), compare(&mut answer, old, new)?)
        }
        Some((before, ..)) => {
            format!("{}; what changed cannot be said without both texts", before.describe())
        }
    };
    answer.say("Answer", &format!("entry {seq} was under {}", current.describe()))?;
    answer.say("Before it", &change)?;
    if let Some(latest) = overtaken {
        answer.say("Note", &format!("it began before {latest} and ended after"))?;
    }
    if state == State::Pruned {
        answer.say("Note", "the entry was pruned, so this goes by its place in the ledger")?;
    }
    answer
        .say("Note", "secrets are masked in a recorded policy, so a changed one does not show")?;
    survey.conclude(&mut answer)
}

/// Lists the lines that differ, and says how many.
fn compare(answer: &mut Answer, old: &str, new: &str) -> Result<String, Failure> {
    answer.table("What changed from the policy before", COLUMNS)?;
    let changes = differences(old, new);
    for Change { word, line, section, text } in &changes {
        answer.row([json!(word), json!(line), json!(section), json!(text)])?;
    }
    Ok(extent(&changes))
}

pub fn differences<'a>(old: &'a str, new: &'a str) -> Vec<Change<'a>> {
    let (mut changes, mut old_section, mut new_section) = (Vec::new(), "", "");
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    for change in diff.iter_all_changes() {
        let old_line = change.old_index().and_then(|index| old.get(index).copied());
        let new_line = change.new_index().and_then(|index| new.get(index).copied());
        let is_heading = |line: &&str| line.trim_start().starts_with('[');
        old_section = old_line.filter(is_heading).unwrap_or(old_section);
        new_section = new_line.filter(is_heading).unwrap_or(new_section);
        let (word, section, found) = match change.tag() {
            ChangeTag::Equal => continue,
            ChangeTag::Delete => ("removed", old_section, change.old_index().zip(old_line)),
            ChangeTag::Insert => ("added", new_section, change.new_index().zip(new_line)),
        };
        changes.extend(found.map(|(index, text)| Change { word, line: index + 1, section, text }));
    }
    changes
}

pub fn extent(changes: &[Change<'_>]) -> String {
    let added = changes.iter().filter(|change| change.word == "added").count();
    let removed = changes.len() - added;
    format!("{} added and {removed} removed", words::count(added as u64, "line", "lines"))
}

impl History {
    /// Whether the row brings another policy into force.
    pub fn see(&mut self, row: &Row) -> bool {
        if !row.is("policy_loaded") {
            return false;
        }
        let loaded = Loaded::from(row);
        if let Some(same) = self.current.as_mut().filter(|it| it.hash == loaded.hash) {
            same.text = same.text.take().or(loaded.text);
            return false;
        }
        self.before = self.current.replace(loaded);
        true
    }
}

impl From<&Row> for Loaded {
    fn from(row: &Row) -> Self {
        let hash = row.name("policy").unwrap_or_default();
        let text = row.text("policy_text").filter(|text| Hash::of(text).to_string() == hash);
        let time = row.time.map_or_else(String::new, |time| format!(" at {}", words::utc(time)));
        let since = format!("entry {}{time}", row.seq);
        Self { hash, since, seq: row.seq, text: text.map(|text| (row.seq, text.into())) }
    }
}

impl Loaded {
    fn describe(&self) -> String {
        let text = match &self.text {
            Some((seq, _)) if *seq == self.seq => format!("`show {seq}` prints it"),
            Some((seq, _)) => {
                format!("that entry no longer holds it; `show {seq}` prints it from a later load")
            }
            None => "its text was erased, or does not fit its hash".into(),
        };
        format!("policy {:.12}, loaded in {} ({text})", self.hash, self.since)
    }
}
