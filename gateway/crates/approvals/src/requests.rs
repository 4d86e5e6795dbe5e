//! What people, notices and erasures need of the store in which the core's questions wait.

use std::time::Duration;

use async_trait::async_trait;
use exeat_base::Result;
use exeat_core::approval::{Approvals, Question, Standing, State};
use exeat_ledger::{Decision, Hash, forget::SubjectMatcher, random_hex};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// A notice that was claimed is due again after this, unless its sender has said how it went.
pub const NOTICE_CLAIM: Duration = Duration::from_secs(30);

/// Where a method takes `terms`, it sees only the requests for the tools that have those.
#[async_trait]
pub trait Requests: Approvals {
    /// Returns the requests that wait, oldest first.
    async fn pending(&self, terms: &[Hash]) -> Result<Vec<Request>>;

    /// The same, without their arguments, which may be long.
    async fn waiting(&self, terms: &[Hash]) -> Result<Vec<Waiting>>;

    /// Returns a request that has neither expired nor been used.
    async fn find(&self, id: &str) -> Result<Option<(Request, State)>>;

    /// Returns how each of these stands that has neither expired nor been used.
    async fn standings(&self, ids: &[String]) -> Result<Vec<Standing>>;

    /// Starts a decision that will hold for `lifetime`, and returns the request if it can be decided
    /// so. A denial counts at once. An approval only keeps other approvers off: the caller must
    /// record it, then call [`Self::end_approval`].
    async fn begin_decision(
        &self,
        id: &str,
        decision: Decision,
        lifetime: Duration,
    ) -> Result<Option<Request>>;

    /// Completes an approval whose entry is `seq`, or undoes one that has none. Returns whether it
    /// counts.
    async fn end_approval(&self, id: &str, seq: Option<u64>) -> Result<bool>;

    /// Claims up to `most` of the waiting requests whose notices are due. Each comes with how often
    /// its notice has failed.
    async fn claim_notices(&self, terms: &[Hash], most: usize) -> Result<Vec<(Request, u32)>>;

    /// Notes that a notice was delivered, or else that it failed and is due after this long.
    async fn end_notice(&self, id: &str, retry_after: Option<Duration>) -> Result<()>;

    /// Returns the ids of a tenant's requests, decided or not, that an erasure would take.
    async fn concerning(
        &self,
        tenant: Option<&str>,
        matcher: &SubjectMatcher,
    ) -> Result<Vec<String>>;

    async fn delete(&self, ids: &[String]) -> Result<()>;

    /// Forgets the requests for tools that have changed, so that changing one back revives none.
    async fn forget(&self, terms: &[Hash]) -> Result<()>;

    /// Saves what is only in memory so far. Call it every few seconds, and at the end.
    async fn save(&self) -> Result<()>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub question: Question,
    pub asked: Timestamp,
    pub expires: Timestamp,
}

/// What lists and metrics show of a request that waits.
pub struct Waiting {
    pub id: String,
    pub terms: Hash,
    pub tenant: Option<String>,
    pub user: String,
    pub asked: Timestamp,
    pub expires: Timestamp,
    /// Its notice has failed, and has not been delivered since.
    pub notice_failed: bool,
}

impl Request {
    /// Returns whether an erasure would take an entry that held all of this request.
    pub fn concerns(&self, matcher: &SubjectMatcher) -> bool {
        let Question { grant, tool, arguments, bound, subjects, purpose, .. } = &self.question;
        let detail = json!({
            "user": grant.user, "arguments": arguments, "subjects": subjects, "purpose": purpose,
            "role": grant.role, "bound": bound,
        });
        matcher.is_in_detail(&detail) || matcher.is_granted(tool, &detail)
    }
}

impl Waiting {
    /// Returns whether more than half of its time has passed.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        now.duration_since(self.asked) > self.expires.duration_since(now)
    }
}

/// Makes an id that is short enough to type. The caller must check that no other request has it.
pub fn new_id() -> String {
    random_hex::<4>()
}
