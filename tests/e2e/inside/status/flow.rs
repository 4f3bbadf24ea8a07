//! "Where did my profile go?": counts, reasons, faults, queues and replies.

use std::time::Duration;

use serde_json::{Value, json};

use super::{call, component, find, get, says, time, wait_for};
use crate::support::backend::{Behaviour, Refusal};
use crate::support::scene::{EXPORTER, Scene, with, with_exporter};
use crate::support::target::{HEAP, Reply};

#[test]
fn counts_add_up_from_step_to_step_and_agree_with_the_metrics() {
    let scene = Scene::new();
    let rule = json!({"source_labels": ["service.name"], "regex": "shop", "action": "drop"});
    let config = with(scene.config(), "processors.relabel.resource", [rule]);
    let nowhere = json!({"receivers": ["pprof"], "processors": ["delta", "relabel"], "exporters": [EXPORTER]});
    let config = with(with(config, "service.pipelines.profiles/none", nowhere), "service.memory_limit", "1GiB");
    let profpipe = scene.run(&config);
    scene.assert_exact(&profpipe);
    scene.target.set(HEAP, Reply::text(500, "<b>out of order</b>"));
    let status = wait_for(&profpipe, "status", "all is at rest", |status| {
        component(status, "pprof")["refused"].as_u64() >= Some(2) && component(status, EXPORTER)["queued"] == 0
    });

    let accepted = profpipe.metric("profpipe_receiver_profiles_total", &[("outcome", "accepted")]) as u64;
    let flows = status["components"].as_array().unwrap().iter();
    let flows: Vec<_> =
        flows.map(|c| json!([c["pipeline"], c["id"], c["accepted"], c["dropped"], c["sent"]])).collect();
    let expected = [
        json!([null, "pprof", accepted, 0, accepted]),
        json!(["profiles", "delta", accepted, 0, accepted]),
        json!(["profiles/none", "delta", accepted, 0, accepted]),
        json!(["profiles/none", "relabel", accepted, accepted, 0]),
        json!([null, EXPORTER, accepted, 0, accepted]),
    ];
    assert_eq!(flows, expected);
    assert_eq!(scene.backend().requests().len() as u64, accepted);
    assert_eq!(status["pipelines"][1]["processors"], json!(["delta", "relabel"]));

    let (receiver, filter) = (component(&status, "pprof"), component(&status, "relabel"));
    let (failed, filtered) = (&receiver["reasons"][0], &filter["reasons"][0]);
    assert_eq!(
        json!([failed["reason"], failed["is_loss"], failed["count"]]),
        json!(["http_status", true, receiver["lost"]])
    );
    assert_eq!(json!([filtered["reason"], filtered["is_loss"], filter["lost"]]), json!(["filtered", false, 0]));
    assert!(says(&failed["meaning"], "answered with an error") && says(&filtered["meaning"], "rule"));
    assert!(time(&filtered["last_at"]) < time(&failed["last_at"]) && time(&failed["last_at"]) <= time(&status["now"]));
    let fault = &receiver["faults"][0];
    assert!(
        says(&fault["message"], "<b>out of order</b>") && time(&fault["since"]) < time(&fault["last_at"]),
        "{fault}"
    );
    assert!(find(&receiver["metrics"], "name", "profpipe_pprof_rounds_total")["value"].as_u64() >= Some(accepted));
    let twice = "the pipelines `profiles` and `profiles/none` both lead from `pprof` to `otlp_http`, so what passes both \
                 is delivered twice; keep one, or give each a `relabel` that keeps its part";
    assert_eq!(
        status["config"],
        json!({"state": "running", "hash": profpipe.hash(), "error": null, "warnings": [twice]})
    );
    assert!((1..=1 << 30).contains(&status["memory"]["limit_bytes"].as_u64().unwrap()));
    assert!(status["memory"]["parts"]["baselines"].as_u64() > Some(0), "{}", status["memory"]);

    scene.target.set(HEAP, scene.heap.reply());
    wait_for(&profpipe, "status", "the fault is over", |status| component(status, "pprof")["faults"] == json!([]));
}

#[test]
fn a_stuck_exporter_says_why_and_what_the_backend_said() {
    let scene = Scene::new();
    let profpipe = scene.run(&with(scene.config(), "exporters.otlp_http.sending_queue.queue_size", 3));
    let exporter_when = |what, holds: &dyn Fn(&Value) -> bool| {
        component(&wait_for(&profpipe, "status", what, |status| holds(component(status, EXPORTER))), EXPORTER).clone()
    };
    exporter_when("a request has passed", &|exporter| exporter["last_reply"]["ok"] == true);

    scene.backend().set(Behaviour::Refuse(Refusal::status(401, "who are you")));
    let exporter = exporter_when("the queue overflows", &|exporter| {
        exporter["dropped"].as_u64() > Some(0) && exporter["queue"]["paused"]["reason"] == "misconfigured"
    });
    let (queue, reply) = (&exporter["queue"], &exporter["last_reply"]);
    assert_eq!(json!([queue["requests"], queue["max_requests"], queue["fill"]]), json!([3, 3, 1.0]));
    assert!(reply["ok"] == false && says(&reply["message"], "who are you"), "{reply}");
    assert!(time(&reply["last_success_at"]) <= time(&reply["at"]));
    assert_eq!(json!([exporter["reasons"][0]["reason"], exporter["lost"]]), json!(["queue_full", exporter["dropped"]]));

    scene.backend().set(Behaviour::unavailable());
    exporter_when("the backend is down", &|exporter| exporter["queue"]["paused"]["reason"] == "backend_down");
    scene.backend().set(Behaviour::Healthy);
    let exporter = exporter_when("it works again", &|exporter| exporter["queue"]["paused"].is_null());
    assert!(exporter["last_reply"]["ok"] == true && find(&exporter["faults"], "subject", "the backend").is_null());

    scene.backend().set(Behaviour::Refuse(Refusal::status(429, "slow down").retry_after(Duration::from_secs(1800))));
    let exporter =
        exporter_when("it is told to wait", &|exporter| exporter["queue"]["paused"]["reason"] == "retry_after");
    let wait = time(&exporter["queue"]["paused"]["until"]).duration_since(time(&exporter["last_reply"]["at"]));
    assert!((1700..1900).contains(&wait.as_secs()), "{wait:?}");
}

#[test]
fn components_come_and_go_with_reloads_and_a_changed_one_counts_on() {
    let scene = Scene::new();
    let profpipe = scene.run(&with_exporter(scene.config(), "debug", json!({})));
    let before =
        wait_for(&profpipe, "status", "both have sent", |status| component(status, "debug")["sent"].as_u64() > Some(2));
    profpipe.reload(with(with(scene.config(), "processors.delta.max_gap", "1h"), "receivers.pprof.timeout", "2m"));
    let after = get(&profpipe, "status");
    assert!(component(&after, "debug").is_null() && after["pipelines"][0]["exporters"] == json!([EXPORTER]));
    for id in ["pprof", "delta", EXPORTER] {
        assert!(component(&after, id)["accepted"].as_u64() >= component(&before, id)["accepted"].as_u64(), "{id}");
    }
    assert_eq!(after["targets"]["total"], 1);
}

#[test]
fn a_wrong_request_is_told_why_in_json() {
    let scene = Scene::new();
    let profpipe = scene.run(&scene.config());
    let long = format!("targets?q={}", "x".repeat(600));
    for (method, route, status, words) in [
        ("POST", "status", 405, "GET"),
        ("GET", "targets/pause?id=x", 405, "POST"),
        ("POST", "profiles", 405, "GET"),
        ("POST", "profiles/top", 405, "GET"),
        ("POST", "tap", 405, "GET"),
        ("GET", "profiles?servce", 400, "`servce`"),
        ("GET", "profiles/top?limt=", 400, "`limt`"),
        ("GET", "tap?component=delta&knd=", 400, "kind"),
        ("GET", "tap?component=nothing&kind=", 404, "`nothing`"),
        ("GET", "nothing", 404, "/api/v1/status"),
        ("GET", "targets?limt=1", 400, "`limit`"),
        ("GET", "targets?limit=1001", 400, "1000"),
        ("GET", "processes?offset=-1", 400, "`offset`"),
        ("GET", "targets?state=%FF", 400, "`down`"),
        ("GET", &long, 400, "`q`"),
        ("POST", "targets/pause", 400, "`id`"),
        ("POST", "targets/pause?id=x&seconds=0", 400, "`seconds`"),
        ("POST", "targets/resume?id=x", 404, "no target"),
    ] {
        let answer = call(&profpipe, method, route, status);
        assert!(says(&answer["error"], words), "{route}: {answer}");
    }
}
