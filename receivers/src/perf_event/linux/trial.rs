//! Samples one process for a moment, exactly as the receiver would, to find out whether that works.

use std::sync::Arc;
use std::time::{Duration, Instant};

use profpipe_symbols::process::Tracked;
use profpipe_symbols::{Monotonic, open_files};
use rustix::event::epoll;

use super::events::{Events, list_threads};
use super::kernel::Kernel;
use super::records::{Inbox, Record};
use super::refusal::Refusal;
use super::stack::{Code, Ending, Stack};

/// 499 Hz, so that a busy thread fills a trial in a fifth of a second.
const PERIOD_NANOS: u64 = 1_000_000_000 / 499;
const ENOUGH_STACKS: usize = 100;
const POLL: Duration = Duration::from_millis(10);

/// What a short spell of sampling showed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Trial {
    /// Whether the events include kernel code.
    pub sees_kernel: bool,
    /// The process's threads at the start.
    pub threads: usize,
    /// Those of them for which descriptors or locked memory did not suffice.
    pub unsampled_threads: usize,
    /// Empty if the process did not run.
    pub stacks: Vec<TrialStack>,
}

/// The user-space part of one sample.
#[derive(Debug)]
#[non_exhaustive]
pub struct TrialStack {
    /// When it was taken.
    pub time: Monotonic,
    /// Leaf first, and never empty.
    pub addresses: Vec<u64>,
    /// Whether it provably ends early for lack of frame pointers.
    pub is_cut: bool,
}

/// Why a process cannot be sampled. The text names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct TrialError(Refusal);

impl TrialError {
    /// The `reason` under which the receiver would count it.
    pub fn reason(&self) -> &'static str {
        self.0.reason()
    }
}

impl Trial {
    /// Blocks until it has 100 stacks, the process has exited, or `limit` has passed.
    pub fn run(process: &Tracked, limit: Duration) -> Result<Self, TrialError> {
        // As `profpipe run` does, or the trial would leave out threads that the receiver samples.
        open_files::raise_limit();
        Self::sample(process, limit).map_err(TrialError)
    }

    fn sample(process: &Tracked, limit: Duration) -> Result<Self, Refusal> {
        let pid = process.id().pid;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(|errno| Refusal::Other(errno.into()))?;
        let (mut kernel, mut inbox) = (Kernel::open(&Arc::new(epoll))?, Inbox::new());
        let tids = list_threads(pid).map_err(Refusal::of_target)?;
        let mut events = Events::open(&tids, PERIOD_NANOS, &mut kernel, &mut inbox)?;

        let regions = process.maps().regions();
        let ranges = regions.iter().map(|region| region.start..region.end);
        let mut code = if regions.is_empty() { Code::default() } else { Code::of(ranges) };
        let (mut stack, mut stacks, start) = (Stack::default(), Vec::new(), Instant::now());
        while stacks.len() < ENOUGH_STACKS && start.elapsed() < limit && process.is_alive() {
            std::thread::sleep(POLL);
            let now = Monotonic::now();
            kernel.collect(&mut inbox);
            events.collect(&mut inbox);
            inbox.drain(now, |time, record| match record {
                Record::Mapping(mapping) if mapping.pid == pid => code.add(mapping.addresses),
                Record::Sample(sample) if sample.pid == pid && events.claims(&sample) => {
                    stack.read(sample.chain, &mut code, usize::MAX);
                    if !stack.user.is_empty() && stacks.len() < ENOUGH_STACKS {
                        let is_cut = stack.ending == Ending::Broken;
                        stacks.push(TrialStack { time, addresses: stack.user.clone(), is_cut });
                    }
                }
                _ => {}
            });
        }
        let (sees_kernel, unsampled_threads) = (kernel.sees_kernel, events.unsampled_threads);
        Ok(Self { sees_kernel, threads: tids.len(), unsampled_threads, stacks })
    }
}
