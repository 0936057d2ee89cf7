//! Jira Cloud: an admin webhook, and comments as one account.

mod event;
mod output;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, Engine, Event, Time};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

pub(super) use self::event::event;
use super::http::{self, Call, Http, Limit};
use super::json::{self, Fields};
use super::service::{Delivery, Host, Limits, Link, Reading, Rejection, Service};
use super::{check, signature};
use crate::Secret;

/// A Jira Cloud site. What its account does starts nothing, so give it an account of its own.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JiraSettings {
    /// The site, such as `https://example.atlassian.net`.
    pub site: Url,
    /// The address of the account that comments.
    pub email: String,
    /// That account's API token.
    pub api_token: Secret,
    /// The webhook's secret.
    pub webhook_secret: Secret,
    /// A PEM file of certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Bounds.
    #[serde(default)]
    pub limits: Limits,
}

pub(super) struct Jira {
    link: Link,
    settings: JiraSettings,
    http: Http,
    account: OnceCell<String>,
}

impl Jira {
    pub(super) fn new(slug: &str, settings: JiraSettings, host: &Arc<Host>) -> Self {
        let link = Link::new("jira", slug, &settings.limits, host);
        let http = Http::new("Jira", &link, settings.site.clone(), settings.ca_file.as_deref(), Limit::standard);
        Self { link, settings, http, account: OnceCell::new() }
    }

    fn call(&self, method: Method, path: &[&str]) -> Result<Call<'_>, AdapterError> {
        let login = format!("{}:{}", self.settings.email, self.link.secret(&self.settings.api_token)?.expose_secret());
        let call = self.http.call(method, ["rest", "api", "3"].iter().chain(path).copied());
        call.header("accept", "application/json").authorization("Basic ", &BASE64_STANDARD.encode(login).into())
    }

    async fn fetch(&self, call: Call<'_>) -> Result<Value, AdapterError> {
        call.send().await?.success("/errorMessages/0")
    }

    async fn account(&self) -> Result<&str, AdapterError> {
        let ask = || async {
            let us = self.fetch(self.call(Method::GET, &["myself"])?).await?;
            us.text("/accountId").map(str::to_owned).ok_or_else(|| http::lacks("Jira", "our account id"))
        };
        self.account.get_or_try_init(ask).await.map(String::as_str)
    }

    async fn issue(&self, key: &str) -> Result<Value, AdapterError> {
        let fields = [("fields", "summary,description,project,status,assignee,labels")];
        self.fetch(self.call(Method::GET, &["issue", key])?.query(&fields)).await
    }
}

#[async_trait]
impl Service for Jira {
    fn link(&self) -> &Link {
        &self.link
    }

    fn secrets(&self) -> Vec<&Secret> {
        vec![&self.settings.api_token, &self.settings.webhook_secret]
    }

    fn verify(&self) -> Result<(), AdapterError> {
        self.http.verify()
    }

    fn install(self: Arc<Self>, builder: Builder, _: &Arc<dyn Store>) -> Builder {
        builder.output(self.link.slug.clone(), output::Comments(self))
    }

    fn largest_body(&self) -> usize {
        25 << 20
    }

    fn authenticate(&self, headers: &HeaderMap, body: &[u8], _: Time) -> Result<Delivery, Rejection> {
        let secret = self.link.signing_secret(Some(&self.settings.webhook_secret))?;
        let proof = signature::check_hex(&secret, signature::header(headers, "x-hub-signature"), "sha256=", &[body])?;
        let id = signature::header(headers, "x-atlassian-webhook-identifier").map(str::to_owned);
        Ok(Delivery { id, proof: Some(proof), payload: json::object(body)?, ..Delivery::default() })
    }

    async fn read(&self, delivery: &Delivery, engine: &Engine) -> Result<Reading, Rejection> {
        let us = self.account.get().map(String::as_str);
        Ok(match event(&delivery.payload, us)? {
            Some(event) if us.is_none() || check::lacks_facts(&event, &engine.plan()) => Reading::Later(event),
            event => event.into(),
        })
    }

    /// A comment's payload has no labels.
    async fn complete(&self, delivery: &Delivery, engine: &Engine) -> Result<Option<Event>, AdapterError> {
        let Ok(Some(mut event)) = event(&delivery.payload, Some(self.account().await?)) else { return Ok(None) };
        if check::lacks_facts(&event, &engine.plan()) {
            let issue = self.issue(delivery.payload.text("/issue/key").unwrap_or_default()).await?;
            for (name, fact) in event::facts(&issue["fields"]) {
                event.facts.entry(name).or_insert(fact);
            }
        }
        Ok(Some(event))
    }
}
