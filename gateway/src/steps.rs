//! Hands a call to the core, and times and traces its steps.

use std::{future::poll_fn, task::Poll, time::Duration};

use exeat_core::{Call, Cancellation, Gate, Grounds, Host, Key, Refusal, Reply, Shed, Step};
use exeat_ledger::Reason;
use exeat_sources::Sources;
use tokio::time::{Instant, sleep};

use crate::{gateway::Gateway, load::Slot, metrics::StepTimes, traces};

/// A held call looks this often whether its caller is still let in.
const RECHECK_EVERY: Duration = Duration::from_millis(250);

struct CallHost<'a> {
    times: StepTimes,
    slot: &'a mut Slot,
    lacked_room: bool,
}

impl Gateway {
    /// With `approval_wait`, a call that is refused for approval is held, and made again once a
    /// person has decided. Meanwhile it has no share of a budget and no place at its source, and
    /// its refusal is on record, ready to be sent if nobody decides.
    pub async fn call(&self, call: &Call, slot: &mut Slot, cancellation: &Cancellation) -> Reply {
        let reply = self.call_once(call, slot, cancellation).await;
        let ticket = refusal_in(&reply).and_then(Refusal::ticket).filter(|it| !it.denied);
        let Some((ticket, wait)) = ticket.zip(self.policy.server.approval_wait) else {
            return reply;
        };
        let key = call.caller.key();
        let shut_out = async {
            while self.lets_in(key) {
                sleep(RECHECK_EVERY).await;
            }
        };
        // A call must not start long after its policy was replaced, so a reload ends the wait.
        let is_decided = tokio::select! {
            biased;
            () = cancellation.client.cancelled() => false,
            () = self.superseded.cancelled() => false,
            () = shut_out => false,
            is_decided = self.shared.waiters.is_decided(ticket) => is_decided,
            () = sleep(wait) => false,
        };
        if !(is_decided && Box::pin(self.catch_up_with_fleet()).await && self.lets_in(key)) {
            return reply;
        }
        call.held_for.get_or_init(|| ticket.id.clone());
        Box::pin(self.call_once(call, slot, cancellation)).await
    }

    fn lets_in(&self, key: &Key) -> bool {
        key.may_start_call() && !self.shared.accounts.is_stopped(&key.grant)
    }

    /// News of a decision can overtake that of an earlier revocation or stop at another gateway.
    async fn catch_up_with_fleet(&self) -> bool {
        self.shared.coordinator.learn_new_keys().await.is_ok()
            && self.shared.accounts.share_stops().await.is_ok()
    }

    async fn call_once(&self, call: &Call, slot: &mut Slot, cancellation: &Cancellation) -> Reply {
        let mut host = CallHost { times: StepTimes::begin(), slot, lacked_room: false };
        let reply = self.gate().call(call, cancellation, &mut host).await;
        // A write whose reply was dropped is still done, so its ending does not show the lack.
        if host.lacked_room && shed_for(&reply).is_none() {
            self.shared.metrics.count_shed(call.caller.tenant(), Shed::Bytes);
        }
        self.observe(&host.times, call, &reply);
        reply
    }

    pub async fn refuse(&self, call: &Call, grounds: Grounds) -> Reply {
        let mut times = StepTimes::begin();
        let reply = self.gate().refuse(call, grounds).await;
        times.end(Step::Ledger);
        self.observe(&times, call, &reply);
        reply
    }

    fn gate(&self) -> Gate<'_, Sources> {
        Gate {
            policy: &self.policy,
            source: &self.sources,
            coordinator: &*self.shared.coordinator,
            subject_limits: &self.shared.subject_limits,
            recorder: &self.recorder,
            pseudonym_key: &self.shared.pseudonym_key,
            site: self.site.as_ref(),
        }
    }

    fn observe(&self, times: &StepTimes, call: &Call, reply: &Reply) {
        if let Some(cause) = shed_for(reply) {
            self.shared.metrics.count_shed(call.caller.tenant(), cause);
        } else if let Err(reason @ Reason::LedgerUnavailable) = reply {
            self.shared.turned_away.count(*reason, Some(call.caller.key()));
        }
        self.shared.metrics.timings.observe(times);
        traces::record(call, self.gate().named_tool(call), reply, times, &self.shared.origin);
    }
}

impl Host for CallHost<'_> {
    /// The call goes to the back of its thread's queue. A whole call's code does not fit the
    /// processor's caches, and this way the calls take each step one after the other. Tokio's own
    /// `yield_now` would also poll for I/O, which costs what that gains.
    async fn step_ended(&mut self, step: Step) {
        self.times.end(step);
        let mut has_waited = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    async fn make_room(&mut self, bytes: usize, deadline: Instant) -> bool {
        self.lacked_room = !self.slot.hold_reply(bytes, deadline).await;
        !self.lacked_room
    }
}

fn shed_for(reply: &Reply) -> Option<Shed> {
    refusal_in(reply)?.shed_for()
}

fn refusal_in(reply: &Reply) -> Option<&Refusal> {
    reply.as_ref().ok()?.ending().err()
}
