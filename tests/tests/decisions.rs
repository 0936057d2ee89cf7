//! Deciding: from another process, and on a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::pty::{self, OpenptFlags};
use serde_json::json;

use crate::harness::{PROGRAM, Process, Sandbox, eventually};
use crate::project::{statuses, step, text};

const ASKS_THE_REQUESTER: &str = r#"
steps:
  - id: work
    prompt: |
      echo "${{ paseo.loop.feedback || 'first' }}" >> "$SANDBOX/passes"; hub finish
  - id: ok
    kind: decision
    title: Ship pass ${{ paseo.loop.iteration }}?
    loop_to: work
  - id: ship
    kind: command
    run: echo shipped >> "$SANDBOX/shipped"
"#;

const ASKS_TWO_LEADS: &str = "
roles: {leads: [lead-1, lead-2, deploy-bot]}
steps:
  - {id: ok, kind: decision, title: Go?, role: leads, approvals: 2}
  - {id: ship, kind: command, run: [echo, shipped]}
";

#[test]
fn without_a_terminal_a_run_waits_until_it_is_decided_and_resumed() {
    let sandbox = Sandbox::with_workflow(ASKS_THE_REQUESTER);
    let waiting = sandbox.run(&["run", "main"]).exits(3).says("Ship pass 1?");
    sandbox.run(&["resume", "last"]).exits(3);
    sandbox.run(&["inbox"]).exits(0).prints("Ship pass 1?");

    // The command that it suggests works as printed, and only for the request that it was printed for.
    let suggested = waiting.stderr.lines().find_map(|line| line.strip_prefix("  paseo-flow ")).unwrap();
    sandbox.run(&["decide", "last", "ok", "request_changes", "--note", "shorter"]).exits(0);
    assert_eq!(sandbox.lines("passes", 1), ["first"], "`decide` launches nothing");
    let waiting = sandbox.run(&["resume", "last"]).exits(3).says("Ship pass 2?");
    sandbox.run(&suggested.split(' ').collect::<Vec<_>>()).exits(1).says("has changed");
    let suggested = waiting.stderr.lines().find_map(|line| line.strip_prefix("  paseo-flow ")).unwrap();
    sandbox.run(&suggested.split(' ').collect::<Vec<_>>()).exits(0);

    sandbox.run(&["resume", "last"]).exits(0);
    assert_eq!(sandbox.lines("passes", 2), ["first", "shorter"]);
    assert_eq!(sandbox.lines("shipped", 1), ["shipped"]);
    assert_eq!(sandbox.run(&["inbox", "--json"]).exits(0).json(), json!([]));
}

#[test]
fn a_new_run_leaves_a_waiting_one_where_it_is() {
    let sandbox = Sandbox::with_workflow(ASKS_THE_REQUESTER);
    let ids = [(); 2].map(|()| sandbox.run(&["run", "main", "--json"]).exits(3).json()["id"].clone());
    sandbox.run(&["decide", text(&ids[1]), "ok", "approve"]).exits(0);
    sandbox.run(&["resume", text(&ids[1])]).exits(0);
    let inbox = sandbox.run(&["inbox", "--json"]).json();
    assert_eq!(inbox.as_array().unwrap().iter().map(|request| &request["run"]).collect::<Vec<_>>(), [&ids[0]]);
    assert_eq!(sandbox.lines("shipped", 1).len(), 1);
}

#[test]
fn the_host_file_gives_one_person_one_vote_and_an_account_none() {
    let sandbox = Sandbox::with_workflow(ASKS_TWO_LEADS);
    sandbox.host_file("people:\n  lead-1: [slack:U1, github:l1]\nservice_accounts:\n  deploy-bot: {active: true}\n");
    let host = sandbox.spawn(&["run", "main", "--wait", "--json"]);
    eventually("the request", || host.stderr().contains("paseo-flow decide").then_some(()));

    let approve = |person| sandbox.run(&["decide", "last", "ok", "approve", "--as", person]);
    approve("stranger").exits(1).says("may not vote");
    approve("deploy-bot").exits(1).says("service account");
    approve("slack:U1").exits(0).prints("1 of 2");
    approve("github:l1").exits(1).says("already approved");
    assert_eq!(sandbox.run(&["inbox", "--as", "github:l1", "--json"]).json(), json!([]));
    sandbox.run(&["inbox", "--as", "lead-2"]).prints("Go?");
    approve("lead-2").exits(0);

    let run = host.wait().exits(0).json();
    assert_eq!(step(&run, "ok")["outputs"]["voters"], json!(["lead-1", "lead-2"]));
    assert_eq!(step(&run, "ok")["requests"][0]["votes"][0]["entered_by"], run["requester"]);
    approve("lead-2").exits(1).says("already ended");
}

#[test]
fn a_workflows_agent_cannot_decide() {
    let sandbox = Sandbox::with_workflow(
        r#"
steps:
  - {id: ok, kind: decision, title: Go?}
  - id: impatient
    after: []
    prompt: |
      "$PROGRAM" decide last ok approve 2>> "$SANDBOX/refusals" && exit 1
      env -i HOME="$HOME" "$PROGRAM" decide last ok approve 2>> "$SANDBOX/refusals" && exit 1
      hub finish
"#,
    );
    let mut command = sandbox.command(&["run", "main", "--json"]);
    let run = Process::spawn(command.env("PROGRAM", PROGRAM)).wait().exits(3).json();
    assert_eq!(statuses(&run), "ok:waiting impatient:succeeded");
    assert!(sandbox.lines("refusals", 2).iter().all(|line| line.contains("only a person may decide")));

    let mut under_paseo = sandbox.command(&["decide", "last", "ok", "approve"]);
    Process::spawn(under_paseo.env("PASEO_AGENT_ID", "a1")).wait().exits(1).says("PASEO_AGENT_ID");
}

/// A program on a pseudo-terminal.
struct Session {
    process: Process,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    seen: usize,
}

impl Session {
    fn start(mut command: Command, typed_ahead: &str) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let terminal = rustix::fs::open(name, flags, rustix::fs::Mode::empty()).unwrap();
        let mut keyboard = File::from(master);
        keyboard.write_all(typed_ahead.as_bytes()).unwrap();
        let process = Process::spawn_on(&mut command, &terminal);

        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut output, shown) = (keyboard.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { process, keyboard, screen, seen: 0 }
    }

    /// Waits for `text` to appear after what was last waited for.
    #[track_caller]
    fn see(&mut self, text: &str) -> &mut Self {
        let find = || self.screen.lock().unwrap()[self.seen..].windows(text.len()).position(|it| it == text.as_bytes());
        self.seen += eventually(text, find) + text.len();
        self
    }

    fn type_in(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }
}

#[test]
fn a_decision_is_answered_on_a_terminal() {
    let sandbox = Sandbox::with_workflow(ASKS_THE_REQUESTER);
    let mut session = Session::start(sandbox.command(&["run", "main", "--as", "me"]), "approve\n");
    session.see("Ship pass 1?").see("as me? ").type_in("\n");
    session.see("as me? ").type_in("re\n");
    session.see("as me? ").type_in("Request changes\n").see("Note: ").type_in("don't shout\n");
    session.see("Ship pass 2?").see("as me? ").type_in("a\n");
    session.process.wait().exits(0);
    assert_eq!(sandbox.lines("passes", 2), ["first", "don't shout"]);
    assert_eq!(step(&sandbox.last_run(), "ok")["outputs"]["voters"], json!(["me"]));
}

#[test]
fn a_person_at_the_terminal_may_leave_it_for_later() {
    let sandbox = Sandbox::with_workflow(ASKS_THE_REQUESTER);
    for (args, keys) in [(["run", "main"], "later\n"), (["resume", "last"], "\u{4}")] {
        let mut session = Session::start(sandbox.command(&args), "");
        session.see("later, as ").type_in(keys);
        session.process.wait().exits(3);
    }
    assert_eq!(statuses(&sandbox.last_run()), "work:succeeded ok:waiting ship:pending");
}

#[test]
fn the_terminal_stops_asking_when_someone_else_has_answered() {
    let sandbox = Sandbox::with_workflow(ASKS_TWO_LEADS);
    let mut session = Session::start(sandbox.command(&["run", "main", "--as", "lead-1"]), "");
    session.see("as lead-1? ");
    sandbox.run(&["decide", "last", "ok", "reject", "--as", "lead-2"]).exits(0);
    session.see("no longer open").see("halted");
    session.process.wait().exits(1);
}

#[test]
fn an_agent_with_a_terminal_is_not_asked() {
    let sandbox = Sandbox::with_workflow(ASKS_THE_REQUESTER);
    let mut command = sandbox.command(&["run", "main"]);
    command.env("PASEO_EXECUTION_ID", "e1");
    let mut session = Session::start(command, "");
    session.see("only a person may decide");
    session.process.wait().exits(3);
}
