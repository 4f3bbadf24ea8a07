//! Where a receiver hands over its batches.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use profpipe_profile::Batch;
use tokio::sync::Notify;

use super::origins::Origins;
use super::route::Route;
use super::services::Services;
use crate::memory::Memory;
use crate::{Context, Counter, Refusal, lock};

/// What all sinks share.
#[derive(Default)]
pub(crate) struct Intake {
    /// By receiver id.
    routes: Mutex<HashMap<String, Arc<Route>>>,
    rerouted: Notify,
    pub(crate) services: Arc<Services>,
    origins: Arc<Origins>,
}

impl Intake {
    pub(super) fn new(memory: Arc<Memory>) -> Self {
        Self { services: Arc::new(Services { memory, ..Services::default() }), ..Self::default() }
    }

    pub(super) fn reroute(&self, routes: HashMap<String, Arc<Route>>) {
        self.services.taps.set_points(routes.values().flat_map(|route| route.points()).collect());
        // The old routes are dropped after the lock is released, since that wakes their queues.
        let _old = std::mem::replace(&mut *lock(&self.routes), routes);
        self.rerouted.notify_waiters();
    }
}

/// A receiver's way into its pipelines, whichever they are at the moment.
///
/// Batches of one origin are processed in the order in which their sends began.
#[derive(Clone)]
pub struct Sink(Arc<Inner>);

struct Inner {
    receiver: String,
    intake: Arc<Intake>,
    profiles: Counter,
}

impl Sink {
    pub(crate) fn new(context: &Context, intake: &Arc<Intake>) -> Self {
        let profiles = context.counter("receiver_profiles", "Profiles that a receiver accepted or refused");
        let sink = Self(Arc::new(Inner { receiver: context.id().to_owned(), intake: Arc::clone(intake), profiles }));
        sink.count("accepted", "", 0);
        sink
    }

    /// Sends a batch through the pipelines, and returns once its requests are queued. The profiles are
    /// counted either way. If the future is dropped, the batch is taken whole or not at all.
    pub async fn send(&self, batch: Batch) -> Result<(), Refusal> {
        self.submit(vec![batch], false).await
    }

    /// Like [`Sink::send`] for the batches of one request: all are taken, or none.
    pub async fn send_all(&self, batches: Vec<Batch>) -> Result<(), Refusal> {
        self.submit(batches, false).await
    }

    /// Like [`Sink::send`], but waits until every queue has room, so that nothing is pushed out.
    pub async fn send_waiting(&self, batch: Batch) -> Result<(), Refusal> {
        self.submit(vec![batch], true).await
    }

    /// Whether [`Sink::send`] would now be refused for lack of room, so that collecting is pointless.
    #[doc(hidden)]
    pub fn is_full(&self) -> bool {
        self.route().is_some_and(|route| route.full_queue(false).inspect(|queue| queue.turned_away()).is_some())
    }

    /// The budget, in which a receiver reserves memory before it reads or decodes a profile.
    pub fn memory(&self) -> &Arc<Memory> {
        &self.0.intake.services.memory
    }

    /// Counts profiles that could not be had or read. This fails a finite run.
    pub fn refuse(&self, reason: &'static str, profiles: u64) {
        self.count("refused", reason, profiles);
        self.0.intake.services.losses.add(profiles);
    }

    /// Runs decoding or a file read off the I/O threads. Only so many run at once.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
        self.0.intake.services.compute.run(work).await
    }

    async fn submit(&self, batches: Vec<Batch>, waits: bool) -> Result<(), Refusal> {
        let profiles = batches.iter().map(Batch::profile_count).sum::<usize>() as u64;
        self.admit(batches, waits).await.inspect_err(|refusal| self.refuse(refusal.reason(), profiles))
    }

    async fn admit(&self, batches: Vec<Batch>, waits: bool) -> Result<(), Refusal> {
        // In one order, so that two requests with the same origins cannot wait for each other.
        let origins: BTreeSet<_> = batches.iter().map(|batch| batch.origin.id()).collect();
        let mut places = Vec::with_capacity(origins.len());
        for origin in origins {
            places.push(self.0.intake.origins.enter(origin).await);
        }
        loop {
            // Room is checked within a turn, so a queue overshoots by at most one request per turn.
            let turn = self.0.intake.services.compute.turn().await?;
            let rerouted = self.0.intake.rerouted.notified();
            let route = self.route().ok_or(Refusal::Stopping)?;
            if let Some(format) = batches.iter().find_map(|batch| route.unsupported(batch)) {
                return Err(Refusal::Unsupported(format));
            }
            let Some(queue) = route.full_queue(waits).cloned() else {
                let sink = self.clone();
                let work = move || {
                    for batch in batches {
                        let profiles = batch.profile_count() as u64;
                        route.carry(batch, waits, &sink.0.intake.services);
                        sink.count("accepted", "", profiles);
                    }
                    drop(places);
                };
                return turn.run(work).await;
            };
            if !waits {
                queue.turned_away();
                return Err(Refusal::QueueFull);
            }
            drop((turn, route));
            tokio::select! {
                () = queue.has_room() => {}
                // The full queue may no longer be on the way.
                () = rerouted => {}
            }
        }
    }

    fn route(&self) -> Option<Arc<Route>> {
        lock(&self.0.intake.routes).get(&self.0.receiver).cloned()
    }

    fn count(&self, outcome: &str, reason: &str, profiles: u64) {
        self.0.profiles.add(&[("outcome", outcome), ("reason", reason)], profiles);
    }
}
