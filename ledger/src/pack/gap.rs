//! The entries that a pack does not show, as the roots of the fewest complete subtrees.

use super::{Flaw, line::Own};
use crate::{
    Hash,
    tree::{Node, Tree, decode_node, encode_node, leaf_node, parent},
};

#[derive(Default)]
pub(super) struct Gap {
    /// Each subtree's height and root, in order.
    subtrees: Vec<(u32, Node)>,
}

impl Gap {
    pub fn push(&mut self, seq: u64, leaf: &Hash) {
        let (mut height, mut node) = (0, leaf_node(leaf));
        while let Some((_, left)) =
            self.subtrees.pop_if(|(left, _)| *left == height && (seq >> height) & 1 == 1)
        {
            (height, node) = (height + 1, parent(&left, &node));
        }
        self.subtrees.push((height, node));
    }

    pub fn take(&mut self) -> Option<Own> {
        let hidden = self.subtrees.iter().map(|(height, _)| 1 << height).sum();
        let roots = self.subtrees.drain(..).map(|(_, root)| encode_node(&root)).collect();
        (hidden > 0).then_some(Own::Hidden { entries: hidden, roots })
    }
}

pub(super) fn fill(tree: &mut Tree, entries: u64, roots: &[String]) -> Result<(), Flaw> {
    let end = tree.size().checked_add(entries).filter(|&end| entries > 0 && end < 1 << 63);
    let end = end.ok_or(Flaw::Unreadable)?;
    for root in roots {
        let fits = (end - tree.size()).checked_ilog2().ok_or(Flaw::Unreadable)?;
        let height = fits.min(tree.size().trailing_zeros());
        tree.push_subtree(height, decode_node(root).ok_or(Flaw::Unreadable)?);
    }
    if tree.size() == end { Ok(()) } else { Err(Flaw::Unreadable) }
}
