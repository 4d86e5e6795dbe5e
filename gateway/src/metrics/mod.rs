//! Prometheus metrics. Every label is a name that the operator chose, or one of ours.

pub(crate) mod serving;

use std::collections::HashSet;

use exeat_ledger::{Entry, Outcome, Reason};
use jiff::Timestamp;
use parking_lot::RwLock;
use prometheus::{
    IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};

use crate::{
    error::{Error, Result},
    identity::Key,
};

/// Tenants, and agents, that get a label of their own. Later ones are `other`.
const MAX_NAMES: usize = 1000;

pub(crate) struct Metrics {
    registry: Registry,
    calls: IntCounterVec,
    refusals: IntCounterVec,
    caps: IntCounterVec,
    unfiltered: IntCounterVec,
    pub ledger_available: IntGauge,
    pub ledger_entries: IntGauge,
    pub source_up: IntGaugeVec,
    pub guard_failures: IntCounter,
    pub serving: serving::Serving,
    witness_entries: IntGaugeVec,
    witness_lag: IntGaugeVec,
    witness_time: IntGaugeVec,
    witness_failures: IntCounterVec,
    witnesses: RwLock<Vec<String>>,
    tenants: Names,
    agents: Names,
}

/// One witness's series.
pub(crate) struct WitnessMetrics {
    name: String,
    entries: IntGauge,
    time: IntGauge,
    failures: IntCounterVec,
}

#[derive(Default)]
struct Names(RwLock<HashSet<String>>);

impl Metrics {
    pub fn new() -> Result<Self> {
        Self::register().map_err(Error::cannot("set up the metrics"))
    }

    pub fn tenant_label<'a>(&self, tenant: Option<&'a str>) -> &'a str {
        self.tenants.label(tenant)
    }

    pub fn count_call(&self, entry: &Entry<'_>, outcome: Outcome) {
        let (tenant, agent) = (self.tenants.label(entry.tenant), self.agents.label(entry.agent));
        let tool = entry.tool.unwrap_or_default();
        self.calls.with_label_values(&[tenant, agent, tool, outcome.as_str()]).inc();
        if let Some(reason) = entry.reason {
            self.refusals.with_label_values(&[tenant, agent, tool, reason.as_str()]).inc();
        } else if entry.data.as_ref().is_some_and(|data| data.get("unfiltered").is_some()) {
            self.unfiltered.with_label_values(&[tenant, agent, tool]).inc();
        }
        for cap in entry.capped {
            self.caps.with_label_values(&[tenant, tool, cap]).inc();
        }
    }

    pub fn count_turned_away(&self, reason: Reason, key: Option<&Key>) {
        let entry = key.map(|key| key.as_record().0).unwrap_or_default();
        let (tenant, agent) = (self.tenants.label(entry.tenant), self.agents.label(entry.agent));
        self.refusals.with_label_values(&[tenant, agent, "", reason.as_str()]).inc();
    }

    /// Its series are there from now on, one of failures for each of `reasons`.
    pub fn witness(&self, name: &str, reasons: &[&str]) -> WitnessMetrics {
        self.witnesses.write().push(name.into());
        for reason in reasons {
            self.witness_failures.with_label_values(&[name, reason]).reset();
        }
        WitnessMetrics {
            name: name.into(),
            entries: self.witness_entries.with_label_values(&[name]),
            time: self.witness_time.with_label_values(&[name]),
            failures: self.witness_failures.clone(),
        }
    }

    pub fn render(&self) -> String {
        // Worked out here, so that it grows while a witness hangs.
        for name in self.witnesses.read().iter() {
            let cosigned = self.witness_entries.with_label_values(&[name]).get();
            let lag = (self.ledger_entries.get() - cosigned).max(0);
            self.witness_lag.with_label_values(&[name]).set(lag);
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    fn register() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counters = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let by_witness =
            |name, help| add(&registry, IntGaugeVec::new(Opts::new(name, help), &["witness"]));
        Ok(Self {
            calls: counters(
                "exeat_calls_total",
                "Call entries in the ledger.",
                &["tenant", "agent", "tool", "outcome"],
            )?,
            refusals: counters(
                "exeat_refusals_total",
                "Calls that were refused or failed, and requests that were turned away.",
                &["tenant", "agent", "tool", "reason"],
            )?,
            caps: counters(
                "exeat_caps_total",
                "Results that a cap cut.",
                &["tenant", "tool", "cap"],
            )?,
            unfiltered: counters(
                "exeat_unfiltered_total",
                "Results released unfiltered.",
                &["tenant", "agent", "tool"],
            )?,
            ledger_available: add(
                &registry,
                IntGauge::new("exeat_ledger_available", "1 while the ledger can be written."),
            )?,
            ledger_entries: add(
                &registry,
                IntGauge::new("exeat_ledger_entries", "Sealed entries in the ledger."),
            )?,
            source_up: add(
                &registry,
                IntGaugeVec::new(
                    Opts::new(
                        "exeat_source_up",
                        "0 while a source, or any tenant's child of it, is down.",
                    ),
                    &["source"],
                ),
            )?,
            guard_failures: add(
                &registry,
                IntCounter::new(
                    "exeat_guard_failures_total",
                    "Times that the guard's checkpoint could not be saved.",
                ),
            )?,
            witness_entries: by_witness(
                "exeat_witness_entries",
                "Entries under a witness's latest cosignature.",
            )?,
            witness_lag: by_witness(
                "exeat_witness_lag_entries",
                "Sealed entries that a witness has not cosigned.",
            )?,
            witness_time: by_witness(
                "exeat_witness_last_cosignature_timestamp_seconds",
                "When a witness last cosigned, by its own clock, or 0.",
            )?,
            witness_failures: counters(
                "exeat_witness_failures_total",
                "Times that a witness was asked and no cosignature was kept.",
                &["witness", "reason"],
            )?,
            serving: serving::Serving::register(&registry)?,
            witnesses: RwLock::default(),
            registry,
            tenants: Names::default(),
            agents: Names::default(),
        })
    }
}

fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl WitnessMetrics {
    pub fn cosigned(&self, entries: u64, time: Timestamp) {
        self.entries.set(entries.try_into().unwrap_or(i64::MAX));
        self.time.set(time.as_second());
    }

    pub fn failed(&self, reason: &str) {
        self.failures.with_label_values(&[&self.name, reason]).inc();
    }
}

impl Names {
    fn label<'a>(&self, name: Option<&'a str>) -> &'a str {
        let Some(name) = name else { return "" };
        if self.0.read().contains(name) {
            return name;
        }
        let mut names = self.0.write();
        if names.len() < MAX_NAMES {
            names.insert(name.into());
        }
        if names.contains(name) { name } else { "other" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_share_one_label() {
        let names = Names::default();
        for n in 0..MAX_NAMES {
            assert_eq!(names.label(Some(&format!("t{n}"))), format!("t{n}"));
        }
        assert_eq!(
            [Some("late"), Some("t0"), None].map(|name| names.label(name)),
            ["other", "t0", ""]
        );
    }
}
