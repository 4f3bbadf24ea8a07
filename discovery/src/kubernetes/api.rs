//! The two requests that profpipe makes of the API server, with bounds on their time and size.

use std::time::Duration;

use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::Config;
use super::fault::{BAD_REPLY, CREDENTIALS, EXPIRED, FORBIDDEN, Fault, REFUSED, UNAUTHORIZED, UNREACHABLE};
use super::wire::{WirePod, or_default};

/// Pods in one page of a list: a few megabytes.
const PAGE_SIZE: &str = "250";
const MAX_PAGE_BYTES: usize = 64 << 20;
/// etcd stores at most 1.5 MiB for an object by default, and JSON is more verbose.
const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_STATUS_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The pods of one namespace, or of the whole cluster.
pub(super) struct Api<'a> {
    client: kube::Client,
    server: String,
    config: &'a Config,
    namespace: Option<&'a str>,
}

#[derive(Deserialize)]
pub(super) struct Page {
    pub(super) metadata: PageMetadata,
    #[serde(deserialize_with = "or_default")]
    pub(super) items: Vec<WirePod>,
}

#[derive(Deserialize)]
pub(super) struct PageMetadata {
    #[serde(rename = "resourceVersion")]
    pub(super) version: String,
    #[serde(default, rename = "continue")]
    pub(super) next: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
pub(super) enum Event {
    Added(WirePod),
    Modified(WirePod),
    Deleted(WirePod),
    Bookmark(WirePod),
    Error(Refusal),
}

/// Kubernetes's `Status` object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Refusal {
    code: u16,
    message: String,
}

impl<'a> Api<'a> {
    /// Reads the credentials anew. It sends nothing.
    pub(super) async fn new(config: &'a Config, namespace: Option<&'a str>) -> Result<Self, Fault> {
        let unusable = |why| Fault::new(CREDENTIALS, format_args!("no usable Kubernetes credentials: {why}"));
        let mut settings = credentials(config).await.map_err(unusable)?;
        settings.connect_timeout = Some(CONNECT_TIMEOUT);
        settings.default_retry = false;
        let authority = settings.cluster_url.authority().map_or("", |authority| authority.as_str());
        let server = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let client = kube::Client::try_from(settings).map_err(|error| unusable(explain(&error)))?;
        Ok(Self { client, server, config, namespace })
    }

    /// `token` is empty for the first page.
    pub(super) async fn list(&self, token: &str, deadline: Instant) -> Result<Page, Fault> {
        let mut body = self.get("list", &[("limit", PAGE_SIZE), ("continue", token)], deadline).await?;
        let mut bytes = Vec::new();
        while self.read(&mut body, &mut bytes, MAX_PAGE_BYTES, deadline).await? {}
        self.parse(&bytes)
    }

    /// The server is asked to end the watch after `length`, and is given up on at `deadline`.
    pub(super) async fn watch(&self, version: &str, length: Duration, deadline: Instant) -> Result<Events<'_>, Fault> {
        let seconds = length.as_secs().max(1).to_string();
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        let body = self.get("watch", &query, deadline).await?;
        Ok(Events { api: self, body, buffer: Vec::new(), searched: 0 })
    }

    async fn get(&self, verb: &str, query: &[(&str, &str)], deadline: Instant) -> Result<Body, Fault> {
        let selectors = self.config.selectors();
        let pairs = query.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let pairs = pairs.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)));
        let scope = self.namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let request = http::Request::get(format!("/api/v1{scope}/pods?{}", pairs.collect::<Vec<_>>().join("&")))
            .header(ACCEPT, "application/json")
            .header(http::header::USER_AGENT, concat!("profpipe/", env!("CARGO_PKG_VERSION")))
            .body(Body::empty())
            .map_err(|error| self.bad_reply(format_args!("a token that fits no request ({error})")))?;
        let response = timeout_at(deadline, self.client.send(request)).await.map_err(|_| self.silent())?;
        let (head, mut body) = response.map_err(|error| self.unreachable(&explain(&error)))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let mut bytes = Vec::new();
        while self.read(&mut body, &mut bytes, MAX_STATUS_BYTES, deadline).await == Ok(true) {}
        let refusal = serde_json::from_slice(&bytes).unwrap_or_default();
        Err(self.refused(verb, &Refusal { code: head.status.as_u16(), ..refusal }))
    }

    /// Appends the next piece of `body`, and returns whether there was one. Safe to cancel.
    async fn read(&self, body: &mut Body, bytes: &mut Vec<u8>, limit: usize, deadline: Instant) -> Result<bool, Fault> {
        let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| self.silent())? else {
            return Ok(false);
        };
        let data = frame.map_err(|error| self.unreachable(&explain(&error)))?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > limit {
            return Err(self.bad_reply(format_args!("a message of more than {} MiB", limit >> 20)));
        }
        bytes.extend_from_slice(&data);
        Ok(true)
    }

    fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Fault> {
        // The parser's own message would quote the reply.
        serde_json::from_slice(bytes)
            .map_err(|error| self.bad_reply(format_args!("something other than pods (see byte {})", error.column())))
    }

    pub(super) fn refused(&self, verb: &str, Refusal { code, message }: &Refusal) -> Fault {
        let message: String = message.chars().filter(|c| !c.is_control()).take(400).collect();
        let said = format!("the Kubernetes API server at {} answered {code}", self.server);
        let said = if message.is_empty() { said } else { format!("{said} ({message})") };
        match code {
            401 => Fault::new(UNAUTHORIZED, format_args!("{said}: it does not accept our token or certificate")),
            403 => {
                let role = self.namespace.map_or("a ClusterRole".into(), |name| format!("a Role in namespace {name}"));
                let rule = r#"{apiGroups: [""], resources: [pods], verbs: [list, watch]}"#;
                Fault::new(FORBIDDEN, format_args!("{said}: to {verb} pods, bind {role} with the RBAC rule {rule}"))
            }
            // A version from the future means that the cluster was restored from a backup.
            _ if *code == 410 || message.contains("Too large resource version") => {
                Fault::new(EXPIRED, format_args!("{said}: the watch has expired, so the pods are listed again"))
            }
            _ => Fault::new(REFUSED, said),
        }
    }

    pub(super) fn unreachable(&self, why: &str) -> Fault {
        Fault::new(UNREACHABLE, format_args!("cannot reach the Kubernetes API server at {}: {why}", self.server))
    }

    fn silent(&self) -> Fault {
        self.unreachable("the connection has gone silent")
    }

    pub(super) fn bad_reply(&self, what: impl std::fmt::Display) -> Fault {
        Fault::new(BAD_REPLY, format_args!("the Kubernetes API server at {} sent {what}", self.server))
    }
}

/// The lines of a watch.
pub(super) struct Events<'a> {
    api: &'a Api<'a>,
    body: Body,
    buffer: Vec<u8>,
    /// So much of the buffer is known to hold no line end.
    searched: usize,
}

impl Events<'_> {
    /// `None` when the server has ended the watch. Safe to cancel.
    pub(super) async fn next(&mut self, deadline: Instant) -> Result<Option<Event>, Fault> {
        loop {
            if let Some(offset) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                let end = std::mem::take(&mut self.searched) + offset;
                let line = self.buffer[..end].trim_ascii();
                let event = (!line.is_empty()).then(|| self.api.parse(line)).transpose()?;
                self.buffer.drain(..=end);
                if event.is_some() {
                    return Ok(event);
                }
                continue;
            }
            self.searched = self.buffer.len();
            if !self.api.read(&mut self.body, &mut self.buffer, MAX_EVENT_BYTES, deadline).await? {
                // A cut-off line is sent again by the next watch.
                return Ok(None);
            }
        }
    }
}

async fn credentials(config: &Config) -> Result<kube::Config, String> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let file = match &config.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None if is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") => {
            return kube::Config::incluster()
                .map_err(|error| format!("{error}; the pod needs `automountServiceAccountToken: true`"));
        }
        None => Kubeconfig::read(),
    };
    let settings = match file {
        Ok(file) if names_proxy(&file) => return Err("a kubeconfig's `proxy-url` is not supported".into()),
        // `HTTPS_PROXY` is meant for the backends. The API server is reached directly, as from inside a pod.
        Ok(file) => {
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map(|mut settings| {
                settings.proxy_url = None;
                settings
            })
        }
        Err(error) => Err(error),
    };
    settings.map_err(|error| match error {
        // The parser's message quotes the file, with its tokens.
        KubeconfigError::Parse(_) => "the kubeconfig file is malformed; check it with `kubectl config view`".into(),
        error if config.kubeconfig.is_none() => format!("{error}; outside a pod, set `kubeconfig`"),
        error => error.to_string(),
    })
}

fn names_proxy(file: &Kubeconfig) -> bool {
    let context = file.contexts.iter().find(|context| Some(&context.name) == file.current_context.as_ref());
    let name = context.and_then(|context| Some(&context.context.as_ref()?.cluster));
    let cluster = file.clusters.iter().find(|cluster| Some(&cluster.name) == name);
    cluster.and_then(|cluster| cluster.cluster.as_ref()?.proxy_url.as_ref()).is_some_and(|url| !url.is_empty())
}

/// The innermost cause, which is the one that tells something.
fn explain(error: &kube::Error) -> String {
    let mut cause: &(dyn std::error::Error + 'static) = error;
    loop {
        if let Some(kube::Error::Auth(error)) = cause.downcast_ref() {
            return match error {
                kube::client::AuthError::ReadTokenFile(..) => error.to_string(),
                // The others may quote what a credential plugin printed.
                _ => "the kubeconfig's user yields no token; try it with `kubectl`".into(),
            };
        }
        match cause.source() {
            Some(source) => cause = source,
            None => return cause.to_string(),
        }
    }
}
