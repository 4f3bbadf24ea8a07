//! From sources and `--set` flags to one expanded tree.

use xxhash_rust::xxh3::Xxh3;

use crate::error::Position;
use crate::limits::{self, MAX_FILE_SIZE};
use crate::yaml::{self, Positions, Yaml};
use crate::{Environment, Error, Node, Source, expand, redact, source};

/// Parses and merges `sources`, applies `overrides` (each `a.b.c=value`), and expands references.
pub fn load(sources: &[Source], overrides: &[String], env: &Environment) -> Result<Node, Error> {
    let documents = sources.iter().map(parse_source);
    let flags = overrides.iter().map(|flag| parse_override(flag));
    let layers = documents.chain(flags).collect::<Result<Vec<_>, _>>()?;
    let merged = yaml::merge(&layers).ok_or_else(|| Error::new("no configuration was given"))?;
    expand::expand(&merged, env)
}

/// Parses one YAML or JSON document that is data, not configuration: nothing is expanded, no key is
/// split, and it may be a list, or empty.
pub fn parse_literal(Source { name, text }: &Source) -> Result<Node, Error> {
    expand::literal(&yaml::parse(name, text, Positions::Exact)?, &Environment::system())
}

/// Sixteen hex digits over the texts before expansion, so equal on every machine that is given them.
pub fn hash(sources: &[Source], overrides: &[String]) -> String {
    let mut hasher = Xxh3::new();
    hasher.update(&(sources.len() as u64).to_le_bytes());
    for text in sources.iter().map(|source| &source.text).chain(overrides) {
        hasher.update(&(text.len() as u64).to_le_bytes());
        hasher.update(text.as_bytes());
    }
    format!("{:016x}", hasher.digest())
}

fn parse_source(Source { name, text }: &Source) -> Result<Yaml, Error> {
    if text.len() > MAX_FILE_SIZE.as_usize() {
        return Err(source::unreadable(name, limits::too_large()));
    }
    if name.ends_with(".alloy") || name.ends_with(".river") {
        let error = Position::whole(name).error("profpipe reads YAML, not Alloy's syntax");
        return Err(error.help("docs/migrating.md translates its components"));
    }
    let document = yaml::parse(name, text, Positions::Exact)?;
    // Also for a later source: a file that is being rewritten is empty for a moment.
    if document.is_null() {
        return Err(Position::whole(name).error("the configuration is empty"));
    }
    yaml::split_top_level_keys(document)
}

fn parse_override(flag: &str) -> Result<Yaml, Error> {
    let Some((path, value)) = flag.split_once('=') else {
        return Err(Position::whole("--set")
            .error("expected `PATH=VALUE`")
            .help("for example, `--set exporters.debug.verbosity=detailed`"));
    };
    let path = path.trim().replace("::", ".");
    // Named without the value, which may be a secret.
    let position = Position::whole(&format!("--set {}", redact::key(&path)));
    let keys: Vec<&str> = path.split('.').collect();
    if keys.contains(&"") {
        return Err(position.error("the path has an empty key"));
    }
    if path.contains('[') {
        return Err(position.error("a path cannot reach into a list").help("set the whole list, as in `key=[a, b]`"));
    }
    let value = yaml::parse(&position.source, value, Positions::SourceOnly)?;
    yaml::nest(&keys, &position, value)
}
