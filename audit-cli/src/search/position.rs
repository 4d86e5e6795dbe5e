//! How far a reader has come through a ledger.

use exeat_ledger::{Batch, Reader};

pub struct Position {
    /// Nothing until a batch has been read.
    pub first_seq: Option<u64>,
    pub next_seq: u64,
    pub done_bytes: u64,
    /// From where reading began to the end, as it then was.
    pub total_bytes: u64,
    segments: Vec<(u64, u64)>,
}

impl Position {
    pub fn new(reader: &Reader) -> Self {
        let segments = reader.extent();
        let total_bytes = segments.iter().map(|(_, bytes)| bytes).sum();
        Self { first_seq: None, next_seq: 0, done_bytes: 0, total_bytes, segments }
    }

    pub fn pass(&mut self, batch: &Batch) {
        if let (None, Some(record)) = (self.first_seq, batch.records().next()) {
            let skipped = self.segments.iter().filter(|&&(first, _)| first < record.seq);
            self.total_bytes -= skipped.map(|(_, bytes)| bytes).sum::<u64>();
            self.first_seq = Some(record.seq);
        }
        self.next_seq = batch.records().next_back().map_or(self.next_seq, |last| last.seq + 1);
        self.done_bytes += batch.stored_bytes();
    }
}
