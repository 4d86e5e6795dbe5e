//! `report`: one HTML page to file, for someone who does not run commands.

mod activity;
mod administration;
mod chart;
mod cover;
mod exceptions;
mod fields;
mod findings;
mod limits;
mod notable;
mod page;
mod policies;
mod running;
mod table;
mod text;
mod timeline;

use std::path::PathBuf;

use askama::Template;
use clap::Args;

use self::{cover::Cover, findings::Findings, page::Page};
use crate::{
    failure::{Exit, Failure},
    input::Scope,
    output::{Format, OutFile, tell},
    verify::{self, AnchorFiles},
};

#[derive(Args)]
pub struct Arguments {
    /// Where to write the page, such as report.html
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    cover: Cover,
    #[command(flatten)]
    anchors: AnchorFiles,
}

pub fn run(scope: &Scope, Arguments { out, cover, anchors }: Arguments) -> Result<Exit, Failure> {
    let dir = scope.only_ledger("report")?;
    if scope.format != Format::Table {
        let why = "a report is always HTML; `export` and the questions give JSON and CSV";
        return Err(Failure::Unanswerable(why.into()));
    }
    let (period, blank) = (cover.period.describe()?, Findings::new(&cover)?);
    let mut file = OutFile::create(&out, page::START)?;
    let report = verify::reports(scope, &anchors).pop().ok_or(Failure::NoLedger(dir.into()))?;
    let findings = match report.intact() {
        Some(verified) => Some((verified, blank.read(scope, dir, verified)?)),
        None => None,
    };
    let warning = match &findings {
        Some((_, found)) => found.limits.warning(&cover),
        None => Some("the report has no figures, and says why".into()),
    };
    let page = Page::new(&cover, period, &report, findings).render();
    file.write(&page.map_err(|error| Failure::Output(error.into_io_error()))?)?;
    file.keep()?;

    tell("verdict", &verify::sentences(&report).0);
    warning.inspect(|warning| tell("warning", warning));
    tell("note", &format!("wrote {}", out.display()));
    Ok(report.verdict().exit())
}
