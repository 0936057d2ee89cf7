//! The cases that the macro expands to.
#![expect(clippy::unwrap_used, reason = "these are tests")]

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use paseo_config::{Agent, Plan};
use serde_json::{Value, json};

use super::{Move, Script, Stage, Subject, TOKENS_PER_MOVE};
use crate::store::{MemoryStore, Store};
use crate::{
    AgentExit, AgentRunner, Builder, Engine, Execution, ExecutionId, ExecutionView, Launch, Metering, Resume, RunId,
    RunStatus, RunView, Start, StepStatus, StepView,
};

pub fn run<S: Subject>(subject: &S, case: impl AsyncFnOnce(&S)) {
    subject.enclose(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let bounded = async { tokio::time::timeout(Duration::from_secs(300), case(subject)).await };
        runtime.block_on(bounded).expect("the case ends");
    });
}

/// Tells a runner that returned from one that the engine gave up on.
struct Watched {
    runner: Arc<dyn AgentRunner>,
    returned: Mutex<Vec<ExecutionId>>,
    loses_sessions: bool,
}

#[async_trait]
impl AgentRunner for Watched {
    async fn run(&self, mut launch: Launch, execution: Execution) -> AgentExit {
        if let Some(Resume::Session(session)) = launch.resume.as_mut().filter(|_| self.loses_sessions) {
            // Only its first digit changes, so that it still looks like one of the runner's own.
            let at = session.find(|c: char| c.is_ascii_digit()).expect("the session has a digit to change");
            let other = if session[at..].starts_with('7') { "8" } else { "7" };
            session.replace_range(at..=at, other);
        }
        let id = execution.id();
        let exit = self.runner.run(launch, execution).await;
        self.returned.lock().push(id);
        exit
    }

    async fn recover(&self, launch: Launch, execution: Execution) -> AgentExit {
        self.runner.recover(launch, execution).await
    }

    fn metering(&self, agent: &Agent) -> Metering {
        self.runner.metering(agent)
    }
}

struct Bench {
    runner: Arc<Watched>,
    agent: Value,
    store: Arc<dyn Store>,
    _keep: Box<dyn Send>,
}

impl Bench {
    fn new(subject: &impl Subject, scripts: &[(&str, &[Move])]) -> Self {
        let scripts = scripts.iter().map(|(cue, moves)| Script { cue: format!("cue-{cue}"), moves: moves.to_vec() });
        let Stage { runner, agent, keep } = subject.stage(&scripts.collect::<Vec<_>>());
        let runner = Arc::new(Watched { runner, returned: Mutex::default(), loses_sessions: false });
        Self { runner, agent, store: Arc::new(MemoryStore::new()), _keep: keep }
    }

    /// An engine for a workflow of these steps, each of which follows the script that has its id.
    async fn engine(&self, mut steps: Value) -> Engine {
        for step in steps.as_array_mut().unwrap() {
            step["prompt"] = format!("Do cue-{}. ${{{{ paseo.prompt }}}}", step["id"].as_str().unwrap()).into();
            step["allow_outputs"] = json!([{ "type": "slack.reply", "max": 9 }]);
        }
        let hub = json!({ "environments": { "here": { "kind": "local" } }, "agents": { "subject": self.agent } });
        let defaults = json!({ "environment": "here", "agent": "subject" });
        let workflow = json!({ "name": "case", "max_runtime": "1h", "defaults": defaults, "steps": steps });
        let files = [(".paseo/hub.yml", hub.to_string()), (".paseo/workflows/case.yml", workflow.to_string())];
        let plan = Plan::from_files(files).unwrap_or_else(|problems| panic!("{problems}"));
        Builder::new(plan, Arc::clone(&self.store)).runner(Arc::clone(&self.runner)).start().await.unwrap()
    }

    async fn run(&self, steps: Value) -> RunView {
        self.engine(steps).await.run(Start::new("case", "Go.")).await.unwrap()
    }

    async fn start(&self, steps: Value) -> (Engine, RunId) {
        let engine = self.engine(steps).await;
        let run = engine.start(Start::new("case", "Go.")).await.unwrap();
        (engine, run)
    }

    async fn metering(&self) -> Metering {
        self.runner.metering(&self.engine(json!([{ "id": "a" }])).await.plan().agents()["subject"])
    }

    fn assert_gone(&self, subject: &impl Subject, execution: &ExecutionView) {
        assert!(self.runner.returned.lock().contains(&execution.id), "the runner did not return");
        assert!(!subject.is_running(execution.id), "something of the agent is still running");
    }
}

async fn until(engine: &Engine, run: RunId, condition: impl Fn(&RunView) -> bool) -> RunView {
    let mut view = engine.view(run).await.unwrap();
    while !condition(&view) {
        assert!(!view.status.has_ended(), "{view:#?}");
        view = engine.next(run, view.position).await.unwrap();
    }
    view
}

fn reply(content: &str) -> Move {
    Move::Call("reply".into(), json!({ "content": content }))
}

fn finish() -> Move {
    Move::Call("finish_execution".into(), json!({}))
}

fn say(text: &str) -> Move {
    Move::Say(text.into())
}

#[track_caller]
fn assert_failed(step: &StepView, reason: &str) {
    assert_eq!((step.status, step.reason.as_deref()), (StepStatus::Failed, Some(reason)), "{step:#?}");
}

pub async fn two_steps_finish_with_a_corrected_output_and_a_reply(subject: &impl Subject) {
    let choose = |repo| Move::Call("finish_execution".into(), json!({ "output": { "repo": repo } }));
    let scripts: [(_, &[_]); 2] = [
        ("a", &[choose("wrong"), choose("docs"), say("It's the \"docs\" — café.")]),
        ("b", &[reply("Here it is."), finish(), say("Done.")]),
    ];
    let bench = Bench::new(subject, &scripts);
    let repo = json!({ "type": "string", "enum": ["app", "docs"] });
    let schema = json!({ "type": "object", "required": ["repo"], "properties": { "repo": repo } });
    let view = bench.run(json!([{ "id": "a", "output": { "schema": schema } }, { "id": "b" }])).await;
    assert_eq!(view.status, RunStatus::Succeeded, "{view:#?}");
    assert_eq!(view.steps[0].outputs.as_deref(), Some(&json!({ "repo": "docs" })));
    assert_eq!(view.steps[0].text.as_deref(), Some("It's the \"docs\" — café."));
    assert_eq!(view.replies, ["Here it is."]);
    view.steps.iter().for_each(|step| bench.assert_gone(subject, &step.executions[0]));
}

pub async fn an_agent_is_reminded_twice_and_no_more<S: Subject>(subject: &S) {
    let late = [say("One."), say("Two."), finish(), say("Done.")];
    let bench = Bench::new(subject, &[("a", &late), ("b", &[&[say("Zero.")], &late[..]].concat())]);
    let view = bench.run(json!([{ "id": "a" }, { "id": "b", "after": [] }])).await;
    if S::CONVERSES {
        assert_eq!(view.steps[0].status, StepStatus::Succeeded, "{view:#?}");
    } else {
        assert_failed(&view.steps[0], "no_result");
    }
    assert_failed(&view.steps[1], "no_result");
}

pub async fn a_cancel_ends_a_working_agent(subject: &impl Subject) {
    let bench = Bench::new(subject, &[("a", &[reply("Working."), Move::Hang])]);
    let (engine, run) = bench.start(json!([{ "id": "a" }])).await;
    until(&engine, run, |view| !view.replies.is_empty()).await;
    engine.cancel(run).await.unwrap();
    let view = engine.wait(run).await.unwrap();
    assert_eq!(view.status, RunStatus::Cancelled);
    bench.assert_gone(subject, &view.steps[0].executions[0]);
}

pub async fn a_silent_agent_times_out(subject: &impl Subject) {
    let bench = Bench::new(subject, &[("a", &[reply("Working."), Move::Hang])]);
    let view = bench.run(json!([{ "id": "a", "idle_timeout": "2s" }])).await;
    assert_eq!(view.steps[0].reason.as_deref(), Some("step_idle_timeout"), "{view:#?}");
    bench.assert_gone(subject, &view.steps[0].executions[0]);
}

pub async fn a_shutdown_ends_the_agent_and_the_next_engine_launches_another(subject: &impl Subject) {
    let bench = Bench::new(subject, &[("a", &[reply("Working."), Move::Hang])]);
    let (engine, run) = bench.start(json!([{ "id": "a" }])).await;
    let view = until(&engine, run, |view| !view.replies.is_empty()).await;
    engine.shutdown().await;
    bench.assert_gone(subject, &view.steps[0].executions[0]);

    let engine = bench.engine(json!([{ "id": "a" }])).await;
    let view = until(&engine, run, |view| view.replies.len() == 2).await;
    assert_eq!(view.steps[0].executions.len(), 2);
    engine.shutdown().await;
}

pub async fn a_failure_of_the_model_fails_the_step_with_a_reason(subject: &impl Subject) {
    let bench = Bench::new(subject, &[("a", &[Move::Fail(400)])]);
    let view = bench.run(json!([{ "id": "a" }])).await;
    assert_failed(&view.steps[0], "agent_error");
    assert!(view.steps[0].message.as_deref().unwrap().contains("400"), "{view:#?}");
    bench.assert_gone(subject, &view.steps[0].executions[0]);
}

pub async fn a_spent_quota_waits_and_a_refused_login_does_not<S: Subject>(subject: &S) {
    let bench = Bench::new(subject, &[("a", &[Move::Fail(401)]), ("b", &[Move::Fail(429)])]);
    let view = bench.run(json!([{ "id": "a" }])).await;
    assert_failed(&view.steps[0], if S::CONVERSES { "auth" } else { "agent_error" });

    let (engine, run) = bench.start(json!([{ "id": "b" }])).await;
    let view = until(&engine, run, |view| view.steps[0].until.is_some() || view.status.has_ended()).await;
    if S::CONVERSES {
        assert_eq!((view.status, view.steps[0].reason.as_deref()), (RunStatus::Waiting, Some("quota")), "{view:#?}");
    } else {
        assert_failed(&view.steps[0], "agent_error");
    }
    bench.assert_gone(subject, &view.steps[0].executions[0]);
}

pub async fn what_cannot_be_enforced_is_refused(subject: &impl Subject) {
    for wish in ["mode", "options", "tools"] {
        let mut bench = Bench::new(subject, &[("a", &[finish(), say("Done.")])]);
        let mut step = json!({ "id": "a" });
        match wish {
            "mode" => bench.agent["mode"] = "unheardof".into(),
            "options" => bench.agent["options"]["unheardof"] = true.into(),
            _ => step["tools"] = json!(["unheardof"]),
        }
        let view = bench.run(json!([step])).await;
        assert_failed(&view.steps[0], "could_not_run");
        let message = view.steps[0].message.as_deref().unwrap();
        assert!(message.contains("unheardof") || message.contains(wish), "{message}");
    }
}

pub async fn a_budget_stops_a_working_agent(subject: &impl Subject) {
    let mut bench = Bench::new(subject, &[("a", &[reply("1"), reply("2"), reply("3"), reply("4"), Move::Hang])]);
    let metering = bench.metering().await;
    if metering == Metering::Tokens {
        bench.agent["price"] = json!({ "input": 1, "output": 1 });
    }
    let view = bench.run(json!([{ "id": "a", "budget_usd": 0.002 }])).await;
    if metering == Metering::Nothing {
        assert!(
            view.status != RunStatus::Succeeded && view.steps.iter().all(|step| step.executions.is_empty()),
            "{view:#?}"
        );
        return;
    }
    assert_failed(&view.steps[0], "budget_exceeded");
    assert!(view.cost_usd >= Some(0.002), "{view:#?}");
    bench.assert_gone(subject, &view.steps[0].executions[0]);
}

pub async fn a_continued_session_is_charged_only_for_its_own_requests<S: Subject>(subject: &S) {
    let moves = [finish(), say("Done.")];
    let bench = Bench::new(subject, &[("a", &moves), ("b", &moves)]);
    let view = bench.run(json!([{ "id": "a" }, { "id": "b", "session": "a" }])).await;
    assert_eq!(view.status, RunStatus::Succeeded, "{view:#?}");
    let (first, second) = (&view.steps[0].executions[0], &view.steps[1].executions[0]);
    assert_eq!(second.notes.is_empty(), S::CONVERSES, "{second:#?}");
    assert_eq!(second.text.as_deref(), Some("Done."));
    let metering = bench.metering().await;
    if metering != Metering::Nothing {
        let (first, second) = (first.usage.unwrap(), second.usage.unwrap());
        for usage in [first, second] {
            assert_eq!((usage.input_tokens, usage.output_tokens), (2 * TOKENS_PER_MOVE.0, 2 * TOKENS_PER_MOVE.1));
        }
        if metering == Metering::Cost {
            assert!((first.cost_usd.unwrap() - second.cost_usd.unwrap()).abs() < 1e-9, "{first:?} {second:?}");
        }
    }
}

pub async fn a_session_that_is_gone_is_replaced_with_a_note(subject: &impl Subject) {
    let moves = [finish(), say("Done.")];
    let mut bench = Bench::new(subject, &[("a", &moves), ("b", &[reply("Afresh."), finish(), say("Done.")])]);
    Arc::get_mut(&mut bench.runner).unwrap().loses_sessions = true;
    let view = bench.run(json!([{ "id": "a" }, { "id": "b", "session": "a" }])).await;
    assert_eq!(view.status, RunStatus::Succeeded, "{view:#?}");
    assert_eq!(view.replies, ["Afresh."]);
    let notes = &view.steps[1].executions[0].notes;
    assert!(notes.len() == 1 && notes[0].contains("session"), "{notes:?}");
}
