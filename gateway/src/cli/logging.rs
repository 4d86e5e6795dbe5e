//! Logs, on stderr. They hold names from the policy and our own words, never a payload or a secret.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::error::{Error, Result};

/// Keep it until the gateway has stopped.
pub(super) struct Logging {}

pub(super) fn start() -> Result<Logging> {
    let level = match std::env::var("EXEAT_LOG") {
        Ok(level) if !level.is_empty() => level.parse().map_err(|_| {
            Error::new("EXEAT_LOG is not a level").help("use error, warn, info or debug")
        })?,
        _ => LevelFilter::INFO,
    };
    // Libraries log payloads, so no setting turns their logs on.
    let ours = Targets::new().with_target("exeat", level);
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
    // A panic's message may quote the value that caused it.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "panicked")
    }));
    Ok(Logging {})
}
