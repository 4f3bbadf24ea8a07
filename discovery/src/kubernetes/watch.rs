//! The process's watches, their lifetime, and the state that each shares with its users.
//!
//! A watch has a thread of its own, since parsing a list of pods or running a kubeconfig's credential plugin would
//! stall an I/O thread.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};
use std::time::Instant;

use foldhash::HashSet;
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::fault::{Fault, Outages, UNREACHABLE};
use super::follow::{Follower, Timing};
use super::interner::Interner;
use super::pod::Text;
use super::store::Store;
use super::subscription::Inbox;
use super::wire::WirePod;
use super::{Config, Subscription, lock};

/// All watches of the process. Get it with `context.shared()`.
#[derive(Default)]
pub struct Watches {
    configured: Mutex<Vec<Weak<Handle>>>,
    /// Serves the directories that have no settings, while no component has any.
    fallback: Mutex<Weak<Handle>>,
    pub(super) timing: Timing,
}

impl Watches {
    /// The watch for `config`, which equal configurations share. This starts nothing.
    pub fn watch(&self, config: &Config) -> Watch {
        let (config, mut handles) = (config.normalized(), lock(&self.configured));
        handles.retain(|handle| handle.strong_count() > 0);
        let known = handles.iter().filter_map(Weak::upgrade).find(|handle| handle.shared.config == config);
        Watch(known.unwrap_or_else(|| {
            let handle = Handle::new(config, self.timing);
            handles.push(Arc::downgrade(&handle));
            handle
        }))
    }

    pub(super) fn configured(&self) -> Vec<Watch> {
        lock(&self.configured).iter().filter_map(Weak::upgrade).map(Watch).collect()
    }

    pub(super) fn fallback(&self) -> Watch {
        let mut slot = lock(&self.fallback);
        let handle = slot.upgrade().unwrap_or_else(|| Handle::new(Config::default(), self.timing));
        *slot = Arc::downgrade(&handle);
        Watch(handle)
    }
}

/// A hold on one watch, which ends when the last is dropped.
#[derive(Clone)]
pub struct Watch(Arc<Handle>);

/// How a watch is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether every namespace has been listed at least once.
    pub is_listed: bool,
    /// Why the pods may be out of date. `None` while the watch is healthy.
    pub fault: Option<Fault>,
}

impl Watch {
    /// Starts the watch if it is not running, and follows its targets.
    pub fn subscribe(&self) -> Subscription {
        self.start();
        Subscription::new(self.clone())
    }

    /// How the watch is doing now.
    pub fn status(&self) -> Status {
        lock(&self.shared().state).status()
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// Returns when it was first started.
    pub(super) fn start(&self) -> Instant {
        let (started, _) = self.0.running.get_or_init(|| {
            let stop = CancellationToken::new();
            if let Err(error) = spawn(Arc::clone(&self.0.shared), stop.clone()) {
                let fault = Fault::new(UNREACHABLE, format_args!("cannot start the pod watch's thread: {error}"));
                self.shared().update(|state| state.report(0, fault));
            }
            (Instant::now(), stop.drop_guard())
        });
        *started
    }
}

struct Handle {
    shared: Arc<Shared>,
    running: OnceLock<(Instant, DropGuard)>,
}

impl Handle {
    fn new(config: Config, timing: Timing) -> Arc<Self> {
        let scopes = config.scopes().len();
        let state = State {
            store: Store::default(),
            texts: Interner::default(),
            inboxes: Vec::new(),
            is_listed: vec![false; scopes],
            outages: Outages::new(scopes),
        };
        let shared = Shared { config, timing, state: Mutex::new(state), changed: Notify::new(), woken: Condvar::new() };
        Arc::new(Self { shared: Arc::new(shared), running: OnceLock::new() })
    }
}

fn spawn(shared: Arc<Shared>, stop: CancellationToken) -> std::io::Result<()> {
    let (report, started) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("kubernetes".into()).spawn(move || {
        // The runtime is made here because dropping one is not allowed on the caller's thread.
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(report.send(error)),
        };
        drop(report);
        let scopes = shared.config.scopes();
        let followers = scopes.iter().enumerate().map(|(scope, name)| Follower::new(&shared, scope, name.as_deref()));
        runtime.block_on(stop.run_until_cancelled(join_all(followers.map(Follower::run))));
    })?;
    started.recv().map_or(Ok(()), Err)
}

pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) timing: Timing,
    pub(super) state: Mutex<State>,
    pub(super) changed: Notify,
    woken: Condvar,
}

impl Shared {
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_waiters();
        self.woken.notify_all();
        result
    }

    /// Blocks until the first list is complete or has failed, or until `deadline`.
    pub(super) fn wait_for_list(&self, deadline: Instant) {
        let is_pending = |state: &mut State| state.is_listed.contains(&false) && state.outages.current().is_none();
        let patience = deadline.saturating_duration_since(Instant::now());
        drop(self.woken.wait_timeout_while(lock(&self.state), patience, is_pending).map_err(PoisonError::into_inner));
    }
}

pub(super) struct State {
    pub(super) store: Store,
    texts: Interner,
    /// Locked only while the state is.
    pub(super) inboxes: Vec<Weak<Mutex<Inbox>>>,
    is_listed: Vec<bool>,
    outages: Outages,
}

impl State {
    pub(super) fn status(&self) -> Status {
        Status { is_listed: !self.is_listed.contains(&false), fault: self.outages.current().cloned() }
    }

    /// Returns the pod's UID.
    pub(super) fn put(&mut self, pod: WirePod) -> Text {
        let pod = pod.compact(&mut self.texts);
        let (uid, has_targets) = (Arc::clone(&pod.uid), !pod.addresses.is_empty());
        if self.store.put(pod, Instant::now()) {
            self.tell(&uid, has_targets);
        }
        uid
    }

    pub(super) fn remove(&mut self, uid: &Text) {
        self.store.delete(uid, Instant::now());
        self.tell(uid, false);
    }

    pub(super) fn finish_list(&mut self, scope: usize, namespace: Option<&str>, listed: &HashSet<Text>) {
        let in_scope = self.store.all_live().filter(|pod| namespace.is_none_or(|name| *pod.namespace == *name));
        let gone: Vec<_> = in_scope.filter(|pod| !listed.contains(&pod.uid)).map(|pod| pod.uid.clone()).collect();
        gone.iter().for_each(|uid| self.remove(uid));
        self.is_listed[scope] = true;
    }

    pub(super) fn report(&mut self, scope: usize, fault: Fault) -> bool {
        self.outages.report(scope, fault)
    }

    pub(super) fn clear(&mut self, scope: usize, namespace: Option<&str>) {
        self.outages.clear(scope, namespace);
    }

    fn tell(&mut self, uid: &Text, has_targets: bool) {
        self.inboxes.retain(|inbox| inbox.upgrade().map(|inbox| lock(&inbox).note(uid, has_targets)).is_some());
    }
}
