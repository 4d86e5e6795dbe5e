//! `witness`: a C2SP witness for the auditor to run. It cosigns only checkpoints that extend the
//! last one that it cosigned.

mod identity;
mod routes;
mod store;

use std::{
    future::pending,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::Args;
use exeat_audit::{Exit, Result, Scope};
use exeat_ledger::witness::WitnessKey;

use self::store::Witness;
use crate::{output, service::Service};

#[derive(Args)]
pub struct Arguments {
    /// The folder for its key and what it has cosigned, out of the operator's reach
    #[arg(long, value_name = "DIR", default_value = "witness")]
    dir: PathBuf,
    /// The address and port to listen on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8752")]
    listen: SocketAddr,
    /// Its name on its cosignatures, chosen at first use [default: a random one]
    #[arg(long)]
    name: Option<String>,
}

pub fn run(scope: &Scope, Arguments { dir, listen, name }: Arguments) -> Result<Exit> {
    let store = Witness::open(&dir, name.as_deref(), scope.keys()?)?;
    let mut service = Service::new()?;
    let (listener, bound) = service.listen(listen)?;
    output::print(&greeting(bound, store.key(), &dir))?;
    service.route(listener, routes::router(store));
    // What was answered is on disk, so there is nothing to finish.
    service.until_stopped(pending::<()>());
    Ok(Exit::Success)
}

/// The greeting is valid TOML, which can be added to a policy as it is.
fn greeting(address: SocketAddr, key: &WitnessKey, dir: &Path) -> String {
    let dir = output::escape(&dir.to_string_lossy());
    let key = serde_json::Value::from(key.to_string());
    format!(
        "# Listening. Have the operator add this to the policy, with the url as the gateway reaches it.\n\
         # Then check the ledger with: exeat-audit verify --witness {dir}\n\
         [witnesses.auditor]\nurl = \"http://{address}\"\nkey = {key}\n"
    )
}
