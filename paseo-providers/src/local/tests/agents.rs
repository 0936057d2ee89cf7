//! What the contract leaves out: agents that are just programs, slots, and each protocol's corners.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::time::Instant;

use futures::StreamExt;
use paseo_engine::testing::runner::{Move, Script};
use paseo_engine::{Activity, StepStatus, Time, Update};

use super::*;

fn agent_step(agent: Value) -> Value {
    json!({ "id": "a", "agent": agent, "prompt": "The prompt." })
}

/// A stand-in that prints these lines once it has been written to, and then waits for its input to close.
fn replay(site: &Site, program: &str, lines: &[Value]) {
    std::fs::write(site.root.join("lines"), lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    site.install(program, "read -r first; cat $ROOT/lines; cat > $ROOT/heard");
}

fn claude_init() -> Value {
    json!({ "type": "system", "subtype": "init", "session_id": "s", "mcp_servers": [{ "name": "hub", "status": "connected" }] })
}

#[tokio::test]
async fn standard_output_is_a_result_only_if_it_is_one() {
    let site = Site::new();
    assert_eq!(site.step(script_agent("a", "stdout", "cat")).await.text.as_deref(), Some("The prompt."));
    let schema = json!({ "output": { "schema": { "type": "object", "properties": { "n": { "type": "number" } } } } });
    let step = async |script| site.step(with(script_agent("a", "stdout", script), schema.clone())).await;
    for script in [r#"echo '{"n": 1}'"#, r#"printf '```json\n{"n": 1}\n```\n'"#] {
        assert_eq!(step(script).await.outputs.as_deref(), Some(&json!({ "n": 1 })));
    }
    assert_failed(&step("true").await, "no_result", "empty");
    assert_failed(&step("echo Sure").await, "no_result", "not JSON");
    assert_failed(&step(r#"echo '{"n": "one"}'"#).await, "no_result", "output/n");
    assert_failed(&step("echo '{}'; echo broke >&2; exit 3").await, "agent_error", "code 3: broke");
    assert_failed(&site.step(script_agent("a", "mcp", "echo Done")).await, "no_result", "finish_execution");
}

#[tokio::test]
async fn a_missing_program_is_named_with_how_to_get_it() {
    let site = Site::new();
    let packages = [
        ("codex", "@openai/codex"),
        ("claude", "@anthropic-ai/claude-code"),
        ("opencode", "opencode-ai"),
        ("gemini", "@google/gemini-cli"),
    ];
    for (provider, package) in packages {
        assert_failed(
            &site.step(agent_step(json!({ "provider": provider }))).await,
            "could_not_run",
            &format!("npm install -g {package}"),
        );
    }
    assert_failed(
        &site.step(agent_step(json!({ "provider": "copilot" }))).await,
        "could_not_run",
        "these do: acp, claude",
    );
}

#[tokio::test]
async fn the_host_can_say_where_a_program_is() {
    let site = Site::new();
    let local = site.local().program("counter", site.root.join("bin/tally"));
    site.install("tally", "echo counted");
    let view = site
        .engine_with(local, json!([command("a", json!(["counter"]))]))
        .await
        .run(Start::new("test", ""))
        .await
        .unwrap();
    assert_eq!(stdout(&view.steps[0]), "counted");
}

#[tokio::test]
async fn a_dead_agent_settles_at_once_with_the_end_of_its_stderr_and_no_secret() {
    let mut site = Site::new();
    site.set("OPENAI_API_KEY", "sk-very-secret");
    // Its child still holds the pipes open.
    site.install("codex", "sleep 600 & seq 50000 >&2; echo \"bad key $OPENAI_API_KEY\" >&2; exit 9");
    let step = site.step(agent_step(json!({ "provider": "codex" }))).await;
    assert_failed(&step, "agent_error", "code 9");
    assert_failed(&step, "agent_error", "50000\nbad key $OPENAI_API_KEY");
    assert!(step.message.unwrap().len() < 2200 && !is_running(step.executions[0].id));
}

#[tokio::test]
async fn agents_past_the_limit_wait_visibly() {
    let site = Site::new();
    let script = "mkdir $ROOT/slot || exit; until [ -e $ROOT/go ]; do sleep 0.02; done; rm -r $ROOT/slot; echo done";
    let steps = ["a", "b", "c"].map(|id| with(script_agent(id, "stdout", script), json!({ "after": [] })));
    let engine = site.engine_with(site.local().max_agents(NonZeroUsize::MIN), json!(steps)).await;
    let run = engine.start(Start::new("test", "")).await.unwrap();
    until(&engine, run, |view| view.steps.iter().filter(|step| step.status == StepStatus::Waiting).count() == 2).await;
    site.sh("touch ../go");
    assert_succeeded(&engine.wait(run).await.unwrap());
}

#[tokio::test]
async fn a_run_that_waits_for_a_person_holds_neither_the_only_slot_nor_its_worktree() {
    let site = super::worktrees::branch_off("run");
    let beside = with(script_agent("beside", "stdout", "echo done"), json!({ "after": ["first"] }));
    let steps = json!([script_agent("first", "stdout", "echo done"), super::snapshots::decision(), beside]);
    let engine = site.engine_with(site.local().max_agents(NonZeroUsize::MIN), steps).await;
    for _ in 0..2 {
        let run = engine.start(Start::new("test", "")).await.unwrap();
        let view = tokio::time::timeout(Duration::from_secs(120), engine.wait_for_person(run)).await.unwrap().unwrap();
        assert_eq!((view.steps[1].status, view.steps[2].status), (StepStatus::Waiting, StepStatus::Succeeded));
    }
}

#[tokio::test]
async fn what_claude_spends_in_a_turn_that_never_ends_counts_against_its_budget() {
    let site = Site::new();
    let total = |cost: f64| json!({ "type": "control_response", "response": { "response": { "session": { "total_cost_usd": cost } } } });
    let stop = json!({ "type": "stream_event", "event": { "type": "message_stop" } });
    replay(&site, "claude", &[total(10.0), claude_init(), stop, total(11.5)]);
    let step = with(agent_step(json!({ "provider": "claude" })), json!({ "budget_usd": 1, "idle_timeout": "1m" }));
    assert_failed(&site.step(step).await, "budget_exceeded", "$1.50 of a budget of $1.00");
    assert!(read(site.root.join("heard")).contains("get_usage"));
}

/// Stands still until it is started, so that a slow launch uses up none of a step's time.
#[derive(Default)]
struct Stopwatch(OnceLock<Instant>);

impl Clock for Stopwatch {
    fn now(&self) -> Time {
        Time::from_millis(1_800_000_000_000) + self.0.get().map(Instant::elapsed).unwrap_or_default()
    }
}

#[tokio::test]
async fn a_long_tool_call_is_not_idleness() {
    let (mut site, stopwatch) = (Site::new(), Arc::new(Stopwatch::default()));
    site.clock = stopwatch.clone();
    let step = with(agent_step(json!({ "provider": "claude" })), json!({ "idle_timeout": "1s", "max_runtime": "3s" }));
    let call =
        json!({ "type": "assistant", "message": { "content": [{ "type": "tool_use", "id": "1", "name": "Task" }] } });
    replay(&site, "claude", &[claude_init(), call]);
    let engine = site.engine_with(site.local(), json!([step])).await;
    let updates = engine.subscribe();
    let run = engine.start(Start::new("test", "")).await.unwrap();
    let called = updates.any(async |update| matches!(update, Update::Activity { activity: Activity::Tool(_), .. }));
    assert!(tokio::time::timeout(Duration::from_secs(120), called).await.unwrap());
    stopwatch.0.set(Instant::now()).unwrap();
    assert_eq!(engine.wait(run).await.unwrap().steps[0].reason.as_deref(), Some("step_hard_timeout"));
}

#[tokio::test]
async fn retry_notices_are_not_work() {
    let site = Site::new();
    site.install(
        "claude",
        r#"while sleep 0.1; do echo '{"type":"system","subtype":"api_retry","error_status":500}'; done"#,
    );
    let step = with(agent_step(json!({ "provider": "claude" })), json!({ "idle_timeout": "3s", "max_runtime": "1m" }));
    assert_eq!(site.step(step).await.reason.as_deref(), Some("step_idle_timeout"));
}

#[tokio::test]
async fn a_subscriptions_limit_is_waited_out_until_its_reset() {
    const RESET: u64 = 4_000_000_000;
    let claude = vec![
        claude_init(),
        json!({ "type": "rate_limit_event", "rate_limit_info": { "status": "rejected", "resetsAt": RESET } }),
        json!({ "type": "assistant", "error": "rate_limit" }),
        json!({ "type": "result", "subtype": "success", "is_error": true, "result": "You've hit your limit" }),
    ];
    let windows = json!({ "primary": { "usedPercent": 100, "resetsAt": RESET }, "secondary": { "usedPercent": 40, "resetsAt": 2 * RESET } });
    let turn = json!({ "status": "failed", "error": { "message": "Spent.", "codexErrorInfo": "usageLimitExceeded" } });
    let mut codex: Vec<_> = (1..=4).map(|id| json!({ "id": id, "result": { "thread": { "id": "t" } } })).collect();
    codex.push(json!({ "method": "account/rateLimits/updated", "params": { "rateLimits": windows } }));
    codex.push(json!({ "method": "turn/completed", "params": { "threadId": "t", "turn": turn } }));
    for (provider, lines) in [("claude", claude), ("codex", codex)] {
        let site = Site::new();
        replay(&site, provider, &lines);
        let (engine, run) = site.start(json!([agent_step(json!({ "provider": provider }))])).await;
        let view = until(&engine, run, |view| view.steps[0].until.is_some()).await;
        assert_eq!(view.steps[0].until.unwrap().as_millis(), RESET * 1000, "{provider}");
    }
}

#[tokio::test]
async fn an_acp_agent_is_granted_only_the_hubs_tools_unless_it_has_full_access() {
    let ask = |id, kind, title| {
        let options = json!([{ "optionId": "yes", "kind": "allow_once" }, { "optionId": "no", "kind": "reject_once" }]);
        json!({ "id": id, "method": "session/request_permission", "params": { "toolCall": { "kind": kind, "title": title }, "options": options } })
    };
    let lines = [
        json!({ "id": 1, "result": { "agentCapabilities": { "mcpCapabilities": { "http": true } } } }),
        json!({ "id": 2, "result": { "sessionId": "s" } }),
        ask(7, "other", "hub_reply"),
        ask(8, "execute", "hub_reply"),
        ask(9, "other", "github_reply"),
        json!({ "id": 3, "result": { "stopReason": "end_turn" } }),
    ];
    for (mode, expected) in [(json!({}), ["yes", "no", "no"]), (json!({ "mode": "full-access" }), ["yes"; 3])] {
        let site = Site::new();
        replay(&site, "agent", &lines);
        let step =
            site.step(agent_step(with(json!({ "provider": "acp", "options": { "run": ["agent"] } }), mode))).await;
        assert_failed(&step, "could_not_run", "never fetched the hub's tools");
        let heard = read(site.root.join("heard"));
        let heard = heard
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["result"]["outcome"]["optionId"].take());
        assert_eq!(heard.filter(Value::is_string).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn limits_that_contradict_each_other_are_refused_before_anything_starts() {
    let site = Site::new();
    site.sh(r#"mkdir .gemini; echo '{"hooks": {}}' > .gemini/settings.json"#);
    for (agent, tools, words) in [
        (
            json!({ "provider": "codex", "mode": "read-only", "options": { "sandbox_mode": "workspace-write" } }),
            None,
            "allows more",
        ),
        (json!({ "provider": "codex", "mode": "auto" }), Some("shell"), "apply_patch"),
        (json!({ "provider": "claude", "mode": "read-only" }), Some("Bash"), "Bash"),
        (json!({ "provider": "claude" }), Some("Bash(ls)"), "allowedTools"),
        (json!({ "provider": "claude", "mode": "plan" }), None, "read-only"),
        (json!({ "provider": "claude", "thinkingOptionId": "hgih" }), None, "high"),
        (json!({ "provider": "opencode", "mode": "plan" }), Some("edit"), "edit"),
        (json!({ "provider": "gemini", "mode": "autoEdit" }), Some("run_shell_command"), "run_shell_command"),
        (json!({ "provider": "gemini" }), None, ".gemini/settings.json"),
        (json!({ "provider": "command", "mode": "read-only", "options": { "run": ["cat"] } }), None, "read-only"),
    ] {
        let step = with(agent_step(agent), tools.map_or(json!({}), |tool| json!({ "tools": [tool] })));
        assert_failed(&site.step(step).await, "could_not_run", words);
    }
}

#[tokio::test]
async fn a_model_without_tools_answers_in_words_and_is_sent_no_key() {
    let mut site = Site::new();
    site.set("OPENAI_API_KEY", "sk-for-openai-only");
    let router =
        axum::Router::new().fallback(async |headers: axum::http::HeaderMap, axum::Json(request): axum::Json<Value>| {
            let answer = |text: &str| {
                format!(
                    "data: {}\n\n",
                    json!({ "choices": [{ "delta": { "content": text }, "finish_reason": "stop" }] })
                )
            };
            let (status, body) =
                match (request["response_format"].is_object(), request["messages"].as_array().unwrap().len()) {
                    _ if headers.contains_key("authorization") => (500, String::new()),
                    _ if request["tools"].is_array() => {
                        (400, json!({ "error": { "message": "m does not support tools" } }).to_string())
                    }
                    (true, 1) => (200, answer("\"seven\"")),
                    (true, _) => (200, answer("7")),
                    (false, _) => (200, answer("Hello.")),
                };
            (axum::http::StatusCode::from_u16(status).unwrap(), body)
        });
    let step = agent_step(json!({ "provider": "openai", "model": "m", "options": { "base_url": serve(router) } }));
    let number = with(step.clone(), json!({ "output": { "schema": { "type": "number" } } }));
    let greeting = with(step, json!({ "id": "b", "allow_outputs": [{ "type": "slack.reply", "required": true }] }));
    let view = site.run(json!([number, greeting])).await;
    assert_succeeded(&view);
    assert_eq!((view.steps[0].outputs.as_deref(), &view.replies[..]), (Some(&json!(7)), &["Hello.".to_owned()][..]));
}

#[tokio::test]
async fn agents_that_only_read_share_a_worktree() {
    let site = worktrees::branch_off("run");
    let moves = vec![Move::Call("reply".into(), json!({ "content": "Here." })), Move::Hang];
    let agent = fake::install(&site, "openai", &[Script { cue: "prompt".into(), moves }]);
    let step = |id| {
        with(agent_step(agent.clone()), json!({ "id": id, "after": [], "allow_outputs": [{ "type": "slack.reply" }] }))
    };
    let (engine, run) = site.start(json!(["a", "b"].map(step))).await;
    let view = until(&engine, run, |view| view.replies.len() == 2).await;
    assert!(view.steps.iter().all(|step| step.executions[0].ended_at.is_none()));
}
