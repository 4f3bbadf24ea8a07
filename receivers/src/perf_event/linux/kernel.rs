//! Opens perf events and their ring buffers, within the limits on descriptors and locked memory.
//!
//! There is one ring per CPU, which all sampled processes share, so locked memory does not grow with
//! their number. Each hangs on an idle event of our own thread, and so outlives any target.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io};

use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use profpipe_symbols::open_files;
use rustix::event::epoll;

use super::records::Inbox;
use super::refusal::Refusal;

/// Half of what a user may lock per CPU by default, and two seconds of the deepest stacks at 99 Hz.
const CPU_RING_BYTES: usize = 256 << 10;
/// Small enough for 1,000 threads in the other half, on a machine large enough to need such rings.
const THREAD_RING_BYTES: usize = 16 << 10;
/// Descriptors that events never take, since sockets and files need them. At least half stay free too.
const RESERVED_DESCRIPTORS: usize = 128;
/// `PERF_EVENT_IOC_SET_OUTPUT`.
const SET_OUTPUT: rustix::ioctl::Opcode = rustix::ioctl::opcode::none(b'$', 5);

/// The events that all receivers hold. The limit is the process's, so the count is too.
static OPEN_EVENTS: AtomicUsize = AtomicUsize::new(0);

/// One descriptor of those that events may take.
struct Lease(());

impl Lease {
    fn take() -> Result<Self, Refusal> {
        if spare_descriptors() == 0 {
            return Err(Refusal::Descriptors);
        }
        OPEN_EVENTS.fetch_add(1, Ordering::Relaxed);
        Ok(Self(()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        OPEN_EVENTS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// How many more events may be opened.
pub(super) fn spare_descriptors() -> usize {
    let limit = open_files::limit();
    limit.saturating_sub((limit / 2).max(RESERVED_DESCRIPTORS) + OPEN_EVENTS.load(Ordering::Relaxed))
}

/// An event that writes to a CPU's ring.
pub(super) struct Event {
    pub(super) counter: Counter,
    _lease: Lease,
}

/// An event with a ring of its own.
pub(super) struct Ring {
    pub(super) sampler: Sampler,
    _lease: Lease,
}

pub(super) struct Kernel {
    rings: Vec<(usize, Ring)>,
    /// Ready when a ring is half full.
    epoll: Arc<OwnedFd>,
    pub(super) sees_kernel: bool,
    /// Whether events can pass to new threads and not to new processes, which needs Linux 5.13.
    inherits_threads_only: bool,
}

impl Kernel {
    /// Finds out what is permitted, and maps the CPUs' rings.
    pub(super) fn open(epoll: &Arc<OwnedFd>) -> Result<Self, Refusal> {
        builder(Software::TASK_CLOCK).build().map_err(Refusal::of_own_event)?;
        let mut kernel = Self {
            rings: Vec::new(),
            epoll: Arc::clone(epoll),
            sees_kernel: builder(Software::TASK_CLOCK).include_kernel().build().is_ok(),
            inherits_threads_only: builder(Software::TASK_CLOCK).inherit(true).inherit_thread(true).build().is_ok(),
        };
        let (cpus, mut bytes) = (cpus(), CPU_RING_BYTES);
        loop {
            let ring = |&cpu| Ok((cpu, kernel.ring(builder(Software::DUMMY).one_cpu(cpu), bytes)?));
            match cpus.iter().map(ring).collect() {
                Ok(rings) => break kernel.rings = rings,
                Err(Refusal::LockedMemory) if bytes > THREAD_RING_BYTES => bytes /= 2,
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(kernel)
    }

    pub(super) fn cpu_count(&self) -> usize {
        self.rings.len()
    }

    /// Samples a thread and all that it starts from now on. The kernel allows this only CPU by CPU.
    pub(super) fn sample_with_heirs(&self, tid: u32, period_nanos: u64) -> Result<Vec<Event>, Refusal> {
        let mut builder = self.sampling(tid, period_nanos);
        builder.inherit(true).inherit_thread(self.inherits_threads_only);
        let event = |(cpu, ring): &(usize, Ring)| {
            let lease = Lease::take()?;
            let counter = builder.one_cpu(*cpu).build().map_err(Refusal::of_target)?;
            redirect(&counter, &ring.sampler).map_err(Refusal::of_target)?;
            Ok(Event { counter, _lease: lease })
        };
        self.rings.iter().map(event).collect()
    }

    /// Samples one thread on any CPU.
    pub(super) fn sample_alone(&self, tid: u32, period_nanos: u64) -> Result<Ring, Refusal> {
        self.ring(&self.sampling(tid, period_nanos), THREAD_RING_BYTES)
    }

    /// Empties the CPUs' rings.
    pub(super) fn collect(&mut self, inbox: &mut Inbox) {
        self.rings.iter_mut().for_each(|(_, ring)| inbox.collect(&mut ring.sampler));
    }

    fn sampling(&self, tid: u32, period_nanos: u64) -> Builder<'static> {
        let mut builder = builder(Software::TASK_CLOCK);
        builder
            .observe_pid(tid.cast_signed())
            .sample_period(period_nanos)
            // `records` reads exactly these fields.
            .sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::ID | SampleFlag::CPU | SampleFlag::CALLCHAIN)
            .sample_id_all(true)
            .exclude_kernel(!self.sees_kernel)
            .exclude_callchain_kernel(!self.sees_kernel)
            .mmap(true)
            .mmap2(true)
            .comm(true)
            .comm_exec(true)
            .task(true)
            // Enabling it later could miss a copy that a new thread is just inheriting.
            .enabled(true);
        builder
    }

    fn ring(&self, builder: &Builder<'_>, bytes: usize) -> Result<Ring, Refusal> {
        let lease = Lease::take()?;
        let sampler = builder.build().map_err(Refusal::of_target)?.sampled(bytes).map_err(Refusal::of_ring)?;
        // By edge, because the event of a thread that has exited stays ready.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&self.epoll, descriptor(&sampler), epoll::EventData::new_u64(0), flags)
            .map_err(|errno| Refusal::Other(errno.into()))?;
        Ok(Ring { sampler, _lease: lease })
    }
}

/// A disabled event on this thread, for user space only. Events that share a ring must share a clock.
fn builder(event: Software) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.clockid(Clock::new(libc::CLOCK_MONOTONIC));
    builder
}

#[allow(unsafe_code)]
fn descriptor(counter: &Counter) -> BorrowedFd<'_> {
    // SAFETY: the counter owns this descriptor, and keeps it open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(counter.as_raw_fd()) }
}

#[allow(unsafe_code)]
fn redirect(event: &Counter, ring: &Counter) -> io::Result<()> {
    // SAFETY: this request takes a descriptor by value, and touches none of our memory.
    let request = unsafe { rustix::ioctl::IntegerSetter::<SET_OUTPUT>::new_usize(ring.as_raw_fd() as usize) };
    // SAFETY: `event` is a perf event, for which the request means what is said above.
    Ok(unsafe { rustix::ioctl::ioctl(descriptor(event), request) }?)
}

/// The CPUs that a target may run on. A container's /sys may be absent, or list fewer than we can run on.
fn cpus() -> BTreeSet<usize> {
    let mut cpus = parse_cpu_list(&fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default());
    if let Ok(own) = rustix::thread::sched_getaffinity(None) {
        cpus.extend((0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| own.is_set(*cpu)));
    }
    cpus
}

fn parse_cpu_list(text: &str) -> BTreeSet<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().map(usize::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_list_may_have_holes() {
        assert_eq!(parse_cpu_list("0-2,5,8-9\n"), [0, 1, 2, 5, 8, 9].into());
        assert_eq!(parse_cpu_list(""), [].into());
    }
}
