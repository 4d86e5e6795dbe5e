//! The gauges. Each part of the gateway has a function here that reads how it stands.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use exeat_approvals::Waiting;
use exeat_base::{Deployment, days::day_of};
use exeat_fleet::Fleet;
use exeat_ledger::Ledger;
use exeat_policy::StoredKey;
use exeat_sources::Health;
use jiff::{SignedDuration, Timestamp};
use tokio::{runtime::Handle, time::timeout};

use crate::{
    archive::Lag,
    gateway::{Gateway, Shared},
    metrics::Snapshot,
};

/// Of the keys that expire this soon, the first so many get a series.
const EXPIRY_HORIZON: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_KEYS: usize = 100;
/// A key that was minted for no longer than this is meant to run out.
const SESSION: SignedDuration = SignedDuration::from_hours(24);
/// The budgets that are nearest to spent get a series.
const MAX_BUDGETS: usize = 2000;
/// How long a reading waits for a fleet's database, before it goes without the calls that wait.
const DATABASE_PATIENCE: Duration = Duration::from_secs(1);

/// Reads every series. This may take a while, so call it where blocking is allowed.
pub(crate) fn snapshot(deployment: &Deployment, gateway: &Gateway) -> Snapshot {
    let mut snapshot = gateway.shared.metrics.counts();
    let Shared { ledger, metrics, fleet, archive_lag, .. } = &*gateway.shared;
    let sealed = ledger.checkpoint().size();
    program(&mut snapshot, gateway);
    writer(&mut snapshot, deployment, ledger, sealed);
    budgets(&mut snapshot, gateway);
    gateway.shared.reach.add_to(&mut snapshot, &metrics.calls);
    approvals(&mut snapshot, gateway);
    fleet.iter().for_each(|it| self::fleet(&mut snapshot, &it.fleet));
    keys(&mut snapshot, gateway);
    metrics.witnesses.add_gauges_to(&mut snapshot, sealed);
    archive_lag.get().into_iter().for_each(|lag| archive(&mut snapshot, lag, sealed));
    snapshot
}

fn program(snapshot: &mut Snapshot, gateway: &Gateway) {
    let about = ("exeat_build_info", "Always 1, with the gateway's version.");
    snapshot.add_gauges(about, ["version"], [([env!("CARGO_PKG_VERSION")], 1.0)]);
    let about = ("exeat_start_timestamp_seconds", "When the gateway started.");
    snapshot.add_gauge(about, gateway.shared.metrics.started.as_second() as f64);
    let about = ("exeat_log_lines_dropped_total", "Log lines that stderr did not take.");
    snapshot.add_counters(about, [], [([], crate::log_queue::dropped_lines())]);
    let about = ("exeat_source_up", "0 while a source, or a recent tenant's child of it, is down.");
    let whether =
        |state| gateway.sources.health().map(move |(name, it)| ([name], (it == state).into()));
    snapshot.add_gauges(about, ["source"], whether(Health::Up));
    let about = ("exeat_source_unauthorized", "1 while a source refuses the gateway's credential.");
    snapshot.add_gauges(about, ["source"], whether(Health::Unauthorized));
    let about =
        ("exeat_observation_end_timestamp_seconds", "When a source's observation ends, or 0.");
    let ends = gateway.policy.sources.values().map(|source| {
        ([source.name.as_str()], source.observation.map_or(0.0, |it| it.end.as_second() as f64))
    });
    snapshot.add_gauges(about, ["source"], ends);
    if let Some(certificate) = &gateway.certificate {
        let name = "exeat_tls_certificate_expiry_timestamp_seconds";
        let expires = certificate.expires.as_second() as f64;
        snapshot.add_gauge((name, "When the certificate in use expires."), expires);
    }
}

fn writer(snapshot: &mut Snapshot, deployment: &Deployment, ledger: &Ledger, sealed: u64) {
    let mut add = |name, help, value| snapshot.add_gauge((name, help), value);
    let (queued, room) = ledger.queue_bytes();
    add(
        "exeat_ledger_available",
        "1 while the ledger can be written.",
        ledger.takes_calls().into(),
    );
    add("exeat_ledger_entries", "Sealed entries in the ledger.", sealed as f64);
    add("exeat_ledger_queue_bytes", "Bytes of entries that wait for the disk.", queued as f64);
    let room = room as f64;
    add("exeat_ledger_queue_limit_bytes", "Bytes of entries that may wait for the disk.", room);
    // If the folder is gone, `exeat_ledger_available` tells.
    let Ok(disk) = rustix::fs::statvfs(deployment.ledger()) else { return };
    let [free, size] = [disk.f_bavail, disk.f_blocks].map(|it| it as f64 * disk.f_frsize as f64);
    add("exeat_ledger_disk_free_bytes", "Room for the gateway on the ledger's file system.", free);
    add("exeat_ledger_disk_size_bytes", "Size of the ledger's file system.", size);
}

fn budgets(snapshot: &mut Snapshot, gateway: &Gateway) {
    let limits: BTreeMap<_, _> = (gateway.policy.tools.iter())
        .filter_map(|(name, tool)| {
            let unfiltered = if tool.unfiltered().is_some() { "true" } else { "false" };
            Some((name.as_str(), (unfiltered, tool.budget? as f64)))
        })
        .collect();
    // The tenants that are `other` each have the whole budget, so the one that spent most counts.
    let mut highest = gateway.shared.counts.highest();
    gateway
        .shared
        .coordinator
        .spent_in_all()
        .iter()
        .for_each(|(key, spent)| highest.note(key, *spent));
    let (today, mut by_tool) =
        (highest.of_day(day_of(Timestamp::now())), BTreeMap::<_, BTreeMap<_, _>>::new());
    for (key, calls) in &today {
        let tenant = gateway.shared.metrics.calls.tenants.label(key.tenant.as_deref());
        let most = by_tool.entry(key.tool.as_str()).or_default().entry(tenant).or_default();
        *most = u64::max(*most, *calls);
    }
    let mut spent = Vec::new();
    for (tool, (unfiltered, limit)) in &limits {
        for (tenant, calls) in by_tool.remove(tool).unwrap_or_else(|| [("", 0)].into()) {
            spent.push((calls as f64 / limit, [tenant, *tool, *unfiltered], calls as f64));
        }
    }
    spent.sort_by(|a, b| b.0.total_cmp(&a.0));
    snapshot.add_gauges(
        ("exeat_budget_limit_calls", "Calls of a tool that each tenant may make in a UTC day."),
        ["tool", "unfiltered"],
        limits.iter().map(|(tool, (unfiltered, limit))| ([*tool, *unfiltered], *limit)),
    );
    snapshot.add_gauges(
        ("exeat_budget_spent_calls", "Calls of its budget that a tenant has made this UTC day."),
        ["tenant", "tool", "unfiltered"],
        spent.into_iter().take(MAX_BUDGETS).map(|(_, labels, calls)| (labels, calls)),
    );
}

/// Each gateway of a fleet reports all that waits in the fleet.
fn approvals(snapshot: &mut Snapshot, gateway: &Gateway) {
    let tools = gateway.policy.tools_with_approval();
    let terms = Vec::from_iter(tools.keys().copied());
    let read = async { timeout(DATABASE_PATIENCE, gateway.shared.requests.waiting(&terms)).await };
    let read = if terms.is_empty() { Ok(Ok(Vec::new())) } else { Handle::current().block_on(read) };
    let (Ok(Ok(waiting)), now) = (read, Timestamp::now()) else { return };
    let mut add = |about, counts: &dyn Fn(&Waiting) -> bool| {
        let mut series = BTreeMap::from([(["", ""], 0.0)]);
        for it in waiting.iter().filter(|it| counts(it)) {
            let tenant = gateway.shared.metrics.calls.tenants.label(it.tenant.as_deref());
            let tool = tools.get(&it.terms).map_or("", |tool| &tool.name);
            *series.entry([tenant, tool]).or_default() += 1.0;
        }
        snapshot.add_gauges(about, ["tenant", "tool"], series);
    };
    add(("exeat_approvals_waiting", "Calls that wait for a person."), &|_| true);
    let about = ("exeat_approvals_overdue", "Those that have waited for over half of their time.");
    add(about, &|it| it.is_overdue(now));
    let has_webhook = gateway.policy.approvals.as_ref().is_some_and(|it| it.webhook.is_some());
    let about = ("exeat_approvals_unnotified", "Those whose notice the webhook has not taken.");
    add(about, &|it| has_webhook && it.notice_failed);
}

fn keys(snapshot: &mut Snapshot, gateway: &Gateway) {
    let (now, names) = (Timestamp::now(), &gateway.shared.metrics.calls);
    let expiring = |key: Arc<StoredKey>| {
        let (minted, expires) = (key.minted, key.grant.expires?);
        let is_soon = expires.duration_since(now) <= EXPIRY_HORIZON;
        let is_lasting = expires.duration_since(minted) > SESSION;
        let works = || key.is_live() && key.grant.check(&gateway.policy).is_ok();
        (is_soon && is_lasting && works()).then_some((key, expires))
    };
    let mut keys: Vec<_> = gateway.shared.keys.all().into_iter().filter_map(expiring).collect();
    keys.sort_by_key(|(_, expires)| *expires);
    snapshot
        .add_gauge(("exeat_keys_expiring", "Keys that expire within 30 days."), keys.len() as f64);
    snapshot.add_gauges(
        ("exeat_key_expiry_timestamp_seconds", "When each of the next keys to expire does so."),
        ["key_id", "tenant", "agent"],
        keys.iter().take(MAX_KEYS).map(|(key, expires)| {
            let tenant = names.tenants.label(key.grant.tenant.as_deref());
            let agent = names.agents.label(Some(&key.grant.agent));
            let agent = if key.grant.approver { "(approver)" } else { agent };
            ([key.id.as_str(), tenant, agent], expires.as_second() as f64)
        }),
    );
}

fn archive(snapshot: &mut Snapshot, lag: &Lag, sealed: u64) {
    let mut add = |name, help, value| snapshot.add_gauge((name, help), value);
    let (entries, time) = lag.behind(sealed);
    let (up, pending) = ((!lag.is_failing()).into(), lag.has_pending_removal().into());
    let (entries, seconds) = (entries as f64, time.as_secs_f64());
    add("exeat_archive_up", "0 if the last try to copy to the archive failed.", up);
    add(
        "exeat_archive_lag_entries",
        "Sealed entries that the archive is not known to hold.",
        entries,
    );
    add("exeat_archive_lag_seconds", "At most how long the oldest of them has waited.", seconds);
    add(
        "exeat_archive_removal_pending",
        "1 until erasures and prunings have reached the archive.",
        pending,
    );
}

/// A lone gateway has none of these series.
fn fleet(snapshot: &mut Snapshot, Fleet { contact, database, .. }: &Fleet) {
    let mut add = |name, help, value| snapshot.add_gauge((name, help), value);
    let (cut, gateways) = (contact.cut_off().is_some().into(), contact.news().gateways as f64);
    add("exeat_fleet_up", "1 while the fleet's database answers.", contact.away().is_none().into());
    add("exeat_fleet_cut_off", "1 while it has been away too long for any call to be served.", cut);
    add("exeat_fleet_gateways", "Gateways that have joined the fleet and not left it.", gateways);
    let about = ("exeat_fleet_statements_total", "Statements sent to the fleet's database.");
    snapshot.add_counters(about, [], [([], database.statements())]);
}
