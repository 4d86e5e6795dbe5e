//! When the gateway was not running.

use super::{
    cover::Cover,
    table::{Cell, Table},
    text::capital,
};
use crate::{
    failure::Failure,
    input::Scope,
    questions::outages::{Outage, Outages},
    row::Row,
    words,
};

const HEADINGS: &[&str] =
    &["Gateway", "From (UTC)", "To (UTC)", "Length", "What the ledger shows", "Other gateways"];

pub struct Running<'a> {
    cover: &'a Cover,
    pub gaps: Outages<'a>,
    pub table: Table,
    pub verdict: String,
}

impl<'a> Running<'a> {
    pub fn new(scope: &Scope, cover: &'a Cover) -> Result<Self, Failure> {
        let (gaps, table) = (Outages::new(scope, &cover.period)?, Table::new("gaps", HEADINGS));
        Ok(Self { cover, gaps, table, verdict: String::new() })
    }

    pub fn see(&mut self, row: &Row) {
        self.gaps.see(row);
    }

    pub fn finish(&mut self) {
        let verdict = self
            .gaps
            .finish()
            .map(|all| all.into_iter().for_each(|it| self.add(it)))
            .map(|()| self.gaps.verdict());
        self.verdict = capital(&verdict.unwrap_or_else(|why| why));
    }

    fn add(&mut self, Outage { gap, gateway, others }: Outage) {
        // The whole fleet's have room of their own.
        self.table.add_of_sort(
            others.map_or("", |_| "single"),
            self.cover.in_period("gaps"),
            || {
                [
                    Cell::name(gateway),
                    Cell::time(Some(gap.from)),
                    Cell::time(Some(gap.to)),
                    Cell::name(Some(words::length(gap.length()))),
                    Cell::prose(Some(capital(gap.cause.1))),
                    Cell::prose(others.map(capital)),
                ]
            },
        );
    }
}
