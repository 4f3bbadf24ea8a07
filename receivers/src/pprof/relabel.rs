//! From a target's labels, through `relabel_configs`, to what is scraped. The labels that start with `__`
//! mean what they do in Prometheus and in Alloy's `pyroscope.scrape`.

use std::sync::Arc;

use profpipe_config::relabel::Verdict;
use profpipe_discovery::Labels;
use profpipe_profile::Kind;
use profpipe_transport::Endpoint;

use super::entry::{Entry, served_at};
use super::plan::Plan;
use super::skipped::{self, Outcome, Reason, Skipped};
use super::target::{self, Target};
use crate::settings::{ALIASES, INSTANCE};

const ADDRESS: &str = "__address__";
pub(super) const SCHEME: &str = "__scheme__";
const PREFIX: &str = "__profile_path_prefix__";
const PATH: &str = "__profile_path__";
const PROFILE: &str = "__name__";
const PARAMETER: &str = "__param_";
const POD_UID: &str = "__meta_kubernetes_pod_uid";
/// What names the service if nothing else does, in order.
const SERVICE_CLUES: [&str; 3] = ["job", "__meta_docker_container_name", "__meta_dockerswarm_service_name"];

/// Who wrote a target's labels.
#[derive(Clone, Copy)]
pub(super) enum Author<'a> {
    /// The configuration, with this endpoint.
    Configuration(&'a Endpoint),
    File,
    /// Someone elsewhere, who gets no say over this machine's sockets.
    Remote,
}

impl Plan {
    pub(super) fn relabel_listed(&self, base: &Endpoint, mut labels: Labels, entries: &Arc<[Entry]>) -> Outcome {
        labels.extend([(ADDRESS, address_of(base)), (SCHEME, scheme_of(base).into())].map(|(n, v)| (n.to_owned(), v)));
        labels.insert(PREFIX.to_owned(), base.path().to_owned());
        labels.retain(|_, value| !value.is_empty());
        self.relabel(labels, Author::Configuration(base), Some(entries))
    }

    /// `own` are the target's profiles, if it has a list of its own.
    pub(super) fn relabel(&self, labels: Labels, author: Author<'_>, own: Option<&Arc<[Entry]>>) -> Outcome {
        let name = skipped::name(&labels);
        self.target(labels, author, own).map(Arc::new).map_err(|reason| Skipped { name, reason })
    }

    fn target(&self, mut labels: Labels, author: Author<'_>, own: Option<&Arc<[Entry]>>) -> Result<Target, Reason> {
        labels.entry(SCHEME.to_owned()).or_insert_with(|| "http".to_owned());
        // Taken first, since a rule may drop it.
        let uid = labels.get(POD_UID).cloned();
        let before = ALIASES.map(|(alias, name)| [alias, name].map(|spelling| labels.get(spelling).cloned()));
        let has_unseen_query = labels.get(ADDRESS).is_some_and(|address| address.contains('?'))
            || matches!(author, Author::Configuration(listed) if listed.query().is_some());
        self.apply_rules(&mut labels)?;
        labels.retain(|name, value| !name.is_empty() && !value.is_empty());
        // Of two spellings, the one that a rule has set wins; otherwise Prometheus's.
        for ((alias, name), [old_alias, old_name]) in ALIASES.into_iter().zip(&before) {
            let Some(value) = labels.remove(alias) else { continue };
            if Some(&value) != old_alias.as_ref() || labels.get(name).is_none_or(|new| Some(new) == old_name.as_ref()) {
                labels.insert(name.to_owned(), value);
            }
        }
        let base = endpoint(&labels, author).map_err(|detail| Reason::BadAddress(detail.into()))?;
        // An instance that a rule made cannot tell apart targets that differ only in a query that the rule did not see.
        let [_, given_instances] = &before;
        if has_unseen_query
            && let Some(instance) = labels.get_mut(INSTANCE)
            && !given_instances.iter().flatten().any(|given| given == instance)
        {
            instance.push_str(&target::query_mark(&base));
        }
        let entries = self.profiles(&labels, own).map_err(|detail| Reason::BadProfile(detail.into()))?;
        let clue = SERVICE_CLUES.iter().find_map(|name| labels.get(*name)).map(|clue| clue.trim_start_matches('/'));
        let service = clue.filter(|_| !matches!(author, Author::Configuration(_)));
        let target = Target::new(base, &labels, service, entries, &self.surroundings);
        Ok(match uid {
            Some(uid) => target.of_pod(&uid),
            None => target,
        })
    }

    /// The rules see no password or query, since they commonly copy the address into `instance`. As for a listed
    /// target, the password does not follow them to another address.
    fn apply_rules(&self, labels: &mut Labels) -> Result<(), Reason> {
        let concealed = labels.get_mut(ADDRESS).filter(|address| address.contains(['@', '?'])).map(|address| {
            let public = skipped::without_secrets(address);
            (std::mem::replace(address, public.clone()), public)
        });
        if let Verdict::Drop { rule } = self.rules.apply(labels) {
            return Err(Reason::Dropped(rule));
        }
        if let Some(((whole, public), address)) = concealed.zip(labels.get_mut(ADDRESS)) {
            if *address == public {
                *address = whole;
            } else if let Some((_, query)) = whole.split_once('?') {
                address.push(if address.contains('?') { '&' } else { '?' });
                address.push_str(query);
            }
        }
        Ok(())
    }

    fn profiles(&self, labels: &Labels, own: Option<&Arc<[Entry]>>) -> Result<Arc<[Entry]>, String> {
        let (usual, choices) = (own.unwrap_or(&self.entries), own.map_or(&self.choices[..], |own| own));
        let path = labels.get(PATH).map(String::as_str);
        let entry = match (labels.get(PROFILE), path, &usual[..]) {
            (None, None, _) => return Ok(Arc::clone(usual)),
            (Some(name), ..) => choose(choices, name).ok_or_else(|| {
                format!(
                    "`{PROFILE}` is {:?}, which is not among the target's `profiles`",
                    name.chars().take(40).collect::<String>()
                )
            })?,
            (None, Some(path), usual) => match (served_at(path), usual) {
                (Some((kind, _)), _) => choices.iter().find(|entry| entry.kind == kind).cloned().ok_or_else(|| {
                    format!("`{PATH}` leads to a {kind} profile, which is not among the target's `profiles`")
                })?,
                (None, [only]) => only.clone(),
                (None, _) => {
                    return Err(format!(
                        "`{PATH}` is the path of one profile, so set `{PROFILE}` to say which; for all, set `{PREFIX}`"
                    ));
                }
            },
        };
        Ok(self.share(vec![located(entry, path)?]))
    }
}

/// Whether a label can be taken from a pod as it is. One named `instance` would make its replicas one series.
#[cfg(feature = "kubernetes")]
pub(super) fn is_inert(name: &str) -> bool {
    !name.starts_with("__") && ALIASES.iter().all(|(alias, _)| *alias != name)
}

/// The one of `choices` that a profile's name, ours or Alloy's, stands for.
pub(super) fn choose(choices: &[Entry], name: &str) -> Option<Entry> {
    let (kind, path) = match name {
        "process_cpu" => ("cpu", None),
        "memory" | "allocs" => ("heap", None),
        "fgprof" => ("wall", None),
        "godeltaprof_memory" | "delta_heap" => ("heap", Some("debug/pprof/delta_heap")),
        "godeltaprof_mutex" | "delta_mutex" => ("mutex", Some("debug/pprof/delta_mutex")),
        "godeltaprof_block" | "delta_block" => ("block", Some("debug/pprof/delta_block")),
        name => (name, None),
    };
    let entry = choices.iter().find(|entry| entry.kind == Kind::named(kind))?;
    Some(path.map_or_else(|| entry.clone(), |path| entry.at(path)))
}

/// The entry, at `path` if one is given.
pub(super) fn located(entry: Entry, path: Option<&str>) -> Result<Entry, String> {
    match path {
        Some(path) if path.contains("seconds=") => Err(SECONDS.to_owned()),
        Some(path) => Ok(entry.at(path)),
        None => Ok(entry),
    }
}

const SECONDS: &str = "a target cannot set `seconds`; give an entry of `profiles` a `duration`";

fn endpoint(labels: &Labels, author: Author<'_>) -> Result<Endpoint, String> {
    let get = |name| labels.get(name).map_or("", |value: &String| value.trim());
    let (address, scheme) = (get(ADDRESS), get(SCHEME).to_ascii_lowercase());
    if address.is_empty() {
        return Err(format!("it has no `{ADDRESS}`"));
    }
    let mut endpoint = match author {
        // This keeps its password, which must not follow a rule to another server.
        Author::Configuration(base) if address_of(base) == address && scheme_of(base) == scheme => base.with_path(""),
        Author::Configuration(base) => parse(address, &scheme)?.join(&format!("?{}", base.query().unwrap_or(""))),
        Author::File | Author::Remote => parse(address, &scheme)?,
    };
    if endpoint.is_unix() && matches!(author, Author::Remote) {
        return Err("only the configuration and files may name a unix socket".to_owned());
    }
    if labels.contains_key("__param_seconds") {
        return Err(SECONDS.to_owned());
    }
    let parameters = labels.iter().filter_map(|(name, value)| Some((name.strip_prefix(PARAMETER)?, value)));
    endpoint = endpoint.join(get(PREFIX)).with_query(parameters);
    target::base(&endpoint).map_err(|problem| problem.to_string())
}

fn parse(address: &str, scheme: &str) -> Result<Endpoint, String> {
    let endpoint = address.parse::<Endpoint>().map_err(|error| error.to_string())?;
    match scheme {
        _ if endpoint.has_scheme() => Ok(endpoint),
        "http" | "" => Ok(endpoint),
        "https" => format!("https://{address}").parse::<Endpoint>().map_err(|error| error.to_string()),
        _ => Err(format!("`{SCHEME}` must be `http` or `https`")),
    }
}

fn address_of(base: &Endpoint) -> String {
    base.socket_path().map_or_else(|| base.authority(), |socket| format!("unix://{}", socket.display()))
}

fn scheme_of(base: &Endpoint) -> &'static str {
    if base.is_https() { "https" } else { "http" }
}
