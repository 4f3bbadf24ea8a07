//! An API server whose every answer the test gives, and pods for it to serve.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::kubernetes::follow::Timing;
use crate::kubernetes::interner::Interner;
use crate::kubernetes::pod::Pod;
use crate::kubernetes::wire::WirePod;
use crate::kubernetes::{Changes, Config, Subscription, Watches};

const DEADLINE: Duration = Duration::from_secs(60);

pub(super) fn pod(name: &str, address: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": "shop", "uid": format!("uid-{name}"), "resourceVersion": "5"},
        "spec": {"nodeName": "node-1", "containers": [{"name": "app", "ports": [{"containerPort": 6060}]}]},
        "status": {
            "phase": "Running",
            "podIP": address,
            "containerStatuses": [{"name": "app", "containerID": format!("containerd://id-{name}")}],
        },
    })
}

/// Sets the value at a path such as `metadata labels app`.
pub(super) fn with(mut pod: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split(' ').fold(&mut pod, |node, key| &mut node[key]) = value.into();
    pod
}

pub(super) fn parse(pod: Value) -> Pod {
    serde_json::from_value::<WirePod>(pod).unwrap().compact(&mut Interner::default())
}

pub(super) struct Server {
    listener: TcpListener,
    home: TempDir,
    pub(super) watches: Watches,
}

impl Server {
    pub(super) async fn start() -> Self {
        let (listener, home) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), TempDir::new().unwrap());
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "u", "user": {"tokenFile": "token"}}],
        });
        let mut watches = Watches::default();
        let (short, long) = (Duration::from_millis(5), DEADLINE * 2);
        watches.timing = Timing { request: long, watch: long, settled: short, min_backoff: short, max_backoff: short };
        let server = Self { listener, home, watches };
        server.write("kubeconfig", &kubeconfig.to_string());
        server.write("token", "first");
        server
    }

    pub(super) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.home.path().join("staged"), text).unwrap();
        std::fs::rename(self.home.path().join("staged"), self.home.path().join(name)).unwrap();
    }

    pub(super) fn config(&self, settings: Value) -> Config {
        serde_json::from_value(with(settings, "kubeconfig", self.home.path().join("kubeconfig").to_str())).unwrap()
    }

    pub(super) fn subscribe(&self, settings: Value) -> Reader {
        Reader { subscription: self.watches.watch(&self.config(settings)).subscribe(), pods: BTreeMap::new() }
    }

    /// The next request, whose head must hold `expected`.
    pub(super) async fn expect(&self, expected: &str) -> Call {
        let (stream, _) = tokio::time::timeout(DEADLINE, self.listener.accept()).await.unwrap().unwrap();
        let mut call = Call { stream: BufReader::new(stream), head: String::new() };
        while call.stream.read_line(&mut call.head).await.unwrap() > 2 {}
        assert!(call.head.contains(expected), "no {expected} in {}", call.head);
        call
    }

    pub(super) async fn list(&self, version: &str, pods: &[Value]) {
        let list = json!({"metadata": {"resourceVersion": version}, "items": pods});
        self.expect("pods?limit=250").await.reply(200, &list).await;
    }

    pub(super) async fn watch(&self, version: &str) -> Call {
        let mut call = self.expect(&format!("watch=true&allowWatchBookmarks=true&resourceVersion={version}&")).await;
        call.send("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").await;
        call
    }
}

pub(super) struct Call {
    stream: BufReader<TcpStream>,
    pub(super) head: String,
}

impl Call {
    pub(super) async fn reply(mut self, status: u16, body: &Value) {
        self.send(&format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}")).await;
    }

    pub(super) async fn event(&mut self, kind: &str, object: Value) {
        self.send(&format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")).await;
    }

    /// The client may have hung up.
    pub(super) async fn send(&mut self, text: &str) {
        let _ = self.stream.write_all(text.as_bytes()).await;
    }

    pub(super) async fn closed(mut self) {
        let read = tokio::time::timeout(DEADLINE, self.stream.read_line(&mut String::new())).await.unwrap();
        assert_eq!(read.unwrap_or_default(), 0);
    }
}

/// A subscriber that keeps each pod's first address.
pub(super) struct Reader {
    subscription: Subscription,
    pub(super) pods: BTreeMap<String, String>,
}

impl Reader {
    /// Reads until `is_enough`, and returns every update on the way as `+name` or `-name`, and the last fault.
    async fn read(&mut self, is_enough: impl Fn(&Changes, &[String]) -> bool) -> (Vec<String>, String) {
        let mut seen = Vec::new();
        loop {
            let changes = tokio::time::timeout(DEADLINE, self.subscription.next()).await.unwrap();
            for update in &changes.updates {
                let name = update.key.trim_start_matches("uid-");
                seen.push(format!("{}{name}", if update.targets.is_empty() { '-' } else { '+' }));
                match update.targets.first() {
                    Some(target) => self.pods.insert(name.into(), target["__address__"].clone()),
                    None => self.pods.remove(name),
                };
            }
            if is_enough(&changes, &seen) {
                return (seen, changes.fault.map(|fault| fault.message).unwrap_or_default());
            }
        }
    }

    pub(super) async fn until_complete(&mut self) -> Vec<String> {
        self.read(|changes, _| changes.is_complete).await.0
    }

    pub(super) async fn until(&mut self, update: &str) -> Vec<String> {
        self.read(|_, seen| seen.iter().any(|one| one == update)).await.0
    }

    /// Requires that no pod changes meanwhile. Returns the message.
    pub(super) async fn until_fault(&mut self, cause: Option<&str>) -> String {
        let (seen, message) = self.read(|changes, _| changes.fault.as_ref().map(|fault| fault.cause) == cause).await;
        assert_eq!(seen, [""; 0]);
        message
    }
}
