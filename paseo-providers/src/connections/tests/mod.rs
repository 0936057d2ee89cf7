//! From a service's delivery, through an engine and a real agent process, to the calls that a mock of it receives.

mod discord;
mod emulate;
mod fake_github;
mod fixtures;
mod github;
mod http;
mod intake;
mod mock;
mod openapi;
mod routing;
mod schedule;
mod settings;
mod slack;
mod store;
mod trackers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use paseo_config::Plan;
use paseo_engine::store::{DroppedEvent, RunQuery, Store};
use paseo_engine::{Builder, Engine, RunId, RunView};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::store::Fallible;
use super::{Connection, Connections, signature};
use crate::local::Local;

/// The content of the secret file `secret`.
const SECRET: &str = "a signing secret";

/// Saves its prompt, then makes the calls that [`Site::script`] left for it.
const AGENT: &str = r#"cat > "$SITE/prompt"
for call in "$SITE"/call-*; do
    curl -sS --noproxy '*' -H "Authorization: Bearer $PASEO_HUB_MCP_TOKEN" -H 'Content-Type: application/json' \
        -H 'Accept: application/json, text/event-stream' --data-binary "@$call" "$PASEO_HUB_MCP_URL"
done"#;

/// A project, secrets and a store, which outlast the hosts that are started on them.
#[derive(Clone)]
struct Site {
    root: PathBuf,
    store: Arc<Fallible>,
    _dir: Arc<TempDir>,
}

impl Site {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let site = Self { root: dir.path().canonicalize().unwrap(), store: Arc::default(), _dir: dir.into() };
        std::fs::create_dir(site.root.join("project")).unwrap();
        site.write("secret", SECRET).write("token", "the-token").script(&[]);
        site
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        std::fs::write(self.root.join(name), text).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    /// Has the agent send these replies and finish.
    fn script(&self, replies: &[&str]) {
        let call = |name, arguments| json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
        for (index, content) in replies.iter().enumerate() {
            self.write(&format!("call-{index}"), &call("reply", json!({"content": content})).to_string());
        }
        self.write("call-last", &call("finish_execution", json!({})).to_string());
    }

    /// The `paseo.context` that the agent of [`answering`] was last given.
    fn context(&self) -> Value {
        serde_json::from_str(self.read("prompt").rsplit_once("\ncontext: ").unwrap().1).unwrap()
    }

    fn environment(&self) -> [(&str, std::ffi::OsString); 4] {
        let root = || self.root.clone().into();
        [("PATH", "/usr/bin:/bin".into()), ("HOME", root()), ("SITE", root()), ("GIT_CONFIG_NOSYSTEM", "1".into())]
    }

    /// Runs a script in the project.
    fn sh(&self, script: &str) -> String {
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-ec", script]).current_dir(self.root.join("project")).env_clear().envs(self.environment());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Waits until a space of the store has no record left.
    async fn emptied(&self, space: &str) {
        until(space, async || self.store.records(space).await.unwrap().is_empty().then_some(())).await;
    }

    fn connections(&self, settings: Value) -> Connections {
        Connections::new(serde_json::from_value::<BTreeMap<String, Connection>>(settings).unwrap(), &self.root)
    }

    /// A host with one connection, `main`.
    async fn host(&self, connection: Value, workflows: &[Value]) -> Host {
        self.host_with(json!({"main": connection}), workflows, |builder| builder).await
    }

    async fn host_with(&self, settings: Value, workflows: &[Value], adjust: impl FnOnce(Builder) -> Builder) -> Host {
        let (connections, store) = (self.connections(settings), self.store.clone() as Arc<dyn Store>);
        connections.verify().unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        connections.set_public_url(url.parse().unwrap());
        let local = Local::new(self.root.join("project"), self.root.join("state")).environment(self.environment());
        let builder = Builder::new(plan(workflows), store.clone()).runner(local.clone()).machine(local);
        let engine = adjust(connections.listen(connections.install(builder, &store))).start().await.unwrap();
        tokio::spawn(axum::serve(listener, connections.router(&engine)).into_future());
        Host { engine, url }
    }
}

fn plan(workflows: &[Value]) -> Plan {
    let hub = (".paseo/hub.yml".to_owned(), "environments: {here: {kind: local}}".to_owned());
    let files = workflows.iter().enumerate().map(|(index, workflow)| {
        let defaults = json!({"name": format!("w{index}"), "max_runtime": "10m", "defaults": {"environment": "here"}});
        (format!(".paseo/workflows/w{index}.yml"), with(defaults, workflow.clone()).to_string())
    });
    Plan::from_files(files.chain([hub])).unwrap_or_else(|problems| panic!("{problems}"))
}

/// `base` with the keys of `more`.
fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn agent_step() -> Value {
    let agent = json!({"provider": "command", "options": {"run": ["sh", "-ec", AGENT]}});
    json!({"id": "answer", "agent": agent, "prompt": "${{ paseo.prompt }}\ncontext: ${{ paseo.context }}"})
}

/// A workflow whose agent may reply where its event came from.
fn answering(on: &str, filters: Value) -> Value {
    let reply = format!("{}.reply", on.split('.').next().unwrap());
    let step = with(agent_step(), json!({"allow_outputs": [{"type": reply, "max": 5}]}));
    json!({"on": on, "filters": filters, "steps": [step]})
}

/// A workflow that needs no process.
fn trivial(on: &str, filters: Value) -> Value {
    json!({"on": on, "filters": filters, "steps": [{"id": "pass", "kind": "gate", "gate": "true"}]})
}

/// A workflow that asks `voter` to decide.
fn asking(on: &str, sender: &str, voter: &str) -> Value {
    let step =
        json!({"id": "ship", "kind": "decision", "title": "Ship it?", "body": "<!here> @everyone", "role": "leads"});
    json!({"on": on, "filters": {"from_users": [sender]}, "roles": {"leads": [voter]}, "steps": [step]})
}

struct Host {
    engine: Engine,
    url: String,
}

impl Host {
    /// Sends a webhook to the connection `main`, and returns the status.
    async fn deliver(&self, headers: &[(&str, String)], body: impl Into<reqwest::Body>) -> u16 {
        self.request(headers, body).send().await.unwrap().status().as_u16()
    }

    fn request(&self, headers: &[(&str, String)], body: impl Into<reqwest::Body>) -> reqwest::RequestBuilder {
        let request = client().post(format!("{}/webhooks/main", self.url)).body(body);
        headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    /// Oldest first.
    async fn runs(&self) -> Vec<RunId> {
        let runs = self.engine.runs(&RunQuery { limit: 10_000, ..RunQuery::default() }).await.unwrap();
        runs.iter().rev().map(|run| run.id).collect()
    }

    /// The run with this number, from 0, once there is one.
    async fn run(&self, index: usize) -> RunId {
        until("a run", async || self.runs().await.get(index).copied()).await
    }

    async fn finished(&self, index: usize) -> RunView {
        let run = self.run(index).await;
        tokio::time::timeout(PATIENCE, self.engine.wait_for_person(run)).await.unwrap().unwrap()
    }

    async fn succeeded(&self, index: usize) -> RunView {
        let view = self.finished(index).await;
        assert_eq!(view.status.as_str(), "succeeded", "{view:#?}");
        view
    }

    /// The dropped events, newest first, once there are this many.
    async fn dropped(&self, count: usize) -> Vec<DroppedEvent> {
        until("a drop", async || Some(self.engine.dropped(None, 100).await.unwrap()).filter(|it| it.len() >= count))
            .await
    }
}

const PATIENCE: Duration = Duration::from_secs(120);

async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// A client for plain HTTP, which therefore need not read the system's certificates.
fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

fn hex_signature(parts: &[&str]) -> String {
    hex::encode(signature::sign(SECRET.as_bytes(), &[parts.concat().as_bytes()]))
}

fn now() -> jiff::Timestamp {
    jiff::Timestamp::now()
}

fn from_env(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set")).into()
}

fn read_json(path: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
