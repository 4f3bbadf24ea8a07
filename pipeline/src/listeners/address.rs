//! An address to listen on, as people write it. Nothing here resolves a name or opens a socket.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use profpipe_transport::Endpoint;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// What `sockaddr_un` holds on every system that we run on.
const MAX_SOCKET_PATH: usize = 103;

/// Where to listen: `localhost:8888`, `10.0.0.7:8888`, `[::1]:8888`, `:8888` for every interface, or
/// `unix:///run/profpipe.sock`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct ListenAddress(pub(super) Place);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl ListenAddress {
    /// A port that only this machine can reach.
    pub fn loopback(port: u16) -> Self {
        Self(Place::Tcp { host: "127.0.0.1".to_owned(), port })
    }

    /// Whether it names one place. With port 0, the system picks another for each listener.
    pub(crate) fn is_fixed(&self) -> bool {
        self.port() != Some(0)
    }

    /// The port, unless this is a unix socket.
    pub(crate) fn port(&self) -> Option<u16> {
        match self.0 {
            Place::Tcp { port, .. } => Some(port),
            Place::Unix(_) => None,
        }
    }

    /// Whether a connection to `endpoint` would arrive here, as far as can be told without resolving a name.
    pub(crate) fn is_reached_by(&self, endpoint: &Endpoint) -> bool {
        match &self.0 {
            Place::Unix(path) => endpoint.socket_path() == Some(path),
            Place::Tcp { host, port } => match host.parse::<IpAddr>() {
                Ok(ip) => endpoint.is_same_listener(SocketAddr::new(ip, *port)),
                Err(_) => endpoint.host().eq_ignore_ascii_case(host) && endpoint.port_or_default() == *port,
            },
        }
    }
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a host and a port to listen on, such as `localhost:8888`";
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            return match path.len() {
                2..=MAX_SOCKET_PATH if path.starts_with('/') => Ok(Self(Place::Unix(path.into()))),
                ..=MAX_SOCKET_PATH => Err("a unix socket needs an absolute path, as in `unix:///run/profpipe.sock`"),
                _ => Err("the path of a unix socket can have at most 103 bytes"),
            };
        }
        let text = text.to_ascii_lowercase();
        if text.starts_with("https://") {
            return Err("write the host and port without `https://`; the key `tls` turns TLS on");
        }
        let text = text.strip_prefix("http://").unwrap_or(&text).trim_end_matches('/');
        let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
        let host = match host {
            "" => "0.0.0.0",
            // It may resolve to `::1` first, where a client that tries only IPv4 would not find us.
            "localhost" => "127.0.0.1",
            _ if host.contains(['/', '@']) => return Err(EXPECTED),
            // Otherwise `::1` would be port 1 of the host `:`.
            _ if host.contains(':') && !host.starts_with('[') && host.parse::<IpAddr>().is_err() => {
                return Err("an IPv6 address goes in brackets before the port, as in `[::1]:8888`");
            }
            _ => host.trim_start_matches('[').trim_end_matches(']'),
        };
        Ok(Self(Place::Tcp { host: host.to_owned(), port: port.parse().map_err(|_| EXPECTED)? }))
    }
}

impl TryFrom<String> for ListenAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ListenAddress> for String {
    fn from(address: ListenAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Place::Tcp { host, port } => write!(f, "{host}:{port}"),
            Place::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

impl JsonSchema for ListenAddress {
    fn schema_name() -> Cow<'static, str> {
        "ListenAddress".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"title": "Address", "type": "string", "examples": ["localhost:8888", ":8888"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (written, meant) in [
            ("localhost:8888", "127.0.0.1:8888"),
            ("http://localhost:8888/", "127.0.0.1:8888"),
            (":8888", "0.0.0.0:8888"),
            ("[::1]:8888", "[::1]:8888"),
            ("unix:/run/a.sock", "unix:///run/a.sock"),
        ] {
            assert_eq!(written.parse::<ListenAddress>().unwrap().to_string(), meant);
        }
        for wrong in ["8888", "localhost", "localhost:99999", "https://localhost:8888", "unix://a.sock"] {
            assert!(wrong.parse::<ListenAddress>().is_err(), "{wrong}");
        }
    }
}
