//! The stream behind `profpipe tap`: one JSON event per line.
//!
//! A pipeline only ever puts events into a tap's bounded queue, or counts them as missed. Encoding and
//! writing happen in the tap's own task, at the pace of its client.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use profpipe_pipeline::lock;
use profpipe_pipeline::memory::{Account, Memory, Part};
use profpipe_pipeline::tap::{Observer, Passage, Point, Taps};
use profpipe_profile::{Profile, pprof};
use profpipe_transport::{Bytes, ServerResponse, StatusCode, Streamed};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::query::pairs;
use super::reply::{json_error, response};
use crate::tap::{Event, Filter};

const MAX_TAPS: usize = 4;
const MAX_QUEUED_BYTES: u64 = 4 << 20;
/// How often a quiet stream sends an empty line, and looks whether its component is still there.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A client that has read nothing for this long loses its place.
const MAX_STALL: Duration = Duration::from_secs(600);

pub(super) struct TapStreams {
    taps: Arc<Taps>,
    memory: Arc<Memory>,
    places: Arc<Semaphore>,
    end: Mutex<CancellationToken>,
}

impl TapStreams {
    pub(super) fn new(taps: Arc<Taps>, memory: Arc<Memory>) -> Self {
        Self { taps, memory, places: Arc::new(Semaphore::new(MAX_TAPS)), end: Mutex::default() }
    }

    /// For when what let the clients in holds no longer.
    pub(super) fn end_all(&self) {
        std::mem::take(&mut *lock(&self.end)).cancel();
    }

    pub(super) fn answer(&self, query: &str) -> ServerResponse {
        let (mut name, mut filter) = (String::new(), Filter::default());
        for (key, value) in pairs(query) {
            match (key.as_str(), value.as_str()) {
                ("component" | "service" | "kind" | "pprof", "") => {}
                ("component", _) => name = value,
                ("service", _) => filter.service = Some(value),
                ("kind", _) => filter.kind = Some(value),
                ("pprof", "true" | "false") => filter.wants_content = value == "true",
                _ => {
                    return json_error(
                        StatusCode::BAD_REQUEST,
                        "the parameters are component, service, kind and pprof=true",
                    );
                }
            }
        }
        let point = match find(&self.taps.points(), &name) {
            Ok(point) => point,
            Err(message) => return json_error(StatusCode::NOT_FOUND, &message),
        };
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            return json_error(
                StatusCode::TOO_MANY_REQUESTS,
                &format!("{MAX_TAPS} taps are open, which is the most; end one"),
            );
        };

        let ((queue, queued), (lines, body)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let account = self.memory.account(Part::Recent);
        let tap = Arc::new(Tap { point, filter, queue, bytes: Mutex::new(0), account, missed: 0.into() });
        let watch = self.taps.watch(tap.point.stage(), tap.clone());
        let (taps, end) = (Arc::clone(&self.taps), lock(&self.end).clone());
        tokio::spawn(async move {
            let _held = (watch, place);
            tokio::select! {
                _ = tap.stream(queued, &lines, &taps) => {}
                () = lines.closed() => {}
                () = end.cancelled() => {}
            }
        });
        let mut response = response(StatusCode::OK, "application/x-ndjson", "");
        response.extensions_mut().insert(Streamed::new(body));
        response
    }
}

fn find(points: &[Point], name: &str) -> Result<Point, String> {
    let list = |points: &[Point]| points.iter().map(Point::to_string).collect::<Vec<_>>().join(", ");
    let named: Vec<_> = points.iter().filter(|point| point.answers_to(name)).cloned().collect();
    match named.as_slice() {
        [point] => Ok(point.clone()),
        [] if points.is_empty() => Err("no component is running; see /api/v1/status for why".to_owned()),
        [] => Err(format!("no running component is called `{name}`; there are {}", list(points))),
        several => Err(format!("`{name}` is ambiguous; name one of {}", list(several))),
    }
}

/// The events of one batch, each with its profile if the client wants that, and their size.
type Queued = (Vec<(Event, Option<Profile>)>, u64);

struct Tap {
    point: Point,
    filter: Filter,
    /// Bounded by `bytes`.
    queue: mpsc::UnboundedSender<Queued>,
    bytes: Mutex<u64>,
    account: Account,
    missed: AtomicU64,
}

impl Observer for Tap {
    fn observe(&self, passage: &Passage<'_>) {
        let events = if self.point.sees(passage) { self.filter.events(passage) } else { return };
        let size = |(event, profile): &(Event, Option<Profile>)| {
            (event.heap_bytes() + profile.as_ref().map_or(0, Profile::heap_bytes)) as u64
        };
        let size: u64 = events.iter().map(size).sum();
        let mut bytes = lock(&self.bytes);
        // A client that keeps up gets a batch of any size that the memory budget allows.
        if (*bytes > 0 && *bytes + size > MAX_QUEUED_BYTES) || *bytes + size > self.account.allowance() {
            self.missed.fetch_add(events.len() as u64, Ordering::Relaxed);
        } else if !events.is_empty() {
            *bytes += size;
            self.account.set(*bytes);
            let _ = self.queue.send((events, size));
        }
    }
}

impl Tap {
    /// Returns when the client has gone or stalled.
    async fn stream(
        &self,
        mut queued: mpsc::UnboundedReceiver<Queued>,
        lines: &mpsc::Sender<Bytes>,
        taps: &Taps,
    ) -> Option<()> {
        let send = async |line: Bytes| lines.send_timeout(line, MAX_STALL).await.ok();
        let component = || self.point.to_string();
        send(line(&Event::Attached { component: component() })).await?;
        let mut is_attached = true;
        loop {
            let next = tokio::time::timeout(HEARTBEAT, queued.recv()).await;
            if (next.is_err() || !is_attached) && is_attached != taps.points().contains(&self.point) {
                is_attached = !is_attached;
                let component = component();
                send(line(&if is_attached { Event::Attached { component } } else { Event::Absent { component } }))
                    .await?;
            }
            if let profiles @ 1.. = self.missed.swap(0, Ordering::Relaxed) {
                send(line(&Event::Missed { profiles })).await?;
            }
            let Ok(next) = next else {
                send(Bytes::from_static(b"\n")).await?;
                continue;
            };
            let (events, size) = next?;
            for (event, profile) in events {
                send(match profile {
                    Some(profile) => tokio::task::spawn_blocking(move || with_content(event, &profile)).await.ok()?,
                    None => line(&event),
                })
                .await?;
            }
            let mut bytes = lock(&self.bytes);
            *bytes -= size;
            self.account.set(*bytes);
        }
    }
}

fn with_content(mut event: Event, profile: &Profile) -> Bytes {
    if let Event::Profile { pprof: content, .. } = &mut event {
        *content = Some(BASE64_STANDARD.encode(pprof::write(profile)));
    }
    line(&event)
}

fn line(event: &Event) -> Bytes {
    (event.to_json() + "\n").into()
}
