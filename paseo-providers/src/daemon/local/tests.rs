use std::time::Duration;

use paseo_config::Plan;
use paseo_engine::store::MemoryStore;
use paseo_engine::{Builder, Engine, RunStatus, RunView};
use paseo_mcp_client::Status;
use paseo_mcp_client::testing::{FakeDaemon, Reply};
use serde_json::json;

use super::*;
use crate::daemon::support::*;

async fn daemon() -> FakeDaemon {
    FakeDaemon::start(|turn| match turn.prompt.split_whitespace().next().unwrap_or_default() {
        "hang" => Reply::Hang,
        "fail" => Reply::Fail("Not logged in".into()),
        "count" => Reply::Say("I counted.\n```json\n{\"n\": 3}\n```".into()),
        _ => Reply::Spend(0.25, "hello".into()),
    })
    .await
}

async fn engine_on(store: Arc<dyn Store>, daemon: &FakeDaemon, plan: Plan) -> Engine {
    let runner =
        LocalDaemon::new(daemon.client(), Arc::clone(&store)).poll(PollDelay::starting_at(Duration::from_millis(3)));
    Builder::new(plan, store).daemons(runner).start().await.unwrap()
}

async fn engine(daemon: &FakeDaemon, steps: &str) -> Engine {
    engine_on(Arc::new(MemoryStore::new()), daemon, plan(steps, "")).await
}

async fn run(daemon: &FakeDaemon, steps: &str) -> RunView {
    let engine = engine(daemon, steps).await;
    ended(&engine, start(&engine).await).await
}

/// The id of the agent that is in a turn, once there is one.
async fn working(daemon: &FakeDaemon) -> String {
    let find = || daemon.agents().into_iter().find(|agent| agent.status == Status::Running);
    eventually("a working agent", async || find().is_some()).await;
    find().unwrap().id
}

const COUNTED: &str = "output: {schema: {type: object, required: [n]}}";

#[tokio::test]
async fn a_final_message_is_the_result_and_the_reply() {
    let daemon = daemon().await;
    let steps = format!(
        "[{{id: a, prompt: count, {COUNTED}, environment: shared, auto_archive: true,
            allow_outputs: [{{type: slack.reply, required: true}}], agent: {{provider: codex, mode: auto}}}},
          {{id: b, prompt: 'n is ${{{{ steps.a.outputs.n }}}}', environment: shared}}]"
    );
    let view = run(&daemon, &steps).await;
    assert_eq!((view.status, &view.replies[..]), (RunStatus::Succeeded, &["I counted.".to_owned()][..]));
    assert_eq!(
        daemon.calls("create_workspace"),
        [json!({ "isolation": "worktree", "mode": "checkout-pr", "prNumber": 7, "path": "/repo" })]
    );
    let created = daemon.calls("create_agent");
    assert_eq!(
        (&created[0]["provider"], &created[0]["settings"]),
        (&json!("codex/large"), &json!({ "modeId": "auto" }))
    );
    assert!(created[1]["initialPrompt"].as_str().unwrap().starts_with("n is 3\n"));
    let agents: Vec<_> = daemon.agents().into_iter().map(|agent| (agent.is_archived(), agent.cwd)).collect();
    assert_eq!(agents, [(true, "/worktrees/0".into()), (false, "/worktrees/0".into())]);
}

#[tokio::test]
async fn a_wrong_result_earns_two_reminders() {
    let daemon = daemon().await;
    let view = run(&daemon, &format!("[{{id: a, prompt: chat, {COUNTED}}}]")).await;
    assert_eq!(why(&view), ("no_result", "the final message did not end with JSON"));
    assert_eq!(daemon.calls("send_agent_prompt").len(), 2);

    let daemon = FakeDaemon::start(|turn| {
        Reply::Say(if turn.prompt.contains("\"n\" is a required") { "{\"n\":1}" } else { "{}" }.into())
    })
    .await;
    let view = run(&daemon, &format!("[{{id: a, prompt: chat, {COUNTED}}}]")).await;
    assert_eq!(view.steps[0].outputs.as_deref(), Some(&json!({ "n": 1 })));
}

#[tokio::test]
async fn each_fault_is_named() {
    let large = format!("prompt: {}", "x".repeat(101_000));
    for (step, reason, message) in [
        ("prompt: fail", "auth", "Not logged in"),
        ("prompt: p, agent: {provider: quota}", "could_not_run", "Provider quota is not configured"),
        ("prompt: p, env: {A: b}", "could_not_run", "`env` or `github` only from a hub"),
        (
            "prompt: p, agent: {provider: codex, options: {sandbox_mode: read-only}}",
            "could_not_run",
            "`options` only from a hub",
        ),
        ("prompt: p, session: {agent: nobody}", "could_not_run", "no agent nobody"),
        (&large, "could_not_run", "takes 100000 at most"),
    ] {
        let view = run(&daemon().await, &format!("[{{id: a, {step}}}]")).await;
        assert!(why(&view).0 == reason && why(&view).1.contains(message), "{:?}", why(&view));
    }
    let daemon = daemon().await;
    daemon.require_password("x");
    assert_eq!(why(&run(&daemon, "[{id: a, prompt: p}]").await).0, "auth");
    daemon.set_offline(true);
    assert_eq!(why(&run(&daemon, "[{id: a, prompt: p}]").await).0, "connector_unavailable");
}

#[tokio::test]
async fn a_session_is_continued_and_each_step_pays_for_its_own_turn() {
    let daemon = daemon().await;
    let view = run(
        &daemon,
        "[{id: a, prompt: p}, {id: b, prompt: p, session: a, auto_archive: true}, {id: c, prompt: p, session: b}]",
    )
    .await;
    assert_eq!((view.status, view.cost_usd), (RunStatus::Succeeded, Some(0.75)));
    assert_eq!(daemon.agents().iter().map(|agent| agent.is_archived()).collect::<Vec<_>>(), [true, false]);
    assert_eq!(view.steps[2].executions[0].notes, [crate::daemon::SESSION_LOST]);
}

#[tokio::test]
async fn an_existing_agents_own_turn_is_neither_replaced_nor_cancelled() {
    let daemon = daemon().await;
    let id = daemon.add_agent("/repo");
    daemon.reply(&id, Reply::Hang);
    let engine =
        engine(&daemon, &format!("[{{id: a, prompt: p, session: {{agent: {id}}}, auto_archive: true}}]")).await;
    let (cancelled, run) = (start(&engine).await, start(&engine).await);
    for run in [cancelled, run] {
        waits_for(&engine, run, "is in a turn").await;
    }
    engine.cancel(cancelled).await.unwrap();
    ended(&engine, cancelled).await;
    assert!(daemon.calls("cancel_agent").is_empty() && daemon.calls("send_agent_prompt").is_empty());
    daemon.reply(&id, Reply::Say("its own answer".into()));
    assert_eq!(ended(&engine, run).await.steps[0].text.as_deref(), Some("hello"));
    assert!(!daemon.agents()[0].is_archived());
}

#[tokio::test]
async fn a_restart_picks_the_agent_up_and_prompts_nobody_twice() {
    for existing in [false, true] {
        let daemon = daemon().await;
        let session = if existing { format!("{{agent: {}}}", daemon.add_agent("/repo")) } else { "new".into() };
        daemon.lose_answer_to(if existing { "send_agent_prompt" } else { "create_agent" });
        let first = engine(&daemon, &format!("[{{id: a, prompt: hang, session: {session}}}]")).await;
        let run = start(&first).await;
        let id = working(&daemon).await;
        first.shutdown().await;

        daemon.set_offline(true);
        let second = engine_on(Arc::clone(first.store()), &daemon, first.plan()).await;
        waits_for(&second, run, "did not answer").await;
        daemon.reply(&id, Reply::Ask);
        daemon.set_offline(false);
        waits_for(&second, run, "Run tests").await;
        daemon.reply(&id, Reply::Say("finished".into()));
        assert_eq!(ended(&second, run).await.steps[0].text.as_deref(), Some("finished"));
        assert_eq!(daemon.calls("create_agent").len() + daemon.calls("send_agent_prompt").len(), 1);
        assert_eq!(second.store().records("local-daemon.prompts").await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_daemons_restart_launches_again_and_a_cancel_interrupts() {
    let daemon = daemon().await;
    let engine = engine(&daemon, "[{id: a, prompt: hang}]").await;
    let run = start(&engine).await;
    daemon.edit(&working(&daemon).await, |agent| agent.status = Status::Closed);
    let second = working(&daemon).await;
    engine.cancel(run).await.unwrap();
    assert_eq!(ended(&engine, run).await.steps[0].executions.len(), 2);
    assert_eq!(daemon.calls("cancel_agent"), [json!({ "agentId": second })]);
}
