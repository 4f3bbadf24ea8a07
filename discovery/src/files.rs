//! Follows the files that globs match, as Prometheus's `file_sd` does.
//!
//! It polls, through links, so a swapped ConfigMap and a network file system are no special cases.
//! A change counts once two looks agree on it: neither a writer at work nor an editor that deletes a
//! file before writing it takes a target away.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use profpipe_config::{MAX_FILE_SIZE, Problem};

use crate::{Fault, Reading, TargetList};

const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// Pauses are so many times as long as a listing takes, which bounds its share of a core.
const PAUSE_FACTOR: u32 = 200;
/// How long a YAML file that shrank in place must rest. Its writer may only have paused.
const SHRINK_REST: Duration = Duration::from_secs(3);
/// Coarse file times can hide a change, and a failure to read may pass by itself.
const REREAD_INTERVAL: Duration = Duration::from_secs(30);

/// The files of some globs. [`FileWatch::look`] blocks.
pub struct FileWatch {
    globs: Vec<String>,
    files: HashMap<PathBuf, Known>,
    has_looked: bool,
    pause: Duration,
}

/// One version of a file, or why it has none.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamp {
    File { inode: (u64, u64), size: u64, changed: (i64, i64) },
    Unreadable(io::ErrorKind),
    Absent,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self::File { inode: (metadata.dev(), metadata.ino()), size: metadata.size(), changed }
    }

    fn inode(self) -> Option<(u64, u64)> {
        if let Self::File { inode, .. } = self { Some(inode) } else { None }
    }
}

struct Known {
    /// What the last look found, and since when.
    seen: (Stamp, Instant),
    /// The version that was last judged, and when.
    judged: Option<(Stamp, Instant)>,
    list: Option<Arc<TargetList>>,
    fault: Option<Fault>,
}

impl FileWatch {
    /// Checks the globs, and reads nothing. A problem's path is the position of the glob.
    pub fn new(globs: &[String]) -> Result<Self, Problem> {
        for (position, glob) in globs.iter().enumerate() {
            let problem = |message: &str| Problem::at(format!("[{position}]"), message);
            if glob.is_empty() {
                return Err(problem("the path is empty"));
            }
            if glob.starts_with("http://") || glob.starts_with("https://") {
                return Err(problem("this is a URL").help("list it under `discovery.http`"));
            }
            glob::Pattern::new(glob).map_err(|error| problem(&format!("invalid glob: {}", error.msg)))?;
        }
        Ok(Self { globs: globs.to_vec(), files: HashMap::new(), has_looked: false, pause: MIN_PAUSE })
    }

    /// How long to wait before the next look.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    /// Whether the last look found no file at all.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// What has changed, by path. The first look reports every file at once.
    pub fn look(&mut self) -> Vec<(Arc<str>, Reading)> {
        self.look_at(Instant::now())
    }

    fn look_at(&mut self, now: Instant) -> Vec<(Arc<str>, Reading)> {
        let start = Instant::now();
        let found = self.list();
        self.pause = (start.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        let mut readings = Vec::new();
        for (path, stamp) in found {
            let seen = (if is_first { stamp } else { Stamp::Absent }, now);
            let new = || Known { seen, judged: None, list: None, fault: None };
            let known = self.files.entry(path.clone()).or_insert_with(new);
            if known.seen.0 != stamp {
                known.seen = (stamp, now);
            } else if stamp == Stamp::Absent {
                self.files.remove(&path);
                readings.push((path.to_string_lossy().into(), Reading::Gone));
            } else if let Some(reading) = known.judge(&path, now) {
                readings.push((path.to_string_lossy().into(), reading));
            }
        }
        readings
    }

    /// Every path that matches or is known.
    fn list(&self) -> BTreeMap<PathBuf, Stamp> {
        let (mut found, mut closed) = (BTreeMap::new(), Vec::new());
        for glob in &self.globs {
            for matched in matches(glob) {
                match matched {
                    Ok(path) => found.extend(stamp(&path).map(|stamp| (path, stamp))),
                    Err(error) => closed.push((error.path().to_owned(), Stamp::Unreadable(error.error().kind()))),
                }
            }
        }
        for (path, known) in &self.files {
            // A directory that cannot be listed says nothing about its files.
            let is_out_of_sight = closed.iter().any(|(directory, _)| path.starts_with(directory));
            let fallback = || match stamp(path) {
                _ if is_out_of_sight => known.seen.0,
                Some(unreadable @ Stamp::Unreadable(_)) => unreadable,
                _ => Stamp::Absent,
            };
            found.entry(path.clone()).or_insert_with(fallback);
        }
        found.extend(closed);
        found
    }
}

impl Known {
    /// Reads a file that is at rest, if that is due. `None` when there is no news.
    fn judge(&mut self, path: &Path, now: Instant) -> Option<Reading> {
        let (stamp, since) = self.seen;
        if self.judged.is_some_and(|(judged, at)| judged == stamp && now - at < REREAD_INTERVAL) {
            return None;
        }
        let name = path.to_string_lossy();
        let outcome = match stamp {
            Stamp::Unreadable(kind) => Err(kind.into()),
            _ => read(path, stamp).transpose()?,
        };
        let outcome = match (outcome, &self.list) {
            (Err(error), _) => Err(Fault { cause: "unreadable", message: format!("cannot read {name}: {error}") }),
            (Ok(bytes), Some(list)) if list.was_read_from(&bytes) => Ok(Arc::clone(list)),
            (Ok(bytes), _) => TargetList::parse("__meta_filepath", &name, &bytes).map(Arc::new),
        };
        if let (Ok(new), Some(old), Some((earlier, _))) = (&outcome, &self.list, self.judged)
            && (new.may_be_partial() && new.len() < old.len())
            && (earlier.inode() == stamp.inode() && now - since < SHRINK_REST)
        {
            return None;
        }
        self.judged = Some((stamp, now));
        match outcome {
            Ok(list) => {
                let is_same = self.list.replace(Arc::clone(&list)).is_some_and(|old| Arc::ptr_eq(&old, &list));
                (self.fault.take().is_some() || !is_same).then_some(Reading::Listed(list))
            }
            Err(fault) => {
                (self.fault.replace(fault.clone()).as_ref() != Some(&fault)).then_some(Reading::Failed(fault))
            }
        }
    }
}

/// `None` for what is absent or a directory. A FIFO or device is never opened, since that could block.
fn stamp(path: &Path) -> Option<Stamp> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Some(Stamp::of(&metadata)),
        Ok(metadata) if metadata.is_dir() => None,
        Ok(_) => Some(Stamp::Unreadable(io::ErrorKind::Unsupported)),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
        Err(error) => Some(Stamp::Unreadable(error.kind())),
    }
}

/// The content, unless the file is no longer the `expected` version.
fn read(path: &Path, expected: Stamp) -> io::Result<Option<Vec<u8>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    if file.metadata()?.len() > MAX_FILE_SIZE.get() {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_SIZE}, so split it")));
    }
    let mut bytes = Vec::new();
    (&file).take(MAX_FILE_SIZE.get()).read_to_end(&mut bytes)?;
    Ok((Stamp::of(&file.metadata()?) == expected).then_some(bytes))
}

/// What `glob` matches, and the directories in its way that cannot be listed. An invalid glob matches nothing.
///
/// As in a shell, wildcards pass over names that start with a dot: writers' drafts, snapshots, and a ConfigMap's `..data`.
pub fn matches(glob: &str) -> impl Iterator<Item = glob::GlobResult> {
    let dotted = |path: &Path| {
        path.iter().filter(|name| name.as_encoded_bytes().starts_with(b".") && *name != "." && *name != "..").count()
    };
    let (in_whole, in_directories) = (dotted(Path::new(glob)), Path::new(glob).parent().map_or(0, dotted));
    glob::glob(glob).into_iter().flatten().filter(move |matched| match matched {
        Ok(path) => dotted(path) <= in_whole,
        Err(error) => dotted(error.path()) <= in_directories,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Rig {
        directory: tempfile::TempDir,
        watch: FileWatch,
        now: Instant,
    }

    impl Rig {
        fn new(text: &str) -> Self {
            let directory = tempfile::tempdir().unwrap();
            let watch = FileWatch::new(&[format!("{}/**/*", directory.path().display())]).unwrap();
            let rig = Self { directory, watch, now: Instant::now() };
            rig.write(text);
            rig
        }

        fn write(&self, text: &str) {
            fs::write(self.directory.path().join("a"), text).unwrap();
        }

        /// What the looks of so many seconds report.
        fn looks(&mut self, seconds: u32) -> Vec<String> {
            let readings = (0..seconds).flat_map(|_| {
                self.now += Duration::from_secs(1);
                self.watch.look_at(self.now)
            });
            let word = |(_, reading)| match reading {
                Reading::Listed(list) => list.len().to_string(),
                Reading::Failed(fault) => fault.cause.to_owned(),
                Reading::Gone => "gone".to_owned(),
            };
            readings.map(word).collect()
        }
    }

    const ONE: &str = "- targets: [a:1]\n";
    const NOTHING: [&str; 0] = [];

    #[test]
    fn a_directory_that_cannot_be_listed_is_a_fault_unless_it_is_hidden() {
        for (name, is_fault) in [("staging", true), (".staging", false)] {
            let mut rig = Rig::new(ONE);
            // Not even root can list a path that is too long. It takes a move to make one.
            let (top, next) = (rig.directory.path().join(name), rig.directory.path().join("next"));
            fs::create_dir(&top).unwrap();
            for _ in 0..20 {
                fs::create_dir(&next).unwrap();
                fs::rename(&top, next.join("x".repeat(250))).unwrap();
                fs::rename(&next, &top).unwrap();
            }
            let looks = rig.looks(3);
            assert_eq!(looks, ["1", "unreadable"][..1 + usize::from(is_fault)], "{name}");
            let of_drafts = format!("{}/**/.draft", rig.directory.path().display());
            assert_eq!(matches(&of_drafts).any(|matched| matched.is_err()), is_fault, "{name}");
        }
    }

    #[test]
    fn a_fault_is_reported_once_and_so_is_its_end() {
        let mut rig = Rig::new(ONE);
        assert_eq!(rig.looks(1), ["1"]);
        assert_eq!(rig.looks(100), NOTHING);
        for (text, expected) in [("", "empty"), ("[{", "malformed"), (ONE, "1")] {
            rig.write(text);
            assert_eq!(rig.looks(100), [expected]);
        }
    }

    #[test]
    fn a_file_that_is_missing_for_one_look_is_not_gone() {
        let mut rig = Rig::new(ONE);
        rig.looks(1);
        fs::remove_file(rig.directory.path().join("a")).unwrap();
        assert_eq!(rig.looks(1), NOTHING);
        rig.write(ONE);
        assert_eq!(rig.looks(5), NOTHING);
        fs::remove_file(rig.directory.path().join("a")).unwrap();
        assert_eq!(rig.looks(2), ["gone"]);
    }

    #[test]
    fn the_valid_first_half_of_a_yaml_file_gets_time_to_grow() {
        let mut rig = Rig::new(&ONE.repeat(2));
        assert_eq!(rig.looks(1), ["2"]);
        rig.write(ONE);
        assert_eq!(rig.looks(3), NOTHING);
        rig.write(&ONE.repeat(3));
        assert_eq!(rig.looks(2), ["3"]);
        rig.write(ONE);
        assert_eq!(rig.looks(4), ["1"]);
    }

    #[test]
    fn hidden_files_and_directories_are_passed_over() {
        let mut rig = Rig::new(ONE);
        fs::create_dir(rig.directory.path().join("..data")).unwrap();
        for name in ["..data/a", ".a.swp"] {
            fs::write(rig.directory.path().join(name), ONE).unwrap();
        }
        assert_eq!(rig.looks(3), ["1"]);
    }
}
