//! An HTTP/1.1 and HTTP/2 server in which no client can hold a connection without using it.
//!
//! Connections belong to the [`HttpServer`], not to its settings: whoever runs it next answers their next
//! requests. Closing an idle HTTP/1.1 connection races with the client's next request, so a change of
//! settings closes only those that the new TLS settings would not have let in.
//!
//! The time and size of a request's body are the handler's to bound.

mod connection;
mod listener;
mod response;
#[cfg(test)]
mod tests;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::listener::{Listener, UnixSocket};
pub use self::response::{ServerResponse, Streamed, Trailers};
pub use self::tls::{ServerTls, TlsAcceptor};
use crate::stream::BoxedIo;

/// Running out of descriptors fails every accept at once, until some are closed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// While a client waits for a place, how often another idle connection is asked to go.
const EVICTION_PAUSE: Duration = Duration::from_millis(100);
/// The least time between two warnings that a server is full.
const WARNING_PAUSE: Duration = Duration::from_secs(60);

/// What a handler receives.
pub type ServerRequest = http::Request<Incoming>;

/// What answers a [`HttpServer`]'s requests.
pub trait Handler: Send + Sync + 'static {
    /// Answers one request. The future is dropped if the client goes away.
    fn handle(
        self: Arc<Self>,
        request: ServerRequest,
        visit: Visit,
    ) -> Pin<Box<dyn Future<Output = ServerResponse> + Send>>;

    /// Hears of what went wrong before there was a request.
    fn note(&self, _mishap: Mishap, _peer: Option<SocketAddr>) {}
}

/// The circumstances of a request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Visit {
    /// The client's address; none on a unix socket.
    pub peer: Option<SocketAddr>,
    /// Cancelled when the server closes for good, which leaves 5 s to answer.
    pub closing: CancellationToken,
}

/// Why a connection got no service.
#[derive(Clone, Debug)]
pub enum Mishap {
    /// The TLS handshake failed, for this reason.
    Handshake(String),
    /// The first request's headers did not arrive in time.
    HeaderTimeout,
    /// What arrived was not HTTP, or its headers were too large.
    BadHttp(String),
    /// It must wait, since there are as many connections as allowed.
    Crowded,
}

/// How a [`HttpServer`] treats connections.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// TLS, if any.
    pub tls: Option<TlsAcceptor>,
    /// Further clients wait, while idle connections are closed to make room.
    pub max_connections: usize,
    /// From accepting a connection to the end of its first request's headers, the handshake included.
    pub header_timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { tls: None, max_connections: 512, header_timeout: Duration::from_secs(10) }
    }
}

/// A set of connections, which close when the last holder of this lets go.
#[derive(Default)]
pub struct HttpServer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Set before the first connection is accepted.
    settings: watch::Sender<Option<Arc<Settings>>>,
    /// How many connections there are. One more than the cap means that one is waiting.
    open: watch::Sender<usize>,
    /// Idle connections wait here, the longest idle first.
    make_room: Notify,
    closing: CancellationToken,
}

struct Settings {
    options: ServerOptions,
    handler: Arc<dyn Handler>,
}

impl HttpServer {
    /// Accepts from `listener` until `stop` completes. From now on `handler` answers all requests,
    /// also after that, until a successor's takes its place.
    pub async fn run(
        &self,
        listener: &Listener,
        options: ServerOptions,
        handler: Arc<dyn Handler>,
        stop: impl Future<Output = ()>,
    ) {
        self.run_on(|| listener.accept(), options, handler, stop).await;
    }

    /// Lets go. If there is no successor, this returns once the requests in progress are done, or within 6 s.
    pub async fn leave(self: Arc<Self>) {
        if let Some(server) = Arc::into_inner(self) {
            server.0.closing.cancel();
            let _ = server.0.open.subscribe().wait_for(|open| *open == 0).await;
        }
    }

    async fn run_on<A>(
        &self,
        accept: impl Fn() -> A,
        options: ServerOptions,
        handler: Arc<dyn Handler>,
        stop: impl Future<Output = ()>,
    ) where
        A: Future<Output = io::Result<(BoxedIo, Option<SocketAddr>)>>,
    {
        let settings = Arc::new(Settings { options, handler });
        let accepting = async {
            self.0.settings.send_replace(Some(Arc::clone(&settings)));
            let mut is_failing = false;
            loop {
                self.0.room(settings.options.max_connections).await;
                match accept().await {
                    Ok((stream, peer)) => {
                        is_failing = false;
                        connection::spawn(&self.0, Arc::clone(&settings), stream, peer);
                    }
                    Err(error) => {
                        if !std::mem::replace(&mut is_failing, true) {
                            tracing::warn!(%error, "cannot accept connections; still trying");
                        }
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        // Biased, so that one who was replaced before it began cannot displace its successor.
        tokio::select! {
            biased;
            () = stop => {}
            () = accepting => {}
        }
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.0.closing.cancel();
    }
}

impl Shared {
    /// Completes when no client is waiting for a place.
    async fn room(&self, max_connections: usize) {
        let mut open = self.open.subscribe();
        while *open.borrow() > max_connections {
            self.make_room.notify_one();
            let _ = timeout(EVICTION_PAUSE, pin!(open.wait_for(|open| *open <= max_connections))).await;
        }
    }
}

/// Answers requests with `handler`, which also gets the peer's address, until `stop` is cancelled.
///
/// It then accepts no more and returns once the requests in progress are done, or within 6 s.
/// The listener stays open for whoever else holds it, so a successor misses no connection.
pub async fn serve<H, F>(listener: Arc<TcpListener>, handler: H, stop: CancellationToken)
where
    H: Fn(ServerRequest, SocketAddr) -> F + Send + Sync + 'static,
    F: Future<Output = ServerResponse> + Send + 'static,
{
    let (server, listener) = (Arc::new(HttpServer::default()), Listener::Tcp(listener));
    let handler = Plain { handler, address: listener.address().unwrap_or_default(), warned_at: Mutex::default() };
    server.run(&listener, ServerOptions::default(), Arc::new(handler), stop.cancelled()).await;
    server.leave().await;
}

/// A function as the handler of a TCP server.
struct Plain<H> {
    handler: H,
    address: String,
    warned_at: Mutex<Option<Instant>>,
}

impl<H, F> Handler for Plain<H>
where
    H: Fn(ServerRequest, SocketAddr) -> F + Send + Sync + 'static,
    F: Future<Output = ServerResponse> + Send + 'static,
{
    fn handle(
        self: Arc<Self>,
        request: ServerRequest,
        visit: Visit,
    ) -> Pin<Box<dyn Future<Output = ServerResponse> + Send>> {
        Box::pin((self.handler)(request, visit.peer.unwrap_or(SocketAddr::from(([0, 0, 0, 0], 0)))))
    }

    /// The other mishaps harm only the client that causes them.
    fn note(&self, mishap: Mishap, _: Option<SocketAddr>) {
        if let (Mishap::Crowded, Ok(mut warned_at)) = (mishap, self.warned_at.lock())
            && warned_at.is_none_or(|at| at.elapsed() >= WARNING_PAUSE)
        {
            *warned_at = Some(Instant::now());
            let limit = ServerOptions::default().max_connections;
            tracing::warn!(
                address = %self.address,
                "the limit of {limit} connections is reached, so new clients wait and idle ones are closed"
            );
        }
    }
}
