//! A table of bounded length, which says what it leaves out.

use askama::Template;
use exeat_audit::words;
use jiff::Timestamp;

use crate::{
    console::address::Address,
    output::escape,
    report::text::{count, figure, shown},
};

const MAX_ROWS: usize = 500;
/// A longer name may be broken across lines.
const MAX_UNBROKEN: usize = 22;

#[derive(Template)]
#[template(path = "console/table.html")]
pub struct Table {
    name: &'static str,
    headings: &'static [&'static str],
    rows: Vec<Vec<Cell>>,
    left_out: u64,
}

#[derive(Default, Template)]
#[template(path = "console/cell.html")]
pub struct Cell {
    pub(super) class: &'static str,
    text: Option<String>,
    href: Option<String>,
    /// The tone of the tag that the text is set in, if it is.
    tag: Option<&'static str>,
    below: Option<String>,
}

impl Table {
    pub fn new(name: &'static str, headings: &'static [&'static str]) -> Self {
        Self { name, headings, rows: Vec::new(), left_out: 0 }
    }

    pub fn of<T, R: Into<Vec<Cell>>>(
        name: &'static str,
        headings: &'static [&'static str],
        items: impl IntoIterator<Item = T>,
        row: impl Fn(T) -> R,
    ) -> Self {
        let mut table = Self::new(name, headings);
        items.into_iter().for_each(|item| table.add(|| row(item).into()));
        table
    }

    pub fn add(&mut self, row: impl FnOnce() -> Vec<Cell>) {
        if self.rows.len() < MAX_ROWS { self.rows.push(row()) } else { self.left_out += 1 }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Lists the columns that have any text.
    fn filled(&self) -> Vec<usize> {
        let has_text = |row: &Vec<Cell>, at| row.get(at).is_some_and(|it: &Cell| it.text.is_some());
        (0..self.headings.len()).filter(|&at| self.rows.iter().any(|it| has_text(it, at))).collect()
    }

    fn head(&self) -> Vec<(&'static str, &'static str)> {
        let heading =
            |at: usize| Some((self.rows.first()?.get(at)?.class, *self.headings.get(at)?));
        self.filled().into_iter().filter_map(heading).collect()
    }

    fn body(&self) -> Vec<Vec<&Cell>> {
        let columns = self.filled();
        self.rows.iter().map(|row| columns.iter().filter_map(|&at| row.get(at)).collect()).collect()
    }

    fn more(&self) -> Option<String> {
        (self.left_out > 0).then(|| count(self.left_out, "more row is", "more rows are"))
    }
}

impl Cell {
    fn new(class: &'static str, text: Option<impl AsRef<str>>) -> Self {
        let text = text.map(|text| shown(text.as_ref())).filter(|it| !it.is_empty());
        Self { class, text, ..Self::default() }
    }

    pub fn name(text: Option<impl AsRef<str>>) -> Self {
        let is_long = text.as_ref().is_some_and(|it| it.as_ref().len() > MAX_UNBROKEN);
        Self::new(if is_long { "long" } else { "name" }, text)
    }

    pub fn prose(text: Option<impl AsRef<str>>) -> Self {
        Self::new("prose", text)
    }

    pub fn code(text: Option<impl AsRef<str>>) -> Self {
        Self::new("code", text)
    }

    /// Nothing of this text is cut.
    pub fn whole(text: &str, is_code: bool) -> Self {
        Self {
            class: if is_code { "code" } else { "prose" },
            text: Some(escape(text)),
            ..Self::default()
        }
    }

    pub fn tag(tone: &'static str, text: Option<impl AsRef<str>>) -> Self {
        Self { tag: Some(tone), ..Self::new("tagged", text) }
    }

    /// Every figure leads to the entries behind it.
    pub fn number(number: u64, behind: &Address) -> Self {
        let cell = Self::bare_number(number);
        if number == 0 { cell } else { cell.to(behind) }
    }

    pub fn bare_number(number: u64) -> Self {
        Self::new("number", Some(figure(number)))
    }

    pub fn time(time: Option<Timestamp>) -> Self {
        Self::new("time", time.map(words::without_zone))
    }

    pub fn day(time: Option<Timestamp>) -> Self {
        Self::new("time", time.map(|time| exeat_audit::zone::local(time).date().to_string()))
    }

    pub fn to(self, address: &Address) -> Self {
        Self { href: Some(address.to_string()), ..self }
    }

    /// Adds a second line in small.
    pub fn over(self, text: Option<impl AsRef<str>>) -> Self {
        Self { below: text.map(|text| shown(text.as_ref())).filter(|it| !it.is_empty()), ..self }
    }
}
