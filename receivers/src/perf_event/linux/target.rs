//! One sampled process: applies its records, and sends a batch whenever its window ends.
//!
//! A window also ends at `exec`, so that a batch belongs to one program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use profpipe_profile::{Attributes, Batch, Cadence, Origin};
use profpipe_symbols::Monotonic;
use profpipe_symbols::maps::{Following, Region};
use profpipe_symbols::process::{Activity, Tracked};

use super::candidate::{Candidate, thread_name};
use super::events::Events;
use super::ledger::Ledger;
use super::outbox::Outbox;
use super::records::{Mapping, Record, Sample};
use super::report::Report;
use super::stack::{Code, Stack};
use super::window::Window;
use crate::perf_event::config::Settings;
use crate::settings::names_service;

/// After a gap in the records, the address space has a new snapshot within this time.
const SNAPSHOT_NANOS: u64 = 1_000_000_000;

/// What all targets use.
pub(super) struct Common {
    pub(super) receiver: String,
    pub(super) settings: Arc<Settings>,
    pub(super) report: Arc<Report>,
    pub(super) outbox: Outbox,
    pub(super) clock_offset: i64,
    pub(super) max_depth: usize,
    /// Whether time in the kernel is sampled.
    pub(super) sees_kernel: bool,
    pub(super) stack: Stack,
}

impl Common {
    /// The indexes of the selectors that match a process.
    pub(super) fn matching(&self, process: &Candidate) -> Vec<usize> {
        let selectors = self.settings.selectors.iter().enumerate();
        selectors
            .filter(|(_, selector)| selector.matches(process, &self.settings.pods))
            .map(|(index, _)| index)
            .collect()
    }
}

pub(super) struct Target {
    pub(super) process: Arc<Tracked>,
    _following: Following,
    pub(super) events: Events,
    facts: Candidate,
    /// The selectors that match. If none is left, no more samples count.
    pub(super) selectors: Vec<usize>,
    resource: Arc<Attributes>,
    /// Whether its selector's labels name its service.
    is_named: bool,
    /// Between an `exec` and the first mapping after it, which names the new program.
    awaits_executable: bool,
    /// The names of the threads that run.
    threads: HashMap<u32, Arc<str>>,
    code: Code,
    /// When mappings last went unreported.
    gap_at: Monotonic,
    window_start: Monotonic,
    /// None until there is a sample.
    window: Option<Window>,
    pub(super) ledger: Ledger,
}

impl Target {
    /// `events` have been watching `tids` since `start`.
    pub(super) fn new(process: Arc<Tracked>, events: Events, tids: &[u32], start: Monotonic, common: &Common) -> Self {
        let mut target = Self {
            _following: process.maps().follow(),
            // Read once the events are open, so that any later `exec` is reported.
            facts: Candidate::new(process.id().pid),
            process,
            events,
            selectors: Vec::new(),
            resource: Arc::default(),
            is_named: false,
            awaits_executable: false,
            threads: HashMap::default(),
            code: Code::default(),
            gap_at: Monotonic(0),
            window_start: start,
            window: None,
            ledger: Ledger::default(),
        };
        target.read_clock(common);
        target.select(None, common);
        target.learn_code();
        target.learn_threads(tids);
        target.note_samples(0, common);
        target
    }

    fn note_samples(&self, samples: u64, common: &Common) {
        self.process.extension::<Activity>().sampled(&common.receiver, self.resource.text("service.name"), samples);
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id().pid
    }

    /// Whether it has exited, or runs a program that is not selected or that the kernel does not let us watch.
    pub(super) fn is_over(&self) -> bool {
        self.threads.is_empty() || self.selectors.is_empty()
    }

    /// Matches it against the selectors anew. Its window must be empty, or of the same program.
    pub(super) fn select(&mut self, executable: Option<&str>, common: &Common) {
        self.facts = self.facts.refreshed(executable);
        self.selectors = common.matching(&self.facts);
        if let Some(&first) = self.selectors.first() {
            let labels = &common.settings.selectors[first].labels;
            self.resource = Arc::new(self.facts.resource(labels));
            self.is_named = names_service(labels);
        }
    }

    /// Follows a change in its pod, such as a removed annotation.
    pub(super) fn reconsider(&mut self, now: Monotonic, common: &Common) {
        if !self.awaits_executable && common.matching(&self.facts) != self.selectors {
            self.end_window(now, common);
            self.select(None, common);
        }
    }

    /// Replaces its events by ones that were opened a moment ago. Its window must be empty.
    pub(super) fn switch_to(&mut self, mut events: Events) {
        events.forget_threads(|tid| !self.threads.contains_key(&tid));
        self.events = events;
    }

    pub(super) fn apply(&mut self, time: Monotonic, record: Record<'_>, common: &mut Common) {
        match record {
            Record::Sample(sample) => self.sample(time, &sample, common),
            Record::Mapping(mapping) => self.mapping(time, mapping, common),
            Record::Name { tid, name, is_exec, .. } => {
                // Two events may report the same `exec`.
                if is_exec && !self.awaits_executable {
                    self.exec(time, common);
                }
                self.name_thread(tid, String::from_utf8_lossy(name).into());
            }
            Record::NewThread { tid, parent, .. } => {
                self.events.thread_started(tid, parent, time);
                let name = self.threads.get(&parent).cloned();
                self.name_thread(tid, name.unwrap_or_else(|| thread_name(self.pid(), tid).into()));
            }
            Record::Exit { tid, .. } => {
                self.events.thread_ended(tid);
                self.threads.remove(&tid);
            }
            Record::Lost(_) | Record::Throttle => {}
        }
    }

    fn sample(&mut self, time: Monotonic, sample: &Sample<'_>, common: &mut Common) {
        if self.selectors.is_empty() || !self.events.claims(sample) {
            return;
        }
        self.ledger.sample(self.events.period_nanos);
        let knew_code = self.code.is_known();
        common.stack.read(sample.chain, &mut self.code, common.max_depth);
        if knew_code && !self.code.is_known() {
            self.note_gap();
        }
        let name = self.threads.entry(sample.tid).or_insert_with(|| thread_name(sample.pid, sample.tid).into());
        let new_window = || Window::new(self.window_start, self.events.period_nanos, common.clock_offset);
        let window = self.window.get_or_insert_with(new_window);
        window.add(time, &common.stack, sample.tid, name, &common.settings);
        if window.is_full() {
            self.end_window(Monotonic(time.0 + 1), common);
        }
    }

    fn mapping(&mut self, time: Monotonic, mapping: Mapping<'_>, common: &Common) {
        let region = Region {
            start: mapping.addresses.start,
            end: mapping.addresses.end,
            file_offset: mapping.file_offset,
            device: rustix::fs::makedev(mapping.device.0, mapping.device.1),
            inode: mapping.inode,
            path: OsStr::from_bytes(mapping.path).into(),
            build_id: None,
        };
        // By now /proc may show a later program, or none.
        if self.awaits_executable && region.is_file() {
            self.awaits_executable = false;
            self.select(Some(&region.path.to_string_lossy()), common);
        }
        self.code.add(mapping.addresses);
        self.process.maps().record_mapping(time, region);
    }

    fn exec(&mut self, time: Monotonic, common: &Common) {
        self.end_window(time, common);
        self.process.maps().record_exec(time);
        self.events.executed(self.pid());
        self.threads.clear();
        self.code = Code::of([]);
        self.awaits_executable = true;
    }

    fn name_thread(&mut self, tid: u32, name: Arc<str>) {
        self.threads.insert(tid, name);
        if let Some(window) = &mut self.window {
            window.forget_thread(tid);
        }
    }

    /// Brings the threads in line with a listing, which may be a little old.
    pub(super) fn learn_threads(&mut self, tids: &[u32]) {
        let (pid, listed) = (self.pid(), tids.iter().copied().collect::<HashSet<_>>());
        let exists = |tid: u32| Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        for (tid, _) in self.threads.extract_if(|tid, _| !listed.contains(tid) && !exists(*tid)) {
            self.events.thread_ended(tid);
        }
        for &tid in tids {
            if !self.threads.contains_key(&tid) && exists(tid) {
                self.threads.insert(tid, thread_name(pid, tid).into());
            }
        }
    }

    pub(super) fn reread_names(&mut self, tids: &[u32]) {
        for &tid in tids {
            let name = thread_name(self.pid(), tid);
            if !name.is_empty() && self.threads.get(&tid).is_some_and(|known| **known != name) {
                self.name_thread(tid, name.into());
            }
        }
    }

    /// Notes that mappings may have gone unreported.
    pub(super) fn note_gap(&mut self) {
        self.process.maps().record_lost_events();
        (self.code, self.gap_at) = (Code::default(), Monotonic::now());
    }

    /// Makes up for lost records, any of which may have told of this process's threads or of an `exec`.
    pub(super) fn recover(&mut self, tids: &[u32], now: Monotonic, common: &Common) {
        self.note_gap();
        self.ledger.excuse();
        self.events.records_were_lost();
        self.learn_threads(tids);
        self.reread_names(tids);
        if let Ok(path) = self.process.read_link("exe")
            && let path = path.to_string_lossy()
            && (self.awaits_executable || !self.facts.runs(&path))
        {
            self.end_window(now, common);
            self.awaits_executable = false;
            self.select(Some(&path), common);
        }
    }

    fn learn_code(&mut self) {
        let regions = self.process.maps().regions();
        if !regions.is_empty() {
            self.code = Code::of(regions.iter().map(|region| region.start..region.end));
        }
    }

    /// Notes how much of the CPU time that can be sampled it has spent. Read the rings afterwards.
    pub(super) fn read_clock(&mut self, common: &Common) {
        if let Some((user, system)) = self.process.cpu_time() {
            self.ledger.clock(if common.sees_kernel { user + system } else { user });
        }
    }

    /// Reports the CPU time that its samples fall short by.
    pub(super) fn settle(&mut self, common: &Common) {
        if self.events.unsampled_threads > 0 {
            self.ledger.excuse();
        }
        let (millis, large_gap) = self.ledger.settle(self.events.period_nanos);
        if let Some(gap) = large_gap {
            common.report.large_gap(self.pid(), gap, self.events.period_nanos);
        }
        common.report.unsampled_cpu(millis);
    }

    /// Sends the window's samples, if it has any, and begins the next.
    pub(super) fn end_window(&mut self, end: Monotonic, common: &Common) {
        self.window_start = end.max(self.window_start);
        self.note_samples(self.window.as_ref().map_or(0, |window| window.tally.samples), common);
        let Some(window) = self.window.take() else { return };
        common.report.window(window.tally);
        let (bytes, clock_offset, id) = (window.bytes, window.clock_offset, self.process.id());
        match window.finish(end) {
            Ok(profile) => {
                let name = format!("{} process {}", common.receiver, id.pid);
                let origin = Origin::new(name, Cadence::Every(common.settings.interval));
                let mut batch = Batch::new(origin, Arc::clone(&self.resource), vec![profile]);
                (batch.process, batch.monotonic_offset_nanos) = (Some(id), Some(clock_offset));
                if !self.is_named {
                    // Lets `k8s_attributes` put the pod's service in its place.
                    batch.envelope.insert(
                        "perf_event.default_service_name",
                        self.resource.text("service.name").unwrap_or_default(),
                    );
                }
                common.outbox.post(batch, bytes, &self.process);
            }
            Err(error) => common.report.faults.report("sampling", "malformed", format_args!("lost a window: {error}")),
        }
        if !self.code.is_known() && end.0 > self.gap_at.0 + SNAPSHOT_NANOS {
            self.learn_code();
        }
    }
}
