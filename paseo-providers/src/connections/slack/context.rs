//! `paseo.context` of a mention: the thread before it, in Hub's shape, and the mention with its files.

use paseo_engine::Time;
use serde_json::{Value, json};

use super::Slack;
use super::event::{Thread, decode};
use crate::connections::attachment;
use crate::connections::json::{Fields, iso};

const NEWEST: usize = 50;

/// A `ts` in microseconds. As a float it would lose its last digits.
fn micros(ts: &str) -> Option<u64> {
    let (seconds, fraction) = ts.split_once('.')?;
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000)?.checked_add(format!("{fraction:0<6.6}").parse().ok()?)
}

pub(super) fn message(message: &Value, channel: &str) -> Value {
    let file = |file: &Value| json!({"id": file["id"], "filename": file["name"], "content_type": file["mimetype"], "size": file["size"]});
    json!({
        "ts": message["ts"],
        "content": decode(message.text("/text").unwrap_or_default()),
        "author": {"id": message.text("/user").or(message.text("/bot_id"))},
        "channel": {"id": channel},
        "created_at": message.text("/ts").and_then(micros).map(|micros| iso(Time::from_millis(micros / 1000))),
        "attachments": message.list("/files").iter().map(file).collect::<Vec<_>>(),
    })
}

impl Slack {
    pub(super) async fn read_context(&self, at: Thread) -> Value {
        let (status, messages) = self.earlier(&at).await;
        let messages: Vec<_> = messages.iter().map(|earlier| self.linked(message(earlier, &at.channel))).collect();
        json!({"slack": {"thread": {"status": status, "messages": messages}, "trigger_message": self.linked(at.trigger)}})
    }

    async fn earlier(&self, at: &Thread) -> (&'static str, Vec<Value>) {
        if at.thread == at.message {
            return ("not_applicable", Vec::new());
        }
        match self.replies(at, &[("latest", &at.message), ("inclusive", "false"), ("limit", "100")]).await {
            Ok((mut messages, all)) => {
                let time = |message: &Value| message.text("/ts").and_then(micros);
                // Every page repeats the thread's first message.
                messages.retain(|message| time(message) < micros(&at.message));
                messages.sort_by_key(time);
                messages.dedup_by_key(|message| time(message));
                let older = messages.len().saturating_sub(NEWEST);
                (if all && older == 0 { "available" } else { "incomplete" }, messages.split_off(older))
            }
            Err(error) => {
                tracing::warn!(connection = self.link.slug, %error, "cannot read a thread");
                ("unavailable", Vec::new())
            }
        }
    }

    fn linked(&self, mut message: Value) -> Value {
        let link = |file: &Value| attachment::describe(self, file.text("/id").unwrap_or_default(), file.clone());
        message["attachments"] = message.list("/attachments").iter().map(link).collect();
        message
    }
}
