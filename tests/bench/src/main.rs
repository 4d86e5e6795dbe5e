//! The gateway beside a bare hop, both in front of the same source. `docs/performance.md` has
//! the method. Run it with `tests/bench/run`.

mod audit;
mod guard;
mod history;
mod load;
mod programs;
mod servers;

use std::time::Duration;

use load::{Measured, Target};
use programs::{Deployment, Server};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CONNECTIONS: [usize; 3] = [1, 64, 256];
const ROUNDS: usize = 5;
const WARM_UP: Duration = Duration::from_millis(500);
const ROUND: Duration = Duration::from_secs(3);

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["source"] => servers::source(),
        ["hop", source] => servers::hop(source),
        ["guard", corpora] => guard::measure(corpora.as_ref()),
        ["audit", sizes @ ..] => audit::measure(sizes),
        ["history", folder, entries, a_seal] => {
            history::write(folder.as_ref(), entries.parse()?, a_seal.parse()?)
        }
        [] => compare(),
        _ => Err("usage: exeat-bench".into()),
    }
}

fn compare() -> Result<()> {
    let source = Server::own(&["source"])?;
    let hop = Server::own(&["hop", &source.address])?;
    let deployment = Deployment::create(&source.address)?;
    let gateway = deployment.serve()?;
    let targets = [
        Target::new(&hop.address, &deployment.key, "\"structuredContent\""),
        Target::new(&gateway.address, &deployment.key, "\"isError\":false"),
    ];

    println!("| connections | path | calls/s | median | p99 | of the hop's calls/s (range) |");
    println!("|---|---|---|---|---|---|");
    let mut released = 0;
    for connections in CONNECTIONS {
        let [hop, gateway] = &targets;
        hop.run(connections, WARM_UP)?;
        released += gateway.run(connections, WARM_UP)?.calls;
        // In turns, so that a slow spell of the machine hits both.
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push((hop.run(connections, ROUND)?, gateway.run(connections, ROUND)?));
        }
        released += rounds.iter().map(|(_, gateway)| gateway.calls).sum::<usize>();
        let ratio = |(hop, gateway): &(Measured, Measured)| gateway.per_second / hop.per_second;
        rounds.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        if let (Some(low), Some(middle), Some(high)) =
            (rounds.first(), rounds.get(ROUNDS / 2), rounds.last())
        {
            println!("| {connections} | bare hop | {} | |", middle.0);
            println!(
                "| {connections} | Exeat | {} | {:.2} ({:.2} to {:.2}) |",
                middle.1,
                ratio(middle),
                ratio(low),
                ratio(high)
            );
        }
    }
    println!(
        "\nPeak resident memory: Exeat {:.1} MiB, bare hop {:.1} MiB",
        gateway.peak_mib()?,
        hop.peak_mib()?
    );
    println!("One append and fdatasync, median: {} µs", deployment.sync_time()?.as_micros());
    drop(gateway);
    let recorded = deployment.released_calls()?;
    println!("{released} replies; the verified ledger has {recorded} released calls");
    if released == recorded { Ok(()) } else { Err("the ledger does not match the replies".into()) }
}
