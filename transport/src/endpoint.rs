//! Where a client sends: a URL, a bare `host:port` or a unix socket.
//!
//! An [`Endpoint`] always holds a valid host and a percent-encoded path and query. Its credentials
//! never appear in its text, and a parse error never quotes the input, which may hold a password.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::str::FromStr;

use http::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

use crate::auth::basic_credentials;

/// What cannot stand in a path or a query. `%` is absent, so that encoded text stays as it is.
const NOT_IN_URL: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const NOT_IN_PARAMETER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether a query parameter is one of pprof's own. Any other may be a key or a signature.
pub(crate) fn is_public_parameter(name: &str) -> bool {
    matches!(name, "seconds" | "gc" | "debug")
}

/// The address of a server, with an optional path, query and credentials.
///
/// `Display` leaves out the credentials and redacts the query, so its text is for logs and is no URL to send to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    scheme: Option<Scheme>,
    /// In lower case and without brackets; for [`Scheme::Unix`], the socket's path.
    host: String,
    port: Option<u16>,
    /// An `Authorization` value, made from `user:password@`.
    credentials: Option<HeaderValue>,
    /// Empty, or `/` and more.
    path: String,
    query: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scheme {
    Http,
    Https,
    Unix,
}

/// Why a text is no [`Endpoint`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid endpoint: {0}")]
pub struct InvalidEndpoint(&'static str);

impl Endpoint {
    /// Whether `http://`, `https://` or `unix://` was given. gRPC's `dns:///` does not count,
    /// since it says nothing about TLS.
    #[doc(hidden)]
    pub fn has_scheme(&self) -> bool {
        self.scheme.is_some()
    }

    /// Whether the scheme is `https://`.
    pub fn is_https(&self) -> bool {
        self.scheme == Some(Scheme::Https)
    }

    /// Whether this is a unix socket.
    #[doc(hidden)]
    pub fn is_unix(&self) -> bool {
        self.scheme == Some(Scheme::Unix)
    }

    /// The path of the unix socket, if this is one.
    pub fn socket_path(&self) -> Option<&Path> {
        self.is_unix().then(|| Path::new(&self.host))
    }

    /// The host name or IP address, without brackets; `localhost` for a unix socket.
    pub fn host(&self) -> &str {
        if self.is_unix() { "localhost" } else { &self.host }
    }

    /// The port, if one was given.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The port, or else 443 for `https://` and 80 for the rest.
    pub fn port_or_default(&self) -> u16 {
        self.port.unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    /// `host` or `host:port`, as in a `Host` header.
    pub fn authority(&self) -> String {
        authority(self.host(), self.port)
    }

    /// The HTTP path without a trailing slash, so empty for the root.
    pub fn path(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    /// The percent-encoded query without its `?`, if there is one.
    pub fn query(&self) -> Option<&str> {
        (!self.query.is_empty()).then_some(&self.query)
    }

    /// Whether the server is on this machine: `localhost`, a loopback address or a unix socket.
    #[doc(hidden)]
    pub fn is_loopback(&self) -> bool {
        is_loopback_host(self.host())
    }

    /// Whether a connection to this endpoint would reach a listener bound to `listener`, as far
    /// as can be told without resolving a name.
    #[doc(hidden)]
    pub fn is_same_listener(&self, listener: SocketAddr) -> bool {
        if self.is_unix() || self.port_or_default() != listener.port() {
            return false;
        }
        let bound = listener.ip().to_canonical();
        match self.host.parse().map(|ip: IpAddr| ip.to_canonical()) {
            Ok(ip) if !ip.is_unspecified() => ip == bound || (ip.is_loopback() && bound.is_unspecified()),
            Err(_) if !self.is_loopback() => false,
            _ => bound.is_loopback() || bound.is_unspecified(),
        }
    }

    /// Appends a path to this endpoint's path, and its query, if any, to this endpoint's query.
    #[must_use]
    #[doc(hidden)]
    pub fn join(&self, path_and_query: &str) -> Self {
        self.below(self.path(), path_and_query)
    }

    /// Like [`join`](Self::join), but from the root: this endpoint's path is replaced.
    #[must_use]
    #[doc(hidden)]
    pub fn with_path(&self, path_and_query: &str) -> Self {
        self.below("", path_and_query)
    }

    /// Appends parameters to the query, percent-encoding their names and values.
    #[must_use]
    #[doc(hidden)]
    pub fn with_query(&self, pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let mut endpoint = self.clone();
        for (name, value) in pairs {
            endpoint.extend_query(&format!(
                "{}={}",
                utf8_percent_encode(name.as_ref(), NOT_IN_PARAMETER),
                utf8_percent_encode(value.as_ref(), NOT_IN_PARAMETER)
            ));
        }
        endpoint
    }

    pub(crate) fn credentials(&self) -> Option<&HeaderValue> {
        self.credentials.as_ref()
    }

    /// The target of a request line.
    pub(crate) fn path_and_query(&self) -> String {
        let path = if self.path.is_empty() { "/" } else { &self.path };
        match self.query() {
            Some(query) => format!("{path}?{query}"),
            None => path.to_owned(),
        }
    }

    /// Where a `Location` header leads, provided that scheme, host and port stay the same.
    pub(crate) fn redirected(&self, location: &str) -> Option<Self> {
        let location = location.split('#').next()?;
        let first_segment = location.split(['/', '?']).next()?;
        let target = if location.starts_with("//") || first_segment.contains(':') {
            let other: Self = match location.strip_prefix("//") {
                Some(rest) if self.is_https() => format!("https://{rest}").parse().ok()?,
                Some(rest) => format!("http://{rest}").parse().ok()?,
                None => location.parse().ok().filter(Self::has_scheme)?,
            };
            let origin = |e: &Self| (e.is_https(), e.is_unix(), e.port_or_default());
            if origin(self) != origin(&other) || self.host != other.host {
                return None;
            }
            other.path_and_query()
        } else if location.starts_with('/') {
            location.to_owned()
        } else if first_segment.is_empty() {
            format!("{}{location}", self.path)
        } else {
            let directory = self.path.rsplit_once('/').map_or("", |(head, _)| head);
            format!("{directory}/{location}")
        };
        let mut base = self.clone();
        base.query.clear();
        Some(base.with_path(&target))
    }

    fn below(&self, prefix: &str, path_and_query: &str) -> Self {
        let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
        let mut endpoint = self.clone();
        endpoint.path = match path.trim_start_matches('/') {
            "" => prefix.to_owned(),
            path => format!("{prefix}/{}", utf8_percent_encode(path, NOT_IN_URL)),
        };
        endpoint.extend_query(query);
        endpoint
    }

    fn extend_query(&mut self, query: &str) {
        if !self.query.is_empty() && !query.is_empty() {
            self.query.push('&');
        }
        self.query.extend(utf8_percent_encode(query, NOT_IN_URL));
    }

    fn new(scheme: Option<Scheme>, host: String, port: Option<u16>) -> Self {
        Self { scheme, host, port, credentials: None, path: String::new(), query: String::new() }
    }
}

pub(crate) fn authority(host: &str, port: Option<u16>) -> String {
    let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
    match port {
        Some(port) => format!("{open}{host}{close}:{port}"),
        None => format!("{open}{host}{close}"),
    }
}

pub(crate) fn is_loopback_host(host: &str) -> bool {
    matches!(host, "localhost" | "localhost.") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, InvalidEndpoint> {
        let text = text.trim();
        if text.contains(char::is_control) {
            return Err(InvalidEndpoint("it holds a control character"));
        }
        let (scheme, rest) = split_scheme(text)?;
        if scheme == Some(Scheme::Unix) {
            return match rest.strip_prefix('/') {
                Some(path) if !path.is_empty() => Ok(Self::new(scheme, rest.to_owned(), None)),
                _ => Err(InvalidEndpoint("a unix socket needs an absolute path, as in unix:///run/agent.sock")),
            };
        }

        let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Otherwise the tail of a password with a `/` in it would pass for a path, and be shown.
        if target.contains(['@', '#']) {
            return Err(InvalidEndpoint(
                "in a password, write / ? # as %2F %3F %23; in a path or query, write @ # as %40 %23",
            ));
        }
        let (user_info, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = parse_address(address)?;
        let mut endpoint = Self::new(scheme, host, port).with_path(target);
        if !user_info.is_empty() {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            let decode = |text| Cow::from(percent_decode_str(text));
            endpoint.credentials = basic_credentials(&decode(user), &decode(password)).ok();
        }
        Ok(endpoint)
    }
}

fn split_scheme(text: &str) -> Result<(Option<Scheme>, &str), InvalidEndpoint> {
    let Some((name, rest)) = text.split_once(":/").filter(|(name, _)| !name.contains(['/', '?', ':', '@', '.'])) else {
        return Ok((None, text));
    };
    match (name.to_ascii_lowercase().as_str(), rest.strip_prefix('/')) {
        ("http", Some(rest)) => Ok((Some(Scheme::Http), rest)),
        ("https", Some(rest)) => Ok((Some(Scheme::Https), rest)),
        ("unix", Some(path)) => Ok((Some(Scheme::Unix), path)),
        ("unix", None) => Ok((Some(Scheme::Unix), &text[name.len() + 1..])),
        ("dns", Some(rest)) => match rest.strip_prefix('/') {
            Some(address) => Ok((None, address)),
            None => Err(InvalidEndpoint("write dns:///host:port, with three slashes and no name server")),
        },
        ("passthrough", Some(rest)) if rest.starts_with('/') => Ok((None, &rest[1..])),
        _ => Err(InvalidEndpoint("the scheme must be http://, https://, unix:// or dns:///, or be left out")),
    }
}

fn parse_address(address: &str) -> Result<(String, Option<u16>), InvalidEndpoint> {
    const IPV6: InvalidEndpoint = InvalidEndpoint("an IPv6 address goes in brackets and has no zone, as in [::1]:6060");

    let (host, port) = if let Some(rest) = address.strip_prefix('[') {
        let (literal, port) = rest.split_once(']').ok_or(IPV6)?;
        let ip: Ipv6Addr = literal.parse().map_err(|_| IPV6)?;
        (ip.to_string(), port)
    } else if address.matches(':').count() > 1 {
        return Err(IPV6);
    } else {
        let (host, port) = address.split_at(address.find(':').unwrap_or(address.len()));
        check_host(host)?;
        (host.to_ascii_lowercase(), port)
    };
    if port.is_empty() {
        return Ok((host, None));
    }
    let port = port
        .strip_prefix(':')
        .filter(|digits| !digits.starts_with('+'))
        .and_then(|digits| digits.parse().ok())
        .filter(|&port| port != 0)
        .ok_or(InvalidEndpoint("the port must be a number from 1 to 65535"))?;
    Ok((host, Some(port)))
}

fn check_host(host: &str) -> Result<(), InvalidEndpoint> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    // Also true of an empty host. The resolver would read a bare number as an IPv4 address.
    if host.bytes().all(|byte| byte.is_ascii_digit()) {
        Err(InvalidEndpoint("it names no host; write it like localhost:6060 or unix:///run/agent.sock"))
    } else if !host.chars().all(allowed) || host.len() > 254 {
        Err(InvalidEndpoint("a host name is at most 253 ASCII letters, digits, dots, hyphens and underscores"))
    } else {
        Ok(())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scheme {
            None => f.write_str(&self.authority())?,
            Some(Scheme::Http) => write!(f, "http://{}", self.authority())?,
            Some(Scheme::Https) => write!(f, "https://{}", self.authority())?,
            Some(Scheme::Unix) if self.path.is_empty() => write!(f, "unix://{}", self.host)?,
            Some(Scheme::Unix) => write!(f, "unix://{}:", self.host)?,
        }
        f.write_str(&self.path)?;
        for (index, parameter) in self.query.split_terminator('&').enumerate() {
            f.write_str(if index == 0 { "?" } else { "&" })?;
            match parameter.split_once('=') {
                Some((name, _)) if !is_public_parameter(name) => write!(f, "{name}=[redacted]")?,
                None if !parameter.is_empty() && !is_public_parameter(parameter) => f.write_str("[redacted]")?,
                _ => f.write_str(parameter)?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Endpoint {
    fn schema_name() -> Cow<'static, str> {
        "Endpoint".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "title": "Endpoint",
            "type": "string",
            "description": "A URL, a bare `host:port`, or `unix:///path`.",
            "examples": ["localhost:6060", "https://example.com/prefix", "unix:///run/agent.sock"],
        })
    }
}
