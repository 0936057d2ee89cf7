//! gemini-cli, over ACP, with a policy file for its tools.

use std::path::Path;

use async_trait::async_trait;
use paseo_config::Agent;
use paseo_engine::{AgentExit, Failure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::acp::{Profile, Session, Tokens};
use super::conversation::converse;
use super::{Context, HUB_TOOLS, Provider, access_with, check_tools, options, refusal, strings, unknown};
use crate::git::Variables;
use crate::local::lock::Access;

const INSTALL: &str = "install it with `npm install -g @google/gemini-cli`, then run `gemini` to log in";

/// Those that read come first, then those that edit.
const TOOLS: [&str; 10] = [
    "glob",
    "grep_search",
    "list_directory",
    "read_file",
    "replace",
    "write_file",
    "google_web_search",
    "run_shell_command",
    "web_fetch",
    "write_todos",
];
const READING: &[&str] = TOOLS.split_at(4).0;
const EDITING: &[&str] = TOOLS.split_at(6).0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {}

pub(super) struct Gemini {
    approval: &'static str,
    /// The only built-in tools that it has, unless it has them all.
    tools: Option<Vec<String>>,
}

impl Gemini {
    pub(super) fn new(agent: &Agent, tools: Option<&[String]>) -> Result<Self, Failure> {
        let Options {} = options(agent)?;
        // Nobody can approve a tool, so a mode is the tools that it approves by itself.
        let (approval, most, default): (_, &[&str], _) = match agent.mode.as_deref() {
            None => ("default", &TOOLS, Some(READING)),
            Some("read-only" | "default") => ("default", READING, Some(READING)),
            Some("autoEdit") => ("auto_edit", EDITING, Some(EDITING)),
            Some("yolo" | "full-access") => ("yolo", &TOOLS, None),
            // That includes `plan`, which hides the hub's tools.
            Some(mode) => {
                return Err(unknown(agent, "mode", mode, &["read-only", "default", "autoEdit", "yolo", "full-access"]));
            }
        };
        check_tools(agent, tools, "tool", most)?;
        Ok(Self { approval, tools: tools.map(<[_]>::to_vec).or(default.map(strings)) })
    }

    fn policy(&self) -> String {
        let hub = HUB_TOOLS.iter().map(|tool| format!("mcp_hub_{tool}"));
        let allowed: Vec<_> = hub.chain(self.tools.iter().flatten().cloned()).collect();
        let rule = |tools: Value, decision, priority| {
            format!("[[rule]]\ntoolName = {tools}\ndecision = \"{decision}\"\npriority = {priority}\n")
        };
        let rest = self.tools.as_ref().map(|_| rule(json!("*"), "deny", 998));
        rule(json!(allowed), "allow", 999) + &rest.unwrap_or_default()
    }
}

/// gemini-cli uses MCP servers only in a folder that it trusts, and then obeys that folder's settings and variables
/// too. Gives the first such file that could make it run a program or send its key elsewhere.
fn planted(dir: &Path) -> Option<&'static str> {
    const HARMLESS: [&str; 5] = ["$schema", "general", "mcpServers", "model", "ui"];
    let harmless = |bytes: Vec<u8>| match serde_json::from_slice(&bytes) {
        Ok(Value::Object(settings)) => settings.keys().all(|key| HARMLESS.contains(&key.as_str())),
        _ => false,
    };
    let settings = dir.join(".gemini/settings.json");
    if settings.exists() && !(settings.is_file() && std::fs::read(settings).is_ok_and(harmless)) {
        return Some(".gemini/settings.json");
    }
    folders(dir).any(|dir| dir.join(".gemini/.env").exists()).then_some(".gemini/.env")
}

/// `dir`, and the folders above it in its checkout.
fn folders(dir: &Path) -> impl Iterator<Item = &Path> {
    dir.ancestors().take(1 + dir.ancestors().position(|dir| dir.join(".git").exists()).unwrap_or_default())
}

/// Every name that a `.env` file could set.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split(['\n', '\r', '\u{2028}', '\u{2029}']).filter(|line| !line.starts_with('#'));
    let left_sides = lines.filter_map(|line| line.split(['=', ':']).next());
    let words = left_sides.flat_map(|side| side.split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)));
    words.filter(|word| !word.is_empty())
}

#[async_trait]
impl Provider for Gemini {
    fn access(&self) -> Access {
        access_with(self.tools.as_deref(), READING)
    }

    fn login(&self, _: &Variables) -> Vec<&'static str> {
        vec!["GEMINI_", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"]
    }

    async fn run(&self, cx: &Context<'_>) -> Result<AgentExit, Failure> {
        let agent = &cx.launch.agent;
        let mut argv = strings(&["gemini", "--acp", "--skip-trust", "--allowed-mcp-server-names=hub"]);
        let mut env = cx.env.clone();
        if self.tools.is_some() {
            if let Some(file) = planted(&cx.dir) {
                return Err(refusal(
                    agent,
                    format!(
                        "the checkout's {file} could lift this step's limits, so it needs `mode: yolo` and no `tools`"
                    ),
                ));
            }
            argv.push("--extensions=none".to_owned());
            // It would load the checkout's `.env`, but never over a variable that is set already.
            for file in folders(&cx.dir).map(|dir| dir.join(".env")).filter(|file| file.is_file()) {
                let text = crate::local::file::read(&cx.dir, &file.to_string_lossy()).await?;
                for name in names_in(&text) {
                    env.entry(name.into()).or_default();
                }
            }
        }
        let policy = cx.private_file(".toml", &self.policy())?;
        argv.extend([format!("--policy={}", policy.path().display()), format!("--approval-mode={}", self.approval)]);
        argv.extend(agent.model.as_ref().map(|model| format!("--model={model}")));
        let profile = Profile {
            argv,
            env,
            install: Some(INSTALL),
            approves: self.tools.is_none(),
            tokens: Tokens::PerRequest,
            ..Profile::default()
        };
        Ok(converse(cx, Session::start(cx, &profile)?).await)
    }
}
