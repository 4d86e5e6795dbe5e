//! SQLite's errors quote values and hidden names, so the model gets our words for them.

use exeat_core::{FailureKind, Message, message};
use rusqlite::ErrorCode;

use super::functions;
use crate::sql::request::Trouble;

pub(super) fn while_compiling(error: rusqlite::Error) -> Trouble {
    let said = text_of(&error);
    // Every name was resolved by the guard, so one that is missing is the operator's.
    let is_the_agents = code(&error) == Some(ErrorCode::Unknown)
        && !["no such column", "no such table", "not authorized"]
            .iter()
            .any(|words| said.contains(words));
    if is_the_agents {
        Trouble::Invalid { advice: fault_in_text(&said), said }
    } else {
        while_running(error)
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

pub(super) fn while_running(error: rusqlite::Error) -> Trouble {
    let said = text_of(&error);
    let advice = [
        ("overflow", message!("a number overflowed")),
        ("JSON", message!("a value or a path is not valid JSON")),
        ("ntile", message!("ntile takes a positive number")),
        ("mismatch", message!("a value has the wrong type")),
    ];
    match code(&error) {
        Some(
            ErrorCode::OperationInterrupted | ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked,
        ) => Trouble::Timeout,
        Some(ErrorCode::OutOfMemory | ErrorCode::TooBig) => Trouble::TooCostly,
        _ if said.contains("too complex") || said == functions::NEEDLE_TOO_LONG => {
            Trouble::TooCostly
        }
        Some(ErrorCode::SystemIoFailure) => {
            Trouble::connection(FailureKind::Lost, "its file cannot be read or written")
        }
        _ => Trouble::Failed { advice: advice_on(&said, advice), said },
    }
}

fn code(error: &rusqlite::Error) -> Option<ErrorCode> {
    match error {
        rusqlite::Error::SqlInputError { error, .. } => Some(error.code),
        other => other.sqlite_error_code(),
    }
}

/// An error's message without the SQL, which rusqlite adds to some.
pub(super) fn text_of(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    }
}
