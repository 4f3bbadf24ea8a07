//! One checked entry of `profiles`: where to ask, for how long, and what the reply means.

use std::fmt;

use profpipe_config::{Duration, Problem, nearest};
use profpipe_profile::{Kind, Temporality};
use profpipe_transport::Endpoint;

use super::config::EntryConfig;
use crate::settings::{self, TextOrMap};

pub(super) const PPROF_PATH: &str = "/debug/pprof";

/// Name, kind, path below the target's prefix, and meaning when no `seconds` is sent.
const BUILT_IN: [(&str, &str, &str, Meaning); 11] = [
    ("cpu", "cpu", "debug/pprof/profile", Meaning::Recording),
    ("heap", "heap", "debug/pprof/heap", Meaning::Snapshot),
    ("allocs", "heap", "debug/pprof/allocs", Meaning::Snapshot),
    ("mutex", "mutex", "debug/pprof/mutex", Meaning::Snapshot),
    ("block", "block", "debug/pprof/block", Meaning::Snapshot),
    ("goroutine", "goroutine", "debug/pprof/goroutine", Meaning::Snapshot),
    ("threadcreate", "threadcreate", "debug/pprof/threadcreate", Meaning::Snapshot),
    ("fgprof", "wall", "debug/fgprof", Meaning::Recording),
    ("delta_heap", "heap", "debug/pprof/delta_heap", Meaning::SinceLastRead),
    ("delta_mutex", "mutex", "debug/pprof/delta_mutex", Meaning::SinceLastRead),
    ("delta_block", "block", "debug/pprof/delta_block", Meaning::SinceLastRead),
];

/// What the values in a reply are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Counters since the process started, and gauges.
    Snapshot,
    /// What happened while the request ran.
    Recording,
    /// One snapshot minus another, by Go itself, which subtracts the gauges too.
    Difference,
    /// What happened since anyone last asked, as godeltaprof reports it.
    SinceLastRead,
    /// Whatever its sample types suggest.
    Unknown,
}

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    pub(super) kind: Kind,
    /// How long the target records; `None` for what is answered at once.
    pub(super) seconds: Option<u64>,
    pub(super) meaning: Meaning,
    pub(super) declared: Option<Temporality>,
    /// From the root with a leading `/`, otherwise from the target's prefix.
    path: String,
    params: Vec<(String, String)>,
}

/// Without the parameters and the path, in whose query a target's labels may have put a token too.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("kind", &self.kind)
            .field("seconds", &self.seconds)
            .field("meaning", &self.meaning)
            .field("declared", &self.declared)
            .finish_non_exhaustive()
    }
}

impl Entry {
    /// Checks a `profiles` list. The problem's path starts with that key.
    pub(super) fn list(configs: &[TextOrMap<EntryConfig>], interval: Duration) -> Result<Vec<Self>, Problem> {
        if configs.is_empty() {
            return Err(Problem::at("profiles", "the list is empty").help("leave it out for the default profiles"));
        }
        let mut entries = Vec::<Self>::with_capacity(configs.len());
        for (position, TextOrMap(config)) in configs.iter().enumerate() {
            let place = || format!("profiles[{position}]");
            let entry = Self::new(config, interval).map_err(|problem| problem.under(place()))?;
            if let Some(earlier) = entries.iter().position(|other| other.kind == entry.kind) {
                let (first, second, kind) = (&configs[earlier].0.name, &config.name, &entry.kind);
                let message = format!("`{first}` and `{second}` are both of the kind `{kind}`, and would count twice");
                return Err(Problem::at(place(), message).help("keep one"));
            }
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(super) fn new(config: &EntryConfig, interval: Duration) -> Result<Self, Problem> {
        let name = match config.name.as_str() {
            "godeltaprof_memory" | "godeltaprof_heap" => "delta_heap",
            "godeltaprof_mutex" => "delta_mutex",
            "godeltaprof_block" => "delta_block",
            name => name,
        };
        let built_in = BUILT_IN.iter().find(|(known, ..)| *known == name);
        let path = match (&config.path, built_in) {
            (Some(path), _) => custom_path(path)?,
            (None, Some((_, _, path, _))) => (*path).to_owned(),
            (None, None) => return Err(unknown_name(name)),
        };
        let kind = match (&config.kind, built_in) {
            (Some(kind), _) => settings::kind("kind", kind)?,
            (None, Some((_, kind, ..))) => Kind::named(kind),
            (None, None) => settings::kind("name", name)?,
        };
        let usual = match (built_in, &kind) {
            (Some((.., meaning)), _) => *meaning,
            (None, Kind::Cpu | Kind::Wall) => Meaning::Recording,
            (None, _) => Meaning::Unknown,
        };
        let seconds = seconds(config, usual, interval)?;
        let meaning = match (usual, seconds, &kind) {
            (Meaning::Snapshot, Some(_), _) | (Meaning::Unknown, Some(_), Kind::Mutex | Kind::Block) => {
                Meaning::Difference
            }
            (_, Some(_), _) => Meaning::Recording,
            (usual, None, _) => usual,
        };
        let declared = config.temporality.declared();
        if declared == Some(Temporality::Cumulative) && matches!(meaning, Meaning::Difference | Meaning::SinceLastRead)
        {
            return Err(Problem::at("temporality", "the target answers this with a delta").help("leave the key out"));
        }
        let params = config.params.clone().into_iter().filter(|(name, _)| name != "seconds").collect();
        Ok(Self { kind, seconds, meaning, declared, path, params })
    }

    /// The same profile at another `path` below the target's prefix.
    pub(super) fn at(&self, path: &str) -> Self {
        // Taking godeltaprof's deltas for counters, or the reverse, would give wrong figures.
        let is_snapshot = |meaning| matches!(meaning, Meaning::Snapshot | Meaning::SinceLastRead);
        let meaning = match served_at(path) {
            Some((kind, meaning)) if kind == self.kind && is_snapshot(meaning) && is_snapshot(self.meaning) => meaning,
            _ => self.meaning,
        };
        let declared = self.declared.filter(|_| meaning == self.meaning);
        Self { path: path.trim_start_matches('/').to_owned(), meaning, declared, ..self.clone() }
    }

    /// Whether replies are known to count from the process's start.
    pub(super) fn is_cumulative(&self) -> bool {
        match self.declared {
            Some(declared) => declared == Temporality::Cumulative,
            None => self.meaning == Meaning::Snapshot && matches!(self.kind, Kind::Heap | Kind::Mutex | Kind::Block),
        }
    }

    /// Its URL on the target at `base`, without parameters.
    pub(super) fn location(&self, base: &Endpoint) -> Endpoint {
        if self.path.starts_with('/') { base.with_path(&self.path) } else { base.join(&self.path) }
    }

    /// The URL to request.
    pub(super) fn url(&self, base: &Endpoint, seconds: Option<u64>) -> Endpoint {
        let seconds = seconds.map(|seconds| ("seconds".to_owned(), seconds.to_string()));
        self.location(base).with_query(self.params.iter().cloned().chain(seconds))
    }
}

/// The kind and meaning of the built-in profile whose path ends as this one does.
pub(super) fn served_at(path: &str) -> Option<(Kind, Meaning)> {
    let last = path.split('?').next()?.trim_end_matches('/').rsplit('/').next();
    let (_, kind, _, meaning) = BUILT_IN.iter().find(|(_, _, usual, _)| usual.rsplit('/').next() == last)?;
    Some((Kind::named(kind), *meaning))
}

fn custom_path(path: &str) -> Result<String, Problem> {
    if path.is_empty() || path.contains("://") {
        Err(Problem::at("path", "expected a path such as `heap` or `/debug/fgprof`"))
    } else if path.contains('?') {
        Err(Problem::at("path", "a path has no query").help("put it under `params`"))
    } else if path.starts_with('/') {
        Ok(path.to_owned())
    } else if path.starts_with("debug/") {
        Err(Problem::at("path", "this would be looked for below `/debug/pprof/`").help("start it with `/`"))
    } else {
        Ok(format!("debug/pprof/{path}"))
    }
}

fn unknown_name(name: &str) -> Problem {
    let names = BUILT_IN.map(|(name, ..)| name);
    let meant = match name {
        "process_cpu" | "profile" => Some("cpu"),
        "memory" | "mem" => Some("heap"),
        "wall" => Some("fgprof"),
        "trace" => return Problem::new("an execution trace is not a pprof profile"),
        _ => nearest(name, names),
    };
    let problem = Problem::new(format_args!("unknown profile {name:?}"));
    match meant {
        Some(meant) => problem.help(format_args!("did you mean `{meant}`?")),
        None => problem.help(format_args!("use one of `{}`, or give it a `path`", names.join("`, `"))),
    }
}

fn seconds(config: &EntryConfig, usual: Meaning, interval: Duration) -> Result<Option<u64>, Problem> {
    let (key, duration) = match (config.duration, config.params.get("seconds")) {
        (Some(_), Some(_)) => return Err(Problem::at("params.seconds", "`duration` sets this too").help("keep one")),
        (Some(duration), None) => ("duration", duration),
        (None, Some(text)) => ("params.seconds", Duration::from_secs(text.parse().unwrap_or(0))),
        (None, None) if usual != Meaning::Recording => return Ok(None),
        (None, None) if interval < Duration::from_secs(1) => {
            let message = format!("`{}` is recorded in whole seconds, but the interval is {interval}", config.name);
            return Err(Problem::new(message).help("use an interval of at least 1s, or list `profiles` without it"));
        }
        (None, None) => return Ok(Some(interval.get().as_secs())),
    };
    if usual == Meaning::SinceLastRead {
        Err(Problem::at(key, "this profile always covers the time since the last request"))
    } else if duration.get().is_zero() || duration.get().subsec_nanos() != 0 {
        Err(Problem::at(key, "expected a whole number of seconds, at least 1"))
    } else if duration > interval {
        Err(Problem::at(key, format_args!("{duration} is longer than the interval of {interval}")))
    } else {
        Ok(Some(duration.get().as_secs()))
    }
}
