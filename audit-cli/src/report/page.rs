//! The page: the verdict, and the findings if the verdict lets them count as facts.

use std::cmp::Reverse;

use askama::Template;
use base64::prelude::*;
use exeat_ledger::{Verified, random_hex};
use jiff::Timestamp;

use super::{
    cover::Cover,
    findings::Findings,
    notable::ROWS_A_SORT,
    text::{capital, count, figure, shown},
};
use crate::{
    output::escape,
    verify::{self, FleetReport, Report, Verdict},
    words,
};

/// How every page begins. Only such a file is ever replaced.
pub const START: &str = "<!doctype html>\n<!-- exeat-audit report -->";

#[derive(Template)]
#[template(path = "report/page.html")]
pub struct Page<'a> {
    cover: &'a Cover,
    period: String,
    now: Timestamp,
    /// Lets our style and script run. It is made after all the text that an agent could choose.
    nonce: String,
    reports: &'a [Report],
    fleet: Option<&'a FleetReport>,
    findings: Option<(Findings<'a>, Vec<&'a Verified>)>,
}

impl<'a> Page<'a> {
    pub fn new(
        cover: &'a Cover,
        period: Option<String>,
        reports: &'a [Report],
        fleet: Option<&'a FleetReport>,
        findings: Option<(Findings<'a>, Vec<&'a Verified>)>,
    ) -> Self {
        let period = capital(period.as_deref().unwrap_or("the whole ledger"));
        Self {
            cover,
            period,
            now: Timestamp::now(),
            nonce: random_hex::<16>(),
            reports,
            fleet,
            findings,
        }
    }

    /// What must not be overlooked beside the figures.
    pub fn warnings(&self) -> Vec<String> {
        let Some((found, _)) = &self.findings else {
            return vec!["the report has no figures, and says why".into()];
        };
        let mut all = Vec::from_iter(found.limits.warning(self.cover));
        if let Some(FleetReport { fleet, erasures, .. }) = self.fleet {
            let lacks = |it| format!("every figure and list lacks {}", fleet.describe(it));
            all.extend(fleet.missing().map(lacks).chain(fleet.doubts()).chain(fleet.chosen()));
            let concerns =
                |tenant: &Option<String>| self.cover.is_whole() || *tenant == self.cover.tenant;
            all.extend(
                erasures.iter().filter(|it| concerns(&it.tenant)).filter_map(|it| it.shortfall()),
            );
        }
        all.extend(self.reports.iter().filter_map(|report| {
            let entries = count(report.missing.filter(|&it| it > 0)?, "entry", "entries");
            let name = report.gateway.as_deref().unwrap_or_default();
            Some(format!("every figure and list lacks the last {entries} of gateway {name}"))
        }));
        all
    }

    fn tenant(&self) -> String {
        self.cover.tenant.as_deref().map_or_else(|| "All tenants".into(), shown)
    }

    fn made(&self) -> String {
        format!("{} by exeat-audit {}", words::utc(self.now), env!("CARGO_PKG_VERSION"))
    }

    /// Its style, its headline, and what it means.
    fn verdict(&self) -> (&'static str, String, &'static str) {
        let has_figures = self.findings.is_some();
        let (style, state, meaning) = match verify::verdict(self.reports, self.fleet) {
            Verdict::Behind | Verdict::CouldNotCheck if has_figures => (
                "bad",
                "is INCOMPLETE",
                "The entries that were read are as they were signed, but others that the fleet \
                 wrote are missing, or may be.",
            ),
            Verdict::Intact => (
                "good",
                "is intact",
                "Every entry is as it was signed, and the ledger agrees with its anchors, the \
                 records of it that were kept elsewhere.",
            ),
            Verdict::Unconfirmed => (
                "unsure",
                "is intact, but unconfirmed",
                "Every entry is as it was signed, but nothing from outside the ledger shows that \
                 it is complete.",
            ),
            Verdict::Behind => (
                "bad",
                "is BEHIND",
                "It is shorter than when it was last verified: an older copy, or its end was cut \
                 off.",
            ),
            Verdict::CouldNotCheck => (
                "bad",
                "COULD NOT BE CHECKED",
                "Something that the check needs is missing or unusable.",
            ),
            Verdict::NotIntact => (
                "bad",
                "is NOT INTACT",
                "Something was changed, removed or replaced, or the key is not this ledger's.",
            ),
        };
        let what = match self.fleet {
            None if self.reports.len() == 1 => "The ledger",
            Some(report) if report.fleet.chosen().is_some() => "This part of the fleet's record",
            _ => "The fleet's record",
        };
        (style, format!("{what} {state}"), meaning)
    }

    /// As `verify` gives them: a headline and its lines, for the fleet and each ledger, worst first.
    pub fn grounds(&self) -> Vec<(String, Vec<(&'static str, String)>)> {
        let all = self.fleet.map(FleetReport::sentences).into_iter();
        let line =
            |(label, text): (&'static str, String)| (label.trim_end_matches(':'), escape(&text));
        let mut reports = Vec::from_iter(self.reports);
        reports.sort_by_key(|report| Reverse(report.verdict()));
        let all = all.chain(reports.into_iter().map(verify::sentences));
        all.map(|(headline, lines)| (escape(&headline), lines.into_iter().map(line).collect()))
            .collect()
    }
}

fn checkpoints(chains: &[&Verified]) -> String {
    chains.iter().map(|chain| chain.checkpoint.to_string()).collect()
}

fn entries(chains: &[&Verified]) -> String {
    count(chains.iter().map(|chain| chain.checkpoint.size()).sum(), "entry", "entries")
}

fn download(chains: &[&Verified]) -> String {
    format!("data:text/plain;base64,{}", BASE64_STANDARD.encode(checkpoints(chains)))
}
