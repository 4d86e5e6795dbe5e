//! `export`: its flags, and which of them go together.

pub mod ocsf;
mod pack;
mod rows;

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use exeat_audit::{Exit, Failure, Filter, Period, Result, Scope, Selection};

use self::pack::PackJob;
pub use self::rows::leave_out_details;
use crate::output::Format;

#[derive(Args)]
pub struct Arguments {
    /// What to write [default: what --format or a name ending in .csv says, else pack]
    #[arg(long, value_enum, value_name = "KIND")]
    r#as: Option<Layout>,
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
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Layout {
    /// All of one tenant's entries, which verify without the ledger
    Pack,
    /// For a spreadsheet
    Csv,
    /// One flat object a line
    Json,
    /// One OCSF event a line, for a security team's tools
    Ocsf,
    #[value(skip)]
    Table,
}

pub fn run(scope: &Scope, format: Format, arguments: Arguments) -> Result<Exit> {
    let wrong = |message: &str| Err(Failure::Unanswerable(message.into()));
    let kind = arguments.kind(format)?;
    let Arguments { out, no_details, pack, checkpoint, filter, .. } = arguments;
    let layout = match (kind, &pack) {
        (Some(layout), _) if layout != Layout::Pack => layout,
        (None, Some(_)) if out.is_none() => Layout::Table,
        (_, Some(_)) => {
            return wrong("say how to write the pack's entries: --as csv, json or ocsf");
        }
        (_, None) => {
            return match (filter.selection.tenant.as_slice(), other_filter(&filter), out) {
                (_, Some(flag), _) => wrong(&format!(
                    "a pack holds all of a tenant's entries, or it could not be shown to be \
                     complete, so it takes no --{flag}; filter when you read it, or use --as csv"
                )),
                ([tenant], None, Some(out)) => {
                    let (details, checkpoints) = (!no_details, &checkpoint);
                    pack::make(scope, &PackJob { tenant, details, checkpoints, format }, &out)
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
    let job = rows::RowsJob { layout, filter: &filter, details: !no_details, out: out.as_deref() };
    match pack {
        Some(pack) => job.of_pack(scope, &pack),
        None => job.of_ledger(scope).map(|()| Exit::Success),
    }
}

impl Arguments {
    fn kind(&self, format: Format) -> Result<Option<Layout>> {
        let ending = self.out.as_ref().and_then(|out| out.extension());
        let named = ending.filter(|ending| ending.eq_ignore_ascii_case("csv")).map(|_| Layout::Csv);
        match (self.r#as, format) {
            (kind, Format::Table) => Ok(kind.or(named)),
            (None | Some(Layout::Csv), Format::Csv) => Ok(Some(Layout::Csv)),
            (None | Some(Layout::Json | Layout::Ocsf), Format::Json) => {
                Ok(self.r#as.or(Some(Layout::Json)))
            }
            _ => Err(Failure::Unanswerable("--as and --format disagree; give only --as".into())),
        }
    }
}

/// Names a filter other than `--tenant` that was given. Every field is listed, so that a new
/// filter cannot be ignored.
fn other_filter(filter: &Filter) -> Option<&'static str> {
    let Filter { selection, approver, outcome, reason, field, subject, kind, counted } = filter;
    let Selection { tenant: _, agent, key_id, user, tool, conversation, period } = selection;
    let Period { since, until, on } = period;
    let names = [("agent", agent), ("key-id", key_id), ("user", user), ("tool", tool)];
    let more = [("approver", approver), ("outcome", outcome), ("reason", reason), ("kind", kind)];
    let names = names.into_iter().chain(more).chain([("conversation", conversation)]);
    let names = names.map(|(flag, it)| (flag, it.is_empty()));
    let times = [("since", since), ("until", until), ("on", on)].map(|it| (it.0, it.1.is_none()));
    let contents = [("field", field.is_empty()), ("subject", subject.is_empty())];
    let contents = contents.into_iter().chain([("figure", counted.is_none())]);
    names.chain(times).chain(contents).find(|(_, is_absent)| !is_absent).map(|(flag, _)| flag)
}
