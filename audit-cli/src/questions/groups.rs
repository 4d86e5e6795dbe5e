//! A map whose keys are lists of names. Finding a group copies none of them.

use std::{borrow::Borrow, hash::Hash};

use foldhash::fast::RandomState;
use indexmap::{Equivalent, IndexMap};

pub type Group = Vec<Option<String>>;

#[derive(Clone, Default)]
pub struct Groups<V>(IndexMap<Group, V, RandomState>);

/// This hashes as the [`Group`] of the same names does.
#[derive(Hash)]
struct Names<'a, S>(&'a [Option<S>]);

impl<V: Default> Groups<V> {
    pub fn get_mut<S: Borrow<str> + Hash>(&mut self, names: &[Option<S>]) -> Option<&mut V> {
        self.0.get_mut(&Names(names))
    }

    /// Gives the group's value, which starts as the default.
    pub fn of<S: Borrow<str> + Hash>(&mut self, names: &[Option<S>]) -> &mut V {
        let place = self.0.get_index_of(&Names(names)).unwrap_or_else(|| {
            let group = names.iter().map(|name| name.as_ref().map(|it| it.borrow().into()));
            self.0.insert_full(group.collect(), V::default()).0
        });
        #[expect(clippy::indexing_slicing, reason = "it was found or put there just now")]
        &mut self.0[place]
    }

    pub fn remove(&mut self, names: &[Option<&str>]) {
        self.0.swap_remove(&Names(names));
    }

    /// Lists them in the order of their names.
    pub fn sorted(&self) -> Vec<(&Group, &V)> {
        let mut groups = Vec::from_iter(&self.0);
        groups.sort_unstable_by_key(|(names, _)| *names);
        groups
    }

    pub fn into_sorted(mut self) -> impl Iterator<Item = (Group, V)> {
        self.0.sort_unstable_keys();
        self.0.into_iter()
    }
}

impl<S: Borrow<str>> Equivalent<Group> for Names<'_, S> {
    fn equivalent(&self, group: &Group) -> bool {
        let names = self.0.iter().map(|name| name.as_ref().map(Borrow::borrow));
        names.eq(group.iter().map(Option::as_deref))
    }
}
