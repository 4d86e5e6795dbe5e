//! The one seam between the kinds of source and the rest of the crate. A new kind is a module with
//! a [`Dialer`] and a [`Link`], and a line in `kinds.rs`.

mod interned;
mod offer;

use std::{
    any::Any,
    sync::{Arc, atomic::AtomicBool},
};

use async_trait::async_trait;
use exeat_core::{Failure, FailureKind, Permit, Refusal, Row, Statement, Unfiltered};
use exeat_policy::{Owner, Principal};
use exeat_sql_guard::survey::Table;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) use self::offer::{FittedTool, ListedContracts, Offer, WantedTools};
use crate::contract::{Contract, RemoteTool};

/// Opens links to one source. It holds what they share, such as limits and idle connections.
#[async_trait]
pub(crate) trait Dialer: Send + Sync {
    /// Opens a link that serves only `owner`, who is filled into the source's settings.
    async fn dial(self: Arc<Self>, owner: &Principal, deadline: Instant) -> Dialed;

    /// Whether a link may keep state between calls. If not, an idle one can be closed at any time.
    fn may_keep_state(&self) -> bool {
        false
    }

    /// Whether every link keeps state, so that callers never share one to find that out.
    fn always_keeps_state(&self) -> bool {
        false
    }

    /// Waits for what its closed links have left running.
    async fn close(&self) {}
}

pub(crate) type Dialed = Result<Arc<dyn Link>, Failure>;

/// A source as one owner reaches it: a child, a session, a database or a folder.
#[async_trait]
pub(crate) trait Link: Send + Sync {
    /// The protocol's version or the engine's name, for the log.
    fn speaks(&self) -> &str;

    fn signals(&self) -> &Signals;

    /// Fits the wanted tools to what the source has now. Returns `known` if nothing has changed.
    async fn offer(
        &self,
        wanted: &WantedTools,
        owner: &Owner,
        known: Option<&Arc<Offer>>,
    ) -> Result<Arc<Offer>, Failure>;

    /// Sends, once, a call that one of this source's offers has prepared.
    async fn run(
        &self,
        call: &dyn Prepared,
        contract: &Contract,
        permit: &Permit<'_>,
    ) -> Result<Unfiltered, Failure>;

    /// Runs a `path_from`, and returns its rows, which never leave the gateway.
    async fn look_up(&self, _: &dyn Prepared, _: &Permit<'_>) -> Result<Vec<Row>, Failure> {
        Ok(Vec::new())
    }

    /// Asks the source for all that it has, whatever the policy names.
    async fn survey(&self, _deadline: Instant) -> Result<Survey, Failure> {
        Err(unreachable("this kind of source does not say what it has"))
    }

    /// Takes a turn from the rate that the source has for all callers together.
    fn take_turn(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether the source may remember one call on this link when it gets the next.
    fn keeps_state(&self) -> bool {
        false
    }

    /// Closes the link if the source has forgotten its session.
    async fn check_session(&self) {}

    fn is_open(&self) -> bool {
        !self.signals().closed.is_cancelled()
    }
}

/// A call in the form in which its kind of source sends it. It is tied to no link, so that a read
/// can be tried again on a new one.
pub(crate) trait Prepared: Any + Send + Sync {
    /// The SQL that will run, for the ledger.
    fn statement(&self) -> Option<Statement> {
        None
    }
}

/// What a link learns outside of any one request.
#[derive(Default)]
pub(crate) struct Signals {
    pub closed: CancellationToken,
    /// This asks for a new listing: what the source offers may have changed, or it may have hung.
    pub relist: AtomicBool,
    /// The source refused the gateway's own credential at the last call.
    pub unauthorized: AtomicBool,
}

pub enum Survey {
    /// An MCP server's tools, each with all that the server lists of it.
    Tools(Vec<(RemoteTool, Value)>),
    Tables(Vec<Table>),
}

impl dyn Prepared {
    pub fn downcast<T: Prepared>(&self) -> Result<&T, Failure> {
        let call: &dyn Any = self;
        call.downcast_ref().ok_or_else(|| unreachable("the job is for another kind of source"))
    }
}

/// The failure of a request that was never sent.
pub(crate) fn unreachable(cause: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unreachable, cause)
}
