//! Makes the admin server's replies. An error is JSON under `/api/`, and elsewhere a line of text.

use profpipe_transport::http::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use profpipe_transport::{Bytes, Full, ServerResponse, StatusCode};
use serde_json::json;

pub(super) fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> ServerResponse {
    let mut response = ServerResponse::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(super) fn text(status: StatusCode, line: &str) -> ServerResponse {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

/// `body` is JSON already.
pub(super) fn json(status: StatusCode, body: String) -> ServerResponse {
    response(status, "application/json", body + "\n")
}

pub(super) fn json_error(status: StatusCode, message: &str) -> ServerResponse {
    json(status, json!({"error": message}).to_string())
}

/// An error in the form that those of `path` have.
pub(super) fn error(path: &str, status: StatusCode, message: &str) -> ServerResponse {
    if path.starts_with("/api/") { json_error(status, message) } else { text(status, message) }
}

pub(super) fn wrong_method(path: &str, allowed: &'static str) -> ServerResponse {
    let mut response = error(path, StatusCode::METHOD_NOT_ALLOWED, &format!("use {allowed}"));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}
