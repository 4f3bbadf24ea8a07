//! Shards divide the targets, and no change of their number counts anything twice.
//!
//! Each target allocates one object per scrape, whoever asks. So a delta of more than one object
//! covers someone else's scrape, or the target's history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use prost::Message;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::support::backend::{Backend, Protocol};
use crate::support::pprof::Builder;
use crate::support::process::{Home, Profpipe};
use crate::support::scene::with;
use crate::support::target::{Reply, Target};

const HISTORY: i64 = 1_000_000;

/// For each target, the shards that scraped it, in order.
type Visits = Vec<Vec<u32>>;

struct Fleet {
    _server: Target,
    visits: Arc<Mutex<Visits>>,
    /// The visits so far, once [`Fleet::answer_twice_more`] was called.
    before_last_two: Arc<OnceLock<Visits>>,
    backend: Backend,
    list: Home,
    interval: &'static str,
}

impl Fleet {
    fn new(size: usize, interval: &'static str) -> Self {
        let (server, visits) = (Target::start(), Arc::new(Mutex::new(vec![Vec::new(); size])));
        let before_last_two = Arc::new(OnceLock::<Visits>::new());
        let (noted, before) = (Arc::clone(&visits), Arc::clone(&before_last_two));
        server.set_fallback(Reply::computed(move |scrape| {
            let target: usize = scrape.uri.path().split('/').nth(1).unwrap().parse().unwrap();
            let shard: u32 = scrape.headers["x-shard"].to_str().unwrap().parse().unwrap();
            let objects = {
                let visits = &mut noted.lock().unwrap()[target];
                if before.get().is_some_and(|before| visits[before[target].len()..].ends_with(&[shard; 2])) {
                    return Reply::Held(CancellationToken::new(), Box::new(Reply::text(503, "")));
                }
                visits.push(shard);
                HISTORY + visits.len() as i64
            };
            Reply::bytes(Builder::heap().sample(&["main.allocate"], &[objects, objects, 0, 0]).build().encode_to_vec())
        }));
        let group = |target| json!({"targets": [server.address()], "labels": {"__profile_path_prefix__": format!("/{target}")}});
        let list = Home::new();
        list.write("targets.json", Value::from_iter((0..size).map(group)));
        Self { _server: server, visits, before_last_two, backend: Backend::start(Protocol::OtlpHttp), list, interval }
    }

    fn config(&self, index: u32, count: u32) -> Value {
        let exporter = with(with(self.backend.exporter(), "compression", "none"), "sending_queue.queue_size", 100_000);
        json!({
            "receivers": {"pprof": {
                "interval": self.interval,
                "timeout": "1m",
                "profiles": ["heap"],
                "headers": {"x-shard": index},
                "discovery": {"files": [self.list.path("targets.json")]},
                "sharding": {"index": format!("profpipe-{index}"), "count": count},
            }},
            "processors": {"delta": {}},
            "exporters": {"otlp_http": exporter},
            "service": {
                "admin": {"endpoint": "127.0.0.1:0"},
                "reload": {"watch": false},
                "pipelines": {"profiles": {"receivers": ["pprof"], "processors": ["delta"], "exporters": ["otlp_http"]}},
            },
        })
    }

    fn visits(&self) -> Visits {
        self.visits.lock().unwrap().clone()
    }

    /// From now on a target leaves a shard's third scrape in a row unanswered. So the work has an end, and a machine
    /// that is too slow for the interval still gets through it.
    fn answer_twice_more(&self) {
        self.before_last_two.set(self.visits()).unwrap();
    }

    /// Waits until `wanted` holds for `goal` targets, given their numbers and visits.
    #[track_caller]
    fn wait_for(&self, profpipe: &Profpipe, goal: usize, what: &str, wanted: impl Fn(usize, &[u32]) -> bool) {
        let count = || self.visits.lock().unwrap().iter().enumerate().filter(|(n, seen)| wanted(*n, seen)).count();
        profpipe.wait_for_count(what, goal, count);
    }

    /// Requires that no delta is more than one scrape's, and returns how many there were of each target.
    #[track_caller]
    fn assert_no_spike(&self) -> BTreeMap<usize, usize> {
        let mut deltas = BTreeMap::new();
        let requests = self.backend.requests();
        let deliveries = requests.iter().filter(|request| request.accepted).flat_map(|request| &request.deliveries);
        for delivery in deliveries.filter(|delivery| delivery.column.sample_type == "alloc_objects") {
            let instance = &delivery.labels["service.instance.id"];
            assert_eq!(delivery.column.total(), 1, "a delta of {instance}");
            *deltas.entry(instance.rsplit('/').next().unwrap().parse().unwrap()).or_default() += 1;
        }
        deltas
    }
}

fn active(shards: &[Profpipe]) -> usize {
    shards.iter().map(|shard| shard.metric("profpipe_pprof_active_targets", &[]) as usize).sum()
}

/// How many scrapes in a row the last shard has made.
fn streak(visits: &[u32]) -> usize {
    visits.iter().rev().take_while(|shard| Some(*shard) == visits.last()).count()
}

#[test]
fn three_shards_scrape_each_target_once_and_a_fourth_takes_a_quarter() {
    const TARGETS: usize = 3000;
    // A loaded machine may leave many connections open at once.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let fleet = Fleet::new(TARGETS, "8s");
    let mut shards: Vec<_> = (0..3).map(|index| Home::new().run(fleet.config(index, 3))).collect();
    fleet.wait_for(&shards[0], TARGETS, "every target is scraped", |_, visits| !visits.is_empty());
    assert_eq!(active(&shards), TARGETS);
    for shard in &shards {
        let others = shard.metric("profpipe_pprof_skipped_targets", &[("reason", "other_shard")]);
        assert!((1850.0..2150.0).contains(&others), "{others} targets are left to others");
    }
    assert!(fleet.visits().iter().all(|visits| streak(visits) == visits.len()), "two shards scraped one target");

    for (index, shard) in (0..).zip(&shards) {
        shard.reload(fleet.config(index, 4));
    }
    fleet.answer_twice_more();
    // It needs two scrapes of each target and the others one, so at their pace they would do a round in vain.
    shards.push(Home::new().run(with(fleet.config(3, 4), "receivers.pprof.interval", "4s")));
    shards[3].wait_until("four shards have all targets", || active(&shards[3..]) > 0 && active(&shards) == TARGETS);
    let moved = active(&shards[3..]);
    assert!((650..850).contains(&moved), "{moved} targets moved");
    fleet.wait_for(&shards[3], moved, "the new shard has scraped its targets", |_, visits| visits.contains(&3));
    fleet.wait_for(&shards[3], TARGETS, "every target has a delta", |_, visits| streak(visits) >= 2);
    // On a busy machine the replies are processed long after the visits.
    shards[3].wait_for_count("every delta has arrived", TARGETS, || fleet.assert_no_spike().len());
    std::thread::scope(|scope| shards.iter().for_each(|shard| drop(scope.spawn(|| shard.terminate()))));

    for visits in fleet.visits() {
        assert!(visits.iter().all(|shard| [visits[0], 3].contains(shard)), "a target moved between old shards");
    }
    assert_eq!(fleet.assert_no_spike().len(), TARGETS);
}

#[test]
fn a_target_that_comes_back_is_not_counted_twice() {
    let fleet = Fleet::new(24, "200ms");
    let home = Home::new();
    let config = |count| with(fleet.config(0, count), "service.storage.directory", "state");
    let mut first = home.run(config(1));
    for by_restart in [false, true] {
        let switch = |running: Profpipe, count| {
            if by_restart {
                running.terminate();
                return home.run(config(count));
            }
            running.reload(config(count));
            running
        };
        let settle = |profpipe: &Profpipe| {
            let before = fleet.visits();
            fleet.wait_for(profpipe, 24, "all have new deltas", |n, visits| streak(&visits[before[n].len()..]) >= 3);
        };
        settle(&first);
        first = switch(first, 2);
        first.wait_until("targets have left", || (1..24).contains(&active(std::slice::from_ref(&first))));
        let second = Home::new().run(fleet.config(1, 2));
        settle(&second);
        second.terminate();
        first = switch(first, 1);
        settle(&first);
        // Those that stayed keep their baselines, unless a restart leaves that in doubt.
        let moved = fleet.visits().iter().filter(|visits| visits.contains(&1)).count();
        let voided = first.metric("profpipe_delta_profiles_total", &[("case", "reconfigured")]) as usize;
        assert_eq!(voided, if by_restart { 24 } else { moved });
    }
    first.terminate();
    assert_eq!(fleet.assert_no_spike().into_keys().collect::<BTreeSet<_>>(), (0..24).collect());
}
