//! `service.memory_limit`: the peak stays under it, what is shed is counted, and no figure is wrong.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::backend::{Backend, Protocol};
use crate::support::heap::HeapCounter;
use crate::support::net::Port;
use crate::support::pprof::{Builder, proto::Profile};
use crate::support::process::{CONFIG, Home, Profpipe};
use crate::support::scene::{EXPORTER, with};
use crate::support::target::{HEAP, Reply, Target};

const MIB: usize = 1 << 20;
const LIMIT: usize = 128 * MIB;

/// A long file name is the cheapest way to make a profile large at every stage.
fn with_ballast(mut profile: Profile, bytes: usize) -> Vec<u8> {
    *profile.string_table.iter_mut().find(|text| *text == "main.go").unwrap() = "x".repeat(bytes);
    // So that each scrape of the same bytes gets a time of its own.
    profile.time_nanos = 0;
    profile.to_gzip()
}

fn shed(profpipe: &Profpipe, part: &str) -> f64 {
    profpipe.metric("profpipe_memory_shed_total", &[("part", part)])
}

/// Only the memory limit bounds its queue.
fn config(receiver: &str, settings: Value, backend: &Backend) -> Value {
    let exporter = with(with(backend.exporter(), "compression", "none"), "sending_queue.max_bytes", "4GiB");
    json!({
        "receivers": {receiver: settings},
        "processors": {"delta": {}},
        "exporters": {EXPORTER: exporter},
        "service": {
            "memory_limit": LIMIT,
            "admin": {"endpoint": "127.0.0.1:0"},
            "reload": {"watch": false},
            "pipelines": {"profiles": {"receivers": [receiver], "processors": ["delta"], "exporters": [EXPORTER]}},
        },
    })
}

/// Targets that all serve the same profile, each as a service of its own.
struct Fleet {
    targets: Vec<Target>,
    heap: HeapCounter,
    backend: Backend,
}

impl Fleet {
    fn new(size: usize) -> Self {
        let targets = (0..size).map(|_| Target::start()).collect();
        Self { targets, heap: HeapCounter::with_sites(3), backend: Backend::start(Protocol::OtlpHttp) }
    }

    fn of_large_profiles() -> Self {
        let fleet = Self::new(8);
        fleet.allocate(0);
        fleet
    }

    fn serve(&self, body: Vec<u8>) {
        let reply = Reply::bytes(body);
        self.targets.iter().for_each(|target| target.set(HEAP, reply.clone()));
    }

    fn allocate(&self, objects: i64) {
        self.heap.allocate(objects);
        self.serve(with_ballast(self.heap.profile(), 2 * MIB));
    }

    fn config(&self) -> Value {
        let target = |(n, target): (usize, &Target)| json!({"endpoint": target.endpoint(), "labels": {"service.name": format!("s{n}")}});
        let targets: Vec<_> = self.targets.iter().enumerate().map(target).collect();
        config(
            "pprof",
            json!({"interval": "1s", "timeout": "1m", "profiles": ["heap"], "targets": targets}),
            &self.backend,
        )
    }

    fn totals(&self, sample_type: &str) -> Vec<i64> {
        (0..self.targets.len()).map(|n| self.backend.column(&format!("s{n}"), sample_type).total()).collect()
    }
}

/// Takes the backend away until more than [`LIMIT`] would be queued, and requires that all growth arrives afterwards.
fn overload(fleet: &mut Fleet, profpipe: &Profpipe) {
    let queued = || profpipe.metric("profpipe_exporter_queued_bytes", &[]) as usize;
    let offered = || queued() + shed(profpipe, "queues") as usize * 2 * MIB;
    profpipe.wait_until("each has a baseline", || fleet.totals("inuse_objects").iter().all(|total| *total > 0));
    fleet.backend.stop();
    fleet.allocate(70);
    profpipe.wait_for_count("the outage has lasted", LIMIT + 1, offered);
    fleet.allocate(7);
    fleet.backend.resume();
    let accounts = profpipe.accounts(EXPORTER);
    let backlog = (accounts.sent + accounts.queued) as usize;
    profpipe.wait_for_count("the backlog is sent", backlog, || profpipe.accounts(EXPORTER).sent as usize);
    profpipe.wait_until("all growth arrives", || fleet.totals("alloc_objects").iter().all(|total| *total >= 77));
    assert_eq!(fleet.totals("alloc_objects"), [77; 8]);
    assert_eq!(profpipe.accounts(EXPORTER).dropped, 0);
    eprintln!("the peak was {} MiB", profpipe.peak_memory() / MIB);
}

#[test]
fn large_profiles_and_a_dead_backend_stay_within_the_limit_and_lose_no_growth() {
    let mut fleet = Fleet::of_large_profiles();
    let profpipe = Home::new().run(fleet.config());
    overload(&mut fleet, &profpipe);
    assert!(profpipe.peak_memory() < LIMIT);
    assert_eq!(profpipe.log_lines("shedding starts").len(), 1);
    assert_eq!(profpipe.metric("profpipe_memory_limit_bytes", &[]), LIMIT as f64);
    let used = |part| profpipe.metric("profpipe_memory_used_bytes", &[("part", part)]);
    profpipe.wait_until("the use is reported", || used("baselines") > 0.0 && used("other") > 0.0);

    profpipe.reload(with(fleet.config(), "service.memory_limit", 0));
    profpipe.wait_for_line("shedding has ended");
}

#[test]
fn the_same_load_exceeds_the_limit_when_the_budget_is_off() {
    let mut fleet = Fleet::of_large_profiles();
    let profpipe = Home::new().run(with(fleet.config(), "service.memory_limit", 0));
    overload(&mut fleet, &profpipe);
    assert!(profpipe.peak_memory() > LIMIT);
}

#[test]
fn a_queue_on_disk_outgrows_the_limit_and_sheds_nothing() {
    let mut fleet = Fleet::of_large_profiles();
    let profpipe =
        Home::new().run(with(fleet.config(), "service.storage", json!({"directory": "data", "fsync": false})));
    overload(&mut fleet, &profpipe);
    assert!(profpipe.peak_memory() < LIMIT);
    assert_eq!(shed(&profpipe, "queues"), 0.0);
}

#[test]
fn a_dead_backend_does_not_take_a_healthy_one_with_it() {
    let (fleet, mut dead) = (Fleet::of_large_profiles(), Backend::start(Protocol::OtlpHttp));
    dead.stop();
    let exporter = config("pprof", json!({}), &dead)["exporters"][EXPORTER].take();
    let config = crate::support::scene::with_exporter(fleet.config(), "otlp_http/dead", exporter);
    let profpipe = Home::new().run(with(config, "exporters.otlp_http.compression", "zstd"));
    profpipe.wait_until("each has a baseline", || fleet.totals("inuse_objects").iter().all(|total| *total > 0));
    profpipe.wait_until("the dead one drops", || profpipe.dropped("otlp_http/dead", "memory_limit") > 0);
    fleet.allocate(5);
    profpipe.wait_until("the growth arrives", || fleet.totals("alloc_objects") == [5; 8]);
    assert_eq!((profpipe.accounts(EXPORTER).dropped, profpipe.accounts("otlp_http/dead").sent), (0, 0));
    assert!(profpipe.peak_memory() < LIMIT);
}

#[test]
fn a_profile_that_can_never_fit_is_refused_until_a_reload_raises_the_limit() {
    let fleet = Fleet::new(2);
    fleet.serve(with_ballast(fleet.heap.profile(), 100));
    fleet.targets[0].set(HEAP, Reply::bytes(with_ballast(fleet.heap.profile(), 8 * MIB)));
    let profpipe = Home::new().run(fleet.config());
    assert!(profpipe.wait_for_line("can never fit").contains("`service.memory_limit`"));
    profpipe.wait_until("the small one arrives", || fleet.totals("inuse_objects")[1] > 0);
    assert_eq!(fleet.totals("inuse_objects")[0], 0);

    let config = with(fleet.config(), "exporters.otlp_http.max_request_size", "16MiB");
    profpipe.reload(with(config, "service.memory_limit", "512MiB"));
    profpipe.wait_until("the large one arrives", || fleet.totals("inuse_objects")[0] > 0);
}

#[test]
fn series_beyond_the_limit_lose_windows_and_give_no_false_figure() {
    const HISTORY: i64 = 1 << 60;
    let profile = |growth: i64| {
        // Many columns of large counters make a large baseline out of few samples.
        let names: Vec<_> = (0..15).map(|n| format!("counter{n}")).chain(["alloc_objects".into()]).collect();
        let types: Vec<_> = names.iter().map(|name| (name.as_str(), "count")).collect();
        let mut builder = Builder::new(&types, ("space", "bytes"), 1).vdso(0x7f00_0000_0000);
        for site in 0..400 {
            let value = HISTORY / 400 + if site == 0 { growth } else { 0 };
            builder = builder.sample(&[&format!("f{}", site / 20), &format!("g{}", site % 20)], &[value; 16]);
        }
        with_ballast(builder.build(), 1)
    };
    let fleet = Fleet::new(80);
    let kinds = json!([{"name": "heap", "temporality": "cumulative"}]);
    let config = with(with(fleet.config(), "receivers.pprof.profiles", kinds), "service.memory_limit", "1GiB");
    fleet.serve(profile(0));
    let profpipe = Home::new().run(&config);
    let kept = || profpipe.metric("profpipe_processor_kept_bytes", &[]);
    let have_baselines = || profpipe.metric("profpipe_delta_profiles_total", &[("case", "first")]) >= 80.0;
    profpipe.wait_until("each has a baseline", have_baselines);

    // A room as large as the baselines leaves them under half of what they hold. The resident size includes work and
    // freed memory, so a limit by it is only a start, which makes profpipe report what really lies beside the room.
    let (all, mut limit) = (kept(), usize::MAX);
    let mut tighten = |to_cover: f64| {
        let tight = ((to_cover / 0.9) as usize).max(32 * MIB);
        if tight + MIB < limit {
            limit = tight;
            profpipe.reload(with(config.clone(), "service.memory_limit", limit));
        }
    };
    tighten(profpipe.metric("process_resident_memory_bytes", &[]));
    profpipe.wait_until("baselines are given up", || {
        tighten(profpipe.metric("profpipe_memory_used_bytes", &[("part", "other")]) + all);
        shed(&profpipe, "baselines") > 0.0 && kept() < all * 0.9
    });
    fleet.serve(profile(3));
    let scrapes = || fleet.targets.iter().map(|target| target.scrapes(HEAP).len());
    let before: Vec<_> = scrapes().collect();
    profpipe.wait_until("no older reply is in flight", || scrapes().zip(&before).all(|(now, then)| now > *then));

    profpipe.reload(&config);
    profpipe.wait_until("all have baselines again", || kept() >= all);
    fleet.serve(profile(103));
    profpipe.wait_until("the growth arrives", || fleet.totals("alloc_objects").iter().all(|total| *total >= 100));
    let totals = fleet.totals("alloc_objects");
    assert!(totals.iter().all(|total| [100, 103].contains(total)) && totals.contains(&100), "{totals:?}");
}

/// Pushes a profile to `/ingest`, and returns the reply's status and whole text.
fn ingest(address: SocketAddr, body: &[u8]) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!("POST /ingest?name=shop&format=pprof HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    (reply.split(' ').nth(1).unwrap().parse().unwrap(), reply)
}

#[test]
fn a_push_that_cannot_be_held_is_refused_and_every_acknowledged_one_arrives() {
    let (port, mut backend) = (Port::reserve(), Backend::start(Protocol::OtlpHttp));
    backend.stop();
    let profpipe = Home::new().run(config("pyroscope", json!({"endpoint": port.address()}), &backend));
    profpipe.wait_for_line("receiver listening");
    let cpu = |ballast| with_ballast(Builder::cpu().sample(&["work"], &[1, 10]).build(), ballast);
    let (status, reply) = ingest(port.address(), &cpu(8 * MIB));
    assert!(status == 413 && reply.contains("`service.memory_limit`"), "{reply}");

    let body = cpu(2 * MIB);
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let sender = || (0..6).map(|_| ingest(port.address(), &body).0).collect::<Vec<_>>();
        let senders: Vec<_> = (0..12).map(|_| scope.spawn(sender)).collect();
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    });
    // Pyroscope's word for "try again" is 429, where OTLP's is 503.
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert!(count(200) > 0 && count(429) > 0 && count(200) + count(429) == 72, "{statuses:?}");

    backend.resume();
    profpipe.wait_until("pushes are taken again", || ingest(port.address(), &body).0 == 200);
    profpipe.wait_until("the queue is empty", || profpipe.accounts(EXPORTER).queued == 0);
    assert_eq!(backend.column("shop", "cpu").total(), (count(200) as i64 + 1) * 10);
    assert!(profpipe.peak_memory() < LIMIT, "{} MiB", profpipe.peak_memory() / MIB);
}

/// A child of the test's own memory cgroup, which is removed on drop.
struct Cgroup(PathBuf);

impl Cgroup {
    fn with_limit(bytes: usize) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let path = |marker| own.lines().find_map(|line| Some(line.split_once(marker)?.1));
        let (parent, file) = match path(":memory:/") {
            Some(path) => (Path::new("/sys/fs/cgroup/memory").join(path), "memory.limit_in_bytes"),
            None => (Path::new("/sys/fs/cgroup").join(path("0::/").unwrap()), "memory.max"),
        };
        let cgroup = Self(parent.join(format!("profpipe-test-{}", std::process::id())));
        fs::create_dir(&cgroup.0).expect("the right to make a cgroup");
        fs::write(cgroup.0.join(file), bytes.to_string()).expect("the memory controller in a child cgroup");
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}

#[test]
#[ignore = "needs the right to make a child memory cgroup"]
fn the_limit_of_a_real_cgroup_is_found_and_kept() {
    let (cgroup, home, mut fleet) = (Cgroup::with_limit(LIMIT), Home::new(), Fleet::of_large_profiles());
    let mut config = fleet.config();
    config["service"].as_object_mut().unwrap().remove("memory_limit");
    home.write(CONFIG, config);
    let profpipe = home.start_command(Command::new("sh"), |command| {
        command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(&cgroup.0);
        command.args([env!("CARGO_BIN_EXE_profpipe"), "--config", CONFIG]);
    });
    profpipe.wait_for_line("the memory limit is 128.0 MiB, from the cgroup");
    overload(&mut fleet, &profpipe);
    assert!(shed(&profpipe, "queues") > 0.0);
    profpipe.terminate();
    drop(profpipe);
    fs::remove_dir(&cgroup.0).unwrap();
}
