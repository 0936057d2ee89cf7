//! A stand-in for a daemon's MCP endpoint, with the real one's traps: anybody may act on any agent, reading or
//! prompting revives an archived one, and a prompt replaces a running turn.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::agent::{Agent, PARENT_LABEL, Permission, Status, Usage};
use crate::client::Client;
use crate::endpoint::Endpoint;

/// A prompt that an agent has been given.
#[derive(Debug)]
#[non_exhaustive]
pub struct Turn<'a> {
    /// The agent.
    pub agent: &'a Agent,
    /// The prompt.
    pub prompt: &'a str,
}

/// What an agent does with a prompt.
#[derive(Debug, Clone)]
pub enum Reply {
    /// Ends its turn with this message.
    Say(String),
    /// The same, having spent so many dollars.
    Spend(f64, String),
    /// Fails with this error.
    Fail(String),
    /// Waits for a permission.
    Ask,
    /// Works until it is [told otherwise](FakeDaemon::reply).
    Hang,
}

/// A daemon on a free loopback port, until this is dropped.
///
/// Its providers are `claude`, `codex`, `pi` (no modes) and `odd` (unknown modes), each with the models `small` and, by
/// default, `large`. Its profiles are `Reviewer` and `Bare`.
///
/// ```
/// use paseo_mcp_client::testing::{FakeDaemon, Reply};
/// use paseo_mcp_client::{Run, Subagents, Wait};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), paseo_mcp_client::Error> {
/// let daemon = FakeDaemon::start(|_| Reply::Say("It looks right.".into())).await;
/// let subagents = Subagents::new(&daemon.client(), &daemon.add_agent("/project")).trusted(true);
/// let child = subagents.run(Run::new("Review the login code.")).await?;
/// let waited = subagents.wait(Wait::all([child.id])).await?;
/// assert_eq!(waited.subagents[0].result.as_deref(), Some("It looks right."));
/// # Ok(())
/// # }
/// ```
pub struct FakeDaemon {
    url: String,
    world: Arc<Mutex<World>>,
    server: tokio::task::AbortHandle,
}

struct World {
    script: Box<dyn FnMut(Turn<'_>) -> Reply + Send>,
    password: Option<String>,
    offline: bool,
    lose_answer_to: Option<String>,
    calls: Vec<(String, Value)>,
    agents: Vec<(Agent, Vec<String>)>,
    workspaces: Vec<String>,
}

impl FakeDaemon {
    /// Starts a daemon whose agents follow `script`.
    ///
    /// # Panics
    ///
    /// If no port can be had.
    pub async fn start(script: impl FnMut(Turn<'_>) -> Reply + Send + 'static) -> Self {
        let world = Arc::new(Mutex::new(World {
            script: Box::new(script),
            password: None,
            offline: false,
            lose_answer_to: None,
            calls: Vec::new(),
            agents: Vec::new(),
            workspaces: Vec::new(),
        }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}/mcp/agents", listener.local_addr().expect("a bound port"));
        let app = axum::Router::new().route("/mcp/agents", axum::routing::post(serve)).with_state(world.clone());
        Self { url, world, server: tokio::spawn(axum::serve(listener, app).into_future()).abort_handle() }
    }

    /// The value for `PASEO_MCP_URL`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its endpoint, without a password.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::at(&self.url).expect("its own URL")
    }

    /// A client for it.
    pub fn client(&self) -> Client {
        Client::new(self.endpoint()).expect("a client without TLS")
    }

    /// Refuses calls without this password.
    pub fn require_password(&self, password: &str) {
        self.world.lock().password = Some(password.into());
    }

    /// Answers every call with 503, or stops doing so.
    pub fn set_offline(&self, offline: bool) {
        self.world.lock().offline = offline;
    }

    /// Performs the next call of `tool`, and answers it with 502.
    pub fn lose_answer_to(&self, tool: &str) {
        self.world.lock().lose_answer_to = Some(tool.into());
    }

    /// Adds an idle `claude/small` agent in `cwd`, in the unattended mode, and returns its id.
    pub fn add_agent(&self, cwd: &str) -> String {
        let id = uuid::Uuid::new_v4().to_string();
        let agent = Agent {
            id: id.clone(),
            provider: "claude".into(),
            model: Some("small".into()),
            cwd: cwd.into(),
            status: Status::Idle,
            current_mode_id: Some("bypassPermissions".into()),
            effective_thinking_option_id: Some("low".into()),
            ..Agent::default()
        };
        self.world.lock().agents.push((agent, Vec::new()));
        id
    }

    /// Changes an agent, as a person or a restart might. Panics if there is none.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Agent)) {
        change(&mut self.world.lock().find(id).expect("a known agent").0);
    }

    /// Makes an agent act on its current prompt. Panics if there is none.
    pub fn reply(&self, id: &str, reply: Reply) {
        act(self.world.lock().find(id).expect("a known agent"), reply);
    }

    /// Every agent, oldest first.
    pub fn agents(&self) -> Vec<Agent> {
        self.world.lock().agents.iter().map(|(agent, _)| agent.clone()).collect()
    }

    /// The arguments of every call of `tool`.
    pub fn calls(&self, tool: &str) -> Vec<Value> {
        self.world.lock().calls.iter().filter(|call| call.0 == tool).map(|call| call.1.clone()).collect()
    }
}

impl Drop for FakeDaemon {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let mut world = world.lock();
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if world.offline {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if world.password.is_some() && world.password.as_deref() != bearer {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let (tool, arguments) = (text(&request["params"]["name"]), &request["params"]["arguments"]);
    world.calls.push((tool.clone(), arguments.clone()));
    let result = match world.call(&tool, arguments, query.get("callerAgentId")) {
        Ok(content) => json!({ "structuredContent": content }),
        Err(message) => json!({ "isError": true, "content": [{ "type": "text", "text": message }] }),
    };
    if world.lose_answer_to.take_if(|lost| *lost == tool).is_some() {
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let answer = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
    ([(header::CONTENT_TYPE, "text/event-stream")], format!("event: message\ndata: {answer}\n\n")).into_response()
}

impl World {
    fn find(&mut self, id: &str) -> Result<&mut (Agent, Vec<String>), String> {
        self.agents.iter_mut().find(|(agent, _)| agent.id == id).ok_or_else(|| format!("Agent {id} not found"))
    }

    fn call(&mut self, tool: &str, arguments: &Value, caller: Option<&String>) -> Result<Value, String> {
        let caller = match caller {
            Some(id) => Some(self.find(id).map_err(|_| format!("Parent agent {id} not found"))?.0.clone()),
            None => None,
        };
        if arguments.as_object().is_some_and(|fields| fields.values().any(Value::is_null)) {
            return Err("Input validation error: received null".into());
        }
        let id = text(&arguments["agentId"]);
        let modes = |ids: &[&str]| ids.iter().map(|id| json!({ "id": id })).collect::<Value>();
        Ok(match tool {
            "create_agent" => json!({ "agentId": self.create(arguments, caller)? }),
            "send_agent_prompt" => {
                self.prompt(&id, &text(&arguments["prompt"]))?;
                json!({ "success": true })
            }
            "get_agent_status" => json!({ "snapshot": self.find(&id)?.0 }),
            "get_agent_activity" => {
                let (agent, entries) = self.find(&id)?;
                if agent.archived_at.take().is_some() {
                    agent.status = Status::Idle;
                }
                let from = arguments["limit"].as_u64().map_or(0, |limit| entries.len().saturating_sub(limit as usize));
                json!({ "content": format!("Showing activities\n\n{}", entries[from..].join("\n")) })
            }
            "list_agents" => {
                let statuses = arguments["statuses"].as_array();
                let rows = self.agents.iter().map(|(agent, _)| Agent { pending_permissions: vec![], ..agent.clone() });
                let rows = rows
                    .filter(|agent| arguments["includeArchived"] == true || !agent.is_archived())
                    .filter(|agent| statuses.is_none_or(|statuses| statuses.contains(&json!(agent.status))));
                json!({ "agents": rows.take(200).collect::<Vec<_>>() })
            }
            "cancel_agent" => {
                let (agent, _) = self.find(&id)?;
                if agent.status == Status::Closed {
                    return Err(format!("Agent {id} not found"));
                }
                agent.pending_permissions.clear();
                json!({ "success": std::mem::replace(&mut agent.status, Status::Idle).is_active() })
            }
            "archive_agent" => {
                let (agent, _) = self.find(&id)?;
                agent.pending_permissions.clear();
                (agent.status, agent.archived_at) = (Status::Closed, Some("2027-01-01T00:00:00Z".into()));
                json!({ "success": true })
            }
            "create_workspace" => {
                let (path, number) = (text(&arguments["path"]), self.workspaces.len());
                let cwd = if arguments["isolation"] == "local" { path } else { format!("/worktrees/{number}") };
                self.workspaces.push(cwd.clone());
                json!({ "workspaceId": number.to_string(), "cwd": cwd })
            }
            "list_models" => json!({ "models": [{ "id": "small" }, { "id": "large", "isDefault": true }] }),
            "list_providers" => json!({ "providers": [
                { "id": "claude", "modes": modes(&["plan", "default", "auto", "bypassPermissions"]) },
                { "id": "codex", "modes": modes(&["full-access", "auto"]) },
                { "id": "pi", "modes": [] },
                { "id": "odd", "modes": modes(&["yolo"]) },
            ] }),
            "list_profiles" => json!({ "profiles": [
                { "id": "p1", "name": "Reviewer", "provider": "codex", "model": "vendor/m2", "modeId": "full-access",
                  "thinkingOptionId": "high", "featureValues": { "fast": true }, "notes": "Use for reviews." },
                { "id": "p2", "name": "Bare", "provider": "pi" },
            ] }),
            _ => return Err(format!("MCP error -32602: Tool {tool} not found")),
        })
    }

    fn create(&mut self, arguments: &Value, caller: Option<Agent>) -> Result<String, String> {
        let (target, title) = (text(&arguments["provider"]), text(&arguments["title"]));
        let (provider, model) = target.split_once('/').ok_or("provider must be provider/model")?;
        if !["claude", "codex", "pi", "odd"].contains(&provider) {
            return Err(format!("Provider {provider} is not configured"));
        }
        if !(1..=60).contains(&title.encode_utf16().count()) {
            return Err("Title must be 60 characters or fewer".into());
        }
        if caller.is_some() && arguments.get("background").is_some() {
            return Err("Unrecognized key: \"background\"".into());
        }
        let mut labels: BTreeMap<String, String> =
            serde_json::from_value(arguments["labels"].clone()).unwrap_or_default();
        labels.extend(caller.as_ref().map(|caller| (PARENT_LABEL.into(), caller.id.clone())));
        let workspace_id = arguments["workspaceId"].as_str().map(String::from);
        let cwd = workspace_id.as_ref().and_then(|id| self.workspaces.get(id.parse::<usize>().ok()?).cloned());
        let id = uuid::Uuid::new_v4().to_string();
        let agent = Agent {
            id: id.clone(),
            title: Some(title),
            provider: provider.into(),
            model: Some(model.into()),
            cwd: cwd.or(caller.map(|caller| caller.cwd)).unwrap_or_else(|| "/".into()),
            workspace_id,
            current_mode_id: arguments["settings"]["modeId"].as_str().map(Into::into),
            labels,
            ..Agent::default()
        };
        self.agents.push((agent, Vec::new()));
        self.prompt(&id, &text(&arguments["initialPrompt"]))?;
        Ok(id)
    }

    fn prompt(&mut self, id: &str, prompt: &str) -> Result<(), String> {
        let (agent, entries) = self.find(id)?;
        entries.push(format!("[User] {prompt}"));
        (agent.archived_at, agent.last_error) = (None, None);
        agent.last_user_message_at = Some(entries.len().to_string());
        let agent = agent.clone();
        let reply = (self.script)(Turn { agent: &agent, prompt });
        act(self.find(id)?, reply);
        Ok(())
    }
}

fn act(entry: &mut (Agent, Vec<String>), reply: Reply) {
    let (agent, entries) = entry;
    agent.pending_permissions.clear();
    (agent.status, agent.attention_reason) = (Status::Running, None);
    match reply {
        Reply::Say(message) => {
            entries.extend(Some(message).filter(|message| !message.is_empty()));
            (agent.status, agent.attention_reason) = (Status::Idle, Some("finished".into()));
        }
        Reply::Spend(dollars, message) => {
            let before = agent.last_usage.and_then(|usage| usage.total_cost_usd).unwrap_or_default();
            agent.last_usage = Some(Usage { total_cost_usd: Some(before + dollars) });
            act(entry, Reply::Say(message));
        }
        Reply::Fail(error) => {
            entries.push(format!("[System Error] {error}"));
            (agent.status, agent.attention_reason, agent.last_error) =
                (Status::Error, Some("error".into()), Some(error));
        }
        Reply::Ask => {
            let title = Some("Run tests".into());
            agent.pending_permissions.push(Permission { id: "r1".into(), name: "execute".into(), title });
        }
        Reply::Hang => {}
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
