//! Steps through JSON, and hands out its values as they were written.
//!
//! serde_json checks the values. Its `RawValue` would read each of them twice, and again for each
//! object around it that is wanted whole.

use std::borrow::Cow;

use serde::{Deserializer, de};

/// A string of up to this length is quicker to look through than to hand to serde_json.
const SHORT_BYTES: usize = 40;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not valid")]
pub struct NotJson;

/// A place in a JSON text. Each key and item must be followed by the reading of one value.
pub struct Cursor<'a> {
    rest: &'a str,
    /// An object or list has just been entered, so no comma comes next.
    is_at_start: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(json: &'a str) -> Self {
        Self { rest: json, is_at_start: false }
    }

    /// Returns the first byte of what comes next.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.rest.bytes().next() {
            self.take(1);
        }
        self.rest.bytes().next()
    }

    /// Steps into an object or list, if what comes next starts with this bracket.
    #[inline]
    pub fn enter(&mut self, bracket: u8) -> bool {
        self.is_at_start = self.pass(bracket);
        self.is_at_start
    }

    /// Returns the next value's JSON.
    #[inline]
    pub fn value(&mut self) -> Result<&'a str, NotJson> {
        let length = match self.short_string() {
            Some(length) => length,
            None => length_of_value(self.rest)?,
        };
        Ok(self.take(length))
    }

    /// Returns the object's next key, or steps out of it. A key with no escape is borrowed.
    #[inline]
    pub fn next_key(&mut self) -> Result<Option<Cow<'a, str>>, NotJson> {
        if !self.goes_on(b'}')? {
            return Ok(None);
        }
        let key = match self.short_string() {
            Some(length) => self.take(length).get(1..length - 1).map(Cow::Borrowed),
            None => string(self.value()?),
        };
        key.filter(|_| self.pass(b':')).map(Some).ok_or(NotJson)
    }

    /// Says whether the list has another item, and steps out of it if not.
    #[inline]
    pub fn has_item(&mut self) -> Result<bool, NotJson> {
        self.goes_on(b']')
    }

    /// Passes over the rest of a list, and says whether there was any.
    pub fn skip_items(&mut self) -> Result<bool, NotJson> {
        let mut had_any = false;
        while self.has_item()? {
            had_any = self.value().map(|_| true)?;
        }
        Ok(had_any)
    }

    /// Reads the next value, and returns its members of these names that are not null. That is
    /// `None` if it is no object, or has one of them twice.
    pub fn pick<const N: usize>(
        &mut self,
        names: [&str; N],
    ) -> Result<Option<[Option<&'a str>; N]>, NotJson> {
        if !self.enter(b'{') {
            return self.value().map(|_| None);
        }
        let (mut found, mut is_clear) = ([None; N], true);
        while let Some(key) = self.next_key()? {
            let value = self.value()?;
            if let Some((_, place)) = names.iter().zip(&mut found).find(|(name, _)| **name == key) {
                is_clear &= place.replace(value).is_none();
            }
        }
        Ok(is_clear.then(|| found.map(|value| value.filter(|it| *it != "null"))))
    }

    pub fn is_at_end(&mut self) -> bool {
        self.peek().is_none()
    }

    #[inline]
    fn goes_on(&mut self, closing: u8) -> Result<bool, NotJson> {
        let is_at_start = std::mem::take(&mut self.is_at_start);
        if self.pass(closing) {
            Ok(false)
        } else {
            (is_at_start || self.pass(b',')).then_some(true).ok_or(NotJson)
        }
    }

    #[inline]
    fn pass(&mut self, sign: u8) -> bool {
        self.peek() == Some(sign) && !self.take(1).is_empty()
    }

    #[inline]
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at_checked(length).unwrap_or_default();
        self.rest = rest;
        taken
    }

    /// The length of what comes next, if that is a short string with no escape.
    #[inline]
    fn short_string(&mut self) -> Option<usize> {
        self.peek().filter(|first| *first == b'"')?;
        let mut bytes = self.rest.bytes().enumerate().take(SHORT_BYTES).skip(1);
        let (end, byte) = bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\' | ..b' '))?;
        (byte == b'"').then_some(end + 1)
    }
}

fn length_of_value(json: &str) -> Result<usize, NotJson> {
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<de::IgnoredAny>();
    values.next().and_then(Result::ok).map(|_| values.byte_offset()).ok_or(NotJson)
}

/// Does as [`Cursor::pick`] with a whole text.
pub fn pick<'a, const N: usize>(json: &'a str, names: [&str; N]) -> Option<[Option<&'a str>; N]> {
    let mut cursor = Cursor::new(json);
    cursor.pick(names).ok()?.filter(|_| cursor.is_at_end())
}

/// An object's members in order, each value as its JSON. Keys may repeat.
pub fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let (mut cursor, mut members) = (Cursor::new(json), Vec::with_capacity(8));
    cursor.enter(b'{').then_some(())?;
    while let Some(key) = cursor.next_key().ok()? {
        members.push((key, cursor.value().ok()?));
    }
    cursor.is_at_end().then_some(members)
}

/// A list's items, each as its JSON.
pub fn items(json: &str) -> Option<Vec<&str>> {
    let (mut cursor, mut items) = (Cursor::new(json), Vec::new());
    cursor.enter(b'[').then_some(())?;
    while cursor.has_item().ok()? {
        items.push(cursor.value().ok()?);
    }
    cursor.is_at_end().then_some(items)
}

/// Says whether valid `json` has a key that `is_wanted`, or returns `None` if it is no object. It
/// reads no further than that key.
pub fn has_key(json: &str, is_wanted: impl Fn(&str) -> bool) -> Option<bool> {
    let mut cursor = Cursor::new(json);
    cursor.enter(b'{').then_some(())?;
    while let Some(key) = cursor.next_key().ok()? {
        if is_wanted(&key) {
            return Some(true);
        }
        cursor.value().ok()?;
    }
    Some(false)
}

/// Reads a valid value, if it is a string. Half a surrogate pair, which JavaScript leaves at a cut,
/// becomes U+FFFD.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"')?.strip_suffix('"')? {
        plain if !plain.contains('\\') => Some(plain.into()),
        _ => {
            let text = String::from_utf8(string_bytes(json)?.into_owned());
            Some(text.unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()).into())
        }
    }
}

/// Reads a string as UTF-8 in which half a surrogate pair keeps its own three bytes, so that no two
/// strings give the same.
pub fn string_bytes(json: &str) -> Option<Cow<'_, [u8]>> {
    struct Bytes;
    impl<'a> de::Visitor<'a> for Bytes {
        type Value = Cow<'a, [u8]>;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }
        fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Self::Value, E> {
            Ok(bytes.into())
        }
        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
            Ok(bytes.to_vec().into())
        }
    }
    serde_json::Deserializer::from_str(json).deserialize_bytes(Bytes).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// Builds a value by stepping into every object and list.
    fn read(cursor: &mut Cursor<'_>) -> Result<Value, NotJson> {
        if cursor.enter(b'{') {
            let mut members = serde_json::Map::new();
            while let Some(key) = cursor.next_key()? {
                members.insert(key.into(), read(cursor)?);
            }
            Ok(members.into())
        } else if cursor.enter(b'[') {
            let mut items = Vec::new();
            while cursor.has_item()? {
                items.push(read(cursor)?);
            }
            Ok(items.into())
        } else {
            let json = cursor.value()?;
            Ok(string(json).map_or_else(|| serde_json::from_str(json).unwrap(), Value::from))
        }
    }

    #[test]
    fn it_takes_and_refuses_what_serde_json_does() {
        let long = format!("\"{}\"", "é".repeat(SHORT_BYTES));
        let sound = [
            "{",
            r#""a""#,
            ":",
            "[",
            "1",
            ",",
            "-2.5",
            ",",
            "{",
            "}",
            ",",
            "[",
            "]",
            "]",
            ",",
            r#""b\n\u00e9""#,
            ":",
            "null",
            ",",
            &long,
            ":",
            "{",
            r#""""#,
            ":",
            "true",
            "}",
            "}",
        ];
        let odd = [" ", "\n", "\u{c}", "\u{a0}", "\0", "\"", "\"\t\"", r#""\x""#, "01", "é", "nul"];
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..50_000 {
            let mut pieces = sound.to_vec();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..pieces.len());
                let piece = random.choice(Vec::from_iter(sound.iter().chain(&odd))).unwrap();
                pieces.splice(at..at + random.usize(..2), random.bool().then_some(*piece));
            }
            let json = pieces.concat();
            let (mut cursor, expected) = (Cursor::new(&json), json.parse::<Value>().ok());
            assert_eq!(read(&mut cursor).ok().filter(|_| cursor.is_at_end()), expected, "{json}");
            assert_eq!(members(&json).is_some(), expected.as_ref().is_some_and(Value::is_object));
            taken += usize::from(expected.is_some());
        }
        assert!((10_000..40_000).contains(&taken));
    }

    #[test]
    fn a_picked_member_is_as_it_was_written_and_has_one_meaning() {
        let json = r#" {"x": {"a": 1}, "\u0061": 1.10, "b": null, "x": "\ud83d"} "#;
        assert_eq!(pick(json, ["a", "b", "c"]), Some([Some("1.10"), None, None]));
        for unclear in [r#"{"a":null,"a":1}"#, "[1]", r#"{"a":1} 2"#, r#"{"a":1,}"#] {
            assert_eq!(pick(unclear, ["a"]), None, "{unclear}");
        }
    }
}
