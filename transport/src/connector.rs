//! Opens connections for hyper's pool: TCP or a unix socket, then a proxy, then TLS.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::rt::TokioIo;
use tower_service::Service;

use crate::endpoint::authority;
use crate::proxy::Proxies;
use crate::stream::{BoxedIo, Stream};
use crate::tls::Tls;
use crate::{Endpoint, ErrorKind, TransportError};

/// Requests have their own deadlines, but the pool finishes a spare connection in the background.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Shared among a name's addresses, so that a silent one leaves time for the next.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a NAT from forgetting a connection that waits in silence for a long CPU profile.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub(crate) type Pending<T, E = TransportError> = Pin<Box<dyn Future<Output = Result<T, E>> + Send>>;

/// A TCP peer.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) host: String,
    port: u16,
    tls: bool,
}

impl Address {
    pub(crate) fn of(endpoint: &Endpoint, tls: bool) -> Self {
        let (host, port) = (endpoint.host().to_owned(), endpoint.port_or_default());
        Self { host, port, tls }
    }

    pub(crate) fn of_uri(uri: &Uri) -> Self {
        let tls = uri.scheme_str() == Some("https");
        Self {
            host: uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: uri.port_u16().unwrap_or(if tls { 443 } else { 80 }),
            tls,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&authority(&self.host, Some(self.port)))
    }
}

#[derive(Clone)]
pub(crate) enum Destination {
    Tcp(Address),
    Unix(PathBuf),
}

impl Destination {
    pub(crate) fn of(endpoint: &Endpoint, tls: bool) -> Self {
        match endpoint.socket_path() {
            Some(path) => Self::Unix(path.to_owned()),
            None => Self::Tcp(Address::of(endpoint, tls)),
        }
    }

    /// The scheme and authority that stand for `endpoint` in a request's URI. They are all that
    /// the pool tells the connector, so a socket's path travels encoded as the authority.
    pub(crate) fn origin(endpoint: &Endpoint) -> String {
        match endpoint.socket_path() {
            Some(path) => {
                let encoded = BASE64_URL_SAFE_NO_PAD.encode(path.as_os_str().as_encoded_bytes());
                format!("unix://{encoded}")
            }
            None if endpoint.is_https() => format!("https://{}", endpoint.authority()),
            None => format!("http://{}", endpoint.authority()),
        }
    }

    fn of_origin(uri: &Uri) -> Self {
        if uri.scheme_str() != Some("unix") {
            return Self::Tcp(Address::of_uri(uri));
        }
        let path = BASE64_URL_SAFE_NO_PAD.decode(uri.host().unwrap_or_default());
        Self::Unix(String::from_utf8_lossy(&path.unwrap_or_default()).into_owned().into())
    }
}

/// What will be spoken over a connector's connections.
pub(crate) enum Protocol {
    /// HTTP/1.1, or HTTP/2 where TLS negotiates it, to whatever a request's URI names.
    Http,
    /// The same without HTTP/2.
    Http1,
    /// HTTP/2 to one server, which leaves the URI free to name another authority.
    Grpc(Destination),
}

#[derive(Clone)]
pub(crate) struct Connector {
    shared: Arc<Shared>,
}

struct Shared {
    protocol: Protocol,
    proxies: Proxies,
    tls: Tls,
    tcp: HttpConnector<Resolver>,
}

impl Connector {
    pub(crate) fn new(protocol: Protocol, proxies: Proxies, tls: Tls) -> Self {
        let mut tcp = HttpConnector::new_with_resolver(Resolver);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_connect_timeout(Some(TCP_TIMEOUT));
        let shared = Arc::new(Shared { protocol, proxies, tls, tcp });
        Self { shared }
    }

    /// The `Proxy-Authorization` that an HTTP request to `endpoint` must carry itself, because a
    /// proxy forwards it. In a tunnel there is none: the server would see it.
    pub(crate) fn forwarding_credentials(&self, endpoint: &Endpoint) -> Option<HeaderValue> {
        if endpoint.is_https() || endpoint.is_unix() {
            return None;
        }
        let server = Address::of(endpoint, false);
        self.shared.proxies.choose(&server, false).ok()??.credentials
    }
}

impl Shared {
    async fn connect(&self, uri: &Uri) -> Result<Stream, TransportError> {
        let (destination, alpn): (_, &[&[u8]]) = match &self.protocol {
            Protocol::Http => (Destination::of_origin(uri), &[b"h2", b"http/1.1"]),
            Protocol::Http1 => (Destination::of_origin(uri), &[b"http/1.1"]),
            Protocol::Grpc(destination) => (destination.clone(), &[b"h2"]),
        };
        let server = match destination {
            Destination::Tcp(server) => server,
            Destination::Unix(path) => return connect_unix(&path).await.map(Stream::new),
        };

        let needs_tunnel = server.tls || matches!(self.protocol, Protocol::Grpc(_));
        let io = match self.proxies.choose(&server, needs_tunnel)? {
            None => self.connect_tcp(&server).await?,
            Some(proxy) => {
                let io = self.connect_proxy(&proxy.address).await;
                let io = io.map_err(|error| proxy.failure(&error))?;
                if !needs_tunnel {
                    let mut stream = Stream::new(io);
                    stream.is_forwarded = true;
                    return Ok(stream);
                }
                proxy.tunnel(io, &server).await?
            }
        };
        if !server.tls {
            return Ok(Stream::new(io));
        }
        let io = self.tls.to_server(io, &server.host, alpn).await?;
        let negotiated_h2 = io.get_ref().1.alpn_protocol() == Some(b"h2");
        let mut stream = Stream::new(Box::new(io));
        stream.negotiated_h2 = negotiated_h2;
        Ok(stream)
    }

    async fn connect_proxy(&self, proxy: &Address) -> Result<BoxedIo, TransportError> {
        let io = self.connect_tcp(proxy).await?;
        if !proxy.tls {
            return Ok(io);
        }
        Ok(Box::new(self.tls.to_proxy(io, &proxy.host).await?))
    }

    async fn connect_tcp(&self, peer: &Address) -> Result<BoxedIo, TransportError> {
        let uri = Uri::try_from(format!("http://{peer}"))
            .map_err(|error| TransportError::caused_by(ErrorKind::Invalid, &error))?;
        match self.tcp.clone().call(uri).await {
            Ok(io) => Ok(Box::new(io.into_inner())),
            Err(error) => Err(TransportError::caused_by(ErrorKind::Connect, &error)),
        }
    }
}

async fn connect_unix(path: &Path) -> Result<BoxedIo, TransportError> {
    match tokio::net::UnixStream::connect(path).await {
        Ok(io) => Ok(Box::new(io)),
        Err(error) => Err(TransportError::caused_by(ErrorKind::Connect, &error)),
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = TransportError;
    type Future = Pending<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), TransportError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let shared = Arc::clone(&self.shared);
        Box::pin(async move {
            match tokio::time::timeout(CONNECT_TIMEOUT, shared.connect(&uri)).await {
                Ok(stream) => stream.map(TokioIo::new),
                Err(_) => Err(TransportError::timeout(CONNECT_TIMEOUT).and(" while connecting")),
            }
        })
    }
}

/// The system's resolver, with errors that can be told from those of connecting.
#[derive(Clone)]
struct Resolver;

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = TransportError;
    type Future = Pending<Self::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), TransportError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        Box::pin(async move {
            // RFC 6761 allows this, and an image that holds only profpipe has no /etc/hosts.
            if matches!(name.as_str(), "localhost" | "localhost.") {
                return Ok(vec![(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()].into_iter());
            }
            match tokio::net::lookup_host((name.as_str(), 0)).await {
                Ok(addresses) => Ok(addresses.collect::<Vec<_>>().into_iter()),
                Err(error) => Err(TransportError::new(ErrorKind::Dns, format!("cannot resolve {name}: {error}"))),
            }
        })
    }
}
