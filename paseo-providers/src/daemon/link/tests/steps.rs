//! What a step sends, and what becomes of it.

use std::time::Duration;

use paseo_engine::{RunStatus, StepStatus};

use super::*;

#[tokio::test]
async fn a_step_goes_out_with_its_own_settings_and_grants_on_either_generation() {
    for generation in [Generation::Scopes, CURRENT] {
        let hub = Hub::new(
            "[{id: a, prompt: first, environment: own, env: {ONLY_A: '1'}, allow_outputs: [{type: slack.reply}],
               agent: {provider: codex, model: m, mode: auto, thinkingOptionId: high, options: {web_search: live}},
               output: {schema: {type: integer}}},
              {id: b, prompt: 'got ${{ steps.a.outputs }}', auto_archive: true}]",
        )
        .await;
        let script =
            |request: &Value| if request["prompt"] == "first" { Act::Finish(json!({ "output": 7 })) } else { finish() };
        let daemon = hub.scripted(generation, script).await;
        let view = hub.run().await;
        assert_eq!((view.status, view.steps[1].text.as_deref()), (RunStatus::Succeeded, Some("done")));

        let [first, second] = &daemon.requests("create")[..] else { panic!("two requests") };
        let grant = |tool| json!({ "kind": "mcp", "server": "hub", "tool": tool });
        let expected = |request: &Value, mut fields: Value| {
            for field in ["type", "requestId", "executionId", "mcpServers"] {
                fields[field] = request[field].clone();
            }
            assert_eq!(*request, fields);
        };
        let branch = format!("hub/{}", view.steps[0].executions[0].id);
        expected(
            first,
            json!({
                "provider": "codex", "model": "m", "modeId": "auto", "thinkingOptionId": "high", "cwd": "/repo",
                "prompt": "first", "providerOptions": { "web_search": "live" }, "env": { "ONLY_A": "1" },
                "worktree": { "mode": "branch-off", "newBranch": branch, "base": "main" },
                "toolPolicy": { "preapproved": [grant("reply"), grant("finish_execution")] },
            }),
        );
        expected(
            second,
            json!({
                "provider": "claude", "cwd": "/repo", "prompt": "got 7",
                "toolPolicy": { "preapproved": [grant("finish_execution")] },
            }),
        );
        assert_ne!(first["mcpServers"]["hub"]["headers"], second["mcpServers"]["hub"]["headers"]);
        assert_eq!(controls(&daemon), ["archive"]);
        for space in ["daemons.relay", "daemons.controls", "daemons.checkouts"] {
            assert_eq!(hub.records(space).await, []);
        }
    }
}

#[tokio::test]
async fn the_providers_words_are_kept_and_classified() {
    for (act, reason, message) in [
        (Act::Fail("the model crashed".into()), "agent_error", "the model crashed"),
        (Act::Fail("Invalid API key sk-0123456789abcdef".into()), "auth", "Invalid API key [hidden]"),
        (
            Act::Refuse(json!({ "code": "create_failed", "message": "Unknown branch: fix-rate-limit" })),
            "could_not_run",
            "Unknown branch: fix-rate-limit",
        ),
        (Act::Refuse(json!("an older daemon's text")), "could_not_run", "an older daemon's text"),
    ] {
        let hub = Hub::new("[{id: a, prompt: p, env: {KEY: sk-0123456789abcdef}}]").await;
        let _daemon = hub.scripted(CURRENT, move |_| act.clone()).await;
        assert_eq!(why(&hub.run().await), (reason, message));
    }
    let hub = Hub::new("[{id: a, prompt: p}]").await;
    let _daemon = hub.scripted(CURRENT, |_| Act::Fail("You've hit your usage limit. Try again in 2h.".into())).await;
    waits_for(&hub.engine, start(&hub.engine).await, "usage limit").await;
}

#[tokio::test]
async fn the_idle_clock_runs_only_while_the_agent_is_idle() {
    let hub = Hub::new("[{id: a, prompt: hang, idle_timeout: 10m}]").await;
    let daemon = hub.daemon(CURRENT).await;
    let run = start(&hub.engine).await;
    let execution = created(&daemon, 1).await;
    daemon.act(&execution, Act::Spend(1.0)).await;
    eventually("news of its work", async || hub.engine.view(run).await.unwrap().cost_usd == Some(1.0)).await;
    skip(Duration::from_mins(11)).await;
    daemon.act(&execution, Act::Ask).await;
    waits_for(&hub.engine, run, "a permission in Paseo: Run tests").await;
    daemon.act(&execution, Act::Idle).await;
    let is_idle = async || hub.engine.view(run).await.unwrap().steps[0].status != StepStatus::Waiting;
    eventually("the turn's end", is_idle).await;
    skip(Duration::from_mins(11)).await;
    assert_eq!(why(&ended(&hub.engine, run).await).0, "step_idle_timeout");
}

#[tokio::test]
async fn a_spent_budget_interrupts_the_agent() {
    let hub = Hub::new("[{id: a, prompt: p, budget_usd: 1}]").await;
    let daemon = hub.scripted(CURRENT, |_| Act::Spend(1.5)).await;
    let view = hub.run().await;
    assert_eq!((why(&view).0, view.cost_usd), ("budget_exceeded", Some(1.5)));
    assert_eq!(controls(&daemon), ["interrupt"]);
}

#[tokio::test]
async fn the_steps_of_a_run_share_one_worktree_and_never_archive_it() {
    let step = |id| format!("{{id: {id}, prompt: p, environment: shared, after: [], auto_archive: true}}");
    let hub = Hub::new(&format!("[{}, {}, {}]", step("a"), step("b"), step("c"))).await;
    let daemon = hub.daemon(CURRENT).await;
    assert_eq!(hub.run().await.status, RunStatus::Succeeded);
    let requests = daemon.requests("create");
    assert_eq!(requests[0]["worktree"], json!({ "mode": "checkout-pr", "prNumber": 7 }));
    let folder = json!(format!("/worktrees/{}", created(&daemon, 1).await));
    assert!(requests[1..].iter().all(|request| request["cwd"] == folder && request.get("worktree").is_none()));
    assert_eq!((requests.len(), controls(&daemon).len()), (3, 0));
}

#[tokio::test]
async fn a_lost_worktree_or_session_is_replaced_and_the_run_says_so() {
    let hub =
        Hub::new("[{id: a, prompt: p, environment: shared}, {id: b, prompt: p, environment: shared, session: a}]")
            .await;
    let gone = || Act::Refuse(json!({ "message": "Working directory does not exist: /worktrees/x" }));
    let _daemon = hub.scripted(CURRENT, move |request| if request["cwd"] == "/repo" { finish() } else { gone() }).await;
    let view = hub.run().await;
    assert_eq!(view.status, RunStatus::Succeeded);
    assert_eq!(view.steps[1].executions[0].notes, [crate::daemon::SESSION_LOST, crate::daemon::checkouts::GONE]);
}

#[tokio::test]
async fn an_agent_whose_grants_were_not_applied_is_stopped() {
    let hub = Hub::new("[{id: a, prompt: p}]").await;
    let daemon = hub.scripted(Generation::Scopes, |_| Act::Ignore).await;
    let run = start(&hub.engine).await;
    let execution = created(&daemon, 1).await;
    let payload = json!({ "executionId": execution, "success": true, "agent": { "status": "running" } });
    daemon.send(
        &json!({ "type": "session", "message": { "type": "hub.execution.agent.create.response", "payload": payload } }),
    );
    assert!(why(&ended(&hub.engine, run).await).1.contains("tool grants"));
    assert_eq!(controls(&daemon), ["interrupt"]);
}

#[tokio::test]
async fn another_daemon_cannot_end_a_step_and_odd_frames_are_ignored() {
    let hub = Hub::new("[{id: a, prompt: hang}]").await;
    let daemon = hub.daemon(CURRENT).await;
    let other = hub.daemon(CURRENT).await;
    let run = start(&hub.engine).await;
    let execution = created(&daemon, 1).await;
    let payload = json!({ "executionId": execution, "agent": { "status": "error" } });
    other.send(&json!({ "type": "session", "message": { "type": "hub.execution.agent.update", "payload": payload } }));
    for odd in
        [json!(7), json!({ "type": "new" }), json!({ "type": "session", "message": { "type": "new", "payload": [] } })]
    {
        daemon.send(&odd);
    }
    daemon.act(&execution, Act::Ask).await;
    waits_for(&hub.engine, run, "permission").await;
    daemon.act(&execution, finish()).await;
    assert_eq!(ended(&hub.engine, run).await.steps[0].status, StepStatus::Succeeded);
    assert!(other.requests("create").is_empty());
}
