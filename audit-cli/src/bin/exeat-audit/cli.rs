//! The command line.

use std::{
    env::{self, args_os},
    num::NonZero,
    path::PathBuf,
};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use exeat_audit::{
    Field, Filter, Inputs, Period, Selection, filter, packs,
    questions::{keys::Review, stats::By},
    verify::AnchorFiles,
    zone,
};
use exeat_ledger::subject::SubjectId;

use crate::{console, export, forward, output::Format, prove, report, witness};

/// Verifies and searches an Exeat ledger, offline. It never writes to the ledger.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 intact or answered, 1 not intact, 2 could not check."
)]
pub struct Cli {
    #[command(flatten)]
    pub before: Shared,
    #[command(subcommand)]
    pub command: Command,
}

// Building the options of every command would take a twentieth of a selective search.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Check that nothing in the ledger was changed, removed or cut off
    Verify {
        #[command(flatten)]
        anchors: AnchorFiles,
        #[command(flatten)]
        files: packs::Files,
    },
    /// List the entries that match, oldest first
    Query {
        /// Stop after this many entries
        #[arg(long, value_name = "N")]
        limit: Option<NonZero<u64>>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Count the calls that match, by group
    Stats {
        /// What to group by; several make finer groups
        #[arg(long, value_enum, value_delimiter = ',', default_value = "tool")]
        by: Vec<By>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Which calls released this subject's data, and which fields?
    Subject {
        /// Such as customer:42; give several if one person has several ids
        #[arg(value_name = "TYPE:ID", value_parser = filter::subject, required = true)]
        subjects: Vec<SubjectId>,
        /// Write a page to hand to that person, such as customer-42.html. It names nobody else
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// On that page, name the users for whom the agents acted
        #[arg(long, requires = "out")]
        staff: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Whose data did this key, user or agent get? With --format csv, the list to notify
    Breach(Selection),
    /// Who read unusually many people, at unusual hours, or a field for the first time?
    Unusual(Selection),
    /// Which keys still work, what do they reach, and which are unused or never expire?
    Keys(Review),
    /// Has this field ever left?
    Field {
        /// A field's or column's name, or part of a path: passport, bookings.extra
        name: Field,
        #[command(flatten)]
        selection: Selection,
    },
    /// Who used an unfiltered tool, how often, and for what stated purpose?
    Unfiltered(Selection),
    /// What was refused, and why? Which writes have no known outcome?
    Refusals(Selection),
    /// Which policy was in force for this entry, and what changed from the one before?
    Policy(OneEntry),
    /// When was the gateway, or the whole fleet, not running or unable to record?
    Gaps(Period),
    /// Which erasures were made, and has every gateway of a fleet recorded each?
    Erasures,
    /// Is this reply, which an agent kept, really what was released?
    Reply {
        /// One reply as JSON, with its receipt
        file: PathBuf,
    },
    /// Print one entry in full
    Show(OneEntry),
    /// List the last entries that match
    Tail {
        /// How many entries to list
        #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
        lines: usize,
        /// Go on listing entries as they are sealed, until interrupted
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Print a proof of one entry, which shows no other
    Prove(prove::Arguments),
    /// Write out entries: a tenant's pack that verifies by itself, CSV or OCSF
    Export(export::Arguments),
    /// Send verified entries to a SIEM as they are sealed, in order and at least once
    Forward(forward::Arguments),
    /// Write a report to file, as one HTML page
    Report(report::Arguments),
    /// Open a read-only console in the browser, which answers all of these
    Serve(console::Arguments),
    /// Run a witness, which cosigns a gateway's checkpoints and remembers them
    Witness(witness::Arguments),
    /// Print each ledger's latest signed checkpoint, to keep somewhere else
    Checkpoint,
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct OneEntry {
    /// The entry's number, as `query` and receipts give it
    pub seq: u64,
}

// These are declared on both sides of the subcommand. If a `global` option is given on both, clap
// keeps only the later values, and a ledger would go unchecked.
#[derive(Args, Default)]
#[command(next_help_heading = "Ledger and output")]
pub struct Shared {
    #[command(flatten)]
    inputs: Inputs,
    /// How to print the answer [default: table]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The zone of dates and times, such as Europe/Berlin [default: $EXEAT_TIME_ZONE, or UTC]
    #[arg(long, value_name = "NAME")]
    time_zone: Option<String>,
}

impl Cli {
    /// Describes the command line, with the shared options after each command that `is_wanted`.
    pub fn definition(is_wanted: impl Fn(&str) -> bool) -> clap::Command {
        Self::command().mut_subcommands(|command| match command.get_name() {
            name if name == "completions" || !is_wanted(name) => command,
            "forward" => {
                let command = Shared::augment_args(command).next_help_heading(None);
                command.mut_arg("format", forward::format_flag)
            }
            _ => Shared::augment_args(command).next_help_heading(None),
        })
    }

    /// Reads the command line, and sets the time zone for the whole process.
    pub fn read() -> Result<(Command, Inputs, Format), clap::Error> {
        let (mut command, Shared { inputs, format, time_zone }) = Self::parse_and_join()?;
        let usual = || env::var("EXEAT_TIME_ZONE").ok().filter(|name| !name.is_empty());
        if let Some(name) = time_zone.or_else(usual) {
            let wrong = |why| clap::Error::raw(ErrorKind::InvalidValue, format!("{why}\n"));
            zone::choose(&name).map_err(wrong)?;
            // The dates were parsed before the zone was known.
            (command, _) = Self::parse_and_join()?;
        }
        Ok((command, inputs, format.unwrap_or_default()))
    }

    /// Joins the options before the command and those after it.
    fn parse_and_join() -> Result<(Command, Shared), clap::Error> {
        let matches =
            Self::definition(|name| args_os().any(|word| word == name)).try_get_matches()?;
        let Self { before: Shared { mut inputs, format, time_zone }, command } =
            Self::from_arg_matches(&matches)?;
        let after = matches.subcommand().filter(|(name, _)| *name != "completions");
        let after = after.map_or(Ok(Shared::default()), |(_, it)| Shared::from_arg_matches(it))?;
        inputs.ledger.extend(after.inputs.ledger);
        inputs.key.extend(after.inputs.key);
        inputs.gateway.extend(after.inputs.gateway);
        inputs.without.extend(after.inputs.without);
        inputs.successor.extend(after.inputs.successor);
        inputs.no_index |= after.inputs.no_index;
        inputs.aws_role |= after.inputs.aws_role;
        let (format, time_zone) = (after.format.or(format), after.time_zone.or(time_zone));
        Ok((command, Shared { inputs, format, time_zone }))
    }
}
