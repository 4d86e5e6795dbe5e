//! JSON from agents, read so that it has one meaning only.

mod cursor;

use std::{borrow::Cow, cell::Cell, collections::BTreeMap, fmt, ops::Range, sync::LazyLock};

use regex::{Captures, Regex};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json, value::RawValue};

pub use self::cursor::{Cursor, NotJson, has_key, items, members, pick, string, string_bytes};

/// How deeply JSON may be nested, in a request and in a result.
pub const MAX_DEPTH: usize = 64;
/// The most values in one request. A parsed value takes a few hundred bytes, however short it is.
const MAX_VALUES: usize = 50_000;
/// serde_json reads an object with this key as the JSON in its string, or not at all.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Parses JSON, and refuses repeated keys and the reserved one. Errors say where, and quote nothing.
pub fn parse_strictly(text: &str) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = Strict { depth: 0, values: &Cell::new(0) }.deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

/// Appends `text` as a JSON string.
pub fn push_string(out: &mut Vec<u8>, text: &str) {
    // Neither a string nor a Vec can fail.
    let _ = serde_json::to_writer(out, text);
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    values: &'a Cell<usize>,
}

impl Strict<'_> {
    fn inside<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("it is nested more than {MAX_DEPTH} deep")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(de::Error::custom(format_args!("it holds more than {MAX_VALUES} values")));
        }
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let (inside, mut items) = (self.inside()?, Vec::new());
        while let Some(item) = list.next_element_seed(inside)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (inside, mut members) = (self.inside()?, Map::new());
        while let Some(key) = map.next_key::<String>()? {
            if key == RESERVED_KEY {
                return Err(de::Error::custom(format_args!("the key {RESERVED_KEY} is reserved")));
            }
            if members.insert(key, map.next_value_seed(inside)?).is_some() {
                return Err(de::Error::custom("an object has the same key twice"));
            }
        }
        Ok(members.into())
    }
}

/// Returns the span of each number in `json`, which must be valid.
pub fn numbers(json: &str) -> impl Iterator<Item = Range<usize>> {
    let mut bytes = json.bytes().enumerate();
    let mut quoted = false;
    std::iter::from_fn(move || {
        loop {
            match bytes.next()? {
                (_, b'"') => quoted = !quoted,
                (_, b'\\') => drop(bytes.next()),
                (start, b'-' | b'0'..=b'9') if !quoted => {
                    let after = bytes.find(|(_, byte)| !b"0123456789.eE+-".contains(byte));
                    return Some(start..after.map_or(json.len(), |(end, _)| end));
                }
                _ => {}
            }
        }
    })
}

/// Returns a source's text if it is a JSON object or list. Python writes `NaN` and `Infinity` bare,
/// which JSON does not allow, so those become strings.
pub fn document(text: &str) -> Option<Cow<'_, str>> {
    #[expect(clippy::expect_used, reason = "a constant, which the tests compile")]
    static STRING_OR_NAN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("a valid pattern")
    });
    let is_json = |text: &str| serde_json::from_str::<de::IgnoredAny>(text).is_ok();
    let quoted = |found: &Captures<'_>| match found.get(1) {
        Some(bare) => format!("\"{}\"", bare.as_str()),
        None => found.get_match().as_str().into(),
    };
    let text = Some(text).filter(|text| text.trim_start().starts_with(['{', '[']))?;
    if is_json(text) {
        return Some(text.into());
    }
    Some(STRING_OR_NAN.replace_all(text, quoted)).filter(|mended| is_json(mended))
}

/// Writes JSON in one spelling, since a model does not repeat its spaces or the order of its keys.
/// Numbers keep their digits, so no two amounts become the same.
pub fn tidy(value: &RawValue) -> String {
    let json = value.get();
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        let members: Vec<_> = members
            .into_iter()
            .map(|(key, member)| format!("{}:{}", json!(key), tidy(member)))
            .collect();
        format!("{{{}}}", members.join(","))
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        format!("[{}]", items.into_iter().map(tidy).collect::<Vec<_>>().join(","))
    } else {
        serde_json::from_str::<String>(json)
            .map_or_else(|_| json.into(), |text| json!(text).to_string())
    }
}

/// Whether `json` holds a key that is not named, also inside a string. It goes by the quotes before
/// each colon, so that it builds nothing and also reads JSON that was cut short.
pub fn has_other_keys(json: &str, is_named: impl Fn(&str) -> bool) -> bool {
    let quoted = json.rsplit(':').skip(1).filter_map(|before| before.trim_end().strip_suffix('"'));
    let mut keys = quoted.filter_map(|key| key.trim_end_matches('\\').rsplit('"').next());
    json.contains('{') && keys.any(|key| !is_named(key))
}
