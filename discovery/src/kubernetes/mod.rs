//! Kubernetes pods: one list-and-watch for each distinct [`Config`], shared by all that need pods.
//!
//! A component gets [`Watches`] from its context and takes a [`Watch`] in `build`, which starts nothing. Then it
//! subscribes to targets, or looks pods up in a [`Directory`]. The watch runs from its first use until its last
//! handle is dropped, so a successor's handle carries it across a reload. No failure removes a pod.

mod api;
mod attributes;
pub mod cgroup;
pub mod chart;
mod config;
mod directory;
mod fault;
mod follow;
mod interner;
mod labels;
mod pod;
mod store;
mod subscription;
#[cfg(test)]
mod tests;
mod watch;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use attributes::attributes;
pub use config::Config;
pub use directory::{Directory, Found, Key};
pub use fault::Fault;
pub use subscription::{Changes, Subscription};
pub use watch::{Status, Watch, Watches};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
