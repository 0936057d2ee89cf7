//! The runner contract for every provider, against small stand-ins. This test program is also the agents' program.

use std::fs::File;
use std::io::Write as _;

use axum::Json;
use axum::http::StatusCode;
use paseo_engine::testing::runner::{Move, Script, Stage, Subject, TOKENS_PER_MOVE};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines, Stdin};

use super::*;

const COST_PER_MOVE: f64 = 0.00125;

struct Fake<const CONVERSES: bool>(&'static str);

impl<const CONVERSES: bool> Subject for Fake<CONVERSES> {
    const CONVERSES: bool = CONVERSES;

    fn stage(&self, scripts: &[Script]) -> Stage {
        let site = Site::new();
        let agent = install(&site, self.0, scripts);
        Stage { runner: Arc::new(site.local()), agent, keep: Box::new(site) }
    }

    fn is_running(&self, execution: ExecutionId) -> bool {
        is_running(execution)
    }
}

macro_rules! contracts {
    ($($provider:ident: $converses:literal),*) => {$(
        mod $provider {
            const SUBJECT: super::Fake<$converses> = super::Fake(stringify!($provider));
            paseo_engine::testing::runner::contract!(SUBJECT);
        }
    )*};
}
contracts!(command: false, codex: true, claude: true, acp: true, gemini: true, opencode: true, openai: true);

/// Makes a stand-in for `provider`, and gives the agent as a workflow would write it.
pub(super) fn install(site: &Site, provider: &str, scripts: &[Script]) -> Value {
    if provider == "openai" {
        let scripts = scripts.to_vec();
        let url = serve(axum::Router::new().fallback(move |Json(request)| chat(scripts.clone(), request)));
        return json!({ "provider": provider, "model": "m", "options": { "base_url": url } });
    }
    std::fs::write(site.root.join("scripts"), json!(scripts).to_string()).unwrap();
    let program = std::env::current_exe().unwrap();
    // The test harness prints too, so the agent gets the real standard output under another number.
    let entry = "--exact local::tests::fake::manual_entry_of_the_fake_agents --ignored --nocapture 3>&1 >/dev/null";
    site.install(provider, &format!("FAKE={provider} ARGS=\"$*\" exec '{}' {entry}", program.display()));
    match provider {
        "command" | "acp" => json!({ "provider": provider, "options": { "run": [provider] } }),
        _ => json!({ "provider": provider }),
    }
}

async fn chat(scripts: Vec<Script>, request: Value) -> (StatusCode, String) {
    let messages = request["messages"].as_array().unwrap();
    let script_of =
        |message: &Value| scripts.iter().find(|script| message["content"].as_str().unwrap().contains(&script.cue));
    let (start, script) =
        messages.iter().enumerate().rev().find_map(|(at, message)| Some((at, script_of(message)?))).unwrap();
    let deltas = match &script.moves[messages[start..].iter().filter(|message| message["role"] == "assistant").count()]
    {
        Move::Call(name, arguments) => {
            let arguments = arguments.to_string();
            let (head, rest) = arguments.split_at(1);
            let calls = [
                json!({ "index": 0, "id": "c", "function": { "name": name, "arguments": head } }),
                json!({ "index": 0, "function": { "arguments": rest } }),
            ];
            calls.map(|call| json!({ "tool_calls": [call] })).to_vec()
        }
        Move::Say(text) => text.split_inclusive(' ').map(|word| json!({ "content": word })).collect(),
        Move::Hang => std::future::pending().await,
        Move::Fail(status) => {
            return (StatusCode::from_u16(*status).unwrap(), json!({ "error": { "message": "no" } }).to_string());
        }
    };
    let usage = json!({ "prompt_tokens": TOKENS_PER_MOVE.0, "completion_tokens": TOKENS_PER_MOVE.1 });
    let chunks = deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta }] }));
    let chunks = chunks.chain([json!({ "choices": [{ "finish_reason": "stop" }], "usage": usage })]);
    (StatusCode::OK, chunks.map(|chunk| format!("data: {chunk}\r\n\r\n")).collect::<String>() + "data: [DONE]\n\n")
}

#[tokio::test]
#[ignore = "not a test: other tests start it as their agent"]
async fn manual_entry_of_the_fake_agents() {
    let Ok(provider) = std::env::var("FAKE") else { return };
    let agent = Agent { hub: Default::default(), moves: Vec::new().into_iter(), requests: 0 };
    let input = BufReader::new(tokio::io::stdin()).lines();
    match provider.as_str() {
        "command" => command(agent).await,
        "codex" => codex(agent, input).await,
        "claude" => claude(agent, input).await,
        _ => acp(agent, input).await,
    }
    std::process::exit(0);
}

type Input = Lines<BufReader<Stdin>>;

fn print(line: impl std::fmt::Display) {
    File::options().append(true).open("/dev/fd/3").unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
}

async fn receive(input: &mut Input) -> Option<Value> {
    Some(serde_json::from_str(&input.next_line().await.unwrap()?).unwrap())
}

fn argument(flag: &str) -> Option<String> {
    Some(std::env::var("ARGS").unwrap().split_once(flag)?.1.split(" --").next()?.trim().to_owned())
}

const SESSION: &str = "session-123";

struct Agent {
    /// The address and the `Authorization` header.
    hub: (String, String),
    moves: std::vec::IntoIter<Move>,
    requests: u64,
}

impl Agent {
    async fn connect(&mut self, url: &Value, authorization: &Value) {
        self.hub = (url.as_str().unwrap().to_owned(), authorization.as_str().unwrap().to_owned());
        self.mcp("tools/list", json!({})).await;
    }

    async fn mcp(&self, method: &str, params: Value) {
        let request = crate::hub::tests::request(&self.hub.0, method, params);
        request.header("authorization", &self.hub.1).send().await.unwrap();
    }

    /// What it says at the end, or the status that its model failed with. `used` follows each request.
    async fn turn(&mut self, prompt: &Value, used: impl Fn(u64)) -> Result<String, u16> {
        let scripts: Vec<Script> = serde_json::from_str(&read(std::env::var("ROOT").unwrap() + "scripts")).unwrap();
        if let Some(script) = scripts.into_iter().find(|script| prompt.as_str().unwrap().contains(&script.cue)) {
            self.moves = script.moves.into_iter();
        }
        loop {
            let next = self.moves.next().unwrap();
            if let Move::Call(..) | Move::Say(_) = next {
                self.requests += 1;
                used(self.requests);
            }
            match next {
                Move::Call(name, arguments) => {
                    self.mcp("tools/call", json!({ "name": name, "arguments": arguments })).await
                }
                Move::Say(text) => return Ok(text),
                Move::Fail(status) => return Err(status),
                // Deaf to every request to stop, and with a child.
                Move::Hang => drop(tokio::process::Command::new("sleep").arg("600").status().await),
            }
            if argument("--max-budget-usd=")
                .is_some_and(|most| self.requests as f64 * COST_PER_MOVE > most.parse().unwrap())
            {
                return Err(0);
            }
        }
    }
}

async fn command(mut agent: Agent) {
    let variable = |name| std::env::var(name).unwrap();
    agent
        .connect(&variable("PASEO_HUB_MCP_URL").into(), &format!("Bearer {}", variable("PASEO_HUB_MCP_TOKEN")).into())
        .await;
    let mut prompt = String::new();
    tokio::io::stdin().read_to_string(&mut prompt).await.unwrap();
    print(agent.turn(&prompt.into(), drop).await.expect("the model answers"));
}

async fn codex(mut agent: Agent, mut input: Input) {
    let notify = |method: &str, params: Value| {
        print(json!({ "method": method, "params": with(params, json!({ "threadId": SESSION })) }))
    };
    let tokens = |requests: u64| json!({ "inputTokens": requests * TOKENS_PER_MOVE.0, "outputTokens": requests * TOKENS_PER_MOVE.1 });
    let used = |requests| {
        notify("thread/tokenUsage/updated", json!({ "tokenUsage": { "total": tokens(requests), "last": tokens(1) } }))
    };
    while let Some(message) = receive(&mut input).await {
        let (id, params) = (&message["id"], &message["params"]);
        if message["method"] == "thread/resume" && params["threadId"] != SESSION {
            print(json!({ "id": id, "error": { "message": "no rollout found" } }));
            continue;
        }
        print(json!({ "id": id, "result": { "thread": { "id": SESSION } } }));
        match message["method"].as_str().unwrap() {
            method @ ("thread/start" | "thread/resume") => {
                let hub = &params["config"]["mcp_servers"]["hub"];
                agent.connect(&hub["url"], &hub["http_headers"]["Authorization"]).await;
                if method == "thread/resume" {
                    agent.requests = 7;
                    used(7);
                }
            }
            "turn/start" => {
                notify("turn/started", json!({ "turn": { "id": "turn" } }));
                let turn = match agent.turn(&params["input"][0]["text"], used).await {
                    Ok(text) => {
                        notify("item/completed", json!({ "item": { "type": "agentMessage", "text": text } }));
                        json!({ "status": "completed" })
                    }
                    Err(status) => {
                        let info = json!({ "httpConnectionFailed": { "httpStatusCode": status } });
                        json!({ "status": "failed", "error": { "message": format!("status {status}"), "codexErrorInfo": info } })
                    }
                };
                notify("turn/completed", json!({ "turn": turn }));
            }
            _ => {}
        }
    }
}

async fn claude(mut agent: Agent, mut input: Input) {
    if argument("--resume=").is_some_and(|session| session != SESSION) {
        return print(json!({ "type": "result", "is_error": true, "errors": ["No conversation found"] }));
    }
    let config: Value = serde_json::from_str(&read(argument("--mcp-config=").unwrap())).unwrap();
    let hub = &config["mcpServers"]["hub"];
    agent.connect(&hub["url"], &hub["headers"]["Authorization"]).await;
    while let Some(message) = receive(&mut input).await.filter(|message| message["request"]["subtype"] != "interrupt") {
        if message["type"] != "user" {
            continue;
        }
        let servers = [json!({ "name": "hub", "status": "connected" })];
        print(
            json!({ "type": "system", "subtype": "init", "session_id": SESSION, "mcp_servers": servers, "tools": ["Read"] }),
        );
        if argument("--tools=").is_some_and(|tools| !tools.contains("Read")) {
            continue;
        }
        let before = agent.requests;
        let end = match agent.turn(&message["message"]["content"], drop).await {
            Ok(text) => {
                print(json!({ "type": "assistant", "message": { "content": [{ "type": "text", "text": text }] } }));
                json!({ "is_error": false })
            }
            Err(0) => json!({ "is_error": true, "subtype": "error_max_budget_usd" }),
            Err(status) => {
                json!({ "is_error": true, "subtype": "success", "api_error_status": status, "result": format!("API Error: {status}") })
            }
        };
        let requests = agent.requests - before;
        let usage = json!({ "inputTokens": requests * TOKENS_PER_MOVE.0, "outputTokens": requests * TOKENS_PER_MOVE.1, "costUSD": requests as f64 * COST_PER_MOVE });
        print(with(end, json!({ "type": "result", "model_usage_since_last_result": { "m": usage } })));
    }
}

async fn acp(mut agent: Agent, mut input: Input) {
    let (events, _) = tokio::sync::broadcast::channel::<Value>(64);
    if let Some(port) = argument("--port ") {
        let events = events.clone();
        serve_on(
            port.parse().unwrap(),
            axum::Router::new().fallback(move || {
                let stream = futures::stream::unfold(events.subscribe(), async |mut events| {
                    Some((events.recv().await.map(|event| format!("data: {event}\n\n")), events))
                });
                std::future::ready(axum::body::Body::from_stream(stream))
            }),
        );
    }
    let update = |update: Value| print(json!({ "method": "session/update", "params": { "update": update } }));
    let say = |text: &str| update(json!({ "sessionUpdate": "agent_message_chunk", "content": { "text": text } }));
    let used = |_| {
        update(json!({ "sessionUpdate": "usage_update", "used": TOKENS_PER_MOVE.0 + TOKENS_PER_MOVE.1 }));
        let part = json!({ "type": "step-finish", "cost": COST_PER_MOVE, "tokens": { "input": TOKENS_PER_MOVE.0, "output": TOKENS_PER_MOVE.1 } });
        events.send(json!({ "type": "message.part.updated", "properties": { "part": part } })).ok();
    };
    while let Some(message) = receive(&mut input).await {
        let params = &message["params"];
        let answer = match message["method"].as_str().unwrap() {
            "initialize" => {
                Ok(json!({ "agentCapabilities": { "loadSession": true, "mcpCapabilities": { "http": true } } }))
            }
            "session/load" if params["sessionId"] != SESSION => Err(404),
            method @ ("session/new" | "session/load") => {
                agent.connect(&params["mcpServers"][0]["url"], &params["mcpServers"][0]["headers"][0]["value"]).await;
                (method == "session/load").then(|| say("History. "));
                Ok(json!({ "sessionId": SESSION, "modes": { "availableModes": [{ "id": "paseo-flow" }] } }))
            }
            "session/prompt" => {
                let before = agent.requests;
                let end = agent.turn(&params["prompt"][0]["text"], used).await;
                events.send(json!({ "type": "session.idle", "properties": { "sessionID": SESSION } })).ok();
                let requests = agent.requests - before;
                let usage = json!({ "inputTokens": requests * TOKENS_PER_MOVE.0, "outputTokens": requests * TOKENS_PER_MOVE.1 });
                end.map(|text| text.split_inclusive(' ').for_each(say))
                    .map(|()| json!({ "stopReason": "end_turn", "usage": usage }))
            }
            _ => Ok(json!({})),
        };
        print(match answer {
            Ok(result) => json!({ "id": message["id"], "result": result }),
            Err(status) => {
                json!({ "id": message["id"], "error": { "code": status, "message": format!("status {status}") } })
            }
        });
    }
}
