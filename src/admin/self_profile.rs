//! `/debug/pprof/profile`: a CPU profile of profpipe itself, served as Go's `net/http/pprof` would.
//!
//! The sampler cannot safely unwind from within the C library, and misses short bursts. The time that it
//! missed stands under one frame of its own, so that the total is the process's true CPU time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use profpipe_profile::{Label, LabelValue, Profile, ProfileBuilder, Sample, Temporality, ValueType};
use profpipe_transport::{ServerResponse, StatusCode};
use rustix::time::{ClockId, clock_gettime};

use super::reply::{response, text};

const FREQUENCY: i32 = 99;
const PERIOD_NANOS: i64 = 1_000_000_000 / FREQUENCY as i64;
const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 600;
/// A signal handler that unwinds from within these can deadlock.
const UNSAFE_TO_UNWIND: [&str; 4] = ["libc", "libgcc", "pthread", "vdso"];

pub(super) async fn answer(query: &str) -> ServerResponse {
    let seconds = query.split('&').find_map(|pair| pair.strip_prefix("seconds="));
    let Ok(seconds @ 1..=MAX_SECONDS) = seconds.map_or(Ok(DEFAULT_SECONDS), str::parse) else {
        return text(StatusCode::BAD_REQUEST, &format!("`seconds` must be a whole number from 1 to {MAX_SECONDS}"));
    };
    // Dropped with this future when the client hangs up, which ends the sampling.
    let (_client, client_gone) = mpsc::channel::<()>();
    let profile = tokio::task::spawn_blocking(move || {
        let profile = sample(Duration::from_secs(seconds), &client_gone);
        // The sampler replaces a table of 64 MiB after each recording, and glibc would keep the old ones.
        profpipe_pipeline::memory::trim_arenas();
        profile
    });
    match profile.await.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(bytes) => response(StatusCode::OK, "application/octet-stream", bytes),
        Err(cause) => text(StatusCode::INTERNAL_SERVER_ERROR, &format!("Could not enable CPU profiling: {cause}")),
    }
}

fn sample(duration: Duration, client_gone: &mpsc::Receiver<()>) -> Result<Vec<u8>, String> {
    let sampler = pprof::ProfilerGuardBuilder::default().frequency(FREQUENCY).blocklist(&UNSAFE_TO_UNWIND).build();
    let sampler = sampler.map_err(|error| match error {
        // Go's words, which scrapers know.
        pprof::Error::Running => "cpu profiling already in use".to_owned(),
        other => other.to_string(),
    })?;
    let cpu_before = cpu_nanos();
    if client_gone.recv_timeout(duration) != Err(RecvTimeoutError::Timeout) {
        return Err("the client hung up".to_owned());
    }
    let (cpu, end) = (cpu_nanos() - cpu_before, SystemTime::now());
    let report = sampler.report().build().map_err(|error| error.to_string())?;
    drop(sampler);

    let mut profile = to_profile(&report, cpu).map_err(|error| error.to_string())?;
    (profile.period_type, profile.period) = (Some(ValueType::new("cpu", "nanoseconds")), PERIOD_NANOS);
    profile.window.duration_nanos = duration.as_nanos() as i64;
    profile.window = profile.window.ending_at(end);
    Ok(profpipe_profile::pprof::write(&profile))
}

fn cpu_nanos() -> i64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

fn to_profile(report: &pprof::Report, cpu_nanos: i64) -> Result<Profile, profpipe_profile::Error> {
    let types = [ValueType::new("samples", "count"), ValueType::new("cpu", "nanoseconds")];
    let mut builder = ProfileBuilder::new(types.map(|value_type| (value_type, Temporality::Delta)));
    let samples = report.data.values().sum::<isize>() as i64;
    // A tick can be charged in full for a moment's work, so the samples may claim more than was used.
    let nanos_per_sample = PERIOD_NANOS.min(cpu_nanos / samples.max(1));
    for (frames, count) in &report.data {
        let symbols = frames.frames.iter().flatten();
        let locations: Vec<_> =
            symbols.map(|symbol| builder.frame(&symbol.name(), &symbol.filename(), symbol.lineno().into())).collect();
        let thread =
            Label { key: builder.string("thread"), value: LabelValue::Text(builder.string(&frames.thread_name)) };
        let sample = Sample::new(builder.stack(&locations), builder.label_set(&[thread]));
        builder.sample(sample, &[*count as i64, *count as i64 * nanos_per_sample]);
    }
    let missed = builder.frame("[not sampled]", "", 0);
    let sample = Sample::new(builder.stack(&[missed]), Default::default());
    builder.sample(sample, &[0, cpu_nanos - samples * nanos_per_sample]);
    builder.finish()
}
