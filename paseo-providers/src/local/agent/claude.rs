//! Claude Code, through its `stream-json` format in both directions.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use paseo_config::Agent;
use paseo_config::FailureClass;
use paseo_engine::{AgentExit, Failure, Time, Usage};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::conversation::{Conversation, Progress, converse};
use super::wire::Wire;
use super::{
    Context, HUB_TOOLS, Provider, access_with, check_tools, count, items, options, refusal, strings, text, unknown,
};
use crate::git::Variables;
use crate::local::environment::value;
use crate::local::lock::Access;
use crate::model_error::{ModelError, instant};

const INSTALL: &str = "install it with `npm install -g @anthropic-ai/claude-code`, then run `claude` to log in";

const READING: [&str; 3] = ["Read", "Glob", "Grep"];
const MODES: [&str; 7] = ["read-only", "default", "dontAsk", "acceptEdits", "auto", "bypassPermissions", "full-access"];
const EFFORTS: [&str; 6] = ["off", "low", "medium", "high", "xhigh", "max"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    allowed_tools: Vec<String>,
    disallowed_tools: Vec<String>,
    additional_directories: Vec<String>,
    sandbox: Option<Value>,
    settings: Map<String, Value>,
}

pub(super) struct Claude {
    argv: Vec<String>,
    /// The only built-in tools that it has, unless it has them all.
    tools: Option<Vec<String>>,
}

/// The tool in a rule such as `Bash(npm test)`.
fn tool_of(rule: &str) -> &str {
    rule.split('(').next().unwrap_or(rule)
}

impl Claude {
    pub(super) fn new(agent: &Agent, tools: Option<&[String]>) -> Result<Self, Failure> {
        let mut options: Options = options(agent)?;
        if let Some(rule) = tools.into_iter().flatten().find(|tool| !tool.chars().all(char::is_alphanumeric)) {
            return Err(refusal(agent, format!("`{rule}` is not a tool's name; rules go in `options.allowedTools`")));
        }
        let mut tools = tools.map(<[_]>::to_vec);
        let mode = match agent.mode.as_deref() {
            None => {
                // With no mode to say what is approved, it has what the step names, and may use that.
                let rules = &mut options.allowed_tools;
                let named = rules.iter().map(|rule| tool_of(rule)).filter(|tool| !tool.starts_with("mcp__"));
                let default = READING.into_iter().chain(named).map(str::to_owned).collect();
                for tool in tools.get_or_insert(default).iter().filter(|tool| !READING.contains(&tool.as_str())) {
                    if !rules.iter().any(|rule| tool_of(rule) == tool) {
                        let edits = matches!(tool.as_str(), "Edit" | "NotebookEdit" | "Write");
                        rules.push(if edits { "Edit(./**)".to_owned() } else { tool.clone() });
                    }
                }
                "dontAsk"
            }
            Some("read-only") => {
                check_tools(agent, tools.as_deref(), "read-only tool", &READING)?;
                tools.get_or_insert(strings(&READING));
                "dontAsk"
            }
            Some("full-access") => "bypassPermissions",
            Some(mode) if MODES.contains(&mode) => mode,
            // That includes `plan`, in which Claude Code refuses the hub's tools.
            Some(mode) => return Err(unknown(agent, "mode", mode, &MODES)),
        };

        let mut argv =
            strings(&["claude", "--print", "--verbose", "--include-partial-messages", "--strict-mcp-config"]);
        // Joined by `=`, no value can be taken for a flag.
        let mut set = |flag: &str, value: &str| argv.push(format!("--{flag}={value}"));
        set("input-format", "stream-json");
        set("output-format", "stream-json");
        // The repository's settings hold hooks, which would run unasked.
        set("setting-sources", "user");
        set("permission-mode", mode);
        HUB_TOOLS.iter().for_each(|tool| set("allowedTools", &format!("mcp__hub__{tool}")));
        options.allowed_tools.iter().for_each(|rule| set("allowedTools", rule));
        options.disallowed_tools.iter().for_each(|rule| set("disallowedTools", rule));
        options.additional_directories.iter().for_each(|dir| set("add-dir", dir));
        if let Some(tools) = &tools {
            set("tools", &tools.join(","));
        }
        if let Some(model) = &agent.model {
            set("model", model);
        }
        match agent.thinking_option_id.as_deref() {
            None => {}
            Some("off") => set("thinking", "disabled"),
            Some(effort) if EFFORTS.contains(&effort) => set("effort", effort),
            Some(effort) => return Err(unknown(agent, "thinking option", effort, &EFFORTS)),
        }
        let mut settings = options.settings;
        if let Some(key) = settings.keys().find(|key| !matches!(key.as_str(), "permissions" | "sandbox")) {
            return Err(unknown(agent, "setting", key, &["permissions", "sandbox"]));
        }
        settings.extend(options.sandbox.map(|sandbox| ("sandbox".to_owned(), sandbox)));
        if let Some(Value::Object(sandbox)) = settings.get_mut("sandbox") {
            // Otherwise a machine without the means runs commands outside it.
            sandbox.entry("failIfUnavailable").or_insert(true.into());
        }
        if !settings.is_empty() {
            set("settings", &Value::Object(settings).to_string());
        }
        Ok(Self { argv, tools })
    }
}

#[async_trait]
impl Provider for Claude {
    fn access(&self) -> Access {
        access_with(self.tools.as_deref(), &READING)
    }

    fn login(&self, host: &Variables) -> Vec<&'static str> {
        let clouds =
            [("CLAUDE_CODE_USE_BEDROCK", "AWS_"), ("CLAUDE_CODE_USE_VERTEX", "GOOGLE_APPLICATION_CREDENTIALS")];
        let clouds = clouds.into_iter().filter(|(switch, _)| value(host, switch).is_some()).map(|(_, login)| login);
        ["ANTHROPIC_", "CLAUDE_"].into_iter().chain(clouds).collect()
    }

    async fn run(&self, cx: &Context<'_>) -> Result<AgentExit, Failure> {
        // In a file, the token is in neither the list of processes nor the environment of the agent's commands.
        let hub = json!({ "type": "http", "alwaysLoad": true, "url": cx.hub, "headers": { "Authorization": cx.authorization() } });
        let config = cx.private_file(".json", &json!({ "mcpServers": { "hub": hub } }).to_string())?;
        let mut argv = self.argv.clone();
        argv.push(format!("--mcp-config={}", config.path().display()));
        argv.extend(cx.launch.budget_usd.map(|budget| format!("--max-budget-usd={budget}")));
        argv.extend(cx.is_ephemeral().then(|| "--no-session-persistence".to_owned()));
        let resuming = [argv.clone(), cx.session().map(|id| format!("--resume={id}")).into_iter().collect()].concat();
        let session = Session {
            cx,
            wire: spawn(cx, &resuming)?,
            afresh: cx.session().map(|_| argv),
            progress: Progress::new(cx.execution),
            settled: Usage::default(),
            written: HashMap::new(),
            cost_before: None,
            cost_requests: 0,
            error_kind: String::new(),
            resets_at: None,
            working: false,
        };
        Ok(converse(cx, session).await)
    }
}

fn spawn(cx: &Context<'_>, argv: &[String]) -> Result<Wire, Failure> {
    let mut env = cx.env.clone();
    // For versions that do not know `client_composed`.
    env.insert("CLAUDE_CODE_DISABLE_ATTACHMENTS".into(), "1".into());
    // A task in the background would outlive the turn, and be ended with it.
    env.insert("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS".into(), "1".into());
    Wire::spawn(cx, argv, &env, Some(INSTALL))
}

struct Session<'a> {
    cx: &'a Context<'a>,
    wire: Wire,
    /// How to start over, until the session to continue is known to be there.
    afresh: Option<Vec<String>>,
    progress: Progress<'a>,
    /// The usage of the turns that have ended.
    settled: Usage,
    /// The output tokens counted so far of each message under way, by the subagent that writes it.
    written: HashMap<String, u64>,
    /// What the session had cost before this launch, once it has said.
    cost_before: Option<f64>,
    cost_requests: u64,
    error_kind: String,
    resets_at: Option<Time>,
    working: bool,
}

impl Session<'_> {
    async fn ask(&mut self, prompt: &str) -> Result<Value, Failure> {
        self.ask_cost();
        // Without `client_composed`, `@/any/file` in a stranger's text is read and `/command` is run.
        self.wire.send(
            &json!({ "type": "user", "client_composed": true, "message": { "role": "user", "content": prompt } }),
        );
        self.working = true;
        self.result().await
    }

    /// A turn's cost otherwise comes only at its end: too late for agents that share its budget, and never if the host
    /// dies first. A version that does not know the request answers with an error, which is passed over.
    fn ask_cost(&mut self) {
        if self.cx.launch.budget_usd.is_some() {
            self.cost_requests += 1;
            let id = format!("cost-{}", self.cost_requests);
            let request = json!({ "subtype": "get_usage", "skip_behaviors": true });
            self.wire.send(&json!({ "type": "control_request", "request_id": id, "request": request }));
        }
    }

    fn hear_cost(&mut self, answer: &Value) {
        let Some(total) = answer["response"]["session"]["total_cost_usd"].as_f64() else { return };
        match self.cost_before {
            Some(before) => {
                self.progress.usage.cost_usd = Some(total - before);
                self.progress.used(0, 0);
            }
            None => self.cost_before = Some(total),
        }
    }

    async fn result(&mut self) -> Result<Value, Failure> {
        loop {
            let event = self.wire.receive().await?;
            match (text(&event["type"]), text(&event["subtype"])) {
                ("result", _) => {
                    self.settle(&event);
                    return Ok(event);
                }
                ("system", "init") => self.check(&event)?,
                ("system", "api_retry") => self.retrying(&event)?,
                ("rate_limit_event", _) => {
                    let limit = &event["rate_limit_info"];
                    self.resets_at = instant(&limit["resetsAt"]).filter(|_| limit["status"] == "rejected");
                }
                ("control_response", _) => self.hear_cost(&event["response"]),
                ("stream_event", _) => self.stream(text(&event["parent_tool_use_id"]), &event["event"]),
                ("assistant", _) if event["error"].is_string() => {
                    text(&event["error"]).clone_into(&mut self.error_kind)
                }
                ("assistant" | "user", _) => self.message(&event),
                _ => {}
            }
        }
    }

    fn check(&mut self, init: &Value) -> Result<(), Failure> {
        let agent = &self.cx.launch.agent;
        self.afresh = None;
        self.cx.execution.session(text(&init["session_id"]));
        if !items(&init["mcp_servers"]).iter().any(|server| server["name"] == "hub" && server["status"] != "failed") {
            return Err(refusal(agent, "it could not reach the hub's tools"));
        }
        // Claude Code passes over a name that it does not know. It reports `Agent` by its older name.
        let has =
            |tool: &str| items(&init["tools"]).iter().any(|has| has == tool || (tool, text(has)) == ("Agent", "Task"));
        match self.cx.launch.tools.iter().flatten().find(|tool| !has(tool)) {
            Some(tool) => Err(refusal(
                agent,
                format!("it has no tool `{tool}`; its tools have names such as Read, Edit and Bash"),
            )),
            None => Ok(()),
        }
    }

    fn retrying(&self, event: &Value) -> Result<(), Failure> {
        let (status, kind) = (event["error_status"].as_u64(), text(&event["error"]).to_owned());
        let message = format!("the model's API answered {}: {kind}", event["error_status"]);
        let wait = Duration::from_millis(count(&event["retry_delay_ms"]));
        ModelError { message, status, kind, resets_at: self.resets_at }.retry(
            self.cx.execution,
            count(&event["attempt"]),
            wait,
        )
    }

    fn stream(&mut self, subagent: &str, event: &Value) {
        match text(&event["type"]) {
            "content_block_delta" if subagent.is_empty() && event["delta"]["text"].is_string() => {
                self.progress.writes(text(&event["delta"]["text"]));
            }
            "message_start" => {
                let usage = &event["message"]["usage"];
                let read = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
                self.written.insert(subagent.to_owned(), 0);
                self.progress.usage.input_tokens += read.iter().map(|key| count(&usage[key])).sum::<u64>();
                self.progress.alive();
            }
            "message_delta" => {
                let written = count(&event["usage"]["output_tokens"]);
                let before = self.written.insert(subagent.to_owned(), written).unwrap_or_default();
                self.progress.used(0, written.saturating_sub(before));
            }
            "message_stop" => self.ask_cost(),
            "ping" => {}
            _ => self.progress.alive(),
        }
    }

    fn message(&mut self, event: &Value) {
        let ours = event["type"] == "assistant" && event["parent_tool_use_id"].is_null();
        for block in items(&event["message"]["content"]) {
            match text(&block["type"]) {
                "text" if ours => self.progress.wrote(text(&block["text"])),
                "tool_use" => {
                    let input = ["command", "file_path", "pattern"].iter().find_map(|key| block["input"][key].as_str());
                    let name = text(&block["name"]).replace("mcp__hub__", "hub.");
                    self.progress.call_began(text(&block["id"]), &format!("{name} {}", input.unwrap_or_default()));
                }
                "tool_result" => self.progress.call_ended(text(&block["tool_use_id"])),
                _ => self.progress.alive(),
            }
        }
    }

    /// Replaces the running count with the turn's own account, which has the cost and every subagent.
    fn settle(&mut self, result: &Value) {
        self.working = false;
        self.progress.turn_ended();
        // The totals include what was spent before a resume, in the versions that have this field.
        let (models, mut usage) = match result["model_usage_since_last_result"].as_object() {
            Some(models) => (Some(models), self.settled),
            None => (result["modelUsage"].as_object(), Usage::default()),
        };
        for model in models.into_iter().flat_map(Map::values) {
            let read = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
            usage.input_tokens += read.iter().map(|key| count(&model[key])).sum::<u64>();
            usage.output_tokens += count(&model["outputTokens"]);
            usage.cost_usd =
                model["costUSD"].as_f64().map(|cost| cost + usage.cost_usd.unwrap_or_default()).or(usage.cost_usd);
        }
        (self.settled, self.progress.usage) = (usage, usage);
        self.progress.used(0, 0);
    }
}

impl Conversation for Session<'_> {
    async fn open(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    async fn turn(&mut self, prompt: &str) -> Result<(), Failure> {
        let mut result = self.ask(prompt).await?;
        // It gave up before `init`, which is what it does when it has no such session.
        if let Some(argv) = self.afresh.take().filter(|_| result["is_error"] == true) {
            self.cx.session_is_gone();
            self.wire.close().await;
            (self.wire, self.cost_before) = (spawn(self.cx, &argv)?, None);
            result = self.ask(prompt).await?;
        }
        // A failure of the model's API has the subtype `success` too.
        if result["is_error"] != true {
            return Ok(());
        }
        let said: Vec<_> =
            items(&result["errors"]).iter().chain([&result["result"]]).filter_map(Value::as_str).collect();
        let message = if said.is_empty() { text(&result["subtype"]).to_owned() } else { said.join("; ") };
        if result["subtype"] == "error_max_budget_usd" {
            return Err(Failure::new(FailureClass::BudgetExceeded, message));
        }
        let (status, kind) = (result["api_error_status"].as_u64(), std::mem::take(&mut self.error_kind));
        Err(ModelError { message, status, kind, resets_at: self.resets_at }.failure(self.cx.execution))
    }

    async fn interrupt(&mut self) -> Result<(), Failure> {
        if self.working {
            self.wire.send(
                &json!({ "type": "control_request", "request_id": "stop", "request": { "subtype": "interrupt" } }),
            );
            self.result().await?;
        }
        Ok(())
    }

    async fn close(mut self) -> Option<String> {
        // Closing its input does not end a turn that we gave up on, and only the turn's end tells its cost.
        tokio::time::timeout(Duration::from_secs(1), self.interrupt()).await.ok();
        self.wire.close().await;
        self.progress.into_message()
    }
}
