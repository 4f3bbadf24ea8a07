//! The status page in a real browser. This side sets the scene; tests/peers/browser/page.js uses the page.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::backend::{Backend, Behaviour, Protocol, Refusal};
use crate::support::heap::HeapCounter;
use crate::support::net::Port;
use crate::support::pprof::Builder;
use crate::support::process::{CONFIG, Home, Profpipe};
use crate::support::target::{CPU, Reply};
use crate::support::{cache, now_nanos};

/// Text that would show if it were taken for markup, or by a shell for more than a word.
const MARKUP: &str = r#"<img src=x onerror="alert(1)"></g>'&amp;"#;
const SECRET: &str = "not-for-the-page";
const SECOND: i64 = 1_000_000_000;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Two CPU windows of 10 s, with 4 s and 6 s in them. `parse` calls itself, so a sum of its frames would count twice.
fn write_windows(home: &Home) {
    let start = now_nanos() - 20 * SECOND;
    for (index, [nested, flat, odd]) in [(0, [1, 1, 2]), (1, [3, 2, 1])] {
        let values = |seconds: i64| [seconds * 100, seconds * SECOND];
        let profile = Builder::cpu()
            .window(start + index * 10 * SECOND, 10 * SECOND)
            .sample(&["shop.parse", "shop.parse", "shop.serve", "main.main"], &values(nested))
            .sample(&["shop.parse", "shop.serve", "main.main"], &values(flat))
            .sample(&[MARKUP, "main.main"], &values(odd));
        fs::write(home.path(&format!("shop-{index}.pb.gz")), profile.build().to_gzip()).unwrap();
    }
}

/// More windows than the page gets a list of: 2,100 that follow one another, each of 100 ms with 10 ms in it.
fn write_many_windows(home: &Home) {
    let (start, length) = (now_nanos() - 210 * SECOND, SECOND / 10);
    for index in 0..2100 {
        let profile = Builder::cpu().window(start + index * length, length).sample(&["main.main"], &[1, length / 10]);
        fs::write(home.path(&format!("many-{index:04}.pb.gz")), profile.build().to_gzip()).unwrap();
    }
}

/// The quickstart as it is. Later the script moves `more.json` over `extra.yaml`, which adds nothing until then.
fn start_quickstart(home: &Home, more: &Value) -> Profpipe {
    // The admin server must know its port beforehand, since it is also a target.
    let admin = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    std::os::unix::fs::symlink(root().join("examples"), home.path("examples")).unwrap();
    home.write(CONFIG, fs::read_to_string(root().join("examples/quickstart.yaml")).unwrap());
    home.write("more.json", more);
    home.write("extra.yaml", "x-nothing:\n");
    home.start_with(|command| {
        command.env("PROFPIPE_ADMIN", admin.to_string()).args(["--config", CONFIG, "--config", "extra.yaml"]);
    })
}

#[test]
#[ignore = "needs Chromium and Node: run .ci/peers/browser"]
#[cfg(feature = "self-profiling")]
fn a_person_finds_flame_graphs_and_faults_on_the_quickstarts_page() {
    let installation = cache().join("browser");
    assert!(installation.join("sources").exists(), "run .ci/peers/browser");
    let ((live, _heap), dead, backend) = (HeapCounter::start(), Port::reserve(), Backend::start(Protocol::Pyroscope));
    live.set(CPU, Reply::bytes(Builder::cpu().sample(&["main.main"], &[1, SECOND / 100]).build().to_gzip()));
    backend.set(Behaviour::Refuse(Refusal::status(401, MARKUP)));
    let mut exporter = backend.exporter();
    exporter["auth"] = json!({"bearer_token": SECRET});

    let home = Home::new();
    write_windows(&home);
    write_many_windows(&home);
    // A rule skips all of these, so none is ever called.
    let skipped =
        (1..=10_000).map(|port| json!({"targets": [format!("127.0.0.2:{port}")], "labels": {"tier": "batch"}}));
    home.write("fleet.json", Value::from_iter(skipped));
    let more = json!({
        "receivers": {
            "file/shop": {"include": ["shop-*.pb.gz"], "labels": {"service.name": format!("shop {MARKUP}")}},
            "file/many": {"include": ["many-*.pb.gz"], "labels": {"service.name": "many"}},
            "pprof/fleet": {
                "interval": "1s",
                "profiles": ["cpu", "heap"],
                "targets": [
                    {"endpoint": live.endpoint(), "labels": {"service.name": "live", "team": MARKUP}},
                    {"endpoint": dead.address().to_string(), "labels": {"service.name": "gone"}},
                ],
                "discovery": {"files": ["fleet.json"]},
                "relabel_configs": [{"source_labels": ["tier"], "regex": "batch", "action": "drop"}],
            },
        },
        "exporters": {"pyroscope": exporter},
        "service": {"pipelines": {
            "profiles/fleet": {
                "receivers": ["file/shop", "pprof/fleet"], "processors": ["delta"], "exporters": ["pyroscope"],
            },
            "profiles/many": {"receivers": ["file/many"], "exporters": ["debug"]},
        }},
    });
    let profpipe = start_quickstart(&home, &more);
    profpipe.wait_until("profpipe is ready", || profpipe.call("GET", "/readyz").0 == 200);

    let scene = json!({
        "installation": installation,
        "admin": format!("http://{}/", profpipe.admin()),
        "pid": profpipe.pid(),
        "home": home.path(""),
        "live": live.address().to_string(),
        "dead": dead.address().to_string(),
        "markup": MARKUP,
        "secret": SECRET,
    });
    let script = root().join("tests/peers/browser/page.js");
    let output = Command::new("node").arg(script).arg(scene.to_string()).output().expect("node should be on PATH");
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{printed}");
    println!("{printed}");
}

#[test]
fn every_file_of_the_page_is_in_the_binary() {
    let profpipe = Profpipe::start(
        "{receivers: {file: {include: [none], watch: true}}, exporters: {debug: {}}, service: {
            admin: {endpoint: '127.0.0.1:0'}, pipelines: {profiles: {receivers: [file], exporters: [debug]}}}}",
    );
    for entry in fs::read_dir(root().join("src/admin/page/assets")).unwrap() {
        let file = entry.unwrap().path();
        let name = file.file_name().unwrap().to_str().unwrap();
        let path = if name == "index.html" { "/".to_owned() } else { format!("/assets/{name}") };
        assert_eq!(profpipe.call("GET", &path), (200, fs::read_to_string(&file).unwrap()), "{name}");
    }
    assert_eq!(profpipe.call("GET", "/assets/missing.js").0, 404);
}
