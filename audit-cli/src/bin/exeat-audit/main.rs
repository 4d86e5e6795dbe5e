//! `exeat-audit`: verifies and searches Exeat ledgers. It only ever reads them.

mod answers;
mod cli;
mod console;
mod export;
mod forward;
mod output;
mod people;
mod progress;
mod prove;
mod report;
mod service;
mod show;
mod verdicts;
mod witness;

use std::{process::ExitCode, sync::Arc};

use exeat_audit::{Exit, Result, Scope, packs, verify};

use self::{
    cli::{Cli, Command},
    progress::Stderr,
};

/// One thread reads and another frees what it read, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let exit = match run() {
        Ok(exit) => exit,
        Err(failure) if failure.is_closed_pipe() => Exit::Success,
        Err(failure) => {
            output::tell("error", &failure);
            failure.exit()
        }
    };
    ExitCode::from(exit as u8)
}

fn run() -> Result<Exit> {
    let (command, inputs, format) = Cli::read().unwrap_or_else(|error| error.exit());
    let open = || Scope::open(inputs.clone(), Arc::new(Stderr));
    let open_for_verifying = || Scope::open_for_verifying(inputs.clone(), Arc::new(Stderr));
    match command {
        Command::Verify { anchors, files } if files.are_given() => {
            return verdicts::of_file(&packs::check(&open()?, &files, &anchors)?, format);
        }
        Command::Verify { anchors, .. } => {
            let found = verify::ledgers(&open_for_verifying()?, &anchors);
            return verdicts::of_ledgers(&found, format);
        }
        Command::Prove(it) => return prove::run(&open()?, it),
        Command::Export(it) => return export::run(&open()?, format, it),
        Command::Forward(it) => return forward::run(inputs, format, it),
        Command::Report(it) => return report::run(&open()?, format, it),
        Command::Serve(it) => return open().and_then(|_| console::run(inputs, it)),
        Command::Witness(it) => return witness::run(&open()?, it),
        Command::Reply { file } => return answers::reply(&open()?, format, &file),
        Command::Stats { by, filter } => answers::stats(&open()?, format, &filter, &by),
        Command::Subject { subjects, selection, out: None, .. } => {
            answers::subject(&open()?, format, &selection, &subjects)
        }
        Command::Subject { subjects, selection, out: Some(out), staff } => {
            report::statement::write(&open()?, format, &selection, &subjects, staff, &out)
        }
        Command::Breach(it) => people::breach(&open()?, format, &it),
        Command::Unusual(it) => people::unusual(&open()?, format, &it),
        Command::Keys(it) => people::keys(&open()?, format, &it),
        Command::Field { name, selection } => answers::field(&open()?, format, &selection, &name),
        Command::Unfiltered(it) => answers::unfiltered(&open()?, format, &it),
        Command::Refusals(it) => answers::refusals(&open()?, format, &it),
        Command::Policy(it) => answers::policy(&open()?, format, it.seq),
        Command::Gaps(it) => answers::gaps(&open()?, format, &it),
        Command::Erasures => answers::erasures(&open_for_verifying()?.without_absent(), format),
        Command::Query { filter, limit } => {
            show::query(&open()?, format, &filter, limit.map_or(u64::MAX, u64::from))
        }
        Command::Tail { lines, follow, filter } => {
            show::tail(&open()?, format, &filter, lines, follow)
        }
        Command::Show(it) => show::entry(&open()?, format, it.seq),
        Command::Checkpoint => show::checkpoint(&open_for_verifying()?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut Cli::definition(|_| true),
                "exeat-audit",
                &mut script,
            );
            // For bash, clap_complete 4.6 spells a hyphen in the program's name in two ways, and
            // so finds no command's options.
            let script = String::from_utf8_lossy(&script);
            output::print(&script.replace("exeat__subcmd__audit", "exeat__audit"))
        }
    }
    .map(|()| Exit::Success)
}
