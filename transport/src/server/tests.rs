use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tracing::{Event, Level, Metadata, Subscriber, span};

use super::*;

const H2_PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// A server on in-memory pipes, whose handler takes as many seconds as the path says.
struct Fixture {
    backlog: mpsc::UnboundedSender<io::Result<DuplexStream>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Fixture {
    fn start() -> Self {
        let (backlog, waiting) = mpsc::unbounded_channel();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let waiting = Mutex::new(waiting);
            let accept = || async {
                let stream: io::Result<_> = waiting.lock().await.recv().await.unwrap();
                Ok((Box::new(stream?) as BoxedIo, None))
            };
            let handler = |request: ServerRequest, _| async move {
                sleep(Duration::from_secs(request.uri().path()[1..].parse().unwrap())).await;
                ServerResponse::new("done".into())
            };
            let handler = Plain { handler, address: String::new(), warned_at: Default::default() };
            let server = Arc::new(HttpServer::default());
            server.run_on(accept, ServerOptions::default(), Arc::new(handler), stopped.cancelled()).await;
            server.leave().await;
        });
        Self { backlog, stop, task }
    }

    async fn connect(&self, text: &str) -> DuplexStream {
        let (mut client, server) = duplex(1024);
        self.backlog.send(Ok(server)).unwrap();
        client.write_all(text.as_bytes()).await.unwrap();
        client
    }
}

/// After how many seconds the server closed, and whether it had answered.
async fn outcome(mut client: DuplexStream) -> (u64, bool) {
    let (start, mut reply) = (Instant::now(), Vec::new());
    client.read_to_end(&mut reply).await.unwrap();
    (start.elapsed().as_secs(), reply.ends_with(b"done"))
}

#[tokio::test(start_paused = true)]
async fn only_a_connection_without_requests_is_closed() {
    let server = Fixture::start();
    for (text, expected) in [
        ("", (10, false)),
        ("GET /0 HTTP/1.1\r\nslow: ", (10, false)),
        (H2_PREFACE, (10, false)),
        ("GET /0 HTTP/1.1\r\n\r\n", (75, true)),
        ("GET /300 HTTP/1.1\r\n\r\n", (375, true)),
    ] {
        assert_eq!(outcome(server.connect(text).await).await, expected, "{text:?}");
    }
}

/// Counts warnings.
#[derive(Default)]
struct Warnings(AtomicUsize);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, _: &Event<'_>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test(start_paused = true)]
async fn a_client_past_the_cap_waits_for_a_free_place_with_a_warning_each_minute() {
    let warnings = Arc::new(Warnings::default());
    let _logging = tracing::subscriber::set_default(Arc::clone(&warnings));
    let server = Fixture::start();
    // The rounds start at 0, 15 and 65 s.
    for (pause, expected) in [(0, 1), (5, 1), (40, 2)] {
        sleep(Duration::from_secs(pause)).await;
        let mut silent = Vec::new();
        for _ in 0..ServerOptions::default().max_connections {
            silent.push(server.connect("").await);
        }
        let late = server.connect("GET /0 HTTP/1.0\r\n\r\n").await;
        assert_eq!(outcome(late).await, (10, true));
        assert_eq!(warnings.0.load(Ordering::Relaxed), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn accept_errors_and_panicking_handlers_are_survived() {
    let server = Fixture::start();
    for _ in 0..10 {
        server.backlog.send(Err(io::Error::other("too many open files"))).unwrap();
    }
    let panicking = server.connect("GET /nan HTTP/1.0\r\n\r\n").await;
    assert_eq!(outcome(panicking).await, (1, false));
    assert_eq!(outcome(server.connect("GET /0 HTTP/1.0\r\n\r\n").await).await, (0, true));
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_requests_finish_but_is_bounded() {
    let server = Fixture::start();
    let quick = server.connect("GET /3 HTTP/1.1\r\n\r\n").await;
    let stuck = server.connect("GET /999 HTTP/1.1\r\n\r\n").await;
    let mut just_accepted = server.connect("").await;
    sleep(Duration::from_secs(1)).await;
    server.stop.cancel();
    sleep(Duration::from_millis(1)).await;
    just_accepted.write_all(b"GET /0 HTTP/1.1\r\n\r\n").await.unwrap();

    let outcomes = tokio::join!(outcome(just_accepted), outcome(quick), outcome(stuck));
    assert_eq!(outcomes, ((0, true), (1, true), (4, false)));
    server.task.await.unwrap();
}
