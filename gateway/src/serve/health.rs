//! `/metrics`, `/healthz`, `/readyz` and `/runbook`, on their own address.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, Request},
    http::{StatusCode, header},
    routing::get,
};
use tokio::{sync::Mutex, task::spawn_blocking};
use tokio_util::sync::CancellationToken;

use crate::{admin::Admin, edge, readings};

/// Prometheus sends it, as do the agents that scrape in its place.
const SCRAPER_HEADER: &str = "x-prometheus-scrape-timeout-seconds";

/// A source that is down does not make the gateway unready: its other sources still work.
pub(super) fn router(admin: Arc<Admin>, closing: CancellationToken) -> Router {
    let shared = admin.live.current().shared.clone();
    shared.metrics.timings.watch(&shared.ledger);

    let ready = async move || match (closing.is_cancelled(), shared.ledger.takes_calls()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "the ledger cannot be written\n"),
        _ if shared.coordinator.check_keys_are_current().is_err() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the fleet's database has been away too long\n")
        }
        _ => (StatusCode::OK, "ready\n"),
    };
    let turn = Arc::new(Mutex::new(()));
    let scrape = async move |request: Request| {
        let is_scraper = request.headers().contains_key(SCRAPER_HEADER);
        let remote = request.extensions().get::<ConnectInfo<IpAddr>>().map(|remote| remote.0);
        // One at a time and off the workers, so that scrapes take little from calls.
        let turn = turn.lock_owned().await;
        let text = spawn_blocking(move || {
            let (_turn, gateway) = (turn, admin.live.current());
            let mut snapshot = readings::snapshot(&admin.deployment, &gateway);
            if is_scraper {
                gateway.shared.metrics.introduce(&mut snapshot, remote);
            }
            snapshot.encode().ok()
        });
        let text = text.await.ok().flatten().ok_or(StatusCode::INTERNAL_SERVER_ERROR);
        text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/runbook", get(async || edge::runbook()))
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready))
}
