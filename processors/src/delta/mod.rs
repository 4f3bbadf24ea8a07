//! Processor `delta`: turns cumulative columns into the growth since the last profile of their series.
//!
//! A series is an origin, a kind and its sample types. The deltas of a series add up to the growth of
//! its counters, and none is negative. Where the truth cannot be known, a lost window is chosen over a
//! false spike. Columns that are not cumulative are never touched, so a second `delta` changes nothing.

mod counters;
mod decision;
mod series;
#[cfg(test)]
mod tests;
mod upgrade;

use std::time::Duration;

use profpipe_config::{ByteSize, Problem};
use profpipe_pipeline::{Context, Counter, Declaration, Factory, Faults, Pass, Processor};
use profpipe_profile::{Batch, Cadence, Origin, Process, Profile, Temporality, Window};
use schemars::JsonSchema;
use serde::Deserialize;

use self::counters::Counters;
use self::decision::{Case, Decision, Outcome};
use self::series::{Baseline, Identity};

const DEFAULT_MAX_GAP: Duration = Duration::from_secs(600);

/// The settings of `delta`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// A profile that comes later than this after the last is only a new baseline, so that a long silence does not end
    /// in a spike. A value given here applies as it is, to every source. The default is 10m or three scrape intervals,
    /// whichever is longer, and no limit for files.
    max_gap: Option<profpipe_config::Duration>,
    /// The memory for baselines, which take about 22 bytes per key. Beyond it, idle series are forgotten first. The
    /// default is 256MiB.
    max_memory: ByteSize,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_gap: None, max_memory: ByteSize::mib(256) }
    }
}

/// Computes deltas.
pub struct Delta {
    max_gap: Option<Duration>,
    cases: Counter,
    faults: Faults,
}

impl Factory for Delta {
    const NAME: &str = "delta";
    const SUMMARY: &str = "Turns cumulative values into their growth since the last profile, across restarts.";
    type Config = Config;

    fn check(config: &Config) -> Result<Declaration, Problem> {
        if config.max_gap.is_some_and(|gap| gap.get().is_zero()) {
            return Err(Problem::at("max_gap", "must be more than 0"));
        }
        if config.max_memory.get() < 1024 {
            return Err(Problem::at("max_memory", "no baseline fits into this").help("give a unit, as in `256MiB`"));
        }
        Ok(Declaration::default().keeps_at_most(config.max_memory.get()))
    }

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        let cases = context.counter("delta_profiles", "Cumulative profiles, by how their delta was decided");
        Case::ALL.iter().for_each(|case| cases.add(&[("case", case.as_str())], 0));
        Ok(Self { max_gap: config.max_gap.map(|gap| gap.get()), cases, faults: context.faults().clone() })
    }
}

impl Processor for Delta {
    fn process(&self, batch: &mut Batch, pass: &mut Pass<'_>) {
        let (origin, process) = (&batch.origin, batch.process);
        batch.profiles.retain_mut(|profile| {
            !profile.has(Temporality::Cumulative) || self.subtract(profile, origin, process, pass)
        });
    }
}

impl Delta {
    /// Makes the profile a delta and stages its baseline. Returns whether there is something to send.
    fn subtract(&self, profile: &mut Profile, origin: &Origin, process: Option<Process>, pass: &mut Pass<'_>) -> bool {
        // The samples that it lacks would look like a restart, and those that it gained would count in full.
        if profile.is_piece {
            let line = format_args!(
                "the cumulative {} profile of {origin} came in pieces, so it was dropped; run `delta` in the \
                 profpipe that sent it, or raise that one's `max_request_size`",
                profile.kind.as_str().escape_debug(),
            );
            self.faults.report(origin.id(), "split_counter", line);
            pass.lost("split_counter");
            return false;
        }
        let Some(counters) = Counters::of(profile) else {
            let line = format_args!(
                "the {} profile of {origin} has a negative value in a cumulative column, so it was dropped; \
                 if it is a difference already, give it `temporality: delta`",
                profile.kind.as_str().escape_debug(),
            );
            self.faults.report(origin.id(), "negative_counter", line);
            pass.lost("negative_counter");
            return false;
        };
        let current = Baseline {
            time_nanos: profile.window.end_nanos(),
            period: profile.period,
            identity: Identity::of(profile, process),
            rows: Some(counters.to_rows()),
        };
        let (key, max_gap) = (series::key(origin, profile), self.max_gap(origin.cadence()));
        let mut series = pass.kept(&key).and_then(|stored| upgrade::read(stored, profile)).unwrap_or_default();
        let was_balanced = series.is_balanced;
        let setting = pass.upstream_settings() ^ origin.tenure();
        let Decision { case, outcome } = series.advance(current, &counters, setting, max_gap);
        self.cases.add(&[("case", case.as_str())], 1);

        let end_nanos = profile.window.end_nanos();
        let (values, start_nanos, reason_if_empty) = match outcome {
            Outcome::Growth { values, since_nanos } => (values, since_nanos, "unchanged"),
            Outcome::Everything { since_nanos } => (counters.into_values(), since_nanos, "unchanged"),
            Outcome::BaselineOnly => (counters.into_zeros(), end_nanos, "baseline"),
            Outcome::Ignored => {
                pass.dropped("unchanged");
                return false;
            }
            Outcome::Late => {
                let line = format_args!("a profile of {origin} is older than its baseline, so it was dropped");
                self.faults.report(origin.id(), "late", line);
                pass.dropped("late");
                return false;
            }
        };
        if series.is_balanced && !was_balanced {
            let line = format_args!(
                "{origin} answers from several processes in turn, as a load balancer does; their deltas will \
                 have gaps, so scrape each process at its own address"
            );
            self.faults.report(origin.id(), "load_balancer", line);
        }
        // Kept past the gap, so that a source that returns is counted as such and not as a new one.
        let keep_for =
            max_gap.filter(|_| origin.cadence() != Cadence::Recorded).map(|gap| gap.max(DEFAULT_MAX_GAP) * 2);
        pass.stage(&key, series.encode(), keep_for);

        values.write_to(profile);
        profile.window = Window::between(start_nanos, end_nanos);
        profile.remove_zero_samples();
        if profile.is_empty() {
            pass.dropped(reason_if_empty);
        }
        !profile.is_empty()
    }

    fn max_gap(&self, cadence: Cadence) -> Option<Duration> {
        self.max_gap.or(match cadence {
            Cadence::Recorded => None,
            Cadence::Every(interval) => Some(DEFAULT_MAX_GAP.max(interval.saturating_mul(3))),
            _ => Some(DEFAULT_MAX_GAP),
        })
    }
}
