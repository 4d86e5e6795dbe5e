//! A sealed entry and its detail as one flat object.

use std::ops::RangeInclusive;

use exeat_ledger::{
    Hash, Record,
    subject::{Likeness, SubjectId},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{Failure, Members, Result};

/// The kinds of identifier that belong to a person.
const PERSONAL_KINDS: [&str; 4] = ["email", "phone", "card", "iban"];

/// Keys that say where a row is from, and their values.
pub type Label = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Row {
    /// Which of the scope's ledgers it is from, when they are read together.
    pub ledger: usize,
    pub seq: u64,
    pub hash: Hash,
    pub time: Option<Timestamp>,
    pub state: State,
    /// The keys are in the ledger's order, and include those that this release does not know.
    pub keys: Members,
    /// How many entries it counts for. Only a stand-in from the index counts for more than one.
    pub stands_for: u64,
    /// For a pruned entry, when its segment was opened.
    pub opened: Option<Timestamp>,
    /// For a restatement, whether its entry is in a ledger that is not being read.
    pub restates_unread: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Whole,
    /// The detail is gone.
    Erased,
    /// Only the hash is left.
    Pruned,
}

impl Row {
    pub fn parse(record: Record<'_>) -> Result<Self> {
        let Record { seq, hash, entry, detail } = record;
        let pruned;
        let (state, objects): (_, [&[u8]; 2]) = match (entry, detail) {
            (Some(entry), Some(detail)) => (State::Whole, [entry, detail]),
            (Some(entry), None) => (State::Erased, [entry, br#"{"erased":true}"#]),
            (None, _) => {
                pruned = format!(r#"{{"seq":{seq}}}"#);
                (State::Pruned, [pruned.as_bytes(), br#"{"pruned":true}"#])
            }
        };
        let mut keys =
            Members::parse(&objects).map_err(|source| Failure::UnreadableEntry { seq, source })?;
        // People know a tenant by its name, not by the alias that it may be stored under.
        if let Some(claimed) = keys.remove("tenant_name")
            && let Some(stored) = keys.text("tenant")
        {
            keys.insert("tenant", exeat_ledger::tenant::name(stored, claimed.as_str()).to_owned());
        }
        let time = keys.text("time").and_then(|time| time.parse().ok());
        Ok(Self { hash, time, ..Self::new(seq, state, keys) })
    }

    pub fn stand_in(shape: &[u8], stands_for: u64, seq: u64) -> Option<Self> {
        let keys = Members::parse(&[shape]).ok()?;
        let state = match (keys.contains_key("pruned"), keys.contains_key("erased")) {
            (true, _) => State::Pruned,
            (_, true) => State::Erased,
            _ => State::Whole,
        };
        Some(Self { stands_for, ..Self::new(seq, state, keys) })
    }

    fn new(seq: u64, state: State, keys: Members) -> Self {
        let (ledger, time, opened, restates_unread) = Default::default();
        let (hash, stands_for) = (Hash::ZERO, 1);
        Self { ledger, seq, hash, time, state, keys, stands_for, opened, restates_unread }
    }

    /// Keeps track of when the current segment was `opened`, and gives a pruned entry that time.
    pub fn date(&mut self, opened: &mut Option<Timestamp>) {
        if self.state == State::Pruned {
            self.opened = *opened;
        } else if self.is("segment") {
            *opened = self.time;
        }
    }

    /// Gives the earliest and latest that its time can be. A segment holds one UTC day.
    pub fn times(&self) -> Option<(Timestamp, Timestamp)> {
        const DAY: i64 = 86_400;
        self.time.map(|time| (time, time)).or_else(|| {
            let midnight = Timestamp::from_second(self.opened?.as_second() / DAY * DAY).ok()?;
            Some((midnight, midnight.checked_add(SignedDuration::new(DAY - 1, 999_999_999)).ok()?))
        })
    }

    /// Says where the row is from, for an answer that draws on several ledgers.
    pub fn label(&mut self, label: &Label) {
        for (index, (key, name)) in label.iter().enumerate() {
            self.keys.insert_at(index, key, name.as_str());
        }
    }

    /// Gives its gateway or ledger, if it was labelled.
    pub fn source(&self) -> Option<&str> {
        self.text("gateway").or_else(|| self.text("ledger"))
    }

    #[inline]
    pub fn text(&self, key: &str) -> Option<&str> {
        self.keys.text(key)
    }

    /// Gives a text within an object, such as `data`.
    #[inline]
    pub fn text_in(&self, object: &str, key: &str) -> Option<&str> {
        self.keys.get(object)?.get(key)?.as_str()
    }

    #[inline]
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + Clone {
        self.keys.list(key)
    }

    #[inline]
    pub fn is(&self, kind: &str) -> bool {
        self.text("kind") == Some(kind)
    }

    #[inline]
    pub fn number(&self, key: &str) -> Option<u64> {
        self.keys.number(key)
    }

    #[inline]
    pub fn data(&self, key: &str) -> Option<&Value> {
        self.keys.get("data")?.get(key)
    }

    /// Parses its data as one of the types of [`exeat_ledger::data`], chosen by its kind.
    pub fn typed<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(self.keys.get("data")?).ok()
    }

    /// Gives a text to show, in which an erased user or an unknown tool does not pass for none.
    #[inline]
    pub fn shown(&self, key: &str) -> Option<&str> {
        let missing = || match key {
            "conversation" if self.conversation().is_some() => self.conversation(),
            "user" | "conversation" if self.state == State::Erased => Some("(erased)"),
            "tool" if self.text("reason") == Some("unknown_tool") => Some("(unknown)"),
            _ => None,
        };
        self.text(key).or_else(missing)
    }

    /// Gives the names by which it is grouped, as they are [shown](Self::shown).
    #[inline]
    pub fn group<const N: usize>(&self, keys: [&str; N]) -> [Option<&str>; N] {
        keys.map(|key| self.shown(key))
    }

    pub fn name(&self, key: &str) -> Option<String> {
        self.shown(key).map(String::from)
    }

    pub fn names<const N: usize>(&self, keys: [&str; N]) -> [Option<String>; N] {
        keys.map(|key| self.name(key))
    }

    /// Gives the id that the client claimed for this run of its agent.
    pub fn conversation(&self) -> Option<&str> {
        self.keys.get("context")?.get("claimed")?.get("conversation")?.as_str()
    }

    /// Says who gave the command that it records: by name, or else by the id of their process's user.
    pub fn operator(&self) -> Option<String> {
        let uid = || Some(format!("uid {}", self.keys.get("by")?.get("uid")?.as_u64()?));
        self.text_in("by", "name").map(String::from).or_else(uid)
    }

    /// Says whether a figure over several people left, which is no one's own value.
    pub fn is_total(&self) -> bool {
        self.data("total").and_then(Value::as_bool) == Some(true)
    }

    /// A call that failed can still have passed on the source's error text.
    pub fn released_data(&self) -> bool {
        self.text("outcome") == Some("released") || self.list("fields").next().is_some()
    }

    /// Says whether a write that ended in this way took effect, or may have.
    pub fn may_have_run(&self) -> bool {
        self.text("outcome") == Some("released") || self.text("reason") == Some("outcome_unknown")
    }

    /// Says whether a call that had an intent was told only that it was done, as most writes are.
    pub fn is_acknowledged_only(&self) -> bool {
        self.number("intent").is_some()
            && self.text("outcome") == Some("released")
            && self.list("fields").chain(self.list("returned")).next().is_none()
    }

    /// Says how close the closest of its subjects comes.
    pub fn likeness(&self, subject: &SubjectId) -> Likeness {
        let all = self.list("subjects").map(|listed| subject.compare(listed));
        all.max().unwrap_or(Likeness::Different)
    }

    /// Gives those of its subjects that are near any of these.
    pub fn near_matches(&self, subjects: &[SubjectId]) -> Vec<&str> {
        let is_near =
            |listed: &&str| subjects.iter().any(|it| it.compare(listed) == Likeness::Near);
        self.list("subjects").filter(is_near).collect()
    }

    pub fn may_have_more_subjects(&self) -> bool {
        self.data("subjects_unknown").is_some()
            || (self.released_data() && !self.keys.contains_key("subjects"))
            || (self.data_list("tables").next().is_some() && self.has_untraced_rows())
            || self.has_strangers_in_prose()
    }

    /// Says whether an unfiltered record left. Nobody has said whom it mentions beside its owner.
    pub fn is_raw(&self) -> bool {
        self.list("fields").any(|path| path == "$all")
    }

    /// Prose with more addresses or accounts than it lists people may be about others too, even if
    /// those were masked. One is allowed for a page that says whom to contact.
    fn has_strangers_in_prose(&self) -> bool {
        let counts = self.kinds_counted("identifiers").chain(self.kinds_counted("scrubbed"));
        let most = counts.filter(|(kind, _)| PERSONAL_KINDS.contains(kind)).map(|it| it.1).max();
        most.is_some_and(|most| most > self.list("subjects").count().max(1) as u64)
            && self.list("fields").any(|path| path == "$text")
    }

    /// Says whether what left may hold, or be made from, a field that the entry does not name.
    pub fn may_have_more_fields(&self) -> bool {
        // Without its detail, a statement is known only by having items and a field outside any list.
        let is_column = |path: &str| !path.contains(['[', '*', '$']);
        let may_be_sql = self.data("tables").is_some()
            || (self.keys.contains_key("sql") && self.list("fields").next().is_some())
            || (self.state == State::Erased && self.list("fields").any(is_column));
        self.data("fields_unknown").is_some() || (may_be_sql && self.has_untraced_rows())
    }

    /// Release 0.1.0 followed no row to its parent and no column to its origin, and wrote no `columns`.
    fn has_untraced_rows(&self) -> bool {
        self.number("items") > Some(0) && self.data("columns").is_none()
    }

    fn data_list(&self, key: &str) -> impl Iterator<Item = &str> + Clone {
        self.data(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Gives the reason, key and number of each count, if this is a `turned_away` entry.
    pub fn turned_away(&self) -> impl Iterator<Item = (&str, Option<&str>, u64)> {
        let counts = self.data("counts").filter(|_| self.is("turned_away"));
        counts.and_then(Value::as_array).into_iter().flatten().map(|count| {
            let text = |key| count.get(key).and_then(Value::as_str);
            let number = count.get("count").and_then(Value::as_u64).unwrap_or(0);
            (text("reason").unwrap_or_default(), text("key_id"), number)
        })
    }

    /// Gives the entries whose callers got no receipt, if this is a `recovered` entry.
    pub fn undelivered(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        let ranges = self.data("undelivered").filter(|_| self.is("recovered"));
        let ranges = ranges.and_then(Value::as_array).into_iter().flatten();
        ranges.filter_map(|range| Some(range.get(0)?.as_u64()?..=range.get(1)?.as_u64()?))
    }

    /// Gives the paths whose values left: the policy's, then those that a `*` matched.
    pub fn released_paths(&self) -> impl Iterator<Item = &str> + Clone {
        self.list("fields").chain(self.list("returned"))
    }

    /// Gives the fields that left as the policy names them, with the columns that they were made
    /// from. The arguments that ask for a next page are no data.
    pub fn named_fields(&self) -> impl Iterator<Item = &str> {
        let fields = self.list("fields").filter(|path| !path.starts_with("$next."));
        fields.chain(self.data_list("columns"))
    }

    /// Gives how many identifiers of each kind are counted under `key`: `identifiers` or `scrubbed`.
    pub fn kinds_counted(&self, key: &str) -> impl Iterator<Item = (&str, u64)> {
        let counts = self.data(key).and_then(Value::as_object).into_iter().flatten();
        counts.filter_map(|(kind, count)| Some((kind.as_str(), count.as_u64()?)))
    }

    /// Gives the released paths, the stored columns that their values were made from, and the kinds
    /// of identifier that were recognised in them.
    pub fn paths_and_origins(&self) -> impl Iterator<Item = &str> {
        let kinds = self.kinds_counted("identifiers").map(|(kind, _)| kind);
        self.released_paths().chain(self.data_list("columns")).chain(kinds)
    }
}

/// Extends the earliest and latest time to include `time`.
pub fn widen(times: &mut Option<(Timestamp, Timestamp)>, time: Timestamp) {
    let (first, last) = times.unwrap_or((time, time));
    *times = Some((first.min(time), last.max(time)));
}
