//! What a reload keeps, and that a bad configuration changes nothing.

use std::fs;
use std::net::TcpListener;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::backend::{Backend, Behaviour, Protocol};
use crate::support::heap::HeapCounter;
use crate::support::net::{self, Port};
use crate::support::now_nanos;
use crate::support::pprof::Builder;
use crate::support::process::{CONFIG, Profpipe, Signal};
use crate::support::scene::{EXPORTER, SERVICE, Scene, objects, with, with_exporter, with_in_exporters};
use crate::support::target::{CPU, HEAP, Reply};
use crate::support::tls::Authority;

const SUCCESSFUL: &str = "profpipe_config_last_reload_successful";

/// A configuration that differs from all before it, and whether it is valid.
fn variation(base: &Value, step: u32, busy: &TcpListener, spare: &Backend) -> (String, bool) {
    let base = base.clone();
    let config = match step % 10 {
        0 => with(base, "receivers.pprof.interval", format!("{}ms", 100 + step / 10)),
        1 => with(base, "receivers.pprof.targets.0.labels.release", step.to_string()),
        2 => return (format!("receivers: [{step}"), false),
        3 => with(base, "processors.delta.max_gap", format!("{step}h")),
        4 => with_in_exporters(base, "headers.x-step", step.to_string()),
        5 => return (with(base, "service.admin.endpoint", busy.local_addr().unwrap().to_string()).to_string(), false),
        6 => with_exporter(base, "pyroscope/spare", spare.exporter()),
        7 => {
            with(with(base, "processors.dedup", json!({})), "service.pipelines.profiles.processors", ["dedup", "delta"])
        }
        8 => return (with_in_exporters(base, "tls.ca_file", format!("absent-{step}.pem")).to_string(), false),
        _ => with(base, "service.admin.token", format!("token-{step}")),
    };
    (config.to_string(), true)
}

/// Closes the backends at a moment when no reply is on its way, since losing one rightly repeats a request.
fn take_down(scene: &mut Scene, profpipe: &Profpipe) {
    for backend in &mut scene.backends {
        let refusals = backend.refusals();
        backend.set(Behaviour::unavailable());
        profpipe.wait_until("every success is known to profpipe", || {
            let sent = profpipe.accounts(backend.protocol().exporter()).sent as usize;
            backend.refusals() > refusals && backend.requests().iter().filter(|r| r.accepted).count() == sent
        });
        backend.stop();
    }
}

/// Tasks, descriptors and anonymous memory: the least of several looks, which leaves out passing work.
fn footprint(profpipe: &Profpipe) -> [f64; 3] {
    let mut least = [f64::MAX; 3];
    for _ in 0..5 {
        profpipe.wait_for_profiles(1);
        let metrics = profpipe.metrics();
        let [tasks, descriptors] = ["profpipe_tasks", "process_open_fds"].map(|name| metrics.sum(name, &[]));
        let now = [tasks, descriptors, profpipe.anonymous_memory() as f64];
        least.iter_mut().zip(now).for_each(|(least, now)| *least = least.min(now));
    }
    least
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs Linux")]
fn two_hundred_reloads_lose_nothing_refuse_no_connection_and_leak_nothing() {
    let mut scene = Scene::with(&[Protocol::OtlpHttp, Protocol::OtlpGrpc], 3);
    let (busy, spare) = (TcpListener::bind("127.0.0.1:0").unwrap(), Backend::start(Protocol::Pyroscope));
    let base = with(scene.config(), "service.storage.directory", "state");
    let profpipe = scene.run(&base);
    let (admin, (stop_probing, stopped)) = (profpipe.admin(), mpsc::channel::<()>());
    let prober = std::thread::spawn(move || {
        let mut probes = 0;
        while stopped.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
            assert_eq!(net::call("GET", admin, "/readyz").unwrap().0, 200);
            probes += 1;
        }
        probes
    });

    let (mut expected, mut footprints) = ((0, 0), Vec::new());
    for step in 0..200_u32 {
        match step % 50 {
            10 => take_down(&mut scene, &profpipe),
            30 => {
                scene.set_backends(&Behaviour::Healthy);
                scene.backends.iter_mut().for_each(Backend::resume);
            }
            _ => {}
        }
        scene.heap.allocate(i64::from(step) + 1);
        let (config, is_valid) = variation(&base, step, &busy, &spare);
        profpipe.replace_config(&config);
        *if is_valid { &mut expected.0 } else { &mut expected.1 } += 1;
        if step % 3 == 0 {
            profpipe.signal(Signal::HUP);
            profpipe.assert_reloads(expected.0, expected.1);
            // So that every variation also carries profiles, and reloads fall at all moments of a round.
            profpipe.wait_for_profiles(1);
        } else {
            let (status, reply) = profpipe.call("POST", "/-/reload");
            assert_eq!(status, if is_valid { 200 } else { 400 }, "step {step}: {reply}");
        }
        if step % 50 == 49 {
            scene.assert_exact(&profpipe);
            footprints.push(footprint(&profpipe));
        }
    }
    drop(stop_probing);
    let probes = prober.join().expect("the listener failed a probe");
    eprintln!("{probes} probes; tasks, descriptors and memory after each 50 reloads: {footprints:?}");

    profpipe.assert_reloads(140, 60);
    assert_eq!(profpipe.log_lines("configuration rejected").len(), 60);
    assert!(probes >= 100 && objects(&spare) > 0);
    for backend in &scene.backends {
        assert_eq!(profpipe.accounts(backend.protocol().exporter()).dropped, 0);
    }
    // Idle connections vary by a few. A leak in just one kind of reload would add 15.
    let (first, last) = (footprints[0], footprints[3]);
    assert!(first[0] > 0.0 && last[0] <= first[0] + 6.0, "tasks: {footprints:?}");
    assert!(first[1] > 0.0 && last[1] <= first[1] + 6.0, "descriptors: {footprints:?}");
    // The allocator's arenas fill during the first half.
    assert!(first[2] > 0.0 && last[2] <= footprints[1][2] + f64::from(3 << 20), "memory: {footprints:?}");
    profpipe.terminate();
    scene.backends.iter().for_each(|backend| assert_eq!(objects(backend), scene.heap.growth()));
}

/// Breaks a watched configuration, and requires one line with `cause`, one count, and no other effect.
fn assert_rejected_once(cause: &str, damage: impl FnOnce(&Scene, Value)) {
    let scene = Scene::new();
    let authority = Authority::new().pem();
    scene.home.write("ca.pem", &authority);
    let config = with(scene.config(), "service.reload", json!({"poll_interval": "100ms"}));
    let config = with_in_exporters(config, "tls.ca_file", "ca.pem");
    let profpipe = scene.run(&config);
    let hash = profpipe.hash();

    damage(&scene, with_in_exporters(config.clone(), "headers.x-version", "new"));
    let line = profpipe.wait_for_line("configuration rejected");
    assert!(line.contains(cause), "{line}");
    // Time for several polls, none of which may say it again.
    profpipe.wait_for_profiles(6);
    scene.assert_exact(&profpipe);
    assert_eq!([profpipe.log_lines("ERROR"), profpipe.log_lines("WARN")].concat(), [line]);
    profpipe.assert_reloads(0, 1);
    assert_eq!((profpipe.hash(), profpipe.metric(SUCCESSFUL, &[])), (hash, 0.0));
    assert_eq!(profpipe.call("GET", "/readyz").0, 200);
    assert!(scene.backend().requests().iter().all(|request| request.header("x-version").is_empty()));

    scene.home.write("ca.pem", authority);
    scene.home.write(CONFIG, config);
    profpipe.wait_until("the repair is applied", || profpipe.metric(SUCCESSFUL, &[]) == 1.0);
    scene.assert_exact(&profpipe);
}

#[test]
fn a_wrong_key_is_rejected_once() {
    assert_rejected_once("did you mean `interval`", |scene, config| {
        scene.home.write(CONFIG, with(config, "receivers.pprof.intervall", "1s"));
    });
}

#[test]
fn an_emptied_file_is_rejected_once() {
    assert_rejected_once("empty", |scene, _| fs::write(scene.home.path(CONFIG), "").unwrap());
}

#[test]
fn a_half_written_file_is_rejected_once() {
    assert_rejected_once(&format!("{CONFIG}:"), |scene, config| {
        let text = config.to_string();
        fs::write(scene.home.path(CONFIG), &text[..text.len() / 2]).unwrap();
    });
}

#[test]
fn a_deleted_file_is_rejected_once() {
    assert_rejected_once("no such file", |scene, _| fs::remove_file(scene.home.path(CONFIG)).unwrap());
}

#[test]
fn a_port_in_use_is_rejected_once() {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    assert_rejected_once(&format!("cannot listen on {address}"), |scene, config| {
        scene.home.write(CONFIG, with(config, "service.admin.endpoint", address.as_str()));
    });
}

#[test]
fn a_deleted_certificate_is_rejected_once() {
    assert_rejected_once("ca_file", |scene, _| fs::remove_file(scene.home.path("ca.pem")).unwrap());
}

#[test]
fn a_garbled_certificate_is_rejected_once() {
    assert_rejected_once("ca_file", |scene, _| scene.home.write("ca.pem", "not a certificate"));
}

#[test]
fn a_port_that_comes_free_is_taken_without_another_edit() {
    let (scene, port) = (Scene::new(), Port::reserve());
    let busy = TcpListener::bind(port.address()).unwrap();
    let config = with(scene.config(), "service.reload", json!({"poll_interval": "100ms"}));
    let profpipe = scene.run(&config);
    scene.home.write(CONFIG, with(config, "service.admin.endpoint", port.address().to_string()));
    profpipe.wait_for_line("configuration rejected");
    drop(busy);
    profpipe.wait_for_line("configuration applied");
    assert_eq!(profpipe.admin(), port.address());
    scene.assert_exact(&profpipe);
    profpipe.assert_reloads(1, 1);
}

#[test]
fn a_half_collected_cpu_profile_survives_changes_of_its_receiver() {
    let (scene, release) = (Scene::new(), CancellationToken::new());
    let recording = |function| {
        let profile = Builder::cpu().window(now_nanos(), 1_000_000_000).sample(&[function], &[7, 70_000_000]);
        Reply::bytes(profile.build().to_gzip())
    };
    scene.target.set(CPU, Reply::Held(release.clone(), recording("main.before").into()));
    let config = with(scene.config(), "receivers.pprof.profiles", ["cpu"]);
    let profpipe = scene.home.run(with(config.clone(), "receivers.pprof.interval", "2s"));
    profpipe.wait_until("the recording begins", || scene.target.scrapes(CPU).len() == 1);
    scene.target.set(CPU, Reply::After(Duration::from_secs(1), recording("main.after").into()));

    // A second target shows when the new receiver has had two turns in which to ask too early.
    let (witness, _) = HeapCounter::start();
    let mut config = with(config, "receivers.pprof.interval", "1s");
    let targets = config["receivers"]["pprof"]["targets"].as_array_mut().unwrap();
    targets.push(json!({"endpoint": witness.endpoint(), "profiles": ["heap"]}));
    for version in ["2", "3"] {
        let reply = profpipe.reload(with(config.clone(), "receivers.pprof.targets.0.labels.release", version));
        assert!(reply.contains("restart receiver pprof"), "{reply}");
    }
    profpipe.wait_until("the new receiver has had its turns", || witness.scrapes(HEAP).len() >= 3);
    assert_eq!(scene.target.scrapes(CPU).len(), 1);

    release.cancel();
    let ticks = |function| scene.backend().column(SERVICE, "samples").total_under(function);
    profpipe.wait_until("both recordings arrive", || ticks("main.before") > 0 && ticks("main.after") > 0);
    assert_eq!(ticks("main.before"), 7);
    assert_eq!(scene.target.most_concurrent_cpu_requests(), 1);
    let scrapes = scene.target.scrapes(CPU);
    assert_eq!([scrapes[0].parameter("seconds"), scrapes[1].parameter("seconds")], [Some("2"), Some("1")]);
    for delivery in scene.backend().deliveries().iter().filter(|delivery| delivery.service == SERVICE) {
        let is_after = delivery.column.total_under("main.after") > 0;
        assert_eq!(delivery.labels.get("release").map(String::as_str), is_after.then_some("3"));
    }
}

#[test]
fn a_new_endpoint_gets_a_dead_backends_backlog_with_its_original_times() {
    let mut scene = Scene::with(&Protocol::ALL, 3);
    scene.backends.iter_mut().for_each(Backend::stop);
    // Only the reload can end so long a backoff.
    let patient = |config| with_in_exporters(config, "retry_on_failure", json!({"initial_interval": "10m"}));
    let began = now_nanos();
    let profpipe = scene.run(&patient(scene.config()));
    (1..=3).for_each(|_| scene.grow(&profpipe, 100));

    let moved = now_nanos();
    let _dead = std::mem::replace(&mut scene.backends, Protocol::ALL.map(Backend::start).into());
    profpipe.reload(patient(scene.config()));
    scene.assert_exact(&profpipe);
    for backend in &scene.backends {
        let mut old = backend.deliveries();
        old.retain(|delivery| delivery.column.sample_type == "alloc_objects" && delivery.column.total() == 100);
        assert_eq!(old.len(), 3, "{:?}", backend.protocol());
        assert!(old.iter().all(|delivery| (began..moved).contains(&delivery.start_nanos)), "{old:?}");
        assert!(old.iter().all(|delivery| (1..moved - began).contains(&delivery.duration_nanos)), "{old:?}");
    }
}

#[test]
fn a_removed_exporter_drains_in_the_background() {
    let (scene, leaving) = (Scene::new(), Backend::start(Protocol::Datadog));
    leaving.set(Behaviour::Hang);
    let config = with(scene.config(), "service.shutdown_timeout", "10m");
    let profpipe = scene.run(&with_exporter(config.clone(), "datadog", leaving.exporter()));
    scene.grow(&profpipe, 40);

    assert_eq!(profpipe.reload(config), "applied: remove exporter datadog, change pipeline profiles\n");
    profpipe.wait_for_profiles(2);
    scene.assert_exact(&profpipe);
    leaving.set(Behaviour::Healthy);
    profpipe.wait_until("its queue is empty", || profpipe.accounts("datadog").queued == 0);
    assert_eq!((objects(&leaving), profpipe.accounts("datadog").dropped), (40, 0));
}

#[test]
fn a_removed_exporter_gets_a_bounded_time_and_its_losses_are_counted() {
    let (scene, leaving) = (Scene::new(), Backend::start(Protocol::Datadog));
    leaving.set(Behaviour::Hang);
    let config = with(scene.config(), "service.shutdown_timeout", "200ms");
    let profpipe = scene.run(&with_exporter(config.clone(), "datadog", leaving.exporter()));
    scene.grow(&profpipe, 40);

    profpipe.reload(config);
    profpipe.wait_until("its queue is empty", || profpipe.accounts("datadog").queued == 0);
    let accounts = profpipe.accounts("datadog");
    assert!(accounts.sent == 0 && accounts.dropped >= 3, "{accounts:?}");
    assert_eq!(profpipe.dropped("datadog", "removed"), accounts.dropped);
    scene.assert_exact(&profpipe);
}

#[test]
fn a_target_that_moves_between_pipelines_and_back_is_counted_once() {
    let (scene, (other, _)) = (Scene::new(), HeapCounter::start());
    let config = |home: &str, away: &str| {
        let mut config = scene.config();
        let receiver = config["receivers"]["pprof"].take();
        let stand_in = with(receiver.clone(), "targets", json!([other.endpoint()]));
        config["receivers"] = json!({format!("pprof/{home}"): receiver, format!("pprof/{away}"): stand_in});
        let pipeline = |id| json!({"receivers": [id], "processors": ["delta"], "exporters": [EXPORTER]});
        with(config, "service.pipelines", json!({"profiles/a": pipeline("pprof/a"), "profiles/b": pipeline("pprof/b")}))
    };
    let profpipe = scene.run(&config("a", "b"));
    profpipe.wait_until("both have a baseline", || {
        profpipe.metric("profpipe_delta_profiles_total", &[("case", "first")]) == 2.0
    });
    for (home, away) in [("b", "a"), ("a", "b"), ("b", "a")] {
        profpipe.replace_config(&config(home, away).to_string());
        assert_eq!(profpipe.call("POST", "/-/reload").0, 200);
        scene.grow(&profpipe, 500);
        scene.assert_exact(&profpipe);
    }
}

#[test]
fn a_change_of_storage_says_that_it_needs_a_restart_and_the_rest_is_applied() {
    let scene = Scene::new();
    let profpipe = scene.run(&scene.config());
    let config = with(scene.config(), "service.storage.directory", "state");
    let reply = profpipe.reload(with_in_exporters(config, "headers.x-version", "new"));
    assert_eq!(reply, format!("applied: restart exporter {EXPORTER}, defer setting service.storage\n"));
    assert_eq!(profpipe.log_lines("a change of `service.storage` needs a restart").len(), 1);
    assert_eq!(profpipe.metric("profpipe_config_restart_required", &[]), 1.0);
    scene.assert_exact(&profpipe);
    assert!(scene.backend().requests().iter().any(|request| request.header("x-version") == "new"));
    assert!(!scene.home.path("state").exists());
}

#[test]
fn validate_from_prints_the_plan_that_the_reload_then_logs() {
    let scene = Scene::new();
    let old = with_exporter(scene.config(), "debug/old", json!({}));
    let new = with_exporter(with(scene.config(), "receivers.pprof.interval", "200ms"), "debug/new", json!({}));
    let profpipe = scene.run(&old);
    scene.home.write("new.yaml", &new);

    let validate = scene.home.start(&["validate", "--config", "new.yaml", "--from", CONFIG]);
    assert_eq!(validate.wait_for_exit().code(), Some(0));
    let old_hash = profpipe.hash();
    profpipe.reload(new);
    let expected = format!(
        "valid, hash {}
a reload from {old_hash} would:
  restart receiver pprof (what it is collecting is finished first)
  keep    processor delta in profiles
  add     exporter debug/new
  remove  exporter debug/old (its queue gets `service.shutdown_timeout` to drain)
  keep    exporter otlp_http
  change  pipeline profiles
",
        profpipe.hash()
    );
    assert_eq!(validate.stdout(), expected);
    let plan = "restart receiver pprof, add exporter debug/new, remove exporter debug/old, change pipeline profiles";
    assert!(profpipe.wait_for_line("configuration applied").contains(plan));
}

#[test]
fn stubs_stand_in_for_what_is_missing_and_the_hash_is_the_same_everywhere() {
    let scene = Scene::new();
    let config = with(scene.config(), "receivers.pprof.interval", "${env:PROFPIPE_INTERVAL}");
    let config = with_in_exporters(config, "auth.bearer_token_file", "token");
    scene.home.write("in-ci.yaml", &config);
    scene.home.write("typo.yaml", with(config.clone(), "receivers.pprof.timeuot", "1s"));
    let validate = |arguments: &[&str]| {
        let validate = scene.home.start(&[&["validate", "--config"], arguments].concat());
        (validate.wait_for_exit().code().unwrap(), validate.stdout())
    };
    assert_eq!(validate(&["in-ci.yaml"]).0, 2);
    assert_eq!(validate(&["typo.yaml", "--stub-missing"]).0, 2);
    let (status, report) = validate(&["in-ci.yaml", "--stub-missing"]);
    assert!(status == 0 && report.contains("env:PROFPIPE_INTERVAL") && report.contains("file:token"), "{report}");
    assert!(scene.target.scrapes(HEAP).is_empty());

    let hash_with = |interval: &str, more: &[&str]| {
        scene.home.write("token", interval);
        scene.home.write(CONFIG, &config);
        let profpipe = scene.home.start_with(|command| {
            command.args(["--config", CONFIG]).args(more).env("PROFPIPE_INTERVAL", interval);
        });
        profpipe.hash()
    };
    let hash = hash_with("1s", &[]);
    assert!(report.starts_with(&format!("valid, hash {hash}\n")), "{report}");
    assert_eq!(hash_with("2s", &[]), hash);
    assert_ne!(hash_with("1s", &["--set", "receivers.pprof.timeout=5s"]), hash);
}
