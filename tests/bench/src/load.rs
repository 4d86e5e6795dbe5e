//! A closed loop on each connection, over bare sockets, to leave the cores to what is measured.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use memchr::memmem::find;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};
use tokio_rustls::TlsConnector;

use crate::Result;

pub struct Target {
    address: String,
    /// Sent in turn.
    requests: Vec<String>,
    sent: AtomicUsize,
    /// Every reply must hold this, or the run fails.
    proof: String,
    reply_bytes: AtomicUsize,
    tls: OnceLock<TlsConnector>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Measured {
    pub per_second: f64,
    /// Of one reply.
    pub bytes: usize,
    pub median: Duration,
    p99: Duration,
    worst: Duration,
}

impl Target {
    /// `calls` gives each one's key and tool.
    pub fn new(
        address: &str,
        calls: impl IntoIterator<Item = (String, String)>,
        proof: &str,
    ) -> Arc<Self> {
        let arguments = json!({ "status": "confirmed", "page": 1 });
        let params = |(key, tool)| (key, json!({ "name": tool, "arguments": arguments }));
        Self::with_params(address, calls.into_iter().map(params), proof)
    }

    /// `calls` gives each one's key and its `params`.
    pub fn with_params(
        address: &str,
        calls: impl IntoIterator<Item = (String, Value)>,
        proof: &str,
    ) -> Arc<Self> {
        let request = |(key, params)| {
            let body =
                json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
                    .to_string();
            format!(
                "POST /mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-11-25\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let (requests, (sent, reply_bytes, tls)) =
            (calls.into_iter().map(request).collect(), Default::default());
        Arc::new(Self {
            address: address.into(),
            requests,
            sent,
            proof: proof.into(),
            reply_bytes,
            tls,
        })
    }

    /// Speaks TLS from now on, to a `localhost` for which this authority vouches.
    pub fn trust(&self, pem: &str) -> Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem.as_bytes())?)?;
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        self.tls.get_or_init(|| Arc::new(config).into());
        Ok(())
    }

    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        Ok(match self.tls.get() {
            Some(tls) => Box::new(tls.connect("localhost".try_into()?, stream).await?),
            None => Box::new(stream),
        })
    }

    /// Over all runs.
    pub fn replies(&self) -> usize {
        self.sent.load(Relaxed)
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self: &Arc<Self>, connections: usize, time: Duration) -> Result<Measured> {
        let mut streams = Vec::new();
        for _ in 0..connections {
            streams.push(self.connect().await?);
        }
        let started = Instant::now();
        let callers: JoinSet<_> = streams
            .into_iter()
            .map(|stream| call_until(started + time, stream, self.clone()))
            .collect();
        let mut latencies =
            callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let (calls, elapsed) = (latencies.len(), started.elapsed());
        latencies.sort_unstable();
        let percentile =
            |percent: usize| latencies.get(calls * percent / 100).copied().unwrap_or_default();
        Ok(Measured {
            bytes: self.reply_bytes.load(Relaxed),
            per_second: calls as f64 / elapsed.as_secs_f64(),
            median: percentile(50),
            p99: percentile(99),
            worst: latencies.last().copied().unwrap_or_default(),
        })
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99, worst] =
            [self.median, self.p99, self.worst].map(|time| time.as_secs_f64() * 1000.0);
        write!(f, "{:.0} | {median:.2} ms | {p99:.2} ms | {worst:.1} ms", self.per_second)
    }
}

async fn call_until(
    end: Instant,
    mut stream: Box<dyn Stream>,
    target: Arc<Target>,
) -> Result<Vec<Duration>> {
    let (mut latencies, mut response) = (Vec::new(), Vec::with_capacity(16 << 10));
    while Instant::now() < end {
        let turn = target.sent.fetch_add(1, Relaxed) % target.requests.len();
        let (request, sent) = (target.requests.get(turn).ok_or("no request")?, Instant::now());
        stream.write_all(request.as_bytes()).await?;
        response.clear();
        while whole_length(&response).is_none_or(|length| response.len() < length) {
            if stream.read_buf(&mut response).await? == 0 {
                return Err("the connection closed".into());
            }
        }
        latencies.push(sent.elapsed());
        target.reply_bytes.store(response.len(), Relaxed);
        if find(&response, target.proof.as_bytes()).is_none() {
            return Err(format!("a call failed: {}", String::from_utf8_lossy(&response)).into());
        }
    }
    Ok(latencies)
}

fn whole_length(response: &[u8]) -> Option<usize> {
    let head = str::from_utf8(response.get(..find(response, b"\r\n\r\n")? + 4)?).ok()?;
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    match headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length")) {
        Some((_, length)) => Some(head.len() + length.parse::<usize>().ok()?),
        // It comes in chunks, and JSON holds nothing like the last.
        None => response.ends_with(b"\r\n0\r\n\r\n").then_some(response.len()),
    }
}
