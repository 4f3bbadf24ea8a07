//! Tells the operator how scrapes went: the receiver's metrics, and one log line per fault.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use profpipe_pipeline::{Context, Counter, Faults, Gauge, lock};
use profpipe_symbols::open_files;
use tokio::time::Instant;

use super::MAX_TARGETS_KEPT_ALIVE;
use super::entry::Entry;
use super::fetch::{CPU_BUSY, Failure, WRITE_TIMEOUT};
use super::plan::Plan;
use super::target::Target;

/// How many targets' failures are logged singly within [`VOICE_PERIOD`].
const MAX_VOICES: usize = 20;
const VOICE_PERIOD: Duration = Duration::from_secs(300);

/// The targets that the log may speak of, so that thousands of dead ones cannot flood it.
#[derive(Default)]
pub(super) struct Voices {
    servers: Vec<Arc<str>>,
    since: Option<Instant>,
}

impl Voices {
    fn admit(&mut self, server: &Arc<str>) -> bool {
        if self.since.is_none_or(|since| since.elapsed() >= VOICE_PERIOD) {
            *self = Self { servers: Vec::new(), since: Some(Instant::now()) };
        }
        if self.servers.len() < MAX_VOICES && !self.servers.contains(server) {
            self.servers.push(Arc::clone(server));
        }
        self.servers.contains(server)
    }
}

/// Why a round did not run.
#[derive(Clone, Copy)]
pub(super) enum Skip {
    /// The round before it took too long.
    Overrun,
    QueueFull,
}

impl Skip {
    fn as_str(self) -> &'static str {
        match self {
            Self::Overrun => "overrun",
            Self::QueueFull => "queue_full",
        }
    }
}

pub(super) struct Reporter {
    component: Arc<str>,
    faults: Faults,
    voices: Arc<Mutex<Voices>>,
    targets: Gauge,
    rounds: Counter,
    skipped_rounds: Counter,
    retries: Counter,
}

impl Reporter {
    pub(super) fn new(context: &Context, voices: &Arc<Mutex<Voices>>) -> Self {
        Self {
            component: format!("receiver {}", context.id()).into(),
            faults: context.faults().clone(),
            voices: Arc::clone(voices),
            targets: context.gauge("pprof_targets", "Targets, by whether their last scrapes gave any profile"),
            rounds: context.counter("pprof_rounds", "Rounds of scrapes that have ended"),
            skipped_rounds: context.counter("pprof_skipped_rounds", "Rounds of scrapes that did not run"),
            retries: context.counter("pprof_retries", "Requests that were repeated within their round"),
        }
    }

    /// Makes every series appear, so that its first increase can be seen.
    pub(super) fn announce(&self) {
        self.rounds.add(&[], 0);
        for is_up in [true, false] {
            self.targets.add(&Health::labels(is_up), 0);
        }
        for skip in [Skip::Overrun, Skip::QueueFull] {
            self.skipped(skip, 0);
        }
        for reason in [CPU_BUSY, WRITE_TIMEOUT] {
            self.retries.add(&[("reason", reason)], 0);
        }
    }

    pub(super) fn round_ended(&self) {
        self.rounds.add(&[], 1);
    }

    pub(super) fn skipped(&self, skip: Skip, rounds: u64) {
        self.skipped_rounds.add(&[("reason", skip.as_str())], rounds);
    }

    pub(super) fn retried(&self, reason: &'static str) {
        self.retries.add(&[("reason", reason)], 1);
    }

    pub(super) fn shortened(&self, target: &Target, entry: &Entry, seconds: u64) {
        if !self.has_voice(target) {
            return;
        }
        tracing::warn!(
            component = &*self.component,
            "{} is recorded for only {seconds}s per round, since the server's WriteTimeout refuses longer",
            entry.location(&target.base),
        );
    }

    /// Warns if so many targets can need more open files than are allowed. Every CPU window holds a connection.
    pub(super) fn check_open_files(&self, targets: usize, plan: &Plan) {
        const SUBJECT: &str = "the limit on open files";
        /// For snapshots in progress, exporters, storage and the admin server.
        const SPARE: usize = 64;
        let windows = (targets as f64 * plan.open_windows()) as usize;
        let is_crowded = targets > MAX_TARGETS_KEPT_ALIVE;
        let needed = SPARE + if is_crowded { windows + windows / 16 } else { targets * plan.entries.len() };
        let limit = open_files::limit();
        if needed <= limit {
            return self.faults.clear(SUBJECT);
        }
        let line = format_args!(
            "{targets} targets can need {needed} open files, but the limit is {limit}, so scrapes and exports may \
             fail; raise the hard limit (`ulimit -Hn`, LimitNOFILE), or add shards"
        );
        self.faults.report(SUBJECT, "open_files", line);
    }

    pub(super) fn set_health(&self, health: &mut Option<Health>, is_up: bool) {
        if health.as_ref().is_none_or(|health| health.is_up != is_up) {
            self.targets.add(&Health::labels(is_up), 1);
            *health = Some(Health { gauge: self.targets.clone(), is_up });
        }
    }

    /// Logs the failures among scrapes that belong together, and the recoveries.
    pub(super) fn log(&self, target: &Target, outcomes: &[(&Entry, Option<&Failure>)]) {
        let whole_target = target.base.to_string();
        let mut is_target_at_fault = false;
        for (entry, failure) in outcomes {
            let location = entry.location(&target.base).to_string();
            let Some(failure) = failure else {
                self.faults.clear(&location);
                continue;
            };
            let is_alike = |other: &Failure| (other.reason, other.status) == (failure.reason, failure.status);
            let hits_all = outcomes.len() > 1 && outcomes.iter().all(|(_, other)| other.is_some_and(is_alike));
            if !(hits_all || failure.is_unreachable) {
                self.report(target, &location, failure.reason, format_args!("cannot scrape {location}: {failure}"));
            } else if !std::mem::replace(&mut is_target_at_fault, true) {
                let others = if hits_all { " or any other profile there" } else { "" };
                let line = format_args!("cannot scrape {location}{others}: {failure}");
                self.report(target, &whole_target, failure.reason, line);
            }
        }
        if !is_target_at_fault && outcomes.iter().any(|(_, failure)| failure.is_none()) {
            self.faults.clear(&whole_target);
        }
    }

    fn report(&self, target: &Target, subject: &str, cause: &'static str, line: fmt::Arguments<'_>) {
        if self.has_voice(target) {
            return self.faults.report(subject, cause, line);
        }
        tracing::debug!(component = &*self.component, cause, "{line}");
        let summary = format_args!(
            "more than {MAX_VOICES} targets are failing, so the others are logged only at debug level; \
             profpipe_pprof_targets counts them. For example, {line}"
        );
        self.faults.report("further targets", cause, summary);
    }

    fn has_voice(&self, target: &Target) -> bool {
        lock(&self.voices).admit(&target.server)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "status {}: {}", status.as_u16(), self.detail),
            None => f.write_str(&self.detail),
        }
    }
}

/// One target's share of the gauge, which it takes with it when it goes.
pub(super) struct Health {
    gauge: Gauge,
    is_up: bool,
}

impl Health {
    fn labels(is_up: bool) -> [(&'static str, &'static str); 1] {
        [("state", if is_up { "up" } else { "down" })]
    }
}

impl Drop for Health {
    fn drop(&mut self) {
        self.gauge.add(&Self::labels(self.is_up), -1);
    }
}
