//! The unit that flows through a pipeline: what one source gave for one window.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::{Attributes, Profile, Window};

/// Profiles of one source and one window. Cloning copies no table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Where it came from. Processors leave this alone, so relabelling keeps a baseline.
    pub origin: Origin,
    /// Who produced it. `Arc::make_mut` gives a copy to change.
    pub resource: Arc<Attributes>,
    /// The profiles.
    pub profiles: Vec<Profile>,
    /// Profiles that are passed on unread. They are counted like the others, and take the positions after them.
    pub recordings: Vec<Recording>,
    /// Files that travel with the profiles and are not parsed.
    pub attachments: Vec<Attachment>,
    /// What a pushing client said of this one upload, for an exporter of the same protocol to repeat. Keys
    /// start with the protocol's name. It is no part of any series, and other exporters ignore it.
    #[doc(hidden)]
    pub envelope: Attributes,
    /// The network address of the client that pushed it.
    pub sender: Option<IpAddr>,
    /// The local process that was profiled, if it is known.
    pub process: Option<Process>,
    /// If the samples were timed by this machine's monotonic clock: what was added to its readings to
    /// give their timestamps. JIT code and mappings are dated by that clock.
    #[doc(hidden)]
    pub monotonic_offset_nanos: Option<i64>,
}

impl Batch {
    /// A batch with no attachments and no known process.
    pub fn new(origin: Origin, resource: impl Into<Arc<Attributes>>, profiles: Vec<Profile>) -> Self {
        Self {
            origin,
            resource: resource.into(),
            profiles,
            recordings: Vec::new(),
            attachments: Vec::new(),
            envelope: Attributes::default(),
            sender: None,
            process: None,
            monotonic_offset_nanos: None,
        }
    }

    /// How many profiles it counts for, recordings included.
    pub fn profile_count(&self) -> usize {
        self.profiles.len() + self.recordings.len()
    }

    /// The attribute `service.name`, or OpenTelemetry's word for its absence.
    pub fn service_name(&self) -> &str {
        self.resource.text("service.name").unwrap_or("unknown_service")
    }
}

/// The identity of a source. Batches of one origin are processed in order, and share baselines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    id: Arc<str>,
    cadence: Cadence,
    tenure: u64,
}

impl Origin {
    /// An origin with a name of its own, such as a scrape target's address. The name is logged and
    /// stored, so it holds no secret and is the same after a restart.
    pub fn new(id: impl Into<Arc<str>>, cadence: Cadence) -> Self {
        Self { id: id.into(), cadence, tenure: 0 }
    }

    /// The origin of a source that is known only by its receiver and its resource as received.
    pub fn of_resource(receiver: &str, resource: &Attributes, cadence: Cadence) -> Self {
        Self::new(format!("{receiver}{resource}"), cadence)
    }

    /// Marks one unbroken spell of scraping, for a source that others may scrape in between. Baselines of
    /// another spell are void, since the growth after them may have been sent already.
    #[must_use]
    #[doc(hidden)]
    pub fn with_tenure(self, tenure: u64) -> Self {
        Self { tenure, ..self }
    }

    /// 0 unless [`Origin::with_tenure`] set it.
    #[doc(hidden)]
    pub fn tenure(&self) -> u64 {
        self.tenure
    }

    /// The name.
    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    /// How often its batches come.
    pub fn cadence(&self) -> Cadence {
        self.cadence
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

/// How often an origin yields a batch, which says when a gap between two is suspicious.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cadence {
    /// Once per interval.
    Every(Duration),
    /// Whenever the source likes.
    Unknown,
    /// The batches were recorded earlier, and any gap between them is normal.
    Recorded,
}

/// A profile that profpipe cannot read, and so can only pass on as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recording {
    /// What it is.
    pub format: RecordingFormat,
    /// The content as it was sent, which may be compressed.
    pub bytes: Bytes,
    /// The time that the sender said it covers.
    pub window: Window,
    /// The `labels` part of Pyroscope's Java SDK as it was sent, to which the recording's events refer.
    pub labels: Option<Bytes>,
}

impl Recording {
    /// A recording with no labels.
    pub fn new(format: RecordingFormat, bytes: impl Into<Bytes>, window: Window) -> Self {
        Self { format, bytes: bytes.into(), window, labels: None }
    }
}

/// The format of a [`Recording`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordingFormat {
    /// Java Flight Recorder.
    Jfr,
}

impl fmt::Display for RecordingFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Jfr => "JFR",
        })
    }
}

/// An opaque file that is no profile, such as a client's `metrics.json`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment {
    /// The file name that the source gave it.
    pub name: String,
    /// The content.
    pub bytes: Bytes,
}

impl Attachment {
    /// Makes an attachment.
    pub fn new(name: impl Into<String>, bytes: impl Into<Bytes>) -> Self {
        Self { name: name.into(), bytes: bytes.into() }
    }
}

/// A process on this machine. A PID alone is reused; with its start time it is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    /// The PID, in profpipe's own namespace.
    pub pid: u32,
    /// When it started, in clock ticks since boot.
    pub start_time: u64,
}
