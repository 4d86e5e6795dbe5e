//! The way of one call through the gateway, from its arguments to its entry in the ledger.

use std::panic::AssertUnwindSafe;

use exeat_ledger::Reason;
use exeat_policy::{Connection, Effect, Policy, PublicUrl, Tool};
use futures_util::{FutureExt, TryFutureExt};
use tokio::{
    task::block_in_place,
    time::{Instant, timeout_at},
};

use crate::{
    approval::{self, Asking},
    arguments::subjects_in,
    call::Call,
    cancellation::Cancellation,
    coordinator::{Coordinator, Limited},
    filter::{Presented, Pseudonyms, Unfiltered, present},
    message,
    record::{Admitted, Grounds, Recorder, Reply, foreseen},
    refusal::{Refusal, Shed},
    source::{Job, Permit, Session, Source, fetch},
    subject_limits::{self, SubjectLimits},
};

/// Filtering a longer answer would hold up the other calls on its thread.
const LONG_ANSWER_BYTES: usize = 256 << 10;

/// All that a call passes through, under one policy.
pub struct Gate<'a, S> {
    pub policy: &'a Policy,
    pub source: &'a S,
    pub coordinator: &'a dyn Coordinator,
    pub subject_limits: &'a dyn SubjectLimits,
    pub recorder: &'a Recorder,
    pub pseudonym_key: &'a [u8; 32],
    /// Where a browser reaches the gateway, if that is known.
    pub site: Option<&'a PublicUrl>,
}

/// The program around the gate, for one call. It never sees the call's data.
pub trait Host: Send {
    /// Other calls may go first before this one takes its next step.
    fn step_ended(&mut self, step: Step) -> impl Future<Output = ()> + Send;

    /// Waits until `deadline` for memory in which a reply of this length can stay until the client
    /// takes it. Returns whether there was any.
    fn make_room(&mut self, bytes: usize, deadline: Instant) -> impl Future<Output = bool> + Send;
}

#[derive(Clone, Copy)]
pub enum Step {
    Admit,
    Source,
    Present,
    Ledger,
}

impl Step {
    pub const ALL: [Self; 4] = [Self::Admit, Self::Source, Self::Present, Self::Ledger];

    pub fn name(self) -> &'static str {
        match self {
            Self::Admit => "admit",
            Self::Source => "source",
            Self::Present => "present",
            Self::Ledger => "ledger",
        }
    }
}

type JobOf<S> = <<S as Source>::Session as Session>::Job;

impl<S: Source> Gate<'_, S> {
    /// Runs a call and records how it ended, even if a step panics. The caller must poll the future
    /// to its end, whatever the client does, or a call that has run could be left without its entry.
    pub async fn call(
        &self,
        call: &Call,
        cancellation: &Cancellation,
        host: &mut impl Host,
    ) -> Reply {
        let admitted = unless_it_panics(self.admit(call, cancellation), Reason::Internal).await;
        host.step_ended(Step::Admit).await;
        let reply = match admitted {
            Err(refusal) => self.refuse(call, refusal.into()).await,
            Ok((admitted, job)) => {
                let is_read = admitted.tool.effect == Effect::Read;
                let on_panic = if is_read { Reason::Internal } else { Reason::OutcomeUnknown };
                let running = self.run(call, &admitted, job, cancellation, host);
                let (mut ending, mut claim) = (unless_it_panics(running, on_panic).await, None);
                if call.caller.catalogue().limits_people(&admitted.tool) {
                    let (limits, of) = (self.subject_limits, (&call.caller, &admitted));
                    let limiting = subject_limits::apply(limits, of, ending, &mut claim);
                    ending = unless_it_panics(limiting, on_panic).await;
                }
                self.recorder.release(call, &admitted, ending, claim).await
            }
        };
        host.step_ended(Step::Ledger).await;
        // This comes before the reply, so that the agent's next call finds an unspent share free.
        if self.named_tool(call).is_some_and(|tool| tool.budget.is_some()) {
            self.coordinator.return_unspent(call.caller.tenant()).await;
        }
        reply
    }

    /// Records a request that reached no source, and returns the reply to send for it.
    pub async fn refuse(&self, call: &Call, grounds: Grounds) -> Reply {
        self.recorder.refuse(call, self.named_tool(call), grounds).await
    }

    /// Returns the policy's tool that a call names, even if the caller may not see it.
    pub fn named_tool(&self, call: &Call) -> Option<&Tool> {
        self.policy.tools.get(call.tool_name()?).map(AsRef::as_ref)
    }

    /// Decides whether a call may start, and with which arguments. If it may, and is not a plain
    /// read, its intent is on disk when this returns.
    async fn admit(
        &self,
        call: &Call,
        cancellation: &Cancellation,
    ) -> Result<(Admitted, JobOf<S>), Refusal> {
        let (key, tenant) = (call.caller.key(), call.caller.tenant());
        let tool = call.tool_name().and_then(|name| call.caller.catalogue().tools.get(name));
        let tool = tool.filter(|tool| tool.is_offered());
        let tool = tool.ok_or_else(|| Refusal::of(Reason::UnknownTool))?;
        let began = Instant::now();
        let deadline = began + tool.timeout;
        let late = |reason, cause| move |_| Refusal::of(reason).because(cause);

        let principal = key.grant.principal();
        let connecting = timeout_at(deadline, Box::pin(self.source.connect(tool, &principal)));
        let session = cancellation.unless(connecting).await?.map_err(late(
            Reason::SourceUnavailable,
            "the source was not ready within the tool's timeout",
        ))??;
        let arguments = session.argument_check().apply(tool, call.arguments(), &key.grant)?;
        if let Some(respelled) = &arguments.respelled {
            call.respelled.get_or_init(|| respelled.clone());
        }
        let named = subjects_in(tool, &arguments)?;
        let asking = tool.approval.then(|| {
            Asking::new(tool, call, (&arguments, &named.subjects), self.policy, self.pseudonym_key)
                .map(Box::new)
        });
        let mut job = session.prepare(tool, arguments, &self.pseudonyms(call))?;
        let statement = job.statement();
        if tool.effect == Effect::Read && call.caller.catalogue().limits_people(tool) {
            let named = foreseen(tool, statement.as_ref(), &named);
            self.subject_limits.check(&call.caller, tool, named).await?;
        }

        // Nobody is asked to approve a call that has no budget, and asking takes none of the rate.
        let budget = match tool.budget {
            Some(budget) => Some(self.coordinator.reserve(&tool.name, tenant, budget).await?),
            None => None,
        };
        let approved = match asking.transpose()? {
            Some(it) => {
                Some(Box::pin(it.ask(call, &*self.coordinator.approvals(), self.site)).await?)
            }
            None => None,
        };
        self.take_turns(tool, tenant).await?;
        cancellation
            .unless(timeout_at(deadline, job.wait_for_place(tool, began)))
            .await?
            .map_err(late(
                Reason::Timeout,
                "the source had max_concurrent calls under way for all of the tool's timeout",
            ))??;

        // The waits above may have been long.
        if !self.recorder.is_available() {
            return Err(Refusal::of(Reason::LedgerUnavailable));
        } else if !key.is_live() {
            return Err(Refusal::of(Reason::Unauthenticated));
        }
        let approval = match approved {
            Some(covered) => {
                Some(approval::take(&*self.coordinator.approvals(), tenant, covered).await?)
            }
            None => None,
        };
        let tool = tool.clone();
        let mut admitted =
            Admitted { tool, statement, named, budget, approval, intent: None, deadline };
        if admitted.tool.effect != Effect::Read || admitted.tool.approval {
            admitted.intent = Some(self.recorder.intend(call, &admitted).await?);
            // A write that started with no time left would end with its outcome unknown.
            admitted.deadline = Instant::now() + admitted.tool.timeout;
        }
        Ok((admitted, job))
    }

    async fn take_turns(&self, tool: &Tool, tenant: Option<&str>) -> Result<(), Refusal> {
        if let Some(rate) = tool.rate {
            let limited = Limited::Tool { name: &tool.name, tenant };
            self.coordinator.take_turn(limited, rate).await.map_err(|wait| {
                Refusal::limit(
                    Reason::RateLimited,
                    message!("This tool is limited to {}", rate),
                    wait,
                )
            })?;
        }
        if let Connection::Http(service) = &tool.source.connection
            && let Some(rate) = service.rate
        {
            let turn =
                self.coordinator.take_turn(Limited::Service { name: &tool.source.name }, rate);
            turn.await.map_err(|wait| Refusal::service_limit(rate, wait))?;
        }
        Ok(())
    }

    /// Fetches and filters the answer. The job keeps its place at the source until the reply has
    /// room, which bounds the answers in memory, and frees it before the ledger is waited for.
    async fn run(
        &self,
        call: &Call,
        admitted: &Admitted,
        job: JobOf<S>,
        cancellation: &Cancellation,
        host: &mut impl Host,
    ) -> Result<Presented, Refusal> {
        let (tool, key, deadline) = (&*admitted.tool, call.caller.key(), admitted.deadline);
        let answer = fetch(&job, &Permit { tool, grant: &key.grant, deadline }, cancellation).await;
        host.step_ended(Step::Source).await;
        let presented = self.filter(call, tool, answer.map_err(|it| it.masked(&tool.source))?);
        host.step_ended(Step::Present).await;

        let bytes = presented.as_ref().map_or(0, Presented::reply_bytes);
        let kept_in = if !host.make_room(bytes, deadline).await {
            Refusal::shed(Shed::Bytes)
        } else if key.is_live() {
            return presented;
        } else {
            // The key was revoked while the call ran, so it gets nothing of the source's.
            Refusal::of(Reason::Unauthenticated)
        };
        match (tool.effect, presented) {
            (Effect::Read, _) => Err(kept_in),
            (_, Ok(_)) => Ok(Presented::done(&kept_in)),
            (_, Err(refusal)) => Err(refusal.without_quote()),
        }
    }

    fn filter(&self, call: &Call, tool: &Tool, answer: Unfiltered) -> Result<Presented, Refusal> {
        let is_long = answer.bytes() > LONG_ANSWER_BYTES;
        let filter = || {
            let presented = present(tool, &self.pseudonyms(call), answer)?;
            Ok(if call.caller.catalogue().toon { presented.in_toon(tool) } else { presented })
        };
        if is_long { block_in_place(filter) } else { filter() }
    }

    fn pseudonyms<'a>(&'a self, call: &'a Call) -> Pseudonyms<'a> {
        Pseudonyms { secret: self.pseudonym_key, tenant: call.caller.tenant() }
    }
}

/// As an `async fn` it would hold room for `step` twice.
fn unless_it_panics<T>(
    step: impl Future<Output = Result<T, Refusal>>,
    reason: Reason,
) -> impl Future<Output = Result<T, Refusal>> {
    let panicked = move || Refusal::of(reason).because("the gateway panicked; its log says where");
    AssertUnwindSafe(step).catch_unwind().unwrap_or_else(move |_| Err(panicked()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_step_becomes_a_failure_that_quotes_nothing() {
        let ending: Result<(), _> =
            unless_it_panics(async { panic!("a payload") }, Reason::Internal).await;
        assert_eq!(ending.unwrap_err().account(), "the gateway panicked; its log says where");
    }
}
