//! Finds and opens a process's perf map or jitdump.
//!
//! The process controls these paths. They are resolved inside its root, and only regular files that it
//! or root owns are accepted: in a shared `/tmp`, anyone could have put one there.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::decoder::Format;
use crate::maps::{DELETED, Region};
use crate::process::{Tracked, reopen};

/// Whose file is wanted.
#[derive(Clone, Copy)]
pub(super) enum Writer<'a> {
    Visible(&'a Tracked),
    /// A process of which only the number is known.
    Unseen(u32),
}

impl Writer<'_> {
    pub(super) fn pid(self) -> u32 {
        match self {
            Self::Visible(process) => process.id().pid,
            Self::Unseen(pid) => pid,
        }
    }
}

/// A file that is there, or may be, but cannot be used.
#[derive(Debug)]
pub(super) struct Unusable {
    pub(super) path: PathBuf,
    pub(super) error: io::Error,
}

impl Unusable {
    pub(super) fn reason(&self) -> &'static str {
        match self.error.kind() {
            io::ErrorKind::PermissionDenied => "permission_denied",
            io::ErrorKind::InvalidInput => "not_a_file",
            io::ErrorKind::InvalidData => "foreign_owner",
            io::ErrorKind::NotFound => "deleted",
            _ => "unreadable",
        }
    }

    pub(super) fn cure(&self) -> &'static str {
        match self.error.kind() {
            io::ErrorKind::PermissionDenied => {
                "; run profpipe as the process's user and group, or grant it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
            }
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => "; remove it and restart the process",
            io::ErrorKind::NotFound => "; restart the process, or grant profpipe CAP_CHECKPOINT_RESTORE",
            _ => "",
        }
    }
}

/// The file and its path, or `None` if the process has written none.
pub(super) fn open(
    writer: Writer<'_>,
    format: Format,
    directories: &[PathBuf],
) -> Result<Option<(File, PathBuf)>, Unusable> {
    let process = match writer {
        Writer::Visible(process) => process,
        Writer::Unseen(pid) => {
            return first_of(directories.iter().map(|directory| directory.join(format.file_name(pid))), open_here);
        }
    };
    let name = format.file_name(process.namespace_pid());
    let configured = || directories.iter().map(|directory| directory.join(&name));
    let usual = match format {
        Format::PerfMap => Some(Path::new("/tmp").join(&name)),
        Format::Jitdump => match marker(process, &name) {
            Some(region) if !region.path.ends_with(&name) => return open_deleted(process, region).map(Some),
            region => region.map(|region| region.path),
        },
    };
    let is_announced = format == Format::Jitdump && usual.is_some();
    let owned = |file: File| check_owner(file, process);
    let inside = first_of(usual.into_iter().chain(configured()), |path| process.open(path).and_then(owned));
    // Every container has a PID 1, so a file in our own directories needs a sign that it is this one's.
    let is_denied = matches!(&inside, Err(unusable) if unusable.error.kind() == io::ErrorKind::PermissionDenied);
    let may_be_here = is_announced || is_denied || process.namespace_pid() == writer.pid();
    if matches!(inside, Ok(Some(_))) || !may_be_here {
        return inside;
    }
    first_of(configured(), |path| open_here(path).and_then(owned))?.map_or(inside, |found| Ok(Some(found)))
}

/// A runtime announces its jitdump by mapping it as executable.
fn marker(process: &Tracked, name: &str) -> Option<Region> {
    let regions = process.maps().regions();
    let named = |name: &str| regions.iter().find(|region| region.path.ends_with(name));
    named(name).or_else(|| named(&format!("{name}{DELETED}"))).cloned()
}

/// A cleaner of `/tmp` may have been there, and the process writes on.
fn open_deleted(process: &Tracked, region: Region) -> Result<(File, PathBuf), Unusable> {
    let opened = process.maps().open_file(region.start, region.file_offset, &region.path.to_string_lossy());
    match opened.and_then(|file| file.try_clone()) {
        Ok(file) => Ok((file, region.path)),
        Err(error) => Err(Unusable { path: region.path, error: io::Error::new(io::ErrorKind::NotFound, error) }),
    }
}

fn first_of(
    paths: impl Iterator<Item = PathBuf>,
    open: impl Fn(&Path) -> io::Result<File>,
) -> Result<Option<(File, PathBuf)>, Unusable> {
    let mut failure = None;
    for path in paths {
        match open(&path) {
            Ok(file) => return Ok(Some((file, path))),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            Err(error) => failure = failure.or(Some(Unusable { path, error })),
        }
    }
    failure.map_or(Ok(None), Err)
}

/// Opens a file in our own root. A symlink there was made by the target, and could point anywhere.
fn open_here(path: &Path) -> io::Result<File> {
    let handle = File::options()
        .read(true)
        .custom_flags(crate::system::HANDLE.bits().cast_signed() | libc::O_NOFOLLOW)
        .open(path)?;
    if handle.metadata()?.is_symlink() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is a symlink, and only regular files are read"));
    }
    reopen(&handle)
}

fn check_owner(file: File, process: &Tracked) -> io::Result<File> {
    let (owner, (user, _)) = (file.metadata()?.uid(), process.owner());
    if owner == 0 || owner == user {
        return Ok(file);
    }
    let message = format!("it belongs to user {owner}, and the process to user {user}");
    Err(io::Error::new(io::ErrorKind::InvalidData, message))
}
