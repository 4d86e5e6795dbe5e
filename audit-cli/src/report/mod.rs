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
    verify::{self, AnchorFiles, FleetReport, Report, Verdict},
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
    if scope.format != Format::Table {
        let why = "a report is always HTML; `export` and the questions give JSON and CSV";
        return Err(Failure::Unanswerable(why.into()));
    }
    let (period, blank) = (cover.period.describe()?, Findings::new(scope, &cover)?);
    let mut file = OutFile::create(&out, page::START)?;
    let reports = verify::reports(scope, &anchors);
    let fleet = FleetReport::of(&scope.fleet, &reports);
    let verdict = verify::verdict(&reports, fleet.as_ref());
    let chains: Option<Vec<_>> = reports.iter().map(Report::sound).collect();
    let findings = match chains.filter(|_| verdict != Verdict::NotIntact) {
        Some(chains) => Some((blank.read(scope, &chains)?, chains)),
        None => None,
    };
    let page = Page::new(&cover, period, &reports, fleet.as_ref(), findings);
    file.write(&page.render().map_err(|error| Failure::Output(error.into_io_error()))?)?;
    file.keep()?;

    page.grounds().iter().for_each(|(headline, _)| tell("verdict", headline));
    page.warnings().iter().for_each(|warning| tell("warning", warning));
    tell("note", &format!("wrote {}", out.display()));
    Ok(verdict.exit())
}
