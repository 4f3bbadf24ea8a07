//! The keys of the `otlp` receiver, which are the Collector's as far as they go.

use profpipe_config::{ByteSize, Problem};
use profpipe_pipeline::ListenAddress;
use profpipe_transport::{Auth, ServerTls};
use schemars::JsonSchema;
use serde::Deserialize;

use super::export::Transport;
use crate::push::{DEFAULT_MAX_REQUEST_BODY_SIZE, Limits, Settings};
use crate::settings::{Block, Hinted, TemporalitySetting, present};

/// Takes OTLP profiles, in the layout of opentelemetry-proto 1.10 and later.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "OtlpReceiver")]
pub(crate) struct Config {
    /// What to listen for. Naming a key turns it on. Default: both.
    protocols: Option<Protocols>,
    /// Caps and deadlines.
    limits: Limits,
    /// How values relate to time where a request does not say. `delta` also overrides a request that says
    /// cumulative. Default: `auto`, which takes them for deltas.
    temporality: TemporalitySetting,
    /// Believe that `process.pid` names a process of this machine, whose maps and files may then be read.
    /// Default: false.
    local_processes: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "OtlpProtocols")]
struct Protocols {
    /// OTLP over gRPC.
    #[serde(deserialize_with = "present")]
    grpc: Option<Hinted<Grpc>>,
    /// OTLP over HTTP, as protobuf or JSON.
    #[serde(deserialize_with = "present")]
    http: Option<Hinted<Http>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "OtlpGrpcServer")]
struct Grpc {
    /// Where to listen: `host:port` or `unix:///path`. Default: `localhost:4317`.
    endpoint: ListenAddress,
    /// The server's certificate. Default: no TLS.
    tls: Option<ServerTls>,
    /// The credentials that senders must give. Default: none.
    auth: Option<Auth>,
    /// The largest request in MiB, as sent and again once decompressed. `0` means the default. Default: 64.
    max_recv_msg_size_mib: u32,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "OtlpHttpServer")]
struct Http {
    /// Where to listen: `host:port` or `unix:///path`. Default: `localhost:4318`.
    endpoint: ListenAddress,
    /// The server's certificate. Default: no TLS.
    tls: Option<ServerTls>,
    /// The credentials that senders must give. Default: none.
    auth: Option<Auth>,
    /// The largest request, as sent and again once decompressed. `0` means the default. Default: 64MiB.
    max_request_body_size: Option<ByteSize>,
}

impl Default for Grpc {
    fn default() -> Self {
        Self { endpoint: ListenAddress::loopback(4317), tls: None, auth: None, max_recv_msg_size_mib: 0 }
    }
}

impl Default for Http {
    fn default() -> Self {
        Self { endpoint: ListenAddress::loopback(4318), tls: None, auth: None, max_request_body_size: None }
    }
}

impl Block for Grpc {
    const EXPECTED: &'static str = "the settings of a gRPC server, such as `endpoint`";

    fn hint(key: &str) -> Option<&'static str> {
        match key {
            "max_request_body_size" => Some("for gRPC it is called `max_recv_msg_size_mib`"),
            "max_concurrent_streams" => Some("remove it: a connection has 100, and `limits` caps their bytes"),
            "read_buffer_size" | "write_buffer_size" => Some("remove it: buffers size themselves"),
            _ => common_hint(key),
        }
    }
}

impl Block for Http {
    const EXPECTED: &'static str = "the settings of an HTTP server, such as `endpoint`";

    fn hint(key: &str) -> Option<&'static str> {
        match key {
            "max_recv_msg_size_mib" => Some("for HTTP it is called `max_request_body_size`"),
            "read_header_timeout" => Some("set `limits.header_timeout`, beside `protocols`"),
            "read_timeout" => Some("set `limits.body_timeout`, beside `protocols`"),
            "compression_algorithms" => Some("remove it: gzip and zstd are always taken"),
            "cors" => Some("remove it: profpipe does not serve browsers"),
            "traces_url_path" | "metrics_url_path" | "logs_url_path" => Some("remove it: profpipe takes only profiles"),
            _ => common_hint(key),
        }
    }
}

fn common_hint(key: &str) -> Option<&'static str> {
    match key {
        "include_metadata" => Some("remove it: X-Scope-OrgID always becomes the attribute `tenant.id`"),
        "transport" => Some("remove it: for a unix socket, write `endpoint: unix:///path`"),
        "keepalive" | "idle_timeout" | "keep_alives_enabled" => {
            Some("remove it: pings are always answered, and a connection closes after 75s without a request")
        }
        "dialer" | "middlewares" | "response_headers" | "write_timeout" => {
            Some("remove it: profpipe has no such setting")
        }
        "limits" | "temporality" | "local_processes" => Some("it belongs beside `protocols`"),
        _ => None,
    }
}

impl Config {
    /// Calls `each` for every protocol that is on, and gives its problems their place.
    pub(super) fn for_servers<T>(
        &self,
        mut each: impl FnMut(Transport, Settings<'_>) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        self.limits.check()?;
        let both = Protocols { grpc: Some(Hinted(Grpc::default())), http: Some(Hinted(Http::default())) };
        let Protocols { grpc, http } = self.protocols.as_ref().unwrap_or(&both);
        if grpc.is_none() && http.is_none() {
            return Err(Problem::at("protocols", "no protocol is on").help("name `grpc:`, `http:` or both"));
        }
        let mut serve = |transport,
                         endpoint: &ListenAddress,
                         tls: &Option<ServerTls>,
                         auth: &Option<Auth>,
                         size: Option<ByteSize>| {
            let settings = Settings {
                endpoint,
                tls: tls.as_ref(),
                auth: auth.as_ref(),
                max_request_body_size: size.filter(|size| size.get() > 0).unwrap_or(DEFAULT_MAX_REQUEST_BODY_SIZE),
                limits: &self.limits,
                temporality: self.temporality,
                local_processes: self.local_processes,
            };
            let key = if transport == Transport::Grpc { "protocols.grpc" } else { "protocols.http" };
            each(transport, settings).map_err(|problem| problem.under(key))
        };
        let grpc = grpc.as_ref().map(|Hinted(Grpc { endpoint, tls, auth, max_recv_msg_size_mib: mib })| {
            serve(Transport::Grpc, endpoint, tls, auth, Some(ByteSize::mib((*mib).into())))
        });
        let http = http.as_ref().map(|Hinted(Http { endpoint, tls, auth, max_request_body_size })| {
            serve(Transport::Http, endpoint, tls, auth, *max_request_body_size)
        });
        grpc.into_iter().chain(http).collect()
    }
}
