//! Erasures in a fleet: ordering one, doing this gateway's part, and saying how each stands.
//! Nothing here may log whom one is for.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use exeat_base::{Error, Result};
use exeat_fleet::{
    ErasureOrder, Fleet,
    gateways::{Member, members},
};
use exeat_ledger::{Attribution, Data, Detail, Draft, Entry, Kind, data, random_hex};
use serde_json::json;

use super::{Answer, Erasure, LedgerAdmin, erase::Erased, holds::refuse_under};
use crate::gateway::rest;

pub(super) const ROUND: Duration = Duration::from_millis(500);
/// How long the command waits for the gateways that are serving.
const PATIENCE: Duration = Duration::from_secs(30);
/// The pause after a failure doubles up to this, since each try may search the whole ledger.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// How an order stands, by gateway.
#[derive(Default)]
struct ErasureProgress<'a> {
    recorded: Vec<&'a Member>,
    pending: Vec<&'a Member>,
    /// They left the fleet without recording it.
    unreached: Vec<&'a Member>,
    /// They have recorded it, and hold matches that only a person can judge.
    undecided: Vec<&'a Member>,
}

impl LedgerAdmin {
    /// Follows the fleet's holds and erasures until the gateway stops.
    pub async fn follow_fleet(self: Arc<Self>) {
        if let Some(fleet) = &self.fleet {
            tokio::join!(self.follow_holds(fleet), self.follow_erasures(fleet));
        }
    }

    /// This gateway searches first, so that a request which it refuses reaches no other.
    pub(super) fn erase_everywhere(
        &self,
        fleet: &Fleet,
        erasure: &Erasure,
        confirmed: bool,
    ) -> Result<Answer> {
        let removing = self.removing.lock();
        let searched = self.search_as_asked(erasure)?;
        let heading = format!("On this gateway, {}:\n", fleet.name);
        if !confirmed {
            let answer = self.erase_here(searched, false)?.answer;
            let more = "\nEvery other gateway of the fleet would then erase what it has, which is not counted here. To see what that is, run this command there without --yes.";
            return Ok(Answer { asks: true, text: heading + &answer.text + more, ..answer });
        }
        let tenant = erasure.tenant.as_deref();
        refuse_under(&self.sync_holds(&self.signing.lock())?, tenant)?;
        // Before anything goes, since the approved calls cannot be found again afterwards.
        let (id, words) = (random_hex::<6>(), json!(erasure).to_string());
        let order = fleet.order_erasure(&id, tenant, &words, &searched.matcher.granted);
        let order = self
            .runtime
            .block_on(order)
            .map_err(|away| Error::from(away).help("repeat the command"))?;
        let own_part = || {
            let erased = self.erase_here(searched, true)?;
            if erased.answer.shortfall.is_none() {
                self.record_obeyed(fleet, &order, &erased, &erasure.who)?;
            }
            let answer = erased.answer;
            drop(removing);
            self.await_others(fleet, &id, Answer { text: heading + &answer.text, ..answer })
        };
        own_part().map_err(|error| {
            Error::new(error.to_string()).help(format!(
                "erasure {id} is ordered all the same, and `exeat ledger erasures` shows how far it is"
            ))
        })
    }

    /// Passes this gateway's holds on, and does its part of every erasure.
    pub(super) fn obey_all(&self, fleet: &Fleet) -> Result<()> {
        self.sync_holds(&self.signing.lock())?;
        let pending = || self.runtime.block_on(fleet.pending_erasures());
        while let Some(ErasureOrder { id, .. }) = pending()?.iter().find(|it| is_owed(it, fleet)) {
            let unfinished = |why: &dyn Display| {
                Error::new(format!("this gateway has yet to carry out erasure {id}: {why}"))
            };
            if !self.obey_order(fleet, id).map_err(|error| unfinished(&error))? {
                return Err(unfinished(&"it waits for a hold to be released"));
            }
        }
        Ok(())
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
            let (given, progress) =
                (order.given.strftime("%F %T UTC"), ErasureProgress::of(order, &members));
            format!("erasure {}{tenant}, of {given}: {}", order.id, progress.describe())
        };
        let lines: Vec<_> = orders.iter().map(line).collect();
        Ok(if lines.is_empty() { "No erasure has been ordered.".into() } else { lines.join("\n") }
            .into())
    }

    pub(super) fn members(&self, fleet: &Fleet) -> Result<Vec<Member>> {
        Ok(self.runtime.block_on(fleet.contact.unless_away(members(&fleet.database)))?)
    }

    fn await_others(&self, fleet: &Fleet, id: &str, mut answer: Answer) -> Result<Answer> {
        let started = Instant::now();
        loop {
            let (orders, members) =
                (self.runtime.block_on(fleet.erasures(Some(id)))?, self.members(fleet)?);
            let order = orders.first().ok_or_else(|| {
                Error::new("the fleet's database has lost the order").help("repeat the command")
            })?;
            // Another gateway has found an approved call, whose approval may be on record here.
            if answer.shortfall.is_none()
                && order.words.is_some()
                && is_owed(order, fleet)
                && self.obey_order(fleet, id)?
            {
                continue;
            }
            let progress = ErasureProgress::of(order, &members);
            let is_under_way =
                progress.pending.iter().any(|it| it.is_serving && it.origin != fleet.origin());
            if is_under_way && started.elapsed() < PATIENCE && !self.stopping.is_cancelled() {
                thread::sleep(ROUND / 5);
                continue;
            }
            self.runtime.block_on(fleet.forget_words())?;
            answer.text += &format!("\nIn the fleet, erasure {id} is {}.", progress.describe());
            if !progress.pending.is_empty() {
                answer.fall_short(Error::new(format!("the erasure is pending on {}", names(&progress.pending))).help(
                    "each carries it out when it runs, and `exeat ledger erasures` shows how far they are. \
                     For one that is gone for good, restore its ledger from the archive, or run `exeat fleet leave NAME`",
                ));
            }
            if !progress.unreached.is_empty() {
                let error = format!("the erasure did not reach {}", ledgers(&progress.unreached));
                answer.fall_short(Error::new(error).help(
                    "a ledger that has left the fleet keeps the subject until you erase there, or delete it",
                ));
            }
            return Ok(answer);
        }
    }

    async fn follow_erasures(self: &Arc<Self>, fleet: &Arc<Fleet>) {
        let mut setbacks: HashMap<String, (Instant, Duration)> = HashMap::new();
        while rest(ROUND, &self.stopping).await {
            // The fleet's own rounds say why the database fails.
            let Ok(orders) = fleet.pending_erasures().await else { continue };
            setbacks.retain(|id, _| orders.iter().any(|order| order.id == *id));
            for ErasureOrder { id, .. } in orders.iter().filter(|order| is_owed(order, fleet)) {
                let setback = setbacks.get(id).copied();
                if setback.is_some_and(|(at, pause)| at.elapsed() < pause) {
                    continue;
                }
                let (own_id, own_fleet) = (id.clone(), fleet.clone());
                let _room = self.guarded.reserve.lend().await;
                match self.work(move |admin| admin.obey_order(&own_fleet, &own_id)).await {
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

    /// Does this gateway's part, and returns `false` if a hold stops it. It may be owed again later.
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
        let (tenant, summary) = (erasure.tenant.as_deref(), self.sync_holds(&self.signing.lock())?);
        if refuse_under(&summary, tenant).is_err() {
            return Ok(false);
        }
        let searched = self.search(&erasure, order.granted.clone(), summary.holds)?;
        // Before anything goes, since the approved calls cannot be found again afterwards.
        let granted = &searched.matcher.granted;
        let order = self.runtime.block_on(fleet.share_granted(id, granted))?;
        // If another gateway has found more of them meanwhile, the search must be made again.
        let Some(order) = order.filter(|order| order.granted == *granted) else { return Ok(true) };
        let mut erased = self.erase_here(searched, true)?;
        erased.answer.shortfall.take().map_or(Ok(()), Err)?;
        self.record_obeyed(fleet, &order, &erased, &erasure.who)?;
        tracing::info!(order = id, entry = erased.entry, "the fleet's erasure was carried out");
        Ok(true)
    }

    /// A crash before the database hears of it only has the order carried out and recorded again.
    fn record_obeyed(
        &self,
        fleet: &Fleet,
        order: &ErasureOrder,
        erased: &Erased,
        who: &Attribution,
    ) -> Result<()> {
        let retired = self.deployment.retired_ledgers()?;
        let searched = retired.iter().map(|it| it.key.origin()).chain([fleet.origin()]);
        let obeyed = data::ErasureOrder {
            order: order.id.clone(),
            given: order.given,
            gateways: order.gateways.clone(),
            searched: searched.map(String::from).collect(),
            granted: order.granted.len(),
            erasure: erased.entry,
        };
        let (tenant, data) = (order.tenant.as_deref(), Some(Data::ErasureOrder(obeyed.clone())));
        let entry = Entry { tenant, data, ..Entry::default() };
        let draft = Draft::new(Kind::ErasureOrder, &entry, &who.add_to(Detail::default()))
            .map_err(Error::cannot("record the erasure"))?;
        self.wait_for(self.guarded.ledger.append(draft))?;
        Ok(self.runtime.block_on(fleet.confirm_erasure(
            order,
            &obeyed.searched,
            erased.is_undecided,
        ))?)
    }
}

impl<'a> ErasureProgress<'a> {
    fn of(order: &ErasureOrder, members: &'a [Member]) -> Self {
        let mut progress = Self::default();
        for member in members {
            progress.undecided.extend(order.undecided.contains(&member.origin).then_some(member));
            if order.recorded.contains(&member.origin) {
                progress.recorded.push(member);
            } else if order.words.is_some() && member.left.is_none() {
                progress.pending.push(member);
            } else if order.gateways.contains(&member.origin) {
                progress.unreached.push(member);
            }
        }
        progress
    }

    fn describe(&self) -> String {
        let recorded = names(&self.recorded);
        let mut text = match (self.pending.is_empty(), self.unreached.is_empty()) {
            (true, true) => format!("done: recorded by {recorded}"),
            (true, false) => format!("incomplete: recorded by {recorded}"),
            (false, _) => format!("pending on {}; recorded by {recorded}", names(&self.pending)),
        };
        if !self.unreached.is_empty() {
            let unreached = ledgers(&self.unreached);
            text += &format!(
                "; it did not reach {unreached}, which left the fleet, so erase there by hand"
            );
        }
        if !self.undecided.is_empty() {
            text += &format!(
                "; near matches or other matches stayed on {}, where `erase` without --yes lists them",
                names(&self.undecided)
            );
        }
        text
    }
}

fn is_owed(order: &ErasureOrder, fleet: &Fleet) -> bool {
    !order.recorded.iter().any(|origin| origin == fleet.origin())
}

/// Lists gateways with their origins, since a successor may have the same name.
fn ledgers(members: &[&Member]) -> String {
    let ledgers: Vec<_> = members.iter().map(|it| format!("{} ({})", it.name, it.origin)).collect();
    ledgers.join(", ")
}

/// Lists each name once, since a gateway and its successor have the same one.
fn names(members: &[&Member]) -> String {
    let mut names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
