//! Finds the details that an erasure for one tenant and subject takes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Needle, Plan, Shelf,
    book::Book,
    needle::parts,
    order::{Heading, Removal},
    torn,
};
use crate::{Error, Fault, Hash, Kind, Ranges, Reason, Record};

#[derive(Default)]
pub struct Found {
    pub plan: Plan,
    pub details: u64,
    /// Of those, how many list the subject.
    pub listing: u64,
    pub torn_lines: u64,
    /// The other subjects that they list, and in how many.
    pub others: BTreeMap<String, u64>,
    /// The details of the tenant's other calls that do not say whom they concern.
    pub cannot_say: u64,
    /// The types of subject that the tenant's details list.
    pub types: BTreeSet<String>,
    /// The details that would go too, but that have no tenant.
    pub of_no_tenant: u64,
    /// Whether any entry has a tenant.
    pub has_tenants: bool,
    /// Why retired segments could not be searched.
    pub unread: Vec<Fault>,
    /// How many dropped segments were not searched, and why.
    pub unreached: Option<(u64, Error)>,
    /// The origins of earlier ledgers that are not on the shelf.
    pub absent: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    kind: &'a str,
    tenant: Option<&'a str>,
    tool: Option<&'a str>,
    reason: Option<&'a str>,
    intent: Option<u64>,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    approval: Option<u64>,
    approval_ledger: Option<String>,
    #[serde(default)]
    subjects_unknown: bool,
    origin: Option<String>,
}

struct Search<'a> {
    tenant: Option<&'a str>,
    needle: &'a Needle,
    found: Found,
    /// In the ledger that is being read.
    matches: Ranges,
    silent: Ranges,
    /// The calls that were told to wait for approval and the decisions on them, and what the
    /// approved calls among the matches had asked.
    asked: Vec<(Hash, u64)>,
    granted: HashSet<Hash>,
}

impl Shelf<'_> {
    /// Without a tenant, it searches the entries that have none.
    pub fn search(&self, tenant: Option<&str>, needle: &Needle) -> Result<Found, Error> {
        let (found, matches, silent, asked, granted) = Default::default();
        let mut search = Search { tenant, needle, found, matches, silent, asked, granted };
        let removals = self.books.iter().map(|book| search.in_book(book));
        let removals = removals.collect::<Result<Vec<_>, _>>()?;
        let mut found = search.found;
        for (book, mut removal) in self.books.iter().zip(removals) {
            // A line that was cut short may have lost just the part that names the subject.
            let cut_lines_too = found.details > 0;
            removal.torn = torn::select(book, |line| {
                let own = line.tenant.as_ref().map(|own| own.as_deref() == tenant);
                let whole = line
                    .detail
                    .strip_suffix(b"}")
                    .and_then(|detail| serde_json::from_slice(detail).ok());
                match (own, whole) {
                    (Some(false), _) => false,
                    (_, Some(detail)) => needle.is_in_detail(&detail),
                    (Some(true), None) if cut_lines_too => true,
                    (_, None) => needle.is_in(&String::from_utf8_lossy(line.detail)),
                }
            })?;
            found.torn_lines += removal.torn_lines();
            found.plan.remove(&Heading { book, tenant, cause: "subject" }, &removal);
            found.absent.remove(book.origin());
        }
        Ok(found)
    }
}

impl Search<'_> {
    fn in_book(&mut self, book: &Book<'_>) -> Result<Removal, Error> {
        let mut unread = Vec::new();
        for (index, part) in book.parts.iter().enumerate() {
            let is_dropped = part.segment.is_dropped();
            if let Some((count, _)) = self.found.unreached.as_mut().filter(|_| is_dropped) {
                *count += 1;
                continue;
            }
            let read = book.read_or_skip(index, &mut unread, |batch| {
                for record in batch.records() {
                    self.look_at(record, book);
                }
                Ok(())
            });
            match read {
                Err(error @ (Error::Io { .. } | Error::Archived { .. })) if is_dropped => {
                    self.found.unreached = Some((1, error));
                }
                read => drop(read?),
            }
        }
        self.found.unread.append(&mut unread);
        let (asked, granted) = (std::mem::take(&mut self.asked), std::mem::take(&mut self.granted));
        let asked = asked.into_iter().filter(|(request, _)| granted.contains(request));
        asked.for_each(|(_, seq)| self.matches.push(seq));
        let erased = std::mem::take(&mut self.matches).sorted();
        let silent = std::mem::take(&mut self.silent);
        self.found.details += erased.count();
        self.found.cannot_say += silent.iter().filter(|&seq| !erased.contains(seq)).count() as u64;
        Ok(Removal { erased, ..Removal::default() })
    }

    fn look_at(&mut self, record: Record<'_>, book: &Book<'_>) -> Option<()> {
        let Entry { kind, tenant, tool, reason, intent, data } =
            serde_json::from_slice(record.entry?).ok()?;
        let kind = Kind::parse(kind);
        self.found.absent.extend(data.origin.filter(|_| kind == Some(Kind::Succession)));
        self.found.has_tenants |= tenant.is_some();
        // A policy's text is the operator's own, and explains every call that was made under it.
        if (tenant.is_some() && tenant != self.tenant) || kind == Some(Kind::PolicyLoaded) {
            return None;
        }
        let detail: Value = serde_json::from_slice(record.detail?).ok()?;
        let concerns = self.needle.is_in_detail(&detail);
        if tenant != self.tenant {
            self.found.of_no_tenant += u64::from(concerns);
            return None;
        }
        let subjects = detail.get("subjects").and_then(Value::as_array);
        let listed = subjects.into_iter().flatten().filter_map(Value::as_str);
        let listed: BTreeSet<_> = listed.map(parts).collect();
        self.found.types.extend(listed.iter().map(|(kind, _)| kind.to_string()));
        if !concerns {
            if kind == Some(Kind::Approval) || reason == Some(Reason::ApprovalRequired.as_str()) {
                self.asked.extend(requests(tool, &detail).map(|request| (request, record.seq)));
            }
            // Arguments of the wrong shape may hold an id where the policy does not look for one.
            let misshapen = reason == Some(Reason::BadArguments.as_str());
            if kind.is_some_and(Kind::holds_arguments)
                && (subjects.is_none() || data.subjects_unknown || misshapen)
            {
                self.silent.push(record.seq);
            }
            return None;
        }
        self.matches.push(record.seq);
        // They hold the same arguments, but only the call knows whom its result was about.
        let Removal { erased, pruned, .. } = &book.allowed;
        let is_here = data.approval_ledger.is_none_or(|origin| origin == book.origin());
        let paired = [intent, data.approval.filter(|_| is_here)].into_iter().flatten();
        paired
            .filter(|&seq| !erased.contains(seq) && !pruned.contains(seq))
            .for_each(|seq| self.matches.push(seq));
        if data.approval.is_some() {
            self.granted.extend(requests(tool, &detail));
        }
        for subject in listed.into_iter().map(|(kind, id)| format!("{kind}:{id}")) {
            if self.needle.is_subject(&subject) {
                self.found.listing += 1;
            } else {
                *self.found.others.entry(subject).or_default() += 1;
            }
        }
        Some(())
    }
}

/// What a user asked of a tool: by its bytes, since a refusal keeps only their start and their hash,
/// and by its meaning, since an agent need not repeat its spaces or the order of its keys.
fn requests(tool: Option<&str>, detail: &Value) -> impl Iterator<Item = Hash> {
    let text = detail.get("arguments").and_then(Value::as_str).unwrap_or_default();
    let bytes = detail.get("arguments_hash").cloned().unwrap_or_else(|| json!(Hash::of(text)));
    let mut meaning = serde_json::from_str::<Value>(text).ok();
    meaning.iter_mut().for_each(Value::sort_all_objects);
    let request =
        move |arguments: Value| Hash::of(json!([tool, detail.get("user"), arguments]).to_string());
    [bytes].into_iter().chain(meaning).map(request)
}
