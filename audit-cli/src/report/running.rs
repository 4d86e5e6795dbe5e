//! When the gateway was not running.

use super::{
    cover::Cover,
    table::{Cell, Table},
    text::capital,
};
use crate::{
    failure::Failure,
    questions::gaps::{Gap, Gaps},
    row::Row,
    words,
};

const HEADINGS: &[&str] = &["From (UTC)", "To (UTC)", "Length", "What the ledger shows"];

pub struct Running<'a> {
    cover: &'a Cover,
    pub gaps: Gaps<'a>,
    pub table: Table,
    pub verdict: String,
}

impl<'a> Running<'a> {
    pub fn new(cover: &'a Cover) -> Result<Self, Failure> {
        let (gaps, table) = (Gaps::new(&cover.period)?, Table::new("gaps", HEADINGS));
        Ok(Self { cover, gaps, table, verdict: String::new() })
    }

    pub fn see(&mut self, row: &Row) {
        let gap = self.gaps.see(row);
        self.add(gap);
    }

    pub fn finish(&mut self) {
        let verdict = self.gaps.finish().map(|gap| self.add(gap)).map(|()| self.gaps.verdict());
        self.verdict = capital(&verdict.unwrap_or_else(|why| why));
    }

    fn add(&mut self, gap: Option<Gap>) {
        let Some(gap) = gap else { return };
        self.table.add(self.cover.in_period("gaps"), || {
            [
                Cell::time(Some(gap.from)),
                Cell::time(Some(gap.to)),
                Cell::name(Some(words::length(gap.length()))),
                Cell::prose(Some(capital(gap.cause.1))),
            ]
        });
    }
}
