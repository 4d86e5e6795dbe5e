//! What Prometheus can ask of a forwarder.

use std::{collections::HashMap, sync::Arc};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use exeat_audit::{Failure, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{Gauge, IntCounter, Registry, TEXT_FORMAT, TextEncoder};

/// The alert's link leads to the instance that it is about, so a forwarder serves its own entry.
const RUNBOOK: &str = include_str!("../../../../templates/runbook.md");
const ALERT: &str = "ExeatForwarderBehind";
/// No ledger has this origin.
const UNREADABLE: &str = "";

pub struct Metrics {
    pub entries: IntCounter,
    pub failures: IntCounter,
    pub shortened: IntCounter,
    /// By origin, the time of the oldest entry that is known to be unconfirmed.
    waiting: Mutex<HashMap<String, Timestamp>>,
    lag: Gauge,
    registry: Registry,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let register = || -> prometheus::Result<Self> {
            let registry = Registry::new_custom(Some("exeat_forward".into()), None)?;
            let counter = |name, help| {
                let counter = IntCounter::new(name, help)?;
                registry.register(Box::new(counter.clone())).map(|()| counter)
            };
            let lag = Gauge::new("lag_seconds", "Age of the oldest entry that is not delivered.")?;
            registry.register(Box::new(lag.clone()))?;
            Ok(Self {
                entries: counter("entries_total", "Entries that the receiver has confirmed.")?,
                failures: counter("failures_total", "Tries that failed, and were repeated.")?,
                shortened: counter("shortened_total", "Rejected entries, sent in short form.")?,
                waiting: Mutex::default(),
                lag,
                registry,
            })
        };
        register().map_err(|error| Failure::Unanswerable(error.to_string()))
    }

    /// `since` is `None` for a ledger that has nothing left to deliver.
    pub fn set_waiting(&self, origin: &str, since: Option<Timestamp>) {
        match since {
            Some(time) => self.waiting.lock().insert(origin.into(), time),
            None => self.waiting.lock().remove(origin),
        };
    }

    /// While a ledger cannot be read, the lag counts from when that began.
    pub fn wait_for_ledger(&self, is_unreadable: bool) {
        let since = self.waiting.lock().get(UNREADABLE).copied().unwrap_or_else(Timestamp::now);
        self.set_waiting(UNREADABLE, is_unreadable.then_some(since));
    }

    pub fn router(self: Arc<Self>) -> Router {
        let metrics = async move || ([(CONTENT_TYPE, TEXT_FORMAT)], self.text());
        let entry = RUNBOOK.split("\n## ").find(|it| it.starts_with(ALERT)).unwrap_or_default();
        Router::new().route("/metrics", get(metrics)).route("/runbook", get(entry))
    }

    /// The lag is worked out here, so that it grows while a request hangs.
    fn text(&self) -> String {
        let oldest = self.waiting.lock().values().min().copied();
        let lag = oldest.map_or(0.0, |time| Timestamp::now().duration_since(time).as_secs_f64());
        self.lag.set(lag.max(0.0));
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
