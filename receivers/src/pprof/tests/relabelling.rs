use profpipe_config::{Environment, Source};
use profpipe_discovery::Labels;
use profpipe_pipeline::testing::check;

use crate::pprof::Pprof;
use crate::pprof::config::Config;
use crate::pprof::entry::Meaning;
use crate::pprof::plan::Plan;
use crate::pprof::relabel::Author;
use crate::pprof::skipped::Outcome;
use crate::settings::Hinted;

pub(super) fn plan(yaml: &str) -> Plan {
    let yaml = format!("discovery: {{files: [none]}}\n{yaml}");
    let root = profpipe_config::load(&[Source::new("test.yaml", yaml)], &[], &Environment::system()).unwrap();
    Plan::new(&root.deserialize::<Hinted<Config>>().unwrap().0, "node-1").unwrap()
}

/// From `name=value` words.
pub(super) fn labels(text: &str) -> Labels {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).map(|(n, v)| (n.into(), v.into())).collect()
}

/// The URLs that are scraped, or why none is.
pub(super) fn urls(outcome: &Outcome) -> String {
    match outcome {
        Ok(target) => {
            target.entries.iter().map(|entry| entry.url(&target.base, None).to_string()).collect::<Vec<_>>().join(" ")
        }
        Err(skipped) => skipped.reason.to_string(),
    }
}

fn discovered(settings: &str, text: &str) -> Outcome {
    plan(settings).relabel(labels(text), Author::Remote, None)
}

#[test]
fn special_labels_say_what_is_scraped() {
    for (text, expected) in [
        ("", "a:1/debug/pprof/profile a:1/debug/pprof/heap"),
        ("__scheme__=https __name__=memory", "https://a:1/debug/pprof/heap"),
        ("__profile_path_prefix__=/p/ __param_gc=1 __name__=heap", "a:1/p/debug/pprof/heap?gc=1"),
        ("__profile_path_prefix__=p __profile_path__=/cpu __name__=process_cpu", "a:1/p/cpu"),
        ("__profile_path__=/admin/heap", "a:1/admin/heap"),
        ("__name__=godeltaprof_memory", "a:1/debug/pprof/delta_heap"),
        ("__address__=https://b/p/debug/pprof __name__=cpu", "https://b/p/debug/pprof/profile"),
    ] {
        assert_eq!(urls(&discovered("profiles: [cpu, heap]", &format!("__address__=a:1 {text}"))), expected, "{text}");
    }
}

#[test]
fn what_cannot_be_scraped_says_why_without_its_password() {
    for (text, expected) in [
        ("__address__=", "it has no `__address__`"),
        ("__address__=me:hunter2@a:port?key=hunter2", "invalid endpoint"),
        ("__address__=unix:///run/a.sock", "unix socket"),
        ("__scheme__=ftp", "must be `http` or `https`"),
        ("__param_seconds=5", "a `duration`"),
        ("__profile_path__=/heap?seconds=5", "a `duration`"),
        ("__profile_path__=/mine", "set `__name__`"),
        ("__name__=threads", "not among the target's `profiles`"),
    ] {
        let outcome = discovered("", &format!("__address__=a:1 {text}"));
        assert!(urls(&outcome).contains(expected), "{text} gave {outcome:?}");
        assert!(!format!("{outcome:?}").contains("hunter2"));
    }
}

#[test]
fn a_path_decides_between_counters_and_godeltaprof() {
    let meaning = |profile, path| {
        let text = format!("__address__=a:1 __profile_path__={path}");
        discovered(&format!("profiles: [{profile}]"), &text).unwrap().entries[0].meaning
    };
    assert_eq!(meaning("heap", "/x/delta_heap"), Meaning::SinceLastRead);
    assert_eq!(meaning("delta_heap", "/x/allocs"), Meaning::Snapshot);
    assert_eq!(meaning("delta_heap", "/mine"), Meaning::SinceLastRead);
}

#[test]
fn only_public_labels_become_attributes() {
    let resource = |rules, text| discovered(rules, text).unwrap().resource().to_string();
    assert_eq!(
        resource("", "__address__=a:1 __meta_x=1 __tmp=1 job=shop"),
        r#"{job="shop",service.instance.id="a:1",service.name="shop"}"#
    );
    for (old, new) in [("service_name", "service.name"), ("service.name", "service_name")] {
        let rules = format!("relabel_configs: [{{target_label: {new}, replacement: new}}]");
        let target = discovered(&rules, &format!("__address__=a:1 instance=i {old}=old")).unwrap();
        assert_eq!(target.resource().to_string(), r#"{service.instance.id="i",service.name="new"}"#);
    }
}

#[test]
fn listed_targets_go_through_the_rules_and_a_password_stays_with_its_server() {
    let rules = "relabel_configs:
      - {source_labels: [skip], regex: 'yes', action: drop}
      - {source_labels: [__address__], regex: 'old:(.*)', target_label: __address__, replacement: 'new:$1'}";
    let targets = "['https://me:pw@a:1/p', 'https://me:pw@old:2/p?gc=1', {endpoint: b:1, labels: {skip: 'yes'}}]";
    let listed = plan(&format!("profiles: [heap]\ntargets: {targets}\n{rules}")).listed;
    assert_eq!(listed[0].as_ref().unwrap().base, "https://me:pw@a:1/p".parse().unwrap());
    assert_eq!(listed[1].as_ref().unwrap().base, "https://new:2/p?gc=1".parse().unwrap());
    assert_eq!(urls(&listed[2]), "dropped by relabel_configs[0]");
}

#[test]
fn mistakes_in_discovery_and_sharding_say_where_and_what() {
    for (yaml, expected) in [
        ("discovery: {}", "nothing to scrape"),
        ("discovery: {files: ['a/***']}", "discovery.files[0]: invalid glob"),
        ("discovery: {files: ['http://a/b']}", "under `discovery.http`"),
        ("discovery: {http: [{url: a:1, refresh_interval: 1ms}]}", "discovery.http[0].refresh_interval"),
        ("discovery: {http: [{url: a:1}, {url: a:1}]}", "http[0] has this URL too"),
        ("file_sd_configs: []", "discovery: {files:"),
        ("targets: [a:1]\nsharding: {index: web-3, count: 3}", "sharding.index: there is no shard 3: 3 shards are"),
        ("targets: [a:1]\nsharding: {index: 0, count: 0}", "sharding.count"),
        ("targets: [a:1]\nsharding: {index: web-6d4b9-x7k2p, count: 3}", "a Deployment have no number"),
        ("targets: [a:1]\nrelabel_configs: [{target_label: __scheme__, replacement: ftp}]", "after `relabel_configs`"),
        #[cfg(feature = "kubernetes")]
        ("discovery: {kubernetes: {node: a}}\nsharding: {index: 0, count: 2}", "sharding: with the node filter"),
    ] {
        let error = check::<Pprof>(yaml).unwrap_err();
        assert!(error.contains(expected), "{yaml} gave: {error}");
    }
}

#[test]
#[cfg(feature = "kubernetes")]
fn the_key_kubernetes_needs_no_value() {
    check::<Pprof>("discovery:\n  kubernetes:").unwrap();
}

#[test]
fn an_instance_copied_from_the_address_still_tells_queries_apart() {
    let rules = "relabel_configs: [{source_labels: [__address__], target_label: instance}]";
    let [plain, first, second] = ["", "?app=first", "?app=second"].map(|query| {
        let Ok(target) = discovered(rules, &format!("__address__=a:1{query}")) else { panic!("it is skipped") };
        target.resource().text("service.instance.id").unwrap().to_owned()
    });
    assert_eq!(plain, "a:1");
    assert!(first != second && first.starts_with("a:1;query=") && !first.contains("first"), "{first}, {second}");
}

fn instance(outcome: &Outcome) -> String {
    outcome.as_ref().unwrap().resource().text("service.instance.id").unwrap().to_owned()
}

#[test]
fn any_instance_that_a_rule_makes_tells_queries_apart() {
    let addresses = ["a:1?app=first", "a:1?app=second"];
    let marks = addresses.map(|address| instance(&discovered("", &format!("__address__={address}"))).split_off(3));
    assert_ne!(marks[0], marks[1]);
    for (rule, made) in [
        ("target_label: instance", "a:1"),
        ("target_label: instance, regex: '(.*):1'", "a"),
        ("target_label: service.instance.id, replacement: 'eu/$1'", "eu/a:1"),
    ] {
        let rules = format!("relabel_configs: [{{source_labels: [__address__], {rule}}}]");
        let listed = plan(&format!("{rules}\ntargets: {addresses:?}")).listed;
        for ((address, mark), listed) in addresses.iter().zip(&marks).zip(&listed) {
            let found = discovered(&rules, &format!("__address__={address} instance=old"));
            assert_eq!([instance(&found), instance(listed)], [0, 1].map(|_| format!("{made}{mark}")), "{rule}");
        }
    }
}

#[test]
fn an_instance_that_is_given_or_made_from_a_parameter_stays_as_it_is() {
    let rules = "relabel_configs: [{source_labels: [__param_app], regex: '(.+)', target_label: instance}]";
    for text in ["a:1 __param_app=web-1", "a:1?key=k instance=web-1", "a:1?key=k service.instance.id=web-1"] {
        assert_eq!(instance(&discovered(rules, &format!("__address__={text}"))), "web-1", "{text}");
    }
}

#[test]
fn a_target_shows_no_token_of_its_requests() {
    let settings = "profiles: [{name: heap, params: {a: hunter2}}]";
    let target = discovered(settings, "__address__=a:1?b=hunter2 __profile_path__=/heap?c=hunter2").unwrap();
    assert_eq!(target.entries[0].url(&target.base, None).query(), Some("b=hunter2&c=hunter2&a=hunter2"));
    assert!(!format!("{target:?}").contains("hunter2"), "{target:?}");
}
