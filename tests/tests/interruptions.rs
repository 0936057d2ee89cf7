//! Crashes, signals and cancels, with real process trees.

use rustix::process::Signal;

use crate::harness::{PROGRAM, Process, Sandbox, eventually};
use crate::project::{statuses, step};

/// Its second agent starts a child, and a grandchild that leaves the process group, then hangs until `go` exists.
/// Each launch notes which processes of earlier ones are still there.
const TWO_STEPS: &str = r#"
steps:
  - id: first
    prompt: |
      echo first >> "$SANDBOX/launches"
      hub finish '{"word": "kept"}'
    output: {schema: {type: object, required: [word], properties: {word: {type: string}}}}
  - id: second
    prompt: |
      echo second >> "$SANDBOX/launches"
      for pid in $(cat "$SANDBOX/pids" || true); do ps -o stat= -p "$pid" | grep -v Z >> "$SANDBOX/overlap" || true; done
      if [ ! -e "$SANDBOX/go" ]; then
        sleep 300 & echo $! >> "$SANDBOX/pids"
        (setsid sh -c 'trap "" TERM; echo $$ >> "$SANDBOX/pids"; exec sleep 300' &)
        echo $$ >> "$SANDBOX/pids"
        sleep 300
      fi
      hub reply "${{ steps.first.outputs.word }}"
      hub finish
    allow_outputs: [{type: slack.reply}]
"#;

/// A run that hangs in its second step, and the processes of that step.
fn hanging(sandbox: &Sandbox) -> (Process, Vec<String>) {
    let host = sandbox.spawn(&["run", "main"]);
    let pids = sandbox.lines("pids", 3);
    assert!(pids.iter().all(|pid| sandbox.is_alive(pid)));
    (host, pids)
}

#[track_caller]
fn assert_gone(sandbox: &Sandbox, pids: &[String]) {
    let alive: Vec<_> = pids.iter().filter(|pid| sandbox.is_alive(pid)).collect();
    assert!(alive.is_empty(), "still running: {alive:?}");
}

#[track_caller]
fn assert_resumes(sandbox: &Sandbox, pids: &[String]) {
    sandbox.write("../go", "");
    assert_eq!(sandbox.run(&["resume", "last"]).exits(0).stdout, "kept\n");
    assert_eq!(sandbox.lines("launches", 3), ["first", "second", "second"]);
    assert_eq!(sandbox.read("../overlap"), "", "two agents worked on one step");
    assert_gone(sandbox, pids);
}

#[test]
fn after_kill_9_resume_ends_the_orphans_and_repeats_only_the_interrupted_step() {
    let sandbox = Sandbox::with_workflow(TWO_STEPS);
    let (host, pids) = hanging(&sandbox);
    host.signal(Signal::KILL);
    assert_eq!(host.wait().code, None);

    // Commands that only look, and other runs, leave it alone.
    sandbox.run(&["runs"]).exits(0).prints("running");
    assert_eq!(statuses(&sandbox.last_run()), "first:succeeded second:running");
    // It goes on with the workflow that it started with.
    sandbox.write(".paseo/workflows/main.yml", "steps: [");
    assert_resumes(&sandbox, &pids);
    assert_eq!(step(&sandbox.last_run(), "second")["attempt"], 2);

    sandbox.run(&["resume", "last"]).exits(0).says("succeeded");
    assert_eq!(sandbox.lines("launches", 3).len(), 3);
}

#[test]
fn sigterm_and_sighup_stop_the_agent_and_leave_the_run_resumable() {
    for signal in [Signal::TERM, Signal::HUP] {
        let sandbox = Sandbox::with_workflow(TWO_STEPS);
        let (host, pids) = hanging(&sandbox);
        host.signal(signal);
        host.wait().exits(3).says("paseo-flow resume");
        assert_gone(&sandbox, &pids);
        assert_resumes(&sandbox, &pids);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let sandbox = Sandbox::with_workflow(
        "steps:\n  - id: wait\n    prompt: echo >> \"$SANDBOX/up\"; until [ -e \"$SANDBOX/go\" ]; do sleep 0.05; done; hub finish\n",
    );
    let host = Process::spawn(&mut sandbox.tool("sh", &["-c", "trap '' HUP; exec \"$0\" run main", PROGRAM]));
    sandbox.lines("up", 1);
    host.signal(Signal::HUP);
    sandbox.write("../go", "");
    host.wait().exits(0);
}

#[test]
fn ctrl_c_cancels_the_run_and_ends_the_whole_tree() {
    let sandbox = Sandbox::with_workflow(TWO_STEPS);
    let (host, pids) = hanging(&sandbox);
    host.signal(Signal::INT);
    host.wait().exits(1).says("cancelled");
    assert_gone(&sandbox, &pids);
    assert_eq!(statuses(&sandbox.last_run()), "first:succeeded second:cancelled");
}

#[test]
fn cancel_from_another_process_returns_once_the_whole_tree_has_ended() {
    let sandbox = Sandbox::with_workflow(TWO_STEPS);
    let (host, pids) = hanging(&sandbox);
    assert_eq!(sandbox.run(&["cancel", "last", "--json"]).exits(0).json()["status"], "cancelled");
    assert_gone(&sandbox, &pids);
    host.wait().exits(1).says("cancelled");
}

#[test]
fn cancel_ends_what_a_crashed_host_left_behind() {
    let sandbox = Sandbox::with_workflow(TWO_STEPS);
    let (host, pids) = hanging(&sandbox);
    drop(host);
    sandbox.run(&["cancel", "last"]).exits(0).prints("cancelled");
    assert_gone(&sandbox, &pids);
    assert_eq!(sandbox.lines("launches", 2), ["first", "second"]);
}

#[test]
fn a_timeout_ends_the_whole_tree_and_retry_keeps_finished_work() {
    // The limit also covers starting the tree, and the retries, on a slow machine.
    let sandbox =
        Sandbox::with_workflow(&TWO_STEPS.replace("  - id: second\n", "  - id: second\n    max_runtime: 20s\n"));
    let (host, pids) = hanging(&sandbox);
    host.wait().exits(1).says("timed_out");
    assert_gone(&sandbox, &pids);

    sandbox.write("../go", "");
    sandbox.run(&["retry", "last"]).exits(0).prints("kept");
    assert_eq!(sandbox.lines("launches", 3), ["first", "second", "second"]);
    sandbox.run(&["retry", "last"]).exits(1).says("it succeeded");
    sandbox.run(&["retry", "last", "--from", "first"]).exits(0);
    assert_eq!(sandbox.lines("launches", 5)[3..], ["first", "second"]);
}

#[test]
fn resume_beside_a_living_host_follows_it_and_launches_nothing() {
    let sandbox = Sandbox::with_workflow(
        r#"
steps:
  - id: only
    prompt: |
      echo only >> "$SANDBOX/launches"
      until [ -e "$SANDBOX/go" ]; do sleep 0.05; done
      hub reply done; hub finish
    allow_outputs: [{type: slack.reply}]
"#,
    );
    let host = sandbox.spawn(&["run", "main"]);
    sandbox.lines("launches", 1);
    let second = sandbox.spawn(&["resume", "last"]);
    eventually("the second process to follow", || second.stderr().contains("running").then_some(()));
    sandbox.write("../go", "");
    assert_eq!([host, second].map(|process| process.wait().exits(0).stdout), ["done\n", "done\n"]);
    assert_eq!(sandbox.lines("launches", 1), ["only"]);
}

#[test]
fn resume_beside_a_living_host_takes_over_when_that_dies() {
    let sandbox = Sandbox::with_workflow(TWO_STEPS);
    let (host, pids) = hanging(&sandbox);
    let second = sandbox.spawn(&["resume", "last"]);
    eventually("the second process to follow", || second.stderr().contains("running").then_some(()));
    sandbox.write("../go", "");
    host.signal(Signal::KILL);
    assert_eq!(second.wait().exits(0).stdout, "kept\n");
    assert_eq!(sandbox.lines("launches", 3), ["first", "second", "second"]);
    assert_eq!(sandbox.read("../overlap"), "", "two agents worked on one step");
    assert_gone(&sandbox, &pids);
}

#[test]
fn a_command_that_a_crash_interrupted_runs_again_only_when_a_person_says_so() {
    let sandbox = Sandbox::with_workflow(
        "steps:\n  - id: deploy\n    kind: command\n    run: echo $$ >> \"$SANDBOX/pids\"; [ -e \"$SANDBOX/go\" ] || exec sleep 300\n",
    );
    let host = sandbox.spawn(&["run", "main"]);
    let pids = sandbox.lines("pids", 1);
    drop(host);
    sandbox.write("../go", "");
    sandbox.run(&["resume", "last"]).exits(3).says("suspended");
    assert_gone(&sandbox, &pids);
    assert_eq!(sandbox.lines("pids", 1).len(), 1);
    sandbox.run(&["resume", "last"]).exits(0);
    assert_eq!(sandbox.lines("pids", 2).len(), 2);
}
