//! The soak: scrapes, pushes and JIT processes under reloads, restarts, dropped connections and failing backends.
//!
//! It runs in cycles. Each is a storm of faults and then a calm, in which every backend must hold exactly what
//! the sources gave. `PROFPIPE_SOAK_MINUTES` sets its length, and `PROFPIPE_SOAK_SEED` the choice of faults.

#![cfg(target_os = "linux")]

mod footprint;
mod ledger;
mod pushes;
mod site;
mod storm;

use std::time::{Duration, Instant};

use self::footprint::Footprint;
use self::site::Site;
use self::storm::Storm;

/// On a slow machine the soak takes longer, rather than judge a trend by too few readings.
const MIN_CYCLES: usize = 9;

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}

/// Returns the footprint in each calm.
fn soak(name: &str, has_restarts: bool) -> Vec<Footprint> {
    let (start, length) = (Instant::now(), Duration::from_secs(60 * setting("PROFPIPE_SOAK_MINUTES")));
    let mut storm = Storm::new(setting("PROFPIPE_SOAK_SEED"), has_restarts);
    let (mut site, mut footprints) = (Site::start(), Vec::new());
    while start.elapsed() < length || footprints.len() < MIN_CYCLES {
        site.begin_cycle();
        let pushed = site.receivers.clone().push_during(|| storm.rage(&mut site));
        assert!(has_restarts || pushed.unanswered.is_empty(), "pushes were not taken: {:?}", pushed.unanswered);
        site.settle(&pushed);
        footprints.push(Footprint::of(&site.profpipe));
    }
    println!("{name}: {} cycles in {:.0?}, with {storm}; {}", footprints.len(), start.elapsed(), site.finish());
    footprints
}

#[test]
#[ignore = "needs node, perf events and a minute"]
fn one_process_loses_nothing_and_stays_flat() {
    let footprints = soak("one process", false);
    for (cycle, footprint) in footprints.iter().enumerate().step_by(footprints.len() / MIN_CYCLES) {
        println!("  after cycle {}: {footprint:?}", cycle + 1);
    }
    assert_eq!(footprint::growing(&footprints), [""; 0], "{footprints:#?}");
}

#[test]
#[ignore = "needs node, perf events and a minute"]
fn restarts_lose_nothing_and_leave_nothing_behind() {
    // Each footprint is of another process, at another age, so they show no trend.
    soak("restarts", true);
}
