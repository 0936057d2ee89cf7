//! Mistakes, and what the person who made them is told.

use serde_json::json;

use crate::harness::{PROGRAM, Process, Sandbox};
use crate::project::{HUB, step, text};

const LAUNCHES: &str = "steps:\n  - id: work\n    prompt: echo work >> \"$SANDBOX/launches\"; hub finish\n";

#[track_caller]
fn assert_nothing_launched(sandbox: &Sandbox) {
    assert!(!sandbox.path("../launches").exists());
}

#[test]
fn a_broken_file_gives_its_errors_with_lines_and_starts_nothing() {
    let sandbox = Sandbox::with_workflow(LAUNCHES);
    let broken = "name: other\nmax_runtime: 1h\nsteps:\n  - id: a\n    environment: hear\n    agent: scrpt\n    prompt: finish_execution\n";
    sandbox.write(".paseo/workflows/other.yml", broken);
    let run = sandbox.run(&["run", "main"]).exits(1).says(".paseo/workflows/other.yml:5:18").says("other.yml:6:12");
    assert_eq!(run.stdout, "");
    assert_eq!(sandbox.run(&["run", "main", "--json"]).exits(1).json()["diagnostics"][0]["line"], 5);
    assert_eq!(sandbox.run(&["runs", "--json"]).exits(0).json(), json!([]));
    assert_nothing_launched(&sandbox);
}

#[test]
fn a_bad_input_gives_a_rejected_run_that_says_what_is_allowed() {
    let inputs = "inputs:\n  size: {type: string, choices: [small, large], required: true}\n";
    let sandbox = Sandbox::with_workflow(&format!("{inputs}{LAUNCHES}"));
    let run = sandbox.run(&["run", "main", "size=huge go", "--json"]).exits(1).says("small").says("large").json();
    assert_eq!((&run["status"], &run["reason"]), (&json!("rejected"), &json!("invalid_choice")));
    sandbox.run(&["run", "main", "go"]).exits(1).says("size");
    let listed = sandbox.run(&["runs", "--status", "rejected", "--json"]).exits(0).json();
    assert_eq!((&listed[1]["id"], &listed[1]["workflow"]), (&run["id"], &json!("main")));
    assert_nothing_launched(&sandbox);
}

#[test]
fn a_missing_agent_program_is_named_with_how_to_get_it() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init"]).exits(0);
    sandbox.run(&["run", "help", "agent=codex why?"]).exits(1).says("`codex`").says("npm install -g @openai/codex");
    sandbox.run(&["run", "help", "agent=claude why?"]).exits(1).says("`claude`").says("@anthropic-ai/claude-code");
}

#[test]
fn a_store_that_cannot_be_opened_is_an_error_and_is_left_as_it_is() {
    let sandbox = Sandbox::with_workflow(LAUNCHES);
    let notes = "These are somebody's notes, and not a database.\n".repeat(200);
    sandbox.write("../notes.txt", &notes).write("../folder/file", "");
    for store in ["../notes.txt", "../folder", "../notes.txt/runs.db"] {
        let run = sandbox.run(&["run", "main", "--store", store, "--json"]).exits(1).says("cannot open the store");
        assert_eq!(run.json()["error"], "failed");
    }
    let url = sandbox.run(&["runs", "--store", "mysql://user:hunter2@db/runs"]).exits(2).says("postgres://");
    assert!(!url.stderr.contains("hunter2"));
    assert_eq!(sandbox.read("../notes.txt"), notes);
    assert_nothing_launched(&sandbox);
}

#[test]
fn a_store_that_cannot_be_written_acknowledges_nothing() {
    let sandbox = Sandbox::with_workflow(LAUNCHES);
    sandbox.run(&["runs"]).exits(0);
    sandbox.write("../message", "a long message ".repeat(60_000));
    // As on a full disk, there is room to open the store but not for this run.
    let script = "trap '' XFSZ; ulimit -f 400; exec \"$0\" run main - < ../message";
    Process::spawn(&mut sandbox.tool("sh", &["-c", script, PROGRAM])).wait().exits(1).says("the store is unavailable");
    assert_eq!(sandbox.run(&["runs", "--json"]).exits(0).json(), json!([]));
    assert_nothing_launched(&sandbox);
}

#[test]
fn an_agent_that_only_exits_has_not_succeeded() {
    for (script, reason, why) in
        [("true", "no_result", "finish_execution"), ("echo oops >&2; exit 3", "agent_error", "oops")]
    {
        let sandbox = Sandbox::with_workflow(&format!("steps:\n  - {{id: work, prompt: '{script}'}}\n"));
        let run = sandbox.run(&["run", "main", "--json"]).exits(1).says(why).json();
        assert_eq!(step(&run, "work")["reason"], reason);
    }
}

#[test]
fn names_that_do_not_exist_are_told_apart() {
    let sandbox = Sandbox::with_workflow(LAUNCHES);
    sandbox.run(&["run", "mian"]).exits(1).says("the workflows are: main");
    sandbox.run(&["show", "last"]).exits(1).says("no runs yet");
    sandbox.run(&["show", "42"]).exits(2).says("paseo-flow runs");
    sandbox.run(&["resume", "01900000-0000-7000-8000-000000000000"]).exits(1).says("there is no run");
    sandbox.run(&["decide", "last", "work", "yes"]).exits(2).says("request_changes");
    sandbox.run(&["run", "main", "--context", "nowhere.json"]).exits(1).says("nowhere.json");
    sandbox.run(&["check", "--dir", "nowhere"]).exits(1).says("nowhere");
    sandbox.write("../outputs.yml", "wrok: done\n");
    sandbox.run(&["run", "main", "--dry-run", "--outputs", "../outputs.yml"]).exits(2).says("`wrok`");
    assert_nothing_launched(&sandbox);
}

#[test]
fn a_mistake_in_the_host_file_names_its_line() {
    let sandbox = Sandbox::with_workflow(LAUNCHES);
    sandbox.run(&["run", "main", "--host", "nowhere.yml"]).exits(1).says("nowhere.yml");
    sandbox.host_file("people: {}\nservice_acounts: {}\n");
    sandbox.run(&["run", "main"]).exits(1).says("host.yml").says("`service_acounts`").says("line 2");
    assert_nothing_launched(&sandbox);
}

#[test]
fn a_daemons_workflow_says_how_to_run_it_here() {
    let sandbox = Sandbox::with_workflow(LAUNCHES);
    sandbox.write(".paseo/hub.yml", HUB.replace("{kind: local}", "{kind: daemon, daemon: laptop, cwd: .}"));
    sandbox.run(&["run", "main"]).exits(1).says("--local");
    assert_nothing_launched(&sandbox);
    sandbox.run(&["run", "main", "--local"]).exits(0);
}

#[test]
fn the_project_is_found_from_below_and_its_runs_are_kept_outside_it() {
    let sandbox = Sandbox::with_workflow("steps:\n  - {id: where, kind: command, run: pwd}\n");
    sandbox.write("src/deep/file", "").commit_and_push();
    let mut command = sandbox.command(&["run", "main", "--json"]);
    let run = Process::spawn(command.current_dir(sandbox.path("src/deep"))).wait().exits(0).json();
    assert!(text(&step(&run, "where")["outputs"]["stdout"]).ends_with("/project\n"));
    assert_eq!(sandbox.last_run()["id"], run["id"]);
    assert_eq!(sandbox.git(&["status", "--porcelain", "--ignored"]), "");

    // Another project of the same name has runs of its own, and a daemon's folder is not a project.
    sandbox.write("../home/project/.paseo/hub.yml", HUB).write("../home/.paseo/config.json", "{}");
    assert_eq!(sandbox.run(&["runs", "--json", "--dir", "../home/project"]).exits(0).json(), json!([]));
    Process::spawn(sandbox.command(&["runs"]).current_dir(sandbox.home())).wait().exits(1).says("paseo-flow init");
}
