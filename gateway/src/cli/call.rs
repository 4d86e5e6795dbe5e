//! `exeat call`: one request to the running gateway.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
};

use axum::http::{HeaderMap, HeaderValue};
use exeat_base::{Deployment, Error, Result};
use exeat_policy::Policy;
use exeat_sources::wire;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{client::Client, note, say};
use crate::identity::{TENANT_HEADER, USER_HEADER};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Without one, the key's tools are listed
    tool: Option<String>,
    /// NAME=VALUE pairs, or one JSON object
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<String>,
    /// The agent's key
    #[arg(long, env = "EXEAT_KEY", hide_env_values = true)]
    key: String,
    /// The gateway's MCP address [default: the policy's `listen`]
    #[arg(long)]
    url: Option<String>,
    /// Trust the certificate or authority in this PEM file [default: the policy's certificate, or with --url the system's authorities]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Send the key unencrypted to an http --url on another machine
    #[arg(long)]
    plain_http: bool,
    /// Whom to act for, with a key that was minted with --acts-for
    #[arg(long)]
    user: Option<String>,
    /// Which tenant to act for, with a key that was minted with --acts-for tenants
    #[arg(long)]
    tenant: Option<String>,
    /// Why, for the ledger
    #[arg(long)]
    purpose: Option<String>,
    /// Print the whole reply, which `exeat-audit verify --receipt` takes
    #[arg(long)]
    json: bool,
}

/// Exits 1 if the call was not released.
pub(super) async fn run(deployment: &Deployment, arguments: Arguments) -> Result<ExitCode> {
    let client = client(deployment, &arguments)?;
    let mut meta = wire::modern_meta("exeat call");
    meta.insert("exeat/context".into(), json!({ "purpose": arguments.purpose }));
    let meta = meta.into();
    let reply = match &arguments.tool {
        Some(tool) => {
            let object = object(&client, &meta, tool, &arguments.arguments).await?;
            client.ask(Some((tool, &object)), &meta).await?
        }
        None => client.ask(None, &meta).await?,
    };
    let error = reply.error.get("message").and_then(Value::as_str).map(String::from);
    let lines: Vec<_> = reply.texts().chain(reply.tools().map(signature)).chain(error).collect();
    let reason = reply.reason();
    if arguments.json {
        say(&reply.json)?;
    } else if reason.is_none() {
        say(&lines.join("\n"))?;
    }
    reason.iter().for_each(|reason| note(&format!("{reason}: {}", lines.join("\n"))));
    let entry = reply.meta("exeat/receipt").and_then(|receipt| receipt.get("seq"));
    entry.iter().for_each(|seq| note(&format!("Recorded as entry {seq}.")));
    Ok(if reason.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn client(deployment: &Deployment, arguments: &Arguments) -> Result<Client> {
    let (url, certificate) = match &arguments.url {
        Some(url) => (url.clone(), None),
        None => own_gateway(deployment)?,
    };
    let mut headers = HeaderMap::new();
    for (header, name) in [(USER_HEADER, &arguments.user), (TENANT_HEADER, &arguments.tenant)] {
        let Some(name) = name else { continue };
        let name = HeaderValue::from_bytes(name.as_bytes())
            .map_err(|_| Error::new(format!("{name:?} has a control character in it")))?;
        headers.insert(header, name);
    }
    let ca_file = arguments.ca_file.as_deref().or(certificate.as_deref());
    // The policy has agreed to its own address already.
    let allows_plain_http = arguments.plain_http || arguments.url.is_none();
    Client::new(&url, arguments.key.trim(), headers, ca_file, allows_plain_http)
}

/// Writes the arguments as one JSON object. In `page=2`, the tool's schema decides whether 2 is a
/// number or text.
async fn object(client: &Client, meta: &Value, tool: &str, arguments: &[String]) -> Result<String> {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text);
    match arguments {
        [] => return Ok("{}".into()),
        [object] if object.trim_start().starts_with('{') => {
            is_json(object).map_err(Error::cannot("read the arguments as JSON"))?;
            return Ok(object.clone());
        }
        _ => {}
    }
    let list = client.ask(None, meta).await?;
    let listed = list.tools().find(|listed| listed.get("name").is_some_and(|name| name == tool));
    let schema = listed.and_then(|listed| listed.get("inputSchema"));
    let member = |argument: &String| {
        let (name, value) = argument.split_once('=').ok_or_else(|| {
            Error::new(format!("{argument:?} is not NAME=VALUE")).help("or give one JSON object")
        })?;
        let takes_text = schema.and_then(|root| {
            Some(exeat_base::schema::takes_text(root.get("properties")?.get(name)?, root))
        });
        let is_text = takes_text == Some(true) || is_json(value).is_err();
        let value = if is_text { json!(value).to_string() } else { value.into() };
        Ok(format!("{}:{value}", json!(name)))
    };
    Ok(format!("{{{}}}", arguments.iter().map(member).collect::<Result<Vec<_>>>()?.join(",")))
}

/// The address of the policy's own gateway, and its certificate's file if it has one.
fn own_gateway(deployment: &Deployment) -> Result<(String, Option<PathBuf>)> {
    let policy = Policy::load(deployment)?;
    let (address, _) = policy.addresses()?;
    if address.port() == 0 {
        return Err(Error::new("the policy leaves the gateway's port to the system")
            .help("give the address in the gateway's log with --url"));
    }
    let address = if address.ip().is_unspecified() {
        SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()))
    } else {
        address
    };
    let Some(files) = &policy.server.tls else {
        return Ok((format!("http://{address}/mcp"), None));
    };
    let (certificate, _) =
        files.paths(&deployment.home).map_err(|problem| policy.report(problem.into()))?;
    Ok((format!("https://{address}/mcp"), Some(certificate)))
}

/// Writes a tool as `name(argument, …)`, with the first line of its description.
fn signature(tool: &Value) -> String {
    let text = |key| tool.get(key).and_then(Value::as_str).unwrap_or_default();
    let arguments =
        tool.pointer("/inputSchema/properties").and_then(Value::as_object).into_iter().flatten();
    let arguments: Vec<_> = arguments.map(|(name, _)| name.as_str()).collect();
    let summary = text("description").trim().lines().next().unwrap_or_default();
    format!("{}({})  {summary}", text("name"), arguments.join(", ")).trim_end().into()
}
