//! `report`.

use clap::Args;

use crate::{
    failure::{Exit, Failure},
    input::Scope,
};

#[derive(Args)]
pub struct Arguments {}

pub fn run(_scope: &Scope, _arguments: Arguments) -> Result<Exit, Failure> {
    Err(Failure::Unanswerable("not built".into()))
}
