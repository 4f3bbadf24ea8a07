//! Files as people save them, and sources laid over one another.

use profpipe_config::{Duration, Error, Source, hash, load};
use serde_json::{Value, json};

use crate::settings::{Auth, Compression, CustomProfile, Profile, Settings, env, node, settings};

const PLAIN: &str = "name: größe\nport: 80\nlabels:\n  note: |\n    a\n    b\ntargets:\n  - endpoint: a\n";

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn every_way_of_saving_a_file_means_the_same() {
    let expected = settings(PLAIN);
    assert_eq!((&*expected.name, &*expected.labels["note"]), ("größe", "a\nb\n"));
    let marked = format!("\u{feff}{PLAIN}");
    let json = "{\n\t\"port\": 80,\n\t\"name\": \"gr\\u00f6ße\",\n\t\"labels\": {\"note\": \"a\\nb\\n\"},\n\t\"targets\": [{\"endpoint\":\"a\"}]\n}";
    let variants = [
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked.replace('\n', "\r\n"), u16::to_be_bytes),
        PLAIN.replace('\n', "\r").into_bytes(),
        PLAIN.replace('\n', "\r\n").into_bytes(),
        PLAIN.trim_end().into(),
        PLAIN.replace("port: 80", "\n\t\nport:\t'80'  # why\t").into_bytes(),
        format!("%YAML 1.2\n---\n{PLAIN}...\n").into_bytes(),
        format!("# header\n---\n---\n{PLAIN}---\n").into_bytes(),
        json.into(),
    ];
    for bytes in variants {
        let source = Source::from_bytes("c.yaml", &bytes).unwrap();
        let root = load(std::slice::from_ref(&source), &[], &env(&[])).unwrap();
        assert_eq!(root.deserialize::<Settings>().unwrap(), expected, "{:?}", source.text);
        assert_eq!(root.fingerprint(), node(PLAIN).fingerprint(), "{:?}", source.text);
    }
}

#[test]
fn other_encodings_are_refused_at_the_first_bad_byte() {
    let error = Source::from_bytes("c.yaml", b"port: 1\nname: gr\xf6n").unwrap_err();
    assert_eq!(error.to_string(), "c.yaml:2:9: the text is neither UTF-8 nor UTF-16; save it as UTF-8");
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let unmarked = Source::from_bytes("c.yaml", &utf16("port: 1", to_bytes)).unwrap();
        let error = load(&[unmarked], &[], &env(&[])).unwrap_err();
        assert!(error.to_string().ends_with("UTF-16 without a byte-order mark: save it as UTF-8"), "{error}");
    }
}

#[test]
fn the_field_decides_how_a_scalar_is_read() {
    let read = settings(
        "title: 1.10\nport: '0x50'\nratio: \"1e-1\"\nwatch: 'True'\nworkers: 1_000\ninterval: 0\n\
         labels: {1: 007, b: no, c: 'null', d: !!str ~}\npassword: 0123\ncompression: none\n\
         auth: {bearer_token: 1e3}\nprofiles: [cpu, 1.10, {path: 5}]",
    );
    assert_eq!((&*read.name, read.port, read.ratio, read.watch), ("1.10", 80, 0.1, true));
    assert_eq!(read.workers.unwrap().get(), 1000);
    assert_eq!(read.interval, Some(Duration::from_secs(0)));
    assert_eq!(json!(read.labels), json!({"1": "007", "b": "no", "c": "null", "d": "~"}));
    assert_eq!(read.password, Some("0123".into()));
    assert_eq!(read.compression, Some(Compression::None));
    assert_eq!(read.auth, Some(Auth::BearerToken("1e3".into())));
    let custom = Profile::Custom(CustomProfile { path: "5".into() });
    assert_eq!(read.profiles, [Profile::Name("cpu".into()), Profile::Name("1.10".into()), custom]);
}

#[test]
fn null_is_empty() {
    assert_eq!(settings("tls:\nlabels: ~\ntargets: null\ninterval:"), Settings::default());
    let component = node("delta:").get("delta").unwrap();
    assert_eq!(component.deserialize::<Settings>().unwrap(), Settings::default());
}

#[test]
fn a_written_key_beats_a_merged_one_and_earlier_maps_beat_later_ones() {
    let root = node("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {'<<': *a}");
    let value: Value = root.deserialize().unwrap();
    assert_eq!(value["c"], json!({"x": 3, "y": 1, "z": 2}));
    assert_eq!(value["d"], json!({"<<": {"x": 1, "y": 1}}));
}

fn layered<T: serde::de::DeserializeOwned>(texts: &[&str], overrides: &[&str]) -> Result<T, Error> {
    let named = |(text, number): (&&str, u32)| Source::new(format!("{number}.yaml"), *text);
    let sources: Vec<Source> = texts.iter().zip(1..).map(named).collect();
    let overrides: Vec<String> = overrides.iter().map(ToString::to_string).collect();
    load(&sources, &overrides, &env(&[("T_A", "a")]))?.deserialize()
}

#[test]
fn maps_merge_and_all_else_is_replaced() {
    let texts = [
        "map: {a: 1, b: {c: 1}}\nlist: [1, 2]\nwiped: {a: 1}\nreborn: {a: 1}\ngone: ${T_UNSET}",
        "map: {b: {d: 2}}\nlist: [3]\nwiped:\nreborn:\ngone: 2",
        "reborn: {b: 3}\nmap::b::c: 3",
    ];
    assert_eq!(
        layered::<Value>(&texts, &[]).unwrap(),
        json!({"map": {"a": 1, "b": {"c": 3, "d": 2}}, "list": [3], "wiped": null, "reborn": {"b": 3}, "gone": 2})
    );
}

#[test]
fn overriding_an_alias_leaves_its_anchor_alone() {
    let value: Value = layered(&["a: &a {x: 1}\nb: *a"], &["b.x=2"]).unwrap();
    assert_eq!(value, json!({"a": {"x": 1}, "b": {"x": 2}}));
}

#[test]
fn set_takes_a_path_and_yaml() {
    let flags = ["a.b=0", "a::b=1", "a.c=[x, y]", "a.d=k=v", "a.e=", "a.f=${T_A}", "a={service.name: s}"];
    assert_eq!(
        layered::<Value>(&["a: {z: 9}"], &flags).unwrap(),
        json!({"a": {"z": 9, "b": 1, "c": ["x", "y"], "d": "k=v", "e": null, "f": "a", "service.name": "s"}})
    );
}

#[test]
#[rustfmt::skip]
fn an_error_names_the_layer_that_caused_it() {
    let table: [(&[&str], &[&str], &str); 9] = [
        (&["tls: {insecure: 2}", "tls: {ca_file: }"], &[], "1.yaml:1:17: tls.insecure: expected `true` or `false`"),
        (&["tls: {insecure: true}", "\ntls: {insecure: 2}"], &[], "2.yaml:2:17: tls.insecure: expected `true` or `false`"),
        (&["port: 1", ""], &[], "2.yaml: the configuration is empty"),
        (&[], &[], "no configuration was given"),
        (&["port: 1"], &["tls.insecur=hunter2"], "--set tls.insecur: unknown key; did you mean `insecure`?"),
        (&["port: 1"], &["password:hunter2"], "--set: expected `PATH=VALUE`; for example, `--set exporters.debug.verbosity=detailed`"),
        (&["port: 1"], &["tls..insecure=true"], "--set tls..insecure: the path has an empty key"),
        (&["port: 1"], &["targets[0].endpoint=a"], "--set targets[0].endpoint: a path cannot reach into a list; set the whole list, as in `key=[a, b]`"),
        (&["targets: [{endpoint: b}]"], &["targets.0.endpoint=a"], "--set targets.0.endpoint: targets: a path cannot reach into a list; set the whole list, as in `key=[a, b]`"),
    ];
    for (texts, overrides, expected) in table {
        assert_eq!(layered::<Settings>(texts, overrides).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_file_of_alloy_is_called_one() {
    let source = Source::new("config.alloy", "pyroscope.scrape \"shop\" {\n}\n");
    let error = profpipe_config::load(&[source], &[], &profpipe_config::Environment::system()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "config.alloy: profpipe reads YAML, not Alloy's syntax; docs/migrating.md translates its components"
    );
}

#[test]
fn the_hash_follows_the_texts_and_not_their_names() {
    let source = |text| Source::new("a", text);
    let hashes = [
        hash(&[source("ab")], &[]),
        hash(&[source("a"), source("b")], &[]),
        hash(&[source("b"), source("a")], &[]),
        hash(&[source("a")], &["b".into()]),
    ];
    assert_eq!(hashes.iter().collect::<std::collections::BTreeSet<_>>().len(), 4);
    assert_eq!(hashes[0], hash(&[Source::new("elsewhere", "ab")], &[]));
    assert!(hashes[0].len() == 16 && u64::from_str_radix(&hashes[0], 16).is_ok());
}
