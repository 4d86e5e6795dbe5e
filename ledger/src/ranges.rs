//! Sets of sequence numbers, as the `[first, last]` pairs that entries hold.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    pub fn push(&mut self, seq: u64) {
        match self.0.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(seq) => *last = seq,
            _ => self.0.push((seq, seq)),
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many numbers it holds, if none was added twice.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    /// Only the numbers below `end`.
    pub fn below(&self, end: u64) -> Self {
        let ranges = self.0.iter().filter(|(first, last)| first <= last && *first < end);
        Self(ranges.map(|&(first, last)| (first, last.min(end - 1))).collect())
    }

    /// The first of these ascending numbers that `cover` lacks.
    pub fn first_outside(&self, cover: &Self) -> Option<u64> {
        let mut cover = cover.0.clone();
        cover.sort_unstable();
        let mut cover = cover.into_iter().peekable();
        for &(mut seq, last) in &self.0 {
            while seq <= last {
                while cover.next_if(|&(_, end)| end < seq).is_some() {}
                match cover.peek() {
                    Some(&(start, end)) if start <= seq => seq = end + 1,
                    _ => return Some(seq),
                }
            }
        }
        None
    }
}
