//! Writes a call's entry, and only then lets its reply go.

mod entry;
mod listings;
mod released;

use std::sync::Arc;

use exeat_ledger::{Claim, Draft, Entry, Hash, Ledger, Outcome, Reason, Receipt, Unrecorded};
use exeat_policy::{Effect, Tool};

use self::entry::Record;
pub(crate) use self::entry::{Admitted, foreseen};
pub use self::{
    listings::{ListedTool, Listings, RecordedListing},
    released::{Content, Released},
};
use crate::{call::Call, caller::Caller, filter::Presented, refusal::Refusal};

/// A reply that is on record. If the ledger could not be written there is only a reason:
/// `ledger_unavailable`, or `outcome_unknown` for a write that was sent.
pub type Reply = Result<Released, Reason>;

/// This is told of each call's entry, which holds no text from an agent or a source, and its subjects.
type Observer = Box<dyn Fn(&Entry<'_>, Outcome, &[String]) + Send + Sync>;

/// Records the calls that run under one policy.
pub struct Recorder {
    ledger: Arc<Ledger>,
    policy: Hash,
    listings: Arc<Listings>,
    observer: Observer,
}

/// Why a request reached no source.
pub enum Grounds {
    Refusal(Refusal),
    /// What is wrong with the request itself. This text may quote the request.
    BadRequest(String),
}

impl Recorder {
    /// `listings` outlives a reload, so that an unchanged tool list is not recorded again.
    pub fn new(
        ledger: Arc<Ledger>,
        policy: Hash,
        listings: Arc<Listings>,
        observer: Observer,
    ) -> Self {
        Self { ledger, policy, listings, observer }
    }

    pub fn is_available(&self) -> bool {
        self.ledger.takes_calls()
    }

    /// Puts a tool list on record, unless the caller's tenant has been shown the same one today.
    pub async fn list(
        &self,
        caller: &Caller,
        tools: &[ListedTool],
    ) -> Result<RecordedListing, Refusal> {
        self.listings.record(&self.ledger, caller, self.policy, tools).await
    }

    /// Ends a call that never started. `tool` is the policy's, even if the caller may not see it.
    pub(crate) async fn refuse(&self, call: &Call, tool: Option<&Tool>, grounds: Grounds) -> Reply {
        let refusal = match (grounds, tool) {
            (Grounds::BadRequest(text), _) => Refusal::new(Reason::BadRequest, text),
            (Grounds::Refusal(refusal), Some(tool)) => refusal.masked(&tool.source),
            (Grounds::Refusal(refusal), None) => refusal,
        };
        if refusal.reason() == Reason::LedgerUnavailable {
            return Err(Reason::LedgerUnavailable);
        }
        let arguments = call.arguments_to_record(tool);
        let refusal = refusal.hiding(&arguments);
        let record = Record::refused(call, &arguments.bytes, tool, &refusal, self.policy);
        let receipt = self.write(call, &record, record.draft().ok()).await;
        Ok(Released::new(Err(refusal), receipt.map_err(|_| Reason::LedgerUnavailable)?))
    }

    /// Puts a write on record before it starts, and returns the entry's `seq`.
    pub(crate) async fn intend(&self, call: &Call, admitted: &Admitted) -> Result<u64, Refusal> {
        let arguments = call.arguments_to_record(Some(&admitted.tool));
        let record = Record::intent(call, &arguments.bytes, admitted, self.policy);
        let draft = record
            .draft()
            .map_err(|error| Refusal::of(Reason::TooLarge).because(error.to_string()))?;
        admitted.spend_budget();
        let receipt = self.write(call, &record, Some(draft)).await;
        receipt.map(|receipt| receipt.seq()).map_err(|_| Refusal::of(Reason::LedgerUnavailable))
    }

    /// Ends a call that was admitted. The reply holds `ending` only if its entry is on disk.
    pub(crate) async fn release(
        &self,
        call: &Call,
        admitted: &Admitted,
        ending: Result<Presented, Refusal>,
        claim: Option<Box<dyn Claim>>,
    ) -> Reply {
        let is_read = admitted.tool.effect == Effect::Read;
        let arguments = call.arguments_to_record(Some(&admitted.tool));
        let mut ending = ending.map_err(|refusal| refusal.hiding(&arguments));
        let mut record =
            Record::ended(call, &arguments.bytes, admitted, ending.as_ref(), self.policy);
        claim.iter().for_each(|claim| record.entry.count(&**claim));
        let mut draft = record.draft().map(|draft| draft.claiming(claim));
        if let Err(error) = &draft {
            // What cannot be recorded cannot leave.
            let refusal = Refusal::of(Reason::TooLarge).because(error.to_string());
            ending = if is_read { Err(refusal) } else { Ok(Presented::done(&refusal)) };
            record = Record::ended(call, &arguments.bytes, admitted, ending.as_ref(), self.policy);
            draft = record.draft();
        }
        if record.spends_budget() {
            admitted.spend_budget();
        }
        match self.write(call, &record, draft.ok()).await {
            Ok(receipt) => Ok(Released::new(ending, receipt)),
            Err(_) if is_read => Err(Reason::LedgerUnavailable),
            Err(_) => Err(Reason::OutcomeUnknown),
        }
    }

    async fn write(
        &self,
        call: &Call,
        record: &Record<'_>,
        draft: Option<Draft>,
    ) -> Result<Receipt, Unrecorded> {
        let draft = draft.ok_or(Unrecorded::Dropped)?;
        call.caller.key().allowance.ledger_bytes.charge(draft.bytes());
        let written = self.ledger.append(draft).await;
        if !matches!(written, Err(Unrecorded::Dropped)) {
            self.report(record, written.as_ref().ok().map(Receipt::seq));
        }
        written
    }

    /// Metrics and the log are taken from the entry, so that they cannot disagree with the ledger.
    fn report(&self, record: &Record<'_>, seq: Option<u64>) {
        let entry = &record.entry;
        let &Entry { tenant, agent, tool, outcome: Some(outcome), reason, .. } = entry else {
            return;
        };
        (self.observer)(entry, outcome, record.subjects_shown());
        match reason {
            Some(reason) => tracing::info!(seq, tenant, agent, tool, %reason, "call {outcome}"),
            None => tracing::debug!(seq, tenant, agent, tool, "call {outcome}"),
        }
    }
}

impl From<Refusal> for Grounds {
    fn from(refusal: Refusal) -> Self {
        Self::Refusal(refusal)
    }
}
