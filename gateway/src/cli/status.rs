//! `exeat status`.

use std::{fs, process::ExitCode};

use exeat_base::{Deployment, Error, Result};
use serde_json::{Value, json};

use super::say;
use crate::{admin::send, status::Status};

/// As `systemctl status` has it.
const NOT_RUNNING: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Exits 0 if all is well, 1 if something needs attention, and 3 if no gateway runs."
)]
pub(super) struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(deployment: &Deployment, arguments: Arguments) -> Result<ExitCode> {
    check_reachable(deployment)?;
    let answer = send::<Value>(deployment, "/v1/status", None).await?;
    let Some(mut answer) = answer else {
        let words = format!(
            "No gateway is running in {}, unless it is just starting or stopping.\n\
             `exeat serve` starts it, and `exeat-audit gaps` tells when it last ran.",
            deployment.home.display()
        );
        say(&if arguments.json { json!({ "running": false }).to_string() } else { words })?;
        return Ok(NOT_RUNNING.into());
    };
    let status: Status = serde_json::from_value(answer.clone())
        .map_err(Error::cannot("understand the running gateway"))?;
    if let Some(answer) = answer.as_object_mut() {
        answer.shift_insert(0, "running".into(), true.into());
    }
    say(&if arguments.json { answer.to_string() } else { status.in_words() })?;
    Ok(if status.attention.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// To someone who cannot reach its socket, a gateway would seem to be stopped.
pub(super) fn check_reachable(deployment: &Deployment) -> Result<()> {
    deployment.check_initialised()?;
    fs::read_dir(deployment.secrets()).map(drop).map_err(|error| {
        Error::file("open", &deployment.secrets())(error).help("run this as the gateway's user")
    })
}
