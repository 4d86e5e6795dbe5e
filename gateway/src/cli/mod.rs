//! The `exeat` program.

mod accounts;
mod approve;
mod call;
mod check;
mod client;
mod connect;
mod demo;
mod fleet;
mod init;
mod key;
mod ledger;
mod logging;
mod serve;
mod status;
#[cfg(test)]
mod tests;

use std::{io::Write, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use exeat_base::{Deployment, Error, Result, text::printable};
use exeat_ledger::Decision;
use exeat_sources::{confine, pdf, sqlite_child};

/// An audit-first MCP gateway: nothing leaves unless the policy names it and a signed record of
/// it is on disk.
#[derive(Parser)]
#[command(name = "exeat", version)]
struct Arguments {
    /// The policy, which is only read [default: exeat.toml in the data folder]
    #[arg(long, global = true, value_name = "FILE", env = "EXEAT_CONFIG")]
    config: Option<PathBuf>,
    /// The folder of the ledger, keys and pins [default: the policy's, or the current one]
    #[arg(long, global = true, value_name = "DIR", env = "EXEAT_DATA")]
    data: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show Exeat at work on a made-up car rental company
    Demo {
        /// Keep the demo's deployment in this new folder, to try `exeat-audit` on
        #[arg(long, value_name = "DIR")]
        keep: Option<PathBuf>,
    },
    /// Create a deployment: a policy to edit, keys, and an empty ledger. What is there stays
    Init(init::Arguments),
    /// Check the policy, by itself and against its sources
    Check(check::Arguments),
    /// Run the gateway
    Serve(serve::Arguments),
    /// Have the running gateway load its policy again, and fail if it rejects it
    Reload,
    /// Show how the running gateway is doing
    Status(status::Arguments),
    /// Mint, list and revoke agents' keys
    #[command(subcommand)]
    Key(key::Command),
    /// List and end the accounts that people have connected at sources
    #[command(subcommand)]
    Connection(accounts::ConnectionCommand),
    /// Stop one user behind a backend's key or a token
    #[command(subcommand)]
    User(accounts::UserCommand),
    /// Erase, hold and prune the ledger's records, change its key, or start its successor
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// List the gateways that share a database, join them, or leave
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// Copy the ledger to its archive, drop segments that are safe there, or restore from it
    #[command(subcommand)]
    Archive(ledger::ArchiveCommand),
    /// List the calls that wait for a person, or let one run
    Approve {
        id: Option<String>,
        /// List them as JSON
        #[arg(long, conflicts_with = "id")]
        json: bool,
        #[command(flatten)]
        by: approve::By,
    },
    /// Turn down a call that waits for a person
    Deny {
        id: String,
        #[command(flatten)]
        by: approve::By,
    },
    /// Call a tool through the running gateway, as an agent would
    Call(call::Arguments),
    /// Print a policy for a source, all commented out, to add to exeat.toml
    Draft(exeat_authoring::draft::Arguments),
    /// Bridge an MCP client that speaks only stdio to a gateway
    Connect(connect::Arguments),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    match std::env::args_os().nth(1).as_ref().and_then(|command| command.to_str()) {
        Some(pdf::COMMAND) => return pdf::main(),
        Some(confine::COMMAND) => return confine::main(),
        Some(sqlite_child::COMMAND) => return sqlite_child::main(),
        _ => {}
    }
    let arguments = Arguments::parse();
    let runtime = runtime().map_err(Error::cannot("start"));
    let ended = runtime.and_then(|runtime| {
        let ended = runtime.block_on(run(arguments));
        // Only work whose caller has gone is left, and SQLite first finishes the row that it is on.
        runtime.shutdown_timeout(std::time::Duration::from_secs(5));
        ended
    });
    let code = ended.inspect_err(logging::last_words).unwrap_or(ExitCode::FAILURE);
    crate::log_queue::flush();
    code
}

/// A busy thread looks for new work less often than by default, so that more calls take the same
/// step in a row.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().event_interval(255).global_queue_interval(61).build()
}

async fn run(Arguments { config, data, command }: Arguments) -> Result<ExitCode> {
    let deployment = Deployment::find(config.as_deref(), data.as_deref())?;
    match command {
        Command::Demo { keep } => demo::run(keep.as_deref()).await?,
        Command::Init(arguments) => init::run(config.as_deref(), data, arguments).await?,
        Command::Check(arguments) => check::run(&deployment, arguments).await?,
        Command::Serve(arguments) => serve::run(&deployment, arguments).await?,
        Command::Reload => serve::reload(&deployment, config.is_some()).await?,
        Command::Status(arguments) => return status::run(&deployment, arguments).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "exeat", &mut script);
            say(String::from_utf8_lossy(&script).trim_end())?
        }
        Command::Key(command) => key::run(&deployment, command).await?,
        Command::Connection(command) => accounts::connection(&deployment, command).await?,
        Command::User(command) => accounts::user(&deployment, command).await?,
        Command::Ledger(command) => ledger::run(&deployment, command).await?,
        Command::Fleet(command) => fleet::run(&deployment, command).await?,
        Command::Archive(command) => ledger::archive(&deployment, command).await?,
        Command::Approve { id: None, json, .. } => approve::list(&deployment, json).await?,
        Command::Approve { id: Some(id), by, .. } => {
            approve::decide(&deployment, &id, Decision::Approved, by).await?
        }
        Command::Deny { id, by } => approve::decide(&deployment, &id, Decision::Denied, by).await?,
        Command::Draft(arguments) => {
            // Nothing is printed on stdout unless all of it is, since that may be the policy itself.
            let accounts = crate::admin::accounts::for_command(&deployment).await?;
            let draft =
                exeat_authoring::draft::draft(&deployment, &arguments, &(accounts.clone() as _))
                    .await;
            accounts.finish().await;
            let draft = draft?;
            say(&draft.text)?;
            note(&draft.summary);
        }
        Command::Connect(arguments) => connect::run(arguments).await?,
        Command::Call(arguments) => return call::run(&deployment, arguments).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// A line on stdout. A reader that has gone, as after `| head`, is no error.
fn say(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", printable(text)) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::cannot("write the output")(error))
        }
        _ => Ok(()),
    }
}

/// One line a row, with the cells lined up.
fn columns<const N: usize>(rows: Vec<[String; N]>) -> String {
    let width = |column| {
        rows.iter().filter_map(|row| Some(str::chars(row.get::<usize>(column)?).count())).max()
    };
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// Asks at the terminal. Anything but a yes is a no.
fn agrees(question: &str) -> bool {
    note(&format!("{question} [y/N]"));
    let answer = std::io::stdin().lines().next().and_then(std::io::Result::ok);
    answer.is_some_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// A line on stderr.
fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

fn to_the_second(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
