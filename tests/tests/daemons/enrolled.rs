//! `serve`, `run` and `daemon`, with and without an enrolment.

use paseo_providers::daemon::testing::{Act, FakeDaemon, Generation};
use rustix::process::Signal;

use super::*;

fn project(sandbox: &Sandbox) {
    let workflow = "
name: two
defaults: {environment: box, agent: {provider: codex}}
steps:
  - {id: a, prompt: '${{ paseo.prompt }}', output: {schema: {type: integer}}}
  - {id: b, prompt: 'after ${{ steps.a.outputs }}', auto_archive: true}
";
    sandbox.write(".paseo/hub.yml", "environments: {box: {kind: daemon, daemon: box, cwd: /repo}}");
    sandbox.write(".paseo/workflows/two.yml", workflow);
}

#[test]
fn a_daemon_enrols_outlives_a_killed_server_serves_another_process_and_is_revoked() {
    let (sandbox, runtime) = (Sandbox::new(), Runtime::new().unwrap());
    project(&sandbox);
    let result = || Act::Finish(json!({ "output": 7 }));
    let daemon = FakeDaemon::new("box", Generation::Permissions { granted: true }, move |request| {
        match request["prompt"].as_str().unwrap() {
            "slow" => Act::Hang,
            "after 7" => Act::Finish(json!({})),
            _ => result(),
        }
    });
    let address = spare_address().to_string();
    let (key, server) = (admin_key(&sandbox), serve(&sandbox, &address));
    let origin = format!("http://{address}");
    let token = post(&address, &key, "/api/v1/daemons/enrollment-tokens", Value::Null);
    runtime.block_on(daemon.enrol(&origin, token["token"].as_str().unwrap())).unwrap();
    sandbox.run(&["daemon", "list"]).exits(0).prints("offline");
    runtime.block_on(daemon.connect(&origin)).unwrap();

    let run = post(&address, &key, "/api/v1/runs", json!({ "workflow": "two", "message": "slow" }));
    let request = eventually("the step", || daemon.requests("create").pop());
    assert_eq!(sandbox.run(&["daemon", "list", "--json"]).json()[0]["state"], "connected");
    server.signal(Signal::KILL);
    server.wait();
    let _server = serve(&sandbox, &address);
    shown(&sandbox, &run, |view| view["steps"][0]["message"] == "daemon `box` is offline");
    runtime.block_on(daemon.connect(&origin)).unwrap();
    eventually("the step again", || (daemon.requests("create").len() == 2).then_some(()));
    runtime.block_on(daemon.act(request["executionId"].as_str().unwrap(), result()));
    succeeded(&sandbox, &run);

    sandbox.run(&["run", "two", "quick"]).exits(0);
    assert_eq!((daemon.agents_started(), daemon.requests("control").len()), (4, 2));

    Process::spawn(sandbox.command(&["daemon", "revoke", "box"]).env("PASEO_AGENT_ID", "a"))
        .wait()
        .exits(1)
        .says("only a person");
    sandbox.run(&["daemon", "revoke", "box"]).exits(0);
    assert_eq!(eventually("the close", || daemon.close_code()), 4403);
    sandbox.run(&["daemon", "revoke", "box"]).exits(1).says("there is no daemon `box`");
}

#[test]
fn run_uses_the_daemon_on_this_machine_with_no_enrolment() {
    let machine = Machine::new(|_| Reply::Say("I make it\n7".into()));
    project(&machine.sandbox);
    let view = machine.run(&["run", "two", "count", "--json"]).exits(0).json();
    assert_eq!((&view["steps"][0]["outputs"], &view["steps"][1]["prompt"]), (&json!(7), &json!("after 7")));
    assert_eq!(machine.daemon.agents()[1].cwd, "/repo");

    machine.sandbox.run(&["run", "two", "count"]).exits(1).says("cannot reach the Paseo daemon").says("run --local");
}
