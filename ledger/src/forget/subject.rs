//! Finds the details that an erasure for one tenant and subject takes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Needle, Plan, Shelf,
    book::Book,
    order::{Heading, Removal},
    torn,
};
use crate::{Error, Fault, Kind, Ranges, Record};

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
    /// Why retired segments could not be searched.
    pub unread: Vec<Fault>,
    /// The origins of earlier ledgers that are not on the shelf.
    pub absent: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    kind: &'a str,
    tenant: Option<&'a str>,
    intent: Option<u64>,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    approval: Option<u64>,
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
}

impl Shelf<'_> {
    /// Without a tenant, it searches the entries that have none.
    pub fn search(&self, tenant: Option<&str>, needle: &Needle) -> Result<Found, Error> {
        let (found, matches, silent) = Default::default();
        let mut search = Search { tenant, needle, found, matches, silent };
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
        for index in 0..book.parts.len() {
            book.read_or_skip(index, &mut unread, |batch| {
                for record in batch.records() {
                    self.look_at(record, book);
                }
                Ok(())
            })?;
        }
        self.found.unread.append(&mut unread);
        let erased = std::mem::take(&mut self.matches).sorted();
        let silent = std::mem::take(&mut self.silent);
        self.found.details += erased.count();
        self.found.cannot_say += silent.iter().filter(|&seq| !erased.contains(seq)).count() as u64;
        Ok(Removal { erased, ..Removal::default() })
    }

    fn look_at(&mut self, record: Record<'_>, book: &Book<'_>) -> Option<()> {
        let Entry { kind, tenant, intent, data } = serde_json::from_slice(record.entry?).ok()?;
        let kind = Kind::parse(kind);
        self.found.absent.extend(data.origin.filter(|_| kind == Some(Kind::Succession)));
        // A policy's text is the operator's own, and explains every call that was made under it.
        if tenant != self.tenant || kind == Some(Kind::PolicyLoaded) {
            return None;
        }
        let detail: Value = serde_json::from_slice(record.detail?).ok()?;
        let subjects = detail.get("subjects").and_then(Value::as_array);
        if !self.needle.is_in_detail(&detail) {
            if kind.is_some_and(Kind::holds_arguments)
                && (subjects.is_none() || data.subjects_unknown)
            {
                self.silent.push(record.seq);
            }
            return None;
        }
        self.matches.push(record.seq);
        // They hold the same arguments, but only the call knows whom its result was about.
        let Removal { erased, pruned, .. } = &book.allowed;
        let paired = [intent, data.approval].into_iter().flatten();
        paired
            .filter(|&seq| !erased.contains(seq) && !pruned.contains(seq))
            .for_each(|seq| self.matches.push(seq));
        let subjects: BTreeSet<_> = subjects?.iter().filter_map(Value::as_str).collect();
        for subject in subjects {
            if subject == self.needle.subject() {
                self.found.listing += 1;
            } else {
                *self.found.others.entry(subject.into()).or_default() += 1;
            }
        }
        Some(())
    }
}
