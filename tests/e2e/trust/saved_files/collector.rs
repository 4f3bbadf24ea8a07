//! A Collector's configuration loads, or the error names the key and what does its job here.
//!
//! The keys are those of the Collector 0.165: `configgrpc`, `confighttp`, `configtls` and `exporterhelper`.

use serde_json::{Value, json};

use super::{assert_refused, validate};
use crate::support::scene::with;

fn config() -> Value {
    let retry = json!({
        "enabled": true, "initial_interval": "5s", "randomization_factor": 0.7, "multiplier": 1.3,
        "max_interval": "60s", "max_elapsed_time": 0,
    });
    let queue = json!({"enabled": true, "num_consumers": 2, "queue_size": 10, "block_on_overflow": true});
    json!({
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": "0.0.0.0:4317"}, "http": null}}},
        "exporters": {
            "otlp": {
                "endpoint": "dns:///backend:4317", "compression": "zstd", "timeout": "10s",
                "headers": [{"name": "x-tenant", "value": 234}], "retry_on_failure": retry, "sending_queue": queue,
                "tls": {
                    "insecure": false, "insecure_skip_verify": true, "server_name_override": "backend.example.com",
                    "include_system_ca_certs_pool": true, "min_version": "1.1", "max_version": 1.3,
                },
            },
            "otlphttp/2": {
                "endpoint": "https://backend:4318", "profiles_endpoint": "https://backend/v1development/profiles",
                "encoding": "proto", "compression": "none", "proxy_url": "http://proxy:3128", "headers": {"a": "b"},
            },
        },
        "service": {
            "telemetry": {"logs": {"level": "INFO", "encoding": "console"}},
            "pipelines": {"profiles": {"receivers": ["otlp"], "exporters": ["otlp", "otlphttp/2"]}},
        },
    })
}

#[test]
fn the_keys_that_both_have_load_as_they_are() {
    assert_eq!(validate(&config().to_string(), &[]).unwrap().lines().count(), 1);
}

#[test]
fn each_key_that_we_lack_is_named_with_advice_and_no_guess_by_spelling() {
    let (grpc, http) = ("receivers.otlp.protocols.grpc", "receivers.otlp.protocols.http");
    for (block, keys, advice) in [
        (grpc, "keepalive max_concurrent_streams read_buffer_size write_buffer_size middlewares dialer", "remove it"),
        (grpc, "transport", "`endpoint: unix:///path`"),
        (grpc, "tls.ca_file tls.ca_pem tls.include_system_ca_certs_pool", "only against `client_ca_file`"),
        (grpc, "tls.client_ca_file_reload", "always read again"),
        (http, "response_headers compression_algorithms write_timeout keepalive traces_url_path", "remove it"),
        (http, "read_timeout read_header_timeout", "set `limits."),
        (http, "auth.authenticator", "`bearer_token`"),
        ("exporters.otlp", "auth.authenticator", "`bearer_token`"),
        ("exporters.otlp", "authority user_agent middlewares dialer_middleware", "`headers`"),
        ("exporters.otlp", "balancer_name keepalive read_buffer_size write_buffer_size wait_for_ready", "remove it"),
        ("exporters.otlp.tls", "cipher_suites include_insecure_cipher_suites curve_preferences", "remove it"),
        ("exporters.otlp.tls", "reload_interval", "always read again"),
        ("exporters.otlp.tls", "tpm", "`key_file`"),
        ("exporters.otlp.sending_queue", "storage", "`service.storage.directory`"),
        ("exporters.otlp.sending_queue", "sizer batch wait_for_result", "remove it"),
        ("exporters.otlphttp/2", "traces_endpoint metrics_endpoint logs_endpoint", "takes only profiles"),
        ("exporters.otlphttp/2", "compression_params max_conns_per_host force_attempt_http2", "remove it"),
        ("exporters.otlphttp/2", "http2_read_idle_timeout http2_ping_timeout", "remove it"),
        ("exporters.otlphttp/2", "cookies", "`headers`"),
        ("service", "extensions", "`service.storage` does the job of `file_storage`"),
        ("service", "telemetry.metrics", "`service.admin`"),
    ] {
        for path in keys.split(' ').map(|key| format!("{block}.{key}")) {
            assert_refused(&with(config(), &path, "x").to_string(), &[&format!(" {path}: unknown key; "), advice]);
        }
    }
}

#[test]
fn components_sections_and_values_that_we_lack_lead_to_what_does_their_job() {
    for (path, value, advice) in [
        ("extensions", json!({"health_check": null}), "`service.admin` that of `health_check`"),
        ("connectors", json!({"forward": null}), "list a receiver in each pipeline"),
        ("processors.memory_limiter", json!({"limit_mib": 512}), "`service.memory_limit`"),
        ("processors.batch/big", json!(null), "is sent at once"),
        ("processors.resource", json!({"attributes": []}), "`relabel`"),
        ("service.pipelines.profiles.processors", json!(["memory_limiter"]), "`service.memory_limit`"),
        ("service.pipelines.traces", json!({"receivers": ["otlp"], "exporters": ["otlp"]}), "takes only profiles"),
        ("receivers.pprof/app", json!({"remote": {"endpoint": "app:6060"}}), "under `targets`"),
        ("processors.k8s_attributes", json!({"extract": {}}), "choose with `labels` and `annotations`"),
        ("exporters.file", json!({"path": "out.json"}), "set `directory`"),
        ("exporters.pyroscope", json!({"url": "http://pyroscope:4040"}), "it is called `endpoint`"),
        ("exporters.pyroscope", json!({"external_labels": {"env": "prod"}}), "the processor `relabel`"),
        ("exporters.otlp.compression", json!("snappy"), "`gzip`, `zstd`, `none`"),
        ("exporters.otlphttp/2.encoding", json!("json"), "expected `proto`"),
    ] {
        assert_refused(&with(config(), path, value).to_string(), &[path, advice]);
    }
}

#[test]
fn advice_for_one_key_does_not_cover_the_fault_of_another() {
    let config = with(with(config(), "exporters.otlp.compresion", "gzip"), "exporters.otlp.user_agent", "x");
    assert_refused(&config.to_string(), &["unknown key; did you mean `compression`?"]);
}
