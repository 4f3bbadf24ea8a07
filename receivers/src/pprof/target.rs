//! A checked target: its address, its identity and what to scrape from it.

use std::sync::Arc;
use std::time::Duration;

use profpipe_config::Problem;
use profpipe_discovery::Texts;
use profpipe_profile::{Attributes, Cadence, Kind, Origin};
use profpipe_transport::Endpoint;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::config::Config;
use super::entry::{Entry, PPROF_PATH};
use super::schedule::Pace;
use crate::settings::{self, INSTANCE, Labels, UNKNOWN_SERVICE};
use crate::tie::{Lead, named_pid};

#[derive(Clone, Debug)]
pub(super) struct Target {
    /// The endpoint without `/debug/pprof`.
    pub(super) base: Endpoint,
    /// Who answers there: the address, with the usual names of this machine made equal. Shards hash it.
    pub(super) server: Arc<str>,
    /// The address, and the pod's UID if there is one.
    pub(super) origin: Origin,
    /// The resource attributes, packed, since they are needed only once a round.
    pub(super) labels: Texts,
    pub(super) entries: Arc<[Entry]>,
    pub(super) pace: Pace,
    /// `None` for a target that may be anywhere.
    pub(super) lead: Option<Box<Lead>>,
}

/// What a receiver's settings and its machine contribute to each of its targets.
pub(super) struct Surroundings {
    machine: String,
    /// What besides its address decides which process answers. Two that shared a baseline would give spikes.
    routing: String,
    pub(super) interval: Duration,
}

impl Surroundings {
    /// `machine` is this host's name.
    pub(super) fn new(config: &Config, machine: &str) -> Self {
        let host = config.headers.host().map(|host| format!(";host={host}"));
        let proxy = config.proxy_url.as_ref().map(|proxy| format!(";proxy={}", proxy.authority()));
        Self {
            machine: machine.to_owned(),
            routing: host.into_iter().chain(proxy).collect(),
            interval: config.interval.get(),
        }
    }
}

/// Tells apart the instances of one address; empty without a query. That is hashed, since it may hold a key.
pub(super) fn query_mark(base: &Endpoint) -> String {
    base.query().map(|query| format!(";query={:016x}", xxh3_64(query.as_bytes()))).unwrap_or_default()
}

impl Target {
    /// Of `labels`, those that start with `__` are left out. `service` is the name to use if they give none.
    pub(super) fn new(
        base: Endpoint,
        labels: &Labels,
        service: Option<&str>,
        entries: Arc<[Entry]>,
        Surroundings { machine, routing, interval }: &Surroundings,
    ) -> Self {
        let (port, prefix) = (base.port_or_default(), base.path());
        // Every replica's sidecar scrapes `localhost`, which must not make them one instance.
        let is_local = base.is_loopback() || matches!(base.host(), "0.0.0.0" | "::");
        let local_host = match base.host() {
            host if is_this_machine(host) => machine.to_owned(),
            host => format!("{machine}:{host}"),
        };
        let (address, local_address) = match base.socket_path().map(|path| path.display()) {
            Some(socket) => (socket.to_string(), format!("{machine}:{socket}")),
            None if base.port().is_some() => (base.authority() + prefix, format!("{local_host}:{port}{prefix}")),
            None => (format!("{}:{port}{prefix}", base.authority()), format!("{local_host}:{port}{prefix}")),
        };
        let (host, instance) = if is_local { (UNKNOWN_SERVICE, local_address) } else { (base.host(), address.clone()) };
        let routing = format!("{routing}{}", query_mark(&base));
        let (address, instance) = (address + &routing, instance + &routing);
        let labels = labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let labels = [(INSTANCE, &*instance)].into_iter().chain(labels);
        let resource = settings::resource(labels.filter(|(name, _)| !name.starts_with("__")), service.unwrap_or(host));

        let hash = xxh3_64_with_seed(address.as_bytes(), xxh3_64(machine.as_bytes()));
        let origin = Origin::new(address, Cadence::Every(*interval));
        let server = match !base.is_unix() && is_this_machine(base.host()) {
            true => format!("localhost:{port}{prefix}{routing}").into(),
            false => Arc::clone(origin.id()),
        };
        let lead = named_pid(&resource).map(Lead::Pid).or_else(|| is_local.then(|| Lead::Listener(base.clone())));
        Self {
            server,
            origin,
            labels: resource.iter().flat_map(|(name, value)| [name.to_owned(), value.to_string()]).collect(),
            lead: lead.map(Box::new),
            pace: Pace { interval: *interval, recording: longest(&entries), hash },
            entries,
            base,
        }
    }

    /// A new pod on an old address is a new series.
    pub(super) fn of_pod(self, uid: &str) -> Self {
        let id = format!("{};pod={}", self.origin.id(), uid.escape_debug());
        Self { origin: Origin::new(id, self.origin.cadence()), ..self }
    }

    /// The same target without these kinds, if any other is left.
    pub(super) fn without(self: &Arc<Self>, taken: &[Kind]) -> Option<Arc<Self>> {
        if !self.kinds().any(|kind| taken.contains(kind)) {
            return Some(Arc::clone(self));
        }
        let entries: Arc<[_]> = self.entries.iter().filter(|entry| !taken.contains(&entry.kind)).cloned().collect();
        let pace = Pace { recording: longest(&entries), ..self.pace };
        (!entries.is_empty()).then(|| Arc::new(Self { entries, pace, ..Self::clone(self) }))
    }

    pub(super) fn resource(&self) -> Attributes {
        self.labels.pairs().collect()
    }

    pub(super) fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.entries.iter().map(|entry| &entry.kind)
    }

    /// How far into a round the snapshots are taken: when the CPU window ends, or else the longest.
    pub(super) fn snapshot_delay(&self) -> Duration {
        let cpu = self.entries.iter().find(|entry| entry.kind == Kind::Cpu);
        cpu.and_then(|entry| entry.seconds).map_or(self.pace.recording, Duration::from_secs)
    }

    pub(super) fn common_kind(&self, other: &Self) -> Option<&Kind> {
        self.kinds().find(|kind| other.kinds().any(|other| other == *kind))
    }
}

fn longest(entries: &[Entry]) -> Duration {
    Duration::from_secs(entries.iter().filter_map(|entry| entry.seconds).max().unwrap_or(0))
}

fn is_this_machine(host: &str) -> bool {
    matches!(host, "localhost" | "127.0.0.1" | "::1" | "0.0.0.0" | "::")
}

/// The endpoint without `/debug/pprof`.
pub(super) fn base(endpoint: &Endpoint) -> Result<Endpoint, Problem> {
    let path = endpoint.path();
    if path.contains("/debug/pprof/") || path.ends_with("/debug/fgprof") {
        let problem = Problem::at("endpoint", "this is the address of one profile");
        return Err(problem.help("end it before `/debug`, and name the profile under `profiles`"));
    }
    if endpoint.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("seconds="))) {
        let problem = Problem::at("endpoint", "`seconds` would be sent for every profile");
        return Err(problem.help("give an entry of `profiles` a `duration`"));
    }
    Ok(endpoint.with_path(path.strip_suffix(PPROF_PATH).unwrap_or(path)))
}
