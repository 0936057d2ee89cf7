//! Listing and showing what a store holds.

use paseo_config::Plan;
use paseo_engine::store::SqliteStore;
use paseo_engine::{Engine, Event};
use serde_json::{Value, json};

use crate::harness::{Process, Sandbox};
use crate::project::text;

const ON_SLACK: &str = "
on: slack.mention
filters: {from_users: [U1]}
steps:
  - {id: ok, kind: decision, title: Go?}
  - {id: say, prompt: hub reply hello; hub finish, allow_outputs: [{type: slack.reply}]}
";

#[test]
fn runs_lists_dropped_events_among_runs_with_their_reasons() {
    let sandbox = Sandbox::with_workflow(ON_SLACK);
    let run = |args: &[&str]| sandbox.run(&[args, &["--store", "../runs.db"]].concat());
    run(&["run", "main", "before"]).exits(3);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = SqliteStore::open(sandbox.path("../runs.db")).unwrap();
        let engine = Engine::builder(Plan::load(sandbox.path("")).unwrap(), store).adopt(false).start().await.unwrap();
        engine.submit(Event::new("slack.mention", "let me in").sender("U9")).await.unwrap();
        engine.shutdown().await;
    });
    run(&["run", "main", "after"]).exits(3);
    run(&["cancel", "last"]).exits(0);

    let list = |args: &[&str]| run(&[&["runs", "--json"], args].concat()).exits(0).json();
    let states =
        |rows: Value| rows.as_array().unwrap().iter().map(|row| text(&row["status"])).collect::<Vec<_>>().join(" ");
    let all = list(&[]);
    assert_eq!((&all[1]["reason"], &all[1]["sender"]), (&json!("trigger_filters_rejected"), &json!("U9")));
    assert_eq!(states(list(&["--before", text(&all[0]["id"]), "--limit", "1"])), "dropped");
    assert_eq!(states(all), "cancelled dropped waiting");
    assert_eq!(states(list(&["--workflow", "main"])), "cancelled waiting");
    assert_eq!(states(list(&["--status", "dropped"])), "dropped");
    run(&["runs"]).prints("slack.mention  trigger_filters_rejected; from U9; main: ");
}

#[test]
fn stored_runs_can_be_handled_while_the_projects_files_are_gone() {
    let sandbox = Sandbox::with_workflow(ON_SLACK);
    let [first, second] = [(); 2].map(|()| sandbox.run(&["run", "main", "--json"]).exits(3).json()["id"].take());
    std::fs::remove_file(sandbox.path(".paseo/hub.yml")).unwrap();
    sandbox.run(&["check"]).exits(1);

    sandbox.run(&["inbox"]).exits(0).prints(text(&first)).prints(text(&second));
    sandbox.run(&["cancel", text(&second)]).exits(0);
    sandbox.run(&["retry", text(&second)]).exits(3);
    sandbox.run(&["decide", text(&first), "ok", "approve", "--as", "U1"]).exits(0);
    assert_eq!(sandbox.run(&["resume", text(&first)]).exits(0).stdout, "hello\n");
    sandbox.run(&["show", text(&first)]).exits(0).prints("approve by U1").prints("Reply\n  hello");
    sandbox.run(&["cancel", text(&first)]).exits(1).says("already ended");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_processes_share_a_run_through_postgresql() {
    let url = std::env::var("PASEO_TEST_POSTGRES").expect("the output of .ci/setup/postgres.sh is evaluated");
    let sandbox = Sandbox::with_workflow(ON_SLACK);
    let spawn = |args: &[&str]| Process::spawn(sandbox.command(args).env("PASEO_FLOW_STORE", &url));
    let id = spawn(&["run", "main", "--json"]).wait().exits(3).json()["id"].take();
    let driver = spawn(&["resume", text(&id), "--wait"]);
    spawn(&["decide", text(&id), "ok", "approve", "--as", "U1"]).wait().exits(0);
    assert_eq!(driver.wait().exits(0).stdout, "hello\n");
    assert_eq!(sandbox.run(&["runs", "--json"]).exits(0).json(), json!([]), "the default store was used");
}
