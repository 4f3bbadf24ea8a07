//! TLS, client certificates and credentials.

use serde_json::{Value, json};
use tokio_rustls::rustls::ALL_VERSIONS;
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tonic::Code;

use crate::push::otlp::clients::{Grpc, Wire};
use crate::push::otlp::gateway::{Gateway, cpu, cpu_of_size};
use crate::support::process::Home;
use crate::support::tls::Authority;

fn write_certificate(home: &Home, authority: &Authority) -> Value {
    let (certificate, key) = authority.issue();
    home.write("cert.pem", certificate);
    home.write("key.pem", key);
    json!({"cert_file": "cert.pem", "key_file": "key.pem"})
}

#[test]
fn tls_serves_both_protocols_and_only_the_allowed_versions() {
    let authority = Authority::new();
    let (certificate, key) = authority.issue();
    let gateway = Gateway::start(&[("*.tls", json!({"cert_pem": certificate, "key_pem": key, "min_version": "1.3"}))]);
    let http = gateway.http.address();
    // A health check is no refusal.
    drop(gateway.wire());
    Grpc::to(gateway.grpc.address(), Some(authority.client(None, ALL_VERSIONS))).export(cpu(1)).unwrap();
    Wire::secure(http, authority.client(None, &[&TLS13])).push(&cpu(2), &[]);

    assert!(gateway.wire().try_push(&cpu(100), &[]).is_err());
    gateway.profpipe.wait_for_line("the client does not speak TLS");
    assert!(Wire::secure(http, authority.client(None, &[&TLS12])).try_push(&cpu(100), &[]).is_err());
    gateway.wait_for_refusals("tls_handshake", 2);
    assert_eq!(gateway.final_total(), 3);
}

#[test]
fn a_new_certificate_serves_new_connections_and_closes_none() {
    let (home, old, new) = (Home::new(), Authority::new(), Authority::new());
    let gateway = Gateway::start_in(home.clone(), &[("*.tls", write_certificate(&home, &old))]);
    let connect = |authority: &Authority| Wire::secure(gateway.http.address(), authority.client(None, ALL_VERSIONS));
    let mut kept = connect(&old);
    kept.push(&cpu(1), &[]);

    write_certificate(&gateway.home, &new);
    gateway.reload(&[]);
    connect(&new).push(&cpu(2), &[]);
    kept.push(&cpu(4), &[]);
    assert!(connect(&old).try_push(&cpu(100), &[]).is_err());
    assert_eq!(gateway.final_total(), 7);
}

#[test]
fn a_certificate_and_a_token_each_rotate_while_the_other_is_wrong() {
    let (home, [old, new]) = (Home::new(), [(); 2].map(|()| Authority::new()));
    home.write("token", "first");
    let (tls, auth) = (write_certificate(&home, &old), json!({"bearer_token_file": "token"}));
    let gateway =
        Gateway::start_in(home.clone(), &[("*.tls", tls), ("*.auth", auth), ("service.reload.watch", json!(true))]);
    let wait_until_let_in = |authority: &Authority, token: &str| {
        gateway.profpipe.wait_until(&format!("the token `{token}` is let in"), || {
            let mut wire = Wire::secure(gateway.http.address(), authority.client(None, ALL_VERSIONS));
            wire.try_push(&cpu(1), &[&format!("Authorization: Bearer {token}")]).is_ok_and(|reply| reply.status == 200)
        });
    };

    home.write("cert.pem", new.issue().0);
    home.write("key.pem", new.issue().1);
    for file in ["cert.pem", "key.pem"] {
        gateway.profpipe.wait_for_line(&format!("keeps what it last read in {file}"));
    }
    home.write("token", "second");
    wait_until_let_in(&old, "second");

    home.write("token", "two\nlines");
    gateway.profpipe.wait_for_line("keeps what it last read in token");
    write_certificate(&home, &new);
    wait_until_let_in(&new, "second");
}

#[test]
fn a_client_needs_a_certificate_from_a_current_authority() {
    let (home, [own, first, second]) = (Home::new(), [(); 3].map(|()| Authority::new()));
    home.write("clients.pem", first.pem());
    let keys = [("*.tls", write_certificate(&home, &own)), ("*.tls.client_ca_file", json!("clients.pem"))];
    let gateway = Gateway::start_in(home, &keys);
    let connect = |issuer| Wire::secure(gateway.http.address(), own.client(issuer, ALL_VERSIONS));
    Grpc::to(gateway.grpc.address(), Some(own.client(Some(&first), ALL_VERSIONS))).export(cpu(1)).unwrap();
    for issuer in [None, Some(&second)] {
        let error = connect(issuer).try_push(&cpu(100), &[]).unwrap_err().to_string();
        assert!(error.contains("alert"), "the client learns why: {error}");
    }
    gateway.wait_for_refusals("tls_handshake", 2);

    let mut early = connect(Some(&first));
    early.push(&cpu(2), &[]);
    gateway.home.write("clients.pem", first.pem() + &second.pem());
    gateway.reload(&[]);
    early.push(&cpu(4), &[]);
    let mut late = connect(Some(&second));
    late.push(&cpu(8), &[]);

    gateway.home.write("clients.pem", second.pem());
    gateway.reload(&[]);
    assert!(early.gets_closed());
    late.push(&cpu(16), &[]);
    assert_eq!(gateway.final_total(), 31);
}

#[test]
fn only_the_current_credentials_are_let_in() {
    let gateway = Gateway::start(&[("*.auth", json!({"bearer_token": "open-sesame"}))]);
    let (channel, mut wire) = (gateway.channel(), gateway.wire());
    channel.export_with(cpu(1), None, &[("authorization", "Bearer open-sesame")]).unwrap();
    assert_eq!(channel.export(cpu(100)).unwrap_err().code(), Code::Unauthenticated);
    for wrong in
        ["Bearer open-sesam", "Bearer open-sesame2", "Bearer OPEN-SESAME", "Basic open-sesame", "open-sesame", "Bearer"]
    {
        let reply = wire.try_push(&cpu_of_size(100, 1 << 20), &[&format!("Authorization: {wrong}")]).unwrap();
        assert_eq!((reply.status, &*reply.headers["www-authenticate"]), (401, "Bearer realm=\"profpipe\""), "{wrong}");
    }
    wire.push(&cpu(2), &["Authorization: bearer open-sesame"]);

    gateway.reload(&[("*.auth", json!({"basic": {"username": "Aladdin", "password": "open sesame"}}))]);
    let stale = wire.try_push(&cpu(100), &["Authorization: Bearer open-sesame"]).unwrap();
    assert_eq!((stale.status, &*stale.headers["www-authenticate"]), (401, "Basic realm=\"profpipe\""));
    wire.push(&cpu(4), &["Authorization: Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="]);

    assert_eq!(gateway.refused("unauthenticated"), 8);
    assert_eq!(gateway.final_total(), 7);
    assert_eq!(gateway.profpipe.log_lines("refused a request from 127.0.0.1").len(), 1, "repeats are not logged");
    assert!(!gateway.profpipe.stderr().contains("sesam"));
}
