//! The HTTP client, which a reload keeps, with its connections, unless one of its settings changed.

use std::sync::{Arc, Mutex, Once};

use profpipe_config::Problem;
use profpipe_pipeline::lock;
use profpipe_transport::{Auth, ClientOptions, ClientTls, Endpoint, Headers, HttpClient};

use super::config::Config;

/// A client, and the settings that it was built from.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) http: HttpClient,
    tls: ClientTls,
    auth: Auth,
    headers: Headers,
    proxy_url: Option<Endpoint>,
    plain_text_warning: Arc<Once>,
}

impl Client {
    pub(super) fn new(config: &Config) -> Result<Self, Problem> {
        let Config { tls, auth, headers, proxy_url, .. } = config;
        let (tls, auth, headers, proxy_url) = (tls.clone(), auth.clone(), headers.clone(), proxy_url.clone());
        let http = HttpClient::new(config.client_options())?;
        check_schemes(config)?;
        Ok(Self { http, tls, auth, headers, proxy_url, plain_text_warning: Arc::new(Once::new()) })
    }

    /// Does for a target that discovery or a rule made what [`check_schemes`] does for the others. It is scraped all
    /// the same, as Prometheus would, and only the first is logged.
    pub(super) fn warn_of_plain_text(&self, target: &Endpoint, receiver: &str) {
        let options = ClientOptions { tls: &self.tls, auth: &self.auth, headers: &self.headers, proxy_url: None };
        if !self.plain_text_warning.is_completed() && options.check_scheme(target).is_err() {
            self.plain_text_warning.call_once(|| {
                tracing::warn!(
                    component = format!("receiver {receiver}"),
                    "targets such as {target} are scraped in plain text, though `tls` or credentials are set; give \
                     them the label `__scheme__: https`, or set `tls.insecure` if plain text is meant"
                );
            });
        }
    }

    fn suits(&self, config: &Config) -> bool {
        (&self.tls, &self.auth, &self.headers, &self.proxy_url)
            == (&config.tls, &config.auth, &config.headers, &config.proxy_url)
    }
}

/// Refuses a listed target that gets plain text only for want of a scheme, unless a rule may give it one.
fn check_schemes(config: &Config) -> Result<(), Problem> {
    let mut targets = config.targets.iter().enumerate().filter(|_| config.relabel_configs.is_empty());
    targets.try_for_each(|(position, target)| {
        let outcome = config.client_options().check_scheme(&target.0.endpoint);
        outcome.map_err(|problem| problem.under(format!("targets[{position}].endpoint")))
    })
}

/// The client of the receiver that last started.
#[derive(Default)]
pub(super) struct LastClient(Mutex<Option<Client>>);

impl LastClient {
    /// That client if it suits `config`, or else a new one.
    pub(super) fn or_new(&self, config: &Config) -> Result<Client, Problem> {
        let last = lock(&self.0).clone();
        last.filter(|client| client.suits(config)).map_or_else(|| Client::new(config), Ok)
    }

    pub(super) fn set(&self, client: &Client) {
        *lock(&self.0) = Some(client.clone());
    }
}
