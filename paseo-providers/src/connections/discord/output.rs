//! Replies, reactions and decision buttons in a mention's thread.

use async_trait::async_trait;
use paseo_engine::{AdapterError, Outcome, RequestView};
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Discord;
use super::event::Place;
use crate::connections::chat::Chat;
use crate::connections::json::Fields;
use crate::connections::markdown::{split, utf16_len};
use crate::connections::notice::Phase;
use crate::connections::posting::Destination;
use crate::connections::{ballot, http};

const LONGEST: usize = 2000;
const NO_PREVIEWS: u8 = 4;
const THREAD_EXISTS: u64 = 160_004;
/// The channel is of a kind that has no threads, as the chat of a voice channel is.
const NO_THREADS_HERE: u64 = 50_024;

#[async_trait]
impl Chat for Discord {
    type Place = Place;

    fn messages(markdown: &str) -> Vec<Value> {
        split(markdown, LONGEST, utf16_len).iter().map(|part| message(part)).collect()
    }

    fn state(request: &RequestView) -> Value {
        let buttons = ballot::buttons(request).map(|button| {
            let style = match button.outcome {
                Outcome::Approve => 3,
                Outcome::Reject => 4,
                Outcome::RequestChanges | Outcome::Cancel => 2,
            };
            json!({"type": 2, "style": style, "label": button.label, "custom_id": button.value})
        });
        let row = request.is_open().then(|| json!({"type": 1, "components": buttons.collect::<Vec<_>>()}));
        let mut message = message(&ballot::state(request));
        message["components"] = row.into_iter().collect();
        message
    }

    /// Posts in the mention's thread, starting it if need be, and returns `channel/message` of the last part.
    async fn say(&self, at: &Place, parts: &[Value], key: &str, repeat: bool) -> Result<String, AdapterError> {
        let mut channel = at.thread();
        if !at.in_thread && !parts.is_empty() {
            let start = self.call(Method::POST, &["channels", &at.channel, "messages", &at.message, "threads"])?;
            let answer = start.json(&json!({"name": at.title})).repeatable().send().await?;
            match answer.body["code"].as_u64() {
                Some(THREAD_EXISTS) => {}
                Some(NO_THREADS_HERE) => channel = &at.channel,
                _ => drop(answer.success("/message")?),
            }
        }
        let id = Channel { discord: self, id: channel, after: &at.message }.deliver(parts, key, repeat).await?;
        Ok(format!("{channel}/{id}"))
    }

    async fn edit(&self, _: &Place, id: &str, message: Value) -> Result<(), AdapterError> {
        let (channel, id) = id.split_once('/').unwrap_or_default();
        let edit = self.call(Method::PATCH, &["channels", channel, "messages", id])?;
        self.fetch(edit.json(&message).repeatable()).await.map(drop)
    }

    async fn react(&self, at: &Place, phase: Phase, shown: bool) -> Result<(), AdapterError> {
        let emoji = match phase {
            Phase::Queued => "👀",
            Phase::Started => "⏳",
            Phase::Done => "✅",
            Phase::Failed => "❌",
        };
        let path = ["channels", &at.channel, "messages", &at.message, "reactions", emoji, "@me"];
        self.fetch(self.call(if shown { Method::PUT } else { Method::DELETE }, &path)?).await.map(drop)
    }

    async fn context(&self, at: Place) -> Result<Value, AdapterError> {
        self.read_context(at).await
    }
}

/// An edit without `allowed_mentions` falls back to pinging, so every message has it from the start.
fn message(content: &str) -> Value {
    json!({"content": content, "allowed_mentions": {"parse": []}, "flags": NO_PREVIEWS})
}

struct Channel<'a> {
    discord: &'a Discord,
    id: &'a str,
    /// The mention, which every message of its run is later than.
    after: &'a str,
}

#[async_trait]
impl Destination for Channel<'_> {
    type Part = Value;

    async fn post(&self, part: &Value, key: &str) -> Result<String, AdapterError> {
        let mut message = part.clone();
        (message["nonce"], message["enforce_nonce"]) = (json!(hex::encode(&Sha256::digest(key)[..12])), json!(true));
        let call = self.discord.call(Method::POST, &["channels", self.id, "messages"])?;
        let posted = self.discord.fetch(call.json(&message).repeatable()).await?;
        posted.text("/id").map(str::to_owned).ok_or_else(|| http::lacks("Discord", "the message's id"))
    }

    /// A nonce holds for only a few minutes and is not listed, so after an outage the text is all there is to go by.
    async fn find(&self, part: &Value, _: &str) -> Result<Option<String>, AdapterError> {
        let us = self.discord.user().await?;
        let call = self.discord.call(Method::GET, &["channels", self.id, "messages"])?.query(&[("limit", "100")]);
        let messages = self.discord.fetch(call).await?;
        let wanted = |message: &Value| {
            let text = |message: &Value| message.text("/content").map(|text| text.trim().to_owned());
            let button = "/components/0/components/0/custom_id";
            message["author"]["id"] == *us && text(message) == text(part) && message.text(button) == part.text(button)
        };
        let ids = messages.list("").iter().filter(|message| wanted(message)).filter_map(|message| message.text("/id"));
        Ok(ids.into_iter().find(|id| (id.len(), *id) > (self.after.len(), self.after)).map(str::to_owned))
    }
}
