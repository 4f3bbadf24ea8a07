//! Finds the very file behind a mapping, and holds it open against deletion and the process's exit.
//!
//! A path is only a hint: whatever it leads to counts only if it is the file that the kernel reported.
//! An inode is only a hint too, once the mapping may have ended: the next file to be created often gets it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use super::build_id;
use super::region::{DELETED, Mapped, Region};
use crate::process::{Directory, lock, reopen};
use crate::{Monotonic, hex, open_files};

const MAX_HELD_FILES: usize = 8192;
const OVERLAYFS: u32 = 0x794c_7630;
const BTRFS: u32 = 0x9123_683e;
const BCACHEFS: u32 = 0xca45_1a4e;

/// A file and its content, as far as `fstat` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), size: file.size(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// An open ELF file. While it is held, no other file gets its inode.
#[derive(Debug)]
pub(super) struct Held {
    file: Arc<File>,
    stamp: Stamp,
}

impl Held {
    /// Whether nobody has written to it since it was found.
    pub(super) fn is_intact(&self) -> bool {
        self.file.metadata().is_ok_and(|now| Stamp::of(&now) == self.stamp)
    }

    /// The file, if it [is intact](Self::is_intact).
    pub(super) fn intact_file(&self) -> Option<Arc<File>> {
        self.is_intact().then(|| Arc::clone(&self.file))
    }

    /// Whether it already was what it is now at `time`.
    pub(super) fn existed_at(&self, time: Monotonic) -> bool {
        self.file.metadata().is_ok_and(|metadata| !is_younger(&metadata, wall_time(time)))
    }
}

/// The held files of all processes: a library that many have mapped takes one descriptor.
#[derive(Default)]
pub(super) struct HeldFiles(Mutex<HashMap<Stamp, Weak<Held>>>);

impl HeldFiles {
    /// Looks for a region's file, and holds it if it is an ELF file and there is room.
    /// The region is known to have been mapped at `time`.
    pub(super) fn examine(&self, directory: &Directory, region: Region, time: Monotonic) -> Mapped {
        let mut mapped = Mapped::new(region);
        mapped.mapped_at = Some(wall_time(time));
        let Ok(file) = find(directory, &mapped) else { return mapped };
        // In this order, so that the metadata shows any write that the id may stem from.
        let id = build_id::read(&file);
        let Ok(metadata) = file.metadata() else { return mapped };
        if is_successor(&metadata, &mapped) {
            return mapped;
        }
        let path = mapped.region.path.to_string_lossy();
        let is_found_by_path = || {
            let named = directory.open_in_root(&mapped.region.path).and_then(|file| file.metadata());
            named.is_ok_and(|named| Stamp::of(&named) == Stamp::of(&metadata))
        };
        if path.ends_with(DELETED) && is_found_by_path() {
            // That is its real name.
            mapped.name = path.into_owned();
        }
        if let Some(id) = id {
            mapped.build_id = hex(&id);
            mapped.file = self.hold(file, Stamp::of(&metadata));
        }
        mapped
    }

    fn hold(&self, file: File, stamp: Stamp) -> Option<Arc<Held>> {
        let mut files = lock(&self.0);
        if let Some(held) = files.get(&stamp).and_then(Weak::upgrade) {
            return Some(held);
        }
        let capacity = (open_files::limit() / 4).min(MAX_HELD_FILES);
        if files.len() >= capacity {
            files.retain(|_, held| held.strong_count() > 0);
        }
        (files.len() < capacity).then(|| {
            let held = Arc::new(Held { file: Arc::new(file), stamp });
            files.insert(stamp, Arc::downgrade(&held));
            held
        })
    }
}

/// Opens a mapping's file. Others may share the descriptor, and so its position.
pub(super) fn open(directory: &Directory, mapped: &Mapped) -> io::Result<Arc<File>> {
    match &mapped.file {
        Some(held) if held.is_intact() => Ok(Arc::clone(&held.file)),
        // A mere change of its time leaves the build id.
        Some(held) if !mapped.build_id.is_empty() && has_build_id(&held.file, &mapped.build_id) => {
            Ok(Arc::clone(&held.file))
        }
        Some(_) => Err(io::Error::new(io::ErrorKind::NotFound, "it was overwritten after the process had mapped it")),
        None => find(directory, mapped).map(Arc::new),
    }
}

fn find(directory: &Directory, mapped: &Mapped) -> io::Result<File> {
    let region = &mapped.region;
    if !region.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "no file backs this memory"));
    }
    let routes: [&dyn Fn() -> io::Result<File>; 4] = [
        &|| directory.open_in_root(&region.path),
        &|| reopen(&directory.follow("exe")?),
        &|| reopen(&directory.follow(&format!("map_files/{:x}-{:x}", region.start, region.end))?),
        // Under `chroot`, the maps give the path from our root and not from the process's.
        &|| directory.open_in_root(region.path.strip_prefix(directory.link("root")?).map_err(io::Error::other)?),
    ];
    // Other files, such as a jitdump, are written to while they are mapped.
    let is_later_elf = |file: &File| {
        file.metadata().is_ok_and(|metadata| is_successor(&metadata, mapped)) && build_id::read(file).is_some()
    };
    let mut refusal = None;
    for (position, route) in routes.iter().enumerate() {
        match route() {
            Ok(file) if is_behind(&file, region, &mapped.build_id) && !is_later_elf(&file) => return Ok(file),
            Err(error) if position == 0 && error.kind() == io::ErrorKind::PermissionDenied => refusal = Some(error),
            _ => {}
        }
    }
    Err(match refusal {
        Some(error) => io::Error::new(
            error.kind(),
            "permission denied; run profpipe with the process's user and group, or give it CAP_SYS_PTRACE and \
             CAP_DAC_READ_SEARCH",
        ),
        None => replaced(),
    })
}

pub(super) fn replaced() -> io::Error {
    io::Error::new(
        io::ErrorKind::NotFound,
        "it was deleted or replaced before profpipe saw it; with CAP_CHECKPOINT_RESTORE it can be read for as \
         long as the process has it mapped",
    )
}

/// Whether a file came after the mapping, and no build id vouches for it.
fn is_successor(file: &Metadata, mapped: &Mapped) -> bool {
    mapped.build_id.is_empty() && mapped.mapped_at.is_some_and(|time| is_younger(file, time))
}

/// Whether a file was created or written after `time`. A date in the future is of another clock, and says nothing.
fn is_younger(file: &Metadata, time: SystemTime) -> bool {
    // Unlinking and renaming move this too, so it only stands in where the file system records no birth.
    let changed = || {
        let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)
    };
    let (dates, now) = ([file.created().ok().or_else(changed), file.modified().ok()], SystemTime::now());
    dates.into_iter().flatten().any(|date| time < date && date <= now)
}

/// A past time, by the clock that dates files.
fn wall_time(time: Monotonic) -> SystemTime {
    // Being preempted between the two readings makes the result too early, so the latest is the best.
    let read = |_| SystemTime::now().checked_sub(Duration::from_nanos(Monotonic::now().0.saturating_sub(time.0)));
    (0..3).filter_map(read).max().unwrap_or(SystemTime::UNIX_EPOCH)
}

fn has_build_id(file: &File, id: &str) -> bool {
    build_id::read(file).is_some_and(|own| hex(&own) == id)
}

fn is_behind(file: &File, region: &Region, build_id: &str) -> bool {
    if !build_id.is_empty() && !has_build_id(file, build_id) {
        return false;
    }
    let (Ok(metadata), Ok(system)) = (file.metadata(), rustix::fs::fstatfs(file)) else { return false };
    let is_same = is_same_inode((region.device, region.inode), (metadata.dev(), metadata.ino()), system.f_type as u32);
    // Another copy of the build will do only where the inode is unknown: it may be stripped, or laid out anew.
    is_same || (!build_id.is_empty() && (region.inode == 0 || system.f_type as u32 == OVERLAYFS))
}

/// Compares a device and inode from the maps with those from `fstat`.
fn is_same_inode(mapped: (u64, u64), opened: (u64, u64), file_system: u32) -> bool {
    match file_system {
        // `fstat` gives each subvolume a device of its own, and the maps give the whole file system's.
        BTRFS | BCACHEFS => mapped.1 == opened.1,
        // One side may show the layer's device, and `xino` puts the layer's number into an inode's top bits.
        OVERLAYFS => mapped.1 << 16 == opened.1 << 16,
        _ => mapped == opened,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_device_may_differ_only_where_the_file_system_has_two() {
        const EXT4: u32 = 0xef53;
        assert!(is_same_inode((8, 5), (8, 5), EXT4) && !is_same_inode((8, 5), (9, 5), EXT4));
        assert!(is_same_inode((8, 5), (9, 5), BTRFS) && !is_same_inode((8, 5), (8, 6), BTRFS));
        assert!(is_same_inode((8, 5), (9, 5 | 1 << 62), OVERLAYFS) && !is_same_inode((8, 5), (9, 6), OVERLAYFS));
    }
}
