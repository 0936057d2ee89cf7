//! Replies, reactions and decision buttons in a mention's thread.

use async_trait::async_trait;
use paseo_engine::{AdapterError, Outcome, RequestView};
use serde_json::{Value, json};

use super::Slack;
use super::event::Thread;
use crate::connections::chat::Chat;
use crate::connections::json::Fields;
use crate::connections::markdown::{split, to_mrkdwn, utf16_len};
use crate::connections::notice::Phase;
use crate::connections::posting::Destination;
use crate::connections::{ballot, http};

const LONGEST: usize = 3000;

#[async_trait]
impl Chat for Slack {
    type Place = Thread;

    fn messages(markdown: &str) -> Vec<Value> {
        split(&to_mrkdwn(markdown), LONGEST, utf16_len).into_iter().map(|text| json!({"text": text})).collect()
    }

    fn state(request: &RequestView) -> Value {
        let text = to_mrkdwn(&ballot::state(request));
        let mut blocks = vec![json!({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}})];
        if request.is_open() {
            let buttons = ballot::buttons(request).map(|button| {
                let label = json!({"type": "plain_text", "text": button.label});
                let mut element =
                    json!({"type": "button", "action_id": button.outcome, "text": label, "value": button.value});
                match button.outcome {
                    Outcome::Approve => element["style"] = json!("primary"),
                    Outcome::Reject => element["style"] = json!("danger"),
                    Outcome::RequestChanges | Outcome::Cancel => {}
                }
                element
            });
            blocks.push(json!({"type": "actions", "elements": buttons.collect::<Vec<_>>()}));
        }
        json!({"text": text, "blocks": blocks})
    }

    async fn say(&self, at: &Thread, parts: &[Value], key: &str, repeat: bool) -> Result<String, AdapterError> {
        InThread { slack: self, at }.deliver(parts, key, repeat).await
    }

    async fn edit(&self, at: &Thread, ts: &str, mut message: Value) -> Result<(), AdapterError> {
        (message["channel"], message["ts"]) = (json!(at.channel), json!(ts));
        self.post("chat.update", &message).await.map(drop)
    }

    async fn react(&self, at: &Thread, phase: Phase, shown: bool) -> Result<(), AdapterError> {
        let name = match phase {
            Phase::Queued => return Ok(()),
            Phase::Started => "hourglass_flowing_sand",
            Phase::Done => "white_check_mark",
            Phase::Failed => "x",
        };
        let arguments = [("channel", &*at.channel), ("timestamp", &at.message), ("name", name)];
        self.get(if shown { "reactions.add" } else { "reactions.remove" }, &arguments).await.map(drop)
    }

    async fn context(&self, at: Thread) -> Result<Value, AdapterError> {
        Ok(self.read_context(at).await)
    }
}

struct InThread<'a> {
    slack: &'a Slack,
    at: &'a Thread,
}

#[async_trait]
impl Destination for InThread<'_> {
    type Part = Value;

    async fn post(&self, part: &Value, key: &str) -> Result<String, AdapterError> {
        let mut message = part.clone();
        (message["channel"], message["thread_ts"]) = (json!(self.at.channel), json!(self.at.thread));
        // Slack would otherwise fetch any URL that the agent wrote.
        (message["unfurl_links"], message["unfurl_media"]) = (json!(false), json!(false));
        message["metadata"] = json!({"event_type": "paseo_flow_message", "event_payload": {"key": key}});
        let posted = self.slack.post("chat.postMessage", &message).await?;
        posted.text("/ts").map(str::to_owned).ok_or_else(|| http::lacks("Slack", "the message's `ts`"))
    }

    async fn find(&self, _: &Value, key: &str) -> Result<Option<String>, AdapterError> {
        let us = &self.slack.identity().await?.user;
        let arguments = [("oldest", &*self.at.message), ("include_all_metadata", "true"), ("limit", "999")];
        let (messages, all) = self.slack.replies(self.at, &arguments).await?;
        let ours =
            |message: &&Value| message["user"] == **us && message.text("/metadata/event_payload/key") == Some(key);
        match messages.iter().find(ours) {
            None if !all => Err(http::lacks("Slack", "the whole thread")),
            found => Ok(found.and_then(|message| message.text("/ts")).map(str::to_owned)),
        }
    }
}
