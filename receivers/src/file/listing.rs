//! Finds the files that globs match: each once, in natural order. It blocks, and opens no file.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::order::natural;

/// One version of one file, under whatever name: a rename keeps it, and a write changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.size(), modified }
    }

    /// The stamp of what is at `path` now. A dangling link has its own.
    pub(super) fn at(path: &Path) -> io::Result<Self> {
        Ok(Self::of(&metadata(path)?))
    }
}

fn metadata(path: &Path) -> io::Result<Metadata> {
    fs::metadata(path).or_else(|_| fs::symlink_metadata(path))
}

#[derive(Clone, Debug)]
pub(super) struct Found {
    pub(super) path: PathBuf,
    pub(super) stamp: Stamp,
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: Vec<Found>,
    /// The globs that matched no file, each with whether it matched a directory.
    pub(super) unmatched: Vec<(String, bool)>,
    /// The places that could not be looked into.
    pub(super) unreadable: Vec<(PathBuf, io::Error)>,
}

impl Listing {
    /// Looks for files. The globs have been checked.
    pub(super) fn of(globs: &[String]) -> Self {
        let mut listing = Self::default();
        for glob in globs {
            listing.add(glob);
        }
        let files = &mut listing.files;
        // Of a file's names the real one is kept, rather than a link such as `latest`.
        files.sort_by_cached_key(|file| (file.path.is_symlink(), file.path.clone()));
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert((file.stamp.device, file.stamp.inode)));
        files.sort_by(|a, b| natural(a.path.as_os_str().as_bytes(), b.path.as_os_str().as_bytes()));
        listing
    }

    fn add(&mut self, glob: &str) {
        let (before, mut has_directory) = (self.files.len() + self.unreadable.len(), false);
        for matched in profpipe_discovery::matches(glob) {
            match matched {
                Ok(path) => match metadata(&path) {
                    Ok(metadata) if metadata.is_dir() => has_directory = true,
                    Ok(metadata) => self.files.push(Found { path, stamp: Stamp::of(&metadata) }),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => self.unreadable.push((path, error)),
                },
                Err(error) => self.unreadable.push((error.path().to_owned(), error.into())),
            }
        }
        if self.files.len() + self.unreadable.len() == before {
            self.unmatched.push((glob.to_owned(), has_directory));
        }
    }
}
