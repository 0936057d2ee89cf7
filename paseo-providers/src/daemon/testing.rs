//! A stand-in for a daemon that dials a hub, for tests and benchmarks. It speaks over real sockets, and its agents
//! finish through the hub's tools.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine as _;
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::task::AbortOnDropHandle;

/// Which daemon to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Generation {
    /// Version 0.5: it enrols with `scopes`, and hangs up on a `hello`.
    Scopes,
    /// Version 0.7 and later: it enrols with `permissions`, offers a handshake, and after one sends only the events
    /// that were subscribed to.
    Permissions {
        /// Whether it enrols with `hub.execute`.
        granted: bool,
    },
}

/// What an agent does.
#[derive(Debug, Clone)]
pub enum Act {
    /// Calls `finish_execution` with these arguments, says `done` and ends its turn.
    Finish(Value),
    /// Works until it is [told otherwise](FakeDaemon::act).
    Hang,
    /// Ends its turn without finishing.
    Idle,
    /// Waits for a permission.
    Ask,
    /// Reports that its session has cost so many dollars, and works on.
    Spend(f64),
    /// Fails with this error.
    Fail(String),
    /// Is never created: the request is answered with this `error`.
    Refuse(Value),
    /// The request gets no answer but what the test [sends](FakeDaemon::send).
    Ignore,
}

/// A daemon. Its methods panic when the hub does something that a real one would not survive.
#[derive(Clone)]
pub struct FakeDaemon(Arc<Inner>);

struct Inner {
    id: String,
    hostname: String,
    generation: Generation,
    script: Box<dyn Fn(&Value) -> Act + Send + Sync>,
    http: reqwest::Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    forgetful: bool,
    permitted: bool,
    subscribed: bool,
    frozen: bool,
    close_code: Option<u16>,
    socket: Option<(mpsc::UnboundedSender<Message>, AbortOnDropHandle<()>)>,
    requests: Vec<Value>,
    /// Each agent's snapshot and its `hub` server, by execution.
    agents: HashMap<String, (Value, Value)>,
    started: usize,
    pings: usize,
}

impl FakeDaemon {
    /// A daemon whose agents do what `script` makes of their create requests.
    pub fn new(hostname: &str, generation: Generation, script: impl Fn(&Value) -> Act + Send + Sync + 'static) -> Self {
        let permitted = generation != Generation::Permissions { granted: false };
        Self(Arc::new(Inner {
            id: uuid::Uuid::new_v4().to_string(),
            hostname: hostname.into(),
            generation,
            script: Box::new(script),
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("a client without TLS"),
            state: Mutex::new(State { permitted, ..State::default() }),
        }))
    }

    /// Keeps no requests and no finished agents, so that a benchmark's memory stays flat.
    #[must_use]
    pub fn forgetful(self) -> Self {
        self.0.state.lock().forgetful = true;
        self
    }

    fn secret(&self) -> String {
        format!("secret-of-{}", self.0.id)
    }

    /// Enrols with the hub at `origin`, such as `http://127.0.0.1:8080`, and gives the status if that is refused.
    pub async fn enrol(&self, origin: &str, token: &str) -> Result<(), u16> {
        let (field, list) = match self.0.generation {
            Generation::Scopes => ("scopes", json!(["hub.execution.*"])),
            Generation::Permissions { granted } => {
                ("permissions", json!(Vec::from_iter(granted.then_some("hub.execute"))))
            }
        };
        let verifier = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(Sha256::digest(self.secret()));
        let body = json!({
            "daemonId": self.0.id, "idempotencyKey": self.0.id, "hostname": self.0.hostname, "serverId": self.0.id,
            "daemonPublicKey": "AAAA", "credentialVerifier": verifier, field: list,
        });
        let answer =
            status(self.0.http.post(format!("{origin}/api/daemons/enroll")).bearer_auth(token).json(&body)).await?;
        let answer: Value = answer.json().await.expect("a JSON answer");
        assert_eq!((&answer["daemonId"], &answer[field]), (&body["daemonId"], &list));
        assert_eq!(answer["webSocketUrl"], socket_url(origin));
        Ok(())
    }

    /// Opens a socket in place of any that it has, and gives the status if that is refused.
    pub async fn connect(&self, origin: &str) -> Result<(), u16> {
        let mut request = socket_url(origin).into_client_request().expect("a URL");
        let mut header = |name, value: &str| request.headers_mut().insert(name, value.parse().expect("a header"));
        header("authorization", &format!("Bearer {}", self.secret()));
        header("x-paseo-daemon-id", &self.0.id);
        if self.0.generation != Generation::Scopes {
            header("x-paseo-session-protocol", "1");
        }
        let config = WebSocketConfig::default().read_buffer_size(16 << 10);
        let (mut stream, answer) = match tokio_tungstenite::connect_async_with_config(request, Some(config), true).await
        {
            Err(Error::Http(answer)) => return Err(answer.status().as_u16()),
            connected => connected.expect("a hub that listens"),
        };
        let negotiated = answer.headers().contains_key("x-paseo-session-protocol");
        let (outgoing, mut queue) = mpsc::unbounded_channel();
        let daemon = self.clone();
        let mut state = self.0.state.lock();
        let task = tokio::spawn(async move {
            let (mut batch, mut greeted) = (Vec::new(), !negotiated);
            loop {
                tokio::select! {
                    _ = queue.recv_many(&mut batch, 256) => {
                        let mut frames = futures::stream::iter(batch.drain(..).map(Ok));
                        if stream.send_all(&mut frames).await.is_err() {
                            return;
                        }
                    }
                    frame = stream.next() => match frame {
                        Some(Ok(Message::Text(text))) => daemon.receive(text.parse().expect("JSON"), &mut greeted),
                        Some(Ok(Message::Close(frame))) => daemon.0.state.lock().close_code = frame.map(|frame| frame.code.into()),
                        Some(Ok(Message::Ping(_))) => daemon.0.state.lock().pings += 1,
                        Some(Ok(_)) => {}
                        Some(Err(_)) | None => return,
                    },
                }
                if daemon.0.state.lock().frozen {
                    std::future::pending::<()>().await;
                }
            }
        });
        (state.subscribed, state.frozen, state.close_code) = (!negotiated, false, None);
        state.socket = Some((outgoing, AbortOnDropHandle::new(task)));
        Ok(())
    }

    /// Drops the socket without a word. Agents work on.
    pub fn disconnect(&self) {
        self.0.state.lock().socket = None;
    }

    /// Keeps the socket open and stops reading it, as a machine that has gone to sleep.
    pub fn freeze(&self) {
        self.0.state.lock().frozen = true;
    }

    /// Drops the socket and closes every agent, as a restart does.
    pub fn restart(&self) {
        self.disconnect();
        self.0.state.lock().agents.values_mut().for_each(|(agent, _)| agent["status"] = "closed".into());
    }

    /// Asks the hub for `hub.execute`, and applies it once that is confirmed.
    pub async fn grant(&self, origin: &str) -> Result<(), u16> {
        let request = self.0.http.patch(format!("{origin}/api/daemons/{}", self.0.id)).bearer_auth(self.secret());
        status(request.json(&json!({ "permissions": ["hub.execute"] }))).await?;
        self.0.state.lock().permitted = true;
        Ok(())
    }

    /// Ends its enrolment, as `paseo hub disconnect` does.
    pub async fn leave(&self, origin: &str) -> Result<(), u16> {
        status(self.0.http.delete(format!("{origin}/api/daemons/{}", self.0.id)).bearer_auth(self.secret()))
            .await
            .map(drop)
    }

    /// The code with which the hub closed the latest socket.
    pub fn close_code(&self) -> Option<u16> {
        self.0.state.lock().close_code
    }

    /// The requests so far whose type contains `kind`, such as `create` or `control`.
    pub fn requests(&self, kind: &str) -> Vec<Value> {
        self.0.state.lock().requests.iter().filter(|request| text(&request["type"]).contains(kind)).cloned().collect()
    }

    /// How many agents it has started. A repeated request starts none.
    pub fn agents_started(&self) -> usize {
        self.0.state.lock().started
    }

    /// How many pings it has read.
    pub fn pings(&self) -> usize {
        self.0.state.lock().pings
    }

    /// Sends any frame, if it has a socket.
    pub fn send(&self, frame: &Value) {
        if let Some((outgoing, _)) = &self.0.state.lock().socket {
            let _ = outgoing.send(frame.to_string().into());
        }
    }

    /// Makes the agent of an execution do something.
    pub async fn act(&self, execution: &str, act: Act) {
        let mut change = json!({ "status": "running", "pendingPermissions": [] });
        match act {
            Act::Finish(arguments) => {
                let server = self.0.state.lock().agents[execution].1.clone();
                self.call(&server, "finish_execution", arguments).await.expect("the hub takes the result");
                let item = json!({ "type": "assistant_message", "text": "done" });
                self.event(
                    "stream",
                    json!({ "executionId": execution, "event": { "type": "timeline", "item": item } }),
                );
                change["status"] = "idle".into();
            }
            Act::Idle => change["status"] = "idle".into(),
            Act::Ask => change["pendingPermissions"] = json!([{ "id": "r1", "name": "execute", "title": "Run tests" }]),
            Act::Spend(dollars) => change["lastUsage"] = json!({ "totalCostUsd": dollars }),
            Act::Fail(error) => (change["status"], change["lastError"]) = ("error".into(), error.into()),
            Act::Hang | Act::Refuse(_) | Act::Ignore => return,
        }
        self.update(execution, change);
        let mut state = self.0.state.lock();
        if state.forgetful {
            state.agents.remove(execution);
        }
    }

    /// Calls a tool of the `hub` entry of a request's `mcpServers`, as an agent would.
    pub async fn call(&self, server: &Value, tool: &str, arguments: Value) -> Result<(), String> {
        let params = json!({ "name": tool, "arguments": arguments });
        let request = (self.0.http.post(text(&server["url"])))
            .header("authorization", text(&server["headers"]["Authorization"]))
            .header("accept", "application/json, text/event-stream")
            .json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }));
        let answer = status(request).await.map_err(|status| format!("HTTP {status}"))?;
        let answer: Value = answer.json().await.map_err(|error| error.to_string())?;
        if answer["result"].is_object() && answer["result"]["isError"] != true {
            Ok(())
        } else {
            Err(answer.to_string())
        }
    }

    fn receive(&self, mut frame: Value, greeted: &mut bool) {
        if frame["type"] == "hello" {
            assert!(!std::mem::replace(greeted, true), "a hello that was not negotiated");
            let info =
                json!({ "status": "server_info", "version": "0.17.0", "features": { "ownedSubscriptions": true } });
            return self.message("status", info);
        }
        assert!(*greeted, "a request before the hello");
        let request = frame["message"].take();
        let (kind, execution) = (text(&request["type"]), text(&request["executionId"]));
        let mut answer =
            json!({ "requestId": request["requestId"], "executionId": execution, "success": true, "error": null });
        let mut state = self.0.state.lock();
        if !state.forgetful {
            state.requests.push(request.clone());
        }
        let permitted = state.permitted;
        state.subscribed |= permitted && kind == "session.events.set_subscription.request";
        let known = state.agents.get(execution).map(|(agent, _)| agent.clone());
        drop(state);
        if !permitted {
            return self.message(
                "rpc_error",
                json!({ "requestId": request["requestId"], "error": "no", "code": "access_denied" }),
            );
        }
        let mut act = None;
        if kind == "hub.execution.agent.create.request" {
            answer["toolPolicyApplied"] = true.into();
            answer["agent"] = match known.ok_or_else(|| (self.0.script)(&request)) {
                Ok(agent) => agent,
                Err(Act::Ignore) => return,
                Err(Act::Refuse(error)) => {
                    (answer["success"], answer["error"]) = (false.into(), error);
                    Value::Null
                }
                Err(first) => {
                    act = Some(first);
                    self.create(execution, &request)
                }
            };
        } else if kind == "hub.execution.control.request" && known.is_some_and(|agent| agent["status"] != "closed") {
            let archived = json!({ "status": "closed", "archivedAt": "2027-01-01T00:00:00Z" });
            self.update(execution, if request["action"] == "archive" { archived } else { json!({ "status": "idle" }) });
        }
        self.message(&kind.replace(".request", ".response"), answer);
        if let Some(act) = act {
            let (daemon, execution) = (self.clone(), execution.to_owned());
            tokio::spawn(async move { daemon.act(&execution, act).await });
        }
    }

    fn create(&self, execution: &str, request: &Value) -> Value {
        let cwd = if request["worktree"].is_null() {
            request["cwd"].clone()
        } else {
            format!("/worktrees/{execution}").into()
        };
        let agent = json!({ "id": format!("agent-{execution}"), "cwd": cwd, "status": "running" });
        let mut state = self.0.state.lock();
        state.started += 1;
        state.agents.insert(execution.into(), (agent.clone(), request["mcpServers"]["hub"].clone()));
        drop(state);
        for status in ["initializing", "idle", "running"] {
            self.update(execution, json!({ "status": status }));
        }
        agent
    }

    fn update(&self, execution: &str, change: Value) {
        let mut state = self.0.state.lock();
        let (Some((agent, _)), Value::Object(change)) = (state.agents.get_mut(execution), change) else { return };
        change.into_iter().for_each(|(field, value)| agent[field] = value);
        let update = json!({ "executionId": execution, "agent": agent });
        drop(state);
        self.event("update", update);
    }

    fn event(&self, kind: &str, payload: Value) {
        if self.0.state.lock().subscribed {
            self.message(&format!("hub.execution.agent.{kind}"), payload);
        }
    }

    fn message(&self, kind: &str, payload: Value) {
        self.send(&json!({ "type": "session", "message": { "type": kind, "payload": payload } }));
    }
}

async fn status(request: reqwest::RequestBuilder) -> Result<reqwest::Response, u16> {
    let answer = request.send().await.expect("a hub that listens");
    if answer.status().is_success() { Ok(answer) } else { Err(answer.status().as_u16()) }
}

fn socket_url(origin: &str) -> String {
    format!("{}/api/daemons/socket", origin.replacen("http", "ws", 1))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
