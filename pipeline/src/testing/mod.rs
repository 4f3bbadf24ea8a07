//! Rigs for testing one component as the host would use it.
//!
//! Settings are the component's own. An exporter's `timeout`, `retry_on_failure` and `sending_queue` are
//! the host's, and unknown here.

#![expect(clippy::panic, reason = "a rig fails its test by panicking")]

mod contract;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use profpipe_config::{Environment, Node, Problem, Source};
use profpipe_profile::{Batch, RecordingFormat};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{Notify, watch};

pub use self::contract::{Contract, Rule};
use crate::kept::KeptState;
use crate::storage::Owner;
use crate::{
    Blueprint, Context, Declaration, Delivery, Encoded, Exporter, Factory, Host, Metrics, Pass, Processor, Receiver,
    Registry, Request, SendError, lock,
};

/// Checks a component's settings as `profpipe validate` does, and returns the error's text.
pub fn check<T: Factory>(yaml: &str) -> Result<(), String> {
    configure::<T>(yaml).map(drop)
}

pub(crate) fn load(yaml: &str) -> Result<Node, String> {
    let yaml = if yaml.trim().is_empty() { "{}" } else { yaml };
    profpipe_config::load(&[Source::new("test.yaml", yaml)], &[], &Environment::system()).map_err(|e| e.to_string())
}

fn configure<T: Factory>(yaml: &str) -> Result<(Node, T::Config, Declaration), String> {
    let node = load(yaml)?;
    let config = node.deserialize().map_err(|error| error.to_string())?;
    let declaration = T::check(&config).map_err(|problem| node.locate(problem).to_string())?;
    Ok((node, config, declaration))
}

/// The sum of the series called `name`, in full, that have all of `labels`.
pub(crate) fn metric(metrics: &Metrics, name: &str, labels: &[(&str, &str)]) -> f64 {
    let text = metrics.render();
    let series = text.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    series
        .filter(|(own, _)| own.is_empty() || own.starts_with('{'))
        .filter(|(own, _)| labels.iter().all(|(label, value)| own.contains(&format!("{label}=\"{value}\""))))
        .filter_map(|(_, value)| value.parse::<f64>().ok())
        .fold(0.0, |sum, value| sum + value)
}

/// A processor or an exporter on its own. It needs no runtime.
pub struct Rig<T> {
    /// The component.
    pub component: T,
    /// What [`Pass::upstream_settings`] returns.
    #[doc(hidden)]
    pub upstream_settings: u64,
    metrics: Metrics,
    state: KeptState,
    dropped: Vec<&'static str>,
}

impl<T: Factory> Rig<T> {
    /// Builds the component from its settings, or returns the error's text.
    pub fn new(yaml: &str) -> Result<Self, String> {
        let (node, config, declaration) = configure::<T>(yaml)?;
        let metrics = Metrics::default();
        let context = Context::new("component", T::NAME, None, &metrics, &Arc::default());
        let component = T::build(&config, &context).map_err(|problem| node.locate(problem).to_string())?;
        let state = KeptState::new(Owner::new("profiles", T::NAME), &context, &Arc::default());
        state.set_budget(declaration.kept_bytes);
        Ok(Self { component, upstream_settings: 0, metrics, state, dropped: Vec::new() })
    }

    /// The sum of the series called `name`, in full, that have all of `labels`.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        metric(&self.metrics, name, labels)
    }
}

impl<T: Processor> Rig<T> {
    /// Processes a batch, and commits what was staged.
    pub fn process(&mut self, mut batch: Batch) -> Batch {
        let mut pass = Pass::new(&self.state, &[], self.upstream_settings);
        self.component.process(&mut batch, &mut pass);
        self.dropped = pass.removed.iter().map(|(reason, _)| *reason).collect();
        for change in pass.changes {
            let now = SystemTime::now();
            let (key, kept) = change.settle(batch.origin.cadence(), now);
            self.state.insert(key, kept, now);
        }
        batch
    }

    /// The reasons for which profiles were removed from the last batch.
    pub fn dropped(&self) -> &[&'static str] {
        &self.dropped
    }
}

impl<T: Exporter> Rig<T> {
    /// Encodes a batch into requests, each with the positions of the profiles that it carries.
    pub fn encode(&self, batch: &Batch) -> Vec<(Vec<usize>, Request)> {
        let mut encoded = Encoded::default();
        self.component.encode(batch, &mut encoded);
        let widen = |positions: Vec<u32>| positions.into_iter().map(|position| position as usize).collect();
        encoded.requests.into_iter().map(|(positions, request)| (widen(positions), request)).collect()
    }
}

/// A real host around one receiver, which keeps the batches that it yields.
pub struct ReceiverRig {
    host: Host,
    registry: Registry,
    receiver: &'static str,
    settings: String,
    metrics: Metrics,
    captured: Arc<Captured>,
}

impl ReceiverRig {
    /// Starts the receiver. Panics if its settings are wrong.
    pub async fn start<R: Factory + Receiver>(yaml: &str) -> Self {
        let mut registry = Registry::default();
        registry.receiver::<R>().exporter::<Capture>();
        let metrics = Metrics::default();
        let host = Host::new(&metrics);
        let captured = host.shared.get();
        let mut rig = Self { host, registry, receiver: R::NAME, settings: String::new(), metrics, captured };
        rig.reconfigure(yaml).await;
        rig
    }

    /// Reloads with new settings for the receiver. Panics if they are wrong.
    pub async fn reconfigure(&mut self, yaml: &str) {
        self.settings = yaml.lines().map(|line| format!("    {line}\n")).collect();
        self.reload().await;
    }

    /// Stalls the backend behind a queue of one request with `block_on_overflow`, so that the next batch
    /// fills it; or lets the backend go on.
    pub async fn set_stalled(&mut self, is_stalled: bool) {
        self.captured.is_stalled.send_replace(is_stalled);
        self.reload().await;
    }

    async fn reload(&mut self) {
        let Self { receiver: name, settings, .. } = &*self;
        let capture = match *self.captured.is_stalled.borrow() {
            true => "{sending_queue: {queue_size: 1, block_on_overflow: true}}",
            false => "{}",
        };
        let service = format!("{{pipelines: {{profiles: {{receivers: [{name}], exporters: [capture]}}}}}}");
        let whole = format!("receivers:\n  {name}:\n{settings}exporters: {{capture: {capture}}}\nservice: {service}");
        let blueprint = load(&whole).and_then(|root| Blueprint::new(&root, &self.registry).map_err(|e| e.to_string()));
        match blueprint.and_then(|blueprint| self.host.prepare(blueprint).map_err(|error| error.to_string())) {
            Ok(prepared) => self.host.commit(prepared),
            Err(error) => panic!("{error}"),
        }
        tokio::task::yield_now().await;
    }

    /// The next batch. Panics if none comes for a minute.
    pub async fn next_batch(&mut self) -> Batch {
        loop {
            if let Some(batch) = lock(&self.captured.batches).pop_front() {
                return batch;
            }
            if tokio::time::timeout(Duration::from_secs(60), self.captured.arrival.notified()).await.is_err() {
                panic!("no batch came; the metrics are:\n{}", self.metrics.render());
            }
        }
    }

    /// The batches that have come and were not taken yet.
    pub fn take_batches(&mut self) -> Vec<Batch> {
        lock(&self.captured.batches).drain(..).collect()
    }

    /// The sum of the series called `name`, in full, that have all of `labels`.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        metric(&self.metrics, name, labels)
    }

    /// Waits until the receiver has ended by itself.
    pub async fn finished(&mut self) {
        self.host.run_until_finished().await;
    }

    /// Shuts the host down, as SIGTERM does.
    pub async fn stop(self) {
        self.host.shut_down().await;
    }
}

#[derive(Default)]
struct Captured {
    batches: Mutex<VecDeque<Batch>>,
    arrival: Notify,
    is_stalled: watch::Sender<bool>,
}

struct Capture(Arc<Captured>);

#[derive(Deserialize, JsonSchema)]
struct NoSettings {}

impl Factory for Capture {
    const NAME: &str = "capture";
    const SUMMARY: &str = "Keeps batches for a test";
    type Config = NoSettings;

    fn build(_: &NoSettings, context: &Context) -> Result<Self, Problem> {
        Ok(Self(context.shared()))
    }
}

#[async_trait]
impl Exporter for Capture {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        out.push(0..batch.profile_count(), Request::default());
        lock(&self.0.batches).push_back(batch.clone());
        self.0.arrival.notify_one();
    }

    fn takes(&self, _: RecordingFormat) -> bool {
        true
    }

    async fn send(&self, _: &Request, _: Duration) -> Result<Delivery, SendError> {
        let _ = self.0.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await;
        Ok(Delivery::Complete)
    }
}
