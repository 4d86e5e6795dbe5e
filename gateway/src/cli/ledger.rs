//! `exeat ledger`.

use clap::Subcommand;

use super::{note, say};
use crate::{
    admin::ledger::{Task, carry_out},
    deployment::Deployment,
    error::Result,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Change the signing key, and print the new public one. ledger.pub still verifies everything
    RotateKey,
    /// Record the end of a tenant's entries so far, so that its pack is provably complete
    Mark {
        #[arg(long)]
        tenant: Option<String>,
    },
}

pub(super) async fn run(deployment: &Deployment, command: Command) -> Result<()> {
    let task = match command {
        Command::RotateKey => Task::RotateKey,
        Command::Mark { tenant } => Task::Mark { tenant },
    };
    let answer = carry_out(deployment, task).await?;
    say(&answer.text)?;
    answer.aside.iter().for_each(|aside| note(aside));
    Ok(())
}
