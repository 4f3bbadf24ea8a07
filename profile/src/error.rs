//! Why bytes could not be read as a profile.

/// A refusal of input. Its text is one line, safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There were no bytes.
    #[error("the input is empty")]
    Empty,
    /// The compressed form is cut short or damaged.
    #[error("the {format} data is {damage}")]
    #[non_exhaustive]
    Compression {
        /// `gzip`, `zstd` or `LZ4`.
        format: &'static str,
        /// What is wrong with it.
        damage: String,
    },
    /// The input passes a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The input is something else altogether.
    #[error("not a profile: it looks like {looks_like}, starting {first_bytes:?}")]
    #[non_exhaustive]
    NotAProfile {
        /// A guess, such as "an HTML page".
        looks_like: &'static str,
        /// How it starts.
        first_bytes: String,
    },
    /// The input breaks a rule of its format.
    #[error("malformed profile: {0}")]
    Malformed(String),
    /// The values of a sample type cannot be added up.
    #[error("the values of sample type {0:?} overflow a 64-bit sum")]
    Overflow(String),
}

impl Error {
    /// A word for the `reason` label of a counter.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Compression { .. } => "bad_compression",
            Self::TooLarge(_) => "too_large",
            Self::NotAProfile { .. } => "not_a_profile",
            Self::Malformed(_) => "malformed",
            Self::Overflow(_) => "overflow",
        }
    }

    #[cold]
    pub(crate) fn malformed(what: impl Into<String>) -> Self {
        Self::Malformed(what.into())
    }

    pub(crate) fn overflow(sample_type: &str) -> Self {
        Self::Overflow(excerpt(sample_type))
    }

    /// Says what `bytes` are instead, if they are plainly text.
    pub(crate) fn for_text(bytes: &[u8]) -> Option<Self> {
        let head = crate::text::decode_lossy(&bytes[..bytes.len().min(256)]);
        // The last character of the head may be cut in two.
        let text = head.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(&head).trim_start();
        let is_text = !text.is_empty()
            && text.chars().all(|c| c.is_ascii_whitespace() || !(c.is_control() || c == char::REPLACEMENT_CHARACTER));
        let looks_like = match text.as_bytes().first() {
            Some(b'<') => "an HTML page",
            Some(b'{' | b'[') => "JSON",
            _ => "text",
        };
        is_text.then(|| Self::NotAProfile { looks_like, first_bytes: excerpt(text) })
    }
}

/// As much of the input as an error quotes: enough to recognise a login page or a proxy's complaint.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(80).collect()
}
