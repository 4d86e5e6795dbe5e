//! `[sources.NAME]`: how to reach an MCP server or a database.

mod database;

use std::{sync::Arc, time::Duration};

use axum::http::HeaderName;
use exeat_sql_guard::Dialect;
use regex::Regex;

pub(crate) use self::database::Database;

use super::{
    Problem, Template, Tenancy, Variable,
    reader::{Field, Read, Table},
    template::Scope,
    tool, units,
};

const COMMON_KEYS: [&str; 7] = [
    "kind",
    "max_concurrent",
    "max_children",
    "max_response_bytes",
    "start_timeout",
    "denied",
    "defaults",
];
const HTTP_KEYS: [&str; 2] = ["url", "headers"];
const STDIO_KEYS: [&str; 3] = ["command", "env", "cwd"];

pub(crate) struct Source {
    pub name: String,
    pub connection: Connection,
    /// Its settings hold `{tenant}`, so each tenant has its own child or session.
    pub per_tenant: bool,
    pub max_concurrent: usize,
    pub max_children: usize,
    pub max_response_bytes: usize,
    pub start_timeout: Duration,
    /// Errors that match are the application's refusals.
    pub denied: Option<Regex>,
    /// What its settings may hold of secrets, the longest first.
    secrets: Vec<String>,
}

const KINDS: [(&str, Option<Dialect>); 4] = [
    ("mcp", None),
    ("sqlite", Some(Dialect::Sqlite)),
    ("postgres", Some(Dialect::Postgres)),
    ("clickhouse", Some(Dialect::Clickhouse)),
];

pub(crate) enum Connection {
    Mcp(Arc<Mcp>),
    Database(Arc<Database>),
}

pub(crate) enum Mcp {
    Http {
        url: Template,
        headers: Vec<(HeaderName, Template)>,
    },
    Stdio {
        program: Template,
        arguments: Vec<Template>,
        env: Vec<(String, Template)>,
        cwd: Option<Template>,
    },
}

impl Source {
    /// For what the source says: servers quote their own settings in their errors.
    pub fn masked(&self, text: &str) -> String {
        self.secrets
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, super::mask::MASK))
    }

    /// If it is a database.
    pub fn dialect(&self) -> Option<Dialect> {
        match &self.connection {
            Connection::Database(database) => Some(database.dialect),
            Connection::Mcp(_) => None,
        }
    }

    pub(super) fn read(field: Field<'_>, tenancy: Tenancy) -> Read<Self> {
        let table = field.table()?;
        let dialect = table
            .required("kind", "kind = \"mcp\", \"sqlite\", \"postgres\" or \"clickhouse\"")?
            .choice(&KINDS)?;
        let own_keys = dialect.map_or([HTTP_KEYS.as_slice(), &STDIO_KEYS].concat(), |dialect| {
            Database::keys(dialect).into()
        });
        table.only(&[COMMON_KEYS.as_slice(), &own_keys].concat())?;
        tool::check_defaults(&table.table("defaults")?)?;
        let scope = Scope::Connection(tenancy);
        let connection = match dialect {
            Some(dialect) => {
                Connection::Database(Arc::new(Database::read(&table, dialect, scope)?))
            }
            None => Connection::Mcp(Arc::new(Mcp::read(&table, scope)?)),
        };
        let templates = match &connection {
            Connection::Mcp(mcp) => mcp.templates(),
            Connection::Database(database) => vec![&database.address],
        };
        let denied = table.optional("denied", |field| {
            Regex::new(field.text()?).map_err(|error| {
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                field.problem(
                    format!("`denied` is not a regular expression: {cause}"),
                    "for example, denied = '(?i)forbidden|not allowed'",
                )
            })
        })?;
        let secrets = super::mask::secrets(
            &table,
            templates.iter().flat_map(|template| template.environment()),
        );
        Ok(Self {
            name: field.key.into(),
            secrets,
            per_tenant: templates.iter().any(|template| template.uses(Variable::Tenant)),
            connection,
            max_concurrent: table
                .optional("max_concurrent", |field| field.count(65_536))?
                .unwrap_or(if dialect.is_some() { 16 } else { 64 }),
            max_children: table
                .optional("max_children", |field| field.count(65_536))?
                .unwrap_or(32),
            max_response_bytes: table
                .optional("max_response_bytes", |field| units::bytes(field, 256))?
                .unwrap_or(16 << 20),
            start_timeout: table
                .optional("start_timeout", units::duration)?
                .unwrap_or(Duration::from_secs(30)),
            denied,
        })
    }
}

impl Mcp {
    fn read(table: &Table<'_>, scope: Scope) -> Read<Self> {
        let template = |field| Template::read(field, scope);
        match (
            HTTP_KEYS.iter().find_map(|key| table.get(key)),
            STDIO_KEYS.iter().find_map(|key| table.get(key)),
        ) {
            (Some(http), Some(stdio)) => Err(stdio.key_problem(
                format!(
                    "`{}` is for a child process, and `{}` for a server over HTTP",
                    stdio.key, http.key
                ),
                "keep `url` and `headers`, or `command`, `env` and `cwd`",
            )),
            (None, None) => Err(Problem::new(
                table.at,
                "this source does not say how to reach it",
                "add url = \"http://127.0.0.1:9000/mcp\", or command = [\"program\", \"argument\"]",
            )),
            (Some(_), None) => {
                let headers = table
                    .table("headers")?
                    .fields
                    .into_iter()
                    .map(|field| Ok((header_name(field)?, template(field)?)));
                let url = template(table.required("url", "url = \"http://127.0.0.1:9000/mcp\"")?)?;
                Ok(Self::Http { url, headers: headers.collect::<Read<_>>()? })
            }
            (None, Some(_)) => {
                let command = table.required("command", "command = [\"program\", \"argument\"]")?;
                let mut words = table.list("command", template)?.into_iter();
                let program = words.next().ok_or_else(|| {
                    command.problem("`command` is empty", "name a program, then its arguments")
                })?;
                let env = table
                    .table("env")?
                    .fields
                    .into_iter()
                    .map(|field| Ok((field.key.to_owned(), template(field)?)));
                Ok(Self::Stdio {
                    program,
                    arguments: words.collect(),
                    env: env.collect::<Read<_>>()?,
                    cwd: table.optional("cwd", template)?,
                })
            }
        }
    }

    fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Http { url, headers } => {
                headers.iter().map(|(_, value)| value).chain([url]).collect()
            }
            Self::Stdio { program, arguments, env, cwd } => env
                .iter()
                .map(|(_, value)| value)
                .chain([program])
                .chain(arguments)
                .chain(cwd)
                .collect(),
        }
    }
}

fn header_name(field: Field<'_>) -> Read<HeaderName> {
    let name: HeaderName = field.key.parse().map_err(|_| {
        field.key_problem(
            format!("`{}` cannot be a header's name", field.key),
            "use letters, digits and `-`",
        )
    })?;
    if name.as_str().starts_with("mcp-")
        || ["accept", "content-type", "content-length", "transfer-encoding"]
            .contains(&name.as_str())
    {
        return Err(
            field.key_problem(format!("the gateway sets `{}` itself", field.key), "remove it")
        );
    }
    Ok(name)
}
