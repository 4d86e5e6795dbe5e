//! `policy`: the policy in force for an entry, and how it differs from the one before.

use std::time::Duration;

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

struct Loaded {
    hash: String,
    /// Where it came into force. A restart with the same policy is no change.
    since: String,
    /// With the entry that holds it.
    text: Option<(u64, String)>,
}

pub fn run(scope: &Scope, seq: u64) -> Result<(), Failure> {
    let mut survey = Survey::open(scope, "policy", None)?;
    let (mut before, mut current, mut entry) = (None, None::<Loaded>, None);
    survey.read(|row| {
        if row.seq <= seq && row.is("policy_loaded") {
            let loaded = Loaded::from(row);
            match &mut current {
                Some(same) if same.hash == loaded.hash => {
                    same.text = loaded.text.or(same.text.take())
                }
                _ => before = current.replace(loaded),
            }
        }
        if row.seq == seq {
            entry = Some((row.name("policy"), row.state));
        }
        Ok(())
    })?;
    let (named, state) = entry.ok_or_else(|| survey.no_such_entry(seq))?;
    let unanswerable = |why: &str| Failure::Unanswerable(format!("entry {seq} {why}"));
    let current = current.ok_or_else(|| unanswerable("is from before any policy was loaded"))?;
    if let Some(named) = named.filter(|named| *named != current.hash) {
        let why = format!("names the policy {named}, which is not the last one loaded before it");
        return Err(unanswerable(&why));
    }

    let mut answer = Answer::new(scope.format, &[COLUMNS])?;
    let change = match before.as_ref().map(|before| (before, &before.text, &current.text)) {
        None => "none: it is this ledger's first policy".into(),
        Some((before, Some((_, old)), Some((_, new)))) => {
            let (added, removed) = compare(&mut answer, old, new)?;
            let added = words::count(added, "line", "lines");
            format!("{}; {added} added and {removed} removed since", before.describe())
        }
        Some((before, ..)) => {
            format!("{}; what changed cannot be said without both texts", before.describe())
        }
    };
    answer.say("Answer", &format!("entry {seq} was under {}", current.describe()))?;
    answer.say("Before it", &change)?;
    if state == State::Pruned {
        answer.say("Note", "the entry was pruned, so this goes by its place in the ledger")?;
    }
    answer
        .say("Note", "secrets are masked in a recorded policy, so a changed one does not show")?;
    survey.conclude(&mut answer)
}

/// Lists the lines that differ, and says how many were added and removed.
fn compare(answer: &mut Answer, old: &str, new: &str) -> Result<(u64, u64), Failure> {
    answer.table("What changed from the policy before", COLUMNS)?;
    let (mut added, mut removed, mut old_section, mut new_section) = (0, 0, "", "");
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new);
    for change in diff.iter_all_changes() {
        let old_line = change.old_index().and_then(|index| old.get(index).copied());
        let new_line = change.new_index().and_then(|index| new.get(index).copied());
        let is_heading = |line: &&str| line.trim_start().starts_with('[');
        old_section = old_line.filter(is_heading).unwrap_or(old_section);
        new_section = new_line.filter(is_heading).unwrap_or(new_section);
        let (word, count, index, section, text) = match change.tag() {
            ChangeTag::Equal => continue,
            ChangeTag::Delete => {
                ("removed", &mut removed, change.old_index(), old_section, old_line)
            }
            ChangeTag::Insert => ("added", &mut added, change.new_index(), new_section, new_line),
        };
        *count += 1;
        answer.row([json!(word), json!(index.map(|it| it + 1)), json!(section), json!(text)])?;
    }
    Ok((added, removed))
}

impl From<&Row> for Loaded {
    fn from(row: &Row) -> Self {
        let hash = row.name("policy").unwrap_or_default();
        let text = row.text("policy_text").filter(|text| Hash::of(text).to_string() == hash);
        let time = row.time.map_or_else(String::new, |time| format!(" at {}", words::utc(time)));
        let since = format!("entry {}{time}", row.seq);
        Self { hash, since, text: text.map(|text| (row.seq, text.into())) }
    }
}

impl Loaded {
    fn describe(&self) -> String {
        let text = match &self.text {
            Some((seq, _)) => format!("`show {seq}` prints it"),
            None => "its text was erased, or does not fit its hash".into(),
        };
        format!("policy {:.12}, loaded in {} ({text})", self.hash, self.since)
    }
}
