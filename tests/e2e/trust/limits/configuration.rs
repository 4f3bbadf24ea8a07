//! The limits on a configuration, its regular expressions, and lists of targets.

use std::fmt::Display;
use std::fs::File;

use serde_json::{Value, json};

use super::cap::{Gateway, assert_refusal, finish};
use super::table::stated;
use crate::support::process::{CONFIG, Home};

fn validate(config: impl Display) -> (i32, String) {
    let home = Home::new();
    home.write(CONFIG, config);
    finish(&home, &["validate", "--config", CONFIG])
}

/// A whole configuration around one receiver and one processor.
fn around((receiver, receiving): (&str, Value), (processor, processing): (&str, Value)) -> Value {
    let pipeline = json!({"receivers": [receiver], "processors": [processor], "exporters": ["debug"]});
    json!({
        "receivers": {receiver: receiving}, "processors": {processor: processing}, "exporters": {"debug": {}},
        "service": {"pipelines": {"profiles": pipeline}},
    })
}

/// YAML in which each of so many lists has the one before it ten times.
fn aliases(first: &str, levels: usize) -> String {
    let level = |level: usize| format!("l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 10].join(","));
    format!("l0: &l0 {first}\n{}", (1..=levels).map(level).collect::<String>())
}

#[test]
fn a_source_is_bounded_as_written_and_as_expanded() {
    let (home, size) = (Home::new(), stated("Configuration source"));
    File::create(home.path(CONFIG)).unwrap().set_len(1 << 40).unwrap();
    let words = format!("limit of {}MiB", size >> 20);
    assert_refusal(finish(&home, &["validate", "--config", CONFIG]), 2, &words);
    assert_refusal(validate(format!("key: ${{file:{}}}", home.path(CONFIG).display())), 2, &words);

    assert_refusal(validate(aliases("a", 30)), 2, &format!("limit of {} values", stated("Configuration values")));
    let flat = format!("[{}1]", "1,".repeat(size / 2 - 2));
    assert_refusal(validate(flat), 2, &format!("limit of {} values", stated("Configuration values")));
    let text = stated("Configuration text");
    assert_refusal(validate(aliases(&"a".repeat(text / 1000), 5)), 2, &format!("limit of {}MiB", text >> 20));
}

#[test]
fn nesting_and_references_are_bounded() {
    let levels = stated("Nesting of lists and maps");
    let words = format!("limit of {levels} levels");
    let nested = |lists: usize| format!("key: {}1{}", "[".repeat(lists), "]".repeat(lists));
    assert_refusal(validate(nested(levels - 1)), 2, "unknown key");
    for config in [nested(levels), nested(100_000), "- ".repeat(1_000_000)] {
        assert_refusal(validate(config), 2, &words);
    }

    let (home, references) = (Home::new(), stated("References that lead to one another"));
    home.write(CONFIG, "key: ${file:again}");
    home.write("again", "${file:again}${file:again}");
    let reply = finish(&home, &["validate", "--config", CONFIG]);
    assert_refusal(reply, 2, &format!("deeper than the limit of {references} "));
}

#[test]
fn every_regular_expression_has_the_same_bounds() {
    let (length, compiled) = (stated("Regular expression"), stated("Compiled regular expression"));
    let names: Vec<_> = (0..2000).map(|number| format!("service-number-{number}")).collect();
    let (otlp, dedup) = (("otlp", json!({})), ("dedup", json!({})));
    for (pattern, status, words) in [
        (format!("(?P<name>{})", names.join("|")), 0, String::new()),
        (r"\w".repeat(length / 2 + 1), 2, format!("longer than the limit of {}KiB", length >> 10)),
        ("((.{99}){99}){99}".to_owned(), 2, format!("compiles to more than {}MiB", compiled >> 20)),
    ] {
        let mut configs = vec![
            around(otlp.clone(), ("relabel", json!({"resource": [{"action": "labeldrop", "regex": pattern}]}))),
            around(otlp.clone(), ("prune", json!({"drop_frames": pattern}))),
            around(("file", json!({"include": ["*"], "name_labels": pattern})), dedup.clone()),
        ];
        if cfg!(target_os = "linux") {
            configs.push(around(("perf_event", json!({"processes": [{"command_line": pattern}]})), dedup.clone()));
        }
        configs.into_iter().for_each(|config| assert_refusal(validate(config), status, &words));
    }
}

#[test]
fn a_list_in_prune_is_refused_before_each_of_its_expressions_is_compiled() {
    let length = stated("Regular expression");
    // Each is within the limits, and compiling them all would take many minutes.
    let prune = json!({"drop_frames": vec![r"\w{40}"; length]});
    let words = format!("longer than the limit of {}KiB", length >> 10);
    assert_refusal(validate(around(("otlp", json!({})), ("prune", prune))), 2, &words);
}

#[test]
fn a_list_of_targets_is_bounded_with_its_labels_counted_for_each() {
    let (home, size) = (Home::new(), stated("Discovery list"));
    let (targets, labels, text) =
        (stated("Targets in a list"), stated("Labels in a list"), stated("Text of a list's labels"));
    // They name no host, so nothing could be scraped even if a list were taken.
    let list = |targets: usize, labels: Value| json!([{"targets": vec![""; targets], "labels": labels}]);
    let many: Value = (0..1000).map(|number| (format!("l{number}"), "v")).collect();
    home.write("targets", list(targets + 1, json!({})));
    home.write("labels", list(labels / 1000 + 1, many));
    home.write("text", list(1000, json!({"label": "v".repeat(text / 1000)})));
    home.write("groups", format!("[{}{{}}]", "{},".repeat(size / 3 - 2)));
    File::create(home.path("size")).unwrap().set_len(size as u64 + 1).unwrap();

    let scraper = json!({"discovery": {"files": [home.path("*")]}});
    let gateway = Gateway::start(json!({"receivers": {"pprof": scraper}, "exporters": {"debug": {}}}), &[]);
    for words in [
        format!("more than {targets} targets"),
        format!("more than {labels} labels"),
        format!("more than {}MiB of labels", text >> 20),
        format!("limit of {} values", stated("Configuration values")),
        format!("larger than {}MiB", size >> 20),
    ] {
        gateway.profpipe.wait_for_line(&words);
    }
    gateway.profpipe.terminate();
}
