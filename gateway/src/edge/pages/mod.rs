//! The pages for people: where they connect an account, and where they approve calls. Both start
//! with a browser that proves whose it is, by a key or by signing in at the issuer.

mod approvals;
mod connect;
mod page;
mod runbook;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{AppendHeaders, IntoResponse, Response},
};
use exeat_accounts::{Departure, Setback, Visit};
use exeat_core::Key;
use exeat_policy::{Flow, PublicUrl, Source};
use tokio::time::timeout;
use url::form_urlencoded;

use self::page::Page;
pub(crate) use self::runbook::runbook;
use super::door;
use crate::gateway::Gateway;

const MAX_FORM_BYTES: usize = 32 << 10;
const STOPPED: &str = "The gateway's operator has stopped this user or key.";
/// The start of the names of the cookies that a browser takes to a provider and back.
const VISIT_COOKIE: &str = "exeat-connect-";
const VISIT: Duration = Duration::from_mins(15);

type Fields = HashMap<String, String>;

struct Browser<'a> {
    gateway: &'a Gateway,
    site: &'a PublicUrl,
    head: &'a Parts,
    /// The origin of the page that sent it here, if it says.
    from: Option<String>,
}

pub(super) fn serves(gateway: &Gateway, path: &str) -> bool {
    let policy = &gateway.policy;
    let connects = || policy.uses_flow(Flow::User);
    let approves = || policy.approvals.is_some() || policy.tools.values().any(|it| it.approval);
    match path.split('/').nth(1) {
        Some("connect") => connects(),
        Some("approvals") => approves(),
        Some("sign-in") => connects() || approves(),
        _ => false,
    }
}

pub(super) async fn respond(
    gateway: Arc<Gateway>,
    mut head: Parts,
    path: String,
    body: Body,
) -> Response {
    gateway.shared.opened.wait().await;
    // A hang-up must not part a connection or a decision from its entry.
    let task = gateway.clone().shared.tasks.spawn(async move {
        let from = door::only(&head.headers, header::ORIGIN).map(String::from);
        head.headers.remove(header::ORIGIN);
        if !door::comes_from_allowed(&gateway.policy.server, &head) {
            return Err(Page::no(StatusCode::FORBIDDEN, "This is not the gateway's address."));
        }
        let site = gateway.site.as_ref().ok_or_else(|| {
            let text = "These pages work once the gateway's operator has set public_url.";
            Page::no(StatusCode::NOT_FOUND, text)
        })?;
        Browser { gateway: &gateway, site, head: &head, from }.answer(&path, body).await
    });
    task.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}

impl Browser<'_> {
    async fn answer(&self, path: &str, body: Body) -> Result<Response, Page> {
        let (policy, accounts) = (&self.gateway.policy, &self.gateway.shared.accounts);
        match (&self.head.method, Vec::from_iter(path.split('/').skip(1)).as_slice()) {
            (_, ["approvals", rest @ ..]) => self.approvals(rest, body).await,
            (_, ["connect", source, rest @ ..]) => self.connect(source, rest, body).await,
            (&Method::GET, ["sign-in", "callback"]) => {
                let (visit, query) = self.visit().await?;
                let token = accounts.signed_in(policy, &visit, &query).await?;
                match &visit.source {
                    Some(source) => self.send_on(self.source(source)?, &visit.link, &token).await,
                    None => self.enter_with_token(&visit.link, &token).await,
                }
            }
            (&Method::GET, ["sign-in", "client.json"]) => self.client_document(None),
            _ => Err(no_such_link()),
        }
    }

    /// Sends the browser to the issuer. It comes back for `link` of a source, or else of an approval.
    async fn leave_to_sign_in(
        &self,
        source: Option<&Source>,
        link: &str,
    ) -> Result<Response, Page> {
        let (policy, accounts) = (&self.gateway.policy, &self.gateway.shared.accounts);
        let Departure { url, cookie } = accounts.leave_to_sign_in(policy, source, link).await?;
        let source = source.map(|it| it.name.as_str());
        Ok(self.with_visit((source, link), &cookie, see_other(url.as_str())))
    }

    fn client_document(&self, source: Option<&str>) -> Result<Response, Page> {
        let document = self.gateway.shared.accounts.client_document(source);
        let document = document.map_err(Setback::from)?.to_string();
        Ok(([(header::CONTENT_TYPE, "application/json")], document).into_response())
    }

    /// Checks a key or token as the door would, and returns it if it works and `is_wanted`.
    async fn authenticate(
        &self,
        credential: &str,
        is_wanted: fn(&Key) -> bool,
    ) -> Result<Option<Arc<Key>>, Page> {
        let (gateway, shared) = (self.gateway, &self.gateway.shared);
        let Ok(value) = format!("Bearer {credential}").parse() else { return Ok(None) };
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, value)]);
        let Ok(key) = door::authenticate(gateway, &headers).await else { return Ok(None) };
        if !is_wanted(&key)
            || !key.is_live()
            || shared.coordinator.check_keys_are_current().is_err()
        {
            Ok(None)
        } else if shared.accounts.is_stopped(&key.grant) {
            Err(Page::no(StatusCode::FORBIDDEN, STOPPED))
        } else if !matches!(door::take_turn(gateway, &key).await, Ok(None)) {
            let text = "There were too many requests. Try again shortly.";
            Err(Page::no(StatusCode::TOO_MANY_REQUESTS, text))
        } else {
            Ok(Some(key))
        }
    }

    /// Reads a form, if it was sent from one of the gateway's own pages or from one of `others`.
    async fn form(&self, body: Body, others: &[String]) -> Result<Fields, Page> {
        // The Host has been checked, and may be another of the gateway's names than `public_url`.
        let scheme = if self.is_secure() { "https" } else { "http" };
        let host = door::only(&self.head.headers, header::HOST).unwrap_or_default();
        let own = [self.site.origin().to_owned(), format!("{scheme}://{host}")];
        let is_allowed = |from| own.iter().chain(others).any(|it| it.eq_ignore_ascii_case(from));
        if !self.from.as_deref().is_some_and(is_allowed) {
            return Err(Page::no(StatusCode::FORBIDDEN, "This form was sent from another site."));
        }
        let patience = self.gateway.policy.server.client_timeout;
        let form = timeout(patience, to_bytes(body, MAX_FORM_BYTES)).await;
        let unread = || Page::no(StatusCode::BAD_REQUEST, "This form was too long, or too slow.");
        Ok(fields(&form.ok().and_then(Result::ok).ok_or_else(unread)?))
    }

    /// Finds what a browser that has come back from a provider had left for.
    async fn visit(&self) -> Result<(Visit, Fields), Setback> {
        let query = fields(self.head.uri.query().unwrap_or_default().as_bytes());
        let own = self.cookies().filter(|(name, _)| name.starts_with(VISIT_COOKIE));
        let own = Vec::from_iter(own.map(|(_, value)| value));
        Ok((self.gateway.shared.accounts.visit(&own, &query).await?, query))
    }

    /// Each source and each approval has its own cookie, since a person may have several links open.
    fn with_visit(
        &self,
        (source, link): (Option<&str>, &str),
        value: &str,
        response: impl IntoResponse,
    ) -> Response {
        // No source's name has a dot.
        let name =
            source.map_or(format!("{VISIT_COOKIE}.{link}"), |it| format!("{VISIT_COOKIE}{it}"));
        self.with_cookie(&name, value, VISIT, response)
    }

    /// Returns the cookies that only this host can have set, by their names without the prefix.
    fn cookies(&self) -> impl Iterator<Item = (&str, &str)> {
        let headers = self.head.headers.get_all(header::COOKIE).into_iter();
        let cookies =
            headers.flat_map(|it| str::from_utf8(it.as_bytes())).flat_map(|it| it.split(';'));
        cookies.filter_map(|it| it.trim().strip_prefix(self.cookie_prefix())?.split_once('='))
    }

    /// An empty value deletes the cookie.
    fn with_cookie(
        &self,
        name: &str,
        value: &str,
        lifetime: Duration,
        response: impl IntoResponse,
    ) -> Response {
        let seconds = if value.is_empty() { 0 } else { lifetime.as_secs() };
        let (prefix, secure) =
            (self.cookie_prefix(), if self.is_secure() { "; Secure" } else { "" });
        let cookie = format!(
            "{prefix}{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
        );
        (AppendHeaders([(header::SET_COOKIE, cookie)]), response).into_response()
    }

    /// With the prefix, a neighbouring host cannot plant a cookie of its own.
    fn cookie_prefix(&self) -> &'static str {
        if self.is_secure() { "__Host-" } else { "" }
    }

    fn is_secure(&self) -> bool {
        self.site.origin().starts_with("https:")
    }
}

fn fields(form: &[u8]) -> Fields {
    form_urlencoded::parse(form).into_owned().collect()
}

fn key_in(form: &Fields) -> &str {
    form.get("key").map_or("", |key| key.trim().trim_start_matches("Bearer "))
}

fn see_other(url: &str) -> Response {
    let headers = [(header::LOCATION, url), (header::CACHE_CONTROL, "no-store")];
    (StatusCode::SEE_OTHER, headers).into_response()
}

fn no_such_link() -> Page {
    Page::no(StatusCode::NOT_FOUND, "There is no such link. Part of it may be missing.")
}
