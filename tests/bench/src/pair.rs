//! Two calls that a script has made ready, measured in turns.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Result, calls::compare_for, load::Target};

#[derive(Deserialize)]
struct Pair {
    connections: usize,
    /// The length of one round.
    seconds: f64,
    theirs: Call,
    ours: Call,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    address: String,
    key: String,
    tool: String,
    arguments: Value,
    /// Every reply must hold this.
    proof: String,
    /// If the gateway speaks TLS, its authority's certificate as PEM.
    authority: Option<String>,
}

/// Prints a row for each call, and then how many replies each got.
pub fn measure(json: &str) -> Result<()> {
    let Pair { connections, seconds, theirs, ours } = serde_json::from_str(json)?;
    let [first, second] = [&theirs, &ours].map(|call| {
        let params = json!({ "name": call.tool, "arguments": call.arguments });
        Target::with_params(&call.address, [(call.key.clone(), params)], &call.proof)
    });
    for (call, target) in [(&theirs, &first), (&ours, &second)] {
        call.authority.iter().try_for_each(|pem| target.trust(pem))?;
    }
    let round = Duration::try_from_secs_f64(seconds)?;
    compare_for(round, connections, (&theirs.name, &first), (&ours.name, &second))?;
    println!("{} {}", first.replies(), second.replies());
    Ok(())
}
