//! One child or session of a source, which is started again when it dies, and what it offers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, task::AbortHandle, time::timeout_at};

use super::{
    Failure,
    failure::Kind,
    link::{Dialer, Link, Offer},
};
use crate::policy::Tool;

/// A tool list this old is read again, which also shows whether the source still answers.
const RELIST_AFTER: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// A caller waits no longer than this to try a source again; unasked, it is tried less often.
const LAST_RETRY: Duration = Duration::from_secs(1);
const LAST_UNASKED_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Peer {
    shared: Arc<Shared>,
    created: Instant,
}

/// Shared with the task that connects, which goes on when the caller who started it gives up.
struct Shared {
    dialer: Arc<Dialer>,
    tools: Arc<[Arc<Tool>]>,
    tenant: Option<String>,
    state: Mutex<State>,
}

struct State {
    link: Option<Arc<Link>>,
    /// Outlives the link, so that a source that is down keeps its tools in the list.
    offer: Option<Arc<Offer>>,
    /// The task that connects or lists, and a channel that closes when it ends.
    task: Option<(AbortHandle, watch::Receiver<()>)>,
    /// When the last task ended.
    since: Instant,
    /// The last attempt's failure, and how many came before it in a row.
    failure: Option<(Failure, u32)>,
}

impl Peer {
    pub fn new(dialer: Arc<Dialer>, tools: Arc<[Arc<Tool>]>, tenant: Option<&str>) -> Self {
        let created = Instant::now();
        let state = Mutex::new(State {
            link: None,
            offer: None,
            task: None,
            since: created,
            failure: None,
        });
        Self {
            shared: Arc::new(Shared { dialer, tools, tenant: tenant.map(String::from), state }),
            created,
        }
    }

    pub async fn ready(&self) -> Result<(Arc<Link>, Arc<Offer>), Failure> {
        // The task under way may be a listing on the link that has just died.
        for _ in 0..3 {
            let mut ended = {
                let mut state = self.shared.state.lock();
                if let Some(ready) = state.open_link().zip(state.offer.clone()) {
                    return Ok(ready);
                } else if let Some(failure) =
                    state.resting(LAST_RETRY).filter(|_| state.task.is_none())
                {
                    return Err(failure);
                }
                self.start(&mut state)
            };
            let _ = ended.changed().await;
        }
        Err(Failure::new(Kind::Unreachable, "it closes as soon as it has started"))
    }

    pub fn offer(&self) -> Option<Arc<Offer>> {
        self.shared.state.lock().offer.clone()
    }

    pub fn age(&self) -> Duration {
        self.created.elapsed()
    }

    /// A tenant's child starts at that tenant's first call, so its first start is no outage.
    pub fn is_down(&self) -> bool {
        let state = self.shared.state.lock();
        let untried = state.offer.is_none() && state.failure.is_none();
        state.open_link().is_none() && !(untried && self.shared.tenant.is_some())
    }

    pub fn tend(&self) {
        let mut state = self.shared.state.lock();
        let due = match state.open_link() {
            Some(link) => {
                state.task.is_none() && (link.take_relist() || state.since.elapsed() > RELIST_AFTER)
            }
            None => state.resting(LAST_UNASKED_RETRY).is_none(),
        };
        if due {
            self.start(&mut state);
        }
    }

    pub fn retire(&self) {
        let mut state = self.shared.state.lock();
        state.task.take().iter().for_each(|(task, _)| task.abort());
        state.link.take().iter().for_each(|link| link.close());
    }

    fn start(&self, state: &mut State) -> watch::Receiver<()> {
        let link = state.open_link();
        let (_, ended) = state.task.get_or_insert_with(|| {
            let (shared, (ending, ended)) = (self.shared.clone(), watch::channel(()));
            let task = tokio::spawn(async move {
                shared.refresh(link).await;
                drop(ending);
            });
            (task.abort_handle(), ended)
        });
        ended.clone()
    }
}

impl State {
    fn open_link(&self) -> Option<Arc<Link>> {
        self.link.clone().filter(|link| link.is_open())
    }

    /// The last failure, if it is too soon to try again.
    fn resting(&self, longest: Duration) -> Option<Failure> {
        let (failure, earlier) = self.failure.as_ref()?;
        (self.since.elapsed() < longest.min(FIRST_RETRY * 2u32.pow((*earlier).min(10))))
            .then(|| failure.clone())
    }
}

impl Shared {
    /// Lists the tools over `link`, or over a new one.
    async fn refresh(&self, link: Option<Arc<Link>>) {
        let source = &self.dialer.source;
        let was_open = link.is_some();
        // A child that does one thing at a time may be busy with a call.
        let busy = self
            .tools
            .iter()
            .filter(|_| was_open)
            .map(|tool| tool.timeout)
            .max()
            .unwrap_or_default();
        let deadline = tokio::time::Instant::now() + source.start_timeout + busy;
        let known = self.state.lock().offer.clone();
        let listing = async {
            let link = match link {
                Some(link) => link,
                None => Arc::new(self.dialer.dial(self.tenant.as_deref(), deadline).await?),
            };
            let offer = timeout_at(
                deadline,
                link.offer(&self.dialer, self.tenant.as_deref(), &self.tools, known.as_ref()),
            )
            .await
            .map_err(Failure::late)??;
            Ok::<_, Failure>((link, offer))
        };
        let listed = listing.await;
        let (source, tenant) = (source.name.as_str(), self.tenant.as_deref());
        let is_new =
            |offer: &&Arc<Offer>| known.as_ref().is_none_or(|known| !Arc::ptr_eq(known, offer));
        for offer in listed.iter().map(|(_, offer)| offer).filter(is_new) {
            for tool in offer.misfits() {
                tracing::error!(
                    source,
                    tenant,
                    tool,
                    "the tool does not fit what its source offers; `exeat check` says why"
                );
            }
            for tool in offer.changed() {
                tracing::error!(
                    source,
                    tenant,
                    tool,
                    "the tool has changed at its source, and is refused; `exeat check` shows how"
                );
            }
        }

        let mut state = self.state.lock();
        (state.task, state.since) = (None, Instant::now());
        match listed {
            Ok((link, offer)) => {
                if !was_open {
                    tracing::info!(source, tenant, speaks = link.speaks(), "source connected");
                }
                (state.link, state.offer, state.failure) = (Some(link), Some(offer), None);
            }
            // Calls under way keep the old link until they end. The next call makes a new one.
            Err(failure) if was_open => {
                tracing::warn!(source, tenant, cause = failure.cause, "source lost");
                state.link = None;
            }
            Err(failure) => {
                let earlier =
                    state.failure.as_ref().map_or(0, |(_, earlier)| earlier.saturating_add(1));
                if earlier == 0 {
                    tracing::warn!(source, tenant, cause = failure.cause, "source unavailable");
                }
                state.failure = Some((failure, earlier));
            }
        }
    }
}
