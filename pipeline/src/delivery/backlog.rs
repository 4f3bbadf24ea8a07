//! Decides what one exporter sends next, and what becomes of a request that failed. No I/O, no clock.
//!
//! A failed request waits out its own backoff and then goes first, or a queue that is never empty would starve it.
//! When it fails again, untried ones go first for as long as that try took, so bad requests get only a part of the time.
//! When two different ones fail in a row and none has passed lately, the backend is taken to be down. The whole
//! exporter then pauses, and probes with one request at a time.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::cargo::Cargo;
use super::retries::Retries;
use super::settings::Policy;
use crate::{Failure, SendError};

/// A backend that refuses everything as too large must not cost a request per sample.
const MAX_SPLITS: u32 = 10;
/// How often a request is throttled while a smaller one passes, before it is split.
const TIMES_PASSED_OVER: u32 = 2;
/// How long after a success failures are not taken for an outage. Two of the usual scrape intervals.
const RECENTLY: Duration = Duration::from_secs(30);
/// The longest that one failed retry puts the untried entries first.
const MAX_PRECEDENCE: Duration = Duration::from_secs(30);
/// How often failures of young entries have the whole backlog searched for old ones.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// A queued request.
pub(crate) struct Entry {
    pub(crate) cargo: Cargo,
    /// Tells it from the backlog's other entries.
    number: u64,
    /// When it was queued, or taken over from an earlier process.
    since: Instant,
    failures: u32,
    splits: u32,
    /// The count of the exporter's successes when this was last throttled.
    throttled_at: Option<u64>,
    passed_over: u32,
}

/// Orders entries from the oldest, and no two have the same.
pub(super) type Age = (u64, u64);

impl Entry {
    pub(super) fn age(&self) -> Age {
        (self.cargo.batch, self.number)
    }
}

/// An entry that is out of the backlog's hands, and still counts against its bounds.
pub(crate) struct Attempt {
    pub(crate) entry: Entry,
    began: Instant,
    generation: u64,
    wave: u64,
}

/// What to do after a failure.
pub(crate) enum Verdict {
    /// It is back in the backlog. These entries have grown too old, and may include it.
    Retry { expired: Vec<Entry> },
    /// It is back in the backlog, and its failure is no news: the settings have changed since it left.
    Outdated,
    /// Split it, and hand the pieces to [`Backlog::replace`].
    Split(Attempt),
    /// Drop it for this reason, and end with [`Backlog::abandon`].
    Drop(Attempt, &'static str),
}

pub(crate) struct Backlog {
    policy: Policy,
    /// Whether nobody can mend a wrong token any more, so that waiting for it is pointless.
    pub(crate) is_last_chance: bool,
    untried: VecDeque<Entry>,
    retrying: Retries,
    /// When entries were last searched for those that have grown too old.
    expired_at: Option<Instant>,
    admitted: u64,
    /// When a wrong token or address last showed. No entry counts as older, or the first stumble of a
    /// mended backend would drop the backlog that was kept for it.
    misconfigured_at: Option<Instant>,
    /// Of all entries, those in an attempt included.
    len: u64,
    bytes: u64,
    /// The part of `bytes` that is in memory, and its bound.
    resident_bytes: u64,
    max_resident_bytes: u64,
    /// The stored requests that attempts have read back.
    loaded_bytes: u64,
    /// What `service.memory_limit` allows it.
    pub(crate) allowance: u64,
    /// Rises with each new policy. Attempts of an earlier one say nothing of the new backend.
    generation: u64,
    attempts: u32,
    health: Health,
}

#[derive(Default)]
struct Health {
    /// The entry that failed last, if the backend has not answered since.
    suspect: Option<u64>,
    /// Pauses since the last success.
    pauses: u32,
    /// Rises with each pause, so that requests that fail together cause only one.
    wave: u64,
    paused_until: Option<Instant>,
    /// The backend's own wish, which only a new policy overrides.
    told_to_wait_until: Option<Instant>,
    successes: u64,
    last_success_size: u64,
    last_success_at: Option<Instant>,
    untried_first_until: Option<Instant>,
}

impl Health {
    fn resume(&mut self) {
        (self.suspect, self.pauses, self.paused_until) = (None, 0, None);
    }
}

impl Backlog {
    pub(crate) fn new(policy: Policy, max_resident_bytes: u64) -> Self {
        Self {
            policy,
            is_last_chance: false,
            untried: VecDeque::new(),
            retrying: Retries::default(),
            expired_at: None,
            admitted: 0,
            misconfigured_at: None,
            len: 0,
            bytes: 0,
            resident_bytes: 0,
            max_resident_bytes,
            loaded_bytes: 0,
            allowance: u64::MAX,
            generation: 0,
            attempts: 0,
            health: Health::default(),
        }
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn resident_bytes(&self) -> u64 {
        self.resident_bytes
    }

    pub(crate) fn memory(&self) -> u64 {
        self.resident_bytes + self.loaded_bytes
    }

    pub(crate) fn max_memory(&self) -> u64 {
        self.max_resident_bytes.min(self.allowance)
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.attempts
    }

    /// If the whole exporter is paused: whether the backend asked for that, and when the next probe is due.
    pub(crate) fn pause(&self, now: Instant) -> Option<(bool, Option<Instant>)> {
        let Health { pauses, paused_until, told_to_wait_until, .. } = self.health;
        let is_told = told_to_wait_until > Some(now);
        (is_told || pauses > 0).then(|| (is_told, paused_until.max(told_to_wait_until).filter(|until| *until > now)))
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.resident_bytes > self.allowance
    }

    /// Removes the oldest waiting entries in memory of batches before `batch` until the allowance holds.
    pub(crate) fn shrink_before(&mut self, batch: u64) -> Vec<Entry> {
        let mut evicted = Vec::new();
        while self.is_out_of_memory()
            && let Some(oldest) = self.take_oldest(|cargo| cargo.batch < batch && cargo.resident_size() > 0)
        {
            evicted.push(self.release(oldest));
        }
        evicted
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len >= self.policy.queue.queue_size
            || self.bytes >= self.policy.queue.max_bytes.get()
            || self.resident_bytes >= self.max_resident_bytes
    }

    /// Starts afresh under new settings, which may name another backend. Attempts on their way go on,
    /// since cancelling one that the old backend has taken would deliver it twice, but they hold no slot.
    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.generation += 1;
        self.attempts = 0;
        (self.health.told_to_wait_until, self.health.untried_first_until) = (None, None);
        self.forget_failures();
    }

    /// Makes everything due now, except for a wait that the backend asked for.
    pub(crate) fn forget_failures(&mut self) {
        self.health.resume();
        for entry in self.retrying.remove_if(|_| true).into_iter().rev() {
            self.untried.push_front(Entry { failures: 0, ..entry });
        }
    }

    pub(crate) fn push(&mut self, cargo: Cargo, now: Instant) {
        let entry = self.admit(cargo, now);
        self.untried.push_back(entry);
    }

    /// Removes the oldest waiting entries of batches before `batch` until the bounds hold.
    pub(crate) fn evict_before(&mut self, batch: u64) -> Vec<Entry> {
        let mut evicted = Vec::new();
        loop {
            let is_over = self.len > self.policy.queue.queue_size || self.bytes > self.policy.queue.max_bytes.get();
            if !is_over && self.resident_bytes <= self.max_resident_bytes {
                return evicted;
            }
            let Some(oldest) = self.take_oldest(|cargo| cargo.batch < batch && (is_over || cargo.resident_size() > 0))
            else {
                return evicted;
            };
            evicted.push(self.release(oldest));
        }
    }

    fn take_oldest(&mut self, may_go: impl Fn(&Cargo) -> bool) -> Option<Entry> {
        let untried = self.untried.iter().position(|entry| may_go(&entry.cargo));
        let failed = self.retrying.oldest_first().find(|entry| may_go(&entry.cargo)).map(Entry::age);
        match failed {
            Some(age @ (batch, _)) if untried.is_none_or(|index| batch <= self.untried[index].cargo.batch) => {
                self.retrying.remove(age)
            }
            _ => self.untried.remove(untried?),
        }
    }

    /// Removes the waiting entries for which `should_go` is true.
    pub(crate) fn remove_waiting(&mut self, should_go: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let mut removed = self.retrying.remove_if(&should_go);
        if self.untried.iter().any(&should_go) {
            let (going, staying): (VecDeque<_>, _) = std::mem::take(&mut self.untried).into_iter().partition(should_go);
            self.untried = staying;
            removed.extend(going);
        }
        removed.into_iter().map(|entry| self.release(entry)).collect()
    }

    /// The next attempt. Otherwise the time to ask again, if time alone can change the answer.
    pub(crate) fn next(&mut self, now: Instant) -> Result<Attempt, Option<Instant>> {
        let is_probing = self.health.pauses > 0;
        if self.attempts >= if is_probing { 1 } else { self.policy.queue.num_consumers } {
            return Err(None);
        }
        if self.attempts > 0 && self.loaded_bytes > self.allowance / 2 {
            return Err(None);
        }
        if let Some(until) = self.health.paused_until.max(self.health.told_to_wait_until).filter(|until| *until > now) {
            return Err(Some(until));
        }
        let is_untried_first = is_probing || self.health.untried_first_until > Some(now);
        let entry = is_untried_first.then(|| self.untried.pop_front()).flatten();
        let entry = entry.or_else(|| self.take_due(now, is_probing)).or_else(|| self.untried.pop_front());
        let entry = entry.ok_or_else(|| self.retrying.next_due())?;
        self.attempts += 1;
        self.loaded_bytes += entry.cargo.size - entry.cargo.resident_size();
        Ok(Attempt { entry, began: now, generation: self.generation, wave: self.health.wave })
    }

    /// The failed entry that has been due for longest. A probe is the one that has failed least, which takes a search,
    /// but there is only one for each pause.
    fn take_due(&mut self, now: Instant, is_probing: bool) -> Option<Entry> {
        let entry = match is_probing {
            true => self.retrying.due(now).min_by_key(|entry| (entry.failures, entry.age())),
            false => self.retrying.due(now).next(),
        };
        self.retrying.remove(entry?.age())
    }

    /// The backend has taken the request.
    pub(crate) fn succeeded(&mut self, attempt: Attempt, now: Instant) -> Entry {
        if attempt.generation == self.generation {
            self.backend_answered(&attempt);
            self.health.successes += 1;
            self.health.last_success_at = Some(now);
            self.health.last_success_size = attempt.entry.cargo.size;
        }
        self.abandon(attempt)
    }

    /// Ends an attempt, and its entry's stay, with no news of the backend.
    pub(crate) fn abandon(&mut self, attempt: Attempt) -> Entry {
        let entry = self.end(attempt);
        self.release(entry)
    }

    pub(crate) fn failed(&mut self, mut attempt: Attempt, error: &SendError, now: Instant) -> Verdict {
        if attempt.generation != self.generation {
            self.put_back(attempt);
            return Verdict::Outdated;
        }
        let failure = error.failure();
        let may_split = attempt.entry.splits < MAX_SPLITS;
        let reason = match failure {
            Failure::TooLarge | Failure::Permanent => {
                self.backend_answered(&attempt);
                match failure {
                    Failure::TooLarge if may_split => return Verdict::Split(attempt),
                    Failure::TooLarge => "too_large",
                    _ => "rejected",
                }
            }
            Failure::Misconfigured if self.is_last_chance || !self.policy.retry.enabled => "misconfigured",
            _ if !self.policy.retry.enabled => "retries_exhausted",
            _ => {
                self.backend_failed(&attempt, error, now);
                if failure == Failure::Throttled && self.is_passed_over(&mut attempt.entry) && may_split {
                    return Verdict::Split(attempt);
                }
                return Verdict::Retry { expired: self.retry(attempt, now) };
            }
        };
        Verdict::Drop(attempt, reason)
    }

    /// Puts an entry back, to be tried after its backoff, and returns those that have grown too old.
    pub(crate) fn retry(&mut self, attempt: Attempt, now: Instant) -> Vec<Entry> {
        if attempt.entry.failures > 0 {
            // A pause is a part of what the try has cost the others.
            let free_at = self.health.paused_until.max(self.health.told_to_wait_until).map_or(now, |end| end.max(now));
            let until = free_at + (free_at - attempt.began).min(MAX_PRECEDENCE);
            self.health.untried_first_until = self.health.untried_first_until.max(Some(until));
        }
        let entry = self.end(attempt);
        let (due, waited) = (now + self.policy.retry.wait(entry.failures), now - entry.since);
        self.retrying.insert(Entry { failures: entry.failures.saturating_add(1), ..entry }, due);

        let limit = self.policy.retry.max_elapsed_time.get();
        let is_unlimited = limit.is_zero() || self.misconfigured_at.is_some_and(|then| now - then < limit);
        if is_unlimited || (waited < limit && self.expired_at.is_some_and(|then| now - then < EXPIRY_INTERVAL)) {
            return Vec::new();
        }
        self.expired_at = Some(now);
        self.remove_waiting(|entry| now - entry.since >= limit)
    }

    /// Puts an entry back as if it had not been tried.
    pub(crate) fn put_back(&mut self, attempt: Attempt) {
        let entry = self.end(attempt);
        self.untried.push_front(entry);
    }

    /// Puts pieces in the place of the entry that they were split from, which is returned.
    pub(crate) fn replace(&mut self, attempt: Attempt, pieces: Vec<Cargo>) -> Entry {
        for piece in pieces.into_iter().rev() {
            let piece = Entry { splits: attempt.entry.splits + 1, ..self.admit(piece, attempt.entry.since) };
            self.untried.push_front(piece);
        }
        self.abandon(attempt)
    }

    /// A reply to a request from before the latest pause is old news, and does not end it.
    fn backend_answered(&mut self, attempt: &Attempt) {
        if attempt.wave == self.health.wave {
            self.health.resume();
        }
    }

    fn backend_failed(&mut self, attempt: &Attempt, error: &SendError, now: Instant) {
        let is_misconfigured = error.failure() == Failure::Misconfigured;
        self.misconfigured_at = self.misconfigured_at.max(is_misconfigured.then_some(now));
        let (health, number) = (&mut self.health, attempt.entry.number);
        let is_second = health.suspect.replace(number).is_some_and(|other| other != number);
        // An hour is as long as requests are kept by default, and bounds a header gone wrong.
        let told = error.delay().map(|delay| now + delay.min(Duration::from_secs(3600)));
        health.told_to_wait_until = health.told_to_wait_until.max(told);
        // While others pass, the fault lies with the requests: one service's, perhaps, which must not starve the rest.
        let is_serving =
            error.failure() == Failure::Retryable && health.last_success_at.is_some_and(|then| now - then < RECENTLY);
        let is_outage = (is_second && !is_serving) || health.pauses > 0 || told.is_some() || is_misconfigured;
        if is_outage && attempt.wave == health.wave {
            health.paused_until = Some(now + self.policy.retry.wait(health.pauses));
            health.pauses = health.pauses.saturating_add(1);
            health.wave += 1;
        }
    }

    /// Whether a throttled entry has again and again seen smaller ones pass. A rate limiter whose burst
    /// is smaller than a request refuses it for ever.
    fn is_passed_over(&self, entry: &mut Entry) -> bool {
        let Health { successes, last_success_size, .. } = self.health;
        if entry.throttled_at.replace(successes).is_some_and(|then| successes > then)
            && last_success_size < entry.cargo.size
        {
            entry.passed_over += 1;
        }
        entry.passed_over >= TIMES_PASSED_OVER
    }

    fn end(&mut self, attempt: Attempt) -> Entry {
        self.attempts -= u32::from(attempt.generation == self.generation);
        self.loaded_bytes -= attempt.entry.cargo.size - attempt.entry.cargo.resident_size();
        attempt.entry
    }

    fn admit(&mut self, cargo: Cargo, since: Instant) -> Entry {
        self.admitted += 1;
        self.len += 1;
        self.bytes += cargo.size;
        self.resident_bytes += cargo.resident_size();
        let number = self.admitted;
        Entry { cargo, number, since, failures: 0, splits: 0, throttled_at: None, passed_over: 0 }
    }

    fn release(&mut self, entry: Entry) -> Entry {
        self.len -= 1;
        self.bytes -= entry.cargo.size;
        self.resident_bytes -= entry.cargo.resident_size();
        entry
    }
}
