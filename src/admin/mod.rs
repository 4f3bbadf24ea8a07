//! The admin server: health, metrics, status, reloading, recent profiles, taps, and profpipe's own CPU profile.
//!
//! A reload changes its settings in place. Only a new address starts a new server.

mod access;
mod api;
mod page;
mod process_metrics;
mod profiles;
mod query;
mod readiness;
mod reply;
#[cfg(feature = "self-profiling")]
mod self_profile;
mod tap;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use profpipe_pipeline::{AdminSettings, Host, Metrics, Plan, Rejection, lock};
use profpipe_transport::{Method, ServerRequest, ServerResponse, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::readiness::Readiness;
use self::reply::{error, response, text, wrong_method};

/// Asks the main loop to reload, and to say how that went.
pub(crate) type ReloadRequest = oneshot::Sender<Result<Plan, Rejection>>;

pub(crate) struct Admin(Arc<State>);

struct State {
    api: api::Api,
    metrics: Metrics,
    profiles: profiles::Profiles,
    taps: tap::TapStreams,
    started: SystemTime,
    reloads: mpsc::Sender<ReloadRequest>,
    readiness: Readiness,
    server: Mutex<Option<Server>>,
}

struct Server {
    settings: AdminSettings,
    listener: Arc<TcpListener>,
    _stop: DropGuard,
}

impl Admin {
    pub(crate) fn new(metrics: &Metrics, host: &Host, reloads: mpsc::Sender<ReloadRequest>) -> Self {
        let started = SystemTime::now();
        Self(Arc::new(State {
            api: api::Api::new(host.status(), started),
            metrics: metrics.clone(),
            profiles: profiles::Profiles::new(Arc::clone(host.taps()), Arc::clone(host.memory())),
            taps: tap::TapStreams::new(Arc::clone(host.taps()), Arc::clone(host.memory())),
            started,
            reloads,
            readiness: Readiness::default(),
            server: Mutex::default(),
        }))
    }

    pub(crate) fn readiness(&self) -> &Readiness {
        &self.0.readiness
    }

    /// Starts, changes, moves or stops the server.
    pub(crate) fn apply(&self, wanted: Option<(&AdminSettings, &Arc<TcpListener>)>) {
        let mut server = self.0.server();
        self.0.profiles.set_max_bytes(wanted.map_or(0, |(settings, _)| settings.recent_profiles.get()));
        if server.as_ref().map(|server| &server.settings.token) != wanted.map(|(settings, _)| &settings.token) {
            self.0.taps.end_all();
        }
        *server = wanted.map(|(settings, listener)| match server.take() {
            Some(server) if Arc::ptr_eq(&server.listener, listener) => Server { settings: settings.clone(), ..server },
            _ => Server { settings: settings.clone(), listener: Arc::clone(listener), _stop: self.serve(listener) },
        });
    }

    fn serve(&self, listener: &Arc<TcpListener>) -> DropGuard {
        let (state, stop) = (Arc::clone(&self.0), CancellationToken::new());
        let handler = move |request, peer| {
            let answer = Arc::clone(&state).answer(request, peer);
            async { access::secure(answer.await) }
        };
        tokio::spawn(profpipe_transport::serve(Arc::clone(listener), handler, stop.clone()));
        if let Ok(address) = listener.local_addr() {
            let ip = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() };
            let page = SocketAddr::new(ip, address.port());
            tracing::info!(%address, "admin server listening; the status page is at http://{page}/");
        }
        stop.drop_guard()
    }
}

impl State {
    fn server(&self) -> MutexGuard<'_, Option<Server>> {
        lock(&self.server)
    }

    async fn answer(self: Arc<Self>, request: ServerRequest, peer: SocketAddr) -> ServerResponse {
        let Some(settings) = self.server().as_ref().map(|server| server.settings.clone()) else {
            return text(StatusCode::SERVICE_UNAVAILABLE, "the admin server is stopping");
        };
        let (method, path) = (request.method(), request.uri().path());
        let is_open = matches!(path, "/healthz" | "/readyz" | "/metrics");
        if !is_open && let Err(denial) = access::check(&request, peer, settings.token.as_ref()) {
            return denial.response(path);
        }
        // Liveness does not wait for a start.
        let is_ready = path != "/healthz" && self.readiness.is_ready().await;
        let query = request.uri().query().unwrap_or_default();
        if let Some(response) = self.api.answer(method, path, query, is_ready).await {
            return response;
        }
        match path {
            "/-/reload" if method == Method::POST => self.reload().await,
            "/-/reload" => wrong_method(path, "POST"),
            _ if profiles::Profiles::serves(path) => self.profiles.answer(method, path, query).await,
            _ if method != Method::GET && method != Method::HEAD => wrong_method(path, "GET, HEAD"),
            "/api/v1/tap" => self.taps.answer(query),
            "/healthz" => text(StatusCode::OK, "ok"),
            "/readyz" if is_ready => text(StatusCode::OK, "ready"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
            "/metrics" => response(
                StatusCode::OK,
                Metrics::CONTENT_TYPE,
                self.metrics.render() + &process_metrics::render(self.started),
            ),
            #[cfg(feature = "self-profiling")]
            "/debug/pprof/profile" if settings.pprof => self_profile::answer(query).await,
            #[cfg(not(feature = "self-profiling"))]
            "/debug/pprof/profile" if settings.pprof => {
                text(StatusCode::NOT_FOUND, "this build lacks the feature `self-profiling`")
            }
            "/debug/pprof/profile" => {
                text(StatusCode::NOT_FOUND, "set `service.admin.pprof: true` to profile profpipe")
            }
            _ => page::answer(path).unwrap_or_else(|| {
                error(
                    path,
                    StatusCode::NOT_FOUND,
                    "profpipe has /, /healthz, /readyz, /metrics, /api/v1/status, /-/reload and /debug/pprof/profile",
                )
            }),
        }
    }

    async fn reload(&self) -> ServerResponse {
        let (reply, outcome) = oneshot::channel();
        // If the loop is gone the reply is dropped with the request, which the wait below sees.
        let _ = self.reloads.send(reply).await;
        match outcome.await {
            Ok(Ok(plan)) => text(StatusCode::OK, &format!("applied: {plan}")),
            Ok(Err(rejection)) => text(StatusCode::BAD_REQUEST, &format!("rejected: {rejection}")),
            Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "profpipe is stopping"),
        }
    }
}
