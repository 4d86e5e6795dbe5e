//! `/metrics`, `/healthz` and `/readyz`, on their own address.

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};
use exeat_ledger::Ledger;
use tokio_util::sync::CancellationToken;

use crate::{deployment::Deployment, gateway::Live};

/// A source that is down does not make the gateway unready: its other sources still work.
pub(super) fn router(
    _deployment: &Deployment,
    live: Arc<Live>,
    ledger: Arc<Ledger>,
    closing: CancellationToken,
) -> Router {
    let ready = {
        let ledger = ledger.clone();
        async move || match (closing.is_cancelled(), ledger.is_available()) {
            (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
            (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "the ledger cannot be written\n"),
            _ => (StatusCode::OK, "ready\n"),
        }
    };
    let scrape = async move || {
        let gateway = live.current();
        let metrics = &gateway.metrics;
        metrics.ledger_available.set(ledger.is_available().into());
        metrics.ledger_entries.set(ledger.checkpoint().size().try_into().unwrap_or(i64::MAX));
        for (source, up) in gateway.sources.health() {
            metrics.source_up.with_label_values(&[source]).set(up.into());
        }
        ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render())
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(ready))
}
