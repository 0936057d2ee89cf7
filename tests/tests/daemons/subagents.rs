//! `subagent`, and the same operations as tools of `mcp`.

use super::*;

fn machine() -> Machine {
    let machine = Machine::new(|turn| match turn.prompt {
        "hang" => Reply::Hang,
        "ask" => Reply::Ask,
        prompt => Reply::Say(format!("done: {prompt}")),
    });
    machine.sandbox.host_file("trusted_projects: [~/../project]");
    machine
}

#[test]
fn the_six_operations() {
    let machine = machine();
    let start = |prompt| machine.run(&["subagent", "run", prompt]).exits(0).stdout.trim().to_owned();
    let (quick, slow, asking) = (start("look"), start("hang"), start("ask"));
    machine.run(&["subagent", "presets"]).exits(0).prints("Reviewer  codex/vendor/m2  Use for reviews.\nBare  pi\n");
    machine
        .run(&["subagent", "wait", &quick, &slow, "--timeout", "0s"])
        .exits(0)
        .prints("done: look")
        .says("The time is up");
    machine.run(&["subagent", "wait", &slow, &asking]).exits(0).prints("needs permission: Run tests");
    machine.run(&["subagent", "read", &quick]).exits(0).prints("[User] look");
    machine.run(&["subagent", "stop", &slow]).exits(0).prints("idle");
    machine.run(&["subagent", "stop", &quick, "--mode", "terminate"]).exits(0).prints("archived");
    assert_eq!(machine.run(&["subagent", "read", &quick, "--json"]).exits(0).json()["activity"], Value::Null);
    assert_eq!(machine.run(&["subagent", "list", "--json"]).json()["subagents"].as_array().unwrap().len(), 2);
    machine.run(&["subagent", "list", "--include-finished"]).prints(&quick);
}

#[test]
fn each_refusal_exits_with_one_and_names_its_cause() {
    let machine = machine();
    let refused = |command: &mut Command, code: &str| {
        assert_eq!(Process::spawn(command).wait().exits(1).says(code).json()["error"], code);
    };
    let run = |prompt: &str| machine.command(&["subagent", "run", prompt, "--json"]);
    refused(run("x").env_remove("PASEO_AGENT_ID"), "paseo_agent_context_missing");
    refused(run("x").env_remove("PASEO_MCP_URL"), "paseo_unreachable");
    refused(run("x").env_remove("PASEO_MCP_URL").env("PASEO_HOST", "ssh://box"), "paseo_ssh_unsupported");
    refused(&mut run(&"x".repeat(101_000)), "paseo_request_too_large");
    refused(run("x").current_dir(machine.sandbox.home()), "project_not_trusted");
    refused(&mut machine.command(&["subagent", "stop", &machine.agent, "--json"]), "subagent_not_found");
    machine.daemon.require_password("right");
    refused(run("x").env("PASEO_PASSWORD", "wrong"), "paseo_password_wrong");
    assert_eq!(machine.daemon.agents().len(), 1);
}

#[test]
fn separate_processes_start_eight_and_no_more() {
    let machine = machine();
    let starts: Vec<_> = (0..12).map(|_| Process::spawn(&mut machine.command(&["subagent", "run", "hang"]))).collect();
    let started = starts.into_iter().map(Process::wait).filter(|start| start.code == Some(0)).count();
    assert_eq!((started, machine.daemon.agents().len()), (8, 9));
}

#[test]
fn the_tools_answer_as_the_commands_do() {
    let machine = machine();
    let mut client = crate::drafts::Client::connect(machine.command(&["mcp"]));
    assert_eq!(client.tools("subagent_").len(), 6);
    let id = client.call("subagent_run", json!({ "prompt": "look", "name": "scout" })).unwrap()["id"].take();
    let waited = client.call("subagent_wait", json!({ "subagent_ids": [id] })).unwrap();
    assert_eq!(waited["subagents"][0]["result"], "done: look");
    assert_eq!(waited, machine.run(&["subagent", "wait", id.as_str().unwrap(), "--json"]).json());
    let refusal = client.call("subagent_stop", json!({ "subagent_id": machine.agent })).unwrap_err();
    assert!(refusal.contains("subagent_not_found"), "{refusal}");
}
