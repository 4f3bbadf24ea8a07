//! Processor `lazy_maps`: gives raw addresses of a local process the mappings that they lie in.
//!
//! A profile that needs nothing is not touched, and costs no read. A frame without a mapping stays.

mod assign;
#[cfg(test)]
mod puppet;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use profpipe_config::{Duration, Problem};
use profpipe_pipeline::{Context, Counter, Factory, Faults, Pass, Processor};
use profpipe_profile::Batch;
use profpipe_symbols::maps::{Method, Miss, Policy};
use profpipe_symbols::process::{ProcessError, Processes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::assign::{Tally, assign, count_unassigned, needs_mappings};

/// The settings of `lazy_maps`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "LazyMaps")]
pub struct Config {
    /// How the kernel is asked about a process's mappings. Default: `auto`.
    method: MethodSetting,
    /// How long the text of a process's maps is believed, if `perf_event` does not sample it. A library
    /// that takes another's address can go unnoticed for this long. Default: 5s.
    max_age: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { method: MethodSetting::Auto, max_age: Duration::from_secs(5) }
    }
}

/// How the kernel is asked about mappings.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "MapsMethod")]
enum MethodSetting {
    /// `query` where the kernel has it, else `text`.
    Auto,
    /// About one mapping at a time, with the `PROCMAP_QUERY` ioctl of Linux 6.11. It is an error on a kernel without
    /// it.
    Query,
    /// By reading all of `/proc/PID/maps`.
    Text,
}

/// Gives raw addresses their mappings.
pub struct LazyMaps {
    policy: Policy,
    processes: Arc<Processes>,
    reads: Counter,
    addresses: Counter,
    faults: Faults,
}

impl Factory for LazyMaps {
    const NAME: &str = "lazy_maps";
    const SUMMARY: &str = "Gives raw addresses of local processes their mappings, reading no more than it must.";
    type Config = Config;

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        if !profpipe_symbols::HAS_PROCESSES {
            return Err(Problem::new("the mappings of a process can be read only on Linux"));
        }
        let method = match (config.method, Method::best()) {
            (MethodSetting::Text, _) => Method::Text,
            (MethodSetting::Query, Method::Text) => {
                let problem =
                    Problem::at("method", "this kernel does not answer PROCMAP_QUERY, which needs Linux 6.11");
                return Err(problem.help("use `auto`"));
            }
            (_, best) => best,
        };
        Ok(Self {
            policy: Policy { method, max_age: config.max_age.get() },
            processes: context.shared(),
            reads: context.counter("maps_reads", "Questions to the kernel about the mappings of a process"),
            addresses: context.counter("maps_addresses", "Distinct addresses of a profile that lacked a mapping"),
            faults: context.faults().clone(),
        })
    }
}

impl Processor for LazyMaps {
    fn process(&self, batch: &mut Batch, _: &mut Pass<'_>) {
        self.complete(batch);
        let reads = self.processes.take_reads();
        self.reads.add(&[("method", "query")], reads.queries);
        self.reads.add(&[("method", "text")], reads.texts);
    }
}

impl LazyMaps {
    fn complete(&self, batch: &mut Batch) {
        let mut profiles = batch.profiles.iter_mut().filter(|profile| needs_mappings(profile)).peekable();
        if profiles.peek().is_none() {
            return;
        }
        let Some(process) = batch.process else {
            // Its addresses may well be another machine's.
            return self.count("not_local", profiles.map(|profile| count_unassigned(profile)).sum());
        };
        let mut tally = Tally::default();
        match self.processes.get(process) {
            Ok(process) => {
                let mut session = process.maps().session(self.policy);
                profiles.for_each(|profile| assign(profile, &mut session, batch.monotonic_offset_nanos, &mut tally));
            }
            Err(error) => tally.miss(Miss::Process(error), profiles.map(|profile| count_unassigned(profile)).sum()),
        }

        self.count("mapped", tally.mapped);
        let (origin, mut failure) = (&batch.origin, None);
        for (miss, addresses) in tally.missed {
            self.count(miss.reason(), addresses);
            match miss {
                // An exit is no fault, and has no cure.
                Miss::Process(error) if !matches!(error, ProcessError::Exited(_)) => failure = Some(error),
                _ => {}
            }
        }
        match failure {
            Some(error) => {
                self.faults.report(origin.id(), error.reason(), format_args!("no mappings for {origin}: {error}"));
            }
            None => self.faults.clear(origin.id()),
        }
    }

    fn count(&self, outcome: &str, addresses: u64) {
        self.addresses.add(&[("outcome", outcome)], addresses);
    }
}
