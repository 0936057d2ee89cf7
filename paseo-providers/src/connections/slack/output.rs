//! Replies, reactions and decision buttons in a mention's thread.

use std::sync::Arc;

use async_trait::async_trait;
use paseo_engine::{AdapterError, Notice, NoticeKind, Outcome, Output, Reply, RequestView};
use serde_json::{Value, json};

use super::Slack;
use super::event::Thread;
use crate::connections::ballot::{self, Posted};
use crate::connections::http;
use crate::connections::json::Fields;
use crate::connections::markdown::{split, to_mrkdwn, utf16_len};
use crate::connections::notice::{self, Phase};
use crate::connections::posting::{self, Destination};

const LONGEST: usize = 3000;

pub(super) struct Replies {
    pub(super) slack: Arc<Slack>,
    pub(super) posted: Posted,
}

#[async_trait]
impl Output for Replies {
    async fn reply(&self, reply: Reply) -> Result<(), AdapterError> {
        self.thread(&reply.address)?.deliver(&messages(&reply.content), &reply.key, reply.repeat).await.map(drop)
    }

    async fn notify(&self, notice: Notice) -> Result<(), AdapterError> {
        let thread = self.thread(&notice.address)?;
        match &notice.kind {
            NoticeKind::Asked(request) => {
                let mut parts = messages(&ballot::question(request));
                parts.push(state(request));
                let message = thread.deliver(&parts, &notice.key, notice.repeat).await?;
                self.posted.remember(request, &message).await
            }
            NoticeKind::Answered(request) => {
                let Some(ts) = self.posted.message(request).await? else { return Ok(()) };
                let mut message = state(request);
                (message["channel"], message["ts"]) = (json!(thread.at.channel), json!(ts));
                self.slack.post("chat.update", &message).await?;
                self.posted.forget(request).await
            }
            _ => {
                let mut results = Vec::new();
                if let Some(text) = notice::failure(&notice) {
                    results.push(thread.deliver(&messages(&text), &notice.key, notice.repeat).await.map(drop));
                }
                if let Some(phase) = Phase::of(&notice) {
                    results.push(thread.react("reactions.add", phase).await);
                    for earlier in Phase::ALL.into_iter().filter(|&earlier| phase.replaces(earlier)) {
                        results.push(thread.react("reactions.remove", earlier).await);
                    }
                }
                notice::worst(results)
            }
        }
    }

    async fn context(&self, address: &Value) -> Result<Value, AdapterError> {
        Ok(self.slack.context(posting::address(address)?).await)
    }
}

impl Replies {
    fn thread(&self, address: &Value) -> Result<InThread<'_>, AdapterError> {
        Ok(InThread { slack: &self.slack, at: posting::address(address)? })
    }
}

fn messages(markdown: &str) -> Vec<Value> {
    split(&to_mrkdwn(markdown), LONGEST, utf16_len).into_iter().map(|text| json!({"text": text})).collect()
}

/// The message that has a request's buttons while it is open.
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

struct InThread<'a> {
    slack: &'a Slack,
    at: Thread,
}

impl InThread<'_> {
    async fn react(&self, method: &str, phase: Phase) -> Result<(), AdapterError> {
        let name = match phase {
            Phase::Queued => return Ok(()),
            Phase::Started => "hourglass_flowing_sand",
            Phase::Done => "white_check_mark",
            Phase::Failed => "x",
        };
        let arguments = [("channel", &*self.at.channel), ("timestamp", &self.at.message), ("name", name)];
        self.slack.get(method, &arguments).await.map(drop)
    }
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
        let (messages, all) = self.slack.replies(&self.at, &arguments).await?;
        let ours =
            |message: &&Value| message["user"] == **us && message.text("/metadata/event_payload/key") == Some(key);
        match messages.iter().find(ours) {
            None if !all => Err(http::lacks("Slack", "the whole thread")),
            found => Ok(found.and_then(|message| message.text("/ts")).map(str::to_owned)),
        }
    }
}
