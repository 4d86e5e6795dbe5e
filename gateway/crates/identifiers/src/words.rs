//! A list of words, which is written as one text and searched without reading all of it.

use std::sync::OnceLock;

pub(crate) struct Words {
    text: &'static str,
    sorted: OnceLock<Vec<&'static str>>,
}

impl Words {
    pub const fn new(text: &'static str) -> Self {
        Self { text, sorted: OnceLock::new() }
    }

    pub fn has(&self, word: &str) -> bool {
        self.starting_like(word).any(|it| it == word)
    }

    /// Whether `word` starts with one of them.
    pub fn has_stem_of(&self, word: &str) -> bool {
        self.starting_like(word).any(|stem| word.starts_with(stem))
    }

    fn starting_like(&self, word: &str) -> impl Iterator<Item = &'static str> {
        let sorted = self.sorted.get_or_init(|| {
            let mut words = Vec::from_iter(self.text.split_ascii_whitespace());
            words.sort_unstable();
            words
        });
        let first = word.bytes().next();
        let start = sorted.partition_point(|it| it.bytes().next() < first);
        sorted.iter().skip(start).copied().take_while(move |it| it.bytes().next() == first)
    }
}
