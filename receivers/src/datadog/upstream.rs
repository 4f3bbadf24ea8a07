//! Passes a request that is no profile upload to a real agent, and its reply back.
//!
//! Nothing is queued or repeated: the client sees what the agent answered, and does what it would have done.

use std::time::Duration;

use profpipe_config::Problem;
use profpipe_pipeline::{Context, Counter, Faults};
use profpipe_transport::http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, EXPECT, HOST};
use profpipe_transport::{
    self as transport, Auth, ClientOptions, ClientTls, Endpoint, ErrorKind, HeaderMap, Headers, HttpClient, Response,
    ServerResponse, StatusCode, TransportError,
};
use tokio::sync::Semaphore;

use crate::push::{self, Rejection, Request, Settings};

/// The agent's largest replies are remote configuration, of a megabyte or two.
const MAX_REPLY_BYTES: usize = 8 << 20;
/// What a request counts for at least, which bounds how many wait for the agent.
const MIN_KIB: usize = 64;
/// The headers that describe one connection, besides those that `Connection` names.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) struct Upstream {
    client: HttpClient,
    agent: Endpoint,
    deadline: Duration,
    /// Half of the receiver's budget, in KiB, so that an agent that hangs cannot keep profiles out.
    share: Semaphore,
    share_kib: usize,
    /// Whether `Authorization` is meant for the receiver.
    keeps_credentials: bool,
    requests: Counter,
    faults: Faults,
}

impl Upstream {
    pub(super) fn new(agent: &Endpoint, config: Settings<'_>, context: &Context) -> Result<Self, Problem> {
        let (tls, auth, headers) = (&ClientTls::default(), &Auth::default(), &Headers::default());
        let share_kib = (config.limits.max_bytes_in_flight.as_usize() / 2 / 1024).clamp(MIN_KIB, u32::MAX as usize);
        let requests = context.counter("receiver_upstream_requests", "Requests that were for a receiver's upstream");
        ["answered", "failed", "overloaded"].iter().for_each(|outcome| requests.add(&[("outcome", outcome)], 0));
        Ok(Self {
            client: HttpClient::new(ClientOptions { tls, auth, headers, proxy_url: None })?,
            agent: agent.clone(),
            deadline: config.limits.body_timeout.get(),
            share: Semaphore::new(share_kib),
            share_kib,
            keeps_credentials: config.auth.is_some(),
            requests,
            faults: context.faults().clone(),
        })
    }

    pub(super) async fn relay(&self, request: &mut Request) -> Result<ServerResponse, Rejection> {
        // It is no profile that is refused, so it must not be counted as one.
        let body = match request.raw_body().await {
            Ok(body) => body,
            Err(rejection) => return Ok(self.failure("failed", rejection.status(), &rejection.message)),
        };
        let Ok(_share) = self.share.try_acquire_many((body.len() / 1024).clamp(MIN_KIB, self.share_kib) as u32) else {
            let message = "the requests that wait for it hold half of limits.max_bytes_in_flight";
            return Ok(self.failure("overloaded", StatusCode::SERVICE_UNAVAILABLE, message));
        };

        let mut headers = end_to_end(request.head.headers.clone());
        for name in [HOST, CONTENT_LENGTH, EXPECT].into_iter().chain(self.keeps_credentials.then_some(AUTHORIZATION)) {
            headers.remove(name);
        }
        let target = self.agent.with_path(request.head.uri.path_and_query().map_or("/", |target| target.as_str()));
        let relayed = transport::Request::relay(request.head.method.clone(), target, body);
        let relayed = headers.iter().fold(relayed, |relayed, (name, value)| relayed.header(name, value));
        Ok(match self.client.send(relayed.deadline(self.deadline).max_response_bytes(MAX_REPLY_BYTES)).await {
            Ok(reply) => self.answer(reply),
            Err(error) => self.failure("failed", gateway_status(&error), &error.to_string()),
        })
    }

    fn answer(&self, Response { status, headers, body }: Response) -> ServerResponse {
        self.requests.add(&[("outcome", "answered")], 1);
        let mut response = ServerResponse::new(body.into());
        (*response.status_mut(), *response.headers_mut()) = (status, end_to_end(headers));
        response
    }

    fn failure(&self, outcome: &'static str, status: StatusCode, why: &str) -> ServerResponse {
        self.requests.add(&[("outcome", outcome)], 1);
        self.faults.report("upstream", outcome, format_args!("a request did not get through to {}: {why}", self.agent));
        push::reply(status, "text/plain; charset=utf-8", format!("profpipe has no reply from its upstream: {why}\n"))
    }
}

fn gateway_status(error: &TransportError) -> StatusCode {
    if error.kind() == ErrorKind::Timeout { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    headers
}
