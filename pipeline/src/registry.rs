//! The component types that a build knows, with their configuration types erased.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use profpipe_config::{Error, Node, Problem};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{Context, Declaration, Exporter, Factory, Processor, Receiver};

/// The component types that configurations may name. A later one replaces an earlier one of its name.
#[derive(Default)]
pub struct Registry {
    pub(crate) receivers: Types<dyn Receiver>,
    pub(crate) processors: Types<dyn Processor>,
    pub(crate) exporters: Types<dyn Exporter>,
    /// The Cargo feature that brings a type, by section and name.
    pub(crate) features: BTreeMap<(&'static str, &'static str), &'static str>,
}

/// What `profpipe components` says of a component type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ComponentInfo {
    /// `receivers`, `processors` or `exporters`.
    pub section: &'static str,
    /// The type's name.
    pub name: &'static str,
    /// Its older names.
    pub aliases: &'static [&'static str],
    /// What it does.
    pub summary: &'static str,
}

impl Registry {
    /// Adds a receiver type.
    pub fn receiver<T: Factory + Receiver>(&mut self) -> &mut Self {
        self.receivers.add::<T>("receivers", |component| Arc::new(component));
        self
    }

    /// Adds a processor type.
    pub fn processor<T: Factory + Processor>(&mut self) -> &mut Self {
        self.processors.add::<T>("processors", |component| Arc::new(component));
        self
    }

    /// Adds an exporter type.
    pub fn exporter<T: Factory + Exporter>(&mut self) -> &mut Self {
        self.exporters.add::<T>("exporters", |component| Arc::new(component));
        self
    }

    /// Says which Cargo feature a configuration needs if it names this type and the type is missing.
    #[doc(hidden)]
    pub fn needs_feature(&mut self, section: &'static str, name: &'static str, feature: &'static str) {
        self.features.insert((section, name), feature);
    }

    /// All types, by section and name.
    #[doc(hidden)]
    pub fn components(&self) -> impl Iterator<Item = ComponentInfo> {
        self.receivers.infos().chain(self.processors.infos()).chain(self.exporters.infos())
    }

    /// The JSON Schema of a configuration for these components.
    #[doc(hidden)]
    pub fn schema(&self) -> serde_json::Value {
        crate::schema::of(self)
    }
}

/// The types of one class, sorted by name. `C` is the class's trait object.
pub(crate) struct Types<C: ?Sized>(pub(crate) Vec<Type<C>>);

type Configure<C> = dyn Fn(&Node, &[&str]) -> Result<Configured<C>, Error> + Send + Sync;
type Build<C> = dyn Fn(&Context) -> Result<Arc<C>, Error> + Send + Sync;

pub(crate) struct Type<C: ?Sized> {
    pub(crate) info: ComponentInfo,
    pub(crate) schema: fn(&mut SchemaGenerator) -> Schema,
    /// Reads and checks a node, leaving the given keys to the host.
    pub(crate) configure: Box<Configure<C>>,
}

/// A component whose configuration is checked, and which can be built from it.
pub(crate) struct Configured<C: ?Sized> {
    pub(crate) type_name: &'static str,
    pub(crate) declaration: Declaration,
    /// Covers the files that the configuration refers to. A reload keeps a component while this is equal.
    pub(crate) fingerprint: u64,
    pub(crate) build: Box<Build<C>>,
}

impl<C: ?Sized> Default for Types<C> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<C: ?Sized + 'static> Types<C> {
    fn add<T: Factory>(&mut self, section: &'static str, erase: fn(T) -> Arc<C>) {
        let configure = move |node: &Node, host_keys: &[&str]| {
            let check = || {
                let config: T::Config = node.deserialize_except(host_keys)?;
                let declaration = T::check(&config).or_else(|problem| unless_of_a_stub(node, problem))?;
                Ok((config, declaration))
            };
            let (config, declaration) = catch_unwind(AssertUnwindSafe(check))
                .unwrap_or_else(|_| Err(node.error("checking these settings panicked")))?;
            let (fingerprint, node) = (node.fingerprint(), node.clone());
            let build = move |context: &Context| T::build(&config, context).map(erase).map_err(|p| node.locate(p));
            Ok(Configured { type_name: T::NAME, declaration, fingerprint, build: Box::new(build) })
        };
        let info = ComponentInfo { section, name: T::NAME, aliases: T::ALIASES, summary: T::SUMMARY };
        self.insert(Type { info, schema: T::Config::json_schema, configure: Box::new(configure) });
    }

    /// Apart from [`Types::add`], which is compiled once for each component.
    fn insert(&mut self, entry: Type<C>) {
        match self.0.binary_search_by_key(&entry.info.name, |other| other.info.name) {
            Ok(position) => self.0[position] = entry,
            Err(position) => self.0.insert(position, entry),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Type<C>> {
        self.0.iter().find(|entry| entry.info.name == name || entry.info.aliases.contains(&name))
    }

    pub(crate) fn infos(&self) -> impl Iterator<Item = ComponentInfo> {
        self.0.iter().map(|entry| entry.info)
    }
}

/// No stand-in suits every setting, so a check that refuses one has not found the configuration wrong.
fn unless_of_a_stub(node: &Node, problem: Problem) -> Result<Declaration, Error> {
    let error = node.locate(problem);
    if !node.has_stub_at(&error) {
        return Err(error);
    }
    let warning = Problem::new(format_args!("checked only in part, since it refuses a stand-in: {error}"));
    Ok(Declaration::default().warns(vec![warning]))
}
