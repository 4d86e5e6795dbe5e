//! The keys of an entry and its detail. Every question looks at a few keys of every entry, so the
//! JSON is kept as text, and a value other than plain text is parsed only when it is asked for.

use std::{fmt, ops::Range, sync::OnceLock};

use serde::{Deserializer, Serialize, Serializer, de};
use serde_json::{Value, value::RawValue};

/// This is six times as many as an entry has, and keeps the search for repeated keys short.
const MAX_MEMBERS: usize = 250;
const BUCKETS: usize = 128;

type Span = Range<usize>;

/// A JSON object that keeps its keys in order.
#[derive(Clone)]
pub struct Members {
    /// The JSON that was read, and the keys and texts that were added.
    text: String,
    members: Vec<Member>,
    /// The texts of all the [`Form::Texts`].
    items: Vec<Span>,
    /// For each [`bucket`], the place of the first member that is in it.
    first: [u8; BUCKETS],
}

#[derive(Clone)]
struct Member {
    key: Span,
    form: Form,
    value: OnceLock<Box<Value>>,
}

#[derive(Clone)]
enum Form {
    /// A string, without its quotes.
    Text(Span),
    /// A list of nothing but strings, as places in `items`.
    Texts(Span),
    Json(Span),
}

impl Members {
    /// Reads JSON objects as one. Of two members with one key, the first counts.
    pub fn parse(objects: &[&[u8]]) -> serde_json::Result<Self> {
        let mut all = Self {
            text: String::with_capacity(objects.iter().map(|json| json.len()).sum()),
            members: Vec::with_capacity(20),
            items: Vec::new(),
            first: [u8::MAX; BUCKETS],
        };
        for json in objects {
            let json = str::from_utf8(json).map_err(<serde_json::Error as de::Error>::custom)?;
            let start = all.append(json).start;
            let mut parser = serde_json::Deserializer::from_str(json);
            parser.deserialize_map(Reading { all: &mut all, json, start })?;
            parser.end()?;
        }
        Ok(all)
    }

    #[inline]
    pub fn contains_key(&self, key: &str) -> bool {
        self.place(key).is_some()
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.find(key).map(|member| self.value(member))
    }

    #[inline]
    pub fn text(&self, key: &str) -> Option<&str> {
        match self.find(key)? {
            Member { form: Form::Text(text), .. } => Some(self.at(text)),
            member => self.value(member).as_str(),
        }
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.number_in(self.find(key)?)
    }

    /// Gives the strings in a list.
    #[inline]
    pub fn list(&self, key: &str) -> impl Iterator<Item = &str> + Clone + use<'_> {
        let (items, values) = match self.find(key) {
            Some(Member { form: Form::Texts(items), .. }) => (self.items.get(items.clone()), None),
            other => (None, other.and_then(|it| Some(self.value(it).as_array()?.as_slice()))),
        };
        let items = items.unwrap_or_default().iter().map(|item| self.at(item));
        items.chain(values.unwrap_or_default().iter().filter_map(Value::as_str))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.members.iter().map(|member| (self.at(&member.key), self.value(member)))
    }

    /// Replaces the key's value, or else adds it at the end.
    pub fn insert(&mut self, key: &str, value: impl Into<Value>) {
        let place = self.place(key).unwrap_or(self.members.len());
        self.insert_at(place, key, value);
    }

    /// Puts the key at this place, wherever it was before.
    pub fn insert_at(&mut self, place: usize, key: &str, value: impl Into<Value>) {
        self.remove(key);
        let (form, value) = match value.into() {
            Value::String(text) => (Form::Text(self.append(&text)), OnceLock::new()),
            value => (Form::Json(0..0), Box::new(value).into()),
        };
        let member = Member { key: self.append(key), form, value };
        self.members.insert(place.min(self.members.len()), member);
        self.index();
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let member = self.members.remove(self.place(key)?);
        self.index();
        Some(self.value(&member).clone())
    }

    pub fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        self.members.retain(|member| self.text.get(member.key.clone()).is_some_and(&keeps));
        self.index();
    }

    #[inline]
    fn at(&self, span: &Span) -> &str {
        self.text.get(span.clone()).unwrap_or_default()
    }

    fn append(&mut self, text: &str) -> Span {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    #[inline]
    fn find(&self, key: &str) -> Option<&Member> {
        self.members.get(self.place(key)?)
    }

    #[inline(always)]
    fn place(&self, key: &str) -> Option<usize> {
        let first = usize::from(*self.first.get(bucket(key))?);
        let is_it = |it: &Member| self.text.as_bytes().get(it.key.clone()) == Some(key.as_bytes());
        Some(first + self.members.get(first..)?.iter().position(is_it)?)
    }

    fn index(&mut self) {
        self.first = [u8::MAX; BUCKETS];
        (0..self.members.len()).for_each(|place| self.note(place));
    }

    fn note(&mut self, place: usize) {
        let bucket = self.members.get(place).map_or(0, |member| bucket(self.at(&member.key)));
        let place = u8::try_from(place).unwrap_or(u8::MAX);
        self.first.get_mut(bucket).into_iter().for_each(|first| *first = place.min(*first));
    }

    fn number_in(&self, member: &Member) -> Option<u64> {
        let Form::Json(json) = &member.form else { return None };
        member.value.get().map_or_else(|| self.at(json).parse().ok(), |value| value.as_u64())
    }

    fn value<'a>(&'a self, member: &'a Member) -> &'a Value {
        member.value.get_or_init(|| {
            Box::new(match &member.form {
                Form::Text(text) => self.at(text).into(),
                Form::Texts(items) => self.texts(items).collect(),
                // JSON that no `Value` can hold, such as half a surrogate pair, is shown as written.
                Form::Json(json) => {
                    serde_json::from_str(self.at(json)).unwrap_or_else(|_| self.at(json).into())
                }
            })
        })
    }

    fn texts(&self, items: &Span) -> impl Iterator<Item = &str> {
        self.items.get(items.clone()).unwrap_or_default().iter().map(|item| self.at(item))
    }

    /// Adds a member whose value is `json`, which lies at `start` in the text. If `is_plain`, it
    /// is known to have no escapes.
    #[inline]
    fn add(
        &mut self,
        key: Span,
        json: &str,
        start: usize,
        is_plain: bool,
    ) -> serde_json::Result<()> {
        let (span, mut value) = (start..start + json.len(), OnceLock::new());
        let has_escapes = || !is_plain && memchr::memchr(b'\\', json.as_bytes()).is_some();
        let form = match json.as_bytes().first() {
            Some(b'"') if !has_escapes() => Form::Text(span.start + 1..span.end - 1),
            Some(b'[') => match (!has_escapes()).then(|| self.add_items(json, start)).flatten() {
                Some(items) => Form::Texts(items),
                // A list of subjects that cannot be read must not pass for an empty one.
                None => {
                    value = serde_json::from_str::<Box<Value>>(json)?.into();
                    Form::Json(span)
                }
            },
            _ => Form::Json(span),
        };
        self.members.push(Member { key, form, value });
        self.note(self.members.len() - 1);
        Ok(())
    }

    /// Takes a list without escapes, if only commas stand between its strings.
    fn add_items(&mut self, list: &str, start: usize) -> Option<Span> {
        let mut quotes = memchr::memchr_iter(b'"', list.as_bytes());
        let (first, mut next) = (self.items.len(), 1);
        while let Some((open, close)) = quotes.next().zip(quotes.next()) {
            (open == next).then(|| self.items.push(start + open + 1..start + close))?;
            next = close + 2;
        }
        (next == list.len() || list == "[]").then_some(first..self.items.len())
    }
}

/// Where the key is a constant, this costs nothing.
#[inline(always)]
fn bucket(key: &str) -> usize {
    let end = |byte: Option<&u8>| usize::from(byte.copied().unwrap_or(0));
    (key.len() * 11 + end(key.as_bytes().first()) * 5 + end(key.as_bytes().last())) % BUCKETS
}

/// Reads one object, of which there is a copy at `start` in the text.
struct Reading<'a> {
    all: &'a mut Members,
    json: &'a str,
    start: usize,
}

impl<'de> de::Visitor<'de> for Reading<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        #[derive(serde::Deserialize)]
        struct Key<'a>(#[serde(borrow)] std::borrow::Cow<'a, str>);

        let Self { all, json, start } = self;
        let start_of = |part: &str| start + (part.as_ptr().addr() - json.as_ptr().addr());
        let is_plain = memchr::memchr(b'\\', json.as_bytes()).is_none();
        while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
            if all.members.len() == MAX_MEMBERS {
                return Err(de::Error::custom(format!("it has more than {MAX_MEMBERS} keys")));
            } else if all.contains_key(&key) {
                continue;
            }
            let key = match key {
                std::borrow::Cow::Borrowed(key) => start_of(key)..start_of(key) + key.len(),
                unescaped => all.append(&unescaped),
            };
            all.add(key, value.get(), start_of(value.get()), is_plain)
                .map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

impl Serialize for Members {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Of<'a>(&'a Members, &'a Member);
        impl Serialize for Of<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self(all, member) = self;
                match (&member.form, all.number_in(member)) {
                    (Form::Text(text), _) => serializer.serialize_str(all.at(text)),
                    (Form::Texts(items), _) => serializer.collect_seq(all.texts(items)),
                    (_, Some(number)) => serializer.serialize_u64(number),
                    _ => all.value(member).serialize(serializer),
                }
            }
        }
        serializer.collect_map(self.members.iter().map(|it| (self.at(&it.key), Of(self, it))))
    }
}

impl From<Members> for Value {
    fn from(all: Members) -> Self {
        all.iter().map(|(key, value)| (key, value.clone())).collect()
    }
}
