//! `profpipe run`: the life of the process, from the first configuration to the drain.
//!
//! This loop has the main thread to itself, so reading a configuration never holds up a pipeline's I/O.

use std::process::ExitCode;
use std::time::Duration;

use profpipe_pipeline::{Host, Metrics, Prepared, Registry, Rejection, Reloader, memory};
use profpipe_symbols::open_files;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use crate::admin::Admin;
use crate::cli::RunArguments;
use crate::exit::Fatal;
use crate::logging::Logging;
use crate::{progress, targets};

/// I/O threads only move bytes, so two serve any load that the computing threads can keep up with.
const MAX_IO_THREADS: usize = 2;
/// A computing thread gives memory back as it ends. Starting the next costs far less than a profile.
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(1);

pub(crate) fn run(arguments: RunArguments, registry: Registry) -> ExitCode {
    let logging = Logging::start(arguments.log_level, arguments.log_format);
    // It follows the CPU quota of the cgroup, rounded down, and is at least 1.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
    memory::tune_allocator();
    // Each connection, CPU window and perf event takes one.
    open_files::raise_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(MAX_IO_THREADS))
        .thread_name("profpipe")
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .on_thread_start(memory::trim_when_thread_ends)
        .enable_all()
        .build();
    let result =
        runtime.map_err(|error| Fatal::failure(format_args!("cannot start threads: {error}"))).and_then(|runtime| {
            let result = runtime.block_on(serve(arguments, registry, &logging));
            // A thread stuck in a read of a dead file system must not keep the process alive.
            runtime.shutdown_timeout(Duration::from_millis(500));
            result
        });
    result.map_or_else(Fatal::log, |()| ExitCode::SUCCESS)
}

async fn serve(arguments: RunArguments, registry: Registry, logging: &Logging) -> Result<(), Fatal> {
    let listen = |kind| signal(kind).map_err(|error| Fatal::failure(format_args!("cannot handle signals: {error}")));
    let mut stop = StopSignals([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]);
    let mut hangup = listen(SignalKind::hangup())?;
    // A write beyond `ulimit -f` then fails as on a full disk, where otherwise it would kill the process.
    let _file_too_large = listen(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;

    let metrics = Metrics::default();
    let build = [("version", env!("CARGO_PKG_VERSION")), ("revision", crate::version::REVISION)];
    metrics.gauge("build_info", "The version of profpipe").set(&build, 1);
    let (reload_sender, mut reload_requests) = mpsc::channel(16);
    let mut host = Host::new(&metrics);
    let admin = Admin::new(&metrics, &host, reload_sender);
    host.follow_cgroup();
    let mut reloader = Reloader::new(arguments.config.sources(), registry, arguments.config_cache, &metrics);
    let on_commit = |prepared: &Prepared| {
        logging.apply(prepared.blueprint().logs());
        admin.readiness().expect_start();
        admin.apply(prepared.blueprint().admin().zip(prepared.admin_listener()));
    };

    let running = async {
        match reloader.start(&mut host, on_commit).await {
            Ok(()) => {}
            Err(rejection) if arguments.wait_for_config => {
                tracing::error!("waiting for a usable configuration: {rejection}")
            }
            Err(Rejection::Invalid(error)) => return Err(Fatal::usage(error)),
            Err(Rejection::CannotStart(error)) => return Err(Fatal::failure(error)),
        }
        tokio::spawn(progress::follow_replay(host.status().clone()));
        if !arguments.targets.is_empty() {
            tokio::spawn(targets::advise(host.status().clone()));
        }
        loop {
            admin.readiness().set(host.blueprint().is_some());
            if host.blueprint().is_none() {
                let standby = reloader.standby_admin(&host);
                admin.apply(standby.as_ref().map(|(settings, listener)| (settings, listener)));
            }
            tokio::select! {
                () = host.run_until_finished() => {
                    tracing::info!("stopping: every source of profiles has finished");
                    return Ok(());
                }
                change = reloader.changed() => reloader.apply(change, &mut host, on_commit),
                _ = hangup.recv() => drop(reloader.reload(&mut host, on_commit).await),
                Some(reply) = reload_requests.recv() => drop(reply.send(reloader.reload(&mut host, on_commit).await)),
            }
        }
    };
    tokio::select! {
        result = running => result?,
        () = stop.received() => tracing::info!("stopping: delivering what is queued"),
    }

    admin.readiness().set(false);
    drop(reload_requests);
    let losses = tokio::select! {
        losses = host.shut_down() => losses,
        () = stop.received() => return Err(Fatal::failure("stopped by a second signal, before all was delivered")),
    };
    match losses {
        0 => Ok(()),
        1 => Err(Fatal::failure("1 profile was refused or lost; the lines above say why")),
        _ => Err(Fatal::failure(format_args!("{losses} profiles were refused or lost; the lines above say why"))),
    }
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
