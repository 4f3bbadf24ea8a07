//! Polls the files of one format, and turns what the store reports into metrics and log lines.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use profpipe_config::Problem;
use profpipe_pipeline::memory::{Memory, Part};
use profpipe_pipeline::{Context, Counter, Gauge, Stop};
use profpipe_symbols::jit::{Damage, Format, Report, Watch};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

use super::config::Common;

pub(super) struct Poller {
    pub(super) watch: Arc<Watch>,
    pub(super) context: Context,
    interval: Duration,
}

impl Poller {
    pub(super) fn new(format: Format, common: Common, context: &Context) -> Result<Self, Problem> {
        if !profpipe_symbols::HAS_PROCESSES {
            return Err(Problem::new("the files of a running process can be followed only on Linux")
                .help("`profpipe lookup` reads a copy of such a file anywhere"));
        }
        let watch = Arc::new(Watch::new(context.shared(), format, common.settings));
        Ok(Self { watch, context: context.clone(), interval: common.poll_interval })
    }

    /// Polls take no turn among the host's computations: waiting behind a batch would misdate entries.
    pub(super) async fn run(&self, stop: &Stop) -> Result<(), JoinError> {
        let metrics = Metrics::new(&self.context);
        let account = self.context.shared::<Memory>().account(Part::Symbols);
        loop {
            let watch = Arc::clone(&self.watch);
            let allowance = usize::try_from(account.allowance()).unwrap_or(usize::MAX);
            let (is_rationed, report) = spawn_blocking(move || (watch.ration(allowance), watch.poll())).await?;
            account.set(report.memory as u64);
            account.shed(if is_rationed { report.tally.damage(Damage::MemoryLimit) } else { 0 });
            metrics.record(&report);
            for fault in report.faults {
                self.context.faults().report(&format!("process {}", fault.pid), fault.reason, fault.message);
            }
            if timeout(self.interval, stop.requested()).await.is_ok() {
                break;
            }
        }
        // A receiver that was removed follows nothing any more; one that was changed has a successor.
        if stop.abandoned().now_or_never().is_some() {
            metrics.remove_levels();
        }
        Ok(())
    }
}

struct Metrics {
    bytes: Counter,
    entries: Counter,
    rewrites: Counter,
    unfinished_reads: Counter,
    damage: Counter,
    unusable: Counter,
    files: Gauge,
    ranges: Gauge,
    memory: Gauge,
    snapshot_age: Gauge,
}

impl Metrics {
    fn new(context: &Context) -> Self {
        let damage = context.counter("jit_damage", "Parts of JIT symbol files that were skipped or dropped");
        Damage::ALL.iter().for_each(|kind| damage.add(&[("reason", kind.reason())], 0));
        Self {
            bytes: context.counter("jit_read_bytes", "Bytes read from JIT symbol files"),
            entries: context.counter("jit_entries", "Lines and records that named JIT code"),
            rewrites: context.counter("jit_rewrites", "Times that a JIT symbol file was rewritten or replaced"),
            unfinished_reads: context
                .counter("jit_unfinished_reads", "Looks that left part of a JIT symbol file for later"),
            damage,
            unusable: context.counter("jit_unusable_files", "JIT symbol files that could not be opened or read"),
            files: context.gauge("jit_files", "JIT symbol files being followed"),
            ranges: context.gauge("jit_ranges", "Ranges of JIT code that have a name now"),
            memory: context.gauge("jit_memory_bytes", "Memory taken by the names of JIT code"),
            snapshot_age: context.gauge("jit_snapshot_age_seconds", "Age of the oldest perf map of a running JVM"),
        }
    }

    fn record(&self, report: &Report) {
        let tally = &report.tally;
        self.bytes.add(&[], tally.bytes);
        self.entries.add(&[], tally.entries);
        self.rewrites.add(&[], tally.rewrites);
        self.unfinished_reads.add(&[], tally.unfinished_reads);
        for kind in Damage::ALL.into_iter().filter(|kind| tally.damage(*kind) > 0) {
            self.damage.add(&[("reason", kind.reason())], tally.damage(kind));
        }
        for fault in report.faults.iter().filter(|fault| !fault.is_damage) {
            self.unusable.add(&[("reason", fault.reason)], 1);
        }
        self.files.set(&[], report.files as i64);
        self.ranges.set(&[], report.ranges as i64);
        self.memory.set(&[], report.memory as i64);
        match report.snapshot_age {
            Some(age) => self.snapshot_age.set(&[], age.as_secs() as i64),
            None => self.snapshot_age.remove(&[]),
        }
    }

    fn remove_levels(&self) {
        [&self.files, &self.ranges, &self.memory, &self.snapshot_age].iter().for_each(|gauge| gauge.remove(&[]));
    }
}
