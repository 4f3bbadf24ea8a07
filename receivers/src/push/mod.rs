//! What the receivers of pushed profiles share, so that a [`Protocol`] only routes, parses and replies.
//!
//! A receiver has the keys of [`Settings`] in its configuration. In `Factory::check` it calls
//! [`Settings::check`], in `Factory::build` [`Server::build`], and in `Receiver::run` [`Server::run`].
//! For each request that passes `auth`, the protocol then
//!
//! 1. reads it with [`Request::body`] or [`Request::parts`], within the caps and the deadline;
//! 2. parses it in [`Request::decode`], off the I/O threads, into batches whose columns have the
//!    temporality that the protocol implies;
//! 3. hands them over with [`Request::deliver`], which takes all or none.
//!
//! A [`Rejection`] that it returns is counted and logged here, and [`Protocol::refusal`] words the reply.
//! A response that it returns is not counted, whatever its status. A body that it leaves unread is
//! discarded, so that the client gets the reply and not a reset.

mod body;
mod budget;
mod config;
mod deliver;
pub(crate) mod grpc;
mod multipart;
mod origin;
mod rejection;
mod request;
mod server;

use profpipe_transport::http::HeaderValue;
use profpipe_transport::http::header::CONTENT_TYPE;
use profpipe_transport::{Bytes, ServerResponse, StatusCode};

pub(crate) use self::body::Inflater;
#[cfg(any(feature = "datadog", feature = "pyroscope"))]
pub(crate) use self::config::config_with_one_endpoint;
pub(crate) use self::config::{DEFAULT_MAX_REQUEST_BODY_SIZE, Limits, Settings};
pub(crate) use self::multipart::Part;
pub(crate) use self::rejection::{Cause, Rejection};
pub(crate) use self::request::Request;
pub(crate) use self::server::Server;

/// What is particular to one way of pushing.
#[async_trait::async_trait]
pub(crate) trait Protocol: Send + Sync + 'static {
    /// Answers an authenticated request.
    async fn handle(&self, request: &mut Request) -> Result<ServerResponse, Rejection>;

    /// The reply to a rejected one. `Retry-After` and `WWW-Authenticate` are added where they are due.
    fn refusal(&self, _request: &Request, rejection: &Rejection) -> ServerResponse {
        rejection.plain_reply()
    }
}

/// A response with a body.
pub(crate) fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> ServerResponse {
    let mut response = ServerResponse::new(body.into().into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
