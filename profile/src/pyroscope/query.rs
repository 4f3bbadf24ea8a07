//! The query string of `/ingest`, which says whose profile the body is, of what time, and in which format.

use percent_encoding::percent_decode_str;

use super::text::Scale;
use super::{Labels, SECOND, excerpt, name, time};
use crate::Window;

/// A parameter that cannot be used. Its text is one line, safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{parameter}: {cause}")]
pub struct BadParameter {
    parameter: &'static str,
    cause: String,
}

/// What the body of an `/ingest` request is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// A pprof profile, or a form whose part `profile` is one.
    Pprof,
    /// A Java Flight Recorder file, or a form whose part `jfr` is one.
    Jfr,
    /// Stacks as text.
    Text(TextFormat),
}

/// How the lines of a text become values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextFormat {
    pub(super) has_counts: bool,
    pub(super) scale: Scale,
}

/// The parameters of one `/ingest` request.
#[derive(Clone, Debug)]
pub struct Query {
    /// What the body is.
    pub format: Format,
    /// Without the suffix that gives a text its type.
    pub(super) app: String,
    pub(super) labels: Labels,
    pub(super) spy: String,
    pub(super) window: Window,
    /// The parameters other than `name` and the times, as they were sent.
    others: String,
}

impl Query {
    /// Reads what follows the `?`. The content type settles the format if no parameter does.
    pub fn parse(query: &str, content_type: &str, now_nanos: i64) -> Result<Self, BadParameter> {
        let bad = |parameter| move |cause| BadParameter { parameter, cause };
        let get = |key: &str| query.split('&').find(|pair| key_of(pair) == key).map(value_of).unwrap_or_default();

        let (mut app, labels) = name::parse(&get("name")).map_err(bad("name"))?;
        let time = |key| match get(key).trim() {
            "" | "0" => Ok(None),
            text => time::parse(text, now_nanos).map(Some).ok_or_else(|| {
                bad(key)(format!("{:?} is no time; give Unix time in s, ms, µs or ns, or `now-10s`", excerpt(text)))
            }),
        };
        let (from, until) = (time("from")?, time("until")?);
        // A start alone says nothing of the length.
        let start = from.or(until).unwrap_or(now_nanos);
        let window = Window::between(start, until.unwrap_or(start).max(start));

        let format = get("format");
        let binary = content_type.strip_prefix("binary/octet-stream+").filter(|name| matches!(*name, "trie" | "tree"));
        let format = match binary.unwrap_or(&format) {
            "pprof" => Format::Pprof,
            "jfr" => Format::Jfr,
            other @ ("trie" | "tree" | "speedscope") => {
                return Err(bad("format")(format!("`{other}` is not supported; send pprof, folded, lines or jfr")));
            }
            other if other != "lines" && content_type.starts_with("multipart/form-data") => Format::Pprof,
            other => {
                if labels.get("profile_id").is_some_and(|id| !id.is_empty()) {
                    let cause = "a text with `profile_id` repeats samples of another upload, and Pyroscope drops it";
                    return Err(bad("name")(cause.to_owned()));
                }
                let scale = Scale::take_suffix(&mut app).map_err(bad("name"))?;
                let scale = scale.at_rate(&get("sampleRate")).map_err(bad("sampleRate"))?;
                Format::Text(TextFormat { has_counts: other != "lines", scale })
            }
        };
        let spy = Some(get("spyName")).filter(|spy| !spy.is_empty()).unwrap_or_else(|| "unknown".to_owned());
        let others: Vec<_> = query.split('&').filter(|pair| PASSED_ON.contains(&key_of(pair))).collect();
        Ok(Self { format, app, labels, spy, window, others: others.join("&") })
    }

    /// The query without `name`, and with times that mean the same after a wait in a queue.
    pub(super) fn without_name(&self) -> String {
        let [from, until] = [self.window.start_nanos, self.window.end_nanos()].map(|nanos| match nanos % SECOND {
            0 => format!("{:010}", nanos / SECOND),
            _ => format!("{nanos:019}"),
        });
        let separator = if self.others.is_empty() { "" } else { "&" };
        format!("{}{separator}from={from}&until={until}", self.others)
    }
}

/// All others mean nothing to the server, and may be a proxy's secrets, which must not reach a queue's files.
const PASSED_ON: [&str; 5] = ["format", "sampleRate", "spyName", "units", "aggregationType"];

fn key_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(key, _)| key)
}

fn value_of(pair: &str) -> String {
    let value = pair.split_once('=').map_or("", |(_, value)| value);
    percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_700_000_100 * SECOND;

    #[test]
    fn a_query_is_passed_on_with_fixed_times_and_nothing_foreign() {
        let sent = "name=shop%7Bzone%3Da+b%7D&token=secret&from=now-10s&until=1700000100500&format=jfr&spyName=j%20s";
        let query = Query::parse(sent, "", NOW).unwrap();
        assert_eq!((query.labels["zone"].as_str(), query.spy.as_str()), ("a b", "j s"));
        assert_eq!(query.without_name(), "format=jfr&spyName=j%20s&from=1700000090&until=1700000100500000000");
    }

    #[test]
    fn a_window_is_never_made_up() {
        let window = |times| Query::parse(&format!("name=a&{times}"), "", NOW).unwrap().window;
        let instant = |start_nanos| Window { start_nanos, duration_nanos: 0 };
        assert_eq!(window(""), instant(NOW));
        assert_eq!(window("from=now-1s"), instant(NOW - SECOND));
        assert_eq!(window("from=now-1s&until=now-2s"), instant(NOW - SECOND));
    }
}
