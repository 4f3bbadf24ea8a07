//! Tells the format of uncompressed bytes, and decodes them.
//!
//! OTLP and pprof are both protobuf, and each can be partly read as the other. So the shape of the first
//! message decides between them, and only that format's decoder gets to say what is wrong.

use profpipe_profile::{Attributes, Batch, Error, Profile, compression, otlp, pprof, text, varint};
use serde::de::IgnoredAny;

use super::{MAX_BYTES, foreign, origin};

/// What the requests of a file may take in memory together. Each has an allowance of its own, however small it is.
const BASE_HELD_BYTES: usize = 64 << 20;
const HELD_PER_BYTE: usize = 64;

/// An OTLP request's size once decompressed, and its resources.
type Request = (usize, Result<Vec<otlp::Decoded>, Error>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Pprof,
    Otlp,
    OtlpJson,
    Folded,
    /// One of the forms that came before `profile.proto`, with its description.
    Legacy(&'static str),
}

impl Format {
    /// The word for scripts.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Pprof => "pprof",
            Self::Otlp => "otlp",
            Self::OtlpJson => "otlp_json",
            Self::Folded => "folded",
            Self::Legacy(_) => "legacy",
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Pprof => "pprof",
            Self::Otlp => "OTLP protobuf",
            Self::OtlpJson => "OTLP JSON",
            Self::Folded => "folded stacks",
            Self::Legacy(description) => description,
        }
    }
}

/// At least one profile, or the reason that there is none.
pub(super) fn decode(bytes: &[u8]) -> Result<(Format, Vec<Batch>), String> {
    if let Some(why) = foreign::by_signature(bytes) {
        return Err(why);
    }
    let head = foreign::head_as_text(bytes);
    if head.as_deref().is_some_and(is_otlp_json) {
        let json = text::Pieces::default().decode(bytes);
        return Ok((Format::OtlpJson, batches(json_values(&json).map(|json| (json.len(), otlp::decode_json(json))))?));
    }
    if head.is_none() && is_otlp(bytes) {
        return Ok((Format::Otlp, batches([(bytes.len(), otlp::decode(bytes))].into_iter())?));
    }
    if matches!(bytes, [0..=0x3f, _, _, _, rest @ ..] if head.is_none() && is_framed_otlp(rest)) {
        return Ok((Format::Otlp, batches(framed_requests(bytes))?));
    }
    let (format, outcome) = match pprof::decode(bytes) {
        Ok(profile) if !profile.columns().is_empty() => (Format::Pprof, Ok(profile)),
        as_protobuf => match pprof::read(bytes, MAX_BYTES) {
            // No other reader knew it, and what is wrong with a text as protobuf helps nobody.
            Err(error) if head.is_some() && as_protobuf.as_ref().err() == Some(&error) => {
                return Err(foreign::explain(bytes, head.as_deref(), None));
            }
            outcome => (older_format(head.as_deref()), outcome),
        },
    };
    match outcome {
        Ok(profile) if !profile.columns().is_empty() => {
            Ok((format, vec![Batch::new(origin(None), Attributes::default(), vec![profile])]))
        }
        other => Err(foreign::explain(bytes, head.as_deref(), other.err())),
    }
}

fn batches(requests: impl Iterator<Item = Request>) -> Result<Vec<Batch>, String> {
    let (mut batches, mut room) = (Vec::new(), BASE_HELD_BYTES);
    for (position, (size, request)) in requests.enumerate() {
        let resources = request.map_err(|error| match position {
            0 => format!("it looks like OTLP, but cannot be read as profiles: {error}"),
            _ => format!("its OTLP request number {} cannot be read: {error}", position + 1),
        })?;
        let held = resources.iter().flat_map(|decoded| &decoded.profiles).map(Profile::heap_bytes).sum();
        room = room.saturating_add(size.saturating_mul(HELD_PER_BYTE)).checked_sub(held).ok_or_else(|| {
            let base = BASE_HELD_BYTES >> 20;
            format!("its OTLP requests expand past the limit of {base} MiB plus {HELD_PER_BYTE} times their size")
        })?;
        for decoded in resources.into_iter().filter(|decoded| !decoded.profiles.is_empty()) {
            let mut batch = Batch::new(origin(decoded.interval), decoded.resource, decoded.profiles);
            (batch.process, batch.envelope) = (decoded.process, decoded.envelope);
            batches.push(batch);
        }
    }
    if batches.is_empty() { Err("it looks like OTLP, but holds no profile".to_owned()) } else { Ok(batches) }
}

fn is_otlp_json(head: &str) -> bool {
    let keys = ["\"resourceProfiles\"", "\"resource_profiles\"", "\"dictionary\""];
    head.trim_start().starts_with('{') && keys.iter().any(|key| head.contains(key))
}

/// The texts of the JSON values that follow each other, as in a file of JSON lines. After the last
/// sound one comes all the rest, so that the decoder says what is wrong with it.
fn json_values(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        let length = if values.next()?.is_ok() { values.byte_offset() } else { rest.len() };
        rest.split_off(..length)
    })
}

/// Field 1 is pprof's sample type, which holds only numbers, and OTLP's resource, which holds only messages.
fn is_otlp(mut bytes: &[u8]) -> bool {
    while let Some(&key @ (0x0a | 0x12)) = bytes.split_off_first() {
        let Some(length) = varint::take(&mut bytes).and_then(|length| usize::try_from(length).ok()) else {
            return false;
        };
        if key == 0x0a && length > 0 {
            return matches!(bytes.first(), Some(0x0a | 0x12 | 0x1a));
        }
        bytes = bytes.get(length..).unwrap_or_default();
    }
    false
}

fn is_framed_otlp(first_frame: &[u8]) -> bool {
    first_frame.starts_with(&[0x28, 0xb5, 0x2f, 0xfd]) || is_otlp(first_frame)
}

/// The Collector's `file` exporter puts a 32-bit length before each request, and may compress each.
fn framed_requests(mut rest: &[u8]) -> impl Iterator<Item = Request> {
    let mut room = MAX_BYTES;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let frame = std::mem::take(&mut rest).split_first_chunk();
        let frame = frame.and_then(|(length, after)| after.split_at_checked(u32::from_be_bytes(*length) as usize));
        let Some((frame, after)) = frame else { return Some((0, Err(Error::Malformed("it is cut short".to_owned())))) };
        rest = after;
        let before = room;
        let resources = compression::inflate(frame, room).and_then(|request| {
            room -= request.len();
            if request.starts_with(b"{") { otlp::decode_json(&request) } else { otlp::decode(&request) }
        });
        Some((before - room, resources))
    })
}

/// Names what is neither OTLP nor pprof, by the header that its reader goes by.
fn older_format(head: Option<&str>) -> Format {
    let Some(head) = head else { return Format::Legacy("gperftools' binary CPU profile") };
    let header = head.split(['\n', '\r']).map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', '%']));
    Format::Legacy(match header.unwrap_or_default() {
        line if line.starts_with("heap profile:") && line.contains("@ heap/") => "Go's heap profile, as text",
        line if line.starts_with("heap profile:") => "gperftools' heap profile, as text",
        line if line.starts_with("heap_v2/") => "jemalloc's heap dump",
        line if line.starts_with("--- heapz") => "Java heap profile, as text",
        line if line.starts_with("--- mutex:") => "Go's mutex profile, as text",
        line if line.starts_with("--- contention:") => "Go's block profile, as text",
        line if line.starts_with("--- contention") => "contention profile, as text",
        line if line.starts_with("--- ") => "thread profile, as text",
        line if line.contains(" profile: total ") => "Go's profile of counts, as text",
        _ => return Format::Folded,
    })
}
