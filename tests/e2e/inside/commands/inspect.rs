//! `inspect` on every format, from files, pipes and servers.

use std::io::Write;

use prost::Message;
use serde_json::json;

use super::*;
use crate::support::compression::gzip;
use crate::support::net::Port;
use crate::support::target::{CPU, HEAP, Reply, Target};

#[test]
fn the_report_has_every_fact_of_a_profile() {
    let mut profile = cpu();
    let key = profile.string_table.len() as i64;
    profile.string_table.extend(["route", "/cart", "/pay"].map(str::to_owned));
    for (sample, value) in profile.sample.iter_mut().zip([key + 1, key + 2]) {
        sample.label.push(proto::Label { key, str: value, ..Default::default() });
    }
    let bytes = profile.encode_to_vec();
    let expected = format!(
        "\
Input    cpu.pb
Format   pprof
Size     {} B, not compressed
Kind     cpu
Window   10.00 s from 2026-03-01T12:00:00.000Z
Period   10.00 ms of cpu
Samples  3

Sample type  Unit             Total  Temporality
samples      count               10  delta
cpu          nanoseconds  100.00 ms  delta

Label  Samples  Values  Largest by cpu
route        2       2  /cart (60.0%), /pay (30.0%)

Mapping      Addresses              Named  Build id
/app/server  0x400000-0x100400000  3 of 3  -

    Self      %      Total       %  Function (3 of 3, by cpu)
60.00 ms  60.0%   60.00 ms   60.0%  parse
30.00 ms  30.0%   90.00 ms   90.0%  walk
10.00 ms  10.0%  100.00 ms  100.0%  main
",
        bytes.len()
    );
    assert_eq!(run(&home_with("cpu.pb", bytes), &["inspect", "cpu.pb"]).text(), expected);
}

#[test]
fn flags_choose_the_sample_type_the_order_and_the_count() {
    let report = inspect(&cpu().to_gzip(), &["--json", "--type", "samples", "--sort", "cum", "--top", "2"]).json();
    let functions = json!([{"name": "main", "self": 1, "total": 10}, {"name": "walk", "self": 3, "total": 9}]);
    let top = json!({"type": "samples", "unit": "count", "magnitude": 10, "function_count": 3, "functions": functions});
    assert_eq!(report["profiles"][0]["top"], top);
    inspect(&cpu().to_gzip(), &["--type", "space"])
        .assert_fails(2, "no sample type `space`, but:\n  1  cpu: samples, cpu");
}

#[test]
fn every_format_is_told_apart_under_every_compression() {
    let lz4 = |bytes: &[u8]| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let binary_cpu = [0u64, 3, 0, 10_000, 0, 7, 1, 0x40_1000, 0, 1, 0].map(u64::to_le_bytes).concat();
    for (format, total, plain) in [
        ("pprof", 100_000_000, cpu().encode_to_vec()),
        ("otlp", 700, export("cart", 700).message().encode_to_vec()),
        ("otlp_json", 700, format!("\u{feff}{:#}", export("cart", 700).json()).into_bytes()),
        ("folded", 42, b"\n\n\nmain;work 40\nmain 2\n".to_vec()),
        ("legacy", 70_000_000, binary_cpu),
    ] {
        let zstd = zstd::encode_all(&*plain, 1).unwrap();
        for (codec, bytes) in
            [(Some("gzip"), gzip(&plain)), (Some("zstd"), zstd), (Some("lz4"), lz4(&plain)), (None, plain)]
        {
            let report = inspect(&bytes, &["--json"]).json();
            let found = (&report["format"], &report["compression"], &report["profiles"][0]["top"]["magnitude"]);
            assert_eq!(found, (&json!(format), &json!(codec), &json!(total)));
        }
    }
}

#[test]
fn every_legacy_text_is_named() {
    for (file, description, kind) in [
        ("contention", "contention profile", "mutex"),
        ("folded", "folded stacks", "cpu"),
        ("go-goroutine", "Go's profile of counts", "goroutine"),
        ("go-heap", "Go's heap profile", "heap"),
        ("go-mutex", "Go's mutex profile", "mutex"),
        ("gperftools-heap", "gperftools' heap profile", "heap"),
        ("java-contention", "contention profile", "mutex"),
        ("java-heap", "Java heap profile", "heap"),
        ("jemalloc", "jemalloc's heap dump", "heap"),
        ("threads", "thread profile", "thread"),
    ] {
        let bytes = std::fs::read(in_repository(&format!("profile/tests/legacy/{file}.txt"))).unwrap();
        let report = inspect(&bytes, &["--json"]).json();
        assert!(report["format_description"].as_str().unwrap().starts_with(description), "{file}: {report}");
        assert_eq!(report["profiles"][0]["kind"], kind, "{file}");
    }
}

#[test]
fn all_resources_and_requests_of_an_otlp_file_are_shown() {
    let requests = [export("cart", 700), export("shop", 900)];
    let lines = requests.each_ref().map(|request| format!("{}\n", request.json())).concat().into_bytes();
    let frame = |bytes: Vec<u8>| [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat();
    let framed = requests.each_ref().map(|request| frame(request.message().encode_to_vec())).concat();
    for bytes in [two_resources().encode_to_vec(), lines, framed] {
        assert_eq!(totals_by_service(&inspect(&bytes, &["--json"]).json()), [("cart", 700), ("shop", 900)]);
        assert_eq!(totals_by_service(&inspect(&bytes, &["--json", "--profile", "2"]).json()), [("shop", 900)]);
        assert!(inspect(&bytes, &[]).text().contains("Profile   2 of 2\nResource  service.name=shop\n"));
        inspect(&bytes, &["--profile", "3"]).assert_fails(2, "has no profile 3");
        inspect(&bytes[..bytes.len() - 9], &[]).assert_fails(2, "OTLP");
    }
}

#[test]
fn a_temporality_or_kind_that_is_only_a_guess_is_not_stated() {
    let types = [("alloc_space", "bytes"), ("inuse_space", "bytes"), ("inuse_objects", "count"), ("energy", "joules")];
    let bytes = Builder::new(&types, ("", ""), 0).sample(&["main"], &[1, 1, -1, 1]).build().to_gzip();
    let report = inspect(&bytes, &["--json"]).json();
    let found = [0, 1, 2, 3].map(|column| report["profiles"][0]["sample_types"][column]["temporality"].as_str());
    assert_eq!(found, [Some("cumulative"), Some("gauge"), Some("delta"), None]);

    let bytes = Builder::new(&[("contentions", "count"), ("delay", "nanoseconds")], ("", ""), 0).build().to_gzip();
    assert!(inspect(&bytes, &[]).text().contains("may also be a block profile"));
    let named = run(&home_with("block.pb.gz", bytes), &["inspect", "block.pb.gz"]);
    assert!(named.text().contains("Kind     block\n") && named.text().contains("SetBlockProfileRate"));
}

#[test]
fn otlp_has_one_kind_in_both_encodings_whatever_its_file_is_called() {
    let (delay, stack): (_, &[&str]) = (("delay", "nanoseconds"), &["lock", "main"]);
    let request = Export::new("cart").profile(delay, (("contentions", "count"), 1), Shape::Total, [(stack, 5)]);
    for bytes in [request.message().encode_to_vec(), request.json().to_string().into_bytes()] {
        let report = run(&home_with("blockchain.otlp", bytes), &["inspect", "blockchain.otlp", "--json"]).json();
        assert_eq!(report["profiles"][0]["kind"], "mutex");
    }
}

#[test]
fn a_location_whose_function_has_no_name_is_not_counted_as_named() {
    let mut profile = cpu();
    (profile.function[0].name, profile.function[0].system_name) = (0, 0);
    let report = inspect(&profile.to_gzip(), &[]);
    assert!(report.text().contains(" 2 of 3  -\n"), "{}", report.text());
    assert!(report.text().contains("Locations with no name: 1."), "{}", report.text());
}

#[test]
fn names_and_labels_stay_text() {
    let home = home_with(HOSTILE, hostile().to_gzip());
    assert_harmless(run(&home, &["inspect", HOSTILE]).text());
    assert_harmless(&run(&home, &["inspect", HOSTILE, "--type", "other"]).stderr);
    let json = run(&home, &["inspect", HOSTILE, "--json"]);
    assert_harmless(json.text());
    assert_eq!(json.json()["profiles"][0]["top"]["functions"][0]["name"], HOSTILE);
}

#[test]
fn a_url_is_read_as_people_type_it_and_its_secrets_are_not_shown() {
    let (target, home) = (Target::start(), Home::new());
    target.set(CPU, Reply::bytes(cpu().to_gzip()));
    let (address, port) = (target.address(), target.address().port());
    for server in [format!("localhost:{port}"), format!(":{port}"), format!("http://me:hunter2@{address}")] {
        let outcome = run(&home, &["inspect", &format!("{server}{CPU}?seconds=7&key=hunter2")]);
        assert!(outcome.text().contains("  parse\n") && !outcome.text().contains("hunter2"), "{}", outcome.text());
        assert_eq!(outcome.stderr, "", "no bar without a terminal");
    }
    assert!(target.scrapes(CPU).iter().all(|scrape| scrape.parameter("seconds") == Some("7")));
    assert!(target.scrapes(CPU)[2].headers.contains_key("authorization"));
}

#[test]
fn a_url_that_gives_no_profile_is_explained() {
    let (target, closed, home) = (Target::start(), Port::reserve(), Home::new());
    let fetch = |url: String| run(&home, &["inspect", &url]);
    let (address, url) = (target.address(), target.endpoint());
    fetch(address.to_string()).assert_fails(2, &format!("Try `{address}/debug/pprof/heap`"));
    fetch(url.clone()).assert_fails(1, &format!("`profpipe --target {url}`"));
    fetch(format!("{address}{HEAP}")).assert_fails(1, "status 404: Unknown profile; check the profile's name");
    fetch(format!("{}{HEAP}", closed.address())).assert_fails(1, "check that the program runs");

    target.set("/debug/pprof", Reply::text(200, "<html><title>/debug/pprof/</title>"));
    fetch(format!("{url}/debug/pprof"))
        .assert_fails(2, "Go's index of profiles, an HTML page; this is the address of a server");
    target.set(CPU, Reply::text(500, "Could not enable CPU profiling: cpu profiling already in use"));
    fetch(format!("{url}{CPU}")).assert_fails(1, "pause it on the status page");
    target.set(HEAP, Reply::text(502, HOSTILE));
    assert_harmless(&fetch(format!("{url}{HEAP}")).stderr);
}
