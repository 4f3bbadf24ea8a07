//! The memory of one scrape, push or file, from its first byte until its requests are queued.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{error, fmt};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::books::{Denial, EXPANSION, Waiter, Work};
use super::{IN_FLIGHT, Memory, mebibytes};
use crate::lock;

/// Below the ten seconds after which most clients give up.
const PATIENCE: Duration = Duration::from_secs(5);
/// How much profiles usually compress.
const USUAL_RATIO: usize = 4;
const MAX_DEFLATE_RATIO: usize = 1032;

/// Memory for work in flight. It is given back on drop, so it must outlive what it covers.
pub struct Reservation {
    memory: Arc<Memory>,
    number: u64,
    /// Locked before the books.
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    body: u64,
    work: Work,
}

/// Why there is no memory for a profile. Its text names `service.memory_limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    limit: u64,
    /// The largest profile that fits, if this one never can.
    largest: Option<u64>,
}

impl Shortage {
    /// Whether trying again is pointless until the limit is raised.
    pub fn is_permanent(self) -> bool {
        self.largest.is_some()
    }

    /// The `reason` under which it is counted.
    pub fn reason(self) -> &'static str {
        if self.is_permanent() { "too_large" } else { "memory_limit" }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = mebibytes(self.limit);
        match self.largest.map(mebibytes) {
            Some(largest) => write!(
                f,
                "the profile can never fit: a `service.memory_limit` of {limit} allows {largest} once decompressed"
            ),
            None => write!(f, "there is no room for the profile now within the `service.memory_limit` of {limit}"),
        }
    }
}

impl error::Error for Shortage {}

impl Memory {
    /// An empty reservation.
    pub fn reserve(self: &Arc<Self>) -> Reservation {
        let number = self.reservations.fetch_add(1, Ordering::Relaxed);
        Reservation { memory: Arc::clone(self), number, held: Mutex::default() }
    }

    /// The inflated size of the largest profile that could ever fit.
    pub(super) fn largest_profile(&self) -> usize {
        usize::try_from(lock(&self.books).largest() / EXPANSION).unwrap_or(usize::MAX)
    }

    /// What to reserve after `size` proved too little for a profile. It passes the largest only from there,
    /// so that a profile is not refused for a guess.
    #[doc(hidden)]
    pub fn next_guess(&self, size: usize) -> usize {
        let (doubled, largest) = (size.max(1024).saturating_mul(2), self.largest_profile());
        if size < largest { doubled.min(largest) } else { doubled }
    }

    /// The inflated size to reserve for at first, up to `limit`. It may be wrong, so it must also cap the inflating.
    #[doc(hidden)]
    pub fn first_guess(&self, bytes: &[u8], limit: usize) -> usize {
        if lock(&self.books).limit.is_none() {
            return limit.min(self.largest_profile());
        }
        let guess = || bytes.len().saturating_mul(USUAL_RATIO).min(self.largest_profile()).max(bytes.len());
        expected_size(bytes).filter(|size| *size <= limit).unwrap_or_else(guess).min(limit)
    }

    fn refuse(&self, denial: Denial) -> Shortage {
        let limit = lock(&self.books).limit.unwrap_or(0);
        if denial == Denial::Never {
            // No episode: one oversized source would keep it open for ever, and hide a real one.
            self.count_shed(IN_FLIGHT, 1);
            return Shortage { limit, largest: Some(self.largest_profile() as u64) };
        }
        self.shed(IN_FLIGHT, 1);
        Shortage { limit, largest: None }
    }
}

/// The size that these bytes claim to inflate to.
fn expected_size(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [0x1f, 0x8b, .., a, b, c, d] => Some(u32::from_le_bytes([*a, *b, *c, *d]) as usize)
            .filter(|size| size / MAX_DEFLATE_RATIO <= bytes.len() && *size >= bytes.len() / 2),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x04, 0x22, 0x4d, 0x18, ..] => None,
        _ => Some(bytes.len()),
    }
}

impl Reservation {
    /// Covers a body that has grown to `length` as it arrives. It never waits.
    pub fn hold_body(&self, length: usize) -> Result<(), Shortage> {
        let granted = {
            let mut held = lock(&self.held);
            lock(&self.memory.books).grant_body(&mut held.body, length as u64)
        };
        granted.map_err(|denial| self.memory.refuse(denial))
    }

    /// Covers the way to the queues of profiles that inflate to `size` in all, if there is room right now.
    /// A `false` is not counted as shedding.
    #[doc(hidden)]
    pub fn try_cover(&self, size: usize) -> bool {
        self.grant(size).is_ok()
    }

    /// Like [`Reservation::try_cover`], for work that is refused otherwise.
    #[doc(hidden)]
    pub fn cover_now(&self, size: usize) -> Result<(), Shortage> {
        self.grant(size).map_err(|denial| self.memory.refuse(denial))
    }

    /// Covers the way to the queues of profiles that inflate to `size` in all. It waits a few seconds for other work to
    /// end, unless it covers something already, since two that did could wait for each other.
    pub async fn cover(&self, size: usize) -> Result<(), Shortage> {
        let mut verdict = self.grant(size);
        if verdict == Err(Denial::Wait) && lock(&self.held).work.bytes == 0 {
            let (place, deadline) = (Place::take(self, size), Instant::now() + PATIENCE);
            loop {
                verdict = self.grant(size);
                if verdict != Err(Denial::Wait) || timeout_at(deadline, place.wake.notified()).await.is_err() {
                    break;
                }
            }
        }
        verdict.map_err(|denial| self.memory.refuse(denial))
    }

    fn grant(&self, size: usize) -> Result<(), Denial> {
        let (mut held, bytes) = (lock(&self.held), cost(size));
        if bytes <= held.work.bytes {
            return Ok(());
        }
        lock(&self.memory.books).grant(self.number, &mut held.work, bytes)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let held = lock(&self.held);
        let mut books = lock(&self.memory.books);
        books.bodies -= held.body;
        books.release(held.work);
        books.wake();
    }
}

/// A place in the line, which a cancelled wait gives up too.
struct Place<'a> {
    reservation: &'a Reservation,
    wake: Arc<Notify>,
}

impl<'a> Place<'a> {
    fn take(reservation: &'a Reservation, size: usize) -> Self {
        let wake = Arc::new(Notify::new());
        let waiter = Waiter { number: reservation.number, bytes: cost(size), wake: Arc::clone(&wake) };
        lock(&reservation.memory.books).line.push_back(waiter);
        Self { reservation, wake }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut books = lock(&self.reservation.memory.books);
        if let Some(position) = books.line.iter().position(|waiter| waiter.number == self.reservation.number) {
            books.line.remove(position);
        }
        books.wake();
    }
}

fn cost(size: usize) -> u64 {
    (size as u64).saturating_mul(EXPANSION)
}
