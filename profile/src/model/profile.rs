//! One profile: its window, its value columns, and the rows and tables beneath them.
//!
//! Every column has one value per row. Removing rows leaves the tables as they are, shared; encoders
//! write only what the rows still use.

use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use super::column::{Column, Temporality, ValueType};
use super::kind::Kind;
use super::samples::{Sample, Samples, select};
use super::tables::Tables;
use crate::keys::{Key, KeyIndex, Keys};

/// The time that a profile covers. A snapshot has a start and no duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    /// Nanoseconds since the Unix epoch, or 0 if unknown.
    pub start_nanos: i64,
    /// The length in nanoseconds; never negative.
    pub duration_nanos: i64,
}

impl Window {
    /// The window from `start_nanos` to `end_nanos`, or the instant `end_nanos` if that is earlier.
    pub fn between(start_nanos: i64, end_nanos: i64) -> Self {
        let start_nanos = start_nanos.min(end_nanos);
        Self { start_nanos, duration_nanos: end_nanos.saturating_sub(start_nanos) }
    }

    /// A window of the same length that ends at `end`.
    #[must_use]
    pub fn ending_at(self, end: SystemTime) -> Self {
        let since_epoch = end.duration_since(UNIX_EPOCH).unwrap_or_default();
        let end_nanos = i64::try_from(since_epoch.as_nanos()).unwrap_or(i64::MAX);
        Self::between(end_nanos.saturating_sub(self.duration_nanos).max(0), end_nanos)
    }

    /// When the window ends, in nanoseconds since the Unix epoch.
    pub fn end_nanos(self) -> i64 {
        self.start_nanos.saturating_add(self.duration_nanos)
    }
}

/// What a profile says to its viewers. Empty strings are absent.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Notes {
    /// Free text.
    pub comments: Vec<String>,
    /// A regular expression for functions that viewers remove, with all that they call.
    pub drop_frames: String,
    /// A regular expression for functions that stay although `drop_frames` matches.
    pub keep_frames: String,
    /// The sample type that viewers show first.
    pub default_sample_type: String,
    /// Where the profile's meaning is explained.
    pub doc_url: String,
}

/// Samples of one kind over one window. Cloning shares all arrays; writing copies the one written.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What it is about.
    pub kind: Kind,
    /// Whether the input itself named the kind, which its sample types or file name can only suggest.
    #[doc(hidden)]
    pub is_kind_stated: bool,
    /// Whether a pushing sender said how the values relate to time, which their types can only suggest.
    #[doc(hidden)]
    pub is_temporality_stated: bool,
    /// Whether it has only some of its samples, since it was split to fit a request.
    #[doc(hidden)]
    pub is_piece: bool,
    /// The time that it covers.
    pub window: Window,
    /// What `period` measures.
    pub period_type: Option<ValueType>,
    /// The distance between two samples, or 0.
    pub period: i64,
    /// Comments and hints for viewers.
    pub notes: Arc<Notes>,
    pub(crate) columns: Vec<Column>,
    pub(crate) samples: Arc<Samples>,
    pub(crate) tables: Tables,
    /// Shared among clones, so that pipelines fed by one receiver hash a profile once between them.
    pub(crate) keys: Arc<OnceLock<Keys>>,
}

impl Profile {
    pub(crate) fn new(columns: Vec<Column>, samples: Samples, tables: Tables) -> Self {
        Self {
            kind: Kind::suggested_by(&columns),
            is_kind_stated: false,
            is_temporality_stated: false,
            is_piece: false,
            window: Window::default(),
            period_type: None,
            period: 0,
            notes: Arc::default(),
            columns,
            samples: Arc::new(samples),
            tables,
            keys: Arc::default(),
        }
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The sample in a row, which must be less than [`Profile::len`].
    pub fn sample(&self, row: usize) -> Sample {
        self.samples.get(row)
    }

    /// All samples, by row.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> {
        (0..self.len()).map(|row| self.sample(row))
    }

    /// What the samples refer to.
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    /// The value columns.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The value columns, for writing.
    pub fn columns_mut(&mut self) -> &mut [Column] {
        &mut self.columns
    }

    /// Keeps the columns for which `keep` returns true. With the last column go all samples.
    pub fn retain_columns(&mut self, keep: impl FnMut(&Column) -> bool) {
        self.columns.retain(keep);
        let default = &self.notes.default_sample_type;
        if !default.is_empty() && self.columns.iter().all(|column| column.value_type.name != *default) {
            Arc::make_mut(&mut self.notes).default_sample_type.clear();
        }
        if self.columns.is_empty() {
            self.retain(|_, _| false);
        }
    }

    /// The same rows with other columns, such as some of its own.
    ///
    /// # Panics
    /// If a column does not have one value per row.
    #[must_use]
    pub fn with_columns(&self, columns: Vec<Column>) -> Self {
        assert!(columns.iter().all(|column| column.values.len() == self.len()), "a column is of another profile");
        let mut profile = Self { columns, ..self.clone() };
        profile.retain_columns(|_| true);
        profile
    }

    /// The column that viewers show first: that of the default sample type, else the last.
    ///
    /// A profile without columns, which has no samples either, gives 0.
    pub fn default_column(&self) -> usize {
        let name = &self.notes.default_sample_type;
        let named = self.columns.iter().position(|column| !name.is_empty() && column.value_type.name == *name);
        named.unwrap_or(self.columns.len().saturating_sub(1))
    }

    /// Whether any column has this temporality.
    pub fn has(&self, temporality: Temporality) -> bool {
        self.columns.iter().any(|column| column.temporality == temporality)
    }

    /// Applies what a source says of its values, in place of what their types suggested.
    ///
    /// Types that are gauges by their nature, such as `inuse_space`, stay gauges: a heap profile
    /// that is "cumulative" or "a delta" is so only in its `alloc_*` columns.
    pub fn declare(&mut self, temporality: Temporality) {
        for column in &mut self.columns {
            let is_gauge = Temporality::usual(&column.value_type.name, true) == Temporality::Gauge;
            column.temporality = if is_gauge { Temporality::Gauge } else { temporality };
        }
    }

    /// Each row's key. They are computed on first use and survive the removal of rows.
    #[doc(hidden)]
    pub fn keys(&self) -> &[Key] {
        &self.hashed().by_row
    }

    /// The rows by their keys. It is built on first use.
    #[doc(hidden)]
    pub fn key_index(&self) -> KeyIndex<'_> {
        self.hashed().index()
    }

    fn hashed(&self) -> &Keys {
        self.keys.get_or_init(|| Keys::of(&self.samples, &self.tables))
    }

    /// Keeps the rows for which `keep`, given the profile and a row, returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(&Self, usize) -> bool) {
        let (mut rows, mut kept) = (vec![0; self.len()], 0);
        // Which rows stay follows no pattern, so there is no branch on it.
        for row in 0..self.len() {
            rows[kept] = row as u32;
            kept += usize::from(keep(self, row));
        }
        if kept < self.len() {
            self.select(&rows[..kept]);
        }
    }

    fn select(&mut self, rows: &[u32]) {
        self.samples = Arc::new(self.samples.select(rows));
        for column in &mut self.columns {
            column.values = Arc::new(select(&column.values, rows));
        }
        let selected = |keys: &Keys| Keys::from(select(&keys.by_row, rows)).into();
        self.keys = Arc::new(self.keys.get().map_or_else(OnceLock::new, selected));
    }

    /// Splits the samples between two profiles that are otherwise alike, unless there are fewer than two.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let middle = self.len() / 2;
        (middle > 0).then(|| {
            [0..middle, middle..self.len()].map(|rows| {
                let mut half = Self { is_piece: true, ..self.clone() };
                half.retain(|_, row| rows.contains(&row));
                half
            })
        })
    }

    /// Removes the rows whose values are all zero.
    pub fn remove_zero_samples(&mut self) {
        let mut bits = vec![0; self.len()];
        for column in &self.columns {
            bits.iter_mut().zip(column.values()).for_each(|(bits, value)| *bits |= value);
        }
        self.retain(|_, row| bits[row] != 0);
    }
}
