//! How a component is made from its configuration, and what the host must know of it beforehand.

use std::time::Duration;

use profpipe_config::Problem;
use profpipe_transport::Endpoint;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Context, ListenAddress};

/// Makes a component from a typed configuration. Implement it on the component's own type, beside
/// one of [`Receiver`](crate::Receiver), [`Processor`](crate::Processor) and [`Exporter`](crate::Exporter).
pub trait Factory: Sized + Send + Sync + 'static {
    /// The component's type in a configuration, in snake case.
    const NAME: &'static str;
    /// Older names that are accepted too.
    const ALIASES: &'static [&'static str] = &[];
    /// One sentence for `profpipe components`.
    const SUMMARY: &'static str;

    /// The component's keys. Give it `#[serde(deny_unknown_fields)]`; its doc comments become the schema.
    type Config: DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// Checks what the types cannot, and says how the component behaves.
    ///
    /// This is all that `profpipe validate` runs, so it must not touch the network or change a file.
    fn check(_config: &Self::Config) -> Result<Declaration, Problem> {
        Ok(Declaration::default())
    }

    /// Makes the component, from a configuration that passed [`Factory::check`].
    ///
    /// Whatever can fail belongs here. During a reload the predecessor is still running, and the result
    /// may be discarded unused, so this must start nothing and disturb nothing. It may block briefly.
    fn build(config: &Self::Config, context: &Context) -> Result<Self, Problem>;
}

/// What the host needs to know of a component before it exists.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub(crate) is_finite: bool,
    pub(crate) is_watcher: bool,
    /// Processor types that a receiver's pipelines should have, each with what happens otherwise.
    pub(crate) wants: Vec<(&'static str, &'static str)>,
    pub(crate) is_cumulative: bool,
    pub(crate) is_filter: bool,
    pub(crate) warnings: Vec<Problem>,
    pub(crate) reshapes_keys: bool,
    /// A hash of the settings that shape keys, if not all do.
    pub(crate) key_settings: Option<u64>,
    pub(crate) kept_bytes: u64,
    /// Processor types that must not come later in a pipeline, each with the reason.
    pub(crate) comes_after: Vec<(&'static str, &'static str)>,
    pub(crate) adds_up_values: bool,
    pub(crate) default_timeout: Duration,
    pub(crate) is_sequential: bool,
    pub(crate) listens_on: Vec<ListenAddress>,
    pub(crate) sends_to: Vec<Endpoint>,
}

impl Default for Declaration {
    fn default() -> Self {
        Self {
            is_finite: false,
            is_watcher: false,
            wants: Vec::new(),
            is_cumulative: false,
            is_filter: false,
            warnings: Vec::new(),
            reshapes_keys: false,
            key_settings: None,
            kept_bytes: 16 << 20,
            comes_after: Vec::new(),
            adds_up_values: false,
            default_timeout: Duration::from_secs(30),
            is_sequential: false,
            listens_on: Vec::new(),
            sends_to: Vec::new(),
        }
    }
}

impl Declaration {
    /// A receiver that returns once it has read its input. When all have, profpipe drains and exits.
    #[must_use]
    pub fn finite(self) -> Self {
        Self { is_finite: true, ..self }
    }

    /// A receiver that yields no profiles and only feeds shared state. It runs until the others have
    /// ended and their profiles are delivered, and no pipeline may consist of watchers alone.
    #[must_use]
    pub fn watcher(self) -> Self {
        Self { is_watcher: true, ..self }
    }

    /// A receiver whose pipelines should have a `processor` of this type. One that lacks it draws a
    /// warning, which ends with what happens `otherwise`.
    #[must_use]
    #[doc(hidden)]
    pub fn wants(mut self, processor: &'static str, otherwise: &'static str) -> Self {
        self.wants.push((processor, otherwise));
        self
    }

    /// Whether a receiver's settings say that it yields cumulative columns, which a backend must not add up.
    #[must_use]
    #[doc(hidden)]
    pub fn cumulative(self, is_cumulative: bool) -> Self {
        Self { is_cumulative, ..self }
    }

    /// Whether a processor lets only a part of the values pass, so that another pipeline may take the rest.
    #[must_use]
    #[doc(hidden)]
    pub fn filters(self, is_filter: bool) -> Self {
        Self { is_filter, ..self }
    }

    /// What the settings may say, but probably do not mean.
    #[must_use]
    #[doc(hidden)]
    pub fn warns(self, warnings: Vec<Problem>) -> Self {
        Self { warnings, ..self }
    }

    /// A receiver that listens on `address`. No other may, and no component may send there.
    #[must_use]
    pub fn listens_on(mut self, address: &ListenAddress) -> Self {
        self.listens_on.push(address.clone());
        self
    }

    /// An exporter, or a receiver that passes requests on, which sends to `endpoint`.
    #[must_use]
    pub fn sends_to(mut self, endpoint: &Endpoint) -> Self {
        self.sends_to.push(endpoint.clone());
        self
    }

    /// A processor that changes stacks or labels, so that new settings void the baselines after it.
    #[must_use]
    pub fn reshapes_keys(self) -> Self {
        Self { reshapes_keys: true, ..self }
    }

    /// Like [`Declaration::reshapes_keys`], where only some settings matter. `settings` is a hash of
    /// those, and is the same after a restart.
    #[must_use]
    #[doc(hidden)]
    pub fn reshapes_keys_by(self, settings: u64) -> Self {
        Self { reshapes_keys: true, key_settings: Some(settings), ..self }
    }

    /// The budget of a processor's kept state. The default is 16 MiB.
    #[must_use]
    pub fn keeps_at_most(self, bytes: u64) -> Self {
        Self { kept_bytes: bytes, ..self }
    }

    /// A processor that must follow any of the type `other` in its pipeline, `because` it would harm it.
    #[must_use]
    pub fn comes_after(mut self, other: &'static str, because: &'static str) -> Self {
        self.comes_after.push((other, because));
        self
    }

    /// An exporter whose backend adds up what it gets. The host warns when a cumulative column reaches it.
    #[must_use]
    pub fn adds_up_values(self) -> Self {
        Self { adds_up_values: true, ..self }
    }

    /// An exporter's `timeout` where the configuration gives none. The default is 30 seconds.
    #[must_use]
    pub fn default_timeout(self, timeout: Duration) -> Self {
        Self { default_timeout: timeout, ..self }
    }

    /// An exporter that sends one request at a time, whatever `num_consumers` says.
    #[must_use]
    pub fn sequential(self) -> Self {
        Self { is_sequential: true, ..self }
    }
}
