//! A rejection in Pyroscope's terms: its status, and a Connect error as the body.
//!
//! Alloy decides from the body's code whether to try again, so bad data never has one that it retries.

use profpipe_pipeline::Refusal;
use profpipe_transport::{ServerResponse, StatusCode};
use serde_json::json;

use super::ingest::BAD_QUERY;
use crate::push::{self, Cause, Rejection};

pub(super) fn reply(rejection: &Rejection, is_ingest: bool) -> ServerResponse {
    let is_in_body = !matches!(rejection.reason, BAD_QUERY | "bad_tenant" | "web_page");
    let (status, code) = match rejection.cause {
        // As the server does. The clients of `/ingest` go by the status.
        Cause::BadData if is_ingest && is_in_body => (StatusCode::UNPROCESSABLE_ENTITY, "unknown"),
        Cause::BadData | Cause::TooLarge | Cause::UnsupportedMedia | Cause::UnsupportedRecording => {
            (rejection.status(), "invalid_argument")
        }
        Cause::Overloaded if rejection.reason == Refusal::Stopping.reason() => (rejection.status(), "unavailable"),
        Cause::Overloaded => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
        Cause::Unauthenticated => (rejection.status(), "unauthenticated"),
        Cause::Timeout => (rejection.status(), "deadline_exceeded"),
        Cause::NotFound | Cause::WrongMethod => (rejection.status(), "unimplemented"),
        Cause::Internal => (rejection.status(), "internal"),
    };
    push::reply(status, "application/json", json!({"code": code, "message": rejection.message}).to_string())
}
