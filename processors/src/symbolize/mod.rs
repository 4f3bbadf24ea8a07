//! Processor `symbolize`: gives names to the frames that have only an address.
//!
//! JIT names come first, whatever backs the address; then ELF files and the kernel. Addresses never
//! change, so neither do keys. A frame that has a name is left alone, and one that gets none stays.

mod flags;
pub(crate) mod frames;
mod jit;
mod native;
mod tally;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use profpipe_config::{ByteSize, Problem};
use profpipe_pipeline::memory::{Account, Memory, Part};
use profpipe_pipeline::{Context, Counter, Declaration, Factory, Faults, Gauge, Pass, Processor, lock};
use profpipe_profile::Batch;
use profpipe_symbols::elf::{ElfStore, Finder, MemoryClaim};
use profpipe_symbols::jit::{JitSession, JitStore};
use profpipe_symbols::process::{Activity, Processes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::native::Native;
use self::tally::Tally;

const MIN_MEMORY: ByteSize = ByteSize::mib(1);

/// The settings of `symbolize`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where names may come from. Their order here does not matter. Leave out `elf` to have the backend name those
    /// frames, after `remote_symbolization`. The default is `[jit, elf, kernel]`.
    sources: Vec<Source>,
    /// Directories that hold debug files, and the binaries of profiles from other machines. A file is
    /// found as `.build-id/ab/cdef.debug`, under its own name, or by a debug link. The default is
    /// `[/usr/lib/debug]`.
    search_paths: Vec<PathBuf>,
    /// The memory for symbol tables and DWARF. A file whose DWARF does not fit gives names without lines.
    /// All pipelines share one cache, of the largest size that any asks for. The default is 256MiB.
    max_memory: ByteSize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            sources: Source::ALL.into(),
            search_paths: frames::default_search_paths(),
            max_memory: ByteSize::bytes(ElfStore::DEFAULT_BUDGET),
        }
    }
}

/// A source of names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "SymbolSource")]
enum Source {
    /// Jitdumps and perf maps, which the receivers `jitdump` and `perf_map` read.
    Jit,
    /// Executables, shared libraries, their debug files, and the vDSO.
    Elf,
    /// `/proc/kallsyms`.
    Kernel,
}

impl Source {
    const ALL: [Self; 3] = [Self::Jit, Self::Elf, Self::Kernel];
}

/// Names frames.
pub struct Symbolize {
    sources: Vec<Source>,
    search_paths: Vec<PathBuf>,
    processes: Arc<Processes>,
    jit: Arc<JitStore>,
    elf: Arc<ElfStore>,
    _memory: MemoryClaim,
    account: Arc<Account>,
    frames: Counter,
    cache_bytes: Gauge,
    faults: Faults,
}

/// All pipelines share one cache, so they share its account too, for as long as any of them has a `symbolize`.
#[derive(Default)]
struct CacheAccount(Mutex<Weak<Account>>);

impl CacheAccount {
    fn get(&self, context: &Context) -> Arc<Account> {
        let mut known = lock(&self.0);
        let account = known.upgrade().unwrap_or_else(|| Arc::new(context.shared::<Memory>().account(Part::Symbols)));
        *known = Arc::downgrade(&account);
        account
    }
}

impl Factory for Symbolize {
    const NAME: &str = "symbolize";
    const SUMMARY: &str = "Names frames from jitdumps, perf maps, ELF files and the kernel's symbols.";
    type Config = Config;

    fn check(config: &Config) -> Result<Declaration, Problem> {
        if config.sources.is_empty() {
            return Err(Problem::at("sources", "is empty, so no frame would be named").help("list jit, elf or kernel"));
        }
        if config.max_memory.get() < MIN_MEMORY.get() {
            return Err(Problem::at("max_memory", "must be at least 1MiB").help("give a unit, as in `256MiB`"));
        }
        frames::check_search_paths(&config.search_paths)?;
        Ok(Declaration::default().comes_after("lazy_maps", "it cannot find the file of an address without a mapping"))
    }

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        let elf = context.shared::<ElfStore>();
        let frames = context.counter("symbolize_frames", "Frames that came without a name, by what became of them");
        Tally::announce(&frames);
        Ok(Self {
            sources: config.sources.clone(),
            search_paths: config.search_paths.clone(),
            processes: context.shared(),
            jit: context.shared(),
            _memory: elf.claim(config.max_memory.get()),
            account: context.shared::<CacheAccount>().get(context),
            elf,
            frames,
            cache_bytes: context.gauge("symbolize_cache_bytes", "The estimated memory of cached symbols and DWARF"),
            faults: context.faults().clone(),
        })
    }
}

impl Processor for Symbolize {
    fn process(&self, batch: &mut Batch, _: &mut Pass<'_>) {
        if !batch.profiles.iter().any(|profile| profile.tables().any_lacks_name()) {
            return;
        }
        let is_capped = self.elf.set_ceiling(self.account.allowance());
        let access = frames::access(batch, &self.processes, &self.faults);
        let activity = access.process.as_ref().map(|process| process.extension::<Activity>());
        let uses_jit = self.sources.contains(&Source::Jit);
        let mut session = uses_jit
            .then(|| jit::session(&self.jit, batch, access.process.as_ref()))
            .flatten()
            .filter(JitSession::has_files);
        let native = Native {
            sources: &self.sources,
            store: &self.elf,
            finder: Finder::new(&self.elf, &self.search_paths, access),
            is_of_this_machine: batch.process.is_some(),
            has_jit_files: session.is_some(),
            faults: &self.faults,
        };
        let mut tally = Tally::default();
        for profile in batch.profiles.iter_mut().filter(|profile| profile.tables().any_lacks_name()) {
            let mut named = flags::Named::default();
            if let Some(session) = &mut session {
                jit::name(profile, session, batch.monotonic_offset_nanos, &mut named, &mut tally);
            }
            // From here on, locations change only in place.
            let uses = profile.location_uses();
            native.name(profile, &uses, &mut named, &mut tally);
            flags::update(profile, &uses, &named);
        }
        if let Some(activity) = activity {
            activity.symbolized(batch.resource.text("service.name"), tally.outcomes());
        }
        tally.publish(&self.frames);
        let evictions = self.elf.take_evictions();
        self.account.set(self.elf.bytes());
        self.account.shed(if is_capped { evictions } else { 0 });
        self.cache_bytes.set(&[], self.elf.bytes().try_into().unwrap_or(i64::MAX));
    }
}
