//! The keys of receiver `datadog`.

use profpipe_pipeline::ListenAddress;
use profpipe_transport::Endpoint;

/// That of the Datadog Agent, where clients look for it.
const DEFAULT_PORT: u16 = 8126;

crate::push::config_with_one_endpoint! {
    /// Takes profiles from Datadog's profilers, in place of the agent.
    #[schemars(rename = "DatadogReceiverConfig")]
    struct Config {
        /// Where to listen, also as `unix:///var/run/datadog/apm.socket`. Default: `localhost:8126`.
        endpoint = ListenAddress::loopback(DEFAULT_PORT),
        /// Whether the tag `process_id` names a process of this machine, whose files may be read. Default: false.
        local_processes,
        /// A Datadog Agent, as a URL or `unix:///path`, that gets every request that is no profile upload, such as
        /// traces. Default: none, so those get 404.
        upstream: Option<Endpoint>,
    }
}
