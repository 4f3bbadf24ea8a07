//! Measures a sidecar: one Go service, five kinds of profile, `dedup`, `delta`, three exporters and the admin server.
//!
//! The service is `examples/go-service` under its steady workload. CPU time is taken over whole rounds, each from the
//! quiet middle of one interval to that of the next.

mod backends;

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use self::backends::Backends;
use crate::report::Report;
use crate::support::running::{self, Process, Profpipe};
use crate::support::{self, Spread, Usage};

struct Plan {
    interval: Duration,
    /// Beyond the first, which loads code and opens connections.
    rounds: usize,
    starts: usize,
}

pub(crate) fn run(report: &mut Report) {
    let plan = match support::is_quick() {
        true => Plan { interval: Duration::from_secs(1), rounds: 2, starts: 3 },
        false => Plan { interval: Duration::from_secs(15), rounds: 4, starts: 100 },
    };
    let runtime = running::runtime();
    let backends = runtime.block_on(Backends::start());
    let (_service, target) = start_service();
    let directory = tempfile::tempdir().expect("a temporary directory");
    let config = directory.path().join("pipeline.yaml");
    write_config(&config, target, backends.address, plan.interval);

    let readings = watch_rounds(&Profpipe::start(&config, &[]), &backends, &plan);
    // A mean, since work that falls in only some rounds is paid for too.
    let ((start, before), (end, after)) = (&readings[0], &readings[plan.rounds]);
    let percent = 100.0 * (after.cpu_seconds - before.cpu_seconds) / (*end - *start).as_secs_f64();
    let megabytes = |bytes: fn(&Usage) -> f64| Spread::of(readings.iter().map(|(_, usage)| bytes(usage) / 1e6));
    let (resident, anonymous) = (megabytes(|usage| usage.resident_bytes), megabytes(|usage| usage.anonymous_bytes));
    let peak = readings.iter().map(|(_, usage)| usage.peak_resident_bytes / 1e6).fold(0.0, f64::max);
    let ready = Spread::of((0..plan.starts).map(|_| millis_until_ready(&config)));

    report.figure("Resident between rounds", resident, " MB").at_most(20.0).aim(10.0);
    report.figure("Of that, heap and stacks; the rest is code", anonymous, " MB");
    report.figure("Resident at the peak", peak, " MB").at_most(20.0).aim(10.0);
    report.figure("Share of a core", percent, "%").at_most(0.2);
    report.figure("From its start until it is ready", ready, " ms").at_most(50.0);
}

/// A reading after each round.
fn watch_rounds(profpipe: &Profpipe, backends: &Backends, plan: &Plan) -> Vec<(Instant, Usage)> {
    let read_after = |round| {
        backends.wait_for(round, plan.interval + Duration::from_secs(30));
        std::thread::sleep(plan.interval / 5);
        (Instant::now(), profpipe.usage())
    };
    let readings = (1..=1 + plan.rounds).map(read_after).collect();
    backends.check_totals(1 + plan.rounds);
    profpipe.sent_without_loss();
    readings
}

fn millis_until_ready(config: &Path) -> f64 {
    let start = Instant::now();
    // The service may still be recording for the sidecar before this one.
    let profpipe = Profpipe::start(config, &["cpu profiling already in use"]);
    while !profpipe.call("GET", "/readyz").starts_with("HTTP/1.1 200") {
        assert!(start.elapsed() < Duration::from_secs(30), "profpipe does not get ready");
    }
    start.elapsed().as_secs_f64() * 1e3
}

fn start_service() -> (Process, SocketAddr) {
    let mut command = Command::new(support::build_go("examples/go-service"));
    let mut service = Process(command.args(["-listen", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().expect("Go"));
    let mut line = String::new();
    BufReader::new(service.0.stdout.take().expect("a pipe")).read_line(&mut line).expect("a first line");
    let address = line.trim().strip_prefix("listening on ").and_then(|address| address.parse().ok());
    (service, address.expect("the service's address"))
}

fn write_config(path: &Path, target: SocketAddr, backends: SocketAddr, interval: Duration) {
    let exporter = json!({"endpoint": format!("http://{backends}")});
    let target = json!({"endpoint": target, "labels": {"service.name": "go-service"}});
    let config = running::one_pipeline(
        json!({"pprof": {"interval": format!("{interval:?}"), "targets": [target]}}),
        &["dedup", "delta"],
        json!({"otlp_grpc": exporter, "pyroscope": exporter, "datadog": exporter}),
    );
    std::fs::write(path, config.to_string()).expect("a writable directory");
}
