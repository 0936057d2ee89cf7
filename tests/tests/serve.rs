//! `serve` and `token`, as an operator meets them.

use std::io::Write;
use std::net::TcpStream;

use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{PROGRAM, Process, Sandbox, eventually};

const HUB: &str = "\
environments: {here: {kind: local}}
agents: {script: {provider: command, options: {run: [agent]}}}
";

const WORKFLOW: &str = "\
name: work
on: manual.run
max_runtime: 1h
filters: {from_users: [caller]}
steps:
  - {id: ask, kind: decision, title: Go?, if: paseo.prompt == 'ask first'}
  - {id: do, environment: here, agent: script, prompt: 'First version: ${{ paseo.prompt }}'}
";
const FILE: &str = ".paseo/workflows/work.yml";

/// A running `serve`, and a token for the person `caller`.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) url: String,
    pub(crate) token: String,
    client: Client,
}

impl Server {
    pub(crate) fn start(sandbox: &Sandbox) -> Self {
        Self::with(sandbox, |_, _| {})
    }

    /// `adjust` gets the command and the token.
    pub(crate) fn with(sandbox: &Sandbox, adjust: impl FnOnce(&mut std::process::Command, &str)) -> Self {
        let token = sandbox.run(&["token", "create", "caller"]).exits(0).stdout.trim().to_owned();
        let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0", "--json"]);
        adjust(&mut command, &token);
        let mut process = Process::spawn(&mut command);
        let url = process.listening();
        let client = Client::builder().no_proxy().timeout(None).build().unwrap();
        Self { process, url, token, client }
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).bearer_auth(&self.token).json(&body)
    }

    fn begin(&self, message: &str) -> String {
        let run = answer(self.post("/api/v1/runs", json!({ "workflow": "work", "message": message })));
        run["id"].as_str().unwrap().to_owned()
    }

    /// A run, once it has ended or needs a person.
    pub(crate) fn settled(&self, run: &str) -> Value {
        answer(self.get(&format!("/api/v1/runs/{run}?wait=90")))
    }
}

#[track_caller]
pub(crate) fn answer(request: RequestBuilder) -> Value {
    let response = request.send().unwrap();
    assert!(response.status().is_success(), "{}", response.text().unwrap());
    response.json().unwrap()
}

fn status(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

fn project(agent: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(".paseo/hub.yml", HUB).write(FILE, WORKFLOW).program("agent", agent);
    sandbox
}

#[test]
fn a_manual_run_reaches_an_agent_and_no_secret_or_prompt_reaches_a_log() {
    let sandbox = project(
        r#"env > ../env; echo "$PASEO_HUB_MCP_TOKEN" > ../token; "$SANDBOX/flow" token create me --admin 2> ../refusal || true
        hub finish"#,
    );
    std::os::unix::fs::symlink(PROGRAM, sandbox.path("../flow")).unwrap();
    let server = Server::with(&sandbox, |command, token| _ = command.env("FLOW", token).env("PASEO_FLOW_LOG", "trace"));
    let request = json!({ "projectSlug": "p", "trigger": "work", "actor": "caller", "deliveryKey": "1", "input": "a private wish" });
    let dispatched = answer(server.post("/api/v1/manual-runs", request));
    let run = dispatched["triggerRunId"].as_str().unwrap();
    assert_eq!(server.settled(run)["status"], "succeeded");

    // An agent inherits no token, cannot make one, and its own is not one.
    assert!(!sandbox.read("../env").contains(&server.token));
    assert!(sandbox.read("../refusal").contains("only a person may manage tokens"));
    let agents = sandbox.read("../token");
    assert_eq!(status(server.client.get(format!("{}/api/v1/runs", server.url)).bearer_auth(agents.trim())), 401);

    let is_the_end = |line: &str| line.parse::<Value>().is_ok_and(|it| it["run"] == run && it["status"] == "succeeded");
    eventually("the run's end to be logged", || server.process.stderr().lines().any(is_the_end).then_some(()));
    server.process.signal(Signal::TERM);
    let log = server.process.wait().exits(0).stderr;
    assert!(log.lines().all(|line| line.parse::<Value>().is_ok()), "{log}");
    assert!(!log.contains("private wish") && !log.contains("pflow_") && !log.contains(agents.trim()), "{log}");
}

#[test]
fn tokens_are_listed_and_revoked_while_the_server_runs() {
    let sandbox = project("hub finish");
    let server = Server::start(&sandbox);
    assert_eq!(status(server.get("/metrics")), 200);
    let listed = sandbox.run(&["token", "list", "--json"]).exits(0);
    assert!(!listed.stdout.contains("pflow_"));
    assert_eq!([&listed.json()[0]["person"], &listed.json()[1]["kind"]], ["caller", "link"]);

    sandbox.run(&["token", "revoke", "nothing"]).exits(1).says("no such token");
    sandbox.run(&["token", "revoke", listed.json()[0]["id"].as_str().unwrap()]).exits(0).prints("caller");
    assert_eq!(status(server.get("/metrics")), 401);
    assert_eq!(status(server.get("/healthz")), 200);

    sandbox.host_file("public_url: https://flow.example.com\npeople: {member: ['slack:U1']}\n");
    sandbox
        .run(&["token", "create", "slack:U1", "--link"])
        .exits(0)
        .prints("https://flow.example.com/#/sign-in/pflow_");
    sandbox.run(&["token", "revoke", "--person", "member"]).exits(0).prints("slack:U1");

    // The link that was printed goes with the server.
    server.process.signal(Signal::INT);
    server.process.wait().exits(0);
    assert_eq!(sandbox.run(&["token", "list", "--json"]).json(), json!([]));
}

#[test]
fn a_good_edit_is_reloaded_a_bad_one_is_not_and_runs_keep_their_plan() {
    let sandbox = project("hub finish");
    let server = Server::start(&sandbox);
    let prompt_now = || server.settled(&server.begin("now"))["steps"][1]["prompt"].clone();
    let waiting = server.begin("ask first");

    sandbox.write(FILE, WORKFLOW.replace("First", "Second"));
    eventually("the edit", || (prompt_now() == "Second version: now").then_some(()));

    let third = WORKFLOW.replace("First", "Third");
    let unconnected =
        third.replace("agent: script", "agent: script, github: {connection: absent, repositories: [a/b]}");
    for (text, complaint) in [(third.replace("script", "scirpt"), "scirpt"), (unconnected, "no connection `absent`")] {
        sandbox.write(FILE, text);
        eventually("the complaint", || server.process.stderr().contains(complaint).then_some(()));
        assert_eq!(prompt_now(), "Second version: now");
    }
    sandbox.run(&["serve", "--listen", "127.0.0.1:0"]).exits(1).says("no connection `absent`");

    // As `git switch` can: the whole folder goes, and another comes. Without `hub.yml`, no state in between can load.
    std::fs::remove_file(sandbox.path(".paseo/hub.yml")).unwrap();
    std::fs::remove_dir_all(sandbox.path(".paseo")).unwrap();
    sandbox.write(FILE, &third).write(".paseo/hub.yml", HUB);
    eventually("the repair", || (prompt_now() == "Third version: now").then_some(()));
    sandbox.write(FILE, WORKFLOW.replace("First", "Fourth"));
    eventually("an edit in the new folder", || (prompt_now() == "Fourth version: now").then_some(()));

    sandbox.run(&["decide", &waiting, "ask", "approve", "--as", "caller"]).exits(0);
    assert_eq!(server.settled(&waiting)["steps"][1]["prompt"], "First version: ask first");
}

#[test]
fn sigterm_waits_for_no_agent_or_client_and_the_next_server_carries_on() {
    let sandbox = project("if test -e ../began; then hub finish; else trap '' TERM; touch ../began; sleep 600; fi");
    let server = Server::start(&sandbox);
    let run = server.begin("");
    let _stream = server.get("/api/v1/stream").send().unwrap();
    let mut stalled = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stalled.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
    eventually("the agent", || sandbox.path("../began").exists().then_some(()));

    server.process.signal(Signal::TERM);
    server.process.wait().exits(0);
    assert_eq!(Server::start(&sandbox).settled(&run)["status"], "succeeded");
}

#[test]
fn the_console_has_a_policy_and_answers_to_its_own_names() {
    let sandbox = project("hub finish");
    let server = Server::start(&sandbox);
    let page = server.get("/").send().unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    assert_eq!(status(server.get("/").header("host", "other.example.com")), 403);
    assert_eq!(status(server.get("/api/v1/runs").header("host", "other.example.com")), 403);
    assert_eq!(status(server.get("/healthz").header("host", "other.example.com")), 200);
    sandbox.run(&["serve", "--listen", server.url.trim_start_matches("http://")]).exits(1).says("choose another");
}

#[test]
fn webhooks_and_agents_tools_have_guards_of_their_own() {
    let sandbox = project("hub finish");
    sandbox.host_file("connections: {ci: {kind: webhook, secret: {env: CI_SECRET}}}");
    sandbox.run(&["serve", "--listen", "127.0.0.1:0"]).exits(1).says("CI_SECRET");
    let server = Server::with(&sandbox, |command, _| _ = command.env("CI_SECRET", format!("whsec_{}", "A".repeat(32))));
    // A person's token opens neither, and a webhook may come by any name.
    assert_eq!(status(server.post("/webhooks/ci", json!({})).header("host", "tunnel.example.com")), 401);
    assert_eq!(status(server.post("/agent-executions/00000000-0000-4000-8000-000000000000/mcp", json!({}))), 401);
}

#[test]
fn an_agent_that_starts_a_server_gets_no_link() {
    let sandbox = project("hub finish");
    let server = Server::with(&sandbox, |command, _| _ = command.env("PASEO_EXECUTION_ID", "1"));
    assert!(!server.process.stdout().contains("pflow_"));
}
