//! The failed entries of a backlog, by age and by the end of their backoff.
//!
//! While one tenant's requests fail and others pass, nearly the whole queue can be here, and `queue_size` has no
//! upper bound. So finding the next one must not take a look at each.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::backlog::{Age, Entry};

/// Both indexes hold the same entries.
#[derive(Default)]
pub(super) struct Retries {
    by_age: BTreeMap<Age, (Instant, Entry)>,
    by_due: BTreeSet<(Instant, Age)>,
}

impl Retries {
    pub(super) fn insert(&mut self, entry: Entry, due: Instant) {
        self.by_due.insert((due, entry.age()));
        self.by_age.insert(entry.age(), (due, entry));
    }

    pub(super) fn remove(&mut self, age: Age) -> Option<Entry> {
        let (due, entry) = self.by_age.remove(&age)?;
        self.by_due.remove(&(due, age));
        Some(entry)
    }

    /// Oldest first.
    pub(super) fn remove_if(&mut self, should_go: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let going: Vec<_> = self.oldest_first().filter(|entry| should_go(entry)).map(Entry::age).collect();
        going.into_iter().filter_map(|age| self.remove(age)).collect()
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = &Entry> {
        self.by_age.values().map(|(_, entry)| entry)
    }

    /// Those whose backoff is over, in the order in which it ended.
    pub(super) fn due(&self, now: Instant) -> impl Iterator<Item = &Entry> {
        let ages = self.by_due.iter().take_while(move |(due, _)| *due <= now);
        ages.filter_map(|(_, age)| self.by_age.get(age)).map(|(_, entry)| entry)
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, _)| *due)
    }
}
