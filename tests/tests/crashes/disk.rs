//! The SQLite store's file: shared, full, and synced.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};

use super::load::{Load, approval};
use super::{Node, SERVE, STORE, project, token};
use crate::harness::{PROGRAM, eventually, installed};

#[test]
fn twenty_processes_create_and_share_one_store() {
    let sandbox = project();
    let processes: Vec<_> = (0..20).map(|_| sandbox.spawn(&["run", "note", "--json"])).collect();
    let ran: BTreeSet<_> = processes.into_iter().map(|it| it.wait().exits(0).json()["id"].to_string()).collect();
    let listed = sandbox.run(&["runs", "--status", "succeeded", "--json"]).exits(0).json();
    assert_eq!(ran.len(), 20);
    assert_eq!(ran, listed.as_array().unwrap().iter().map(|run| run["id"].to_string()).collect::<BTreeSet<_>>());
}

#[test]
#[ignore = "needs user and mount namespaces"]
fn a_full_disk_gives_errors_loses_nothing_and_recovers() {
    let sandbox = project();
    sandbox.write("../disk/.keep", "");
    let disk = sandbox.path("../disk").canonicalize().unwrap();
    let script = r#"
        "$1" -t tmpfs -o size=48m tmpfs ../disk
        shift
        "$1" token create caller > ../token
        exec "$@""#;
    let mut command = sandbox.tool(&installed("unshare"), &["-Urm", "sh", "-ec", script, "sh"]);
    let node = Node::start(command.arg(installed("mount")).arg(PROGRAM).args(SERVE).env(STORE, disk.join("runs.db")));
    let filler = format!("/proc/{}/root{}/filler", node.process.child.id(), disk.display());
    let load = Load::new(&sandbox, sandbox.read("../token").trim().to_owned());
    load.aim(&[&node.url]);

    load.during(|| {
        load.await_push();
        let filled = io::copy(&mut io::repeat(1).take(64 << 20), &mut File::create(&filler).unwrap());
        assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
        // The log may have room left in what it has already taken.
        let mut keys = Vec::new();
        eventually("a refusal", || {
            keys.push(format!("full-{}", keys.len()));
            (load.offer(&node.url, keys.last()?) == Some(503)).then_some(())
        });
        fs::remove_file(&filler).unwrap();
        for key in &keys {
            load.begin("note", key);
        }
        load.await_push();
    });
    load.audit();
}

/// Whether a sync of the log begins and ends within these lines of a trace.
fn syncs(lines: &[&str]) -> bool {
    let mut waiting = BTreeSet::new();
    lines.iter().any(|line| {
        let thread = line.split(' ').next();
        if line.contains("sync(") && line.contains("-wal>") {
            waiting.insert(thread);
        }
        // A call that another thread's interrupts is split, and its thread's next line has the result.
        !line.ends_with("<unfinished ...>") && waiting.remove(&thread) && line.ends_with("= 0")
    })
}

#[test]
#[ignore = "needs strace"]
fn each_run_and_vote_is_written_then_synced_then_acknowledged() {
    let sandbox = project();
    let load = Load::new(&sandbox, token(&sandbox, ""));
    // With -D the server is our child, and the tracer ends when it does.
    let calls = "trace=pwrite64,fsync,fdatasync,write,writev,sendto,sendmsg";
    let mut command = sandbox.tool(&installed("strace"), &["-Dfy", "-s", "16384", "-e", calls, "-o", "../trace"]);
    let node = Node::start(command.arg(PROGRAM).args(SERVE));
    load.aim(&[&node.url]);

    let mut marks = Vec::new();
    for n in 0..10 {
        let (message, note) = (format!("mark-of-run-{n}"), format!("mark-of-vote-{n}"));
        let run = load.begin("ask", &message);
        let request = eventually("the request", || load.view(&run)["steps"][0]["requests"].get(0).cloned());
        assert_eq!(load.ask(&format!("runs/{run}/votes"), Some(&approval(&request, &note))).0, 200);
        marks.extend([message, note]);
    }

    let answers = |line: &str, mark: &str| line.contains("HTTP/1.1 20") && line.contains(mark);
    let trace = eventually("the whole trace", || {
        Some(sandbox.read("../trace")).filter(|trace| trace.lines().any(|line| answers(line, "mark-of-vote-9")))
    });
    let lines: Vec<_> = trace.lines().collect();
    for mark in &marks {
        let written = lines.iter().position(|line| line.contains("-wal>") && line.contains(mark.as_str())).unwrap();
        let answered = lines.iter().position(|line| answers(line, mark)).unwrap();
        assert!(written < answered && syncs(&lines[written..answered]), "`{mark}` was acknowledged before a sync");
    }
}
