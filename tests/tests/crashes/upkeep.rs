//! `backup` and `prune`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::load::Load;
use super::{Node, SERVE, project, token};

#[test]
fn a_backup_of_a_busy_server_is_a_private_store_whose_runs_go_on() {
    let sandbox = project();
    let load = Load::new(&sandbox, token(&sandbox, ""));
    let node = Node::start(&mut sandbox.command(SERVE));
    load.aim(&[&node.url]);
    let run = load.during(|| {
        load.await_run();
        let run = load.begin("ask", "before the backup");
        assert_eq!(sandbox.run(&["backup", "../copy.db", "--json"]).exits(0).json(), json!({ "file": "../copy.db" }));
        run
    });
    assert_eq!(sandbox.path("../copy.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.run(&["resume", &run, "--store", "../copy.db"]).exits(3);
    sandbox.run(&["decide", &run, "review", "approve", "--as", "caller", "--store", "../copy.db"]).exits(0);
    sandbox.run(&["resume", &run, "--store", "../copy.db"]).exits(0);
    assert_eq!(load.view(&run)["status"], "waiting");
}

#[test]
fn a_backup_overwrites_nothing_and_needs_a_sqlite_store() {
    let sandbox = project();
    sandbox.run(&["backup", "../copy.db"]).exits(1).says("there is no store");
    sandbox.run(&["backup", "../copy.db", "--store", "postgres:///unused"]).exits(1).says("pg_dump");
    assert!(!sandbox.path("../copy.db").exists());
    sandbox.write("../taken", "mine").run(&["run", "note"]).exits(0);
    sandbox.run(&["backup", "../taken"]).exits(1).says("already exists");
    assert_eq!(sandbox.read("../taken"), "mine");
}

const WORKTREES: &str = "\
environments:
  branch: {kind: local, worktree: {mode: branch-off, newBranch: 'work-${{ paseo.run.id }}', scope: run}}
";

const BUILD: &str = "\
name: build
steps:
  - id: make
    kind: command
    environment: branch
    env: {MODE: '${{ paseo.prompt }}'}
    run: 'pwd >&2; seq 30000; if test $MODE = dirty; then touch unsaved; fi'
  - {id: review, kind: decision, title: Go?, if: paseo.prompt == 'waiting'}
";

/// A run's worktree and the file with its output.
fn belongings(run: &Value) -> [PathBuf; 2] {
    ["stderr", "stdout_file"].map(|key| run["steps"][0]["outputs"][key].as_str().unwrap().trim().into())
}

#[test]
fn pruning_takes_old_runs_with_their_files_and_leaves_unsaved_work() {
    let sandbox = project();
    fs::remove_file(sandbox.path(".paseo/workflows/ship.yml")).unwrap();
    sandbox.write(".paseo/hub.yml", WORKTREES).write(".paseo/workflows/build.yml", BUILD);
    let [clean, dirty, waiting] = [("clean", 0), ("dirty", 0), ("waiting", 3)]
        .map(|(mode, code)| sandbox.run(&["run", "build", mode, "--json"]).exits(code).json());
    let left = || [&clean, &dirty, &waiting].map(|run| belongings(run).map(|path| path.exists()));

    sandbox.run(&["prune"]).exits(2);
    sandbox.run(&["prune", "--older-than", "0"]).exits(2).says("a number and a unit");
    sandbox.run(&["prune", "--older-than", "30d"]).exits(0).prints("Deleted 0 runs");
    assert_eq!(left(), [[true; 2]; 3]);

    let pruned = sandbox.run(&["prune", "--older-than", "0s", "--json"]).exits(0).says("uncommitted work").json();
    assert_eq!((&pruned["runs"], pruned["kept"].as_array().unwrap().len()), (&json!(2), 1));
    assert!(Path::new(pruned["kept"][0]["dir"].as_str().unwrap()).join("unsaved").exists());
    assert_eq!(left(), [[false, false], [true, false], [true, true]]);
    let listed = sandbox.run(&["runs", "--json"]).exits(0).json();
    assert_eq!((&listed[0]["id"], listed.get(1)), (&waiting["id"], None));
    assert_eq!(sandbox.git(&["for-each-ref", "refs/heads/work-*"]).lines().count(), 3);
}
