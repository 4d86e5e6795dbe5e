//! Where an approver sees what waits for their tenants, and decides on it.

mod arguments;
mod session;
mod views;

use std::fmt::Display;

use axum::{
    body::Body,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use exeat_approvals::Request;
use exeat_core::approval::State;
use exeat_ledger::Decision;

use self::{
    session::Session,
    views::{CallView, Gone, List, SignIn, Visitor},
};
use super::{Browser, Fields, Page, key_in, no_such_link};
use crate::admin::approvals::{self, Undecided, Verdict};

impl Browser<'_> {
    pub(super) async fn approvals(&self, path: &[&str], body: Body) -> Result<Response, Page> {
        let is_id = |id: &str| id.len() == 8 && id.bytes().all(|it| it.is_ascii_hexdigit());
        // Without an id, it is the list.
        let (id, action) = match path {
            [id, action @ ..] if is_id(id) => (*id, action),
            action => ("", action),
        };
        match (&self.head.method, action) {
            (&Method::GET | &Method::HEAD, []) => Ok(self.show(id).await?.into_response()),
            (&Method::POST, []) if !id.is_empty() => {
                Ok(self.decide(id, &self.form(body, &[]).await?).await?.into_response())
            }
            (&Method::GET, ["sign-in"]) if self.approvers_issuer().is_some() => {
                self.leave_to_sign_in(None, id).await
            }
            (&Method::POST, ["sign-in"]) => {
                let entered = self.enter_with_key(id, key_in(&self.form(body, &[]).await?)).await?;
                let problem = "That is not an approver's key, or it no longer works.";
                entered.ok_or_else(|| self.ask_who(id, Some(problem)))
            }
            (&Method::POST, ["sign-out"]) => {
                self.form(body, &[]).await?;
                self.leave().await
            }
            _ => Err(no_such_link()),
        }
    }

    async fn show(&self, id: &str) -> Result<Page, Page> {
        let session = self.session().await?.ok_or_else(|| self.ask_who(id, None))?;
        if !id.is_empty() {
            let (request, state) = self.find(&session, id).await?;
            return Ok(self.view(&session, &request, state).page());
        }
        let tools = self.gateway.policy.tools_with_approval();
        let terms = Vec::from_iter(tools.keys().copied());
        let mut waiting =
            self.gateway.shared.requests.waiting(&terms).await.map_err(unavailable)?;
        waiting.retain(|it| self.sees(&session, it.tenant.as_ref()));
        Ok(List::new(self.visitor(&session), &waiting, &tools).page())
    }

    async fn decide(&self, id: &str, form: &Fields) -> Result<Page, Page> {
        let ended = "Your sign-in has ended, so nothing was decided. Sign in, and decide again.";
        let session = self.session().await?.ok_or_else(|| self.ask_who(id, Some(ended)))?;
        let decision = match form.get("decision").map(String::as_str) {
            Some("approve") => Decision::Approved,
            Some("deny") => Decision::Denied,
            _ => return Err(Page::no(StatusCode::BAD_REQUEST, "Choose Approve or Deny.")),
        };
        let (request, _) = self.find(&session, id).await?;
        // A browser counts a line break as one character, and sends two.
        let reason = form.get("reason").map(|it| it.replace("\r\n", "\n"));
        let verdict = Verdict { decision, approver: session.as_approver(), reason };
        let (status, problem) = match approvals::decide(self.gateway, &request, &verdict).await {
            // The call may have used the approval already, so the request is not looked up again.
            Ok(request) => {
                return Ok(self.view(&session, &request, State::Pending).decided(decision));
            }
            Err(Undecided::NotWaiting) => {
                (StatusCode::CONFLICT, "This call was decided already, so this changed nothing.")
            }
            Err(Undecided::OwnRequest(_)) => (StatusCode::FORBIDDEN, "Nothing was approved."),
            Err(Undecided::LongReason) => {
                (StatusCode::BAD_REQUEST, "The reason is too long, so nothing was decided.")
            }
            Err(Undecided::Failed(error)) => {
                tracing::warn!(%error, approval = id, "a decision could not be completed");
                let text = "The gateway could not complete your decision. This page shows how the call stands now.";
                (StatusCode::SERVICE_UNAVAILABLE, text)
            }
        };
        let (request, state) = self.find(&session, id).await?;
        let view = self.view(&session, &request, state);
        Err(view.with_problem(problem, verdict.reason).page().with_status(status))
    }

    /// Another tenant's request looks like one that does not exist.
    async fn find(&self, session: &Session, id: &str) -> Result<(Request, State), Page> {
        let found = approvals::find(self.gateway, id).await.map_err(unavailable)?;
        let own = found.filter(|(it, _)| self.sees(session, it.question.grant.tenant.as_ref()));
        own.ok_or_else(|| Gone { visitor: self.visitor(session) }.page())
    }

    fn view<'a>(&'a self, session: &Session, request: &'a Request, state: State) -> CallView<'a> {
        let tool = self.gateway.policy.tools.get(&request.question.tool).map(AsRef::as_ref);
        let bar = approvals::bar(self.gateway, request, &session.as_approver());
        CallView::new(self.visitor(session), request, tool, state, bar)
    }

    fn ask_who(&self, id: &str, problem: Option<&str>) -> Page {
        let action = format!("{}/sign-in", self.approval_path(id));
        // The cookie that the browser takes to the issuer must be for the host that it comes back to.
        let at_issuer = self.approvers_issuer().map(|_| format!("{}{action}", self.site.origin()));
        SignIn { action, at_issuer, problem }.page()
    }

    fn visitor(&self, session: &Session) -> Visitor {
        Visitor::new(&session.name, self.approval_path(""))
    }

    /// The path of a request's page, or of the list if `id` is empty.
    fn approval_path(&self, id: &str) -> String {
        format!("{}/approvals/{id}", self.site.path()).trim_end_matches('/').into()
    }
}

fn unavailable(error: impl Display) -> Page {
    tracing::warn!(%error, "an approver's page cannot be shown");
    let text = "The gateway cannot show this now. Try again shortly. If that fails too, tell its operator, whose log says why.";
    Page::no(StatusCode::SERVICE_UNAVAILABLE, text)
}
