//! Local processes: who they are, and a safe way to their files.
//!
//! A process is reached through a descriptor of its `/proc` directory, which the kernel binds to that
//! very process. Whoever gets its PID next is therefore never read in its place.

mod activity;
mod directory;
mod error;
mod root;
mod sockets;
mod stat;
mod table;
mod tracked;

pub use activity::{Activity, Record};
pub(crate) use directory::Directory;
pub use error::ProcessError;
pub(crate) use root::reopen;
pub use sockets::{Hold, Sockets, Wanted};
pub use table::Processes;
pub use tracked::Tracked;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The PIDs that `/proc` shows, without those of threads.
pub fn pids() -> impl Iterator<Item = u32> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|e| e.file_name().to_str()?.parse().ok())
}

/// A panic elsewhere costs one batch, and must not make a process unreadable for good.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
