//! The JSON routes that tell how things stand, and the switch that pauses a target.
//!
//! Answers are made off the I/O threads and one at a time, so no client can take more than a core.

mod parameters;
mod processes;
mod reasons;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use profpipe_pipeline::status::{Status, Time};
use profpipe_receivers::{ScrapeTargets, TargetQuery};
use profpipe_transport::{Method, ServerResponse, StatusCode};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Semaphore;

use self::parameters::Parameters;
use super::process_metrics;
use super::reply::{self, wrong_method};

const DEFAULT_PAUSE_SECONDS: u64 = 600;
const MAX_PAUSE_SECONDS: u64 = 86_400;

pub(super) struct Api {
    status: Status,
    started: SystemTime,
    turn: Arc<Semaphore>,
}

/// A status, and a sentence for the client.
struct Failure(StatusCode, String);

impl Failure {
    fn bad_request(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }
}

/// An answer, with the time from which its ages and rates can be worked out.
#[derive(Serialize)]
struct Dated<T> {
    now: Time,
    #[serde(flatten)]
    answer: T,
}

#[derive(Serialize)]
struct Overview<Config, Flow, Targets, Discovery> {
    version: &'static str,
    started_at: Time,
    uptime_seconds: f64,
    ready: bool,
    config: Config,
    memory: serde_json::Value,
    #[serde(flatten)]
    flow: Flow,
    targets: Targets,
    discovery: Discovery,
}

#[derive(Serialize)]
struct Configuration<Standing, Reloads> {
    #[serde(flatten)]
    standing: Standing,
    yaml: Option<String>,
    reloads: Reloads,
}

impl Api {
    pub(super) fn new(status: &Status, started: SystemTime) -> Self {
        Self { status: status.clone(), started, turn: Arc::new(Semaphore::new(1)) }
    }

    /// Answers if `path` is one of these routes.
    pub(super) async fn answer(
        &self,
        method: &Method,
        path: &str,
        query: &str,
        is_ready: bool,
    ) -> Option<ServerResponse> {
        let (route, started, parameters) = (path.strip_prefix("/api/v1/")?, self.started, Parameters::parse(query));
        let is_reading = method == Method::GET || method == Method::HEAD;
        let outcome = match route {
            "targets/pause" | "targets/resume" if method != Method::POST => return Some(wrong_method(path, "POST")),
            "targets/pause" => self.switch(parameters, true).await,
            "targets/resume" => self.switch(parameters, false).await,
            "status" | "targets" | "processes" | "config" if !is_reading => {
                return Some(wrong_method(path, "GET, HEAD"));
            }
            "status" => self.compute(move |status| overview(status, &parameters, started, is_ready)).await,
            "targets" => self.compute(move |status| targets(status, &parameters)).await,
            "processes" => self.compute(move |status| dated(processes::list(status, &parameters)?)).await,
            "config" => self.compute(move |status| configuration(status, &parameters)).await,
            _ => return None,
        };
        Some(outcome.unwrap_or_else(|Failure(status, message)| reply::json_error(status, &message)))
    }

    async fn switch(&self, parameters: Parameters, is_pause: bool) -> Result<ServerResponse, Failure> {
        parameters.allow(if is_pause { &["id", "seconds"] } else { &["id"] })?;
        let seconds = parameters.number("seconds", DEFAULT_PAUSE_SECONDS, 1..=MAX_PAUSE_SECONDS)?;
        let id = parameters.text("id").to_owned();
        if id.is_empty() {
            return Err(Failure::bad_request("give the `id` of a target, as /api/v1/targets lists it".to_owned()));
        }
        let target = self.compute(move |status| Ok(ScrapeTargets::of(status).find(&id))).await?;
        let unknown = "no target that is being scraped has this `id`; /api/v1/targets lists them";
        let (id, target) = (parameters.text("id"), target.ok_or(Failure(StatusCode::NOT_FOUND, unknown.to_owned()))?);
        let until = if is_pause {
            tracing::info!(seconds, "pausing the target {}", id.escape_debug());
            Some(target.pause(Duration::from_secs(seconds)).await)
        } else {
            target.resume();
            None
        };
        dated(json!({"id": id, "paused_until": until}))
    }

    async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Status) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        // The turn goes with the work, which runs on if the client hangs up.
        let (turn, status) = (Arc::clone(&self.turn).acquire_owned().await, self.status.clone());
        let outcome = tokio::task::spawn_blocking(move || (work(&status), drop(turn)).0).await;
        outcome.map_err(|_| Failure(StatusCode::INTERNAL_SERVER_ERROR, "a panic ended the work".to_owned()))?
    }
}

fn overview(
    status: &Status,
    parameters: &Parameters,
    started: SystemTime,
    ready: bool,
) -> Result<ServerResponse, Failure> {
    parameters.allow(&[])?;
    let (targets, (limit, parts)) = (ScrapeTargets::of(status), status.memory());
    let (resident, parts) = (process_metrics::resident_bytes(), serde_json::Value::from_iter(parts));
    dated(Overview {
        version: env!("CARGO_PKG_VERSION"),
        started_at: Time(started),
        uptime_seconds: started.elapsed().unwrap_or_default().as_secs_f64(),
        ready,
        config: status.configuration(),
        memory: json!({"limit_bytes": limit, "resident_bytes": resident, "parts": parts}),
        targets: targets.counts(),
        discovery: targets.discovery(),
        // Last, so that the counts are of the moment that `now` says.
        flow: status.flow(reasons::of_profile),
    })
}

fn targets(status: &Status, parameters: &Parameters) -> Result<ServerResponse, Failure> {
    parameters.allow(&["q", "state", "receiver", "offset", "limit"])?;
    let ([words, states, receiver], (offset, limit)) =
        (["q", "state", "receiver"].map(|name| parameters.text(name)), parameters.page()?);
    let query = TargetQuery { words, states, receiver, offset, limit };
    dated(ScrapeTargets::of(status).list(&query).map_err(Failure::bad_request)?)
}

fn configuration(status: &Status, parameters: &Parameters) -> Result<ServerResponse, Failure> {
    parameters.allow(&[])?;
    dated(Configuration { standing: status.configuration(), yaml: status.yaml(), reloads: status.reloads() })
}

fn dated(answer: impl Serialize) -> Result<ServerResponse, Failure> {
    let text = serde_json::to_string(&Dated { now: Time(SystemTime::now()), answer });
    let text = text.map_err(|cause| Failure(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))?;
    Ok(reply::json(StatusCode::OK, text))
}
