//! Processes, their memory maps, and the files that name their code: ELF files, perf maps and jitdumps.
//!
//! Nothing here is async, and most of it reads files, so it runs off the I/O threads. The profiled
//! process controls those files: every read is bounded, and damage is counted, never fatal.

mod clock;
pub mod elf;
pub mod jit;
pub mod maps;
pub mod open_files;
pub mod process;
mod system;

use std::fmt::Write;

pub use clock::{Monotonic, namespace_offset};
pub use system::HAS_PROCESSES;

/// An id as profiles spell it: in lower-case hexadecimal.
fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        // Writing to a string cannot fail.
        let _ = write!(text, "{byte:02x}");
        text
    })
}
