//! The one-line error that operators read.

use std::fmt::{self, Write};
use std::sync::Arc;

use crate::redact;

/// Where something was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) source: Arc<str>,
    /// Line and column, from 1. A `--set` flag or a source as a whole has none.
    pub(crate) line_column: Option<(usize, usize)>,
}

impl Position {
    pub(crate) fn whole(source: &str) -> Self {
        Self { source: source.into(), line_column: None }
    }

    pub(crate) fn at_offset(source: &str, text: &str, offset: usize) -> Self {
        let before = &text[..offset];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self { source: source.into(), line_column: Some((line, column)) }
    }

    /// The path of the `--set` flag, if the source is one.
    pub(crate) fn set_path(&self) -> Option<&str> {
        self.source.strip_prefix("--set ")
    }

    pub(crate) fn error(&self, message: impl fmt::Display) -> Error {
        let mut error = Error::new(message);
        error.0.position = Some(self.clone());
        error
    }
}

/// A fault in the configuration, shown on one line as `FILE:LINE:COLUMN: path: message; help`.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    position: Option<Position>,
    path: String,
    message: String,
    help: Option<String>,
}

impl Error {
    /// An error that belongs to no place in a source.
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Details { position: None, path: String::new(), message: message.to_string(), help: None }))
    }

    /// Says how to mend the fault, in place of any earlier help.
    #[must_use]
    pub fn help(self, text: impl fmt::Display) -> Self {
        self.optional_help(Some(text.to_string()))
    }

    pub(crate) fn optional_help(mut self, text: Option<String>) -> Self {
        self.0.help = text;
        self
    }

    pub(crate) fn path(&self) -> &str {
        &self.0.path
    }

    pub(crate) fn with_path(mut self, path: String) -> Self {
        self.0.path = path;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &self.0;
        if let Some(position) = &details.position {
            write_on_one_line(f, &redact::source_name(&position.source))?;
            if let Some((line, column)) = position.line_column {
                write!(f, ":{line}:{column}")?;
            }
            f.write_str(": ")?;
        }
        let flag = details.position.as_ref().and_then(Position::set_path);
        if !details.path.is_empty() && flag != Some(&details.path) {
            write_on_one_line(f, &details.path)?;
            f.write_str(": ")?;
        }
        write_on_one_line(f, &details.message)?;
        if let Some(help) = &details.help {
            f.write_str("; ")?;
            write_on_one_line(f, help)?;
        }
        Ok(())
    }
}

/// Escapes control characters too, so that a key cannot forge a log line or drive a terminal.
fn write_on_one_line(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    for (index, word) in text.split_whitespace().enumerate() {
        if index > 0 {
            f.write_char(' ')?;
        }
        for c in redact::url_password(word).chars() {
            if c.is_control() {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
    }
    Ok(())
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
