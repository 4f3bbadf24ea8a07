//! The alert rules: promtool's verdict on them, and that the binary serves what they name.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::json;

use crate::support::backend::Behaviour;
use crate::support::scene::{Scene, with, with_in_exporters};
use crate::support::target::{Reply, Target};

const RULES: &str = include_str!("../../../examples/alerts/rules.yaml");

/// Each rule's name and the rest of its text.
fn rules() -> impl Iterator<Item = (&'static str, &'static str)> {
    RULES.split("- alert: ").skip(1).map(|rule| rule.split_once('\n').unwrap())
}

/// The metrics that a rule selects, each with the text between its braces.
fn selectors(rule: &str) -> Vec<(&str, &str)> {
    let selector = |(start, _)| {
        let rest: &str = &rule[start..];
        let (name, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_lowercase() && c != '_').unwrap());
        (name, rest.strip_prefix('{').map_or("", |rest| rest.split_once('}').unwrap().0))
    };
    rule.match_indices("profpipe_").map(selector).collect()
}

#[test]
fn the_binary_serves_every_metric_and_label_that_the_rules_name() {
    // Some series appear only with their first event, so something goes wrong at each stage.
    let (scene, broken) = (Scene::new(), Target::start());
    broken.set_fallback(Reply::text(500, "out of order"));
    scene.set_backends(&Behaviour::unavailable());
    scene.home.write("targets.json", json!([{"targets": [broken.address().to_string()]}]));
    let config = with(scene.config(), "receivers.pprof.discovery", json!({"files": ["targets.json"]}));
    let config = with(config, "service.memory_limit", "64GiB");
    let config = with(config, "service.storage", json!({"directory": "state", "fsync": false}));
    let config = with_in_exporters(config, "sending_queue", json!({"queue_size": 7, "max_bytes": "1MiB"}));
    let config = with(config, "processors.prune", json!({"sample_types": ["cpu"]}));
    let exporters = &config["service"]["pipelines"]["profiles"]["exporters"];
    let pipeline = json!({"receivers": ["pprof"], "processors": ["prune"], "exporters": exporters});
    let profpipe = scene.run(&with(config, "service.pipelines.profiles/pruned", pipeline));

    assert!(rules().count() >= 9);
    for (alert, rule) in rules() {
        let in_summary = rule.split("$labels.").skip(1).map(|rest| rest.split_once(' ').unwrap().0);
        // Prometheus adds this one.
        let in_summary: BTreeSet<_> = in_summary.filter(|label| *label != "instance").collect();
        assert!(!selectors(rule).is_empty(), "{alert}");
        for (metric, matchers) in selectors(rule) {
            let matchers = || matchers.split(", ").filter(|matcher| !matcher.is_empty());
            let equal = matchers().filter_map(|matcher| matcher.strip_suffix('"')?.split_once("=\""));
            let equal: Vec<_> = equal.filter(|(label, _)| !label.ends_with('!')).collect();
            let mut labels = in_summary.clone();
            labels.extend(matchers().map(|matcher| matcher.split(['=', '!']).next().unwrap()));
            profpipe.wait_until(&format!("{metric} has {equal:?} and {labels:?}, for {alert}"), || {
                let metrics = profpipe.metrics();
                let series = metrics.matching(metric, &equal);
                series.iter().any(|series| labels.iter().all(|label| series.labels.contains_key(*label)))
            });
        }
    }
    assert_eq!(profpipe.metric("profpipe_exporter_queue_max_requests", &[]), 7.0);
    assert_eq!(profpipe.metric("profpipe_exporter_queue_max_bytes", &[]), 1_048_576.0);
}

#[test]
fn every_alert_is_in_the_manual_and_fires_in_a_test() {
    for (alert, _) in rules() {
        assert!(include_str!("../../../docs/alerts.md").contains(&format!("`{alert}`")), "{alert}");
        assert!(include_str!("../../../examples/alerts/tests.yaml").contains(&format!("\"{alert}\"")), "{alert}");
    }
}

#[test]
#[ignore = "needs .ci/peers/promtool"]
fn promtool_accepts_the_rules_and_their_tests() {
    for arguments in [["check", "rules", "rules.yaml"], ["test", "rules", "tests.yaml"]] {
        let output = Command::new(crate::support::cache().join("promtool/promtool"))
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/alerts"))
            .args(arguments)
            .output()
            .expect("run .ci/peers/promtool");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && text.contains("SUCCESS"), "{arguments:?}: {text}");
    }
}
