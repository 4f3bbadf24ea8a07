//! What a component's own validation returns.

use std::fmt;

/// A fault in a component's settings, which the host reports with its file and line.
///
/// The message must not hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub(crate) path: String,
    pub(crate) message: String,
    pub(crate) help: Option<String>,
}

impl Problem {
    /// A fault in the component's settings as a whole.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::at("", message)
    }

    /// A fault at `path`, such as `targets[0].endpoint`, relative to the component's node.
    pub fn at(path: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { path: path.into(), message: message.to_string(), help: None }
    }

    /// Puts `parent` in front of the path, for a fault that a nested block found.
    #[must_use]
    pub fn under(mut self, parent: impl AsRef<str>) -> Self {
        self.path = join_paths(parent.as_ref(), &self.path);
        self
    }

    /// Says how to mend the fault.
    #[must_use]
    pub fn help(mut self, text: impl fmt::Display) -> Self {
        self.help = Some(text.to_string());
        self
    }
}

pub(crate) fn join_paths(parent: &str, child: &str) -> String {
    let needs_dot = !(parent.is_empty() || child.is_empty() || child.starts_with('['));
    format!("{parent}{}{child}", if needs_dot { "." } else { "" })
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)?;
        match &self.help {
            Some(help) => write!(f, "; {help}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Problem {}
