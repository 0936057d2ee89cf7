//! What a daemon's events amount to for one agent. It is a state and not a stream, so it can be relayed late or twice.

use paseo_engine::Activity;
use paseo_mcp_client::{Agent, Status};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wire::Payload;

const LONGEST_TEXT: usize = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) creation: Creation,
    /// `None` until the daemon has told.
    pub(super) phase: Option<Phase>,
    pub(super) permission: Option<String>,
    pub(super) cost_usd: Option<f64>,
    /// The latest message.
    pub(super) text: String,
    /// The id of that message, while more of it may come.
    #[serde(skip)]
    open_message: Option<Value>,
}

/// What has become of the create request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Creation {
    /// It waits for the node that holds the socket.
    #[default]
    Queued,
    Sent,
    /// There is no agent, for this reason.
    Refused(String),
    Done {
        agent: String,
        cwd: String,
        grants_applied: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    Working,
    Idle,
    Failed(String),
    /// Someone archived or closed it.
    Closed,
    /// The daemon has restarted since, and will not run its prompt again.
    Unloaded,
}

impl Seen {
    pub(super) fn sent() -> Self {
        Self { creation: Creation::Sent, ..Self::default() }
    }

    /// Whether the agent is known not to be working. It is also idle for a moment before its first turn, but that is
    /// before the request is answered.
    pub(super) fn is_at_rest(&self) -> bool {
        matches!(self.creation, Creation::Done { .. }) && self.phase != Some(Phase::Working)
    }

    pub(super) fn answered(&mut self, answer: Payload) {
        let (refusal, grants_applied) = (answer.refusal(), answer.tool_policy_applied == Some(true));
        let Some(agent) = answer.agent.filter(|_| refusal.is_none()) else {
            self.creation = Creation::Refused(refusal.unwrap_or_else(|| "the daemon created no agent".into()));
            return;
        };
        self.creation = Creation::Done { agent: agent.id.clone(), cwd: agent.cwd.clone(), grants_applied };
        // The answer's snapshot can be older than an update that came before it.
        if self.phase.is_none() {
            let unloaded = agent.status == Status::Closed && !agent.is_archived();
            self.updated(agent);
            if unloaded {
                self.phase = Some(Phase::Unloaded);
            }
        }
    }

    /// Says whether anything changed.
    pub(super) fn updated(&mut self, agent: Agent) -> bool {
        let phase = Some(match agent.status {
            Status::Idle => Phase::Idle,
            Status::Error => Phase::Failed(agent.last_error.unwrap_or_else(|| "the agent failed".into())),
            Status::Closed => Phase::Closed,
            _ => Phase::Working,
        });
        let permission = agent.pending_permissions.first().map(ToString::to_string);
        let cost_usd = agent.last_usage.and_then(|usage| usage.total_cost_usd).or(self.cost_usd);
        let changed = (&phase, &permission, cost_usd) != (&self.phase, &self.permission, self.cost_usd);
        (self.phase, self.permission, self.cost_usd) = (phase, permission, cost_usd);
        changed
    }

    pub(super) fn streamed(&mut self, event: &Value) -> Activity {
        let item = &event["item"];
        match item["type"].as_str() {
            Some("assistant_message") => {
                let piece = item["text"].as_str().unwrap_or_default();
                if self.open_message.as_ref() != Some(&item["messageId"]) {
                    self.open_message = Some(item["messageId"].clone());
                    self.text.clear();
                }
                if self.text.len() < LONGEST_TEXT {
                    self.text.push_str(piece);
                }
                Activity::Text(piece.into())
            }
            Some(kind @ ("tool_call" | "user_message")) => {
                self.open_message = None;
                let name = item["metadata"]["title"].as_str().or(item["name"].as_str());
                let begins = kind == "tool_call" && item["status"] == "running";
                name.filter(|_| begins).map_or(Activity::Other, |name| Activity::Tool(name.into()))
            }
            _ => Activity::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_text_is_the_last_message_put_together() {
        let mut seen = Seen::sent();
        for item in [
            json!({ "type": "assistant_message", "text": "Let me look." }),
            json!({ "type": "tool_call", "name": "read", "status": "running" }),
            json!({ "type": "assistant_message", "text": "It is " }),
            json!({ "type": "something_new" }),
            json!({ "type": "assistant_message", "text": "fixed." }),
            json!({ "type": "tool_call", "name": "finish_execution", "status": "running" }),
        ] {
            seen.streamed(&json!({ "type": "timeline", "item": item }));
        }
        assert_eq!(seen.text, "It is fixed.");
    }

    #[test]
    fn a_late_answer_does_not_undo_an_update() {
        let payload = |status| serde_json::from_value::<Payload>(json!({ "agent": { "status": status } })).unwrap();
        let mut seen = Seen::sent();
        seen.updated(payload("idle").agent.unwrap());
        assert!(!seen.is_at_rest());
        seen.answered(payload("running"));
        assert!(seen.is_at_rest());
    }
}
