//! profpipe's HTTP and gRPC clients, and its HTTP server.
//!
//! Building a client reads no file, needs no runtime and touches no network, so a configuration
//! can be checked offline. Every request has a deadline and a cap on its reply. No credential
//! appears in an error or in `Debug` output, and none follows a redirect to another origin.

mod auth;
mod channel;
mod conceal;
mod connector;
mod endpoint;
mod error;
mod excerpt;
mod grpc_client;
mod headers;
mod http_client;
mod message;
mod pem;
pub mod phrases;
mod plain_text;
mod proxy;
mod rpc_status;
mod server;
mod single_use;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod tls_config;

pub use auth::{Auth, BasicAuth, Gate};
pub use channel::ClientOptions;
pub use endpoint::{Endpoint, InvalidEndpoint};
pub use error::{ErrorKind, TransportError};
pub use excerpt::excerpt;
pub use grpc_client::{GrpcClient, GrpcError, GrpcRequest};
pub use headers::Headers;
pub use http_client::HttpClient;
pub use message::{Request, Response};
pub use rpc_status::{status_body, status_message, status_trailers};
pub use server::{
    Handler, HttpServer, Listener, Mishap, ServerOptions, ServerRequest, ServerResponse, ServerTls, Streamed,
    TlsAcceptor, Trailers, UnixSocket, Visit, serve,
};
pub use tls_config::{ClientTls, TlsVersion};

pub use bytes::Bytes;
pub use http::{self, HeaderMap, Method, StatusCode};
pub use http_body_util::{BodyExt, Full, Limited};
pub use hyper::body::Incoming;
pub use tokio_util::sync::CancellationToken;
pub use tonic::Code;
