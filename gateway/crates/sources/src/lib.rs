//! The systems behind an Exeat gateway's tools: MCP servers, web services, databases and files.

mod blocking;
pub mod confine;
pub mod connection_pool;
pub mod contract;
mod endpoint;
mod files;
mod http;
mod job;
mod kinds;
mod link;
mod mcp;
mod own_files;
mod pins;
mod pool;
pub mod postgres;
mod room;
mod signer;
mod sql;
pub mod survey;
mod trust;
pub mod wire;

use std::{
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use exeat_core::{Failure, Refusal, Source, message};
use exeat_ledger::Reason;
use exeat_policy::{Catalogue, Flow, Owner, Policy, Principal, Problem, Syntax, Tool, Variable};
use futures_util::future::join_all;
use tokio::time::timeout;

use self::{
    contract::{Contract, RemoteTool},
    endpoint::{Bearer, NoTokens},
    job::Route,
    link::{ListedContracts, WantedTools, unreachable},
    own_files::OwnFiles,
    pool::{Connected, Pool},
};
pub use self::{
    endpoint::Tokens,
    files::pdf,
    job::{Job, SourceSession},
    pins::Pins,
    signer::Signer,
    sql::sqlite_child,
};

/// The sources of one policy, each with the pool of its instances.
pub struct Sources {
    pools: HashMap<String, (Arc<Pool>, Arc<WantedTools>)>,
    pins: Arc<Pins>,
    own_files: Arc<OwnFiles>,
    tokens: Arc<dyn Tokens>,
}

/// How long a tool list waits for a token, so that one provider cannot hold up every source's tools.
const TOKEN_FOR_LISTING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Up,
    Down,
    /// The source answers, and refuses the gateway's own credential.
    Unauthorized,
}

/// What became of trying one source against the policy.
pub enum Finding {
    Reached {
        /// What the source has, in words for the operator.
        offered: String,
        problems: Vec<Problem>,
    },
    Unreachable(Failure),
    /// Its settings name a tenant or user, and there is none to try it with.
    Untried(Variable),
}

impl Sources {
    /// Checks each source's settings against the environment, and starts nothing. `home` is the
    /// data folder.
    pub fn new(policy: &Policy, home: &Path) -> Result<Self, Vec<Problem>> {
        Self::with_tokens(policy, home, Arc::new(NoTokens))
    }

    /// As [`Self::new`], for a policy whose sources may have `oauth`.
    pub fn with_tokens(
        policy: &Policy,
        home: &Path,
        tokens: Arc<dyn Tokens>,
    ) -> Result<Self, Vec<Problem>> {
        Self::build(policy, home, tokens, None)
    }

    /// Makes the next policy's sources, and shares with them those whose settings are unchanged.
    pub fn succeed(&self, policy: &Policy, home: &Path) -> Result<Self, Vec<Problem>> {
        Self::build(policy, home, self.tokens.clone(), Some(self))
    }

    fn build(
        policy: &Policy,
        home: &Path,
        tokens: Arc<dyn Tokens>,
        before: Option<&Self>,
    ) -> Result<Self, Vec<Problem>> {
        let (mut pools, mut problems) = (HashMap::new(), Vec::new());
        let help = "restore it, or delete it to accept the tools as they are now";
        let pins = Arc::new(Pins::load(home).map_err(|it| Problem::new(0, it.to_string(), help))?);
        let own_files = Arc::new(OwnFiles::of(policy, home));
        // A running child could reach a file that has only now become the deployment's.
        let before = before.filter(|before| before.own_files == own_files);
        policy.tools.values().for_each(|tool| pins.mark_passwords(tool));
        for (name, source) in &policy.sources {
            let tools = policy.tools.values().flat_map(Tool::with_lookup);
            let tools = tools.filter(|tool| tool.source.name == *name).cloned().collect();
            let wanted = Arc::new(WantedTools::new(source.clone(), tools, pins.clone()));
            let kept = before.and_then(|before| before.pools.get(name));
            let kept = kept.filter(|(pool, _)| pool.source.settings == source.settings);
            match kinds::dialer(source, &own_files, &tokens) {
                Ok(dialer) => {
                    let new = || Pool::new(source.clone(), dialer).into();
                    pools.insert(
                        name.clone(),
                        (kept.map_or_else(new, |(pool, _)| pool.clone()), wanted),
                    );
                }
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        pools.values().for_each(|(pool, _)| pool.join());
        Ok(Self { own_files, tokens, pools, pins })
    }

    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    /// Describes a catalogue's tools. A source that is down keeps the tools that it had, and one
    /// that was never up has none. If a source is too busy to say, the listing is refused.
    pub async fn describe(
        &self,
        catalogue: &Catalogue,
        caller: &Principal,
    ) -> Result<Vec<(Arc<Tool>, Arc<Contract>)>, Refusal> {
        let used = self.pools.iter().filter(|(name, (_, wanted))| {
            catalogue.offered().any(|tool| tool.source.name == **name)
                || self.pins.awaits_first_sight(&wanted.source)
        });
        let offers = join_all(used.map(|(name, (pool, wanted))| async move {
            let checked = timeout(TOKEN_FOR_LISTING, self.check_credential(&pool.source, caller));
            if !matches!(checked.await, Ok(Ok(()))) {
                return Ok((name, Some(self.unasked(wanted))));
            }
            let busy = |_| {
                let message =
                    message!("A source is too busy to list its tools now. Try again shortly.");
                Refusal::saying(Reason::SourceUnavailable, message)
                    .because(format!("source `{name}` had no child or session ready in time"))
            };
            Ok((name, pool.offer(wanted, caller).await.map_err(busy)?))
        }))
        .await;
        let offers = offers.into_iter().collect::<Result<HashMap<_, _>, Refusal>>()?;
        let contract = |tool: &Arc<Tool>| {
            offers.get(&tool.source.name)?.as_ref()?.get(&tool.settings).cloned()
        };
        Ok(catalogue.offered().filter_map(|it| Some((it.clone(), contract(it)?))).collect())
    }

    /// Fails for a caller who lacks their own file or token, before anything is started for them.
    async fn check_credential(
        &self,
        source: &Arc<exeat_policy::Source>,
        caller: &Principal,
    ) -> Result<(), Failure> {
        check_files(source, caller)?;
        match Bearer::new(source, &self.tokens, caller) {
            Some(bearer) => Box::pin(bearer.token(None)).await.map(drop),
            None => Ok(()),
        }
    }

    /// The tools of a source that cannot be asked for this caller, as their pins or else the policy
    /// describe them. The agent must see a tool to learn, by calling it, what is missing.
    fn unasked(&self, wanted: &WantedTools) -> Arc<ListedContracts> {
        wanted.show(|tool| {
            let pinned = self.pins.for_anyone(tool).and_then(|it| Contract::new(tool, &it).ok());
            pinned.or_else(|| Contract::new(tool, &RemoteTool::declared(tool)).ok()).map(Arc::new)
        })
    }

    /// Connects to every source at once. `caller` picks whom to try each one as.
    pub async fn try_all(
        &self,
        patience: Duration,
        caller: impl Fn(&str) -> Owner,
    ) -> Vec<(&str, Finding)> {
        let caller = &caller;
        let mut findings = join_all(self.pools.iter().map(|(name, (pool, wanted))| async move {
            let caller = Principal::from(caller(name));
            if let Some(variable) = pool.source.lacks(&caller) {
                return (name.as_str(), Finding::Untried(variable));
            }
            let connecting = async {
                self.check_credential(&pool.source, &caller).await?;
                pool.connect(wanted, &caller, None).await
            };
            let ready = timeout(patience, connecting).await;
            let ready = ready.unwrap_or_else(|_| Err(unreachable("it has not answered yet")));
            let finding = match ready {
                Ok(Connected { offer, .. }) => {
                    Finding::Reached { offered: offer.summary.clone(), problems: offer.problems() }
                }
                Err(failure) => Finding::Unreachable(failure),
            };
            (name.as_str(), finding)
        }))
        .await;
        findings.sort_by_key(|(name, _)| *name);
        findings
    }

    /// Restarts what has died, and reads old tool lists again. Call it about once a second.
    pub fn tend(&self) {
        for (pool, wanted) in self.pools.values() {
            pool.retire(|owner| self.is_stopped(owner));
            pool.tend(wanted, Instant::now());
        }
    }

    pub fn is_stopped(&self, owner: &Owner) -> bool {
        self.tokens.is_stopped(owner)
    }

    pub fn health(&self) -> impl Iterator<Item = (&str, Health)> {
        self.pools.iter().map(|(name, (pool, _))| {
            let health = match (pool.is_unauthorized(), pool.is_up()) {
                (true, _) => Health::Unauthorized,
                (false, true) => self.tokens.provider_health(&pool.source),
                (false, false) => Health::Down,
            };
            (name.as_str(), health)
        })
    }

    /// Ends the sessions and children that no other policy shares, and waits until they are gone.
    /// Call it once.
    pub async fn close(&self) {
        join_all(self.pools.values().map(|(pool, _)| pool.leave())).await;
    }
}

impl Source for Sources {
    type Session = SourceSession;

    async fn connect(&self, tool: &Tool, caller: &Principal) -> Result<SourceSession, Refusal> {
        for tool in [tool].into_iter().chain(tool.lookup.as_deref()) {
            // A failure to get the gateway's own token must reach the pool, to count as an outage.
            let checked = match tool.source.flow() {
                Some(Flow::ClientCredentials) => check_files(&tool.source, caller),
                _ => self.check_credential(&tool.source, caller).await,
            };
            checked.map_err(Failure::before_sending)?;
        }
        let route = |tool: &Tool| {
            let found = self.pools.get(&tool.source.name).cloned();
            let (pool, wanted) = found.ok_or_else(|| Refusal::of(Reason::Internal))?;
            Ok::<_, Refusal>(Route { pool, wanted, caller: caller.clone() })
        };
        let lookup = tool.lookup.as_deref().map(route).transpose()?;
        SourceSession::with_lookup(tool, route(tool)?, lookup).await
    }
}

fn check_files(source: &exeat_policy::Source, caller: &Owner) -> Result<(), Failure> {
    let no_file = |it: Problem| Refusal::of(Reason::NoCredential).because(it.message);
    source.check_files_of(caller).map_err(no_file)?;
    let mut headers = source.endpoint().into_iter().flat_map(|it| &it.headers);
    let is_unsendable = |(_, value): &(String, exeat_policy::Template)| {
        value.reads_callers_file()
            && value.fill_for(caller, Syntax::Header).is_ok_and(|it| it.contains(['\r', '\n']))
    };
    if headers.any(is_unsendable) {
        let cause = "this caller's file has more than one line, which a header cannot hold";
        return Err(Refusal::of(Reason::NoCredential).because(cause).into());
    }
    Ok(())
}

impl Finding {
    pub fn problems(&self) -> Vec<Problem> {
        if let Self::Reached { problems, .. } = self { problems.clone() } else { Vec::new() }
    }
}
