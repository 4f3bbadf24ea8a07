//! Datadog's profile upload: an `event.json` that describes some files, and the files.
//!
//! What says who sent an upload becomes the resource. What holds for this upload alone goes into an
//! [`Envelope`], from which an exporter can say again what the client said.

mod combine;
mod envelope;
mod event;
mod files;
mod labels;
mod tags;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use self::combine::combine;
pub use self::envelope::{ENDPOINT_COUNTS, Envelope, RUNTIME_ID};
pub use self::event::Event;
pub use self::labels::write_labels;
pub use self::tags::{TAG_NAMES, Tags};
use crate::error::excerpt;
use crate::model::limits;
use crate::{Attachment, Batch, Cadence, Error, Origin, Recording, RecordingFormat, pprof};

/// The file name of the part that describes an upload.
pub const EVENT_FILE: &str = "event.json";
/// Go's client, which sends the most, has nine.
const MAX_FILES: usize = 64;

/// Why an upload could not be read. Its text is one line, safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file:?}: {cause}")]
#[non_exhaustive]
pub struct BadFile {
    /// The start of the name of the file that is at fault.
    pub file: String,
    /// What is wrong with it.
    pub cause: Error,
}

impl BadFile {
    fn new(file: &str, cause: Error) -> Self {
        Self { file: excerpt(file), cause }
    }
}

/// Whether [`decode`] reads the file of this name, which must then be inflated. It passes on the others as they are.
pub fn is_read(file_name: &str) -> bool {
    file_name == EVENT_FILE || file_name.ends_with(".pprof")
}

/// Reads an upload from its files, by name and in any order, and from the request's headers.
///
/// The batch's origin has no name yet.
pub fn decode<'h>(files: &[(String, Bytes)], header: impl Fn(&str) -> Option<&'h str>) -> Result<Batch, BadFile> {
    let event = event_among(files)?;
    let Tags { attributes, of_upload } = Tags::parse(&event.tags);
    let mut envelope = Envelope::new(&event, of_upload, header);
    let mut batch = Batch::new(Origin::new("", Cadence::Unknown), envelope.with_container(attributes), Vec::new());

    for (name, bytes) in files.iter().filter(|(name, _)| name != EVENT_FILE) {
        let blame = |cause| BadFile::new(name, cause);
        if is_read(name) {
            let mut profile = pprof::decode(bytes).map_err(blame)?;
            files::interpret(&mut profile, name, &event, &batch.resource);
            envelope.profile_files.push((profile.kind.as_str().to_owned(), name.clone()));
            batch.profiles.push(profile);
        } else if !name.ends_with(".jfr") {
            // A slice would keep the whole request alive for as long as the batch.
            batch.attachments.push(Attachment::new(name, Bytes::copy_from_slice(bytes)));
        } else if bytes.is_empty() {
            return Err(blame(Error::Empty));
        } else {
            envelope.recording_files.push(name.clone());
            batch.recordings.push(Recording::new(RecordingFormat::Jfr, bytes.clone(), event.window));
        }
    }
    // Losses are counted in profiles, so attachments alone could vanish without a trace.
    if batch.profile_count() == 0 {
        return Err(BadFile::new(EVENT_FILE, Error::malformed("the upload has no file named *.pprof or *.jfr")));
    }
    let bytes = files.iter().map(|(_, bytes)| bytes.len()).sum();
    limits::check(batch.profiles.iter(), bytes).map_err(|cause| BadFile::new("*.pprof", cause))?;
    envelope.write_to(&mut batch.envelope);
    Ok(batch)
}

/// Finds and reads the event, and checks that the other files can be told apart.
fn event_among(files: &[(String, Bytes)]) -> Result<Event, BadFile> {
    let blame = |cause| BadFile::new(EVENT_FILE, cause);
    if files.len() > MAX_FILES {
        return Err(blame(Error::TooLarge(format!("the upload has more than {MAX_FILES} files"))));
    }
    let Some((_, event)) = files.iter().find(|(name, _)| name == EVENT_FILE) else {
        return Err(blame(Error::malformed("the upload has no such part; only version 4 of the protocol is read")));
    };
    for (position, (name, _)) in files.iter().enumerate() {
        if files[..position].iter().any(|(earlier, _)| earlier == name) {
            return Err(BadFile::new(name, Error::malformed("the upload has two files of this name")));
        }
    }
    Event::parse(event).map_err(blame)
}
