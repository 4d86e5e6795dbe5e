//! Lets a reader check the next batches on another core, while its caller works on this one.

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
const BATCHES_AHEAD: usize = 3;

pub struct ReadAhead {
    /// The thread has the reader while there is one.
    reader: Option<Box<Reader>>,
    thread: Option<(Receiver<Batch>, JoinHandle<Ended>)>,
    /// How much was read since the end was last reached.
    bytes: u64,
}

type Ended = (Box<Reader>, Result<()>);

impl ReadAhead {
    pub fn new(reader: Reader) -> Self {
        Self { reader: Some(reader.into()), thread: None, bytes: 0 }
    }

    /// Does as [`Reader::next_batch`].
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        if let Some(reader) = self.reader.take_if(|_| self.bytes >= LEAST_BYTES) {
            self.thread = Some(spawn(reader));
        }
        if let Some((batches, thread)) = self.thread.take() {
            if let Ok(batch) = batches.recv() {
                self.thread = Some((batches, thread));
                return Ok(Some(batch));
            }
            let (reader, ended) = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            (self.reader, self.bytes) = (Some(reader), 0);
            return ended.map(|()| None);
        }
        let batch = self.reader.as_deref_mut().map_or(Ok(None), take_batch)?;
        self.bytes = batch.as_ref().map_or(0, |batch| self.bytes + batch.stored_bytes());
        Ok(batch)
    }
}

/// The thread ends at the ledger's end, at an error, or when nobody is left to take a batch.
fn spawn(mut reader: Box<Reader>) -> (Receiver<Batch>, JoinHandle<Ended>) {
    let (sender, batches) = sync_channel(BATCHES_AHEAD);
    let thread = thread::spawn(move || {
        let ended = loop {
            match take_batch(&mut reader) {
                Ok(Some(batch)) => {
                    if sender.send(batch).is_err() {
                        break Ok(());
                    }
                }
                ended => break ended.map(drop),
            }
        };
        (reader, ended)
    });
    (batches, thread)
}

fn take_batch(reader: &mut Reader) -> Result<Option<Batch>> {
    let found = reader.next_batch()?.is_some();
    Ok(found.then(|| reader.scanner.batch.take()))
}
