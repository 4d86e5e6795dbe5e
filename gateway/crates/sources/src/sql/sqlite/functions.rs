//! The functions that the guard's SQL calls, and the mathematical ones that the bundled SQLite
//! is built without.

use exeat_core::pseudonym;
use exeat_sql_guard::SQLITE_PSEUDONYM_FUNCTION;
use rusqlite::{
    Connection, Result,
    functions::{Context, FunctionFlags},
    types::{Value, ValueRef},
};

type Unary = (&'static str, fn(f64) -> f64);
type Binary = (&'static str, fn(f64, f64) -> f64);

const ROUNDING: [Unary; 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
const LOGARITHMS: [Unary; 4] =
    [("ln", f64::ln), ("log", f64::log10), ("log10", f64::log10), ("log2", f64::log2)];
#[rustfmt::skip]
const UNARY: [Unary; 16] = [
    ("acos", f64::acos), ("acosh", f64::acosh), ("asin", f64::asin), ("asinh", f64::asinh), ("atan", f64::atan), ("atanh", f64::atanh),
    ("cos", f64::cos), ("cosh", f64::cosh), ("sin", f64::sin), ("sinh", f64::sinh), ("tan", f64::tan), ("tanh", f64::tanh),
    ("degrees", f64::to_degrees), ("radians", f64::to_radians), ("exp", f64::exp), ("sqrt", f64::sqrt),
];
const BINARY: [Binary; 5] = [
    ("atan2", f64::atan2),
    ("pow", f64::powf),
    ("power", f64::powf),
    ("mod", |a, b| a % b),
    ("log", |base, x| if base > 1.0 && x > 0.0 { x.ln() / base.ln() } else { f64::NAN }),
];

/// SQLite stores NaN as NULL, which is what these give outside their domain.
pub(super) fn add_to(connection: &mut Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    connection.create_scalar_function(SQLITE_PSEUDONYM_FUNCTION, 2, flags, |call| {
        Ok(call
            .get_raw(0)
            .as_bytes()
            .ok()
            .zip(call.get_raw(1).as_bytes().ok())
            .map(|(key, value)| pseudonym(key, value)))
    })?;
    connection.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))?;
    for (name, round) in ROUNDING {
        connection.create_scalar_function(name, 1, flags, move |call| {
            Ok(whole(call).map_or_else(|| Value::Real(round(number(call, 0))), Value::Integer))
        })?;
    }
    for (name, logarithm) in LOGARITHMS {
        connection.create_scalar_function(name, 1, flags, move |call| {
            Ok(Some(number(call, 0)).filter(|x| *x > 0.0).map(logarithm))
        })?;
    }
    for (name, function) in UNARY {
        connection
            .create_scalar_function(name, 1, flags, move |call| Ok(function(number(call, 0))))?;
    }
    for (name, function) in BINARY {
        let both = move |a: f64, b: f64| (!a.is_nan() && !b.is_nan()).then(|| function(a, b));
        connection.create_scalar_function(name, 2, flags, move |call| {
            Ok(both(number(call, 0), number(call, 1)))
        })?;
    }
    Ok(())
}

fn whole(call: &Context<'_>) -> Option<i64> {
    call.get_raw(0).as_i64().ok().or_else(|| call.get_raw(0).as_str().ok()?.trim().parse().ok())
}

fn number(call: &Context<'_>, place: usize) -> f64 {
    match call.get_raw(place) {
        ValueRef::Integer(number) => number as f64,
        ValueRef::Real(number) => number,
        other => other
            .as_str()
            .ok()
            .filter(|text| text.contains(|c: char| c.is_ascii_digit()))
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(f64::NAN),
    }
}
