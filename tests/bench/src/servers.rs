//! The source, and the bare hop that the gateway is measured against.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    Router,
    body::Bytes,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::{get, post},
    serve::ListenerExt,
};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::Result;

pub fn tool_name(number: usize) -> String {
    format!("list_bookings_{number}")
}

/// An MCP server's answers. Every call gets the same rows, as data and as a text copy.
struct Answers {
    rows: Bytes,
    initialized: String,
    discovered: String,
    listed: String,
    called: String,
    /// With this, the rows' customers are new each time.
    calls: Option<AtomicU64>,
}

impl Answers {
    fn new(rows: u64, tools: usize, strangers: bool) -> Self {
        let row = |n: u64| {
            let customer = if strangers { json!(format!("CALL-{n}")) } else { json!(40 + n) };
            json!({
                "id": 1000 + n, "customer_id": customer, "status": "confirmed", "from": "2026-03-01", "total": 129.5,
                "phone": "555-0100", "extra": { "branch": "Harbour", "passport": "X0000000" },
            })
        };
        let data = json!({ "bookings": (0..rows).map(row).collect::<Value>(), "next_page": 2 });
        let properties = json!({ "tenant_id": { "type": "string" }, "status": { "type": "string" }, "page": { "type": "integer" } });
        let tool = |n| json!({ "name": tool_name(n), "inputSchema": { "type": "object", "properties": properties } });
        let [initialized, discovered, listed, called] = [
            json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "serverInfo": { "name": "source", "version": "1" } }),
            json!({ "supportedVersions": ["2026-07-28"], "capabilities": { "tools": {} } }),
            json!({ "tools": (0..tools).map(tool).collect::<Value>(), "resultType": "complete" }),
            json!({ "content": [{ "type": "text", "text": data.to_string() }], "structuredContent": data, "resultType": "complete" }),
        ]
        .map(|result| result.to_string());
        let (rows, calls) = (data.to_string().into(), strangers.then(AtomicU64::default));
        Self { rows, initialized, discovered, listed, called, calls }
    }

    /// A notification has no answer.
    fn to(&self, request: &[u8]) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct Request<'a> {
            id: u64,
            method: &'a str,
        }

        let Request { id, method } = serde_json::from_slice(request).ok()?;
        let result = match method {
            "initialize" => &self.initialized,
            "server/discover" => &self.discovered,
            "tools/list" => &self.listed,
            _ => &self.called,
        };
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
        Some(match &self.calls {
            Some(calls) => reply.replace("CALL", &calls.fetch_add(1, Relaxed).to_string()),
            None => reply,
        })
    }
}

/// An MCP server over HTTP, which is also a web service with the same rows.
pub fn source(rows: u64, tools: usize, strangers: bool) -> Result<()> {
    let answers = &*Box::leak(Box::new(Answers::new(rows, tools, strangers)));
    let mcp = async move |body: Bytes| match answers.to(&body) {
        Some(reply) => as_json(reply.into()).into_response(),
        None => StatusCode::ACCEPTED.into_response(),
    };
    let bookings = async move || as_json(answers.rows.clone());
    serve(Router::new().route("/mcp", post(mcp)).route("/bookings", get(bookings)))
}

/// The same MCP server over stdio.
pub fn child(rows: u64) -> Result<()> {
    let answers = Answers::new(rows, 1, false);
    for line in io::stdin().lines() {
        if let Some(reply) = answers.to(line?.as_bytes()) {
            io::stdout().write_all((reply + "\n").as_bytes())?;
        }
    }
    Ok(())
}

/// Parses the request and the response, and passes each on as it came.
pub fn hop(source: &str) -> Result<()> {
    let url: reqwest::Url = format!("http://{source}/mcp").parse()?;
    let client =
        reqwest::Client::builder().no_proxy().tcp_nodelay(true).tls_certs_only([]).build()?;
    let forward = async move |request: Bytes| -> Result<Bytes> {
        serde_json::from_slice::<Value>(&request)?;
        let response = client
            .post(url)
            .header(header::CONTENT_TYPE, "application/json")
            .body(request)
            .send()
            .await?
            .bytes()
            .await?;
        serde_json::from_slice::<Value>(&response)?;
        Ok(response)
    };
    serve(Router::new().route(
        "/mcp",
        post(async move |request| as_json(forward(request).await.unwrap_or_default())),
    ))
}

fn as_json(body: Bytes) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"))], body)
}

#[tokio::main]
async fn serve(router: Router) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let listener = socket.listen(4096)?;
    eprintln!("mcp=http://{}/mcp", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|connection| drop(connection.set_nodelay(true))), router)
        .await?)
}
