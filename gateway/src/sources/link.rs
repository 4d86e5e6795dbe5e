//! What every kind of source does: it is dialled, says what it offers, and runs a job.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use exeat_sql_guard::{Catalog, Guarded};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Failure, failure::Kind, mcp, sql};
use crate::{
    admit::{Arguments, Contract, RemoteTool},
    policy::{Connection, Problem, Source, Tool},
    present::Unfiltered,
    text::count,
};

pub(super) struct Dialer {
    pub source: Arc<Source>,
    kind: DialerKind,
}

enum DialerKind {
    Mcp(mcp::Dialer),
    Sql(sql::Dialer),
}

pub(super) enum Link {
    Mcp(Box<mcp::Link>),
    Sql(sql::Link),
}

/// A call, ready to be sent.
pub(crate) enum Job {
    Mcp(Arguments),
    Sql(sql::Job),
}

/// The policy's tools, each fitted to one listing of what the source has.
pub(super) struct Offer {
    listing: Listing,
    tools: HashMap<String, Result<Fitted, Vec<Problem>>>,
}

#[derive(PartialEq)]
enum Listing {
    Tools(BTreeMap<String, RemoteTool>),
    Tables(Catalog),
}

#[derive(Clone)]
pub(super) struct Fitted {
    pub contract: Arc<Contract>,
    /// For a database's tool.
    pub plan: Option<Arc<sql::Plan>>,
}

impl Dialer {
    pub fn new(source: Arc<Source>, home: &Path) -> Result<Self, Problem> {
        let kind = match &source.connection {
            Connection::Mcp(settings) => {
                DialerKind::Mcp(mcp::Dialer::new(source.clone(), settings.clone(), home)?)
            }
            Connection::Database(settings) => {
                DialerKind::Sql(sql::Dialer::new(source.clone(), settings.clone(), home)?)
            }
        };
        Ok(Self { source, kind })
    }

    pub async fn dial(&self, tenant: Option<&str>, deadline: Instant) -> Result<Link, Failure> {
        match &self.kind {
            DialerKind::Mcp(dialer) => {
                dialer.dial(tenant, deadline).await.map(|link| Link::Mcp(Box::new(link)))
            }
            DialerKind::Sql(dialer) => dialer
                .dial(tenant)
                .map(Link::Sql)
                .map_err(|problem| Failure::new(Kind::Unreachable, problem.message)),
        }
    }

    pub async fn close(&self) {
        match &self.kind {
            DialerKind::Mcp(dialer) => dialer.close().await,
            DialerKind::Sql(dialer) => dialer.close().await,
        }
    }
}

impl Link {
    /// A protocol's version, or an engine's name.
    pub fn speaks(&self) -> &str {
        match self {
            Self::Mcp(link) => link.version(),
            Self::Sql(link) => link.dialect().name(),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.signals().closed.is_cancelled()
    }

    pub fn close(&self) {
        self.signals().closed.cancel();
    }

    /// Asks for a new listing, which also shows whether the source still answers.
    pub fn doubt(&self) {
        self.signals().relist.store(true, Relaxed);
    }

    /// Whether a new listing was asked for since this was last called.
    pub fn take_relist(&self) -> bool {
        self.signals().relist.swap(false, Relaxed)
    }

    /// If not, the link is closed.
    pub async fn still_has_session(&self) -> bool {
        match self {
            Self::Mcp(link) => link.still_has_session().await,
            Self::Sql(_) => self.is_open(),
        }
    }

    /// Gives `known` back if nothing has changed.
    pub async fn offer(
        &self,
        tools: &[Arc<Tool>],
        known: Option<&Arc<Offer>>,
    ) -> Result<Arc<Offer>, Failure> {
        let listing = match self {
            Self::Mcp(link) => Listing::Tools(link.list_tools().await?),
            Self::Sql(link) => Listing::Tables(link.catalog(tools).await?),
        };
        // A statement may have been mended by a change to a table that the listing leaves out.
        let is_current = |known: &&Arc<Offer>| {
            known.listing == listing
                && (matches!(self, Self::Mcp(_)) || known.misfits().next().is_none())
        };
        if let Some(known) = known.filter(is_current) {
            return Ok(known.clone());
        }
        let mut fitted = HashMap::new();
        for tool in tools {
            let fit = match (self, &listing) {
                (Self::Sql(link), Listing::Tables(catalog)) => link
                    .fit(tool, catalog)
                    .await?
                    .map(|(contract, plan)| (contract, Some(Arc::new(plan)))),
                (_, Listing::Tools(remote)) => {
                    Contract::new(tool, remote).map(|contract| (contract, None)).map_err(Vec::from)
                }
                (Self::Mcp(_), Listing::Tables(_)) => Err(Vec::new()),
            };
            fitted.insert(
                tool.name.clone(),
                fit.map(|(contract, plan)| Fitted { contract: Arc::new(contract), plan }),
            );
        }
        Ok(Arc::new(Offer { listing, tools: fitted }))
    }

    pub async fn run(
        &self,
        tool: &Tool,
        job: &Job,
        contract: &Contract,
        deadline: Instant,
    ) -> Result<Unfiltered, Failure> {
        match (self, job) {
            (Self::Mcp(link), Job::Mcp(arguments)) => {
                link.call(&tool.remote.value, arguments, contract).await
            }
            (Self::Sql(link), Job::Sql(job)) => link.run(job, deadline).await,
            _ => Err(Failure::new(Kind::Unreachable, "the job is for another kind of source")),
        }
    }

    fn signals(&self) -> &Signals {
        match self {
            Self::Mcp(link) => link.signals(),
            Self::Sql(link) => &link.signals,
        }
    }
}

/// What a link learns outside of any one request.
#[derive(Default)]
pub(super) struct Signals {
    pub closed: CancellationToken,
    /// What the source offers may have changed, or it may have stopped answering.
    pub relist: AtomicBool,
}

impl Job {
    /// As it is sent, with a placeholder for each bound value.
    pub fn sql(&self) -> Option<&str> {
        if let Self::Sql(job) = self { job.sql() } else { None }
    }

    pub fn guarded(&self) -> Option<&Guarded> {
        if let Self::Sql(job) = self { job.guarded() } else { None }
    }
}

impl Offer {
    /// The error says why it does not fit.
    pub fn fitted(&self, tool: &Tool) -> Result<Fitted, String> {
        let fit = self.tools.get(&tool.name).cloned().unwrap_or(Err(Vec::new()));
        fit.map_err(|problems| {
            problems.into_iter().next().map(|problem| problem.message).unwrap_or_default()
        })
    }

    pub fn summary(&self) -> String {
        match &self.listing {
            Listing::Tools(tools) => count(tools.len(), "tool"),
            Listing::Tables(catalog) => count(catalog.tables(), "table") + " that the policy names",
        }
    }

    pub fn misfits(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().filter(|(_, fit)| fit.is_err()).map(|(name, _)| name.as_str())
    }

    pub fn problems(&self) -> Vec<Problem> {
        self.tools.values().filter_map(|fit| fit.as_ref().err()).flatten().cloned().collect()
    }
}
