//! Checks the next batches on one core and parses them on another, while the caller works on this one.

use std::{
    panic::resume_unwind,
    sync::mpsc::{Receiver, sync_channel},
    thread::{self, JoinHandle},
};

use super::Reader;
use crate::{Batch, Result};

/// A short ledger, or the little that a live one has gained, is not worth a thread.
const LEAST_BYTES: u64 = 256 << 10;
/// These are few, since one batch can have 64 MiB.
const BATCHES_WAITING: usize = 2;

pub struct ReadAhead<T> {
    /// The threads have the reader while there are any.
    reader: Option<Box<Reader>>,
    running: Option<Running<T>>,
    parse: fn(&Batch) -> T,
    /// How much was read since the end was last reached.
    bytes: u64,
}

struct Running<T> {
    parsed: Receiver<(Batch, T)>,
    parsing: JoinHandle<()>,
    checking: JoinHandle<(Box<Reader>, Result<()>)>,
}

impl<T: Send + 'static> ReadAhead<T> {
    pub fn new(reader: Reader, parse: fn(&Batch) -> T) -> Self {
        Self { reader: Some(reader.into()), running: None, parse, bytes: 0 }
    }

    /// Does as [`Reader::next_batch`], and also gives what `parse` made of the batch.
    pub fn next_batch(&mut self) -> Result<Option<(Batch, T)>> {
        if let Some(reader) = self.reader.take_if(|_| self.bytes >= LEAST_BYTES) {
            self.running = Some(Running::start(reader, self.parse));
        }
        if let Some(next) = self.running.as_ref().and_then(|it| it.parsed.recv().ok()) {
            return Ok(Some(next));
        }
        if let Some(Running { parsing, checking, .. }) = self.running.take() {
            // A panic must not pass for the ledger's end.
            let joined = parsing.join().and_then(|()| checking.join());
            let (reader, ended) = joined.unwrap_or_else(|panic| resume_unwind(panic));
            (self.reader, self.bytes) = (Some(reader), 0);
            return ended.map(|()| None);
        }
        let batch = self.reader.as_deref_mut().map_or(Ok(None), take_batch)?;
        self.bytes = batch.as_ref().map_or(0, |batch| self.bytes + batch.stored_bytes());
        Ok(batch.map(|batch| with_parsed(batch, self.parse)))
    }
}

impl<T: Send + 'static> Running<T> {
    /// The threads end at the ledger's end, at an error, or when nobody is left to take a batch.
    fn start(mut reader: Box<Reader>, parse: fn(&Batch) -> T) -> Self {
        let (to_parse, checked) = sync_channel(BATCHES_WAITING);
        let (to_caller, parsed) = sync_channel(BATCHES_WAITING);
        let checking = thread::spawn(move || {
            let ended = loop {
                match take_batch(&mut reader) {
                    Ok(Some(batch)) => {
                        if to_parse.send(batch).is_err() {
                            break Ok(());
                        }
                    }
                    ended => break ended.map(drop),
                }
            };
            (reader, ended)
        });
        let parsing = thread::spawn(move || {
            checked.into_iter().all(|batch| to_caller.send(with_parsed(batch, parse)).is_ok());
        });
        Self { parsed, parsing, checking }
    }
}

fn take_batch(reader: &mut Reader) -> Result<Option<Batch>> {
    let found = reader.next_batch()?.is_some();
    Ok(found.then(|| reader.scanner.batch.take()))
}

fn with_parsed<T>(batch: Batch, parse: fn(&Batch) -> T) -> (Batch, T) {
    let parsed = parse(&batch);
    (batch, parsed)
}
