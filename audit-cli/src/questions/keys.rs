//! `keys`: an access review of the agents' keys that still work.

use std::collections::BTreeSet;

use clap::Args;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Answer, Groups, Scan, people, rules::Rules};
use crate::{Period, Result, Row, Scope, Sentence, State, Topic, words};

pub const UNUSED_DAYS: u16 = 90;
/// This stands in the place of a key's id for a token of the operator's issuer.
const SIGNED_IN: &str = "oidc";
/// This stands in the place of the agent of an approver's key, whose uses are its decisions.
const APPROVER: &str = "(approver)";

#[derive(Args)]
pub struct Review {
    /// Only keys that reach this tenant
    #[arg(long, value_name = "NAME")]
    pub tenant: Vec<String>,
    /// Only this agent's keys
    #[arg(long, value_name = "NAME")]
    pub agent: Vec<String>,
    /// Only keys that can act for this person
    #[arg(long, value_name = "NAME")]
    pub user: Vec<String>,
    /// Call a key unused after this many days
    #[arg(long, value_name = "N", default_value_t = UNUSED_DAYS)]
    pub unused_days: u16,
}

#[derive(Default)]
pub struct Keys {
    /// Those with a concern come first.
    pub live: Vec<Key>,
    /// Keys that were used, and that these ledgers show neither being minted nor being revoked.
    pub unknown: Vec<Key>,
    pub revoked: u64,
    pub expired: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct Key {
    pub key_id: String,
    /// `live`, or `unknown` if its minting is not on record.
    pub state: &'static str,
    pub tenant: Option<String>,
    pub agent: Option<String>,
    pub user: Option<String>,
    pub role: Option<String>,
    /// Whether its holder may name any of the tenant's `users`, or any of the `tenants` too.
    pub acts_for: Option<String>,
    pub catalogue: Option<String>,
    /// The tools of its catalogue in the policy that was last loaded, if that can be read.
    pub tools: Option<Vec<String>>,
    pub tools_used: BTreeSet<String>,
    pub minted: Option<Timestamp>,
    pub minted_by: Option<String>,
    pub reason: Option<String>,
    pub expires: Option<Timestamp>,
    pub calls: u64,
    pub last_use: Option<Timestamp>,
    pub concerns: Vec<Concern>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Concern {
    NeverUsed,
    Unused,
    /// No use is on record, but part of the record is gone.
    PerhapsUnused,
    NeverExpires,
    EveryTenant,
    Unfiltered,
}

/// Follows every key from its minting on. It must be shown every row.
#[derive(Clone, Default)]
pub struct Register {
    keys: Groups<Key>,
    /// In a fleet, a revocation can be read before the minting.
    revoked: people::Fingerprints,
    policy: Option<String>,
    latest: Option<Timestamp>,
    /// The latest time that a pruned entry can have.
    pruned_until: Option<Timestamp>,
    /// The time of the last decision that no longer says whose key made it.
    decider_erased: Option<Timestamp>,
    signed_in: u64,
}

pub fn ask(scope: &Scope, review: &Review) -> Result<Answer<Keys>> {
    let (mut scan, mut register) = (Scan::of_all(scope, None)?, Register::default());
    scan.read(|row| {
        register.see(row);
        Ok(())
    })?;
    let earlier = people::unread_predecessors(scope, &Period::default())?;
    let Answer { found, sentences } = answer(register, review, scan.is_partial(), earlier);
    Ok(scan.conclude(found, sentences))
}

/// `earlier` names the earlier ledgers that were not read.
pub(super) fn answer(
    register: Register,
    review: &Review,
    is_partial: bool,
    earlier: Vec<Sentence>,
) -> Answer<Keys> {
    let (signed_in, latest) = (register.signed_in, register.latest);
    let found = register.finish(review, None, is_partial);

    let mut sentences = vec![(Topic::Answer, found.verdict(review))];
    let unreadable = found.live.iter().filter(|key| key.tools.is_none()).count();
    for (keys, why) in [
        (found.with(Concern::PerhapsUnused), "no recent use is on record, but entries are missing"),
        (found.unknown.len(), "used, but not minted in these ledgers, and perhaps still live"),
        (unreadable, "the tools are not known, since no policy on record has the catalogue"),
    ] {
        let keys = (keys > 0).then(|| words::count(keys as u64, "key", "keys"));
        sentences.extend(keys.map(|keys| (Topic::CannotSay, format!("{keys}: {why}"))));
    }
    sentences.extend(earlier);
    let mut notes =
        vec![format!("in all, {} revoked and {} expired", found.revoked, found.expired)];
    notes.extend(latest.map(|time| {
        format!("a use is a call, and days are counted to the last entry, at {}", words::time(time))
    }));
    if signed_in > 0 {
        let calls = words::calls(signed_in);
        notes.push(format!("{calls} came with a sign-in and no key; review those at the issuer"));
    }
    sentences.extend(notes.into_iter().map(|note| (Topic::Note, note)));
    Answer { found, sentences }
}

impl Register {
    pub fn see(&mut self, row: &Row) {
        self.latest = self.latest.max(row.time);
        if row.state == State::Pruned {
            let until = row.times().map_or(Timestamp::MAX, |(_, last)| last);
            self.pruned_until = self.pruned_until.max(Some(until));
        } else if row.is("policy_loaded") {
            self.policy = row.name("policy_text");
        } else if row.is("approval") {
            let id = row.text_in("approver", "key_id");
            if let Some(key) = id.and_then(|id| self.keys.get_mut(&[Some(id)])) {
                key.last_use = key.last_use.max(row.time);
            } else if row.text_in("approver", "name").is_none() {
                self.decider_erased = self.decider_erased.max(row.time);
            }
        }
        let Some(id) = row.text("key_id") else { return };
        if id == SIGNED_IN {
            self.signed_in += u64::from(row.is("call"));
        } else if row.is("key_revoked") {
            self.revoked.insert(people::fingerprint(id));
            self.keys.remove(&[Some(id)]);
        } else if !self.revoked.contains(&people::fingerprint(id)) {
            match row.text("kind") {
                Some("key_minted") => self.key(id).mint(row),
                Some("call" | "intent") => self.key(id).used(row),
                _ => {}
            }
        }
    }

    fn key(&mut self, id: &str) -> &mut Key {
        let key = self.keys.of(&[Some(id)]);
        if key.state.is_empty() {
            (key.key_id, key.state) = (id.into(), "unknown");
        }
        key
    }

    /// Judges the keys as of `end`, or now. `is_partial` says that part of the record was not read.
    pub fn finish(self, review: &Review, end: Option<Timestamp>, is_partial: bool) -> Keys {
        let now = end.unwrap_or(Timestamp::MAX).min(Timestamp::now());
        let rules = self.policy.as_deref().and_then(Rules::parse);
        let idle = SignedDuration::from_hours(24 * i64::from(review.unused_days));
        let lately = self.latest.unwrap_or(now).checked_sub(idle).unwrap_or(Timestamp::MIN);
        let mut found = Keys { revoked: self.revoked.len() as u64, ..Keys::default() };
        for (_, mut key) in self.keys.into_sorted() {
            let has_expired = key.expires.is_some_and(|time| time <= now);
            found.expired += u64::from(has_expired);
            if has_expired || !review.covers(&key) {
                continue;
            } else if key.minted.is_none() {
                found.unknown.push(key);
                continue;
            }
            let reach = rules.as_ref().zip(key.catalogue.as_deref());
            key.tools = reach.and_then(|(rules, catalogue)| rules.tools_of(catalogue));
            let is_approvers = key.agent.as_deref() == Some(APPROVER);
            key.tools = key.tools.or(is_approvers.then(Vec::new));
            let unsure_until = self.pruned_until.max(self.decider_erased.filter(|_| is_approvers));
            let is_raw = reach.is_some_and(|(rules, catalogue)| rules.reaches_raw_data(catalogue));
            let is_whole_since = |time| !is_partial && unsure_until < time;
            let disuse = match key.last_use {
                Some(time) if time >= lately => None,
                None if is_whole_since(key.minted) => Some(Concern::NeverUsed),
                _ if key.minted < Some(lately) && is_whole_since(Some(lately)) => {
                    Some(Concern::Unused)
                }
                _ => Some(Concern::PerhapsUnused),
            };
            key.concerns.extend(disuse);
            key.concerns.extend(key.expires.is_none().then_some(Concern::NeverExpires));
            key.concerns.extend(key.has_every_tenant().then_some(Concern::EveryTenant));
            key.concerns.extend(is_raw.then_some(Concern::Unfiltered));
            found.live.push(key);
        }
        found.live.sort_by_key(|key| (key.concerns.is_empty(), key.last_use, key.minted));
        found
    }
}

impl Keys {
    pub fn verdict(&self, review: &Review) -> String {
        format!(
            "{}: {} never used, {} unused for {} days, {} with no expiry",
            words::count(self.live.len() as u64, "live key", "live keys"),
            self.with(Concern::NeverUsed),
            self.with(Concern::Unused),
            review.unused_days,
            self.with(Concern::NeverExpires),
        )
    }

    fn with(&self, concern: Concern) -> usize {
        self.live.iter().filter(|key| key.concerns.contains(&concern)).count()
    }
}

impl Concern {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NeverUsed => "never used",
            Self::Unused => "unused",
            Self::PerhapsUnused => "perhaps unused",
            Self::NeverExpires => "never expires",
            Self::EveryTenant => "reaches every tenant",
            Self::Unfiltered => "reaches unfiltered data",
        }
    }
}

impl From<Concern> for &str {
    fn from(concern: Concern) -> Self {
        concern.as_str()
    }
}

impl Key {
    fn mint(&mut self, row: &Row) {
        self.state = "live";
        [self.tenant, self.agent, self.user, self.role] =
            row.names(["tenant", "agent", "user", "role"]);
        if row.data("approver").is_some() {
            self.agent = Some(APPROVER.into());
        }
        let data = |key| row.text_in("data", key).map(String::from);
        (self.catalogue, self.acts_for) = (data("catalogue"), data("acts_for"));
        self.expires = data("expires").and_then(|time| time.parse().ok());
        (self.minted, self.minted_by, self.reason) = (row.time, row.operator(), row.name("note"));
    }

    fn used(&mut self, row: &Row) {
        if self.minted.is_none() {
            let known = [&mut self.tenant, &mut self.agent, &mut self.user, &mut self.role];
            let names = known.into_iter().zip(row.group(["tenant", "agent", "user", "role"]));
            let changed = names.filter(|(known, name)| known.as_deref() != *name);
            changed.for_each(|(known, name)| *known = name.map(String::from));
        }
        self.calls += u64::from(row.is("call"));
        self.last_use = self.last_use.max(row.time);
        let new_tool = row.text("tool").filter(|tool| !self.tools_used.contains(*tool));
        self.tools_used.extend(new_tool.map(String::from));
    }

    fn has_every_tenant(&self) -> bool {
        self.acts_for.as_deref() == Some("tenants")
    }
}

impl Default for Review {
    fn default() -> Self {
        let (tenant, agent, user) = Default::default();
        Self { tenant, agent, user, unused_days: UNUSED_DAYS }
    }
}

impl Review {
    /// A key whose user was erased may be anyone's.
    fn covers(&self, key: &Key) -> bool {
        let has = |wanted: &[String], own: &Option<String>| {
            wanted.is_empty() || own.as_ref().is_some_and(|own| wanted.contains(own))
        };
        let is_anyones = key.acts_for.is_some() || key.user.as_deref() == Some("(erased)");
        (has(&self.tenant, &key.tenant) || key.has_every_tenant())
            && has(&self.agent, &key.agent)
            && (has(&self.user, &key.user) || is_anyones)
    }
}
