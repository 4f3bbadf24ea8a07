//! Who may use the admin routes that are not open to all: a program on this machine, or the token's holder.
//!
//! A loopback peer alone is not enough. It may be a proxy, or a browser that a foreign page steers, which
//! gives itself away by its `Host` (DNS rebinding) or its `Origin` (a cross-site form). The token does not
//! excuse a cross-site request, since a browser adds Basic credentials by itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use profpipe_config::Secret;
use profpipe_transport::http::Request;
use profpipe_transport::http::header::{self, HeaderName, HeaderValue};
use profpipe_transport::http::uri::Authority;
use profpipe_transport::{ServerResponse, StatusCode};
use subtle::ConstantTimeEq;

use super::reply::error;

/// Not all of 127.0.0.0/8: a service mesh's sidecar hands on other hosts' requests from 127.0.0.6.
const LOCAL_PEERS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

/// What every reply gets unless its route has said otherwise. There is no CORS header, so no other site may read one.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser may give the page's own POST the origin `null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "SAMEORIGIN"),
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Denial {
    CrossSite,
    /// There is no token that could be given.
    NotLocal,
    NeedsToken,
}

impl Denial {
    pub(super) fn response(&self, path: &str) -> ServerResponse {
        let reply = |status, message| error(path, status, message);
        match self {
            Self::CrossSite => reply(StatusCode::FORBIDDEN, "a request from another site's page is refused"),
            Self::NotLocal => reply(
                StatusCode::FORBIDDEN,
                "this route needs a request from this machine to `localhost`; set `service.admin.token` to allow others",
            ),
            Self::NeedsToken => {
                let message =
                    "this route needs `service.admin.token`, as a bearer token or as the password of any user";
                let mut response = reply(StatusCode::UNAUTHORIZED, message);
                let challenge = r#"Basic realm="profpipe", charset="UTF-8""#;
                response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
                response
            }
        }
    }
}

pub(super) fn check<B>(request: &Request<B>, peer: SocketAddr, token: Option<&Secret>) -> Result<(), Denial> {
    let header =
        |name: &str| request.headers().get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default());
    let host = header("host").or(request.uri().authority().map(Authority::as_str)).unwrap_or_default();
    let is_cross_site = match (header("sec-fetch-site"), header("origin")) {
        // The browser's own verdict also holds behind a proxy that changes `Host`.
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, origin)| !origin.eq_ignore_ascii_case(host)),
        (None, None) => false,
    };
    let is_link_to_page =
        request.method().is_safe() && request.uri().path() == "/" && header("sec-fetch-dest") == Some("document");
    if is_cross_site && !is_link_to_page {
        return Err(Denial::CrossSite);
    }
    let is_proxied = PROXY_HEADERS.into_iter().any(|name| header(name).is_some());
    if LOCAL_PEERS.contains(&peer.ip().to_canonical()) && is_loopback(host) && !is_proxied {
        return Ok(());
    }
    let token = token.map(Secret::expose).filter(|token| !token.is_empty()).ok_or(Denial::NotLocal)?;
    let credentials = header("authorization").unwrap_or_default();
    let (scheme, credentials) = credentials.split_once(' ').unwrap_or((credentials, ""));
    let offered = match scheme.eq_ignore_ascii_case("bearer") {
        true => Some(credentials.trim().as_bytes().to_vec()),
        false => password(credentials.trim()).filter(|_| scheme.eq_ignore_ascii_case("basic")),
    };
    // A token from a file often ends with a newline, which no header can carry.
    let is_right = offered.is_some_and(|offered| !offered.is_empty() && offered.ct_eq(token.trim().as_bytes()).into());
    if is_right { Ok(()) } else { Err(Denial::NeedsToken) }
}

fn password(basic: &str) -> Option<Vec<u8>> {
    let mut pair = BASE64_STANDARD.decode(basic).ok()?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some(pair.split_off(colon + 1))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

pub(super) fn secure(mut response: ServerResponse) -> ServerResponse {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(peer: &str, headers: &[(&str, &str)], token: Option<&str>) -> bool {
        let request =
            headers.iter().fold(Request::post("/-/reload"), |request, (name, value)| request.header(*name, *value));
        check(&request.body(()).unwrap(), peer.parse().unwrap(), token.map(Secret::from).as_ref()).is_ok()
    }

    #[test]
    fn a_local_program_needs_no_token() {
        for host in ["localhost:8888", "127.0.0.1:8888", "[::1]:8888"] {
            assert!(is_allowed("127.0.0.1:1", &[("host", host)], Some("secret")));
        }
        assert!(is_allowed("[::ffff:127.0.0.1]:1", &[("host", "localhost"), ("origin", "http://localhost")], None));
    }

    #[test]
    fn a_steered_browser_is_refused() {
        assert!(!is_allowed("127.0.0.1:1", &[("host", "localhost.example:8888")], None));
        assert!(!is_allowed("127.0.0.1:1", &[("host", "localhost:8888"), ("origin", "https://example.com")], None));
        assert!(!is_allowed("127.0.0.1:1", &[("host", "localhost:8888"), ("origin", "null")], None));
        assert!(!is_allowed("127.0.0.1:1", &[("host", "localhost:8888"), ("sec-fetch-site", "cross-site")], None));
        assert!(!is_allowed("127.0.0.1:1", &[], None));
    }

    #[test]
    fn another_machine_needs_the_token() {
        let with = |value| [("host", "localhost"), ("authorization", value)];
        assert!(is_allowed("192.0.2.1:1", &with("Bearer secret"), Some("secret")));
        assert!(is_allowed("192.0.2.1:1", &with("bearer secret"), Some("secret\n")));
        assert!(!is_allowed("192.0.2.1:1", &with("Bearer secre"), Some("secret")));
        assert!(!is_allowed("192.0.2.1:1", &with("Bearer "), Some("")));
        assert!(!is_allowed("192.0.2.1:1", &with("Bearer "), Some(" ")));
        assert!(!is_allowed("192.0.2.1:1", &with("Bearer secret"), None));
    }
}
