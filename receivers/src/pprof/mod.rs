//! The `pprof` receiver: scrapes Go's `net/http/pprof`, and whatever else serves pprof over HTTP.
//!
//! The `sources` say which targets exist, the `plan` turns each into a target or a reason for skipping it, and
//! the `roster`, which outlives reloads, gives each target that is left a `slot`. A slot's rounds are a task of
//! their own, so targets come, change and go singly.

mod client;
mod config;
mod entry;
mod fetch;
mod interpret;
mod plan;
mod pods;
mod relabel;
mod report;
mod roster;
mod schedule;
mod scraper;
mod skipped;
mod slot;
mod sources;
mod state;
pub(crate) mod status;
mod target;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use profpipe_config::Problem;
use profpipe_pipeline::{Context, Declaration, Factory, Receiver, Sink, Stop};
use tokio::task::{JoinError, JoinSet};

use self::client::Client;
use self::config::Config;
use self::plan::Plan;
use self::report::Reporter;
use self::roster::{Change, Source};
use self::sources::{Following, Sources};
use self::state::{Handover, Shared};
use crate::machine_name;
use crate::settings::{self, Hinted};

/// First rounds are spread over this much per target, if that is less than the interval.
const FIRST_ROUND_SPACING: Duration = Duration::from_millis(50);
/// With more targets, connections are closed after each reply: a target's five idle ones cost ten times
/// as much memory as the target itself, and as many file descriptors.
const MAX_TARGETS_KEPT_ALIVE: usize = 200;

pub(crate) struct Pprof {
    common: Arc<Common>,
    handover: Arc<Handover>,
    plan: Arc<Plan>,
    sources: Sources,
    _shown: Arc<status::Shown>,
}

/// What all the targets of a receiver use.
struct Common {
    context: Context,
    client: Client,
    timeout: Duration,
    max_profile_size: usize,
    reporter: Reporter,
    shared: Arc<Shared>,
    /// Whether there are more than [`MAX_TARGETS_KEPT_ALIVE`].
    is_crowded: AtomicBool,
}

impl Factory for Pprof {
    const NAME: &'static str = "pprof";
    const SUMMARY: &'static str = "Scrapes pprof endpoints over HTTP, such as Go's /debug/pprof.";

    type Config = Hinted<Config>;

    fn check(Hinted(config): &Self::Config) -> Result<Declaration, Problem> {
        let plan = Plan::new(config, &machine_name())?;
        Sources::check(config)?;
        if config.timeout.get().is_zero() {
            return Err(Problem::at("timeout", "the timeout must be more than 0"));
        }
        settings::size_limit("max_profile_size", config.max_profile_size)?;
        Client::new(config)?;
        Ok(Declaration::default().cumulative(plan.scrapes_counters(config)))
    }

    fn build(Hinted(config): &Self::Config, context: &Context) -> Result<Self, Problem> {
        let handover = context.handover::<Handover>();
        let common = Common {
            context: context.clone(),
            client: handover.client.or_new(config)?,
            timeout: config.timeout.get(),
            max_profile_size: settings::size_limit("max_profile_size", config.max_profile_size)?,
            reporter: Reporter::new(context, &handover.voices),
            shared: context.shared(),
            is_crowded: AtomicBool::new(false),
        };
        let (plan, sources) = (Plan::new(config, &machine_name())?, Sources::new(config, context)?);
        Ok(Self {
            common: Arc::new(common),
            handover,
            plan: Arc::new(plan),
            sources,
            _shown: status::Shown::new(context),
        })
    }
}

#[async_trait]
impl Receiver for Pprof {
    async fn run(&self, sink: Sink, stop: Stop) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.handover.client.set(&self.common.client);
        self.common.reporter.announce();
        let mut scrapers = JoinSet::new();
        self.conduct(&mut scrapers, &sink, &stop).await?;
        while let Some(ended) = scrapers.join_next().await {
            ended?;
        }
        Ok(())
    }
}

impl Pprof {
    /// Takes the roster over, and keeps it and the `scrapers` in step with the sources until a stop is requested.
    async fn conduct(&self, scrapers: &mut JoinSet<()>, sink: &Sink, stop: &Stop) -> Result<(), JoinError> {
        let mut last_pods = tokio::select! {
            biased;
            () = stop.requested() => return Ok(()),
            last_pods = self.handover.conductor.lock() => last_pods,
        };
        let (is_reload, known_urls) = {
            let roster = self.handover.roster();
            (roster.has_plan(), roster.keys(Source::Http))
        };
        let context = &self.common.context;
        let (mut following, changes) = Following::start(&self.sources, &mut last_pods, &known_urls, context).await?;
        // A reload may reach a whole fleet at once, so the targets that it adds wait for their slots.
        self.apply(changes, !is_reload, scrapers, sink, stop).await?;
        loop {
            tokio::select! {
                biased;
                () = stop.requested() => return Ok(()),
                Some(ended) = scrapers.join_next() => ended?,
                changes = following.next() => self.apply(changes?, true, scrapers, sink, stop).await?,
            }
        }
    }

    async fn apply(
        &self,
        changes: Vec<Change>,
        may_start_early: bool,
        scrapers: &mut JoinSet<()>,
        sink: &Sink,
        stop: &Stop,
    ) -> Result<(), JoinError> {
        let (handover, plan, common) = (Arc::clone(&self.handover), Arc::clone(&self.plan), Arc::clone(&self.common));
        let apply = move || {
            let mut roster = handover.roster();
            (roster.apply(changes, &plan, &common.context), roster.active())
        };
        let (slots, active) = tokio::task::spawn_blocking(apply).await?;
        let is_crowded = active > MAX_TARGETS_KEPT_ALIVE;
        self.common.is_crowded.store(is_crowded, Ordering::Relaxed);
        if !slots.is_empty() {
            self.common.reporter.check_open_files(active, &self.plan);
        }
        let first_within = match may_start_early {
            true => FIRST_ROUND_SPACING.saturating_mul(u32::try_from(active).unwrap_or(u32::MAX)),
            false => Duration::MAX,
        };
        for slot in slots {
            scrapers.spawn(scraper::run(Arc::clone(&self.common), slot, sink.clone(), stop.clone(), first_within));
        }
        Ok(())
    }
}
