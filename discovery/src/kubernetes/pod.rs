//! The few fields of a pod that profpipe keeps.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

pub(super) type Text = Arc<str>;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Pod {
    pub(super) uid: Text,
    pub(super) name: Text,
    pub(super) namespace: Text,
    pub(super) node: Text,
    /// When its node took it up, or else when it was created. RFC 3339 in UTC, so it sorts by time.
    pub(super) started: Text,
    pub(super) phase: Text,
    pub(super) ready: &'static str,
    pub(super) host_ip: Text,
    /// The primary address comes first.
    pub(super) addresses: Box<[IpAddr]>,
    pub(super) is_on_host_network: bool,
    /// The controller's kind and name.
    pub(super) controller: Option<(Text, Text)>,
    pub(super) labels: Arc<[(Text, Text)]>,
    pub(super) annotations: Arc<[(Text, Text)]>,
    pub(super) containers: Box<[Container]>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Container {
    pub(super) name: Text,
    pub(super) image: Text,
    pub(super) is_init: bool,
    /// With the runtime's prefix, as in `containerd://…`.
    pub(super) id: Option<Box<str>>,
    /// The id before the last restart, whose last profiles may still come.
    pub(super) previous_id: Option<Box<str>>,
    pub(super) ports: Arc<[Port]>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Port {
    pub(super) name: Text,
    #[serde(rename = "containerPort")]
    pub(super) number: i32,
    pub(super) protocol: Text,
}

impl Pod {
    /// Whether it has run to its end, and so has given up its address.
    pub(super) fn is_finished(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
    }

    pub(super) fn container_ids(&self) -> impl Iterator<Item = &str> {
        self.containers.iter().flat_map(Container::ids)
    }
}

impl Container {
    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        self.id.iter().chain(&self.previous_id).map(|id| without_runtime(id))
    }
}

pub(super) fn without_runtime(container_id: &str) -> &str {
    container_id.split_once("://").map_or(container_id, |(_, id)| id)
}
