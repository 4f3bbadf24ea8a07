//! Keeps a host in step with its configuration.
//!
//! Content is compared, never events: a hint or a timer only says when to look. A configuration that is
//! rejected changes nothing, and is logged and counted once.

mod cache;
mod held;
mod remote;
pub(crate) mod sources;
mod standby;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

use profpipe_config::{Environment, Error};
use tokio::time::{Instant, sleep, sleep_until};

use self::cache::Cache;
use self::held::Held;
use self::sources::{ConfigSources, ConfigTexts};
use self::watch::FileHints;
use crate::blueprint::service::ReloadSettings;
use crate::status::Reload;
use crate::{Blueprint, Counter, Faults, Gauge, Host, Metrics, Plan, Prepared, Registry};

/// How long changed files must stay as they are, so that one being written is not taken half done.
const SETTLE_TIME: Duration = Duration::from_millis(150);
/// A file that never rests, or that its writer never closes, is taken as it is after this long.
const MAX_SETTLE_TIME: Duration = Duration::from_secs(10);
/// How often a remote source is asked while nothing at all is running.
const FETCH_INTERVAL_WHILE_WAITING: Duration = Duration::from_secs(3);

/// Why a configuration is not running.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// It cannot be read, or is wrong.
    #[error("{0}")]
    Invalid(Error),
    /// It is valid, but something that it needs, such as a port, cannot be had now.
    #[error("{0}")]
    CannotStart(Error),
}

/// A configuration that was read and checked, for [`Reloader::apply`].
pub struct Change {
    reading: Reading,
    blueprint: Result<Blueprint, Error>,
    occasion: Occasion,
    held: Held,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// The sources, or files that they refer to, have changed.
    News,
    /// Nothing has, but what kept it from starting may have passed.
    SecondTry,
    /// The sources are unusable, and this is the last good configuration: from the cache, or again
    /// because one of its tokens or certificates has changed.
    Fallback,
}

/// The texts at one moment, and the files that they referred to then.
#[derive(Clone)]
struct Reading {
    texts: Result<ConfigTexts, Error>,
    env: Environment,
}

/// Loads a host's configuration, and loads it again when it changes.
pub struct Reloader {
    sources: ConfigSources,
    registry: Registry,
    cache: Option<Cache>,
    settings: ReloadSettings,
    /// The hash of what is running.
    hash: Option<String>,
    /// What is running or, while nothing is, what the cache held.
    last_good: Option<Reading>,
    /// The last reading of the sources, with why it was rejected if it was.
    latest: Option<(Reading, Option<Rejection>)>,
    /// The files that the last change held, which are not logged again.
    held: Held,
    hints: FileHints,
    next_poll: Instant,
    next_fetch: Instant,
    reloads: Counter,
    info: Gauge,
    last_successful: Gauge,
    restart_required: Gauge,
    faults: Faults,
}

impl Reloader {
    /// `cache` is the directory for the last good configuration.
    pub fn new(sources: ConfigSources, registry: Registry, cache: Option<PathBuf>, metrics: &Metrics) -> Self {
        let reloads = metrics.counter("config_reloads", "Reloads of the configuration");
        ["applied", "rejected"].into_iter().for_each(|outcome| reloads.add(&[("outcome", outcome)], 0));
        Self {
            sources,
            registry,
            cache: cache.map(Cache::new),
            settings: ReloadSettings::default(),
            hash: None,
            last_good: None,
            latest: None,
            held: Held::new(),
            hints: FileHints::default(),
            next_poll: Instant::now(),
            next_fetch: Instant::now(),
            reloads,
            info: metrics.gauge("config_info", "The hash of the running configuration's sources, before expansion"),
            last_successful: metrics.gauge("config_last_reload_successful", "1 if the sources are what is running"),
            restart_required: metrics.gauge("config_restart_required", "1 if a changed setting waits for a restart"),
            faults: Faults::new("configuration"),
        }
    }

    /// Starts the host from the sources or, failing that, from the cache.
    ///
    /// Here and below, `on_commit` is called just before the host switches, when nothing can fail any more.
    pub async fn start(&mut self, host: &mut Host, on_commit: impl Fn(&Prepared)) -> Result<(), Rejection> {
        let change = self.fetch_and_read().await;
        let Err(rejection) = self.switch(change, host, &on_commit) else { return Ok(()) };
        let Some(cache) = &self.cache else { return Err(rejection) };
        let (path, cached) = (cache.path(), cache.load());
        let outcome = match cached {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Err(rejection),
            Err(error) => Err(error.to_string()),
            Ok(sources) => {
                let change = self.check(Ok(self.sources.with(sources)), Occasion::Fallback);
                self.switch(change, host, &on_commit).map_err(|error| error.to_string())
            }
        };
        match outcome {
            Ok(_) => {
                self.reloads.add(&[("outcome", "rejected")], 1);
                tracing::error!(cache = %path.display(), "running the last good configuration instead: {rejection}");
                Ok(())
            }
            Err(error) => {
                tracing::warn!(cache = %path.display(), "the last good configuration is of no use either: {error}");
                Err(rejection)
            }
        }
    }

    /// Reloads now, whether or not anything has changed.
    pub async fn reload(&mut self, host: &mut Host, on_commit: impl Fn(&Prepared)) -> Result<Plan, Rejection> {
        let change = self.fetch_and_read().await;
        let outcome = self.switch(change, host, &on_commit);
        self.report(&outcome);
        outcome
    }

    /// Waits until there is something to apply. It can be dropped and called again at any time.
    pub async fn changed(&mut self) -> Change {
        if !self.settings.watch {
            return std::future::pending().await;
        }
        loop {
            let is_poll = tokio::select! {
                () = self.hints.next() => false,
                () = sleep_until(self.next_poll) => true,
                () = sleep_until(self.next_fetch), if self.sources.has_remote() => {
                    self.fetch().await;
                    false
                }
            };
            // If this future is dropped while the files settle, the next call looks again at once.
            let next_poll = std::mem::replace(&mut self.next_poll, Instant::now());
            let change = self.settled_change(is_poll).await;
            self.next_poll = if is_poll { Instant::now() + self.settings.poll_interval.get() } else { next_poll };
            if let Some(change) = change {
                return change;
            }
        }
    }

    /// Applies what [`Reloader::changed`] found, and logs and counts the outcome unless it is old news.
    /// The counts are about the sources, so a fallback is only logged.
    pub fn apply(&mut self, change: Change, host: &mut Host, on_commit: impl Fn(&Prepared)) {
        let is_fallback = change.occasion == Occasion::Fallback;
        let has_same_texts = self.latest.as_ref().is_some_and(|(latest, _)| latest.texts == change.reading.texts);
        let known = self.rejection().filter(|_| is_fallback || has_same_texts).cloned();
        for (path, error) in change.held.iter().filter(|(path, error)| self.held.get(*path) != Some(*error)) {
            let keeps = format!("the last good configuration keeps what it last read in {}", path.display());
            match &known {
                // One mistake gets one error or warning.
                Some(Rejection::Invalid(logged)) if logged == error => tracing::info!("{keeps}"),
                _ => tracing::warn!("{keeps}: {error}"),
            }
        }
        match self.switch(change, host, &on_commit) {
            Err(rejection) if Some(&rejection) == known.as_ref() => {}
            Err(rejection) if is_fallback => {
                tracing::warn!("the last good configuration cannot use its changed files either: {rejection}");
            }
            Ok(plan) if is_fallback && plan.changes().is_empty() => {}
            Ok(plan) if is_fallback => {
                let hash = self.hash.as_ref().map(tracing::field::display);
                tracing::info!(hash, "the last good configuration now uses its changed files: {plan}");
            }
            outcome => self.report(&outcome),
        }
    }

    async fn fetch(&mut self) {
        self.sources.fetch().await;
        self.plan_next_fetch();
    }

    fn plan_next_fetch(&mut self) {
        let interval =
            if self.hash.is_some() { self.settings.fetch_interval.get() } else { FETCH_INTERVAL_WHILE_WAITING };
        // A fleet that was started together must not ask together.
        self.next_fetch = Instant::now() + interval.mul_f64(0.75 + fastrand::f64() / 2.0);
    }

    async fn fetch_and_read(&mut self) -> Change {
        self.fetch().await;
        let texts = self.sources.read_without_fetching();
        self.check(texts, Occasion::News)
    }

    async fn settled_change(&mut self, is_poll: bool) -> Option<Change> {
        let mut change = self.look(is_poll)?;
        let deadline = Instant::now() + MAX_SETTLE_TIME;
        while Instant::now() < deadline {
            sleep(SETTLE_TIME).await;
            if self.hints.is_being_written() {
                continue;
            }
            let has_same_texts =
                change.occasion == Occasion::Fallback || self.sources.read_without_fetching() == change.reading.texts;
            if has_same_texts && !change.reading.env.changed() {
                return Some(change);
            }
            change = self.look(is_poll)?;
        }
        self.hints.forget_writers();
        self.look(is_poll)
    }

    fn look(&mut self, is_poll: bool) -> Option<Change> {
        let texts = self.sources.read_without_fetching();
        if self.latest.as_ref().is_none_or(|(latest, _)| latest.texts != texts || latest.env.changed()) {
            return Some(self.check(texts, Occasion::News));
        }
        let rejection = self.rejection()?;
        if let Some(good) = self.last_good.as_ref().filter(|good| good.env.changed()) {
            return Some(self.check(good.texts.clone(), Occasion::Fallback));
        }
        (is_poll && matches!(rejection, Rejection::CannotStart(_))).then(|| self.check(texts, Occasion::SecondTry))
    }

    fn check(&self, texts: Result<ConfigTexts, Error>, occasion: Occasion) -> Change {
        let check = |env: &Environment| texts.as_ref().map_err(Error::clone)?.check(&self.registry, env);
        let change = |env: Environment, held: Held| Change {
            blueprint: check(&env),
            reading: Reading { texts: texts.clone(), env },
            occasion,
            held,
        };
        let Some(good) = self.last_good.as_ref().filter(|_| occasion == Occasion::Fallback) else {
            return change(Environment::system(), Held::new());
        };
        let files = good.env.snapshot();
        let holding = |held: Held| change(files.holding(&held.keys().cloned().collect()), held);
        match holding(Held::new()) {
            all_renewed if all_renewed.blueprint.is_ok() => all_renewed,
            _ => holding(held::unusable_files(&files, |env| check(env).map(drop))),
        }
    }

    fn rejection(&self) -> Option<&Rejection> {
        self.latest.as_ref()?.1.as_ref()
    }

    /// Prepares and commits, and remembers how that went.
    fn switch(&mut self, change: Change, host: &mut Host, on_commit: &impl Fn(&Prepared)) -> Result<Plan, Rejection> {
        let Change { reading, blueprint, occasion, held } = change;
        let (is_first, hash) = (self.hash.is_none(), reading.texts.as_ref().ok().map(ConfigTexts::hash));
        let prepared =
            blueprint.map_err(Rejection::Invalid).and_then(|b| host.prepare(b).map_err(Rejection::CannotStart));
        let outcome = prepared.map(|prepared| self.commit(prepared, &reading, host, on_commit));
        // A fallback also after a failure, so that the same broken file is not tried at every look.
        if outcome.is_ok() || occasion == Occasion::Fallback {
            (self.last_good, self.held) = (Some(reading.clone()), held);
        }
        if occasion != Occasion::Fallback {
            self.last_successful.set(&[], outcome.is_ok().into());
            self.latest = Some((reading, outcome.as_ref().err().cloned()));
        }
        host.status().with_history(|history| {
            (history.hash, history.rejection) = (self.hash.clone(), self.rejection().cloned());
            history.add(Reload::new(&outcome, hash, is_first, occasion == Occasion::Fallback));
        });
        let readings = self.last_good.iter().chain(self.latest.iter().map(|(reading, _)| reading));
        let files = readings.flat_map(|reading| reading.env.files_read()).chain(self.sources.files().iter().cloned());
        self.hints.watch(files.filter(|_| self.settings.watch));
        if occasion != Occasion::SecondTry {
            // One more look, for what changed before the watch was in place.
            self.next_poll = Instant::now();
        }
        outcome
    }

    fn commit(
        &mut self,
        prepared: Prepared,
        reading: &Reading,
        host: &mut Host,
        on_commit: &impl Fn(&Prepared),
    ) -> Plan {
        on_commit(&prepared);
        let blueprint = prepared.blueprint();
        blueprint.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let plan = host.blueprint().map(|old| Plan::between(old, blueprint));
        let old_settings = std::mem::replace(&mut self.settings, blueprint.service.reload);
        host.commit(prepared);

        if let Ok(texts) = &reading.texts {
            self.save(texts);
            let hash = texts.hash();
            self.info.set(&[("hash", &hash)], 1);
            match self.hash.replace(hash.clone()) {
                Some(old) if old != hash => self.info.remove(&[("hash", &old)]),
                Some(_) => {}
                None => tracing::info!(%hash, version = env!("CARGO_PKG_VERSION"), "the pipelines are running"),
            }
        }
        if plan.is_none() || old_settings != self.settings {
            self.plan_next_fetch();
        }
        let plan = plan.unwrap_or_default();
        self.restart_required.set(&[], plan.needs_restart().next().is_some().into());
        plan
    }

    fn save(&self, texts: &ConfigTexts) {
        let Some(cache) = &self.cache else { return };
        match cache.save(&texts.sources) {
            Ok(()) => self.faults.clear("the cache"),
            Err(error) => {
                self.faults.report(
                    "the cache",
                    "cache",
                    format_args!("cannot save {}: {error}", cache.path().display()),
                );
            }
        }
    }

    fn report(&self, outcome: &Result<Plan, Rejection>) {
        self.reloads.add(&[("outcome", if outcome.is_ok() { "applied" } else { "rejected" })], 1);
        let hash = self.hash.as_ref().map(tracing::field::display);
        match outcome {
            Ok(plan) => {
                tracing::info!(hash, "configuration applied: {plan}");
                plan.needs_restart().for_each(|setting| tracing::warn!("a change of `{setting}` needs a restart"));
            }
            Err(rejection) => tracing::error!(hash, "configuration rejected, nothing changed: {rejection}"),
        }
    }
}
