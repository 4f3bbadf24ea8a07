//! Pyroscope's messages and vocabulary, which its receiver and its exporter share, and the reading of uploads.
//!
//! What one reads and the other writes lands in the series where it would have landed without profpipe.
//! The resource has OpenTelemetry's names, and the batch's [`envelope`] remembers what those cannot say.

pub mod envelope;
mod labels;
mod links;
mod name;
mod push;
mod query;
mod request;
mod sample_types;
mod scripting;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod upload;

pub use labels::{Labels, RENAMED_LABELS, SERVICE_NAME, label_of, resource_of};
pub use push::{LabelPair, PushRequest, RawProfileSeries, RawSample};
pub use query::{BadParameter, Format, Query, TextFormat};
pub use scripting::name_functions_as_ingest;
pub use upload::Upload;

use crate::Error;
use crate::error::excerpt;

const SECOND: i64 = 1_000_000_000;

/// The parser's message quotes the value at fault, however long that is.
fn bad_json(what: &str, error: &serde_json::Error) -> Error {
    let cause: String = error.to_string().chars().take(200).collect();
    Error::malformed(format!("{what} is not the expected JSON: {cause}"))
}
