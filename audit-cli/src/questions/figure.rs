//! Finds the entries behind one figure of a table.
//!
//! No filter can ask for a name that is missing or erased, a purpose or a finding. So a search is
//! narrowed by the very code that put each entry into the table's groups.

use std::{collections::HashSet, fmt, str::FromStr};

use clap::ValueEnum;
use exeat_ledger::{Hash, subject::parts};
use serde_json::json;

use super::{
    breach, field, people::fingerprint, refusals, tally::Group, turned_away::TurnedAway, unfiltered,
};
use crate::{
    Field, Filter, Result, Row, Scope, Selection,
    search::{self, Step},
};

#[derive(Clone)]
pub struct Figure {
    counted: Counted,
    /// The hash of the group's names, since they can be long, and personal.
    group: String,
    /// The field that was asked about.
    field: Option<Field>,
}

/// What a table counts, and by which names.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Counted {
    /// Calls by tenant.
    Tenants,
    /// Calls that released data, by tenant, agent and user.
    Readers,
    UnfilteredTools,
    UnfilteredUses,
    FieldUses,
    Refusals,
    /// A breach's calls that released data, all in one group.
    Releases,
    Callers,
    InDoubt,
    /// A breach's releases by tenant and person.
    Exposed,
    /// A breach's writes by tenant and person.
    Written,
}

impl Counted {
    pub fn of(self, names: &[Option<String>]) -> Figure {
        Figure { counted: self, group: digest(names), field: None }
    }

    fn is_of_breach(self) -> bool {
        matches!(
            self,
            Self::Releases | Self::Callers | Self::InDoubt | Self::Exposed | Self::Written
        )
    }
}

impl Figure {
    pub fn about(self, field: &Field) -> Self {
        Self { field: Some(field.clone()), ..self }
    }

    /// Makes the filter pass only the entries that this figure counts.
    pub fn narrow(self, scope: &Scope, filter: &mut Filter) -> Result<()> {
        let selection = filter.selection.clone();
        let reads = match self.counted.is_of_breach() {
            true => approved_reads(scope, &selection)?,
            false => HashSet::new(),
        };
        filter.counted = Some(Box::new(move |row| {
            let intent = row.number("intent").map(|seq| intent(row, seq));
            let is_write = intent.is_some_and(|it| !reads.contains(&it)) && row.may_have_run();
            self.groups(row, &selection, is_write).iter().any(|names| digest(names) == self.group)
        }));
        Ok(())
    }

    fn groups(&self, row: &Row, selection: &Selection, is_write: bool) -> Vec<Group> {
        // To a breach, a write that was only acknowledged is no disclosure.
        let is_bare = self.counted.is_of_breach() && is_write && row.is_acknowledged_only();
        let is_release = row.released_data() && !is_bare;
        let is_unfiltered = unfiltered::reason(row).is_some();
        let people = || {
            let named = |(kind, id)| vec![row.name("tenant"), Some(format!("{kind}:{id}"))];
            row.list("subjects").map(parts).map(named).collect()
        };
        match (self.counted, &self.field) {
            (Counted::Refusals, _) if row.is("turned_away") => {
                let counts = TurnedAway::default().see(row, selection).into_iter();
                counts.map(|(reason, _)| refusals::of_turned_away(row, reason)).collect()
            }
            _ if !row.is("call") => Vec::new(),
            (Counted::Tenants, _) => vec![row.names(["tenant"]).into()],
            (Counted::Readers, _) if is_release => {
                vec![row.names(["tenant", "agent", "user"]).into()]
            }
            (Counted::UnfilteredTools, _) if is_unfiltered => vec![unfiltered::tool(row)],
            (Counted::UnfilteredUses, _) if is_unfiltered => vec![unfiltered::usage(row, true)],
            (Counted::FieldUses, Some(field)) if is_release => field::groups(row, field),
            (Counted::Refusals, _) => vec![refusals::of_call(row)],
            (Counted::Releases, _) if is_release => vec![Group::new()],
            (Counted::Callers, _) if is_release => vec![breach::caller(row)],
            (Counted::InDoubt, _) if is_release => {
                Vec::from_iter(breach::doubt(row).map(|it| it.1))
            }
            (Counted::Exposed, _) if is_release => people(),
            (Counted::Written, _) if is_write => people(),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = self.counted.to_possible_value().ok_or(fmt::Error)?;
        write!(f, "{}.{}", counted.get_name(), self.group)?;
        self.field.iter().try_for_each(|field| write!(f, ".{field}"))
    }
}

impl FromStr for Figure {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, '.');
        let counted = parts.next().and_then(|name| Counted::from_str(name, false).ok());
        let (counted, group) = counted.zip(parts.next()).ok_or("open it from its figure again")?;
        Ok(Self { counted, group: group.into(), field: parts.next().map(str::parse).transpose()? })
    }
}

/// A read that was approved has an intent as a write has, and only the intent says which it is.
fn approved_reads(scope: &Scope, selection: &Selection) -> Result<HashSet<u64>> {
    let Selection { tenant, agent, key_id, tool, .. } = selection.clone();
    let selection = Selection { tenant, agent, key_id, tool, ..Selection::default() };
    let filter = Filter { selection, kind: vec!["intent".into()], ..Filter::default() };
    let (mut intents, mut reads) = (search::query(scope, &filter, u64::MAX)?, HashSet::new());
    loop {
        match intents.step()? {
            Step::Found(row) if row.text_in("data", "effect") == Some("read") => {
                reads.insert(intent(&row, row.seq));
            }
            Step::Found(_) | Step::Reading => {}
            Step::End => return Ok(reads),
        }
    }
}

/// A filter is not told a row's ledger, but one tool of one policy has the same effect in all.
fn intent(row: &Row, seq: u64) -> u64 {
    fingerprint((row.text("policy"), row.text("tool"), seq))
}

fn digest(names: &[Option<String>]) -> String {
    Hash::of(json!(names).to_string()).to_string().chars().take(24).collect()
}
