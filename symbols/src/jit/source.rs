//! One process's file of one format over the process's life: looked for, found, replaced, and outlived
//! by an `exec`.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::damage::Damage;
use super::decoder::Format;
use super::locate::{self, Unusable, Writer};
use super::tail::{Budget, Tail};
use super::watch::{Fault, Report, Settings};
use crate::{Monotonic, namespace_offset};

/// What one look may spend, so that a huge file stalls no batch, no other process and no shutdown.
const POLL_BUDGET: Budget = Budget { bytes: 32 << 20, time: Duration::from_millis(100) };
const BATCH_BUDGET: Budget = Budget { bytes: 256 << 20, time: Duration::from_millis(250) };
const FIRST_SEARCH_DELAY: Duration = Duration::from_millis(50);
/// File times and a process's start time are both cut to a clock tick.
const CLOCK_SLACK: Duration = Duration::from_millis(30);

/// Why a file is looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Poll,
    Batch,
}

#[derive(Default)]
pub(super) struct Source {
    pub(super) tail: Option<Tail>,
    pub(super) path: PathBuf,
    /// The file that could not be used at the last try, and why.
    pub(super) trouble: Option<(PathBuf, String)>,
    next_search: Option<Instant>,
    search_delay: Duration,
    /// The last `exec` whose ranges were ended.
    exec: Option<Monotonic>,
    /// The age of the oldest sample that was looked up.
    longest_wait: Duration,
    /// The reason that was last reported, so that a lasting fault counts once.
    failure: Option<&'static str>,
}

impl Source {
    /// Notes that a sample was looked up this long after it was taken.
    pub(super) fn note_wait(&mut self, wait: Duration) {
        self.longest_wait = self.longest_wait.max(wait);
    }

    /// Looks for the file if that is due, reads what is new, and adds to `report` what happened.
    pub(super) fn update(
        &mut self,
        writer: Writer<'_>,
        format: Format,
        settings: &Settings,
        occasion: Occasion,
        report: &mut Report,
    ) {
        // Asked first, so that all that the old program wrote is read before its ranges are ended.
        let exec = match writer {
            Writer::Visible(process) => process.maps().last_exec(),
            Writer::Unseen(_) => None,
        };
        if exec != self.exec {
            (self.next_search, self.search_delay) = (None, Duration::ZERO);
        }
        let now = Instant::now();
        let mut failure = None;
        if occasion == Occasion::Batch || self.next_search.is_none_or(|due| due <= now) {
            // A dump's records carry their times, so nothing is lost by finding it late.
            let longest = Duration::from_secs(if format == Format::PerfMap { 2 } else { 60 });
            self.search_delay = (self.search_delay * 2).clamp(FIRST_SEARCH_DELAY, longest);
            self.next_search = Some(now + self.search_delay);
            self.trouble = None;
            failure = self.search(writer, format, settings, exec).err();
        }
        if let Some(tail) = &mut self.tail {
            let history = settings.history.max(self.longest_wait * 2);
            tail.table.limit(settings.max_memory, Monotonic::ago(history));
            if let Err(error) = tail.catch_up(if occasion == Occasion::Batch { BATCH_BUDGET } else { POLL_BUDGET }) {
                failure = Some(Unusable { path: self.path.clone(), error });
            }
        }
        if !self.tail.as_ref().is_some_and(Tail::is_behind) && exec != self.exec {
            self.exec = exec;
            self.tail.iter_mut().zip(exec).for_each(|(tail, time)| tail.table.exec(time));
        }
        if let Some(tail) = self.tail.as_mut().filter(|tail| occasion == Occasion::Batch && tail.table.is_busy()) {
            tail.table.prepare();
        }
        self.report(writer.pid(), failure, report);
    }

    fn search(
        &mut self,
        writer: Writer<'_>,
        format: Format,
        settings: &Settings,
        exec: Option<Monotonic>,
    ) -> Result<(), Unusable> {
        let (file, path) = match locate::open(writer, format, &settings.directories) {
            Ok(Some(found)) => found,
            // A file that was deleted is still followed, since its writer may have it open too.
            Ok(None) => return Ok(()),
            Err(unusable) if self.tail.is_some() && unusable.error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(unusable) => return Err(unusable),
        };
        let adopted = self.adopt(file, writer, format, settings, exec);
        self.path = path;
        adopted.map_err(|error| Unusable { path: self.path.clone(), error })
    }

    fn adopt(
        &mut self,
        file: File,
        writer: Writer<'_>,
        format: Format,
        settings: &Settings,
        exec: Option<Monotonic>,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        if let Some(tail) = &mut self.tail {
            let known = tail.file().metadata()?;
            if (known.dev(), known.ino()) != (metadata.dev(), metadata.ino()) {
                // The old file's last entries are history that samples may need.
                let _ = tail.catch_up(POLL_BUDGET);
                tail.replace(file);
            }
            return Ok(());
        }
        let Writer::Visible(process) = writer else {
            self.tail = Some(Tail::new(format, file, Monotonic(0), 0, settings.max_memory));
            return Ok(());
        };
        let offset = namespace_offset(&process.read_proc("timens_offsets").unwrap_or_default());
        let mut tail = Tail::new(format, file, exec.unwrap_or_default(), offset, settings.max_memory);
        let since_exec = exec.map(|exec| Duration::from_nanos(Monotonic::now().0.saturating_sub(exec.0)));
        let born = since_exec.and_then(|age| SystemTime::now().checked_sub(age)).unwrap_or(process.started_at());
        if born.duration_since(metadata.modified()?).is_ok_and(|lead| lead > CLOCK_SLACK) {
            tail.pass_stale_content()?;
        }
        self.tail = Some(tail);
        Ok(())
    }

    fn report(&mut self, pid: u32, failure: Option<Unusable>, report: &mut Report) {
        if let Some(failure @ Unusable { path, error }) = &failure {
            self.trouble = Some((path.clone(), format!("{error}{}", failure.cure())));
        }
        if let Some(failure) = failure
            && self.failure.replace(failure.reason()) != Some(failure.reason())
        {
            let Unusable { path, error } = &failure;
            let message = format!("cannot read {path:?} of process {pid}: {error}{}", failure.cure());
            report.add_fault(Fault { pid, reason: failure.reason(), is_damage: false, message });
        }
        let Some(tail) = &mut self.tail else { return };
        let tally = std::mem::take(&mut tail.table.tally);
        report.tally.add(&tally);
        for damage in Damage::ALL.into_iter().filter(|damage| tally.damage(*damage) > 0) {
            if let Some(advice) = damage.advice() {
                let message = format!("{:?} of process {pid} {advice}", self.path);
                report.add_fault(Fault { pid, reason: damage.reason(), is_damage: true, message });
            }
        }
    }
}
