//! Processor `remote_symbolization`: turns addresses in ELF files into those that the files themselves use,
//! and says which files they are, so that a backend can name them.
//!
//! A mapping holds one kind of address. So where only some of its frames are rewritten, the rest move
//! to a copy of it as it was. A second pass finds nothing to do.

mod rewrite;

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use profpipe_config::Problem;
use profpipe_pipeline::{Context, Counter, Declaration, Factory, Faults, Pass, Processor};
use profpipe_profile::Batch;
use profpipe_symbols::elf::{ElfStore, Finder};
use profpipe_symbols::process::Processes;
use schemars::JsonSchema;
use serde::Deserialize;

use self::rewrite::Outcome;
use crate::symbolize::frames;

/// The settings of `remote_symbolization`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Directories that hold the binaries, or the debug files, of profiles whose process is not at hand.
    /// A file is found as `.build-id/ab/cdef.debug` or under its own name. The default is `[/usr/lib/debug]`.
    search_paths: Vec<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self { search_paths: frames::default_search_paths() }
    }
}

/// Rewrites addresses to those of their ELF files.
pub struct RemoteSymbolization {
    search_paths: Vec<PathBuf>,
    processes: Arc<Processes>,
    elf: Arc<ElfStore>,
    frames: Counter,
    faults: Faults,
}

impl Factory for RemoteSymbolization {
    const NAME: &str = "remote_symbolization";
    const SUMMARY: &str = "Rewrites addresses to ELF addresses and adds build ids, so that a backend can name them.";
    type Config = Config;

    fn check(config: &Config) -> Result<Declaration, Problem> {
        frames::check_search_paths(&config.search_paths)?;
        Ok(Declaration::default()
            .reshapes_keys()
            .comes_after("delta", "a file that is out of reach for one profile would change its keys")
            .comes_after("lazy_maps", "it cannot find the file of an address without a mapping")
            .comes_after("symbolize", "JIT names are found by the process's own addresses"))
    }

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        let frames = context.counter("remote_symbolization_frames", "Frames with an address, by what became of it");
        frames.add(&Outcome::Rewritten.labels(), 0);
        Ok(Self {
            search_paths: config.search_paths.clone(),
            processes: context.shared(),
            elf: context.shared(),
            frames,
            faults: context.faults().clone(),
        })
    }
}

impl Processor for RemoteSymbolization {
    fn process(&self, batch: &mut Batch, _: &mut Pass<'_>) {
        let finder = Finder::new(&self.elf, &self.search_paths, frames::access(batch, &self.processes, &self.faults));
        let mut tally = HashMap::default();
        for profile in &mut batch.profiles {
            rewrite::profile(profile, &finder, &self.faults, &mut tally);
        }
        for (outcome, frames) in tally {
            self.frames.add(&outcome.labels(), frames);
        }
    }
}
