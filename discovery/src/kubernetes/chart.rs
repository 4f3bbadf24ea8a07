//! The `profiles.grafana.com/` annotations, read as the scraper in Pyroscope's Helm chart reads them.

use super::labels::{POD, get};
use crate::Labels;

/// The chart's name for each profile, and profpipe's.
const PROFILES: [(&str, &str); 6] = [
    ("cpu", "cpu"),
    ("memory", "heap"),
    ("mutex", "mutex"),
    ("block", "block"),
    ("goroutine", "goroutine"),
    ("fgprof", "fgprof"),
];
/// Names that the chart sets itself, over a pod label of the same name.
const RESERVED: [&str; 4] = ["namespace", "pod", "container", "service_name"];

/// A profile that a pod's annotations ask of one target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scrape {
    /// `cpu`, `heap`, `mutex`, `block`, `goroutine` or `fgprof` (which is at `/debug/fgprof` and takes `seconds`).
    pub profile: &'static str,
    /// Replaces the profile's whole path. It starts with `/`.
    pub path: Option<String>,
    /// `http` or `https`.
    pub scheme: Option<&'static str>,
}

/// Why the annotations ask for nothing from a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Skip {
    /// The pod is pending or has ended. This is said first, with or without annotations.
    #[error("the pod is not running")]
    NotRunning,
    /// The pod does not opt in.
    #[error("the pod has no annotation `profiles.grafana.com/<type>.scrape: \"true\"`")]
    NotAnnotated,
    /// The pod opts in and names no port.
    #[error("the pod has no annotation `profiles.grafana.com/<type>.port` or `.port_name`")]
    NoPort,
    /// The annotations name another port than this target's.
    #[error("the pod's annotations name another port, which a container must declare in its `ports`")]
    OtherPort,
}

/// What the annotations ask of this target: at least one profile, or why none.
pub fn scrapes(target: &Labels) -> Result<Vec<Scrape>, Skip> {
    if matches!(get(target, "phase"), Some("Pending" | "Succeeded" | "Failed" | "Completed")) {
        return Err(Skip::NotRunning);
    }
    let (mut scrapes, mut skip) = (Vec::new(), Skip::NotAnnotated);
    for (name, profile) in wanted(target) {
        let setting = |key| annotation(target, &format!("{name}_{key}"));
        let is_this_port = match (setting("port_name"), setting("port")) {
            (Some(name), _) => get(target, "container_port_name") == Some(name),
            (None, Some(number)) => get(target, "container_port_number") == Some(number),
            (None, None) => {
                skip = Skip::NoPort;
                continue;
            }
        };
        // A UDP port of the same number would be the same target a second time.
        if is_this_port && get(target, "container_port_protocol").is_none_or(|protocol| protocol == "TCP") {
            let path = setting("path").map(|path| format!("/{}", path.trim_start_matches('/')));
            let scheme = ["http", "https"].into_iter().find(|scheme| setting("scheme") == Some(scheme));
            scrapes.push(Scrape { profile, path, scheme });
        } else if skip == Skip::NotAnnotated {
            skip = Skip::OtherPort;
        }
    }
    if scrapes.is_empty() { Err(skip) } else { Ok(scrapes) }
}

/// What the chart adds to an annotated pod's profiles beyond [`attributes`](super::attributes): the pod's labels
/// under their Prometheus names, and the annotations that link to source code.
pub fn labels(target: &Labels) -> Vec<(&str, &str)> {
    let copied = target.iter().filter_map(|(name, value)| {
        let name = name.strip_prefix(POD)?.strip_prefix("label_")?;
        (!RESERVED.contains(&name)).then_some((name, value.as_str()))
    });
    let source = ["service_repository", "service_git_ref", "service_root_path"];
    copied.chain(source.into_iter().filter_map(|name| Some((name, annotation(target, name)?)))).collect()
}

/// Whether the pod opts in to any profile.
pub(super) fn is_annotated(target: &Labels) -> bool {
    wanted(target).next().is_some()
}

fn wanted(target: &Labels) -> impl Iterator<Item = (&'static str, &'static str)> {
    PROFILES.into_iter().filter(|(name, _)| annotation(target, &format!("{name}_scrape")) == Some("true"))
}

pub(super) fn annotation<'a>(target: &'a Labels, name: &str) -> Option<&'a str> {
    get(target, &format!("annotation_profiles_grafana_com_{name}"))
}
