//! Settings that mean the same in every receiver: labels, kinds and the size limit.

mod blocks;

use profpipe_config::{ByteSize, Problem};
pub(crate) use profpipe_discovery::Labels;
use profpipe_profile::{Attributes, Kind, Temporality};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use blocks::{Block, Hinted, TextOrMap, present};

pub(crate) const DEFAULT_MAX_PROFILE_SIZE: ByteSize = ByteSize::mib(64);
const SERVICE_NAME: &str = "service.name";
/// Datadog's word for it, which stays a label too, since elsewhere it may mean something else.
const SERVICE: &str = "service";
pub(crate) const INSTANCE: &str = "service.instance.id";
/// Pyroscope's and Prometheus's spellings of attributes.
pub(crate) const ALIASES: [(&str, &str); 2] = [("service_name", SERVICE_NAME), ("instance", INSTANCE)];
pub(crate) const UNKNOWN_SERVICE: &str = "unknown_service";

/// How a source's values relate to time. Gauges by nature, such as `inuse_space`, stay gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Temporality")]
pub(crate) enum TemporalitySetting {
    /// The receiver decides, as its key says.
    #[default]
    Auto,
    /// Everything since the process started.
    Cumulative,
    /// What happened within the profile's window.
    Delta,
    /// The state at one moment.
    Gauge,
}

impl TemporalitySetting {
    pub(crate) fn declared(self) -> Option<Temporality> {
        match self {
            Self::Auto => None,
            Self::Cumulative => Some(Temporality::Cumulative),
            Self::Delta => Some(Temporality::Delta),
            Self::Gauge => Some(Temporality::Gauge),
        }
    }
}

/// Checks a `labels` block. The problem's path starts with that key.
pub(crate) fn check_labels(labels: &Labels) -> Result<(), Problem> {
    if labels.contains_key("") {
        return Err(Problem::at("labels", "a label needs a name"));
    }
    if let Some(name) = labels.keys().find(|name| name.starts_with("__")) {
        let help = match name.as_str() {
            "__address__" | "__scheme__" | "__profile_path_prefix__" => "make it part of the target's `endpoint`",
            "__profile_path__" => "give an entry of `profiles` a `path`",
            _ => "remove or rename it",
        };
        return Err(Problem::at(format!("labels.{name}"), "names that start with `__` are reserved").help(help));
    }
    for (alias, name) in ALIASES {
        if labels.get(alias).zip(labels.get(name)).is_some_and(|(one, other)| one != other) {
            let message = format!("this is another spelling of `{name}`");
            return Err(Problem::at(format!("labels.{alias}"), message).help("keep one"));
        }
    }
    Ok(())
}

/// The resource for these labels, of which later ones win. As in Prometheus, an empty label is no label.
pub(crate) fn resource<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>, default_service: &str) -> Attributes {
    let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
    let spelled = |name| ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, proper)| *proper);
    let mut resource: Attributes = labels.map(|(name, value)| (spelled(name), value)).collect();
    if resource.get(SERVICE_NAME).is_none() {
        let name = resource.text(SERVICE).unwrap_or(default_service).to_owned();
        resource.insert(SERVICE_NAME, name);
    }
    resource
}

/// Whether these labels leave [`resource`] no need for a default service.
pub(crate) fn names_service(labels: &Labels) -> bool {
    let [(alias, name), _] = ALIASES;
    [name, alias, SERVICE].into_iter().any(|name| labels.get(name).is_some_and(|value| !value.is_empty()))
}

/// The kind that the value of `key` names.
pub(crate) fn kind(key: &str, name: &str) -> Result<Kind, Problem> {
    let meant = match name {
        "process_cpu" => "cpu",
        "memory" | "allocs" => "heap",
        "goroutines" => "goroutine",
        _ if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')) => {
            return Err(Problem::at(key, "a kind is made of ASCII letters, digits, `_`, `-` and `.`"));
        }
        _ => return Ok(Kind::named(name)),
    };
    Err(Problem::at(key, format_args!("this kind is called `{meant}` here")))
}

/// The value of `key`, a limit on a size, in bytes.
pub(crate) fn size_limit(key: &str, size: ByteSize) -> Result<usize, Problem> {
    if size.get() < 1024 {
        return Err(Problem::at(key, "the limit must be at least 1KiB").help("give a unit: `64MiB`"));
    }
    Ok(size.as_usize())
}
