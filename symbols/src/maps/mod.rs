//! The executable mappings of a process over time, and the files behind them.
//!
//! A followed process is known from one snapshot and the records of whoever follows it, and costs no
//! further reads. Of any other, the kernel is asked about the addresses that a batch uses.

mod build_id;
mod files;
mod history;
mod kernel;
mod query;
mod region;
mod session;
mod space;
mod text;

pub(crate) use history::Tenure;
pub use kernel::{Method, Reads};
pub use region::{DELETED, Mapped, Region};
pub use session::{Miss, Policy, Session};
pub use space::{AddressSpace, Following};

use std::sync::atomic::{AtomicU64, Ordering};

/// What the address spaces of all processes have in common.
#[derive(Default)]
pub(crate) struct Shared {
    files: files::HeldFiles,
    queries: AtomicU64,
    texts: AtomicU64,
}

impl Shared {
    pub(crate) fn take_reads(&self) -> Reads {
        Reads { queries: self.queries.swap(0, Ordering::Relaxed), texts: self.texts.swap(0, Ordering::Relaxed) }
    }
}
