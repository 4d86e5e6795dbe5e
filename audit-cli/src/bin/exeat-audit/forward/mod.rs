//! `forward`: sends verified entries to a SIEM, in order and at least once.

mod cursor;
mod event;
mod feed;
mod forwarder;
mod lineage;
mod metrics;
mod pace;
mod receiver;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, thread, time::Duration};

use clap::{
    Arg, Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use exeat_audit::{Exit, Failure, Inputs, Result};
use tokio::{sync::oneshot, time::timeout};

use self::{cursor::Cursor, event::Shape, forwarder::Forwarder, metrics::Metrics, pace::Pace};
use crate::{
    output::{Format, tell},
    service::Service,
};

/// How long a request that is under way may take to finish, so that it need not be sent again.
const LAST_TRY: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Arguments {
    /// splunk+https://HOST:8088 for Splunk's HEC, otlp+https://HOST:4318 for OTLP logs, or - for stdout
    #[arg(long, value_name = "TARGET")]
    to: String,
    /// The file that remembers what the receiver has taken. Without it, all is sent from the start
    #[arg(long, value_name = "FILE")]
    cursor: PathBuf,
    /// Send the details too: users, arguments, subjects and so on. An erasure does not reach them there
    #[arg(long)]
    details: bool,
    /// Stop at the end of the ledger
    #[arg(long)]
    once: bool,
    /// The file with the receiver's token [default: the token in $EXEAT_FORWARD_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust only these certificate authorities, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Serve /metrics for Prometheus on this address and port
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<SocketAddr>,
}

/// Gives `--format` the values that it has here. OCSF takes the place of the usual default.
pub fn format_flag(flag: Arg) -> Arg {
    let format = |name: String| if name == "json" { Format::Json } else { Format::default() };
    let parser = PossibleValuesParser::new(["ocsf", "json"]).map(format);
    flag.value_parser(parser).help("How to write each entry [default: ocsf]")
}

pub fn run(inputs: Inputs, format: Format, arguments: Arguments) -> Result<Exit> {
    let Arguments { to, cursor, details, once, token_file, ca, metrics: address } = arguments;
    if format == Format::Csv {
        return Err(Failure::Unanswerable("`forward` sends --format ocsf or json".into()));
    }
    let shape = Shape { ocsf: format != Format::Json, details };
    let receiver = receiver::open(&to, shape, token_file.as_deref(), ca.as_deref())?;
    let (cursor, metrics) = (Cursor::open(&cursor)?, Arc::new(Metrics::new()?));

    let mut service = Service::new()?;
    if let Some(address) = address {
        let (listener, bound) = service.listen(address)?;
        service.route(listener, metrics.clone().router());
        tell("metrics", &format!("http://{bound}/metrics"));
    }
    let ((pace, stop), (finish, mut finished)) = (Pace::new(once), oneshot::channel());
    let forwarder = Forwarder { inputs, shape, once, receiver, cursor, metrics, pace };
    thread::spawn(move || finish.send(forwarder.run()).is_ok());
    let ended = service.until_stopped(&mut finished).or_else(|| {
        drop(stop);
        service.until_stopped(async { timeout(LAST_TRY, finished).await.ok() })?
    });
    match ended {
        Some(Ok(ended)) => ended,
        Some(Err(_)) => Err(Failure::Unanswerable("forwarding ended on a bug".into())),
        None => forwarder::stopped(once),
    }
}
