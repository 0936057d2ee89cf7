//! Agents that speak version 1 of the Agent Client Protocol.
//!
//! The protocol cannot approve or narrow tools in advance. A [`Profile`] does that in an agent's own way.

use async_trait::async_trait;
use paseo_config::Agent;
use paseo_config::FailureClass;
use paseo_engine::{AgentExit, Failure, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conversation::{Conversation, Progress, converse};
use super::rpc::{Listener, Rpc, client};
use super::wire::Wire;
use super::{Context, HUB_TOOLS, MODEL_KEYS, Provider, count, items, options, refusal, text, unknown};
use crate::git::Variables;
use crate::local::lock::Access;
use crate::model_error::{ModelError, wait_in};

/// How to start one kind of agent, and what to choose in its session.
#[derive(Default)]
pub(super) struct Profile<'a> {
    pub(super) argv: Vec<String>,
    pub(super) env: Variables,
    pub(super) install: Option<&'a str>,
    pub(super) mode: Option<&'a str>,
    pub(super) model: Option<&'a str>,
    /// Whether to grant every request for permission, and not just those for the hub's tools.
    pub(super) approves: bool,
    pub(super) tokens: Tokens,
}

/// Where an agent's count of tokens comes from.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Tokens {
    /// The end of each turn.
    #[default]
    PerTurn,
    /// The same; until then, the size of the context, which it reports after each model request.
    PerRequest,
    /// Somewhere outside the protocol, so neither tokens nor cost are reported from here.
    Elsewhere,
}

/// The provider `acp`: any agent, with no profile of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Generic {
    run: Vec<String>,
}

impl Generic {
    pub(super) fn new(agent: &Agent, tools: Option<&[String]>) -> Result<Self, Failure> {
        match tools {
            Some(_) => Err(refusal(agent, "it cannot enforce `tools`")),
            None => options(agent),
        }
    }
}

#[async_trait]
impl Provider for Generic {
    fn access(&self) -> Access {
        Access::Write
    }

    fn login(&self, _: &Variables) -> Vec<&'static str> {
        MODEL_KEYS.into()
    }

    async fn run(&self, cx: &Context<'_>) -> Result<AgentExit, Failure> {
        let agent = &cx.launch.agent;
        let approves = agent.mode.as_deref() == Some("full-access");
        let profile = Profile {
            argv: self.run.clone(),
            env: cx.env.clone(),
            mode: agent.mode.as_deref().filter(|_| !approves),
            model: agent.model.as_deref(),
            approves,
            ..Profile::default()
        };
        Ok(converse(cx, Session::start(cx, &profile)?).await)
    }
}

/// What a later launch needs to continue a session.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    id: String,
    /// A session belongs to its folder. Asked to continue one elsewhere, opencode goes on working in the old folder.
    dir: String,
    /// Agents report the cost of a whole session, so this much of it belongs to earlier executions.
    cost: f64,
}

impl Saved {
    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

pub(super) struct Session<'a> {
    cx: &'a Context<'a>,
    profile: &'a Profile<'a>,
    rpc: Rpc<Updates<'a>>,
    /// The usage of the turns that have ended.
    settled: Usage,
}

impl<'a> Session<'a> {
    pub(super) fn start(cx: &'a Context<'a>, profile: &'a Profile<'a>) -> Result<Self, Failure> {
        let wire = Wire::spawn(cx, &profile.argv, &profile.env, profile.install)?;
        let updates =
            Updates { profile, progress: Progress::new(cx.execution), session: Saved::default(), prompt: None };
        Ok(Self { cx, profile, rpc: Rpc::new(wire, updates), settled: Usage::default() })
    }

    pub(super) fn id(&self) -> &str {
        &self.rpc.listener.session.id
    }

    fn failure(&self, error: &Value) -> Failure {
        const AUTHENTICATION_REQUIRED: i64 = -32000;
        let message = format!("{} {}", text(&error["message"]), text(&error["data"]["details"])).trim().to_owned();
        let status = if error["code"] == AUTHENTICATION_REQUIRED { Some(401) } else { error["code"].as_u64() };
        ModelError { message, status, ..ModelError::default() }.failure(self.cx.execution)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value, Failure> {
        self.rpc.call(method, params).await?.map_err(|error| self.failure(&error))
    }

    /// Sets the session's mode, model or thinking, in whichever of the protocol's two ways the agent offers.
    async fn choose(&mut self, session: &mut Value, category: &str, wanted: &str) -> Result<(), Failure> {
        let option = items(&session["configOptions"]).iter().find(|option| option["category"] == category);
        let (offered, method, mut params): (Vec<_>, _, _) = match (option, category) {
            (Some(option), _) => {
                let choices = items(&option["options"]).iter();
                let choices = choices.flat_map(|choice| std::iter::once(choice).chain(items(&choice["options"])));
                let offered = choices.filter_map(|choice| choice["value"].as_str()).collect();
                (offered, "session/set_config_option", json!({ "configId": option["id"], "value": wanted }))
            }
            (None, "mode") => {
                let offered = items(&session["modes"]["availableModes"]).iter().map(|mode| text(&mode["id"]));
                (offered.collect(), "session/set_mode", json!({ "modeId": wanted }))
            }
            (None, "model") => {
                let offered = items(&session["models"]["availableModels"]).iter().map(|model| text(&model["modelId"]));
                (offered.collect(), "session/set_model", json!({ "modelId": wanted }))
            }
            (None, _) => (Vec::new(), "", Value::Null),
        };
        if !offered.contains(&wanted) {
            let what = category.replace("thought_level", "thinking option");
            return Err(unknown(&self.cx.launch.agent, &what, wanted, &offered[..offered.len().min(30)]));
        }
        params["sessionId"] = self.id().into();
        // What else can be chosen may depend on this choice.
        if let Some(options) = self.call(method, params).await?.get_mut("configOptions") {
            session["configOptions"] = options.take();
        }
        Ok(())
    }

    async fn turn_end(&mut self, request: u64) -> Result<(), Failure> {
        let answer = self.rpc.answer(request).await?;
        let Updates { progress, prompt, .. } = &mut self.rpc.listener;
        *prompt = None;
        progress.turn_ended();
        if let Some(usage) = answer.as_ref().ok().map(|end| &end["usage"]).filter(|usage| usage.is_object())
            && self.profile.tokens != Tokens::Elsewhere
        {
            // Agents disagree on whether the input includes cached tokens, but not on the total.
            let written = count(&usage["outputTokens"]) + count(&usage["thoughtTokens"]);
            let read = count(&usage["totalTokens"]).saturating_sub(written).max(count(&usage["inputTokens"]));
            progress.usage = Usage { cost_usd: progress.usage.cost_usd, ..self.settled };
            progress.used(read, written);
        }
        self.settled = progress.usage;
        match answer {
            Ok(end) if end["stopReason"] == "refusal" => {
                Err(Failure::new(FailureClass::AgentError, "the model refused the prompt"))
            }
            Ok(_) => Ok(()),
            Err(error) => Err(self.failure(&error)),
        }
    }
}

impl Conversation for Session<'_> {
    async fn open(&mut self) -> Result<(), Failure> {
        let (cx, profile) = (self.cx, self.profile);
        let hello = json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client() });
        let can = self.call("initialize", hello).await?["agentCapabilities"].clone();
        if can["mcpCapabilities"]["http"] != true {
            return Err(refusal(
                &cx.launch.agent,
                "it cannot use MCP over HTTP, so it could not reach the hub's tools",
            ));
        }
        let headers = [json!({ "name": "Authorization", "value": cx.authorization() })];
        let hub = json!({ "type": "http", "name": "hub", "url": cx.hub, "headers": headers });
        let dir = cx.dir.to_string_lossy().into_owned();
        let params = json!({ "cwd": dir, "mcpServers": [hub] });

        let mut resumed = None;
        let method = match can["sessionCapabilities"]["resume"] {
            Value::Null => (can["loadSession"] == true).then_some("session/load"),
            _ => Some("session/resume"),
        };
        let saved = cx.session().and_then(|saved| serde_json::from_str::<Saved>(saved).ok());
        if let Some((method, saved)) = method.zip(saved.filter(|saved| saved.dir == dir)) {
            let mut params = params.clone();
            params["sessionId"] = saved.id.as_str().into();
            resumed = self.rpc.call(method, params).await?.ok().map(|session| (session, saved));
        }
        let (mut session, saved) = match resumed {
            Some(resumed) => resumed,
            None => {
                let session = self.call("session/new", params).await?;
                cx.session().inspect(|_| cx.session_is_gone());
                let id = text(&session["sessionId"]).to_owned();
                (session, Saved { id, dir, cost: 0.0 })
            }
        };
        cx.execution.session(saved.text());
        self.rpc.listener.session = saved;

        let thinking = cx.launch.agent.thinking_option_id.as_deref();
        for (category, wanted) in [("mode", profile.mode), ("model", profile.model), ("thought_level", thinking)] {
            if let Some(wanted) = wanted {
                self.choose(&mut session, category, wanted).await?;
            }
        }
        Ok(())
    }

    async fn turn(&mut self, prompt: &str) -> Result<(), Failure> {
        // Agents run a prompt that starts like one of their commands, and a prompt may start with a stranger's text.
        let lead = if prompt.trim_start().starts_with(['/', '$', '!']) { "Message:\n" } else { "" };
        let params =
            json!({ "sessionId": self.id(), "prompt": [{ "type": "text", "text": format!("{lead}{prompt}") }] });
        let request = self.rpc.request("session/prompt", params);
        self.rpc.listener.prompt = Some(request);
        self.turn_end(request).await
    }

    async fn interrupt(&mut self) -> Result<(), Failure> {
        let Some(request) = self.rpc.listener.prompt else { return Ok(()) };
        self.rpc.notify("session/cancel", json!({ "sessionId": self.id() }));
        self.turn_end(request).await
    }

    async fn close(mut self) -> Option<String> {
        self.rpc.wire.close().await;
        self.rpc.listener.progress.into_message()
    }
}

struct Updates<'a> {
    profile: &'a Profile<'a>,
    progress: Progress<'a>,
    session: Saved,
    /// The request whose turn is under way. Outside a turn, updates are a replay of the session's history.
    prompt: Option<u64>,
}

impl Updates<'_> {
    fn usage(&mut self, update: &Value) {
        let Self { progress, session, profile, .. } = self;
        // An agent that does not know its model's price reports zero.
        let cost = update["cost"]["amount"].as_f64().filter(|cost| *cost > 0.0 && update["cost"]["currency"] == "USD");
        if let Some(cost) = cost.filter(|_| profile.tokens != Tokens::Elsewhere) {
            progress.usage.cost_usd = Some(if cost >= session.cost { cost - session.cost } else { cost });
            progress.execution.session(Saved { cost, ..session.clone() }.text());
            progress.used(0, 0);
        }
        if profile.tokens == Tokens::PerRequest {
            progress.used(count(&update["used"]), 0);
        }
    }

    /// gemini-cli reports its retries as thoughts: `[Retry 2/10] {"error":{"code":429,…}}. Retrying in 13s...`
    fn retrying(&self, notice: &str) -> Result<(), Failure> {
        let attempt = notice.split([' ', '/']).nth(1).and_then(|attempt| attempt.parse().ok());
        let said = notice.split(". Retrying in").next().unwrap_or(notice);
        let error = ModelError { message: said.to_owned(), ..ModelError::default() };
        error.retry(self.progress.execution, attempt.unwrap_or_default(), wait_in(notice).unwrap_or_default())
    }
}

impl Listener for Updates<'_> {
    fn notified(&mut self, method: &str, params: &Value) -> Result<(), Failure> {
        if method != "session/update" || self.prompt.is_none() {
            return Ok(());
        }
        let update = &params["update"];
        let (said, call) = (text(&update["content"]["text"]), text(&update["toolCallId"]));
        match (text(&update["sessionUpdate"]), text(&update["status"])) {
            ("agent_message_chunk", _) => self.progress.writes(said),
            ("agent_thought_chunk", _) if said.starts_with("[Retry ") => self.retrying(said)?,
            ("tool_call" | "tool_call_update", "completed" | "failed") => self.progress.call_ended(call),
            ("tool_call", _) => self.progress.call_began(call, text(&update["title"])),
            ("usage_update", _) => self.usage(update),
            _ => self.progress.alive(),
        }
        Ok(())
    }

    fn asked(&mut self, method: &str, params: &Value) -> Option<Value> {
        if method != "session/request_permission" {
            return None;
        }
        let call = &params["toolCall"];
        let approved = self.profile.approves || is_hub_tool(call);
        if !approved {
            self.progress.call_ended(text(&call["toolCallId"]));
        }
        let kind = if approved { "allow_once" } else { "reject_once" };
        let outcome = match items(&params["options"]).iter().find(|option| option["kind"] == kind) {
            Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
            None => json!({ "outcome": "cancelled" }),
        };
        Some(json!({ "outcome": outcome }))
    }
}

fn is_hub_tool(call: &Value) -> bool {
    let named = &call["_meta"]["gemini-cli"]["mcp"];
    // The title of a shell call is the model's own command, so a title counts only for a call of no known kind.
    matches!(text(&call["kind"]), "" | "other")
        && HUB_TOOLS.iter().any(|tool| {
            let server = text(&call["title"]).strip_suffix(tool);
            matches!(server, Some("hub_" | "hub." | "hub/" | "mcp_hub_" | "mcp__hub__"))
                || (named["server_name"] == "hub" && named["tool_name"] == *tool)
        })
}
