//! `[server]`: where the gateway listens, and its limits on clients.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use exeat_base::rate::Rate;
use url::Url;

use super::{
    Problem, Template,
    proxies::{self, TrustedProxies},
    reader::{Field, Read, Table},
    setting::{Setting, settings},
    template::Scope,
    units,
};

/// This is about twice what an ordinary call's entry takes.
const LEDGER_BYTES_A_REQUEST: f64 = 2048.0;
const LEAST_LEDGER_BYTES_A_MINUTE: u64 = 8 << 20;

pub(super) const SETTINGS: &[Setting] = settings! {
    listen: Text, default "127.0.0.1:8750", "The address for MCP, at /mcp.";
    metrics: Text, default "127.0.0.1:8751", "The address for /metrics, /healthz and /readyz.";
    hosts: Texts, "Names allowed in Host, besides localhost and IP addresses.";
    origins: Texts, "The origins of the web pages that may call the gateway.";
    trusted_proxies: Texts,
        "The addresses or CIDR ranges of proxies whose X-Forwarded-For names the client.";
    public_url: Text, "Where clients reach the gateway. Needed for [oidc].";
    keys_socket: Text, "A Unix socket on which an application can only mint and revoke keys.";
    approval_lifetime: Time, default "15m",
        "How long a request for approval lasts, and then its decision. At most 7d.";
    approval_wait: Time,
        "How long a call waits for that decision before it is refused. By default it does not.";
    rate: Rate, default "100/s", "Requests for each key.";
    ledger_rate: Matching(r"/\s*(s|sec|second|m|min|minute|h|hour|d|day)\s*$"),
        "Ledger bytes for each key, such as 16MiB/min.";
    max_request_bytes: Size(2), default "1MiB", "The largest request. At most 2MiB.";
    max_connections: Count(1 << 20), default 4096, "Open connections, and so calls under way.";
    max_tenants: Count(500_000), default 100000, "Tenants in this gateway's ledger.";
    new_tenants: CallsADay, default "10000/day",
        "Tenants that one key may bring into the ledger in a UTC day.";
    client_timeout: Time, default "10s",
        "For a client to send its headers, or its body, or to take more of a reply.";
    // The default is above load balancers' one minute, so that they close a connection first.
    idle_timeout: Time, default "75s", "How long a connection is kept between requests.";
    tls: Table(TLS), "Serve MCP over HTTPS. The files are read again at each reload.";
    plain_http: Flag, default false,
        "Listen beyond loopback without tls, as behind a proxy that provides it.";
};
const TLS: &[Setting] = settings! {
    certificate: Required(&Text),
        "A PEM file: the gateway's certificate, then any intermediate ones.";
    key: Required(&Text), "A PEM file: its private key.";
};

pub struct Server {
    listen: Template,
    metrics: Template,
    /// The host names that are allowed, in lowercase and without a port.
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
    pub trusted_proxies: TrustedProxies,
    /// The scheme, host and port of `public_url`.
    pub public_origin: Option<String>,
    /// The path of `public_url`, without `/mcp` or a final slash.
    pub public_path: String,
    /// A second socket, on which an application can mint and revoke keys and do nothing else.
    pub keys_socket: Option<PathBuf>,
    pub approval_lifetime: Duration,
    pub approval_wait: Option<Duration>,
    pub rate: Rate,
    /// How many bytes each key may add to the ledger.
    pub ledger_rate: Rate,
    pub max_request_bytes: usize,
    pub max_connections: usize,
    pub max_tenants: usize,
    /// How many each key, and minting, may bring into the ledger in a UTC day.
    pub new_tenants: u64,
    /// How long a client has to send its headers, to send its body, and to take more of a reply.
    pub client_timeout: Duration,
    pub idle_timeout: Duration,
    pub tls: Option<TlsFiles>,
    /// Whether keys may come without TLS from beyond loopback, as they do behind a proxy.
    plain_http: bool,
}

pub struct TlsFiles {
    pub certificate: Template,
    pub key: Template,
}

impl Server {
    pub(super) fn read(table: &Table<'_>) -> Read<Self> {
        let table = table.only(SETTINGS)?;
        let address = |key| table.value(key, |field| Template::read(field, Scope::Server));
        let rate = table.value("rate", units::rate)?;
        let usual_bytes = (rate.per_second() * 60.0 * LEDGER_BYTES_A_REQUEST) as u64;
        let usual_bytes = Rate {
            count: usual_bytes.max(LEAST_LEDGER_BYTES_A_MINUTE),
            period: Duration::from_mins(1),
        };
        let public_url = table.optional("public_url", public_url)?;
        let path = public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
        let mut hosts = table.list("hosts", host)?;
        hosts.extend(public_url.as_ref().and_then(Url::host_str).map(String::from));
        Ok(Self {
            listen: address("listen")?,
            metrics: address("metrics")?,
            hosts,
            public_path: path.strip_suffix("/mcp").unwrap_or(path).into(),
            public_origin: public_url.as_ref().map(|url| url.origin().ascii_serialization()),
            keys_socket: table.optional("keys_socket", |field| field.text().map(PathBuf::from))?,
            approval_lifetime: table.value("approval_lifetime", units::up_to_a_week)?,
            approval_wait: table.optional("approval_wait", units::duration)?,
            origins: table.list("origins", origin)?,
            trusted_proxies: TrustedProxies(table.list("trusted_proxies", proxies::range)?),
            rate,
            ledger_rate: table.optional("ledger_rate", units::byte_rate)?.unwrap_or(usual_bytes),
            max_request_bytes: table.number("max_request_bytes")?,
            max_connections: table.number("max_connections")?,
            max_tenants: table.number("max_tenants")?,
            new_tenants: table.value("new_tenants", units::calls_a_day)?,
            client_timeout: table.value("client_timeout", units::duration)?,
            idle_timeout: table.value("idle_timeout", units::duration)?,
            tls: table.optional("tls", TlsFiles::read)?,
            plain_http: table.flag("plain_http")?,
        })
    }

    /// What OAuth calls the resource: the address of the MCP endpoint.
    pub fn resource(&self) -> Option<String> {
        self.public_origin.as_ref().map(|origin| format!("{origin}{}/mcp", self.public_path))
    }

    /// Where a browser reaches the gateway. Without `public_url`, only one on this machine can.
    pub fn public_url(&self, listening: SocketAddr) -> Option<PublicUrl> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let local = listening.ip().is_loopback().then(|| format!("{scheme}://{listening}"));
        let origin = self.public_origin.clone().or(local)?;
        Some(PublicUrl { origin, path: self.public_path.clone() })
    }

    pub(super) fn listen(&self) -> Result<SocketAddr, Problem> {
        let address = resolve(&self.listen)?;
        if address.ip().to_canonical().is_loopback() || self.tls.is_some() || self.plain_http {
            return Ok(address);
        }
        Err(self.listen.problem(
            "other machines can reach this address, and agents' keys would travel to it unencrypted",
            "add `tls` to [server], or `plain_http = true` if a proxy in front provides TLS",
        ))
    }

    pub(super) fn metrics(&self) -> Result<SocketAddr, Problem> {
        resolve(&self.metrics)
    }
}

/// The gateway's address as a browser sees it, with no final slash.
#[derive(Clone)]
pub struct PublicUrl {
    origin: String,
    path: String,
}

impl PublicUrl {
    pub fn origin(&self) -> &str {
        &self.origin
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The address of the page on which a person decides on a call.
    pub fn of_approval(&self, id: &str) -> String {
        format!("{self}/approvals/{id}")
    }
}

impl std::fmt::Display for PublicUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.origin, self.path)
    }
}

impl TlsFiles {
    fn read(field: Field<'_>) -> Read<Self> {
        let example = "tls = { certificate = \"cert.pem\", key = \"key.pem\" }";
        let table = field
            .table()
            .map_err(|problem| Problem { help: format!("write {example}"), ..problem })?;
        table.only(TLS)?;
        let path = |key, example| Template::read(table.required(key, example)?, Scope::Server);
        Ok(Self {
            certificate: path("certificate", "certificate = \"cert.pem\"")?,
            key: path("key", "key = \"key.pem\"")?,
        })
    }

    /// The paths of the certificate and the key. `home` is the data folder.
    pub fn paths(&self, home: &Path) -> Result<(PathBuf, PathBuf), Problem> {
        let path = |file: &Template| match file.fill(|_| None)? {
            // A key must not be quoted in the log, or recorded with the policy.
            text if text.contains("-----BEGIN") => Err(file.problem(
                "this takes a file's name, not what is in the file",
                "put the PEM text in a file",
            )),
            text => Ok(home.join(text)),
        };
        Ok((path(&self.certificate)?, path(&self.key)?))
    }
}

/// Whether nobody on the way can read or change what is sent there.
pub fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let is_loopback =
        host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback());
    url.scheme() == "https" || (url.scheme() == "http" && (host == "localhost" || is_loopback))
}

fn resolve(address: &Template) -> Result<SocketAddr, Problem> {
    let resolved = address.fill(|_| None)?.to_socket_addrs().ok().and_then(Iterator::min);
    resolved.ok_or_else(|| {
        address.problem("this is not an address and port", "for example, \"127.0.0.1:8750\"")
    })
}

fn host(field: Field<'_>) -> Read<String> {
    let host = bare_url(&format!("http://{}", field.text()?))
        .and_then(|url| url.host_str().map(String::from));
    host.ok_or_else(|| {
        field.problem("this is not a host name", "write it in full, like \"gateway.example.com\"")
    })
}

fn public_url(field: Field<'_>) -> Read<Url> {
    let url = Url::parse(field.text()?).ok();
    url.filter(|url| is_private(url) && url.query().is_none()).ok_or_else(|| {
        field.problem(
            "this is not an https address without a query",
            "write it like \"https://gateway.example.com\"",
        )
    })
}

fn origin(field: Field<'_>) -> Read<String> {
    let text = field.text()?.trim_end_matches('/').to_ascii_lowercase();
    // A browser leaves out the usual port.
    let as_sent = |url: Url| match url.origin() {
        origin if origin.is_tuple() => origin.ascii_serialization(),
        _ => text.clone(),
    };
    bare_url(&text).map(as_sent).ok_or_else(|| {
        field.problem("this is not an origin", "write it like \"https://app.example.com\"")
    })
}

/// An address that has a scheme, a host, perhaps a port, and nothing else.
fn bare_url(text: &str) -> Option<Url> {
    let (_, authority) = text.split_once("://")?;
    let is_bare = |byte: u8| byte.is_ascii_graphic() && !b"*@/\\?#".contains(&byte);
    Url::parse(text).ok().filter(|url| url.has_host() && authority.bytes().all(is_bare))
}
