//! `exeat ledger`, and `exeat archive`, whose commands are tasks of the same kind.

use std::io::IsTerminal;

use clap::Subcommand;
use exeat_base::{Deployment, Error, Result};
use exeat_policy::is_name;

use super::{agrees, note, say};
use crate::admin::{
    Author,
    ledger::{Answer, Erasure, Task, carry_out, restore, succeed},
};

/// A shorter word is in nearly every detail, and so is a shorter part of one.
const MIN_WORD_BYTES: usize = 2;
const MIN_SUBSTRING_BYTES: usize = 3;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Erase the details that concern one person or thing. The entries stay, and still verify
    Erase {
        /// Whose subject it is. Leave it out if the policy says tenancy = "single"
        #[arg(long)]
        tenant: Option<String>,
        /// As the ledger lists it, such as customer:42
        #[arg(long, value_name = "TYPE:ID", value_parser = subject)]
        subject: String,
        /// Also erase the tenant's details that hold this text as whole words, in any case. Can be repeated
        #[arg(long, value_name = "TEXT", value_parser = text)]
        containing: Vec<String>,
        /// Also erase the other matches of those texts, such as inside a longer word. Look at them first
        #[arg(long, requires = "containing")]
        substring: bool,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        author: Author,
    },
    /// Apply the policy's keep_details and keep_entries now
    Prune {
        /// Do not ask first
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        author: Author,
    },
    /// Stop all erasure and pruning, for the whole ledger or one tenant
    Hold {
        /// Only this tenant's entries
        #[arg(long)]
        tenant: Option<String>,
        #[command(flatten)]
        author: Author,
        /// Show the open holds instead
        #[arg(long, conflicts_with_all = ["tenant", "by", "reason", "release"])]
        list: bool,
        /// End the hold with this number, or in a fleet this id, instead
        #[arg(long, value_name = "NUMBER", conflicts_with = "tenant")]
        release: Option<String>,
    },
    /// List the fleet's erasures, and the gateways on which each is pending
    Erasures,
    /// Record the end of a tenant's entries so far, so that its pack is provably complete
    Mark {
        /// Whose pack to close
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Change the signing key, and print the new public one. ledger.pub still verifies everything
    RotateKey,
    /// After a restore or a lost key, keep the old ledger and start a new one that names it
    Succeed {
        /// Even though nothing is wrong with the ledger
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub(super) enum ArchiveCommand {
    /// Bring the archive up to date now, erasures included
    Copy,
    /// Free the disk of the segments that are older than keep_local, once they are read back
    Drop {
        /// Every segment but the last, whatever its age
        #[arg(long)]
        all: bool,
    },
    /// Fetch what the ledger's folder lacks. If its end was lost, start its successor too
    Restore {
        /// Even if the archive's copy does not verify, or a later ledger took over from it
        #[arg(long)]
        force: bool,
    },
}

pub(super) async fn run(deployment: &Deployment, command: Command) -> Result<()> {
    let nobody = Author::default();
    let (task, author) = match command {
        Command::Erase { tenant, subject, containing, substring, yes, author } => {
            if substring && containing.iter().any(|text| text.len() < MIN_SUBSTRING_BYTES) {
                return Err(Error::new("so short a part of a word is in nearly every detail")
                    .help("give at least 3 letters, or leave --substring out"));
            }
            let erasure =
                Erasure { tenant, subject, containing, substring, who: Default::default() };
            let task = |confirmed| Task::Erase { erasure: erasure.clone(), confirmed };
            return remove(deployment, task, author, yes).await;
        }
        Command::Prune { yes, author } => {
            return remove(deployment, |confirmed| Task::Prune { confirmed }, author, yes).await;
        }
        Command::Succeed { force } => return tell(succeed(deployment, force).await?),
        Command::Hold { list: true, .. } => (Task::ListHolds, nobody),
        Command::Hold { release: Some(hold), author, .. } => (Task::Release { hold }, author),
        Command::Hold { tenant, author, .. } => (Task::Hold { tenant }, author),
        Command::Mark { tenant } => (Task::Mark { tenant }, nobody),
        Command::Erasures => (Task::ListErasures, nobody),
        Command::RotateKey => (Task::RotateKey, nobody),
    };
    tell(carry_out(deployment, task, author).await?)
}

pub(super) async fn archive(deployment: &Deployment, command: ArchiveCommand) -> Result<()> {
    tell(match command {
        ArchiveCommand::Copy => carry_out(deployment, Task::Copy, Author::default()).await?,
        ArchiveCommand::Drop { all } => {
            carry_out(deployment, Task::Drop { all }, Author::default()).await?
        }
        ArchiveCommand::Restore { force } => restore(deployment, force).await?,
    })
}

/// Shows what would go, and asks, unless the answer was given as `yes`.
async fn remove(
    deployment: &Deployment,
    task: impl Fn(bool) -> Task,
    author: Author,
    yes: bool,
) -> Result<()> {
    let answer = carry_out(deployment, task(yes), author.clone()).await?;
    if !answer.asks {
        return tell(answer);
    }
    say(&answer.text)?;
    answer.shortfall.iter().for_each(|shortfall| note(&format!("warning: {shortfall}")));
    if !std::io::stdin().is_terminal() {
        return Err(Error::new("nothing was changed, since there is no terminal to ask on")
            .help("add --yes to go ahead"));
    }
    if !agrees("\nThis cannot be undone. Go ahead?") {
        return Err(Error::new("nothing was changed"));
    }
    tell(carry_out(deployment, task(true), author).await?)
}

fn tell(answer: Answer) -> Result<()> {
    say(&answer.text)?;
    answer.aside.iter().for_each(|aside| note(aside));
    answer.shortfall.map_or(Ok(()), Err)
}

/// As the gateway records it, which cuts a long id.
fn subject(text: &str) -> Result<String, &'static str> {
    let parts = text.split_once(':').map(|(kind, id)| (kind.trim(), id.trim()));
    let parts = parts.filter(|(kind, id)| is_name(kind) && !id.is_empty());
    let subject = parts.and_then(|(kind, id)| {
        exeat_base::subject::subject(kind, &serde_json::to_string(id).ok()?)
    });
    subject.ok_or("write the subject's type and id, as in customer:42")
}

fn text(text: &str) -> Result<String, &'static str> {
    let text = Some(text.trim()).filter(|text| text.len() >= MIN_WORD_BYTES);
    text.map(String::from)
        .ok_or("so short a text is in nearly every detail; give at least 2 letters")
}
