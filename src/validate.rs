//! `profpipe validate`: checks a configuration, and builds none of its components.

use std::fmt::Write as _;

use profpipe_config::{Environment, Error};
use profpipe_pipeline::{Blueprint, ConfigSources, Plan, Registry};
use serde::Serialize;
use tokio::runtime::Runtime;

use crate::cli::ValidateArguments;
use crate::exit::Fatal;
use crate::terminal::{print, print_json};

/// What `validate` finds out, which is also its JSON.
#[derive(Default, Serialize)]
struct Verdict {
    valid: bool,
    error: Option<String>,
    hash: Option<String>,
    warnings: Vec<String>,
    not_checked: Vec<String>,
    reload: Option<Reload>,
}

#[derive(Serialize)]
struct Reload {
    from_hash: String,
    plan: Plan,
}

pub(crate) fn run(arguments: &ValidateArguments, registry: &Registry) -> Result<(), Fatal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Fatal::failure)?;
    let verdict = match judge(arguments, registry, &runtime) {
        Ok(verdict) if arguments.json => return print_json(&verdict),
        Ok(verdict) => verdict,
        Err(error) => {
            if arguments.json {
                print_json(&Verdict { error: Some(error.to_string()), ..Verdict::default() })?;
            }
            return Err(Fatal::usage(error));
        }
    };
    let mut report = format!("valid, hash {}\n", verdict.hash.unwrap_or_default());
    for warning in verdict.warnings {
        let _ = writeln!(report, "warning: {warning}");
    }
    for reference in verdict.not_checked {
        let _ = writeln!(report, "not checked, since it is missing here: {reference}");
    }
    if let Some(Reload { from_hash, plan }) = verdict.reload {
        let _ = write!(report, "a reload from {from_hash} would:\n{plan:#}");
    }
    print(&report)
}

fn judge(arguments: &ValidateArguments, registry: &Registry, runtime: &Runtime) -> Result<Verdict, Error> {
    let env = if arguments.stub_missing { Environment::system().stub_missing() } else { Environment::system() };
    let load = |mut sources: ConfigSources, env: &Environment| -> Result<(Blueprint, String), Error> {
        let texts = runtime.block_on(sources.read())?;
        Ok((texts.check(registry, env)?, texts.hash()))
    };
    let (blueprint, hash) = load(arguments.config.sources(), &env)?;
    let not_checked = env.stubbed();
    let old = (!arguments.from.is_empty()).then(|| load(arguments.config.sources_at(&arguments.from), &env.fresh()));
    let reload = old.transpose()?.map(|(old, from_hash)| Reload { from_hash, plan: Plan::between(&old, &blueprint) });
    Ok(Verdict {
        valid: true,
        error: None,
        hash: Some(hash),
        warnings: blueprint.warnings().to_vec(),
        not_checked,
        reload,
    })
}
