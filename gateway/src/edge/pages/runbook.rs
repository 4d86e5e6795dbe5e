//! The runbook, built into the program, so that an alert's link has somewhere to lead.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html};

use super::page::Page;

const TEXT: &str = include_str!("../../../templates/runbook.md");

#[derive(askama::Template)]
#[template(source = "{{ html|safe }}", ext = "html")]
struct Runbook {
    html: String,
}

pub(crate) fn runbook() -> Response {
    static RUNBOOK: LazyLock<Runbook> = LazyLock::new(|| Runbook { html: as_html(TEXT) });
    Page::new("Exeat's runbook", &*RUNBOOK).into_response()
}

fn as_html(text: &str) -> String {
    // The page's frame has the title, and each entry gets the id that alerts link to.
    let lines = text.lines().skip(1).map(|line| match line.strip_prefix("## ") {
        Some(alert) => format!("{line} {{#{}}}\n", alert.to_lowercase()),
        None => format!("{line}\n"),
    });
    let (text, mut html, mut other_page) = (String::from_iter(lines), String::new(), None);
    let options = Options::ENABLE_HEADING_ATTRIBUTES | Options::ENABLE_TABLES;
    // The manual's other pages are not built in, so a link to one only names it.
    let events = Parser::new_ext(&text, options).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. }) if !dest_url.starts_with('#') => {
            let file = dest_url.split('#').next().unwrap_or_default();
            other_page = Some(file.strip_prefix("../").map_or(format!("docs/{file}"), Into::into));
            None
        }
        Event::End(TagEnd::Link) if let Some(page) = other_page.take() => {
            Some(Event::Text(format!(" ({page})").into()))
        }
        event => Some(event),
    });
    html::push_html(&mut html, events);
    html
}
