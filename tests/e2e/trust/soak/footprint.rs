//! What a process holds at rest, and whether that grows.

use crate::support::process::Profpipe;

/// Each figure's name, and how far it scatters at rest: scrapes and connections still come and go, an exited process
/// is held for some seconds, and there are as many threads as tasks wait for the disk.
const FIGURES: [(&str, f64); 4] =
    [("MiB of anonymous memory", 4.0), ("descriptors", 10.0), ("tasks", 6.0), ("threads", 12.0)];

pub(super) struct Footprint {
    /// A value for each of [`FIGURES`].
    figures: [f64; FIGURES.len()],
    /// In MiB. Shown to explain a step in memory, which it takes when the first sample falls in another library.
    symbol_cache: f64,
}

impl Footprint {
    pub(super) fn of(profpipe: &Profpipe) -> Self {
        let memory = profpipe.anonymous_memory() as f64 / 1024.0 / 1024.0;
        let metrics = profpipe.metrics();
        let [descriptors, tasks, threads] =
            ["process_open_fds", "profpipe_tasks", "process_threads"].map(|name| metrics.matching(name, &[])[0].value);
        let symbol_cache = metrics.sum("profpipe_symbolize_cache_bytes", &[]) / 1024.0 / 1024.0;
        Self { figures: [memory, descriptors, tasks, threads], symbol_cache }
    }
}

impl std::fmt::Debug for Footprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        FIGURES.iter().zip(self.figures).try_for_each(|((name, _), value)| write!(f, "{value:.1} {name}; "))?;
        write!(f, "{:.1} MiB of the memory is the symbol cache", self.symbol_cache)
    }
}

/// The figures whose median in the last third of the run is above that in the middle third, by more than they scatter.
///
/// In the first third, caches and the store of recent profiles fill.
pub(super) fn growing(footprints: &[Footprint]) -> Vec<&'static str> {
    let third = footprints.len() / 3;
    let (earlier, last) = footprints.split_at(footprints.len() - third);
    let mut growing = Vec::new();
    for (position, (name, allowance)) in FIGURES.into_iter().enumerate() {
        let [middle, last] = [&earlier[third..], last].map(|part| {
            let mut values: Vec<_> = part.iter().map(|footprint| footprint.figures[position]).collect();
            values.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarters| values[values.len() * quarters / 4])
        });
        println!("  {name}: quartiles {middle:.1?} in the middle third, {last:.1?} in the last");
        growing.extend((last[1] > middle[1] + allowance).then_some(name));
    }
    growing
}

#[test]
fn a_leak_is_growth_and_a_warm_up_or_a_spike_is_not() {
    let footprint = |cycle: u8| {
        // A cycle has about five reloads.
        let (leak, warm_up, spike) = (5 * cycle, 10 * cycle.min(2), if cycle == 7 { 100 } else { 10 });
        Footprint { figures: [warm_up, leak, spike, 5].map(f64::from), symbol_cache: 0.0 }
    };
    assert_eq!(growing(&Vec::from_iter((0..9).map(footprint))), ["descriptors"]);
}
