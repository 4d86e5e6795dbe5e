//! `exeat serve`, which runs the gateway and acts on signals, and `exeat reload`.

use exeat_base::{Deployment, Error, Result, deployment::read_text};
use exeat_ledger::Hash;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{logging, say, status::check_reachable};
use crate::{
    admin::{Loaded, RELOAD_PATH, Reload, send},
    serve::{self, PolicyWatch},
};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Reload whenever the policy or the TLS files change, as a mounted ConfigMap or Secret does
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(deployment: &Deployment, arguments: Arguments) -> Result<()> {
    let _logging = logging::start()?;
    let listen = |kind| signal(kind).map_err(Error::cannot("listen for signals"));
    let (mut terminate, mut interrupt, mut hang_up) = (
        listen(SignalKind::terminate())?,
        listen(SignalKind::interrupt())?,
        listen(SignalKind::hangup())?,
    );
    // Passing a file size limit should be a failed write like any other, not the end.
    let _file_too_large = listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    // It looks first, so that a change during the start is not missed.
    let watch = arguments.watch.then(|| PolicyWatch::new(deployment));
    let running = serve::start(deployment).await?;
    if let Some(watch) = watch {
        tokio::spawn(watch.run(running.reloads()));
    }
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => drop(running.reloads().ask()),
        }
    }
    running.stop().await
}

/// If a policy `is_named`, it must be the one that the gateway would load.
pub(super) async fn reload(deployment: &Deployment, is_named: bool) -> Result<()> {
    check_reachable(deployment)?;
    let policy = is_named.then(|| read_text(&deployment.policy).map(Hash::of)).transpose()?;
    let Some(Loaded { seq, policy }) =
        send(deployment, RELOAD_PATH, Some(&json!(Reload { policy }))).await?
    else {
        let home = deployment.home.display();
        return Err(Error::new(format!(
            "no gateway is running in {home}, or it is still starting"
        ))
        .help("`exeat serve` loads the policy when it starts, and `exeat check` tries it"));
    };
    say(&format!("Policy {policy} is in force. Entry {seq} records it."))
}
