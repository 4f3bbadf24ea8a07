//! A range of executable memory: as the kernel reports it, and as a profile names it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::files::Held;
use crate::hex;

/// What the kernel appends to the path of a file that was unlinked or replaced.
pub const DELETED: &str = " (deleted)";
const ANONYMOUS: &str = "[anon]";

/// An executable mapping, as the kernel reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Region {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file that `start` maps.
    pub file_offset: u64,
    /// The file's device, as `makedev` packs it, or 0.
    pub device: u64,
    /// The file's inode, or 0.
    pub inode: u64,
    /// The kernel's name for it: a path, perhaps followed by ` (deleted)`, or `[vdso]`, `//anon`, nothing.
    pub path: PathBuf,
    /// The file's GNU build id, if the kernel gave it.
    pub build_id: Option<Vec<u8>>,
}

impl Region {
    /// Whether a file backs it, and not merely the hidden one of shared or huge anonymous memory.
    pub fn is_file(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        let unlinked = path.strip_suffix(DELETED.as_bytes());
        path.starts_with(b"/")
            && !path.starts_with(b"//")
            && !matches!(unlinked.unwrap_or(path), b"/dev/zero" | b"/anon_hugepage")
            && !unlinked.is_some_and(|path| path.starts_with(b"/SYSV"))
    }

    /// The address at which the file's first byte would be. All parts of one mapping share it.
    pub(super) fn base(&self) -> u64 {
        self.start.wrapping_sub(self.file_offset)
    }
}

/// A region with what was found out about its file.
#[derive(Debug)]
pub struct Mapped {
    pub(super) region: Region,
    pub(super) name: String,
    pub(super) build_id: String,
    pub(super) file: Option<Arc<Held>>,
    /// A time at which it was mapped. A file that is younger is another, whatever its inode.
    pub(super) mapped_at: Option<SystemTime>,
}

impl Mapped {
    /// A region of which only the kernel's report is known.
    pub(super) fn new(mut region: Region) -> Self {
        let path = region.path.to_string_lossy();
        let name = match &*path {
            path if region.is_file() => path.strip_suffix(DELETED).unwrap_or(path),
            special @ ("[vdso]" | "[vsyscall]" | "[uprobes]") => special,
            _ => ANONYMOUS,
        };
        let name = name.to_owned();
        if !region.is_file() {
            // Records give anonymous memory its own address as an offset.
            region.file_offset = 0;
        }
        Self {
            build_id: hex(region.build_id.as_deref().unwrap_or_default()),
            region,
            name,
            file: None,
            mapped_at: None,
        }
    }

    /// The kernel's report.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The file's path without the mark of deletion, or `[vdso]`, or `[anon]`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file's GNU build id in hexadecimal, or nothing.
    pub fn build_id(&self) -> &str {
        &self.build_id
    }

    /// Whether an address that both cover means the same code in both.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let (own, others) = (&self.region, &other.region);
        if !own.is_file() || !others.is_file() {
            return self.name == other.name;
        }
        own.base() == others.base()
            && self.build_id == other.build_id
            && match (&self.file, &other.file) {
                (Some(own), Some(others)) => Arc::ptr_eq(own, others),
                (None, None) => self.identity() == other.identity(),
                _ => false,
            }
    }

    fn identity(&self) -> (u64, u64, &str) {
        (self.region.device, self.region.inode, &self.name)
    }
}
