//! Reads several ledgers as one: by time, while each keeps its own order.

use std::collections::VecDeque;

use super::Position;
use crate::{failure::Failure, input::Scope, progress::Meter, row::Row};

pub trait Rows {
    /// Some more, perhaps none, or nothing at the end.
    fn next(&mut self) -> Result<Option<Vec<Row>>, Failure>;
    fn position(&self) -> &Position;
}

/// `sources` has one for each of the scope's ledgers, and each is read to its end.
pub fn read_together(
    scope: &Scope,
    sources: &mut [impl Rows],
    mut visit: impl FnMut(&Row) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let labels: Vec<_> = scope.ledgers.iter().map(|dir| scope.label(dir)).collect();
    let (mut queues, mut meter) =
        (vec![Some(VecDeque::new()); sources.len()], Meter::new("reading"));
    loop {
        let mut has_read = false;
        for (queue, source) in queues.iter_mut().zip(sources.iter_mut()) {
            if queue.as_ref().is_some_and(VecDeque::is_empty) {
                (*queue, has_read) = (source.next()?.map(VecDeque::from), true);
            }
        }
        if has_read {
            let positions = sources.iter().map(Rows::position);
            let done = positions.clone().map(|position| position.done_bytes).sum();
            meter.show(done, positions.map(|position| position.total_bytes).sum());
            continue;
        }
        let open = queues.iter_mut().enumerate().filter_map(|(at, it)| Some((at, it.as_mut()?)));
        let earliest = open.min_by_key(|(_, queue)| queue.front().and_then(|row: &Row| row.time));
        let Some((ledger, Some(mut row))) = earliest.map(|(at, it)| (at, it.pop_front())) else {
            return Ok(());
        };
        row.ledger = ledger;
        labels.get(ledger).into_iter().for_each(|label| row.label(label));
        visit(&row)?;
    }
}
