//! Keeps two profiles of one series from sharing a time.
//!
//! Pyroscope takes such profiles for replicas, and keeps one of them: compaction compares nanoseconds, and
//! queries of version 1 storage compare milliseconds. Workers of one service that report whole seconds
//! meet often, and so do sources that relabelling has made equal.

use std::collections::HashSet;
use std::sync::Mutex;

use profpipe_pipeline::lock;

pub(super) const MILLISECOND: i64 = 1_000_000;
/// How far a profile may be moved.
const MAX_DELAY_MILLIS: i64 = 10_000;
/// How many times are tried in order, and then at random in each doubling of the range. A long search would
/// hold up all other series.
const TRIES: i64 = 64;
/// Fills a table of 32,768 entries. Two of them take 600 kB.
const GENERATION: usize = 28_672;

/// The milliseconds that recent requests have used, as hashes with their series. It outlives reloads.
#[derive(Default)]
pub(super) struct Instants(Mutex<[HashSet<u64>; 2]>);

impl Instants {
    /// Takes an early free time among `nanos` and those that lie whole strides after it.
    pub(super) fn claim(&self, series: u64, nanos: i64, stride_millis: u32) -> i64 {
        let [newer, older] = &mut *lock(&self.0);
        if newer.len() >= GENERATION {
            std::mem::swap(newer, older);
            newer.clear();
        }
        let stride = i64::from(stride_millis.max(1));
        let slots = (MAX_DELAY_MILLIS - 1) / stride + 1;
        let ranges = (0..).map(|doublings| TRIES << doublings).take_while(|start| *start < slots);
        let further = ranges.flat_map(|start| (0..TRIES).map(move |_| fastrand::i64(start..slots.min(2 * start))));
        let delays = (0..slots.min(TRIES)).chain(further).map(|slot| slot * stride);
        let free = delays.map(|delay| nanos.saturating_add(delay * MILLISECOND)).find(|time| {
            let key = series.wrapping_add((time / MILLISECOND).cast_unsigned());
            !older.contains(&key) && newer.insert(key)
        });
        // With every millisecond taken, a nanosecond of its own still gets it through compaction.
        free.unwrap_or_else(|| nanos.saturating_add(fastrand::i64(1..MAX_DELAY_MILLIS * MILLISECOND)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_with_one_time_gets_a_millisecond_each() {
        let instants = Instants::default();
        let times: HashSet<_> = (0..2000).map(|_| instants.claim(0, 0, 2)).collect();
        assert_eq!(times.len(), 2000);
        assert!(times.iter().all(|time| time % (2 * MILLISECOND) == 0 && *time < MAX_DELAY_MILLIS * MILLISECOND));
    }

    #[test]
    fn a_time_is_given_out_once_per_series_until_it_is_forgotten() {
        let (instants, other) = (Instants::default(), 1 << 40);
        let claim = |series, nanos, stride| instants.claim(series, nanos, stride);
        assert_eq!([claim(0, 5, 1), claim(other, 5, 1)], [5, 5]);
        assert_eq!([claim(0, 9, 1), claim(0, 5, 4)], [MILLISECOND + 9, 4 * MILLISECOND + 5]);
        let fill = |series| (0..GENERATION as i64).for_each(|millis| _ = claim(series, millis * MILLISECOND, 1));
        fill(2 * other);
        assert_eq!(claim(other, 5, 1), MILLISECOND + 5);
        (3..5).for_each(|series| fill(series * other));
        assert_eq!(claim(other, 5, 1), 5);
    }
}
