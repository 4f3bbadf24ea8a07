//! The clock by which samples, mappings and JIT code are dated.

use std::time::Duration;

use profpipe_profile::Sample;
use rustix::time::{ClockId, clock_gettime};

/// A reading of `CLOCK_MONOTONIC`, in nanoseconds. Runtimes write it into their jitdumps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Monotonic(pub u64);

impl Monotonic {
    /// The present.
    pub fn now() -> Self {
        let time = clock_gettime(ClockId::Monotonic);
        Self(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    /// The time `span` before the present, or the clock's start.
    pub(crate) fn ago(span: Duration) -> Self {
        Self(Self::now().0.saturating_sub(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }

    /// When a sample was taken, given its batch's `monotonic_offset_nanos`, if it was timed by this clock.
    pub fn of(sample: Sample, offset_nanos: Option<i64>) -> Option<Self> {
        let nanos = Some(sample.timestamp_nanos).filter(|nanos| *nanos != 0)?.checked_sub(offset_nanos?)?;
        u64::try_from(nanos).ok().map(Self)
    }
}

/// How many nanoseconds a time namespace adds to the host's clock, by the text of a process's `timens_offsets`.
/// 0 if that does not say, as on a kernel without such namespaces.
pub fn namespace_offset(offsets: &[u8]) -> i64 {
    let parse = || {
        let line = str::from_utf8(offsets).ok()?.lines().find_map(|line| line.strip_prefix("monotonic"))?;
        let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
        numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
    };
    parse().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_namespace_shifts_the_clock() {
        assert_eq!(namespace_offset(b"monotonic    -2  500\nboottime  9  0\n"), -1_999_999_500);
        assert_eq!(namespace_offset(b""), 0);
    }
}
