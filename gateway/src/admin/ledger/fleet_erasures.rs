//! Erasures in a fleet: ordering one, doing this gateway's part, and saying how each stands.
//! Nothing here may log whom one is for.

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use exeat_ledger::{fleet::Obeyed, forget::Needle, random_hex};
use serde_json::json;

use super::{Answer, Erasure, Steward, erase::Asker, holds::refuse_under, orders::counted};
use crate::{
    error::{Error, Result},
    fleet::{
        ErasureOrder, Fleet,
        gateways::{Member, members},
    },
};

pub(super) const ROUND: Duration = Duration::from_millis(500);
/// How long the command waits for the gateways that are serving.
const PATIENCE: Duration = Duration::from_secs(30);
/// The pause after a failure doubles up to this, since each try may search the whole ledger.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// How an order stands, by gateway.
#[derive(Default)]
struct Standing<'a> {
    recorded: Vec<&'a Member>,
    pending: Vec<&'a Member>,
    /// They left the fleet without recording it.
    unreached: Vec<&'a Member>,
}

impl Steward {
    /// What a running gateway does until it stops.
    pub async fn follow_fleet(self: Arc<Self>) {
        if let Some(fleet) = &self.fleet {
            tokio::join!(self.follow_holds(fleet), self.follow_erasures(fleet));
        }
    }

    /// This gateway goes first, so that a request which it refuses reaches no other.
    pub(super) fn erase_everywhere(
        &self,
        fleet: &Fleet,
        erasure: &Erasure,
        confirmed: bool,
    ) -> Result<Answer> {
        let removing = self.removing.lock();
        let mut erased = self.erase_here(erasure, confirmed, Asker::Person)?;
        erased.answer.text = format!("On this gateway, {}:\n{}", fleet.name, erased.answer.text);
        if !confirmed {
            let more = "\nEvery other gateway of the fleet would then erase what it has, which is not counted here.";
            return Ok(Answer { asks: true, text: erased.answer.text + more, ..erased.answer });
        }
        let (id, words) = (random_hex::<6>(), json!(erasure).to_string());
        let order =
            self.runtime.block_on(fleet.order_erasure(&id, erasure.tenant.as_deref(), &words));
        let order = order.map_err(|away| {
            Error::from(away).help("only this gateway has erased what it had; repeat the command")
        })?;
        let needle = Needle::new(&erasure.subject, &erasure.containing);
        let approvals =
            self.runtime.block_on(fleet.erase_approvals(erasure.tenant.as_deref(), &needle))?;
        if erased.unsearched.is_none() {
            self.record_obeyed(fleet, &order, erased.entry)?;
        }
        drop(removing);

        let mut answer = erased.answer;
        if approvals > 0 {
            let requests =
                counted(approvals as u64, "request for approval", "requests for approval");
            answer.text += &format!("\nDeleted {requests} from the fleet's database.");
        }
        self.await_others(fleet, &id, answer)
    }

    pub(super) fn list_erasures(&self) -> Result<Answer> {
        let fleet = self.fleet.as_ref().ok_or_else(|| {
            Error::new(
                "this gateway is in no fleet, so no erasure of its own is ever pending elsewhere",
            )
            .help("`exeat-audit query --kind erasure` lists them")
        })?;
        self.runtime.block_on(fleet.forget_words())?;
        let (orders, members) =
            (self.runtime.block_on(fleet.erasures(None))?, self.members(fleet)?);
        let line = |order: &ErasureOrder| {
            let tenant =
                order.tenant.as_ref().map(|it| format!(" for tenant {it}")).unwrap_or_default();
            let (given, standing) =
                (order.given.strftime("%F %T UTC"), Standing::of(order, &members));
            format!("erasure {}{tenant}, of {given}: {}", order.id, standing.describe())
        };
        let lines: Vec<_> = orders.iter().map(line).collect();
        Ok(if lines.is_empty() { "No erasure has been ordered.".into() } else { lines.join("\n") }
            .into())
    }

    pub(super) fn members(&self, fleet: &Fleet) -> Result<Vec<Member>> {
        Ok(self.runtime.block_on(fleet.contact.unless_away(members(&fleet.database)))?)
    }

    /// False once the gateway is stopping.
    pub(super) async fn rest(&self, pause: Duration) -> bool {
        self.stopping.run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
    }

    fn await_others(&self, fleet: &Fleet, id: &str, mut answer: Answer) -> Result<Answer> {
        let started = Instant::now();
        loop {
            let (orders, members) =
                (self.runtime.block_on(fleet.erasures(Some(id)))?, self.members(fleet)?);
            let order = orders.first().ok_or_else(|| {
                Error::new("the fleet's database has lost the order").help("repeat the command")
            })?;
            let standing = Standing::of(order, &members);
            let is_under_way =
                standing.pending.iter().any(|it| it.is_serving && it.origin != fleet.origin());
            if is_under_way && started.elapsed() < PATIENCE && !self.stopping.is_cancelled() {
                thread::sleep(ROUND / 5);
                continue;
            }
            self.runtime.block_on(fleet.forget_words())?;
            answer.text += &format!("\nIn the fleet, erasure {id} is {}.", standing.describe());
            if !standing.pending.is_empty() {
                answer.fall_short(Error::new(format!("the erasure is pending on {}", names(&standing.pending))).help(
                    "each carries it out when it runs, and `exeat ledger erasures` shows how far they are. \
                     For one that is gone for good, restore its ledger from the archive, or run `exeat fleet leave NAME`",
                ));
            }
            return Ok(answer);
        }
    }

    async fn follow_erasures(self: &Arc<Self>, fleet: &Arc<Fleet>) {
        let mut setbacks: HashMap<String, (Instant, Duration)> = HashMap::new();
        while self.rest(ROUND).await {
            // The fleet's own rounds say why the database fails.
            let Ok(orders) = fleet.pending_erasures().await else { continue };
            setbacks.retain(|id, _| orders.iter().any(|order| order.id == *id));
            for ErasureOrder { id, .. } in orders.iter().filter(|order| is_owed(order, fleet)) {
                let setback = setbacks.get(id).copied();
                if setback.is_some_and(|(at, pause)| at.elapsed() < pause) {
                    continue;
                }
                let (own_id, own_fleet) = (id.clone(), fleet.clone());
                match self.work(move |steward| steward.obey_order(&own_fleet, &own_id)).await {
                    Ok(true) => {}
                    Ok(false) if setback.is_some() => {}
                    Ok(false) => {
                        tracing::warn!(
                            order = id,
                            "the fleet's erasure waits for a hold to be released"
                        );
                        setbacks.insert(id.clone(), (Instant::now(), ROUND));
                    }
                    Err(error) => {
                        self.log_failure(
                            Err(error),
                            &format!("the fleet's erasure {id} cannot be carried out yet"),
                        );
                        let pause = setback.map_or(ROUND, |(_, pause)| pause) * 2;
                        setbacks.insert(id.clone(), (Instant::now(), pause.min(LONGEST_PAUSE)));
                    }
                }
            }
            if !orders.is_empty() {
                let _ = fleet.forget_words().await;
            }
        }
    }

    /// False if a hold stops it.
    fn obey_order(&self, fleet: &Fleet, id: &str) -> Result<bool> {
        let _removing = self.removing.lock();
        // The command may have done this gateway's part meanwhile.
        let order =
            self.runtime.block_on(fleet.erasures(Some(id)))?.pop().filter(|it| is_owed(it, fleet));
        let Some((order, words)) = order.as_ref().and_then(|it| Some((it, it.words.as_ref()?)))
        else {
            return Ok(true);
        };
        // The parser's message could quote it.
        let erasure: Erasure = serde_json::from_str(words)
            .map_err(|_| Error::new("the order was not written by this release"))?;
        let (tenant, summary) = (erasure.tenant.as_deref(), self.heed_holds(&self.signing.lock())?);
        if refuse_under(&summary, tenant).is_err() {
            return Ok(false);
        }
        let needle = Needle::new(&erasure.subject, &erasure.containing);
        self.runtime.block_on(fleet.erase_approvals(tenant, &needle))?;
        let erased = self.erase_here(&erasure, true, Asker::Fleet)?;
        erased.unsearched.map_or(Ok(()), Err)?;
        self.record_obeyed(fleet, order, erased.entry)?;
        tracing::info!(order = id, entry = erased.entry, "the fleet's erasure was carried out");
        Ok(true)
    }

    /// A crash before the database hears of it only has the order carried out and recorded again.
    fn record_obeyed(
        &self,
        fleet: &Fleet,
        order: &ErasureOrder,
        erasure: Option<u64>,
    ) -> Result<()> {
        let retired = self.deployment.retired_ledgers()?;
        let searched = retired.iter().map(|it| it.key.origin()).chain([fleet.origin()]);
        let obeyed = Obeyed {
            order: order.id.clone(),
            given: order.given,
            gateways: order.gateways.clone(),
            searched: searched.map(String::from).collect(),
            erasure,
        };
        let draft =
            obeyed.draft(order.tenant.as_deref()).map_err(Error::cannot("record the erasure"))?;
        self.wait_for(self.guarded.ledger.append(draft))?;
        Ok(self.runtime.block_on(fleet.confirm_erasure(&order.id, &obeyed.searched))?)
    }
}

impl<'a> Standing<'a> {
    fn of(order: &ErasureOrder, members: &'a [Member]) -> Self {
        let mut standing = Self::default();
        for member in members {
            if order.recorded.contains(&member.origin) {
                standing.recorded.push(member);
            } else if order.words.is_some() && member.left.is_none() {
                standing.pending.push(member);
            } else if order.gateways.contains(&member.origin) {
                standing.unreached.push(member);
            }
        }
        standing
    }

    fn describe(&self) -> String {
        let recorded = names(&self.recorded);
        let mut text = match (self.pending.is_empty(), self.unreached.is_empty()) {
            (true, true) => format!("done: recorded by {recorded}"),
            (true, false) => format!("incomplete: recorded by {recorded}"),
            (false, _) => format!("pending on {}; recorded by {recorded}", names(&self.pending)),
        };
        if !self.unreached.is_empty() {
            let unreached = names(&self.unreached);
            text += &format!(
                "; it did not reach {unreached}, which left the fleet, so erase there by hand"
            );
        }
        text
    }
}

fn is_owed(order: &ErasureOrder, fleet: &Fleet) -> bool {
    !order.recorded.iter().any(|origin| origin == fleet.origin())
}

/// A gateway and its successor have one name.
fn names(members: &[&Member]) -> String {
    let mut names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
