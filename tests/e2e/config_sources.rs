//! How a change is noticed, where a configuration can come from, and what runs while there is none.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::backend::{Backend, Behaviour, Protocol};
use crate::support::net::{Place, Request, Response, Server, response};
use crate::support::process::{CONFIG, Profpipe, Signal};
use crate::support::scene::{EXPORTER, Scene, with, with_in_exporters};
use crate::support::tls::Authority;

const SUCCESSFUL: &str = "profpipe_config_last_reload_successful";
const WITH_CACHE: [&str; 4] = ["--config", CONFIG, "--config-cache", "cache"];

/// The configuration with a version, which the backend sees in a header.
fn version(config: &Value, version: &str) -> Value {
    with_in_exporters(config.clone(), "headers.x-version", version)
}

#[track_caller]
fn wait_for_version(scene: &Scene, profpipe: &Profpipe, version: &str) {
    profpipe.wait_until(&format!("version {version} is in force"), || {
        scene.backend().requests().last().is_some_and(|request| request.header("x-version") == version)
    });
}

/// Requires that each of several edits is applied once, by a notification alone.
fn assert_noticed(edit: impl Fn(&Scene, &str, String)) {
    let scene = Scene::new();
    let config = scene.watched_config();
    edit(&scene, "0", version(&config, "0").to_string());
    let profpipe = scene.home.start(&["--config", CONFIG]);
    wait_for_version(&scene, &profpipe, "0");
    for name in ["1", "2", "3"] {
        scene.heap.allocate(10);
        edit(&scene, name, version(&config, name).to_string());
        wait_for_version(&scene, &profpipe, name);
    }
    // Equal content is no change.
    edit(&scene, "again", version(&config, "3").to_string());
    profpipe.wait_for_profiles(4);
    scene.assert_exact(&profpipe);
    profpipe.assert_reloads(3, 0);
}

#[test]
fn a_write_in_place_is_noticed() {
    assert_noticed(|scene, _, text| fs::write(scene.home.path(CONFIG), text).unwrap());
}

#[test]
fn an_editors_rename_is_noticed() {
    assert_noticed(|scene, _, text| scene.home.write(CONFIG, text));
}

#[test]
fn a_kubernetes_volume_swap_is_noticed() {
    assert_noticed(|scene, name, text| {
        let (path, directory) = (|name: &str| scene.home.path(name), format!("..2026_{name}"));
        let old = fs::read_link(path("..data"));
        fs::create_dir(path(&directory)).unwrap();
        fs::write(path(&directory).join(CONFIG), text).unwrap();
        symlink(directory, path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        match old {
            Ok(old) => fs::remove_dir_all(path(old.to_str().unwrap())).unwrap(),
            Err(_) => symlink(format!("..data/{CONFIG}"), path(CONFIG)).unwrap(),
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_slow_writers_first_half_is_not_applied_although_it_is_valid() {
    let scene = Scene::new();
    let config = scene.watched_config();
    let profpipe = scene.run(&config);
    let mut file = File::create(scene.home.path(CONFIG)).unwrap();
    for section in ["receivers", "processors", "service"] {
        writeln!(file, "{section}: {}", config[section]).unwrap();
    }
    let exporter = config["exporters"][EXPORTER].as_object().unwrap();
    writeln!(file, "exporters:\n  {EXPORTER}:").unwrap();
    exporter.iter().for_each(|(key, value)| writeln!(file, "    {key}: {value}").unwrap());
    // The writer's pause, which is far longer than files get to settle.
    std::thread::sleep(std::time::Duration::from_millis(600));
    writeln!(file, "    headers: {{x-version: whole}}").unwrap();
    drop(file);
    wait_for_version(&scene, &profpipe, "whole");
    profpipe.assert_reloads(1, 0);
}

#[test]
fn polling_finds_a_change_that_no_notification_tells_of() {
    let scene = Scene::new();
    let config = with(scene.watched_config(), "service.reload.poll_interval", "100ms");
    let profpipe = scene.run(&config);
    // A write through a link in another directory is as silent as one from another NFS client.
    fs::create_dir(scene.home.path("elsewhere")).unwrap();
    fs::hard_link(scene.home.path(CONFIG), scene.home.path("elsewhere/link")).unwrap();
    profpipe.wait_for_profiles(3);
    fs::write(scene.home.path("elsewhere/link"), version(&config, "1").to_string()).unwrap();
    wait_for_version(&scene, &profpipe, "1");
}

#[test]
fn without_watch_only_the_signal_and_the_post_reload() {
    let scene = Scene::new();
    let config = with(scene.config(), "service.reload.poll_interval", "100ms");
    let profpipe = scene.run(&config);
    scene.home.write(CONFIG, version(&config, "1"));
    profpipe.wait_for_profiles(6);
    profpipe.assert_reloads(0, 0);
    profpipe.signal(Signal::HUP);
    wait_for_version(&scene, &profpipe, "1");

    profpipe.reload(version(&scene.watched_config(), "2"));
    wait_for_version(&scene, &profpipe, "2");
    scene.home.write(CONFIG, version(&config, "3"));
    wait_for_version(&scene, &profpipe, "3");
    profpipe.assert_reloads(3, 0);
}

#[test]
fn tokens_and_referenced_values_rotate_also_while_the_main_file_is_broken() {
    let scene = Scene::new();
    let config = version(&scene.watched_config(), "${file:values/version}");
    let config = with_in_exporters(config, "auth.bearer_token_file", "secrets/token");
    scene.home.write("values/version", "0");
    scene.home.write("secrets/token", "secret-0");
    let profpipe = scene.run(&config);
    let hash = profpipe.hash();
    let rotate = |name: &str| {
        scene.backend().set(Behaviour::RequireBearer(format!("secret-{name}")));
        scene.home.write("secrets/token", format!("secret-{name}\n"));
        scene.assert_exact(&profpipe);
        scene.home.write("values/version", name);
        wait_for_version(&scene, &profpipe, name);
    };
    rotate("1");
    profpipe.assert_reloads(2, 0);

    // Wrong only in its last section, so that it too refers to both files.
    scene.home.write(CONFIG, with(config, "service.shutdown_timeout", "soon"));
    profpipe.wait_for_line("configuration rejected");
    rotate("2");
    fs::remove_file(scene.home.path(CONFIG)).unwrap();
    profpipe.wait_for_line("no such file");
    rotate("3");
    profpipe.assert_reloads(2, 2);
    assert_eq!((profpipe.hash(), profpipe.metric(SUCCESSFUL, &[])), (hash, 0.0));
    assert_eq!(profpipe.log_lines("secret-"), [""; 0]);
}

#[test]
fn a_file_with_wrong_content_keeps_its_last_good_one_while_the_others_rotate() {
    let scene = Scene::new();
    let config = version(&scene.watched_config(), "${file:values/version}");
    scene.home.write("values/version", "0");
    scene.home.write("secrets/token", "secret-0");
    scene.backend().set(Behaviour::RequireBearer("secret-0".to_owned()));
    let profpipe = scene.run(&with_in_exporters(config, "auth.bearer_token_file", "secrets/token"));

    scene.home.write("secrets/token", "secret-1\nsecret-2");
    profpipe.wait_for_line("configuration rejected");
    for name in ["1", "2"] {
        scene.home.write("values/version", name);
        wait_for_version(&scene, &profpipe, name);
    }
    scene.assert_exact(&profpipe);
    assert_eq!((profpipe.metric(SUCCESSFUL, &[]), profpipe.log_lines("keeps what it last read").len()), (0.0, 1));

    scene.backend().set(Behaviour::RequireBearer("secret-3".to_owned()));
    scene.home.write("secrets/token", "secret-3");
    scene.assert_exact(&profpipe);

    let warnings = || profpipe.log_lines("keeps what it last read in secrets/token").len();
    let earlier = warnings();
    scene.home.write(CONFIG, "receivers: [");
    scene.home.write("secrets/token", "secret-4\nsecret-5");
    profpipe.wait_until("the file is named", || warnings() > earlier);
    scene.assert_exact(&profpipe);
    assert_eq!(profpipe.log_lines("secret-"), [""; 0]);
}

#[test]
fn a_new_certificate_is_taken_up_also_while_the_main_file_is_broken() {
    let (mut scene, authority) = (Scene::new(), Authority::new());
    scene.backends = vec![Backend::start_at(Protocol::OtlpHttp, authority.place())];
    scene.home.write("ca.pem", Authority::new().pem());
    let profpipe = scene.run(&with_in_exporters(scene.watched_config(), "tls.ca_file", "ca.pem"));
    scene.grow(&profpipe, 25);
    profpipe.wait_for_line("certificate");
    assert!(scene.backend().requests().is_empty());

    scene.home.write(CONFIG, "receivers: [");
    profpipe.wait_for_line("configuration rejected");
    scene.home.write("ca.pem", authority.pem());
    scene.assert_exact(&profpipe);
}

/// Serves one text, with an ETag, to those who give the right `Authorization`.
struct ConfigServer {
    server: Server,
    state: Arc<Mutex<Served>>,
}

#[derive(Default)]
struct Served {
    /// With none, it is out of order.
    text: Option<String>,
    revision: u32,
    authorization: String,
    statuses: Vec<u16>,
}

impl ConfigServer {
    fn start(place: Place, authorization: &str) -> Self {
        let state = Arc::new(Mutex::new(Served { authorization: authorization.to_owned(), ..Served::default() }));
        let shared = Arc::clone(&state);
        let server = Server::start(place, move |request| std::future::ready(shared.lock().unwrap().answer(&request)));
        Self { server, state }
    }

    fn publish(&self, config: Option<Value>) {
        let mut state = self.state.lock().unwrap();
        (state.text, state.revision) = (config.map(|config| config.to_string()), state.revision + 1);
    }

    fn count(&self, status: u16) -> usize {
        self.state.lock().unwrap().statuses.iter().filter(|given| **given == status).count()
    }
}

impl Served {
    fn answer(&mut self, request: &Request) -> Response {
        let header = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
        let etag = format!("\"{}\"", self.revision);
        let (status, body) = match &self.text {
            _ if header("authorization") != self.authorization => (401, "who are you?".to_owned()),
            None => (503, format!("request {} failed", self.statuses.len())),
            Some(_) if header("if-none-match") == etag => (304, String::new()),
            Some(text) => (200, text.clone()),
        };
        self.statuses.push(status);
        let mut response = response(status, "text/plain", body);
        response.headers_mut().insert("etag", etag.parse().unwrap());
        response
    }
}

fn fetched_config(scene: &Scene) -> Value {
    with(scene.watched_config(), "service.reload.fetch_interval", "100ms")
}

#[test]
fn an_http_source_is_polled_with_its_etag_and_an_outage_is_logged_once() {
    // The user is `me`, and the password `hunter2`.
    let (scene, source) = (Scene::new(), ConfigServer::start(Place::tcp(), "Basic bWU6aHVudGVyMg=="));
    let config = fetched_config(&scene);
    source.publish(Some(version(&config, "0")));
    let url = format!("http://me:hunter2@{}/pipeline.yaml?token=hunter2", source.server.address());
    let profpipe = scene.home.start(&["--config", &url, "--config-cache", "cache"]);
    wait_for_version(&scene, &profpipe, "0");
    profpipe.wait_until("it has asked again", || source.count(304) >= 3);
    assert_eq!(source.count(200), 1);
    profpipe.assert_reloads(0, 0);

    source.publish(Some(version(&config, "1")));
    wait_for_version(&scene, &profpipe, "1");
    source.publish(None);
    profpipe.wait_for_line("configuration rejected");
    let failures = source.count(503);
    profpipe.wait_until("more fetches fail", || source.count(503) >= failures + 4);
    scene.assert_exact(&profpipe);
    profpipe.assert_reloads(1, 1);

    source.publish(Some(version(&config, "2")));
    wait_for_version(&scene, &profpipe, "2");
    profpipe.assert_reloads(2, 1);
    assert_eq!((source.count(200), profpipe.metric(SUCCESSFUL, &[])), (3, 1.0));
    let cache = fs::read_to_string(scene.home.path("cache/last-good.json")).unwrap();
    assert!(!(profpipe.stderr() + &cache).contains("hunter2"));
}

#[test]
fn an_https_source_uses_the_client_settings_and_their_rotated_token() {
    let (scene, authority) = (Scene::new(), Authority::new());
    let source = ConfigServer::start(authority.place(), "Bearer first");
    let (config, url) = (fetched_config(&scene), source.server.url());
    source.publish(Some(version(&config, "0")));
    scene.home.write("token", "first");
    let client = json!({"tls": {"ca_file": "ca.pem"}, "auth": {"bearer_token_file": "token"}, "timeout": "1m"});
    scene.home.write("client.yaml", client);
    let arguments = ["--config", &url, "--config-client", "client.yaml"];

    scene.home.write("ca.pem", Authority::new().pem());
    let distrustful = scene.home.start(&arguments);
    assert_eq!(distrustful.wait_for_exit().code(), Some(2));
    assert!(distrustful.stderr().contains("certificate") && source.count(200) == 0);

    scene.home.write("ca.pem", authority.pem());
    let profpipe = scene.home.start(&arguments);
    wait_for_version(&scene, &profpipe, "0");
    source.state.lock().unwrap().authorization = "Bearer second".to_owned();
    source.publish(Some(version(&config, "1")));
    assert!(profpipe.wait_for_line("configuration rejected").contains("401"));
    scene.home.write("token", "second");
    wait_for_version(&scene, &profpipe, "1");
}

#[test]
fn the_cache_stands_in_for_a_source_that_is_out_of_reach() {
    let (scene, mut source) = (Scene::new(), ConfigServer::start(Place::tcp(), ""));
    let (config, url) = (fetched_config(&scene), source.server.url());
    let arguments = ["--config", &url, "--config-cache", "cache"];
    source.publish(Some(version(&config, "0")));
    let first = scene.home.start(&arguments);
    let hash = first.hash();
    first.terminate();

    source.server.stop();
    let second = scene.home.start(&arguments);
    assert!(second.wait_for_line("running the last good configuration").contains("refused"));
    assert_eq!((second.hash(), second.metric(SUCCESSFUL, &[])), (hash, 0.0));
    second.assert_reloads(0, 1);
    source.publish(Some(version(&config, "1")));
    source.server.resume();
    wait_for_version(&scene, &second, "1");
}

#[test]
fn the_cache_keeps_the_last_good_file_and_never_a_rejected_one() {
    let scene = Scene::new();
    let config = scene.config();
    scene.home.write(CONFIG, version(&config, "0"));
    let first = scene.home.start(&WITH_CACHE);
    first.reload(version(&config, "good"));
    let hash = first.hash();
    scene.home.write(CONFIG, with(version(&config, "bad"), "service.pipelines.profiles.receivers", ["absent"]));
    assert_eq!(first.call("POST", "/-/reload").0, 400);
    first.terminate();
    let mode = |name| fs::metadata(scene.home.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("cache"), mode("cache/last-good.json")), (0o700, 0o600));

    let second = scene.home.start(&WITH_CACHE);
    second.wait_for_profiles(1);
    scene.assert_exact(&second);
    assert_eq!(second.hash(), hash);
}

#[test]
fn a_damaged_cache_is_not_used_and_a_newer_one_is_left_alone() {
    let scene = Scene::new();
    let cache = || fs::read_to_string(scene.home.path("cache/last-good.json")).unwrap();
    scene.home.write(CONFIG, scene.config());
    scene.home.start(&WITH_CACHE).wait_for_line("the pipelines are running");
    let newer = r#"{"version": 2, "layout": "unknown"}"#;

    scene.home.write(CONFIG, "");
    for (text, complaint) in [(cache().replace("100ms", "900ms"), "hash"), (newer.to_owned(), "a newer profpipe")] {
        scene.home.write("cache/last-good.json", text);
        let profpipe = scene.home.start(&WITH_CACHE);
        assert_eq!(profpipe.wait_for_exit().code(), Some(2));
        assert!(profpipe.wait_for_line("of no use").contains(complaint));
    }
    scene.home.write(CONFIG, scene.config());
    let profpipe = scene.home.start(&WITH_CACHE);
    profpipe.wait_for_line("a newer profpipe");
    profpipe.wait_for_profiles(1);
    assert_eq!(cache(), newer);
}

#[test]
fn waiting_for_a_configuration_outlasts_an_absent_and_a_broken_one() {
    let scene = Scene::new();
    let arguments = ["--config", CONFIG, "--wait-for-config"];
    let stopped_early = scene.home.start(&arguments);
    stopped_early.wait_for_line("waiting for a usable configuration");
    stopped_early.terminate();

    let profpipe = scene.home.start(&arguments);
    profpipe.wait_for_line("waiting for a usable configuration");
    scene.home.write(CONFIG, "receivers: [");
    profpipe.wait_for_line("configuration rejected");
    scene.home.write(CONFIG, scene.config());
    profpipe.wait_for_profiles(1);
    scene.assert_exact(&profpipe);
    assert_eq!(profpipe.call("GET", "/readyz").0, 200);
}

#[test]
fn while_waiting_the_cache_is_tried_again_when_its_secret_appears() {
    let scene = Scene::new();
    scene.home.write("token", "secret");
    scene.home.write(CONFIG, with_in_exporters(scene.config(), "auth.bearer_token_file", "token"));
    let first = scene.home.start(&WITH_CACHE);
    first.wait_for_line("the pipelines are running");
    first.terminate();

    scene.home.write(CONFIG, "");
    fs::remove_file(scene.home.path("token")).unwrap();
    let profpipe = scene.home.start(&[&WITH_CACHE[..], &["--wait-for-config"]].concat());
    profpipe.wait_for_line("waiting for a usable configuration");
    scene.home.write("token", "secret");
    profpipe.wait_for_profiles(1);
    scene.assert_exact(&profpipe);
}
