//! Serves one endpoint: authenticates requests, hands them to the protocol, and accounts for refusals.
//!
//! The socket and its connections pass to a successor on the same endpoint. A receiver may have several
//! servers; they share one budget of bytes in flight, which outlives a reload too.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use profpipe_config::Problem;
use profpipe_pipeline::{Context, Counter, ListenAddress, Sink, Stop, lock};
use profpipe_profile::Temporality;
use profpipe_symbols::process::Processes;
use profpipe_transport::http::HeaderValue;
use profpipe_transport::http::header::{ALLOW, AUTHORIZATION, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use profpipe_transport::{
    self as transport, Gate, Handler, Listener, Mishap, ServerOptions, ServerRequest, ServerResponse, Visit,
};

use super::budget::Budget;
use super::{Cause, Protocol, Rejection, Request, Settings};

/// Senders share this many records in the log of faults, so that a broken fleet cannot flood it.
const LOGGED_SENDERS: u64 = 16;

pub(crate) struct Server {
    /// Given up at a stop, so that the port closes then unless a successor has it.
    hold: Mutex<Option<(Listener, Arc<transport::HttpServer>)>>,
    options: ServerOptions,
    rules: Arc<Rules>,
    protocol: Arc<dyn Protocol>,
}

pub(super) struct Rules {
    pub(super) context: Context,
    pub(super) max_body: usize,
    pub(super) max_bytes_in_flight: usize,
    pub(super) body_timeout: Duration,
    pub(super) budget: Arc<Budget>,
    pub(super) temporality: Option<Temporality>,
    /// Only with `local_processes`.
    pub(super) processes: Option<Arc<Processes>>,
    gate: Option<Gate>,
    refused: Counter,
}

/// What a successor takes over, by endpoint.
#[derive(Default)]
struct Handover(Mutex<HashMap<ListenAddress, Weak<transport::HttpServer>>>);

impl Handover {
    fn take_over(&self, endpoint: &ListenAddress) -> Arc<transport::HttpServer> {
        let mut known = lock(&self.0);
        known.retain(|_, connections| connections.strong_count() > 0);
        let weak = known.entry(endpoint.clone()).or_default();
        let connections = weak.upgrade().unwrap_or_default();
        *weak = Arc::downgrade(&connections);
        connections
    }
}

impl Server {
    /// Binds the endpoint, and starts nothing.
    pub(crate) fn build(settings: Settings<'_>, context: &Context, protocol: impl Protocol) -> Result<Self, Problem> {
        let listener = context.listen_anywhere(settings.endpoint).map_err(|problem| problem.under("endpoint"))?;
        let connections = context.handover::<Handover>().take_over(settings.endpoint);
        let rules = Rules {
            context: context.clone(),
            max_body: settings.max_body(),
            max_bytes_in_flight: settings.limits.max_bytes_in_flight.as_usize(),
            body_timeout: settings.limits.body_timeout.get(),
            budget: context.handover(),
            temporality: settings.temporality.declared(),
            processes: settings.local_processes.then(|| context.shared()),
            gate: settings.gate()?,
            refused: context
                .counter("receiver_refused_requests", "Requests and connections that a push receiver refused"),
        };
        Ok(Self {
            hold: Mutex::new(Some((listener, connections))),
            options: settings.server_options()?,
            rules: Arc::new(rules),
            protocol: Arc::new(protocol),
        })
    }

    /// Serves until `stop` is requested. Without a successor, it then answers the requests in progress.
    pub(crate) async fn run(&self, sink: Sink, stop: Stop) {
        let hold = || lock(&self.hold);
        let Some((listener, connections)) = hold().clone() else { return };
        let intake = Intake { rules: Arc::clone(&self.rules), protocol: Arc::clone(&self.protocol), sink };
        let serving = connections.run(&listener, self.options.clone(), Arc::new(intake), stop.requested());
        // Second, so that the new settings hold by the time that it is logged.
        let announce = async {
            if let Some(address) = listener.address().filter(|_| !stop.is_requested()) {
                tracing::info!(receiver = self.rules.context.id(), %address, "receiver listening");
            }
        };
        tokio::join!(biased; serving, announce);
        drop((listener, hold().take()));
        connections.leave().await;
    }
}

/// A running [`Server`].
pub(super) struct Intake {
    pub(super) rules: Arc<Rules>,
    pub(super) sink: Sink,
    protocol: Arc<dyn Protocol>,
}

impl Intake {
    async fn answer(&self, request: &mut Request) -> ServerResponse {
        let outcome = match &self.rules.gate {
            // Also with the right credentials, which a browser adds by itself.
            _ if is_from_web_page(request) => {
                let message = "the request has a browser's Origin or Sec-Fetch-Site header, and web pages may not push";
                Err(Rejection::bad_data(message).counted_as("web_page"))
            }
            Some(gate) if !gate.admits(&request.head.headers) => {
                let is_missing = !request.head.headers.contains_key(AUTHORIZATION);
                let message =
                    if is_missing { "the request has no Authorization header" } else { "the credentials are wrong" };
                Err(Rejection::new(Cause::Unauthenticated, message))
            }
            _ => self.protocol.handle(request).await,
        };
        outcome.unwrap_or_else(|rejection| self.refuse(request, &rejection))
    }

    fn refuse(&self, request: &Request, rejection: &Rejection) -> ServerResponse {
        // How many profiles an unread request holds is not known; one that went astray holds none.
        if !rejection.is_counted && !matches!(rejection.cause, Cause::NotFound | Cause::WrongMethod) {
            self.sink.refuse(rejection.reason, 1);
        }
        self.record(rejection.reason, request.sender, rejection.cause == Cause::Overloaded, &rejection.message);

        let mut response = self.protocol.refusal(request, rejection);
        let header = match rejection.cause {
            Cause::Unauthenticated => self.rules.gate.as_ref().map(|gate| (WWW_AUTHENTICATE, gate.challenge())),
            Cause::WrongMethod => Some((ALLOW, HeaderValue::from_static("POST"))),
            _ => rejection.retry_delay().map(|delay| (RETRY_AFTER, delay.as_secs().into())),
        };
        response.headers_mut().extend(header);
        response
    }

    /// Counts and logs a refusal. One that `is_ours` is the same news whoever meets it.
    fn record(&self, reason: &'static str, sender: Option<IpAddr>, is_ours: bool, message: &str) {
        self.rules.refused.add(&[("reason", reason)], 1);
        let record = if is_ours { 0 } else { foldhash::fast::FixedState::default().hash_one(sender) % LOGGED_SENDERS };
        let sender = sender.map_or_else(|| "the unix socket".to_owned(), |address| address.to_string());
        let line = format_args!("refused a request from {sender}: {message}");
        self.rules.context.faults().report(&format!("sender group {record}"), reason, line);
    }
}

/// Any page can have a browser POST to loopback. A receiver serves no page, so none is its own, not even one of the same
/// origin: that is DNS rebinding. `Sec-Fetch-Mode` says nothing, since Node's `fetch` sends it too.
fn is_from_web_page(request: &Request) -> bool {
    request.head.headers.contains_key(ORIGIN) || request.header("sec-fetch-site").is_some_and(|site| site != "none")
}

impl Handler for Intake {
    fn handle(
        self: Arc<Self>,
        request: ServerRequest,
        visit: Visit,
    ) -> Pin<Box<dyn Future<Output = ServerResponse> + Send>> {
        Box::pin(async move {
            let mut request = Request::new(request, visit, Arc::clone(&self));
            let mut unanswered = Unanswered(Some(&self), request.sender);
            let response = self.answer(&mut request).await;
            unanswered.0 = None;
            response
        })
    }

    fn note(&self, mishap: Mishap, peer: Option<SocketAddr>) {
        let (reason, message) = match mishap {
            Mishap::Handshake(cause) => ("tls_handshake", format!("the TLS handshake failed: {cause}")),
            Mishap::HeaderTimeout => ("header_timeout", "it sent none within limits.header_timeout".to_owned()),
            Mishap::BadHttp(cause) => ("bad_http", cause),
            Mishap::Crowded => {
                let message = "limits.max_connections is reached, so new clients wait and idle ones are closed";
                return self.rules.context.faults().report("connections", "max_connections", message);
            }
        };
        self.record(reason, peer.map(|peer| peer.ip().to_canonical()), false, &message);
    }
}

/// Accounts for a request whose client went away, which drops its future.
struct Unanswered<'a>(Option<&'a Intake>, Option<IpAddr>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(intake) = self.0 {
            intake.record("interrupted", self.1, false, "the connection ended before the reply");
        }
    }
}
