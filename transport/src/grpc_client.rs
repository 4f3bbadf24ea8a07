//! Unary gRPC calls whose messages are already encoded, and perhaps compressed.
//!
//! tonic sets the protocol's headers and decodes the reply. It cannot mark a message as compressed
//! without compressing it again, so [`Call`], the service below it, frames the request itself.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::header::{CONTENT_TYPE, HOST};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use profpipe_config::Problem;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Status};
use tower_service::Service;

use crate::channel::{Channel, MAX_ERROR_BODY_BYTES, Progress, Reply, Reuse};
use crate::connector::{Destination, Pending, Protocol};
use crate::headers::add_header;
use crate::proxy::{Variables, process_variable};
use crate::rpc_status::{CallStatus, GRPC_STATUS};
use crate::{ClientOptions, Endpoint, ErrorKind, TransportError, excerpt};

const GRPC_ENCODING: &str = "grpc-encoding";
/// The limit that OTLP recommends, before and after decompression.
const MAX_REPLY_BYTES: usize = 4 << 20;
/// A compressed flag and a 32-bit length.
const FRAME_HEADER_BYTES: usize = 5;
/// Far more than any call needs; tonic panics on a timeout that `grpc-timeout` cannot express.
const MAX_DEADLINE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A client for one gRPC server. It connects on first use, and again whenever it must.
#[derive(Clone)]
pub struct GrpcClient {
    channel: Arc<Channel>,
    endpoint: Endpoint,
    origin: Uri,
}

/// One unary call.
#[derive(Clone)]
pub struct GrpcRequest<'a> {
    /// The method, as `/package.Service/Method`.
    pub path: &'a str,
    /// The encoded message, already compressed if `encoding` is set.
    pub message: Bytes,
    /// How `message` was compressed: `gzip` or `zstd`.
    pub encoding: Option<&'a str>,
    /// Names and values to send as metadata. Configured headers win over these.
    pub metadata: &'a [(String, String)],
    /// The time allowed for everything from connecting to the reply's end.
    pub deadline: Duration,
}

/// Why a gRPC call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrpcError {
    /// No usable reply came.
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// The server, or a proxy before it, answered with an error.
    #[error("gRPC status {code:?}: {message}")]
    Status {
        /// The status code.
        code: Code,
        /// The server's words, as one short line.
        message: String,
        /// The delay of a `google.rpc.RetryInfo` detail, at most a day; zero if it names none.
        retry_delay: Option<Duration>,
    },
}

impl GrpcClient {
    /// Checks `options` and builds a client, with no need of a runtime or the network.
    ///
    /// An endpoint without a scheme gets TLS unless `tls.insecure` is set.
    ///
    /// # Errors
    /// A problem under `endpoint`, `tls`, `auth` or `proxy_url`.
    pub fn new(endpoint: Endpoint, options: ClientOptions<'_>) -> Result<Self, Problem> {
        Self::with_variables(endpoint, options, &process_variable)
    }

    pub(crate) fn with_variables(
        endpoint: Endpoint,
        options: ClientOptions<'_>,
        variables: Variables,
    ) -> Result<Self, Problem> {
        if !endpoint.has_scheme() && endpoint.port().is_none() {
            let example = format!("write it like {}:4317", endpoint.authority());
            return Err(Problem::at("endpoint", "a gRPC endpoint needs a port").help(example));
        }
        if endpoint.query().is_some() {
            return Err(Problem::at("endpoint", "a gRPC endpoint cannot have a query"));
        }
        let tls = endpoint.is_https() || !(endpoint.has_scheme() || options.tls.insecure);
        let protocol = Protocol::Grpc(Destination::of(&endpoint, tls));
        let channel = Arc::new(Channel::new(options, protocol, variables)?);

        // Like grpc-go, ask for the server by the name that its certificate must have.
        let server_name = options.tls.server_name_override.as_deref();
        let authority = match (options.headers.host(), server_name) {
            (Some(host), _) => host.to_owned(),
            (None, Some(name)) if tls && !name.is_empty() => crate::endpoint::authority(name, None),
            _ => endpoint.authority(),
        };
        let scheme = if tls { "https" } else { "http" };
        let origin = Uri::try_from(format!("{scheme}://{authority}"))
            .map_err(|error| Problem::at("endpoint", error.to_string()))?;
        Ok(Self { channel, endpoint, origin })
    }

    /// Makes one call and returns the reply's message, decompressed.
    ///
    /// # Errors
    /// If no usable reply came, or its status is not OK.
    pub async fn unary(&self, request: GrpcRequest<'_>) -> Result<Bytes, GrpcError> {
        let path = PathAndQuery::try_from(self.endpoint.join(request.path).path_and_query())
            .map_err(|error| TransportError::caused_by(ErrorKind::Invalid, &error))?;
        let mut headers = HeaderMap::new();
        for (name, value) in request.metadata {
            add_header(&mut headers, name, value.as_bytes())?;
        }
        self.channel.complete_headers(&mut headers, &self.endpoint);
        headers.remove(HOST);
        if let Some(encoding) = request.encoding {
            add_header(&mut headers, GRPC_ENCODING, encoding.as_bytes())?;
        }
        let call = Call {
            client: self.clone(),
            headers,
            frame: frame(&request.message, request.encoding.is_some())?,
            deadline: request.deadline,
        };

        let mut envelope = tonic::Request::new(());
        envelope.set_timeout(request.deadline.min(MAX_DEADLINE));
        let outcome = Grpc::with_origin(call, self.origin.clone())
            // grpc-go compresses its reply as the request was, whatever the client accepts.
            .accept_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Zstd)
            .max_decoding_message_size(MAX_REPLY_BYTES)
            .unary(envelope, path, RawCodec)
            .await;
        outcome.map(tonic::Response::into_inner).map_err(explain)
    }

    /// Overwrites a call's secrets in a short message that quotes a successful reply. An error has lost them already.
    pub fn conceal(&self, message: &str) -> String {
        self.channel.secrets(&self.endpoint).conceal_message(message)
    }
}

fn frame(message: &[u8], is_compressed: bool) -> Result<Bytes, TransportError> {
    let length = u32::try_from(message.len())
        .map_err(|_| TransportError::new(ErrorKind::Invalid, "the message is over 4 GiB"))?;
    let mut frame = Vec::with_capacity(FRAME_HEADER_BYTES + message.len());
    frame.put_u8(is_compressed.into());
    frame.put_u32(length);
    frame.put_slice(message);
    Ok(frame.into())
}

/// [`Call`] reports every status of the server's itself. So any other is tonic's own, about a reply
/// that it cannot decode, and must not pass for the server's verdict on the request.
fn explain(status: Status) -> GrpcError {
    if let Some(error) = std::error::Error::source(&status).and_then(|e| e.downcast_ref()) {
        return GrpcError::clone(error);
    }
    GrpcError::Transport(match status.code() {
        Code::OutOfRange | Code::ResourceExhausted => TransportError::too_large(MAX_REPLY_BYTES),
        _ => not_grpc(status.message().as_bytes()),
    })
}

fn not_grpc(detail: &[u8]) -> TransportError {
    let message = format!("the reply is not valid gRPC: {}", excerpt(detail));
    TransportError::new(ErrorKind::Protocol, message)
}

/// The service below tonic for one call. It passes up only a whole reply whose status is OK.
#[derive(Clone)]
struct Call {
    client: GrpcClient,
    headers: HeaderMap,
    frame: Bytes,
    deadline: Duration,
}

impl Call {
    async fn exchange(&self, request: http::Request<Full<Bytes>>) -> Result<Reply, TransportError> {
        let mut progress = Progress::default();
        let limit = FRAME_HEADER_BYTES + MAX_REPLY_BYTES;
        let is_tls = request.uri().scheme_str() == Some("https");
        let exchange = self.client.channel.exchange(request, Reuse::KeptAlive, limit, &mut progress);
        let Ok(outcome) = tokio::time::timeout(self.deadline, exchange).await else {
            return progress.expire(self.deadline);
        };
        outcome.map_err(|error| match error.kind() {
            ErrorKind::TooLarge => TransportError::too_large(MAX_REPLY_BYTES),
            ErrorKind::Interrupted if !progress.connection_has_answered() => error.and(if is_tls {
                "; the server may want a client certificate, or not speak gRPC"
            } else {
                "; the server may expect TLS, or not speak gRPC"
            }),
            _ => error,
        })
    }
}

impl Service<http::Request<Body>> for Call {
    type Response = http::Response<Body>;
    type Error = GrpcError;
    type Future = Pending<Self::Response, GrpcError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), GrpcError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let call = self.clone();
        let mut request = request.map(|_| Full::new(call.frame.clone()));
        // tonic's headers belong to the protocol, so they win over configured ones.
        let protocol_headers = std::mem::replace(request.headers_mut(), call.headers.clone());
        request.headers_mut().extend(protocol_headers);
        Box::pin(async move {
            let mut reply = call.exchange(request).await?;
            if check_status(&reply).is_err() {
                // The words are read again, without the secrets.
                reply.body.truncate(MAX_ERROR_BODY_BYTES);
                call.client.channel.secrets(&call.client.endpoint).conceal_refusal(&mut reply);
                check_status(&reply)?;
            }
            // tonic panics on malformed status details, so it gets only the headers that it needs.
            let ok = HeaderMap::from_iter([(GRPC_STATUS, HeaderValue::from_static("0"))]);
            let body = Full::new(reply.body).with_trailers(std::future::ready(Some(Ok(ok))));
            let mut response = http::Response::new(Body::new(body));
            if let Some(encoding) = reply.headers.get(GRPC_ENCODING) {
                response.headers_mut().insert(GRPC_ENCODING, encoding.clone());
            }
            Ok(response)
        })
    }
}

fn check_status(reply: &Reply) -> Result<(), GrpcError> {
    let content_type = reply.headers.get(CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
    let status = CallStatus::read(&reply.headers).or_else(|| CallStatus::read(reply.trailers.as_ref()?));
    match status {
        Some(status) if status.code == Code::Ok => Ok(()),
        Some(status) => {
            Err(GrpcError::Status { code: status.code, message: status.message, retry_delay: status.retry_delay })
        }
        None if reply.status != StatusCode::OK => Err(GrpcError::Status {
            code: code_for(reply.status),
            message: format!("HTTP {}: {}", reply.status, excerpt(&reply.body)),
            retry_delay: None,
        }),
        None if is_grpc => {
            let message = "the reply ended without a gRPC status";
            Err(TransportError::new(ErrorKind::Interrupted, message).into())
        }
        None => Err(not_grpc(&reply.body).into()),
    }
}

/// gRPC's mapping for a reply from something that speaks only HTTP, with 413 added: that is how a
/// proxy says what a gRPC server says with `ResourceExhausted`.
fn code_for(status: StatusCode) -> Code {
    match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        413 => Code::ResourceExhausted,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// Encodes nothing, since [`Call`] has the request's frame, and leaves a reply as bytes.
struct RawCodec;

impl Codec for RawCodec {
    type Encode = ();
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = ();
    type Error = Status;

    fn encode(&mut self, (): (), _: &mut EncodeBuf<'_>) -> Result<(), Status> {
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

impl fmt::Debug for GrpcClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GrpcClient({})", self.endpoint)
    }
}

impl fmt::Debug for GrpcRequest<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GrpcRequest({})", self.path)
    }
}
