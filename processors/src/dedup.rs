//! Processor `dedup`: samples of equal stack and labels become one. Totals, timestamps and span links survive.

use profpipe_config::Problem;
use profpipe_pipeline::{Context, Counter, Factory, Pass, Processor};
use profpipe_profile::Batch;
use schemars::JsonSchema;
use serde::Deserialize;

/// `dedup` has no settings.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {}

/// Merges equal samples.
pub struct Dedup {
    merged: Counter,
}

impl Factory for Dedup {
    const NAME: &str = "dedup";
    const SUMMARY: &str = "Merges samples that have the same stack and labels.";
    type Config = Config;

    fn build(_: &Config, context: &Context) -> Result<Self, Problem> {
        Ok(Self { merged: context.counter("dedup_merged_samples", "Samples that were added to an equal one") })
    }
}

impl Processor for Dedup {
    fn process(&self, batch: &mut Batch, _: &mut Pass<'_>) {
        let merged: usize = batch.profiles.iter_mut().map(|profile| profile.merge_equal_samples()).sum();
        self.merged.add(&[], merged as u64);
    }
}
