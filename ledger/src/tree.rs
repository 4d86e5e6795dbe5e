//! The RFC 6962 tree over the entries' hashes, kept as its frontier.

use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::Hash;

pub type Node = [u8; 32];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tree {
    size: u64,
    /// The roots of the complete subtrees, largest first: one for each set bit of `size`.
    frontier: Vec<Node>,
}

impl Tree {
    pub fn resume(size: u64, frontier: &[String]) -> Option<Self> {
        Self::of(size, frontier.iter().map(decode_node).collect::<Option<_>>()?)
    }

    pub fn of(size: u64, frontier: Vec<Node>) -> Option<Self> {
        let fits = frontier.len() == size.count_ones() as usize && i64::try_from(size).is_ok();
        fits.then_some(Self { size, frontier })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn nodes(&self) -> &[Node] {
        &self.frontier
    }

    pub fn frontier(&self) -> Vec<String> {
        self.frontier.iter().map(encode_node).collect()
    }

    pub fn push(&mut self, leaf: &Hash) {
        self.push_subtree(0, leaf_node(leaf));
    }

    /// Adds 2^`height` leaves by their root. The size must be a multiple of that number.
    pub fn push_subtree(&mut self, height: u32, mut node: Node) {
        for _ in 0..(self.size >> height).trailing_ones() {
            if let Some(left) = self.frontier.pop() {
                node = parent(&left, &node);
            }
        }
        self.frontier.push(node);
        self.size += 1 << height;
    }

    pub fn root(&self) -> Node {
        let nodes = self.frontier.iter().rev().copied();
        nodes
            .reduce(|right, left| parent(&left, &right))
            .unwrap_or_else(|| Sha256::digest([]).into())
    }

    /// Gives the tree of the leaves from `start` on. A node of the frontier must start there.
    pub fn since(&self, start: u64) -> Self {
        let frontier = self.frontier.iter().skip(start.count_ones() as usize).copied().collect();
        Self { size: self.size - start, frontier }
    }

    pub fn first_node(&self) -> Node {
        self.frontier.first().copied().unwrap_or_default()
    }
}

pub fn encode_node(node: &Node) -> String {
    BASE64_STANDARD.encode(node)
}

pub fn decode_node(base64: impl AsRef<[u8]>) -> Option<Node> {
    let mut node = Node::default();
    (BASE64_STANDARD.decode_slice(base64, &mut node).ok()? == node.len()).then_some(node)
}

pub(crate) fn leaf_node(leaf: &Hash) -> Node {
    Sha256::new_with_prefix([0]).chain_update(leaf.as_bytes()).finalize().into()
}

pub(crate) fn parent(left: &Node, right: &Node) -> Node {
    Sha256::new_with_prefix([1]).chain_update(left).chain_update(right).finalize().into()
}
