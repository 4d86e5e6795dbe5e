//! The policy file, parsed into types that are valid by construction.

mod approvals;
mod archive;
mod catalogue;
mod fleet;
mod grant;
pub mod guessing;
mod identifiers;
mod mask;
mod observation;
mod oidc;
mod paths;
mod problem;
mod proxies;
mod reader;
mod retention;
pub mod secret_names;
mod selection;
mod server;
mod setting;
mod source;
mod surroundings;
mod template;
#[cfg(test)]
mod tests;
mod tool;
mod units;
pub mod url_tokens;
mod witness;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use exeat_base::{Deployment, Error, Result};
use exeat_ledger::Hash;
use serde_json::json;

pub use self::{
    approvals::{Approvals, ApproverRoles},
    archive::Archive,
    catalogue::Catalogue,
    fleet::Fleet,
    grant::{
        ActsFor, FREE_NAME_RULE, Grant, Principal, StoredKey, check_approver_name, is_free_name,
        is_user,
    },
    observation::{Accepted, AcceptedTools, Observation, PINS_FILE, accepted_tools, as_name},
    oidc::{CatalogueFrom, Oidc},
    paths::{CAPPED_KEY, FieldPath, Step},
    problem::{Located, Problem},
    proxies::TrustedProxies,
    retention::Retention,
    secret_names::{is_credential_header, is_secret_name},
    selection::{Node, Selection, Treatment},
    server::{PublicUrl, Server, TlsFiles, is_private},
    source::{
        ChildSettings, Connection, Database, Endpoint, Flow, Folder, Mcp, OAuth, OAuthClient,
        Service, Session, Settings, Source,
    },
    surroundings::ValueFiles,
    template::{Owner, Syntax, Template, ValueTemplate, Variable, spelled_in_path},
    tool::{
        Action, Body, BodyFormat, Bound, Caps, Effect, FailureAnswers, Param, Part, Piece, Release,
        Request, Spelling, Style, Tables, Tool, aliases_of, is_tool_header,
    },
    witness::Witness,
};
use self::{
    problem::PolicyFile,
    reader::Table,
    setting::{Setting, merged, one_of, settings, table_schema},
    surroundings::Surroundings,
    tool::Observed,
};

/// The policy's JSON Schema, which editors find by the policy's first line.
pub static POLICY_SCHEMA: LazyLock<String> = LazyLock::new(|| {
    let about = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Exeat policy",
        "description": "What may leave through the gateway. `exeat check` has the last word.",
    });
    let parts =
        json!({ "source": source::schema(), "catalogue": table_schema(catalogue::SETTINGS) });
    let parts = json!({ "definitions": merged([parts, tool::schemas()]) });
    format!("{:#}\n", merged([about, table_schema(SETTINGS), parts]))
});

/// A policy is recorded whole in one ledger entry, so its size is bounded.
const MAX_BYTES: u64 = 2 << 20;

const TENANCIES: [(&str, Tenancy); 2] = [("multi", Tenancy::Multi), ("single", Tenancy::Single)];
const SETTINGS: &[Setting] = settings! {
    tenancy: Schema(|| one_of(&TENANCIES)), default "multi",
        "single: one operator, whose tools need no tie to a tenant.";
    server: Table(server::SETTINGS), "Where the gateway listens, and the limits at its door.";
    oidc: Table(oidc::SETTINGS), "The issuer whose tokens stand in for keys.";
    approvals: Table(approvals::SETTINGS),
        "How people learn that a call waits, and who of them may decide.";
    sources: Named(&Defined("source")), "The systems behind the gateway, by name.";
    tools: Named(&Defined("tool")), "What agents can call, by name.";
    identifiers: Named(&Text),
        "Your own kinds of identifier, each a regular expression, to count and to scrub.";
    withheld: Named(&Text), "Actions that agents never get, each with the reason.";
    catalogues: Named(&Defined("catalogue")), "The sets of tools that keys see, by name.";
    ledger: Table(retention::SETTINGS), "How long the ledger keeps calls. By default, for ever.";
    archive: Table(archive::SETTINGS), "The S3-compatible store that the ledger is copied to.";
    witnesses: Named(&Table(witness::SETTINGS)), "Who is asked to cosign the ledger's checkpoints.";
    fleet: Table(fleet::SETTINGS),
        "The database in which several gateways share keys, limits and approvals.";
};

/// Once `max_subjects` has withheld this many of a user's answers in a day, its tools answer no
/// more. Each such refusal tells the agent that someone matched.
pub const MAX_SUBJECT_REFUSALS: u64 = 20;

pub struct Policy {
    pub tenancy: Tenancy,
    pub server: Server,
    pub oidc: Option<Oidc>,
    pub approvals: Option<Approvals>,
    pub retention: Retention,
    pub fleet: Option<Fleet>,
    pub archive: Option<Arc<Archive>>,
    pub witnesses: BTreeMap<String, Witness>,
    pub sources: BTreeMap<String, Arc<Source>>,
    pub tools: BTreeMap<String, Arc<Tool>>,
    /// What is never offered, and why.
    pub withheld: BTreeMap<String, String>,
    pub catalogues: BTreeMap<String, Arc<Catalogue>>,
    /// What its `${file:…}` read, which no source may reach.
    pub value_files: ValueFiles,
    /// The text that the ledger records, and its hash.
    pub masked_text: String,
    pub hash: Hash,
    origin: PolicyFile,
    /// The data folder.
    home: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenancy {
    Multi,
    Single,
}

impl Policy {
    pub fn load(deployment: &Deployment) -> Result<Self> {
        let file = &deployment.policy;
        let name = file.display();
        let size = file.metadata().map_err(|error| {
            Error::new(format!("cannot read {name}: {error}"))
                .help("run `exeat init DIR` and go there, or name the policy with --config")
        })?;
        if size.len() > MAX_BYTES {
            return Err(Error::new(format!("{name} is larger than a policy may be (2 MiB)")));
        }
        let text = exeat_base::deployment::read_text(file)?;
        Self::parse_with(&text, file, &deployment.home, &AcceptedTools::new())?
            .with_observed_tools()
    }

    /// The same text, with the tools that are accepted for observation by now.
    pub fn again(&self) -> Result<Self> {
        let PolicyFile { file, text } = &self.origin;
        Self::parse_with(text, file, &self.home, &accepted_tools(&self.home)?)
    }

    fn with_observed_tools(self) -> Result<Self> {
        if self.sources.values().any(|source| source.is_observed()) {
            self.again()
        } else {
            Ok(self)
        }
    }

    /// Reads no other file, so the result has no observed tools. Its paths start beside `file`.
    pub fn parse(text: &str, file: &Path) -> Result<Self> {
        Self::parse_with(text, file, &Deployment::at(file)?.home, &AcceptedTools::new())
    }

    fn parse_with(text: &str, file: &Path, home: &Path, accepted: &AcceptedTools) -> Result<Self> {
        let origin = PolicyFile::new(file, text);
        let document = origin.parse()?;
        let surroundings = Surroundings::of(home);
        let root = Table::root(&document, Some(&surroundings));
        Self::read(
            &root,
            &surroundings,
            mask::masked(&origin.text, &root),
            origin.clone(),
            accepted,
        )
        .map_err(|problems| origin.report(problems))
    }

    /// The policy's file, as the user named it.
    pub fn file(&self) -> &Path {
        &self.origin.file
    }

    /// The addresses to listen on, for MCP and for metrics.
    pub fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        let report = |problem: Problem| self.report(problem.into());
        Ok((self.server.listen().map_err(report)?, self.server.metrics().map_err(report)?))
    }

    pub fn uses_flow(&self, flow: Flow) -> bool {
        self.sources.values().any(|source| source.flow() == Some(flow))
    }

    /// The tools whose calls wait for a person, each by its [`Tool::terms`].
    pub fn tools_with_approval(&self) -> HashMap<Hash, &Tool> {
        let asking = self.tools.values().filter(|tool| tool.approval);
        asking.map(|tool| (tool.terms(), &**tool)).collect()
    }

    /// The tools that are in no catalogue, so that no agent sees them.
    pub fn unlisted_tools(&self) -> impl Iterator<Item = &String> {
        let is_listed = |tool| self.catalogues.values().any(|it| it.tools.contains_key(tool));
        self.tools.keys().filter(move |tool| !is_listed(*tool))
    }

    /// Reports problems that are found only later, against the environment or a source.
    pub fn report(&self, problems: Vec<Problem>) -> Error {
        self.origin.report(problems)
    }

    /// Each part is read only if those that it refers to were sound, so that one mistake is
    /// reported once.
    fn read(
        root: &Table<'_>,
        surroundings: &Surroundings,
        masked_text: String,
        origin: PolicyFile,
        accepted: &AcceptedTools,
    ) -> Result<Self, Vec<Problem>> {
        let root = root.only(SETTINGS)?;
        let tenancy = root.value("tenancy", |field| field.choice(&TENANCIES))?;
        let server = Server::read(&root.table("server")?)?;
        let retention = Retention::read(&root.table("ledger")?)?;
        let archive = root.optional("archive", |field| Archive::read(&field.table()?))?;
        let witnesses = root.table("witnesses")?.each(Witness::read)?;
        let fleet = root.optional("fleet", Fleet::read)?;
        let withheld = root.table("withheld")?.each(|field| field.prose())?;
        let finder = identifiers::read(&root.table("identifiers")?)?;

        let source_tables = root.table("sources")?;
        let defaults = tool::defaults();
        let sources =
            source_tables.each(|it| Source::read(it, tenancy, &defaults).map(Arc::new))?;
        let mut tools = root.table("tools")?.each(|field| {
            if withheld.contains_key(field.key) {
                let message = format!("tool `{}` is declared, and also withheld", field.key);
                return Err(
                    field.key_problem(message, "remove it from `[tools]` or from `[withheld]`")
                );
            }
            Tool::read(field, &sources, &source_tables, tenancy, &finder).map(Arc::new)
        })?;
        for companion in tools.values().filter_map(|tool| tool.companion()).collect::<Vec<_>>() {
            let name = companion.name.clone();
            if !is_name(&name) || tools.contains_key(&name) || withheld.contains_key(&name) {
                let message = format!(
                    "this tool's schema is large, so it needs a companion, and `{name}` cannot be its name"
                );
                let help = "give this tool another, shorter name";
                return Err(companion.remote.problem(message, help).into());
            }
            tools.insert(name, Arc::new(companion));
        }
        for (name, source) in &sources {
            let observed =
                Observed::read(source, &source_tables.table(name)?, &tools, tenancy, &finder)?;
            if let Some((observed, accepted)) = observed.zip(accepted.get(name)) {
                observed.add_to(&mut tools, accepted, &withheld)?;
            }
        }
        let is_observing = sources.values().any(|source| source.observation.is_some());
        let catalogues = root.table("catalogues")?;
        let catalogues = catalogues
            .each(|field| Catalogue::read(field, &tools, &withheld, is_observing).map(Arc::new))?;
        let oidc = root
            .optional("oidc", |field| Oidc::read(&field.table()?, &server, tenancy, &catalogues))?;
        let approvals =
            root.optional("approvals", |field| Approvals::read(&field.table()?, oidc.as_ref()))?;
        let hash = Hash::of(&masked_text);
        Ok(Self {
            tenancy,
            server,
            oidc,
            approvals,
            retention,
            fleet,
            archive: archive.map(Arc::new),
            witnesses,
            sources,
            tools,
            withheld,
            catalogues,
            value_files: surroundings.named.take(),
            masked_text,
            hash,
            origin,
            home: surroundings.home.clone(),
        })
    }
}

/// Whether this can be the name of an agent, tool, source or catalogue.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}

pub const NAME_RULE: &str = "use 1 to 64 letters, digits, `_` and `-`";
