//! `max_subjects`: decides whether a reply's people fit its user's limits.
//!
//! A lone gateway goes by its own counts. In a fleet the database decides, and the gateway's own
//! counts follow, so that it can tell a database that has lost them.

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use exeat_base::days::{day_of, until_midnight};
use exeat_core::{Caller, Counted, Refusal, SubjectLimits, message};
use exeat_fleet::{Charge, Fleet, Judge, Standing};
use exeat_ledger::{Claim, Ledger, Reason, counts::SubjectSet};
use exeat_policy::{MAX_SUBJECT_REFUSALS, Tool};
use jiff::Timestamp;
use tokio::time::timeout;

use crate::counts::{Attempt, Counts};

/// A call that waits for another's entry looks this often whether the ledger has failed.
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(crate) struct Limiter {
    pub counts: Arc<Counts>,
    pub fleet: Option<Arc<Fleet>>,
    pub ledger: Arc<Ledger>,
}

/// One reply, and the limits that it must fit: its tool's, and then its catalogue's.
struct Question {
    sets: Vec<SubjectSet>,
    limits: Vec<u64>,
    /// This is `None` if the reply cannot say whose data it holds.
    people: Option<Vec<u64>>,
    now: Timestamp,
}

enum Verdict {
    Fits,
    /// So many answers were withheld that no call is answered any more.
    Closed,
    CannotSay(SubjectSet),
    Over {
        set: SubjectSet,
        limit: u64,
        left: u64,
    },
}

#[async_trait]
impl SubjectLimits for Limiter {
    async fn check(
        &self,
        by: &Caller,
        tool: &Tool,
        named: Option<&[String]>,
    ) -> Result<(), Refusal> {
        if !tool.may_show_people() {
            return Ok(());
        }
        let question = self.question(by, tool, named);
        let (standings, _) = self.ask(by, &question, &|_| Charge::Nothing).await?;
        question.answer(&standings)
    }

    async fn count(&self, by: &Caller, tool: &Tool, shown: Option<&[String]>) -> Counted {
        let question = self.question(by, tool, shown);
        match self.ask(by, &question, &|standings| question.charge(standings)).await {
            Ok((standings, claim)) => (question.answer(&standings), claim),
            Err(refusal) => (Err(refusal), None),
        }
    }
}

type Judged = Result<(Vec<Standing>, Option<Box<dyn Claim>>), Refusal>;

impl Limiter {
    fn question(&self, by: &Caller, tool: &Tool, subjects: Option<&[String]>) -> Question {
        let (key, grant, now) = (&self.counts.subject_key, &by.key().grant, Timestamp::now());
        let (day, tenant) = (day_of(now), by.tenant().unwrap_or_default());
        let places = [
            ("tool", &tool.name, tool.max_subjects),
            ("catalogue", &grant.catalogue, by.catalogue().max_subjects),
        ];
        let limits = places.into_iter().filter_map(|(kind, name, limit)| {
            limit.map(|limit| (key.set(day, [tenant, &grant.user, kind, name]), limit))
        });
        let (sets, limits) = limits.unzip();
        Question { sets, limits, people: subjects.map(|it| key.people(day, it)), now }
    }

    async fn ask(&self, by: &Caller, question: &Question, judge: Judge<'_>) -> Judged {
        let (sets, people) = (&question.sets, question.people.as_deref().unwrap_or_default());
        let Some(fleet) = &self.fleet else { return self.claim(sets, people, judge).await };
        let standings = Box::pin(fleet.count_subjects(by.tenant(), sets, people, judge)).await?;
        let claim = match judge(&standings) {
            Charge::Nothing => None,
            charge => self.claim(sets, people, &|_| charge).await?.1,
        };
        Ok((standings, claim))
    }

    async fn claim(&self, sets: &[SubjectSet], people: &[u64], judge: Judge<'_>) -> Judged {
        loop {
            let settled = pin!(self.counts.settled.notified());
            match self.counts.claim(sets, people, judge) {
                Ok(Attempt::Judged(standings, claim)) => return Ok((standings, claim)),
                Ok(Attempt::Contended) if self.ledger.is_available() => {
                    let _ = timeout(LOOK_EVERY, settled).await;
                }
                Ok(Attempt::Contended) => return Err(Refusal::of(Reason::LedgerUnavailable)),
                Err(error) => {
                    let lead = message!("The gateway cannot count the people seen today just now");
                    let refusal = Refusal::limit(Reason::Internal, lead, Duration::from_secs(4));
                    return Err(refusal.because(error.to_string()));
                }
            }
        }
    }
}

impl Question {
    fn verdict(&self, standings: &[Standing]) -> Verdict {
        if standings.iter().any(|it| it.refusals >= MAX_SUBJECT_REFUSALS) {
            return Verdict::Closed;
        } else if let (None, Some(set)) = (&self.people, self.sets.first()) {
            return Verdict::CannotSay(*set);
        }
        let all = self.sets.iter().zip(&self.limits).zip(standings);
        // A limit that was lowered may be passed already, and seeing someone again is still free.
        let over = all.filter_map(|((&set, &limit), standing)| {
            let left = limit.saturating_sub(standing.people);
            (standing.unseen > left).then_some((left, limit, set))
        });
        over.min().map_or(Verdict::Fits, |(left, limit, set)| Verdict::Over { set, limit, left })
    }

    fn charge(&self, standings: &[Standing]) -> Charge {
        match self.verdict(standings) {
            Verdict::Fits if standings.iter().any(|it| it.unseen > 0) => Charge::People,
            Verdict::Fits | Verdict::Closed => Charge::Nothing,
            Verdict::CannotSay(set) | Verdict::Over { set, .. } => Charge::Refusal(set),
        }
    }

    /// No refusal says how many people the reply held.
    fn answer(&self, standings: &[Standing]) -> Result<(), Refusal> {
        let wait = || until_midnight(self.now);
        Err(match self.verdict(standings) {
            Verdict::Fits => return Ok(()),
            Verdict::Closed => {
                let lead = message!(
                    "Too many of this user's calls have met the limit on people today, so this tool answers none until 00:00 UTC. Tell the user"
                );
                Refusal::limit(Reason::SubjectLimit, lead, wait())
            }
            Verdict::CannotSay(_) => Refusal::saying(
                Reason::SubjectLimit,
                message!(
                    "This user may see only so many people's data in a day, and the gateway cannot tell whose this reply would hold. Name the person by one plain id, or ask for plain rows or a total. If that does not help, tell the user that the operator must look at this tool's subjects."
                ),
            ),
            Verdict::Over { limit, left: 0, .. } => {
                let lead = message!(
                    "This user has reached the limit of {} a day on people whose data is shown, which renews at 00:00 UTC. Those already seen today, and totals, can still be shown. Do not try others; tell the user",
                    limit
                );
                Refusal::limit(Reason::SubjectLimit, lead, wait())
            }
            Verdict::Over { limit, left, .. } => Refusal::saying(
                Reason::SubjectLimit,
                message!(
                    "This reply would pass this user's limit of {} a day on people whose data is shown, with {} left. Ask for no more new people than that, or for a total.",
                    limit,
                    left
                ),
            ),
        })
    }
}
