//! Values on their way to the server, and back as JSON.

use exeat_core::Row;
use mysql_common::{
    constants::ColumnType as Type,
    io::ParseBuf,
    value::{BinValue, Value, ValueDeserializer},
};
use serde_json::{to_string, value::RawValue};

use super::wire::Column;
use crate::sql::request::{Access, Param, Request};

/// The values for a statement's `count` places.
pub(super) fn bound(request: &Request, count: usize) -> Vec<Value> {
    let value = |param: &Param| match param {
        Param::Null => Value::NULL,
        Param::Bool(flag) => Value::Int((*flag).into()),
        Param::Number(digits) => (digits.parse().map(Value::Int).ok())
            .or_else(|| digits.parse().map(Value::UInt).ok())
            .or_else(|| digits.parse().map(Value::Double).ok())
            .unwrap_or(Value::NULL),
        Param::Text(text) | Param::Typed(_, text) => Value::Bytes(text.clone().into()),
        Param::Bytes(bytes) => Value::Bytes(base16ct::lower::encode_string(bytes).into()),
    };
    match request.access {
        // Each pseudonym has a place for the outer padded key, and then one for the inner.
        Access::Guarded(_) => request.params.iter().rev().cycle().take(count).map(value).collect(),
        Access::Read | Access::Append => request.params.iter().map(value).collect(),
    }
}

pub(super) fn cells(row: &[u8], columns: &[Column], is_utc: bool) -> Option<Row> {
    // A row starts with a zero, and a bit for each NULL after two that are unused.
    let (nulls, values) = row.get(1..)?.split_at_checked((columns.len() + 2).div_ceil(8))?;
    let mut values = ParseBuf(values);
    let cell = |(bit, column): (usize, &Column)| {
        if nulls.get(bit / 8)? >> (bit % 8) & 1 == 1 {
            return Some("null".into());
        }
        let value: ValueDeserializer<BinValue> = values.parse((column.kind, column.flags)).ok()?;
        json(value.0, column, is_utc).ok().map(|json| json.as_str().into())
    };
    (2..).zip(columns).map(cell).collect()
}

fn json(value: Value, column: &Column, is_utc: bool) -> serde_json::Result<String> {
    match value {
        Value::NULL => to_string(&()),
        Value::Int(number) => to_string(&number),
        Value::UInt(number) => to_string(&number),
        Value::Float(number) => to_string(&number),
        Value::Double(number) => to_string(&number),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date = format!("{year:04}-{month:02}-{day:02}");
            let time = clock(hour.into(), minute, second, micros);
            to_string(&match column.kind {
                Type::MYSQL_TYPE_TIMESTAMP if is_utc => format!("{date}T{time}+00:00"),
                Type::MYSQL_TYPE_TIMESTAMP | Type::MYSQL_TYPE_DATETIME => format!("{date}T{time}"),
                _ => date,
            })
        }
        Value::Time(is_negative, days, hour, minute, second, micros) => {
            let time = clock(u64::from(days) * 24 + u64::from(hour), minute, second, micros);
            to_string(&format!("{}{time}", if is_negative { "-" } else { "" }))
        }
        Value::Bytes(bytes) => text(&bytes, column),
    }
}

fn text(bytes: &[u8], column: &Column) -> serde_json::Result<String> {
    let text = String::from_utf8_lossy(bytes);
    match column.kind {
        // ZEROFILL puts zeros in front, which JSON does not allow.
        Type::MYSQL_TYPE_NEWDECIMAL | Type::MYSQL_TYPE_DECIMAL => {
            let digits = text.trim_start_matches('0');
            let zero = if digits.is_empty() || digits.starts_with('.') { "0" } else { "" };
            checked(&format!("{zero}{digits}"))
        }
        Type::MYSQL_TYPE_BIT => {
            to_string(&bytes.iter().fold(0, |all: u64, byte| all << 8 | u64::from(*byte)))
        }
        // MariaDB keeps JSON as it was written, and may have been told not to check it.
        _ if column.is_json => checked(&text).or_else(|_| to_string(&text)),
        _ if column.is_bytes => to_string(&format!("\\x{}", base16ct::lower::encode_string(bytes))),
        _ => to_string(&text),
    }
}

fn checked(json: &str) -> serde_json::Result<String> {
    serde_json::from_str(json).map(|json: &RawValue| json.get().into())
}

fn clock(hours: u64, minute: u8, second: u8, micros: u32) -> String {
    let fraction = format!(".{micros:06}");
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{hours:02}:{minute:02}:{second:02}{fraction}")
}
