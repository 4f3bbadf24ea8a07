//! The bytes that requests in progress hold. Every byte that a push receiver keeps is charged here.
//!
//! A request is charged for what has arrived, never for what it announces. When the budget is spent, the
//! one to go is the request still arriving that has held the most for the longest, which need not be the
//! one that asks. So a slow or huge sender cannot keep the others out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use profpipe_pipeline::lock;
use profpipe_transport::CancellationToken;
use tokio::time::Instant;

use super::{Cause, Rejection};

#[derive(Default)]
pub(super) struct Budget(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    used: usize,
    holders: HashMap<u64, Holder>,
    next_id: u64,
}

struct Holder {
    bytes: usize,
    since: Instant,
    /// Only then can it be made to let go.
    is_arriving: bool,
    evicted: CancellationToken,
}

/// One request's share, which is given back when this is dropped.
pub(super) struct Reservation {
    budget: Arc<Budget>,
    capacity: usize,
    id: u64,
    evicted: CancellationToken,
}

impl Budget {
    /// An empty share. The capacity comes with it, since the budget outlives a reload that changes it.
    pub(super) fn reserve(self: &Arc<Self>, capacity: usize) -> Reservation {
        let (mut ledger, evicted) = (self.ledger(), CancellationToken::new());
        let id = ledger.next_id;
        ledger.next_id += 1;
        ledger
            .holders
            .insert(id, Holder { bytes: 0, since: Instant::now(), is_arriving: true, evicted: evicted.clone() });
        Reservation { budget: Arc::clone(self), capacity, id, evicted }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.0)
    }
}

impl Ledger {
    fn release(&mut self, id: u64) {
        if let Some(holder) = self.holders.remove(&id) {
            self.used -= holder.bytes;
            holder.evicted.cancel();
        }
    }

    /// Who must let go next. Nobody else is disturbed for an `asker` that would not fit even then.
    fn victim(&self, asker: u64, capacity: usize) -> u64 {
        let staying = self.holders.iter().filter(|(id, holder)| **id == asker || !holder.is_arriving);
        if staying.map(|(_, holder)| holder.bytes).sum::<usize>() > capacity {
            return asker;
        }
        let now = Instant::now();
        let arriving = self.holders.iter().filter(|(_, holder)| holder.is_arriving && holder.bytes > 0);
        let cost = |holder: &Holder| holder.bytes as u128 * ((now - holder.since).as_millis() + 1);
        arriving.max_by_key(|(_, holder)| cost(holder)).map_or(asker, |(id, _)| *id)
    }
}

impl Reservation {
    /// Charges more bytes. After a failure the share is gone, and what it covered must be dropped.
    pub(super) fn grow(&self, bytes: usize) -> Result<(), Rejection> {
        let mut ledger = self.budget.ledger();
        ledger.holders.get_mut(&self.id).ok_or_else(overloaded)?.bytes += bytes;
        ledger.used += bytes;
        while ledger.used > self.capacity {
            // Alone it may pass, or a request within its own limits could be told to retry for ever.
            if ledger.holders.get(&self.id).is_some_and(|own| own.bytes == ledger.used) {
                break;
            }
            let victim = ledger.victim(self.id, self.capacity);
            ledger.release(victim);
            if victim == self.id {
                return Err(overloaded());
            }
        }
        Ok(())
    }

    /// Completes when another request has taken this one's share.
    pub(super) async fn evicted(&self) -> Rejection {
        self.evicted.cancelled().await;
        overloaded()
    }

    /// Notes that the body is whole, after which the share cannot be taken.
    pub(super) fn has_arrived(&self) -> Result<(), Rejection> {
        self.budget.ledger().holders.get_mut(&self.id).ok_or_else(overloaded)?.is_arriving = false;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.ledger().release(self.id);
    }
}

fn overloaded() -> Rejection {
    Rejection::new(Cause::Overloaded, "the requests in progress hold all of limits.max_bytes_in_flight; try again")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_request_gives_way_to_a_larger_new_one() {
        let budget = Arc::new(Budget::default());
        let stalled = budget.reserve(100);
        stalled.grow(40).unwrap();
        tokio::time::advance(Duration::from_secs(1)).await;
        let quick = budget.reserve(100);
        quick.grow(70).unwrap();
        assert_eq!(stalled.evicted().await.reason, "overloaded");
        assert!(stalled.grow(1).is_err() && stalled.has_arrived().is_err());
        assert_eq!(budget.ledger().used, 70);
        drop((stalled, quick));
        assert_eq!(budget.ledger().used, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_huge_request_is_refused_before_a_small_one() {
        let budget = Arc::new(Budget::default());
        let (small, huge) = (budget.reserve(100), budget.reserve(100));
        small.grow(10).unwrap();
        assert!(huge.grow(95).is_err());
        small.grow(10).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_cannot_fit_disturbs_nobody() {
        let budget = Arc::new(Budget::default());
        let (arriving, inflating) = (budget.reserve(100), budget.reserve(100));
        arriving.grow(10).unwrap();
        inflating.has_arrived().unwrap();
        assert!(inflating.grow(101).is_err());
        arriving.grow(10).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_whole_request_keeps_its_share_and_may_pass_the_cap_only_alone() {
        let budget = Arc::new(Budget::default());
        let [first, second, third] = [(); 3].map(|()| budget.reserve(100));
        for (request, bytes) in [(&first, 80), (&second, 10)] {
            request.grow(bytes).unwrap();
            request.has_arrived().unwrap();
        }
        assert!(third.grow(11).is_err());
        assert!(second.grow(11).is_err());
        first.grow(80).unwrap();
    }
}
