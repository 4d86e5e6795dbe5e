//! Deciding on a call, as `exeat approve`, `exeat deny` and the approval page do.

use exeat_approvals::{Request, Resemblance};
use exeat_base::{Error, Result};
use exeat_core::approval::{Question, State};
use exeat_ledger::{Approver, Data, Decision, Detail, Entry, Kind};
use serde_json::{Value, json};

use super::record;
use crate::gateway::Gateway;

pub(crate) const MAX_REASON_CHARS: usize = 2000;

/// What a person has decided.
pub(crate) struct Verdict {
    pub decision: Decision,
    pub approver: Approver,
    pub reason: Option<String>,
}

/// Why a verdict does not count.
pub(crate) enum Undecided {
    /// The request has gone, or cannot be decided in that way any more.
    NotWaiting,
    OwnRequest(Resemblance),
    LongReason,
    Failed(Error),
}

pub(super) async fn pending(gateway: &Gateway) -> Result<Value> {
    let terms = Vec::from_iter(gateway.policy.tools_with_approval().into_keys());
    let pending = gateway.shared.requests.pending(&terms).await?;
    Ok(json!({ "pending": Vec::from_iter(pending.iter().map(|it| shown(gateway, it))) }))
}

pub(super) async fn decide_by_id(gateway: &Gateway, id: &str, verdict: &Verdict) -> Result<Value> {
    let decided = match find(gateway, id).await? {
        Some((request, _)) => decide(gateway, &request, verdict).await,
        None => Err(Undecided::NotWaiting),
    };
    decided.map(|request| shown(gateway, &request)).map_err(|why| match why {
        Undecided::NotWaiting => Error::new(format!("no call is waiting for approval {id:?}")).help(
            "it may have expired, been decided or used, or be for a tool that has changed; `exeat approve` lists what waits",
        ),
        Undecided::OwnRequest(Resemblance::LookAlike) => {
            Error::new("your name looks like that of the call's user, so you cannot approve it")
                .help("ask someone else. If you are two people, give one of you a name that a reader of the ledger can tell from the other")
        }
        Undecided::OwnRequest(Resemblance::Same) => Error::new("this call was made for you, so you cannot approve it")
            .help("ask someone else. To allow it, give the tool self_approval = true"),
        Undecided::LongReason => {
            Error::new(format!("a reason has at most {MAX_REASON_CHARS} characters"))
        }
        Undecided::Failed(error) => error,
    })
}

/// Returns a request, if its tool is still as it was when it was made.
pub(crate) async fn find(gateway: &Gateway, id: &str) -> Result<Option<(Request, State)>> {
    let is_current = |Question { tool, terms, .. }: &Question| {
        gateway.policy.tools.get(tool).is_some_and(|tool| tool.terms() == *terms)
    };
    Ok(gateway.shared.requests.find(id).await?.filter(|(it, _)| is_current(&it.question)))
}

/// Returns why the request counts as the approver's own, unless its tool lets them approve that.
pub(crate) fn bar(
    gateway: &Gateway,
    request: &Request,
    approver: &Approver,
) -> Option<Resemblance> {
    let Question { tool, grant, .. } = &request.question;
    let is_allowed = gateway.policy.tools.get(tool).is_some_and(|tool| tool.self_approval);
    let names = approver.login.iter().chain([&approver.name]);
    names.filter_map(|name| Resemblance::of(name, &grant.user)).max().filter(|_| !is_allowed)
}

/// An approval counts only once its entry is on disk. Until it is used, a denial takes it back.
pub(crate) async fn decide(
    gateway: &Gateway,
    request: &Request,
    verdict: &Verdict,
) -> Result<Request, Undecided> {
    let (requests, id, decision) = (&gateway.shared.requests, &request.id, verdict.decision);
    if decision == Decision::Approved
        && let Some(why) = bar(gateway, request, &verdict.approver)
    {
        return Err(Undecided::OwnRequest(why));
    } else if verdict.reason.as_ref().is_some_and(|it| it.chars().count() > MAX_REASON_CHARS) {
        return Err(Undecided::LongReason);
    }
    let begun = requests.begin_decision(id, decision, gateway.policy.server.approval_lifetime);
    let request = begun.await?.ok_or(Undecided::NotWaiting)?;
    let recorded = record_decision(gateway, &request, verdict).await;
    let counts = match decision {
        Decision::Denied => Ok(true),
        Decision::Approved => requests.end_approval(id, recorded.as_ref().ok().copied()).await,
    };
    recorded?;
    let help = "the approval is on record, and may not count. If `exeat approve` lists the call again in a minute, approve it again";
    if counts.map_err(|error| error.help(help))? {
        return Ok(request);
    }
    Err(Error::new("the call was denied or withdrawn meanwhile, so this approval does not count")
        .into())
}

/// Returns the entry's `seq`.
async fn record_decision(gateway: &Gateway, request: &Request, verdict: &Verdict) -> Result<u64> {
    let Question { key_id, grant, tool, arguments, subjects, .. } = &request.question;
    let (entry, detail) = grant.as_record(key_id);
    let (id, decision, expires) = (request.id.clone(), verdict.decision, request.expires);
    let data = Some(Data::Approval { id, decision, expires });
    let entry = Entry { tool: Some(tool), policy: Some(gateway.policy.hash), data, ..entry };
    let detail = Detail {
        arguments: Some(arguments),
        subjects: subjects.as_deref(),
        approver: Some(&verdict.approver),
        note: verdict.reason.as_deref().map(str::trim).filter(|it| !it.is_empty()),
        ..detail
    };
    record(&gateway.shared.ledger, Kind::Approval, &entry, &detail).await
}

fn shown(gateway: &Gateway, request: &Request) -> Value {
    let Request { id, question, asked, expires } = request;
    let Question { key_id, grant, tool, arguments, bound, purpose, .. } = question;
    json!({
        "id": id, "tool": tool, "tenant": grant.tenant, "agent": grant.agent, "user": grant.user, "role": grant.role,
        "key_id": key_id, "arguments": arguments, "bound": bound, "purpose": purpose, "asked": asked, "expires": expires,
        "url": gateway.site.as_ref().map(|site| site.of_approval(id)),
    })
}

impl From<Error> for Undecided {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
