//! Folded stacks and `lines`, which take their type from a suffix of the application's name.
//!
//! Types and values are those that the server stores. So `units` has no effect, and only time is scaled.

use super::query::TextFormat;
use super::{SECOND, excerpt};
use crate::{Error, Profile, ValueType, legacy};

/// Suffixes, and their `__name__`, sample type and unit. An empty sample type is the suffix itself.
const TYPES: [(&[&str], &str, &str, &str); 13] = [
    (&["cpu", "itimer"], "process_cpu", "samples", "count"),
    (&["wall", "seconds", "milliseconds", "microseconds", "nanoseconds"], "wall", "samples", "count"),
    (&["alloc_objects", "inuse_objects", "live"], "memory", "", "count"),
    (&["alloc_space", "inuse_space"], "memory", "", "bytes"),
    (&["alloc_in_new_tlab_objects", "alloc_outside_tlab_objects"], "memory", "", "count"),
    (&["alloc_in_new_tlab_bytes", "alloc_outside_tlab_bytes"], "memory", "", "bytes"),
    (&["bytes"], "memory", "samples", "bytes"),
    (&["goroutines"], "goroutine", "", "count"),
    (&["mutex_count"], "mutex", "contentions", "count"),
    (&["mutex_duration"], "mutex", "delay", "nanoseconds"),
    (&["block_count", "lock_count"], "block", "contentions", "count"),
    (&["block_duration", "lock_duration"], "block", "delay", "nanoseconds"),
    (&["exceptions"], "exceptions", "samples", "count"),
];

/// What a count in a text stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Scale {
    pub(super) name: &'static str,
    value_type: ValueType,
    /// Nanoseconds per count, if the counts are ticks of a clock.
    period: Option<i64>,
}

impl Scale {
    /// Removes the type's suffix from an application's name. A name without one is of CPU time.
    pub(super) fn take_suffix(app: &mut String) -> Result<Self, String> {
        let (bare, suffix) = app.rsplit_once('.').unwrap_or((app, "cpu"));
        let found = TYPES.iter().find(|(suffixes, ..)| suffixes.contains(&suffix)).filter(|_| !bare.is_empty());
        let &(_, name, sample_type, unit) = found.ok_or_else(|| {
            format!("{:?} is not `app.TYPE`; end it in a type such as `.cpu`, `.wall` or `.alloc_space`", excerpt(app))
        })?;
        let value_type = ValueType::new(if sample_type.is_empty() { suffix } else { sample_type }, unit);
        app.truncate(bare.len());
        Ok(Self { name, value_type, period: None })
    }

    /// Applies `sampleRate`. At a rate of 0, ticks stay ticks.
    pub(super) fn at_rate(self, hertz: &str) -> Result<Self, String> {
        let sample_type = match self.name {
            "process_cpu" => "cpu",
            "wall" => "wall",
            _ => return Ok(self),
        };
        match if hertz.is_empty() { Ok(100) } else { hertz.parse() } {
            Ok(0) => Ok(self),
            Ok(hertz @ 1..=SECOND) => Ok(Self {
                value_type: ValueType::new(sample_type, "nanoseconds"),
                period: Some(SECOND / hertz),
                ..self
            }),
            _ => Err(format!("{:?} is not a whole number of samples per second", excerpt(hertz))),
        }
    }
}

/// Reads uncompressed text. Equal stacks are added up.
pub(super) fn read(bytes: &[u8], format: &TextFormat) -> Result<Profile, Error> {
    let text = crate::text::decode(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::malformed("the body is not UTF-8 text; for pprof, add `format=pprof`"))?;
    let mut profile = legacy::read_stacks(&text, format.has_counts)?;
    let Scale { value_type, period, .. } = &format.scale;
    let factor = period.unwrap_or(1);
    for column in profile.columns_mut() {
        if column.values().iter().any(|count| *count < 0) {
            return Err(Error::malformed("a count is negative"));
        }
        column.total().checked_mul(factor).ok_or_else(|| Error::overflow(&value_type.name))?;
        column.values_mut().iter_mut().for_each(|count| *count *= factor);
        column.value_type = value_type.clone();
    }
    if let Some(period) = *period {
        // The server gives wall time this period type too, and it is a part of the type that users query.
        (profile.period_type, profile.period) = (Some(ValueType::new("cpu", "nanoseconds")), period);
    }
    profile.merge_equal_samples();
    Ok(profile)
}
