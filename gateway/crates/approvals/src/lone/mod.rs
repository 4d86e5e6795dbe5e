//! A lone gateway's requests. They are worked on in memory, and `file` keeps them for the next start.

mod file;

use std::{
    collections::HashSet,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use exeat_base::Result;
use exeat_core::{
    Refusal,
    approval::{Approval, Approvals, Question, Standing, State},
};
use exeat_ledger::{Decision, Hash, Ledger, forget::SubjectMatcher};
use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::{
    backlog::Backlog,
    requests::{NOTICE_CLAIM, Request, Requests, Waiting, new_id},
};

pub struct LoneRequests {
    this: Weak<Self>,
    memory: Mutex<Memory>,
    path: PathBuf,
    ledger: Arc<Ledger>,
    /// How many of the ledger's entries the file accounts for. It is held while the file is written.
    saved_through: Mutex<u64>,
}

#[derive(Default)]
struct Memory {
    /// The requests, oldest first, each by the hash of all that its approval covers.
    rows: IndexMap<Hash, Row>,
    /// The rows that have come, changed or gone since the file was written.
    unsaved: HashSet<Hash>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    request: Request,
    stage: Stage,
    /// This is `None` once its notice was delivered.
    notice_due: Option<Timestamp>,
    notice_failures: u32,
    /// No held call outlives a restart, so this need not.
    #[serde(skip)]
    turn: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Pending,
    /// Its approval is on its way to the disk.
    Deciding,
    /// It is approved, by the entry with this `seq`.
    Approved(u64),
    Denied,
}

#[async_trait]
impl Approvals for LoneRequests {
    async fn ask(&self, covered: Hash, question: Question) -> Result<Option<Standing>, Refusal> {
        let (is_new, standing) = {
            let mut memory = self.current();
            let is_new = !memory.rows.contains_key(&covered) && memory.add(covered, question);
            let standing = memory.rows.get_mut(&covered).map(|row| {
                row.turn += 1;
                row.standing()
            });
            (is_new, standing)
        };
        if is_new {
            self.try_to_save().await;
        }
        Ok(standing)
    }

    async fn standing(&self, _: Option<&str>, covered: Hash) -> Result<Option<Standing>, Refusal> {
        Ok(self.current().rows.get(&covered).map(Row::standing))
    }

    /// The call's intent is what makes this last, so the file is not waited for.
    async fn take(&self, _: Option<&str>, covered: Hash) -> Result<Option<Approval>, Refusal> {
        let mut memory = self.current();
        let Some(Stage::Approved(seq)) = memory.rows.get(&covered).map(|row| row.stage) else {
            return Ok(None);
        };
        memory.rows.shift_remove(&covered);
        memory.unsaved.insert(covered);
        Ok(Some(Approval { ledger: None, seq }))
    }
}

#[async_trait]
impl Requests for LoneRequests {
    async fn pending(&self, terms: &[Hash]) -> Result<Vec<Request>> {
        let memory = self.current();
        Ok(memory.rows.values().filter(|it| it.waits(terms)).map(|it| it.request.clone()).collect())
    }

    async fn waiting(&self, terms: &[Hash]) -> Result<Vec<Waiting>> {
        let brief = |row: &Row| {
            let Request { id, question, asked, expires } = &row.request;
            Waiting {
                id: id.clone(),
                terms: question.terms,
                tenant: question.grant.tenant.clone(),
                user: question.grant.user.clone(),
                asked: *asked,
                expires: *expires,
                notice_failed: row.notice_due.is_some() && row.notice_failures > 0,
            }
        };
        Ok(self.current().rows.values().filter(|row| row.waits(terms)).map(brief).collect())
    }

    async fn find(&self, id: &str) -> Result<Option<(Request, State)>> {
        let memory = self.current();
        let found = memory.rows.values().find(|row| row.request.id == id);
        Ok(found.map(|row| (row.request.clone(), row.stage.state())))
    }

    async fn standings(&self, ids: &[String]) -> Result<Vec<Standing>> {
        let (ids, memory): (HashSet<_>, _) = (ids.iter().collect(), self.current());
        let named = memory.rows.values().filter(|row| ids.contains(&row.request.id));
        Ok(named.map(Row::standing).collect())
    }

    async fn begin_decision(
        &self,
        id: &str,
        decision: Decision,
        lifetime: Duration,
    ) -> Result<Option<Request>> {
        let begun = self.current().change(id, |row| {
            row.stage = match (row.stage, decision) {
                (Stage::Pending, Decision::Approved) => Stage::Deciding,
                (Stage::Pending | Stage::Approved(_), Decision::Denied) => Stage::Denied,
                _ => return None,
            };
            row.request.expires = Timestamp::now() + lifetime;
            Some(row.request.clone())
        });
        if decision == Decision::Denied {
            self.try_to_save().await;
        }
        Ok(begun.flatten())
    }

    async fn end_approval(&self, id: &str, seq: Option<u64>) -> Result<bool> {
        let stage = seq.map_or(Stage::Pending, Stage::Approved);
        let is_there = self.current().change(id, |row| row.stage = stage).is_some();
        self.try_to_save().await;
        Ok(is_there)
    }

    async fn claim_notices(&self, terms: &[Hash], most: usize) -> Result<Vec<(Request, u32)>> {
        let (mut memory, now) = (self.current(), Timestamp::now());
        let is_due =
            |row: &&mut Row| row.notice_due.is_some_and(|it| it <= now) && row.waits(terms);
        let claim = |row: &mut Row| {
            row.notice_due = Some(now + NOTICE_CLAIM);
            (row.request.clone(), row.notice_failures)
        };
        Ok(memory.rows.values_mut().filter(is_due).take(most).map(claim).collect())
    }

    async fn end_notice(&self, id: &str, retry_after: Option<Duration>) -> Result<()> {
        self.current().change(id, |row| {
            row.notice_due = retry_after.map(|pause| Timestamp::now() + pause);
            row.notice_failures += u32::from(retry_after.is_some());
        });
        Ok(())
    }

    async fn concerning(
        &self,
        tenant: Option<&str>,
        matcher: &SubjectMatcher,
    ) -> Result<Vec<String>> {
        let is_own = |it: &&Request| it.question.grant.tenant.as_deref() == tenant;
        // Searched without the lock, which calls wait for.
        let own: Vec<_> =
            self.current().rows.values().map(|row| &row.request).filter(is_own).cloned().collect();
        Ok(own.into_iter().filter(|it| it.concerns(matcher)).map(|it| it.id).collect())
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        let ids: HashSet<_> = ids.iter().collect();
        self.current().remove(|row| ids.contains(&row.request.id));
        self.save().await
    }

    async fn forget(&self, terms: &[Hash]) -> Result<()> {
        self.current().remove(|row| terms.contains(&row.request.question.terms));
        self.save().await
    }

    async fn save(&self) -> Result<()> {
        let Some(this) = self.this.upgrade() else { return Ok(()) };
        tokio::task::spawn_blocking(move || this.write()).await?
    }
}

impl LoneRequests {
    /// Forgets the requests for tools that changed while no gateway ran.
    pub fn keep_only(&self, terms: &[Hash]) {
        self.current().remove(|row| !terms.contains(&row.request.question.terms));
    }

    fn current(&self) -> MutexGuard<'_, Memory> {
        let (mut memory, now) = (self.memory.lock(), Timestamp::now());
        memory.remove(|row| row.request.expires <= now);
        memory
    }

    /// What is not saved holds all the same until a restart. The regular save reports the failure.
    async fn try_to_save(&self) {
        let _ = self.save().await;
    }
}

impl Memory {
    /// Returns whether there was room.
    fn add(&mut self, covered: Hash, question: Question) -> bool {
        let (own, all) = (&question.grant, self.rows.values().map(|row| &row.request.question));
        let pending = self.rows.values().filter(|row| row.stage == Stage::Pending);
        let of_key =
            pending.map(|row| &row.request.question).filter(|it| it.key_id == question.key_id);
        let is_own =
            |it: &&Question| (&it.grant.tenant, &it.grant.user) == (&own.tenant, &own.user);
        let same_tenant = |it: &&Question| own.tenant.is_some() && it.grant.tenant == own.tenant;
        let backlog = Backlog {
            of_user: of_key.clone().filter(is_own).count(),
            of_key_and_tenant: of_key.clone().filter(same_tenant).count(),
            of_key: of_key.count(),
            of_tenant: all.filter(same_tenant).count(),
            in_all: self.rows.len(),
        };
        if backlog.is_full(&question) {
            return false;
        }
        let mut id = new_id();
        while self.rows.values().any(|other| other.request.id == id) {
            id = new_id();
        }
        let asked = Timestamp::now();
        let request = Request { id, asked, expires: asked + question.lifetime, question };
        let (stage, notice_due) = (Stage::Pending, Some(asked));
        self.rows.insert(covered, Row { request, stage, notice_due, notice_failures: 0, turn: 0 });
        self.unsaved.insert(covered);
        true
    }

    fn change<T>(&mut self, id: &str, change: impl FnOnce(&mut Row) -> T) -> Option<T> {
        let (covered, row) = self.rows.iter_mut().find(|(_, row)| row.request.id == id)?;
        self.unsaved.insert(*covered);
        Some(change(row))
    }

    fn remove(&mut self, goes: impl Fn(&Row) -> bool) {
        let Self { rows, unsaved } = self;
        rows.retain(|covered, row| {
            let goes = goes(row);
            unsaved.extend(goes.then_some(*covered));
            !goes
        });
    }
}

impl Row {
    fn standing(&self) -> Standing {
        let Self { request: Request { id, expires, .. }, stage, turn, .. } = self;
        Standing { id: id.clone(), state: stage.state(), expires: *expires, turn: *turn }
    }

    fn waits(&self, terms: &[Hash]) -> bool {
        self.stage == Stage::Pending && terms.contains(&self.request.question.terms)
    }
}

impl Stage {
    fn state(self) -> State {
        match self {
            Self::Pending | Self::Deciding => State::Pending,
            Self::Approved(_) => State::Approved,
            Self::Denied => State::Denied,
        }
    }
}
