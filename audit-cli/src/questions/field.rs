//! `field`: whether a field ever left, and where the ledger cannot know.

use super::{Answer, Doubts, Scan, Tally, tally::Group};
use crate::{Doubt, Field, Result, Row, Scope, Selection, Sentence, State, Topic, words};

#[derive(Default)]
pub struct FieldUse {
    /// The calls in which it left, by finding, path, tenant, agent and tool.
    pub sure: Tally,
    /// The calls in which it may have left, grouped in the same way.
    pub unsure: Tally,
    /// How many calls it left in.
    pub left: u64,
    /// How many other calls released a field that resembles it or may contain it.
    pub alike: u64,
    /// The identifiers of the kind of this name that left in texts.
    pub recognised: Identifiers,
    /// Those that `scrub` masked.
    pub masked: Identifiers,
    pub doubts: Doubts,
}

#[derive(Default)]
pub struct Identifiers {
    pub count: u64,
    pub calls: u64,
}

/// The groups in which one call counts. It has the others only if it has no certain one.
#[derive(Default)]
struct Findings {
    certain: Vec<Group>,
    similar: Vec<Group>,
    blind: Option<(Doubt, Group)>,
}

impl Identifiers {
    fn add(&mut self, row: &Row, key: &str, field: &Field) {
        for (_, count) in row.kinds_counted(key).filter(|(kind, _)| field.is_anywhere_in(kind)) {
            (self.count, self.calls) = (self.count.saturating_add(count), self.calls + 1);
        }
    }

    fn note(&self, field: &Field, fate: &str) -> Option<Sentence> {
        let count = words::count(self.count, "identifier", "identifiers");
        let text = format!("{count} of the kind {field} {fate} {}", words::calls(self.calls));
        (self.calls > 0).then_some((Topic::Note, text))
    }
}

pub fn ask(scope: &Scope, selection: &Selection, field: &Field) -> Result<Answer<FieldUse>> {
    let mut scan = Scan::of_calls(scope, selection)?;
    let FieldUse {
        mut sure,
        mut unsure,
        mut left,
        mut alike,
        mut recognised,
        mut masked,
        mut doubts,
    } = Default::default();
    let mut by_sql = false;
    scan.read(|row| {
        if (row.is("call") && !row.released_data()) || !doubts.admits_call(row, selection.test(row))
        {
            return Ok(());
        }
        recognised.add(row, "identifiers", field);
        masked.add(row, "scrubbed", field);
        let Findings { certain, similar, blind } = Findings::of(row, field);
        by_sql |= !certain.is_empty() && row.data("tables").is_some();
        left += u64::from(!certain.is_empty());
        alike += u64::from(!similar.is_empty());
        certain.into_iter().for_each(|group| sure.add(&group, row, 1));
        similar.into_iter().for_each(|group| unsure.add(&group, row, 1));
        if let Some((doubt, group)) = blind {
            doubts.add(doubt);
            unsure.add(&group, row, 1);
        }
        Ok(())
    })?;

    let verdict = match (left, doubts.total() + alike) {
        (1.., _) => format!("YES: {field} left in {}", words::calls(left)),
        (0, 0) => format!("NO: no field named {field} left"),
        (0, _) => {
            format!("NOT KNOWN: no call records that {field} left, but some may have held it")
        }
    };
    let mut sentences = [vec![(Topic::Answer, verdict)], doubts.sentences()].concat();
    sentences.extend(recognised.note(field, "left in the text of"));
    sentences.extend(masked.note(field, "stayed in, masked, in"));
    if alike > 0 {
        let note =
            format!("{} released a field that resembles or may contain it", words::calls(alike));
        sentences.push((Topic::Note, note));
    }
    if by_sql {
        let note = "a column that an agent's SQL read counts as having left, even if it was only \
                    compared or added up";
        sentences.push((Topic::Note, note.into()));
    }
    let note = "the ledger holds names, not values: a pseudonym counts as having left, and a \
                value inside a field of another name may not be seen";
    sentences.push((Topic::Note, note.into()));
    Ok(scan.conclude(FieldUse { sure, unsure, left, alike, recognised, masked, doubts }, sentences))
}

/// Gives every group of either table in which a call that released data counts.
pub(super) fn groups(row: &Row, field: &Field) -> Vec<Group> {
    let Findings { certain, similar, blind } = Findings::of(row, field);
    certain.into_iter().chain(similar).chain(blind.map(|(_, group)| group)).collect()
}

impl Findings {
    fn of(row: &Row, field: &Field) -> Self {
        let group = |finding: &str, path: Option<&str>| -> Group {
            let names = row.names(["tenant", "agent", "tool"]);
            [Some(finding.into()), path.map(String::from)].into_iter().chain(names).collect()
        };
        let found = paths(row, |path| field.is_anywhere_in(path));
        if found.is_empty() {
            let similar = paths(row, |path| field.resembles(path) || field.is_below(path));
            let similar = similar.into_iter().map(|path| group("a related name left", Some(path)));
            let blind = blind_spot(row).map(|(doubt, finding)| (doubt, group(finding, None)));
            return Self { similar: similar.collect(), blind, ..Self::default() };
        }
        let finding = match row.is_raw() {
            true => "left unfiltered",
            false if row.data("tables").is_some() => "read by SQL",
            false => "left",
        };
        let certain = found.into_iter().map(|path| {
            let is_kind = row.kinds_counted("identifiers").any(|(kind, _)| kind == path)
                && row.released_paths().all(|released| released != path);
            group(if is_kind { "recognised in text" } else { finding }, Some(path))
        });
        Self { certain: certain.collect(), ..Self::default() }
    }
}

/// Lists each wanted path once. A `*` is left out if the keys that it matched stand for it.
fn paths(row: &Row, wanted: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut paths: Vec<_> = row.paths_and_origins().filter(|path| wanted(path)).collect();
    if paths.iter().any(|path| !path.contains('*')) {
        paths.retain(|path| !path.contains('*'));
    }
    paths.sort_unstable();
    paths.dedup();
    paths
}

fn blind_spot(row: &Row) -> Option<(Doubt, &'static str)> {
    let unnamed = row.list("fields").find_map(|path| match path {
        "$all" => Some((Doubt::UnnamedContents, "cannot say: unfiltered")),
        "$text" => Some((Doubt::UnnamedContents, "cannot say: prose")),
        "$error" => Some((Doubt::UnnamedContents, "cannot say: error text")),
        _ if path.contains('*') && row.state == State::Erased => {
            Some((Doubt::Erased, "cannot say: erased"))
        }
        _ => None,
    });
    let untraced = (Doubt::UnknownOrigins, "cannot say: may hold other fields");
    unnamed.or(row.may_have_more_fields().then_some(untraced))
}
