//! A page's address. Its parameters are the commands' options, and the same parsers read them.

use std::fmt;

use clap::{Args, Command, error::ContextKind};
use exeat_audit::{Failure, Result, questions::figure::Figure};
use url::form_urlencoded;

#[derive(Clone, Default)]
pub struct Address {
    pub path: String,
    pairs: Vec<(String, String)>,
}

pub fn to(path: &str) -> Address {
    Address { path: path.into(), pairs: Vec::new() }
}

impl Address {
    /// Leaves out what is blank, as a form sends its empty boxes too. Someone who has found a
    /// leaked key pastes all of it, so only its id is kept.
    pub fn new(path: &str, query: &[u8]) -> Self {
        let mut address = to(&without_secrets(path).0);
        for (name, value) in form_urlencoded::parse(query) {
            let (name, (value, ids)) = (without_secrets(&name).0, without_secrets(&value));
            let values = if name == "key-id" && !ids.is_empty() { ids } else { vec![value] };
            let filled = values.into_iter().filter(|it| !it.trim().is_empty());
            address.pairs.extend(filled.map(|value| (name.clone(), value)));
        }
        address
    }

    /// Says whether [`Self::new`] would take a key's secret out of these.
    pub fn has_secret(path: &str, query: &[u8]) -> bool {
        let has = |text: &str| !without_secrets(text).1.is_empty();
        has(path) || form_urlencoded::parse(query).any(|(name, value)| has(&name) || has(&value))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs().find(|(it, _)| *it == name).map(|(_, value)| value)
    }

    pub fn is_bare(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Gives another page with the same parameters.
    pub fn at(&self, path: &str) -> Self {
        Self { path: path.into(), pairs: self.pairs.clone() }
    }

    pub fn without(&self, names: &[&str]) -> Self {
        let mut address = self.clone();
        address.pairs.retain(|(name, _)| !names.contains(&name.as_str()));
        address
    }

    /// Replaces the parameter's values.
    pub fn with(&self, name: &str, value: impl fmt::Display) -> Self {
        self.without(&[name]).and(name, value)
    }

    /// Adds a value to the parameter's.
    pub fn and(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.pairs.push((name.into(), value.to_string()));
        self
    }

    /// Narrows it to a name from the ledger, unless that only stands in for one that is not known.
    pub fn of(&self, name: &str, value: Option<&str>) -> Self {
        let value = value.filter(|it| !["(erased)", "(unknown)", "(others)"].contains(it));
        value.map_or_else(|| self.clone(), |value| self.with(name, value))
    }

    /// Narrows a search to just the entries that one figure counts. Its filters only make it quick.
    pub fn behind(&self, figure: Figure) -> Self {
        self.with("figure", figure)
    }

    /// An unknown parameter is an error, so that a misspelt filter is never ignored. `T` must have
    /// no option that names a file.
    pub fn parse<T: Args>(&self) -> Result<T> {
        self.parse_after(&[])
    }

    /// Does as [`Self::parse`], with words of our own before the address's.
    pub fn parse_after<T: Args>(&self, words: &[String]) -> Result<T> {
        let command =
            T::augment_args(Command::new("").no_binary_name(true).disable_help_flag(true));
        let is_switch = |name: &str| {
            let mut options = command.get_arguments();
            options.any(|it| it.get_long() == Some(name) && !it.get_action().takes_values())
        };
        let option = |(name, value)| match is_switch(name) {
            true => format!("--{name}"),
            false => format!("--{name}={value}"),
        };
        let all: Vec<_> = words.iter().cloned().chain(self.pairs().map(option)).collect();
        let matches = command.try_get_matches_from(all);
        matches.and_then(|it| T::from_arg_matches(&it)).map_err(|error| explain(&error))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        write!(f, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

/// Puts each key's id in place of the key, and lists those ids. A key may lack its start or its end.
fn without_secrets(text: &str) -> (String, Vec<String>) {
    const START: &str = "exeat_";
    const ID: usize = 12;
    const SECRET: usize = 64;
    let (mut kept, mut ids, mut rest) = (String::new(), Vec::new(), text);
    while let Some((before, after)) = rest.split_once('_') {
        kept.push_str(before);
        rest = after.trim_start_matches(|it: char| it.is_ascii_hexdigit());
        let (head, id) = kept.split_at_checked(kept.len().saturating_sub(ID)).unwrap_or_default();
        let is_id = id.len() == ID && id.bytes().all(|it| it.is_ascii_hexdigit());
        let start = head.strip_suffix(START);
        if is_id && (start.is_some() || after.len() - rest.len() == SECRET) {
            let (id, end) = (id.to_owned(), start.unwrap_or(head).len());
            kept.truncate(end);
            kept.push_str(&id);
            ids.push(id);
        } else {
            kept.push('_');
            rest = after;
        }
    }
    (kept + rest, ids)
}

fn explain(error: &clap::Error) -> Failure {
    let part = |kind| error.get(kind).map(ToString::to_string);
    let name = |text: String| text.split([' ', '=']).next().unwrap_or("").replace("--", "");
    let option = part(ContextKind::InvalidArg).map(name).unwrap_or_default();
    let cause = std::error::Error::source(error).map(ToString::to_string);
    let cause = cause.or(part(ContextKind::ValidValue).map(|it| format!("choose from {it}")));
    Failure::Unanswerable(match (part(ContextKind::InvalidValue), part(ContextKind::PriorArg)) {
        (Some(value), _) => {
            format!("“{value}” will not do for {option}: {}", cause.unwrap_or_default())
        }
        (_, Some(other)) => format!("{option} cannot be given together with {}", name(other)),
        _ if error.kind() == clap::error::ErrorKind::UnknownArgument => {
            format!("this page has no filter named “{option}”")
        }
        _ => format!("{option} is missing or wrong"),
    })
}
