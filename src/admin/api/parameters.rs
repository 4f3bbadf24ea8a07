//! A request's query. A parameter that a route does not know is an error, since it is probably mistyped.

use std::ops::RangeInclusive;

use super::Failure;
use crate::admin::query::pairs;

const DEFAULT_LIMIT: u64 = 100;
const MAX_LIMIT: u64 = 1000;
/// A search costs its length for each target.
const MAX_SEARCH_BYTES: usize = 500;

pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub(super) fn parse(query: &str) -> Self {
        Self(pairs(query).collect())
    }

    pub(super) fn allow(&self, names: &[&str]) -> Result<(), Failure> {
        let message = match self.0.iter().all(|(name, _)| names.contains(&name.as_str())) {
            true if self.text("q").len() <= MAX_SEARCH_BYTES => return Ok(()),
            true => format!("`q` can have at most {MAX_SEARCH_BYTES} bytes"),
            false if names.is_empty() => "this route takes no parameters".to_owned(),
            false => format!("unknown parameter; this route takes `{}`", names.join("`, `")),
        };
        Err(Failure::bad_request(message))
    }

    /// Empty if it is absent.
    pub(super) fn text(&self, name: &str) -> &str {
        self.0.iter().rfind(|(other, _)| other == name).map_or("", |(_, value)| value)
    }

    pub(super) fn number(&self, name: &str, default: u64, range: RangeInclusive<u64>) -> Result<u64, Failure> {
        match self.text(name) {
            "" => Ok(default),
            text => text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                Failure::bad_request(format!(
                    "`{name}` must be a whole number from {} to {}",
                    range.start(),
                    range.end()
                ))
            }),
        }
    }

    /// `offset` and `limit`.
    pub(super) fn page(&self) -> Result<(usize, usize), Failure> {
        let offset = self.number("offset", 0, 0..=u32::MAX.into())?;
        Ok((offset as usize, self.number("limit", DEFAULT_LIMIT, 0..=MAX_LIMIT)? as usize))
    }
}
