//! The commands that describe the build: `components`, `schema` and `completions`.

use std::fmt::Write as _;

use clap::CommandFactory;
use clap_complete::Shell;
use profpipe_pipeline::Registry;
use serde_json::json;

use crate::cli::Cli;
use crate::exit::Fatal;
use crate::terminal::{print, print_json};

pub(crate) fn components(registry: &Registry, as_json: bool) -> Result<(), Fatal> {
    if as_json {
        let list = registry.components().map(|component| {
            let class = component.section.trim_end_matches('s');
            json!({"class": class, "type": component.name, "aliases": component.aliases, "summary": component.summary})
        });
        return print_json(&json!({"components": list.collect::<Vec<_>>()}));
    }
    let width = registry.components().map(|component| component.name.len()).max().unwrap_or(0);
    let (mut list, mut section) = (String::new(), "");
    for component in registry.components() {
        if std::mem::replace(&mut section, component.section) != component.section {
            let _ = writeln!(list, "{section}:");
        }
        let aliases = component.aliases.iter().map(|alias| format!(" (also `{alias}`)")).collect::<String>();
        let _ = writeln!(list, "  {:width$}  {}{aliases}", component.name, component.summary.trim_end_matches('.'));
    }
    print(&list)
}

pub(crate) fn schema(registry: &Registry) -> Result<(), Fatal> {
    print(&format!("{:#}\n", registry.schema()))
}

pub(crate) fn completions(shell: Shell) -> Result<(), Fatal> {
    // Into memory first, since the generator panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "profpipe", &mut script);
    print(&String::from_utf8_lossy(&script))
}
