//! Follows one growing file: reads only what is new, and notices when it is rewritten.
//!
//! An entry without a time of its own was written between two looks. It holds from the earlier one,
//! because new code runs at once, whereas the code that it replaces died some time before.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use xxhash_rust::xxh3::Xxh3Default;

use super::damage::Damage;
use super::decoder::{Decoder, Format};
use super::table::{Table, Written};
use crate::Monotonic;

pub(super) const CHUNK: usize = 64 << 10;
/// Read after stepping over code, when the next record is likely to be large too.
const SMALL_CHUNK: usize = 4 << 10;
/// How much of the start, and of the last bytes read, is compared to tell a rewrite from an append.
const LANDMARK: usize = 128;
/// The C library writes whole blocks of this size until the file is closed.
const STDIO_BLOCK: u64 = 4096;

/// What one look may spend. Time is the thread's CPU time, so that a look on a busy machine gets as far.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub(super) bytes: u64,
    pub(super) time: Duration,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// What changes with every write.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Stamp {
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// Bytes that were read, and must still be there if the file has only grown.
#[derive(Default)]
struct Landmark {
    offset: u64,
    bytes: Vec<u8>,
}

impl Landmark {
    /// Moves on to the end of `bytes`, which were read at `offset`.
    fn advance(&mut self, offset: u64, bytes: &[u8]) {
        if self.offset + self.bytes.len() as u64 != offset {
            self.bytes.clear();
        }
        self.bytes.extend_from_slice(&bytes[bytes.len().saturating_sub(LANDMARK)..]);
        self.bytes.drain(..self.bytes.len().saturating_sub(LANDMARK));
        self.offset = offset + bytes.len() as u64 - self.bytes.len() as u64;
    }

    fn is_in(&self, file: &File) -> bool {
        let found = &mut [0; LANDMARK][..self.bytes.len()];
        file.read_exact_at(found, self.offset).is_ok() && *found == self.bytes
    }
}

/// A hash of all that was read of a perf map. A snapshot needs none, since every change to it is a rewrite.
#[derive(Default)]
struct Digest {
    length: u64,
    hasher: Xxh3Default,
}

impl Digest {
    fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.hasher.update(bytes);
    }

    /// Whether `file` has those bytes just before `end`. It reads them.
    fn is_in(&self, file: &File, end: u64) -> bool {
        let (mut found, mut buffer) = (Self::default(), vec![0; CHUNK]);
        while found.length < self.length {
            let left = self.length - found.length;
            let bytes = &mut buffer[..left.min(CHUNK as u64) as usize];
            if file.read_exact_at(bytes, end - left).is_err() {
                return false;
            }
            found.add(bytes);
        }
        found.hasher.digest() == self.hasher.digest()
    }
}

/// A rewrite of a perf map whose end has not been read. The entries that it does not repeat end then.
#[derive(Clone, Copy)]
struct Rewrite {
    written: Written,
    was_snapshot: bool,
}

pub(super) struct Tail {
    pub(super) table: Table,
    format: Format,
    clock_offset: i64,
    file: File,
    decoder: Decoder,
    offset: u64,
    stamp: Stamp,
    head: Landmark,
    edge: Landmark,
    digest: Digest,
    /// The last time at which everything had been read.
    caught_up: Monotonic,
    is_behind: bool,
    rewrite: Option<Rewrite>,
}

impl Tail {
    /// Nothing in `file` holds from before `birth`.
    pub(super) fn new(format: Format, file: File, birth: Monotonic, clock_offset: i64, max_memory: usize) -> Self {
        Self {
            table: Table::new(max_memory),
            format,
            clock_offset,
            file,
            decoder: Decoder::new(format, clock_offset),
            offset: 0,
            stamp: Stamp::default(),
            head: Landmark::default(),
            edge: Landmark::default(),
            digest: Digest::default(),
            caught_up: birth,
            is_behind: false,
            rewrite: None,
        }
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Passes what an earlier process left. Its successor will truncate the file, or append to it.
    pub(super) fn pass_stale_content(&mut self) -> io::Result<()> {
        self.stamp = Stamp::of(&self.file.metadata()?);
        self.offset = self.stamp.size;
        let bytes = &mut [0; LANDMARK][..self.offset.min(LANDMARK as u64) as usize];
        for (landmark, offset) in [(&mut self.head, 0), (&mut self.edge, self.offset - bytes.len() as u64)] {
            self.file.read_exact_at(bytes, offset)?;
            landmark.advance(offset, bytes);
        }
        if self.offset > 0 {
            self.table.tally.count(Damage::Stale);
        }
        Ok(())
    }

    /// Goes on with another file, which has taken the place of this one.
    pub(super) fn replace(&mut self, file: File) {
        self.file = file;
        self.start_over(Written { earliest: self.caught_up, latest: Monotonic::now() });
    }

    /// Reads what is new, or as much of it as `budget` allows.
    pub(super) fn catch_up(&mut self, budget: Budget) -> io::Result<()> {
        let looked = Monotonic::now();
        let stamp = Stamp::of(&self.file.metadata()?);
        let seen = Written { earliest: self.caught_up, latest: Monotonic::now() };
        let has_changed = stamp != self.stamp;
        if has_changed && self.was_rewritten(stamp, budget) {
            self.start_over(seen);
        }
        self.stamp = stamp;
        let outcome = self.read(seen, budget);
        self.is_behind = self.offset < stamp.size;
        self.table.tally.unfinished_reads += u64::from(self.is_behind);
        if !self.is_behind {
            self.caught_up = looked;
            self.finish_rewrite(has_changed);
        }
        outcome
    }

    fn was_rewritten(&self, new: Stamp, budget: Budget) -> bool {
        // A map's next version can have the same inode, size, start and end. A dump's header has a time.
        let is_same_size = self.format == Format::PerfMap && new.size == self.stamp.size;
        // An append looks like that too while it is under way, since Linux sets the time before the size.
        // Of a stale map nothing was read, and its successor may have written the same lines: that is no match.
        let is_same_content =
            || (1..=budget.bytes).contains(&self.digest.length) && self.digest.is_in(&self.file, self.offset);
        self.offset > 0
            && (new.size < self.offset
                || self.decoder.is_snapshot()
                || !self.head.is_in(&self.file)
                || !self.edge.is_in(&self.file)
                || is_same_size && !is_same_content())
    }

    fn start_over(&mut self, seen: Written) {
        match self.format {
            Format::Jitdump => self.table.end_unseen(Monotonic(u64::MAX), seen.earliest),
            Format::PerfMap => {
                let was_snapshot = self.decoder.is_snapshot() || self.rewrite.is_some_and(|last| last.was_snapshot);
                self.rewrite = Some(Rewrite { written: seen, was_snapshot });
            }
        }
        self.table.tally.rewrites += 1;
        self.decoder = Decoder::new(self.format, self.clock_offset);
        (self.offset, self.stamp, self.head, self.edge, self.digest) = Default::default();
    }

    fn read(&mut self, seen: Written, mut budget: Budget) -> io::Result<()> {
        let (mut buffer, mut began) = (Vec::new(), None);
        loop {
            let skipped = self.decoder.skip(self.stamp.size - self.offset, seen, &mut self.table);
            self.offset += skipped;
            let chunk = if skipped >= CHUNK as u64 / 2 { SMALL_CHUNK } else { CHUNK };
            buffer.resize((self.stamp.size - self.offset).min(budget.bytes).min(chunk as u64) as usize, 0);
            if buffer.is_empty() {
                return Ok(());
            }
            let now = cpu_time();
            if now.saturating_sub(*began.get_or_insert(now)) > budget.time {
                return Ok(());
            }
            let count = self.file.read_at(&mut buffer, self.offset)?;
            // Bytes of the next snapshot would splice two lines into one with a wrong name.
            if count == 0 || self.decoder.is_snapshot() && Stamp::of(&self.file.metadata()?) != self.stamp {
                return Ok(());
            }
            let bytes = &buffer[..count];
            if self.offset == self.head.bytes.len() as u64 {
                self.head.bytes.extend(bytes.iter().take(LANDMARK - self.head.bytes.len()));
            }
            self.edge.advance(self.offset, bytes);
            if self.format == Format::PerfMap && !self.decoder.is_snapshot() {
                self.digest.add(bytes);
            }
            self.decoder.feed(bytes, seen, &mut self.table);
            self.offset += count as u64;
            budget.bytes -= count as u64;
        }
    }

    /// A snapshot's lines are true as they come, but what it lacks is known only once it is whole:
    /// unchanged at two looks, with a newline at its end, and a last block that is not full.
    fn finish_rewrite(&mut self, has_changed: bool) {
        let (Some(rewrite), Decoder::Map(decoder)) = (self.rewrite, &self.decoder) else { return };
        let is_whole = !has_changed && decoder.is_between_lines() && !self.offset.is_multiple_of(STDIO_BLOCK);
        if is_whole || !rewrite.was_snapshot {
            self.table.end_unseen(rewrite.written.latest, rewrite.written.earliest);
            self.rewrite = None;
        }
    }

    /// Whether the last look left bytes unread, so that newer code may have replaced what is known.
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// When a dump's last entry took effect.
    pub(super) fn latest_entry(&self) -> Monotonic {
        match &self.decoder {
            Decoder::Dump(decoder) => decoder.latest,
            Decoder::Map(_) => self.caught_up,
        }
    }

    /// When a JVM wrote this file, in Unix seconds.
    pub(super) fn snapshot_time(&self) -> Option<i64> {
        self.decoder.is_snapshot().then_some(self.stamp.modified.0)
    }
}
