//! Chat, forges, trackers, webhooks and schedules: where runs come from, and where their replies go.
//!
//! A host reads [`Connection`] settings by slug, and [`Connections`] does the wiring:
//!
//! ```
//! use std::sync::Arc;
//!
//! use paseo_engine::Builder;
//! use paseo_engine::store::{MemoryStore, Store};
//! use paseo_providers::connections::Connections;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (plan, settings) = (paseo_config::Plan::default(), "{}");
//! // {"team": {"kind": "slack", "bot_token": {"env": "SLACK_BOT_TOKEN"}, "app_token": {"env": "SLACK_APP_TOKEN"}}}
//! let connections = Connections::new(serde_json::from_str(settings)?, "/etc/paseo");
//! connections.verify()?;
//! let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
//! let builder = connections.install(Builder::new(plan, store.clone()), &store);
//! let engine = connections.listen(builder).start().await?;
//! let app: axum::Router = connections.router(&engine);
//! # Ok(())
//! # }
//! ```
#![cfg_attr(
    not(feature = "services"),
    allow(
        dead_code,
        unreachable_code,
        unused_imports,
        unused_variables,
        clippy::match_single_binding,
        reason = "each service uses only some of what they share"
    )
)]

mod attachment;
mod backlog;
mod backoff;
mod ballot;
#[cfg(any(feature = "slack", feature = "discord"))]
mod chat;
mod check;
#[cfg(feature = "discord")]
mod discord;
#[cfg(feature = "github")]
mod github;
mod http;
mod intake;
#[cfg(feature = "jira")]
mod jira;
mod json;
#[cfg(feature = "linear")]
mod linear;
mod markdown;
mod notice;
mod payload;
mod posting;
#[cfg(feature = "schedule")]
mod schedule;
mod service;
mod signature;
#[cfg(feature = "slack")]
mod slack;
#[cfg(any(feature = "slack", feature = "discord"))]
mod socket;
#[cfg(test)]
#[cfg(all(feature = "services", feature = "local"))]
mod tests;
#[cfg(feature = "webhook")]
mod webhook;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paseo_config::Plan;
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, Engine};
use serde::Deserialize;
use url::Url;

pub use self::check::Problem;
#[cfg(feature = "discord")]
pub use self::discord::DiscordSettings;
#[cfg(feature = "github")]
pub use self::github::GithubSettings;
#[cfg(feature = "jira")]
pub use self::jira::JiraSettings;
#[cfg(feature = "linear")]
pub use self::linear::LinearSettings;
pub use self::payload::{Payload, PayloadError};
pub use self::service::Limits;
use self::service::{Host, Service};
#[cfg(feature = "slack")]
pub use self::slack::SlackSettings;
#[cfg(feature = "webhook")]
pub use self::webhook::WebhookSettings;

/// The settings of one connection. In a file, `kind` says which.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Connection {
    /// A Slack app in one workspace.
    #[cfg(feature = "slack")]
    Slack(SlackSettings),
    /// A GitHub App.
    #[cfg(feature = "github")]
    Github(GithubSettings),
    /// A Discord bot.
    #[cfg(feature = "discord")]
    Discord(DiscordSettings),
    /// A Jira Cloud site.
    #[cfg(feature = "jira")]
    Jira(JiraSettings),
    /// A Linear workspace.
    #[cfg(feature = "linear")]
    Linear(LinearSettings),
    /// A sender of Standard Webhooks.
    #[cfg(feature = "webhook")]
    Webhook(WebhookSettings),
}

/// A connection that cannot work as it is set up.
#[derive(Debug, Clone, thiserror::Error)]
#[error("connection `{slug}`: {problem}")]
#[non_exhaustive]
pub struct Misconfigured {
    /// The connection.
    pub slug: String,
    /// What is wrong.
    pub problem: String,
}

/// A host's connections, ready to be plugged into an engine. Clones share their clients and rate limits.
///
/// Making one reads no secret and calls no service, so a command that needs none of them does not fail for want of one.
#[derive(Clone)]
pub struct Connections {
    host: Arc<Host>,
    services: BTreeMap<String, Arc<dyn Service>>,
    #[cfg(feature = "github")]
    apps: github::Apps,
}

impl Connections {
    /// The connections with these slugs. Relative paths in their settings start at `dir`.
    pub fn new(settings: BTreeMap<String, Connection>, dir: impl Into<PathBuf>) -> Self {
        let mut this = Self {
            host: Arc::new(Host::new(dir.into())),
            services: BTreeMap::new(),
            #[cfg(feature = "github")]
            apps: github::Apps::default(),
        };
        for (slug, connection) in settings {
            let service = this.service(&slug, connection);
            this.services.insert(slug, service);
        }
        this
    }

    fn service(&mut self, slug: &str, connection: Connection) -> Arc<dyn Service> {
        let host = &self.host;
        match connection {
            #[cfg(feature = "slack")]
            Connection::Slack(settings) => Arc::new(slack::Slack::new(slug, settings, host)),
            #[cfg(feature = "github")]
            Connection::Github(settings) => self.apps.add(github::Github::new(slug, settings, host)),
            #[cfg(feature = "discord")]
            Connection::Discord(settings) => Arc::new(discord::Discord::new(slug, settings, host)),
            #[cfg(feature = "jira")]
            Connection::Jira(settings) => Arc::new(jira::Jira::new(slug, settings, host)),
            #[cfg(feature = "linear")]
            Connection::Linear(settings) => Arc::new(linear::Linear::new(slug, settings, host)),
            #[cfg(feature = "webhook")]
            Connection::Webhook(settings) => Arc::new(webhook::Webhook::new(slug, settings, host)),
        }
    }

    /// Says where agents reach the [`router`](Self::router). Without it, attachments are listed but have no link.
    pub fn set_public_url(&self, url: Url) {
        *self.host.public_url.write() = Some(url);
    }

    /// Reads every secret and checks every setting, calling no service. A server does this as it starts.
    ///
    /// # Errors
    ///
    /// For the first connection that cannot work.
    pub fn verify(&self) -> Result<(), Misconfigured> {
        self.services.iter().try_for_each(|(slug, service)| {
            verify(slug, &**service, &self.host.dir)
                .map_err(|problem| Misconfigured { slug: slug.clone(), problem: problem.to_string() })
        })
    }

    /// The environment variables that hold secrets, which agents and commands must not inherit.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        self.services.values().flat_map(|service| service.secrets()).filter_map(|secret| secret.variable())
    }

    /// What the plan's enabled workflows ask for that these connections cannot give.
    pub fn check(&self, plan: &Plan) -> Vec<Problem> {
        check::problems(self, plan)
    }

    /// Adds what runs need: an output for each connection, step credentials and the action `github.open_pr`.
    ///
    /// `store` is the engine's. It keeps tokens to revoke, encrypted, and the messages whose buttons are live.
    pub fn install(&self, mut builder: Builder, store: &Arc<dyn Store>) -> Builder {
        for service in self.services.values() {
            builder = service.clone().install(builder, store);
        }
        #[cfg(feature = "github")]
        let builder = self.apps.install(builder, store);
        builder
    }

    /// Adds what starts runs: sockets, schedules, and catching up on missed deliveries. Only a server wants these.
    pub fn listen(&self, mut builder: Builder) -> Builder {
        for service in self.services.values() {
            builder = service.clone().listen(builder);
        }
        #[cfg(feature = "schedule")]
        let builder = builder.source(schedule::Schedules);
        builder.source(backlog::Backlog(self.services.clone()))
    }

    /// `POST /webhooks/<slug>` and `GET /attachments/<slug>/…`. They check signatures, so mount them outside any other
    /// authentication. They enforce their own size limits.
    pub fn router(&self, engine: &Engine) -> axum::Router {
        intake::router(&self.services, engine).merge(attachment::router(&self.services, engine))
    }
}

fn verify(slug: &str, service: &dyn Service, dir: &Path) -> Result<(), AdapterError> {
    if slug.is_empty() || !slug.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')) {
        return Err(AdapterError::Permanent("its name may hold only lower-case letters, digits, `-` and `_`".into()));
    }
    let limits = &service.link().limits;
    if limits.max_body_bytes == Some(0) || limits.max_in_flight == 0 || limits.timeout_seconds == 0 {
        let advice = "`max_body_bytes`, `max_in_flight` and `timeout_seconds` must be above 0, or nothing gets through";
        return Err(AdapterError::Permanent(advice.into()));
    }
    for secret in service.secrets() {
        secret.read(dir).map_err(|error| AdapterError::Credentials(error.to_string()))?;
    }
    service.verify()
}

impl std::fmt::Debug for Connections {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.services.iter().map(|(slug, service)| (slug, service.link().kind))).finish()
    }
}
