//! The latest windows that left the pipelines' processors, held in memory for the admin server.
//!
//! Each is kept as compressed pprof, so the bound in bytes is exact, and nothing stays in it that a processor
//! removed. A service's windows go oldest first, and all that went or was passed over ends by `evicted_until`, so what
//! is held of it after that is one unbroken span of time.

mod held;
mod reading;
mod selection;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::{BTreeMap, VecDeque};
use std::hash::RandomState;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use profpipe_pipeline::lock;
use profpipe_pipeline::memory::Account;
use profpipe_pipeline::tap::{Observer, Passage};
use profpipe_profile::Cadence;

pub(crate) use self::held::{Held, INSTANCE_KEYS, Time};
use self::held::{Source, bounded, window_of};
pub(crate) use self::reading::{Failure, merged, summary};
pub(crate) use self::selection::{Range, Selection, Subject, Wanted};

/// Beyond these, the service that has been silent longest is forgotten.
const MAX_SERVICES: usize = 1024;
/// Added to every age, so that among recent windows size alone decides.
const YOUTH: Duration = Duration::from_secs(60);
/// How long a service's scraped windows are passed over after one was pushed out within half its interval. Far less
/// than a round of it fits then, and a fleet's scraper would spend a third of its time on windows that go at once.
const REST: Duration = Duration::from_secs(60);

pub(crate) struct Recent {
    max_bytes: AtomicU64,
    account: Account,
    rounds: AtomicU64,
    /// Keys the names of pushed origins, so that they cannot be guessed back.
    hasher: RandomState,
    shelves: Mutex<Shelves>,
}

#[derive(Clone, Default)]
pub(crate) struct Shelves {
    pub(crate) services: BTreeMap<Arc<str>, Shelf>,
    pub(crate) bytes: u64,
    pub(crate) evicted: u64,
}

/// One service's windows, in the order of their arrival.
#[derive(Clone)]
pub(crate) struct Shelf {
    pub(crate) windows: VecDeque<Arc<Held>>,
    pub(crate) bytes: u64,
    pub(crate) evicted: u64,
    /// The latest end of a window that went.
    pub(crate) evicted_until: Option<Time>,
    last_arrival: Instant,
    rests_until: Option<Instant>,
}

impl Recent {
    pub(crate) fn new(account: Account) -> Self {
        Self { max_bytes: 0.into(), account, rounds: 0.into(), hasher: RandomState::new(), shelves: Mutex::default() }
    }

    pub(crate) fn set_max_bytes(&self, max_bytes: u64) {
        self.max_bytes.store(max_bytes, Ordering::Relaxed);
        let mut shelves = self.shelves();
        shelves.shrink_to(self.limit(), Instant::now());
        shelves.services.values_mut().for_each(|shelf| shelf.rests_until = None);
        self.account.set(shelves.bytes);
    }

    /// What is configured, or less if the memory budget says so.
    pub(crate) fn limit(&self) -> u64 {
        self.max_bytes.load(Ordering::Relaxed).min(self.account.allowance())
    }

    /// What is held now. It shares the windows, and a query on it holds up no pipeline.
    pub(crate) fn snapshot(&self) -> Shelves {
        self.shelves().clone()
    }

    fn shelves(&self) -> MutexGuard<'_, Shelves> {
        lock(&self.shelves)
    }
}

impl Observer for Recent {
    fn observe(&self, passage: &Passage<'_>) {
        let batch = passage.batch;
        let round = self.rounds.fetch_add(1, Ordering::Relaxed);
        let source = Arc::new(Source::new(batch, passage.pipeline.unwrap_or_default(), round, &self.hasher));
        let service = bounded(batch.service_name());
        let profiles = batch.profiles.iter().filter(|profile| !profile.columns().is_empty());
        let ends = profiles.clone().map(|profile| Time::of_nanos(window_of(profile).end_nanos()));
        if self.shelves().passes_over(service, source.cadence, ends, Instant::now()) {
            return;
        }
        for profile in profiles {
            let (held, limit) = (Held::new(&source, profile), self.limit());
            let mut shelves = self.shelves();
            shelves.insert(service, held, limit);
            self.account.set(shelves.bytes);
        }
    }
}

impl Shelves {
    /// Whether a batch comes during its service's [`REST`]. Its windows, which end at `ends`, then count as evicted.
    fn passes_over(&mut self, service: &str, cadence: Cadence, ends: impl Iterator<Item = Time>, now: Instant) -> bool {
        let rests = |shelf: &&mut Shelf| matches!(cadence, Cadence::Every(_)) && Some(now) < shelf.rests_until;
        let Some(shelf) = self.services.get_mut(service).filter(rests) else { return false };
        shelf.last_arrival = now;
        for end in ends {
            shelf.note_eviction(end);
            self.evicted += 1;
        }
        true
    }

    fn insert(&mut self, service: &str, held: Held, limit: u64) {
        let now = held.arrival;
        if self.services.len() >= MAX_SERVICES && !self.services.contains_key(service) {
            let silent = self.services.iter().min_by_key(|(_, shelf)| shelf.last_arrival).map(|(name, _)| name.clone());
            if let Some(shelf) = silent.and_then(|name| self.services.remove(&name)) {
                self.bytes -= shelf.bytes;
                self.evicted += shelf.windows.len() as u64;
            }
        }
        let new = || Shelf {
            windows: VecDeque::new(),
            bytes: 0,
            evicted: 0,
            evicted_until: None,
            last_arrival: now,
            rests_until: None,
        };
        let shelf = self.services.entry(service.into()).or_insert_with(new);
        shelf.last_arrival = now;
        if held.bytes > limit {
            shelf.note_eviction(held.end());
            self.evicted += 1;
        } else {
            shelf.bytes += held.bytes;
            self.bytes += held.bytes;
            shelf.windows.push_back(Arc::new(held));
        }
        self.shrink_to(limit, now);
    }

    /// Takes from the service with the greatest product of bytes and age. So a loud service pushes out its
    /// own windows and not those of a quiet one, and one that has gone does not keep its room for ever.
    fn shrink_to(&mut self, limit: u64, now: Instant) {
        let weight = |shelf: &Shelf| {
            let age = shelf.windows.front().map(|oldest| now.saturating_duration_since(oldest.arrival));
            u128::from(shelf.bytes) * (age.unwrap_or_default() + YOUTH).as_millis()
        };
        while self.bytes > limit
            && let Some(shelf) = self.services.values_mut().max_by_key(|shelf| weight(shelf))
            && let Some(oldest) = shelf.windows.pop_front()
        {
            shelf.bytes -= oldest.bytes;
            shelf.note_eviction(oldest.end());
            let age = now.saturating_duration_since(oldest.arrival);
            if matches!(oldest.source.cadence, Cadence::Every(interval) if age < interval / 2) {
                shelf.rests_until = shelf.rests_until.filter(|until| now < *until).or(Some(now + REST));
            }
            if shelf.windows.len() < shelf.windows.capacity() / 4 {
                shelf.windows.shrink_to_fit();
            }
            self.bytes -= oldest.bytes;
            self.evicted += 1;
        }
    }
}

impl Shelf {
    fn note_eviction(&mut self, end: Time) {
        self.evicted += 1;
        self.evicted_until = self.evicted_until.max(Some(end));
    }
}
