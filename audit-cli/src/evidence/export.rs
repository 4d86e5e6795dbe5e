//! `export`: its flags, and which of them go together.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches, ValueEnum};

use super::{
    pack,
    rows::{self, Shape},
};
use crate::{
    failure::{Exit, Failure},
    input::Scope,
    output::Format,
    search::Filter,
};

#[derive(Args)]
pub struct Arguments {
    /// What to write [default: what --format or a name ending in .csv says, else pack]
    #[arg(long, value_enum, value_name = "KIND")]
    r#as: Option<Kind>,
    /// The file to write, or the folder for several ledgers' packs. A pack needs one; the rest go to stdout without it
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Leave out the details: users, arguments, subjects and so on
    #[arg(long)]
    no_details: bool,
    /// Read the entries from this pack, once it verifies, and not from a ledger
    #[arg(long, value_name = "FILE")]
    pack: Option<PathBuf>,
    /// Put these checkpoints in the pack, so that whoever kept them can hold it against them
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "pack")]
    checkpoint: Vec<PathBuf>,
    // Before `filter`, which takes its values out of the matches.
    #[command(flatten)]
    given: GivenFilters,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
    /// All of one tenant's entries, which verify without the ledger
    Pack,
    /// For a spreadsheet
    Csv,
    /// One flat object a line
    Json,
    /// One OCSF event a line, for a security team's tools
    Ocsf,
}

/// Taken from the command line itself, so that a filter that is added later cannot be ignored.
struct GivenFilters {
    tenants: Vec<String>,
    other: Option<String>,
}

pub fn run(scope: &Scope, arguments: Arguments) -> Result<Exit, Failure> {
    let wrong = |message: &str| Err(Failure::Unanswerable(message.into()));
    let kind = arguments.kind(scope.format)?;
    let Arguments { out, no_details, pack, checkpoint, filter, given, .. } = arguments;
    let shape = match (kind, &pack) {
        (Some(Kind::Csv), _) => Shape::Csv,
        (Some(Kind::Json), _) => Shape::Json,
        (Some(Kind::Ocsf), _) => Shape::Ocsf,
        (None, Some(_)) if out.is_none() => Shape::Table,
        (_, Some(_)) => {
            return wrong("say how to write the pack's entries: --as csv, json or ocsf");
        }
        (_, None) => {
            return match (given.tenants.as_slice(), given.other, out) {
                (_, Some(flag), _) => wrong(&format!(
                    "a pack holds all of a tenant's entries, or it could not be shown to be \
                     complete, so it takes no --{flag}; filter when you read it, or use --as csv"
                )),
                ([tenant], None, Some(out)) => {
                    pack::make(scope, tenant, !no_details, &checkpoint, &out)
                }
                _ => wrong(
                    "a pack needs one --tenant NAME and --out FILE; for rows of any tenant, use \
                     --as csv, json or ocsf",
                ),
            };
        }
    };
    if !checkpoint.is_empty() {
        return wrong("only a pack holds checkpoints; `exeat-audit verify` checks the ledger's");
    }
    let job = rows::Job { shape, filter: &filter, details: !no_details, out: out.as_deref() };
    match pack {
        Some(pack) => job.of_pack(scope, &pack),
        None => job.of_ledger(scope).map(|()| Exit::Success),
    }
}

impl Arguments {
    fn kind(&self, format: Format) -> Result<Option<Kind>, Failure> {
        let ending = self.out.as_ref().and_then(|out| out.extension());
        let named = ending.filter(|ending| ending.eq_ignore_ascii_case("csv")).map(|_| Kind::Csv);
        match (self.r#as, format) {
            (kind, Format::Table) => Ok(kind.or(named)),
            (None | Some(Kind::Csv), Format::Csv) => Ok(Some(Kind::Csv)),
            (None | Some(Kind::Json | Kind::Ocsf), Format::Json) => {
                Ok(self.r#as.or(Some(Kind::Json)))
            }
            _ => Err(Failure::Unanswerable("--as and --format disagree; give only --as".into())),
        }
    }
}

impl FromArgMatches for GivenFilters {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let tenants = matches.get_many("tenant").into_iter().flatten().cloned().collect();
        let filters = Filter::augment_args(Command::new("export"));
        let mut others = filters.get_arguments().filter(|flag| flag.get_id() != "tenant");
        let other = others.find(|flag| matches.contains_id(flag.get_id().as_str()));
        Ok(Self { tenants, other: other.and_then(|flag| flag.get_long()).map(String::from) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Args for GivenFilters {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
