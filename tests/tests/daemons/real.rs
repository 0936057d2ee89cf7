//! The same against a real daemon, whose `hub-e2e` provider runs `agent.mjs`. `docs/daemons.md` says how to give one.

use paseo_mcp_client::{Client, Endpoint, Isolation, NewAgent};
use rustix::process::Signal;

use super::*;

fn address() -> String {
    std::env::var("PASEO_TEST_DAEMON").expect("PASEO_TEST_DAEMON is the host:port of a throwaway daemon")
}

/// Runs Paseo's own command line against the daemon.
#[track_caller]
fn paseo(args: &[&str]) -> Value {
    let program = std::env::var("PASEO_TEST_CLI").expect("PASEO_TEST_CLI is the path of `paseo`");
    Process::spawn(Command::new(program).args(args).args(["--host", &address(), "--json"])).wait().exits(0).json()
}

/// An agent of the daemon, in a repository.
struct Inside {
    sandbox: Sandbox,
    runtime: Runtime,
    client: Client,
    agent: String,
}

impl Inside {
    fn new() -> Self {
        let (sandbox, runtime) = (Sandbox::new(), Runtime::new().unwrap());
        repository(&sandbox);
        sandbox.host_file("trusted_projects: [~/../project]");
        let client = Client::new(Endpoint::at(&format!("http://{}/mcp/agents", address())).unwrap()).unwrap();
        let workspace =
            runtime.block_on(client.create_workspace(sandbox.path("").to_str().unwrap(), &Isolation::Local));
        let workspace_id = Some(workspace.unwrap().workspace_id);
        let new = NewAgent { provider: "hub-e2e".into(), prompt: "hello".into(), workspace_id, ..NewAgent::default() };
        let agent = runtime.block_on(client.create_agent(new)).unwrap();
        Self { sandbox, runtime, client, agent }
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> Finished {
        let mut command = self.sandbox.command(args);
        Process::spawn(command.arg("--json").env("PASEO_HOST", address()).env("PASEO_AGENT_ID", &self.agent)).wait()
    }
}

#[test]
#[ignore = "needs a running daemon"]
fn manual_real_daemon_enrols_and_runs_two_steps_over_a_reconnect() {
    let sandbox = Sandbox::new();
    repository(&sandbox);
    sandbox.write(".paseo/hub.yml", "environments: {here: {kind: local}}");
    sandbox.write(".paseo/workflows/none.yml", "{name: none, steps: [{id: a, kind: gate, gate: 'true'}]}");
    let hub = spare_address().to_string();
    let (key, server) = (admin_key(&sandbox), serve(&sandbox, &hub));
    paseo(&["hub", "connect", &format!("http://{hub}"), "--api-key", &key]);
    let listed = || Some(sandbox.run(&["daemon", "list", "--json"]).json()[0].take());
    let name = eventually("the daemon", || listed().filter(|daemon| daemon["state"] == "connected"))["name"].take();

    let worktree = json!({ "mode": "branch-off", "newBranch": "hub/work", "scope": "run" });
    let environment = json!({ "kind": "daemon", "daemon": name, "cwd": sandbox.path(""), "worktree": worktree });
    sandbox.write(".paseo/hub.yml", json!({ "environments": { "box": environment } }).to_string()).write(
        ".paseo/workflows/two.yml",
        "
name: two
defaults: {environment: box, agent: {provider: hub-e2e, model: m1, mode: plan}}
steps:
  - {id: a, prompt: 'await ${{ paseo.prompt }}', env: {STEP_VARIABLE: one}, output: {schema: {type: object}}}
  - {id: b, prompt: 'after ${{ steps.a.outputs.variable }}', output: {schema: {type: object}}}
",
    );
    let restart = |server: Process| {
        server.signal(Signal::KILL);
        server.wait();
        serve(&sandbox, &hub)
    };
    let server = restart(server);
    let start =
        |file: &str| post(&hub, &key, "/api/v1/runs", json!({ "workflow": "two", "message": sandbox.path(file) }));
    let working = || paseo(&["ls", "--global"]).as_array().unwrap().iter().any(|agent| agent["status"] == "running");
    let run = start("../go");
    eventually("the agent", || working().then_some(()));
    let _server = restart(server);
    shown(&sandbox, &run, |view| view["status"] == "waiting" || view["steps"][0]["status"] == "running");
    sandbox.write("../go", "");
    let steps = succeeded(&sandbox, &run)["steps"].take();
    assert_eq!((&steps[0]["attempt"], &steps[1]["text"]), (&json!(1), &json!("done: after one")));
    assert!(steps[0]["outputs"]["cwd"].as_str().unwrap().ends_with("/hub-work"));
    assert_eq!(steps[1]["outputs"], json!({ "cwd": steps[0]["outputs"]["cwd"], "variable": "" }));

    let run = start("../never");
    eventually("the agent", || working().then_some(()));
    sandbox.run(&["daemon", "revoke", name.as_str().unwrap()]).exits(0);
    shown(&sandbox, &run, |view| view["status"] == "failed");
    eventually("the revocation", || (paseo(&["hub", "status"])[0]["state"] == "revoked").then_some(()));
    assert!(!working());
}

#[test]
#[ignore = "needs a running daemon"]
fn manual_real_daemon_does_the_six_subagent_operations() {
    let inside = Inside::new();
    let subagent = |args: &[&str]| inside.run(&[&["subagent"], args].concat()).exits(0).json();
    assert_eq!(subagent(&["presets"])["presets"][0]["name"], "Reviewer");
    let (quick, slow) = (subagent(&["run", "look", "--profile", "reviewer"]), subagent(&["run", "await /never"]));
    let (quick, slow) = (quick["id"].as_str().unwrap(), slow["id"].as_str().unwrap());
    assert_eq!(subagent(&["wait", quick, slow, "--mode", "any"])["subagents"][0]["result"], "done: look");
    assert_eq!(subagent(&["wait", slow, "--timeout", "1s"])["timed_out"], true);
    assert!(subagent(&["read", quick])["activity"].as_str().unwrap().contains("[User] look"));
    assert_eq!(subagent(&["stop", slow])["status"], "idle");
    assert_eq!(subagent(&["stop", quick, "--mode", "terminate"])["archived"], true);
    assert_eq!(subagent(&["read", quick])["activity"], Value::Null);
    assert_eq!(subagent(&["list"])["subagents"].as_array().unwrap().len(), 1);
    assert_eq!(subagent(&["list", "--include-finished"])["subagents"].as_array().unwrap().len(), 2);
    inside.run(&["subagent", "read", &inside.agent]).exits(1).says("subagent_not_found");
}

#[test]
#[ignore = "needs a running daemon"]
fn manual_real_daemon_runs_loops() {
    let inside = Inside::new();
    let shared = "loop --target-prompt work --worker hub-e2e --verifier hub-e2e --verifier-prompt judge --archive";
    let looped = |more: &[&str]| inside.run(&[&shared.split(' ').collect::<Vec<_>>(), more].concat()).exits(0).json();
    for more in
        [&["--name", "a", "--worktree", "a"][..], &["--name", "b", "--worktree", "b", "--check", "test -s passes.txt"]]
    {
        assert_eq!(looped(more)["steps"][0]["pass"], 2);
        assert!(!inside.sandbox.path("passes.txt").exists());
    }
    let worktrees = inside.sandbox.git(&["worktree", "list", "--porcelain"]);
    let kept = worktrees
        .lines()
        .filter_map(|line| std::fs::read(format!("{}/passes.txt", line.strip_prefix("worktree ")?)).ok());
    assert_eq!(kept.collect::<Vec<_>>(), [b"xx", b"xx"]);

    succeeded(&inside.sandbox, &looped(&["--name", "c", "--target", "self"]));
    let transcript = inside.runtime.block_on(inside.client.activity(&inside.agent, None)).unwrap();
    assert!(transcript.contains("<previous-iteration-result>\n1 passes\n"), "{transcript}");
}
