//! Calls that wait for a human.
//!
//! They are kept in memory alone: a restart forgets an approval that was not used, so it can never
//! be used twice. Each holds only under the policy that it was asked under.

use std::collections::BTreeMap;

use exeat_ledger::{Approver, Detail, Entry, Hash, Kind, Ledger, Reason, random_hex};
use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{
    admin::record,
    edge::Call,
    error::{Error, Result},
    identity::Grant,
    policy::{Policy, Tool},
    release::Refusal,
};

/// For one key, tenant and user: a human has to read them all.
const MAX_PENDING: usize = 20;
/// So that a key that acts for many leaves room for other keys.
const MAX_PENDING_A_KEY: usize = 1_000;
const MAX_PENDING_IN_ALL: usize = 10_000;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;

/// By the hash of all that an approval covers, oldest first.
#[derive(Default)]
pub(crate) struct Approvals(Mutex<IndexMap<Hash, Request>>);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decision {
    Approved,
    Denied,
}

#[derive(Clone)]
struct Request {
    id: String,
    key_id: String,
    grant: Grant,
    tool: String,
    arguments: String,
    /// Those that the arguments name, if the tool says which.
    subjects: Option<Vec<String>>,
    purpose: Option<String>,
    policy: Hash,
    state: State,
    asked: Timestamp,
    expires: Timestamp,
    lifetime: std::time::Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Pending,
    /// Its decision is on its way to the disk.
    Deciding,
    /// With the `seq` of its entry.
    Approved(u64),
    Denied,
}

impl Approvals {
    /// What this call's approval covers, if it has one. If not, it is now pending.
    pub(super) fn ask(
        &self,
        tool: &Tool,
        call: &Call,
        subjects: &[String],
        policy: &Policy,
    ) -> Result<Hash, Refusal> {
        let (key, arguments) = (call.caller().key(), call.arguments());
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(Refusal::new(
                Reason::TooLarge,
                format!(
                    "A person must read this call's arguments, so they can be at most {MAX_ARGUMENT_BYTES} bytes."
                ),
            ));
        }
        let arguments = serde_json::from_str(arguments)
            .map(tidy)
            .map_err(|_| Refusal::of(Reason::BadArguments))?;
        let covered =
            Hash::of(json!([tool.name, key.id, key.grant, policy.hash, arguments]).to_string());
        let mut requests = self.current();
        if !requests.contains_key(&covered) {
            let of_key = requests
                .values()
                .filter(|other| other.state == State::Pending && other.key_id == key.id);
            let is_own = |other: &&Request| {
                (&other.grant.tenant, &other.grant.user) == (&key.grant.tenant, &key.grant.user)
            };
            if of_key.clone().filter(is_own).count() >= MAX_PENDING
                || of_key.count() >= MAX_PENDING_A_KEY
                || requests.len() >= MAX_PENDING_IN_ALL
            {
                return Err(Refusal::new(
                    Reason::RateLimited,
                    "Too many calls wait for approval already. Retry when a person has decided on those.",
                ));
            }
        }
        let (asked, lifetime) = (Timestamp::now(), policy.server.approval_lifetime);
        // Ids are short enough to type, so two could be equal, and a person approve the wrong call.
        let mut id = random_hex::<4>();
        while requests.values().any(|other| other.id == id) {
            id = random_hex::<4>();
        }
        let request = requests.entry(covered).or_insert_with(|| Request {
            id,
            key_id: key.id.clone(),
            grant: key.grant.clone(),
            tool: tool.name.clone(),
            arguments,
            subjects: tool.subjects.declared.then(|| subjects.into()),
            purpose: call
                .caller()
                .context()
                .claimed
                .as_ref()
                .and_then(|claimed| claimed.purpose.clone()),
            policy: policy.hash,
            state: State::Pending,
            asked,
            expires: asked + lifetime,
            lifetime,
        });
        let id = &request.id;
        let message = match request.state {
            State::Approved(_) => return Ok(covered),
            State::Denied => format!(
                "A person denied this call (approval {id}). Nothing was done. Do not try it again; tell the user."
            ),
            State::Pending | State::Deciding => format!(
                "This call needs a person's approval, and nothing was done yet. Tell the user that approval {id} is waiting. \
                 Once it is given, make exactly the same call again."
            ),
        };
        Err(Refusal::new(Reason::ApprovalRequired, message))
    }

    /// Uses the approval up, and gives the `seq` of its entry. Of two racing calls, one gets it.
    pub(super) fn take(&self, covered: Hash) -> Result<u64, Refusal> {
        let mut requests = self.current();
        let Some(State::Approved(seq)) = requests.get(&covered).map(|request| request.state) else {
            return Err(Refusal::new(
                Reason::ApprovalRequired,
                "The approval has expired, or another call has used it. Nothing was done by this one.",
            ));
        };
        requests.shift_remove(&covered);
        Ok(seq)
    }

    pub fn pending(&self, policy: Hash) -> Vec<Value> {
        self.current()
            .values()
            .filter(|request| request.state == State::Pending && request.policy == policy)
            .map(Request::shown)
            .collect()
    }

    /// An approval counts only once its entry is on disk. Until it is used, a denial takes it back.
    pub async fn decide(
        &self,
        id: &str,
        decision: Decision,
        approver: &Approver,
        policy: Hash,
        ledger: &Ledger,
    ) -> Result<Value> {
        let is_open = |state| match state {
            State::Pending => true,
            State::Approved(_) => decision == Decision::Denied,
            State::Deciding | State::Denied => false,
        };
        let found = self
            .current()
            .iter_mut()
            .find(|(_, request)| {
                request.id == id && request.policy == policy && is_open(request.state)
            })
            .map(|(covered, request)| {
                (request.state, request.expires) =
                    (State::Deciding, Timestamp::now() + request.lifetime);
                (*covered, request.clone())
            });
        let not_pending = || {
            Error::new(format!("no call is waiting for approval {id:?}")).help(
                "it may have expired, been decided or used, or be from before a new policy; `exeat approve` lists what waits",
            )
        };
        let (covered, request) = found.ok_or_else(not_pending)?;

        let (entry, detail) = request.grant.as_record(&request.key_id);
        let data = Some(json!({ "id": id, "decision": decision, "expires": request.expires }));
        let entry =
            Entry { tool: Some(&request.tool), policy: Some(request.policy), data, ..entry };
        let detail = Detail {
            arguments: Some(&request.arguments),
            subjects: request.subjects.as_deref(),
            approver: Some(approver),
            ..detail
        };
        let recorded = record(ledger, Kind::Approval, &entry, &detail).await;
        if let Some(kept) = self.current().get_mut(&covered).filter(|kept| kept.id == id) {
            kept.state = match (&recorded, decision) {
                (Ok(seq), Decision::Approved) => State::Approved(*seq),
                (_, Decision::Denied) => State::Denied,
                (Err(_), Decision::Approved) => State::Pending,
            };
        }
        recorded.map(|_| request.shown())
    }

    /// Once no call runs under a policy that was replaced, so that loading it again revives nothing.
    pub fn forget(&self, policy: Hash) {
        self.current().retain(|_, request| request.policy != policy);
    }

    fn current(&self) -> parking_lot::MutexGuard<'_, IndexMap<Hash, Request>> {
        let (mut requests, now) = (self.0.lock(), Timestamp::now());
        requests.retain(|_, request| request.expires > now);
        requests
    }
}

impl Request {
    fn shown(&self) -> Value {
        let Self { id, key_id, grant, tool, arguments, purpose, asked, expires, .. } = self;
        json!({
            "id": id, "tool": tool, "tenant": grant.tenant, "agent": grant.agent, "user": grant.user, "role": grant.role,
            "key_id": key_id, "arguments": arguments, "purpose": purpose, "asked": asked, "expires": expires,
        })
    }
}

/// One spelling, since a model does not repeat its spaces or the order of its keys. Numbers keep
/// their digits, so no two amounts become the same.
fn tidy(value: &RawValue) -> String {
    let json = value.get();
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        let members: Vec<_> = members
            .into_iter()
            .map(|(key, member)| format!("{}:{}", json!(key), tidy(member)))
            .collect();
        format!("{{{}}}", members.join(","))
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        format!("[{}]", items.into_iter().map(tidy).collect::<Vec<_>>().join(","))
    } else {
        serde_json::from_str::<String>(json)
            .map_or_else(|_| json.into(), |text| json!(text).to_string())
    }
}
