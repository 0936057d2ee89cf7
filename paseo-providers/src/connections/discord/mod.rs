//! Discord: mentions over the gateway, and replies in a thread.

mod context;
mod event;
mod gateway;
mod output;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use paseo_engine::store::Store;
use paseo_engine::{AdapterError, Builder, Engine, Event};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use self::event::Known;
pub(super) use self::event::offline;
#[cfg(test)]
pub(super) use self::event::press;
use super::ballot::Press;
use super::chat::Replies;
use super::http::{self, Answer, Call, Http, Limit};
use super::json::Fields;
use super::service::{Delivery, Host, Limits, Link, Reading, Rejection, Service};
use crate::Secret;

const USER_AGENT: &str =
    concat!("DiscordBot (https://crates.io/crates/paseo-providers, ", env!("CARGO_PKG_VERSION"), ")");

/// A Discord bot.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DiscordSettings {
    /// The bot's token.
    pub bot_token: Secret,
    /// Whether to ask for the privileged Message Content intent. Without it, only direct mentions have text.
    #[serde(default = "yes")]
    pub message_content: bool,
    /// The API, if not `https://discord.com/api/v10`.
    pub api_url: Option<Url>,
    /// Where files may be fetched, if not `https://cdn.discordapp.com` and `https://media.discordapp.net`.
    pub download_origins: Option<Vec<Url>>,
    /// A PEM file of certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Bounds.
    #[serde(default)]
    pub limits: Limits,
}

fn yes() -> bool {
    true
}

pub(super) struct Discord {
    link: Link,
    settings: DiscordSettings,
    http: Http,
    known: RwLock<Known>,
}

/// Too many answers of 429 get an address banned, so a bucket that is spent is waited for before it refuses.
fn limit(answer: &Answer) -> Limit {
    let standard = Limit::standard(answer);
    let spent =
        answer.number("x-ratelimit-reset-after").filter(|_| answer.number("x-ratelimit-remaining") == Some(0.0));
    let wait =
        answer.body["retry_after"].as_f64().and_then(http::seconds).or(standard.wait).or(spent.and_then(http::seconds));
    Limit { wait, everywhere: answer.body["global"] == true, ..standard }
}

impl Discord {
    pub(super) fn new(slug: &str, settings: DiscordSettings, host: &Arc<Host>) -> Self {
        let link = Link::new("discord", slug, &settings.limits, host);
        let base = settings.api_url.clone().unwrap_or_else(|| http::url("https://discord.com/api/v10"));
        let http = Http::new("Discord", &link, base, settings.ca_file.as_deref(), limit);
        Self { link, settings, http, known: RwLock::default() }
    }

    fn call(&self, method: Method, path: &[&str]) -> Result<Call<'_>, AdapterError> {
        // A bucket is a route and the channel or guild that it is about.
        let bucket = format!("{method} {} {}", path[..path.len().min(2)].join("/"), path.len());
        let call = self.http.call(method, path.iter().copied()).bucket(bucket).header("user-agent", USER_AGENT);
        call.authorization("Bot ", &self.link.secret(&self.settings.bot_token)?)
    }

    async fn fetch(&self, call: Call<'_>) -> Result<Value, AdapterError> {
        call.send().await?.success("/message")
    }

    async fn get(&self, path: &[&str]) -> Result<Value, AdapterError> {
        self.fetch(self.call(Method::GET, path)?).await
    }

    /// Our own user id.
    async fn user(&self) -> Result<String, AdapterError> {
        if let Some(user) = self.known.read().user.clone() {
            return Ok(user);
        }
        let user = self.get(&["users", "@me"]).await?;
        let user = user.text("/id").ok_or_else(|| http::lacks("Discord", "the bot's id"))?;
        Ok(self.known.write().user.insert(user.to_owned()).clone())
    }
}

#[async_trait]
impl Service for Discord {
    fn link(&self) -> &Link {
        &self.link
    }

    fn secrets(&self) -> Vec<&Secret> {
        vec![&self.settings.bot_token]
    }

    fn verify(&self) -> Result<(), AdapterError> {
        self.http.verify()
    }

    fn install(self: Arc<Self>, builder: Builder, store: &Arc<dyn Store>) -> Builder {
        builder.output(self.link.slug.clone(), Replies::new(self, store))
    }

    fn listen(self: Arc<Self>, builder: Builder) -> Builder {
        builder.source(gateway::Gateway(self))
    }

    async fn read(&self, delivery: &Delivery, _: &Engine) -> Result<Reading, Rejection> {
        let data = &delivery.payload;
        Ok(match delivery.name.as_str() {
            "MESSAGE_CREATE" => {
                let known = self.known.read();
                match event::mention(data, &known)? {
                    None if known.lacks_roles(data) => Reading::Later(event::unread(data)?),
                    Some(event) if event.refused.is_none() && known.lacks_parent(data) => Reading::Later(event),
                    event => event.into(),
                }
            }
            "INTERACTION_CREATE" => event::press(data)
                .and_then(|(user, value)| Press::new(user, value))
                .map_or(Reading::Nothing, Reading::Press),
            name => {
                self.known.write().learn(name, data);
                Reading::Nothing
            }
        })
    }

    async fn complete(&self, delivery: &Delivery, _: &Engine) -> Result<Option<Event>, AdapterError> {
        let message = &delivery.payload;
        self.user().await?;
        if self.known.read().lacks_roles(message) {
            let guild = message.text("/guild_id").unwrap_or_default();
            let roles = self.get(&["guilds", guild, "roles"]).await?;
            self.known.write().learn("GUILD_UPDATE", &json!({"id": guild, "roles": roles}));
        }
        if self.known.read().lacks_parent(message) {
            let channel = self.get(&["channels", message.text("/channel_id").unwrap_or_default()]).await?;
            self.known.write().learn("CHANNEL_UPDATE", &channel);
        }
        Ok(event::mention(message, &self.known.read()).unwrap_or_default())
    }

    async fn pressed(&self, delivery: &Delivery, refusal: Option<String>) -> Result<(), AdapterError> {
        const MESSAGE: u8 = 4;
        const ONLY_FOR_THEM: u8 = 64;
        let field = |pointer| delivery.payload.text(pointer).unwrap_or_default();
        let content = refusal.as_deref().unwrap_or("Your vote is recorded.");
        let data =
            json!({"content": format!("{content:.1000}"), "flags": ONLY_FOR_THEM, "allowed_mentions": {"parse": []}});
        let call = self.call(Method::POST, &["interactions", field("/id"), field("/token"), "callback"])?;
        self.fetch(call.json(&json!({"type": MESSAGE, "data": data}))).await.map(drop)
    }

    fn attachment_secret(&self) -> Option<&Secret> {
        Some(&self.settings.bot_token)
    }

    /// A file's own URL expires, so its message is fetched again for a fresh one.
    async fn download(&self, locator: &str) -> Result<reqwest::Response, AdapterError> {
        let gone = || AdapterError::Permanent("the attachment is gone".into());
        let [channel, message, file] = locator.split('-').collect::<Vec<_>>()[..] else { return Err(gone()) };
        let message = self.get(&["channels", channel, "messages", message]).await?;
        let url = message.list("/attachments").iter().find(|it| it["id"] == file).and_then(|it| it.text("/url"));
        let discords = ["https://cdn.discordapp.com", "https://media.discordapp.net"].map(http::url);
        self.http
            .download(url.ok_or_else(gone)?, self.settings.download_origins.as_deref().unwrap_or(&discords), None)
            .await
    }
}
