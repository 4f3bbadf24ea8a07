//! One window as it is held: what selects it, and its compressed content.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use profpipe_profile::{Batch, Cadence, Kind, Profile, Temporality, ValueType, Window, pprof};
use serde::{Serialize, Serializer};

/// The attributes that name a pod or an instance, the best first.
pub(crate) const INSTANCE_KEYS: [&str; 3] = ["k8s.pod.name", "service.instance.id", "host.name"];
const MAX_NAME_BYTES: usize = 256;
/// The allocator's share of the small parts of a window.
const OVERHEAD_BYTES: usize = 192;

/// Milliseconds since the Unix epoch. Ranges are compared at the precision at which they are shown, so a
/// window's own times always select it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub(crate) i64);

impl Time {
    pub(crate) fn of_nanos(nanos: i64) -> Self {
        Self(nanos.div_euclid(1_000_000))
    }

    pub(crate) fn now() -> Self {
        Self::of_nanos(Window::default().ending_at(SystemTime::now()).start_nanos)
    }

    pub(crate) fn earlier_by(self, millis: i64) -> Self {
        Self(self.0.saturating_sub(millis))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::UNIX_EPOCH))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What the windows of one batch in one pipeline share.
pub(crate) struct Source {
    pub(crate) origin: String,
    /// The pod or instance, by the resource as the processors left it.
    pub(crate) instance: Option<String>,
    pub(crate) pipeline: String,
    pub(super) cadence: Cadence,
    /// Numbers the batches.
    pub(super) round: u64,
}

impl Source {
    pub(super) fn new(batch: &Batch, pipeline: &str, round: u64, hasher: &RandomState) -> Self {
        let id = batch.origin.id();
        // The id of a pushed origin holds its resource as received, which `relabel` may have redacted since.
        let origin = match bounded(id.split('{').next().unwrap_or_default()) {
            plain if plain.len() == id.len() => plain.to_owned(),
            receiver => format!("{receiver}-{:012x}", hasher.hash_one(id) >> 16),
        };
        let instance =
            INSTANCE_KEYS.iter().find_map(|key| batch.resource.text(key)).map(|name| bounded(name).to_owned());
        Self { origin, instance, pipeline: pipeline.to_owned(), cadence: batch.origin.cadence(), round }
    }

    /// A target is also known by its address alone, and by its instance.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        self.origin == name || self.origin.split(';').next() == Some(name) || self.instance.as_deref() == Some(name)
    }
}

pub(super) fn bounded(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// A profile with no time ends now.
pub(super) fn window_of(profile: &Profile) -> Window {
    if profile.window.start_nanos > 0 { profile.window } else { profile.window.ending_at(SystemTime::now()) }
}

/// What a column measures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Measure {
    pub(crate) value_type: ValueType,
    pub(crate) temporality: Temporality,
}

pub(crate) struct Held {
    pub(crate) source: Arc<Source>,
    pub(crate) kind: Kind,
    /// Each with its total.
    pub(crate) columns: Vec<(Measure, i64)>,
    pub(crate) default_column: usize,
    pub(super) window: Window,
    pub(super) is_piece: bool,
    pub(super) arrival: Instant,
    pub(super) bytes: u64,
    pub(super) inflated_bytes: usize,
    content: Box<[u8]>,
}

impl Held {
    pub(super) fn new(source: &Arc<Source>, profile: &Profile) -> Self {
        let encoded = pprof::encode(profile);
        // A copy, since shrinking the compressor's larger buffer in place would leave a hole behind each window.
        let content = Box::<[u8]>::from(lz4_flex::block::compress(&encoded).as_slice());
        let columns = profile.columns().iter().map(|column| {
            (Measure { value_type: column.value_type.clone(), temporality: column.temporality }, column.total())
        });
        let columns: Vec<_> = columns.collect();
        let types = columns.iter().map(|(Measure { value_type, .. }, _)| value_type.name.len() + value_type.unit.len());
        let names = [source.origin.as_str(), source.instance.as_deref().unwrap_or_default(), &source.pipeline];
        let bytes = content.len()
            + size_of::<(Self, Source)>()
            + OVERHEAD_BYTES
            + types.map(|text| text + 2 * size_of::<(Measure, i64)>()).sum::<usize>()
            + names.map(str::len).iter().sum::<usize>()
            + profile.kind.as_str().len();
        Self {
            source: Arc::clone(source),
            kind: profile.kind.clone(),
            columns,
            default_column: profile.default_column(),
            window: window_of(profile),
            is_piece: profile.is_piece,
            arrival: Instant::now(),
            bytes: bytes as u64,
            inflated_bytes: encoded.len(),
            content,
        }
    }

    pub(crate) fn start(&self) -> Time {
        Time::of_nanos(self.window.start_nanos)
    }

    pub(crate) fn end(&self) -> Time {
        Time::of_nanos(self.window.end_nanos())
    }

    pub(super) fn middle(&self) -> Time {
        Time(self.start().0.midpoint(self.end().0))
    }

    pub(super) fn column_of(&self, measure: &Measure) -> Option<usize> {
        self.columns.iter().position(|(own, _)| own == measure)
    }

    /// The samples. Kind, window and temporalities are those of `self`, since pprof has no place for them all.
    pub(super) fn profile(&self) -> Result<Profile, String> {
        let encoded = lz4_flex::block::decompress(&self.content, self.inflated_bytes).map_err(|e| e.to_string())?;
        pprof::decode_own(&encoded).map_err(|error| error.to_string())
    }
}
