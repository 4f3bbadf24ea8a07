//! Processor `prune`: removes frames and sample types, and caps depth and samples.
//!
//! Every column that stays keeps its total, and no stack loses all its frames. Only an explicit
//! `drop_frames` rule cuts in mid-stack: `leaf_frames` never hides what a runtime frame calls.

mod config;
mod names;
mod own_rule;
mod samples;
mod stacks;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashSet;
use profpipe_config::Problem;
use profpipe_pipeline::{Context, Counter, Declaration, Factory, Faults, Pass, Processor};
use profpipe_profile::{Batch, FunctionId, Kind, Origin, Profile};

use self::config::Config;
use self::names::{Names, RUNTIME_AND_ALLOCATORS};
use self::stacks::Cuts;

/// In other kinds the runtime's leaves are the finding: time in the collector, or the sort of wait.
const BUILT_IN_LEAF_KINDS: [&str; 3] = ["heap", "growth", "goroutine"];

/// Makes profiles smaller.
pub(crate) struct Prune {
    rules: Rules,
    folded: Counter,
    faults: Faults,
}

/// The settings, checked and compiled.
struct Rules {
    leaf: Names,
    is_leaf_built_in: bool,
    /// `None` is all.
    leaf_kinds: Option<Vec<Kind>>,
    drop: Names,
    keep: Names,
    sample_types: Option<Vec<String>>,
    drop_sample_types: Vec<String>,
    max_depth: Option<usize>,
    max_samples: Option<usize>,
}

impl Rules {
    fn new(config: &Config) -> Result<Self, Problem> {
        for (key, limit) in [("max_depth", config.max_depth), ("max_samples", config.max_samples)] {
            if limit.is_some_and(|limit| limit < 2) {
                let problem = Problem::at(key, "must be at least 2, since one stands for the remainder");
                return Err(problem.help("leave the key out for no limit"));
            }
        }
        match &config.sample_types {
            Some(types) if types.is_empty() => {
                let problem = Problem::at("sample_types", "the list is empty, so every profile would be dropped");
                return Err(problem.help("leave the key out to keep all"));
            }
            Some(_) if !config.drop_sample_types.is_empty() => {
                return Err(Problem::at("drop_sample_types", "`sample_types` decides this too").help("keep one"));
            }
            _ => {}
        }
        let invalid = |key| move |cause| Problem::at(key, format_args!("invalid regular expression: {cause}"));
        let is_leaf_built_in = config.leaf_frames.is_none();
        let leaf =
            config.leaf_frames.as_ref().map_or_else(|| Names::new(RUNTIME_AND_ALLOCATORS), |own| Names::new(&own.0));
        let leaf_kinds = config.leaf_kinds.as_ref().map(|kinds| kinds.iter().map(|kind| Kind::named(kind)).collect());
        Ok(Self {
            leaf: leaf.map_err(invalid("leaf_frames"))?,
            is_leaf_built_in,
            leaf_kinds: leaf_kinds.or_else(|| is_leaf_built_in.then(|| BUILT_IN_LEAF_KINDS.map(Kind::named).into())),
            drop: Names::new(&config.drop_frames.0).map_err(invalid("drop_frames"))?,
            keep: Names::new(&config.keep_frames.0).map_err(invalid("keep_frames"))?,
            sample_types: config.sample_types.clone(),
            drop_sample_types: config.drop_sample_types.clone(),
            max_depth: config.max_depth,
            max_samples: config.max_samples,
        })
    }

    fn keeps_type(&self, name: &String) -> bool {
        self.sample_types.as_ref().is_none_or(|kept| kept.contains(name)) && !self.drop_sample_types.contains(name)
    }
}

impl Factory for Prune {
    const NAME: &str = "prune";
    const SUMMARY: &str = "Removes runtime frames and sample types, and caps depth and samples, keeping totals.";
    type Config = Config;

    fn check(config: &Config) -> Result<Declaration, Problem> {
        let rules = Rules::new(config)?;
        let chooses_types = rules.sample_types.is_some() || !rules.drop_sample_types.is_empty();
        let mut declaration = Declaration::default().reshapes_keys().filters(chooses_types);
        if rules.max_samples.is_some() {
            let reason = "`max_samples` keeps other samples each time, which would look like restarts";
            declaration = declaration.comes_after("delta", reason);
        }
        if !(rules.leaf.is_empty() && rules.drop.is_empty()) {
            declaration = declaration.comes_after("symbolize", "it finds frames by their names");
        }
        Ok(declaration)
    }

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        Ok(Self {
            rules: Rules::new(config)?,
            folded: context.counter("prune_folded_samples", "Samples that `max_samples` added to the remainder"),
            faults: context.faults().clone(),
        })
    }
}

impl Processor for Prune {
    fn process(&self, batch: &mut Batch, pass: &mut Pass<'_>) {
        batch.profiles.retain_mut(|profile| {
            let columns = profile.columns().len();
            profile.retain_columns(|column| self.rules.keeps_type(&column.value_type.name));
            if profile.columns().len() < columns {
                if profile.columns().is_empty() {
                    pass.dropped("filtered");
                    return false;
                }
                profile.remove_zero_samples();
            }
            self.shorten(profile, &batch.origin);
            if let Some(limit) = self.rules.max_samples {
                self.folded.add(&[], samples::cap(profile, limit) as u64);
            }
            true
        });
    }
}

impl Prune {
    fn shorten(&self, profile: &mut Profile, origin: &Origin) {
        let (rules, own, nothing) = (&self.rules, self.take_own_rule(profile, origin), Names::default());
        let strips_leaves = rules.leaf_kinds.as_ref().is_none_or(|kinds| kinds.contains(&profile.kind));
        let cuts = Cuts {
            drop: &rules.drop,
            dropped_by_own_rule: &own,
            keep: &rules.keep,
            leaf: if strips_leaves { &rules.leaf } else { &nothing },
            strips_allocator_libraries: strips_leaves && rules.is_leaf_built_in,
            max_depth: rules.max_depth,
        };
        if cuts.apply(profile) {
            profile.merge_equal_samples();
        }
    }

    /// Takes the rule out of the profile, so that no viewer applies it again. One that cannot be used stays.
    fn take_own_rule(&self, profile: &mut Profile, origin: &Origin) -> HashSet<FunctionId> {
        if profile.notes.drop_frames.is_empty() && profile.notes.keep_frames.is_empty() {
            return HashSet::default();
        }
        match own_rule::dropped_functions(profile) {
            Ok(dropped) => {
                let notes = Arc::make_mut(&mut profile.notes);
                (notes.drop_frames, notes.keep_frames) = Default::default();
                dropped
            }
            Err(cause) => {
                let line = format_args!(
                    "a profile of {origin} has its own `drop_frames` or `keep_frames`, which was not applied: \
                     {cause}; correct it in the profiler that wrote it"
                );
                self.faults.report(origin.id(), "invalid_rule", line);
                HashSet::default()
            }
        }
    }
}
