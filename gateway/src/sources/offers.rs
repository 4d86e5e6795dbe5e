//! What one peer offers to each policy that is in use. There are several while a reload is tried,
//! and until the last call under the old policy has ended.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use exeat_ledger::Hash;

use super::link::{Dialer, Offer};
use crate::policy::Tool;

/// What one policy wants of a source.
pub(super) struct Menu {
    pub policy: Hash,
    pub tools: Vec<Arc<Tool>>,
    /// The policy's own, with the pins as they were read for it. An earlier one may do the dialling.
    pub dialer: Arc<Dialer>,
}

#[derive(Default)]
pub(super) struct Offers(Vec<Listed>);

pub(super) struct Listed {
    menu: Weak<Menu>,
    policy: Hash,
    pub since: Instant,
    pub offer: Option<Arc<Offer>>,
    /// From before the same policy was loaded again. It is only shown: no call runs on it.
    earlier: Option<Arc<Offer>>,
}

impl Offers {
    /// From now on, listings are fitted to this menu too.
    pub fn to(&mut self, menu: &Arc<Menu>) -> Option<&mut Listed> {
        let is_its = |listed: &Listed| listed.menu.as_ptr() == Arc::as_ptr(menu);
        if !self.0.iter().any(is_its) {
            let same = self.0.iter().rev().filter(|listed| listed.policy == menu.policy);
            let earlier = same.filter_map(Listed::shown).next();
            self.0.retain(|listed| listed.menu.strong_count() > 0);
            self.0.push(Listed {
                menu: Arc::downgrade(menu),
                policy: menu.policy,
                since: Instant::now(),
                offer: None,
                earlier,
            });
        }
        self.0.iter_mut().find(|listed| is_its(listed))
    }

    /// The menus in use, each with what it was last offered.
    pub fn in_use(&self) -> Vec<(Arc<Menu>, Option<Arc<Offer>>)> {
        let with_offer = |listed: &Listed| Some((listed.menu.upgrade()?, listed.offer.clone()));
        self.0.iter().filter_map(with_offer).collect()
    }
}

impl Listed {
    /// It outlives the link, so that a source that is down keeps its tools in the list.
    pub fn shown(&self) -> Option<Arc<Offer>> {
        self.offer.as_ref().or(self.earlier.as_ref()).cloned()
    }
}
