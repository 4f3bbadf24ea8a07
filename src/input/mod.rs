//! What `inspect` and `convert` read: a file, a URL or standard input, in any format.
//!
//! The format is told from the content alone. A name only tells a block profile from a mutex profile.
//! Text from outside is raw in the results, and escaped in the errors.

mod choice;
mod fetch;
mod foreign;
mod format;
mod source;

use std::ffi::OsStr;
use std::time::Duration;

use profpipe_profile::{Batch, Cadence, Error, Kind, Origin, Profile, compression};

pub(crate) use self::choice::{Choice, Chosen};
pub(crate) use self::format::Format;
use self::source::Source;
use crate::exit::Fatal;
use crate::terminal::escape;

/// The most that the decoders take, both as read and once decompressed.
const MAX_BYTES: usize = 1 << 30;

/// An input with at least one profile.
pub(crate) struct Input {
    /// The path, or the URL without its secrets.
    pub(crate) name: String,
    pub(crate) format: Format,
    pub(crate) compression: Option<&'static str>,
    pub(crate) bytes: usize,
    pub(crate) plain_bytes: usize,
    /// One for each resource.
    pub(crate) batches: Vec<Batch>,
}

impl Input {
    pub(crate) fn read(argument: &OsStr) -> Result<Self, Fatal> {
        let source = Source::named_by(argument)?;
        let bytes = source.read()?;
        Self::decode(&source, &bytes).map_err(|why| source.refusal(&why))
    }

    fn decode(source: &Source, bytes: &[u8]) -> Result<Self, String> {
        let plain = compression::inflate(bytes, MAX_BYTES).map_err(|error| match error {
            Error::Compression { .. } => format!("{error}; was it copied while it was still being written?"),
            other => other.to_string(),
        })?;
        let (format, mut batches) = format::decode(&plain)?;
        let name = source.name();
        let is_otlp = matches!(format, Format::Otlp | Format::OtlpJson);
        for profile in batches.iter_mut().flat_map(|batch| &mut batch.profiles) {
            if profile.kind == Kind::Mutex && !profile.is_kind_stated && !is_otlp {
                take_kind_from_name(profile, &name);
            }
        }
        let compression = match bytes {
            [0x1f, 0x8b, ..] => Some("gzip"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("zstd"),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some("lz4"),
            _ => None,
        };
        Ok(Self { name, format, compression, bytes: bytes.len(), plain_bytes: plain.len(), batches })
    }

    /// The name, for a terminal.
    pub(crate) fn shown_name(&self) -> String {
        escape(self.name.as_bytes())
    }

    pub(crate) fn profile_count(&self) -> usize {
        self.batches.iter().map(|batch| batch.profiles.len()).sum()
    }
}

fn origin(interval: Option<Duration>) -> Origin {
    Origin::new("input", interval.map_or(Cadence::Recorded, Cadence::Every))
}

/// As in receiver `file`, `mutex` wins: `blockchain-mutex.pb.gz` is no block profile.
fn take_kind_from_name(profile: &mut Profile, name: &str) {
    let name = name.rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    if let Some(kind) = [Kind::Mutex, Kind::Block].into_iter().find(|kind| name.contains(kind.as_str())) {
        (profile.kind, profile.is_kind_stated) = (kind, true);
    }
}
