//! Slack: mentions by Socket Mode or the Events API, and replies in their thread.

mod api;
mod context;
mod event;
mod output;
mod socket;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use paseo_config::{Plan, Senders};
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, Engine, Event, Time};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;

use self::event::Identity;
pub(super) use self::event::offline;
#[cfg(test)]
pub(super) use self::event::press;
use super::ballot::Press;
use super::chat::Replies;
use super::http::{self, Http, Limit};
use super::json::{self, Fields};
use super::service::{Delivery, Host, Limits, Link, Reading, Rejection, Service};
use super::signature;
use crate::Secret;

/// A Slack app in one workspace. With neither `app_token` nor `signing_secret` it hears nothing.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SlackSettings {
    /// The bot token, `xoxb-…`.
    pub bot_token: Secret,
    /// The app-level token, `xapp-…`, for Socket Mode.
    pub app_token: Option<Secret>,
    /// The signing secret, for the Events API.
    pub signing_secret: Option<Secret>,
    /// The Web API, if not `https://slack.com/api`.
    pub api_url: Option<Url>,
    /// Where files may be fetched with the bot token, if not `https://files.slack.com` and `https://slack.com`.
    pub download_origins: Option<Vec<Url>>,
    /// A PEM file of certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Bounds.
    #[serde(default)]
    pub limits: Limits,
}

pub(super) struct Slack {
    link: Link,
    settings: SlackSettings,
    http: Http,
    identity: OnceCell<Identity>,
}

impl Slack {
    pub(super) fn new(slug: &str, settings: SlackSettings, host: &Arc<Host>) -> Self {
        let link = Link::new("slack", slug, &settings.limits, host);
        let base = settings.api_url.clone().unwrap_or_else(|| http::url("https://slack.com/api"));
        let http = Http::new("Slack", &link, base, settings.ca_file.as_deref(), Limit::standard);
        Self { link, settings, http, identity: OnceCell::new() }
    }

    /// A user of another workspace may have the same name as one of ours, so only our own are known by name.
    async fn user_name(&self, user: &str) -> Result<Option<String>, AdapterError> {
        let team = self.identity().await?.team.as_deref();
        match self.get("users.info", &[("user", user)]).await {
            Ok(answer) if team.is_none() || answer.text("/user/team_id") == team => {
                Ok(answer.text("/user/name").map(str::to_owned))
            }
            Ok(_) => Ok(None),
            Err(error @ AdapterError::Transient(_)) => Err(error),
            Err(error) => {
                tracing::warn!(connection = self.link.slug, %error, "cannot learn a user's name; only ids will match");
                Ok(None)
            }
        }
    }
}

/// The sender's id, if some workflow would admit them only by a name, which events do not carry.
fn unnamed<'a>(event: &'a Event, plan: &Plan) -> Option<&'a String> {
    let user = event.sender.values.first().filter(|_| event.refused.is_none())?;
    let mut listening = plan.workflows().iter().filter(|it| it.enabled && it.on.iter().any(|on| on == event::MENTION));
    let by_name = |users: &[String]| !users.contains(user) && users.iter().any(|it| it.contains(char::is_lowercase));
    listening.any(|it| matches!(&it.filters.from_users, Senders::Listed(users) if by_name(users))).then_some(user)
}

#[async_trait]
impl Service for Slack {
    fn link(&self) -> &Link {
        &self.link
    }

    fn secrets(&self) -> Vec<&Secret> {
        let SlackSettings { bot_token, app_token, signing_secret, .. } = &self.settings;
        [bot_token].into_iter().chain(app_token).chain(signing_secret).collect()
    }

    fn verify(&self) -> Result<(), AdapterError> {
        if self.settings.app_token.is_none() && self.settings.signing_secret.is_none() {
            let advice = "give `app_token` for Socket Mode, or `signing_secret` for the Events API";
            return Err(AdapterError::Permanent(advice.into()));
        }
        self.http.verify()
    }

    fn install(self: Arc<Self>, builder: Builder, store: &Arc<dyn Store>) -> Builder {
        builder.output(self.link.slug.clone(), Replies::new(self, store))
    }

    fn listen(self: Arc<Self>, builder: Builder) -> Builder {
        builder.source(socket::Listener(self))
    }

    fn authenticate(&self, headers: &HeaderMap, body: &[u8], now: Time) -> Result<Delivery, Rejection> {
        let secret = self.link.signing_secret(self.settings.signing_secret.as_ref())?;
        let sent = signature::recent_seconds(headers, "x-slack-request-timestamp", now)?;
        let signed = [b"v0:", sent.as_bytes(), b":", body];
        signature::check_hex(&secret, signature::header(headers, "x-slack-signature"), "v0=", &signed)?;
        Ok(Delivery { payload: json::object(body)?, ..Delivery::default() })
    }

    async fn read(&self, delivery: &Delivery, engine: &Engine) -> Result<Reading, Rejection> {
        let payload = &delivery.payload;
        match payload.text("/type") {
            Some("url_verification") => {
                return Ok(Reading::Answer(json!({"challenge": payload.required("/challenge")?})));
            }
            Some("app_rate_limited") => tracing::warn!(connection = self.link.slug, "Slack is holding events back"),
            Some("block_actions") => {
                let us = self.identity().await.map_err(|error| Rejection::Unavailable(error.to_string()))?;
                let press = event::press(payload, us).and_then(|(user, value)| Press::new(user, value));
                return Ok(press.map_or(Reading::Nothing, Reading::Press));
            }
            _ => {}
        }
        let us = self.identity.get();
        Ok(match event::mention(payload, us)? {
            Some(event) if us.is_none() || unnamed(&event, &engine.plan()).is_some() => Reading::Later(event),
            event => event.into(),
        })
    }

    async fn complete(&self, delivery: &Delivery, engine: &Engine) -> Result<Option<Event>, AdapterError> {
        let Ok(Some(mut event)) = event::mention(&delivery.payload, Some(self.identity().await?)) else {
            return Ok(None);
        };
        if let Some(user) = unnamed(&event, &engine.plan()) {
            let name = self.user_name(user).await?;
            event.sender.values.extend(name);
        }
        Ok(Some(event))
    }

    async fn pressed(&self, delivery: &Delivery, refusal: Option<String>) -> Result<(), AdapterError> {
        let press = &delivery.payload;
        let text = super::markdown::to_mrkdwn(refusal.as_deref().unwrap_or("Your vote is recorded."));
        let mut message = json!({"channel": press["channel"]["id"], "user": press["user"]["id"], "text": text});
        if let Some(thread) = press.text("/container/thread_ts") {
            message["thread_ts"] = thread.into();
        }
        self.post("chat.postEphemeral", &message).await.map(drop)
    }

    fn attachment_secret(&self) -> Option<&Secret> {
        Some(&self.settings.bot_token)
    }

    async fn download(&self, file: &str) -> Result<reqwest::Response, AdapterError> {
        let info = self.get("files.info", &[("file", file)]).await?;
        let url = info.text("/file/url_private_download").or(info.text("/file/url_private")).unwrap_or_default();
        let slacks = ["https://files.slack.com", "https://slack.com"].map(http::url);
        let origins = self.settings.download_origins.as_deref().unwrap_or(&slacks);
        self.http.download(url, origins, Some(&self.link.secret(&self.settings.bot_token)?)).await
    }
}
