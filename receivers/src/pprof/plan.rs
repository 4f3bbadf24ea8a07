//! A receiver's checked settings for its targets, and the listed targets themselves. It does no I/O.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use profpipe_config::Problem;
use profpipe_config::relabel::Rules;
use profpipe_discovery::Sharding;
use profpipe_pipeline::lock;

use super::config::{Config, DEFAULT_PROFILES, EntryConfig, TargetConfig};
use super::entry::Entry;
use super::skipped::{Outcome, Reason, Skipped};
use super::target::{self, Surroundings, Target};
use crate::settings::{self, TextOrMap};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A fleet's targets ask for few different lists of profiles. So many are shared.
const MAX_SHARED_LISTS: usize = 64;

pub(super) struct Plan {
    pub(super) surroundings: Surroundings,
    pub(super) rules: Rules,
    pub(super) sharding: Option<Sharding>,
    /// What a target gives unless it chooses.
    pub(super) entries: Arc<[Entry]>,
    /// What it may choose from: `profiles`, or without that key all that Alloy's names stand for.
    pub(super) choices: Vec<Entry>,
    /// What became of each of `targets`.
    pub(super) listed: Vec<Outcome>,
    shared_lists: Mutex<Vec<Arc<[Entry]>>>,
}

impl Plan {
    /// `machine` is this host's name.
    pub(super) fn new(config: &Config, machine: &str) -> Result<Self, Problem> {
        if config.interval.get() < MIN_INTERVAL {
            return Err(Problem::at("interval", "the interval must be at least 100ms"));
        }
        let has_discovery = !config.discovery.0.is_empty();
        if config.targets.is_empty() && !has_discovery {
            let help = "add `targets: [localhost:6060]`, or `discovery`";
            return Err(Problem::at("targets", "there is nothing to scrape").help(help));
        }
        if let Some(sharding) = config.sharding {
            sharding.check().map_err(|problem| problem.under("sharding"))?;
        }
        // The default list has `cpu`, which must not stand in the way of targets that all have their own.
        let is_common_list_used = has_discovery || config.targets.iter().any(|target| target.0.profiles.is_none());
        let interval =
            if is_common_list_used { config.interval } else { profpipe_config::Duration::from_secs(u64::MAX) };
        let defaults = DEFAULT_PROFILES.map(|name| TextOrMap(EntryConfig::named(name)));
        let mut choices = Entry::list(config.profiles.as_deref().unwrap_or(&defaults), interval)?;
        let entries = choices.as_slice().into();
        if config.profiles.is_none() {
            choices.push(Entry::new(&EntryConfig::named("fgprof"), interval)?);
        }
        let mut plan = Self {
            surroundings: Surroundings::new(config, machine),
            rules: config.relabel_configs.clone(),
            sharding: config.sharding,
            entries,
            choices,
            listed: Vec::new(),
            shared_lists: Mutex::default(),
        };
        plan.listed = plan.list(config)?;
        Ok(plan)
    }

    fn list(&self, config: &Config) -> Result<Vec<Outcome>, Problem> {
        let mut outcomes = Vec::with_capacity(config.targets.len());
        let mut by_server = HashMap::<Arc<str>, Vec<(usize, Arc<Target>)>>::with_capacity(config.targets.len());
        for (position, TextOrMap(listed)) in config.targets.iter().enumerate() {
            let here = |problem: Problem| problem.under(format!("targets[{position}]"));
            let outcome = self.check_listed(listed, config).map_err(here)?;
            if let Ok(target) = &outcome {
                let namesakes = by_server.entry(Arc::clone(&target.server)).or_default();
                for (earlier, namesake) in namesakes.iter() {
                    if let Some(kind) = target.common_kind(namesake) {
                        let message = format!("targets[{earlier}] has this address too, so `{kind}` would count twice");
                        let help = "keep one, or give them other `profiles`";
                        return Err(here(Problem::at("endpoint", message).help(help)));
                    }
                }
                namesakes.push((position, Arc::clone(target)));
            }
            outcomes.push(outcome.and_then(|target| self.shard(target)));
        }
        Ok(outcomes)
    }

    fn check_listed(&self, listed: &TargetConfig, config: &Config) -> Result<Outcome, Problem> {
        let entries = match &listed.profiles {
            Some(own) => Entry::list(own, config.interval)?.into(),
            None => Arc::clone(&self.entries),
        };
        settings::check_labels(&listed.labels)?;
        let base = target::base(&listed.endpoint)?;
        if self.rules.is_empty() {
            return Ok(Ok(Arc::new(Target::new(base, &listed.labels, None, entries, &self.surroundings))));
        }
        match self.relabel_listed(&base, listed.labels.clone(), &entries) {
            Err(Skipped { reason, .. }) if reason.is_mistake() => {
                Err(Problem::new(format_args!("after `relabel_configs`: {reason}")))
            }
            outcome => Ok(outcome),
        }
    }

    /// The target, unless it is another shard's. All that share a server go to one shard, which finds duplicates.
    pub(super) fn shard(&self, target: Arc<Target>) -> Outcome {
        match self.sharding.and_then(|sharding| sharding.other_owner(&target.server)) {
            Some(owner) => Err(Skipped { name: (**target.origin.id()).into(), reason: Reason::OtherShard(owner) }),
            None => Ok(target),
        }
    }

    /// Whether any target is asked for counts since its process started.
    pub(super) fn scrapes_counters(&self, config: &Config) -> bool {
        let listed = self.listed.iter().flatten().map(|target| &target.entries);
        let discovered = (!config.discovery.0.is_empty()).then_some(&self.entries);
        listed.chain(discovered).any(|entries| entries.iter().any(Entry::is_cumulative))
    }

    /// How many recordings a target with the usual profiles has in progress, on average.
    pub(super) fn open_windows(&self) -> f64 {
        let share = |seconds| (seconds as f64 / self.surroundings.interval.as_secs_f64()).min(1.0);
        self.entries.iter().filter_map(|entry| entry.seconds).map(share).sum()
    }

    /// One copy of `entries` for all the targets that have them.
    pub(super) fn share(&self, entries: Vec<Entry>) -> Arc<[Entry]> {
        let mut lists = lock(&self.shared_lists);
        if let Some(list) = lists.iter().find(|list| ***list == *entries) {
            return Arc::clone(list);
        }
        let list: Arc<[Entry]> = entries.into();
        if lists.len() < MAX_SHARED_LISTS {
            lists.push(Arc::clone(&list));
        }
        list
    }
}
