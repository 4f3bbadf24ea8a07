//! Reads a push request from protobuf or JSON.
//!
//! An entry can be two bytes on the wire and fifty in memory, so entries are counted before any is built.

use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

use super::{LabelPair, PushRequest, RawProfileSeries, RawSample};
use crate::Error;
use crate::wire::{Reader, json_bytes};

/// Series, labels and profiles together. Alloy sends a series per process of its node, with some dozen labels.
const MAX_ENTRIES: usize = 200_000;
/// Even an empty profile takes a kilobyte in memory.
const MAX_PROFILES: usize = 10_000;

#[derive(Deserialize)]
struct JsonRequest {
    series: Option<Vec<JsonSeries>>,
}

#[derive(Deserialize)]
struct JsonSeries {
    labels: Option<Vec<JsonLabel>>,
    samples: Option<Vec<JsonSample>>,
}

#[derive(Deserialize)]
struct JsonLabel {
    name: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
struct JsonSample {
    #[serde(alias = "rawProfile")]
    raw_profile: Option<String>,
}

impl PushRequest {
    /// Reads the binary form. The profiles share `message`'s memory.
    pub fn from_protobuf(message: Bytes) -> Result<Self, Error> {
        let (mut entries, mut request) = (0, Reader(&message));
        while let Some((number, series)) = request.field()? {
            if number == 1 {
                let mut series = Reader(series.bytes()?);
                entries += 1;
                while series.field()?.is_some() {
                    entries += 1;
                }
            }
        }
        check(entries)?;
        Self::decode(message).map_err(|error| Error::malformed(error.to_string()))?.within_bounds()
    }

    /// Reads protobuf's JSON form.
    pub fn from_json(json: &[u8]) -> Result<Self, Error> {
        // Each entry opens a bracket, and base64 has none.
        check(json.iter().filter(|byte| matches!(byte, b'{' | b'[')).count())?;
        let request: JsonRequest =
            serde_json::from_slice(json).map_err(|error| super::bad_json("the request", &error))?;
        let series = request.series.into_iter().flatten().map(|series| {
            let labels = series.labels.into_iter().flatten().map(|label| LabelPair {
                name: label.name.unwrap_or_default(),
                value: label.value.unwrap_or_default(),
            });
            let samples = series.samples.into_iter().flatten().map(JsonSample::decode);
            Ok(RawProfileSeries { labels: labels.collect(), samples: samples.collect::<Result<_, Error>>()? })
        });
        Self { series: series.collect::<Result<_, Error>>()? }.within_bounds()
    }

    fn within_bounds(self) -> Result<Self, Error> {
        match self.series.iter().map(|series| series.samples.len()).sum() {
            0..=MAX_PROFILES => Ok(self),
            _ => Err(Error::TooLarge(format!("the request has more than {MAX_PROFILES} profiles"))),
        }
    }
}

impl JsonSample {
    fn decode(self) -> Result<RawSample, Error> {
        let bytes = json_bytes(self.raw_profile.as_deref().unwrap_or_default());
        Ok(RawSample { raw_profile: bytes.ok_or_else(|| Error::malformed("`rawProfile` is not base64"))?.into() })
    }
}

fn check(entries: usize) -> Result<(), Error> {
    match entries {
        0..=MAX_ENTRIES => Ok(()),
        _ => Err(Error::TooLarge(format!("the request has more than {MAX_ENTRIES} series, labels and profiles"))),
    }
}
