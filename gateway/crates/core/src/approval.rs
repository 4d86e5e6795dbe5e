//! Calls that wait for a human. Each holds only while its tool and its source stay as they are.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use exeat_base::json::tidy;
use exeat_ledger::{Hash, Reason};
use exeat_policy::{Grant, Policy, PublicUrl, Tool};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use crate::{
    arguments::Arguments,
    call::Call,
    refusal::{Refusal, Ticket},
    secrets::RecordedArguments,
};

const MAX_ARGUMENT_BYTES: usize = 16 << 10;

/// Where the requests are kept, each under the hash of all that its approval would cover.
#[async_trait]
pub trait Approvals: Send + Sync {
    /// Gives the call the request's next turn. One that is new becomes pending, if there is room.
    async fn ask(&self, covered: Hash, question: Question) -> Result<Option<Standing>, Refusal>;

    /// Returns how the request stands, and changes nothing.
    async fn standing(
        &self,
        tenant: Option<&str>,
        covered: Hash,
    ) -> Result<Option<Standing>, Refusal>;

    /// Uses an approval up. Of several calls that race for it, at most one gets it.
    async fn take(&self, tenant: Option<&str>, covered: Hash) -> Result<Option<Approval>, Refusal>;
}

/// What a person is asked to allow.
#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub key_id: String,
    pub grant: Grant,
    pub tool: String,
    pub arguments: String,
    /// The arguments that the gateway adds, as a JSON object.
    #[serde(default)]
    pub bound: String,
    /// The subjects that the arguments name, if the tool declares any.
    pub subjects: Option<Vec<String>>,
    pub purpose: Option<String>,
    /// The tool's [`Tool::terms`]. A fleet's older gateways read them under the older name.
    #[serde(rename = "policy")]
    pub terms: Hash,
    /// How long the request lasts.
    pub lifetime: Duration,
}

/// A question, with the hash of all that its approval would cover.
pub(crate) struct Asking(Hash, Question);

pub struct Standing {
    pub id: String,
    pub state: State,
    pub expires: Timestamp,
    /// This grows with each call that asks, so that only the latest one is held.
    pub turn: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Pending,
    Approved,
    Denied,
}

/// The place in a ledger where an approval is recorded.
pub struct Approval {
    /// The origin of that ledger, which is set only in a fleet.
    pub ledger: Option<String>,
    pub seq: u64,
}

impl Asking {
    pub fn new(
        tool: &Tool,
        call: &Call,
        (sent_on, subjects): (&Arguments, &[String]),
        policy: &Policy,
        hash_key: &[u8; 32],
    ) -> Result<Self, Refusal> {
        let (caller, key) = (&call.caller, call.caller.key());
        if call.arguments().len() > MAX_ARGUMENT_BYTES {
            return Err(Refusal::new(
                Reason::TooLarge,
                format!(
                    "A person must read this call's arguments, so they can be at most {MAX_ARGUMENT_BYTES} bytes."
                ),
            ));
        }
        let members = |json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json);
        let own = members(call.arguments()).unwrap_or_default();
        let mut bound = members(&sent_on.json).map_err(|_| Refusal::of(Reason::BadArguments))?;
        bound.retain(|name, _| !own.contains_key(name));
        let shown = |json: &str| {
            let shown = RecordedArguments::new(json.as_bytes(), Some(tool), caller.catalogue());
            tidy_text(&String::from_utf8_lossy(&shown.bytes))
        };
        let question = Question {
            key_id: key.id.clone(),
            grant: key.grant.clone(),
            tool: tool.name.clone(),
            arguments: shown(call.arguments())?,
            bound: shown(&serde_json::to_string(&bound).unwrap_or_default())?,
            subjects: tool.subjects.declared.then(|| subjects.into()),
            purpose: caller.context.claimed.as_ref().and_then(|claimed| claimed.purpose.clone()),
            terms: tool.terms(),
            lifetime: policy.server.approval_lifetime,
        };
        // The approval covers the secrets too, though nobody is shown them. The key keeps them from
        // being guessed from the hash.
        let covered = json!([key.id, key.grant, question.terms, tidy_text(&sent_on.json)?]);
        Ok(Self(blake3::keyed_hash(hash_key, covered.to_string().as_bytes()).into(), question))
    }

    /// Returns the hash of what the call's approval covers. A call without an approval is refused,
    /// and becomes pending, unless it was held: one call must not make two requests.
    pub async fn ask(
        self,
        call: &Call,
        approvals: &dyn Approvals,
        site: Option<&PublicUrl>,
    ) -> Result<Hash, Refusal> {
        let Self(covered, question) = self;
        let standing = match call.held_for.get() {
            Some(id) => {
                let standing = approvals.standing(call.caller.tenant(), covered).await?;
                Some(standing.filter(|it| it.id == *id).ok_or_else(gone)?)
            }
            None => approvals.ask(covered, question).await?,
        };
        let Some(Standing { id, state, expires, turn }) = standing else {
            return Err(Refusal::new(
                Reason::RateLimited,
                "Too many calls wait for approval already. Retry when a person has decided on those.",
            ));
        };
        let url = site.map(|site| site.of_approval(&id));
        let message = match state {
            State::Approved => return Ok(covered),
            State::Denied => format!(
                "A person denied this call (approval {id}). Nothing was done. Do not try it again; tell the user."
            ),
            State::Pending => format!(
                "This call needs a person's approval, and nothing was done yet. Tell the user that approval {id} is waiting. \
                 Once it is given, make exactly the same call again.{}",
                url.as_ref()
                    .map(|url| format!(" An approver decides at {url}"))
                    .unwrap_or_default()
            ),
        };
        let mut refusal = Refusal::new(Reason::ApprovalRequired, message);
        refusal.0.ticket = Some(Ticket { id, url, expires, denied: state == State::Denied, turn });
        Err(refusal)
    }
}

pub(crate) async fn take(
    approvals: &dyn Approvals,
    tenant: Option<&str>,
    covered: Hash,
) -> Result<Approval, Refusal> {
    approvals.take(tenant, covered).await?.ok_or_else(gone)
}

fn gone() -> Refusal {
    Refusal::new(
        Reason::ApprovalRequired,
        "The approval has expired, or another call has used it. Nothing was done by this one.",
    )
}

fn tidy_text(arguments: &str) -> Result<String, Refusal> {
    serde_json::from_str(arguments).map(tidy).map_err(|_| Refusal::of(Reason::BadArguments))
}
