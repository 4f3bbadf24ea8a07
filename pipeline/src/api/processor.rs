//! Processors: synchronous changes to a batch, with state that the host commits.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use profpipe_profile::Batch;

use crate::kept::{Change, KeptKey, KeptState};

/// A step of one pipeline. Each pipeline has its own instance, and its own kept state.
pub trait Processor: Send + Sync + 'static {
    /// Changes `batch`, and tells `pass` the reason for each profile that it removes.
    ///
    /// Calls for one origin come one at a time and in order; those for different origins overlap.
    /// None runs on an I/O thread, so it may compute or read files. A panic costs this batch only.
    fn process(&self, batch: &mut Batch, pass: &mut Pass<'_>);
}

/// One processor's dealings with the host while it works on one batch.
pub struct Pass<'a> {
    state: &'a KeptState,
    twins: &'a [Arc<KeptState>],
    upstream: u64,
    pub(crate) changes: Vec<Change>,
    /// The reason for each removed profile, and whether that was a loss.
    pub(crate) removed: Vec<(&'static str, bool)>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(state: &'a KeptState, twins: &'a [Arc<KeptState>], upstream: u64) -> Self {
        Self { state, twins, upstream, changes: Vec::new(), removed: Vec::new() }
    }

    /// Counts a profile that was removed on purpose. Use the reason `filtered` when a user's rule meant it.
    pub fn dropped(&mut self, reason: &'static str) {
        self.removed.push((reason, false));
    }

    /// Counts a profile that was removed although it should have arrived. This fails a finite run.
    pub fn lost(&mut self, reason: &'static str) {
        self.removed.push((reason, true));
    }

    /// The value kept under `key`. It outlives reloads, and with `service.storage` restarts too,
    /// so start it with a version.
    pub fn kept(&self, key: &[u8]) -> Option<Bytes> {
        let key = KeptKey::of(key);
        let staged = self.changes.iter().rfind(|change| change.key == key);
        let committed = || self.state.get(key).or_else(|| self.twins.iter().find_map(|twin| twin.get(key)));
        staged.map(|change| change.value.clone()).or_else(committed)
    }

    /// Stages a value. The host commits it together with the batch's queue entries, or not at all.
    ///
    /// Include the batch's origin in `key`, since only batches of one origin are kept in order. The value
    /// is forgotten if it is not replaced within `keep_for`, or when the budget runs out.
    pub fn stage(&mut self, key: &[u8], value: Bytes, keep_for: Option<Duration>) {
        let key = KeptKey::of(key);
        self.changes.retain(|change| change.key != key);
        self.changes.push(Change { key, value, keep_for });
    }

    /// Stands for the settings of the earlier processors that reshape stacks or labels. Keys from
    /// before it changed cannot be compared with keys from after.
    #[doc(hidden)]
    pub fn upstream_settings(&self) -> u64 {
        self.upstream
    }
}
