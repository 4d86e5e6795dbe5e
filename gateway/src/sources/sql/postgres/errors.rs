//! PostgreSQL's errors quote values, so only those about a query's own text are shown.

use tokio_postgres::error::ErrorPosition;

use crate::sources::{Failure, failure::Kind, sql::request::Trouble};

pub(super) fn trouble(error: tokio_postgres::Error) -> Trouble {
    // The transaction ends with its connection, so nothing was changed.
    let closed = || Trouble::Connection(Failure::new(Kind::Closed, "the connection to it broke"));
    let Some(refusal) = error.as_db_error() else { return closed() };
    let (code, said) = (refusal.code().code(), refusal.message().to_owned());
    let advice = match (code.get(..2).unwrap_or_default(), code) {
        (_, "57014") => return Trouble::Timeout,
        ("08" | "57", _) => return closed(),
        (_, "53200" | "53400") | ("54", _) => return Trouble::TooCostly,
        // The guard resolved every name, so one that is missing or forbidden is the operator's.
        (_, "42703" | "42P01" | "42501") => None,
        // Only analysis points at a place in our text, and it reads no row. A place in a
        // function's text is another matter.
        _ if matches!(refusal.position(), Some(ErrorPosition::Original(_))) => {
            return Trouble::Invalid { shown: said.clone(), said };
        }
        (_, "22012") => Some("it divides by zero; guard the divisor with NULLIF"),
        (_, "22P02" | "22007" | "22008" | "22018") => {
            Some("a value cannot be read as the type that it is converted to")
        }
        (_, "22003") => Some("a number is out of range for its type"),
        (_, "2201B" | "22025") => Some("a pattern is not valid"),
        (_, "21000") => Some("a subquery that stands for one value gave more than one row"),
        ("22", _) => Some("a function was given a value that it does not take"),
        ("42" | "0A", _) => {
            Some("it uses types or features in a way that PostgreSQL does not allow")
        }
        _ => None,
    };
    Trouble::Failed { advice, said }
}
