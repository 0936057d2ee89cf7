//! Linear: webhooks about issues and comments, and comments as one account.

mod event;
mod output;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::HeaderMap;
use jiff::Timestamp;
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, Engine, Event, Time};
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

pub(super) use self::event::event;
use super::http::{self, Answer, Http, Limit};
use super::json::{self, Fields};
use super::service::{Delivery, Host, Limits, Link, Reading, Rejection, Service};
use super::{check, signature};
use crate::Secret;

const REPLAY_WINDOW: Duration = Duration::from_secs(60);

const ISSUE: &str = "query($id: String!) { issue(id: $id) {
    id identifier title description url project { id } team { id } state { id } assignee { id }
    labels(first: 250) { nodes { id } } } }";

/// A Linear workspace. What its account does starts nothing, so give it an account of its own.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LinearSettings {
    /// The API key of the account that comments, `lin_api_…`, or an OAuth access token.
    pub api_key: Secret,
    /// The webhook's signing secret.
    pub webhook_secret: Secret,
    /// The API, if not `https://api.linear.app/graphql`.
    pub api_url: Option<Url>,
    /// A PEM file of certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Bounds.
    #[serde(default)]
    pub limits: Limits,
}

pub(super) struct Linear {
    link: Link,
    settings: LinearSettings,
    http: Http,
    user: OnceCell<String>,
}

/// Whether one of an answer's errors is of this kind. Linear spells it in two ways, in two fields.
fn has_error(answer: &Answer, kind: &str) -> bool {
    let kinds =
        answer.body.list("/errors").iter().flat_map(|it| [it.text("/extensions/code"), it.text("/extensions/type")]);
    kinds.flatten().any(|found| found.to_ascii_lowercase().starts_with(kind))
}

/// A rate limit comes as an error inside an answer of 400.
fn limit(answer: &Answer) -> Limit {
    let standard = Limit::standard(answer);
    if !standard.refused && !has_error(answer, "ratelimited") {
        return standard;
    }
    let reset = answer.number("x-ratelimit-requests-reset").and_then(|at| Timestamp::from_millisecond(at as i64).ok());
    let spent = answer.number("x-ratelimit-requests-remaining").is_none_or(|remaining| remaining == 0.0);
    Limit { wait: standard.wait.or(reset.filter(|_| spent).map(http::until)), refused: true, everywhere: true }
}

impl Linear {
    pub(super) fn new(slug: &str, settings: LinearSettings, host: &Arc<Host>) -> Self {
        let link = Link::new("linear", slug, &settings.limits, host);
        let base = settings.api_url.clone().unwrap_or_else(|| http::url("https://api.linear.app/graphql"));
        let http = Http::new("Linear", &link, base, settings.ca_file.as_deref(), limit);
        Self { link, settings, http, user: OnceCell::new() }
    }

    async fn graphql(&self, query: &str, variables: Value) -> Result<Value, AdapterError> {
        let key = self.link.secret(&self.settings.api_key)?;
        let scheme = if key.expose_secret().starts_with("lin_api_") { "" } else { "Bearer " };
        let call = self.http.call(Method::POST, []).authorization(scheme, &key)?;
        let call = call.json(&json!({"query": query, "variables": variables}));
        let answer = if query.starts_with("query") { call.repeatable() } else { call }.send().await?;
        if let Some(why) = answer.body.text("/errors/0/message") {
            let message = format!("Linear refused: {why:.300}");
            return Err(match () {
                () if has_error(&answer, "authentication") || has_error(&answer, "forbidden") => {
                    AdapterError::Credentials(message)
                }
                () if has_error(&answer, "internal") => AdapterError::Transient(message),
                () => answer.failure(why),
            });
        }
        answer.success("")?.get_mut("data").map(Value::take).ok_or_else(|| http::lacks("Linear", "data"))
    }

    async fn user(&self) -> Result<&str, AdapterError> {
        let ask = || async {
            let data = self.graphql("query { viewer { id } }", json!({})).await?;
            data.text("/viewer/id").map(str::to_owned).ok_or_else(|| http::lacks("Linear", "our user id"))
        };
        self.user.get_or_try_init(ask).await.map(String::as_str)
    }

    async fn issue(&self, id: &str) -> Result<Value, AdapterError> {
        Ok(self.graphql(ISSUE, json!({"id": id})).await?["issue"].clone())
    }
}

#[async_trait]
impl Service for Linear {
    fn link(&self) -> &Link {
        &self.link
    }

    fn secrets(&self) -> Vec<&Secret> {
        vec![&self.settings.api_key, &self.settings.webhook_secret]
    }

    fn verify(&self) -> Result<(), AdapterError> {
        self.http.verify()
    }

    fn install(self: Arc<Self>, builder: Builder, _: &Arc<dyn Store>) -> Builder {
        builder.output(self.link.slug.clone(), output::Comments(self))
    }

    fn largest_body(&self) -> usize {
        5 << 20
    }

    fn authenticate(&self, headers: &HeaderMap, body: &[u8], now: Time) -> Result<Delivery, Rejection> {
        let secret = self.link.signing_secret(Some(&self.settings.webhook_secret))?;
        let proof = signature::check_hex(&secret, signature::header(headers, "linear-signature"), "", &[body])?;
        let payload = json::object(body)?;
        let sent = payload["webhookTimestamp"].as_u64().ok_or(Rejection::Signature)?;
        signature::check_age(Time::from_millis(sent), now, REPLAY_WINDOW)?;
        let id = signature::header(headers, "linear-delivery").map(str::to_owned);
        Ok(Delivery { id, proof: Some(proof), payload, ..Delivery::default() })
    }

    async fn read(&self, delivery: &Delivery, engine: &Engine) -> Result<Reading, Rejection> {
        let us = self.user.get().map(String::as_str);
        Ok(match event(delivery, us, None)? {
            Some(event) if us.is_none() || check::lacks_facts(&event, &engine.plan()) => Reading::Later(event),
            event => event.into(),
        })
    }

    async fn complete(&self, delivery: &Delivery, engine: &Engine) -> Result<Option<Event>, AdapterError> {
        let us = Some(self.user().await?);
        let found = event(delivery, us, None).unwrap_or_default();
        if !found.as_ref().is_some_and(|event| check::lacks_facts(event, &engine.plan())) {
            return Ok(found);
        }
        let issue = self.issue(event::issue_id(&delivery.payload).unwrap_or_default()).await?;
        Ok(event(delivery, us, Some(&issue)).unwrap_or_default())
    }
}
