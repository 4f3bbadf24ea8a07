//! A file that is named in the configuration and read along with it.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use profpipe_profile::text;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::FILE_CONTENT;

/// A certificate, key or token file: written as a path, and read while deserializing.
///
/// It cannot sit under `#[serde(flatten)]` or in an untagged enum, since serde hides this crate's
/// deserializer there.
#[derive(Clone, PartialEq, Eq)]
pub struct FileContent {
    path: PathBuf,
    bytes: Arc<[u8]>,
    text: Arc<str>,
    is_stub: bool,
}

impl FileContent {
    /// A file with the given content, which need not exist.
    #[doc(hidden)]
    pub fn new(path: impl Into<PathBuf>, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let text = text::decode_lossy(bytes);
        Self { path: path.into(), bytes: bytes.into(), text: text.trim().into(), is_stub: false }
    }

    /// The path as it was written.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The content, unchanged.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The content decoded from UTF-8 or UTF-16, less a byte-order mark and surrounding white space.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether this stands in for an absent file, so that its content must not be checked.
    pub fn is_stub(&self) -> bool {
        self.is_stub
    }
}

impl fmt::Debug for FileContent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileContent").field(&self.path).finish()
    }
}

impl Serialize for FileContent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.path.display())
    }
}

impl<'de> Deserialize<'de> for FileContent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(FILE_CONTENT, PathAndContent)
    }
}

/// Visits what the deserializer hands over: the path, and then the content unless it is a stub.
struct PathAndContent;

impl<'de> Visitor<'de> for PathAndContent {
    type Value = FileContent;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the path of a file")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<FileContent, A::Error> {
        let Some(path) = parts.next_element()? else {
            return Err(A::Error::invalid_length(0, &self));
        };
        let path = String::from_utf8(path).map_err(A::Error::custom)?;
        Ok(match parts.next_element::<Vec<u8>>()? {
            Some(content) => FileContent::new(path, content),
            None => FileContent { is_stub: true, ..FileContent::new(path, "stub") },
        })
    }
}

impl JsonSchema for FileContent {
    fn schema_name() -> Cow<'static, str> {
        "FileContent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "The path of a file, which is read along with the configuration.",
            "title": "File",
            "type": "string",
        })
    }
}
