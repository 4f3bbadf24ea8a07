//! Processor `relabel`: Prometheus's rules, for resource attributes and for sample labels.
//!
//! Rules see text. What they leave as it was keeps its type, and what they write is text. Only a
//! `keep` or `drop` of some sort changes a total.

mod names;
mod resource;
mod samples;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use profpipe_config::Problem;
use profpipe_config::relabel::{Rules, Verdict};
use profpipe_pipeline::{Context, Counter, Declaration, Factory, Pass, Processor};
use profpipe_profile::{Batch, Temporality};
use schemars::JsonSchema;
use serde::Deserialize;

/// The source label that holds a profile's kind.
const KIND: &str = "__profile_kind__";

/// The settings of `relabel`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// Rules for resource attributes, such as `service.name`. They drop whole profiles, and may choose them by
    /// the source label `__profile_kind__`. The default is none.
    resource: Rules,
    /// Rules for the labels of each sample. They drop single samples, and those that become equal are
    /// merged. The default is none.
    sample: Rules,
}

/// Rewrites attributes and labels.
pub(crate) struct Relabel {
    config: Config,
    dropped_samples: Counter,
}

impl Factory for Relabel {
    const NAME: &str = "relabel";
    const SUMMARY: &str = "Rewrites resource attributes and sample labels by Prometheus's rules.";
    type Config = Config;

    fn check(Config { resource, sample }: &Config) -> Result<Declaration, Problem> {
        if let Some(rule) = resource.first_writing_from(KIND) {
            let message = format_args!("`{KIND}` cannot set an attribute, since a source's kinds share one resource");
            return Err(Problem::at(format!("resource[{rule}]"), message).help("use it with `keep` or `drop`"));
        }
        let declaration =
            Declaration::default().warns(names::check(resource)?).filters(resource.filters() || sample.filters());
        Ok(if sample.is_empty() { declaration } else { declaration.reshapes_keys_by(sample.fingerprint()) })
    }

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        let dropped_samples = context.counter("relabel_dropped_samples", "Samples that a `sample` rule dropped");
        Ok(Self { config: config.clone(), dropped_samples })
    }
}

impl Processor for Relabel {
    fn process(&self, batch: &mut Batch, pass: &mut Pass<'_>) {
        let before = batch.profile_count();
        if !self.config.resource.is_empty() {
            resource::relabel(&self.config.resource, batch);
        }
        if !self.config.sample.is_empty() {
            batch.profiles.retain_mut(|profile| {
                let dropped = samples::relabel(&self.config.sample, profile);
                self.dropped_samples.add(&[], dropped as u64);
                // Without the empty baseline, `delta` would miss the first samples that the rules keep.
                dropped == 0 || !profile.is_empty() || profile.has(Temporality::Cumulative)
            });
        }
        // They describe the profiles, and would go out under a resource that no rule has rewritten.
        if batch.profile_count() == 0 {
            batch.attachments.clear();
        }
        (batch.profile_count()..before).for_each(|_| pass.dropped("filtered"));
    }
}

/// Attributes or labels as the rules see them.
type Texts = BTreeMap<String, String>;

/// What the rules make of `before`, less their scratch labels. `None` if they drop it.
fn apply(rules: &Rules, kind: &str, before: &Texts) -> Option<Texts> {
    let mut after = before.clone();
    (rules.apply_with(&[(KIND, kind)], &mut after) == Verdict::Keep).then(|| {
        after.retain(|name, _| !name.starts_with("__") || before.contains_key(name));
        after
    })
}
