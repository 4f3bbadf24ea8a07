//! The keys of receiver `pyroscope`.

use profpipe_pipeline::ListenAddress;

crate::push::config_with_one_endpoint! {
    /// Serves `/ingest` and the push API on one endpoint.
    struct Config {
        /// Where to listen: `host:port` or `unix:///path`. Default: `localhost:4040`.
        endpoint = ListenAddress::loopback(4040),
        /// Whether the label `process_pid` names a process of this machine, whose files processors may then read.
        /// Default: false.
        local_processes,
    }
}
