//! The keys that every push receiver has.

use std::num::NonZero;

use profpipe_config::{ByteSize, Duration, Problem};
use profpipe_pipeline::{Declaration, ListenAddress};
use profpipe_transport::{Auth, Gate, ServerOptions, ServerTls, TlsAcceptor};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::settings::{TemporalitySetting, size_limit};

/// What OTLP recommends, and what the other receivers allow a profile.
pub(crate) const DEFAULT_MAX_REQUEST_BODY_SIZE: ByteSize = ByteSize::mib(64);
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A view of a receiver's configuration, in which each field is a key of the same name.
#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    pub(crate) endpoint: &'a ListenAddress,
    pub(crate) tls: Option<&'a ServerTls>,
    pub(crate) auth: Option<&'a Auth>,
    /// Holds as sent, and again after decompression.
    pub(crate) max_request_body_size: ByteSize,
    pub(crate) limits: &'a Limits,
    /// For profiles whose sender does not say.
    pub(crate) temporality: TemporalitySetting,
    pub(crate) local_processes: bool,
}

/// Defines the `Config` of a receiver that has one endpoint: the keys of [`Settings`], and any optional ones of its own.
/// With `#[serde(flatten)]` in its place, unknown keys would pass and credentials could not be read from files.
#[cfg(any(feature = "datadog", feature = "pyroscope"))]
macro_rules! config_with_one_endpoint {
    (
        $(#[$about:meta])*
        struct Config {
            $(#[$endpoint:meta])* endpoint = $default_endpoint:expr,
            $(#[$local_processes:meta])* local_processes,
            $($(#[$own:meta])* $key:ident: Option<$value:ty>,)*
        }
    ) => {
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        $(#[$about])*
        pub(crate) struct Config {
            $(#[$endpoint])*
            endpoint: profpipe_pipeline::ListenAddress,
            $($(#[$own])* pub(super) $key: Option<$value>,)*
            /// The server's certificate. Default: none, so it speaks plain HTTP.
            tls: Option<profpipe_transport::ServerTls>,
            /// Credentials that every request must have. Default: none.
            auth: Option<profpipe_transport::Auth>,
            /// The largest request, as sent and once decompressed. Default: 64MiB.
            max_request_body_size: profpipe_config::ByteSize,
            /// What all senders may use together.
            limits: crate::push::Limits,
            /// How values relate to time where a request does not say. `delta` also overrides a request that says
            /// cumulative. Default: `auto`, which takes them for deltas.
            temporality: crate::settings::TemporalitySetting,
            $(#[$local_processes])*
            local_processes: bool,
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    endpoint: $default_endpoint,
                    $($key: None,)*
                    tls: None,
                    auth: None,
                    max_request_body_size: crate::push::DEFAULT_MAX_REQUEST_BODY_SIZE,
                    limits: Default::default(),
                    temporality: Default::default(),
                    local_processes: false,
                }
            }
        }

        impl Config {
            pub(super) fn settings(&self) -> crate::push::Settings<'_> {
                crate::push::Settings {
                    endpoint: &self.endpoint,
                    tls: self.tls.as_ref(),
                    auth: self.auth.as_ref(),
                    max_request_body_size: self.max_request_body_size,
                    limits: &self.limits,
                    temporality: self.temporality,
                    local_processes: self.local_processes,
                }
            }
        }
    };
}
#[cfg(any(feature = "datadog", feature = "pyroscope"))]
pub(crate) use config_with_one_endpoint;

/// What all the senders to a receiver may use together.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// The most connections to each endpoint. Further clients wait, while idle connections are closed to make room.
    /// Default: 1024.
    pub(crate) max_connections: NonZero<u32>,
    /// The bytes of all requests in progress, as sent and decompressed. Beyond that, the request that has
    /// held the most for the longest is told to try again. Default: 128MiB.
    pub(crate) max_bytes_in_flight: ByteSize,
    /// From connecting to the end of the first request's headers, the TLS handshake included. Default: 10s.
    pub(crate) header_timeout: Duration,
    /// From a request's headers to the end of its body. Default: 30s.
    pub(crate) body_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: NonZero::new(1024).unwrap_or(NonZero::<u32>::MIN),
            max_bytes_in_flight: ByteSize::mib(128),
            header_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
        }
    }
}

impl Limits {
    /// The problem's path starts with `limits`.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        for (key, timeout) in
            [("limits.header_timeout", self.header_timeout), ("limits.body_timeout", self.body_timeout)]
        {
            if timeout.get().is_zero() || timeout.get() > MAX_TIMEOUT.get() {
                return Err(Problem::at(key, "a deadline must be more than 0 and at most 24h"));
            }
        }
        size_limit("limits.max_bytes_in_flight", self.max_bytes_in_flight).map(drop)
    }
}

impl Settings<'_> {
    /// Checks the keys, and adds to `declaration` where the receiver listens.
    pub(crate) fn check(&self, declaration: Declaration) -> Result<Declaration, Problem> {
        self.limits.check()?;
        size_limit("max_request_body_size", self.max_request_body_size)?;
        self.server_options()?;
        self.gate()?;
        Ok(declaration.listens_on(self.endpoint).cumulative(self.temporality == TemporalitySetting::Cumulative))
    }

    /// No request can be larger than all together may be.
    pub(super) fn max_body(&self) -> usize {
        self.max_request_body_size.as_usize().min(self.limits.max_bytes_in_flight.as_usize())
    }

    pub(super) fn server_options(&self) -> Result<ServerOptions, Problem> {
        let mut options = ServerOptions::default();
        options.tls = self.tls.map(TlsAcceptor::new).transpose().map_err(|problem| problem.under("tls"))?;
        options.max_connections = self.limits.max_connections.get() as usize;
        options.header_timeout = self.limits.header_timeout.get();
        Ok(options)
    }

    pub(super) fn gate(&self) -> Result<Option<Gate>, Problem> {
        let Some(auth) = self.auth else { return Ok(None) };
        // A token that went missing must not leave the port open.
        let none = || Problem::at("auth", "no credentials are set").help("to let everyone in, leave `auth` out");
        Gate::new(auth).map_err(|problem| problem.under("auth"))?.ok_or_else(none).map(Some)
    }
}
