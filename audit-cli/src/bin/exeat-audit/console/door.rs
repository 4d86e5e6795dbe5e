//! Who may look, from where, and the record of what they looked at.

use std::{
    collections::VecDeque,
    env,
    fs::File,
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use axum::http::{HeaderMap, header, uri::Authority};
use exeat_audit::{Failure, Result, files::user_folder};
use exeat_ledger::{files, random_hex};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use crate::output::json_line;

/// A person's further sign-in ends their oldest session.
const MAX_SESSIONS: usize = 32;

pub struct Door {
    hosts: Vec<String>,
    scheme: &'static str,
    /// Browsers share cookies between ports, so two consoles on one computer need two names.
    cookie: String,
    people: Vec<Person>,
}

/// Only hashes of their secrets are kept, which are compared in constant time.
pub struct Person {
    pub name: String,
    token: blake3::Hash,
    /// The cookies of the browsers in which they are signed in, oldest first.
    sessions: Mutex<VecDeque<blake3::Hash>>,
}

pub struct VisitLog {
    pub path: PathBuf,
}

pub fn host_name(text: &str) -> Result<String, &'static str> {
    let host = url::Host::parse(text).map(|host| host.to_string());
    host.map_err(|_| "write only the name, such as audit.example.com")
}

impl Door {
    /// Also gives each person's name and address.
    pub fn new(
        bound: SocketAddr,
        host: Option<String>,
        has_tls: bool,
        names: &[String],
    ) -> (Self, Vec<(String, String)>) {
        let mut hosts = Vec::from_iter(host);
        if bound.ip().to_canonical().is_loopback() {
            let own =
                if bound.is_ipv4() { bound.ip().to_string() } else { format!("[{}]", bound.ip()) };
            hosts.extend([own, "localhost".into()]);
        }
        let (scheme, prefix) = if has_tls { ("https", "__Host-") } else { ("http", "") };
        let start = format!("{scheme}://{}:{}", hosts.first().map_or("", |it| it), bound.port());
        let login =
            || env::var("USER").ok().filter(|it| !it.is_empty()).unwrap_or("auditor".into());
        let names = if names.is_empty() { vec![login()] } else { names.to_vec() };
        let invite = |name: String| {
            let token = random_hex::<32>();
            let address = (name.clone(), format!("{start}/?token={token}"));
            let token = blake3::hash(token.as_bytes());
            (Person { name, token, sessions: Mutex::default() }, address)
        };
        let (people, addresses) = names.into_iter().map(invite).unzip();
        let cookie = format!("{prefix}exeat-audit-{}", bound.port());
        (Self { hosts, scheme, cookie, people }, addresses)
    }

    /// A site that points its own name at this computer still sends that name. The port may be a
    /// tunnel's.
    pub fn is_own_host(&self, headers: &HeaderMap) -> bool {
        let host = text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
        host.is_some_and(|host| self.hosts.iter().any(|own| own.eq_ignore_ascii_case(host.host())))
    }

    /// Says whether a page other than ours made the request. A form must show where it is from.
    pub fn is_foreign(&self, headers: &HeaderMap, is_form: bool) -> bool {
        let own = format!("{}://{}", self.scheme, text(headers, "host").unwrap_or_default());
        !matches!(text(headers, "sec-fetch-site"), None | Some("same-origin" | "none"))
            || text(headers, "origin").map_or(is_form, |origin| origin != own)
    }

    pub fn holder(&self, token: &str) -> Option<&Person> {
        let hash = blake3::hash(token.as_bytes());
        self.people.iter().find(|person| person.token == hash)
    }

    pub fn visitor(&self, headers: &HeaderMap) -> Option<&str> {
        let holder = |it| self.people.iter().find(|person| person.sessions.lock().contains(it));
        self.sessions_in(headers).iter().find_map(holder).map(|person| person.name.as_str())
    }

    /// Starts a session in place of the browser's last, and gives the header that sets its cookie.
    pub fn sign_in(&self, person: &Person, headers: &HeaderMap) -> String {
        self.sign_out(headers);
        let (secret, mut sessions) = (random_hex::<32>(), person.sessions.lock());
        if sessions.len() == MAX_SESSIONS {
            sessions.pop_front();
        }
        sessions.push_back(blake3::hash(secret.as_bytes()));
        self.set_cookie(&secret)
    }

    /// Ends the browser's session, and gives the header that removes its cookie.
    pub fn sign_out(&self, headers: &HeaderMap) -> String {
        let ended = self.sessions_in(headers);
        for person in &self.people {
            person.sessions.lock().retain(|session| !ended.contains(session));
        }
        self.set_cookie("") + "; Max-Age=0"
    }

    fn sessions_in(&self, headers: &HeaderMap) -> Vec<blake3::Hash> {
        let mut sessions = Vec::new();
        for line in headers.get_all(header::COOKIE) {
            let line = String::from_utf8_lossy(line.as_bytes());
            let cookies = line.split(';').filter_map(|it| it.trim().split_once('='));
            let own = cookies.filter(|(name, _)| *name == self.cookie);
            sessions.extend(own.map(|(_, secret)| blake3::hash(secret.as_bytes())));
        }
        sessions
    }

    fn set_cookie(&self, secret: &str) -> String {
        let secure = if self.scheme == "https" { "; Secure" } else { "" };
        format!("{}={secret}; Path=/; HttpOnly; SameSite=Strict{secure}", self.cookie)
    }
}

impl VisitLog {
    pub fn open(path: Option<PathBuf>) -> Result<Self> {
        let usual = || {
            let folder = user_folder("XDG_STATE_HOME", ".local/state").map_err(|cause| {
                Failure::Unanswerable(format!("name a file with --log, since {cause}"))
            })?;
            files::create_private_dir(&folder)?;
            Ok::<_, Failure>(folder.join("console.log"))
        };
        let log = Self { path: path.map_or_else(usual, Ok)? };
        log.file().map_err(|cause| Failure::unusable(&log.path, cause))?;
        Ok(log)
    }

    pub fn record(
        &self,
        person: &str,
        from: SocketAddr,
        action: &str,
        what: &str,
    ) -> io::Result<()> {
        let (time, from) = (Timestamp::now(), from.ip());
        let line =
            json!({ "time": time, "person": person, "from": from, "action": action, "what": what });
        self.file()?.write_all(json_line(&line).as_bytes())
    }

    /// It is opened for each line, so that it can be rotated.
    fn file(&self) -> io::Result<File> {
        File::options().append(true).create(true).mode(0o600).open(&self.path)
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
