//! What the HTTP and gRPC clients share: the connection pool, the configured headers, and one
//! exchange of a request for a reply of bounded size.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{Extensions, HeaderMap, HeaderValue, StatusCode};
use http_body::Body as _;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use profpipe_config::Problem;

use crate::conceal::Secrets;
use crate::connector::{Connector, Protocol};
use crate::error::byte_count;
use crate::proxy::{Proxies, Variables};
use crate::stream::History;
use crate::tls::Tls;
use crate::{Auth, ClientTls, Endpoint, ErrorKind, Headers, TransportError};

/// Datadog's intake closes a connection after 60 s; closing first avoids losing a race with it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
/// Enough for all of a target's profiles at once, or for all of an exporter's senders.
const MAX_IDLE_PER_HOST: usize = 16;
/// An idle connection keeps its read buffer, and a scraper has tens of thousands of them.
pub(crate) const MAX_BUFFER_BYTES: usize = 32 << 10;
/// Pings go out only while a request waits in silence: gRPC servers hang up on idle pings.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// How far a `Content-Length` is believed before its bytes arrive.
const MAX_RESERVED_BYTES: usize = 4 << 20;
/// An error's body is only ever quoted.
pub(crate) const MAX_ERROR_BODY_BYTES: usize = 64 << 10;
const DEFAULT_USER_AGENT: &str = concat!("profpipe/", env!("CARGO_PKG_VERSION"));

/// The configuration blocks that every client takes.
#[derive(Clone, Copy, Debug)]
pub struct ClientOptions<'a> {
    /// The `tls` block.
    pub tls: &'a ClientTls,
    /// The `auth` block.
    pub auth: &'a Auth,
    /// The `headers` block.
    pub headers: &'a Headers,
    /// The proxy to use in place of those that the environment names.
    pub proxy_url: Option<&'a Endpoint>,
}

pub(crate) struct Channel {
    pub(crate) connector: Connector,
    pooled: Client<Connector, Full<Bytes>>,
    unpooled: Client<Connector, Full<Bytes>>,
    headers: HeaderMap,
}

/// Which connection an exchange may use.
#[derive(Clone, Copy)]
pub(crate) enum Reuse {
    KeptAlive,
    Never,
}

/// Among a request's extensions: its reply goes to whoever wrote it, and is not merely quoted.
#[derive(Clone)]
pub(crate) struct Relayed;

/// Among a request's extensions: it says whether the reply's body may grow to a length.
#[derive(Clone)]
pub(crate) struct Meter(pub(crate) Arc<dyn Fn(usize) -> bool + Send + Sync>);

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
}

impl Channel {
    pub(crate) fn new(options: ClientOptions<'_>, protocol: Protocol, variables: Variables) -> Result<Self, Problem> {
        let tls = Tls::new(options.tls).map_err(|problem| problem.under("tls"))?;
        let mut headers = options.headers.to_map();
        if let Some(value) = options.auth.header().map_err(|p| p.under("auth"))?
            && headers.insert(AUTHORIZATION, value).is_some()
        {
            let message = "only one of auth and an Authorization header may be set";
            return Err(Problem::at("auth", message));
        }

        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_BUFFER_BYTES)
            .http2_only(matches!(protocol, Protocol::Grpc(_)))
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT);
        let connector = Connector::new(protocol, Proxies::new(options.proxy_url, variables)?, tls);
        Ok(Self {
            pooled: builder.pool_max_idle_per_host(MAX_IDLE_PER_HOST).build(connector.clone()),
            unpooled: builder.pool_max_idle_per_host(0).build(connector.clone()),
            connector,
            headers,
        })
    }

    /// Completes a request's headers: configured ones replace them, and defaults fill the gaps.
    pub(crate) fn complete_headers(&self, headers: &mut HeaderMap, endpoint: &Endpoint) {
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        if let Some(credentials) = endpoint.credentials() {
            headers.entry(AUTHORIZATION).or_insert_with(|| credentials.clone());
        }
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(DEFAULT_USER_AGENT));
    }

    /// What a request to `endpoint` carries that no message may show.
    pub(crate) fn secrets(&self, endpoint: &Endpoint) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_headers(&self.headers);
        let for_proxy = self.connector.forwarding_credentials(endpoint);
        endpoint.credentials().into_iter().chain(&for_proxy).for_each(|value| secrets.add_value(value));
        secrets.add_query(endpoint.query().unwrap_or_default());
        secrets
    }

    /// Sends `request` on a connection of its own, and leaves the body to the caller.
    pub(crate) async fn open(
        &self,
        mut request: http::Request<Full<Bytes>>,
    ) -> Result<http::Response<Incoming>, TransportError> {
        let progress = Progress { connection: Some(capture_connection(&mut request)), ..Progress::default() };
        self.unpooled.request(request).await.map_err(|error| progress.explain(&error))
    }

    /// Sends `request` and reads the whole reply, keeping `progress` up to date.
    ///
    /// A reply whose status is no success keeps that status, even if its body is cut or broken.
    pub(crate) async fn exchange(
        &self,
        mut request: http::Request<Full<Bytes>>,
        reuse: Reuse,
        limit: usize,
        progress: &mut Progress,
    ) -> Result<Reply, TransportError> {
        *progress = Progress { connection: Some(capture_connection(&mut request)), ..Progress::default() };
        let client = match reuse {
            Reuse::KeptAlive => &self.pooled,
            Reuse::Never => &self.unpooled,
        };
        let terms = Terms::of(&mut request, limit);
        let response = client.request(request).await.map_err(|error| progress.explain(&error))?;
        terms.receive(response, progress).await
    }
}

/// How the reply to one request is read.
pub(crate) struct Terms {
    limit: usize,
    is_relayed: bool,
    meter: Option<Meter>,
}

impl Terms {
    pub(crate) fn of(request: &mut http::Request<Full<Bytes>>, limit: usize) -> Self {
        let is_relayed = request.extensions().get::<Relayed>().is_some();
        Self { limit, is_relayed, meter: request.extensions_mut().remove() }
    }

    pub(crate) async fn receive(
        self,
        response: http::Response<Incoming>,
        progress: &mut Progress,
    ) -> Result<Reply, TransportError> {
        let Self { limit, is_relayed, meter } = self;
        let (head, mut incoming) = response.into_parts();
        if let Some(history) = head.extensions.get::<Arc<History>>() {
            history.answered.store(true, Ordering::Relaxed);
        }

        let must_be_whole = is_relayed || head.status.is_success();
        let limit = if must_be_whole { limit } else { limit.min(MAX_ERROR_BODY_BYTES) };
        let announced = usize::try_from(incoming.size_hint().lower()).unwrap_or(usize::MAX);
        if must_be_whole && announced > limit {
            return Err(TransportError::too_large(limit));
        }
        let reply = progress.reply.insert(Box::new(PartialReply {
            status: head.status,
            headers: head.headers,
            body: Vec::with_capacity(announced.min(limit).min(MAX_RESERVED_BYTES)),
            trailers: None,
            must_be_whole,
        }));
        while let Some(frame) = incoming.frame().await {
            match frame.map(|frame| frame.into_data()) {
                Ok(Ok(data)) => {
                    let room = limit - reply.body.len();
                    let length = reply.body.len() + data.len().min(room);
                    if must_be_whole && meter.as_ref().is_some_and(|Meter(allows)| !allows(length)) {
                        return Err(TransportError::too_large(length));
                    }
                    reply.body.extend_from_slice(&data[..data.len().min(room)]);
                    if data.len() > room {
                        if must_be_whole {
                            return Err(TransportError::too_large(limit));
                        }
                        break;
                    }
                }
                Ok(Err(other)) => reply.trailers = other.into_trailers().ok(),
                Err(error) if must_be_whole => {
                    let stage = reply.stage();
                    return Err(progress.explain(&error).and(&stage));
                }
                Err(_) => break,
            }
        }
        Ok(reply.finish())
    }
}

struct PartialReply {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
    must_be_whole: bool,
}

impl PartialReply {
    fn stage(&self) -> String {
        format!(", with {} of the body read", byte_count(self.body.len()))
    }

    fn finish(&mut self) -> Reply {
        Reply {
            status: self.status,
            headers: std::mem::take(&mut self.headers),
            body: std::mem::take(&mut self.body).into(),
            trailers: self.trailers.take(),
        }
    }
}

/// How far an exchange has come. It outlives the exchange, so that a failure can be explained.
#[derive(Default)]
pub(crate) struct Progress {
    connection: Option<CaptureConnection>,
    /// For a connection that is not the pool's.
    pub(crate) is_connected: bool,
    reply: Option<Box<PartialReply>>,
}

impl Progress {
    /// Whether the connection has carried a response, to this request or an earlier one.
    pub(crate) fn connection_has_answered(&self) -> bool {
        self.history().is_some_and(|history| history.answered.load(Ordering::Relaxed))
    }

    /// Whether `error` is that of a kept-alive connection which the server had given up.
    pub(crate) fn was_stale(&self, error: &TransportError) -> bool {
        error.kind() == ErrorKind::Interrupted && self.reply.is_none() && self.connection_has_answered()
    }

    /// The outcome of an exchange that `deadline` cut short.
    pub(crate) fn expire(self, deadline: Duration) -> Result<Reply, TransportError> {
        let mut is_connected = self.is_connected;
        if let Some(capture) = &self.connection
            && let Some(connection) = capture.connection_metadata().as_ref()
        {
            // An HTTP/2 connection outlives its request, and this one may be dead.
            connection.poison();
            is_connected = true;
        }
        let stage = if is_connected { " while waiting for a response" } else { " while connecting" };
        match self.reply {
            Some(mut reply) if !reply.must_be_whole => Ok(reply.finish()),
            Some(reply) => Err(TransportError::timeout(deadline).and(&reply.stage())),
            None => Err(TransportError::timeout(deadline).and(stage)),
        }
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> TransportError {
        self.history()
            .and_then(|history| history.tls_failure.get().cloned())
            .unwrap_or_else(|| TransportError::caused_by(ErrorKind::Interrupted, error))
    }

    fn history(&self) -> Option<Arc<History>> {
        let mut extras = Extensions::new();
        let connection = self.connection.as_ref()?.connection_metadata();
        connection.as_ref()?.get_extras(&mut extras);
        extras.remove()
    }
}
