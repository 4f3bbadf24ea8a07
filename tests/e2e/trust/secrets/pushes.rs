//! What senders may do, and what becomes of the credentials that they send.

use serde_json::{Value, json};

use super::canary::{self, assert_clean, assert_clean_files, assert_clean_output, assert_clean_to_the_end, in_url};
use crate::support::backend::{Backend, Behaviour, Protocol};
use crate::support::datadog::{self, Upload};
use crate::support::net::Port;
use crate::support::otlp_client::{Export, Shape};
use crate::support::pprof::Builder;
use crate::support::process::{CONFIG, Home, Profpipe, written_profiles};
use crate::support::scene::{with, with_exporter};

const RECEIVERS: [&str; 3] = ["pyroscope", "datadog", "otlp"];

struct Doors([Port; 3]);

impl Doors {
    fn new() -> Self {
        Self([(); 3].map(|()| Port::reserve()))
    }

    fn config(&self) -> Value {
        let [pyroscope, datadog, otlp] = self.0.each_ref().map(|port| json!({"endpoint": port.address()}));
        json!({
            "receivers": {"pyroscope": pyroscope, "datadog": datadog, "otlp": {"protocols": {"http": otlp}}},
            "exporters": {"debug": {"verbosity": "detailed"}},
            "service": {
                "admin": {"endpoint": "127.0.0.1:0"},
                "shutdown_timeout": "100ms",
                "pipelines": {"profiles": {"receivers": RECEIVERS, "exporters": ["debug"]}},
            },
        })
    }

    /// Sends each receiver a profile with the label `tenant.id: claimed`, or else garbage, and returns the statuses.
    fn push(&self, query: &str, headers: &[&str], is_sound: bool) -> [u16; 3] {
        let profile = Builder::cpu().sample(&["work"], &[1, 7]).build().to_gzip();
        let upload = Upload::new("go", "service:shop,tenant.id:claimed", vec![("cpu.pprof", profile)]);
        let cpu = ("cpu", "nanoseconds");
        let mut export = Export::new("shop").profile(cpu, (cpu, 1), Shape::Total, [(&["work"][..], 7)]).json();
        let attributes = export["resourceProfiles"][0]["resource"]["attributes"].as_array_mut().unwrap();
        attributes.push(json!({"key": "tenant.id", "value": {"stringValue": "claimed"}}));
        let requests = [
            (
                "/ingest?name=shop.cpu%7Btenant.id=claimed%7D&".to_owned(),
                "content-type: text/plain".to_owned(),
                b"work 7".to_vec(),
            ),
            (format!("{}?", datadog::PATH), upload.header_lines().concat(), upload.body()),
            (
                "/v1development/profiles?".to_owned(),
                "content-type: application/json".to_owned(),
                export.to_string().into(),
            ),
        ];
        std::array::from_fn(|door| {
            let (target, content_type, body) = &requests[door];
            let headers: Vec<_> = headers.iter().copied().chain([&**content_type]).map(str::to_owned).collect();
            let body = if is_sound { &body[..] } else { b"\x1f\x8bgarbage" };
            datadog::exchange(&self.0[door].address().to_string(), &format!("POST {target}{query}"), &headers, body)
                .status
        })
    }
}

fn refused(profpipe: &Profpipe, reason: &str) -> f64 {
    profpipe.metric("profpipe_receiver_refused_requests_total", &[("reason", reason)])
}

#[test]
fn a_senders_credentials_go_no_further_than_the_receiver() {
    let (doors, home) = (Doors::new(), Home::new());
    let backends = [Protocol::OtlpHttp, Protocol::Pyroscope, Protocol::Datadog].map(Backend::start);
    let mut config = with(doors.config(), "service.storage.directory", "storage");
    for backend in &backends {
        backend.set(Behaviour::unavailable());
        config = with_exporter(config, backend.protocol().exporter(), backend.exporter());
    }
    let config = with(config, "exporters.otlp_http.upload_metadata", true);
    home.write(CONFIG, with_exporter(config, "file", json!({"directory": "exported", "format": "otlp"})));
    let profpipe = home.start(&["--config", CONFIG, "--log-level", "debug"]);
    let tap = home.start(&[
        "tap",
        "profiles",
        "--admin",
        &profpipe.admin().to_string(),
        "--json",
        "--save",
        "tapped",
        "-n",
        "3",
    ]);

    let names = ["Authorization: Bearer", "DD-API-KEY:", "Proxy-Authorization: Bearer", "Cookie: session="];
    let headers = names.map(|name| format!("{name} {}", canary::mint()));
    let (headers, query) = (headers.each_ref().map(String::as_str), format!("key={}", in_url(&canary::mint())));
    assert!(doors.push(&query, &headers, false).iter().all(|status| (400..500).contains(status)));
    tap.wait_until("the tap has seen three", || {
        assert_eq!(doors.push(&query, &headers, true), [200; 3]);
        written_profiles(&home.path("tapped")).len() >= 3
    });
    tap.wait_for_exit();
    assert_clean_output(&tap);
    profpipe.wait_until("each backend is asked", || backends.iter().all(|backend| backend.refusals() > 0));

    assert_clean_to_the_end(&profpipe);
    for directory in ["storage", "exported", "tapped"] {
        assert!(assert_clean_files(&home.path(directory)) >= 3, "{directory}");
    }
    for request in backends.iter().flat_map(Backend::requests) {
        assert_clean("a request's head", format!("{:?}", request.headers));
        assert_clean("a request's body", &request.body);
    }
}

#[test]
fn a_web_page_cannot_push() {
    let doors = Doors::new();
    let profpipe = Home::new().run(doors.config());
    profpipe.admin();
    // The last is what a page sends whose host name has been pointed at loopback.
    for header in
        ["Origin: https://example.com", "Origin: null", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-origin"]
    {
        assert_eq!(doors.push("", &[header], true), [400; 3], "{header}");
    }
    assert_eq!(doors.push("", &["Sec-Fetch-Mode: cors"], true), [200; 3], "Node's fetch sends this");
    let accepted = |receiver| {
        profpipe.metric("profpipe_receiver_profiles_total", &[("receiver", receiver), ("outcome", "accepted")])
    };
    assert_eq!((RECEIVERS.map(accepted), refused(&profpipe, "web_page")), ([1.0; 3], 12.0));
}

#[test]
fn a_rule_overrides_the_tenant_that_a_sender_claims() {
    let tenants = |rules: Value| {
        let (doors, backend) = (Doors::new(), Backend::start(Protocol::Pyroscope));
        let config = with_exporter(doors.config(), "pyroscope", with(backend.exporter(), "tenant_from", "tenant.id"));
        let config = with(
            with(config, "processors.relabel.resource", rules),
            "service.pipelines.profiles.processors",
            ["relabel"],
        );
        let profpipe = Home::new().run(config);
        profpipe.admin();
        assert_eq!([doors.push("", &[], true), doors.push("", &["X-Scope-OrgID: claimed"], true)], [[200; 3]; 2]);
        profpipe.wait_until("all have arrived", || backend.requests().len() >= 6);
        Vec::from_iter(backend.requests().iter().map(|request| request.header("x-scope-orgid").to_owned()))
    };
    assert_eq!(tenants(json!([{"target_label": "other", "replacement": "team-a"}])), ["claimed"; 6]);
    assert_eq!(tenants(json!([{"target_label": "tenant.id", "replacement": "team-a"}])), ["team-a"; 6]);
}
