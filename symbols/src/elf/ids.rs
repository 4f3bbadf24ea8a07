//! The three ids by which backends know an executable file.

use sha2::{Digest, Sha256};

use super::ElfError;
use super::source::{Extent, Source};
use crate::hex;

/// Bazel writes this as every Go build id, and the linker derives the GNU id from it.
const REDACTED: &str = "redacted";
const HASHED_BYTES: u64 = 4096;

/// The ids of one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BuildIds {
    /// The GNU build id, in lower-case hexadecimal.
    pub gnu: Option<String>,
    /// The Go build id as the file has it, which is text.
    pub go: Option<String>,
    /// OpenTelemetry's hash of the file's head, tail and length. Stripping a file changes it.
    pub file_hash: String,
}

impl BuildIds {
    /// The id that names the file best: the GNU id, else Go's, else the file hash.
    pub fn preferred(&self) -> &str {
        self.unique_gnu().or(self.unique_go()).unwrap_or(&self.file_hash)
    }

    /// The GNU id, unless all Go programs of a Bazel build share it.
    pub fn unique_gnu(&self) -> Option<&str> {
        self.gnu.as_deref().filter(|_| self.go.as_deref() != Some(REDACTED))
    }

    /// The Go id, unless it is Bazel's placeholder.
    pub fn unique_go(&self) -> Option<&str> {
        self.go.as_deref().filter(|id| *id != REDACTED)
    }

    /// Whether `id`, of whichever kind, is one of these.
    pub fn contains(&self, id: &str) -> bool {
        self.go.as_deref() == Some(id)
            || self.gnu.iter().chain([&self.file_hash]).any(|own| own.eq_ignore_ascii_case(id))
    }
}

pub(super) fn file_hash(source: &Source) -> Result<String, ElfError> {
    let size = source.len().min(HASHED_BYTES);
    let mut hash = Sha256::new();
    for offset in [0, source.len() - size] {
        hash.update(source.read(Extent { offset, size }, size, "content")?);
    }
    hash.update(source.len().to_be_bytes());
    Ok(hex(&hash.finalize()[..16]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_preferred_id_is_the_first_that_is_unique() {
        let preferred = |gnu: Option<&str>, go: Option<&str>| {
            let ids = BuildIds { gnu: gnu.map(Into::into), go: go.map(Into::into), file_hash: "ff".into() };
            ids.preferred().to_owned()
        };
        assert_eq!(preferred(Some("0a"), Some("a/b")), "0a");
        assert_eq!(preferred(None, Some("a/b")), "a/b");
        assert_eq!(preferred(None, None), "ff");
        assert_eq!(preferred(Some("0a"), Some("redacted")), "ff");
        assert_eq!(preferred(None, Some("redacted")), "ff");
    }
}
