//! A pipeline host for continuous profiling, in the style of the OpenTelemetry Collector.
//!
//! This library is the whole `profpipe` command. A custom build adds its own components and runs it:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let registry = profpipe::builtin_components();
//!     // registry.processor::<MyProcessor>();
//!     profpipe::run(registry)
//! }
//! ```
//!
//! What these pages show is the stable API. `docs/plugins.md` is its guide, and says how it may grow. The
//! `profpipe-*` crates beneath it are its internals.

mod admin;
mod api;
mod cli;
mod convert;
mod daemon;
mod describe;
#[cfg(all(feature = "native", target_os = "linux"))]
mod doctor;
mod exit;
mod features;
mod flame;
mod input;
mod inspect;
mod logging;
#[cfg(feature = "native")]
mod lookup;
mod progress;
mod recent;
mod tap;
mod targets;
mod terminal;
mod validate;
mod version;

use std::process::ExitCode;

use clap::Parser;

pub use self::api::*;
use self::cli::{Cli, Command};

/// A registry with all built-in receivers, processors and exporters.
pub fn builtin_components() -> Registry {
    let mut registry = Registry::default();
    profpipe_receivers::register(&mut registry);
    profpipe_processors::register(&mut registry);
    profpipe_exporters::register(&mut registry);
    features::explain(&mut registry);
    registry
}

/// Does what the process's arguments ask for, with these components.
///
/// The status is 0 for success, 1 if a finite run refused or lost something, the host failed or
/// `doctor` found a fault, and 2 for bad usage, configuration or input.
pub fn run(registry: Registry) -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.into_command(),
        Err(error) => return exit::misuse(&error),
    };
    let result = match command {
        Command::Run(arguments) => match targets::configure(arguments) {
            Ok(arguments) => return daemon::run(arguments, registry),
            Err(fatal) => Err(fatal),
        },
        Command::Validate(arguments) => validate::run(&arguments, &registry),
        Command::Components(arguments) => describe::components(&registry, arguments.json),
        Command::Schema => describe::schema(&registry),
        Command::Completions(arguments) => describe::completions(arguments.shell),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Convert(arguments) => convert::run(&arguments),
        Command::Tap(arguments) => tap::run(&arguments),
        #[cfg(not(feature = "native"))]
        Command::Lookup(_) | Command::Doctor(_) => Err(features::lacks_native()),
        #[cfg(feature = "native")]
        Command::Lookup(arguments) => lookup::run(&arguments.file),
        #[cfg(all(feature = "native", target_os = "linux"))]
        Command::Doctor(arguments) => return doctor::run(&arguments).unwrap_or_else(exit::Fatal::print),
        #[cfg(all(feature = "native", not(target_os = "linux")))]
        Command::Doctor(_) => Err(exit::Fatal::failure("processes can be sampled only on Linux")),
    };
    result.map_or_else(exit::Fatal::print, |()| ExitCode::SUCCESS)
}
