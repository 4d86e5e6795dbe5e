//! `breach`: whose data a key, user or agent was given, which fields, and what cannot be known.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Serialize;

use super::{
    Answer, Count, Doubts, Scan, Tally,
    exposed::{Exposed, FieldExposure},
    people::{self, WriteSpotter, unlisted_people},
    tally,
};
use crate::{Doubt, Match, Result, Row, Scope, Selection, Topic, filter::UNNAMED, words};

/// More revocations than this are not listed one by one.
const REVOCATIONS_NOTED: usize = 10;

#[derive(Default)]
pub struct Breach {
    /// The people to notify. Memory grows with their number, and not with the ledger.
    pub exposed: Exposed,
    /// The people by tenant and type.
    pub groups: Vec<Group>,
    pub fields: Vec<FieldExposure>,
    /// The identifiers that were recognised in the text that left, by kind. Whose they are is not known.
    pub identifiers: BTreeMap<String, Recognised>,
    /// The calls that released data.
    pub released: Count,
    /// The same calls by key, agent, user and network address.
    pub callers: Tally,
    /// The calls that may have concerned people who are not listed, by tenant, tool and cause.
    pub unknown: Tally,
    /// How many calls released a true total, which is about no one in particular.
    pub totals: u64,
    /// How many calls got no data.
    pub withheld: u64,
    pub writes: Writes,
    pub doubts: Doubts,
    /// Whether nobody can be missing from the list.
    pub is_complete: bool,
}

/// The writes that ran, or may have. One whose reply held data is among the releases too.
#[derive(Default)]
pub struct Writes {
    pub calls: u64,
    /// Whose records they were about.
    pub about: Exposed,
    /// Whether some of them do not say in full whose.
    pub is_partial: bool,
}

#[derive(Default)]
pub struct Recognised {
    pub count: u64,
    pub calls: u64,
}

#[derive(Serialize)]
pub struct Group {
    pub tenant: Option<String>,
    pub r#type: String,
    pub people: u64,
}

pub fn ask(scope: &Scope, selection: &Selection) -> Result<Answer<Breach>> {
    let mut scan = Scan::of_calls(scope, selection)?;
    let (mut found, mut vague, mut revoked) = (Breach::default(), 0, Vec::new());
    let mut spotter = WriteSpotter::default();
    scan.read(|row| {
        let (matched, is_write) = (selection.test(row), spotter.see(row));
        if is_write {
            found.writes.add(row, matched);
        }
        if is_write && row.is_acknowledged_only() {
            // It is no disclosure, and so cannot add to the people to notify.
        } else if row.is("call") && !row.released_data() {
            found.withheld += u64::from(matched == Match::Yes);
        } else if found.doubts.admits_call(row, matched) {
            found.add(row);
            let is_unnamed = row.list("fields").any(|path| UNNAMED.contains(&path));
            vague += u64::from(is_unnamed || row.may_have_more_fields());
        } else if row.is("key_revoked") && matched == Match::Yes {
            revoked.extend(revocation(row).filter(|_| revoked.len() < REVOCATIONS_NOTED));
        }
        Ok(())
    })?;
    (found.groups, found.fields) = (found.count_groups(), found.exposed.fields());

    let earlier = people::unread_predecessors(scope, &selection.period)?;
    let lacks_entries = !earlier.is_empty() || scan.is_partial() || scan.found_nothing();
    // An address in a text is someone's, so the answer cannot be "none".
    let names_someone = found.exposed.people() == 0 && !found.identifiers.is_empty();
    found.is_complete = found.doubts.total() == 0 && !lacks_entries && !names_someone;
    let mut sentences = vec![(Topic::Answer, found.verdict() + &found.writes.clause())];
    sentences.extend(found.doubts.sentences().into_iter().chain(earlier));
    if vague > 0 {
        let why = "released text, raw records or values that may hold more than the listed fields";
        sentences.push((Topic::CannotSay, format!("which fields: {} {why}", words::calls(vague))));
    }
    if !found.identifiers.is_empty() {
        let kinds = found.identifiers.iter().map(|(kind, it)| format!("{} {kind}", it.count));
        let kinds = kinds.collect::<Vec<_>>().join(", ");
        let text = format!("whose identifiers were recognised in the text that left: {kinds}");
        sentences.push((Topic::CannotSay, text));
    }
    sentences.extend(people::totals(found.totals));
    let mut notes = revoked;
    if found.withheld > 0 {
        notes.push(format!("{} got no data; `refusals` says why", words::calls(found.withheld)));
    }
    if let bare @ 1.. = found.exposed.list().filter(|it| it.fields.is_empty()).count() as u64 {
        let why = "named only in calls that released no field";
        notes.push(format!("{} of those listed: {why}", words::people(bare)));
    }
    if found.exposed.people() > 0 {
        notes.push(
            "the people are the subjects that the policy tells each tool to record, and their \
             fields are those of the whole reply"
                .into(),
        );
    }
    sentences.extend(notes.into_iter().map(|note| (Topic::Note, note)));
    Ok(scan.conclude(found, sentences))
}

impl Writes {
    fn add(&mut self, row: &Row, matched: Match) {
        if matched == Match::Yes {
            self.calls += 1;
            self.about.add(row);
            self.is_partial |= unlisted_people(row).is_some();
        } else {
            self.is_partial |= matched != Match::No;
        }
    }

    /// Ends the answer, so that "no data left" is not read as "no harm done".
    fn clause(&self) -> String {
        let (calls, people) = (words::calls(self.calls), self.about.people());
        match (self.calls, people, self.is_partial) {
            (0, _, false) => String::new(),
            (0, _, true) => "; writes whose details were erased may belong here too".into(),
            (_, 0, false) => format!("; {calls} wrote data about no one"),
            (_, 0, true) => format!("; {calls} wrote data, and the record does not say whose"),
            (_, _, false) => format!("; {calls} wrote data about {}", words::people(people)),
            (_, _, true) => {
                format!("; {calls} wrote data about at least {}", words::people(people))
            }
        }
    }
}

impl Breach {
    fn add(&mut self, row: &Row) {
        self.released.add(row, 1);
        self.exposed.add(row);
        for (kind, count) in row.kinds_counted("identifiers") {
            let seen = self.identifiers.entry(kind.into()).or_default();
            (seen.count, seen.calls) = (seen.count.saturating_add(count), seen.calls + 1);
        }
        self.totals += u64::from(row.is_total());
        self.callers.add(&caller(row), row, 1);
        if let Some((doubt, group)) = doubt(row) {
            self.doubts.add(doubt);
            self.unknown.add(&group, row, 1);
        }
    }

    fn count_groups(&self) -> Vec<Group> {
        let mut counts = BTreeMap::new();
        for (tenant, subject) in self.exposed.subjects() {
            *counts.entry((tenant, exeat_ledger::subject::parts(subject).0)).or_default() += 1;
        }
        let group = |((tenant, kind), people): ((Option<&str>, &str), u64)| Group {
            tenant: tenant.map(String::from),
            r#type: kind.into(),
            people,
        };
        counts.into_iter().map(group).collect()
    }

    fn verdict(&self) -> String {
        let Count { all, first, last, .. } = self.released;
        let calls = format!("{}{}", words::calls(all), words::span(",", first.zip(last)));
        match (self.exposed.people(), self.is_complete, all) {
            (0, true, 0) => "NONE: no data left".into(),
            (0, true, _) => format!("NONE: no one's own data left in {calls}"),
            (0, false, 0) => "NOT KNOWN: no call shows that data left".into(),
            (0, false, _) => format!("NOT KNOWN: no one is listed, and data left in {calls}"),
            (people, true, _) => format!("the data of {} left in {calls}", words::people(people)),
            (people, false, _) => {
                format!("the data of at least {} left in {calls}", words::people(people))
            }
        }
    }
}

pub(super) fn caller(row: &Row) -> tally::Group {
    row.names(["key_id", "agent", "user"]).into_iter().chain([address(row)]).collect()
}

pub(super) fn doubt(row: &Row) -> Option<(Doubt, tally::Group)> {
    let doubt = unlisted_people(row)?;
    let why = match doubt {
        Doubt::Erased => "details erased",
        Doubt::UnnamedContents => "unfiltered records",
        _ => "no full record of whose",
    };
    Some((doubt, vec![row.name("tenant"), row.name("tool"), Some(why.into())]))
}

/// Each connection has another port, which would make a group of every call.
fn address(row: &Row) -> Option<String> {
    let address = row.text_in("context", "address")?;
    Some(address.parse().map_or(address.into(), |it: SocketAddr| it.ip().to_string()))
}

fn revocation(row: &Row) -> Option<String> {
    let stopped = row.text_in("data", "stopped").and_then(|time| time.parse().ok());
    let (key, time) = (row.text("key_id")?, words::time(stopped.or(row.time)?));
    Some(format!("key {key} was revoked at {time}"))
}
