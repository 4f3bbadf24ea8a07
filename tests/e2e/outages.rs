//! Backends that hang, throttle or refuse: none delays another, and nothing is lost without a count.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::backend::{Backend, Behaviour, Protocol, Refusal};
use crate::support::now_nanos;
use crate::support::pprof::Builder;
use crate::support::process::{Accounts, CONFIG, Profpipe, Signal};
use crate::support::scene::{EXPORTER, SERVICE, Scene, objects, with, with_in_exporters};
use crate::support::target::HEAP;

const TRIO: [Protocol; 3] = [Protocol::OtlpGrpc, Protocol::Pyroscope, Protocol::OtlpHttp];

/// Makes the first of [`TRIO`] hang and the second answer 429, and returns the third.
fn sicken(scene: &Scene) -> &Backend {
    scene.backends[0].set(Behaviour::Hang);
    scene.backends[1].set(Behaviour::Refuse(Refusal::status(429, "slow down")));
    &scene.backends[2]
}

#[test]
fn a_hung_and_a_throttling_backend_delay_no_other_and_get_their_backlog_later() {
    let scene = Scene::with(&TRIO, 3);
    let healthy = sicken(&scene);
    let profpipe = scene.run(&scene.config());
    for step in 1..=25 {
        scene.heap.allocate(step);
        scene.assert_arrives(&profpipe, healthy);
    }

    // Each scrape is one request. The slowest tenth is left to a machine that stalls now and then.
    let (requests, scrapes) = (healthy.requests(), scene.target.scrapes(HEAP));
    let mut delays: Vec<_> = requests.iter().zip(&scrapes).map(|(request, scrape)| request.at - scrape.at).collect();
    delays.sort();
    eprintln!("from scrape to the healthy backend: median {:?}, most {:?}", delays[delays.len() / 2], delays.last());
    assert!(delays[delays.len() * 9 / 10] < Duration::from_secs(1), "{delays:?}");
    assert_eq!(profpipe.metric("profpipe_pprof_skipped_rounds_total", &[("reason", "queue_full")]), 0.0);
    for sick in &scene.backends[..2] {
        let accounts = profpipe.accounts(sick.protocol().exporter());
        assert!(accounts.sent == 0 && accounts.queued >= 25, "{accounts:?}");
    }
    assert_eq!(profpipe.call("GET", "/readyz").0, 200);
    assert_eq!(profpipe.log_lines("slow down").len(), 1);

    scene.set_backends(&Behaviour::Healthy);
    scene.assert_exact(&profpipe);
    TRIO.iter().for_each(|protocol| assert_eq!(profpipe.accounts(protocol.exporter()).dropped, 0));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn memory_stays_within_the_queues_bounds_and_what_overflows_is_counted() {
    const MAX_BYTES: u32 = 1 << 20;
    let scene = Scene::with(&[Protocol::OtlpGrpc, Protocol::OtlpHttp], 3);
    scene.backends[0].set(Behaviour::Hang);
    scene.backends[1].set(Behaviour::Refuse(Refusal::status(429, "slow down")));
    // A long label is the cheapest way to make every request 300 kB.
    let config = with(scene.config(), "receivers.pprof.targets.0.labels.ballast", "x".repeat(300_000));
    let config = with_in_exporters(config, "sending_queue", json!({"max_bytes": MAX_BYTES, "num_consumers": 1}));
    let profpipe = scene.run(&with_in_exporters(config, "compression", "none"));
    let memory_after = |rounds| {
        for _ in 0..rounds {
            profpipe.wait_for_profiles(1);
            let metrics = profpipe.metrics();
            let queues = metrics.matching("profpipe_exporter_queued_bytes", &[]);
            assert!(queues.len() == 2 && queues.iter().all(|queue| queue.value <= MAX_BYTES.into()), "{queues:?}");
        }
        profpipe.anonymous_memory() as f64
    };
    // Unbounded queues would grow by 30 MB in between.
    let (when_full, later) = (memory_after(15), memory_after(50));
    eprintln!("anonymous memory with full queues: {when_full}, and 50 rounds later: {later}");
    assert!(later - when_full < f64::from(10 << 20), "from {when_full} to {later}");

    scene.set_backends(&Behaviour::Healthy);
    for exporter in ["otlp_grpc", "otlp_http"] {
        profpipe.wait_until("the backlog arrives", || profpipe.accounts(exporter).queued == 0);
        let accounts = profpipe.accounts(exporter);
        assert!(accounts.sent >= 3 && accounts.dropped >= 60, "{accounts:?}");
        assert!(profpipe.dropped(exporter, "queue_full") >= accounts.dropped);
    }
}

#[test]
fn a_delay_that_the_backend_asks_for_pauses_its_whole_exporter() {
    let (scene, delay) = (Scene::with(&Protocol::ALL, 3), Duration::from_secs(1));
    scene.set_backends(&Behaviour::Refuse(Refusal::status(429, "slow down").retry_after(delay)));
    let profpipe = scene.run(&with_in_exporters(scene.config(), "sending_queue.num_consumers", 1));
    scene.grow(&profpipe, 50);
    profpipe.wait_until("each has asked twice", || scene.backends.iter().all(|backend| backend.refusals() >= 2));
    scene.set_backends(&Behaviour::Healthy);
    scene.assert_exact(&profpipe);
    for backend in &scene.backends {
        for pair in backend.requests().windows(2).filter(|pair| !pair[0].accepted) {
            assert!(pair[1].at - pair[0].at >= delay, "{:?} did not wait", backend.protocol());
        }
    }
}

#[test]
fn a_backlog_outlives_a_wrong_token_and_its_own_age_limit() {
    let scene = Scene::with(&Protocol::ALL, 3);
    scene.set_backends(&Behaviour::RequireBearer("right".to_owned()));
    let config = with_in_exporters(scene.config(), "retry_on_failure.max_elapsed_time", "100ms");
    let profpipe = scene.run(&with_in_exporters(config, "auth.bearer_token", "mistyped"));
    scene.grow(&profpipe, 50);
    profpipe.wait_for_profiles(3);
    profpipe.wait_until("each was refused often", || scene.backends.iter().all(|backend| backend.refusals() >= 15));
    assert_eq!(profpipe.log_lines("the token is not valid").len(), 4);

    profpipe.reload(with_in_exporters(scene.config(), "auth.bearer_token", "right"));
    scene.assert_exact(&profpipe);
    Protocol::ALL.iter().for_each(|protocol| assert_eq!(profpipe.accounts(protocol.exporter()).dropped, 0));
    assert!(!profpipe.stderr().contains("mistyped"));
}

const LARGE_TOTAL: i64 = 400 * 401 / 2;

/// Writes a CPU profile of 400 different samples, and returns a receiver that reads it once.
fn large_file(scene: &Scene) -> Value {
    let profile = (1..=400).fold(Builder::cpu(), |builder, ticks| {
        builder.sample(&[&format!("main.work{ticks}"), "main.main"], &[ticks, ticks * 10_000_000])
    });
    let profile = profile.window(now_nanos(), 1_000_000_000).build();
    fs::write(scene.home.path("cpu.pb.gz"), profile.to_gzip()).unwrap();
    json!({"include": ["cpu.pb.gz"], "labels": {"service.name": SERVICE}})
}

/// A configuration whose only source is [`large_file`], so that it ends by itself.
fn finite_config(scene: &Scene) -> Value {
    let config = with(scene.config(), "receivers", json!({"file": large_file(scene)}));
    with(config, "service.pipelines.profiles.receivers", ["file"])
}

fn wait_until_settled(profpipe: &Profpipe, exporter: &str) -> Accounts {
    profpipe.wait_until("the profile is settled", || {
        let accounts = profpipe.accounts(exporter);
        accounts.sent + accounts.dropped > 0
    });
    profpipe.accounts(exporter)
}

#[test]
fn a_request_that_is_too_large_is_split_with_every_sample_kept() {
    let (whole, split) = (Scene::with(&Protocol::ALL, 3), Scene::with(&Protocol::ALL, 3));
    assert_eq!(whole.home.run(finite_config(&whole)).wait_for_exit().code(), Some(0));
    for (whole, split) in whole.backends.iter().zip(&split.backends) {
        split.set(Behaviour::RefuseAbove(whole.requests()[0].body.len() * 2 / 5));
    }
    let profpipe = split.home.run(with(finite_config(&split), "receivers.file.watch", true));
    for (whole, split) in whole.backends.iter().zip(&split.backends) {
        let exporter = split.protocol().exporter();
        assert_eq!(wait_until_settled(&profpipe, exporter), Accounts { sent: 1, dropped: 0, queued: 0 }, "{exporter}");
        assert!(split.refusals() >= 3, "{exporter} split only once");
        assert_eq!(split.column(SERVICE, "samples").total(), LARGE_TOTAL, "{exporter}");
        assert_eq!(split.column(SERVICE, "cpu").by_key(), whole.column(SERVICE, "cpu").by_key(), "{exporter}");
    }
}

#[test]
fn a_request_that_is_throttled_while_smaller_ones_pass_is_split() {
    let scene = Scene::with(&[Protocol::OtlpHttp, Protocol::Pyroscope, Protocol::Datadog], 3);
    scene.set_backends(&Behaviour::ThrottleAbove(4000));
    let config = with(scene.config(), "receivers.file", large_file(&scene));
    let profpipe = scene.home.run(with(config, "service.pipelines.profiles.receivers", ["pprof", "file"]));
    for backend in &scene.backends {
        let ticks = || backend.column(SERVICE, "samples").total();
        profpipe.wait_until("the large profile arrives", || ticks() >= LARGE_TOTAL);
        assert_eq!(ticks(), LARGE_TOTAL);
        assert!(backend.refusals() >= 2, "{:?} was not throttled", backend.protocol());
        assert_eq!(profpipe.accounts(backend.protocol().exporter()).dropped, 0);
    }
}

#[test]
fn a_partial_success_is_counted_and_not_retried() {
    let scene = Scene::with(&[Protocol::OtlpGrpc, Protocol::OtlpHttp], 3);
    scene.set_backends(&Behaviour::PartialSuccess { rejected: 1, message: "over the quota".to_owned() });
    let profpipe = scene.home.run(with(finite_config(&scene), "receivers.file.watch", true));
    for exporter in ["otlp_grpc", "otlp_http"] {
        assert_eq!(wait_until_settled(&profpipe, exporter), Accounts { sent: 0, dropped: 1, queued: 0 });
        assert_eq!(profpipe.dropped(exporter, "partial"), 1);
    }
    profpipe.terminate();
    assert_eq!(profpipe.log_lines("over the quota").len(), 2);
    scene.backends.iter().for_each(|backend| assert_eq!(backend.requests().len(), 1));
}

#[test]
fn a_finite_run_waits_out_an_outage_and_exits_1_only_if_it_lost_something() {
    let scene = Scene::new();
    scene.backend().set(Behaviour::unavailable());
    let profpipe = scene.home.run(finite_config(&scene));
    profpipe.wait_until("it has tried again", || scene.backend().refusals() >= 3);
    scene.backend().set(Behaviour::Healthy);
    assert_eq!(profpipe.wait_for_exit().code(), Some(0));
    assert_eq!(scene.backend().column(SERVICE, "samples").total(), LARGE_TOTAL);

    for (status, message) in [(400, "that is no profile"), (401, "who are you?")] {
        scene.backend().set(Behaviour::Refuse(Refusal::status(status, message)));
        let profpipe = scene.home.start(&["--config", CONFIG]);
        assert_eq!(profpipe.wait_for_exit().code(), Some(1));
        assert!(profpipe.stderr().contains(message) && profpipe.stderr().contains("1 profile was refused or lost"));
    }
}

#[test]
fn sigterm_delivers_the_backlog_to_a_backend_that_comes_back_in_time() {
    let scene = Scene::new();
    scene.backend().set(Behaviour::unavailable());
    let profpipe = scene.run(&with(scene.config(), "service.shutdown_timeout", "10m"));
    scene.grow(&profpipe, 70);
    profpipe.signal(Signal::TERM);
    profpipe.wait_until("it is no longer ready", || profpipe.call("GET", "/readyz").0 == 503);
    assert!(profpipe.accounts(EXPORTER).queued >= 3);
    scene.backend().set(Behaviour::Healthy);
    assert_eq!((profpipe.wait_for_exit().code(), objects(scene.backend())), (Some(0), 70));
}
