//! `verify --pack` and `verify --proof`, which need no ledger.

use std::path::PathBuf;

use clap::Args;

use crate::{
    failure::{Exit, Failure},
    input::Scope,
    verify::AnchorFiles,
};

#[derive(Args)]
pub struct Files {
    #[arg(long, value_name = "FILE")]
    pack: Option<PathBuf>,
}

impl Files {
    pub fn are_given(&self) -> bool {
        self.pack.is_some()
    }
}

pub fn run(_scope: &Scope, _files: &Files, _anchors: &AnchorFiles) -> Result<Exit, Failure> {
    Err(Failure::Unanswerable("not built".into()))
}
