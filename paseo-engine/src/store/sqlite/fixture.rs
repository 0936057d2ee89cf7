//! A store as an earlier release left it, which every later one must open and go on with.

use std::time::Duration;

use paseo_config::Plan;
use serde_json::json;

use super::SqliteStore;
use crate::store::RunQuery;
use crate::testing::{Act, Script, VirtualClock};
use crate::{Ballot, CommandOutput, Engine, Event, Failure, FailureClass, Outcome, RunId, RunStatus, Submitted};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1.db");

const HUB: &str = "environments: {here: {kind: local}}";
const RELEASE: &str = "
name: release
on: slack.mention
filters: {from_users: [ann]}
roles: {team: [ann, bob]}
defaults: {environment: here}
steps:
  - id: draft
    agent: {provider: codex}
    prompt: Draft ${{ paseo.prompt }}
    allow_outputs: [{type: slack.reply}]
    output: {schema: {type: object, properties: {text: {type: string}}, required: [text]}}
  - {id: test, kind: command, run: [make, test], on_failure: {command_failed: suspend}}
  - {id: ask, kind: decision, title: Release?, role: team, approvals: 2, loop_to: draft}
  - id: send
    kind: write
    action: blog.post
    requires_decision: ask
    with: {text: '${{ steps.draft.outputs.text }}'}
    effect_key: ${{ steps.draft.outputs.text }}
";

async fn engine(store: SqliteStore, workflow: &str, script: &Script) -> Engine {
    let plan = Plan::from_files([(".paseo/hub.yml", HUB), (".paseo/workflows/release.yml", workflow)]).unwrap();
    let builder = Engine::builder(plan, store).runner(script.clone()).machine(script.clone());
    let builder = builder.output("chat", script.clone()).action("blog.post", script.clone());
    builder.clock(VirtualClock::new()).start().await.unwrap()
}

async fn submit(engine: &Engine, text: &str) -> Submitted {
    let event = Event::new("slack.mention", text).key(text).sender("ann").reply_to("chat", json!("thread"));
    engine.submit(event).await.unwrap()
}

async fn approve(engine: &Engine, run: RunId, people: &[&str]) {
    engine.wait_for_person(run).await.unwrap();
    for person in people {
        engine.vote(run, Ballot::new("ask", *person, Outcome::Approve)).await.unwrap();
    }
}

fn drafts(text: &str) -> Act {
    Act::output(json!({ "text": text })).replying("Drafted.").costing(0.25)
}

/// Run it once for each format, before that is released. After a release its fixture never changes.
#[tokio::test]
#[ignore = "writes the fixture"]
async fn manual_write_the_fixture() {
    let folder = tempfile::tempdir().unwrap();
    let (store, script) = (SqliteStore::open(folder.path().join("store.db")).unwrap(), Script::new());
    let engine = engine(store.clone(), RELEASE, &script).await;
    let start = async |text: &str, act: Act| {
        script.agent("draft", [act]);
        submit(&engine, text).await.runs[0]
    };

    let run = start("succeeded", drafts("first")).await;
    approve(&engine, run, &["ann", "bob"]).await;
    engine.wait(run).await.unwrap();
    engine.wait(start("failed", Act::fail(Failure::new(FailureClass::AgentError, "broke"))).await).await.unwrap();
    // It drafts the same as the first, so its write is already made.
    let run = start("waiting", drafts("first")).await;
    approve(&engine, run, &[]).await;
    engine.vote(run, Ballot::new("ask", "bob", Outcome::RequestChanges).note("Shorter.")).await.unwrap();
    approve(&engine, run, &["ann"]).await;
    script.command("test", [Ok(CommandOutput { exit_code: 1, ..CommandOutput::default() })]);
    engine.wait_for_person(start("suspended", drafts("second")).await).await.unwrap();
    start("running", drafts("never").after(Duration::from_secs(3600))).await;
    engine.submit(Event::new("slack.mention", "dropped").sender("eve")).await.unwrap();

    let _ = std::fs::remove_file(FIXTURE);
    store.backup(FIXTURE).await.unwrap();
}

#[tokio::test]
async fn the_first_format_is_opened_and_its_runs_are_finished() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    std::fs::write(&path, std::fs::read(FIXTURE).unwrap()).unwrap();
    let (store, script) = (SqliteStore::open(path).unwrap(), Script::new());
    let listed = crate::store::Store::runs(&store, &RunQuery::default()).await.unwrap();
    let states: Vec<_> = listed.iter().map(|run| run.status.as_str()).collect();
    assert_eq!(states, ["running", "suspended", "waiting", "failed", "succeeded"]);
    let [running, suspended, waiting, failed, succeeded] = [0, 1, 2, 3, 4].map(|at| listed[at].id);

    // The workflow has changed since, so the runs can only go on with their pinned plan.
    script.agent("draft", [drafts("third")]);
    let engine = engine(store, &RELEASE.replace("Draft", "Rewrite"), &script).await;
    let view = engine.view(succeeded).await.unwrap();
    assert_eq!((view.replies, view.cost_usd), (vec!["Drafted.".to_owned()], Some(0.25)));
    assert_eq!(submit(&engine, "succeeded").await.runs, [succeeded]);
    assert_eq!(engine.dropped(None, 9).await.unwrap()[0].sender.as_deref(), Some("eve"));

    engine.resume(suspended).await.unwrap();
    engine.retry(failed, None).await.unwrap();
    for run in [waiting, suspended, running, failed] {
        approve(&engine, run, if run == waiting { &["bob"] } else { &["ann", "bob"] }).await;
        assert_eq!(engine.wait(run).await.unwrap().status, RunStatus::Succeeded);
    }
    let record = script.record();
    let mut prompts = record.prompts("draft");
    prompts.sort_unstable();
    assert_eq!(prompts, ["Draft failed", "Draft running"]);
    assert_eq!(record.writes.iter().map(|write| &write.key).collect::<Vec<_>>(), ["second", "third"]);
    engine.shutdown().await;
}
