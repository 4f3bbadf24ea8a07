//! The routes over recent profiles: what is held, flame graphs, top functions, and merged pprof.

mod parameters;
mod replies;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use profpipe_pipeline::lock;
use profpipe_pipeline::memory::{Memory, Part, Reservation};
use profpipe_pipeline::tap::{Stage, Taps, Watch};
use profpipe_profile::pprof;
use profpipe_transport::http::header::{CONTENT_DISPOSITION, HeaderValue};
use profpipe_transport::{Method, ServerResponse, StatusCode};
use tokio::sync::Semaphore;

use self::parameters::Parameters;
use super::reply::{self, json_error, response, text, wrong_method};
use crate::recent::{self, Failure, Recent, Selection, Shelves, Subject};
use crate::terminal::escape;

const API: &str = "/api/v1/profiles";
const SHORT: &str = "/pprof";
/// How long a query waits for the one before it.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum View {
    Listing,
    Top,
    FlameGraph,
    Pprof,
}

pub(super) struct Profiles {
    taps: Arc<Taps>,
    memory: Arc<Memory>,
    /// While it is off there is no store and no observer.
    store: Mutex<Option<(Arc<Recent>, Watch)>>,
    /// One query computes at a time, which bounds its share of CPU and memory.
    turn: Arc<Semaphore>,
}

impl Profiles {
    pub(super) fn new(taps: Arc<Taps>, memory: Arc<Memory>) -> Self {
        Self { taps, memory, store: Mutex::default(), turn: Arc::new(Semaphore::new(1)) }
    }

    /// 0 turns it off, and frees what is held.
    pub(super) fn set_max_bytes(&self, max_bytes: u64) {
        let mut store = lock(&self.store);
        *store = (max_bytes > 0).then(|| {
            let (recent, watch) = store.take().unzip();
            let recent = recent.unwrap_or_else(|| Arc::new(Recent::new(self.memory.account(Part::Recent))));
            recent.set_max_bytes(max_bytes);
            let watch = watch.unwrap_or_else(|| self.taps.watch(Stage::Pipeline, recent.clone()));
            (recent, watch)
        });
    }

    pub(super) fn serves(path: &str) -> bool {
        path == "/symbolz" || below(path, API).or(below(path, SHORT)).is_some()
    }

    pub(super) async fn answer(&self, method: &Method, path: &str, query: &str) -> ServerResponse {
        // pprof asks the URL's neighbour for the names of unnamed frames, and gives up if that fails.
        if method == Method::POST && (path.ends_with("/symbolz") || path.ends_with("/symbol")) {
            return response(StatusCode::OK, "text/plain; charset=utf-8", "");
        }
        if method != Method::GET && method != Method::HEAD {
            return wrong_method(path, "GET, HEAD");
        }
        let short = below(path, SHORT).map(str::to_owned);
        let view = match below(path, API) {
            Some("") => View::Listing,
            Some("top") => View::Top,
            Some("flamegraph") => View::FlameGraph,
            Some("pprof") => View::Pprof,
            None if short.is_some() => View::Pprof,
            _ => return json_error(StatusCode::NOT_FOUND, &format!("{API} has /top, /flamegraph and /pprof")),
        };
        match self.compute(view, short, query).await {
            Ok(response) => response,
            Err((status, message)) if view != View::Pprof => json_error(status, &message),
            Err((status, message)) => {
                let mut response = text(status, &escape(message.as_bytes()));
                // Only with this does pprof show the text.
                response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
                response
            }
        }
    }

    async fn compute(
        &self,
        view: View,
        short: Option<String>,
        query: &str,
    ) -> Result<ServerResponse, (StatusCode, String)> {
        let mut parameters = Parameters::parse(view, query).map_err(|message| (StatusCode::BAD_REQUEST, message))?;
        let recent = lock(&self.store).as_ref().map(|store| store.0.clone());
        let is_listing =
            view == View::Listing && parameters.wanted.service.is_none() && parameters.wanted.origin.is_none();
        let Some(recent) = recent else {
            let off =
                (StatusCode::NOT_FOUND, "no profile is held, since `service.admin.recent_profiles` is 0".to_owned());
            return if is_listing { Ok(json(&replies::listing(&Shelves::default(), 0))) } else { Err(off) };
        };
        let Ok(Ok(turn)) = tokio::time::timeout(PATIENCE, Arc::clone(&self.turn).acquire_owned()).await else {
            return Err((StatusCode::SERVICE_UNAVAILABLE, "other queries take too long; try again".to_owned()));
        };
        let memory = self.memory.reserve();
        let work = tokio::task::spawn_blocking(move || {
            let (_turn, shelves) = (turn, recent.snapshot());
            if is_listing {
                return Ok(json(&replies::listing(&shelves, recent.limit())));
            }
            short.inspect(|path| parameters.take_path(path, &shelves));
            let subject = Subject::find(&shelves, &parameters.wanted).map_err(Failure::Miss)?;
            drop(shelves);
            render(view, &subject, &parameters, &memory)
        });
        let outcome = work.await.unwrap_or_else(|_| Err(Failure::Broken("the query failed".to_owned())));
        outcome.map_err(|failure| match failure {
            Failure::Miss(message) => (StatusCode::NOT_FOUND, message),
            Failure::Memory(shortage) => (StatusCode::SERVICE_UNAVAILABLE, format!("{shortage}; try a shorter range")),
            Failure::Broken(message) => (StatusCode::INTERNAL_SERVER_ERROR, message),
        })
    }
}

fn render(
    view: View,
    subject: &Subject,
    parameters: &Parameters,
    memory: &Reservation,
) -> Result<ServerResponse, Failure> {
    if view == View::Pprof {
        let body = pprof::write(&recent::merged(subject, memory)?);
        return Ok(download("application/octet-stream", "attachment; filename=\"profile.pb.gz\"", body));
    }
    let mut selection = subject.select(&subject.measure, subject.range).map_err(Failure::Miss)?;
    if view == View::Listing {
        return Ok(json(&replies::timeline(subject, &selection)));
    }
    let base = parameters.base.map(|range| subject.select(&subject.measure, range)).transpose();
    let base = base.map_err(|miss| Failure::Miss(format!("for the base, {miss}")))?;
    let base = base.as_ref().map(|base| (base, selection.scale_of(base)));
    let summary = recent::summary(&selection, base, memory)?;
    if view == View::Top {
        return Ok(json(&replies::top(subject, &selection, base, &summary, parameters)));
    }
    if !parameters.is_standalone {
        return Ok(response(StatusCode::OK, "image/svg+xml", summary.bare_svg()));
    }
    let (title, subtitle) = headings(subject, &selection, base.map(|(base, _)| base));
    let svg = summary.standalone_svg(&title, &subtitle).map_err(|error| Failure::Broken(error.to_string()))?;
    // As a download, its script never runs in the admin server's origin.
    Ok(download("image/svg+xml", "attachment; filename=\"flamegraph.svg\"", svg.into_bytes()))
}

fn headings(subject: &Subject, selection: &Selection, base: Option<&Selection>) -> (String, String) {
    let name = subject.origin.as_deref().or(subject.service.as_deref()).unwrap_or_default();
    let base = base.map(|base| format!(", against {} to {}", base.from, base.to)).unwrap_or_default();
    let Selection { from, to, notes, .. } = selection;
    let subtitle = format!("{}, {from} to {to}{base}. {}", selection.description(), notes.join(" "));
    (format!("{name}: {}", subject.measure.value_type.name), subtitle)
}

/// What follows `prefix` and its slash.
fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(prefix)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

fn download(content_type: &'static str, disposition: &'static str, body: Vec<u8>) -> ServerResponse {
    let mut response = response(StatusCode::OK, content_type, body);
    response.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static(disposition));
    response
}

fn json(value: &serde_json::Value) -> ServerResponse {
    reply::json(StatusCode::OK, value.to_string())
}
