//! `paseo-flow demo-agent`: the default agent of the `help` workflow.
//!
//! It is a `command` agent like any other. The prompt is on standard input, and it calls the hub's tools over MCP.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::demo::Question;
use crate::exit::Exit;
use crate::input;

/// Answer a workflow's prompt by searching the files of the current folder
#[derive(clap::Args)]
#[command(hide = true)]
pub(crate) struct Args {}

impl Args {
    pub(super) async fn run(self) -> Result<Exit> {
        let hub = Hub::connect().await?;
        let prompt = input::read(Path::new("-"))?;
        let tagged = prompt.split_once("<question>").and_then(|(_, rest)| rest.rsplit_once("</question>"));
        let question = Question::new(tagged.map_or(&prompt, |(question, _)| question));

        let listed = hub.request("tools/list", json!({})).await?;
        let tool = |name: &str| listed["tools"].as_array()?.iter().find(|tool| tool["name"] == name);
        if tool("reply").is_some() {
            hub.call("reply", json!({ "content": question.answer(Path::new(".")) })).await?;
        }
        let result = match tool("finish_execution").and_then(|tool| tool.pointer("/inputSchema/properties/output")) {
            Some(_) => json!({ "output": { "kind": question.kind() } }),
            None => json!({}),
        };
        hub.call("finish_execution", result).await.context("the demo agent can only do the steps of `help`")?;
        Ok(Exit::Success)
    }
}

struct Hub {
    client: reqwest::Client,
    url: String,
    token: String,
}

impl Hub {
    const PROTOCOL: &str = "2025-11-25";

    async fn connect() -> Result<Self> {
        let variable = |name| std::env::var(name).context("a workflow starts this program: `paseo-flow run help`");
        let hub = Self {
            url: variable("PASEO_HUB_MCP_URL")?,
            token: variable("PASEO_HUB_MCP_TOKEN")?,
            // The hub is on loopback, so neither a proxy nor this machine's certificates are wanted.
            client: reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
        };
        let client = json!({ "name": "paseo-flow-demo", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": Self::PROTOCOL, "capabilities": {}, "clientInfo": client });
        hub.request("initialize", hello).await?;
        hub.post(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await?;
        Ok(hub)
    }

    async fn post(&self, message: Value) -> Result<reqwest::Response> {
        let request = self.client.post(&self.url).bearer_auth(&self.token).json(&message);
        let request = request.header("accept", "application/json, text/event-stream");
        Ok(request.header("mcp-protocol-version", Self::PROTOCOL).send().await?.error_for_status()?)
    }

    async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let answer: Value = self.post(message).await?.json().await?;
        answer.get("result").cloned().with_context(|| format!("the hub refused {method}: {}", answer["error"]))
    }

    async fn call(&self, name: &str, arguments: Value) -> Result<()> {
        let result = self.request("tools/call", json!({ "name": name, "arguments": arguments })).await?;
        if result["isError"] == true {
            bail!("{}", result["content"][0]["text"].as_str().unwrap_or("the hub refused the call"));
        }
        Ok(())
    }
}
