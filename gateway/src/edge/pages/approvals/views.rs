//! What each of an approver's pages shows. The templates escape all of it.

use std::collections::HashMap;

use askama::Template;
use axum::http::StatusCode;
use exeat_approvals::{Request, Resemblance, Waiting};
use exeat_base::text::spelled_out;
use exeat_core::approval::State;
use exeat_ledger::{Decision, Hash};
use exeat_policy::{Effect, Tool};
use jiff::Timestamp;

use super::arguments::{Argument, laid_out};
use crate::{admin::approvals::MAX_REASON_CHARS, edge::pages::Page, status::span};

/// The list shows this many, the oldest.
const MAX_LISTED: usize = 200;

/// Who is signed in.
pub(super) struct Visitor {
    name: String,
    /// The path of the list.
    home: String,
}

#[derive(Template)]
#[template(path = "approvals/sign_in.html")]
pub(super) struct SignIn<'a> {
    /// Where a key is posted.
    pub action: String,
    pub at_issuer: Option<String>,
    pub problem: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "approvals/gone.html")]
pub(super) struct Gone {
    pub visitor: Visitor,
}

#[derive(Template)]
#[template(path = "approvals/list.html")]
pub(super) struct List<'a> {
    visitor: Visitor,
    rows: Vec<Row<'a>>,
    more: usize,
}

struct Row<'a> {
    id: &'a str,
    tool: &'a str,
    user: String,
    tenant: Option<String>,
    left: String,
}

#[derive(Template)]
#[template(path = "approvals/call.html")]
pub(super) struct CallView<'a> {
    visitor: Visitor,
    id: &'a str,
    tool: &'a str,
    description: Option<&'a str>,
    effect: &'static str,
    is_irreversible: bool,
    facts: Vec<(&'static str, String)>,
    purpose: Option<String>,
    arguments: Vec<Argument>,
    bound: Vec<Argument>,
    state: State,
    /// The visitor has made the decision just now.
    is_own_decision: bool,
    /// Why the visitor may not approve the call.
    bar: Option<Resemblance>,
    problem: Option<&'a str>,
    reason: String,
}

impl Visitor {
    pub fn new(name: &str, home: String) -> Self {
        Self { name: spelled_out(name), home }
    }
}

impl SignIn<'_> {
    pub fn page(&self) -> Page {
        let status = if self.problem.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK };
        Page::new("Sign in to approve calls", self).with_status(status)
    }
}

impl Gone {
    pub fn page(&self) -> Page {
        Page::new("This call is not waiting for you", self).with_status(StatusCode::NOT_FOUND)
    }
}

impl<'a> List<'a> {
    pub fn new(visitor: Visitor, waiting: &'a [Waiting], tools: &HashMap<Hash, &'a Tool>) -> Self {
        let row = |it: &'a Waiting| Row {
            id: &it.id,
            tool: tools.get(&it.terms).map_or("", |tool| &tool.name),
            user: spelled_out(&it.user),
            tenant: it.tenant.as_deref().map(spelled_out),
            left: span(it.expires.duration_since(Timestamp::now())),
        };
        let rows = waiting.iter().take(MAX_LISTED).map(row).collect();
        Self { visitor, rows, more: waiting.len().saturating_sub(MAX_LISTED) }
    }

    pub fn page(&self) -> Page {
        Page::new("Waiting for approval", self)
    }
}

impl<'a> CallView<'a> {
    pub fn new(
        visitor: Visitor,
        request: &'a Request,
        tool: Option<&'a Tool>,
        state: State,
        bar: Option<Resemblance>,
    ) -> Self {
        let Request { id, question, asked, expires } = request;
        let (grant, now) = (&question.grant, Timestamp::now());
        let at = |time: &Timestamp| time.strftime("%-d %b, %H:%M UTC").to_string();
        let facts = [
            ("Person", Some(grant.user.clone())),
            ("Role", grant.role.clone()),
            ("Tenant", grant.tenant.clone()),
            ("Assistant", Some(grant.agent.clone())),
            ("Asked", Some(at(asked))),
            ("Expires", Some(format!("in {}", span(expires.duration_since(now))))),
            ("Request", Some(id.clone())),
        ];
        let facts = facts.into_iter().filter_map(|(name, it)| Some((name, spelled_out(&it?))));
        let effect = tool.map_or(Effect::Irreversible, |tool| tool.effect);
        Self {
            visitor,
            id,
            tool: &question.tool,
            description: tool.and_then(|tool| tool.description.as_deref()),
            effect: match effect {
                Effect::Read => "Only reads",
                Effect::Append => "Adds data",
                Effect::Write => "Changes data",
                Effect::Irreversible => "Cannot be undone",
            },
            is_irreversible: effect == Effect::Irreversible,
            facts: facts.collect(),
            purpose: question.purpose.as_deref().map(spelled_out),
            arguments: laid_out(&question.arguments),
            bound: laid_out(&question.bound),
            state,
            is_own_decision: false,
            bar,
            problem: None,
            reason: String::new(),
        }
    }

    /// The `reason` is shown again, so that it need not be typed twice.
    pub fn with_problem(self, problem: &'a str, reason: Option<String>) -> Self {
        Self { problem: Some(problem), reason: reason.unwrap_or_default(), ..self }
    }

    pub fn decided(self, decision: Decision) -> Page {
        let state = if decision == Decision::Approved { State::Approved } else { State::Denied };
        Self { state, is_own_decision: true, ..self }.page()
    }

    pub fn page(&self) -> Page {
        let title = match self.state {
            State::Pending => "Approve this call?",
            State::Approved => "This call is approved",
            State::Denied => "This call is denied",
        };
        Page::new(title, self)
    }
}
