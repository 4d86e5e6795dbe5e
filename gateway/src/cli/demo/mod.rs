//! `exeat demo`: the real gateway, between rmcp's client and a made-up source.

mod audit;
mod rental;

use std::path::Path;

use exeat_ledger::Anchor;
use rmcp::{
    RoleClient, ServiceExt,
    model::{CallToolRequestParams, object},
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Value, json};

use super::say;
use crate::{
    admin::{Order, carry_out},
    deployment::{Deployment, POLICY_FILE},
    error::{Error, Result, root_cause},
    identity::Grant,
    serve, wire,
};

struct Agent {
    tenant: &'static str,
    client: RunningService<RoleClient, ()>,
}

pub(super) async fn run(keep: Option<&Path>) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(Error::cannot("make a temporary folder"))?;
    let home = keep.map_or_else(|| scratch.path().join("deployment"), Path::to_path_buf);
    if home.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        return Err(
            Error::new(format!("{} is not empty", home.display())).help("name a new folder")
        );
    }
    let deployment = Deployment {
        state: Some(scratch.path().into()),
        ..Deployment::at(&home.join(POLICY_FILE))?
    };
    let source = rental::start().await.map_err(Error::cannot("start the made-up source"))?;
    deployment.create(&include_str!("policy.toml").replace("SOURCE_URL", &source))?;
    let (north, south) = (
        mint(&deployment, "northcar", "clerk-7").await?,
        mint(&deployment, "southdrive", "clerk-9").await?,
    );

    let gateway = serve::start(&deployment).await?;
    let url = format!("http://{}/mcp", gateway.address);
    let receipts = tour(
        Agent::connect("northcar", &url, north).await?,
        Agent::connect("southdrive", &url, south).await?,
    )
    .await;
    gateway.stop().await?;
    audit::show(&deployment, &receipts?, &scratch.path().join("copy"))?;
    say(&match keep {
        Some(folder) => format!(
            "\nThe deployment is in {}. There, try `exeat-audit verify` and `exeat-audit query`.",
            folder.display()
        ),
        None => {
            "\nRun `exeat demo --keep DIR` to keep this ledger and try `exeat-audit` on it.".into()
        }
    })
}

async fn tour(north: Agent, south: Agent) -> Result<Vec<Anchor>> {
    say("Two car rental companies, northcar and southdrive, share one made-up MCP server.")?;
    say("Each has an agent, which reaches that server only through Exeat.")?;
    let mut receipts = Vec::new();

    say(
        "\n1. A release. The same call gives each company its own bookings, and only the fields that the policy names.",
    )?;
    receipts.push(south.call("list_bookings", json!({})).await?);

    say(
        "\n2. A passport stays in. The policy names `extra.branch`, and nothing else in that JSON bag.",
    )?;
    say(&format!(
        "   the source holds  {}",
        rental::bookings("northcar").first().unwrap_or(&Value::Null)
    ))?;
    receipts.push(north.call("get_booking", json!({ "id": 101 })).await?);

    say(&format!(
        "\n3. A cap. northcar has {} bookings; the result is cut to `max_items`, and says so.",
        rental::bookings("northcar").len()
    ))?;
    receipts.push(north.call("list_bookings", json!({})).await?);

    say("\n4. A refusal. The gateway sets the company, so an agent cannot ask for another's.")?;
    receipts.push(north.call("get_booking", json!({ "id": 201, "company": "southdrive" })).await?);
    Ok(receipts)
}

async fn mint(deployment: &Deployment, tenant: &str, user: &str) -> Result<String> {
    let grant = Grant {
        tenant: Some(tenant.into()),
        agent: "desk-assistant".into(),
        user: user.into(),
        catalogue: "front_desk".into(),
        ..Grant::default()
    };
    Ok(carry_out(deployment, &Order::Mint(grant)).await?.key.unwrap_or_default())
}

impl Agent {
    async fn connect(tenant: &'static str, url: &str, key: String) -> Result<Self> {
        let http = wire::http_client(false)
            .build()
            .map_err(|error| Error::cannot("make a client")(root_cause(error)))?;
        let transport = StreamableHttpClientTransport::with_client(
            http,
            StreamableHttpClientTransportConfig::with_uri(url).auth_header(key),
        );
        Ok(Self {
            tenant,
            client: ().serve(transport).await.map_err(Error::cannot("connect to the gateway"))?,
        })
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Result<Anchor> {
        say(&format!("   {:<17} {tool} {arguments}", format!("{} calls", self.tenant)))?;
        let request = CallToolRequestParams::new(tool).with_arguments(object(arguments));
        let result =
            json!(self.client.call_tool(request).await.map_err(Error::cannot("call the gateway"))?);
        let at = |pointer| result.pointer(pointer).unwrap_or(&Value::Null);
        let reason = at("/_meta/exeat~1reason")
            .as_str()
            .map(|reason| format!("{reason}: "))
            .unwrap_or_default();
        say(&format!(
            "   and gets          {reason}{}",
            at("/content/0/text").as_str().unwrap_or_default()
        ))?;
        say(&format!("   with a receipt    for entry {}", at("/_meta/exeat~1receipt/seq")))?;
        Anchor::from_receipt(at("/_meta/exeat~1receipt"))
            .map_err(Error::cannot("use the reply's receipt"))
    }
}
