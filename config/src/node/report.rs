//! Makes errors about nodes.
//!
//! This crate's own messages quote no value that may be secret. Messages from elsewhere are
//! scrubbed of every such value at or under the node.

use std::fmt;
use std::sync::atomic::Ordering;

use super::{Content, Node};
use crate::problem::join_paths;
use crate::redact::{self, REDACTED, Scrubber};
use crate::{Error, Problem};

impl Node {
    /// An error at this node's key, or at the node itself if it has none.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        let message = self.scrubber().scrub(&message.to_string());
        self.key_position().error(message).with_path(self.0.place.path())
    }

    /// An error at the deepest node of the problem's path that was written.
    pub fn locate(&self, problem: Problem) -> Error {
        let mut node = self;
        let mut unwritten = problem.path.as_str();
        while let Some((child, rest)) = node.step(unwritten) {
            (node, unwritten) = (child, rest);
        }
        let scrubber = self.scrubber();
        let mut error =
            node.fault(scrubber.scrub(&problem.message)).optional_help(problem.help.map(|help| scrubber.scrub(&help)));
        if !node.0.place.is_hidden() {
            error = error.with_path(join_paths(&node.0.place.path(), unwritten));
        }
        error
    }

    /// Follows the first step of `path`, and gives the rest.
    fn step<'a>(&self, path: &'a str) -> Option<(&Node, &'a str)> {
        let (child, rest) = match &self.value().content {
            Content::List(items) => {
                let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
                (items.get(index.parse::<usize>().ok()?)?, rest)
            }
            // A key may have dots of its own, as `service.name` does: the longest match wins.
            Content::Map(entries) if !path.is_empty() => entries
                .iter()
                .filter_map(|entry| Some((entry, path.strip_prefix(entry.key_name())?)))
                .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                .min_by_key(|(_, rest)| rest.len())?,
            _ => return None,
        };
        Some((child, rest.strip_prefix('.').unwrap_or(rest)))
    }

    /// An error about the value, with a message that is known to be safe.
    pub(crate) fn fault(&self, mut message: String) -> Error {
        let value = self.value();
        if let Some(made) = &value.substitutions
            && !made.parts.iter().any(|part| message.contains(&part.name))
        {
            let names: Vec<&str> = made.parts.iter().map(|part| part.name.as_str()).collect();
            message += &format!(" (from `{}`)", names.join("`, `"));
        }
        // A list or map starts on the next line, and null is nowhere: their key is the better place.
        let position = match value.content {
            Content::Scalar(_) => &self.0.position,
            _ => self.key_position(),
        };
        position.error(message).with_path(self.0.place.path())
    }

    /// Says that the value is not `expected`.
    pub(crate) fn mismatch(&self, expected: impl fmt::Display) -> Error {
        let found = match &self.value().content {
            Content::Null => "nothing",
            Content::Scalar(_) => return self.fault(format!("expected {expected}")),
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        self.fault(format!("expected {expected}, found {found}"))
    }

    pub(crate) fn not_a_map(&self) -> Error {
        let lacks_space = |text: &str| text.split_once(':').is_some_and(|(_, rest)| !rest.starts_with([' ', '/']));
        match &self.value().content {
            Content::Scalar(scalar) if lacks_space(&scalar.text) => {
                self.not_a_collection("a map", "write `key: value`, with a space after the colon")
            }
            Content::Scalar(_) => self.not_a_collection("a map", "write `key: value` pairs"),
            _ => self.mismatch("a map"),
        }
    }

    pub(crate) fn not_a_list(&self) -> Error {
        const HELP: &str = "write `[a, b]`, or start each item with `- `";
        // As Helm's users write it: `--set targets.0.endpoint=…`.
        let is_index = |key: &Node| key.key_position().set_path().is_some() && key.key_name().parse::<usize>().is_ok();
        match &self.value().content {
            Content::Scalar(_) => self.not_a_collection("a list", HELP),
            Content::Map(entries) if entries.iter().any(is_index) => {
                self.fault("a path cannot reach into a list".to_owned()).help("set the whole list, as in `key=[a, b]`")
            }
            _ => self.mismatch("a list").help(HELP),
        }
    }

    fn not_a_collection(&self, expected: &str, help: &str) -> Error {
        self.value()
            .syntax_error
            .clone()
            .unwrap_or_else(|| self.fault(format!("expected {expected}, found a single value")).help(help))
    }

    /// Whether an error may quote this scalar.
    pub(crate) fn is_quotable(&self) -> bool {
        self.value().substitutions.is_none() && !self.is_hidden()
    }

    pub(super) fn is_hidden(&self) -> bool {
        self.0.place.is_hidden()
            || self.0.was_read_as_secret.load(Ordering::Relaxed)
            // `auth` holds ordinary keys, but a lone value there is likely a credential.
            || self.key_name() == "auth"
    }

    fn scrubber(&self) -> Scrubber {
        let mut scrubber = Scrubber::default();
        self.collect_hidden_texts(&mut scrubber);
        scrubber
    }

    fn collect_hidden_texts(&self, scrubber: &mut Scrubber) {
        let value = self.value();
        if let Some(text) = value.as_text() {
            match &value.substitutions {
                Some(made) if made.parts.iter().any(|part| part.name == made.template) => {
                    scrubber.hide(text, &made.template)
                }
                _ if self.is_hidden() => scrubber.hide(text, REDACTED),
                Some(made) => scrubber.hide(text, &redact::url_secrets(&made.template)),
                None => scrubber.hide(text, &redact::url_secrets(text)),
            }
        }
        for part in value.substitutions.iter().flat_map(|made| &made.parts) {
            scrubber.hide(&part.text, &part.name);
        }
        match &value.content {
            Content::List(children) | Content::Map(children) => {
                for child in children {
                    // In `headers: {Bearer abc}`, the secret has become a key.
                    if self.0.place.is_secret() && child.is_null() || child.is_stray() {
                        scrubber.hide(child.key_name(), REDACTED);
                    }
                    child.collect_hidden_texts(scrubber);
                }
            }
            Content::Null | Content::Scalar(_) => {}
        }
    }
}
