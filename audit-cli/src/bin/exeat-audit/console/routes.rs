//! The way of a request: the door, the log, and then a page, a file or an asset.

use std::{
    io, net::SocketAddr, os::unix::fs::FileExt, sync::Arc, thread::JoinHandle, time::Duration,
};

use askama::Template;
use axum::{
    body::{self, Body},
    extract::Request,
    http::{HeaderValue, Method, StatusCode},
    response::{Html, IntoResponse, Redirect, Response},
};
use exeat_audit::Failure;
use exeat_ledger::random_hex;
use futures_util::stream;
use url::form_urlencoded;

use super::{
    address::{Address, to},
    door::{Door, VisitLog},
    follow::Follower,
    page::{Download, Frame, Link, Page},
    screens::{self, Visit},
    standing::Standing,
    work::Job,
};

/// After this, the browser is shown how far the work has come.
const PATIENCE: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const MAX_FORM_BYTES: usize = 32 << 20;
const FORM_TIME: Duration = Duration::from_secs(60);
const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];
const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css", include_str!("../../../../templates/console/style.css")),
    ("/script.js", "text/javascript", include_str!("../../../../templates/console/script.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../../../templates/console/icon.svg")),
];

pub struct Console {
    pub door: Door,
    pub log: VisitLog,
    pub follower: Arc<Follower>,
    pub following: JoinHandle<()>,
}

impl Console {
    pub async fn answer(&self, request: Request, peer: SocketAddr) -> Response {
        let mut response = self.admit(request, peer).await.unwrap_or_else(|error| {
            let why =
                format!("Nothing is shown while the console cannot record who looks: {error}");
            self.show(&Page::notice(503, "The log cannot be written", &why), None)
        });
        for (name, value) in HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// Lets go of personal data even while nobody asks for a page. It never returns.
    pub async fn keep_tidy(&self) {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            self.tidy();
        }
    }

    fn tidy(&self) {
        self.follower.jobs.tidy(*self.follower.changed.lock());
    }

    /// Fails only if the log cannot be written.
    async fn admit(&self, request: Request, peer: SocketAddr) -> io::Result<Response> {
        let (head, body) = request.into_parts();
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or("").as_bytes());
        let address = Address::new(path, query);
        let (headers, is_form) = (&head.headers, head.method == Method::POST);
        if !self.door.is_own_host(headers) {
            let why = "The console does not answer to this name. See --host.";
            return Ok((StatusCode::MISDIRECTED_REQUEST, why).into_response());
        } else if !is_form && !matches!(head.method, Method::GET | Method::HEAD) {
            return Ok(StatusCode::METHOD_NOT_ALLOWED.into_response());
        } else if let Some(&(_, kind, text)) = ASSETS.iter().find(|it| it.0 == address.path) {
            return Ok(([("content-type", kind)], text).into_response());
        } else if !is_form && Address::has_secret(path, query) {
            let clean = if screens::exists(path) { address } else { to("/") };
            return Ok(Redirect::to(&clean.to_string()).into_response());
        }

        let token = address.get("token").filter(|_| !is_form);
        if let Some(person) = token.and_then(|token| self.door.holder(token)) {
            self.log.record(&person.name, peer, "signed_in", "")?;
            let cookie = [("set-cookie", self.door.sign_in(person, headers))];
            return Ok((cookie, Redirect::to("/")).into_response());
        } else if self.door.is_foreign(headers, is_form) {
            let why = "Another site sent you here. Go on only if you meant to open the console.";
            let mut page = Page::notice(403, "Open the audit console?", why);
            let next = if screens::exists(&address.path) { address } else { to("/") };
            page.actions([Link::button("Open the console", &next)]);
            return Ok(self.show(&page, None));
        }
        let Some(person) = self.door.visitor(headers).filter(|_| token.is_none()) else {
            let why = "Open the address that the console printed for you when it started. \
                       Each start makes new addresses, so an older one no longer works.";
            return Ok(self.show(&Page::notice(401, "You are not signed in", why), None));
        };

        self.tidy();
        Ok(match (is_form, address.path.as_str()) {
            (true, "/sign-out") => {
                // The session ends even if the log cannot be written.
                let cookie = [("set-cookie", self.door.sign_out(headers))];
                self.log.record(person, peer, "signed_out", "")?;
                (cookie, Redirect::to("/")).into_response()
            }
            (true, "/check") => self.check(person, peer, body).await?,
            (true, _) => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            (_, "/state") => {
                let tone = self.standing().map_or("checking", |it| it.tone);
                format!("{tone} {}", self.entries()).into_response()
            }
            (_, "/file") => match self.file(person, address.get("id").unwrap_or("")).await {
                Some(file) => {
                    self.log.record(person, peer, "downloaded", &file.origin)?;
                    send(file)
                }
                None => {
                    let why = "A file is kept for ten minutes, or until an erasure or another \
                               change to earlier entries. Go back, and ask for it again.";
                    self.show(&Page::notice(404, "This file is gone", why), Some(person))
                }
            },
            _ => self.page(person, peer, address).await?,
        })
    }

    async fn page(&self, person: &str, peer: SocketAddr, address: Address) -> io::Result<Response> {
        let key = (person.to_owned(), address.to_string());
        let job = match self.follower.jobs.find(&key) {
            Some(job) => job,
            None if self.follower.jobs.is_full() => {
                let waiting = ("waiting for other questions to be answered".into(), None);
                return Ok(self.show(&Page::working(&address, waiting), Some(person)));
            }
            None => {
                self.log.record(person, peer, "looked", &key.1)?;
                self.start(key.clone(), address.clone())
            }
        };
        let progress = job.progress.clone();
        Ok(match self.follower.jobs.take(&key, job, PATIENCE).await {
            Some(page) => self.show(&page, Some(person)),
            None => self.show(&Page::working(&address, progress.activity()), Some(person)),
        })
    }

    /// What was sent is too long for an address, so the browser is sent to where its answer waits.
    async fn check(&self, person: &str, peer: SocketAddr, form: Body) -> io::Result<Response> {
        let read = tokio::time::timeout(FORM_TIME, body::to_bytes(form, MAX_FORM_BYTES)).await;
        let refusal = match read {
            Ok(Ok(form)) if !self.follower.jobs.is_full() => {
                let waits_at = to("/checked").with("id", random_hex::<8>()).to_string();
                self.log.record(person, peer, "checked", "a reply, receipt or proof")?;
                // A reply may hold a key, and must be checked as it was sent.
                let text = form_urlencoded::parse(&form)
                    .find(|(name, it)| name == "text" && !it.trim().is_empty());
                let sent = to("/checked");
                let sent = text.map_or_else(|| sent.clone(), |(_, text)| sent.with("text", text));
                self.start((person.into(), waits_at.clone()), sent);
                return Ok(Redirect::to(&waits_at).into_response());
            }
            Ok(Ok(_)) => Page::notice(503, "The console is busy", "Go back, and try again soon."),
            _ => Page::notice(413, "That is too much to check here", "The limit is 32 MiB."),
        };
        Ok(self.show(&refusal, Some(person)))
    }

    /// The follower may be busy with a long check, so the ledger itself is asked about erasures.
    async fn file(&self, person: &str, id: &str) -> Option<Download> {
        let (file, follower) = (self.follower.jobs.file(person, id)?, self.follower.clone());
        let removals = tokio::task::spawn_blocking(move || screens::removals(&follower)).await;
        (removals.ok()? == file.removals).then_some(file)
    }

    fn start(&self, key: (String, String), address: Address) -> Job {
        let follower = self.follower.clone();
        self.follower.jobs.start(key, move |progress| {
            screens::make(&Visit { address: &address, follower: &follower, progress })
        })
    }

    fn standing(&self) -> Option<Standing> {
        if self.following.is_finished() {
            let why = "the console no longer follows the ledger; restart it";
            return Some(Standing::failed(&Failure::Unanswerable(why.into())));
        }
        self.follower.standing()
    }

    /// Gives 0 if it is not known, since the thread that answers all requests must not wait.
    fn entries(&self) -> u64 {
        let overview = self.follower.overview.try_lock();
        overview.and_then(|it| Some(it.as_ref()?.entries.all)).unwrap_or(0)
    }

    /// Only a person who is signed in sees anything of the ledger.
    fn show(&self, page: &Page, person: Option<&str>) -> Response {
        let (standing, entries) =
            person.map(|_| (self.standing(), self.entries())).unwrap_or_default();
        let Ok(html) = (Frame { page, person, standing, entries }).render() else {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        };
        let status = StatusCode::from_u16(page.status).unwrap_or_default();
        let again = (status == StatusCode::ACCEPTED).then_some([("refresh", "1")]);
        (status, again, Html(html)).into_response()
    }
}

fn send(Download { name, file, bytes, .. }: Download) -> Response {
    const CHUNK: u64 = 256 << 10;
    let chunks = (0..bytes.div_ceil(CHUNK)).map(move |at| {
        let mut chunk = vec![0; CHUNK.min(bytes - at * CHUNK) as usize];
        file.read_exact_at(&mut chunk, at * CHUNK).map(|()| chunk)
    });
    let headers = [
        ("content-type", "application/octet-stream".into()),
        ("content-length", bytes.to_string()),
        ("content-disposition", format!("attachment; filename=\"{name}\"")),
    ];
    (headers, Body::from_stream(stream::iter(chunks))).into_response()
}
