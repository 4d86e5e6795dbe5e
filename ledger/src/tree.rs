//! The RFC 6962 tree over the entries' hashes, kept as its frontier.

use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::Hash;

pub(crate) type Node = [u8; 32];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tree {
    size: u64,
    /// The roots of the complete subtrees, largest first: one for each set bit of `size`.
    frontier: Vec<Node>,
}

impl Tree {
    pub fn resume(size: u64, frontier: &[String]) -> Option<Self> {
        let frontier = frontier.iter().map(decode_node).collect::<Option<Vec<_>>>()?;
        let fits = frontier.len() == size.count_ones() as usize && i64::try_from(size).is_ok();
        fits.then_some(Self { size, frontier })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn frontier(&self) -> Vec<String> {
        self.frontier.iter().map(|node| BASE64_STANDARD.encode(node)).collect()
    }

    pub fn push(&mut self, leaf: &Hash) {
        let mut node = Sha256::new_with_prefix([0]).chain_update(leaf.as_bytes()).finalize().into();
        for _ in 0..self.size.trailing_ones() {
            if let Some(left) = self.frontier.pop() {
                node = parent(&left, &node);
            }
        }
        self.frontier.push(node);
        self.size += 1;
    }

    pub fn root(&self) -> Node {
        let nodes = self.frontier.iter().rev().copied();
        nodes
            .reduce(|right, left| parent(&left, &right))
            .unwrap_or_else(|| Sha256::digest([]).into())
    }
}

pub(crate) fn decode_node(base64: impl AsRef<[u8]>) -> Option<Node> {
    BASE64_STANDARD.decode(base64).ok()?.try_into().ok()
}

fn parent(left: &Node, right: &Node) -> Node {
    Sha256::new_with_prefix([1]).chain_update(left).chain_update(right).finalize().into()
}
