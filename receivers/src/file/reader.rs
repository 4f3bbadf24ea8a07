//! Turns one file into one batch. It never waits for a FIFO or a device.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use profpipe_config::{ByteSize, Problem, limits};
use profpipe_pipeline::memory::{Reservation, Shortage};
use profpipe_pipeline::{Context, Refusal, Sink};
use profpipe_profile::{Attributes, Batch, Cadence, Kind, Origin, Profile, Temporality};
use regex::Regex;
use rustix::fs::OFlags;

use super::config::Config;
use super::listing::Stamp;
use crate::reserved::{self, Undecoded};
use crate::settings::{self, Labels, UNKNOWN_SERVICE};
use crate::tie;

/// Why a file gave no batch.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is larger than the limit of {0} (`max_profile_size`)")]
    TooLarge(ByteSize),
    #[error("its name does not match `name_labels`")]
    NameMismatch,
    #[error(transparent)]
    Content(#[from] profpipe_profile::Error),
    #[error(transparent)]
    Memory(#[from] Shortage),
    #[error(transparent)]
    Host(#[from] Refusal),
}

impl From<Undecoded> for Failure {
    fn from(undecoded: Undecoded) -> Self {
        match undecoded {
            Undecoded::Content(error) => error.into(),
            Undecoded::Memory(shortage) => shortage.into(),
            Undecoded::Host(refusal) => refusal.into(),
        }
    }
}

impl Failure {
    pub(super) fn reason(&self) -> &'static str {
        match self {
            Self::Unreadable(_) => "unreadable",
            Self::NotAFile => "not_a_file",
            Self::TooLarge(_) => "too_large",
            Self::NameMismatch => "name_mismatch",
            Self::Content(error) => error.reason(),
            Self::Memory(shortage) => shortage.reason(),
            Self::Host(refusal) => refusal.reason(),
        }
    }

    pub(super) fn is_passing_shortage(&self) -> bool {
        matches!(self, Self::Memory(shortage) if !shortage.is_permanent())
    }
}

pub(super) struct Reader {
    labels: Labels,
    name_labels: Option<Regex>,
    kind: Option<Kind>,
    temporality: Option<Temporality>,
    limit: usize,
}

impl Reader {
    pub(super) fn new(config: &Config) -> Result<Self, Problem> {
        settings::check_labels(&config.labels)?;
        Ok(Self {
            labels: config.labels.clone(),
            name_labels: config.name_labels.as_deref().map(name_pattern).transpose()?,
            kind: (config.kind != "auto").then(|| settings::kind("kind", &config.kind)).transpose()?,
            temporality: config.temporality.declared(),
            limit: settings::size_limit("max_profile_size", config.max_profile_size)?,
        })
    }

    /// The batch that a receiver makes of a file, and the file's stamp once it had been read.
    pub(super) async fn read(
        self: &Arc<Self>,
        context: &Context,
        sink: &Sink,
        reservation: &Arc<Reservation>,
        path: &Path,
    ) -> Result<(Batch, Stamp), Failure> {
        let resource = self.resource(&path.file_name().unwrap_or_default().to_string_lossy())?;
        let (reader, file, held) = (Arc::clone(self), path.to_owned(), Arc::clone(reservation));
        let (bytes, stamp) = sink.compute(move || reader.content(&file, &held)).await??;
        let profile = reserved::read(sink, reservation, &bytes.into(), self.limit).await?;
        let (reader, file, context) = (Arc::clone(self), path.to_owned(), context.clone());
        Ok((sink.compute(move || reader.batch(&context, &file, resource, profile)).await?, stamp))
    }

    fn batch(&self, context: &Context, path: &Path, resource: Attributes, mut profile: Profile) -> Batch {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match &self.kind {
            Some(kind) => profile.kind = kind.clone(),
            None if profile.is_kind_stated => {}
            // Mutex and block profiles have the same sample types.
            None if profile.kind == Kind::Mutex && is_named_block(&name) => profile.kind = Kind::Block,
            None => {}
        }
        if let Some(temporality) = self.temporality {
            profile.declare(temporality);
        }
        if profile.window.start_nanos <= 0 {
            profile.window = profile.window.ending_at(SystemTime::now());
        }
        let origin = Origin::of_resource(context.id(), &resource, Cadence::Recorded);
        let process = tie::named_pid(&resource)
            .and_then(|pid| tie::recorded(&context.shared(), pid, &profile, fs::metadata(path).ok()?.modified().ok()?));
        let mut batch = Batch::new(origin, resource, vec![profile]);
        batch.process = process;
        batch
    }

    fn resource(&self, name: &str) -> Result<Attributes, Failure> {
        let mut labels: Vec<_> = self.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        if let Some(pattern) = &self.name_labels {
            // Without its labels the file would join another source's series, and spoil its deltas.
            let groups = pattern.captures(name).ok_or(Failure::NameMismatch)?;
            let names = pattern.capture_names().flatten();
            labels.extend(names.filter_map(|label| Some((label, groups.name(label)?.as_str()))));
        }
        Ok(settings::resource(labels, UNKNOWN_SERVICE))
    }

    fn content(&self, path: &Path, reservation: &Reservation) -> Result<(Vec<u8>, Stamp), Failure> {
        // Merely opening a device can have effects; the flags are for one that is swapped in meanwhile.
        if !fs::metadata(path)?.is_file() {
            return Err(Failure::NotAFile);
        }
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
        let (metadata, limit) = (file.metadata()?, self.limit as u64);
        if !metadata.is_file() {
            return Err(Failure::NotAFile);
        }
        if metadata.len() > limit {
            return Err(Failure::TooLarge(ByteSize::bytes(limit)));
        }
        reservation.hold_body(metadata.len() as usize)?;
        // One that grows past the limit meanwhile is cut here, and refused by the decoder.
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        (&file).take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        Ok((bytes, Stamp::of(&file.metadata()?)))
    }
}

/// Whether a name says `block`, unless it also says `mutex`, as `blockchain-mutex.pb.gz` does.
fn is_named_block(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("block") && !name.contains("mutex")
}

fn name_pattern(text: &str) -> Result<Regex, Problem> {
    let pattern = limits::regex(text)
        .map_err(|cause| Problem::at("name_labels", format_args!("invalid regular expression: {cause}")))?;
    if pattern.capture_names().flatten().next().is_none() {
        let problem = Problem::at("name_labels", "the expression has no named group");
        return Err(problem.help("write one as in `^(?<service_name>[a-z]+)-`"));
    }
    Ok(pattern)
}
