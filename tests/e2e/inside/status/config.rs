//! The running configuration without its secrets, the history of reloads, and a profpipe that waits for one.

use serde_json::{Value, json};

use super::{call, component, get, says, wait_for};
use crate::support::backend::{Behaviour, Refusal};
use crate::support::net::Port;
use crate::support::process::{CONFIG, Home};
use crate::support::scene::{EXPORTER, Scene, with};
use crate::support::target::{HEAP, Reply};

fn outcomes(config: &Value) -> Value {
    config["reloads"].as_array().unwrap().iter().map(|reload| reload["outcome"].clone()).collect()
}

#[test]
fn reloads_are_listed_with_their_plans_and_errors_beside_what_still_runs() {
    let scene = Scene::new();
    let profpipe = scene.run(&scene.config());
    let changed = with(scene.config(), "exporters.otlp_http.timeout", "77s");
    profpipe.reload(&changed);
    profpipe.replace_config(&with(changed.clone(), "receivers.pprof.intervall", "1s").to_string());
    (0..30).for_each(|_| assert_eq!(profpipe.call("POST", "/-/reload").0, 400));

    let config = get(&profpipe, "config");
    assert_eq!(outcomes(&config), json!(["rejected", "applied", "started"]));
    assert!(config["state"] == "rejected" && says(&config["error"], "did you mean `interval`"), "{config}");
    let [rejected, applied] = [0, 1].map(|row| &config["reloads"][row]);
    assert!(
        rejected["error"] == config["error"]
            && rejected["hash"] != config["hash"]
            && applied["hash"] == profpipe.hash()
    );
    let step = json!({"action": "restart", "class": "exporter", "name": EXPORTER, "consequence": "its queue is kept"});
    assert_eq!(applied["plan"], json!([step]));
    assert_eq!(get(&profpipe, "status")["config"]["error"], config["error"]);

    // With no secret in it, what is shown is the running configuration to the letter.
    assert!(profpipe.reload(config["yaml"].as_str().unwrap()).contains("no component changed"));
    (0..25).for_each(|_| drop(profpipe.reload(&changed)));
    let config = get(&profpipe, "config");
    assert_eq!(
        json!([config["state"], config["error"], outcomes(&config)]),
        json!(["running", null, vec!["applied"; 20]])
    );
}

#[test]
fn no_route_shows_a_secret() {
    let (scene, dead) = (Scene::new(), Port::reserve());
    let (target, backend, dead) = (scene.target.address(), scene.backend().endpoint(), dead.address());
    scene.backend().set(Behaviour::Refuse(Refusal::status(401, "unknown key hush-header, or Bearer hush-file")));
    scene
        .target
        .set(&format!("/echo{HEAP}"), Reply::computed(|scrape| Reply::text(403, &format!("{:?}", scrape.headers))));
    scene.home.write("token", "hush-file");
    scene.home.write("headers.yaml", "x-scope: hush-included");
    scene.home.write("list.json", json!([{"targets": [format!("me:hush-listed@{dead}:x?key=hush-listed-query")]}]));
    let config = format!(
        r#"
# hush-comment
x-shared: {{anything: &anchored hush-anchor}}
receivers:
  pprof:
    interval: 100ms
    profiles: [{{name: heap, params: {{sig: hush-parameter}}}}]
    headers: {{X-Api: *anchored}}
    auth: {{bearer_token: "${{env:UNSET_FOR_THIS_TEST:-hush-default}}"}}
    discovery:
      files: [list.json]
      http: [{{url: "http://me:hush-discovery@{dead}/targets?key=hush-discovery-query"}}]
    relabel_configs: [{{target_label: __param_sig, replacement: hush-rule}}]
    targets:
      - endpoint: http://{target}?key=hush-query
      - endpoint: http://{target}/echo
  pprof/other:
    interval: 100ms
    profiles: [heap]
    targets: [{{endpoint: "http://me:hush-pass%40word@{dead}"}}, {{endpoint: "${{env:WHOLE_URL}}"}}]
  otlp/unused:
    protocols: {{http: {{auth: {{basic: {{username: me, password: hush-basic}}}}}}}}
exporters:
  otlp_http:
    endpoint: {backend}
    headers: {{X-Key: hush-header, X-Mixed: "hush-literal ${{env:PART}}"}}
    auth: {{bearer_token: "${{file:token}}"}}
  pyroscope:
    endpoint: http://{dead}
    proxy_url: http://me:hush-proxy@{dead}
    headers: ${{file:headers.yaml}}
  datadog: {{endpoint: "http://{dead}", api_key: hush0123456789abcdef0123456789ab}}
service:
  admin: {{endpoint: "127.0.0.1:0"}}
  reload: {{watch: false}}
  pipelines:
    profiles: {{receivers: [pprof, pprof/other], exporters: [otlp_http, pyroscope, datadog]}}
"#
    );
    scene.home.write(CONFIG, &config);
    let profpipe = scene.home.start_with(|command| {
        command.args(["--config", CONFIG, "--set", "service.admin.token=hush-flag"]).env("PART", "hush-variable");
        command.env("WHOLE_URL", format!("http://me:hush-whole@{dead}/other?key=hush-whole-query"));
    });
    wait_for(&profpipe, "status", "all that can fail has failed", |status| {
        let has_failed = |id| component(status, id)["last_reply"]["ok"] == false;
        [EXPORTER, "pyroscope", "datadog"].into_iter().all(has_failed)
            && status["targets"]["down"] == 3
            && says(&status["discovery"][0]["error"], "refused")
    });
    for (right, wrong) in [
        ("password: hush-basic", "password: [hush-list]"),
        ("password: hush-basic", "password:hush-no-space"),
        ("hush-proxy@", "hush-proxy@bad host"),
        ("X-Key: hush-header", "X-Key: \"hush-unclosed"),
        ("interval: 100ms", "interval: ${env:PART}"),
    ] {
        profpipe.replace_config(&config.replace(right, wrong));
        assert_eq!(profpipe.call("POST", "/-/reload").0, 400, "{wrong}");
    }

    for route in ["status", "targets", "processes", "config"]
        .map(|route| format!("/api/v1/{route}"))
        .iter()
        .chain([&"/metrics".into()])
    {
        let (status, text) = profpipe.call("GET", route);
        assert!(status == 200 && !text.contains("hush"), "{route}: {text}");
    }
    assert_eq!(get(&profpipe, "targets?q=hush")["matched"], 0);
    let yaml = get(&profpipe, "config")["yaml"].clone();
    for shown in ["X-Key: \"[redacted]\"", "\"${file:token}\"", "\"${env:WHOLE_URL}\"", "interval: 100ms", &backend] {
        assert!(says(&yaml, shown), "{shown} is not in {}", yaml.as_str().unwrap());
    }
}

#[test]
fn a_profpipe_that_waits_for_a_configuration_is_alive_and_says_why() {
    let (scene, port) = (Scene::new(), Port::reserve());
    let flag = format!("service.admin.endpoint={}", port.address());
    let profpipe = scene.home.start(&["--config", CONFIG, "--wait-for-config", "--set", &flag]);
    assert_eq!([profpipe.call("GET", "/healthz").0, profpipe.call("GET", "/readyz").0], [200, 503]);
    let status = get(&profpipe, "status");
    assert_eq!(
        json!([status["ready"], status["config"]["state"], status["components"]]),
        json!([false, "waiting", []])
    );
    assert!(says(&status["config"]["error"], CONFIG) && get(&profpipe, "config")["yaml"].is_null());
    call(&profpipe, "POST", "targets/pause?id=x", 404);
    assert!(profpipe.call("GET", "/api/v1/tap?component=pprof").1.contains("no component is running"));

    scene.home.write(CONFIG, scene.config());
    let config = wait_for(&profpipe, "config", "it runs", |config| config["state"] == "running");
    assert_eq!(outcomes(&config), json!(["started", "rejected"]));
    assert_eq!((profpipe.call("GET", "/readyz").0, profpipe.log_lines("admin server listening").len()), (200, 1));

    // Without the flag, the rejected sources may still say where.
    let home = Home::new();
    home.write(CONFIG, with(scene.config(), "receivers.pprof.interval", "soon"));
    let waiting = home.start(&["--config", CONFIG, "--wait-for-config"]);
    assert!(says(&get(&waiting, "config")["error"], "receivers.pprof.interval"));
}
