//! The variables and files that a configuration can refer to, and the record of what it read.

use std::collections::{BTreeMap, BTreeSet};
use std::env::VarError;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, fmt};

use xxhash_rust::xxh3::xxh3_64;

use crate::limits::{self, MAX_FILE_SIZE};

/// Gives one attempt at loading its variables and files, and remembers which files it read.
///
/// Clones share that record. Start each reload from [`Environment::fresh`].
#[derive(Clone)]
pub struct Environment {
    variables: Arc<BTreeMap<String, String>>,
    stubs_missing: bool,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    /// The first outcome is kept, so a file that changes between two reads counts as changed.
    files: BTreeMap<PathBuf, Outcome>,
    /// What each readable file last read as. Those of a snapshot are here at once.
    contents: BTreeMap<PathBuf, Vec<u8>>,
    /// What a snapshot found in these files. They read as in `contents`, and not from the disk.
    pinned: BTreeMap<PathBuf, Outcome>,
    stubbed: BTreeSet<String>,
}

/// The hash of a file's content, or why there is none.
type Outcome = Result<u64, io::ErrorKind>;

/// The files that an [`Environment`] has read, as they were then and as they are at one later moment.
pub struct Snapshot {
    env: Environment,
    last: BTreeMap<PathBuf, Vec<u8>>,
    outcomes: BTreeMap<PathBuf, Outcome>,
    /// Only what is readable, is not blank, and differs from `last`.
    renewed: BTreeMap<PathBuf, Vec<u8>>,
}

impl Environment {
    /// This process's variables and file system.
    pub fn system() -> Self {
        Self { variables: Arc::default(), stubs_missing: false, record: Arc::default() }
    }

    /// Sets a variable for this environment only.
    #[must_use]
    pub fn with_var(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.variables).insert(name.into(), value.into());
        self
    }

    /// Stands in for each absent variable or file with a plausible value of the type asked for.
    #[must_use]
    pub fn stub_missing(mut self) -> Self {
        self.stubs_missing = true;
        self
    }

    /// The same variables and settings, with no record of files or stubs.
    #[must_use]
    pub fn fresh(&self) -> Self {
        Self { record: Arc::default(), ..self.clone() }
    }

    /// Reads the files again, once each.
    pub fn snapshot(&self) -> Snapshot {
        let last = self.record().contents.clone();
        let (mut outcomes, mut renewed) = (BTreeMap::new(), BTreeMap::new());
        for (path, then) in &last {
            let content = read_regular_file(path);
            outcomes.insert(path.clone(), outcome(&content));
            let usable = content.ok().filter(|now| !now.trim_ascii().is_empty());
            renewed.extend(usable.filter(|now| now != then).map(|now| (path.clone(), now)));
        }
        Snapshot { env: self.fresh(), last, outcomes, renewed }
    }

    /// What was stood in for, as `env:NAME` or `file:PATH`, sorted.
    pub fn stubbed(&self) -> Vec<String> {
        self.record().stubbed.iter().cloned().collect()
    }

    /// Every path that was asked for, readable or not, sorted.
    pub fn files_read(&self) -> Vec<PathBuf> {
        self.record().files.keys().cloned().collect()
    }

    /// Whether any of those files has since appeared, vanished or got other content. It reads them.
    pub fn changed(&self) -> bool {
        let files = self.record().files.clone();
        files.iter().any(|(path, then)| outcome(&read_regular_file(path)) != *then)
    }

    pub(crate) fn variable(&self, name: &str) -> Result<String, VarError> {
        match self.variables.get(name) {
            Some(value) => Ok(value.clone()),
            None => env::var(name),
        }
    }

    pub(crate) fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let record = &mut *self.record();
        if let Some((found, content)) = record.pinned.get(path).zip(record.contents.get(path)) {
            record.files.insert(path.into(), *found);
            return Ok(content.clone());
        }
        let content = read_regular_file(path);
        record.files.entry(path.into()).or_insert(outcome(&content));
        if let Ok(bytes) = &content {
            record.contents.insert(path.into(), bytes.clone());
        }
        content
    }

    /// Like `read`, but gives `None` for an absent file that a stub stands in for.
    pub(crate) fn read_or_stub(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        self.read_or_stub_as(path, path)
    }

    /// The same, where the stub is recorded as `name`.
    pub(crate) fn read_or_stub_as(&self, path: &str, name: &str) -> io::Result<Option<Vec<u8>>> {
        match self.read(Path::new(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.stub("file", name) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Whether a stub stands in for something absent, which is then recorded.
    pub(crate) fn stub(&self, scheme: &str, name: &str) -> bool {
        if self.stubs_missing {
            self.record().stubbed.insert(format!("{scheme}:{name}"));
        }
        self.stubs_missing
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Snapshot {
    /// The files that have got other content. One that has become unreadable or blank has not.
    pub fn renewed(&self) -> BTreeSet<PathBuf> {
        self.renewed.keys().cloned().collect()
    }

    /// A fresh environment in which each file reads as it last did, unless it was renewed and is not `held`.
    ///
    /// [`Environment::changed`] then compares the disk with the snapshot.
    pub fn holding(&self, held: &BTreeSet<PathBuf>) -> Environment {
        let mut contents = self.last.clone();
        contents.extend(self.renewed.clone().into_iter().filter(|(path, _)| !held.contains(path)));
        let record = Record { contents, pinned: self.outcomes.clone(), ..Record::default() };
        Environment { record: Arc::new(Mutex::new(record)), ..self.env.clone() }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("stubs_missing", &self.stubs_missing).finish_non_exhaustive()
    }
}

fn outcome(content: &io::Result<Vec<u8>>) -> Outcome {
    content.as_deref().map(xxh3_64).map_err(io::Error::kind)
}

fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    // Looked at before opening, since opening a pipe waits for a writer.
    let metadata = fs::metadata(path).map_err(in_plain_words)?;
    if metadata.is_dir() {
        return Err(io::Error::other("it is a directory"));
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is a pipe, socket or device, not a regular file"));
    }
    let mut content = Vec::new();
    let file = File::open(path).map_err(in_plain_words)?;
    file.take(MAX_FILE_SIZE.get() + 1).read_to_end(&mut content)?;
    if content.len() > MAX_FILE_SIZE.as_usize() {
        return Err(io::Error::other(limits::too_large()));
    }
    Ok(content)
}

fn in_plain_words(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::NotFound => io::Error::new(kind, "no such file"),
        kind @ io::ErrorKind::PermissionDenied => kind.into(),
        _ => error,
    }
}
