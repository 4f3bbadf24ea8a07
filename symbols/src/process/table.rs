//! The processes that profpipe knows. One that somebody holds is never forgotten.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use profpipe_profile::Process;

use super::{Directory, ProcessError, Tracked, lock};
use crate::maps::{Reads, Shared};
use crate::open_files;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Longer than any usual interval between two profiles of a process.
const MAX_IDLE: Duration = Duration::from_secs(600);
const MAX_PROCESSES: usize = 8192;
/// A process takes three descriptors, so all together get less than half.
const DESCRIPTORS_PER_PROCESS: usize = 8;

/// All tracked processes. There is one of these per profpipe.
#[derive(Default)]
pub struct Processes {
    table: Arc<Mutex<Table>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Process, Entry>,
    has_sweeper: bool,
}

struct Entry {
    tracked: Arc<Tracked>,
    mentioned: Instant,
}

impl Entry {
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.tracked) > 1
    }
}

impl Processes {
    /// Whichever process has this PID now.
    pub fn track(&self, pid: u32) -> Result<Arc<Tracked>, ProcessError> {
        let (id, directory) = identify(pid)?;
        self.known(id).map_or_else(|| self.admit(id, directory), Ok)
    }

    /// This very process. After its exit it is found for as long as somebody holds it.
    pub fn get(&self, process: Process) -> Result<Arc<Tracked>, ProcessError> {
        if let Some(tracked) = self.known(process) {
            return Ok(tracked);
        }
        match identify(process.pid) {
            Ok((id, directory)) if id == process => self.admit(id, directory),
            Ok(_) | Err(ProcessError::NotFound(_)) => Err(ProcessError::Exited(process.pid)),
            Err(error) => Err(error),
        }
    }

    /// All that are tracked. This does not count as a mention of them.
    pub fn all(&self) -> Vec<Arc<Tracked>> {
        lock(&self.table).entries.values().map(|entry| Arc::clone(&entry.tracked)).collect()
    }

    /// How often the kernel was asked about mappings, by anyone, since the last call.
    pub fn take_reads(&self) -> Reads {
        self.shared.take_reads()
    }

    fn known(&self, id: Process) -> Option<Arc<Tracked>> {
        lock(&self.table).entries.get_mut(&id).map(|entry| {
            entry.mentioned = Instant::now();
            Arc::clone(&entry.tracked)
        })
    }

    fn admit(&self, id: Process, directory: Directory) -> Result<Arc<Tracked>, ProcessError> {
        let tracked = Tracked::new(id, directory, &self.shared)?;
        let mut table = lock(&self.table);
        if !table.has_sweeper {
            let (thread, swept) =
                (std::thread::Builder::new().name("process-sweep".into()), Arc::downgrade(&self.table));
            // If this fails the table is still bounded, and the next process brings another try.
            table.has_sweeper = thread.spawn(move || sweep_until_empty(&swept)).is_ok();
        }
        table.insert(tracked, (open_files::limit() / DESCRIPTORS_PER_PROCESS).min(MAX_PROCESSES))
    }
}

impl Table {
    fn insert(&mut self, tracked: Tracked, capacity: usize) -> Result<Arc<Tracked>, ProcessError> {
        if self.entries.len() >= capacity && !self.entries.contains_key(&tracked.id()) {
            let idlest = self.entries.iter().filter(|(_, entry)| !entry.is_held()).min_by_key(|(_, e)| e.mentioned);
            let id = *idlest.ok_or(ProcessError::TooMany(capacity))?.0;
            self.entries.remove(&id);
        }
        let entry = self.entries.entry(tracked.id());
        Ok(Arc::clone(&entry.or_insert_with(|| Entry { tracked: tracked.into(), mentioned: Instant::now() }).tracked))
    }

    fn sweep(&mut self, now: Instant) {
        self.entries.retain(|_, entry| {
            let idle = now - entry.mentioned;
            // A batch on its way from the receiver that mentioned the process holds nothing yet.
            entry.is_held() || idle < SWEEP_INTERVAL || (idle < MAX_IDLE && entry.tracked.is_alive())
        });
    }
}

/// A thread does this, since nobody may ever call again, and an exited process pins its mounts and files.
fn sweep_until_empty(table: &Weak<Mutex<Table>>) {
    loop {
        std::thread::sleep(SWEEP_INTERVAL);
        let Some(table) = table.upgrade() else { return };
        let mut table = lock(&table);
        table.sweep(Instant::now());
        if table.entries.is_empty() {
            table.has_sweeper = false;
            return;
        }
    }
}

/// The running process that has this PID.
pub(super) fn identify(pid: u32) -> Result<(Process, Directory), ProcessError> {
    let opened = Directory::open(pid).and_then(|directory| Ok((directory.stat()?, directory)));
    match opened.map_err(|error| ProcessError::from_io(pid, &error)) {
        Ok((stat, directory)) if stat.is_alive() => Ok((Process { pid, start_time: stat.start_time }, directory)),
        Ok(_) => Err(ProcessError::Exited(pid)),
        Err(ProcessError::Exited(_)) => Err(ProcessError::NotFound(pid)),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command, Stdio};
    use std::time::SystemTime;

    use super::*;

    /// A process that ends when its input does, which `wait` sees to.
    fn child() -> Child {
        Command::new("cat").stdin(Stdio::piped()).spawn().unwrap()
    }

    #[test]
    fn an_exited_process_lasts_as_long_as_it_is_held() {
        let (processes, before) = (Processes::default(), SystemTime::now());
        let mut child = child();
        let tracked = processes.track(child.id()).unwrap();
        let (id, slack) = (tracked.id(), Duration::from_secs(1));
        assert!(tracked.is_alive() && tracked.namespace_pid() == child.id());
        assert!((before - slack..SystemTime::now() + slack).contains(&tracked.started_at()));
        let extension = Arc::downgrade(&tracked.extension::<Mutex<u8>>());
        child.wait().unwrap();

        lock(&processes.table).sweep(Instant::now() + 2 * SWEEP_INTERVAL);
        assert!(!tracked.is_alive() && Arc::ptr_eq(&tracked, &processes.get(id).unwrap()));
        assert!(tracked.open(&std::env::current_exe().unwrap()).is_ok() && extension.upgrade().is_some());
        drop(tracked);
        let deadline = Instant::now() + 12 * SWEEP_INTERVAL;
        while extension.upgrade().is_some() {
            assert!(Instant::now() < deadline, "the process was never swept");
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(processes.get(id).unwrap_err(), ProcessError::Exited(id.pid));
    }

    #[test]
    fn an_earlier_owner_of_a_pid_and_a_thread_are_not_the_process() {
        let processes = Processes::default();
        let own = processes.track(std::process::id()).unwrap().id();
        let earlier = Process { start_time: own.start_time - 1, ..own };
        assert_eq!(processes.get(earlier).unwrap_err(), ProcessError::Exited(own.pid));
        let thread = || processes.track(rustix::thread::gettid().as_raw_pid() as u32).unwrap_err().reason();
        assert_eq!(std::thread::scope(|scope| scope.spawn(thread).join().unwrap()), "no_process");
    }

    #[test]
    fn room_is_made_only_at_the_cost_of_what_nobody_holds() {
        let (mut table, mut child) = (Table::default(), child());
        let mut insert = |pid| {
            let (id, directory) = identify(pid).unwrap();
            table.insert(Tracked::new(id, directory, &Arc::default()).unwrap(), 1)
        };
        let held = insert(std::process::id()).unwrap();
        assert_eq!(insert(child.id()).unwrap_err(), ProcessError::TooMany(1));
        drop(held);
        insert(child.id()).unwrap();
        assert_eq!(table.entries.len(), 1);
        table.sweep(Instant::now() + MAX_IDLE);
        assert!(table.entries.is_empty());
        child.wait().unwrap();
    }
}
