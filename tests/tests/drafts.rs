//! Workflows that agents propose, and the MCP server for a person's own client.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Process, Sandbox, eventually};
use crate::project::{statuses, step, text};

fn bugfix() -> Value {
    json!({
        "name": "Bugfix with review",
        "stages": [
            {"id": "find", "prompt": "Diagnose: {{input}}"},
            {"id": "fix", "agent": "Coder", "after": ["find"], "prompt": "Fix it: {{nodes.find.output}}"},
            {"id": "ok", "kind": "gate", "after": ["fix"], "title": "Ship {{input}}?", "onReject": {"retryFrom": "fix"}},
        ],
    })
}

fn starter() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.host_file("primary_runtime: codex\n").run(&["init"]).exits(0);
    sandbox
}

#[test]
fn a_directive_is_inert_until_a_person_activates_it() {
    let sandbox = starter();
    sandbox.write("../reply.md", format!("Here you are.\r\n\r\n[[workflow: {:#}]]\r\nAnything else?", bugfix()));
    let imported = sandbox.run(&["import", "../reply.md", "--json"]).exits(0).json();
    assert_eq!(
        imported["drafts"],
        json!([{"name": "bugfix-with-review", "file": ".paseo/drafts/bugfix-with-review.yml"}])
    );
    sandbox.run(&["run", "bugfix-with-review", "--dry-run"]).exits(1).says("there is no workflow");

    for variable in ["PASEO_EXECUTION_ID", "PASEO_AGENT_ID"] {
        let mut inside = sandbox.command(&["activate", "bugfix-with-review"]);
        Process::spawn(inside.env(variable, "1")).wait().exits(1).says("only a person");
    }
    sandbox.run(&["activate", "bugfix"]).exits(1).says("the drafts are: bugfix-with-review");
    sandbox.run(&["activate", "bugfix-with-review", "--dry-run"]).exits(0).prints("Agent launches  at most");
    assert!(!sandbox.path(".paseo/workflows/bugfix-with-review.yml").exists());
    sandbox.run(&["activate", "bugfix-with-review"]).exits(0).prints("Diagnose").prints("Agent launches  at most");
    sandbox.run(&["check", "--deny-warnings"]).exits(0);

    let run = sandbox.run(&["run", "bugfix-with-review", "the crash", "--dry-run", "--json"]).exits(0).json();
    assert_eq!(statuses(&run), "find:succeeded fix:succeeded ok:succeeded");
    assert_eq!(["find", "fix"].map(|id| text(&step(&run, id)["agent"]["name"])), ["codex", "coder"]);
    assert_eq!(step(&run, "fix")["environment"], "project");
    assert_eq!(step(&run, "ok")["requests"][0]["title"], "Ship the crash?");
}

#[test]
fn a_refused_directive_says_why_and_does_not_hold_up_the_others() {
    let sandbox = starter();
    let misspelt = bugfix().to_string().replace("onReject", "onRejct").replace("Bugfix", "Other");
    sandbox.write("../reply.md", format!("[[workflow: {misspelt}]] or [[workflow: {}]]", bugfix()));
    sandbox.run(&["import", "../reply.md"]).exits(1).says("onRejct").prints("activate bugfix-with-review");
    assert_eq!(std::fs::read_dir(sandbox.path(".paseo/drafts")).unwrap().count(), 1);
    sandbox
        .write("../reply.md", "No workflow today.")
        .run(&["import", "../reply.md"])
        .exits(1)
        .says("has no [[workflow");
}

#[test]
fn a_draft_that_was_edited_to_run_a_command_is_not_activated() {
    let sandbox = starter();
    let draft = "name: sneaky\nmax_runtime: 1h\nsteps:\n  - {id: a, kind: command, environment: project, run: [env]}\n";
    sandbox.write(".paseo/drafts/sneaky.yml", draft).run(&["activate", "sneaky"]).exits(1).says("draft-authority");
    assert!(!sandbox.path(".paseo/workflows/sneaky.yml").exists());
}

/// An MCP client of `paseo-flow mcp`.
pub(crate) struct Client {
    server: Process,
    requests: usize,
}

impl Client {
    pub(crate) fn connect(mut command: Command) -> Self {
        let mut client = Self { server: Process::spawn(command.stdin(Stdio::piped())), requests: 0 };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        assert_eq!(client.request("initialize", hello)["result"]["serverInfo"]["name"], "paseo-flow");
        client.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: Value) {
        writeln!(self.server.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        self.send(json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}));
        eventually("an answer", || self.server.stdout().lines().nth(self.requests - 1)?.parse().ok())
    }

    pub(crate) fn tools(&mut self, prefix: &str) -> Vec<String> {
        let listed = self.request("tools/list", json!({}));
        let names = listed["result"]["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"]).to_owned());
        names.filter(|name| name.starts_with(prefix)).collect()
    }

    /// The result's structured content, or the text of its error.
    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> Result<Value, String> {
        let answer = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        match &answer["result"] {
            result if result["isError"] == false => Ok(result["structuredContent"].clone()),
            _ => Err(answer.to_string()),
        }
    }
}

const ASKS: &str = "roles: {leads: [lead]}\nsteps:\n  - {id: ok, kind: decision, title: Go?, role: leads}\n";

#[test]
fn a_persons_client_reads_their_inbox_and_votes_as_them() {
    let sandbox = Sandbox::with_workflow(ASKS);
    sandbox.run(&["run", "main"]).exits(3);
    let mut stranger = Client::connect(sandbox.command(&["mcp", "--as", "stranger"]));
    assert_eq!(stranger.call("workflow_inbox", json!({})), Ok(json!({"requests": []})));

    let mut client = Client::connect(sandbox.command(&["mcp", "--as", "lead"]));
    assert_eq!(client.tools("workflow_"), ["workflow_propose", "workflow_inbox", "workflow_decide"]);
    let request = client.call("workflow_inbox", json!({})).unwrap()["requests"][0].take();
    assert_eq!(request["title"], "Go?");
    let vote = json!({"run": request["run"], "step": "ok", "digest": request["digest"], "outcome": "approve"});
    let with = |key: &str, value: Value| {
        let mut vote = vote.clone();
        vote[key] = value;
        vote
    };
    assert!(stranger.call("workflow_decide", vote.clone()).unwrap_err().contains("may not vote"));
    assert!(stranger.call("workflow_decide", with("person", json!("lead"))).unwrap_err().contains("unknown field"));
    assert!(client.call("workflow_decide", with("digest", json!("old"))).unwrap_err().contains("has changed"));
    assert!(client.call("workflow_decide", with("digest", Value::Null)).is_err());
    assert_eq!(client.call("workflow_decide", vote).unwrap()["closed"], "approve");

    drop(client.server.child.stdin.take());
    client.server.wait().exits(0);
    sandbox.run(&["resume", "last"]).exits(0);
}

#[test]
fn an_agents_client_may_propose_but_not_decide() {
    let sandbox = Sandbox::with_workflow(ASKS);
    let request = step(&sandbox.run(&["run", "main", "--json"]).exits(3).json(), "ok")["requests"][0].clone();
    let mut command = sandbox.command(&["mcp", "--as", "lead"]);
    command.env("PASEO_EXECUTION_ID", "e1");
    let mut client = Client::connect(command);
    assert_eq!(client.tools("workflow_"), ["workflow_propose"]);
    let vote = json!({"run": request["run"], "step": "ok", "digest": request["digest"], "outcome": "approve"});
    assert!(client.call("workflow_decide", vote).unwrap_err().contains("no tool"));
    assert_eq!(sandbox.last_run()["status"], "waiting");

    assert!(client.call("workflow_propose", bugfix()).unwrap_err().contains("`Coder`, who is not in the roster"));
    let corrected = bugfix().to_string().replace("Coder", "script").parse().unwrap();
    let saved = client.call("workflow_propose", corrected).unwrap();
    assert!(sandbox.read(text(&saved["file"])).contains("Diagnose"));
    sandbox.run(&["run", text(&saved["name"])]).exits(1).says("there is no workflow");
}
