//! Text with `{tenant}` and its kin, and `${NAME}` from the environment.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Located, Problem, Tenancy,
    reader::{Field, Read},
};
use crate::text::list;

/// In order: an escaped variable, a variable, an escaped placeholder, a placeholder. Other
/// braces, as in JSON, are plain text.
#[expect(clippy::expect_used, reason = "a constant, which every test of a policy compiles")]
pub(super) static MARKS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$(\$\{\w+\})|\$\{([^{}]*)\}|\{(\{\w+\})\}|\{ *([A-Za-z_]\w*) *\}")
        .expect("a valid pattern")
});

#[derive(Clone, Debug)]
pub(crate) struct Template(Located<Vec<Part>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    Tenant,
    User,
    Role,
    Agent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Environment(String),
    Caller(Variable),
}

/// What may stand in a template.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Server,
    Connection(Tenancy),
    Bind(Tenancy),
}

impl Template {
    pub(super) fn read(field: Field<'_>, scope: Scope) -> Read<Self> {
        let (text, mut parts, mut done) = (field.text()?, Vec::new(), 0);
        for found in MARKS.captures_iter(text) {
            let (whole, group) = (found.get_match(), |n| found.get(n).map(|name| name.as_str()));
            parts.push(Part::Text(text.get(done..whole.start()).unwrap_or_default().into()));
            done = whole.end();
            parts.push(match (group(2), group(4)) {
                (Some(name), _) => scope.environment(name, field)?,
                (_, Some(name)) => scope.variable(name, field)?,
                _ => Part::Text(group(1).or(group(3)).unwrap_or_default().into()),
            });
        }
        parts.push(Part::Text(text.get(done..).unwrap_or_default().into()));
        Ok(Self(field.located(parts)))
    }

    pub(super) fn plain(text: &str) -> Self {
        Self(Located { at: 0, value: vec![Part::Text(text.into())] })
    }

    pub(super) fn of(variable: Variable) -> Self {
        Self(Located { at: 0, value: vec![Part::Caller(variable)] })
    }

    /// The values of the environment variables in it.
    pub(super) fn environment(&self) -> impl Iterator<Item = String> {
        self.0.value.iter().filter_map(|part| {
            if let Part::Environment(name) = part { std::env::var(name).ok() } else { None }
        })
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.0.value.contains(&Part::Caller(variable))
    }

    pub fn problem(&self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        self.0.problem(message, help)
    }

    /// What is filled in is not read again, so no value can bring in another.
    pub fn fill<'a>(
        &self,
        caller: impl Fn(Variable) -> Option<&'a str>,
    ) -> Result<String, Problem> {
        let mut text = String::new();
        for part in &self.0.value {
            match part {
                Part::Text(part) => text.push_str(part),
                Part::Caller(variable) => text.push_str(caller(*variable).ok_or_else(|| {
                    let name = variable.name();
                    self.problem(
                        format!("the caller's key has no {name}"),
                        format!("mint it with --{name}"),
                    )
                })?),
                Part::Environment(name) => {
                    text.push_str(&std::env::var(name).map_err(|error| {
                        let why = if error == std::env::VarError::NotPresent {
                            "is not set"
                        } else {
                            "is not text"
                        };
                        self.problem(
                            format!("the environment variable `{name}` {why}"),
                            format!("set {name} where exeat runs"),
                        )
                    })?)
                }
            }
        }
        Ok(text)
    }
}

impl Variable {
    pub const ALL: [Self; 4] = [Self::Tenant, Self::User, Self::Role, Self::Agent];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::User => "user",
            Self::Role => "role",
            Self::Agent => "agent",
        }
    }
}

impl Scope {
    fn environment(self, name: &str, field: Field<'_>) -> Read<Part> {
        if matches!(self, Self::Bind(_)) {
            let help = "write the value itself, so that the recorded policy is the one in force";
            Err(field.problem("the environment can be read in connection settings only", help))
        } else if Variable::ALL.iter().any(|variable| variable.name() == name) {
            Err(field.problem(
                format!("`${{{name}}}` would read the environment"),
                format!("write {{{name}}}, without the $"),
            ))
        } else if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            Err(field.problem(
                "`${…}` takes only the name of an environment variable",
                "write ${NAME}; there are no defaults",
            ))
        } else {
            Ok(Part::Environment(name.into()))
        }
    }

    fn variable(self, name: &str, field: Field<'_>) -> Read<Part> {
        let (allowed, tenancy): (&[Variable], _) = match self {
            Self::Server => (&[], Tenancy::Multi),
            Self::Connection(tenancy) => (&[Variable::Tenant], tenancy),
            Self::Bind(tenancy) => (&Variable::ALL, tenancy),
        };
        match allowed.iter().find(|variable| variable.name() == name) {
            Some(Variable::Tenant) if tenancy == Tenancy::Single => Err(field.problem(
                "`{tenant}` has no value, since the policy says `tenancy = \"single\"`",
                "write the value itself, or remove `tenancy`",
            )),
            Some(variable) => Ok(Part::Caller(*variable)),
            None => {
                let allowed =
                    list(allowed.iter().map(|variable| format!("{{{}}}", variable.name())));
                let help = format!(
                    "the placeholders here are: {allowed}; write {{{{{name}}}}} for the text itself"
                );
                Err(field.problem(format!("`{{{name}}}` cannot be filled in here"), help))
            }
        }
    }
}
