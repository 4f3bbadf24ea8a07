//! Receiver `datadog`: takes profile uploads as the Datadog Agent does, and can pass all else on to a real one.

mod config;
mod upstream;

use std::borrow::Cow;

use async_trait::async_trait;
use profpipe_config::Problem;
use profpipe_pipeline::{Context, Declaration, Factory, Receiver, Sink, Stop};
use profpipe_profile::{Batch, datadog};
use profpipe_transport::{HeaderMap, ServerResponse, StatusCode};

use self::config::Config;
use self::upstream::Upstream;
use crate::push::{self, Cause, Inflater, Part, Protocol, Rejection, Request, Server};

const UPLOAD_PATH: &str = "/profiling/v1/input";

pub(crate) struct Datadog(Server);

impl Factory for Datadog {
    const NAME: &'static str = "datadog";
    const SUMMARY: &'static str = "Takes profiles from Datadog's profilers, in place of the agent.";
    type Config = Config;

    fn check(config: &Config) -> Result<Declaration, Problem> {
        let declaration = config.settings().check(Declaration::default())?;
        let Some(upstream) = &config.upstream else { return Ok(declaration) };
        if !upstream.path().is_empty() || upstream.query().is_some() {
            return Err(Problem::at("upstream", "it cannot have a path or a query, since each request keeps its own")
                .help("write the agent's address alone, as in http://datadog-agent:8126"));
        }
        Ok(declaration.sends_to(upstream))
    }

    fn build(config: &Config, context: &Context) -> Result<Self, Problem> {
        let upstream =
            config.upstream.as_ref().map(|agent| Upstream::new(agent, config.settings(), context)).transpose()?;
        Server::build(config.settings(), context, Agent { upstream }).map(Self)
    }
}

#[async_trait]
impl Receiver for Datadog {
    async fn run(&self, sink: Sink, stop: Stop) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        self.0.run(sink, stop).await;
        Ok(())
    }
}

struct Agent {
    upstream: Option<Upstream>,
}

#[async_trait]
impl Protocol for Agent {
    async fn handle(&self, request: &mut Request) -> Result<ServerResponse, Rejection> {
        if request.path() != UPLOAD_PATH {
            return match &self.upstream {
                Some(upstream) => upstream.relay(request).await,
                None => Err(not_found(request.path())),
            };
        }
        request.expect_post()?;
        let (parts, headers) = (request.parts().await?, request.head.headers.clone());
        let batch = request.decode(move |inflater| read(parts, &headers, inflater)).await?;
        request.deliver(vec![batch]).await?;
        // The intake answers 202, on which some clients fail, so the agent makes it 200.
        Ok(push::reply(StatusCode::OK, "text/plain", ""))
    }
}

fn not_found(path: &str) -> Rejection {
    let message = format_args!(
        "this is profpipe, which takes only profiles, at {UPLOAD_PATH}; set the receiver's `upstream` to a \
         Datadog Agent to pass on requests such as this one for {path}"
    );
    Rejection::new(Cause::NotFound, message)
}

fn read(parts: Vec<Part>, headers: &HeaderMap, inflater: &mut Inflater) -> Result<Batch, Rejection> {
    let mut files = Vec::with_capacity(parts.len());
    for Part { name, file_name, mut bytes, .. } in parts {
        let name = if name == "event" { datadog::EVENT_FILE.to_owned() } else { file_name.unwrap_or(name) };
        if datadog::is_read(&name)
            && let Cow::Owned(plain) = inflater.inflate(&bytes).map_err(|rejection| rejection.within(&name))?
        {
            bytes = plain.into();
        }
        files.push((name, bytes));
    }
    let header = |name: &str| headers.get(name)?.to_str().ok();
    datadog::decode(&files, header).map_err(|bad| Rejection::from(bad.cause).within(bad.file))
}
