//! The state between two batches: all that is needed to write, or check, the next one.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Damage, FORMAT, Hash, VerifierKey, fleet::Roster, line::Head, tree::Tree};

#[derive(Clone, Debug)]
pub(crate) struct Chain {
    pub key: VerifierKey,
    pub tree: Tree,
    /// The hash of the last line.
    pub prev: Hash,
    /// How many entries are neither calls nor intents.
    pub admin: u64,
    pub tenants: BTreeMap<String, u64>,
    /// Whether stubs since the last opener may have hidden some of the tenants' entries.
    pub tenants_hidden: bool,
    pub budgets: BTreeMap<BudgetKey, u64>,
    pub holds: Holds,
    /// The fleet's orders that placed open holds, by the same numbers.
    pub hold_orders: BTreeMap<u64, String>,
    pub roster: Option<Box<Roster>>,
    /// The `seq` of the last `erasure` or `pruning` entry.
    pub last_removal: Option<u64>,
}

/// The open holds, by their entries' `seq`: each is for one tenant, or else for the whole ledger.
pub type Holds = BTreeMap<u64, Option<String>>;

/// What a `hold` entry does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub(crate) enum HoldChange {
    Placed {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        order: Option<String>,
    },
    Released {
        hold: u64,
    },
}

/// One tenant's budget for one tool on one UTC day.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BudgetKey {
    pub day: Date,
    pub tenant: Option<String>,
    pub tool: String,
}

/// The `data` of a segment's first entry.
#[derive(Serialize, Deserialize)]
pub(crate) struct Opener {
    pub format: u64,
    key: VerifierKey,
    frontier: Vec<String>,
    tenants: Vec<(String, u64)>,
    budgets: Vec<(Date, Option<String>, String, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    holds: Vec<(u64, Option<String>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_removal: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hold_orders: Vec<(u64, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    roster: Option<Box<Roster>>,
}

impl Chain {
    pub fn empty(key: VerifierKey) -> Self {
        let (tenants, budgets, holds) = Default::default();
        Self {
            key,
            tree: Tree::default(),
            prev: Hash::ZERO,
            admin: 0,
            tenants,
            tenants_hidden: false,
            budgets,
            holds,
            hold_orders: BTreeMap::new(),
            roster: None,
            last_removal: None,
        }
    }

    /// The state that an opener claims was there before it.
    pub fn claimed_by(opener: Opener, head: &Head<'_>) -> Option<Self> {
        let budgets = opener.budgets.into_iter();
        Some(Self {
            key: opener.key,
            tree: Tree::resume(head.seq, &opener.frontier)?,
            prev: head.prev,
            admin: head.admin_seq?,
            tenants: opener.tenants.into_iter().collect(),
            tenants_hidden: false,
            budgets: budgets
                .map(|(day, tenant, tool, n)| (BudgetKey { day, tenant, tool }, n))
                .collect(),
            holds: opener.holds.into_iter().collect(),
            hold_orders: opener.hold_orders.into_iter().collect(),
            roster: opener.roster,
            last_removal: opener.last_removal,
        })
    }

    pub fn opener(&self) -> Opener {
        let budgets = self.budgets.clone().into_iter();
        Opener {
            format: FORMAT,
            key: self.key.clone(),
            frontier: self.tree.frontier(),
            tenants: self.tenants.clone().into_iter().collect(),
            budgets: budgets.map(|(key, spent)| (key.day, key.tenant, key.tool, spent)).collect(),
            holds: self.holds.clone().into_iter().collect(),
            last_removal: self.last_removal,
            hold_orders: self.hold_orders.clone().into_iter().collect(),
            roster: self.roster.clone(),
        }
    }

    pub fn change_hold(&mut self, seq: u64, tenant: Option<&str>, change: &HoldChange) {
        match change {
            HoldChange::Placed { order } => {
                self.holds.insert(seq, tenant.map(String::from));
                self.hold_orders.extend(order.clone().map(|order| (seq, order)));
            }
            HoldChange::Released { hold } => {
                self.holds.remove(hold);
                self.hold_orders.remove(hold);
            }
        }
    }

    /// Checks that the next segment starts from this state.
    pub fn leads_to(&self, next: &Self) -> Result<(), Damage> {
        let tenants_follow = if self.tenants_hidden {
            self.tenants.iter().all(|(tenant, count)| next.tenants.get(tenant) >= Some(count))
        } else {
            self.tenants == next.tenants
        };
        if self.tree.size() != next.tree.size() {
            Err(Damage::between_segments(self.tree.size(), next.tree.size()))
        } else if self.tree != next.tree || self.prev != next.prev || !tenants_follow {
            Err(Damage::DoesNotContinue)
        } else if self.admin != next.admin {
            Err(Damage::AdministrationMissing)
        } else if self.key != next.key {
            Err(Damage::KeyChanged)
        } else {
            Ok(())
        }
    }
}
