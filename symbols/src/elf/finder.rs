//! Leads from a mapping to its binary, and from a binary to its debug file.
//!
//! A path in a profile is opened only if the profile is of this machine. A file is used only if it has
//! the mapping's build id. Without one, only the mapped file will do for a process that is at hand.

use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use profpipe_profile::{Mapping, Tables};
use xxhash_rust::xxh3::Xxh3;

use super::places::{self, Place};
use super::{ElfError, ElfFile, ElfStore, Names};
use crate::maps::DELETED;
use crate::process::Tracked;

const MAX_PATH_BYTES: usize = 4096;

/// What may be opened for a profile, besides the search paths.
#[derive(Clone, Default)]
pub struct Access {
    /// The process that was profiled: its mapped files, and those under its root.
    pub process: Option<Arc<Tracked>>,
    /// Whether the profile's paths may be opened in profpipe's own file system.
    pub has_local_paths: bool,
}

/// The file behind a mapping, or a copy of it, or its debug file.
#[derive(Clone, Debug)]
pub struct Binary {
    /// The open file.
    pub file: ElfFile,
    place: Option<Place>,
}

/// Finds files for the profiles of one batch.
pub struct Finder<'a> {
    store: &'a ElfStore,
    search_paths: &'a [PathBuf],
    access: Access,
}

impl<'a> Finder<'a> {
    /// Reads nothing yet.
    pub fn new(store: &'a ElfStore, search_paths: &'a [PathBuf], access: Access) -> Self {
        Self { store, search_paths, access }
    }

    /// A file that the user named.
    pub fn at_path(&self, path: &Path) -> Result<Binary, ElfError> {
        self.open(&Place::Ours(path.to_owned()))
    }

    /// The file of a mapping: the mapped one, else the one at its path, else one under the search paths.
    pub fn binary(&self, tables: &Tables, mapping: &Mapping) -> Result<Binary, ElfError> {
        let (name, id) = (tables.string(mapping.filename), tables.string(mapping.build_id));
        if name.len() > MAX_PATH_BYTES {
            return Err(ElfError::NotFound);
        }
        let path = Path::new(name.strip_suffix(DELETED).unwrap_or(name));
        let checked = |binary: Binary| match id.is_empty() || binary.file.ids().contains(id) {
            true => Ok(binary),
            false => Err(ElfError::Mismatch),
        };
        let (process, has_local_paths) = (self.access.process.as_ref(), self.access.has_local_paths);
        // Without a build id, nothing shows that the file now at a path is the one that was mapped. It is
        // taken on trust only for a replayed profile, and only if there is no process that knows better.
        let is_trusted = !id.is_empty() || (has_local_paths && process.is_none() && !name.ends_with(DELETED));

        let mapped = || self.mapped(process.ok_or(ElfError::NotFound)?, mapping, name, id).and_then(checked);
        let in_target = || match process {
            Some(_) if is_trusted => self.open(&Place::Target(path.to_owned())).and_then(checked),
            _ => Err(ElfError::NotFound),
        };
        let in_ours = || match has_local_paths && is_trusted && !name.starts_with('[') && !name.is_empty() {
            true => self.at_path(path).and_then(checked),
            false => Err(ElfError::NotFound),
        };
        let searched = || match is_trusted {
            true => self.search(("binary", id, path), || {
                first(places::by_id(self.search_paths, id, path).iter().map(|place| self.open(place).and_then(checked)))
            }),
            false => Err(ElfError::NotFound),
        };
        let searched = || searched().and_then(checked);
        // For want of an id, the user's choice of file counts for more than whatever lies at the path.
        let attempts: [&dyn Fn() -> Result<Binary, ElfError>; 4] = if id.is_empty() {
            [&mapped, &in_target, &searched, &in_ours]
        } else {
            [&mapped, &in_target, &in_ours, &searched]
        };
        first(attempts.iter().map(|attempt| attempt()))
    }

    /// The names of a binary's code. Its debug file is sought unless it has DWARF itself.
    pub fn names(&self, binary: &Binary) -> Result<Names, ElfError> {
        let debug_file = if binary.file.has_dwarf() { Err(ElfError::NotFound) } else { self.debug_file(binary) };
        let mut names = Names { files: Vec::new(), fault: None };
        for loaded in [debug_file.and_then(|debug| self.store.names(&debug.file)), self.store.names(&binary.file)] {
            match loaded {
                Ok(file) => names.files.push(file),
                Err(ElfError::NotFound | ElfError::Stripped) => {}
                Err(error) => names.fault = names.fault.or(Some(error)),
            }
        }
        if names.files.is_empty() { Err(names.fault.unwrap_or(ElfError::Stripped)) } else { Ok(names) }
    }

    fn mapped(&self, process: &Tracked, mapping: &Mapping, name: &str, id: &str) -> Result<Binary, ElfError> {
        if name == "[vdso]" {
            // A 32-bit process has another one.
            let fits = |file: &ElfFile| file.headers.is_64 == (mapping.start > u32::MAX.into());
            return Some(self.store.vdso()?)
                .filter(fits)
                .map(|file| Binary { file, place: None })
                .ok_or(ElfError::NotFound);
        }
        let file = process.maps().open_build(mapping.start, mapping.file_offset, name, id)?;
        Ok(Binary {
            file: self.store.open(file)?,
            place: Some(Place::Target(name.strip_suffix(DELETED).unwrap_or(name).into())),
        })
    }

    fn debug_file(&self, binary: &Binary) -> Result<Binary, ElfError> {
        let ids = binary.file.ids();
        let process = self.access.process.as_ref().map(|process| process.id());
        let is_better = |other: &ElfFile| other.ids().file_hash != ids.file_hash;
        let found = self.search(("debug file", ids, &binary.place, process, self.access.has_local_paths), || {
            let path = binary.place.as_ref().map_or(Path::new(""), |(Place::Ours(path) | Place::Target(path))| path);
            let mut places = places::by_id(self.search_paths, ids.preferred(), path);
            if let Some(installed) = ids.unique_gnu().and_then(places::installed) {
                places.extend(process.map(|_| Place::Target(installed.clone())));
                places.extend(self.access.has_local_paths.then_some(Place::Ours(installed)));
            }
            let opened = places.iter().filter_map(|place| self.open(place).ok());
            let twins =
                opened.filter(|other| is_better(&other.file) && other.file.ids().preferred() == ids.preferred());
            // One with a symbol table alone is still better than none.
            match twins.min_by_key(|twin| !twin.file.has_dwarf()) {
                Some(twin) if twin.file.has_dwarf() => Ok(twin),
                twin => self.linked(binary).or_else(|error| twin.ok_or(error)),
            }
        })?;
        // The file may have been replaced since the search.
        let has_same_id = found.file.ids().preferred() == ids.preferred();
        if has_same_id || is_linked(binary, &found) { Ok(found) } else { Err(ElfError::NotFound) }
    }

    fn linked(&self, binary: &Binary) -> Result<Binary, ElfError> {
        let sections = binary.file.headers.sections.as_ref().ok();
        let link = sections.and_then(|sections| sections.debug_link.as_ref()).ok_or(ElfError::NotFound)?;
        let places = places::by_link(self.search_paths, binary.place.as_ref(), &link.name);
        // A link may bear the binary's own name.
        let others = places.iter().filter(|place| Some(*place) != binary.place.as_ref());
        first(others.map(|place| match self.open(place) {
            Ok(other) if is_linked(binary, &other) => Ok(other),
            Ok(_) => Err(ElfError::StaleDebugFile),
            Err(_) => Err(ElfError::NotFound),
        }))
    }

    /// Runs a search, unless its outcome is remembered.
    fn search(
        &self,
        question: impl Hash,
        search: impl FnOnce() -> Result<Binary, ElfError>,
    ) -> Result<Binary, ElfError> {
        let mut hasher = Xxh3::new();
        (question, self.search_paths).hash(&mut hasher);
        let place = self.store.search(hasher.digest128(), || search()?.place.ok_or(ElfError::NotFound))?;
        self.open(&place)
    }

    fn open(&self, place: &Place) -> Result<Binary, ElfError> {
        let file = match (place, &self.access.process) {
            (Place::Ours(path), _) => places::open_regular(path),
            (Place::Target(path), Some(process)) => process.open(path),
            (Place::Target(_), None) => Err(io::ErrorKind::NotFound.into()),
        };
        Ok(Binary { file: self.store.open(Arc::new(file?))?, place: Some(place.clone()) })
    }
}

/// Whether `other` has the checksum in the debug link of `binary`. Differing ids spare reading it.
fn is_linked(binary: &Binary, other: &Binary) -> bool {
    let link = binary.file.headers.sections.as_ref().ok().and_then(|sections| sections.debug_link.as_ref());
    let ids = binary.file.ids().gnu.as_ref().zip(other.file.ids().gnu.as_ref());
    ids.is_none_or(|(own, other)| own == other) && link.is_some_and(|link| other.file.crc() == Some(link.crc))
}

/// The first success, or else the first failure that says more than "not found".
fn first(attempts: impl Iterator<Item = Result<Binary, ElfError>>) -> Result<Binary, ElfError> {
    let mut failure = ElfError::NotFound;
    for attempt in attempts {
        match attempt {
            Ok(binary) => return Ok(binary),
            Err(ElfError::NotFound) => {}
            Err(error) if failure.reason() == ElfError::NotFound.reason() => failure = error,
            Err(_) => {}
        }
    }
    Err(failure)
}
