//! Lets the replicas of a workload share their equal strings.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

use super::pod::{Port, Text};

#[derive(Default)]
pub(super) struct Interner {
    texts: Pool<str>,
    /// A workload's replicas have the same labels, annotations and ports.
    pairs: Pool<[(Text, Text)]>,
    ports: Pool<[Port]>,
}

impl Interner {
    pub(super) fn share(&mut self, text: Text) -> Text {
        self.texts.share(text)
    }

    pub(super) fn share_pairs(&mut self, pairs: BTreeMap<Text, Text>) -> Arc<[(Text, Text)]> {
        let pairs = pairs.into_iter().map(|(key, value)| (self.share(key), self.share(value))).collect();
        self.pairs.share(pairs)
    }

    pub(super) fn share_ports(&mut self, ports: Vec<Port>) -> Arc<[Port]> {
        let shared = |port: Port| Port { name: self.share(port.name), protocol: self.share(port.protocol), ..port };
        let ports = ports.into_iter().map(shared).collect();
        self.ports.share(ports)
    }
}

/// One copy of each value. Those that nobody else holds go whenever it has doubled.
struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(shared) = self.values.get(&value) {
            return Arc::clone(shared);
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 2 + 256;
        }
        self.values.insert(Arc::clone(&value));
        value
    }
}
