//! Value columns: what a profile measures, and how each measure relates to time.

use std::fmt;
use std::sync::Arc;

use crate::Error;

/// How many columns the decoders take. Datadog's Python profiler has the most that we know: 19.
pub(crate) const MAX_COLUMNS: usize = 256;

/// What is measured, and in which unit: `alloc_space` in `bytes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ValueType {
    /// The sample type.
    pub name: String,
    /// The unit, as the source spelled it.
    pub unit: String,
}

impl ValueType {
    /// Makes a type from its two words.
    pub fn new(name: impl Into<String>, unit: impl Into<String>) -> Self {
        Self { name: name.into(), unit: unit.into() }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.unit)
    }
}

/// How the values of a column relate to time. The receiver sets it; nothing later guesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Temporality {
    /// Everything since the process started. Adding up two such profiles counts twice.
    Cumulative,
    /// What happened within the profile's window.
    Delta,
    /// The state at the end of the window, such as the live heap.
    Gauge,
}

impl Temporality {
    /// The word that configurations and logs use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cumulative => "cumulative",
            Self::Delta => "delta",
            Self::Gauge => "gauge",
        }
    }

    /// What a sample type usually is, for formats that do not say.
    #[doc(hidden)]
    pub fn usual(sample_type: &str, has_duration: bool) -> Self {
        let is_counter = sample_type.starts_with("alloc_") || matches!(sample_type, "contentions" | "delay");
        let is_gauge = ["inuse_", "inuse-", "heap-"].iter().any(|prefix| sample_type.starts_with(prefix))
            || matches!(sample_type, "goroutine" | "goroutines" | "threadcreate" | "objects" | "space");
        let is_time_sample = matches!(sample_type, "samples" | "sample" | "cpu" | "wall" | "time");
        if is_gauge {
            Self::Gauge
        } else if has_duration || is_time_sample {
            Self::Delta
        } else if is_counter {
            Self::Cumulative
        } else {
            // An unknown measure with no window can only be a snapshot.
            Self::Gauge
        }
    }
}

/// One value per sample.
///
/// The magnitudes of a column add up to at most `i64::MAX`, so no sum of its values overflows.
/// Decoders refuse input that breaks this, and code that writes values must keep it.
#[derive(Clone, Debug)]
pub struct Column {
    /// What the values measure.
    pub value_type: ValueType,
    /// How they relate to time.
    pub temporality: Temporality,
    pub(crate) values: Arc<Vec<i64>>,
}

impl Column {
    pub(crate) fn new(value_type: ValueType, temporality: Temporality, values: Vec<i64>) -> Result<Self, Error> {
        // The first is a bound that takes a fraction of the time, and nearly always settles it.
        let bound = values.iter().fold(0, |bits, value| bits | *value as u64);
        let magnitude = || values.iter().map(|value| u128::from(value.unsigned_abs())).sum::<u128>();
        if u128::from(bound) * values.len() as u128 > i64::MAX as u128 && magnitude() > i64::MAX as u128 {
            return Err(Error::overflow(&value_type.name));
        }
        Ok(Self { value_type, temporality, values: Arc::new(values) })
    }

    /// The values, by row.
    pub fn values(&self) -> &[i64] {
        &self.values
    }

    /// The values for writing. They are copied first if another profile shares them.
    pub fn values_mut(&mut self) -> &mut [i64] {
        Arc::make_mut(&mut self.values).as_mut_slice()
    }

    /// Replaces the values, without copying those that another profile shares.
    ///
    /// # Panics
    /// If their number differs.
    #[doc(hidden)]
    pub fn set_values(&mut self, values: Vec<i64>) {
        assert_eq!(values.len(), self.values.len(), "the values are of another profile");
        self.values = Arc::new(values);
    }

    /// A column of another type whose values are `factor` times these, unless their sum would overflow.
    #[doc(hidden)]
    pub fn scaled(&self, value_type: ValueType, factor: i64) -> Option<Self> {
        if factor == 1 {
            return Some(Self { value_type, ..self.clone() });
        }
        let values = self.values.iter().map(|value| value.checked_mul(factor)).collect::<Option<_>>()?;
        Self::new(value_type, self.temporality, values).ok()
    }

    /// The sum of the values.
    pub fn total(&self) -> i64 {
        self.values.iter().fold(0, |sum, value| sum.saturating_add(*value))
    }
}
