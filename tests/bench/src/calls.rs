//! Calls through the gateway, beside a bare hop in front of the same source.

use std::{process::Command, sync::Arc, time::Duration};

use crate::{
    Result,
    load::{Measured, Target},
    programs::{Deployment, Server, scratch},
    servers::tool_name,
    turns::{Turns, in_turns},
};

const WARM_UP: Duration = Duration::from_millis(500);
const ROUND: Duration = Duration::from_secs(3);
pub const HEADING: &str = "| connections | path | calls/s | median | p99 | worst | ratio (range) |\n|---|---|---|---|---|---|---|";
/// With its text copy, such a result is 5 MB.
const LARGE_ROWS: usize = 15_100;

/// A gateway with its own source.
pub struct Subject {
    pub source: Server,
    pub deployment: Deployment,
    pub gateway: Server,
    pub target: Arc<Target>,
}

pub fn ten_rows() -> Result<()> {
    println!("\nA ten-row result\n\n{HEADING}");
    let subject = Subject::start(10, 1, 1)?;
    let (hop, through_hop) = subject.hop()?;
    let lone = compare(1, ("bare hop", &through_hop), ("Exeat", &subject.target))?;
    let sync = subject.deployment.sync_time(lone.ours.median)?;
    for connections in [64, 256] {
        compare(connections, ("bare hop", &through_hop), ("Exeat", &subject.target))?;
    }
    let [hop_alone, alone, sync] = [lone.theirs.median, lone.ours.median, sync].map(micros);
    println!(
        "\nA lone call: {alone:.0} µs = the hop's {hop_alone:.0} + one fdatasync's {sync:.0} + {:.0}",
        alone - hop_alone - sync
    );
    let (ours, theirs) = (subject.gateway.peak_mib()?, hop.peak_mib()?);
    println!("Peak resident memory: Exeat {ours:.1} MiB, bare hop {theirs:.1} MiB");
    subject.check()
}

pub fn large() -> Result<()> {
    println!("\nA 5 MB result, cut to 100 rows\n\n{HEADING}");
    let subject = Subject::start(LARGE_ROWS, 1, 1)?;
    let (hop, through_hop) = subject.hop()?;
    let idle = [subject.gateway.peak_mib()?, hop.peak_mib()?];
    let body = compare(1, ("bare hop", &through_hop), ("Exeat", &subject.target))?.theirs.bytes;
    println!("\nThe body is {body} bytes. Peak resident memory:");
    for ((name, server), idle) in [("Exeat", &subject.gateway), ("hop", &hop)].iter().zip(idle) {
        let peak = server.peak_mib()?;
        let bodies = (peak - idle) * f64::from(1 << 20) / body as f64;
        println!("{name}: {peak:.1} MiB, from {idle:.1} idle: {bodies:.1} times the body");
    }
    subject.check()
}

pub fn many() -> Result<()> {
    println!("\nEach call with the next of 10,000 keys and 1,000 tools\n\n{HEADING}");
    let (one, many) = (Subject::start(10, 1, 1)?, Subject::start(10, 1000, 10_000)?);
    // Long enough to use every key once.
    many.target.run(256, ROUND)?;
    compare(256, ("one of each", &one.target), ("many", &many.target))?;
    println!("\nPeak resident memory: {:.1} MiB", many.gateway.peak_mib()?);
    one.check().and(many.check())
}

/// The limit is never reached, and the ledger must show that it was counted.
pub fn under_a_limit() -> Result<()> {
    let cases: [(_, &[&str], _); 3] = [
        ("One user sees the same ten people", &["source", "10", "1"], 1),
        ("One user sees ten new people in each call", &["strangers", "10"], 1),
        ("1,000 users see ten new people in each call", &["strangers", "10"], 1000),
    ];
    for (case, source, keys) in cases {
        println!("\n{case}\n\n{HEADING}");
        let start = |setting| Subject::before(Server::own(source)?, 1, keys, setting);
        let (free, limited) = (start("")?, start("max_subjects = \"1000000000/day\"\n")?);
        compare(64, ("no limit", &free.target), ("max_subjects", &limited.target))?;
        let (ours, theirs) = (limited.gateway.peak_mib()?, free.gateway.peak_mib()?);
        println!("\nPeak resident memory: {ours:.1} MiB with the limit, {theirs:.1} MiB without");
        let first = std::fs::read(limited.deployment.path(&format!("ledger/{:020}.jsonl", 0)))?;
        memchr::memmem::find(&first, br#""people":10"#).ok_or("no people were counted")?;
        free.check().and(limited.check())?;
    }
    Ok(())
}

/// `command` starts another gateway in front of the source whose address it is given.
pub fn beside_peer(command: &[&str]) -> Result<()> {
    println!("\nA ten-row result\n\n{HEADING}");
    let subject = Subject::start(10, 1, 1)?;
    let (program, arguments) = command.split_first().ok_or("name the peer's command")?;
    let (folder, mut command) = (scratch()?, Command::new(program));
    command.args(arguments).arg(&subject.source.address).current_dir(&folder);
    let peer = Server::start(&mut command)?;
    let call = [(peer.announced("key")?.to_owned(), peer.announced("tool")?.to_owned())];
    let through_peer = Target::new(&peer.address, call, "Harbour");
    let (_hop, through_hop) = subject.hop()?;
    for connections in [1, 16] {
        compare(connections, ("bare hop", &through_hop), ("peer", &through_peer))?;
        compare(connections, ("peer", &through_peer), ("Exeat", &subject.target))?;
    }
    println!("\nThe peer's peak resident memory: {:.1} MiB", peer.peak_mib()?);
    subject.check()
}

pub fn compare(
    connections: usize,
    theirs: (&str, &Arc<Target>),
    ours: (&str, &Arc<Target>),
) -> Result<Turns<Measured>> {
    compare_for(ROUND, connections, theirs, ours)
}

pub fn compare_for(
    round: Duration,
    connections: usize,
    (their_name, theirs): (&str, &Arc<Target>),
    (our_name, ours): (&str, &Arc<Target>),
) -> Result<Turns<Measured>> {
    theirs.run(connections, WARM_UP)?;
    ours.run(connections, WARM_UP)?;
    let turns = in_turns(
        || theirs.run(connections, round),
        || ours.run(connections, round),
        |measured| measured.per_second,
    )?;
    println!("| {connections} | {their_name} | {} | |", turns.theirs);
    println!("| {connections} | {our_name} | {} | {} |", turns.ours, turns.ratio);
    Ok(turns)
}

impl Subject {
    pub fn start(rows: usize, tools: usize, keys: usize) -> Result<Self> {
        Self::with(rows, tools, keys, "")
    }

    /// `tables` are added to the policy.
    pub fn with(rows: usize, tools: usize, keys: usize, tables: &str) -> Result<Self> {
        let source = Server::own(&["source", &rows.to_string(), &tools.to_string()])?;
        Self::before(source, tools, keys, tables)
    }

    fn before(source: Server, tools: usize, keys: usize, tables: &str) -> Result<Self> {
        let deployment = Deployment::create(&source.address, tools, tables)?;
        let calls = deployment.make_keys(keys)?.into_iter().zip((0..tools).map(tool_name).cycle());
        let gateway = deployment.serve()?;
        let target = Target::new(&gateway.address, calls, "\"isError\":false");
        Ok(Self { source, deployment, gateway, target })
    }

    fn hop(&self) -> Result<(Server, Arc<Target>)> {
        let hop = Server::own(&["hop", &self.source.address])?;
        let call = [("k".repeat(83), tool_name(0))];
        let target = Target::new(&hop.address, call, "\"structuredContent\"");
        Ok((hop, target))
    }

    pub fn check(self) -> Result<()> {
        drop(self.gateway);
        let (replies, recorded) = (self.target.replies(), self.deployment.released_calls()?);
        println!("{replies} replies; the verified ledger has {recorded} released calls");
        if replies == recorded { Ok(()) } else { Err("the ledger does not match".into()) }
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
