//! One process's address space: its history, and keeping that true.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use profpipe_profile::ProcessAddress;
use rustix::io::Errno;

use super::history::{Dating, History, Tenure};
use super::kernel::Source;
use super::{Mapped, Miss, Policy, Region, Session, Shared, files};
use crate::process::{Directory, ProcessError, lock};
use crate::{Monotonic, hex};

/// The least time between two snapshots that misses, lost records or searches ask for.
pub(super) const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// How long before their loss is reported records may have been lost.
const LOSS_DELAY: Duration = Duration::from_secs(2);
/// How long a replaced mapping is remembered, and its file held: far longer than a window.
const RETENTION: Duration = Duration::from_secs(900);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// The executable mappings of a process over time.
pub struct AddressSpace(Arc<Mutex<State>>);

/// A promise to report every new executable mapping, which lasts until this is dropped.
#[must_use = "the promise ends when this is dropped"]
pub struct Following(Arc<Mutex<State>>);

impl Drop for Following {
    fn drop(&mut self) {
        let (mut state, now) = (lock(&self.0), Monotonic::now());
        state.followers -= 1;
        (state.followed_until, state.checked) = (now, now);
    }
}

impl AddressSpace {
    pub(crate) fn new(directory: Arc<Directory>, shared: Arc<Shared>) -> Self {
        Self(Arc::new(Mutex::new(State {
            directory,
            shared,
            history: History::default(),
            source: None,
            policy: Policy::default(),
            followers: 0,
            followed_until: Monotonic(0),
            doubted_since: None,
            checked: Monotonic(0),
            snapshot: None,
            code_start: None,
            tidied: Monotonic::now(),
        })))
    }

    /// Takes a snapshot, and from then on relies on the caller's records instead of asking the kernel.
    /// Call it once the records are switched on, so that nothing falls in between.
    pub fn follow(&self) -> Following {
        let mut state = self.state();
        if state.followers == 0 {
            state.doubted_since = Some(state.checked);
            // A failure leaves the doubt, so the first lookup tries again and reports it.
            let _ = state.take_snapshot();
        }
        state.followers += 1;
        Following(Arc::clone(&self.0))
    }

    /// Notes a new executable mapping, and opens its file while that is still there. Any order will do.
    pub fn record_mapping(&self, time: Monotonic, region: Region) {
        self.state().admit(region, Dating { earliest: time, seen: time });
    }

    /// Notes that the process began another program, which ends all its mappings.
    pub fn record_exec(&self, time: Monotonic) {
        let mut state = self.state();
        state.history.exec(time);
        state.source = None;
    }

    /// Notes that records were lost just now. A new snapshot makes up for them.
    pub fn record_lost_events(&self) {
        let mut state = self.state();
        state.doubted_since.get_or_insert(Monotonic::ago(LOSS_DELAY));
        if state.is_older_than(MIN_INTERVAL) {
            // As in `follow`.
            let _ = state.take_snapshot();
        }
    }

    /// When the process last began another program. Without a record of that, it is the earliest time
    /// at which it can have done so.
    pub fn last_exec(&self) -> Option<Monotonic> {
        self.state().history.last_exec()
    }

    /// Since when an ELF file had been mapped at `address` at `time`, if one was. The kernel is not asked.
    pub(crate) fn elf_tenure(&self, address: u64, time: Monotonic) -> Option<Tenure> {
        self.state().history.elf_tenure(address, time)
    }

    /// The present regions, as of at most a second ago. Records tell of no unmapping, so those of a
    /// followed process include what it has unmapped and not reused.
    pub fn regions(&self) -> Vec<Region> {
        let mut state = self.state();
        if !state.is_recorded(None) && state.is_older_than(MIN_INTERVAL) {
            // What was last known is the best answer about a process that has exited.
            let _ = state.take_snapshot();
        }
        let mut all: Vec<_> = state.history.all_at(Monotonic::now()).map(|(_, mapped)| mapped).collect();
        all.dedup_by(|one, other| Arc::ptr_eq(one, other));
        all.into_iter().map(|mapped| mapped.region.clone()).collect()
    }

    /// Starts the lookups for one batch. Others who read this process's maps adopt the policy.
    pub fn session(&self, policy: Policy) -> Session<'_> {
        let mut state = self.state();
        state.policy = policy;
        if state.tidied < Monotonic::ago(TIDY_INTERVAL) {
            state.tidied = Monotonic::now();
            state.history.forget_before(Monotonic::ago(RETENTION));
        }
        Session::new(self, policy)
    }

    /// The mapping that covers one address now.
    pub fn lookup_now(&self, address: ProcessAddress) -> Result<Arc<Mapped>, Miss> {
        let policy = self.state().policy;
        Session::new(self, policy).lookup(address, None)
    }

    /// Opens the very file behind a profile's mapping, also if it was deleted or replaced since.
    /// The descriptor may be shared, so read it by position.
    ///
    /// It fails if different files of that name were mapped there in turn: see [`Self::open_build`].
    pub fn open_file(&self, start: u64, file_offset: u64, path: &str) -> io::Result<Arc<File>> {
        self.open_build(start, file_offset, path, "")
    }

    /// Like [`Self::open_file`], with the mapping's build id to tell a reloaded library from the one
    /// before. An id that none of them has is ignored, since it may be of another kind than GNU's.
    pub fn open_build(&self, start: u64, file_offset: u64, path: &str, build_id: &str) -> io::Result<Arc<File>> {
        let base = start.wrapping_sub(file_offset);
        let fits = |mapped: &&Arc<Mapped>| {
            mapped.region.base() == base && (mapped.name == path || mapped.region.path.as_os_str() == path)
        };
        // A held file with that id is the answer, whatever the kernel would say of the present.
        let has_id = |mapped: &&Arc<Mapped>| !build_id.is_empty() && mapped.build_id == build_id;
        let held = self.state().history.ever_at(start).filter(fits).find(has_id).and_then(|mapped| mapped.file.clone());
        if let Some(file) = held.and_then(|held| held.intact_file()) {
            return Ok(file);
        }
        let present = self.lookup_now(ProcessAddress(start));
        let state = self.state();
        let mut found: Vec<_> = state.history.ever_at(start).filter(fits).collect();
        if found.is_empty() {
            // Some profilers extend a mapping down to the start of its file.
            found.extend(state.history.all_at(Monotonic::now()).map(|(_, mapped)| mapped).find(fits));
        }
        if found.iter().any(|mapped| mapped.build_id == build_id) {
            found.retain(|mapped| mapped.build_id == build_id || build_id.is_empty());
        }
        let Some(newest) = found.first().copied().cloned() else {
            return Err(match present {
                Err(Miss::Process(error @ ProcessError::Denied(_))) => {
                    io::Error::new(io::ErrorKind::PermissionDenied, error)
                }
                Err(Miss::Process(error)) => io::Error::new(io::ErrorKind::NotFound, error),
                _ => io::Error::new(io::ErrorKind::NotFound, "the process does not have it mapped at that address"),
            });
        };
        // A profile without times speaks of the present, but a sampled one may mean any of them.
        let differs = |other: &&Arc<Mapped>| match newest.build_id.as_str() {
            "" => !other.is_like(&newest),
            id => other.build_id != id,
        };
        if state.was_ever_followed() && found.iter().any(differs) {
            // If some have an id, those without are the ones that were gone before they could be read.
            let with_id = found.iter().filter(|mapped| !mapped.build_id.is_empty()).count();
            if build_id.is_empty() && (1..found.len()).contains(&with_id) {
                return Err(files::replaced());
            }
            let cause = "different files of that name were mapped there in turn; link them with --build-id";
            return Err(io::Error::new(io::ErrorKind::NotFound, cause));
        }
        let directory = Arc::clone(&state.directory);
        drop(state);
        files::open(&directory, &newest)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

pub(super) struct State {
    directory: Arc<Directory>,
    shared: Arc<Shared>,
    pub(super) history: History,
    source: Option<Source>,
    policy: Policy,
    followers: usize,
    followed_until: Monotonic,
    /// Since when records may be missing.
    pub(super) doubted_since: Option<Monotonic>,
    /// When the kernel last answered.
    checked: Monotonic,
    /// When all regions were last asked for, and how that failed.
    pub(super) snapshot: Option<(Monotonic, Option<ProcessError>)>,
    /// An address in the main executable, and a time at which that held.
    pub(super) code_start: Option<(u64, Monotonic)>,
    tidied: Monotonic,
}

impl State {
    /// Whether the records tell all about that time.
    pub(super) fn is_recorded(&self, time: Option<Monotonic>) -> bool {
        self.doubted_since.is_none() && (self.followers > 0 || time.is_some_and(|time| time <= self.followed_until))
    }

    fn was_ever_followed(&self) -> bool {
        self.followers > 0 || self.followed_until > Monotonic(0)
    }

    /// Whether the last snapshot is, or there is none of this program.
    pub(super) fn is_older_than(&self, age: Duration) -> bool {
        self.snapshot.as_ref().is_none_or(|(time, _)| *time <= Monotonic::ago(age))
    }

    /// Looks for an `exec` without reading the maps. This also sees that of a `vfork`ed child, whose
    /// old descriptor lives on with its parent.
    pub(super) fn check_program(&mut self) {
        let has_changed = |source: &Source| {
            self.directory.live_thread().is_ok_and(|(_, stat)| {
                stat.layout.zip(source.layout).is_some_and(|(now, then)| now != then) || source.has_ended()
            })
        };
        if self.source.as_ref().is_none_or(has_changed) {
            // The question that follows meets the same failure.
            let _ = self.reopen();
        }
    }

    /// Replaces the source by one for the program that runs now.
    fn reopen(&mut self) -> io::Result<()> {
        let source = Source::open(&self.directory)?;
        if source.has_ended() {
            // The process is on its way out, and what is known of it stays true.
            return Err(Errno::SRCH.into());
        }
        if self.source.is_some() {
            let still_ran = self.doubted_since.map_or(self.checked, |doubted| doubted.max(self.checked));
            self.history.exec(Monotonic(still_ran.0 + 1));
            self.snapshot = None;
        }
        self.code_start = source.layout.map(|(code, _)| (code, Monotonic::now()));
        self.source = Some(source);
        Ok(())
    }

    fn ask<T>(&mut self, question: impl Fn(&Source, &Shared) -> io::Result<T>) -> Result<(T, Dating), ProcessError> {
        let attempt = |state: &Self| {
            // Dated before the answer, so that the record of a change that it misses is the newer news.
            let seen = Monotonic::now();
            Ok((question(state.source.as_ref().ok_or(Errno::SRCH)?, &state.shared)?, seen))
        };
        let result = attempt(self).or_else(|error: io::Error| match Errno::from_io_error(&error) {
            Some(Errno::SRCH) => self.reopen().and_then(|()| attempt(self)),
            _ => Err(error),
        });
        let (answer, seen) = result.map_err(|error| ProcessError::from_io(self.directory.pid, &error))?;
        let checked = std::mem::replace(&mut self.checked, seen);
        Ok((answer, Dating { earliest: self.doubted_since.unwrap_or(checked), seen }))
    }

    /// Asks about one address, and returns the region that covers it.
    pub(super) fn query(&mut self, address: u64) -> Result<Option<std::ops::Range<u64>>, ProcessError> {
        let (region, made) = self.ask(|source, shared| source.at_or_after(address, shared))?;
        Ok(region.filter(|region| region.start <= address).map(|region| {
            let range = region.start..region.end;
            self.admit(region, made);
            range
        }))
    }

    pub(super) fn take_snapshot(&mut self) -> Result<(), ProcessError> {
        self.check_program();
        let method = self.policy.method;
        let answer = self.ask(|source, shared| source.all(method, shared));
        self.snapshot = Some((Monotonic::now(), answer.as_ref().err().cloned()));
        let (regions, made) = answer?;
        self.doubted_since = None;
        let mut free = 0;
        for region in regions {
            self.history.set(free..region.start, None, made);
            free = region.end;
            self.admit(region, made);
        }
        self.history.set(free..u64::MAX, None, made);
        Ok(())
    }

    fn admit(&mut self, region: Region, made: Dating) {
        // A record is dated exactly. The kernel's answer is dated before it was given, and held until just now.
        let mapped_at = if made.earliest == made.seen { made.seen } else { Monotonic::now() };
        let is_unchanged = |known: &&Arc<Mapped>| {
            let key = |region: &Region| (region.start, region.end, region.file_offset, region.device, region.inode);
            key(&known.region) == key(&region)
                && known.file.as_ref().is_some_and(|file| file.is_intact() && file.existed_at(mapped_at))
                && region.build_id.as_ref().map_or(region.inode != 0, |id| hex(id) == known.build_id)
        };
        let range = region.start..region.end;
        let known = self.history.ever_at(region.start).next().filter(is_unchanged).cloned();
        let mapped = known.unwrap_or_else(|| Arc::new(self.shared.files.examine(&self.directory, region, mapped_at)));
        self.history.set(range, Some(&mapped), made);
    }
}
