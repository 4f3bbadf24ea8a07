//! The keys of the `pprof` receiver, as they are written.
//!
//! A block that holds `params` or rules has no `Debug`, since either may hold a token.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::str::FromStr;

use profpipe_config::relabel::Rules;
use profpipe_config::{ByteSize, Duration};
use profpipe_discovery::{HttpConfig, Sharding};
use profpipe_transport::{Auth, ClientOptions, ClientTls, Endpoint, Headers, InvalidEndpoint};
use schemars::JsonSchema;
use serde::Deserialize;

use super::pods;
use crate::settings::{Block, DEFAULT_MAX_PROFILE_SIZE, Hinted, Labels, TemporalitySetting, TextOrMap, present};

pub(super) const DEFAULT_PROFILES: [&str; 5] = ["cpu", "heap", "mutex", "block", "goroutine"];

/// Scrapes pprof endpoints over HTTP.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "PprofReceiver")]
pub(crate) struct Config {
    /// The servers to scrape, each an address or a map. Required unless there is `discovery`.
    pub(super) targets: Vec<TextOrMap<TargetConfig>>,
    /// Where to find further targets.
    pub(super) discovery: Hinted<DiscoveryConfig>,
    /// Prometheus's relabel rules, for listed and discovered targets alike.
    pub(super) relabel_configs: Rules,
    /// Makes this one of several replicas, which scrapes only its share of the targets.
    pub(super) sharding: Option<Sharding>,
    /// The time between a target's rounds: at least 100ms, or 1s with `cpu` or `fgprof`. Default: 15s.
    pub(super) interval: Duration,
    /// What to scrape, each a name or a map. The names are `cpu`, `heap`, `allocs`, `mutex`, `block`,
    /// `goroutine`, `threadcreate`, `fgprof`, `delta_heap`, `delta_mutex` and `delta_block`.
    /// Default: `[cpu, heap, mutex, block, goroutine]`.
    pub(super) profiles: Option<Vec<TextOrMap<EntryConfig>>>,
    /// The time allowed for a request, on top of its profile's duration. Default: 10s.
    pub(super) timeout: Duration,
    /// The limit on a reply, both as sent and once decompressed. Default: 64MiB.
    pub(super) max_profile_size: ByteSize,
    /// How connections to `https://` targets are secured.
    pub(super) tls: ClientTls,
    /// Credentials for every target, discovered ones included: whoever can annotate a watched pod can read them.
    pub(super) auth: Auth,
    /// Headers for every request, to discovered targets too.
    pub(super) headers: Headers,
    /// The proxy to use. Default: the one that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` choose.
    pub(super) proxy_url: Option<Endpoint>,
}

impl Config {
    pub(super) fn client_options(&self) -> ClientOptions<'_> {
        ClientOptions { tls: &self.tls, auth: &self.auth, headers: &self.headers, proxy_url: self.proxy_url.as_ref() }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            discovery: Hinted(DiscoveryConfig::default()),
            relabel_configs: Rules::default(),
            sharding: None,
            interval: Duration::from_secs(15),
            profiles: None,
            timeout: Duration::from_secs(10),
            max_profile_size: DEFAULT_MAX_PROFILE_SIZE,
            tls: ClientTls::default(),
            auth: Auth::default(),
            headers: Headers::default(),
            proxy_url: None,
        }
    }
}

impl Block for Config {
    const EXPECTED: &'static str = "a map with `targets` or `discovery`";

    fn hint(key: &str) -> Option<&'static str> {
        Some(match key {
            "static_configs" | "scrape_configs" | "endpoint" | "endpoints" => {
                "list servers as `targets: [{endpoint: localhost:6060}]`"
            }
            "labels" | "job_name" => "give each target its `labels`, such as `{service.name: checkout}`",
            "profiling_config" => "list what to scrape as `profiles: [cpu, heap]`",
            "scrape_interval" | "collection_interval" => "did you mean `interval`?",
            "scrape_timeout" => "did you mean `timeout`?",
            "delta_profiling_duration" => "write `profiles: [{name: cpu, duration: 10s}]`",
            "scheme" | "path_prefix" | "metrics_path" => "make it part of each target's `endpoint`",
            "params" => "give an entry of `profiles` its `params`",
            "basic_auth" => "write `auth: {basic: {username: ..., password: ...}}`",
            "authorization" | "bearer_token" | "bearer_token_file" => {
                "put `bearer_token` or `bearer_token_file` under `auth`"
            }
            "file_sd_configs" | "files" => "write `discovery: {files: [targets/*.json]}`",
            "http_sd_configs" => "write `discovery: {http: [{url: ...}]}`",
            "kubernetes_sd_configs" | "kubernetes" => "write `discovery: {kubernetes: {}}`",
            "clustering" => "write `sharding: {index: ..., count: ...}`",
            "metric_relabel_configs" => "use the `relabel` processor",
            "forward_to" => "connect components under `service.pipelines`",
            _ => return None,
        })
    }
}

/// The sources of targets. They may be combined.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Discovery")]
pub(super) struct DiscoveryConfig {
    /// Globs of JSON or YAML files in the format of Prometheus's `file_sd`. They are watched. Relative ones start at
    /// the working directory.
    pub(super) files: Vec<String>,
    /// Services that answer in the format of Prometheus's HTTP service discovery.
    pub(super) http: Vec<HttpConfig>,
    /// The pods of a Kubernetes cluster. With no value, those of all namespaces.
    #[serde(deserialize_with = "present")]
    pub(super) kubernetes: Option<pods::Config>,
}

impl DiscoveryConfig {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.http.is_empty() && self.kubernetes.is_none()
    }
}

impl Block for DiscoveryConfig {
    const EXPECTED: &'static str = "a map with `files`, `http` or `kubernetes`";

    fn hint(key: &str) -> Option<&'static str> {
        Some(match key {
            "file_sd_configs" => "list the globs under `files`",
            "http_sd_configs" => "did you mean `http`?",
            "kubernetes_sd_configs" | "k8s" | "pods" => "did you mean `kubernetes`?",
            "refresh_interval" => "files are watched; give an item of `http` its own `refresh_interval`",
            "relabel_configs" | "sharding" => "it goes beside `discovery`, not in it",
            _ => return None,
        })
    }
}

/// A server to scrape.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PprofTarget")]
pub(super) struct TargetConfig {
    /// `host:port`, a URL or `unix:///path`. A path in a URL is a prefix, to which `/debug/pprof/` is appended; a
    /// closing `/` or `/debug/pprof` is optional.
    pub(super) endpoint: Endpoint,
    /// Resource attributes. `service.name` and `service.instance.id` default to the target's host and address; on
    /// loopback or a unix socket, to `unknown_service` and an address with this machine's name.
    #[serde(default)]
    pub(super) labels: Labels,
    /// What to scrape from this target. Default: the receiver's `profiles`.
    pub(super) profiles: Option<Vec<TextOrMap<EntryConfig>>>,
}

impl FromStr for TargetConfig {
    type Err = InvalidEndpoint;

    fn from_str(endpoint: &str) -> Result<Self, InvalidEndpoint> {
        Ok(Self { endpoint: endpoint.parse()?, labels: Labels::new(), profiles: None })
    }
}

impl Block for TargetConfig {
    const EXPECTED: &'static str = "an address such as `localhost:6060`, or a map with `endpoint`";

    fn hint(key: &str) -> Option<&'static str> {
        Some(match key {
            "__address__" | "address" | "url" | "host" => "did you mean `endpoint`?",
            "targets" => "each item of `targets` is one server, with its own `endpoint`",
            "service_name" | "service.name" | "job" | "instance" => "put it under the target's `labels`",
            "interval" | "timeout" | "tls" | "auth" | "headers" | "proxy_url" => {
                "it is set for a whole receiver; add another, such as `pprof/other`, for targets that differ"
            }
            _ => return None,
        })
    }
}

/// A profile to scrape.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "PprofProfile")]
pub(super) struct EntryConfig {
    /// A built-in profile, whose settings the other keys change, or a name of your own with a `path`.
    pub(super) name: String,
    /// What backends call it: `cpu`, `heap`, `mutex`, `block`, `goroutine`, `wall` or another word.
    /// Default: the built-in profile's kind, or else the name.
    pub(super) kind: Option<String>,
    /// Where it is served: below the target's `/debug/pprof/`, or with a leading `/` from the root, without the
    /// target's prefix. Default: the built-in profile's.
    pub(super) path: Option<String>,
    /// Query parameters, such as `{gc: 1}`. `seconds` here is the same as `duration`. One that picks the process
    /// belongs in the target's `endpoint`, where it tells targets apart.
    #[serde(default)]
    pub(super) params: BTreeMap<String, String>,
    /// How long the target records, in whole seconds and at most the interval; sent as `seconds`. Default: the
    /// interval, rounded down, for the kinds `cpu` and `wall`; the others are snapshots.
    pub(super) duration: Option<Duration>,
    /// How its values relate to time. Gauges by nature, such as `inuse_space`, stay gauges. Default: `auto`, which goes
    /// by the built-in profile and its `duration`, or else by the sample types.
    #[serde(default)]
    pub(super) temporality: TemporalitySetting,
}

impl EntryConfig {
    pub(super) fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind: None,
            path: None,
            params: BTreeMap::new(),
            duration: None,
            temporality: TemporalitySetting::Auto,
        }
    }
}

impl FromStr for EntryConfig {
    type Err = Infallible;

    fn from_str(name: &str) -> Result<Self, Infallible> {
        Ok(Self::named(name))
    }
}

impl Block for EntryConfig {
    const EXPECTED: &'static str = "a name such as `cpu`, or a map with `name`";

    fn hint(key: &str) -> Option<&'static str> {
        Some(match key {
            "enabled" => "a profile is scraped if it is listed",
            "delta" | "seconds" => "to send `seconds`, set `duration`",
            _ => return None,
        })
    }
}
