//! `paseo.context` of a mention: its thread and what it replies to, in Hub's shape, and the mention with its files.

use paseo_engine::AdapterError;
use reqwest::Method;
use serde_json::{Value, json};

use super::Discord;
use super::event::Place;
use crate::connections::attachment;
use crate::connections::json::Fields;

pub(super) fn message(message: &Value) -> Value {
    let file = |file: &Value| json!({"id": file["id"], "filename": file["filename"], "content_type": file["content_type"], "size": file["size"]});
    let (author, reference) = (&message["author"], &message["message_reference"]);
    json!({
        "id": message["id"],
        "content": message["content"],
        "author": {"id": author["id"], "username": author["username"], "bot": author["bot"] == true},
        "channel": {"id": message["channel_id"]},
        "created_at": message["timestamp"],
        "attachments": message.list("/attachments").iter().map(file).collect::<Vec<_>>(),
        "referenced_message": reference.text("/message_id").map(|id| {
            json!({"id": id, "channel_id": reference["channel_id"], "guild_id": reference["guild_id"]})
        }),
    })
}

impl Discord {
    pub(super) async fn read_context(&self, at: Place) -> Result<Value, AdapterError> {
        let mut thread = Value::Null;
        if at.in_thread {
            let call = self.call(Method::GET, &["channels", &at.channel, "messages"])?;
            let newest_first = self.fetch(call.query(&[("before", &at.message), ("limit", "50")])).await?;
            thread = json!({
                "id": at.channel,
                "parent_channel_id": at.parent,
                "context_url": format!("https://discord.com/channels/{}/{}", at.guild, at.channel),
                "messages": newest_first.list("").iter().rev().map(|it| self.linked(message(it))).collect::<Vec<_>>(),
            });
        }
        // Only within the channel: a forward names a message that its readers here may have no right to.
        let reference = &at.trigger["referenced_message"];
        let referenced = match reference.text("/id").filter(|_| reference["channel_id"] == *at.channel) {
            Some(id) => match self.get(&["channels", &at.channel, "messages", id]).await {
                Ok(referenced) => self.linked(message(&referenced)),
                Err(error @ AdapterError::Transient(_)) => return Err(error),
                Err(_) => Value::Null,
            },
            None => Value::Null,
        };
        Ok(
            json!({"discord": {"referenced_message": referenced, "thread": thread, "trigger_message": self.linked(at.trigger)}}),
        )
    }

    fn linked(&self, mut message: Value) -> Value {
        let link = |file: &Value| {
            let locator =
                [message.text("/channel/id"), message.text("/id"), file.text("/id")].map(Option::unwrap_or_default);
            attachment::describe(self, &locator.join("-"), file.clone())
        };
        message["attachments"] = message.list("/attachments").iter().map(link).collect();
        message
    }
}
