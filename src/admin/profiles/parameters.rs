//! What a request's query and path ask for.

use percent_encoding::percent_decode_str;
use profpipe_config::Duration;

use super::View;
use crate::admin::query::pairs;
use crate::flame::Order;
use crate::recent::{Held, Range, Shelves, Time, Wanted};

const SELECTING: [&str; 8] = ["service", "origin", "pipeline", "kind", "type", "from", "to", "seconds"];
const DEFAULT_ROWS: usize = 50;
const MAX_ROWS: usize = 1000;

pub(super) struct Parameters {
    pub(super) wanted: Wanted,
    pub(super) base: Option<Range>,
    pub(super) limit: usize,
    pub(super) order: Order,
    /// In lower case.
    pub(super) search: Option<String>,
    pub(super) is_standalone: bool,
}

impl Parameters {
    pub(super) fn parse(view: View, query: &str) -> Result<Self, String> {
        let own: &[_] = match view {
            View::Listing | View::Pprof => &[],
            View::Top => &["base_from", "base_to", "limit", "sort", "search"],
            View::FlameGraph => &["base_from", "base_to", "standalone"],
        };
        let mut parsed = Self {
            wanted: Wanted::default(),
            base: None,
            limit: DEFAULT_ROWS,
            order: Order::Own,
            search: None,
            is_standalone: false,
        };
        let known = [&SELECTING, own].concat();
        for (key, value) in pairs(query) {
            if !known.contains(&key.as_str()) {
                return Err(format!("unknown parameter `{key}`; there are {}", known.join(", ")));
            }
            parsed.set(&key, value).map_err(|expected| format!("`{key}` must be {expected}"))?;
        }
        Ok(parsed)
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), &'static str> {
        match (key, value.as_str()) {
            (_, "") => {}
            ("service", _) => self.wanted.service = Some(value),
            ("origin", _) => self.wanted.origin = Some(value),
            ("pipeline", _) => self.wanted.pipeline = Some(value),
            ("kind", _) => self.wanted.kind = Some(value),
            ("type", _) => self.wanted.sample_type = Some(value),
            ("from", text) => self.wanted.range.from = Some(time(text)?),
            ("to", text) => self.wanted.range.to = Some(time(text)?),
            ("base_from", text) => self.base.get_or_insert_default().from = Some(time(text)?),
            ("base_to", text) => self.base.get_or_insert_default().to = Some(time(text)?),
            ("seconds", text) => self.wanted.seconds = Some(text.parse().or(Err("a whole number"))?),
            ("limit", text) => {
                self.limit = text.parse().ok().filter(|rows| *rows <= MAX_ROWS).ok_or("from 0 to 1000")?
            }
            ("sort", "self") => self.order = Order::Own,
            ("sort", "total") => self.order = Order::Total,
            ("sort", _) => return Err("`self` or `total`"),
            ("search", text) => self.search = Some(text.to_lowercase()),
            (_, text) => self.is_standalone = text.parse().or(Err("`true` or `false`"))?,
        }
        Ok(())
    }

    /// Reads `SERVICE_OR_ORIGIN[/KIND_OR_TYPE]`. A name may hold slashes itself, so what is held decides.
    pub(super) fn take_path(&mut self, path: &str, shelves: &Shelves) {
        let path = percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy();
        let any = |test: &dyn Fn(&Held) -> bool| {
            shelves.services.values().flat_map(|shelf| &shelf.windows).any(|held| test(held))
        };
        let is_known = |name: &str| shelves.services.contains_key(name) || any(&|held| held.source.answers_to(name));
        let (name, last) = match path.rsplit_once('/') {
            Some((name, last)) if !is_known(&path) => (name, Some(last)),
            _ => (&*path, None),
        };
        if shelves.services.contains_key(name) {
            self.wanted.service = Some(name.to_owned());
        } else if !name.is_empty() {
            self.wanted.origin = Some(name.to_owned());
        }
        match last {
            Some(last) if any(&|held| held.kind.as_str() == last) => self.wanted.kind = Some(last.to_owned()),
            Some(last) => self.wanted.sample_type = Some(last.to_owned()),
            None => {}
        }
    }
}

fn time(text: &str) -> Result<Time, &'static str> {
    // An offset's `+` that was not encoded arrives as a space.
    if let Ok(time) = text.replace(' ', "+").parse::<jiff::Timestamp>() {
        return Ok(Time(time.as_millisecond()));
    }
    let age = text.parse::<Duration>().or(Err("a time such as 2026-01-31T12:00:00Z, or an age such as 5m"))?;
    Ok(Time::now().earlier_by(i64::try_from(age.get().as_millis()).unwrap_or(i64::MAX)))
}
