//! GitHub, as an App: webhooks, comments, reactions, tokens for steps, and pull requests.

mod api;
mod catch_up;
mod credentials;
mod event;
mod git_setup;
mod leases;
mod open_pr;
mod output;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use parking_lot::Mutex;
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, DropReason, Engine, Event, Time};
use serde::Deserialize;
use tokio::sync::OnceCell;
use url::Url;

pub(super) use self::event::event;
use self::leases::Leases;
use super::http::{self, Http};
use super::service::{Delivery, Host, Limits, Link, Reading, Rejection, Service};
use super::{json, signature};
use crate::Secret;

/// A GitHub App.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct GithubSettings {
    /// The App's id.
    pub app_id: u64,
    /// Its private key, as the PEM file that GitHub gives.
    pub private_key: Secret,
    /// The users and organizations whose installations count. Anyone can install a public App, and theirs do not.
    pub accounts: Vec<String>,
    /// The webhook's secret. Without one there are tokens and pull requests, but no events.
    pub webhook_secret: Option<Secret>,
    /// How often to ask for deliveries that failed to be sent again; 0 is never.
    #[serde(default = "five_minutes")]
    pub catch_up_seconds: u64,
    /// The REST API, if not `https://api.github.com`.
    pub api_url: Option<Url>,
    /// Where git finds repositories, if not on the host of `api_url` less any `api.`.
    pub web_url: Option<Url>,
    /// A PEM file of certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Bounds.
    #[serde(default)]
    pub limits: Limits,
}

fn five_minutes() -> u64 {
    300
}

pub(super) struct Github {
    link: Link,
    settings: GithubSettings,
    http: Http,
    /// Where git finds repositories, with no slash at its end.
    web: String,
    login: OnceCell<String>,
    email: OnceCell<String>,
    /// For our own calls, by repository.
    tokens: Mutex<HashMap<String, api::Token>>,
}

impl Github {
    pub(super) fn new(slug: &str, settings: GithubSettings, host: &Arc<Host>) -> Self {
        let link = Link::new("github", slug, &settings.limits, host);
        let base = settings.api_url.clone().unwrap_or_else(|| http::url("https://api.github.com"));
        let web = match &settings.web_url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => base.origin().ascii_serialization().replacen("://api.", "://", 1),
        };
        let http = Http::new("GitHub", &link, base, settings.ca_file.as_deref(), api::limit);
        Self { link, settings, http, web, login: OnceCell::new(), email: OnceCell::new(), tokens: Mutex::default() }
    }

    fn host(&self) -> &str {
        self.web.split('/').nth(2).unwrap_or_default()
    }

    /// Whether `owner/name` belongs to one of the connection's accounts.
    fn reaches(&self, repository: &str) -> bool {
        let owner = repository.split('/').next().unwrap_or_default();
        self.settings.accounts.iter().any(|account| account.eq_ignore_ascii_case(owner))
    }

    fn event(&self, delivery: &Delivery) -> Result<Option<Event>, Rejection> {
        let Some(mut event) = event(delivery, self.login.get().map(String::as_str))? else { return Ok(None) };
        if !event::is_for(delivery, |account| self.reaches(account)) {
            let why = format!("it is not from one of the `accounts` of connection `{}`", self.link.slug);
            event.refused = Some((DropReason::NoProjectRoute, why));
        }
        Ok(Some(event))
    }
}

#[async_trait]
impl Service for Github {
    fn link(&self) -> &Link {
        &self.link
    }

    fn secrets(&self) -> Vec<&Secret> {
        [&self.settings.private_key].into_iter().chain(&self.settings.webhook_secret).collect()
    }

    fn verify(&self) -> Result<(), AdapterError> {
        if self.settings.accounts.is_empty() || self.settings.accounts.iter().any(|account| account.contains('/')) {
            return Err(AdapterError::Permanent(
                "`accounts` must list the users or organizations that it serves".into(),
            ));
        }
        self.jwt().and_then(|_| self.http.verify())
    }

    fn install(self: Arc<Self>, builder: Builder, _: &Arc<dyn Store>) -> Builder {
        builder.output(self.link.slug.clone(), output::Comments(self))
    }

    fn listen(self: Arc<Self>, builder: Builder) -> Builder {
        builder.source(leases::Sweeper(self.clone())).source(catch_up::CatchUp(self))
    }

    fn largest_body(&self) -> usize {
        25 << 20
    }

    fn authenticate(&self, headers: &HeaderMap, body: &[u8], _: Time) -> Result<Delivery, Rejection> {
        let secret = self.link.signing_secret(self.settings.webhook_secret.as_ref())?;
        let proof =
            signature::check_hex(&secret, signature::header(headers, "x-hub-signature-256"), "sha256=", &[body])?;
        let required = |name| {
            let value = signature::header(headers, name).filter(|value| value.len() <= 200);
            value.map(str::to_owned).ok_or_else(|| Rejection::Malformed(format!("the header {name} is missing")))
        };
        let (name, id) = (required("x-github-event")?, Some(required("x-github-delivery")?));
        let payload = json::object(body)?;
        // A dispatch holds no time and no id, so asking for the same thing twice gives the same bytes.
        let proof = ["client_payload", "inputs"].iter().all(|key| payload.get(key).is_none()).then_some(proof);
        Ok(Delivery { name, id, proof, payload, ..Delivery::default() })
    }

    async fn read(&self, delivery: &Delivery, _: &Engine) -> Result<Reading, Rejection> {
        let maybe_ours =
            |event: &Event| !self.login.initialized() && event.sender.values.iter().any(|it| it.ends_with("[bot]"));
        Ok(match self.event(delivery)? {
            Some(event) if event.refused.is_none() && maybe_ours(&event) => Reading::Later(event),
            event => event.into(),
        })
    }

    async fn complete(&self, delivery: &Delivery, _: &Engine) -> Result<Option<Event>, AdapterError> {
        self.login().await?;
        Ok(self.event(delivery).unwrap_or_default())
    }
}

/// A host's GitHub connections, by slug.
#[derive(Clone, Default)]
pub(super) struct Apps(BTreeMap<String, Arc<Github>>);

impl Apps {
    pub(super) fn add(&mut self, app: Github) -> Arc<Github> {
        let app = Arc::new(app);
        self.0.insert(app.link.slug.clone(), app.clone());
        app
    }

    /// With no App these are still there, so that a write suspends for want of one rather than fails.
    pub(super) fn install(&self, builder: Builder, store: &Arc<dyn Store>) -> Builder {
        let leases = Leases::new(store);
        builder
            .credentials(credentials::Tokens::new(self.clone(), leases.clone()))
            .action(open_pr::NAME, open_pr::OpenPr { apps: self.clone(), leases })
    }

    fn named(&self, slug: &str) -> Result<&Arc<Github>, AdapterError> {
        self.0
            .get(slug)
            .ok_or_else(|| AdapterError::Credentials(format!("this host has no GitHub connection `{slug}`")))
    }

    fn among<'a>(&'a self, slug: Option<&'a str>) -> impl Iterator<Item = &'a Arc<Github>> {
        self.0.values().filter(move |app| slug.is_none_or(|slug| slug == app.link.slug))
    }

    /// Why no connection, or not the one that is named, can reach a repository. A missing one is reported elsewhere.
    pub(super) fn unreachable(&self, slug: Option<&str>, repository: &str) -> Option<String> {
        let accounts: Vec<_> = self.among(slug).flat_map(|app| &app.settings.accounts).map(String::as_str).collect();
        (!accounts.is_empty() && !self.among(slug).any(|app| app.reaches(repository)))
            .then(|| format!("{repository} does not belong to the connection's `accounts`: {}", accounts.join(", ")))
    }
}
