//! What to write in place of the keys and components of the OpenTelemetry Collector, or of Alloy, that profpipe lacks.
//!
//! This only words errors, so a plugin that has one of these names is not affected.

use profpipe_config::{Error, Node};

const ONLY_PROFILES: &str = "remove it: profpipe takes only profiles, so leave other signals with the Collector";
const EXTENSIONS: &str = "there are no extensions: `service.storage` does the job of `file_storage`, `service.admin` \
                          that of `health_check`, `pprof` and `zpages`, and a component's `auth` holds its credentials";
const NO_BATCHES: &str = "remove it: what a source gave for one window is sent at once, and `sending_queue` buffers it";

/// Gives an error about an unknown key the advice for that key, in place of a guess by its spelling.
pub(super) fn advise(error: Error, root: &Node) -> Error {
    find(&error, root, &mut Vec::new()).unwrap_or(error)
}

fn find(error: &Error, node: &Node, path: &mut Vec<String>) -> Option<Error> {
    node.entries().ok()?.into_iter().find_map(|(key, child)| {
        path.push(key);
        let advised = for_key(&Vec::from_iter(path.iter().map(String::as_str)))
            .map(|advice| (error.clone().help(advice), child.error("unknown key").help(advice)))
            .and_then(|(advised, at_this_key)| (advised == at_this_key).then_some(advised))
            .or_else(|| find(error, &child, path));
        path.pop();
        advised
    })
}

fn for_key(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["extensions"] | ["service", "extensions"] => EXTENSIONS,
        ["connectors"] => "there are no connectors; list a receiver in each pipeline that needs its profiles",
        ["service", "telemetry", "metrics"] => "set `service.admin`, which serves `/metrics`",
        ["service", "telemetry", "traces" | "resource"] => "remove it: profpipe sends no telemetry of its own",
        [.., "auth", "authenticator"] => "put the credentials here: `bearer_token`, `bearer_token_file` or `basic`",
        [.., "tls", "reload_interval" | "client_ca_file_reload"] => "remove it: changed files are always read again",
        [.., "tls", "cipher_suites" | "include_insecure_cipher_suites" | "curve_preferences"] => {
            "remove it: only the secure choices of TLS 1.2 and 1.3 are offered"
        }
        [.., "tls", "tpm"] => "a key in a TPM cannot be used; give `key_file`",
        ["receivers", .., "tls", "ca_file" | "ca_pem" | "include_system_ca_certs_pool"] => {
            "remove it: a server checks its clients' certificates only against `client_ca_file`"
        }
        ["receivers", id, "remote"] if is_of(id, "pprof") => "list its address under `targets`, up to `/debug`",
        ["processors", id, "extract"] if is_of(id, "k8s_attributes") => "choose with `labels` and `annotations`",
        ["exporters", id, "path"] if is_of(id, "file") => "set `directory`, which gets a file for each profile",
        ["exporters", _, rest @ ..] => return for_exporter_key(rest),
        _ => return None,
    })
}

fn is_of(id: &str, type_name: &str) -> bool {
    id.split('/').next() == Some(type_name)
}

fn for_exporter_key(path: &[&str]) -> Option<&'static str> {
    Some(match path {
        ["sending_queue", "storage"] => "set `service.storage.directory`, which keeps every exporter's queue on disk",
        ["sending_queue", "sizer"] => "remove it: `queue_size` counts requests, and `max_bytes` their bytes",
        ["sending_queue", "batch"] | ["batcher"] => NO_BATCHES,
        ["sending_queue", "wait_for_result"] => "remove it: a push is answered once it is queued",
        ["sending_queue", "blocking"] => "it is called `block_on_overflow`",
        ["traces_endpoint" | "metrics_endpoint" | "logs_endpoint"] => ONLY_PROFILES,
        ["url"] => "it is called `endpoint`",
        ["external_labels"] => "set each with a rule of the processor `relabel`",
        ["authority"] => "set `Host` under `headers`",
        ["user_agent"] => "set `User-Agent` under `headers`",
        ["insecure"] => "it belongs under `tls`",
        ["balancer_name"] => "remove it: one address is used at a time, so balance with a proxy",
        ["compression_params"] => "remove it: the level is fixed",
        ["wait_for_ready"] => "remove it: requests wait in the queue until the server is ready",
        ["cookies" | "middlewares" | "dialer_middleware"] => "profpipe has no such thing; `headers` sets fixed headers",
        [
            "keepalive"
            | "read_buffer_size"
            | "write_buffer_size"
            | "max_conns_per_host"
            | "max_idle_conns"
            | "max_idle_conns_per_host"
            | "idle_conn_timeout"
            | "disable_keep_alives"
            | "force_attempt_http2"
            | "http2_read_idle_timeout"
            | "http2_ping_timeout",
        ] => "remove it: connections have no settings",
        _ => return None,
    })
}

/// The advice for a type of component in `section`.
pub(super) fn for_type(section: &str, type_name: &str) -> Option<&'static str> {
    Some(match (section, type_name) {
        ("processors", "memory_limiter") => "remove it, and set `service.memory_limit` unless the cgroup has a limit",
        ("processors", "batch") => NO_BATCHES,
        ("processors", "resource" | "attributes" | "filter" | "transform" | "redaction") => {
            "`relabel` changes and filters by attributes and labels, and `prune` by frames"
        }
        ("processors", "resourcedetection" | "resource_detection") => {
            "`k8s_attributes` names the pod, and `relabel` sets other attributes"
        }
        ("processors", "cumulativetodelta" | "cumulative_to_delta") => "for profiles, that is `delta`",
        ("receivers", "profiling") => "`perf_event` samples CPU time, or have the eBPF profiler send to `otlp`",
        ("receivers", "prometheus" | "hostmetrics" | "host_metrics" | "filelog" | "file_log" | "jaeger" | "zipkin")
        | ("exporters", "prometheus" | "prometheusremotewrite" | "prometheus_remote_write" | "zipkin") => ONLY_PROFILES,
        ("exporters", "logging") => "it is called `debug`",
        _ => return None,
    })
}

/// The advice for a pipeline of another signal.
pub(super) fn for_pipeline(type_name: &str) -> Option<&'static str> {
    matches!(type_name, "traces" | "metrics" | "logs").then_some(ONLY_PROFILES)
}
