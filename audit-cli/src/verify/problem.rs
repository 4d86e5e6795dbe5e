//! One reason why a ledger is not called intact.

use std::{fmt::Display, io, path::Path};

use exeat_ledger::Fault;
use serde::Serialize;

use super::report::Verdict;

#[derive(Clone, Serialize)]
pub struct Problem {
    pub verdict: Verdict,
    /// Complete by itself: the other keys repeat parts of it for programs.
    pub message: String,
    pub advice: Option<String>,
    pub(super) file: Option<String>,
    pub(super) line: Option<u64>,
    pub(super) entry: Option<u64>,
    /// Another gateway has seen entries beyond the ledger's end, and says nothing against the rest.
    #[serde(skip)]
    pub is_loss: bool,
}

impl Problem {
    pub fn new(verdict: Verdict, message: impl Display) -> Self {
        let message = message.to_string();
        Self { verdict, message, advice: None, file: None, line: None, entry: None, is_loss: false }
    }

    pub fn not_intact(message: impl Display) -> Self {
        Self::new(Verdict::NotIntact, message)
    }

    pub fn unchecked(message: impl Display) -> Self {
        Self::new(Verdict::CouldNotCheck, message)
    }

    pub fn bad_memory(file: &Path, error: &io::Error) -> Self {
        let message = format!("cannot use the memory of the last verify: {error}");
        let advice = format!(
            "restore {}, or delete it and verify with a checkpoint that you kept",
            file.display()
        );
        Self { advice: Some(advice), ..Self::unchecked(message).in_file(file) }
    }

    pub fn lines(problems: &[Self]) -> Vec<(&'static str, String)> {
        let lines =
            |it: &Self| [("Problem:", Some(it.message.clone())), ("Advice:", it.advice.clone())];
        problems.iter().flat_map(lines).filter_map(|(label, text)| Some((label, text?))).collect()
    }

    pub fn in_file(self, file: &Path) -> Self {
        Self { file: Some(file.to_string_lossy().into()), ..self }
    }

    pub fn at_entry(self, entry: u64) -> Self {
        Self { entry: Some(entry), ..self }
    }

    pub fn advising(self, advice: &str) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// For what only the memory objects to. It comes after any other advice, as the last resort.
    pub fn unless_deliberate(self, memory: &Path) -> Self {
        let advice = format!(
            "if you know that this was done on purpose, delete {} and verify again",
            memory.display()
        );
        let first =
            self.advice.as_ref().map_or_else(String::new, |it| format!("{it}; otherwise, "));
        Self { advice: Some(first + &advice), ..self }
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        let problem = Self::not_intact(&fault).in_file(&fault.file).at_entry(fault.entry);
        Self { line: fault.line, ..problem }
    }
}
