//! The memory budget of the whole process: `service.memory_limit`.
//!
//! Work in flight takes a [`Reservation`] before it allocates. What lasts has an [`Account`], and keeps
//! within its allowance. The host compares both with the resident size, and what they do not explain
//! leaves less room for all. Without a limit the books are kept all the same, since a reload may set one.

mod allocator;
mod books;
mod cgroup;
mod governor;
mod reservation;
mod system;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::time::Instant;

pub use self::allocator::{trim_arenas, trim_when_thread_ends, tune_allocator};
use self::books::Books;
pub(crate) use self::governor::Governor;
pub use self::reservation::{Reservation, Shortage};
use crate::{Counter, lock};

/// The name of work in flight, where metrics name a [`Part`].
const IN_FLIGHT: &str = "in_flight";

/// The budget. A receiver gets it with [`Sink::memory`](crate::Sink::memory), and any component with
/// [`Context::shared`](crate::Context::shared).
#[derive(Default)]
pub struct Memory {
    books: Mutex<Books>,
    reservations: AtomicU64,
    episode: Mutex<Option<Episode>>,
    shed: OnceLock<Counter>,
}

/// A time of shedding, which has one log line at each end.
struct Episode {
    last: Instant,
    count: u64,
}

/// What holds memory for long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Processors' kept state.
    Baselines,
    /// Exporters' requests.
    Queues,
    /// Symbol tables, DWARF and the names of JIT code.
    Symbols,
    /// What the admin server holds for people to look at: recent profiles, and the queues of taps.
    Recent,
}

impl Part {
    const ALL: [Self; 4] = [Self::Baselines, Self::Queues, Self::Symbols, Self::Recent];

    fn as_str(self) -> &'static str {
        match self {
            Self::Baselines => "baselines",
            Self::Queues => "queues",
            Self::Symbols => "symbols",
            Self::Recent => "recent",
        }
    }
}

impl Memory {
    /// Opens an account, which has a claim on its part's share until it is dropped.
    #[doc(hidden)]
    pub fn account(self: &Arc<Self>, part: Part) -> Account {
        lock(&self.books).parts[part as usize].accounts += 1;
        Account { memory: Arc::clone(self), part, bytes: AtomicU64::new(0) }
    }

    /// The limit, and what the accounts and reservations hold.
    pub(crate) fn standing(&self) -> (Option<u64>, Vec<(&'static str, u64)>) {
        let books = lock(&self.books);
        let parts = uses(&books).into_iter().filter(|(part, _)| *part != "other");
        // With no limit, work reserves for the largest profile allowed, which says nothing of what it uses.
        let is_nominal = |part| part == IN_FLIGHT && books.limit.is_none();
        (books.limit, parts.map(|(part, bytes)| (part, if is_nominal(part) { books.bodies } else { bytes })).collect())
    }

    fn count_shed(&self, part: &'static str, count: u64) {
        self.shed.get().inspect(|shed| shed.add(&[("part", part)], count));
    }

    fn shed(&self, part: &'static str, count: u64) {
        if count == 0 {
            return;
        }
        self.count_shed(part, count);
        let mut episode = lock(&self.episode);
        let earlier = episode.as_ref().map(|episode| episode.count);
        *episode = Some(Episode { last: Instant::now(), count: earlier.unwrap_or(0) + count });
        drop(episode);
        if earlier.is_none() {
            let books = lock(&self.books);
            let (limit, uses) = (books.limit.unwrap_or(0), uses(&books));
            drop(books);
            let uses = uses.map(|(part, bytes)| format!("{part} {}", mebibytes(bytes))).join(", ");
            tracing::warn!(
                first = part,
                "memory is short, so shedding starts; `service.memory_limit` is {} ({uses})",
                mebibytes(limit)
            );
        }
    }
}

fn uses(books: &Books) -> [(&'static str, u64); 6] {
    let [baselines, queues, symbols, recent] = Part::ALL.map(|part| (part.as_str(), books.parts[part as usize].bytes));
    let in_flight = (IN_FLIGHT, books.bodies + books.small_work + books.large_work);
    [in_flight, baselines, queues, symbols, recent, ("other", books.other)]
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// The memory of one queue, one kept state or one cache.
pub struct Account {
    memory: Arc<Memory>,
    part: Part,
    /// Changed only under the books' lock.
    bytes: AtomicU64,
}

impl Account {
    /// Says how much the owner holds now.
    pub fn set(&self, bytes: u64) {
        let mut books = lock(&self.memory.books);
        let before = self.bytes.swap(bytes, Ordering::Relaxed);
        let total = &mut books.parts[self.part as usize].bytes;
        *total = *total - before + bytes;
        if bytes < before {
            books.wake();
        }
    }

    /// How much the owner may hold now. It changes with the limit and with what others hold.
    pub fn allowance(&self) -> u64 {
        lock(&self.memory.books).allowance(self.part, self.bytes.load(Ordering::Relaxed))
    }

    /// Reports that so many things were given up or turned away to stay within the allowance.
    pub fn shed(&self, count: u64) {
        self.memory.shed(self.part.as_str(), count);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(0);
        lock(&self.memory.books).parts[self.part as usize].accounts -= 1;
    }
}
