//! The page: the verdict, and the findings if the verdict lets them count as facts.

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
    verify::{self, Report, Verdict},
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
    report: &'a Report,
    findings: Option<(&'a Verified, Findings<'a>)>,
}

impl<'a> Page<'a> {
    pub fn new(
        cover: &'a Cover,
        period: Option<String>,
        report: &'a Report,
        findings: Option<(&'a Verified, Findings<'a>)>,
    ) -> Self {
        let period = capital(period.as_deref().unwrap_or("the whole ledger"));
        Self { cover, period, now: Timestamp::now(), nonce: random_hex::<16>(), report, findings }
    }

    fn tenant(&self) -> String {
        self.cover.tenant.as_deref().map_or_else(|| "All tenants".into(), shown)
    }

    fn made(&self) -> String {
        format!("{} by exeat-audit {}", words::utc(self.now), env!("CARGO_PKG_VERSION"))
    }

    /// Its style, its headline, and what it means.
    fn verdict(&self) -> (&'static str, &'static str, &'static str) {
        match self.report.verdict() {
            Verdict::Intact => (
                "good",
                "The ledger is intact",
                "Every entry is as it was signed, and the ledger agrees with its anchors, the \
                 records of it that were kept elsewhere.",
            ),
            Verdict::Unconfirmed => (
                "unsure",
                "The ledger is intact, but unconfirmed",
                "Every entry is as it was signed, but nothing from outside the ledger shows that \
                 it is complete.",
            ),
            Verdict::Behind => (
                "bad",
                "The ledger is BEHIND",
                "It is shorter than when it was last verified: an older copy, or its end was cut \
                 off.",
            ),
            Verdict::CouldNotCheck => (
                "bad",
                "The ledger COULD NOT BE CHECKED",
                "Something that the check needs is missing or unusable.",
            ),
            Verdict::NotIntact => (
                "bad",
                "The ledger is NOT INTACT",
                "Something was changed, removed or replaced, or the key is not this ledger's.",
            ),
        }
    }

    /// As `verify` gives them.
    fn grounds(&self) -> Vec<(&'static str, String)> {
        let (_, lines) = verify::sentences(self.report);
        let lines = lines.into_iter();
        lines.map(|(label, text)| (label.trim_end_matches(':'), escape(&text))).collect()
    }
}

fn download(verified: &Verified) -> String {
    format!("data:text/plain;base64,{}", BASE64_STANDARD.encode(verified.checkpoint.to_string()))
}
