//! What a profile is about.

use std::fmt;
use std::sync::Arc;

use super::column::Column;

/// The kind of a profile, which backends use to name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Time on a CPU.
    Cpu,
    /// Allocations and the live heap.
    Heap,
    /// Contention on locks.
    Mutex,
    /// Waiting on channels, locks and the like.
    Block,
    /// Live goroutines.
    Goroutine,
    /// Elapsed time, on a CPU or not.
    Wall,
    /// Anything else, by name. [`Kind::named`] never makes one for the names above. A later release may give such a
    /// name a variant of its own, so compare by [`Kind::as_str`].
    Other(Arc<str>),
}

impl Kind {
    /// The kind that has this name.
    pub fn named(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "heap" => Self::Heap,
            "mutex" => Self::Mutex,
            "block" => Self::Block,
            "goroutine" => Self::Goroutine,
            "wall" => Self::Wall,
            other => Self::Other(other.into()),
        }
    }

    /// The name that configurations, logs and file names use.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Heap => "heap",
            Self::Mutex => "mutex",
            Self::Block => "block",
            Self::Goroutine => "goroutine",
            Self::Wall => "wall",
            Self::Other(name) => name,
        }
    }

    /// The kind that these sample types suggest. Mutex and block profiles have the same types, so
    /// this says `Mutex` for both, and only the source can correct it.
    pub(crate) fn suggested_by(columns: &[Column]) -> Self {
        let any = |test: fn(&str) -> bool| columns.iter().any(|column| test(&column.value_type.name));
        // Wall profiles often have a CPU column too, so they are tested first. `time` is fgprof's.
        if any(|name| matches!(name, "wall" | "wall-time" | "time")) {
            Self::Wall
        } else if any(|name| matches!(name, "cpu" | "cpu-time" | "cpu-samples")) {
            Self::Cpu
        } else if any(|name| name.starts_with("alloc") || name.starts_with("inuse") || name == "space") {
            Self::Heap
        } else if any(|name| matches!(name, "contentions" | "delay")) {
            Self::Mutex
        } else if any(|name| matches!(name, "goroutine" | "goroutines")) {
            Self::Goroutine
        } else {
            match columns.last().map(|column| column.value_type.name.as_str()) {
                Some("samples") => Self::Cpu,
                Some(name) if !name.is_empty() => Self::named(name),
                _ => Self::named("unknown"),
            }
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
