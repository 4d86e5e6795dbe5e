//! What the command line names: a source's settings, and the way to learn what it has.

use std::{
    fs::File,
    io::Read,
    path::{self, Path},
    sync::Arc,
};

use clap::ValueEnum;
use exeat_base::{
    Deployment, Error, Result,
    text::{list, suggest},
};
use exeat_policy::{
    FREE_NAME_RULE, NAME_RULE, Policy, Source, Variable, is_free_name, is_name, spelled_in_path,
};
use serde_json::{Map, Value, json};

use super::{
    Arguments, Existing, guess, openapi,
    page::{free_name, inline},
    secrets::Secrets,
};

const FORMS: &str = "give a source of the policy, an MCP, postgres:// or mysql:// URL, a SQLite or OpenAPI file, or -- COMMAND";
/// Words of a command that say nothing of the server that it starts.
const LAUNCHERS: &str = "npx bunx pnpm dlx node deno uv uvx pipx python docker run exec mcp server modelcontextprotocol latest index main js mjs ts py";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Kind {
    Mcp,
    Sqlite,
    Postgres,
    Mysql,
    Clickhouse,
    Openapi,
}

pub(super) struct Target {
    pub name: String,
    /// The settings to print, unless the policy has the source already.
    pub settings: Option<Map<String, Value>>,
    /// The environment variables that the draft brings in.
    pub variables: Vec<String>,
    pub discovery: Discovery,
}

pub(super) enum Discovery {
    Asked(Arc<Source>),
    /// The source is described by an OpenAPI document.
    Described(Value),
}

impl Target {
    pub fn of(arguments: &Arguments, deployment: &Deployment, existing: &Existing) -> Result<Self> {
        if arguments.name.as_deref().is_some_and(|name| !is_name(name)) {
            return Err(Error::new("--name is not a valid name").help(NAME_RULE));
        } else if arguments.tenant.as_deref().is_some_and(|tenant| !is_free_name(tenant)) {
            return Err(Error::new("--tenant is not a valid name").help(FREE_NAME_RULE));
        }
        let (given, home) = (arguments.source.as_deref().unwrap_or_default(), &deployment.home);
        if let Some(settings) = existing.source(given) {
            return Self::declared(given, settings, arguments, deployment);
        }
        let spelled = |name: &str| if is_name(name) { name.into() } else { spelled_in_path(name) };
        let tenant = arguments.tenant.as_deref().map_or("{tenant}".into(), spelled);
        let file = given.replace("{tenant}", &tenant);
        let user = arguments.user.as_deref().map_or("{user}".into(), spelled_in_path);
        let file = file.replace("{user}", &user);
        let stem = || Path::new(given).file_stem().unwrap_or_default().to_string_lossy().into();
        let kind = match arguments.kind {
            _ if arguments.source.is_none() => Kind::Mcp,
            Some(kind) => kind,
            None => kind_of(&file, existing)?,
        };
        let (likely_name, mut settings): (String, _) = match kind {
            Kind::Mcp if arguments.source.is_none() => {
                let command: Vec<_> =
                    arguments.command.iter().map(|word| placed(word, home)).collect();
                (
                    server_name(&arguments.command),
                    table(json!({ "kind": "mcp", "command": command })),
                )
            }
            Kind::Mcp => ("app".into(), table(json!({ "kind": "mcp", "url": given }))),
            Kind::Postgres => ("db".into(), table(json!({ "kind": "postgres", "url": given }))),
            Kind::Mysql => ("db".into(), table(json!({ "kind": "mysql", "url": given }))),
            Kind::Clickhouse => ("db".into(), table(json!({ "kind": "clickhouse", "url": given }))),
            Kind::Sqlite => {
                (stem(), table(json!({ "kind": "sqlite", "path": from_home(given, home) })))
            }
            Kind::Openapi => ("api".into(), table(json!({ "kind": "http" }))),
        };
        if !arguments.headers.is_empty() && !matches!(kind, Kind::Mcp | Kind::Openapi) {
            return Err(Error::new("a database takes no --header").help("remove it"));
        }
        settings.extend(pairs(
            "headers",
            &arguments.headers,
            ':',
            "--header is not 'NAME: VALUE'",
        )?);
        settings.extend(pairs("env", &arguments.env, '=', "--env is not NAME=VALUE")?);
        let names_tenant = |word: &String| word.contains("{tenant}");
        if arguments.command.iter().chain(&arguments.env).any(names_tenant) {
            // Such a child must say who shares it, and a draft errs towards sharing nothing.
            settings.insert("session".into(), "user".into());
        }

        let name = arguments.name.clone().unwrap_or_else(|| {
            free_name(&likely_name.replace("{tenant}", "").replace("{user}", ""), |name| {
                existing.has("sources", name)
            })
        });
        let known = existing.source(&name);
        let is_for_known_api = kind == Kind::Openapi
            && known.is_some_and(|known| known.get("kind") == Some(&json!("http")));
        if existing.has("sources", &name) && !is_for_known_api {
            return Err(Error::new(format!(
                "the policy already has a source `{name}`, or a draft of one"
            ))
            .help("choose another --name"));
        }
        let mut secrets = Secrets::new(&name);
        let discovery = if kind == Kind::Openapi {
            let document = openapi::read(Path::new(given))?;
            if !is_for_known_api {
                openapi::add_settings(&document, &mut settings, &mut secrets);
            }
            Discovery::Described(document)
        } else {
            let policy = one_source(&name, &settings, existing, home)?;
            Discovery::Asked(checked(policy, &name, arguments)?)
        };
        secrets.hide_in(&mut settings);
        let variables = secrets.variables;
        Ok(Self { name, settings: (!is_for_known_api).then_some(settings), variables, discovery })
    }

    fn declared(
        name: &str,
        settings: &Map<String, Value>,
        arguments: &Arguments,
        deployment: &Deployment,
    ) -> Result<Self> {
        if arguments.name.is_some() || arguments.kind.is_some() || !arguments.headers.is_empty() {
            return Err(Error::new(format!(
                "`{name}` is a source of the policy, which has its settings"
            ))
            .help("remove --name, --kind and --header"));
        }
        let cannot = || Error::new(format!("source `{name}` cannot be asked what it has"));
        match settings.get("kind").and_then(Value::as_str) {
            Some("http") => {
                Err(cannot().help(format!("run `exeat draft OPENAPI_FILE --name {name}`")))
            }
            Some("files") => Err(cannot().help("write its tool by hand")),
            _ => {
                let source = checked(Policy::load(deployment)?, name, arguments)?;
                let discovery = Discovery::Asked(source);
                Ok(Self { name: name.into(), settings: None, variables: Vec::new(), discovery })
            }
        }
    }
}

fn kind_of(given: &str, existing: &Existing) -> Result<Kind> {
    match given.split_once("://").map(|(scheme, _)| scheme) {
        Some("http" | "https") => return Ok(Kind::Mcp),
        Some("postgres" | "postgresql" | "jdbc:postgresql") => return Ok(Kind::Postgres),
        Some(scheme) if scheme.contains("mysql") || scheme.contains("mariadb") => {
            return Ok(Kind::Mysql);
        }
        None if given.contains("@tcp(") || given.contains("@unix(") => return Ok(Kind::Mysql),
        Some("clickhouse") => {
            return Err(Error::new("ClickHouse is reached over HTTP").help(
                "give --kind clickhouse and https://USER:PASSWORD@HOST:8443/?database=NAME",
            ));
        }
        Some(scheme) => {
            return Err(
                Error::new(format!("no kind of source has a {scheme}:// address")).help(FORMS)
            );
        }
        None if given.split_whitespace().any(|pair| pair.starts_with("dbname=")) => {
            return Ok(Kind::Postgres);
        }
        None if given.contains("{tenant}") => return Err(needs(Variable::Tenant)),
        None if given.contains("{user}") => return Err(needs(Variable::User)),
        None => {}
    }
    let mut start = Vec::new();
    match File::open(given).and_then(|file| file.take(16).read_to_end(&mut start)) {
        Ok(_) if start == b"SQLite format 3\0" => Ok(Kind::Sqlite),
        Ok(_) => Ok(Kind::Openapi),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && is_name(given) => {
            let sources = existing.sources().next().map(|_| suggest(given, existing.sources()));
            Err(Error::new(format!("there is no source or file `{given}`"))
                .help(sources.unwrap_or(FORMS.into())))
        }
        Err(error) => Err(Error::cannot(format_args!("read {given}"))(error).help(FORMS)),
    }
}

/// The gateway's own reading of the settings, so that the draft connects as the gateway will.
fn one_source(
    name: &str,
    settings: &Map<String, Value>,
    existing: &Existing,
    home: &Path,
) -> Result<Policy> {
    let tenancy = if existing.has_tenants() { "multi" } else { "single" };
    let text = format!("tenancy = \"{tenancy}\"\nsources.{name} = {}", inline(&json!(settings)));
    Policy::parse(&text, &home.join("the drafted source"))
}

fn checked(policy: Policy, name: &str, arguments: &Arguments) -> Result<Arc<Source>> {
    let source = policy.sources.get(name).cloned().ok_or_else(|| {
        Error::new(format!("there is no source `{name}`")).help(list(policy.sources.keys()))
    })?;
    source.lacks(&arguments.caller()).map_or(Ok(source), |variable| Err(needs(variable)))
}

fn needs(variable: Variable) -> Error {
    let (name, value) = (variable.name(), if variable == Variable::User { 'U' } else { 'T' });
    Error::new(format!("the source's settings hold {{{name}}}"))
        .help(format!("say whom to try it as, with --{name} {value}"))
}

fn table(object: Value) -> Map<String, Value> {
    if let Value::Object(members) = object { members } else { Map::new() }
}

fn pairs(key: &str, given: &[String], sign: char, wrong: &str) -> Result<Option<(String, Value)>> {
    let pair = |text: &String| {
        let (name, value) = text.split_once(sign).ok_or_else(|| Error::new(wrong))?;
        Ok((name.trim().to_owned(), value.trim().into()))
    };
    let members = given.iter().map(pair).collect::<Result<Map<_, _>>>()?;
    Ok((!members.is_empty()).then(|| (key.into(), members.into())))
}

/// A path that was typed in the current folder, as the policy must spell it.
fn from_home(given: &str, home: &Path) -> String {
    let whole = path::absolute(given).ok().filter(|_| !given.starts_with("${"));
    whole.map_or(given.into(), |whole| {
        whole.strip_prefix(home).unwrap_or(&whole).display().to_string()
    })
}

/// A child starts in `/`, so a word that names a file here has to say where here is.
fn placed(word: &str, home: &Path) -> String {
    let names_file = word.contains(['.', '/']) && Path::new(word).exists();
    if word.starts_with('/') || !(names_file || word.starts_with("./") || word.starts_with("../")) {
        return word.into();
    }
    let path = from_home(word, home);
    if path.starts_with('/') { path } else { format!("./{path}") }
}

/// Guesses a name, such as `memory` for `npx -y @modelcontextprotocol/server-memory`.
fn server_name(command: &[String]) -> String {
    let telling = |word: &String| {
        let mut words = guess::words(word.rsplit('/').next().unwrap_or_default());
        words.retain(|word| !guess::among(LAUNCHERS, word) && word.parse::<u64>().is_err());
        (!words.is_empty()).then(|| words.join("_"))
    };
    // What follows an option may be its secret.
    let words = command.iter().filter(|word| !["-y", "-m"].contains(&word.as_str()));
    let mut words = words.take_while(|word| !word.starts_with('-') && !word.contains([':', '=']));
    words.find_map(telling).unwrap_or("app".into())
}
