//! The status page: static files that are part of the binary, and read the admin API from the browser.
//!
//! They hold no data. Their policy allows no inline script or style, no other origin, and no markup made from text.

use profpipe_transport::http::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use profpipe_transport::{ServerResponse, StatusCode};

use super::reply::response;

/// The one trusted type is for reading the server's flame graph in a document that is never shown.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'self'; \
    require-trusted-types-for 'script'; trusted-types flamegraph";

const INDEX: &str = include_str!("assets/index.html");

macro_rules! assets {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "app.js",
    "base.css",
    "configuration.js",
    "dom.js",
    "findings.js",
    "flame-graph.js",
    "flame-model.js",
    "flame.css",
    "format.js",
    "icon.svg",
    "overview.js",
    "pipeline.js",
    "processes.js",
    "profiles.js",
    "rates.js",
    "route.js",
    "selection.js",
    "targets.js",
    "timeline.js",
    "top.js",
    "views.css",
    "widgets.js",
];

/// The file at a path, if the page has one there.
pub(super) fn answer(path: &str) -> Option<ServerResponse> {
    let (content_type, body) = if path == "/" {
        ("text/html; charset=utf-8", INDEX)
    } else {
        let wanted = path.strip_prefix("/assets/")?;
        let (name, body) = ASSETS.iter().find(|(name, _)| *name == wanted)?;
        (content_type(name), *body)
    };
    let mut response = response(StatusCode::OK, content_type, body);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
