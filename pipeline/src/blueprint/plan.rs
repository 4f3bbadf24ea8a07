//! What a reload does, component by component.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::Blueprint;

/// The difference between two blueprints.
///
/// `{}` shows what changes, on one line. `{:#}` shows everything, with the consequences, a line each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Step {
    action: Action,
    class: &'static str,
    name: String,
}

/// A step as the status API gives it.
#[derive(Clone, Serialize)]
pub(crate) struct Entry {
    action: &'static str,
    class: &'static str,
    name: String,
    consequence: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Keep,
    Add,
    Restart,
    Change,
    Remove,
    /// The old value stays in force until profpipe is restarted.
    Defer,
}

impl Plan {
    /// What it takes to go from `old` to `new`.
    pub fn between(old: &Blueprint, new: &Blueprint) -> Self {
        let mut plan = Self::default();
        plan.compare("receiver", Action::Restart, [old, new], |blueprint| {
            blueprint.receivers.iter().map(|(id, receiver)| (id.clone(), receiver.fingerprint)).collect()
        });
        plan.compare("processor", Action::Restart, [old, new], |blueprint| {
            let uses =
                blueprint.service.pipelines.iter().flat_map(|(id, p)| p.processors.iter().map(move |used| (id, used)));
            uses.map(|(pipeline, id)| (format!("{id} in {pipeline}"), blueprint.processors[id].fingerprint)).collect()
        });
        plan.compare("exporter", Action::Restart, [old, new], |blueprint| {
            blueprint.exporters.iter().map(|(id, (exporter, _))| (id.clone(), exporter.fingerprint)).collect()
        });
        plan.compare("pipeline", Action::Change, [old, new], |blueprint| blueprint.service.pipelines.clone());

        let (old, new) = (&old.service, &new.service);
        for (name, differs, action) in [
            ("service.admin", old.admin != new.admin, Action::Change),
            ("service.memory_limit", old.memory_limit != new.memory_limit, Action::Change),
            ("service.reload", old.reload != new.reload, Action::Change),
            ("service.shutdown_timeout", old.shutdown_timeout != new.shutdown_timeout, Action::Change),
            ("service.storage", old.storage != new.storage, Action::Defer),
            ("service.telemetry", old.telemetry.logs != new.telemetry.logs, Action::Change),
        ] {
            plan.0.extend(differs.then(|| Step { action, class: "setting", name: name.to_owned() }));
        }
        plan
    }

    /// The settings that a reload leaves as they are, although they differ.
    pub(crate) fn needs_restart(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|step| step.action == Action::Defer).map(|step| step.name.as_str())
    }

    pub(crate) fn changes(&self) -> Vec<Entry> {
        let entry = |step: &Step| Entry {
            action: step.verb(),
            class: step.class,
            name: step.name.clone(),
            consequence: step.consequence(),
        };
        self.0.iter().filter(|step| step.action != Action::Keep).map(entry).collect()
    }

    fn compare<T: PartialEq>(
        &mut self,
        class: &'static str,
        if_changed: Action,
        blueprints: [&Blueprint; 2],
        settings: impl Fn(&Blueprint) -> BTreeMap<String, T>,
    ) {
        let [old, new] = blueprints.map(settings);
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let action = match (old.get(name), new.get(name)) {
                (None, _) => Action::Add,
                (_, None) => Action::Remove,
                (old, new) if old == new => Action::Keep,
                _ => if_changed,
            };
            self.0.push(Step { action, class, name: name.clone() });
        }
    }
}

impl Step {
    fn verb(&self) -> &'static str {
        match self.action {
            Action::Keep => "keep",
            Action::Add => "add",
            Action::Restart => "restart",
            Action::Change => "change",
            Action::Remove => "remove",
            Action::Defer => "defer",
        }
    }

    fn consequence(&self) -> Option<&'static str> {
        Some(match (self.action, self.class) {
            (Action::Restart, "receiver") => "what it is collecting is finished first",
            (Action::Restart, "processor") => "its state is kept",
            (Action::Restart, "exporter") => "its queue is kept",
            (Action::Remove, "receiver") => "what it is collecting is dropped",
            (Action::Remove, "processor") => "its state is forgotten",
            (Action::Remove, "exporter") => "its queue gets `service.shutdown_timeout` to drain",
            (Action::Defer, _) => "this needs a restart of profpipe",
            _ => return None,
        })
    }
}

/// A list of what changes.
impl Serialize for Plan {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.changes().serialize(serializer)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            return (self.0.iter()).try_for_each(|step| {
                let consequence = step.consequence().map(|words| format!(" ({words})")).unwrap_or_default();
                writeln!(f, "  {:7} {} {}{consequence}", step.verb(), step.class, step.name)
            });
        }
        let changes = self.0.iter().filter(|step| step.action != Action::Keep);
        let changes: Vec<_> = changes.map(|step| format!("{} {} {}", step.verb(), step.class, step.name)).collect();
        if changes.is_empty() { f.write_str("no component changed") } else { f.write_str(&changes.join(", ")) }
    }
}
