//! The frames on a daemon's socket.

use std::collections::BTreeMap;

use paseo_config::WorktreeMode;
use paseo_engine::{ExecutionId, Launch};
use paseo_mcp_client::Agent;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A create request's id is its execution's, so that an `rpc_error`, which names only the request, finds its step.
pub(super) fn create(
    id: ExecutionId,
    launch: &Launch,
    shared_cwd: Option<&str>,
    origin: &str,
    tools: &[&str],
) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Create<'a> {
        r#type: &'static str,
        request_id: ExecutionId,
        execution_id: ExecutionId,
        provider: &'a str,
        cwd: &'a str,
        prompt: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        model: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mode_id: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        thinking_option_id: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        provider_options: Option<&'a Map<String, Value>>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        env: BTreeMap<&'a str, &'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        worktree: Option<Worktree<'a>>,
        mcp_servers: Value,
        tool_policy: Value,
    }

    #[derive(Serialize)]
    #[serde(tag = "mode", rename_all = "kebab-case", rename_all_fields = "camelCase")]
    enum Worktree<'a> {
        BranchOff {
            new_branch: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            base: Option<&'a str>,
        },
        CheckoutBranch {
            branch: &'a str,
        },
        CheckoutPr {
            pr_number: u64,
        },
    }

    let (agent, place) = (&launch.agent, &launch.place);
    let worktree = place.environment.worktree.as_ref().filter(|_| shared_cwd.is_none());
    let grants: Vec<_> = tools.iter().map(|tool| json!({ "kind": "mcp", "server": "hub", "tool": tool })).collect();
    session(&Create {
        r#type: "hub.execution.agent.create.request",
        request_id: id,
        execution_id: id,
        provider: &agent.provider,
        cwd: shared_cwd.unwrap_or(&place.environment.cwd),
        prompt: &launch.prompt,
        model: agent.model.as_deref(),
        mode_id: agent.mode.as_deref(),
        thinking_option_id: agent.thinking_option_id.as_deref(),
        provider_options: Some(&agent.options).filter(|options| !options.is_empty()),
        env: launch.env.iter().map(|(name, value)| (name.as_str(), value.expose_secret())).collect(),
        worktree: worktree.map(|worktree| match &worktree.mode {
            WorktreeMode::BranchOff { base, .. } => Worktree::BranchOff {
                new_branch: place.new_branch.as_deref().unwrap_or_default(),
                base: base.as_deref(),
            },
            WorktreeMode::CheckoutBranch { branch } => Worktree::CheckoutBranch { branch },
            WorktreeMode::CheckoutPr { number } => Worktree::CheckoutPr { pr_number: *number },
        }),
        mcp_servers: json!({ "hub": {
            "type": "http",
            "url": format!("{origin}{}", crate::hub::path(id)),
            "headers": { "Authorization": format!("Bearer {}", launch.token.expose_secret()) },
        } }),
        tool_policy: json!({ "preapproved": grants }),
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Interrupt,
    Archive,
}

pub(super) fn control(execution: ExecutionId, action: Action) -> Value {
    json!({ "type": "hub.execution.control.request", "executionId": execution, "action": action })
}

pub(super) fn subscribe() -> Value {
    let events = ["hub.execution.agent.update", "hub.execution.agent.stream"];
    json!({ "type": "session.events.set_subscription.request", "events": events })
}

pub(super) fn hello(daemon: &str) -> String {
    let capabilities = json!({ "all_providers": true, "owned_subscriptions": true });
    let client = format!("hub:{daemon}");
    json!({ "type": "hello", "clientId": client, "clientType": "hub", "protocolVersion": 1, "capabilities": capabilities })
        .to_string()
}

pub(super) fn session(message: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Session<T> {
        r#type: &'static str,
        message: T,
    }
    serde_json::to_string(&Session { r#type: "session", message }).expect("a request serializes")
}

/// Anything that a daemon sends. Later versions add fields and messages, so all of it is optional.
#[derive(Deserialize)]
pub(super) struct Frame {
    pub(super) r#type: String,
    pub(super) message: Option<Message>,
}

#[derive(Deserialize)]
pub(super) struct Message {
    pub(super) r#type: String,
    pub(super) payload: Payload,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Payload {
    pub(super) request_id: Option<String>,
    pub(super) execution_id: Option<String>,
    pub(super) agent: Option<Agent>,
    pub(super) event: Value,
    pub(super) tool_policy_applied: Option<bool>,
    pub(super) status: Option<String>,
    pub(super) version: Option<String>,
    pub(super) features: Value,
    success: Option<bool>,
    error: Value,
    code: Value,
}

impl Payload {
    /// Why the request that this answers failed, if it did.
    pub(super) fn refusal(&self) -> Option<String> {
        if self.error.is_null() && self.success != Some(false) {
            return None;
        }
        let said = self.error.as_str().or(self.error["message"].as_str()).unwrap_or("the daemon gave no reason");
        // The daemon's own text blames its version, whatever was wrong.
        Some(if self.code == "unknown_schema" {
            format!("the daemon cannot read a field of the request ({said})")
        } else {
            said.into()
        })
    }
}
