//! The checkpoints and receipts given by flag, and which ledger each is for.

use std::path::{Path, PathBuf};

use clap::Args;
use exeat_ledger::{Anchor, Checkpoint};

use super::{problem::Problem, receipts};
use crate::input::read_text;

#[derive(Args)]
pub struct AnchorFiles {
    /// A checkpoint kept elsewhere, which the ledger must contain; repeat it for several
    #[arg(long, value_name = "FILE", num_args = 1..)]
    checkpoint: Vec<PathBuf>,
    /// Receipts, or replies that hold them: one, an array, or one a line; repeat it for several
    #[arg(long, value_name = "FILE", num_args = 1..)]
    receipt: Vec<PathBuf>,
}

/// An anchor, and the file that it came from.
pub struct Evidence<'a> {
    pub anchor: Anchor,
    pub file: &'a Path,
}

impl AnchorFiles {
    /// All that could be read, and a problem for each file with more than that.
    pub fn read(&self) -> (Vec<Evidence<'_>>, Vec<Problem>) {
        type Parse = fn(&str, &mut Vec<Anchor>) -> Result<(), String>;
        let checkpoints = self.checkpoint.iter().map(|file| (file, parse_checkpoint as Parse));
        let receipts = self.receipt.iter().map(|file| (file, receipts::parse as Parse));

        let (mut evidence, mut problems) = (Vec::new(), Vec::new());
        for (file, parse) in checkpoints.chain(receipts) {
            let mut anchors = Vec::new();
            let text = read_text(file).map_err(|error| error.to_string());
            if let Err(cause) = text.and_then(|text| parse(&text, &mut anchors)) {
                let message = format!("cannot use {}: {cause}", file.display());
                problems.push(Problem::unchecked(message).in_file(file));
            }
            evidence.extend(anchors.into_iter().map(|anchor| Evidence { anchor, file }));
        }
        (evidence, problems)
    }
}

impl Evidence<'_> {
    /// Each ledger's share of `all`, given the ledgers' origins where those are known.
    ///
    /// What names none of them shows that a ledger is gone or was replaced. It goes to the
    /// likeliest places: those with no readable ledger, else those that nothing names, or all.
    pub fn share_out<'e>(all: &'e [Self], origins: &[Option<String>]) -> Vec<Vec<&'e Self>> {
        let suspicion = |origin: &Option<String>| {
            (origin.is_none(), !all.iter().any(|evidence| evidence.names(origin)))
        };
        let likeliest = origins.iter().map(suspicion).max();
        let share = |origin| {
            let suspect = Some(suspicion(origin)) == likeliest;
            let stray = |evidence: &Self| !origins.iter().any(|origin| evidence.names(origin));
            all.iter().filter(|it| it.names(origin) || (suspect && stray(it))).collect()
        };
        origins.iter().map(share).collect()
    }

    pub fn size(&self) -> u64 {
        self.anchor.checkpoint.size()
    }

    pub fn describe(&self) -> String {
        match self.anchor.entry {
            Some((seq, _)) => format!("the receipt for entry {seq} in {}", self.file.display()),
            None => format!("the checkpoint {}", self.file.display()),
        }
    }

    fn names(&self, origin: &Option<String>) -> bool {
        origin.as_deref() == Some(self.anchor.checkpoint.origin())
    }
}

fn parse_checkpoint(text: &str, anchors: &mut Vec<Anchor>) -> Result<(), String> {
    if text.trim_start().starts_with(['{', '[']) {
        return Err("it is JSON, not a checkpoint; give receipts with --receipt".into());
    }
    anchors.push(text.parse::<Checkpoint>().map_err(|error| error.to_string())?.into());
    Ok(())
}
