//! Calls that wait for a human, where every gateway finds them.

use std::time::Duration;

use async_trait::async_trait;
use exeat_approvals::{Backlog, NOTICE_CLAIM, Request, Requests, Waiting, new_id};
use exeat_base::Result;
use exeat_core::{
    Refusal,
    approval::{Approval, Approvals, Question, Standing, State},
};
use exeat_ledger::{Decision, Hash, forget::SubjectMatcher};
use serde_json::json;
use tokio_postgres::Row;

use super::{Away, Fleet, only_row};

#[async_trait]
impl Approvals for Fleet {
    async fn ask(&self, covered: Hash, question: Question) -> Result<Option<Standing>, Refusal> {
        let find = "
            UPDATE exeat.open_approvals SET turn = turn + 1 WHERE covered = $1
            RETURNING id, state, expires, turn";
        let covered = covered.to_string();
        let ask = async {
            match self.database.query(find, &[&covered]).await?.first() {
                Some(row) => standing(row).map(Some),
                None => self.add_request(find, &covered, &question).await,
            }
        };
        Ok(self.in_turn(question.grant.tenant.as_deref(), ask).await?)
    }

    async fn standing(
        &self,
        tenant: Option<&str>,
        covered: Hash,
    ) -> Result<Option<Standing>, Refusal> {
        let find = "SELECT id, state, expires, turn FROM exeat.open_approvals WHERE covered = $1";
        let covered = covered.to_string();
        let rows = self.in_turn(tenant, self.database.query(find, &[&covered])).await?;
        Ok(rows.first().map(standing).transpose()?)
    }

    /// Of several gateways that race for it, one gets it. If the answer is lost, nobody does.
    async fn take(&self, tenant: Option<&str>, covered: Hash) -> Result<Option<Approval>, Refusal> {
        let take = "
            DELETE FROM exeat.open_approvals WHERE covered = $1 AND state = 'approved'
            RETURNING ledger, seq";
        let covered = covered.to_string();
        let Some(row) = self.in_turn(tenant, self.database.query(take, &[&covered])).await?.pop()
        else {
            return Ok(None);
        };
        Ok(Some(Approval {
            ledger: row.try_get(0).map_err(Away::from)?,
            seq: row.try_get::<_, i64>(1).map_err(Away::from)?.unsigned_abs(),
        }))
    }
}

#[async_trait]
impl Requests for Fleet {
    async fn pending(&self, terms: &[Hash]) -> Result<Vec<Request>> {
        let read = "
            SELECT id, request, asked, expires FROM exeat.open_approvals
            WHERE policy = ANY ($1) AND state = 'pending' AND held_until < now() ORDER BY asked";
        self.query(read, &[&in_hex(terms)]).await?.iter().map(|it| Ok(request(it)?)).collect()
    }

    async fn waiting(&self, terms: &[Hash]) -> Result<Vec<Waiting>> {
        let read = "
            SELECT id, policy, tenant, person, asked, expires, notice_due IS NOT NULL AND notice_failures > 0
            FROM exeat.open_approvals
            WHERE policy = ANY ($1) AND state = 'pending' AND held_until < now() ORDER BY asked";
        self.query(read, &[&in_hex(terms)]).await?.iter().map(|it| Ok(waiting(it)?)).collect()
    }

    async fn find(&self, id: &str) -> Result<Option<(Request, State)>> {
        let read =
            "SELECT id, request, asked, expires, state FROM exeat.open_approvals WHERE id = $1";
        let Some(row) = self.query(read, &[&id]).await?.pop() else { return Ok(None) };
        Ok(Some((request(&row)?, state(&row)?)))
    }

    async fn standings(&self, ids: &[String]) -> Result<Vec<Standing>> {
        let read = "SELECT id, state, expires, turn FROM exeat.open_approvals WHERE id = ANY ($1)";
        self.query(read, &[&ids]).await?.iter().map(|row| Ok(standing(row)?)).collect()
    }

    /// A denial counts from here. An approval only keeps other approvers off, for long enough to
    /// record it, so that one whose gateway dies waits again.
    async fn begin_decision(
        &self,
        id: &str,
        decision: Decision,
        lifetime: Duration,
    ) -> Result<Option<Request>> {
        let begin = "
            UPDATE exeat.open_approvals
            SET state = CASE WHEN $3 THEN 'denied' ELSE state END,
                held_until = now() + interval '30 seconds', expires = now() + make_interval(secs => $2)
            WHERE id = $1 AND state <> 'denied'
              AND ($3 OR state = 'pending' AND held_until < now())
            RETURNING id, request, asked, expires";
        let (denies, seconds) = (decision == Decision::Denied, lifetime.as_secs_f64());
        let rows = self.query(begin, &[&id, &seconds, &denies]).await?;
        Ok(rows.first().map(request).transpose()?)
    }

    async fn end_approval(&self, id: &str, seq: Option<u64>) -> Result<bool> {
        let end = "
            UPDATE exeat.open_approvals
            SET state = CASE WHEN $3::bigint IS NULL THEN state ELSE 'approved' END,
                ledger = $2, seq = $3, life = exeat.life(), held_until = '-infinity'
            WHERE id = $1 AND state = 'pending' RETURNING 1";
        let seq = seq.and_then(|seq| i64::try_from(seq).ok());
        Ok(!self.query(end, &[&id, &self.origin(), &seq]).await?.is_empty() && seq.is_some())
    }

    /// Of several gateways that race for a notice, one gets it.
    async fn claim_notices(&self, terms: &[Hash], most: usize) -> Result<Vec<(Request, u32)>> {
        let claim = "
            UPDATE exeat.approvals SET notice_due = now() + make_interval(secs => $3)
            WHERE covered IN (
                SELECT covered FROM exeat.approvals
                WHERE policy = ANY ($1) AND state = 'pending' AND expires > now() AND notice_due <= now()
                ORDER BY notice_due LIMIT $2 FOR UPDATE SKIP LOCKED
            ) RETURNING id, request, asked, expires, notice_failures";
        let (most, seconds) = (most as i64, NOTICE_CLAIM.as_secs_f64());
        let rows = self.query(claim, &[&in_hex(terms), &most, &seconds]).await?;
        rows.iter().map(|it| Ok((request(it)?, it.try_get::<_, i32>(4)?.unsigned_abs()))).collect()
    }

    async fn end_notice(&self, id: &str, retry_after: Option<Duration>) -> Result<()> {
        let end = "
            UPDATE exeat.approvals SET notice_due = now() + make_interval(secs => $2),
                notice_failures = notice_failures + ($2::float8 IS NOT NULL)::integer
            WHERE id = $1";
        Ok(self.execute(end, &[&id, &retry_after.map(|pause| pause.as_secs_f64())]).await?)
    }

    async fn forget(&self, terms: &[Hash]) -> Result<()> {
        let forget = "DELETE FROM exeat.approvals WHERE policy = ANY ($1)";
        Ok(self.execute(forget, &[&in_hex(terms)]).await?)
    }

    /// Nothing is only in memory.
    async fn save(&self) -> Result<()> {
        Ok(())
    }

    async fn concerning(
        &self,
        tenant: Option<&str>,
        matcher: &SubjectMatcher,
    ) -> Result<Vec<String>> {
        let read = "
            SELECT id, request, asked, expires FROM exeat.approvals
            WHERE tenant IS NOT DISTINCT FROM $1";
        let requests: Result<Vec<_>, _> =
            self.query(read, &[&tenant]).await?.iter().map(request).collect();
        let found = requests?.into_iter().filter(|it| it.concerns(matcher));
        Ok(found.map(|request| request.id).collect())
    }

    async fn delete(&self, ids: &[String]) -> Result<()> {
        Ok(self.execute("DELETE FROM exeat.approvals WHERE id = ANY ($1)", &[&ids]).await?)
    }
}

impl Fleet {
    async fn add_request(
        &self,
        find: &'static str,
        covered: &str,
        question: &Question,
    ) -> Result<Option<Standing>, Away> {
        let mut transaction = self.database.begin().await?;
        // One at a time, so that the bounds hold and no two ids are equal.
        transaction.script("SELECT pg_advisory_xact_lock(435811606901)").await?;
        if let Some(row) = transaction.query(find, &[&covered]).await?.first() {
            transaction.commit().await?;
            return standing(row).map(Some);
        }
        let count = "
            SELECT count(*) FILTER (WHERE waits AND tenant IS NOT DISTINCT FROM $2 AND person = $3),
                   count(*) FILTER (WHERE waits), count(*),
                   count(*) FILTER (WHERE waits AND tenant = $2), count(*) FILTER (WHERE tenant = $2)
            FROM (SELECT tenant, person, state = 'pending' AND key_id = $1 AS waits FROM exeat.open_approvals) AS open";
        let (key_id, tenant, user) =
            (&question.key_id, &question.grant.tenant, &question.grant.user);
        let counts = only_row(transaction.query(count, &[key_id, tenant, user]).await?)?;
        let count = |column| counts.try_get::<_, i64>(column).map(|n| n.unsigned_abs() as usize);
        let (of_user, of_key, in_all) = (count(0)?, count(1)?, count(2)?);
        let backlog =
            Backlog { of_user, of_key, in_all, of_key_and_tenant: count(3)?, of_tenant: count(4)? };
        if backlog.is_full(question) {
            return transaction.commit().await.map(|()| None);
        }
        transaction.query("DELETE FROM exeat.approvals WHERE covered = $1", &[&covered]).await?;
        let add = "
            INSERT INTO exeat.approvals (covered, id, policy, key_id, tenant, person, request, expires)
            SELECT $1, id, $3, $4, $5, $6, $7, now() + make_interval(secs => $8) FROM unnest($2::text[]) AS id
            WHERE id NOT IN (SELECT id FROM exeat.approvals) LIMIT 1
            RETURNING id, state, expires, turn";
        let (ids, terms) = (vec![new_id(), new_id(), new_id()], question.terms.to_string());
        let (text, seconds) = (json!(question).to_string(), question.lifetime.as_secs_f64());
        let params: super::Params<'_> =
            &[&covered, &ids, &terms, key_id, tenant, user, &text, &seconds];
        let added = only_row(transaction.query(add, params).await?)?;
        transaction.commit().await?;
        standing(&added).map(Some)
    }
}

fn in_hex(terms: &[Hash]) -> Vec<String> {
    terms.iter().map(Hash::to_string).collect()
}

fn state(row: &Row) -> Result<State, Away> {
    Ok(match row.try_get("state")? {
        "approved" => State::Approved,
        "denied" => State::Denied,
        _ => State::Pending,
    })
}

fn standing(row: &Row) -> Result<Standing, Away> {
    let (id, expires) = (row.try_get("id")?, row.try_get("expires")?);
    let turn = row.try_get::<_, i64>("turn")?.unsigned_abs();
    Ok(Standing { id, state: state(row)?, expires, turn })
}

fn waiting(row: &Row) -> Result<Waiting, Away> {
    Ok(Waiting {
        id: row.try_get(0)?,
        terms: Hash::from_hex(row.try_get::<_, &str>(1)?).ok_or_else(damaged)?,
        tenant: row.try_get(2)?,
        user: row.try_get(3)?,
        asked: row.try_get(4)?,
        expires: row.try_get(5)?,
        notice_failed: row.try_get(6)?,
    })
}

fn damaged() -> Away {
    Away("a request for approval in it was not written by this release".into())
}

fn request(row: &Row) -> Result<Request, Away> {
    Ok(Request {
        id: row.try_get(0)?,
        question: serde_json::from_str(row.try_get(1)?).map_err(|_| damaged())?,
        asked: row.try_get(2)?,
        expires: row.try_get(3)?,
    })
}
