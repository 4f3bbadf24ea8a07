//! Takes records out of the rings, puts them in time order, and parses them. No record allocates.
//!
//! A thread's record is in its ring before the thread goes on. So if the clock is read first and all rings
//! afterwards, no record up to that reading can lack one that caused it, such as its library's `mmap`.

use std::ops::Range;

use perf_event::Sampler;
use profpipe_symbols::{Monotonic, namespace_offset};

const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

/// Process and thread, time, event id and CPU. They begin a sample, and end any other record.
const STAMP_BYTES: usize = 32;
/// Beyond this, records stay in their rings, where the kernel counts what no longer fits.
const MAX_BYTES: usize = 32 << 20;

pub(super) enum Record<'a> {
    Sample(Sample<'a>),
    Mapping(Mapping<'a>),
    Name { pid: u32, tid: u32, name: &'a [u8], is_exec: bool },
    NewThread { pid: u32, tid: u32, parent: u32 },
    Exit { pid: u32, tid: u32 },
    Lost(u64),
    Throttle,
}

impl Record<'_> {
    /// The process that it tells of, unless it tells of a ring.
    pub(super) fn pid(&self) -> Option<u32> {
        match *self {
            Self::Sample(Sample { pid, .. })
            | Self::Mapping(Mapping { pid, .. })
            | Self::Name { pid, .. }
            | Self::NewThread { pid, .. }
            | Self::Exit { pid, .. } => Some(pid),
            Self::Lost(_) | Self::Throttle => None,
        }
    }
}

pub(super) struct Sample<'a> {
    pub(super) pid: u32,
    pub(super) tid: u32,
    /// The id of the event that we opened, also if a copy inherited from it took the sample.
    pub(super) event: u64,
    pub(super) cpu: u32,
    pub(super) chain: &'a [[u8; 8]],
}

pub(super) struct Mapping<'a> {
    pub(super) pid: u32,
    pub(super) addresses: Range<u64>,
    pub(super) file_offset: u64,
    pub(super) device: (u32, u32),
    pub(super) inode: u64,
    pub(super) path: &'a [u8],
}

struct Entry {
    time: Monotonic,
    kind: u32,
    misc: u16,
    body: Range<usize>,
}

#[derive(Default)]
pub(super) struct Inbox {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// What our time namespace adds to the monotonic clock. The kernel stamps records without it.
    clock_offset: i64,
}

impl Inbox {
    pub(super) fn new() -> Self {
        let offsets = std::fs::read("/proc/self/timens_offsets").unwrap_or_default();
        Self { clock_offset: namespace_offset(&offsets), ..Self::default() }
    }

    pub(super) fn collect(&mut self, ring: &mut Sampler) {
        while self.bytes.len() < MAX_BYTES
            && let Some(record) = ring.next_record()
        {
            self.push(record.ty(), record.misc(), record.data());
        }
    }

    fn push(&mut self, kind: u32, misc: u16, pieces: &[&[u8]]) {
        let start = self.bytes.len();
        pieces.iter().for_each(|piece| self.bytes.extend_from_slice(piece));
        let body = &self.bytes[start..];
        let stamp = if kind == SAMPLE { 0 } else { body.len().saturating_sub(STAMP_BYTES) };
        let time = Monotonic(long(body, stamp + 8).unwrap_or(0).saturating_add_signed(self.clock_offset));
        self.entries.push(Entry { time, kind, misc, body: start..self.bytes.len() });
    }

    /// Hands over the records up to `until`, oldest first, and keeps the rest.
    pub(super) fn drain(&mut self, until: Monotonic, mut handle: impl FnMut(Monotonic, Record<'_>)) {
        self.entries.sort_unstable_by_key(|entry| (entry.time, entry.body.start));
        let due = self.entries.partition_point(|entry| entry.time <= until);
        for entry in self.entries.drain(..due) {
            if let Some(record) = parse(entry.kind, entry.misc, &self.bytes[entry.body]) {
                handle(entry.time, record);
            }
        }
        self.entries.sort_unstable_by_key(|entry| entry.body.start);
        let mut end = 0;
        for entry in &mut self.entries {
            self.bytes.copy_within(entry.body.clone(), end);
            entry.body = end..end + entry.body.len();
            end = entry.body.end;
        }
        self.bytes.truncate(end);
    }
}

/// `None` for a record of no interest, which includes the start of a new process.
fn parse(kind: u32, misc: u16, body: &[u8]) -> Option<Record<'_>> {
    let pid = word(body, 0)?;
    Some(match kind {
        SAMPLE => {
            let length = usize::try_from(long(body, STAMP_BYTES)?).ok()?;
            let chain = body.get(STAMP_BYTES + 8..)?.as_chunks().0.get(..length)?;
            Record::Sample(Sample { pid, tid: word(body, 4)?, event: long(body, 16)?, cpu: word(body, 24)?, chain })
        }
        MMAP2 => Record::Mapping(Mapping {
            pid,
            addresses: long(body, 8)?..long(body, 8)?.saturating_add(long(body, 16)?),
            file_offset: long(body, 24)?,
            device: (word(body, 32)?, word(body, 36)?),
            inode: long(body, 40)?,
            path: text(body, 64)?,
        }),
        COMM => Record::Name { pid, tid: word(body, 4)?, name: text(body, 8)?, is_exec: misc & MISC_COMM_EXEC != 0 },
        FORK if word(body, 4)? == pid => Record::NewThread { pid, tid: word(body, 8)?, parent: word(body, 12)? },
        EXIT => Record::Exit { pid, tid: word(body, 8)? },
        LOST => Record::Lost(long(body, 8)?),
        THROTTLE => Record::Throttle,
        _ => return None,
    })
}

fn word(body: &[u8], at: usize) -> Option<u32> {
    body.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn long(body: &[u8], at: usize) -> Option<u64> {
    body.get(at..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

fn text(body: &[u8], at: usize) -> Option<&[u8]> {
    body.get(at..)?.split(|byte| *byte == 0).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(longs: &[u64]) -> Vec<u8> {
        longs.iter().flat_map(|long| long.to_ne_bytes()).collect()
    }

    /// The times of the due records, with a sample's first frame or the number lost.
    fn drain(inbox: &mut Inbox, until: u64) -> Vec<(u64, u64)> {
        let mut seen = Vec::new();
        inbox.drain(Monotonic(until), |time, record| match record {
            Record::Sample(sample) => seen.push((time.0, u64::from_ne_bytes(sample.chain[0]))),
            Record::Lost(count) => seen.push((time.0, count)),
            _ => panic!("no such record was pushed"),
        });
        seen
    }

    #[test]
    fn records_of_several_rings_come_in_time_order_and_late_ones_wait() {
        let mut inbox = Inbox::default();
        for time in [10, 50, 30, 40] {
            let sample = bytes(&[0, time, 0, 0, 1, time + 1]);
            // As at the end of a ring.
            inbox.push(SAMPLE, 0, &[&sample[..12], &sample[12..]]);
        }
        inbox.push(LOST, 0, &[&bytes(&[0, 7, 0, 20, 0, 0])]);
        assert_eq!(drain(&mut inbox, 30), [(10, 11), (20, 7), (30, 31)]);
        assert_eq!(drain(&mut inbox, 39), []);
        assert_eq!(drain(&mut inbox, 50), [(40, 41), (50, 51)]);
        assert!(inbox.bytes.is_empty());
    }

    #[test]
    fn a_chain_longer_than_its_record_is_skipped() {
        assert!(parse(SAMPLE, 0, &bytes(&[0, 0, 0, 0, 2, 9])).is_none());
        assert!(parse(SAMPLE, 0, &bytes(&[0, 0, 0, 0, u64::MAX])).is_none());
    }
}
