//! Calls over HTTP, from the edge to a verified ledger, with nothing but Rust installed.

use exeat_base::{Deployment, deployment::POLICY_FILE};
use exeat_ledger::{Progress, Reader, Start, verify};
use exeat_policy::Grant;
use exeat_sources::wire::http_client;
use serde_json::{Value, json};

use crate::{
    admin::{Order, carry_out},
    serve,
};

/// Only a statement can give rows here: an agent's query would start this program as its child.
const POLICY: &str = r#"
    server = { listen = "127.0.0.1:0", metrics = "127.0.0.1:0" }
    sources.db = { kind = "sqlite", path = "app.db" }
    catalogues.all.tools = ["list", "query"]

    [tools.list]
    source = "db"
    effect = "read"
    description = "Lists the people."
    sql = "SELECT name, passport FROM people WHERE tenant = :tenant"
    fields = ["name"]

    [tools.query]
    source = "db"
    effect = "read"
    tables.people = { tenant = "tenant", columns = ["name"], subjects.customer = "id" }
"#;
const PEOPLE: &str = "
    CREATE TABLE people (id INTEGER, tenant TEXT, name TEXT, passport TEXT);
    INSERT INTO people VALUES (1, 'north', 'Ada', 'X1'), (2, 'south', 'Bo', 'X2')";

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_holds_only_what_the_policy_names_and_its_receipt_names_its_entry() {
    let folder = tempfile::tempdir().unwrap();
    let deployment = Deployment::at(&folder.path().join("home").join(POLICY_FILE)).unwrap();
    let deployment = Deployment { state: Some(folder.path().join("state")), ..deployment };
    super::init::create(&deployment, POLICY).unwrap();
    rusqlite::Connection::open(deployment.home.join("app.db"))
        .unwrap()
        .execute_batch(PEOPLE)
        .unwrap();
    let grant = json!({ "tenant": "north", "agent": "helper", "user": "u-17", "catalogue": "all" });
    let grant: Grant = serde_json::from_value(grant).unwrap();
    let minted = carry_out(&deployment, &Order::Mint(grant), Default::default()).await.unwrap();

    let gateway = serve::start(&deployment).await.unwrap();
    let (client, url) =
        (http_client(false).build().unwrap(), format!("http://{}/mcp", gateway.address));
    let ask = async |key: &str, tool: &str, arguments: Value| {
        let params = json!({ "name": tool, "arguments": arguments });
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let post = client.post(&url).bearer_auth(key).header("content-type", "application/json");
        let body = post.body(request.to_string()).send().await.unwrap().bytes().await.unwrap();
        serde_json::from_slice::<Value>(&body).unwrap()
    };
    let key = minted["key"].as_str().unwrap();
    let released = ask(key, "list", json!({})).await;
    let refused = ask(key, "query", json!({ "sql": "SELECT passport FROM people" })).await;
    let stranger = ask("no key", "list", json!({})).await;
    gateway.stop().await.unwrap();

    assert_eq!(
        released["result"]["structuredContent"],
        json!({ "columns": ["name"], "rows": [["Ada"]] })
    );
    assert_eq!(refused["result"]["_meta"]["exeat/reason"], "sql_column");
    assert_eq!(stranger["error"]["data"], json!({ "exeat/reason": "unauthenticated" }));

    let (store, keys) = (deployment.store(), [deployment.volume().unwrap().key]);
    verify(&store, &keys, &[], &Progress::default()).unwrap();
    let (mut reader, mut entries) =
        (Reader::open(&store, &keys, Start::First).unwrap(), Vec::new());
    while let Some(batch) = reader.next_batch().unwrap() {
        entries.extend(
            batch.records().map(|it| serde_json::from_slice::<Value>(it.entry.unwrap()).unwrap()),
        );
    }
    let entry_of = |reply: &Value| {
        let seq = &reply["result"]["_meta"]["exeat/receipt"]["seq"];
        let entry = entries.iter().find(|entry| entry["seq"] == *seq).unwrap();
        json!([entry["tenant"], entry["outcome"], entry["fields"]])
    };
    assert_eq!(entry_of(&released), json!(["north", "released", ["name"]]));
    assert_eq!(entry_of(&refused), json!(["north", "refused", []]));
}
