//! `exeat status`.

use std::process::ExitCode;

use crate::{
    deployment::Deployment,
    error::{Error, Result},
};

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) async fn run(_deployment: &Deployment, _arguments: Arguments) -> Result<ExitCode> {
    Err(Error::new("not built"))
}
