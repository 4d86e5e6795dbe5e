//! An entry as an event of the Open Cybersecurity Schema Framework.

use std::net::SocketAddr;

use exeat_audit::{Failure, Members, Result, Row};
use exeat_ledger::Kind;
use serde::Serialize;
use serde_json::{Map, Value, json};

pub const START: &str = r#"{"metadata":{"product":{"name":"Exeat""#;
const VERSION: &str = "1.3.0";

/// This names a class or an activity by its number and its name.
type Named<'a> = (u64, &'a str);

const BASE_EVENT: Named = (0, "Base Event");
const ENTITY_MANAGEMENT: Named = (3004, "Entity Management");
const APPLICATION_LIFECYCLE: Named = (6002, "Application Lifecycle");
const API_ACTIVITY: Named = (6003, "API Activity");
const CREATE: Named = (1, "Create");
const READ: Named = (2, "Read");
const UPDATE: Named = (3, "Update");
const DELETE: Named = (4, "Delete");
const OTHER: u64 = 99;

#[derive(Serialize)]
pub struct Event {
    #[serde(flatten)]
    mapped: Map<String, Value>,
    unmapped: Members,
}

pub fn event(row: Row) -> Result<Event> {
    let untimed = || Failure::Unanswerable(format!("entry {} has no readable time", row.seq));
    let time = row.time.or(row.opened).ok_or_else(untimed)?.as_millisecond();
    let (class, activity, particulars) = classify(&row);
    let (status, severity) = match row.text("kind") {
        _ if is_failure(&row) => ((2, "Failure"), (2, "Low")),
        Some("intent") => ((OTHER, "Started"), (1, "Informational")),
        _ => ((1, "Success"), (1, "Informational")),
    };
    let intent = row.number("intent").or(row.is("intent").then_some(row.seq));
    let source = row.source().or(row.text("origin"));
    let common = json!({
        "metadata": {
            "product": product(),
            "version": VERSION,
            "uid": row.hash,
            "sequence": row.seq,
            "event_code": row.text("kind"),
            "tenant_uid": row.text("tenant"),
            "correlation_uid": intent.map(|seq| source.map_or(seq.to_string(), |it| format!("{it}:{seq}"))),
            "log_name": source,
        },
        "time": time,
        "category_uid": class.0 / 1000,
        "class_uid": class.0,
        "class_name": class.1,
        "activity_id": activity.0,
        "activity_name": activity.1,
        "type_uid": class.0 * 100 + activity.0,
        "severity_id": severity.0,
        "severity": severity.1,
        "status_id": status.0,
        "status": status.1,
        "status_code": row.text("outcome"),
        "status_detail": row.text("reason"),
    });
    let mut mapped = Map::with_capacity(24);
    for mut part in [common, particulars] {
        keep_present(&mut part);
        part.as_object_mut().into_iter().for_each(|part| mapped.append(part));
    }
    Ok(Event { mapped, unmapped: row.keys })
}

pub fn is_failure(row: &Row) -> bool {
    matches!(row.text("outcome"), Some("refused" | "failed")) || row.is("turned_away")
}

fn classify(row: &Row) -> (Named<'_>, Named<'_>, Value) {
    let kind = row.text("kind").unwrap_or("pruned");
    let lifecycle = |activity| (APPLICATION_LIFECYCLE, activity, json!({ "app": product() }));
    let managed = |activity, name: &str, uid: Option<&str>| {
        let entity = json!({ "name": name, "type": name, "uid": uid });
        (ENTITY_MANAGEMENT, activity, json!({ "entity": entity }))
    };
    match Kind::parse(kind) {
        Some(Kind::Call | Kind::Intent | Kind::TurnedAway) => {
            let activity = match row.text_in("data", "effect") {
                Some("append") => CREATE,
                Some("write" | "irreversible") => UPDATE,
                Some("read") => READ,
                // Every other effect has an intent first.
                None if row.released_data() && row.number("intent").is_none() => READ,
                _ => (OTHER, kind),
            };
            (API_ACTIVITY, activity, request(row))
        }
        Some(Kind::Listing) => (API_ACTIVITY, READ, request(row)),
        Some(Kind::Start) => lifecycle((3, "Start")),
        Some(Kind::Stop) => lifecycle((4, "Stop")),
        Some(Kind::Heartbeat | Kind::Recovered) => lifecycle((OTHER, kind)),
        Some(Kind::KeyMinted) => managed(CREATE, "agent key", row.text("key_id")),
        Some(Kind::KeyRevoked) => managed(DELETE, "agent key", row.text("key_id")),
        Some(Kind::Connected) => managed(CREATE, "connection", row.text_in("data", "source")),
        Some(Kind::Disconnected) => managed(DELETE, "connection", row.text_in("data", "source")),
        Some(Kind::UserStopped | Kind::UserResumed) => managed((OTHER, kind), "user", None),
        Some(Kind::PolicyLoaded) => managed(UPDATE, "policy", row.text("policy")),
        Some(Kind::KeyRotated) => managed(UPDATE, "signing key", row.text_in("data", "key")),
        Some(Kind::Approval) => {
            let decision = row.text_in("data", "decision").unwrap_or(kind);
            managed((OTHER, decision), "approval", row.text_in("data", "id"))
        }
        Some(Kind::Restatement) => managed(CREATE, "restatement", None),
        Some(Kind::Erasure) => managed(DELETE, "ledger details", None),
        Some(Kind::Pruning) => managed(DELETE, "ledger entries", None),
        Some(Kind::Hold) => managed(UPDATE, "hold", None),
        Some(Kind::Roster) => managed(UPDATE, "fleet", None),
        Some(Kind::ErasureOrder) => managed(UPDATE, "erasure order", row.text_in("data", "order")),
        Some(Kind::Mark) => managed(CREATE, "mark", None),
        Some(Kind::Segment) => managed(CREATE, "ledger segment", None),
        Some(Kind::Counts) => managed(CREATE, "daily counts", None),
        Some(Kind::Archived) => managed(UPDATE, "ledger segment", None),
        Some(Kind::Succession) => managed(CREATE, "ledger", None),
        None => (BASE_EVENT, (OTHER, kind), Value::Null),
    }
}

/// The class demands an actor and an endpoint, even where the entry knows none.
fn request(row: &Row) -> Value {
    let address = row.text_in("context", "address").unwrap_or_default();
    // An address that a proxy has passed on has no port.
    let endpoint = match (address.parse::<SocketAddr>(), address.parse::<std::net::IpAddr>()) {
        (Ok(address), _) => json!({ "ip": address.ip().to_canonical(), "port": address.port() }),
        (_, Ok(ip)) => json!({ "ip": ip }),
        _ => json!({ "name": "unknown" }),
    };
    let tables = row.data("tables").and_then(Value::as_array).into_iter().flatten();
    let tables = tables.map(|name| json!({ "type": "table", "name": name }));
    let subjects = row.list("subjects").map(|uid| json!({ "type": "subject", "uid": uid }));
    let resources: Vec<_> = tables.chain(subjects).collect();
    let counts = row.turned_away().map(|(.., number)| number);
    json!({
        "api": { "operation": row.text("tool").unwrap_or(if row.text("kind") == Some("listing") { "tools/list" } else { "unknown" }) },
        "actor": {
            "app_name": row.text("agent").unwrap_or("unknown"),
            "user": { "name": row.text("user") },
            "session": { "credential_uid": row.text("key_id") },
        },
        "src_endpoint": endpoint,
        "resources": (!resources.is_empty()).then_some(resources),
        "count": counts.reduce(u64::saturating_add),
    })
}

fn product() -> Value {
    json!({ "name": "Exeat", "vendor_name": "Exeat" })
}

/// Drops what is null and the objects that this leaves empty, and says whether anything is left.
fn keep_present(value: &mut Value) -> bool {
    let Value::Object(object) = value else { return !value.is_null() };
    object.retain(|_, value| keep_present(value));
    !object.is_empty()
}
