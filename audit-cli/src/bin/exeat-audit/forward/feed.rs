//! One ledger's entries as events, a request's worth at a time.

use std::collections::VecDeque;

use exeat_audit::{Failure, Result};
use exeat_ledger::{Checkpoint, Error, Follower, Place, Skipped, Successors};
use jiff::Timestamp;

use super::{
    event::{Event, Provenance, Shape},
    lineage::Source,
};
use crate::output::tell;

/// With their envelopes, these stay below the 1 MB that many receivers take.
const PARCEL_BYTES: usize = 512 << 10;

pub struct Feed {
    pub source: Source,
    pub follower: Follower,
    /// The end of the last whole batch that was taken.
    taken: Option<Checkpoint>,
    /// Whether the last parcel held all that was sealed.
    pub at_end: bool,
    /// Whether it has read a `roster` entry, after which gateways may have other names.
    pub saw_roster: bool,
    /// The last event of each batch has that batch's checkpoint.
    queue: VecDeque<(Event, Option<Checkpoint>)>,
    queued_bytes: usize,
    /// When the current segment was opened.
    opened: Option<Timestamp>,
    /// A fault waits until the entries before it have been taken.
    fault: Option<Failure>,
}

impl Feed {
    pub fn open(source: Source, beside: Successors, place: Option<&Place>) -> Result<Self> {
        let follower = if source.is_damaged {
            Follower::salvage(&source.dir, &source.origin, beside, place)
        } else {
            Follower::open(&source.dir, beside, place)
        };
        let follower = follower.map_err(|error| match error {
            Error::Behind { .. } | Error::Forked { .. } => {
                Failure::Diverged { ledger: source.dir.to_path_buf(), source: error }
            }
            other => other.into(),
        })?;
        Ok(Self {
            source,
            opened: follower.segment_opened(),
            follower,
            taken: place.map(|it| it.checkpoint.clone()),
            at_end: false,
            saw_roster: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            fault: None,
        })
    }

    /// Gives the next events, which are verified and on disk. There are none at the end.
    pub fn parcel(&mut self, shape: Shape) -> Result<Vec<Event>> {
        if self.queue.is_empty() {
            self.follower.passed_on();
        }
        let (waiting, mut has_more) = (self.queue.len(), true);
        while has_more && self.queued_bytes < PARCEL_BYTES && self.fault.is_none() {
            match self.read_batch(shape) {
                Ok(found) => has_more = found,
                Err(fault) => self.fault = Some(fault),
            }
        }
        for Skipped { first, last, fault } in self.follower.take_skipped() {
            let origin = &self.source.origin;
            let entries = match last - first {
                0 => format!("entry {first}"),
                _ => format!("entries {first} to {last}"),
            };
            tell("warning", &format!("{entries} of {origin} cannot be sent: {fault}"));
        }
        if self.queue.len() > waiting {
            self.follower.sync()?;
        } else if waiting == 0 {
            self.fault.take().map_or(Ok(()), Err)?;
        }

        let (mut parcel, mut bytes) = (Vec::new(), 0);
        while let Some((event, checkpoint)) =
            self.queue.pop_front_if(|(it, _)| bytes == 0 || bytes + it.line.len() <= PARCEL_BYTES)
        {
            bytes += event.line.len();
            parcel.push(event);
            self.taken = checkpoint.or(self.taken.take());
        }
        self.queued_bytes -= bytes;
        self.at_end = !has_more && self.queue.is_empty();
        Ok(parcel)
    }

    pub fn place(&self) -> Option<Place> {
        self.taken.clone().map(|checkpoint| self.follower.place(checkpoint))
    }

    fn read_batch(&mut self, shape: Shape) -> Result<bool> {
        let Some((records, checkpoint)) = self.follower.next_batch()? else { return Ok(false) };
        let Source { origin, gateway, .. } = &self.source;
        let note = checkpoint.to_string();
        let from = Provenance { origin, gateway: gateway.as_deref(), checkpoint: &note };
        for record in records {
            let event = shape.event(record, &from, &mut self.opened)?;
            self.saw_roster |= event.is_roster;
            self.queued_bytes += event.line.len();
            let ends = (event.seq + 1 == checkpoint.size()).then(|| checkpoint.clone());
            self.queue.push_back((event, ends));
        }
        Ok(true)
    }
}
