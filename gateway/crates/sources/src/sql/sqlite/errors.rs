//! SQLite's errors quote values and hidden names, so the model gets our words for them.

use std::{ffi::c_int, num::NonZero, path::Path};

use exeat_core::{FailureKind, Message, message};
use rusqlite::{ErrorCode, ffi};
use serde::{Deserialize, Serialize};

use crate::sql::request::Trouble;

/// An error as SQLite gave it, in a form that a child can send.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fault {
    stage: Stage,
    code: Option<NonZero<c_int>>,
    said: String,
}

#[derive(Clone, Serialize, Deserialize)]
enum Stage {
    Opening,
    Compiling,
    Running,
}

impl Fault {
    pub fn other(said: impl ToString) -> Self {
        Self { stage: Stage::Running, code: None, said: said.to_string() }
    }

    pub fn compiling(error: rusqlite::Error) -> Self {
        Self { stage: Stage::Compiling, ..error.into() }
    }

    pub fn opening(self, path: &Path) -> Self {
        let said = format!("{} cannot be opened: {}", path.display(), self.said);
        Self { stage: Stage::Opening, said, ..self }
    }

    pub fn is_busy(&self) -> bool {
        self.code() == Some(ErrorCode::DatabaseBusy)
    }

    fn code(&self) -> Option<ErrorCode> {
        self.code.map(|code| ffi::Error::new(code.get()).code)
    }

    /// Every name was resolved by the guard, so one that is missing is the operator's fault.
    fn is_in_the_text(&self) -> bool {
        let is_said = |words: &&str| self.said.contains(words);
        self.code() == Some(ErrorCode::Unknown)
            && !["no such column", "no such table", "not authorized"].iter().any(is_said)
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            // As a text, this one would hold the SQL too.
            rusqlite::Error::SqlInputError { error, msg, .. } => {
                Self { code: Some(error.extended_code), ..Self::other(msg) }
            }
            other => {
                Self { code: other.sqlite_error().map(|it| it.extended_code), ..Self::other(other) }
            }
        }
    }
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        match fault.stage {
            Stage::Opening => Self::connection(FailureKind::Unreachable, fault.said),
            Stage::Compiling if fault.is_in_the_text() => {
                Self::Invalid { advice: fault_in_text(&fault.said), said: fault.said }
            }
            Stage::Compiling | Stage::Running => while_running(fault.code(), fault.said),
        }
    }
}

/// SQLite has one code for every fault in a query's text, so they are told apart by its words.
fn fault_in_text(said: &str) -> Message {
    let faults = [
        ("wrong number of arguments", message!("a function has the wrong number of arguments")),
        ("no such function", message!("a function is unknown to this version of SQLite")),
        (
            "misuse of aggregate",
            message!("an aggregate stands in WHERE or inside another; use HAVING or a subquery"),
        ),
        ("aggregate", message!("an aggregate stands where none may, or a clause needs one")),
        (
            "window",
            message!(
                "a window function lacks OVER, stands outside the select list and ORDER BY, or has a clause that it does not take"
            ),
        ),
        ("frame", message!("a window's frame is not valid")),
        ("RANGE", message!("a RANGE frame with an offset needs exactly one ORDER BY term")),
        (
            "number of result columns",
            message!("the two sides of a set operation have different numbers of columns"),
        ),
        ("number of terms", message!("the rows of VALUES have different numbers of columns")),
        ("columns", message!("a subquery or a row has the wrong number of columns")),
        ("row value", message!("a row stands where one value is expected")),
        ("BY term", message!("a term of ORDER BY or GROUP BY is not a column of the result")),
        (
            "recursive",
            message!("a recursive CTE may refer to itself only once, in the FROM after UNION"),
        ),
        (
            "circular",
            message!("a recursive CTE may refer to itself only once, in the FROM after UNION"),
        ),
        ("collation", message!("a collation is unknown")),
        ("syntax", message!("its syntax is not SQLite's")),
    ];
    advice_on(said, faults).unwrap_or(message!("it uses a form that SQLite does not allow"))
}

fn advice_on<const N: usize>(said: &str, by_words: [(&str, Message); N]) -> Option<Message> {
    by_words.into_iter().find(|(words, _)| said.contains(words)).map(|(_, advice)| advice)
}

fn while_running(code: Option<ErrorCode>, said: String) -> Trouble {
    let advice = [
        ("overflow", message!("a number overflowed")),
        ("JSON", message!("a value or a path is not valid JSON")),
        ("ntile", message!("ntile takes a positive number")),
        ("mismatch", message!("a value has the wrong type")),
    ];
    match code {
        Some(
            ErrorCode::OperationInterrupted | ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked,
        ) => Trouble::Timeout,
        Some(ErrorCode::OutOfMemory | ErrorCode::TooBig) => Trouble::TooCostly,
        _ if said.contains("too complex") => Trouble::TooCostly,
        Some(ErrorCode::SystemIoFailure) => {
            Trouble::connection(FailureKind::Lost, "its file cannot be read or written")
        }
        _ => Trouble::Failed { advice: advice_on(&said, advice), said },
    }
}
