//! A pod as the API server writes it. The fields that a [`Pod`] does not keep are skipped while parsing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Deserializer};

use super::interner::Interner;
use super::pod::{Container, Pod, Port, Text};

/// A copy of the whole manifest: large, and it may hold the secrets in a container's environment.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WirePod {
    pub(super) metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) uid: Text,
    pub(super) resource_version: String,
    name: Text,
    namespace: Text,
    #[serde(deserialize_with = "or_default")]
    creation_timestamp: Text,
    #[serde(deserialize_with = "or_default")]
    labels: BTreeMap<Text, Text>,
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<Text, Text>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: Text,
    name: Text,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Text,
    host_network: bool,
    /// Null in a bookmark.
    #[serde(deserialize_with = "or_default")]
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: Text,
    image: Text,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Text,
    start_time: Option<Text>,
    #[serde(rename = "hostIP")]
    host_ip: Text,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<Address>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    ip: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Text,
    #[serde(rename = "containerID")]
    id: Option<Box<str>>,
    last_state: LastState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Terminated,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: Option<Box<str>>,
}

pub(super) fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl WirePod {
    pub(super) fn compact(self, texts: &mut Interner) -> Pod {
        let Self { mut metadata, spec, status } = self;
        metadata.annotations.remove(LAST_APPLIED);
        let regular = spec.containers.into_iter().map(|spec| (spec, &status.container_statuses, false));
        let init = spec.init_containers.into_iter().map(|spec| (spec, &status.init_container_statuses, true));
        let containers = regular.chain(init).map(|(spec, statuses, is_init)| spec.compact(statuses, is_init, texts));
        let containers = containers.collect();
        let addresses = [&status.pod_ip].into_iter().chain(status.pod_ips.iter().map(|address| &address.ip));
        let mut addresses: Vec<_> =
            addresses.filter_map(|ip| Some(ip.parse::<IpAddr>().ok()?.to_canonical())).collect();
        addresses.dedup();
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let controller = metadata.owner_references.into_iter().find(|owner| owner.controller);
        Pod {
            uid: metadata.uid,
            name: metadata.name,
            namespace: texts.share(metadata.namespace),
            node: texts.share(spec.node_name),
            started: status.start_time.unwrap_or(metadata.creation_timestamp),
            phase: texts.share(status.phase),
            ready: match ready.map(|condition| condition.status.as_str()) {
                Some("True") => "true",
                Some("False") => "false",
                _ => "unknown",
            },
            host_ip: texts.share(status.host_ip),
            addresses: addresses.into(),
            is_on_host_network: spec.host_network,
            controller: controller.map(|owner| (texts.share(owner.kind), texts.share(owner.name))),
            labels: texts.share_pairs(metadata.labels),
            annotations: texts.share_pairs(metadata.annotations),
            containers,
        }
    }
}

impl ContainerSpec {
    fn compact(self, statuses: &[ContainerStatus], is_init: bool, texts: &mut Interner) -> Container {
        let status = statuses.iter().find(|status| status.name == self.name);
        Container {
            name: texts.share(self.name),
            image: texts.share(self.image),
            is_init,
            id: status.and_then(|status| status.id.clone()),
            previous_id: status.and_then(|status| status.last_state.terminated.id.clone()),
            ports: texts.share_ports(self.ports),
        }
    }
}
